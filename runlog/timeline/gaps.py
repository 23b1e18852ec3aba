"""The steps between a rank's rows: how many each row stands for, and how many more may have run unseen."""

import numpy as np

from runlog.records.markers import Array
from runlog.timeline.columns import ATTEMPT, SPAN, STEP_CELL, SURVIVES, UNCOUNTED
from runlog.timeline.rows import Rows, constant, is_constant

_LEAP = 10  # times the gaps around it
_FEWEST_STEPS_OF_A_SAMPLE = 5


def cadence_of(steps: Array) -> int | None:
    """The usual distance between logged steps."""
    if (
        len(steps) > 1
        and steps[-1] >= steps[0]
        and int(steps[-1]) - int(steps[0]) == len(steps) - 1
        and (steps[1:] > steps[:-1]).all()
    ):
        return 1
    gaps = (steps[1:] - steps[:-1])[steps[1:] > steps[:-1]]
    return int(np.partition(gaps, (len(gaps) - 1) // 2)[(len(gaps) - 1) // 2]) if len(gaps) else None


def gaps_of(rows: Rows) -> Array:
    """Steps since the row before, and NaN where there is none in this attempt."""
    step, gaps = rows["step"], np.full(rows.size, np.nan)
    follows = step[1:] > step[:-1]
    gaps[1:][follows] = (step[1:] - step[:-1])[follows]
    return gaps


def spans_of(rows: Rows) -> Array:
    """Count the steps that each row stands for."""
    step = rows["step"]
    if is_constant(rows[SURVIVES]) and int(step[-1]) - int(step[0]) == rows.size - 1:
        return constant(1.0, rows.size)
    cadence, spans = cadence_of(step) or 1, gaps_of(rows)
    # A lone leap is steps that ran elsewhere, not steps that this row stands for.
    neighbours = np.fmax(np.fmax(np.roll(spans, 1), np.roll(spans, -1)), cadence)
    spans = np.where(spans > _LEAP * neighbours, neighbours, spans)
    firsts = np.isnan(spans)
    counted_from_zero = (step[firsts] + np.uint64(1)) % np.uint64(cadence) == 0
    spans[firsts] = np.clip(step[firsts].astype(float) + counted_from_zero, 1, cadence)
    return np.asarray(spans)


def increase(rows: Rows, name: str) -> tuple[Array, Array]:
    """How much a running total rose since the last row that had it, and over how many steps. Resets give NaN."""
    is_known = np.isfinite(rows[name])
    at = slice(None) if is_known.all() else is_known  # a slice copies nothing
    total, step, attempt = rows[name][at], rows["step"][at], rows[ATTEMPT][at]
    follows = (attempt[1:] == attempt[:-1]) & (step[1:] > step[:-1]) & (total[1:] >= total[:-1])
    has_risen = np.zeros(rows.size, bool)
    has_risen[at] = np.concatenate(([False], follows))[: len(total)]
    rise, steps = np.full(rows.size, np.nan), np.full(rows.size, np.nan)
    rise[has_risen] = np.diff(total)[follows]
    steps[has_risen] = np.diff(step)[follows]
    return rise, steps


def clock_increase(rows: Rows, clock: str) -> tuple[Array, Array]:
    """As `increase`, less the time that steps which the count lacks may have taken."""
    rise_s, steps = increase(rows, clock)
    if UNCOUNTED not in rows or not (is_exact := (rows[UNCOUNTED] == 0) & np.isfinite(rise_s)).any():
        return rise_s, steps
    usual_s = rise_s[is_exact].sum() / steps[is_exact].sum()
    excess_s = np.maximum(rise_s - usual_s * steps, 0)
    return rise_s - np.minimum(excess_s, usual_s * rows[UNCOUNTED]), steps


def epoch_starts(rows: Rows) -> Array:
    """Mark the first row of each epoch but the first."""
    if "epoch" not in rows:
        return np.zeros(rows.size, bool)
    return np.asarray(np.diff(np.floor(rows["epoch"]), prepend=np.nan) > 0)


def _stride(rows: Rows, starts: Array) -> float:
    """Find the usual distance between an epoch's rows, or between epochs if each has only one."""
    within = rows[SPAN][1:][~starts[1:]]
    return float(np.median(within if len(within) else rows[SPAN]))


def most_uncounted_steps(rows: Rows) -> Array:
    """Bound the steps that ran before each row, and that a count without the length of an epoch lacks.

    An epoch ended somewhere between its last row and the one that would have come next.
    """
    starts = epoch_starts(rows)
    return np.where(starts, _stride(rows, starts) - 1, 0)


def oversampled(rows: Rows, are_samples: bool) -> Array:
    """Mark the rows to leave out of percentiles, so that an epoch's first step counts only for its share.

    A loop that prints every 50th batch and also each epoch's first shows that slow step 50 times too often.
    `are_samples` says that a row's time is that of its own step, and no mean since the row before.
    """
    if is_constant(rows[SPAN]):
        return constant(False, rows.size)
    starts = epoch_starts(rows)
    if not np.isfinite(rows.get("wall_ms")[~starts][1:]).any():
        return constant(False, rows.size)
    stride = int(_stride(rows, starts))
    is_kept = np.floor(rows.get("epoch")) % stride == stride - 1
    is_first = (rows[SPAN] == 1) | (are_samples & (rows.get(STEP_CELL) <= 1))
    return np.asarray(starts & is_first & ~is_kept & (stride >= _FEWEST_STEPS_OF_A_SAMPLE))
