"""Rules about a run that learns nothing: its loss stays flat, or its results stay those of a guess."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.metrics.quantiles import crossing, median
from runlog.model.text import sentence
from runlog.model.units import number
from runlog.records.keys import says
from runlog.records.markers import Array
from runlog.rules.defect import Defect, place_from, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.loss_curve import LossCurve, noise_of, resolution_of
from runlog.rules.detectors.loss_trend import LEAST_FALL, blow_up, climb, falls_of, has_fallen
from runlog.timeline.columns import SCORE
from runlog.timeline.gaps import epoch_starts
from runlog.timeline.run import Run

_FEWEST_FLAT_ROWS, _FEWEST_FLAT_EPOCHS, _FEWEST_GUESSING_EPOCHS = 20, 10, 3
_FEWEST_FLAT_STEPS, _FEWEST_LIVE_FLAT_STEPS = 200, 1000
_LONGEST_WARMUP_STEPS = 2000
_LEAST_SLOW_FALL, _HIDDEN_FALL = 0.001, 0.05
_EARLY_SHARE = 0.05
_QUICK_SHARE = 0.03
_CLASS_COUNTS = (*range(2, 11), 100, 1000)
_AT_CHANCE, _AROUND_CHANCE = 0.0015, 0.0075  # so narrow that a converged loss seldom falls there by luck
_BETTER_THAN_CHANCE, _UNTRAINED = 0.03, 1.5  # a share of the loss of a guess, and a multiple of it

_FEWEST_GUESSED_SCORES = 5
_AROUND_A_GUESS = 2 / math.sqrt(1000)  # two standard errors of 1,000 samples, for each unit of one sample's spread
_LEAST_FIRST_LOSS, _MOST_EARLY_LOSS = 0.3, 1.2  # times the loss of a guess


def _has_validation_fallen(run: Run) -> bool:
    losses = run.validation_loss.finite.get("val_loss")
    noise = noise_of(losses) if len(losses) > 4 else 0
    return len(losses) > 1 and bool(losses[0] - losses[-1] > max(LEAST_FALL * abs(losses[0]), 2 * noise))


def _has_score_improved(run: Run) -> bool:
    series = run.series[SCORE]
    scores = series.finite.get(SCORE) * (1 if series.higher_is_better else -1)
    return len(scores) > 1 and bool(scores[-1] - scores[0] > LEAST_FALL * abs(scores[0]))


def _begins_late(run: Run) -> bool:
    return bool(run.surviving["step"][0] > (run.cadence or 1))


def _fewest_flat_rows(run: Run) -> int:
    has_epochs = run.step_unit == "epoch" or np.count_nonzero(epoch_starts(run.surviving)) + 1 >= _FEWEST_FLAT_EPOCHS
    return _FEWEST_FLAT_EPOCHS if has_epochs else _FEWEST_FLAT_ROWS


def _lack_of_learning(losses: Array) -> str | None:
    third = -(-len(losses) // 3)
    start = max(losses[: min(2, third)].max(), median(losses[:third]))  # the first may be only a partial sum
    if median(losses[-third:]) > start - LEAST_FALL * abs(start):
        return "the loss has not fallen"
    late = losses[len(losses) // 2 :]
    guesses = (each for each in map(math.log, _CLASS_COUNTS) if losses[0] < _UNTRAINED * each)
    is_a_guess = any(np.abs(late / each - 1).max() < _BETTER_THAN_CHANCE for each in guesses)
    is_level = len(late) >= _FEWEST_GUESSING_EPOCHS and not (np.diff(late) < 0).all()
    return "the loss is that of a guess" if is_a_guess and is_level else None


def doubt_of_a_short_log(run: Run) -> str | None:
    """Say what is amiss in a log that `no-learning` cannot judge yet, and in which no held-out result improves."""
    steps = run.surviving["step"]
    if len(steps) < 2 or "train_loss" not in run.surviving or _begins_late(run):
        return None
    has_enough_steps = run.step_unit == "epoch" or steps[-1] >= _FEWEST_FLAT_STEPS
    loss_count = np.count_nonzero(np.isfinite(run.surviving["train_loss"]))
    # The first test spares a long log the count of its epochs.
    if has_enough_steps and (loss_count >= _FEWEST_FLAT_ROWS or loss_count >= _fewest_flat_rows(run)):
        return None
    loss = LossCurve(run)
    if loss.rows.size < 2 or loss.kind != "supervised" or _has_validation_fallen(run) or _has_score_improved(run):
        return None
    return _lack_of_learning(loss.values)


def _check_it_has_had_time(context: Context, loss: LossCurve) -> None:
    run, steps = context.run, loss.rows["step"]
    if _begins_late(run):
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
    loss = context.falling_loss(_FEWEST_GUESSING_EPOCHS if _has_only_guessed(context) else _fewest_flat_rows(run))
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
    if climb(loss) or blow_up(loss, context.is_live):
        return
    (whole_fall, _), _, (fall, error), (slow_fall, slow_error) = falls_of(loss)
    if fall < _HIDDEN_FALL:
        falls_slowly = slow_fall > 4 * slow_error and max(whole_fall, slow_fall) > _LEAST_SLOW_FALL
        yield _stays_near(run, loss, 0, falls_slowly or fall + 2 * error > _HIDDEN_FALL or bool(run.trainings))


def _classes_guessed_among(scores: Array) -> int | None:
    """Find the number of classes for which all these accuracies are a guess's, with no gain over the run."""
    shares = scores / 100 if scores.max() > 1 else scores
    classes = min(_CLASS_COUNTS, key=lambda count: abs(1 / count - shares.mean()))
    chance, third = 1 / classes, len(shares) // 3
    reach = _AROUND_A_GUESS * math.sqrt(chance * (1 - chance))
    drift = max(abs(shares.mean() - chance), shares[-third:].mean() - shares[:third].mean())
    return classes if np.abs(shares - chance).max() <= reach and drift <= reach / 2 else None


