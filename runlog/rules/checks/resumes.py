"""The rule that a resumed run goes on from where it was."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from runlog.metrics.quantiles import median
from runlog.model.text import sentence
from runlog.model.units import number
from runlog.records.markers import Array
from runlog.rules.defect import Defect, place_of
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.loss_curve import noise_of, resolution_of
from runlog.timeline.attempts import survivors
from runlog.timeline.rows import Rows

_MOST_RESUMES = 50  # the latest are judged, since each takes a pass over the steps before it
_WINDOW_ROWS, _FEWEST_ROWS, _FEWEST_LIVE_ROWS = 20, 3, 10
_REPLAYED_LOSS_CHANGE, _LOSS_CHANGE, _SIGMAS = 0.05, 0.1, 5
_REPLAYED_RATE_FACTOR, _RATE_FACTOR = 1.25, 1.5
_HIGHER_HINT = (
    "Check that the checkpoint restores the optimizer's state and every weight, and that the data is the same."
)
_LOWER_HINT = (
    "The data loader may have restarted, on data that the model has already seen. Save and restore its position."
)
_RATE_HINT = "Unless you changed the rate, save and restore the scheduler's state, and keep its total steps."


@dataclass(frozen=True)
class _Resume:
    """One field around a resume."""

    before: Rows  # what led up to the checkpoint
    after: Rows  # the first rows of the new attempt
    first_time: Array  # the values of the steps that were done again, as they were in the earlier attempt
    second_time: Array


def _resume_at(steps: Rows, start: int, end: int, name: str) -> _Resume:
    earlier, later = steps.take(slice(start)), steps.take(slice(start, end))
    earlier = earlier.where(survivors(earlier["step"]) & np.isfinite(earlier[name]))
    after = later.where(np.isfinite(later[name])).take(slice(_WINDOW_ROWS))
    _, old, new = np.intersect1d(earlier["step"], after["step"], return_indices=True)
    return _Resume(earlier.where(earlier["step"] < steps["step"][start]), after, earlier[name][old], after[name][new])


def _loss_change(resume: _Resume) -> tuple[float, float] | None:
    """Return the loss's level before and after, if they differ by more than its noise and its trend."""
    before, after = resume.before["train_loss"], resume.after["train_loss"]
    recent = before[-len(after) :]
    then, now = median(recent), median(after)
    noise = max(noise_of(before[-2 * _WINDOW_ROWS :]), noise_of(after), resolution_of(recent))
    if len(resume.first_time) >= _FEWEST_ROWS:
        first, second = median(resume.first_time), median(resume.second_time)
        least = max(_REPLAYED_LOSS_CHANGE * abs(first), _SIGMAS * noise * (2 / len(resume.first_time)) ** 0.5)
        # Where the earlier attempt went bad after its checkpoint, it is the one that left the level.
        return (first, second) if abs(second - first) > least and abs(second - then) > abs(first - then) else None
    if len(before) < 2 * len(after):
        return None
    trend = abs(median(before[-2 * len(after) : -len(after)]) - then)
    least = max(_LOSS_CHANGE * abs(then), _SIGMAS * noise * (2 / len(after)) ** 0.5)
    if now > then:
        return (then, now) if now - then > least else None
    # A loss may drop by itself when the data comes round again, or when the learning rate is cut.
    is_new_epoch = np.floor(resume.after.get("epoch")[-1]) > np.floor(resume.before.get("epoch")[-len(recent)])
    is_rate_cut = _RATE_FACTOR * resume.after.get("lr")[-1] < resume.before.get("lr")[-len(recent)]
    return (then, now) if then - now > least + 2 * trend and not (is_new_epoch or is_rate_cut) else None


def _factors(one: Array, other: Array) -> Array:
    """Give the factor between each pair of rates, the greater over the lesser."""
    return np.where(one == other, 1, np.maximum(one, other) / np.minimum(one, other))


def _rate_change(resume: _Resume) -> tuple[float, float] | None:
    """Return the learning rate before and after, if the schedule does not explain the change."""
    before, after = resume.before["lr"], resume.after["lr"]
    if len(resume.first_time):
        first, second = resume.first_time[:_FEWEST_ROWS], resume.second_time[:_FEWEST_ROWS]
        # A scheduler that is one step out moves a warm-up's rates, and a cut, by one row.
        own_factor = _factors(first, np.append(before[-1], first[:-1]))
        is_apart = _factors(first, second) > _REPLAYED_RATE_FACTOR * own_factor
        return (float(first[0]), float(second[0])) if is_apart.mean() > 0.5 else None
    schedule = before[min(int(before.argmax()), len(before) - 2) :]  # without its warm-up, if that is over
    if _factors(before[-1:], after[:1])[0] <= _RATE_FACTOR * _factors(schedule[1:], schedule[:-1]).max():
        return None
    is_a_cut = after.max() <= after[0] < before[-1]  # as a schedule makes, and a warm-up does not
    return None if is_a_cut else (float(before[-1]), float(after[0]))


def _mismatches(context: Context, name: str) -> Iterator[Defect]:
    run, found = context.run, []
    starts = run.attempt_starts.tolist()
    fewest = _FEWEST_LIVE_ROWS if context.is_live and name == "train_loss" else _FEWEST_ROWS
    for start, end in list(zip(starts[1:], [*starts[2:], run.all_steps.size]))[-_MOST_RESUMES:]:
        resume = _resume_at(run.all_steps, start, end, name)
        if resume.before.size < _FEWEST_ROWS or resume.after.size < fewest:
            continue
        if change := _rate_change(resume) if name == "lr" else _loss_change(resume):
            found.append((place_of(run, resume.after, 0, 0, 1, change[1], name), *change))
    if not found:
        return

    def say(index: int) -> str:
        place, then, now = found[index]
        what = "the learning rate" if name == "lr" else "loss"
        return f"{what} went from {number(then, 3)} to {number(now, 3)} on the resume at {run.step_unit} {place.step:,}"

    _, then, now = found[0]
    hint = _RATE_HINT if name == "lr" else _HIGHER_HINT if now > then else _LOWER_HINT
    yield replace(Defect([place for place, *_ in found], say, name, hint), headline=sentence(say(0)))


@rule(
    "resume-mismatch",
    finds="A loss or learning rate that jumps when the run is resumed.",
    why="Part of the state was not restored: the optimizer's, the scheduler's or the loader's. The run is no longer "
    "the one that was planned.",
    hint="Save and restore the optimizer, the scheduler and the loader's position with the weights.",
    method="Up to 20 rows after a resume (3 or more, and 10 for the loss in watch) are compared with the same steps "
    "of the earlier attempt. The loss must differ by 5% and 5 standard errors, and the rate by a factor of 1.25. If "
    "no step was repeated, they are compared with the rows before: 10% beyond the loss's trend, and 1.5 times the "
    "schedule's largest change. A cut in the rate, and a drop in the loss at a cut or a new epoch, then do not count. "
    "Policy and adversarial losses are not judged.",
    false_alarms="A learning rate, batch size or data set that you changed on purpose; a loss that is logged as a "
    "running mean.",
    live="once",
)
def resume_mismatch(context: Context) -> Iterator[Defect]:
    names = context.needs("train_loss", "lr")
    if len(context.run.attempt_starts) < 2:
        raise Skipped("the run was not resumed")
    for name in names:
        if name == "lr" or context.loss.should_fall:
            yield from _mismatches(context, name)
