"""Finds slow steps at a fixed spacing, and what the log shows to run at that spacing."""

from typing import Literal, NamedTuple

import numpy as np

from runlog.metrics.lost_time.steady_times import FEWEST_ROWS, SteadyTimes
from runlog.metrics.quantiles import block_medians, median
from runlog.records.keys import is_held_out
from runlog.records.markers import Array
from runlog.timeline.columns import COVERED_MS, SPAN, UNCOUNTED
from runlog.timeline.derive import clock_of
from runlog.timeline.frames import key_by_step
from runlog.timeline.gaps import clock_increase, epoch_starts
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

_STALL_FACTOR = 1.5
_LEAST_SHARE = 0.01
_SAVE_PARAMS = ("save_steps", "save_interval", "save_every", "checkpoint_interval", "checkpointing_steps")

Cause = Literal["evaluation", "epoch", "save", "data"]


class Stalls(NamedTuple):
    rows: Rows
    hits: Array
    period: int
    stall_count: int
    lost_ms: float
    share: float
    is_bound: bool  # they may have cost more
    is_between_steps: bool  # only the clock shows them, so `share` is of the clock and not of step time
    is_data_wait: bool
    cause: Cause | None


def _period(steps: Array, first_step: int, last_step: int, cadence: int, slow_share: float) -> tuple[int, Array] | None:
    """Find the spacing that explains these slow steps, and which of them keep to it."""
    gaps, counts = np.unique(np.concatenate([steps[lag:] - steps[:-lag] for lag in (1, 2, 3)]), return_counts=True)
    likeliest = np.argsort(-counts, kind="stable")[:6]
    for period in np.sort(gaps[likeliest[counts[likeliest] >= 2]]).tolist():
        phases, members = np.unique(steps % period, return_counts=True)
        on_beat = steps % period == phases[members.argmax()]
        hits, beats = int(members.max()), (last_step - first_step) // period
        # How often chance would line up so many slow steps, over all the periods and phases on offer.
        log_chance = 2 * np.log(len(steps)) + (hits - 2) * np.log(2 * slow_share) + max(0, beats - hits) * np.log(2)
        is_regular = hits >= 0.75 * (steps[on_beat][-1] - steps[on_beat][0]) / period + 0.75 and 2 * hits >= beats
        if (
            period >= 3 * cadence
            and hits >= 3
            and is_regular
            and (log_chance < np.log(0.05) or 0.8 * len(steps) <= hits > 5)
        ):
            return period, on_beat
    return None


def _loose_period(steps: Array, span_steps: int, cadence: int) -> tuple[int, Array] | None:
    """Find a spacing that is no multiple of the log's cadence, and so shows as gaps that differ by up to a row."""
    gaps = np.diff(steps)
    keeps = np.abs(gaps - (usual := median(gaps))) <= cadence
    if cadence == 1 or usual < 5 * cadence or keeps.sum() < max(4, 0.8 * len(gaps), span_steps / usual / 2):
        return None
    return round(gaps[keeps].mean()), np.append(keeps, False) | np.append(False, keeps)


def _evaluation_steps(run: Run) -> Array:
    if run.evaluations.size:
        return run.evaluations["step"]
    key = next((key for key in run.log.table.numbers if is_held_out(key)), None)
    return key_by_step(run.log.table, run.records, key)[0] if key else np.empty(0)