@rule(
    "chance-score",
    finds="A held-out accuracy that has been that of a guess at every evaluation.",
    why="The model is of no use on new data, even if its training loss falls.",
    hint="Check that the held-out labels match their inputs and the training set's classes, and that both sets are "
    "prepared alike.",
    method="A guess among K classes is right once in K times, for K up to 10, 100 or 1,000. All of 5 evaluations or "
    "more must be within 2 standard errors of that, for a set of 1,000 samples, and their mean and their gain within "
    "one. The training loss must have been between 0.3 and 1.2 ln K early on, and no validation loss 3% under "
    "ln K. A score that never moves is left to frozen-eval. It is a note before 5% of the total steps.",
    false_alarms="A task with more classes, on which the accuracy is 1 in K from the first evaluation on; a model "
    "that generalizes only long after it has fitted its training set.",
    live="end",
)
def chance_score(context: Context) -> Iterator[Defect]:
    run, series = context.run, context.run.series[SCORE]
    is_an_accuracy = says(series.label, "accuracy") and not says(series.label, "lesser_score")
    if not is_an_accuracy or series.finite.size < _FEWEST_GUESSED_SCORES:
        raise Skipped(f"needs {_FEWEST_GUESSED_SCORES} held-out accuracies")
    loss, scores = context.falling_loss(_FEWEST_GUESSING_EPOCHS), series.finite[SCORE]
    _check_it_has_had_time(context, loss)
    if not np.ptp(scores) or (classes := _classes_guessed_among(scores)) is None:
        return
    early_loss = loss.level_at(int(series.finite["step"][1])) / math.log(classes)
    has_so_many_classes = early_loss < _MOST_EARLY_LOSS and loss.values[0] / math.log(classes) > _LEAST_FIRST_LOSS
    has_learnt = (run.validation_loss.best or math.inf) < (1 - _BETTER_THAN_CHANCE) * math.log(classes)
    if has_so_many_classes and not has_learnt:
        level = median(scores)
        what = f"{series.label} has stayed near {number(level, 3)} in all {len(scores):,} evaluations"
        yield replace(
            single(
                place_from(run, series.finite, 0, level),
                f"{what}, like a guess among {classes:,} classes",
                series.label,
            ),
            is_mild=series.finite["step"][-1] < _EARLY_SHARE * (run.total_steps or 0),
            headline=f"It scores no better than a guess: {what}.",
        )
