"""Evaluations that state their place: training's step, or a fractional epoch, as Hugging Face's do.

Where one stands says little: a buffer may hold it back, it may be in another file, or it may fall between two records.
"""

import itertools

import numpy as np

from runlog.readers.console.counters import EPOCH, STEP
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.records.closing_summary import EPOCH_ERROR
from runlog.records.markers import ABSENT, Array

_SHARE_ERROR = 0.01
_MOST = 0.8


def _lie_between_their_steps(lines: LineColumns, steps: LineColumns) -> Array:
    """Mark the lines whose step is neither before training's above them nor after training's below them."""
    counts = steps[STEP]
    edges = np.concatenate(([0], counts, [counts[-1] + np.diff(counts, prepend=0).max()]))
    above = steps.before(lines[POSITION]) + 1
    return np.asarray((edges[above] <= lines[STEP]) & (lines[STEP] <= np.maximum(edges[above], edges[above + 1])))


def state_trainings_step(lines: LineColumns, steps: LineColumns) -> bool:
    """Tell lines whose count is training's own, and not that of their batches."""
    if not (STEP in lines and STEP in steps and lines.size and steps.size):
        return False
    gaps, is_same_place = np.diff(lines[STEP]), np.diff(steps.before(lines[POSITION])) == 0
    within, across = gaps[is_same_place & (gaps > 0)], gaps[~is_same_place & (gaps > 0)]
    if len(within) > 1 and not (len(across) and 2 * np.median(within) > np.median(across)):
        return False  # batches follow each other more closely than evaluations do
    is_between = _lie_between_their_steps(lines, steps)
    # Any small count lies before training's first step, or just after its last.
    is_inner = (lines[POSITION] > steps[POSITION][0]) & (lines[POSITION] < steps[POSITION][-1])
    return bool(is_between.mean() > _MOST and is_between[is_inner].any())


def shows_each_batch(lines: LineColumns, steps: LineColumns) -> bool:
    """Tell an evaluation's lines whose own count often rises with no step of training between them."""
    is_same_pass = (np.diff(steps.before(lines[POSITION])) == 0) & (np.diff(lines.column(STEP)) > 0)
    return bool(np.count_nonzero(is_same_pass) > 0.4 * lines.size) and not state_trainings_step(lines, steps)


def place_by_step(evaluations: list[LineColumns], groups: list[LineGroup], steps: LineColumns) -> None:
    """Give each evaluation that has no step yet the one on its own line, or on its heading."""
    placed = [each for each in evaluations if STEP in each]
    for lines, loss in itertools.product(evaluations, placed):
        if STEP not in lines and np.array_equal(lines[POSITION], loss[POSITION]):  # a score on its loss's line
            lines.update(loss.only([STEP, EPOCH]))
    telling = (each for each in groups if each.use == "evaluations" or each.heads_evaluations)
    if not (stated := [each.lines.only([STEP]) for each in telling if state_trainings_step(each.lines, steps)]):
        return
    dated = LineColumns.stacked(stated)
    for lines in (each for each in evaluations if STEP not in each):
        own = dated.take(np.maximum(dated.before(lines[POSITION] + 1), 0))
        is_its = (own[POSITION] <= lines[POSITION]) & (steps.before(own[POSITION]) == steps.before(lines[POSITION]))
        lines[STEP] = np.where(is_its & _lie_between_their_steps(own, steps), own[STEP], ABSENT)
        if EPOCH in steps and EPOCH not in lines:  # the step may count within it
            epochs = steps[EPOCH][np.maximum(steps.before(lines[POSITION]), 0)]
            lines[EPOCH] = np.where(np.isfinite(lines[STEP]), epochs, ABSENT)


def place_by_epoch(evaluations: list[LineColumns], groups: list[LineGroup], steps: LineColumns) -> None:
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
