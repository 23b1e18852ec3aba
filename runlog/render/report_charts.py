"""The charts that a summary, a comparison and a sweep get."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from runlog.analysis.charts import Chart, Mark, Series
from runlog.analysis.comparison import speed
from runlog.analysis.groups import Group, Sweep
from runlog.analysis.plotting import unit_of
from runlog.analysis.reports import Curve, Histogram, Summary
from runlog.analysis.sweeps import BEST_SCORE, LOGGED, TREND
from runlog.metrics.figures import END_LOSS, FIGURES, VAL_LOSS, compared_by, in_a_sentence
from runlog.model.finding import Finding
from runlog.model.units import excerpt
from runlog.records.snapshot import Snapshot
from runlog.timeline.columns import SCORE

if TYPE_CHECKING:
    from runlog.analysis.comparison.comparing import Comparison, Overlay

MOST_OF_A_SWEEP = 6
_WARM_UP_SHARE = 0.02
_PARTS = 4
_MOST_JITTER = 0.2  # from the least value to the greatest, as a share of the level
_MOST_DRIFT = 0.03  # between the levels of a curve's parts
_FIELD_OF_RULE = {"dead-loss": "train_loss", "step-order": "train_loss"}
_UNMARKED = ("missing-field", "latency-budget", "step-gap", "token-mismatch", "straggler", "wrong-type")
_TITLES = {
    "tokens_per_sec": "Tokens/s",
    "memory_bytes": "GPU memory",
    "memory_host_bytes": "Host memory",
    "gpu/util_pct": "GPU utilization",
    "gpu/memory_used_bytes": "GPU memory in use",
    "gpu/power_w": "GPU power",
}


def _series(name: str, curve: Curve | None) -> Series:
    xs, ys = (curve.xs, curve.ys) if curve else ([], [])
    return Series(name, np.array(xs, float), np.array(ys, float))


def marks_of(findings: Sequence[Finding], fields: Sequence[str]) -> list[Mark]:
    return [
        Mark(float(place.step), finding.severity, finding.rule)
        for finding in reversed(findings)
        if _FIELD_OF_RULE.get(finding.rule, finding.field) in fields and finding.rule not in _UNMARKED
        for place in finding.places
        if place.step is not None
    ]


def _without_outliers(chart: Chart) -> Chart:
    """Put a few very slow steps at the top edge, since they would press the rest flat."""
    values = np.sort(np.concatenate([each.y for each in chart.series]))
    if len(values) and values[-1] > 3 * (bulk := values[int(0.9 * (len(values) - 1))]) > 0:
        return replace(chart, y_range=(None, 1.5 * float(bulk)))
    return chart


def _losses(curves: dict[str, Curve], findings: Sequence[Finding]) -> Chart:
    series = [_series(label, curves[f"{label}_loss"]) for label in ("train", "val") if f"{label}_loss" in curves]
    series[1:] = [replace(each, is_dotted=True) for each in series[1:]]
    # The axis goes on to the run's last step, where a loss that is not finite stops the curve short of it.
    ends = [each.last_step or 0 for each in findings if each.rule == "non-finite"]
    end = float(max(*ends, *(each.x.max() for each in series))) if ends else None
    marks = marks_of(findings, ("train_loss", "val_loss", "grad_norm", "lr"))
    return Chart("Loss" if "train_loss" in curves else "Validation loss", series, marks=marks, x_range=(None, end))


def standard(
    curves: dict[str, Curve],
    findings: Sequence[Finding],
    budget_ms: float | None = None,
    histogram: Histogram | None = None,
) -> list[Chart]:
    """Choose the charts that a run's curves allow."""

    def single(name: str, title: str) -> Chart:
        marks = marks_of(findings, (name, curves[name].label))
        chart = Chart(title, [_series(title, curves[name])], unit_of(name), marks=marks)
        return replace(chart, x_label="time", x_unit="s") if name.startswith("gpu/") else chart

    charts = []
    if "train_loss" in curves or "val_loss" in curves:
        charts.append(_losses(curves, findings))
    if SCORE in curves:
        charts.append(single(SCORE, curves[SCORE].label))
    if "wall_ms" in curves:
        charts.append(_without_outliers(replace(single("wall_ms", "Step time"), budget=budget_ms)))
    charts += [single(name, title) for name, title in _TITLES.items() if name in curves]
    if histogram:
        titles = [each.title for each in charts]
        at = titles.index("Step time") + 2 if "Step time" in titles else len(charts)
        bars = Chart("Step time histogram", x_label="step time", x_unit="ms", budget=budget_ms, histogram=histogram)
        charts.insert(at, bars)
    if len(charts) % 2 and "grad_norm" in curves:
        charts.append(single("grad_norm", "Gradient norm"))
    return charts


def of_keys(summary: Summary) -> list[Chart]:
    return [
        Chart(key, [_series(key, curve)], marks=marks_of(summary.findings, (key,)))
        for key, curve in summary.key_curves.items()
    ]


def _is_steady(curve: Curve) -> bool:
    """Tell whether a curve only jitters about one level after its warm-up."""
    xs, ys = np.array(curve.xs), np.array(curve.ys)
    if len(xs) < 2 * _PARTS or not np.ptp(xs):
        return False
    ys = ys[xs > xs.min() + _WARM_UP_SHARE * np.ptp(xs)]
    level = abs(np.median(ys))
    levels_of_parts = [part.mean() for part in np.array_split(ys, min(_PARTS, len(ys)))]
    return bool(np.ptp(ys) <= _MOST_JITTER * level and np.ptp(levels_of_parts) <= _MOST_DRIFT * level)


