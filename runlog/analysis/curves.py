"""A run's series, thinned for drawing."""

from dataclasses import replace

import numpy as np

from runlog.analysis.charts import Series
from runlog.analysis.reports import Curve, Histogram, KeyFigures
from runlog.metrics import memory
from runlog.metrics.quantiles import block_medians
from runlog.model.errors import RunlogError, suggest
from runlog.records.markers import Array, is_number
from runlog.timeline import evidence
from runlog.timeline.columns import SCORE
from runlog.timeline.frames import key_by_step
from runlog.timeline.mapping import find_key, find_result_key
from runlog.timeline.origin import Score
from runlog.timeline.run import Run
from runlog.timeline.validity import is_valid, only

_BUCKETS = 160
ZOOMABLE_BUCKETS = 1000  # for a summary, which may be saved as a page
_SMOOTH_POINTS = 50
_BINS = 30
_TREND_POINTS = 10
_MOST_OTHER_SCORES = 4
_TELEMETRY = ("util_pct", "memory_used_bytes", "power_w", "temperature_c")


def thinned(xs: Array, ys: Array, usable: Array | None = None, buckets: int = _BUCKETS) -> Curve | None:
    """Thin a curve. Each bucket keeps its least and greatest value, so one slow step in a million still shows."""
    usable = np.isfinite(ys) if usable is None else usable
    kept = Series("", only(xs, usable), only(ys, usable)).thinned(buckets)
    return Curve(kept.x.astype(float).tolist(), kept.y.tolist()) if len(kept.y) else None


def _telemetry_curves(run: Run) -> dict[str, Curve | None]:
    """Draw the highest GPU's value at each time, against seconds from the first sample."""
    times_s = np.array([sample.time for sample in run.samples], float)
    if not np.isfinite(times_s).all():
        return {}
    moments, inverse = np.unique(np.round(times_s - times_s.min(), 1), return_inverse=True)
    curves = {}
    for name in _TELEMETRY:
        highest = np.full(len(moments), np.nan)
        np.fmax.at(highest, inverse, np.array([getattr(sample, name) for sample in run.samples], float))
        curves[f"gpu/{name}"] = thinned(moments, highest)
    return curves


def standard(run: Run, buckets: int = _BUCKETS) -> dict[str, Curve]:
    rows = run.surviving
    curves = {
        name: thinned(rows["step"], rows[name], is_valid(name, rows[name]), buckets)
        for name in ("train_loss", "grad_norm", "wall_ms", "tokens_per_sec")
        if name in rows
    }
    for name, series in run.series.items():
        curve = thinned(*series.by_step(), buckets=buckets)
        curves[name] = curve and replace(curve, label=series.label)
    for name, values in (("memory_bytes", memory.device_bytes(rows)), ("memory_host_bytes", memory.host_bytes(rows))):
        curves[name] = None if values is None else thinned(rows["step"], values, buckets=buckets)
    if run.samples:
        curves |= _telemetry_curves(run)
    return {name: curve for name, curve in curves.items() if curve and len(curve.xs) > 1}


def _score_series(run: Run, score: Score) -> tuple[Array, Array]:
    if score is run.choices.score:
        return run.series[SCORE].by_step()
    among = evidence.held_out_rows(run.log.table) if score.is_on_evaluation_rows else None
    return key_by_step(run.log.table, run.records, score.key, among)


def _score_named(run: Run, wanted: str) -> Score | None:
    key = find_result_key(run.log, wanted) or wanted  # the score may be from another of the job's files
    return next((each for each in (run.choices.score, *run.choices.other_scores) if each and each.key == key), None)


