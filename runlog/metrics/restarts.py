"""Measures what each restart cost, from all of a run's steps."""

from dataclasses import dataclass, field

import numpy as np

from runlog.metrics.quantiles import median
from runlog.model.ending import Ending
from runlog.records.markers import Array
from runlog.timeline.columns import ATTEMPT, COVERED_MS, SPAN, SURVIVES, UNCOUNTED
from runlog.timeline.derive import clock_of
from runlog.timeline.ending import row_before
from runlog.timeline.origin import PER_SECOND
from runlog.timeline.run import Run
from runlog.timeline.validity import is_valid

_MOST_UNCOUNTED = 0.02  # of the steps


@dataclass
class Restarts:
    clock: str | None
    tells_goodput: bool  # step times from a clock fill it by construction, unless the run resumed
    start_s: float | None = None  # on the clock, when the first step began
    untimed_s: float = 0  # the likely time of each later attempt's first row, where a clock cannot give it
    replayed_s_by_attempt: dict[int, float] = field(default_factory=dict)
    down_s_after_attempt: dict[int, float] = field(default_factory=dict)

    @property
    def replayed_s(self) -> float:
        return float(sum(self.replayed_s_by_attempt.values()))

    @property
    def down_s(self) -> float:
        return float(sum(self.down_s_after_attempt.values()))


def _read_clock(restarts: Restarts, clock_s: Array, attempts: Array, row_s: Array) -> None:
    at = np.flatnonzero(np.isfinite(clock_s))
    rise_s, resumes = np.diff(clock_s[at]), np.flatnonzero(np.diff(attempts[at]))
    if (rise_s < -1).any() or (rise_s[resumes] < 0).any():  # the clock was reset, so time between is unknown
        return
    spent_s = np.cumsum(row_s)[at]
    restarts.start_s = float(clock_s[at[0]] - spent_s[0])
    down_s = np.maximum(rise_s[resumes] - np.diff(spent_s)[resumes], 0)
    restarts.down_s_after_attempt = dict(zip(attempts[at[resumes]].tolist(), down_s.tolist()))


def restarts_of(run: Run) -> Restarts:
    rows, starts = run.all_steps, run.attempt_starts
    clock = clock_of(rows, ("timestamp", "elapsed_s")) if run.is_unbroken else None
    timing = run.origins.get("wall_ms")
    fills_the_clock = timing is not None and (timing.derived or timing.per_row or timing.unit == PER_SECOND)
    # Steps that may have run unseen and a pause between epochs look the same on the clock.
    is_uncounted = UNCOUNTED in rows and rows[UNCOUNTED].sum() > _MOST_UNCOUNTED * rows[SPAN].sum()
    restarts = Restarts(clock, tells_goodput=(len(starts) > 1 or not fills_the_clock) and not is_uncounted)
    if not rows.size or (clock is None and rows.size == run.surviving.size):
        return restarts
    timed = is_valid("wall_ms", rows.get(COVERED_MS))
    row_s = np.where(timed, rows.get(COVERED_MS), 0) / 1000
    if len(starts) > 1 and timed.any():
        untimed = starts[1:][~timed[starts[1:]]]
        row_s[untimed] = median(row_s[timed] / rows[SPAN][timed]) * rows[SPAN][untimed]
        restarts.untimed_s = float(row_s[untimed][rows[SURVIVES][untimed]].sum())
    if rows.size > run.surviving.size and timed.any():
        lost = ~rows[SURVIVES]
        restarts.replayed_s_by_attempt = dict(enumerate(np.bincount(rows[ATTEMPT][lost], row_s[lost]).tolist()))
    if clock is not None:
        _read_clock(restarts, rows[clock], rows[ATTEMPT], row_s)
    return restarts


def _cost_s(run: Run, restarts: Restarts, death: Ending) -> float | None:
    """Add the time down after an earlier death, and the time of the steps that had to be done again."""
    rows, row = run.all_steps, row_before(run, death)
    if row is None or row + 1 == rows.size:
        return None
    attempt = int(rows[ATTEMPT][row])
    if rows[ATTEMPT][row + 1] == attempt:  # it resumed where it had died, so no step went back
        gap_s = float(np.diff(rows.get("timestamp")[row : row + 2])[0])
        return gap_s if gap_s > 0 else None
    parts_s = restarts.replayed_s_by_attempt.get(attempt), restarts.down_s_after_attempt.get(attempt)
    return sum(filter(None, parts_s)) or None


def costs_s(run: Run, restarts: Restarts) -> list[float | None]:
    """Work out what each earlier death cost.

    An attempt of `runlog run` that logged no step cost the time that it lived. That lies within the time down after
    the last death with steps, and is taken from there, so that no time counts twice.
    """
    costs = [_cost_s(run, restarts, each) for each in run.restarts]
    last_with_steps = None
    for at, death in enumerate(run.restarts):
        if death.step is not None:
            last_with_steps = at
        elif costs[at] is None and death.time and death.launched_s and run.step_unit != "row":
            costs[at] = lived_s = max(0, death.time - death.launched_s)
            if last_with_steps is not None and (down_s := costs[last_with_steps]):
                costs[last_with_steps] = max(0, down_s - lived_s)
    return costs
