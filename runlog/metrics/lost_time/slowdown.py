"""Finds a step time that rose and stayed there, with no more work in a step to explain it."""

from typing import NamedTuple

import numpy as np

from runlog.metrics.lost_time.steady_times import SteadyTimes
from runlog.metrics.quantiles import block_medians, crossing, median, quantile
from runlog.records.keys import is_held_out, says
from runlog.records.markers import Array
from runlog.timeline.frames import key_by_step
from runlog.timeline.run import Run

_SLOWER = 1.2
_HELD = 0.92  # of a rate, which is then said not to have fallen


class Slowdown(NamedTuple):
    onset: int  # a row of the pace
    base: float
    level: float
    is_drift: bool
    share: float  # of steady step time, spent above the first level
    was_as_slow_before: bool


def _best_split(levels: Array) -> int:
    """Find where two means fit best, with the later one higher."""
    before = np.arange(1, len(levels))
    sums = np.cumsum(levels - levels.mean())[:-1]
    return 1 + int(np.argmax(-sums / np.sqrt(before * (len(levels) - before))))


def _rose_and_stayed(before: Array, after: Array, latest: float) -> bool:
    """Tell whether the level rose and stayed up. `before` and `after` are medians of blocks."""
    if len(before) < 2 or len(after) < 2:
        return False
    base, level = median(before), median(after)
    # The wander of the run's own blocks says what a shift must exceed. Few blocks say little, so ask for more.
    wander = np.concatenate((np.abs(np.log(before / base)), np.abs(np.log(after / level))))
    needed = quantile(wander, 0.75) * (2 + 8 / min(len(before), len(after)))
    return level >= _SLOWER * base and latest >= (1 + _SLOWER) / 2 * base and np.log(level / base) > needed


def _steps_grew(run: Run, steady: SteadyTimes, early_rows: int, late_rows: int, slowing: float) -> bool:
    """Tell whether a rate held, or a larger batch or longer sequences account for the time."""
    rows = steady.rows

    def growth(steps: Array, values: Array) -> float:
        ends = values[steps <= rows["step"][early_rows - 1]], values[steps >= rows["step"][-late_rows]]
        levels = [median(usable) for each in ends if len(usable := each[np.isfinite(each) & (each > 0)])]
        return levels[1] / levels[0] if len(levels) == 2 else np.nan

    def grown(name: str) -> float:
        return growth(rows["step"], rows[name]) if name in rows and name != steady.field else np.nan

    table = run.log.table
    lengths = [key for key in table.numbers if says(key, "generated_length") and not is_held_out(key)]
    length = growth(*key_by_step(table, run.records, lengths[0])) if lengths else grown("sequence_length")
    length, batch = np.nan_to_num([length, grown("batch_size")], nan=1)
    # Attention's cost goes with the square of the length. A token's time owes nothing to the batch.
    work = np.fmax(batch * length * max(length, 1), grown("step_tokens")) if steady.field == "wall_ms" else length
    is_rate_held = grown("tokens_per_sec") > _HELD or grown("samples_per_sec") > _HELD
    return bool(is_rate_held or slowing < _SLOWER * work)


def slowdown_of(run: Run, steady: SteadyTimes) -> Slowdown | None:
    times, size = steady.times, steady.rows.size
    block_rows = max(5 if size < 200 else 10, size // 200)
    blocks, skipped = block_medians(times, block_rows), size % block_rows
    if blocks[-1] < (1 + _SLOWER) / 2 * blocks.min():
        return None
    split, tenth = _best_split(np.log(blocks)), max(2, len(blocks) // 10)
    before, after = blocks[:split], blocks[split:]
    is_drift = median(blocks[max(0, split - tenth) : split]) * (1 + _SLOWER) / 2 > median(after[:tenth])
    if is_drift:
        before, after = blocks[:tenth], blocks[-tenth:]
    if not _rose_and_stayed(before, after, median(after[-max(2, tenth // 2) :])):
        return None
    base, level = median(before), median(after)
    if _steps_grew(run, steady, len(before) * block_rows, len(after) * block_rows, level / base):
        return None
    if is_drift:  # the onset is where it left its first level for good
        split = int(np.flatnonzero(blocks <= base + 0.1 * (level - base))[-1])
        onset = skipped + block_rows * split
    else:
        first = max(0, skipped + (split - 2) * block_rows)
        onset = first + crossing(times[first : skipped + (split + 2) * block_rows], (base + level) / 2)
    share = float((blocks[split:] - base).sum() * block_rows / times.sum())
    as_slow = np.count_nonzero(blocks[:split] > base + 0.75 * (level - base))
    return Slowdown(onset, base, level, is_drift, max(0, share), bool(as_slow >= max(2, len(after) / 2)))