def key_series(run: Run, wanted: str) -> tuple[Array, Array]:
    """Return the steps and values of a field by its contract name, or of any logged key.

    Of a score that training logs too, they are the evaluations'. `train/KEY` gives training's.
    """
    if score := _score_named(run, wanted):
        return _score_series(run, score)
    key = find_key(run.log.table, wanted)
    if wanted in run.origins and wanted in run.surviving and wanted not in (*run.series, "step"):
        rows = run.surviving.where(is_number(run.surviving[wanted].astype(float)))
        return rows["step"], rows[wanted].astype(float)
    if (key := key or getattr(run.origins.get(wanted), "key", None)) in run.log.table.numbers:
        return key_by_step(run.log.table, run.records, key or "")
    if (key := find_key(run.log.table, wanted.removeprefix("train/"))) in run.log.table.numbers:
        held_out = evidence.held_out_rows(run.log.table)
        return key_by_step(run.log.table, run.records, key or "", None if held_out is None else ~held_out)
    known = dict.fromkeys([*run.log.table.numbers, *run.origins])
    raise RunlogError(f"{run.source}: --metric {wanted}: the log has no such numeric key. {suggest(wanted, known)}")


def key_figures(run: Run, wanted: str, steps: Array, values: Array) -> KeyFigures | None:
    """Work out the figures of what `key_series` gave."""
    if not len(values):
        return None
    score, finite = _score_named(run, wanted), np.flatnonzero(np.isfinite(values))
    label = wanted
    if score:
        label = f"{score.key} of the evaluations" if score.is_on_evaluation_rows else score.key
    places = {"min": finite[values[finite].argmin()], "max": finite[values[finite].argmax()]} if len(finite) else {}
    extremes = {name: (float(values[at]), int(steps[at])) for name, at in places.items()}
    return KeyFigures(label, float(values[0]), float(values[-1]), len(values), extremes)


def other_scores(run: Run) -> dict[str, float | None]:
    """Give the last value of each held-out result besides the score. Past the first few, only the key is listed."""
    lasts: dict[str, float | None] = dict.fromkeys(each.key for each in run.choices.other_scores)
    for score in run.choices.other_scores[:_MOST_OTHER_SCORES]:
        if len(values := _score_series(run, score)[1]):
            lasts[score.key] = float(values[-1])
        else:
            del lasts[score.key]
    return lasts


def smoothed(xs: Array, ys: Array) -> Curve:
    """Take the mean of each bucket. That gives a thin line, of which several fit in one plot."""
    usable = np.isfinite(ys)
    xs, ys = only(xs, usable).astype(float), only(ys, usable)
    if (width := -(-len(ys) // _SMOOTH_POINTS)) > 1:
        xs, ys = ((each[len(each) % width :] / width).reshape(-1, width).sum(axis=1) for each in (xs, ys))
    return Curve(xs.tolist(), ys.tolist())


def step_time_histogram(run: Run) -> Histogram | None:
    """Bin step times up to just past the 99th percentile, so that one stall does not press all else into one bar."""
    times_ms = run.surviving.get("wall_ms")
    times_ms = only(times_ms, is_valid("wall_ms", times_ms))
    if len(times_ms) < 10:
        return None
    sample = times_ms[:: 1 + 2 * (len(times_ms) // 200_000)]
    low, bulk = float(times_ms.min()), float(np.quantile(sample, 0.99, method="lower"))
    high = min(float(times_ms.max()), bulk + 0.25 * (bulk - low))
    if high <= low * (1 + 1e-6):
        return None
    bins = np.minimum((times_ms - low) * (_BINS * (1 - 1e-9) / (high - low)), _BINS).astype(np.uint8)
    counts = np.bincount(bins, minlength=_BINS + 1)
    return Histogram(np.linspace(low, high, _BINS + 1).tolist(), counts[:_BINS].tolist(), int(counts[_BINS]))


def loss_trend(run: Run) -> list[float]:
    """Reduce the loss to a few medians for a sparkline. They are NaN where the loss was."""
    losses = run.surviving.get("train_loss")
    losses = losses[is_number(losses)]
    if not len(losses):
        return []
    losses = losses[:: max(1, len(losses) // 1000)]
    return [float(each) for each in block_medians(losses, -(-len(losses) // _TREND_POINTS))]
