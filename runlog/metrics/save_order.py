"""Tells which of two saves is the later: by their steps, else their names' numbers, else file times, else a word."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cmp_to_key

import numpy as np

from runlog.model.shards import Checkpoint
from runlog.timeline.run import Run

_LEAST_GAP_S = 2  # the coarsest file systems keep times no finer
_SLOW_COPY_BYTES_PER_S = 50e6
_LIGHTNINGS_NAME = re.compile(r"epoch=\d+-step=\d.*\.ckpt$")
_LOGGERS_FORMATS = ("csv", "tensorboard", "mlflow")
_WORDS = {"best": -1, "last": 1, "latest": 1, "final": 2}  # where each stands among saves that have none


def clear_gap_s(saves: Sequence[Checkpoint]) -> float:
    """Say how far apart two file times must be to show an order. Copying the saves would spread them over this long."""
    return _LEAST_GAP_S + sum(sum(each.shard_bytes.values()) for each in saves) / _SLOW_COPY_BYTES_PER_S


def position(save: Checkpoint, unit: str) -> int | None:
    """Find where the save stands in a log that counts in `unit`."""
    return {"row": None, "epoch": save.epoch}.get(unit, save.step)


def by_series(saves: Sequence[Checkpoint]) -> list[list[Checkpoint]]:
    """Group the saves that are named alike, in the order of their numbers."""
    series: dict[str, list[Checkpoint]] = {}
    for each in sorted(saves, key=lambda each: each.counts):
        series.setdefault(each.series or each.path, []).append(each)
    return list(series.values())


def _are_bare_numbers_steps(series: Sequence[Checkpoint], last: int | None) -> bool:
    """Tell whether bare numbers are steps: these keep up with the log to its end, unlike counts of epochs or saves.

    Up to half of them may be far beyond it, left from a longer run.
    """
    if last is None or len({tuple(each.counts[:-1]) for each in series}) > 1:  # as the epochs of `ckpt_2_50` do
        return False
    near = [each.step for each in series if each.step is not None and each.step <= 2 * last]
    if not near or len(near) < len(series) / 2:
        return False
    interval = near[-1] - near[-2] if len(near) > 1 else near[-1]
    return near[-1] + max(near[-1], 2 * interval) >= last


def _may_count_within_epochs(series: Sequence[Checkpoint], last: int | None) -> bool:
    """Tell whether steps may count within epochs: they start again, or the log is long enough for such epochs."""
    pairs = [(each.epoch, each.step) for each in series if each.epoch is not None and each.step is not None]
    if not pairs or pairs[-1][0] == 0:
        return False
    if any(before[0] < after[0] and before[1] >= after[1] for before, after in itertools.pairwise(pairs)):
        return True
    (epoch, step), longest = pairs[-1], max(step for _, step in pairs)
    earlier_epochs = epoch if pairs[0][0] == 0 else max(1, epoch - 1)  # they may be counted from 1
    return last is not None and earlier_epochs * longest + step <= last


def epoch_lag(run: Run, saves: Sequence[Checkpoint]) -> int:
    """Return 1 if the saves may count epochs from 0 while the log counts from 1, as `print(epoch + 1)` makes it."""
    logged = run.all_steps["step"] if run.step_unit == "epoch" else run.all_steps.get("epoch")
    logged, named = logged[np.isfinite(logged)], [each.epoch for each in saves if each.epoch is not None]
    if not len(logged) or not named or logged.min() < 1:
        return 0
    return 0 if min(named) == 1 or (min(named) > 0 and max(named) >= logged.max()) else 1


def _count_unlike_the_log(run: Run, saves: Sequence[Checkpoint]) -> bool:
    """Tell whether the log reaches a save's step epochs too early, as if it counts batches and not updates."""
    rows = run.surviving.where(np.isfinite(run.surviving.get("epoch")))
    if run.step_unit != "step" or not rows.size:
        return False
    steps, epochs = rows["step"].astype(float), rows["epoch"]
    for save in saves:
        if save.step is not None and save.epoch is not None and steps[0] <= save.step <= steps[-1]:
            # Lightning's names count epochs from 0. Any other may be one ahead of the log.
            earliest = save.epoch if _LIGHTNINGS_NAME.search(save.name) else save.epoch - 1
            if epochs[np.searchsorted(steps, save.step)] < earliest:
                return True
    return False


