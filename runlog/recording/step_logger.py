"""Writing a log that meets the contract, from inside a training loop."""

import contextlib
import logging
import math
import operator
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from runlog.model import strict_json
from runlog.model.step import VALUE_FIELDS, check_value
from runlog.recording.appender import LineAppender

if TYPE_CHECKING:
    from runlog.gpu.device import Device
    from runlog.gpu.driver import Driver

_GPU_REFRESH_S = 0.1  # NVML averages utilization over 1/6 s or more, so asking more often tells nothing new
_GPU_SEARCH_S = 1.0


class StepLogger:
    """Appends one line of JSON for each optimizer step.

        with runlog.StepLogger("train.jsonl", sync=torch.cuda.synchronize) as log:
            for step in range(100):
                with log.step(step, tokens=8192) as record:
                    record(train_loss=loss, grad_norm=norm, lr=lr)

    `sync` is called before each reading of the clock; without it a GPU's queued work is not timed.
    `rank` defaults to $RANK or $SLURM_PROCID, and replaces `{rank}` in `path`.
    With `stop_on_violation`, an invalid value is written and then raised as in `StepMetrics.validate_finite`.
    A failure to write or to read the GPU is warned of once and never raised.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        sync: Callable[[], object] | None = None,
        rank: int | None = None,
        stop_on_violation: bool = False,
    ) -> None:
        from_launcher = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or ""
        self.rank = rank if rank is not None else int(from_launcher) if from_launcher.isdecimal() else 0
        self.path = Path(os.fspath(path).replace("{rank}", str(self.rank)))
        self._sync = sync
        self._stop_on_violation = stop_on_violation
        self._appender: LineAppender | None = None
        self._warned: set[str] = set()
        self._driver: Driver | None = None
        self._device: Device | None = None
        self._gpu_fields: dict[str, float] = {}
        self._gpu_due_s = 0.0
        self._open()
        self._start_nvml()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._appender is not None:
            with contextlib.suppress(OSError):
                self._appender.close()
        if self._driver is not None:
            self._driver.close()
        self._appender = self._driver = self._device = None
        self._gpu_fields = {}

    @contextlib.contextmanager
    def step(self, step: int, *, tokens: Any = None) -> Iterator[Callable[..., None]]:
        """Time the block and write its line. It yields `record(**metrics)`. A block that raises writes nothing."""
        step = operator.index(step)
        metrics: dict[str, Any] = {}
        if self._sync:
            self._sync()
        started_s = time.perf_counter()
        yield metrics.update
        # Reading a tensor waits for its GPU work, which belongs to the step.
        row: dict[str, Any] = {"step": step} | self._plain(metrics)
        if self._sync:
            self._sync()
        ended_s = time.perf_counter()
        wall_ms = row.setdefault("wall_ms", (ended_s - started_s) * 1000)
        count = self._plain({"tokens": tokens}).get("tokens")
        if isinstance(count, int | float) and isinstance(wall_ms, int | float) and wall_ms > 0:
            row.setdefault("tokens_per_sec", count * 1000 / wall_ms)
        for key, value in self._read_gpu(ended_s).items():
            row.setdefault(key, value)
        self._write(row)

    def log(self, step: int, **metrics: Any) -> None:
        """Write an untimed line, such as `log(step, val_loss=2.1)`."""
        self._write({"step": operator.index(step)} | self._plain(metrics))

    def _plain(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """Tensors and NumPy scalars as Python numbers."""
        plain: dict[str, Any] = {}
        for key, value in metrics.items():
            try:
                if isinstance(value, dict):
                    plain[str(key)] = self._plain(value)
                elif value is not None:
                    item = value.item() if hasattr(value, "item") else value
                    plain[str(key)] = item if isinstance(item, int | float | str) else float(item)
            except Exception as error:  # whatever a framework raises, training must go on
                self._warn(f"{key} is not a single number and is left out", error)
        return plain

    def _write(self, row: dict[str, Any]) -> None:
        row.setdefault("timestamp", time.time())
        row.setdefault("rank", self.rank)
        if appender := self._appender or self._open():
            try:
                appender.append(strict_json.dumps(row))
            except OSError as error:
                self._warn(f"cannot write {self.path}, so steps are being lost", error)
        if self._stop_on_violation:
            for field in VALUE_FIELDS:
                if isinstance(value := row.get(field), int | float):
                    check_value(row["step"], field, value)

    def _open(self) -> LineAppender | None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._appender = LineAppender(self.path)
        except OSError as error:
            self._warn(f"cannot write {self.path}, so steps are being lost", error)
        return self._appender

    def _start_nvml(self) -> None:
        from runlog.gpu.driver import Driver, NoGpu

        try:
            self._driver = Driver()
        except NoGpu as error:
            if error.unexpected:
                self._warn("GPU fields are left out", error)

    def _read_gpu(self, now_s: float) -> dict[str, float]:
        if self._driver is None or now_s < self._gpu_due_s:
            return self._gpu_fields
        from runlog.gpu.own_device import own_device

        self._gpu_fields = {}
        try:
            self._device = device = self._device or own_device(self._driver)
        except Exception as error:  # it calls into the training framework
            self._warn("cannot tell which GPU is in use, so GPU fields are left out", error)
            self._gpu_due_s = math.inf
            return self._gpu_fields
        self._gpu_due_s = now_s + (_GPU_REFRESH_S if device else _GPU_SEARCH_S)
        if device is not None:
            values = (device.utilization_pct(), *device.memory_bytes())
            keys = ("gpu_util_pct", "memory_used_bytes", "memory_total_bytes")
            self._gpu_fields = {key: value for key, value in zip(keys, values) if value is not None}
            if device.lost:
                self._warn("GPU fields are left out", f"GPU {device.identity.index} no longer answers")
        return self._gpu_fields

    def _warn(self, what: str, cause: object) -> None:
        if what not in self._warned:
            self._warned.add(what)
            message = f"runlog.StepLogger: {what}: {cause}"
            try:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            except RuntimeWarning:  # under `-W error` a warning would end the training
                logging.getLogger("runlog").warning(message)
