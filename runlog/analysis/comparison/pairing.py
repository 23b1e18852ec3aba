"""Lines runs up, so that whatever they share, such as a schedule, cancels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, TypeVar

import numpy as np

from runlog.analysis.comparison.intervals import FEWEST_ROWS
from runlog.metrics.quantiles import median
from runlog.model.units import quantity
from runlog.records.markers import Array
from runlog.timeline.columns import SPAN
from runlog.timeline.run import Run

Item = TypeVar("Item")
Sides = tuple[Sequence[Item], Sequence[Item]]  # the base's and the candidate's

_CELLS = 60
_OTHER_BATCH = 1.02
_LIKE_LENGTH = 1.25


@dataclass(frozen=True)
class Points:
    """Holds one run's values at rising places, each with its weight in a mean."""

    xs: Array
    values: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.xs)

    def take(self, rows: Array | slice) -> "Points":
        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        return Points(self.xs[rows], self.values[rows], self.weights[rows])

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    def cells(self, ends: Array) -> "Points":
        """Take the mean up to each of `ends`. An empty cell has no weight."""
        cell = np.minimum(np.searchsorted(ends, self.xs), len(ends) - 1)
        weights = np.bincount(cell, self.weights, len(ends))
        return Points(ends, np.bincount(cell, self.weights * self.values, len(ends)) / weights, weights)


def split(items: Sequence[Item], like: Sides[object]) -> Sides[Item]:
    return items[: len(like[0])], items[len(like[0]) :]


def even_ends(every: Sequence[Points], most: int) -> Array:
    """Find places that cut the sparsest series into equal parts."""
    xs = min(every, key=len).xs
    count = min(most, len(xs))
    return xs[np.arange(1, count + 1) * len(xs) // count - 1]


def in_cells(sides: Sides[Points]) -> tuple[Points, Points]:
    """Take each side's mean in the same few stretches, leaving out those in which a run has no row."""
    every = [*sides[0], *sides[1]]
    cells = [each.cells(even_ends(every, _CELLS)) for each in every]
    is_filled = np.all([each.weights > 0 for each in cells], axis=0)
    base, candidate = (
        replace(side[0], values=np.mean([each.values for each in side], axis=0)).take(is_filled)
        for side in split(cells, sides)
    )
    return base, candidate


def _tokens(run: Run) -> Array | None:
    """Count the tokens trained on by the end of each kept step."""
    rows = run.surviving
    if "tokens_seen" in rows and np.isfinite(rows["tokens_seen"]).all() and (np.diff(rows["tokens_seen"]) >= 0).all():
        return rows["tokens_seen"]
    step_tokens = (
        rows["step_tokens"] if "step_tokens" in rows else rows.get("tokens_per_sec") * rows.get("wall_ms") / 1000
    )
    if not (known := np.isfinite(step_tokens) & (step_tokens > 0)).any():
        return None
    usual = median(step_tokens[known])
    steps_before = max(0.0, float(rows["step"][0]) - rows[SPAN][0])  # a log may begin in mid-run
    return np.asarray(usual * steps_before + np.cumsum(np.where(known, step_tokens, usual) * rows[SPAN]))


def _batches_differ(runs: Sequence[Run], tokens: Sequence[Array]) -> bool:
    """Tell whether batch sizes differ over the shared steps. A batch that grows ends larger in the longer run."""
    steps = [run.surviving["step"].astype(float) for run in runs]
    ends = max(each[0] for each in steps), min(each[-1] for each in steps)
    batches = []
    for own, seen in zip(steps, tokens):
        first, last = ends if ends[0] < ends[1] else (own[0], own[-1])
        batches.append((np.interp(last, own, seen) - np.interp(first, own, seen)) / (last - first))
    return bool(max(batches) > _OTHER_BATCH * min(batches) > 0)


def has_reached_its_total(run: Run) -> bool:
    last = int(run.surviving["step"][-1]) if run.surviving.size else 0
    return run.total_steps is not None and last + (run.cadence or 1) >= run.total_steps


@dataclass(frozen=True)
class Pairing:
    """Pairs runs by step, by tokens where batch sizes differ, or by share where their totals differ a little."""

    by: Literal["step", "token", "share"]
    step_unit: str | None  # None where one log counts steps and another epochs or rows
    tokens: dict[Run, Array]

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Pairing":
        unit = runs[0].step_unit if len({run.step_unit for run in runs}) == 1 else None
        tokens = {run: seen for run in runs if run.surviving.size > 1 and (seen := _tokens(run)) is not None}
        is_counted_alike = len(tokens) == len(set(runs)) and len({run.rate_is_per_gpu for run in runs}) == 1
        if is_counted_alike and _batches_differ(list(tokens), list(tokens.values())):
            return cls("token", unit, tokens)
        totals = [run.total_steps or 0 for run in runs]
        is_stretched = min(totals) < max(totals) <= _LIKE_LENGTH * min(totals) and all(map(has_reached_its_total, runs))
        return cls("share" if is_stretched else "step", unit, {})

    @property
    def unit(self) -> str | None:
        """Name the axis that the runs have in common, if there is one."""
        return self.by if self.by == "token" or (self.by == "share" and self.step_unit) else self.step_unit

    def places(self, run: Run, steps: Array) -> Array:
        if self.by == "token":
            return np.asarray(np.interp(steps.astype(float), run.surviving["step"].astype(float), self.tokens[run]))
        return np.asarray(steps * (100 / run.total_steps if self.by == "share" and run.total_steps else 1.0))


def stretch_text(unit: str, first: float, last: float) -> str:
    if unit == "share":
        return f"{first:.0f}% to {last:.0f}% of each run"
    return f"{unit}s {quantity(first)} to {quantity(last)}"


def _at_the_same_places(every: Sequence[Points]) -> list[Points]:
    common = reduce(
        lambda xs, more: xs if np.array_equal(xs, more) else xs[np.isin(xs, more)], (each.xs for each in every)
    )
    return [each if len(each) == len(common) else each.take(np.searchsorted(each.xs, common)) for each in every]


def _over_the_same_stretch(every: Sequence[Points]) -> list[Points]:
    """Cut to the shared stretch. It opens a row early, since a row stands for the steps since the row before."""
    start = max(2 * each.xs[0] - each.xs[1] if len(each) > 1 else each.xs[0] - 1 for each in every)
    end = min(each.xs[-1] for each in every)
    return [each.take((each.xs > start) & (each.xs <= end)) for each in every]


def paired(sides: Sides[Points], unit: str | None, rows_are_alike: bool) -> tuple[Sides[Points], str]:
    """Cut each series to what all have, and name the unit of its places. With too little in common, take each whole."""
    every = [*sides[0], *sides[1]]
    fewest_rows, least_extent = min(FEWEST_ROWS, *map(len, every)), min(np.ptp(each.xs) for each in every) / 2
    if unit:
        is_by_step = rows_are_alike and unit not in ("token", "share")
        cuts = [_at_the_same_places, _over_the_same_stretch] if is_by_step else [_over_the_same_stretch]
        for cut in cuts:
            shared = cut(every)
            if all(len(each) >= fewest_rows and np.ptp(each.xs) >= least_extent for each in shared):
                return split(shared, sides), unit
    whole = [replace(each, xs=np.arange(1, len(each) + 1) * 100 / len(each)) for each in every]
    return split(whole, sides), "share"