def _in_the_logs_count(run: Run, saves: Sequence[Checkpoint]) -> Sequence[Checkpoint]:
    """Give Lightning's saves the count that the log has, where that is not their `global_step`.

    Its bar counts batches, of which a step may accumulate several. Its loggers count a batch's optimizers as one step.
    """
    keys = {origin.key or "" for origin in run.origins.values()}
    if any(key.startswith("_bar_") for key in keys) and "epoch" in run.origins:
        counts = [each.batches for each in saves]
    elif run.format in _LOGGERS_FORMATS or "trainer/global_step" in keys:
        counts = [each.stepped_batches for each in saves]
    else:
        return saves
    # A save in the middle of an epoch is made before the counts have all moved on.
    if not any(count and save.step and abs(count - save.step) > 1 for save, count in zip(saves, counts)):
        return saves
    return [replace(save, step=count) for save, count in zip(saves, counts)]


def with_sure_steps(run: Run, saves: Sequence[Checkpoint], unit: str, last: int | None) -> list[Checkpoint]:
    """Drop from the saves any step that may count something else. `last` is the furthest that a log reaches."""
    sure = []
    for series in by_series(_in_the_logs_count(run, saves)):
        are_steps = _are_bare_numbers_steps([each for each in series if each.is_step_guessed], last)
        doubted = [each for each in series if not (each.is_step_guessed or each.is_step_global)]
        is_within_epochs = _may_count_within_epochs(doubted, None if unit == "epoch" else last)
        for each in series:
            if each.is_step_guessed and are_steps and unit == "epoch":
                each = replace(each, step=None, epoch=each.step)
            elif each.is_step_guessed and not are_steps:
                each = replace(each, step=None)
            elif is_within_epochs and each.epoch and not each.is_step_global:
                each = replace(each, step=None, counts=[each.epoch, each.step or 0])
            sure.append(each)
    if _count_unlike_the_log(run, sure):
        return [each if each.epoch is None else replace(each, step=None) for each in sure]
    return sure


def _word(save: Checkpoint) -> int:
    """Rank a save by a word in its name. A model in the run's own folder is an export, and ranks like `best`."""
    if save.series is None and not save.is_file and not save.has_optimizer and save.name not in _WORDS:
        return -1
    return next((_WORDS[word] for word in re.findall("[a-z]+", save.name.lower()) if word in _WORDS), 0)


def _lead(one: Checkpoint, other: Checkpoint, gap_s: float | None) -> float | None:
    """Compare two saves: positive if `one` is the later, zero if they are of one step, and None if nothing tells."""
    if one.step is not None and other.step is not None:
        return one.step - other.step
    if one.series == other.series and one.counts and other.counts and one.counts != other.counts:
        return 1 if one.counts > other.counts else -1
    if one.epoch is not None and other.epoch is not None and one.epoch != other.epoch:
        return one.epoch - other.epoch
    if gap_s is not None and one.saved_s and other.saved_s and abs(one.saved_s - other.saved_s) > gap_s:
        return one.saved_s - other.saved_s
    if one.counts and one.counts == other.counts:
        return 0
    return _word(one) - _word(other) or None


def _trusted_gap_s(saves: Sequence[Checkpoint]) -> float | None:
    """Return the gap that shows an order, or None if file times contradict a series' numbers, as after a copy."""
    gap_s = clear_gap_s(saves)
    for series in by_series(saves):
        times_s = [each.saved_s for each in series if each.counts and each.saved_s]
        if any(earlier_s > later_s + gap_s for earlier_s, later_s in itertools.pairwise(times_s)):
            return None
    return gap_s


def newest_first(saves: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Sort saves from the newest. Of two at one step, the one whose name will not be written over comes first."""
    gap_s = _trusted_gap_s(saves)

    def compare(one: Checkpoint, other: Checkpoint) -> int:
        lead = _lead(one, other, gap_s) or 0
        return -int(np.sign(lead))

    preferred = sorted(saves, key=lambda each: (_word(each) < 0, _word(each) > 0, each.name))
    return sorted(preferred, key=cmp_to_key(compare))


def newest(saves: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Find the save that is known to be no older than any other. Failing that, two whose order cannot be told."""
    ordered, gap_s = newest_first(saves), _trusted_gap_s(saves)
    if not ordered:
        return []
    first = ordered[0]
    for each in ordered[1:]:  # a sort can miss the newest where some pairs have no order
        if (_lead(each, first, gap_s) or 0) > 0:
            first = each
    for each in ordered:
        if each is not first and ((lead := _lead(first, each, gap_s)) is None or lead < 0):
            return [first, each]
    return [first]
