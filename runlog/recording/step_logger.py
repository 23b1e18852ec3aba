"""Writing a log that meets the contract, from inside a training loop."""

import contextlib
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from runlog.model import strict_json
from runlog.model.ending import EXCEPTION_KEY, MESSAGE_KEY, STATUS_KEY
from runlog.model.secrets import hide
from runlog.model.step import VALUE_FIELDS, check_value
from runlog.model.units import excerpt
from runlog.recording import run_folder
from runlog.recording.appender import LineAppender

if TYPE_CHECKING:
    from runlog.gpu.device import Device
    from runlog.gpu.driver import Driver

_FILE_CHECK_S = 1.0
_LONGEST_MESSAGE = 2000
_GPU_REFRESH_S = 0.1  # NVML averages utilization over 1/6 s or more, so asking more often tells nothing new
_GPU_SEARCH_S = 1.0
_GPU_KEYS = ("gpu_util_pct", "memory_used_bytes", "memory_total_bytes")
_LEFT_OUT = "GPU fields are left out"


class GpuFields:
    """Reads a step's GPU fields. Nothing that a driver, pynvml or a framework raises reaches the training loop."""

    def __init__(self, warn: Callable[[str, object], None]) -> None:
        self._warn = warn
        self._driver: Driver | None = None
        self._device: Device | None = None
        self._fields: dict[str, float] = {}
        self._due_s = 0.0
        try:
            from runlog.gpu import driver

            self._driver = driver.Driver()
        except Exception as error:  # another package's `pynvml` can fail even on import
            if getattr(error, "unexpected", True):
                warn(_LEFT_OUT, error)

    def read(self, now_s: float) -> dict[str, float]:
        if self._driver is None or now_s < self._due_s:
            return self._fields
        self._fields = {}
        try:
            from runlog.gpu.driver import own_device

            self._device = device = self._device or own_device(self._driver)
            self._due_s = now_s + (_GPU_REFRESH_S if device else _GPU_SEARCH_S)
            if device is not None:
                values = (device.utilization_pct(), *device.memory_bytes())
                self._fields = {key: value for key, value in zip(_GPU_KEYS, values) if value is not None}
                if device.lost:
                    self._warn(_LEFT_OUT, f"GPU {device.identity.index} no longer answers")
        except Exception as error:
            self._warn(_LEFT_OUT, error)
            self._due_s = now_s + _GPU_SEARCH_S
        return self._fields

    def close(self) -> None:
        if self._driver is not None:
            with contextlib.suppress(Exception):
                self._driver.close()
        self._driver, self._device, self._fields = None, None, {}


def _as_integer(value: Any) -> Any:
    """Turn a counter that came as 3.0 or as "3" into an integer."""
    is_whole = (isinstance(value, float) and value.is_integer()) or (isinstance(value, str) and value.isdecimal())
    return int(value) if is_whole else value


