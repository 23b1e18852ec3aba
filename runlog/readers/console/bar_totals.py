"""The total of each redraw of a progress bar, also where the bar does not show it."""

import numpy as np

from runlog.readers.console.bars import COUNT, ELAPSED_S, STEP_S, TOTAL
from runlog.readers.console.line_columns import LINE, LineColumns
from runlog.records.markers import Array

_FARTHEST_BEYOND = 100  # times its total; a higher count is that of another bar
_MOST_PASSES = 0.6  # a share, which must end at a count that recurs
_MOST_LOADERS = 4
_OTHER_SPEED = np.log(1.3)


def _pass_starts(lines: LineColumns) -> Array:
    """Mark where a pass begins, which `life_starts` cannot before the totals are known.

    A log may keep only each pass's last redraw, on a line of its own.
    """
    moves, is_on_a_new_line = np.diff(lines[COUNT]), np.diff(lines[LINE]) > 0
    has_only_last_states = np.count_nonzero(moves > 0) <= np.count_nonzero(moves <= 0) + 1 and lines[COUNT].all()
    return np.append(True, (moves < 0) | (np.diff(lines[ELAPSED_S]) < 0) | (is_on_a_new_line & has_only_last_states))


def _by_their_ends(lines: LineColumns) -> Array:
    """Work out the totals of a bar that shows none, as `tqdm(enumerate(loader))` does, from counts at which passes end.

    Each such count must have a speed of its own, as training and an evaluation do. Otherwise they may be shards or
    epochs of different lengths, and stay unknown. A shorter pass at one of those speeds was cut short.
    """
    unknown, is_start = np.full(lines.size, np.nan), _pass_starts(lines)
    lasts = lines.take(np.append(is_start[1:], True))
    counts, repeats = np.unique(lasts[COUNT], return_counts=True)
    usual = counts[(repeats > 1) & (counts > 0)]
    is_whole = np.isin(lasts[COUNT], usual)
    if is_whole.mean() < _MOST_PASSES or len(usual) > _MOST_LOADERS:
        return unknown
    speeds = np.log([np.median(lasts[STEP_S][lasts[COUNT] == each]) for each in usual])
    # Training is known only if its pass both comes first and takes longest.
    is_led_by_the_longest = lasts[COUNT][is_whole][0] == usual[(speeds + np.log(usual)).argmax()]
    if not (is_led_by_the_longest and (np.diff(np.sort(speeds)) > _OTHER_SPEED).all()):
        return unknown
    nearest = usual[np.nan_to_num(np.abs(np.log(lasts[STEP_S][:, None]) - speeds)).argmin(axis=1)]
    is_whole[-1] &= nearest[-1] <= lasts[COUNT][-1]  # a pass may just have reached an evaluation's length
    totals = np.where(is_whole, lasts[COUNT], nearest)
    if (is_longer := lasts[COUNT] > totals)[:-1].any() or (is_longer[-1] and totals[-1] == usual.max()):
        return unknown
    totals[is_longer] = np.nan  # a closing test
    return np.asarray(totals[np.cumsum(is_start) - 1])


def totals_of(lines: LineColumns) -> Array:
    """Give each redraw's total, or NaN. tqdm stops showing it when the count goes beyond."""
    totals, counts = np.round(lines[TOTAL]), lines[COUNT]
    tells_of_its_total = np.isfinite(totals) | _pass_starts(lines) | (counts == 0)
    latest = totals[np.maximum.accumulate(np.where(tells_of_its_total, np.arange(lines.size), 0))]
    totals = np.where((counts > latest) & (counts <= _FARTHEST_BEYOND * latest), latest, totals)
    if (lacks_one := np.isnan(totals)).any():
        totals[lacks_one] = _by_their_ends(lines.take(lacks_one))
    return totals
