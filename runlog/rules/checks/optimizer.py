"""Rules about steps that change no weight."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.model.text import sentence
from runlog.model.units import number, plural
from runlog.records.markers import Array
from runlog.rules.defect import Defect, place_from, place_of, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.loss_curve import noise_of, resolution_of
from runlog.rules.detectors.loss_trend import has_fallen
from runlog.timeline.columns import ATTEMPT, SPAN, WARMUP
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

_ZERO_ROWS, _ZERO_STEPS, _ZERO_STEPS_FROM_THE_START = 3, 20, 200
_DECAYED_SHARE, _IDLE_SHARE = 0.02, 0.05
_FEWEST_ROUNDED_RATES = 4
_DEAD_ROWS, _DEAD_STEPS, _DEAD_LIVE_STEPS = 10, 20, 100
_COLLAPSE_FACTOR, _HIGHEST_COLLAPSED_SCALE, _COLLAPSED_ROWS = 1000, 128, 3
SEARCH_STEPS = 50  # a loss scale that starts at 2^32 skips some 30 steps to find its level
_LOWEST_USEFUL_SCALE = 1
_SCALE_FALLS_WITHIN_ROWS = 4  # Megatron and DeepSpeed may wait for several overflows before they lower it
_RECENT_STEPS, _RECENT_ROWS = 100, 5
_FEWEST_SKIPPED, _SKIPPED_SHARE = 10, 0.05


def _may_be_rounded(context: Context, rates: Array) -> bool:
    """Tell whether the log prints few digits, and a tenth of the last rate before the zeros would print as 0."""
    losses = context.loss.values[-20:]
    is_rounded = not len(losses) or bool(resolution_of(losses))
    if not len(rates):
        return is_rounded
    last_digit = resolution_of(rates[-1000:], most_digits=8)
    shows_its_digits = rates[-1] <= 1e-3 or len(np.unique(rates)) >= _FEWEST_ROUNDED_RATES  # 0.01 may be exact
    if rates[-1] > 5 * last_digit or not shows_its_digits:
        return False
    # A rate that ran down to its own last digit is rounded, whatever the loss is. A tiny constant one is not.
    return bool(rates.max() >= 100 * last_digit or (is_rounded and rates.max() >= 1e-5))


@rule(
    "lr-zero",
    finds="A learning rate that stays at 0 while training continues.",
    why="Those steps change no weight. Usually the schedule was built for fewer steps than the run has, or is "
    "stepped once for each GPU or micro-batch.",
    hint="Check the scheduler's total steps and how often it is stepped. Nothing was learnt from this step on.",
    method="The rate must be 0 on the last 3 rows and for 20 steps or more. If it had decayed to under 2% of its "
    "peak, it must also be 0 on 5% of the rows. If it was always 0, it takes 200 steps in which the loss did not "
    "fall. It is a note where the log prints too few digits to tell a small rate from 0.",
    false_alarms="A rate that is logged for a frozen group of parameters; an optimizer that sets its own rate.",
    live="once",
)
def lr_zero(context: Context) -> Iterator[Defect]:
    context.needs("lr")
    run, rates = context.run, context.run.surviving["lr"]
    if not len(rates) or rates[-1] > 0:
        return
    rows = run.surviving.where(np.isfinite(rates))
    rates = rows["lr"]
    first = len(np.trim_zeros(rates, "b"))  # the first of the zeros at the end
    if rows.size - first < _ZERO_ROWS:
        return
    steps = int(rows["step"][-1] - rows["step"][first]) + 1
    if run.step_unit != "epoch" and steps < (_ZERO_STEPS if first else _ZERO_STEPS_FROM_THE_START):
        return
    has_decayed = first and rates[first - 1] < _DECAYED_SHARE * rates.max()
    if has_decayed and rows.size - first < _IDLE_SHARE * rows.size:
        return
    if not first and (context.loss.rows.size < 10 or has_fallen(context.loss)):
        return
    place = place_from(run, rows, first, 0.0, "lr")
    message = f"the learning rate is 0 from {run.step_unit} {place.step:,} on, for {plural(steps, run.step_unit)}"
    is_doubtful = _may_be_rounded(context, rates[:first])
    if is_doubtful:
        message += ", or too small for the digits printed"
    yield replace(single(place, message, "lr"), is_mild=is_doubtful, headline=sentence(message))


def _has_fallen_over(values: Array) -> bool:
    """Tell whether the last third is under the first value, or the first third, by more than noise explains."""
    if len(values) < 2:
        return False
    third = max(1, len(values) // 3)
    noise, now = noise_of(values) if third > 1 else 0, values[-third:].mean()
    return any(values[:rows].mean() - now > 3 * noise * (1 / rows + 1 / third) ** 0.5 for rows in (1, third))


def _has_learnt_since(context: Context, step: int) -> bool:
    loss = context.loss
    curves = [loss.values[loss.rows["step"] >= step]] if loss.should_fall else []
    for series in context.run.series.values():
        values = series.finite.get(series.name)[series.finite.get("step") >= step]
        curves.append(-values if series.higher_is_better else values)
    return any(map(_has_fallen_over, curves))


@rule(
    "dead-gradient",
    finds="A gradient norm that stays at exactly 0 in a run that does not learn.",
    why="No gradient reaches the weights. The loss still moves with each batch, so the run looks alive.",
    hint="Look for a detached tensor, frozen parameters or labels that are all masked. In reinforcement learning, "
    "check that the rewards of a group differ.",
    method="The norm must be 0 on the last 10 rows and for 20 steps (100 in watch), and 3 times as long as any "
    "earlier stretch. Over those steps no loss fell and no score improved, beyond noise. A norm that had shrunk to "
    "its last printed digit does not count. If the loss is constant too, dead-loss reports it.",
    false_alarms="A trainer that prints 0 for a norm that it does not compute, in a run too short to show learning.",
    live="once",
)
def dead_gradient(context: Context) -> Iterator[Defect]:
    context.needs("grad_norm")
    run = context.run
    rows = run.surviving.where(np.isfinite(run.surviving["grad_norm"]))
    norms = rows["grad_norm"]
    if not rows.size or norms[-1] != 0:
        return
    alive = np.flatnonzero(norms)
    first = int(alive[-1]) + 1 if len(alive) else 0
    longest_rows = int(np.diff(alive, prepend=-1).max(initial=1)) - 1
    step, steps = int(rows["step"][first]), int(rows["step"][-1] - rows["step"][first]) + 1
    is_long = run.step_unit == "epoch" or steps >= (_DEAD_LIVE_STEPS if context.is_live else _DEAD_STEPS)
    if not is_long or rows.size - first < max(_DEAD_ROWS, 3 * longest_rows):
        return
    latest = norms[alive[-_DEAD_ROWS:]]
    is_rounded = first > 0 and latest.max() > latest[-1] and latest[-1] <= 2 * resolution_of(latest)
    losses = rows.get("train_loss")[-_DEAD_ROWS:]
    is_loss_dead = (losses == losses[-1]).all()  # which `dead-loss` tells
    if not (is_rounded or is_loss_dead or _has_learnt_since(context, step)):
        message = f"the gradient norm is 0 from {run.step_unit} {step:,} on, and nothing has improved since"
        defect = single(place_from(run, rows, first, 0.0, "grad_norm"), message, "grad_norm")
        yield replace(defect, headline=sentence(message))


def _current_scales(run: Run) -> Rows:
    """Select the steps with a loss scale: none if it is told only at overflows, and those have stopped."""
    rows = run.surviving.where(np.isfinite(run.surviving.get("loss_scale")))
    if not rows.size:
        return rows
    gap_steps = int(np.diff(rows["step"][-_COLLAPSED_ROWS:]).max(initial=run.cadence or 1))
    is_stale = int(run.surviving["step"][-1] - rows["step"][-1]) > _SCALE_FALLS_WITHIN_ROWS * gap_steps
    return rows.take(slice(0)) if is_stale else rows


def is_scale_falling(run: Run) -> bool:
    """Tell whether a logged loss scale is on its way down, and has room to go lower."""
    latest = _current_scales(run).get("loss_scale")[-_SCALE_FALLS_WITHIN_ROWS - 1 :]
    return len(latest) > 1 and bool(_LOWEST_USEFUL_SCALE < latest[-1] < latest.max())


def _fallen_scale(run: Run) -> Defect | None:
    rows = _current_scales(run)
    rows = rows.where(rows["loss_scale"] > 0)
    scales = rows["loss_scale"]
    if rows.size <= _COLLAPSED_ROWS or (now := scales[-_COLLAPSED_ROWS:].max()) > _HIGHEST_COLLAPSED_SCALE:
        return None
    # The first fall is the search for a level, unless it ends at the floor.
    held = scales if now <= 1 else np.where(rows[WARMUP], 0, scales)
    if held.max() < _COLLAPSE_FACTOR * now:
        return None
    onset = int(np.flatnonzero(held >= held.max() / 2)[-1]) + 1
    place = place_from(run, rows, onset, float(scales[-1]), "loss_scale")
    fall = f"the loss scale fell from {number(held.max())} to {number(scales[-1])}"
    defect = single(place, f"{fall}, beginning at {run.step_unit} {place.step:,}", "loss_scale")
    return replace(defect, may_pass=is_scale_falling(run))


def _skipped_in(run: Run, rows: Rows, name: str) -> Array:
    """Count the steps that each row skipped. Megatron counts since the last row, and DeepSpeed since the start."""
    counts, is_same_attempt = rows[name], np.diff(rows[ATTEMPT], prepend=0) == 0
    rises = np.diff(counts, prepend=0)
    if "iterations" in (run.origins[name].key or "") or (rises[is_same_attempt] < 0).any():
        return np.asarray(np.clip(counts, 0, rows[SPAN]))
    return np.where(is_same_attempt, np.minimum(rises, rows[SPAN]), 0)


def _skipping(run: Run, name: str) -> Defect | None:
    rows = run.surviving.where(np.isfinite(run.surviving[name]))
    if not rows[name].any():
        return None
    steps, skipped = rows["step"].astype(float), _skipped_in(run, rows, name)
    recent_steps = max(_RECENT_STEPS, _RECENT_ROWS * (run.cadence or 1))
    first_steps = steps[np.searchsorted(rows[ATTEMPT], rows[ATTEMPT])]  # a resume may search for its scale again
    is_recent = (steps > steps[-1] - recent_steps) & (steps - rows[SPAN] >= first_steps + SEARCH_STEPS - 1)
    count, among = int(skipped[is_recent].sum()), int(rows[SPAN][is_recent].sum())
    if count < max(_FEWEST_SKIPPED, _SKIPPED_SHARE * among):
        return None
    hits = np.flatnonzero(is_recent & (skipped > 0))
    place = place_of(run, rows, hits[0], hits[-1], len(hits), count, name)
    defect = single(place, f"{count:,} of the last {among:,} steps were skipped for overflow or NaN", name)
    is_one_burst = steps[hits[-1]] - steps[hits[0]] < SEARCH_STEPS
    return replace(defect, may_pass=bool(is_one_burst or not skipped[-1]))


@rule(
    "loss-scale-collapse",
    finds="A loss scale that falls and does not recover, or steps that are skipped for NaN again and again.",
    why="fp16 training skips a step and halves its scale when a gradient overflows. When a lower scale does not help, "
    "the model itself is overflowing, and training has nearly stopped.",
    hint="Resume from before it in bf16, or with a lower learning rate, and look for activations that keep growing.",
    method="The scale of the last 3 rows is 128 or less, and 1,000 times under its highest after warm-up (its highest "
    "ever, if it is down to 1). Or 10 steps and 5% of the last 100 steps (or 5 rows) were skipped, leaving out the "
    "first 50 of each attempt. A scale that is printed only in overflow messages counts while those messages continue.",
    false_alarms="A model that trains well at a very low scale.",
    live="once",
)
def loss_scale_collapse(context: Context) -> Iterator[Defect]:
    run, names = context.run, context.needs("loss_scale", "skipped_steps", "nan_steps")
    if run.step_unit == "epoch":
        names = [name for name in names if name == "loss_scale"]
        if not names:
            raise Skipped("the log counts epochs, not steps")
    found = (_fallen_scale(run) if name == "loss_scale" else _skipping(run, name) for name in names)
    if defect := next(filter(None, found), None):
        yield replace(defect, headline=sentence(defect.say(0)))
