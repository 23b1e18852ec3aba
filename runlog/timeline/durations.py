"""The time of all the steps that each row stands for, and how much of the clock that explains."""

import numpy as np

from runlog.records.markers import ABSENT, finite_or_absent
from runlog.timeline.columns import ATTEMPT, COVERED_MS, ROW_MS, SPAN, UNCOUNTED
from runlog.timeline.gaps import gaps_of, increase
from runlog.timeline.rows import Rows, is_constant, starts_of_runs

_COARSE_S = 20  # between rows, below which a clock in whole seconds is given one to spare
_REFUTED = 1.25
_FEWEST_TIMED = 0.5  # of the rows, or the sum of their times says nothing of the run's


def add(rows: Rows, clock: str | None) -> None:
    """Add the time of all the steps that each row stands for. With `clock`, a sampled step time is held against it."""
    sampled_ms = rows["wall_ms"] if is_constant(rows[SPAN]) else rows["wall_ms"] * rows[SPAN]
    rows[ROW_MS] = rows[COVERED_MS] = sampled_ms
    if rows.size == 1 and rows["step"][0] > 1:  # nothing says how many of the steps before it were this job's
        rows[COVERED_MS] = np.full(1, ABSENT)
    if not clock:
        return
    rise_s, steps = increase(rows, clock)
    is_bounded = (steps == rows[SPAN]) & (steps > 1) & (rise_s > 0) & np.isfinite(sampled_ms)
    if not is_bounded.any():
        return
    # One sampled step may be a slow one, but its N steps cannot have taken longer than the clock says.
    ticks_in_seconds = not (rise_s[is_bounded] % 1).any() and np.median(rise_s[is_bounded]) < _COARSE_S
    capped_ms = np.where(is_bounded, np.minimum(sampled_ms, (rise_s + ticks_in_seconds) * 1000), sampled_ms)
    rows[ROW_MS] = np.where(sampled_ms > _REFUTED * capped_ms, capped_ms, sampled_ms)
    # It may as well be a quick one, which does not show that the others were, and that the rest of the time was lost.
    samples_ms = rows["wall_ms"][is_bounded]
    usual_ms = np.minimum(samples_ms, np.quantile(samples_ms, 0.95)).mean() * rows[SPAN]
    rows[COVERED_MS] = np.where(is_bounded, np.maximum(capped_ms, np.minimum(usual_ms, rise_s * 1000)), sampled_ms)


def _cover_untimed_rows(rows: Rows, clock: str) -> None:
    """Give untimed steps the usual time, so that theirs is not taken for time between steps."""
    is_timed = np.isfinite(rows["wall_ms"])
    if is_timed.all() or not is_timed.any():
        return
    has_clock = np.flatnonzero(np.isfinite(rows[clock]))
    is_untimed = ~is_timed & ~starts_of_runs(rows[ATTEMPT])
    is_untimed[: has_clock[0] + 1] = is_untimed[has_clock[-1] + 1 :] = False
    rows[COVERED_MS] = np.where(is_untimed, np.median(rows["wall_ms"][is_timed]) * rows[SPAN], rows[COVERED_MS])


def _cover_unlogged_steps(rows: Rows, clock: str) -> None:
    """Give steps that no row stands for their time, where the clock has room for them, so that it is not blamed."""
    if (is_constant(rows[SPAN]) and UNCOUNTED not in rows) or not (is_timed := np.isfinite(rows["wall_ms"])).any():
        return
    usual_ms, gaps, (rise_s, steps) = np.median(rows["wall_ms"][is_timed]), gaps_of(rows), increase(rows, clock)
    room_ms, leapt = rise_s * 1000 - rows[COVERED_MS] - usual_ms * (steps - gaps), gaps - rows[SPAN]
    # Only a time that fits a leap shows that its steps ran here, and not before a resume from a checkpoint.
    fits = (room_ms > usual_ms * leapt / 2) & (room_ms < 2 * usual_ms * leapt)
    unlogged = np.where(fits, leapt, 0) + np.nan_to_num(rows.get(UNCOUNTED))
    added_ms = np.minimum(room_ms, usual_ms * unlogged)
    rows[COVERED_MS] = np.where(added_ms > 0, rows[COVERED_MS] + added_ms, rows[COVERED_MS])


def _cover_repeats(rows: Rows, clock: str) -> None:
    """Give up to the usual time to a row that repeats its step, as where a counter moves only with each episode."""
    is_timed = np.isfinite(rows[COVERED_MS])
    repeats = np.flatnonzero((rows["step"][1:] == rows["step"][:-1]) & ~is_timed[1:]) + 1
    if len(repeats) and is_timed.any():
        rise_ms = (rows[clock][repeats] - rows[clock][repeats - 1]) * 1000
        rows[COVERED_MS][repeats] = finite_or_absent(np.clip(rise_ms, 0, np.median(rows[COVERED_MS][is_timed])))


def cover(rows: Rows, clock: str | None, is_by_clock: bool) -> None:
    """Account for the steps that have no time of their own. `is_by_clock` says that each row's time is the clock's."""
    if clock is None:
        if np.isfinite(rows["wall_ms"]).mean() < _FEWEST_TIMED:
            rows[COVERED_MS] = np.full(rows.size, ABSENT)
    elif is_by_clock:
        rows[COVERED_MS] = finite_or_absent(increase(rows, clock)[0] * 1000)  # a row without a clock is in the next
        _cover_repeats(rows, clock)
    else:
        _cover_untimed_rows(rows, clock)
        _cover_unlogged_steps(rows, clock)
