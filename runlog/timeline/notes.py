"""What a reader of the figures should know: what was left empty, assumed or not used."""

from collections.abc import Iterator

import numpy as np

from runlog.records.keys import MEAN_LOSS_KEY
from runlog.records.markers import is_null
from runlog.timeline.columns import SPAN
from runlog.timeline.derive import clock_of
from runlog.timeline.gaps import increase
from runlog.timeline.run import Run

_NOTABLE_SHARE = 0.1


def _untimed_start(run: Run) -> Iterator[str]:
    """Say so where the steps before the clock's first reading are much of the run."""
    rows = run.surviving
    first = int(np.isfinite(rows[clock]).argmax()) if (clock := clock_of(rows)) else 0
    if rows[SPAN][: first + 1].sum() > _NOTABLE_SHARE * rows[SPAN].sum():
        yield f"The times begin at the end of {run.step_unit} {rows['step'][first]:,}, and leave out what came before."


def _step_times(run: Run) -> Iterator[str]:
    if run.derived.time_is_running_average:
        yield f"`{run.origins['wall_ms'].key}` is a mean since the start, so only its last value is used."
    elif run.has_only_a_mean_time:
        yield "The step time is the mean of the whole training, with its evaluations."
    if run.is_derived("wall_ms") and run.surviving.size and not run.derived.is_clock_too_coarse:
        yield from _untimed_start(run)
    if run.derived.is_clock_too_coarse:
        yield "The timestamps change too little to give a step time."
    if run.derived.averaged_rows > 1 and "wall_ms" in run.surviving:
        yield (
            f"The timestamps are too coarse to time one row, so step times are means of {run.derived.averaged_rows:,} "
            "rows."
        )
    if (
        "wall_ms" not in run.surviving
        or run.derived.is_checked_by_clock
        or run.is_derived("wall_ms")
        or (run.cadence or 1) == 1
    ):
        return
    known = np.isfinite(run.surviving["wall_ms"])
    ms, spans = run.surviving["wall_ms"][known], run.surviving[SPAN][known]
    if known.any() and (ms * (spans - 1))[ms > 3 * np.median(ms)].sum() > 0.2 * (ms * spans).sum():
        yield (
            f"Time totals assume that each logged step time holds for all {run.cadence:,} steps of its row, and a few "
            "slow rows make up much of the total. If those were single slow steps, the run was faster than the "
            "totals say."
        )


def _rates(run: Run) -> Iterator[str]:
    """Say where the rate times the time gives only a whole fraction of the tokens that the log counts."""
    rows = run.surviving.take(slice(-2000, None))
    if run.is_derived("tokens_per_sec") or not all(
        name in rows for name in ("tokens_per_sec", "tokens_seen", "wall_ms")
    ):
        return
    ratios = np.divide(*increase(rows, "tokens_seen")) * 1000 / rows["wall_ms"] / rows["tokens_per_sec"]
    ratio = np.median(ratios[np.isfinite(ratios)]) if np.isfinite(ratios).any() else 1
    if ratio > 1.5 and abs(ratio / round(ratio) - 1) < 0.05 and not run.rate_is_per_gpu:
        yield (
            f"The token counter rises {round(ratio):,} times as fast as `{run.origins['tokens_per_sec'].key}` says, "
            "so that rate is probably one GPU's or has another unit. Tokens/s is given as logged."
        )


def _values(run: Run) -> Iterator[str]:
    if (loss := run.origins.get("train_loss")) and loss.parts:
        yield f"The log has no total loss, so the loss is {loss.key}. --map train_loss=KEY picks one."
    if loss and loss.key == MEAN_LOSS_KEY:
        yield "No step's loss was logged, so the loss is the mean of the whole training. Lower logging_steps."
    rows = run.surviving
    if "train_loss" in rows and is_null(rows["train_loss"][-1:]).any():
        count = np.count_nonzero(is_null(rows["train_loss"]))
        yield f"The loss is null on {count:,} rows, the last among them. Rust's serde and Polars write a NaN as null."


def _silent_ranks(run: Run) -> Iterator[str]:
    rows = run.rank_steps
    ranks, from_the_end = np.unique(rows["rank"][::-1], return_index=True)
    if behind := [(rank, row) for rank, row in zip(ranks, from_the_end) if row > 10 * run.ranks]:
        rank, row = behind[0]
        others = f", and {len(behind) - 1} more ranks stop early too" * (len(behind) > 1)
        yield (
            f"Rank {rank} stops at step {rows['step'][-1 - row]:,} while others go on to {rows['step'][-1]:,}{others}."
        )


def of(run: Run) -> Iterator[str]:
    yield from (
        why for name, why in run.choices.doubts.items() if name not in run.origins or name in run.reading.declared
    )
    yield from run.choices.notes if "wall_ms" not in run.reading.map else ()
    for name in sorted(run.choices.unmatched):
        yield f"--map {name}={run.reading.map[name]} was not used: the log has no such key."
    if run.stops_short and not run.log.remark("out-of-data"):
        where = f"{run.step_unit} {run.surviving['step'][-1]:,} of {run.total_steps:,}"
        has_caught_one = run.log.remark("caught-error")
        fate = "it stopped on an error that it caught" if has_caught_one else "it died without logging an error here"
        yield f"The log stops at {where}. The job may still be running, or {fate}."
    yield from _step_times(run)
    yield from _rates(run)
    yield from _values(run)
    yield from _silent_ranks(run) if run.ranks > 1 else ()