class StepLogger:
    """Appends one line of JSON for each optimizer step.

        with runlog.StepLogger("train.jsonl", sync=torch.cuda.synchronize) as log:
            for step in range(100):
                with log.step(step, tokens=8192) as record:
                    record(train_loss=loss, grad_norm=norm, lr=lr)

    Without `path` it writes into the folder of `runlog run`, or else into a new one under `runlogs/`.
    `sync` is called before each reading of the clock; without it a GPU's queued work is not timed.
    `rank` defaults to $RANK, $OMPI_COMM_WORLD_RANK or $SLURM_PROCID, and replaces `{rank}` in `path`.
    With `stop_on_violation`, an invalid value is written and then raised as in `StepMetrics.validate_finite`.
    A failure to write or to read the GPU is warned of once and never raised.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        sync: Callable[[], object] | None = None,
        rank: int | None = None,
        stop_on_violation: bool = False,
    ) -> None:
        self._warned: set[str] = set()
        self.rank: int = _as_integer(self._plain({"rank": rank}).get("rank", run_folder.launcher_rank() or 0))
        self.path = Path(os.fsdecode(self._default_path() if path is None else path).replace("{rank}", str(self.rank)))
        self._absolute_path = self.path.absolute()  # the program may change its directory
        self._sync = sync
        self._stop_on_violation = stop_on_violation
        self._appender: LineAppender | None = None
        self._file_check_due_s = 0.0
        self._phases_ms: dict[str, float] = {}
        self._depth = 0  # of open steps and phases
        self._before_step_ms = 0.0
        self._open()
        self._gpu = GpuFields(self._warn)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._check_file()
        self._close_file()
        self._gpu.close()

    @contextlib.contextmanager
    def step(self, step: int, *, tokens: Any = None) -> Iterator[Callable[..., None]]:
        """Time the block and write its line. It yields `record(**metrics)`. A block that raises writes nothing."""
        metrics: dict[str, Any] = {}
        row = self._step_field(step)
        started_s = self._now_s()
        self._depth += 1
        try:
            yield lambda *more, **named: metrics.update(self._copied(dict(*more, **named)))
        finally:
            self._depth -= 1
            phases_ms, before_ms = self._phases_ms, self._before_step_ms
            self._phases_ms, self._before_step_ms = {}, 0
        # Reading a tensor waits for its GPU work, which belongs to the step.
        row |= phases_ms | self._plain(metrics)
        ended_s = self._now_s()
        wall_ms = row.setdefault("wall_ms", before_ms + (ended_s - started_s) * 1000)
        count = self._plain({"tokens": tokens}).get("tokens")
        if isinstance(count, int | float) and isinstance(wall_ms, int | float) and wall_ms > 0:
            row.setdefault("tokens_per_sec", count * 1000 / wall_ms)
        for key, value in self._gpu.read(ended_s).items():
            row.setdefault(key, value)
        self._write(row)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Add the block's time to the step's `NAME_ms`. Outside a step, it counts as a part of the next one."""
        started_s = self._now_s()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        taken_ms = (self._now_s() - started_s) * 1000
        self._phases_ms[f"{name}_ms"] = self._phases_ms.get(f"{name}_ms", 0) + taken_ms
        if not self._depth:
            self._before_step_ms += taken_ms

    def log(self, step: int | None = None, /, **metrics: Any) -> None:
        """Write an untimed line, such as `log(step, val_loss=2.1)`. The step may also be one of the metrics."""
        named_step = metrics.pop("step", None)
        self._write(self._step_field(named_step if step is None else step) | self._plain(metrics))

    def end(self, error: BaseException | None = None) -> None:
        """Record that the run finished, or else the exception that ended it."""
        if error is None:
            return self._write({STATUS_KEY: "finished"})
        is_stopped = isinstance(error, KeyboardInterrupt) or type(error).__name__ == "SIGTERMException"  # Lightning's
        row = {STATUS_KEY: "killed" if is_stopped else "failed", EXCEPTION_KEY: type(error).__name__}
        with contextlib.suppress(Exception):
            row[MESSAGE_KEY] = excerpt(str(error), _LONGEST_MESSAGE)
        return self._write(row)

    def _default_path(self) -> Path:
        if (folder := run_folder.steps_folder()) is None:
            folder = Path("runlogs")
            with contextlib.suppress(OSError):  # opening the file will say what is wrong
                folder = run_folder.new_folder()
            logging.getLogger("runlog").warning("runlog.StepLogger: writing to %s", folder)
        return folder / run_folder.STEPS

    def _now_s(self) -> float:
        try:
            if self._sync:
                self._sync()
        except Exception as error:  # a real CUDA error is raised again by the program's next call
            self._warn("`sync` failed, so queued GPU work may not be timed", error)
        return time.perf_counter()

    def _step_field(self, step: Any) -> dict[str, Any]:
        if type(step) is int:
            return {"step": step}
        return {key: _as_integer(value) for key, value in self._plain({"step": step}).items()}

    def _copied(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Keep the metrics as they are now. A tensor is copied, since reading it would wait for the GPU in mid-step."""
        return self._converted(metrics, lambda value: value.detach().clone() if hasattr(value, "detach") else None)

    def _plain(self, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """Turn tensors and NumPy scalars into Python numbers."""
        return self._converted(metrics, lambda _: None)

    def _converted(self, metrics: Mapping[str, Any], deferred: Callable[[Any], Any]) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key, value in metrics.items():
            try:
                if type(value) in (float, int):
                    plain[str(key)] = value
                elif isinstance(value, Mapping):
                    plain[str(key)] = self._converted(value, deferred)
                elif (copy := deferred(value)) is not None:
                    plain[str(key)] = copy
                elif value is not None:
                    item = value.item() if hasattr(value, "item") else value
                    plain[str(key)] = item if isinstance(item, int | float | str) else float(item)
            except Exception as error:  # whatever a framework raises, training must go on
                self._warn(f"{key} is not a single number and is left out", error)
        return plain

    def _write(self, row: dict[str, Any]) -> None:
        row.setdefault("timestamp", time.time())
        row.setdefault("rank", self.rank)
        if time.monotonic() >= self._file_check_due_s:
            self._check_file()
        if appender := self._appender or self._open():
            try:
                appender.append(strict_json.verbatim(row))
            except (OSError, ValueError, RecursionError) as error:
                self._warn(f"cannot write {self.path}, so steps are being lost", error)
        if self._stop_on_violation:
            for field in VALUE_FIELDS:
                if isinstance(value := row.get(field), int | float):
                    check_value(row.get("step", -1), field, value)

    def _check_file(self) -> None:
        self._file_check_due_s = time.monotonic() + _FILE_CHECK_S
        if self._appender and not self._appender.is_at(self._absolute_path):
            self._warn(f"{self.path} was deleted or moved", "the steps so far went with it, and a new file is started")
            self._close_file()

    def _open(self) -> LineAppender | None:
        try:
            self._absolute_path.parent.mkdir(parents=True, exist_ok=True)
            self._appender = LineAppender(self._absolute_path)
        except OSError as error:
            self._warn(f"cannot write {self.path}, so steps are being lost", error)
        return self._appender

    def _close_file(self) -> None:
        if self._appender is not None:
            with contextlib.suppress(OSError):
                self._appender.close()
        self._appender = None

    def _warn(self, what: str, cause: object) -> None:
        if what not in self._warned:
            self._warned.add(what)
            warn(f"runlog.StepLogger: {what}: {cause}")


def warn(message: str) -> None:
    message = hide(message)
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    except RuntimeWarning:  # under `-W error` a warning would end the training
        logging.getLogger("runlog").warning(message)
