"""What the callbacks share: timing a step from a trainer's events, and writing it without waiting for the GPU."""

import functools
import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import torch

from runlog.recording.step_logger import StepLogger, warn

Hook = TypeVar("Hook", bound=Callable[..., None])
PathText = str | os.PathLike[str]


def harmless(hook: Hook) -> Hook:
    """Turn a hook's exception into a warning. A new release of a trainer may cost a record, but never the training."""

    @functools.wraps(hook)
    def guarded(*arguments: Any, **named: Any) -> None:
        try:
            hook(*arguments, **named)
        except Exception as error:
            warn(f"runlog's callback failed in {hook.__name__}, so its log may lack values: {error!r}")

    return cast(Hook, guarded)


def token_count(batch: Any) -> int | None:
    """Count a batch's tokens with the padding, since leaving it out would mean reading the mask from the GPU."""
    ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
    return int(ids.numel()) if isinstance(ids, torch.Tensor) else None


def _is_on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_cuda)


class StepWriter:
    """Times and writes steps. A step's time is that of its batches, and of the gaps before them."""

    def __init__(self, path: PathText | None, rank: int, world_size: int, sync: Callable[[], object] | None) -> None:
        self._log = StepLogger(path, rank=rank)
        self._sync = sync
        # Each rank counts its own tokens, which are not the job's.
        self._rate_key = "tokens_per_sec" if world_size == 1 else "tokens_per_sec_per_gpu"
        self._waiting: deque[tuple[int, dict[str, Any], torch.cuda.Event | None]] = deque()
        self._idle_since_s: float | None = None
        self._began_s = self._work_s = self._gaps_s = 0.0
        self._lacks_a_gap = False
        self._tokens = 0

    def _now_s(self) -> float:
        if self._sync:
            self._sync()
        return time.perf_counter()

    def idle(self) -> None:
        """Note that the trainer prepares the next batch from now until that batch begins."""
        self._idle_since_s = time.perf_counter()

    def busy(self) -> None:
        """Note that the trainer does other work and will not say when it is done, so the next gap is unknown."""
        self._idle_since_s = None

    def begin_batch(self) -> None:
        self._began_s = self._now_s()
        if self._idle_since_s is None:
            self._lacks_a_gap = True
        else:
            self._gaps_s += self._began_s - self._idle_since_s
        self._write_ready()

    def count(self, tokens: int | None) -> None:
        self._tokens += tokens or 0

    def end_batch(self) -> None:
        self._idle_since_s = self._now_s()
        self._work_s += self._idle_since_s - self._began_s

    def timing(self, steps: int = 1) -> dict[str, Any]:
        """Return the timed fields of the step that has just ended, or the mean of several. Gaps are waits for data."""
        wall_s = self._work_s + self._gaps_s
        fields = {
            "wall_ms": 1000 * wall_s / steps,
            "data_ms": None if self._lacks_a_gap else 1000 * self._gaps_s / steps,
            self._rate_key: self._tokens / wall_s if self._tokens else None,
            "max_memory_allocated_bytes": torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else None,
            "timestamp": time.time(),
        }
        self._work_s, self._gaps_s, self._tokens, self._lacks_a_gap = 0, 0, 0, False
        return fields

    def write(self, step: int, fields: dict[str, Any]) -> None:
        """Copy the values from the GPU in the background and write them later, since `item()` would wait for it."""
        copied = None
        if copies := {key: each.to("cpu", non_blocking=True) for key, each in fields.items() if _is_on_gpu(each)}:
            copied = torch.cuda.Event()
            copied.record()
        self._waiting.append((step, fields | copies, copied))
        self._write_ready()

    def _write_ready(self, may_wait: bool = False) -> None:
        while self._waiting and (may_wait or self._waiting[0][2] is None or self._waiting[0][2].query()):
            step, fields, copied = self._waiting.popleft()
            if copied is not None:
                copied.synchronize()
            if "wall_ms" in fields:
                with self._log.step(step) as record:
                    record(fields)
            else:
                self._log.log(step, **fields)

    def end(self, error: BaseException | None = None) -> None:
        try:
            self._write_ready(may_wait=error is None)  # after an error, the GPU may never answer
        finally:
            self._log.end(error)
            self._log.close()
