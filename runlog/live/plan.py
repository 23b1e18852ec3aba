"""What to watch, and for how long."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from runlog.model.errors import RunlogError
from runlog.model.finding import Finding


@dataclass(frozen=True)
class Clock:
    wait: Callable[[float], bool]  # sleeps for so many seconds, and returns true to stop the watch
    monotonic_s: Callable[[], float] = time.monotonic
    unix_s: Callable[[], float] = time.time


@dataclass(frozen=True)
class WatchPlan:
    paths: tuple[str, ...] = ()
    gpu: str | None = None
    interval_s: float = 1.0
    count: int | None = None
    duration_s: float | None = None
    stall_after_s: float | None = None
    fail_on: str | None = None
    launch: str | None = None  # `runlog run` follows only its own part of the folder
    start_within_s: float | None = None

    def __post_init__(self) -> None:
        options = {
            "interval": self.interval_s,
            "count": self.count,
            "duration": self.duration_s,
            "stall-after": self.stall_after_s,
            "start-within": self.start_within_s,
        }
        for name, value in options.items():
            if value is not None and not 0 < value < math.inf:
                raise RunlogError(f"--{name} must be a finite number above 0, not {value:g}.")

    def fails_on(self, finding: Finding) -> bool:
        return self.fail_on is not None and finding.reaches(self.fail_on)
