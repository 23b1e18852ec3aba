"""Any key of a run as a series over any axis, and charts of them."""

import math
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from runlog.analysis.charts import Chart, Mark, Series
from runlog.analysis.curves import key_series
from runlog.discovery.walking import natural_order
from runlog.model.errors import RunlogError
from runlog.model.telemetry import GpuSample
from runlog.records.markers import Floats
from runlog.timeline.columns import ROW_MS, SCORE, SPAN
from runlog.timeline.run import Run

Points = tuple[Floats, Floats]

_READINGS = ("util_pct", "memory_used_bytes", "power_w", "temperature_c", "sm_clock_mhz", "sm_active_pct")
_COUNTERS = ("step", "rank", "timestamp", "total_steps", "total_epochs")  # they place a row, and measure nothing
_PRIVATE = "_"  # begins the keys that readers and trackers add
_UNIT_OF_SUFFIX = {"_ms": "ms", "_bytes": "bytes", "_pct": "pct", "power_w": "W", "elapsed_s": "s"}


def _gpu_keys(run: Run) -> dict[str, tuple[GpuSample, str]]:
    """Name each reading that a GPU gave, as in `gpu0/power_w`. The end of the UUID tells apart those of two nodes."""
    gpus = {(sample.index, sample.uuid): sample for sample in reversed(run.samples) if not sample.lost}
    counts = Counter(index for index, _ in gpus)
    keys: dict[str, tuple[GpuSample, str]] = {}
    for (index, uuid), sample in gpus.items():
        name = f"gpu{index}-{uuid[-4:]}" if uuid and counts[index] > 1 else f"gpu{index}"
        keys |= {f"{name}/{each}": (sample, each) for each in _READINGS if getattr(sample, each) is not None}
    return keys


def own_names(run: Run) -> dict[str, str]:
    """Map the log's own name for each field to the field's, where they differ."""
    names = {each.key: name for name, each in run.origins.items() if each.key and each.key != name and not each.derived}
    return {key: name for key, name in names.items() if key in run.log.table.numbers and not key.startswith(_PRIVATE)}


def keys_of(run: Run) -> list[str]:
    """List what can be plotted, each quantity once: a field goes by the field's name."""
    fields = [name for name in run.origins if name in run.surviving or name in run.series]
    keys = {*fields, *run.log.table.numbers, *_gpu_keys(run)}
    keys |= {each.label if name == SCORE else name for name, each in run.series.items() if each.sources}
    renamed = {key for key, name in own_names(run).items() if name in fields or name in _COUNTERS}
    return sorted((key for key in keys - renamed - {*_COUNTERS} if not key.startswith(_PRIVATE)), key=natural_order)


def default_keys(run: Run) -> list[str]:
    """Choose the losses, the score and step time, or the first few keys of a log that has none of them."""
    keys = keys_of(run)
    return [key for key in ("train_loss", "val_loss", run.key_of(SCORE), "wall_ms") if key in keys] or keys[:4]


def matching(run: Run, wanted: str) -> list[str]:
    """List the keys that a name or a glob stands for. A key that looks like a glob is taken as it is."""
    keys, own = keys_of(run), own_names(run)
    if wanted in keys or wanted in own or not any(char in wanted for char in "*?["):
        return [wanted]
    found = [key for key in (*keys, *own) if fnmatchcase(key.lower(), wanted.lower())]
    return [key for key in found if key not in own or own[key] not in (*found, *_COUNTERS)]


def _by_step(run: Run, key: str) -> Points | None:
    if key == "score" and key not in run.log.table.numbers:
        key = run.key_of(SCORE)
    try:
        steps, values = run.series[key].by_step() if key in run.series else key_series(run, key)
    except RunlogError:
        return None
    return steps.astype(float), values


def _field(run: Run, name: str) -> Points:
    """Give a field's finite values by step, with those that only an evaluation's row has."""
    parts = run.surviving, *(each.placed for each in run.series.values())
    steps, values = (np.concatenate([rows.get(column) for rows in parts]) for column in ("step", name))
    steps, first = np.unique(steps[np.isfinite(values)], return_index=True)
    return steps.astype(float), values[np.isfinite(values)][first]


def _summed(run: Run, amounts: Floats) -> Points:
    """Add up an amount of each row. A row that lacks it counts as much as its neighbours."""
    steps, is_known = run.surviving["step"].astype(float), np.isfinite(amounts)
    if not is_known.any():
        return steps[:0], amounts[:0]
    return steps, np.cumsum(np.interp(steps, steps[is_known], amounts[is_known]))


