"""Judges how step time and throughput changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from runlog.analysis.comparison import changes, intervals
from runlog.analysis.comparison.changes import Change, Judge
from runlog.analysis.comparison.intervals import Noise
from runlog.analysis.comparison.pairing import Pairing, Points, Sides, even_ends, in_cells, paired, split, stretch_text
from runlog.metrics.figures import Compared, compared_by
from runlog.metrics.quantiles import quantile
from runlog.records.markers import Array
from runlog.timeline.columns import OVERSAMPLED, ROW_MS, SPAN
from runlog.timeline.gaps import increase
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run
from runlog.timeline.validity import is_valid

MEAN, MEDIAN = "latency/steady_mean_ms", "latency/steady_p50_ms"
QUANTILES = [key for key, how in compared_by("step_time").items() if how.quantile]
TOKEN_RATE = "throughput/tokens_per_sec"

_TAIL_ROWS = 100  # with fewer, the 99th percentile is just the slowest step
_COARSEST_TICK = 0.25  # a wider gap between values is a schedule's, and not the clock's


@dataclass(frozen=True)
class Costs:
    """Holds the time that each step or token took in each run, paired."""

    sides: Sides[Points]
    unit: str
    is_whole: bool  # the runs share too few steps, so each is taken whole
    coverage: tuple[float, float]  # the share of each side's steps that had a partner

    @property
    def is_one_pair(self) -> bool:
        return len(self.sides[0]) == len(self.sides[1]) == 1

    @property
    def are_copies(self) -> bool:
        return changes.are_copies(([each.values for each in self.sides[0]], [each.values for each in self.sides[1]]))

    @property
    def stretch(self) -> str:
        return stretch_text(self.unit, *self.sides[0][0].xs[[0, -1]])

    def of_each(self, figure: Callable[[Points], float]) -> tuple[list[float], list[float]]:
        return list(map(figure, self.sides[0])), list(map(figure, self.sides[1]))


def _positive(name: str, values: Array) -> Array:
    return np.asarray(is_valid(name, values) & (values > 0))


def _steps_a_row(run: Run) -> int:
    """Count how many steps each step time is the mean of."""
    return (run.cadence or 1) * run.derived.averaged_rows if run.is_derived("wall_ms") else 1


def _costs(runs: Sides[Run], pairing: Pairing, columns: Callable[[Run], tuple[Array, Array]]) -> Costs | None:
    every, series = [*runs[0], *runs[1]], []
    for run in every:
        values, weights = columns(run)
        usable = _positive("wall_ms", values) & _positive("wall_ms", weights)
        if run.has_only_a_mean_time:  # one measurement, whose copies would show no noise
            usable[:-1] = False
        series.append(Points(pairing.places(run, run.steady["step"]), values, weights).take(usable))
    if not all(map(len, series)):
        return None
    sides, unit = paired(split(series, runs), pairing.unit, len(set(map(_steps_a_row, every))) == 1)
    base, candidate = (
        float(np.mean([np.ptp(part.xs) / np.ptp(whole.xs) if len(whole) > 1 else 1 for part, whole in zip(*side)]))
        for side in zip(sides, split(series, runs))
    )
    return Costs(sides, unit, False, (base, candidate)) if unit == pairing.unit else Costs(sides, unit, True, (1, 1))


def step_costs(runs: Sides[Run], pairing: Pairing) -> Costs | None:
    def ms_a_step_and_steps(run: Run) -> tuple[Array, Array]:
        rows = run.steady  # a sampled step that the clock refutes counts as the clock's mean
        is_bounded = run.derived.is_checked_by_clock and ROW_MS in rows
        step_ms = rows[ROW_MS] / rows[SPAN] if is_bounded else rows.get("wall_ms")
        return np.where(rows[OVERSAMPLED], np.nan, step_ms), rows[SPAN]

    return _costs(runs, pairing, ms_a_step_and_steps) if pairing.step_unit else None


def rate_costs(runs: Sides[Run], pairing: Pairing, how: Compared, given_per_step: float | None) -> Costs | None:
    """Pair the time that a unit of work took. All runs use one field, since two may count different things."""
    shared = (
        name for name in (how.field, how.counter, how.per_step) if all(name in run.steady for run in chain(*runs))
    )
    source = next(shared, how.field)

    def rates_of(rows: Rows) -> Array:
        if source == how.counter:
            return np.asarray(np.divide(*increase(rows, source)) * 1000 / rows.get("wall_ms"))
        if source == how.per_step:
            return np.asarray(rows[source] * 1000 / rows.get("wall_ms"))
        if given_per_step and source not in rows:
            return given_per_step * 1000 / rows.get("wall_ms")
        return rows.get(source)

    def ms_a_unit_and_units(run: Run) -> tuple[Array, Array]:
        rows, rates = run.steady, rates_of(run.steady)
        rates = np.where(_positive("tokens_per_sec", rates), rates, np.nan)
        if ROW_MS not in rows:
            return 1000 / rates, rows[SPAN]
        units = rates * (rows[SPAN] * rows["wall_ms"] if "wall_ms" in rows else rows[ROW_MS]) / 1000
        return rows[ROW_MS] / units, units

    return _costs(runs, pairing, ms_a_unit_and_units)


def _paired_noise(costs: Costs, tolerance_pct: float) -> tuple[Noise | None, str | None]:
    """Estimate the relative noise in the ratio of two runs' means, and describe a lasting change in a part of them."""
    base, candidate = in_cells(costs.sides)
    ratios, weights = candidate.values / base.values, base.values * base.weights
    if len(ratios) < intervals.FEWEST_ROWS:
        return None, None
    levels = intervals.stretches(ratios)
    noise = intervals.along(ratios / np.average(ratios, weights=weights), weights, levels)
    parts = [(100 * (np.average(ratios[level], weights=weights[level]) - 1), level) for level in levels]
    change_pct, level = max(parts, key=lambda part: abs(part[0]))
    if np.ptp([each for each, _ in parts]) <= tolerance_pct or abs(change_pct) <= tolerance_pct:
        return noise, None
    first = base.xs[level.start - 1] if level.start else costs.sides[0][0].xs[0]
    return noise, f"{change_pct:+.1f}% over about {stretch_text(costs.unit, first, base.xs[level.stop - 1])}"


