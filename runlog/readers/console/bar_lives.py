"""The lives of a progress bar: where it starts again, and which lives with another total are its own."""

import itertools

import numpy as np

from runlog.readers.console.bars import COUNT, ELAPSED_S, IS_RICHS, STEP_S, TOTAL
from runlog.readers.console.counters import EPOCH
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.placing import with_epochs
from runlog.records.markers import Array
from runlog.records.segments.falls import NEARLY_DONE

_ONLY_LAST_REDRAWS = 0.9  # of the redraws are complete, where a terminal's text was copied
_OUT_OF_STEP = 0.02  # of the redraws go back a little, where several processes draw one bar each
_SHORTEST_LIFE = 0.2  # of the longest; a shorter one is a straggling process
_MOST_EVALUATIONS = 2  # a validation and a test; more totals are those of epochs
_FEWEST_EPOCHS = 3
_OWNER = "@bar"


def _in_later_epochs(lines: LineColumns) -> Array:
    """Mark where a label shows a new life, in a log that kept only a redraw now and then, as W&B's copy does."""
    gaps, moves = np.diff(lines.column(EPOCH)), np.diff(lines[COUNT])
    is_no_further = (moves < 0) | ((moves == 0) & (np.abs(np.diff(lines[STEP_S])) > 0))
    is_sampled = np.count_nonzero(is_no_further & (gaps > 1)) >= _FEWEST_EPOCHS
    moves_on = (IS_RICHS in lines) & (moves > 0) & (lines[COUNT][:-1] > 0)  # it draws each epoch's start, or nothing
    return np.asarray((gaps >= 1) & (is_sampled | moves_on))


def life_starts(lines: LineColumns) -> Array:
    """Find the redraws at which a bar starts again."""
    count, elapsed_s, epochs = lines[COUNT], lines[ELAPSED_S], lines.column(EPOCH)
    is_done, falls = count >= lines[TOTAL], count[1:] < count[:-1]
    ends_each_epoch_alike = (count + 1 == lines[TOTAL]).all() and (np.diff(epochs) > 0).all()  # it may stop one short
    # The job may have stopped within its last epoch.
    has_only_last_redraws = max(is_done.mean(), is_done[: max(2, lines.size - 1)].mean()) > _ONLY_LAST_REDRAWS
    if has_only_last_redraws or ends_each_epoch_alike:
        return np.flatnonzero(np.concatenate(([True], (np.diff(lines[LINE]) > 0) & ~(np.diff(epochs) == 0))))
    begins = falls & ((count[1:] <= count[:-1] / 2) | (elapsed_s[1:] <= elapsed_s[:-1] / 2))
    begins |= _in_later_epochs(lines)
    if np.count_nonzero(falls & ~begins) > _OUT_OF_STEP * lines.size:
        begins &= count[:-1] >= NEARLY_DONE * lines[TOTAL][:-1]
        starts = np.flatnonzero(np.concatenate(([True], begins)))
        lengths = np.diff(starts, append=lines.size)
        return np.union1d(starts[lengths >= _SHORTEST_LIFE * lengths.max()], starts[[0, -1]])
    return np.flatnonzero(np.concatenate(([True], begins)))


def are_of_training(training: LineColumns, others: list[LineColumns], groups: list[LineGroup]) -> list[bool]:
    """Tell for each bar of another total whether its lives are epochs like training's, and no evaluations.

    An evaluation runs within another life's epoch. Where none is named, it never runs twice in a row, and bars
    that each run once are stages.
    """
    firsts = [lines.take(life_starts(lines)) for lines in (training, *others)]
    owned = [LineColumns(lines | {_OWNER: np.full(lines.size, place)}) for place, lines in enumerate(firsts)]
    lives = with_epochs(LineColumns.stacked(owned), groups)
    owners = lives[_OWNER]
    is_again = np.diff(owners, prepend=-1) == 0
    if EPOCH in lives:
        trains = np.diff(lives[EPOCH], prepend=0) != 0
        trains[0] = np.count_nonzero(owners == owners[0]) == 1  # an evaluation may also come before training
    elif np.count_nonzero(~is_again) == len(firsts):
        return [False] * len(others)
    else:
        trains = is_again | (len(others) > _MOST_EVALUATIONS)
    return [bool(trains[owners == place].any()) for place in range(1, len(firsts))]


def in_order(passes: list[LineColumns]) -> list[LineColumns]:
    """Cut each total's redraws where those of another stand between them."""
    firsts = np.sort(np.concatenate([lines[POSITION][life_starts(lines)] for lines in passes]))
    parts = []
    for lines in passes:
        starts = life_starts(lines)
        cuts = starts[1:][np.diff(np.searchsorted(firsts, lines[POSITION][starts])) > 1]
        parts += [lines.take(slice(*edges)) for edges in itertools.pairwise([0, *cuts, lines.size])]
    return sorted(parts, key=lambda lines: lines[POSITION][0])
