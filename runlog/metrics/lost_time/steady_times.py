"""Gives the time of each steady step, and divides it into phases."""

from typing import NamedTuple

import numpy as np

from runlog.records.markers import Array
from runlog.timeline.columns import SPAN
from runlog.timeline.derive import clock_of
from runlog.timeline.gaps import epoch_starts, increase
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run
from runlog.timeline.validity import is_valid

FEWEST_ROWS = 30
FIELDS = ("wall_ms", "tokens_per_sec")
NAMES = ("data", "forward", "backward", "optimizer", "communication")
_SLACK = 0.05  # timers are rounded, and are not read at the same instant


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


class Phases(NamedTuple):
    """Holds each phase's share. There is an `other` only if the timed phases fit in the step, and so do not overlap."""

    shares: dict[str, float]
    rows: Rows  # those that the shares are of
    step_ms: Array
    is_data_between_steps: bool  # the logged step time leaves out the wait for data


def _typical_rows(run: Run) -> Rows:
    """Keep the timed rows, but in a sampled log not an epoch's first, whose wait for the loader stands for no other."""
    rows = run.steady.where(is_valid("wall_ms", run.steady["wall_ms"]) & (run.steady["wall_ms"] > 0))
    if (run.cadence or 1) > 1 and (starts := epoch_starts(rows)).sum() < 0.9 * (rows.size - 1):
        return rows.where(~starts)
    return rows


def _is_data_between_steps(run: Run, rows: Rows) -> bool:
    """Tell whether the clock agrees with step time plus data time, and not with step time alone."""
    if "data_ms" not in rows or run.is_derived("wall_ms") or not (clock := clock_of(rows)):
        return False
    by_clock_ms = 1000 * np.divide(*increase(rows, clock))
    known = np.isfinite(by_clock_ms) & is_valid("wall_ms", rows["data_ms"])
    gap_ms, data_ms = (by_clock_ms - rows["wall_ms"])[known].sum(), rows["data_ms"][known].sum()
    # Row by row too, since evaluations fill the clock as well.
    fits = np.abs(by_clock_ms - rows["wall_ms"] - rows["data_ms"]) < np.abs(by_clock_ms - rows["wall_ms"])
    return bool(data_ms > 0 and abs(gap_ms / data_ms - 1) < 0.2 and fits[known].mean() > 0.8)


def phases_of(run: Run) -> Phases | None:
    """Take each share as total time over total time, so that a rare long wait counts in full."""
    names = [name for name in NAMES if f"{name}_ms" in run.steady]
    if not names or "wall_ms" not in run.steady:
        return None
    rows = _typical_rows(run)
    is_apart = _is_data_between_steps(run, rows)
    step_ms = rows["wall_ms"] + np.nan_to_num(rows["data_ms"]) if is_apart else rows["wall_ms"]
    shares: dict[str, float] = {}
    for name in names:
        weights = np.where(timed := is_valid("wall_ms", rows[f"{name}_ms"]), rows[SPAN], 0)
        if timed.any():
            share = float((np.where(timed, rows[f"{name}_ms"], 0) * weights).sum() / (step_ms * weights).sum())
            if share <= 1 + _SLACK:  # or else it is a total, or has another unit
                shares[name] = min(share, 1)
    if shares and (total := sum(shares.values())) <= 1 + _SLACK:
        shares["other"] = max(0, 1 - total)
    return Phases(shares, rows, step_ms, is_apart) if shares else None
