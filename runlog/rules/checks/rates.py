"""Rules about step time and tokens per second against what they should be."""

from collections.abc import Iterator

import numpy as np

from runlog.metrics.quantiles import median, quantile
from runlog.model.units import duration, number
from runlog.records.markers import Array
from runlog.rules.defect import Defect, Episodes, place_of, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.columns import LOGGED_RATE, OVERSAMPLED, WARMUP
from runlog.timeline.derive import clock_of
from runlog.timeline.gaps import increase
from runlog.timeline.rounding import Rounding, rounding_of
from runlog.timeline.rows import Rows
from runlog.timeline.validity import is_valid, only

STATISTICS = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "max": 1.0}
_TOKEN_TOLERANCE = 0.01
_FAR_FACTOR = 1.25
_FAR_FOR_AN_AVERAGE = 1.5
_LIVE_ROWS = 10
_COARSE = 0.02  # rounding under this share of a step time is left out of account
_DEFAULT_BUDGET_HINT = "500 ms was set for a 370M model on an RTX 4090. Set your own with --budget-ms."


class TooRound(Skipped):
    """The log has the figure, but with too few digits."""


def _is_too_round(rounding: Rounding, times_ms: Array, observed_ms: float, budget_ms: float) -> bool:
    """Tell whether rounding may have put a step time on the wrong side of the budget."""
    share = rounding.share(observed_ms)
    if share <= _COARSE or abs(observed_ms - budget_ms) >= share * observed_ms:
        return False
    return not rounding.averages_out or bool(times_ms.mean() >= budget_ms) != (observed_ms >= budget_ms)


@rule(
    "latency-budget",
    health="off",
    gate="GATE-GPUTRAIN-004",
    finds="A median step time after warm-up that is not under the budget.",
    why="The contract's 500 ms was set for a 370M model on an RTX 4090, and a log does not say what it ran on, so "
    "`pretrain` only warns. A budget that you set is an error under any contract. A contract file may choose another "
    "statistic, and a range of steps.",
    hint="`runlog summarize` shows where the time goes.",
    live="once",
)
def latency_budget(context: Context) -> Iterator[Defect]:
    context.needs("wall_ms")
    run, budget = context.run, context.contract.budget
    rows, scope = run.steady, "after warm-up"
    if run.step_unit == "epoch":
        raise Skipped("the log times epochs, not steps")
    if run.has_only_a_mean_time:
        raise Skipped("the log has only the mean time of the whole training, with its evaluations")
    if budget.steps:
        first, last = budget.steps
        rows = run.surviving.where((run.surviving["step"] >= first) & (run.surviving["step"] <= last))
        scope = f"over steps {first} to {last}"
    elif context.is_live and np.count_nonzero(~rows[WARMUP]) < _LIVE_ROWS:
        raise Skipped("still warming up")
    times_ms = only(rows["wall_ms"], is_valid("wall_ms", rows["wall_ms"]) & ~rows[OVERSAMPLED])
    if not len(times_ms):
        raise Skipped(f"no valid wall_ms {scope}")
    observed_ms = quantile(times_ms, STATISTICS[budget.statistic])
    if _is_too_round(rounding_of(run, "wall_ms"), times_ms, observed_ms, budget.ms):
        raise TooRound(f"{duration(observed_ms)} is logged with too few digits to compare with the budget")
    if observed_ms >= budget.ms:
        statistic = "median" if budget.statistic == "p50" else budget.statistic
        yield single(
            place_of(run, rows, 0, rows.size - 1, len(times_ms), observed_ms),
            f"{statistic} step time is {duration(observed_ms)} {scope}, "
            f"not under the budget of {number(budget.ms, 6)} ms",
            "wall_ms",
            None if budget.is_stated else _DEFAULT_BUDGET_HINT,
        )


def _is_whole_ratio(ratios: Array, tolerance: float) -> bool:
    """Tell whether the ratios are one whole number, as that of a job's tokens to one GPU's is."""
    known = ratios[np.isfinite(ratios)]
    whole = np.round(median(known)) if len(known) else 0
    return bool(whole >= 2 and np.mean(np.abs(known / whole - 1) <= tolerance) >= 0.8)


