"""Gives the time of each steady step."""

from typing import NamedTuple

import numpy as np

from runlog.records.markers import Array
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run
from runlog.timeline.validity import is_valid

FEWEST_ROWS = 30
FIELDS = ("wall_ms", "tokens_per_sec")


class SteadyTimes(NamedTuple):
    """Holds the time of each steady step. Without a step time, the time of a token stands in."""

    rows: Rows
    times: Array
    field: str


def steady_times_of(run: Run) -> SteadyTimes | None:
    name = next((name for name in FIELDS if name in run.steady), None)
    if name is None or run.steady.size < FEWEST_ROWS:
        return None
    values = run.steady[name]
    rows = run.steady.where(is_valid(name, values) & (values > 0))
    if rows.size < FEWEST_ROWS:
        return None
    return SteadyTimes(rows, rows[name] if name == "wall_ms" else 1 / rows[name], name)


def epoch_starts(rows: Rows) -> Array:
    """Mark the first row of each epoch but the first."""
    if "epoch" not in rows:
        return np.zeros(rows.size, bool)
    return np.asarray(np.diff(np.floor(rows["epoch"]), prepend=np.nan) > 0)
