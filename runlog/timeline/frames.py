"""A run's steps as a Polars frame, and any logged key as a series."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from runlog.model import limits
from runlog.model.errors import RunlogError
from runlog.model.step import CONTRACT_FIELDS
from runlog.model.text import whole_text
from runlog.records.keys import RENAMED_GROUP, TRAINING_KEY
from runlog.records.log import FILE_KEY, RANK_KEY, Log
from runlog.records.markers import ABSENT, Array, is_number
from runlog.records.table import Table
from runlog.timeline.columns import (
    ATTEMPT,
    COVERED_MS,
    IS_PLACED,
    ROW,
    ROW_MS,
    SPAN,
    SURVIVES,
    TRAINING,
    WARMUP,
    is_own,
    plain_name,
)
from runlog.timeline.fields import FIELDS
from runlog.timeline.origin import Origin
from runlog.timeline.rows import Rows, is_constant

if TYPE_CHECKING:
    import polars as pl

_ALWAYS_SHOWN = (ATTEMPT, SPAN, WARMUP)


def series_of(name: str, values: Array) -> "pl.Series":
    """Absent and unreadable cells become null. A logged NaN stays NaN."""
    import polars as pl

    series = pl.Series(whole_text(name), np.ascontiguousarray(values))
    if values.dtype == float and np.isnan(values).any() and len(unknown := np.flatnonzero(~is_number(values))):
        series = series.scatter(unknown, None)
    return series


def frame_of(rows: Rows, names: Iterable[str]) -> "pl.DataFrame":
    """Those of the columns that `rows` has."""
    import polars as pl

    return pl.DataFrame([series_of(name, rows[name]) for name in names if name in rows])


def key_by_step(table: Table, records: Rows, key: str, among: Array | None = None) -> tuple[Array, Array]:
    """The steps at which surviving records hold `key`, and its value at each. Ranks are averaged.

    `among` marks the rows of `table` that count, if not all do.
    """
    column = table.numbers[key]
    rows = column.rows[is_number(column.values)]
    rows = rows if among is None else rows[among[rows]]
    at = np.minimum(np.searchsorted(records[ROW], rows), max(records.size - 1, 0))
    at = at[records[ROW][at] == rows] if records.size else at[:0]
    at = at[records[SURVIVES][at] & records[IS_PLACED][at]]
    values = column.values[np.searchsorted(column.rows, records[ROW][at])]
    steps, inverse = np.unique(records["step"][at], return_inverse=True)
    # An attached row never overwrites a training row's value.
    training = records[TRAINING][at]
    counts = training | (np.bincount(inverse, training, len(steps)) == 0)[inverse]
    if is_constant(records["rank"]) and not training.any():  # of two evaluations at one step, the last stands
        lasts = np.zeros(len(steps), int)
        lasts[inverse[counts]] = np.flatnonzero(counts)
        return steps, values[lasts]
    sums = np.bincount(inverse[counts], values[counts], len(steps))
    return steps, sums / np.bincount(inverse[counts], minlength=len(steps))


def check_size(log: Log, rows: int, columns: int) -> None:
    filled = sum(column.size for kind in (log.table.numbers, log.table.texts) for column in kind.values())
    if rows * columns - filled > limits.EMPTY_CELLS:
        raise RunlogError(
            f"{log.source}: {rows:,} rows of {columns:,} keys would be a table of mostly empty cells. "
            "Narrow the run with --steps, or export it as JSONL."
        )


def full_frame(
    log: Log, records: Rows, steps: Rows, origins: Mapping[str, Origin], attempts_before: int = 0
) -> "pl.DataFrame":
    """A key whose name one of runlog's own columns has is put under `original/`."""
    durations = [name for name in (COVERED_MS, ROW_MS) if name in steps and plain_name(name) not in log.table.numbers]
    own = {name: plain_name(name) for name in (*_ALWAYS_SHOWN, *durations)}
    fields = [
        name
        for name in dict.fromkeys((*FIELDS, *steps))
        if name in steps and not is_own(name) and name != "rank" and name not in own.values()
    ]
    taken = {origins[name].key for name in CONTRACT_FIELDS if name in origins} | {
        FILE_KEY,
        RANK_KEY,
        TRAINING_KEY,
        "rank",
        *fields,
    }
    keys = [key for key in log.table.numbers if key not in taken]
    check_size(log, steps.size, len(keys))
    extras = []
    for key in keys if steps.size else ():
        its_steps, values = key_by_step(log.table, records, key)
        at = np.minimum(np.searchsorted(steps["step"], its_steps), steps.size - 1)
        column, is_found = np.full(steps.size, ABSENT), steps["step"][at] == its_steps
        column[at[is_found]] = values[is_found]
        extras.append(series_of(f"{RENAMED_GROUP}/{key}" if key in own.values() else key, column))
    if attempts_before:
        steps = steps.take(slice(None))
        steps[ATTEMPT] = steps[ATTEMPT].astype(np.uint32) + attempts_before
    return frame_of(steps, [*fields, *own]).rename(own, strict=False).hstack(extras)
