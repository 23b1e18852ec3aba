"""A run as a job: when it was last heard of, how long it ran, and how much of that was lost."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from runlog.analysis.comparison.sides import cause_of, has_died
from runlog.analysis.diagnosis import death
from runlog.analysis.reports import Summary
from runlog.metrics import checkpoint, save_order
from runlog.metrics.stretches import FIRST_DATE_S
from runlog.records.keys import is_held_out
from runlog.timeline.columns import COVERED_MS, SPAN
from runlog.timeline.run import Run
from runlog.timeline.validity import is_valid

_LAST_DATE_S = 4e9


def _files_in(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, name) for name in names)


def last_write_s(*paths: str) -> float | None:
    """Return when any of these files, or any file in these folders, was last written. A stream has no such time."""
    times_s = []
    for path in paths:
        for file in _files_in(path):
            with contextlib.suppress(OSError):
                times_s.append(os.path.getmtime(file))
    return max(times_s, default=None)


def _last_stamp_s(run: Run) -> float | None:
    times_s = run.all_steps.get("timestamp")
    dates_s = times_s[(times_s > FIRST_DATE_S) & (times_s < _LAST_DATE_S)]
    return float(dates_s[-1]) if len(dates_s) else None


def _last_kept_step(run: Run, summary: Summary) -> int | None:
    """Find the step after which the run's work is of no use, where a checkpoint or a lasting fault shows one."""
    bad_from = death.bad_from_step(summary.findings)
    if summary.checkpoints and (has_died(run) or bad_from is not None):
        save = checkpoint.resume_point(run, summary.checkpoints, bad_from).save
        if save and (step := save_order.position(save, run.step_unit)) is not None:
            return step
    return None if bad_from is None else bad_from - 1


def _seconds_after(run: Run, step: int) -> float:
    """Add up the time of the rows that lie wholly after a step."""
    rows = run.surviving
    times_ms = rows.get(COVERED_MS)
    is_counted = is_valid("wall_ms", times_ms) & (rows["step"] - rows.get(SPAN) >= step)
    return float(np.sum(times_ms[is_counted])) / 1000


@dataclass(kw_only=True)
class Job(Summary):
    """Holds a run's summary, and what a folder's table says of its job."""

    written_s: float | None
    last_stamp_s: float | None  # of its last step, by the log's own clock
    discarded_s: float | None  # None where nothing shows which of its steps are kept
    training_keys: frozenset[str]

    @classmethod
    def beside(cls, run: Run, summary: Summary) -> "Job":
        kept = _last_kept_step(run, summary)
        return cls(
            **vars(summary),
            written_s=last_write_s(*(run.log.files or [run.source])),
            last_stamp_s=_last_stamp_s(run),
            discarded_s=None if kept is None else _seconds_after(run, kept),
            training_keys=frozenset(
                key for key in run.log.table.numbers if not key.startswith("_") and not is_held_out(key)
            ),
        )

    @property
    def ran_s(self) -> float | None:
        """The time from its first step to its last, less that between attempts. Without a clock, that of its steps."""
        in_steps_s = (self.metrics["time/productive_s"] or 0) + (self.metrics["time/replayed_s"] or 0)
        wall_s = (self.metrics["time/wall_s"] or 0) - (self.metrics["time/restart_s"] or 0)
        return wall_s if wall_s > 0 else in_steps_s or None

    @property
    def is_doomed(self) -> bool:
        return self.ending is not None and self.ending.is_doomed

    @property
    def retry(self) -> bool | None:
        return self.ending.retry if self.ending else None

    def fate(self) -> dict[str, str | None]:
        """Give the cause, exception and host of its death, as far as they are known."""
        exception, host = (self.ending.exception, self.ending.host) if self.ending else (None, None)
        return {"cause": cause_of(self), "exception": exception, "host": host}
