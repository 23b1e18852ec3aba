"""Judges how training and validation loss changed."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runlog.analysis.comparison import changes, intervals
from runlog.analysis.comparison.changes import Change, Judge
from runlog.analysis.comparison.pairing import Pairing, Points, Sides, in_cells, split, stretch_text
from runlog.model.units import quantity
from runlog.records.cells import to_number
from runlog.records.markers import Array
from runlog.records.vocabulary import term
from runlog.timeline.run import Run

_FEWEST_ROWS = 10
_FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 4, 10  # for the noise in one of them
_SAME_PLACE = 0.01  # as a share of the place
_FIRST_ROWS, _NEAR_A_FACTOR = 5, 0.15


def _points(xs: Array, values: Array) -> Points:
    return Points(xs, values, np.ones(len(xs)))


def training_curves(runs: Sides[Run], pairing: Pairing) -> Sides[Points] | None:
    """Give every run's loss at the same places: those of the sparsest run, in the stretch that all reached."""
    curves = []
    for run in (*runs[0], *runs[1]):
        losses = run.surviving.get("train_loss")
        curves.append(_points(pairing.places(run, run.surviving["step"]), losses).take(np.isfinite(losses)))
    return at_shared_places(curves, runs) if pairing.unit else None


def at_shared_places(curves: Sequence[Points], runs: Sides[Run]) -> Sides[Points] | None:
    """Interpolate each run's curve at the places of the sparsest, in the stretch that all reached."""
    if not all(map(len, curves)):
        return None
    start, end = max(each.xs[0] for each in curves), min(each.xs[-1] for each in curves)
    xs = min((each.xs[(each.xs >= start) & (each.xs <= end)] for each in curves), key=len)
    return split([_points(xs, np.interp(xs, each.xs, each.values)) for each in curves], runs) if len(xs) else None


def _accumulation(runs: Sequence[Run], key: str) -> float | None:
    """Return the value of a param, if it is one positive number in all of a side's runs."""
    values = {to_number(run.params.get(key, "")) for run in runs}
    value = values.pop() if len(values) == 1 else None
    return value if value and 0 < value < math.inf else None


def accumulation_factor(curves: Sides[Points], runs: Sides[Run]) -> float | None:
    """Find the factor by which gradient accumulation alone scales the candidate's logged loss.

    A loss that is summed over micro-batches, or divided by their number, is off by their ratio from the first step
    on, before either run can have learned more than the other.
    """
    before, after = (np.mean([each.values[:_FIRST_ROWS] for each in side], axis=0) for side in curves)
    if not (before > 0).all() or not (after > 0).all():
        return None
    at_first = float(np.median(np.log(after / before)))
    for key in filter(term("accumulation_param").is_in, runs[0][0].params):
        ours, theirs = (_accumulation(side, key) for side in runs)
        if ours and theirs:
            expected = math.copysign(math.log(theirs / ours), at_first)
            if abs(at_first - expected) < min(_NEAR_A_FACTOR, abs(expected) / 4):
                return math.exp(expected)
    return None


def training(curves: Sides[Points], unit: str, judge: Judge) -> Change:
    """Judge the training loss by its mean over the last tenth."""
    last = slice(-max(_FEWEST_ROWS, len(curves[0][0]) // 10), None)
    base, candidate = ([each.values[last] for each in side] for side in curves)
    before, after = ([float(each.mean()) for each in side] for side in (base, candidate))
    if changes.are_copies((base, candidate)):
        change = changes.unchanged(float(np.mean(before)), float(np.mean(after)))
    elif len(base) == len(candidate) == 1:
        ours, theirs = in_cells(([curves[0][0].take(last)], [curves[1][0].take(last)]))
        gaps = theirs.values - ours.values
        change = judge.difference(before[0], after[0], intervals.along(gaps, ours.weights, intervals.stretches(gaps)))
    else:
        change = judge.difference_of_runs(before, after)
    where = f"mean over {stretch_text(unit, *curves[0][0].xs[last][[0, -1]])}"
    return replace(change, note=f"{where}; {change.note}" if change.note else where)


def evaluations(run: Run, name: str, pairing: Pairing) -> tuple[Points, str | None]:
    """Return a run's values of one series of evaluations, and the unit of their places."""
    series = run.series[name]
    if not series.has_steps:
        return _points(series.standing["epoch"], series.standing[name]), "epoch"
    steps, values = series.by_step()
    return _points(pairing.places(run, steps), values), pairing.unit


def validation_curves(runs: Sides[Run], pairing: Pairing, name: str) -> tuple[Sides[Points], str] | None:
    """Keep the evaluations that every run made at the same place. They are too far apart to interpolate."""
    curves, units = zip(*(evaluations(run, name, pairing) for run in (*runs[0], *runs[1])))
    if len(set(units)) > 1 or units[0] is None or not all(map(len, curves)):
        return None
    xs = np.unique(min(curves, key=len).xs)
    # Of evaluations at one place, the last counts. One trainer's step 99 is another's step 100.
    nearest = [np.searchsorted((each.xs[1:] + each.xs[:-1]) / 2, xs, "right") for each in curves]
    reach = np.maximum(_SAME_PLACE * xs, 1 if units[0] == "step" else 0)
    is_shared = np.all([np.abs(each.xs[at] - xs) <= reach for each, at in zip(curves, nearest)], axis=0)
    # An evaluation in the first half, such as the one before training, says nothing of how the runs ended.
    if not is_shared.any() or xs[is_shared][-1] <= min(each.xs[-1] for each in curves) / 2:
        return None
    return split([_points(xs, each.values[at]).take(is_shared) for each, at in zip(curves, nearest)], runs), units[0]


def validation(curves: Sides[Points], unit: str, judge: Judge) -> Change:
    """Judge a series of evaluations at its last. `judge` knows which direction is better."""
    before, after = ([float(each.values[-1]) for each in side] for side in curves)
    means = float(np.mean(before)), float(np.mean(after))
    later = (curves[1][0].values - curves[0][0].values)[len(curves[0][0]) // 2 :]
    later = later[np.isfinite(later)][-_MOST_EVALUATIONS:]
    if math.isfinite(means[0]) and not math.isfinite(means[1]):
        change = Change(*means, None, "regressed")
    elif changes.are_copies(([np.array(before)], [np.array(after)])):
        change = changes.unchanged(*means)
    elif len(before) == len(after) == 1 and len(later) >= _FEWEST_EVALUATIONS:
        change = judge.difference(*means, intervals.of_one_reading(later))
    else:
        change = judge.difference_of_runs(before, after)
    place = curves[0][0].xs[-1]
    return replace(change, note=f"at {place:.0f}% of each run" if unit == "share" else f"at {unit} {quantity(place)}")
