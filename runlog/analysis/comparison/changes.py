"""Judges how a figure changed between two sides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from runlog.analysis.comparison import intervals
from runlog.analysis.comparison.intervals import Noise
from runlog.analysis.comparison.pairing import Sides
from runlog.records.markers import Array

Verdict = Literal["regressed", "improved", "inconclusive", "same"]

TOO_FEW = f"fewer than {intervals.FEWEST_ROWS} rows, so log more steps"
TOO_ROUND = "logged with too few digits to tell"
_F32_ROUNDING = 2e-7
_NEGLIGIBLE, _COARSEST = 1e-3, 0.9  # errors of rounding, as shares


@dataclass(frozen=True)
class Change:
    """Holds a figure's change. `low_pct` and `high_pct` bound it with 95% confidence, where the evidence allows."""

    base: float
    candidate: float
    change_pct: float | None
    verdict: Verdict
    low_pct: float | None = None
    high_pct: float | None = None
    note: str | None = None
    is_real: bool = False  # shown to differ, whether or not by more than the tolerance
    runs_needed: int | None = None  # on each side, to settle an inconclusive verdict


def are_copies(sides: Sides[Array]) -> bool:
    return len(sides[0]) == len(sides[1]) and all(
        base.shape == candidate.shape and np.allclose(base, candidate, rtol=_F32_ROUNDING, atol=0)
        for base, candidate in zip(*sides)
    )


def _change_pct(base: float, candidate: float) -> float | None:
    change = 100 * (candidate - base) / abs(base) if base else math.nan
    return change if math.isfinite(change) else None


def unchanged(base: float, candidate: float) -> Change:
    change = _change_pct(base, candidate)
    return Change(base, candidate, change, "same", change, change)


def unsettled(base: float, candidate: float, note: str | None) -> Change:
    return Change(base, candidate, _change_pct(base, candidate), "inconclusive", note=note)


@dataclass(frozen=True)
class Judge:
    tolerance_pct: float
    runs: int  # on the side that has fewer
    chance_pct: float = 0  # an interval must be this far from 0 to show a real change
    higher_is_better: bool = False

    def within(self, base: float, candidate: float, low_pct: float, high_pct: float, noise: Noise | None) -> Change:
        """Judge a change by its interval, which must be wholly beyond the tolerance or wholly within it to settle.

        `noise` is relative to the base.
        """
        if (change := _change_pct(base, candidate)) is None or not math.isfinite(high_pct - low_pct):
            return unsettled(base, candidate, None)
        is_real = low_pct > self.chance_pct or high_pct < -self.chance_pct
        found = Change(base, candidate, change, "same", low_pct, high_pct, is_real=is_real)
        if low_pct > self.tolerance_pct or high_pct < -self.tolerance_pct:
            return replace(found, verdict="improved" if (low_pct > 0) == self.higher_is_better else "regressed")
        if -self.tolerance_pct <= low_pct and high_pct <= self.tolerance_pct:
            return found
        needed = noise.runs_needed(abs(abs(change) - self.tolerance_pct) / 100, self.runs) if noise else None
        return replace(found, verdict="inconclusive", runs_needed=needed)

    def as_rounded(self, change: Change, base_share: float, candidate_share: float) -> Change:
        """Widen a change's interval by how far rounding may have moved each side, as a share of it."""
        if change.low_pct is None or change.high_pct is None or base_share + candidate_share < _NEGLIGIBLE:
            return change
        base_share, candidate_share = min(base_share, _COARSEST), min(candidate_share, _COARSEST)
        least, most = (1 - candidate_share) / (1 + base_share), (1 + candidate_share) / (1 - base_share)
        base_pct = math.copysign(100, change.base)
        low = min((change.low_pct + base_pct) * factor for factor in (least, most)) - base_pct
        high = max((change.high_pct + base_pct) * factor for factor in (least, most)) - base_pct
        widened = self.within(change.base, change.candidate, low, high, None)
        note = change.note
        if widened.verdict != change.verdict:
            note = f"{note}; {TOO_ROUND}" if note else TOO_ROUND
        return replace(widened, note=note, runs_needed=change.runs_needed)

    def ratio(self, base: float, candidate: float, noise: Noise | None) -> Change:
        """Judge two positive figures. `noise` is relative to their ratio."""
        if noise is None or not base:
            return unsettled(base, candidate, TOO_FEW)
        ratio, factor = candidate / base, math.exp(min(20.0, noise.margin))
        return self.within(base, candidate, 100 * (ratio / factor - 1), 100 * (ratio * factor - 1), noise)

    def difference(self, base: float, candidate: float, noise: Noise | None) -> Change:
        """Judge two figures of any sign. `noise` is in their unit."""
        if noise is None or (change := _change_pct(base, candidate)) is None:
            return unsettled(base, candidate, None if noise else TOO_FEW)
        relative = Noise(noise.margin / abs(base), noise.spread / abs(base))
        return self.within(base, candidate, change - 100 * relative.margin, change + 100 * relative.margin, relative)

    def in_points(self, base_pct: float, candidate_pct: float) -> Change:
        """Judge two shares by their difference in points, since a small share doubles for next to nothing."""
        verdict: Verdict = "same"
        if abs(candidate_pct - base_pct) > self.tolerance_pct:
            verdict = "improved" if (candidate_pct > base_pct) == self.higher_is_better else "regressed"
        return Change(base_pct, candidate_pct, _change_pct(base_pct, candidate_pct), verdict)

    def ratio_of_runs(self, base: Sequence[float], candidate: Sequence[float]) -> Change:
        """Judge each run's positive figure. One reading a side is no estimate, so its interval has no width."""
        means = float(np.mean(base)), float(np.mean(candidate))
        noise = intervals.between(np.divide(base, means[0]), np.divide(candidate, means[1]))
        return self.ratio(*means, noise or Noise(0, 0))

    def difference_of_runs(self, base: Sequence[float], candidate: Sequence[float]) -> Change:
        noise = intervals.between(np.array(base), np.array(candidate))
        return self.difference(float(np.mean(base)), float(np.mean(candidate)), noise or Noise(0, 0))