def _seconds(run: Run) -> Points:
    steps, seconds = _field(run, "elapsed_s")
    stamped, stamps = _field(run, "timestamp")
    is_set_back = np.diff(seconds, prepend=seconds[:1]) < 0  # the clock of a resumed run starts again
    if len(stamps) > 1 and (len(seconds) < 2 or is_set_back.any()):
        return stamped, stamps - np.fmin.reduce(run.all_steps.get("timestamp"), initial=stamps.min())
    if len(seconds) > 1:
        return steps, seconds + np.cumsum(np.where(is_set_back, np.roll(seconds, 1), 0))
    return _summed(run, run.surviving.get("wall_ms") * run.surviving.get(SPAN) / 1000)


def _tokens(run: Run) -> Points:
    rows = run.surviving
    if "tokens_seen" in rows or run.rate_is_per_gpu:
        return _field(run, "tokens_seen")
    if "step_tokens" in rows:
        return _summed(run, rows["step_tokens"] * rows[SPAN])
    return _summed(run, rows.get("tokens_per_sec") * rows.get(ROW_MS) / 1000)


def _epochs(run: Run) -> Points:
    return _field(run, "epoch")


def _placed(run: Run, steps: Floats, x: str) -> Floats:
    """Give the place of each step on an axis, or NaN. Between the rows that log the axis, it is interpolated."""
    if x in ("step", run.step_unit):
        return steps
    growing = {"time": _seconds, "tokens": _tokens, "epoch": _epochs}
    known, places = growing[x](run) if x in growing else _by_step(run, x) or (steps[:0], steps[:0])
    if not len(known):
        return np.full(len(steps), math.nan)
    if x not in growing or len(known) < 2:
        return np.asarray(np.interp(steps, known, places, math.nan, math.nan))
    # An evaluation may come before the first logged step or after the last.
    pace = (places[-1] - places[0]) / (known[-1] - known[0])
    beyond = steps - steps.clip(known[0], known[-1])
    return np.asarray(np.maximum(0, np.interp(steps, known, places) + pace * beyond))


def _gpu_points(run: Run, gpu: GpuSample, reading: str, x: str) -> Points:
    samples = [each for each in run.samples if (each.index, each.uuid) == (gpu.index, gpu.uuid)]
    samples = [each for each in samples if getattr(each, reading) is not None]
    times_s, values = (np.array([getattr(each, name) for each in samples], float) for name in ("time", reading))
    steps, stamps = _field(run, "timestamp")
    if x == "time":
        start_s = stamps[0] - _placed(run, steps[:1], x)[0] if len(stamps) > 1 else np.fmin.reduce(times_s)
        return times_s - start_s, values
    if len(stamps) < 2:
        return np.full(len(values), math.nan), values
    return _placed(run, np.interp(times_s, stamps, steps), x), values


def points_of(run: Run, key: str, x: str) -> Points | None:
    """Give a key's values and their places, which are NaN where the axis is unknown. None is for no such key."""
    with np.errstate(all="ignore"):
        if key.startswith("gpu") and key not in run.log.table.numbers and (gpu := _gpu_keys(run).get(key)):
            return _gpu_points(run, *gpu, x)
        for each in run.series.values():
            if key in (each.name, each.label) and not each.has_steps and not each.placed.size:
                epochs = each.standing["epoch"]
                is_placed = x == "epoch" or (x, run.step_unit) == ("step", "epoch")
                return epochs if is_placed else np.full(len(epochs), math.nan), each.standing[each.name]
        points = _by_step(run, key)
        return (_placed(run, points[0], x), points[1]) if points and len(points[0]) else None


def placed_series(name: str, points: Points) -> Series:
    series, is_placed = Series(name, *points), np.isfinite(points[0])
    return series if is_placed.all() else series.take(np.flatnonzero(is_placed))


def series_of(run: Run, key: str, x: str = "step") -> Series | None:
    """Give every surviving point of a key, or None if the run has none on this axis."""
    points = points_of(run, key, x)
    return placed_series(run.name, points) if points and np.isfinite(points[0]).any() else None


def figures_of(series: Series) -> dict[str, float | None]:
    """Sum up a series that has points. The least and the greatest are of its finite values."""
    finite = series.y[np.isfinite(series.y)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (None, None)
    return {"count": len(series.y), "first": float(series.y[0]), "last": float(series.y[-1]), "min": low, "max": high}


def unit_of(key: str) -> str:
    return next((unit for suffix, unit in _UNIT_OF_SUFFIX.items() if key.endswith(suffix)), "number")


def chart_of(key: str, series: Sequence[Series], x: str = "step") -> Chart:
    """Overlay the series of one key, and mark the first value of each that is not finite."""
    marks = [
        Mark(float(each.x[is_finite.argmin()]), "error", f"{each.name}: {key} first becomes NaN or infinite")
        for each in series
        if not (is_finite := np.isfinite(each.y)).all()
    ]
    return Chart(key, series, unit_of(key), x, "s" if x == "time" else unit_of(x), marks=marks)
