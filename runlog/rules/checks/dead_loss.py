"""The rule about a loss that has stopped moving."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.metrics.quantiles import median
from runlog.model.units import number
from runlog.records.keys import says
from runlog.records.markers import Array, is_number
from runlog.rules.checks.record import placeholder_rows
from runlog.rules.defect import Defect, Episodes
from runlog.rules.definition import Context, rule
from runlog.rules.detectors.loss_curve import resolution_of, spacing_of
from runlog.timeline.rows import Rows

_ZEROS, _FROZEN = 3, 10  # rows in a row
_IDLE_POLICY_ROWS = 20
_BRIEF_SHARE = 0.05
_HABITUAL_ZEROS, _LONGER_THAN_HABIT = 20, 3


def _is_rounding(losses: Array, start: int, stop: int) -> bool:
    """Tell whether the loss around a run of equal values moves so little that rounding could hide the change."""
    around = losses[max(0, start - 20) : start + 1] if start else losses[stop - 1 : stop + 20]
    if len(around) < 2:
        return False
    resolution = max(resolution_of(around), spacing_of(around))
    if losses[start] == 0 and start and np.abs(around[-4:-1]).min() <= max(5 * resolution, 1e-5) < 0.05:
        return True  # it had all but reached 0
    changes = np.abs(np.diff(around))
    nearest_change = changes[-1] if start else changes[0]
    # With one decimal, only a move of that one digit is small. Whole numbers are no rounded loss.
    digits_of_a_small_move = 5 if resolution < 0.1 else 1.5
    is_small = nearest_change <= digits_of_a_small_move * resolution < 0.5
    return bool(is_small and median(changes) <= 2.5 * resolution)


def _is_signed(losses: Array, start: int, stop: int) -> bool:
    """Tell whether the loss is ever negative, unless it leapt to 0 from well below and stayed there."""
    has_leapt = start and stop == len(losses) >= start + _FROZEN and losses[:start].max() < 0
    return bool(losses.min() < 0 and not has_leapt)


def _fewest_dead_zeros(losses: Array, is_margin_loss: bool) -> int:
    """Say how many zeros in a row are a fault. Where an easy batch gives 0, it is more than the loss came back from."""
    edges = np.flatnonzero(np.diff(losses == 0, prepend=False, append=False))
    lengths = (edges[1::2] - edges[::2])[edges[1::2] < len(losses)]
    if not is_margin_loss and np.count_nonzero(lengths < _ZEROS) < 2:
        return _ZEROS
    habitual = lengths if is_margin_loss else lengths[lengths < _HABITUAL_ZEROS]
    return max(_HABITUAL_ZEROS, _LONGER_THAN_HABIT * int(habitual.max(initial=0)))


def _is_too_small_to_print(context: Context, rows: Rows) -> bool:
    """Tell a loss that only ever rounds to 0, since the validation loss too is within a few of its last digits."""
    held_out = context.run.validation_loss.standing.get("val_loss")
    held_out = held_out[is_number(held_out)]
    if rows["train_loss"].any() or not (held_out > 0).any() or not np.isfinite(held_out).all():
        return False
    return bool(np.median(held_out) <= 5 * resolution_of(held_out) <= 0.05)


def _is_dead(context: Context, rows: Rows, start: int, stop: int) -> bool:
    losses, norms = rows["train_loss"], rows["grad_norm"][start:stop] if "grad_norm" in rows else np.empty(0)
    if losses[start] == 0:
        if context.loss.kind != "supervised" or _is_signed(losses, start, stop):
            # For such a loss 0 is a fair value, so long as there is a gradient.
            return stop == rows.size and len(norms) >= _IDLE_POLICY_ROWS and not norms[-_IDLE_POLICY_ROWS:].any()
        if not start and context.is_whole and (norms > 0).any() and np.isfinite(norms).all():
            return False  # a policy's loss, with no key to say so
        if _is_too_small_to_print(context, rows) and np.isfinite(norms[is_number(norms)]).all():
            return False
    return not _is_rounding(losses, start, stop)


@rule(
    "dead-loss",
    health="error",
    finds="A loss that is exactly 0, or frozen, for several rows.",
    why="Hugging Face's Trainer logs a NaN loss as 0. Otherwise every label is masked, "
    "or the weights no longer change.",
    hint="Check the gradient norm for NaN, and the labels. In Hugging Face, set logging_nan_inf_filter=False.",
    method="It takes 3 zeros or 10 equal values in a row. Equal values do not count if the earlier rows change only "
    "in their last printed digits, or if the log repeats each loss until the next is computed. A policy, preference "
    "or adversarial loss, or one that crosses 0, may be 0: it is reported only if the gradient norm is also 0 on the "
    "last 20 rows. A margin loss (hinge, triplet and the like), or a loss that has twice been 0 for a row or two, "
    "needs 20 zeros and 3 times its longest earlier stretch of zeros, unless the gradient norm is NaN. A margin loss "
    "of 0 is at most a warning. A loss that recovered is a warning, or a note if under 5% of the rows were affected.",
    false_alarms="A task that is solved exactly.",
    sees_every_training=True,
)
def dead_loss(context: Context) -> Iterator[Defect]:
    context.needs("train_loss")
    run = context.run
    rows = run.all_steps.where(np.isfinite(run.all_steps["train_loss"]))
    losses = rows["train_loss"]
    repeats = losses[1:] == losses[:-1]
    if np.count_nonzero(repeats) < _ZEROS - 1:
        return
    edges = np.flatnonzero(np.diff(repeats & ~placeholder_rows(rows)[1:], prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2] + 1
    # A progress bar shows each loss until there is a new one.
    is_held = len(starts) >= 3 and repeats.mean() > 0.75
    frozen_rows = max(_FROZEN, 3 * median(stops - starts)) if is_held else _FROZEN
    norms = rows.get("grad_norm")
    hides_nan = is_number(norms) & ~np.isfinite(norms)
    is_margin_loss = says(run.origins["train_loss"].key or "", "margin_loss")
    zero_rows = np.where(hides_nan[stops - 1], _ZEROS, _fewest_dead_zeros(losses, is_margin_loss))
    is_long = stops - starts >= np.where(losses[starts] == 0, zero_rows, frozen_rows)
    hits = np.zeros(rows.size, bool)
    for start, stop in list(zip(starts[is_long].tolist(), stops[is_long].tolist()))[-1000:]:
        hits[start:stop] = _is_dead(context, rows, start, stop)
    if hits.any():
        episodes = Episodes(run, rows, hits, "train_loss")

        def say(index: int) -> str:
            value = episodes[index].value
            state = f"frozen at {number(value)}" if value else "exactly 0"
            return f"loss is {state} {episodes.when(index)}"

        may_be_solved = bool(is_margin_loss and losses[-1] == 0 and not hides_nan[-1])
        yield replace(
            episodes.defect(say),
            at_most="error" if hits[-1] and not may_be_solved else "warning",
            may_pass=may_be_solved,
            is_mild=not hits[-1] and hits.mean() < _BRIEF_SHARE,
            bad_from_step=None if may_be_solved else episodes.lasting_from_step(),
        )
