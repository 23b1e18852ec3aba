"""Measures each group of figures that comes from steps, such as `loss/` and `latency/`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import polars as pl

from runlog.metrics.figures import Numbers
from runlog.metrics.lifecycle import MultiMetric
from runlog.metrics.over_steps import folding
from runlog.metrics.over_steps.folding import Folding, Part, State, finite, first, is_valid, last, ratio, sample, total
from runlog.metrics.quantiles import Quantiles
from runlog.metrics.restarts import Restarts
from runlog.model.settings import Settings
from runlog.timeline import columns
from runlog.timeline.frames import frame_of
from runlog.timeline.rows import Rows

STEP, WALL_MS = pl.col("step"), pl.col("wall_ms")
SPAN, WARMUP, ROW_MS = pl.col(columns.SPAN), pl.col(columns.WARMUP), pl.col(columns.ROW_MS)
_LOSS, _NORM = pl.col("train_loss"), pl.col("grad_norm")
_QUANTILES = {"min": 0, "p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}
_IS_TIMED = is_valid(WALL_MS)
_IS_SAMPLED = _IS_TIMED & ~pl.col(columns.OVERSAMPLED)
_SLOWEST_ROW = pl.when(_IS_TIMED).then(WALL_MS).otherwise(-1).arg_max()
_RATE, _GPU_PCT = pl.col("tokens_per_sec"), pl.col("gpu_util_pct")
_IS_RATED = is_valid(_RATE)
_HAS_RATE_AND_TIME, _IS_MOVING = _IS_RATED & is_valid(ROW_MS), _IS_RATED & (_RATE > 0)
_SAMPLE_RATE, _BATCH, _SAMPLES = pl.col("samples_per_sec"), pl.col("batch_size"), pl.col("samples_seen")
_HAS_SAMPLE_RATE, _HAS_BATCH = is_valid(_SAMPLE_RATE) & (_SAMPLE_RATE > 0), is_valid(_BATCH) & _IS_TIMED
_CLOCK_SLACK = 0.05  # steps may exceed the clock by this share before the two are said to disagree
_COVERED_MS, _DATA_MS = pl.col(columns.COVERED_MS), pl.col("data_ms")
_HAS_DATA_TIME = _IS_TIMED & is_valid(_DATA_MS)


class Steps(Folding):
    parts: ClassVar = {
        "count": Part(STEP.len(), int.__add__),
        "first": first(STEP),
        "last": last(STEP),
        "last_epoch": last(finite(pl.col("epoch"))),
    }

    def get(self, state: State) -> Numbers:
        return {"count": 0, **state}


class Loss(Folding):
    """Takes the first and last loss as logged, so a diverged run ends in NaN."""

    parts: ClassVar = {
        "first": first(_LOSS),
        "last": last(_LOSS),
        "min": Part(finite(_LOSS).min(), min),
        "non_finite": total(~_LOSS.is_finite()),
    }

    def get(self, state: State) -> Numbers:
        return dict(state) if "first" in state else {}


class GradNorm(Folding):
    parts: ClassVar = {"finite": sample(_NORM, _NORM.is_finite()), "logged": total(_NORM.is_not_null())}

    def get(self, state: State) -> Numbers:
        if not state.get("logged"):
            return {}
        norms = state["finite"]
        return {"p50": norms.quantile(0.5), "max": norms.quantile(1), "non_finite": state["logged"] - len(norms)}


class Latency(Folding):
    """Measures step time. A row that stands for N steps counts N times in the mean, and once in the quantiles."""

    parts: ClassVar = {
        "steady": sample(WALL_MS, _IS_SAMPLED & ~WARMUP),
        "warmup": sample(WALL_MS, _IS_SAMPLED & WARMUP),
        "ms": total(ROW_MS, _IS_TIMED),
        "steps": total(SPAN, _IS_TIMED),
        "slowest": Part(
            pl.when(_IS_TIMED.any()).then(pl.struct(WALL_MS.get(_SLOWEST_ROW), STEP.get(_SLOWEST_ROW))),
            lambda earlier, later: later if later["wall_ms"] > earlier["wall_ms"] else earlier,
        ),
    }

    def get(self, state: State) -> Numbers:
        if not state.get("steps"):
            return {}
        every = state["steady"].joined(state["warmup"])
        steady = state["steady"] if len(state["steady"]) else every
        return {
            "mean_ms": ratio(state, "ms", "steps"),
            **{f"{name}_ms": every.quantile(q) for name, q in _QUANTILES.items()},
            "max_ms": state["slowest"]["wall_ms"],
            "slowest_step": state["slowest"]["step"],
            "steady_p50_ms": steady.quantile(0.5),
            "steady_p99_ms": steady.quantile(0.99),
        }


def _samples_per_sec(state: State, steps_per_sec: float | None) -> float | None:
    """Take the rate as logged, or else from a counter that was never reset, or else from the batch size."""
    if rate := ratio(state, "rated_samples", "sample_rated_ms") or ratio(state, "sampled_steps", "steps_over_samples"):
        return rate
    if steps_per_sec and state.get("samples_last", 0) > state.get("samples_first", 0) and not state["samples_reset"]:
        steps: int = state["samples_last_step"] - state["samples_first_step"]
        return float(steps_per_sec * (state["samples_last"] - state["samples_first"]) / steps) if steps > 0 else None
    return ratio(state, "batch_samples", "batch_ms", 1000)


class Throughput(Folding):
    """Takes a rate as total work over total step time, never as a mean of rates."""

    parts: ClassVar = {
        "steps": total(SPAN),
        "timed_steps": total(SPAN, _IS_TIMED),
        "timed_ms": total(ROW_MS, _IS_TIMED),
        "rates": sample(_RATE, _IS_RATED),
        "rated_steps": total(SPAN, _HAS_RATE_AND_TIME),
        "rated_ms": total(ROW_MS, _HAS_RATE_AND_TIME),
        "tokens": total(_RATE * pl.coalesce(WALL_MS * SPAN, ROW_MS) / 1000, _HAS_RATE_AND_TIME),
        "moving_steps": total(SPAN, _IS_MOVING),
        "steps_over_rate": total(SPAN / _RATE, _IS_MOVING),
        "counter": last(finite(pl.col("tokens_seen"))),
        "counted_tokens": total(finite(pl.col("step_tokens") * SPAN)),
        "rated_samples": total(_SAMPLE_RATE * ROW_MS, _HAS_SAMPLE_RATE & _IS_TIMED),
        "sample_rated_ms": total(ROW_MS, _HAS_SAMPLE_RATE & _IS_TIMED),
        "sampled_steps": total(SPAN, _HAS_SAMPLE_RATE),
        "steps_over_samples": total(SPAN / _SAMPLE_RATE, _HAS_SAMPLE_RATE),
        "samples_first": first(finite(_SAMPLES)),
        "samples_last": last(finite(_SAMPLES)),
        "samples_first_step": first(STEP.filter(_SAMPLES.is_finite())),
        "samples_last_step": last(STEP.filter(_SAMPLES.is_finite())),
        "samples_reset": Part((finite(_SAMPLES).diff() < 0).any(), max),
        "batch_samples": total(_BATCH * SPAN, _HAS_BATCH),
        "batch_ms": total(ROW_MS, _HAS_BATCH),
    }

    def init(self, settings: Settings) -> State:
        return {"tokens_per_step": settings.tokens_per_step}

    def get(self, state: State) -> Numbers:
        tokens = state.get("counter", state.get("counted_tokens"))
        if tokens is None and state.get("rated_ms"):  # steps without a rate are taken to have had the usual tokens
            tokens = state["tokens"] * state["steps"] / state["rated_steps"]
        if tokens is None and state["tokens_per_step"] and "steps" in state:
            tokens = state["tokens_per_step"] * state["steps"]
        timed_rate = ratio(state, "tokens", "rated_ms", 1000)
        steps_per_sec = ratio(state, "timed_steps", "timed_ms", 1000)
        return {
            # Without any time, the harmonic mean of the rates.
            "tokens_per_sec": ratio(state, "moving_steps", "steps_over_rate") if timed_rate is None else timed_rate,
            "p50_tokens_per_sec": state.get("rates", Quantiles()).quantile(0.5),
            "tokens": None if tokens is None else round(tokens),
            "steps_per_sec": steps_per_sec,
            "samples_per_sec": _samples_per_sec(state, steps_per_sec),
        }


class Utilization(Folding):
    parts: ClassVar = {
        "pct": total(_GPU_PCT, is_valid(_GPU_PCT)),
        "rows": total(is_valid(_GPU_PCT)),
    }

    def get(self, state: State) -> Numbers:
        return {"util_mean_pct": ratio(state, "pct", "rows")}


class TimeBudget(Folding):
    """Tells where the wall clock went. A timestamp marks the end of its step. Restarts are from the whole run."""

    parts: ClassVar = {
        "timestamp": last(finite(pl.col("timestamp"))),
        "elapsed_s": last(finite(pl.col("elapsed_s"))),
        "covered_ms": Part(
            pl.when(is_valid(_COVERED_MS).any()).then(_COVERED_MS.filter(is_valid(_COVERED_MS)).sum()), float.__add__
        ),
        "data_ms": total(_DATA_MS, _HAS_DATA_TIME),
        "with_data_ms": total(WALL_MS, _HAS_DATA_TIME),
    }

    def __init__(self, restarts: Restarts) -> None:
        self._restarts = restarts

    def get(self, state: State) -> Numbers:
        past, end_s = self._restarts, state.get(self._restarts.clock or "")
        figures: Numbers = {"data_loading_pct": ratio(state, "data_ms", "with_data_ms", 100)}
        wall_s = None if past.start_s is None or end_s is None else end_s - past.start_s
        if "covered_ms" not in state:
            return figures | {"wall_s": wall_s}
        productive_s = state["covered_ms"] / 1000 + past.untimed_s
        figures |= {"productive_s": productive_s, "replayed_s": past.replayed_s}
        if not wall_s or wall_s < 0:
            return figures
        between_s = wall_s - productive_s - past.replayed_s - past.down_s
        if between_s < -_CLOCK_SLACK * wall_s:
            return figures
        productive_s += min(between_s, 0)
        return figures | {
            "wall_s": wall_s,
            "productive_s": productive_s,
            "restart_s": past.down_s,
            "between_steps_s": between_s if between_s > 1e-9 * wall_s else 0.0,
            "goodput_pct": 100 * productive_s / wall_s if past.tells_goodput else None,
        }


_COLUMNS = {name for metric in Folding.__subclasses__() for part in metric.parts.values() for name in part.columns}


class BuiltIn(MultiMetric):
    """Updates all the built-in metrics in one query."""

    def __init__(self, restarts: Restarts) -> None:
        self._parts: dict[str, Folding] = {
            "steps": Steps(),
            "loss": Loss(),
            "grad_norm": GradNorm(),
            "latency": Latency(),
            "throughput": Throughput(),
            "gpu": Utilization(),
            "time": TimeBudget(restarts),
        }
        super().__init__(self._parts)

    def update(self, state: Mapping[str, Any], batch: pl.DataFrame) -> dict[str, Any]:
        tokens_per_step = state["throughput"]["tokens_per_step"]
        if columns.ROW_MS in batch and "wall_ms" not in batch:  # numbered rows have a duration, and no step time
            batch = batch.with_columns(wall_ms=pl.lit(None, pl.Float64))
        elif tokens_per_step and "wall_ms" in batch and "tokens_per_sec" not in batch:
            batch = batch.with_columns(tokens_per_sec=tokens_per_step * 1000 / WALL_MS)
        return dict(zip(self._parts, folding.update_together(list(self._parts.values()), list(state.values()), batch)))

    def fold(self, state: dict[str, Any], steps: Rows) -> dict[str, Any]:
        return self.update(state, frame_of(steps, _COLUMNS)) if steps.size else state
