"""What a folder's runs show together: whether they are a sweep, which nodes failed, and the time that was lost."""

import math
import re
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runlog.analysis import param_differences
from runlog.analysis.comparison.sides import has_died
from runlog.analysis.jobs import Job, last_write_s
from runlog.discovery.sources import Skipped
from runlog.model.ending import Ending
from runlog.model.errors import RunlogError
from runlog.records.clocks import duration_s

# An assert or an illegal access is a GPU fault too, and is nearly always the program's.
_HARDWARE = re.compile(r"ECC|Xid|(?i:nvlink|off the bus|node[ _]fail|GPU Hang)")
_MOST = 0.75  # of the runs must be alike, so that a stray log does not unmake a sweep
_SHARED_KEYS = 0.6
_LOSS_FACTOR = 3  # one model starts at about one loss, whatever its settings


@dataclass(frozen=True)
class Choice:
    """Holds what `--status` and `--since` ask for."""

    status: str | None = None
    since_s: float | None = None  # in Unix seconds

    @classmethod
    def of(cls, status: str | None, since: str | None) -> "Choice":
        if since is None:
            return cls(status)
        if not (age_s := duration_s(since)):
            raise RunlogError(f"--since {since}: give a length of time with its unit, such as 30m, 12h or 2d.")
        return cls(status, time.time() - age_s)

    def _is_recent(self, written_s: float | None) -> bool:
        return self.since_s is None or written_s is None or written_s >= self.since_s

    def takes(self, run: Job) -> bool:
        status = "dead" if has_died(run) else run.status or "unknown"
        return self.status in (None, status) and self._is_recent(run.written_s)

    def recent(self, skipped: Sequence[Skipped]) -> list[Skipped]:
        """Choose among the logs that gave no run. They have no status, so only their age counts."""
        return [each for each in skipped if self._is_recent(last_write_s(each.file))]


def _are_of_one_program(runs: Sequence[Job]) -> bool:
    counts = Counter(key for run in runs for key in run.training_keys)
    usual = {key for key, count in counts.items() if 2 * count > len(runs)}
    units = Counter(
        run.step_unit for run in runs if len(usual & run.training_keys) >= _SHARED_KEYS * len(usual | run.training_keys)
    )
    return max(units.values(), default=0) >= _MOST * len(runs)


def _start_alike(runs: Sequence[Job]) -> bool:
    losses = [abs(loss) for run in runs if (loss := run.metrics["loss/first"]) and math.isfinite(loss)]
    usual = statistics.median_low(losses or [1])
    return sum(1 / _LOSS_FACTOR <= loss / usual <= _LOSS_FACTOR for loss in losses) >= _MOST * len(losses)


def is_a_sweep(runs: Sequence[Job]) -> bool:
    """Tell whether the runs are trials of one training, whose results can be set against each other."""
    trained = [run for run in runs if run.step_count]
    if len(trained) < 2 or not _are_of_one_program(trained):
        return False
    params = [run.params for run in trained]
    if not all(param_differences.is_idle(key, params) for key in param_differences.differing(params)):
        return True
    return 2 * sum(map(has_died, runs)) <= len(runs) and _start_alike(trained)


def _is_of_hardware(ending: Ending) -> bool:
    return ending.cause in ("gpu-fault", "preempted") and _HARDWARE.search(ending.evidence or "") is not None


def hardware_deaths(runs: Sequence[Job]) -> Counter[str | None]:
    """Count by host the deaths from a GPU or a node that failed, those of earlier attempts too."""
    return Counter(each.host for run in runs for each in (*run.restarts, run.ending) if each and _is_of_hardware(each))


class LostTime(NamedTuple):
    discarded_s: float  # in steps after a resume point, or after a lasting fault
    replayed_s: float  # in steps that a restart did again
    in_doubt_s: float  # all the time of the dead runs of which no checkpoint was found
    runs_in_doubt: int

    @classmethod
    def of(cls, runs: Sequence[Job]) -> "LostTime":
        in_doubt_s = [run.ran_s for run in runs if has_died(run) and run.discarded_s is None and run.ran_s]
        return cls(
            sum(run.discarded_s or 0 for run in runs),
            sum(run.metrics["time/replayed_s"] or 0 for run in runs),
            sum(in_doubt_s),
            len(in_doubt_s),
        )