def _schedule(run: Run, rows: Rows, steps: Array, period: int) -> Cause | None:
    """Find what comes with most of the stalls that begin at `steps`, and not much more often than they do."""
    reach = min(2 * (run.cadence or 1), period // 3)

    def comes_with(events: Array) -> bool:
        events = np.unique(events.astype(np.int64))
        is_near = np.searchsorted(events, steps + reach, "right") > np.searchsorted(events, steps - reach)
        return bool(is_near.mean() >= 0.5 and len(events) <= 2 * len(steps) + 4)

    if comes_with(_evaluation_steps(run)):
        return "evaluation"
    if comes_with(rows["step"][epoch_starts(rows)]):
        return "epoch"
    saved = [each.step for each in run.log.checkpoints if each.step]  # old saves are deleted, so few may be left
    is_saved = any(0 <= (steps[0] - step) % period <= reach for step in saved)
    return "save" if is_saved or str(period) in map(run.params.get, _SAVE_PARAMS) else None


def _are_means(run: Run, rows: Rows, hits: Array) -> bool:
    """Tell whether the slow rows' times are means. If a time is one step's own, the stall is only that long."""
    if run.is_derived("wall_ms") or (run.cadence or 1) == 1:
        return True
    claimed_ms = (rows["wall_ms"] * rows[SPAN])[hits].sum()
    return run.derived.is_checked_by_clock and bool(rows[COVERED_MS][hits].sum() > 0.8 * claimed_ms)


def _is_one_tick(row_ms: Array, excess_ms: Array) -> bool:
    """Tell whether a coarse clock explains the stalls: steps of 1.25 s read 1, 1, 1, 2 in whole seconds."""
    ticks = row_ms[-1000:] / (tick_ms := 10 ** np.round(np.log10(median(excess_ms))))
    return bool(median(excess_ms) < 1.01 * tick_ms and np.allclose(ticks, ticks.round(), 0, 1e-3))


def _find(run: Run, rows: Rows, times_ms: Array, is_between_steps: bool) -> Stalls | None:
    """Seek stalls in all slow rows, and then in the slowest, since frequent short ones can hide rare long ones."""
    block_rows, stride = min(101, rows.size), max(1, rows.size // 20_000)
    if times_ms.max() < _STALL_FACTOR * times_ms[::stride].min() or rows["step"][-1] >= 2**62:
        return None
    levels = block_medians(times_ms, block_rows)
    usual_ms = np.concatenate((np.full(rows.size % block_rows, levels[0]), np.repeat(levels, block_rows)))
    spread = median(np.abs(times_ms[::stride] / usual_ms[::stride] - 1))
    is_slow = times_ms > usual_ms * max(_STALL_FACTOR, 1 + 9 * spread)
    if len(excess_ms := times_ms[is_slow] - usual_ms[is_slow]) < 3:
        return None
    choices = [is_slow]
    if excess_ms.min() < (long_ms := np.partition(excess_ms, -3)[-3] / 2):
        choices.append(is_slow & (times_ms - usual_ms > long_ms))
    found = (_among(run, rows, times_ms, usual_ms, each, is_between_steps) for each in choices)
    return max(filter(None, found), key=lambda stalls: stalls.share, default=None)


def _among(
    run: Run, rows: Rows, times_ms: Array, usual_ms: Array, is_slow: Array, is_between_steps: bool
) -> Stalls | None:
    if len(begins := np.flatnonzero(is_slow & ~np.roll(is_slow, 1))) < 3:
        return None
    steps, cadence = rows["step"].astype(np.int64), run.cadence or 1
    found = _period(steps[begins], int(steps[0]), int(steps[-1]), cadence, len(begins) / rows.size)
    if not found or not found[1].all():
        found = _loose_period(steps[begins], int(steps[-1] - steps[0]), cadence) or found
    if found is None:
        return None
    period, on_beat = found
    hits = np.zeros(rows.size, bool)
    hits[begins[on_beat]] = True
    hits = is_slow & hits[begins[np.maximum(np.searchsorted(begins, np.arange(rows.size), "right") - 1, 0)]]
    are_single_steps = not is_between_steps and not _are_means(run, rows, hits)
    is_bound = are_single_steps or bool((rows.get(UNCOUNTED)[hits] > 0).any())
    excess_ms = (times_ms - usual_ms)[hits]
    lost_ms = float((excess_ms if are_single_steps else excess_ms * rows[SPAN][hits]).sum())
    share = lost_ms / (lost_ms + float((np.where(hits, usual_ms, times_ms) * rows[SPAN]).sum()))
    if share < _LEAST_SHARE or _is_one_tick(times_ms * rows[SPAN], excess_ms * rows[SPAN][hits]):
        return None
    data_ms = np.nan_to_num(rows["data_ms"], posinf=0, neginf=0) if "data_ms" in rows else None
    is_data_wait = data_ms is not None and float((data_ms[hits] - median(data_ms)).sum()) > float(excess_ms.sum()) / 2
    cause = _schedule(run, rows, steps[begins[on_beat]], period) or ("data" if is_data_wait else None)
    count = int(on_beat.sum())
    return Stalls(rows, hits, period, count, lost_ms, share, is_bound, is_between_steps, is_data_wait, cause)


def stalls_of(run: Run, steady: SteadyTimes) -> Stalls | None:
    if steady.field != "wall_ms":
        return None
    found = _find(run, steady.rows, steady.times, is_between_steps=False)
    if found or run.is_derived("wall_ms") or not (clock := clock_of(steady.rows)):
        return found
    by_clock_ms = 1000 * np.divide(*clock_increase(steady.rows, clock))
    rows = steady.rows.where(by_clock_ms > 0)
    if rows.size < max(FEWEST_ROWS, 0.9 * len(by_clock_ms)):
        return None
    return _find(run, rows, by_clock_ms[by_clock_ms > 0], is_between_steps=True)
