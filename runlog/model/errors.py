"""Every error that runlog raises on purpose."""

from collections.abc import Iterable
from typing import Any

from runlog.model.secrets import hide


class RunlogError(Exception):
    """runlog could not do the job. The message names the place and the way out."""

    def __str__(self) -> str:
        return hide(super().__str__())


class StepViolation(RunlogError):
    """A step record breaks the contract."""

    def __init__(self, step: int, field: str, value: Any, wanted: str = "finite") -> None:
        super().__init__(step, field, value, wanted)
        self.step, self.field, self.value, self.wanted = step, field, value, wanted

    def __str__(self) -> str:
        return f"step {self.step}: {self.field} is {self.value}, but must be {self.wanted}"


class NumericalInstability(StepViolation):
    """The loss, gradient norm or learning rate is not a finite 32-bit float (GATE-TRAIN-007)."""


class ThroughputOutOfRange(StepViolation):
    """Tokens per second, GPU utilization or step time is impossible (GATE-TRAIN-008)."""


class TrackingError(RunlogError):
    """Base of a tracker's errors."""


class NoActiveRun(TrackingError):
    """Something was logged, or a run ended, with no run started."""


class AlreadyStarted(TrackingError):
    """A tracker has one run at a time."""


class InvalidValue(TrackingError):
    """An empty name, key or path, or a metric that is not a finite number."""


class TrackingIOError(TrackingError):
    """A tracker could not read or write `path`."""

    def __init__(self, path: str, reason: str = "input or output failed") -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` is most likely a misspelling of."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, list(known), n=1)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """Write a sentence that offers the nearest known name, or else the first few."""
    names = list(known)
    if close := nearest(name, names):
        return f"Did you mean {close}?"
    return f"Choose from: {', '.join(names[:12]) or 'none'}{', ...' if len(names) > 12 else '.'}"


def reason_of(error: OSError) -> str:
    return (error.strerror or str(error)).lower()
