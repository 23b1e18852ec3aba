"""Rules about where the loss is going over the whole run."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.metrics.quantiles import median
from runlog.model.text import sentence
from runlog.model.units import number, plural
from runlog.records.markers import Array
from runlog.rules.defect import Defect, place_from, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.loss_curve import LossCurve
from runlog.rules.detectors.loss_trend import blow_up, climb, leap_after_a_fall, smooth_climb
from runlog.timeline.columns import SCORE
from runlog.timeline.run import Run

_FEWEST_CLIMB_ROWS, _FEWEST_LIVE_CLIMB_ROWS = 12, 50
_FEWEST_SMOOTH_ROWS = {"epoch": 4, "step": 8}  # an epoch's loss is mostly a mean

_FEWEST_RUNAWAY_ROWS = 5
_FAR_BELOW_ZERO, _RUNAWAY_FACTOR, _FASTER = -100, 10, 1.05

_OVERFIT_NOTE, _OVERFIT_WARNING, _OVERFIT_SIGMAS = 0.05, 0.2, 3
_HELD_SCORE_SHARE = 0.01


def _is_a_swing(loss: LossCurve, onset: int, best: float, now: float) -> bool:
    """Tell whether it has twice come back from half as far, is halfway back, or follows a learning-rate restart."""
    before, rise = loss.levels[: onset // (loss.block_rows * loss.stride)], now - best
    if not len(before):  # it leapt at once, so `start` is no level that it ever held
        return False
    is_up = before - np.minimum.accumulate(before) > rise / 2
    is_returning = loss.levels[len(before) - 1 :].max() - best > 2 * rise
    is_habit = np.count_nonzero(is_up[:-1] & ~is_up[1:]) >= 2
    return bool(is_habit or (now < loss.start and (is_returning or loss.is_restarted_at(onset))))


def _may_be_a_new_term(loss: LossCurve, best: float) -> bool:
    """Tell a leap from the very first losses, as when a term of the loss is switched on after them."""
    return bool(best < loss.levels.min())


def _may_be_another_launch(run: Run, loss: LossCurve, onset: int, rise: float) -> bool:
    """Tell a leap in a log without a counter, where nothing else would show that another training began."""
    return run.step_unit == "row" and bool(np.diff(loss.values[max(0, onset - 1) :]).max(initial=0) > rise / 2)


def _ends_high(run: Run, loss: LossCurve, row: int, verb: str, before: float) -> Defect:
    """Tell of a rise that too few rows show for a job to be stopped over it."""
    place = place_from(run, loss.rows, row, float(loss.values[-1]), "train_loss")
    levels = f"from {number(before, 3)} to {number(place.value, 3)}"
    message = f"loss {verb} {levels}, beginning at {run.step_unit} {place.step:,}"
    return replace(single(place, message, "train_loss"), may_pass=True, headline=sentence(message))


@rule(
    "loss-climb",
    finds="A training loss that rose well above its best and stayed there. The reported step is where the rise began.",
    why="Training is diverging, and every checkpoint since the rise began is worse than the ones before.",
    hint="Resume from before the rise with a lower learning rate, and check what data came in there.",
    method="The log (12 rows or more, 50 in watch) is split into up to 50 blocks. The medians of the last two must be "
    "25% and 5 standard errors above the best level, and must have lost a fifth of the improvement since the start. "
    "It is enough, too, that every block is over twice the first 2 losses. Those must be within 25% of each other, and "
    "at most 1% of the later losses may come back as near to them. "
    "It is a note if the loss has twice recovered from a rise half as large, has recovered halfway, or follows a "
    "learning-rate restart. In a log of any length, it is enough that the last loss (the last 3 in watch) is over 100 "
    "and over 100 times the first. A loss that fell by a quarter also counts if it ends at over 3 times the first. For "
    "two such rows it must be 1 above the first or 10 times it. For one it must be 1 above, and from 12 rows on also "
    "10 times it. A log of up to 30 rows, with at least 4 epochs or 8 rows of steps, also counts if its loss only "
    "fell and then only rose, by half, and lost 80% of its improvement. If its last two are over twice the first and "
    "1 above it, 3 epochs or 5 rows are enough. Policy and adversarial losses are not judged.",
    false_alarms="A curriculum, a loss term that is phased in, or a later stage with another objective; "
    "self-distillation, whose target moves.",
    live="once",
)
def loss_climb(context: Context) -> Iterator[Defect]:
    is_young = context.is_live and context.run.step_unit != "epoch"
    run, loss = context.run, context.falling_loss(2)
    fewest = _FEWEST_LIVE_CLIMB_ROWS if is_young else _FEWEST_CLIMB_ROWS
    if loss.rows.size >= fewest and (found := climb(loss)):
        onset, best, now = found
        place = place_from(run, loss.rows, onset, now, "train_loss")
        levels = f"from {number(best, 3)} to {number(now, 3)}"
        message = f"loss climbed {levels}, beginning at {run.step_unit} {place.step:,}"
        is_ruined = now - best > max(abs(best), (loss.start - best) / 2)
        yield replace(
            single(place, message, "train_loss"),
            is_mild=_is_a_swing(loss, onset, best, now),
            may_pass=_may_be_a_new_term(loss, best) or _may_be_another_launch(run, loss, onset, now - best),
            headline=sentence(message),
            bad_from_step=place.step if is_ruined else None,
        )
    elif row := blow_up(loss, context.is_live) or (not is_young and leap_after_a_fall(loss, loss.rows.size < fewest)):
        yield _ends_high(run, loss, row, "blew up", loss.values[row - 1])
    elif not is_young and (row := smooth_climb(loss, _FEWEST_SMOOTH_ROWS.get(run.step_unit, fewest))):
        yield _ends_high(run, loss, row, "climbed", loss.values.min())
    elif loss.rows.size < fewest:
        raise Skipped(f"needs train_loss on {fewest} rows")


@rule(
    "loss-runaway",
    finds="A supervised loss that falls far below 0, and ever faster.",
    why="The loss has no lower bound, so the weights grow without limit and learn nothing of use.",
    hint="Check that the labels of a binary cross-entropy lie between 0 and 1, and the sign of each term of the loss.",
    method="After 5 rows (50 in watch, unless they are epochs), the last loss is under -100 and 10 times the size of "
    "the first. It fell in each third of the log, and by 5% more in the last than in either other.",
    false_alarms="The log-likelihood of a density model, while the learning rate warms up.",
    live="once",
)
def loss_runaway(context: Context) -> Iterator[Defect]:
    is_young = context.is_live and context.run.step_unit != "epoch"
    run, loss = context.run, context.falling_loss(_FEWEST_LIVE_CLIMB_ROWS if is_young else _FEWEST_RUNAWAY_ROWS)
    first, last = loss.values[[0, -1]]
    if last > min(_FAR_BELOW_ZERO, -_RUNAWAY_FACTOR * abs(first)):
        return
    levels = loss.levels if len(loss.levels) >= _FEWEST_CLIMB_ROWS else loss.values
    falls = -np.diff(np.interp(np.linspace(0, 1, 4), np.linspace(0, 1, len(levels)), levels))
    if (falls > 0).all() and (falls[-1] > _FASTER * falls[:-1]).all():
        place = place_from(run, loss.rows, int(np.argmax(loss.values < 0)), float(last), "train_loss")
        message = f"loss runs away below 0, from {number(first, 3)} to {number(last, 3)}, and falls ever faster"
        yield replace(single(place, message, "train_loss"), headline=sentence(message))


def _score_that_held(run: Run, best_step: int) -> str | None:
    """Give the key of the run's score, if it is no worse at the end than it was at the best loss."""
    series = run.series[SCORE]
    steps, scores = series.by_step()
    then, since = scores[steps <= best_step], scores[steps > best_step]
    if not len(then) or not len(since):
        return None
    worsening = then[-1] - since[-3:].mean() if series.higher_is_better else since[-3:].mean() - then[-1]
    return series.label if worsening <= _HELD_SCORE_SHARE * abs(then[-1]) else None


