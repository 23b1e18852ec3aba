"""Rules about a run's score, and about evaluations that no longer tell anything."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from runlog.metrics.quantiles import block_medians, median
from runlog.model.text import sentence
from runlog.model.units import number, plural
from runlog.records.keys import is_a_reward
from runlog.records.markers import Array
from runlog.rules.defect import Defect, place_from, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.loss_curve import noise_of, resolution_of
from runlog.timeline.columns import SCORE
from runlog.timeline.evaluations import EvaluationSeries
from runlog.timeline.rows import starts_of_runs
from runlog.timeline.run import Run

_BLOCKS, _REWARD_BLOCK_ROWS, _LONGEST_BLOCK_ROWS = 30, 5, 100
_LOST_SHARE, _COLLAPSE_SIGMAS = 0.5, 4
_LEAST_FALL, _LEAST_RISE = 0.25, 0.5  # of the best value, for a score and for an error
_MEDIAN_ERROR = 1.25  # the standard error of a median, over that of a mean
_FEWEST_FOR_NOISE = 6  # with fewer values, their differences are the learning itself

_FEWEST_ZEROS, _PATIENT_ZEROS = 3, 10
_REWARDS_AN_EVALUATION = 10  # a sparse reward is 0 for many episodes before the first success

_FEWEST_FROZEN_LOSSES, _FEWEST_FROZEN_SCORES = 3, 5
_LONGEST_HOLDS = 3
_MOVE_GRAINS, _LOSS_GRAINS = 20, 1000
_LARGEST_SMALL_SET = 1000
_LEAST_MOVE = 0.01


def _is_reward(series: EvaluationSeries) -> bool:
    return bool(series.sources) and is_a_reward(series.label)


def _score_of(context: Context, fewest: int) -> EvaluationSeries:
    series = context.run.series[SCORE]
    if not series.sources:
        raise Skipped("no score in the log")
    if series.finite.size < fewest:
        raise Skipped(f"needs {fewest} values of {series.label}")
    return series


def _noise_in(values: Array) -> float:
    """Estimate the noise about the trend, since a steady gain is no noise."""
    if len(values) < _FEWEST_FOR_NOISE:
        return 0
    return noise_of(values - median(np.diff(values)) * np.arange(len(values)))


def _reward_noise(values: Array) -> float:
    """Estimate noise from every change but the largest. A median would miss that of wins and losses, or of a few."""
    changes = np.sort(np.abs(np.diff(values)))[:-1]
    return _MEDIAN_ERROR * float(np.sqrt(np.mean(changes**2) / 2))


def _collapse(series: EvaluationSeries, blocks_down: int) -> tuple[int, float, float, bool] | None:
    """Find a lasting fall: the row of its onset, the best level, the level now, and whether such falls are a habit."""
    sign = 1 if series.higher_is_better else -1
    values = sign * series.finite[SCORE]
    fewest_rows = min(_REWARD_BLOCK_ROWS, len(values) // 6) if _is_reward(series) else 1
    rows = max(1, fewest_rows, min(len(values) // _BLOCKS, _LONGEST_BLOCK_ROWS))
    levels = block_medians(values, rows)
    earlier, now = levels[:-blocks_down], float(levels[-blocks_down:].max())
    # Among many levels, the lower of two neighbours, so that one lucky value sets no record.
    held = np.minimum(earlier[1:], earlier[:-1]) if len(earlier) >= _FEWEST_FOR_NOISE else earlier
    best = float(held.max())
    fall, gain = best - now, best - float(levels[: held.argmax() + 1].min())
    least = (_LEAST_FALL if series.higher_is_better else _LEAST_RISE) * abs(best)
    if fall <= max(least, _LOST_SHARE * gain):
        return None
    is_up = levels > best - fall / 2
    block = int(np.flatnonzero(is_up)[-1])
    first = len(values) % rows + block * rows
    noise = max(_noise_in(values[: first + rows][-_BLOCKS * rows :]), _noise_in(values[first + rows :]))
    if _is_reward(series):
        noise = max(noise, _reward_noise(values[max(0, first - _BLOCKS * rows) :]))
    if fall <= _COLLAPSE_SIGMAS * noise / rows**0.5:
        return None
    was_up = values[first : first + 2 * rows] > best - fall / 2
    onset = first + 1 + int(np.cumsum(np.where(was_up, 1, -1)).argmax())
    comebacks = np.count_nonzero(is_up[1:] & ~is_up[:-1] & np.maximum.accumulate(is_up)[:-1])
    return onset, sign * best, sign * median(levels[-blocks_down:]), bool(comebacks >= 2)


@rule(
    "score-collapse",
    finds="A score or reward that lost much of what it had gained, and stayed down. The reported step is where the "
    "drop began.",
    why="The last checkpoint is far worse than an earlier one, and the loss need not show it.",
    hint="Keep a checkpoint from before the drop. Resume from it with a lower learning rate, or in reinforcement "
    "learning with a stronger KL penalty.",
    method="A long curve is judged by the medians of blocks of values, and a reward by blocks of 5 or more once it "
    "has 30. The last two (three in watch) must have lost half of the gain, be 25% under the best (50% over it, for "
    "an error), and be 4 standard errors from it. It is a note if the score has twice recovered from a drop half as "
    "large, or if only the last value of a score is down.",
    false_alarms="A curriculum that moves on to harder tasks; self-play; a change of validation set; pruning.",
    live="once",
)
def score_collapse(context: Context) -> Iterator[Defect]:
    run, blocks_down = context.run, 3 if context.is_live else 2
    series = _score_of(context, blocks_down + 2)
    if found := _collapse(series, blocks_down):
        onset, best, now, is_a_habit = found
        place = place_from(run, series.finite, onset, now)
        change = f"{'fell' if series.higher_is_better else 'rose'} from {number(best, 3)} to {number(now, 3)}"
        what = f"{series.label} {change}, beginning at {run.step_unit} {place.step:,}"
        yield replace(single(place, what, series.label), is_mild=is_a_habit, headline=f"The score collapsed: {what}.")
    elif not (context.is_live or _is_reward(series)) and (found := _collapse(series, blocks_down=1)):
        onset, best, now, _ = found
        what = f"{series.label} ends at {number(now, 3)}, after {number(best, 3)}; it is too early to say if that lasts"
        yield replace(single(place_from(run, series.finite, onset, now), what, series.label), is_mild=True)


@rule(
    "zero-score",
    finds="A score of 0 at every evaluation, where higher is better.",
    why="Even guesses seldom score 0, so the labels, the decoding or the reward function are most likely broken.",
    hint="Check that the validation labels are found and match the classes, and look at a few predictions.",
    method="Exactly 0 at 3 evaluations or more, and at 10 in watch. With fewer than 10 it is a note if the run has "
    "steps left. A reward needs ten times as many values.",
    false_alarms="A hard task early in its training; a reward that is very sparse.",
    live="once",
)
def zero_score(context: Context) -> Iterator[Defect]:
    run = context.run
    scale = _REWARDS_AN_EVALUATION if _is_reward(run.series[SCORE]) else 1
    series = _score_of(context, scale * (_PATIENT_ZEROS if context.is_live else _FEWEST_ZEROS))
    rows = series.finite
    if series.higher_is_better and not rows[SCORE].any():
        what = f"{series.label} is 0 all {rows.size:,} times that it was measured"
        yield replace(
            single(place_from(run, rows, 0, 0.0), what, series.label),
            is_mild=run.stops_short and rows.size < scale * _PATIENT_ZEROS,
            headline=f"It never scored: {what}.",
        )


def _grain_of(series: EvaluationSeries, values: Array) -> float:
    """Estimate the least change that would show: the last digit, or for a score one sample of a small set."""
    last_digit = resolution_of(values[-20:], most_digits=8)
    if series.name != SCORE:
        return last_digit
    whole = 100 if values.max() > 1 else 1
    share, tolerance = float(values[-1]) / whole, max(last_digit / whole / 2, 1e-7)
    fractions = (Fraction(share).limit_denominator(size) for size in (10, 30, 100, 300, _LARGEST_SMALL_SET))
    return next((whole / each.denominator for each in fractions if abs(each - share) <= tolerance), last_digit)


def _frozen_from(context: Context, series: EvaluationSeries) -> int | None:
    """Find the first of the equal values at the end, unless rounding or repeating explains them."""
    values, is_score = series.finite.get(series.name), series.name == SCORE
    fewest = _FEWEST_FROZEN_SCORES if is_score else _FEWEST_FROZEN_LOSSES
    if len(values) < fewest or values[-1] != values[-2] or _is_reward(series):
        return None
    is_perfect = is_score and series.higher_is_better and values[-1] == (100 if values.max() > 1 else 1)
    starts = np.flatnonzero(starts_of_runs(values))
    first, longest_hold = int(starts[-1]), int(np.diff(starts).max(initial=0))
    if values[-1] == 0 or is_perfect or len(values) - first < max(fewest, _LONGEST_HOLDS * longest_hold):
        return None
    # A value on every step's row may be one evaluation's, repeated until the next.
    if context.run.step_unit != "epoch" and len(values) > context.loss.rows.size / 2 and len(starts) < 4:
        return None
    if not first:
        return first if is_score or abs(values[0]) >= _LOSS_GRAINS * _grain_of(series, values) else None
    moves = np.abs(np.diff(values[starts[-3:]]))
    return first if moves.min() >= _MOVE_GRAINS * _grain_of(series, values) else None


def _has_training_moved(context: Context, steps: Array) -> bool:
    loss = context.loss
    then, now = loss.level_at(int(steps[0])), loss.level_at(int(steps[-1]))
    return abs(then - now) > max(_LEAST_MOVE * abs(then), 3 * noise_of(loss.sampled) / loss.block_rows**0.5)


def _validation_loss_fell(run: Run, step: int) -> bool:
    rows = run.validation_loss.finite
    losses = rows.get("val_loss")[rows.get("step") >= step]
    return len(losses) > 1 and bool(losses.min() < losses[0] - _LEAST_MOVE * abs(losses[0]))


@rule(
    "frozen-eval",
    finds="A validation loss or score that stays the same to the last digit while the training loss moves.",
    why="The evaluation does not see the new weights, or the model gives every input the same answer. Early stopping "
    "and the choice of the best checkpoint then do not work.",
    hint="Check that the model that is evaluated is the one that trains (a copy, an EMA, a cached result), and look "
    "at a few predictions.",
    method="The last 3 validation losses or 5 scores must be equal, for 3 times as long as any earlier stretch. The "
    "two changes before that must each be 20 times the last printed digit, or 20 samples of a small validation set. A "
    "loss that never changed must be printed with 4 digits. The training loss has moved by 1%, beyond noise. A "
    "reward, a perfect result, a 0, and a score beside a validation loss that falls do not count.",
    false_alarms="A score on a small validation set that was as good as it gets from the first evaluation on.",
    live="once",
)
def frozen_eval(context: Context) -> Iterator[Defect]:
    run = context.run
    if not any(series.finite.size for series in run.series.values()):
        raise Skipped("no validation loss or score in the log")
    if context.loss.rows.size < 3:
        raise Skipped("needs train_loss on 3 rows")
    for series in run.series.values():
        if (first := _frozen_from(context, series)) is None:
            continue
        steps, value = series.finite["step"][first:], float(series.finite[series.name][-1])
        if _has_training_moved(context, steps) and not _validation_loss_fell(run, int(steps[0])):
            what = (
                f"{series.label} has been exactly {number(value, 6)} since {run.step_unit} {steps[0]:,}, "
                f"for {plural(len(steps), 'evaluation')}, while the training loss moved"
            )
            defect = single(place_from(run, series.finite, first, value), what, run.key_of(series.name))
            yield replace(defect, headline=sentence(f"the evaluation is frozen: {what}"))
            return
