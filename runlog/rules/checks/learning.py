"""Rules about where the loss is going over the whole run."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.metrics.quantiles import crossing, median
from runlog.model.text import sentence
from runlog.model.units import number, plural
from runlog.records.markers import Array
from runlog.rules.defect import Defect, place_from, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.loss_curve import LossCurve, noise_of, resolution_of
from runlog.timeline.columns import SCORE
from runlog.timeline.gaps import epoch_starts
from runlog.timeline.run import Run

_FEWEST_CLIMB_ROWS, _FEWEST_LIVE_CLIMB_ROWS = 12, 50
_CLIMB, _CLIMB_UNDONE_SHARE, _CLIMB_SIGMAS = 0.25, 0.2, 5
_LONGEST_TAIL_ROWS = 250
_BLOWN_UP = 100  # times the first loss, or times 1 where that is less
_LASTING_BLOW_UP_ROWS = 3  # where it may yet come back, or has done so before

_FEWEST_FLAT_ROWS, _FEWEST_FLAT_EPOCHS, _FEWEST_GUESSING_EPOCHS = 20, 10, 3
_FEWEST_FLAT_STEPS, _FEWEST_LIVE_FLAT_STEPS = 200, 1000
_LONGEST_WARMUP_STEPS = 2000
_LEAST_SLOW_FALL, _LEAST_FALL, _HIDDEN_FALL = 0.001, 0.01, 0.05
_EARLY_SHARE = 0.05
_QUICK_SHARE = 0.03
_CLASS_COUNTS = (*range(2, 11), 100, 1000)
_AT_CHANCE, _AROUND_CHANCE = 0.0015, 0.0075  # so narrow that a converged loss seldom falls there by luck
_BETTER_THAN_CHANCE, _UNTRAINED = 0.03, 1.5  # a share of the loss of a guess, and a multiple of it

_OVERFIT_NOTE, _OVERFIT_WARNING, _OVERFIT_SIGMAS = 0.05, 0.2, 3
_HELD_SCORE_SHARE = 0.01


def _falling_loss(context: Context, fewest_rows: int) -> LossCurve:
    context.needs("train_loss")
    loss = context.loss
    if loss.rows.size < fewest_rows:
        raise Skipped(f"needs train_loss on {fewest_rows} rows")
    if not loss.should_fall:
        raise Skipped(f"the level of a {loss.kind} loss says nothing")
    return loss


def _climb(loss: LossCurve) -> tuple[int, float, float] | None:
    """Find a lasting climb: the row of its onset, the best level before it, and the level now."""
    levels, tail_rows = loss.levels, min(loss.block_rows * loss.stride, _LONGEST_TAIL_ROWS)
    now = median(loss.values[-tail_rows:])
    if now - levels.min() < _CLIMB * abs(levels.min()):
        return None
    # The higher of two neighbours, so that one lucky block sets no record.
    pairs = np.maximum(np.append(loss.start, levels[:-1]), levels)
    best = float(pairs.min())
    rise = min(now, median(loss.values[-2 * tail_rows : -tail_rows])) - best
    near_best = loss.sampled[: loss.first_row_of(int(pairs.argmin()) + 1) // loss.stride][-4 * loss.block_rows :]
    noise = (noise_of(near_best) + noise_of(loss.values[-4 * tail_rows :])) / 2
    sigma = noise / min(loss.block_rows, tail_rows) ** 0.5
    if rise <= max(_CLIMB * abs(best), _CLIMB_UNDONE_SHARE * (loss.start - best), _CLIMB_SIGMAS * sigma):
        return None
    edge = best + max(2 * min(sigma, noise_of(near_best)), 0.05 * rise)
    block = int(np.flatnonzero(levels <= edge)[-1])
    first = loss.first_row_of(block)
    near = loss.values[first : loss.first_row_of(block + 3)]
    return first + crossing(near, edge), best, now


def _blow_up(context: Context, loss: LossCurve) -> int | None:
    """Find the row from which the loss has been far beyond anything that an untrained model gives."""
    is_sound = loss.values <= _BLOWN_UP * max(abs(loss.values[0]), 1)
    onset = len(is_sound) - int(is_sound[::-1].argmax())
    has_come_back = not is_sound[:onset].all()
    fewest = _LASTING_BLOW_UP_ROWS if context.is_live or has_come_back else 1
    return onset if loss.rows.size - onset >= fewest else None


def _is_a_swing(loss: LossCurve, onset: int, best: float, now: float) -> bool:
    """Tell whether it has twice come back from half as far, is halfway back, or follows a learning-rate restart."""
    before, rise = loss.levels[: onset // (loss.block_rows * loss.stride)], now - best
    is_up = before - np.minimum.accumulate(before) > rise / 2
    is_returning = loss.levels[max(0, len(before) - 1) :].max() - best > 2 * rise
    is_habit = np.count_nonzero(is_up[:-1] & ~is_up[1:]) >= 2
    return bool(is_habit or (now < loss.start and (is_returning or loss.is_restarted_at(onset))))


def _may_be_another_launch(run: Run, loss: LossCurve, onset: int, rise: float) -> bool:
    """Tell a leap in a log without a counter, where nothing else would show that another training began."""
    return run.step_unit == "row" and bool(np.diff(loss.values[max(0, onset - 1) :]).max(initial=0) > rise / 2)


@rule(
    "loss-climb",
    finds="A training loss that rose well above its best and stayed there. The reported step is where the rise began.",
    why="Training is diverging, and every checkpoint since the rise began is worse than the ones before.",
    hint="Resume from before the rise with a lower learning rate, and check what data came in there.",
    method="The log (12 rows or more, 50 in watch) is split into up to 50 blocks. The medians of the last two must be "
    "25% and 5 standard errors above the best level, and must have lost a fifth of the improvement since the start. "
    "It is a note if the loss has twice recovered from a rise half as large, has recovered halfway, or follows a "
    "learning-rate restart. In a log of any length, it is enough that the last loss (the last 3 in watch) is over 100 "
    "and over 100 times the first. Policy and adversarial losses are not judged.",
    false_alarms="A curriculum, a loss term that is phased in, or a later stage with another objective; "
    "self-distillation, whose target moves.",
    live="once",
)
def loss_climb(context: Context) -> Iterator[Defect]:
    is_young = context.is_live and context.run.step_unit != "epoch"
    run, loss = context.run, _falling_loss(context, 2)
    fewest = _FEWEST_LIVE_CLIMB_ROWS if is_young else _FEWEST_CLIMB_ROWS
    if loss.rows.size >= fewest and (found := _climb(loss)):
        onset, best, now = found
        place = place_from(run, loss.rows, onset, now, "train_loss")
        levels = f"from {number(best, 3)} to {number(now, 3)}"
        message = f"loss climbed {levels}, beginning at {run.step_unit} {place.step:,}"
        is_ruined = now - best > max(abs(best), (loss.start - best) / 2)
        yield replace(
            single(place, message, "train_loss"),
            is_mild=_is_a_swing(loss, onset, best, now),
            may_pass=_may_be_another_launch(run, loss, onset, now - best),
            headline=sentence(message),
            bad_from_step=place.step if is_ruined else None,
        )
    elif row := _blow_up(context, loss):
        place = place_from(run, loss.rows, row, float(loss.values[-1]), "train_loss")
        levels = f"from {number(loss.values[row - 1], 3)} to {number(place.value, 3)}"
        message = f"loss blew up {levels}, beginning at {run.step_unit} {place.step:,}"
        yield replace(single(place, message, "train_loss"), may_pass=True, headline=sentence(message))
    elif loss.rows.size < fewest:
        raise Skipped(f"needs train_loss on {fewest} rows")


def _falls_of(loss: LossCurve) -> list[tuple[float, float]]:
    """Measure the fall from the first 1, 3, tenth and third of the rows, each with its standard error, as shares."""
    values, third = loss.sampled, len(loss.sampled) // 3
    middle, last, later = values[third:-third].mean(), values[-third:].mean(), values[third:]
    level, sigma = min(middle, last), (later - np.arange(len(later)) * 2 * (last - middle) / len(later)).std()
    return [
        (float((values[:rows].mean() - level) / abs(level)), float(sigma / abs(level) * (1 / rows + 1 / third) ** 0.5))
        for rows in (1, 3, max(1, len(values) // 10), third)
    ]


def has_fallen(loss: LossCurve) -> bool:
    return any(fall > max(_LEAST_FALL, 3 * error) for fall, error in _falls_of(loss))


def _has_validation_fallen(run: Run) -> bool:
    losses = run.validation_loss.finite.get("val_loss")
    noise = noise_of(losses) if len(losses) > 4 else 0
    return len(losses) > 1 and bool(losses[0] - losses[-1] > max(_LEAST_FALL * abs(losses[0]), 2 * noise))


def _check_it_has_had_time(context: Context, loss: LossCurve) -> None:
    run, steps = context.run, loss.rows["step"]
    if run.surviving["step"][0] > (run.cadence or 1):
        raise Skipped("the log does not begin at the run's start")
    fewest = _FEWEST_LIVE_FLAT_STEPS if context.is_live else _FEWEST_FLAT_STEPS
    if run.step_unit != "epoch" and steps[-1] < fewest:
        raise Skipped(f"needs {fewest:,} steps")
    rates = loss.rows["lr"] if "lr" in loss.rows and steps[-1] < _LONGEST_WARMUP_STEPS else None
    if rates is not None and rates[-1] > 1.5 * rates[len(rates) // 2] > 0:
        raise Skipped("the learning rate is still warming up")


def _at_chance(run: Run, loss: LossCurve) -> tuple[int, int] | None:
    """Find the number of classes for which the later half of the loss is a guess's, and the row where that began."""
    late = loss.sampled[len(loss.sampled) // 2 :]
    level = median(late)
    classes = next((count for count in _CLASS_COUNTS if abs(level / math.log(count) - 1) < _AT_CHANCE), None)
    if classes is None or np.mean(np.abs(late / level - 1) < _AROUND_CHANCE) < 0.8:
        return None
    if resolution_of(late) > 2 * _AT_CHANCE * level or median(late[-3:]) < level * (1 - _AROUND_CHANCE):
        return None  # too few digits to tell, or it has just begun to learn
    still_falls = median(late[: len(late) // 2]) - median(late[len(late) // 2 :]) > _AT_CHANCE * level
    onset = crossing(np.append(0, np.abs(loss.values / level - 1) < _AROUND_CHANCE), 0.5) - 1
    evaluations = run.validation_loss.finite
    held_out = evaluations.get("val_loss")[evaluations.get("step") >= loss.rows["step"][onset]][-1:]
    return None if still_falls or (held_out < (1 - _BETTER_THAN_CHANCE) * level).any() else (classes, onset)


def _has_only_guessed(context: Context) -> bool:
    """Tell a few epochs, of a run that is over, whose loss was a guess's from the first."""
    run, loss = context.run, context.loss
    is_brief = run.step_unit == "epoch" and _FEWEST_GUESSING_EPOCHS <= loss.rows.size < _FEWEST_FLAT_EPOCHS
    if not is_brief or run.status != "finished" or not loss.should_fall:
        return False
    return (guessing := _at_chance(run, loss)) is not None and guessing[1] <= 1


def _stays_near(run: Run, loss: LossCurve, onset: int, is_unsure: bool, meaning: str = "") -> Defect:
    first, last = int(loss.rows["step"][onset]), int(loss.rows["step"][-1])
    level = median(loss.values[onset :: loss.stride])
    is_early = last < _EARLY_SHARE * (run.total_steps or 0)
    message = f"loss has stayed near {number(level, 3)} from {run.step_unit} {first:,} to {last:,}{meaning}"
    place = place_from(run, loss.rows, onset, level, "train_loss")
    return replace(single(place, message, "train_loss"), is_mild=is_early or is_unsure, headline=sentence(message))


@rule(
    "no-learning",
    finds="A supervised loss that has not fallen since the run's first step, or that has settled at a guess's.",
    why="The weights are not being updated, or the labels say nothing about the inputs. The GPU time is wasted.",
    hint="Check the learning rate, that the optimizer holds the trainable parameters, and the labels. "
    "Then try to overfit one batch.",
    method="After 200 steps (1,000 in watch) and 20 rows, or 10 epochs, neither the training loss nor the validation "
    "loss is 1% below its start, beyond noise. While the learning rate is still warming up, the rule waits, up to "
    "step 2,000. It is a note where noise could hide a fall of 5%, where a fall of 0.1% is real, or before 5% of the "
    "total steps. A guess among K classes has the loss ln K: the later half of the losses must have its median within "
    "0.15% of that, for K up to 10, 100 or 1,000, and four in five within 0.75%, with no further fall. That counts "
    "even after an earlier fall, but is a note if that began above 1.5 ln K and took over 3% of the rows. "
    "A finished run needs only 3 epochs for that, if its second is already there. Only supervised losses are judged.",
    false_alarms="A converged model that continues training with a new step counter; a policy or adversarial loss "
    "that the log's keys do not identify as one.",
    live="once",
)
def no_learning(context: Context) -> Iterator[Defect]:
    run = context.run
    has_epochs = run.step_unit == "epoch" or np.count_nonzero(epoch_starts(run.surviving)) + 1 >= _FEWEST_FLAT_EPOCHS
    fewest = _FEWEST_FLAT_EPOCHS if has_epochs else _FEWEST_FLAT_ROWS
    loss = _falling_loss(context, _FEWEST_GUESSING_EPOCHS if _has_only_guessed(context) else fewest)
    if loss.kind == "preference":
        raise Skipped("a preference loss may hardly move")
    _check_it_has_had_time(context, loss)
    if guessing := _at_chance(run, loss):
        classes, onset = guessing
        # A classifier begins near a guess or soon drops to one. A long descent from far above may end there by luck.
        is_unsure = loss.values[0] > _UNTRAINED * math.log(classes) and onset > 1 + _QUICK_SHARE * len(loss.values)
        defect = _stays_near(run, loss, onset, is_unsure, f", the loss of a guess among {classes:,} classes")
        yield replace(defect, may_pass=has_fallen(loss))  # a regression may have converged there
        return
    is_plainly_lower = loss.levels[-3:].max() < loss.start - 0.2 * abs(loss.start)  # a quick way out for most runs
    if is_plainly_lower or has_fallen(loss) or not np.ptp(loss.sampled) or _has_validation_fallen(run):
        return
    if _climb(loss) or _blow_up(context, loss):
        return
    (whole_fall, _), _, (fall, error), (slow_fall, slow_error) = _falls_of(loss)
    if fall < _HIDDEN_FALL:
        falls_slowly = slow_fall > 4 * slow_error and max(whole_fall, slow_fall) > _LEAST_SLOW_FALL
        yield _stays_near(run, loss, 0, falls_slowly or fall + 2 * error > _HIDDEN_FALL or bool(run.trainings))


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
    loss, losses = _falling_loss(context, 3), rows["val_loss"]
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
