"""A bar of epochs that shows each batch's loss, while a bar within it counts the batches."""

from dataclasses import replace

import numpy as np

from runlog.readers.console.bars import COUNT, TOTAL
from runlog.readers.console.counters import EPOCH, EPOCHS
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup

_FEWEST_LOSSES_A_COUNT = 5
_MOST = 0.8


def _changes(group: LineGroup, key: str) -> int:
    return int(np.count_nonzero(np.abs(np.diff(group.lines[key])) > 0))


def _moves_with(inner: LineGroup, outer: LineGroup) -> bool:
    """Tell whether a bar's count moves between most of the losses that the other shows."""
    is_new = np.abs(np.diff(outer.lines[outer.training_losses[0]], prepend=np.nan)) > 0
    counts = inner.lines[COUNT][inner.lines.before(outer.lines[POSITION][is_new])]
    return bool(np.mean(np.diff(counts) != 0) > _MOST)


def _with_values_of(outer: LineGroup, inner: LineGroup) -> LineGroup:
    lines, at = LineColumns(inner.lines), inner.lines.before(outer.lines[POSITION])
    for key in outer.measures:
        lines.put(key, at[at >= 0], outer.lines[key][at >= 0])
    if EPOCH not in lines:
        is_within = (at >= 0) & ~(outer.lines[COUNT] >= outer.lines[TOTAL])
        lines.put(EPOCH, at[is_within], outer.lines[COUNT][is_within] + 1)
        lines[EPOCHS] = np.full(lines.size, outer.lines[TOTAL][-1])
    return replace(inner, lines=lines)


def with_losses_inside(groups: list[LineGroup]) -> list[LineGroup]:
    """Move the values and the epoch of such an outer bar to the inner one, whose steps they are of."""
    bars = [each for each in groups if each.kind.role == "bar" and not each.is_evaluation]
    for outer in (each for each in bars if each.training_losses):
        if _changes(outer, outer.training_losses[0]) <= _FEWEST_LOSSES_A_COUNT * (1 + _changes(outer, COUNT)):
            continue
        if inner := next((each for each in bars if not each.losses and _moves_with(each, outer)), None):
            return [_with_values_of(outer, inner) if each is inner else each for each in groups if each is not outer]
    return groups