def _against_stated(context: Context, tokens: float) -> Iterator[Defect]:
    run, rows = context.run, context.run.rank_steps
    implied = rows["tokens_per_sec"] * rows["wall_ms"] / 1000
    usable = is_valid("tokens_per_sec", rows["tokens_per_sec"]) & is_valid("wall_ms", rows["wall_ms"])
    hits = usable & (np.abs(implied / tokens - 1) > _TOKEN_TOLERANCE)
    is_share = (run.rate_is_per_gpu or run.ranks > 1) and _is_whole_ratio(tokens / implied, _TOKEN_TOLERANCE)
    if hits.any() and not is_share:
        episodes = Episodes(run, rows, hits, "tokens_per_sec", seen=usable)

        def say(index: int) -> str:
            given = number(implied[episodes.first[index]])
            return f"tokens_per_sec x wall_ms gives {given} tokens {episodes.when(index)}, not {number(tokens)}"

        yield episodes.defect(say)


def _own_running_average(rows: Rows, clock: str) -> Array:
    (tokens, _), (seconds, _) = increase(rows, "tokens_seen"), increase(rows, clock)
    both = np.isfinite(tokens) & np.isfinite(seconds)
    return np.asarray(np.cumsum(np.where(both, tokens, 0)) / np.cumsum(np.where(both, seconds, 0)))


def _against_counter(context: Context, clock: str | None) -> Iterator[Defect]:
    run, rows = context.run, context.run.all_steps
    if run.derived.rate_is_running_average and clock:
        logged, counted = rows[LOGGED_RATE], _own_running_average(rows, clock)
        hits = logged > _FAR_FOR_AN_AVERAGE * counted
        is_far = hits.sum() >= 0.1 * rows.size
        hint = "A running average that counts tokens from before a resume does this. runlog uses the counter."
    else:
        step_tokens, logged = np.divide(*increase(rows, "tokens_seen")), rows["tokens_per_sec"]
        # A rate may fairly be taken over the step alone or over the clock.
        options = [step_tokens * 1000 / rows["wall_ms"]] if "wall_ms" in rows else []
        if clock:
            options.append(step_tokens / np.divide(*increase(rows, clock)))
        counted, hint = options[0], "One of the rate, the counter and the clock is wrong or has another unit."
        ratios = [option / logged for option in options]
        is_off = [np.isfinite(each) & ((each > _FAR_FACTOR) | (each < 1 / _FAR_FACTOR)) for each in ratios]
        hits = np.logical_and.reduce(is_off)
        is_per_gpu = any(_is_whole_ratio(each, 0.1) for each in ratios)
        is_far = 2 * hits.sum() > np.isfinite(ratios[0]).sum() and not is_per_gpu
    if is_far and hits.any():
        first, last = np.flatnonzero(hits)[[0, -1]]
        yield single(
            place_of(run, rows, first, last, int(hits.sum()), float(logged[first])),
            f"the log says {number(median(logged[hits]))} tokens/s, "
            f"but its own counter and clock give {number(median(counted[hits]))}",
            "tokens_per_sec",
            hint,
        )


@rule(
    "token-mismatch",
    finds="A logged tokens/s that disagrees with --tokens-per-step, or with the log's own token counter and clock.",
    why="A wrong rate makes every comparison and every MFU wrong.",
    hint="Check --tokens-per-step, and whether the rate counts gradient accumulation and every GPU.",
    method="tokens_per_sec x wall_ms must be within 1% of --tokens-per-step. Compared with the token counter, most "
    "rows must be within a factor of 1.25, and a running average must not be 1.5 times too high. A constant "
    "whole-number ratio is treated as a per-GPU rate.",
    false_alarms="A rate that leaves out padding while the counter includes it; "
    "a step time that is only the median of a window.",
    live="once",
)
def token_mismatch(context: Context) -> Iterator[Defect]:
    context.needs("tokens_per_sec")
    run, tokens = context.run, context.settings.tokens_per_step
    clock = clock_of(run.all_steps)
    is_logged = run.derived.rate_is_running_average or not run.is_derived("tokens_per_sec")
    has_counter = is_logged and "tokens_seen" in run.all_steps and bool(clock or "wall_ms" in run.all_steps)
    has_stated = tokens is not None and "wall_ms" in run.rank_steps
    if not has_stated and not has_counter:
        raise Skipped(
            "no wall_ms in the log" if tokens else "needs --tokens-per-step, or a logged rate beside a token counter"
        )
    defects = list(_against_stated(context, tokens)) if tokens and has_stated else []
    yield from defects
    if has_counter and not defects:
        yield from _against_counter(context, clock)
