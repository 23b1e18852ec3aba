"""Rounds of federated learning or self-play, in each of which one model trains for a few epochs or on each client."""

import numpy as np

from runlog.readers.console.counters import EPOCH, EPOCHS, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.placing import aligned
from runlog.records.markers import Array
from runlog.records.segments.falls import keeps_what_it_learnt

_FEWEST_ROUNDS = 3
_MOST = 0.8


def _counts_rounds(group: LineGroup) -> bool:
    is_long = group.counter == "#iter" and group.kind.role != "bar" and group.lines.size >= _FEWEST_ROUNDS
    return is_long and bool((np.diff(group.lines[STEP]) == 1).all())


def _are_its_rounds(group: LineGroup, at: Array) -> bool:
    """Tell whether the epochs start again wherever `at` moves, and the model keeps what it has learnt."""
    firsts = np.flatnonzero(np.diff(at, prepend=-2))
    if EPOCH not in group.lines:
        return group.client_count > 1
    epochs, losses = group.lines[EPOCH], group.lines[group.training_losses[0]]
    return bool((epochs[firsts] == epochs.min()).all()) and keeps_what_it_learnt(losses, firsts[1:])


def with_rounds(group: LineGroup, groups: list[LineGroup]) -> LineColumns | None:
    """Make the rounds the steps of these lines, if other lines count some. A round's own epochs are left out."""
    if STEP in group.lines or not group.training_losses:
        return None
    for counter in filter(_counts_rounds, groups):
        at = aligned(counter.lines, group.lines)
        is_each_used = len(np.unique(at)) >= max(_FEWEST_ROUNDS, _MOST * counter.lines.size)
        if is_each_used and at[0] >= 0 and at[-1] < counter.lines.size and _are_its_rounds(group, at):
            counter.use = "gives the step"
            own = {key: values for key, values in group.lines.items() if key not in (EPOCH, EPOCHS)}
            places = {key: counter.lines[key][at] for key in (STEP, TOTAL_STEPS) if key in counter.lines}
            return LineColumns(own | places)
    return None
