"""Logs with several rows for a step: from pipeline stages, micro-batches, or processes that share a file."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.model.step import VALUE_FIELDS
from runlog.model.units import number, plural
from runlog.records.markers import ABSENT, Array, is_given
from runlog.records.segments.turns import Turns, turns_in
from runlog.records.segments.writers import (
    of_lagging_writers,
    of_retried_steps,
    of_torn_counts,
)
from runlog.timeline.columns import FILE, HAS_STEP, TRAINING
from runlog.timeline.rows import Rows, by_rank

_FEWEST_ROWS = 4
_SEVERAL_WRITERS = (
    "Several processes write to this log, and the one that is furthest ahead is used. A `rank` key tells them apart."
)


def drop_placeholders(rows: Rows, name: str) -> Iterator[str]:
    """Only a pipeline's last stage has a loss. The others print a constant: 0, or a negative whole number."""
    losses = rows[name]
    if not len(losses) or not np.fmin.reduce(losses) <= 0:
        return
    suspects = (losses <= 0) & (losses % 1 == 0)
    values, counts = np.unique(losses[suspects], return_counts=True)
    for value in values[counts >= 2].tolist():
        is_value, is_real = losses == value, is_given(losses) & ~suspects
        shares_steps = np.isin(rows["step"][is_value], rows["step"][is_real]).mean() >= 0.8
        has_own_ranks = not np.isin(np.unique(rows["rank"][is_value]), rows["rank"][is_real]).all()
        is_all_there_is = not is_real.any() and is_value.sum() >= _FEWEST_ROWS
        if (shares_steps and has_own_ranks) or (value < 0 and (shares_steps or is_all_there_is)):
            rows[name] = np.where(is_value, ABSENT, rows[name])
            if shares_steps and not has_own_ranks and name == "train_loss":
                rows[TRAINING] = rows[TRAINING] & ~is_value
            yield f"{name} is {number(value)} on {is_value.sum():,} rows, which is left out as a placeholder."


def _alike(rows: Rows, at: Array) -> Array:
    """Keep these rows if they all hold the same fields. Otherwise they are parts of one record, and are merged."""
    if "grad_norm" in rows:  # each row's must be judged as a step's
        return at[:0]
    given = [is_given(rows[name][at]) for name in VALUE_FIELDS if name in rows]
    return at if all(each.all() or not each.any() for each in given) else at[:0]


def _shared(rows: Rows, at: Array) -> Array | None:
    """All but the last row of each step, where most steps have several."""
    is_followed = np.append(rows["step"][at][1:] == rows["step"][at][:-1], False)[: len(at)]
    steps = np.count_nonzero(~is_followed)
    is_usual = steps > 1 and np.count_nonzero(is_followed[:-1] & ~is_followed[1:]) >= max(2, 0.5 * steps)
    are_launches = is_usual and rows["step"][at[is_followed]].max() == rows["step"][at].min()  # that soon ended
    return at[is_followed] if is_usual and not are_launches else None


def _add_up(rows: Rows, at: Array, earlier: Array) -> None:
    """A step's tokens are those of all its rows. So is its time, if the clock says that they came one after another."""
    lasts = np.setdiff1d(at, earlier)
    group = np.searchsorted(lasts, at)
    clock = rows.get("timestamp" if "timestamp" in rows else "elapsed_s")[lasts]
    for name in (name for name in ("step_tokens", "wall_ms", "data_ms") if name in rows):
        sums = np.bincount(group, np.nan_to_num(rows[name][at]))
        if (
            name != "step_tokens"
            and not np.median(np.diff(clock)) * 1000
            > 0.75 * np.median(np.bincount(group, np.nan_to_num(rows.get("wall_ms")[at])))
            > 0
        ):
            return
        rows[name] = rows[name].copy()
        rows[name][lasts] = np.where(sums > 0, sums, rows[name][lasts])


def turns_of(rows: Rows) -> Turns | None:
    """Find the writers of the step rows, in one file that names no ranks."""
    at = np.flatnonzero(rows[TRAINING] & rows[HAS_STEP])
    steps = rows.take(at)
    if np.ptp(steps["rank"]) or np.ptp(steps[FILE]):
        return None
    turns = turns_in(steps["step"].astype(float), steps.get("epoch"), steps.get("train_loss"))
    return turns and replace(turns, rows=at[turns.rows])


def keep_the_leader(rows: Rows, turns: Turns) -> str:
    """Let only the leading rows be steps, and give the note that says so."""
    rows[TRAINING] = rows[TRAINING] & ~rows[HAS_STEP]
    rows[TRAINING][turns.leading_rows] = True
    return _SEVERAL_WRITERS


def keep_one_row_a_step(rows: Rows, unit: str, is_printed: bool) -> Iterator[str]:
    """The other rows are still checked, but are no steps."""
    for index in by_rank(rows):
        counted = rows[TRAINING][index] & rows[HAS_STEP][index]
        steps = rows["step"][index][counted] if not counted.all() else rows["step"][index]
        if (steps[1:] > steps[:-1]).all():
            continue
        at, training = np.arange(rows.size)[index][counted], rows[TRAINING].copy()
        if (behind := of_lagging_writers(steps.astype(float))) is not None:
            training[at[behind]], at = False, at[~behind]
            yield _SEVERAL_WRITERS
        if is_printed and (torn := of_torn_counts(rows["step"][at].astype(float))).any():
            training[at[torn]], at = False, at[~torn]
            yield f"The count is far behind on {plural(int(torn.sum()), 'lone line')}, which is no resume."
        clock_s = rows.get("timestamp" if "timestamp" in rows else "elapsed_s")[at]
        if (retried := of_retried_steps(rows["step"][at].astype(float), clock_s)) is not None:
            training[at[retried]], at = False, at[~retried]
            count = plural(int(retried.sum()), "step")
            yield f"{count} came twice in a row, as skipped steps do. The later row is used."
        at = at[is_given(rows["train_loss"][at])] if "train_loss" in rows else _alike(rows, at)
        if (earlier := _shared(rows, at)) is not None:
            training[earlier] = False
            if behind is None:
                _add_up(rows, at, earlier)
                sharers = "batches" if unit == "epoch" else "micro-batches"
                yield f"Several rows share each {unit}, as {sharers} or ranks do. The last row is used."
        rows[TRAINING] = training