def _mean(costs: Costs, judge: Judge) -> Change:
    """Judge the mean cost, or the rate that it amounts to where higher is better."""
    base, candidate = costs.of_each(lambda each: 1000 / each.mean if judge.higher_is_better else each.mean)
    if costs.are_copies:
        return changes.unchanged(float(np.mean(base)), float(np.mean(candidate)))
    if not costs.is_one_pair:
        return judge.ratio_of_runs(base, candidate)
    noise, part = _paired_noise(costs, judge.tolerance_pct)
    change = judge.ratio(base[0], candidate[0], noise)
    return replace(change, note=part) if part and not judge.higher_is_better else change


def _tick(values: Array, at: float) -> float:
    """Estimate the clock's resolution near a value, as a share of it. It is 0 unless steps tie there."""
    distances = np.abs(values / at - 1)
    is_tied = distances < 1e-4
    tick = float(distances[~is_tied].min(initial=1))
    return tick if np.count_nonzero(is_tied) > 2 and tick <= _COARSEST_TICK else 0


def _noise_in_share(base: Points, candidate: Points, levels: tuple[float, float]) -> Noise | None:
    """Estimate the noise in the difference between the shares of two runs' steps that are under their levels."""
    is_under = [
        Points(each.xs, (each.values <= level).astype(float), np.ones(len(each)))
        for each, level in zip((base, candidate), levels)
    ]
    ours, theirs = in_cells((is_under[:1], is_under[1:]))
    shares = theirs.values - ours.values
    return intervals.along(shares, ours.weights, intervals.stretches(shares))


def _noise_in_batches(base: Points, candidate: Points, q: float) -> Noise | None:
    """Estimate the noise in the logarithm of the ratio of two runs' quantiles."""
    ends = even_ends((base, candidate), intervals.BATCHES)[:-1]
    batches = zip(*(np.split(each.values, np.searchsorted(each.xs, ends, "right")) for each in (base, candidate)))
    ratios = [quantile(theirs, q) / quantile(ours, q) for ours, theirs in batches if len(ours) and len(theirs)]
    return intervals.along(np.log(ratios), np.ones(len(ratios)))


def _paired_quantile(costs: Costs, q: float, judge: Judge) -> Change:
    """Judge a quantile by the wider of two intervals: batches show a slow spell, and Woodruff's suits few steps."""
    (base,), (candidate,) = costs.sides
    before, after = quantile(base.values, q), quantile(candidate.values, q)
    in_share, in_batches = _noise_in_share(base, candidate, (before, after)), _noise_in_batches(base, candidate, q)
    if in_share is None or in_batches is None:
        return changes.unsettled(before, after, changes.TOO_FEW)
    reach, factor = max(in_share.margin / 2, 1 / min(len(base), len(candidate))), np.exp(min(20, in_batches.margin))
    under, over = max(0.0, q - reach), min(1.0, q + reach)
    low = float(min(after / before / factor, quantile(candidate.values, under) / quantile(base.values, over)))
    high = float(max(after / before * factor, quantile(candidate.values, over) / quantile(base.values, under)))
    margin = float(np.log(high / low)) / 2
    return judge.within(before, after, 100 * (low - 1), 100 * (high - 1), Noise(margin, margin / 2))


def _quantile(costs: Costs, q: float, judge: Judge) -> Change:
    base, candidate = costs.of_each(lambda each: quantile(each.values, q))
    if costs.are_copies:
        return changes.unchanged(float(np.mean(base)), float(np.mean(candidate)))
    change = _paired_quantile(costs, q, judge) if costs.is_one_pair else judge.ratio_of_runs(base, candidate)
    if change.low_pct is None or change.high_pct is None or not (change.low_pct > 0 or change.high_pct < 0):
        return change
    # Where times are whole milliseconds, the least change can move a quantile by a whole one.
    tick_pct = 100 * max(_tick(side[0].values, at[0]) for side, at in zip(costs.sides, (base, candidate)))
    low = change.low_pct - tick_pct if change.low_pct > 0 else change.low_pct
    high = change.high_pct + tick_pct if change.high_pct < 0 else change.high_pct
    return replace(judge.within(change.base, change.candidate, low, high, None), runs_needed=change.runs_needed)


def step_time(costs: Costs, runs: Sides[Run], q: float | None, judge: Judge) -> Change | None:
    """Judge a quantile of step time, or the mean if `q` is None."""
    if q is None:
        return _mean(costs, judge)
    # A mean over N steps has no tail to set against single steps.
    rows_are_alike = len(set(map(_steps_a_row, chain(*runs)))) == 1
    has_tail = rows_are_alike and all(len(each) >= _TAIL_ROWS for each in chain(*costs.sides))
    return _quantile(costs, q, judge) if q <= 0.5 or has_tail else None


def rate(costs: Costs, runs: Sides[Run], field: str, judge: Judge) -> Change:
    change = _mean(costs, judge)
    if len({field in run.origins and run.origins[field].per_gpu for run in chain(*runs)}) > 1:
        return Change(change.base, change.candidate, None, "inconclusive", note="only one is a per-GPU rate")
    return change
