"""Evaluations that state a fractional epoch and no step, as Hugging Face's do.

Where one stands says little: a buffer may hold it back, it may be in another file, or it may fall between two records.
"""

import numpy as np

from runlog.readers.console.counters import EPOCH, STEP
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.records.closing_summary import EPOCH_ERROR
from runlog.records.markers import ABSENT

_SHARE_ERROR = 0.01


def place(evaluations: list[LineColumns], groups: list[LineGroup], steps: LineColumns) -> None:
    """Give each evaluation the step of its epoch, if the step above it is of another."""
    stated = [each.lines for each in groups if each.is_evaluation and each.kind.is_dictionary and EPOCH in each.lines]
    if not stated or STEP not in steps or any(STEP in each for each in stated):
        return
    if not (is_known := steps.column(EPOCH) > 0).any():
        return
    known_epochs, known_steps = steps[EPOCH][is_known], steps[STEP][is_known]
    epochs_a_step = known_epochs[-1] / known_steps[-1]
    dated = LineColumns.stacked([each.only([EPOCH]) for each in stated])
    is_even = np.allclose(known_steps * epochs_a_step, known_epochs, _SHARE_ERROR, EPOCH_ERROR)
    if not is_even or (np.diff(dated[EPOCH]) < 0).any():
        return
    for lines in evaluations:
        at = np.minimum(np.searchsorted(dated[POSITION], lines[POSITION]), dated.size - 1)
        epochs = np.where(dated[POSITION][at] == lines[POSITION], dated[EPOCH][at], np.nan)
        above = steps[STEP][np.maximum(steps.before(lines[POSITION]), 0)]
        is_elsewhere = np.abs(above * epochs_a_step - epochs) > EPOCH_ERROR + _SHARE_ERROR * epochs
        # A record of the same epoch has the exact step, which the epoch's few digits do not give.
        same = np.maximum(np.searchsorted(known_epochs, epochs, "right") - 1, 0)
        own = np.where(known_epochs[same] == epochs, known_steps[same], np.round(epochs / epochs_a_step))
        if is_elsewhere.any():
            lines[STEP] = np.where(is_elsewhere, own, ABSENT)
