"""Finds the checkpoint to ship: the one that the trainer calls its best, or else the one that evaluated best."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runlog.metrics.save_order import epoch_lag
from runlog.model.shards import Checkpoint
from runlog.timeline.columns import SCORE
from runlog.timeline.evaluations import EvaluationSeries
from runlog.timeline.run import Run

_NAMED_BEST = re.compile(r"(?<![a-z])best(?![a-z])", re.IGNORECASE)


class BestSave(NamedTuple):
    save: Checkpoint
    series: EvaluationSeries
    value: float | None  # of the evaluation that was made of it
    is_trainers_choice: bool


def _epoch_offset(run: Run, saves: Sequence[Checkpoint], logged: Sequence[float]) -> int | None:
    """Find what to add to a save's epoch to get the log's, or None if one of them may count from 0 and one from 1."""
    named = [each.epoch for each in saves if each.epoch is not None]
    if not named or not logged:
        return None
    if epoch_lag(run, saves):
        return 1 if min(named) == 0 else None
    return -1 if min(logged) == 0 < min(named) and max(named) == max(logged) + 1 else 0


def _at_ends_of_epochs(run: Run, by_step: dict[int, float]) -> dict[int, float]:
    """Give the evaluations by epoch. Only one that no step of the same epoch follows is of the epoch's save."""
    if run.step_unit == "epoch":
        return by_step
    rows = run.surviving.where(np.isfinite(run.surviving.get("epoch")))
    epochs, steps = rows.get("epoch"), rows["step"].astype(float)
    if (epochs % 1).any():
        return {}
    ends = np.flatnonzero(np.diff(epochs, append=math.inf) > 0)
    evaluated = np.array(list(by_step), float)
    places = np.searchsorted(steps, evaluated, side="right") - 1
    is_at_an_end = np.isin(places, ends)
    return {int(epochs[at]): by_step[int(step)] for at, step in zip(places[is_at_an_end], evaluated[is_at_an_end])}


def _step_offset(run: Run, saves: Sequence[Checkpoint], by_step: dict[int, float]) -> int:
    """Return -1 where a save counts the steps done and the log numbers them from 0, as Lightning does."""
    counts_from_zero = 0 in run.all_steps["step"][:1] or all(each.name.endswith(".ckpt") for each in saves)
    is_one_ahead = all(each.step not in by_step and each.step - 1 in by_step for each in saves if each.step)
    return -1 if counts_from_zero and is_one_ahead else 0


def _values(run: Run, series: EvaluationSeries, saves: Sequence[Checkpoint]) -> dict[str, float]:
    """Map the path of each save that was evaluated to the result."""
    if not series.has_steps:
        by_epoch = dict(zip(series.standing["step"].tolist(), series.standing[series.name].tolist()))
        return {each.path: by_epoch[each.epoch] for each in saves if each.epoch in by_epoch}
    steps, results = series.by_step()
    by_step = dict(zip(steps.tolist(), results.tolist()))
    if not by_step or not run.surviving.size or run.step_unit == "row":
        return {}
    logged = run.all_steps.get("step" if run.step_unit == "epoch" else "epoch")
    epoch_offset = _epoch_offset(run, saves, np.unique(logged[np.isfinite(logged)]).tolist())
    by_epoch = {} if epoch_offset is None else _at_ends_of_epochs(run, by_step)
    step_offset, values = _step_offset(run, saves, by_step), {}
    for save in saves:
        if save.step is not None and run.step_unit == "step":
            values[save.path] = by_step.get(save.step + step_offset)
        elif save.epoch is not None and epoch_offset is not None:
            values[save.path] = by_epoch.get(save.epoch + epoch_offset)
    return {path: value for path, value in values.items() if value is not None}


def _trainers_choice(run: Run, own: Sequence[Checkpoint]) -> Checkpoint | None:
    """Find the save that the trainer's latest state names, or else the only one that has `best` in its name."""
    score, reading = run.choices.score, run.reading
    if (score and score.is_named) or reading.steps is not None or reading.attempt is not None:
        return None
    # Of two saves of one step, the other may have been written before the best was known.
    latest_first = sorted(own, key=lambda each: (each.step or 0, each.best_checkpoint == each.name), reverse=True)
    records = (run.log.best_checkpoint, *(each.best_checkpoint for each in latest_first))
    if recorded := next((each for each in records if each is not None), None):
        named = [each for each in own if each.name == recorded]
    else:
        named = [each for each in own if _NAMED_BEST.search(each.name)]
    return named[0] if len(named) == 1 else None


def among(run: Run, saves: Sequence[Checkpoint], sound: Sequence[Checkpoint]) -> BestSave | None:
    """Choose among `sound`, those of `saves` that are complete, the run's own and from before any lasting fault."""
    if not sound or run.training_place < len(run.trainings) - 1:  # a later training may have written over them
        return None
    series = run.series[SCORE] if run.choices.score else run.validation_loss
    own = [each for each in saves if not each.why_foreign]
    values = {path: value for path, value in _values(run, series, own).items() if math.isfinite(value)}
    if (chosen := _trainers_choice(run, own)) and chosen in sound:
        return BestSave(chosen, series, values.get(chosen.path), is_trainers_choice=True)
    if not (evaluated := [each for each in sound if each.path in values]):
        return None
    best = (max if series.higher_is_better else min)(values[each.path] for each in evaluated)
    tied = [each for each in evaluated if values[each.path] == best]
    earliest = [each for each in tied if (each.step, each.epoch) == (tied[-1].step, tied[-1].epoch)]
    if run.trainings and len(earliest) > 1:  # each fold has a save of that step
        return None
    return BestSave(earliest[0], series, best, is_trainers_choice=False)
