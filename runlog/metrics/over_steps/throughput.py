"""`throughput/` and `gpu/`. A rate is total tokens over total step time, never a mean of rates."""

from typing import Any, ClassVar

import polars as pl

from runlog.metrics.over_steps.folding import (
    ROW_MS,
    SPAN,
    STEP,
    WALL_MS,
    Folding,
    Part,
    State,
    finite,
    first,
    is_valid,
    last,
    ratio,
    sample,
    total,
)
from runlog.metrics.quantiles import Quantiles
from runlog.model.settings import Settings

_RATE, _GPU_PCT = pl.col("tokens_per_sec"), pl.col("gpu_util_pct")
_IS_RATED, _IS_TIMED = is_valid(_RATE, "tokens_per_sec"), is_valid(WALL_MS)
_HAS_BOTH, _IS_MOVING = _IS_RATED & is_valid(ROW_MS), _IS_RATED & (_RATE > 0)
_SAMPLE_RATE, _BATCH, _SAMPLES = pl.col("samples_per_sec"), pl.col("batch_size"), pl.col("samples_seen")
_HAS_SAMPLE_RATE, _HAS_BATCH = is_valid(_SAMPLE_RATE) & (_SAMPLE_RATE > 0), is_valid(_BATCH) & _IS_TIMED


def _samples_per_sec(state: State, steps_per_sec: float | None) -> float | None:
    """From a logged rate, or else from a counter that was never reset, or else from the batch size."""
    if rate := ratio(state, "rated_samples", "sample_rated_ms") or ratio(state, "sampled_steps", "steps_over_samples"):
        return rate
    if steps_per_sec and state.get("samples_last", 0) > state.get("samples_first", 0) and not state["samples_reset"]:
        steps: int = state["samples_last_step"] - state["samples_first_step"]
        return float(steps_per_sec * (state["samples_last"] - state["samples_first"]) / steps) if steps > 0 else None
    return ratio(state, "batch_samples", "batch_ms", 1000)


class Throughput(Folding):
    parts: ClassVar = {
        "steps": total(SPAN),
        "timed_steps": total(SPAN, _IS_TIMED),
        "timed_ms": total(ROW_MS, _IS_TIMED),
        "rates": sample(_RATE, _IS_RATED),
        "rated_steps": total(SPAN, _HAS_BOTH),
        "rated_ms": total(ROW_MS, _HAS_BOTH),
        "tokens": total(_RATE * pl.coalesce(WALL_MS * SPAN, ROW_MS) / 1000, _HAS_BOTH),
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

    def get(self, state: State) -> dict[str, Any]:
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
        "pct": total(_GPU_PCT, is_valid(_GPU_PCT, "gpu_util_pct")),
        "rows": total(is_valid(_GPU_PCT, "gpu_util_pct")),
    }

    def get(self, state: State) -> dict[str, Any]:
        return {"util_mean_pct": ratio(state, "pct", "rows")}
