"""Correcting the redraws of bars that do not show one count for each step, before their steps are counted."""

import itertools

import numpy as np

from runlog.readers.console import bar_lives
from runlog.readers.console.bars import COUNT, IS_RICHS, STEP_S, TOTAL
from runlog.readers.console.counters import EPOCH
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.records.markers import is_number

_VALIDATION_INSIDE = 0.3  # of a short validation's redraws, as its first and last ones fall outside the stretch
_MOST_INTERRUPTIONS, _MOST_LATE_REDRAWS = 10_000, 20


def without_validation(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Take off the validation batches that Lightning 1.x counts at the end of each epoch's bar.

    It shows in a count that goes on, over just the last steps, while an evaluation's bar of as many is drawn.
    """
    total = lines[TOTAL][-1]
    for group in groups:
        if group.kind.role != "bar" or not group.is_evaluation or EPOCH not in lines:
            continue
        at = lines.before(group.lines[POSITION])
        is_inside = (at >= 0) & (group.lines[COUNT] > 0)
        if not is_inside.any():
            continue
        batches, counts = np.median(group.lines[TOTAL][is_inside]), lines[COUNT][at[is_inside]]
        is_among_the_last = (counts > total - batches) & (counts < total)
        goes_on = ((np.diff(counts) > 0) & (np.diff(lines[EPOCH][at[is_inside]]) == 0)).any()
        if batches < total and is_among_the_last.mean() >= _VALIDATION_INSIDE and goes_on:
            own = np.full(lines.size, total - batches)
            return LineColumns(lines | {COUNT: np.minimum(lines[COUNT], own), TOTAL: own})
    return lines


def without_late_redraws(lines: LineColumns) -> LineColumns:
    """Drop the redraws of earlier epochs that come while a later one runs, from another rank or a copy of the screen.

    A resume differs in that its bar starts from 0.
    """
    epochs, is_late = lines.column(EPOCH), np.zeros(lines.size, bool)
    interrupts = (np.diff(epochs) < 0) & (lines[COUNT] < lines[TOTAL])[:-1] & (lines[COUNT][1:] > lines[COUNT][:-1])
    for row in np.flatnonzero(interrupts)[:_MOST_INTERRUPTIONS] + 1:
        is_back = epochs[row : row + _MOST_LATE_REDRAWS] >= epochs[row - 1]
        is_late[row : row + is_back.argmax()] = True
    return lines.take(~is_late)


def joined_where_epochs_go_on(passes: list[LineColumns]) -> list[LineColumns]:
    """Join passes of one training, whose epochs got another length from a limit on the steps or a new batch size."""
    trainings = [[passes[0]]]
    for earlier, later in itertools.pairwise(passes):
        before, own = (lines.column(EPOCH)[lines[COUNT] > 0] for lines in (earlier, later))
        if len(before) and len(own) and before[0] < own[0] <= before[-1] + 1:
            trainings[-1].append(later)
        else:
            trainings.append([later])
    return list(map(LineColumns.stacked, trainings))


def with_values_at_their_epochs(lines: LineColumns, losses: list[str]) -> LineColumns:
    """Count an epoch as done once its values show, where they come before the count moves, as with `set_postfix`."""
    if not losses:
        return lines
    values, count = lines[losses[0]], lines[COUNT]
    is_new = is_number(values) & np.append(True, values[1:] != values[:-1]) & (np.diff(count, prepend=-1) == 0)
    if not is_new.any() or count[is_new.argmax()] > 0:
        return lines
    showings = np.cumsum(np.diff(count, prepend=-1) != 0)
    is_done = np.maximum.accumulate(np.where(is_new, showings, 0)) == showings
    if np.count_nonzero(is_new & np.isfinite(values)) > len(np.unique(showings[is_new])):  # they are its batches'
        return lines
    return LineColumns(lines | {COUNT: np.fmin(count + is_done, lines[TOTAL])})


def loss_starts_afresh(lines: LineColumns, losses: list[str]) -> bool:
    """Tell whether the bar's second life begins nearer to the first one's first loss than to its last."""
    values = lines.column(losses[0]) if losses else np.empty(0)
    lives = [each[np.isfinite(each)] for each in np.split(values, bar_lives.life_starts(lines)[1:3])[:2]]
    if not all(map(len, lives)):
        return True
    first, second = lives
    return bool(abs(second[0] - first[0]) < abs(second[0] - first[-1]))


def stand_at_the_epoch_before(lines: LineColumns) -> None:
    """Move Rich's only redraw back to the end of the epoch before, if the job died in the next one's first step."""
    if lines.size == 1 and IS_RICHS in lines and lines[COUNT][0] == 0 and lines.column(EPOCH)[0] > 0:
        lines[EPOCH], lines[COUNT], lines[STEP_S] = lines[EPOCH] - 1, lines[TOTAL], np.full(1, np.nan)
