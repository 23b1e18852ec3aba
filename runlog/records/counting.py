"""Steps that start again in each epoch, counted on from the epochs before."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from runlog.records.keys import is_a_split
from runlog.records.markers import Array, is_number
from runlog.records.vocabulary import term

Count = TypeVar("Count", float, Array)

SMALLEST_BATCH = 8  # of samples, where a count may be of samples or of steps
FEWEST_STEPS_BETWEEN_EVALUATIONS = 100  # a lone evaluation's own batches are logged closer together
_LEVELS = 8
_LONGER_GAP = 2  # as after a first row at 1, where the others are at every tenth
_BLOWN_UP = 100  # times the first loss, or times 1 where that is less


def usual_gap(counts: Array) -> float | None:
    """Give the median distance by which a count rises from one row to the next, or None if it never does."""
    gaps = np.diff(counts)
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else None


def first_epoch(epochs: Array) -> int:
    """Epochs count from 1, unless there is an epoch 0."""
    return 0 if np.nanmin(epochs) == 0 else 1


def epoch_count(epochs: Array, stated: Count) -> Count:
    """Give the number of epochs from a stated total. `Epoch 0/9` may be followed by `Epoch 9/9`, which makes ten."""
    count: Count = stated + ((first_epoch(epochs) == 0) & (np.nanmax(epochs) == stated))
    return count


def carried_steps(epochs_before: Array, totals: Array) -> Array:
    """Count the steps by which earlier epochs were longer than a row's own, as before a change of batch size."""
    carried = np.cumsum(-np.diff(totals, prepend=totals[0]) * epochs_before)
    begins = np.maximum.accumulate(np.where(epochs_before == 0, np.arange(len(totals)), 0))
    return np.asarray(carried - carried[begins])


def falls_like_a_loss(values: Array) -> bool:
    """Tell whether finite values end clearly below where they began, as a loss does and an accuracy does not."""
    if len(values) < 3 or not (values % 1).any():
        return False
    width = max(1, len(values) // 10)
    first, last = np.median(values[:width]), np.median(values[-width:])
    if last < first - 0.05 * abs(first):
        return True
    # Most of the fall may lie within the first rows. A slow first step is no such fall, since the rest is level.
    levels = [np.median(part) for part in np.array_split(values, min(len(values), _LEVELS))]
    return bool(len(values) >= _LEVELS and last < 0.95 * values[0] and (np.diff(levels) < 0).all())


def goes_wrong(losses: Array) -> bool:
    """Tell a loss that is not finite somewhere, or that ends far above all of its first half."""
    losses = losses[is_number(losses)]
    first_half = losses[: (len(losses) + 1) // 2]
    return not np.isfinite(losses).all() or bool((losses[-1:] > 2 * np.abs(first_half).max(initial=0)).any())


def blow_up_level(losses: Array) -> float:
    """Give a loss that is far beyond anything that an untrained model gives."""
    return float(_BLOWN_UP * max(abs(losses[0]), 1))


def has_blown_up(losses: Array) -> bool:
    """Tell a loss that fell before it ended beyond that level. A part that starts at 0 may grow by design."""
    return len(losses) > 1 and bool(losses.min() < losses[0] and losses[-1] > blow_up_level(losses))


def moves_like_a_loss(key: str, values: Array) -> bool:
    """Tell finite values that fall, or that fell before they blew up, under a key that cannot be a reward's."""
    if falls_like_a_loss(values):
        return True
    may_be_a_reward = is_a_split(key) or term("total").is_in(key)
    return not may_be_a_reward and goes_wrong(values) and falls_like_a_loss(values[: values.argmin() + 1])


def may_be_a_loss(key: str, values: Array) -> bool:
    """Rule out a bare `val` or `train` that stays finite and mostly above its first value, as an accuracy does."""
    values = values[is_number(values)]
    if not len(values) or not is_a_split(key):
        return len(values) > 0
    return not np.isfinite(values).all() or bool(np.median(values) <= values[0])


def note(per_epoch: float, is_exact: bool = True) -> str:
    if not is_exact:
        return (
            "The step starts again in each epoch, so the earlier epochs' steps are added. The log shows only that an "
            f"epoch has at least {per_epoch:,.0f}, so later step numbers may be too low."
        )
    return f"The step starts again in each epoch, so the earlier epochs' steps are added, at {per_epoch:,.0f} an epoch."


def continues(counts: Sequence[float], count: float) -> bool:
    """Tell whether a row's count is about the next after these, of which only the last two matter."""
    if len(counts) < 2:
        return not counts or count > counts[-1]
    return 0 < count - counts[-1] <= _LONGER_GAP * max(counts[-1] - counts[-2], 1)