def _has_risen(losses: Array, best: int) -> bool:
    """Tell whether the loss rose from its best. From 8 evaluations on, the rise must also exceed their noise."""
    if losses[-2:].min() - losses[best] < _OVERFIT_NOTE * abs(losses[best]):
        return False
    if len(losses) < 8:
        return True
    since = losses[max(0, best - 2) :]  # so that one lucky evaluation sets no level
    noise = median(np.abs(np.diff(since, 2))) / 1.65  # of second differences, which a steady rise does not add to
    return median(losses[-3:]) - median(since[:5]) > _OVERFIT_SIGMAS * noise


@rule(
    "overfit",
    finds="A validation loss that clearly rises while the training loss falls. The reported step has the best "
    "validation loss.",
    why="The model is memorising its training data, so the last checkpoint is not the best.",
    hint="Keep the checkpoint of the best step. Stop there next time, or add data or regularisation.",
    method="It needs two evaluations after the best one (three in watch). The last two must be above the best by 5% "
    "and by 3 standard deviations of their noise, and the training loss must have fallen since. It is a note if the "
    "rise is under 20%, or while the run's score, such as accuracy, is within 1% of what it was at the best step.",
    false_alarms="A classifier that grows more confident and no less accurate, where the log has no accuracy; "
    "fine-tuning for samples that people prefer, which often keep improving after the best loss.",
    live="once",
)
def overfit(context: Context) -> Iterator[Defect]:
    run, rows = context.run, context.run.validation_loss.finite
    if rows.size < 3:
        raise Skipped("needs 3 validation losses")
    loss, losses = context.falling_loss(3), rows["val_loss"]
    best = int(losses.argmin())
    if rows.size - 1 - best < (3 if context.is_live else 2) or not _has_risen(losses, best):
        return
    best_step = int(rows["step"][best])
    then, now = loss.level_at(best_step), loss.level_at(int(rows["step"][-1]))
    if now < then:
        message = (
            f"validation loss rose from {number(losses[best])} at {run.step_unit} {best_step:,} to "
            f"{number(losses[-1])}, while training loss fell from {number(then, 3)} to {number(now, 3)}"
        )
        if score := _score_that_held(run, best_step):
            message += f"; {score} has held"
        place = place_from(run, rows, best, float(losses[best]), "val_loss")
        yield replace(
            single(place, message, "val_loss"),
            is_mild=bool(score) or losses[-2:].min() - losses[best] < _OVERFIT_WARNING * abs(losses[best]),
            headline=f"It overfits: validation loss was best at {run.step_unit} {best_step:,}, "
            f"{plural(rows.size - 1 - best, 'evaluation')} before the last.",
        )