def steady_curves(summary: Summary) -> dict[str, str]:
    """Give the title of each curve of speed or size whose chart would show only jitter, stretched to full height."""
    titles = _TITLES if summary.budget_ms else {"wall_ms": "Step time"} | _TITLES
    return {
        name: title
        for name, title in titles.items()
        if (curve := summary.curves.get(name))
        and _is_steady(curve)
        and not marks_of(summary.findings, (name, curve.label))
    }


def of_snapshot(snapshot: Snapshot | None) -> list[Chart]:
    if snapshot is None or not snapshot.has_history:
        return []
    x = np.arange(len(snapshot.allocated_bytes), dtype=float)  # by time, a pause would press the steps flat
    series = [Series("tensors", x, snapshot.allocated_bytes), Series("reserved", x, snapshot.reserved_bytes)]
    return [Chart("Memory by event of the snapshot", series, "bytes", "event")]


def of_summary(summary: Summary) -> list[Chart]:
    steady = steady_curves(summary)
    curves = {name: curve for name, curve in summary.curves.items() if name not in steady}
    histogram = None if "wall_ms" in steady else summary.histogram
    charts = standard(curves, summary.findings, summary.budget_ms, histogram) + of_keys(summary)
    charts += of_snapshot(summary.snapshot)
    return [replace(each, x_label=summary.step_unit) if each.x_label == "step" else each for each in charts]


def _sides(key: str, overlay: "Overlay") -> list[Chart]:
    """Chart both sides, and beside them the candidate's change from the base."""
    figure, base, candidate = FIGURES[key], _series("base", overlay.base), _series("candidate", overlay.candidate)
    both = Chart(figure.label, [base, candidate], figure.unit, overlay.unit)
    if overlay.unit == "share":
        both = replace(both, x_unit="pct")
    with np.errstate(all="ignore"):
        count = min(len(base.y), len(candidate.y))
        change = Series("change", base.x[:count], 100 * (candidate.y[:count] - base.y[:count]) / abs(base.y[:count]))
    title = f"Change in {in_a_sentence(figure.label)} by {overlay.unit}"
    return [
        _without_outliers(both) if key == speed.MEAN else both,
        replace(both, title=title, series=[change], y_unit="change_pct", shows_zero=True),
    ]


def of_comparison(comparison: "Comparison") -> list[Chart]:
    """Chart one figure of speed, one of loss, and the score."""
    overlays = comparison.overlays
    speeds = [speed.MEAN, *compared_by("rate")]
    if any(each.unit == "token" for each in overlays.values()):
        speeds.insert(0, speed.TOKEN_RATE)
    keys = []
    for kind in (speeds, compared_by("last_steps", "last_evaluation"), compared_by("score")):
        keys += [key for key in kind if key in overlays][:1]
    return [chart for key in keys for chart in _sides(key, overlays[key])]


def _where_losses_differ(chart: Chart) -> Chart:
    """Leave out a steep start or one run's spike, which would press the ends of all the curves into one line."""
    series = chart.series
    xs = np.concatenate([each.x for each in series])
    later = [each.between(0.85 * xs.min() + 0.15 * xs.max(), np.inf) for each in series]
    later = [part if len(part.x) > 1 else whole for part, whole in zip(later, series)]
    whole, rest = ([y for each in side for y in each.y.tolist()] for side in (series, later))
    if max(whole) - min(whole) > 2 * (max(rest) - min(rest)):
        series, whole = later, rest
    top = max(float(each.y[[0, -1]].max()) for each in series if len(each.y))
    ceiling = top + (top - min(rest)) / 4
    return replace(chart, series=series, y_range=(None, ceiling if ceiling < max(whole) else None))


def _charted_keys(sweep: Sweep) -> list[str]:
    usual = [END_LOSS, VAL_LOSS, BEST_SCORE] if sweep.is_comparable else []
    return list(dict.fromkeys([*usual, *sweep.columns]))


def with_curves(sweep: Sweep) -> list[Group]:
    """List the runs or groups that have something to draw, from the best down."""
    keys = _charted_keys(sweep)
    return [each for each in sweep.ranked if any(TREND + key in run.curves for run in each.runs for key in keys)]


def of_sweep(sweep: Sweep, most: int = MOST_OF_A_SWEEP) -> list[Chart]:
    """Chart the best few. Every chart has the same series in the same order, so one legend serves them all."""
    shown, charts = with_curves(sweep)[:most], []
    for key in _charted_keys(sweep):
        series = [_series(excerpt(each.name or each.runs[0].name), each.curve(TREND + key)) for each in shown]
        if any(len(each.x) > 1 for each in series):
            title = (FIGURES[key].heading or FIGURES[key].label) if key in FIGURES else key.removeprefix(LOGGED)
            chart = Chart({END_LOSS: "Loss", BEST_SCORE: "Score"}.get(key, title), series, unit_of(key))
            charts.append(_where_losses_differ(chart) if key in (END_LOSS, VAL_LOSS) else chart)
    return charts
