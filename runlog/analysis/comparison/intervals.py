"""Estimates 95% confidence intervals: within a pair of runs, whose steps are correlated, and between repeats.

Neighbouring steps are alike, so a plain test finds far too many differences. Long contiguous batches are nearly
independent of each other, and the spread between batches gives an honest error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from runlog.records.markers import Array

FEWEST_ROWS = 6
MOST_RUNS = 100
BATCHES = 10
_STUDENT_T = {math.inf: 1.960, 20: 2.086, 10: 2.228, 7: 2.365, 5: 2.571, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}
# For one, two and three shifts: the most variance that they may leave unexplained. Correlated noise leaves more.
_UNEXPLAINED = (0.25, 0.18, 0.13)
_SHORTEST_SHARE, _SHORTEST_CELLS = 1 / 15, 3  # anything shorter is a stall, which is chance and so counts as noise


def student_t(freedom: float) -> float:
    """Interpolate the two-sided t value at 95%. Its logarithm is nearly linear in 1 / freedom."""
    return math.exp(np.interp(1 / freedom, [1 / each for each in _STUDENT_T], np.log(list(_STUDENT_T.values()))))


@dataclass(frozen=True)
class Noise:
    margin: float  # half the 95% interval
    spread: float  # the standard deviation of the difference between one run and one run

    def runs_needed(self, distance: float, runs: int) -> int | None:
        """Find the fewest runs a side, above `runs`, whose margin would be under `distance`. None is too many."""
        counts = range(runs + 1, MOST_RUNS + 1)
        return next((each for each in counts if student_t(2 * each - 2) * self.spread < distance * each**0.5), None)


def stretches(values: Array) -> list[slice]:
    """Cut a series at the lasting shifts in level that stand far out of the noise, if there are any."""

    def scatter(cuts: list[int]) -> float:
        explained = sum((sums[end] - sums[start]) ** 2 / (end - start) for start, end in pairwise(cuts))
        return float(centred @ centred - explained)

    if len(values) < 2 * BATCHES or not 0 < np.ptp(values) < math.inf:
        return [slice(0, len(values))]
    centred = (values - values.mean()) / np.ptp(values)
    sums = [0.0, *np.cumsum(centred).tolist()]
    shortest = max(_SHORTEST_CELLS, round(_SHORTEST_SHARE * len(values)))
    kept = cuts = [0, len(values)]
    for unexplained in _UNEXPLAINED:
        places = [at for start, end in pairwise(cuts) for at in range(start + shortest, end - shortest + 1)]
        cuts = min((sorted([*cuts, at]) for at in places), key=scatter)
        if scatter(cuts) < min(unexplained * scatter([0, len(values)]), scatter(kept) / 2):
            kept = cuts
    return [slice(*ends) for ends in pairwise(kept)]


def along(values: Array, weights: Array, levels: Sequence[slice] = (slice(None),)) -> Noise | None:
    """Estimate the noise in a series' weighted mean, from how it strays from the mean of each of `levels`."""
    if len(values) < FEWEST_ROWS:
        return None
    errors = weights / weights.sum()
    for level in levels:
        errors[level] *= values[level] - np.average(values[level], weights=weights[level])
    count = min(BATCHES, len(values))
    batches = np.array([each.sum() for each in np.array_split(errors, count)])
    squares, freedom = float(batches @ batches), count - len(levels)
    # Batches shorter than the steps' memory are still alike, and then ten of them are worth fewer.
    alikeness = min(0.6, max(0.0, float(batches[1:] @ batches[:-1]) / squares)) if squares else 0.0
    error = math.sqrt(squares * count / freedom * (1 + alikeness) / (1 - alikeness))
    return Noise(student_t(freedom) * error, error)


def of_one_reading(readings: Array) -> Noise:
    """Estimate the noise in the last of some readings, from the usual step between neighbours."""
    error = float(np.median(np.abs(np.diff(readings)))) / (0.6745 * math.sqrt(2))
    return Noise(student_t(len(readings) - 1) * error, error)


def between(base: Array, candidate: Array) -> Noise | None:
    """Estimate the noise in the difference of two means, by Welch. A lone run is taken to vary as the others do."""
    repeated = [side for side in (base, candidate) if len(side) > 1]
    if not repeated:
        return None
    variances = [float((side if len(side) > 1 else repeated[0]).var(ddof=1)) for side in (base, candidate)]
    shares = [variances[0] / len(base), variances[1] / len(candidate)]
    freedom: float = len(repeated[0]) - 1
    if len(repeated) == 2 and 0 < sum(shares) < math.inf:
        freedom = 1 / sum((share / sum(shares)) ** 2 / (len(side) - 1) for share, side in zip(shares, repeated))
    return Noise(student_t(freedom) * math.sqrt(sum(shares)), math.sqrt(sum(variances)))
