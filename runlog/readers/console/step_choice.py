"""Which number of a group of lines is its step. A word may say so, and otherwise the way that the number moves does."""

import numpy as np

from runlog.readers.console.counters import (
    BARE,
    COUNTER_KEYS,
    EPOCH,
    EPOCHS,
    FRACTION,
    LEADING,
    NAMELESS,
    STEP,
    TOTAL_STEPS,
)
from runlog.readers.console.line_columns import LineColumns
from runlog.records.keys import says
from runlog.records.markers import Array
from runlog.records.unnamed_counters import FEWEST_BATCHES, counts_evenly, counts_samples

_MOST = 0.8
_FEWEST_FALLS = 4
_FIRST_KEYS = 2  # a counter opens its line


def _gaps(values: Array) -> Array:
    return np.diff(values[np.isfinite(values)])


def _falls_and_rises(values: Array) -> tuple[int, int]:
    gaps = _gaps(values)
    return int(np.count_nonzero(gaps < 0)), int(np.count_nonzero(gaps > 0))


def _is_coarse(values: Array) -> bool:
    """Tell a count that stays the same for several lines at a time."""
    return 2 * int(np.count_nonzero(_gaps(values))) < len(values) - 1


def _wanders(values: Array) -> bool:
    """Tell a number that goes up and down by any amount and gets nowhere, as the length of an episode does."""
    known = values[np.isfinite(values)]
    gaps = np.diff(known)
    falls, rises = gaps < 0, gaps[gaps > 0]
    if np.count_nonzero(falls) < max(_FEWEST_FALLS, 0.5 * len(rises)) or len(rises) < _FEWEST_FALLS:
        return False
    is_even = 2 * np.count_nonzero(rises == np.median(rises)) > len(rises)
    starts_again = 2 * np.count_nonzero(known[1:][falls] == known.min()) > np.count_nonzero(falls)
    return not (is_even or starts_again) and bool(np.corrcoef(np.arange(len(known)), known)[0, 1] < _MOST)


def _may_be_the_step(key: str, lines: LineColumns) -> bool:
    falls, rises = _falls_and_rises(lines[key])
    if key == LEADING:  # a rank's number comes again and again, and a count of something else goes up and down
        return (
            rises >= 0.8 * (lines.size - 1) > 1 and falls <= 0.2 * rises and np.nanmax(lines[key]) >= 0.1 * lines.size
        )
    is_within_epochs = EPOCH in lines and _is_coarse(lines[EPOCH])
    if key != "#global" and f"{key}/" not in lines and not is_within_epochs and _wanders(lines[key]):
        return False
    if key == BARE and falls:
        return not counts_samples(lines[key])
    if key != "#batch" or f"{key}/" in lines:
        return True
    falls_at_new_epochs = np.count_nonzero((np.diff(lines[key]) < 0) & (np.diff(lines.column(EPOCH)) > 0))
    is_a_size = falls - falls_at_new_epochs > 0.5 * rises or not rises
    return not is_a_size


def _by_its_movement(lines: LineColumns, measures: list[str]) -> str | None:
    candidates = [key for key in (FRACTION, NAMELESS, *measures[:_FIRST_KEYS]) if key in lines]
    return next((key for key in candidates if counts_evenly(key, lines[key])), None)


def _outer_count(lines: LineColumns, measures: list[str]) -> str | None:
    """Find a key, such as `cycle`, that goes up by one wherever the step starts again, and nowhere else."""
    starts_again = np.diff(lines[STEP]) < 0
    if not starts_again.any():
        return None
    for key in measures[:_FIRST_KEYS]:
        if not says(key, "training_label") and np.array_equal(np.diff(lines[key]), starts_again):
            return key
    return None


def _time_whole_steps(lines: LineColumns) -> None:
    """Where `iter` counts the micro-batches of a step, the time of an iteration is only a part of the step's."""
    iterations, steps = (lines.column(key)[[0, -1]] for key in ("#iter", STEP))
    if steps[1] > steps[0] and iterations[1] > 1.5 * steps[1]:
        for key in lines.own_keys():
            if says(key, "iteration_counter") and says(key, "time"):
                lines[key] = lines[key] * round(iterations[1] / steps[1])


def _by_its_word(lines: LineColumns) -> str | None:
    """Take a counter that rises, and of several the one that starts again least often."""

    def doubt(key: str) -> tuple[bool, bool, int]:
        falls, rises = _falls_and_rises(lines[key])
        return not rises, key == BARE and _is_coarse(lines[key]), falls

    return min((key for key in COUNTER_KEYS if key in lines and _may_be_the_step(key, lines)), key=doubt, default=None)


def _inner_count(lines: LineColumns, outer: str) -> str | None:
    """Find a counter with a total that starts again wherever this one moves, as in `iteration 3, step 20/200`.

    With a small total, it counts the micro-batches of one step.
    """
    moves = np.diff(lines[outer]) == 1
    for key in (key for key in COUNTER_KEYS if key != outer and f"{key}/" in lines):
        if moves.any() and np.array_equal(np.diff(lines[key]) < 0, moves) and lines[f"{key}/"].min() >= FEWEST_BATCHES:
            return key
    return None


def set_step(lines: LineColumns, measures: list[str]) -> str | None:
    """Give the lines their step, and return the key that it came from. `measures` may be counters in disguise."""
    key = _by_its_word(lines)
    if key is None and (EPOCH not in lines or _is_coarse(lines[EPOCH])):
        key = _by_its_movement(lines, measures)
    elif (
        key == BARE and EPOCH not in lines and _is_coarse(lines[BARE]) and (finer := _by_its_movement(lines, measures))
    ):
        lines[EPOCH], lines[EPOCHS], key = lines[BARE], lines.column(f"{BARE}/"), finer
    elif key == "#iter" and EPOCH not in lines and (inner := _inner_count(lines, key)):
        lines[EPOCH], lines[EPOCHS], key = lines.pop(key), lines.column(f"{key}/"), inner
    if key is None:
        return None
    lines[STEP] = lines.pop(key) if key in measures else lines[key]
    _time_whole_steps(lines)
    if f"{key}/" in lines:
        lines[TOTAL_STEPS] = lines[f"{key}/"]
    if key == LEADING and np.array_equal(lines.column("rank"), lines[key]):
        del lines["rank"]
    if EPOCH not in lines and (outer := _outer_count(lines, [each for each in measures if each != key])):
        lines[EPOCH] = lines.pop(outer)
    return key
