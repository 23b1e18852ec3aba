"""One rank's records as steps: merged, numbered by attempt, and with the other rows attached."""

from dataclasses import dataclass

import numpy as np

from runlog.model.step import VALUE_FIELDS
from runlog.records.markers import Array, is_given, is_written
from runlog.records.series import attempts_of
from runlog.timeline.columns import ATTEMPT, HAS_STEP, LINE, RESUMES, SURVIVES, TRAINING, is_measure, line_of
from runlog.timeline.fields import FIELDS
from runlog.timeline.rows import Rows, constant

_LOSS = 0b01  # the bit of train_loss
_ONE_A_STEP = 0b11  # the bits of train_loss and grad_norm


@dataclass
class Placed:
    """Where each record of a rank went."""

    steps: Rows  # one row for each training step, superseded ones too
    attempt: Array
    step: Array  # a row without its own takes that of the step before it
    target: Array | None  # its row in `steps`, or -1. None where records and steps are the same rows
    unused: dict[str, Array]  # by contract field: the records whose value found no place in `steps`


def order_key(attempts: Array, steps: Array) -> Array:
    """One number that sorts by attempt, then step."""
    if not len(steps) or attempts.max() == attempts.min():
        return steps
    if int(steps.max()) * int(attempts.max()) >= 2**62:
        steps = np.unique(steps, return_inverse=True)[1].astype(np.uint64)
    return np.asarray(attempts.astype(np.uint64) * (steps.max() + np.uint64(1)) + steps)


def survivors(steps: Array) -> Array:
    """A row survives if its step is below every later step."""
    survives = np.ones(len(steps), bool)
    survives[:-1] = steps[:-1] < np.minimum.accumulate(steps[:0:-1])[::-1]
    return survives


def _begins_a_step(rows: Rows) -> Array:
    """Neighbours of one step that hold different keys are one row. Otherwise the later one is a repeat."""
    begins = np.ones(rows.size, bool)
    repeats = np.flatnonzero(rows["step"][1:] == rows["step"][:-1]) + 1
    if not len(repeats):
        return begins
    keys = np.zeros(rows.size, int)
    for bit, name in enumerate(VALUE_FIELDS):
        keys |= is_given(rows.get(name)) << bit
    so_far = 0
    for row, before, own in zip(repeats.tolist(), keys[repeats - 1].tolist(), keys[repeats].tolist()):
        so_far = before if begins[row - 1] else so_far
        is_another_event = (own ^ so_far) & _LOSS and own != before  # as an optimizer's row beside the trainer's
        if is_another_event or (own & ~so_far and not own & so_far & _ONE_A_STEP):
            begins[row], so_far = False, so_far | own
    return begins


def _attach(records: Rows, steps: Rows, firsts: Array, target: Array) -> tuple[Array, Array]:
    """Fill in `target` for the rows that are no training rows. Returns every record's attempt and step."""
    before = np.maximum(np.searchsorted(firsts, np.arange(records.size), "right") - 1, 0)
    after = np.minimum(before + 1, steps.size - 1)
    step = np.where(records[HAS_STEP], records["step"], steps["step"][before])
    # An evaluation may come first after a resume, before the new attempt's first step.
    is_early = (step < steps["step"][before]) & (step <= steps["step"][after]) & (target < 0)
    attempt = steps[ATTEMPT][np.where(is_early, after, before)]
    others = np.flatnonzero(~records[TRAINING] & (records[HAS_STEP] | (np.arange(records.size) > firsts[0])))
    keys = order_key(np.concatenate((steps[ATTEMPT], attempt[others])), np.concatenate((steps["step"], step[others])))
    own, wanted = keys[: steps.size], keys[steps.size :]
    found = np.searchsorted(own, wanted, "right") - 1
    target[others] = np.where((found >= 0) & (own[found] == wanted), found, -1)
    return attempt, step


def _fill(records: Rows, steps: Rows, firsts: Array, target: Array) -> dict[str, Array]:
    """Values fill what their step lacks, training rows first. Nothing is overwritten."""
    is_extra = np.ones(records.size, bool)
    is_extra[firsts] = False
    extras = np.flatnonzero(is_extra)
    extras = extras[np.argsort(~records[TRAINING][extras], kind="stable")]
    unused = {}
    for name in [name for name in records if is_measure(name)]:
        values = records[name]
        offered = extras[is_given(values[extras]) | (records[TRAINING][extras] & is_written(values[extras]))]
        if not len(offered):
            continue
        placed = offered[target[offered] >= 0]
        placed = placed[~is_given(steps[name][target[placed]])]
        placed = placed[np.argsort(~is_given(values[placed]), kind="stable")]
        placed = placed[np.unique(target[placed], return_index=True)[1]]
        if len(placed):
            column, lines = steps[name].copy(), steps[LINE].copy()
            column[target[placed]], lines[target[placed]] = values[placed], records[LINE][placed]
            steps[name], steps[line_of(name)] = column, lines
        if name in VALUE_FIELDS or name not in FIELDS:
            unused[name] = np.setdiff1d(offered, placed)
    return unused


def place(records: Rows) -> Placed:
    is_step = records[TRAINING] & records[HAS_STEP]
    training = records.where(is_step)
    begins = _begins_a_step(training)
    steps = training.where(begins)
    step = steps["step"]
    resumes = np.cumsum(steps[RESUMES]) if RESUMES in steps else 0
    if (step[1:] > step[:-1]).all() and RESUMES not in steps:
        steps[ATTEMPT], steps[SURVIVES] = constant(np.int32(1), steps.size), constant(True, steps.size)
    else:
        steps[ATTEMPT] = (1 + attempts_of(step) + resumes).astype(np.int32)
        steps[SURVIVES] = survivors(step)
    if steps.size == records.size:
        return Placed(steps, steps[ATTEMPT], step, None, {})
    target = np.full(records.size, -1)
    attempt, step = constant(np.int32(1), records.size), records["step"]
    firsts = np.flatnonzero(is_step)[begins]
    if steps.size:
        target[is_step] = np.cumsum(begins) - 1
        attempt, step = _attach(records, steps, firsts, target)
    return Placed(steps, attempt, step, target, _fill(records, steps, firsts, target))
