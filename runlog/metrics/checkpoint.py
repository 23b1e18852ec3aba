"""`checkpoint/`: the newest complete checkpoint, and the one to resume from."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from runlog.model.shards import Checkpoint
from runlog.records.log import Log
from runlog.records.markers import is_number
from runlog.timeline.run import Run

_LEAST_SHARE = 0.1  # of the last step; a number below it, as in `model_3.pt`, counts epochs or saves


def _complete(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    return [each for each in found if not each.faults and not each.layout_only]


def described(found: Sequence[Checkpoint]) -> Checkpoint | None:
    """The newest complete checkpoint, or else the newest."""
    return next(iter(_complete(found) or found), None)


def _last_step(run: Run) -> int | None:
    steps = run.surviving["step"][-1:].tolist() if run.step_unit != "row" else []
    ending = run.log.ending
    return max([*steps, *([ending.step] if ending and ending.step is not None and steps else [])], default=None)


def step_of(checkpoint: Checkpoint, run: Run) -> int | None:
    """Where the checkpoint stands in the run's own steps, if that can be told."""
    if (last := _last_step(run)) is None:
        return None
    if run.step_unit == "epoch" and not checkpoint.is_step_guessed:
        return checkpoint.epoch
    if checkpoint.is_step_guessed:
        newest = max(each.step or 0 for each in run.log.checkpoints if each.series == checkpoint.series)
        return checkpoint.step if _LEAST_SHARE * last <= newest <= last / _LEAST_SHARE else None
    return checkpoint.step


def _is_from_an_abandoned_nan(step: int | None, run: Run) -> bool:
    """A run that was taken back to before its NaN leaves the later checkpoints behind, until it overwrites them."""
    rows = run.all_steps
    if step is None or rows.size == run.surviving.size or step <= run.surviving["step"][-1]:
        return False
    reached = np.flatnonzero(rows["step"] >= step)
    losses = rows.get("train_loss")[reached[:1]]
    return bool((is_number(losses) & ~np.isfinite(losses)).any())


def resume_point(run: Run, found: Sequence[Checkpoint], bad_from_step: int | None) -> Checkpoint | None:
    """The newest whole checkpoint that is surely from before `bad_from_step`, and has optimizer state if any has.

    The fault may have begun anywhere after the last step that was logged sound.
    """
    usable = _complete(found)
    steps = [step_of(each, run) for each in usable]
    if bad_from_step is None:
        usable = [each for each, step in zip(usable, steps) if not _is_from_an_abandoned_nan(step, run)]
    else:
        sound = run.surviving["step"][run.surviving["step"] < bad_from_step]
        usable = [each for each, step in zip(usable, steps) if step is not None and len(sound) and step <= sound[-1]]
    return next((each for each in usable if each.has_optimizer), next(iter(usable), None))


def path_in_run(checkpoint: Checkpoint, log: Log) -> str:
    """From the run's folder, which is the innermost that holds both its log and the checkpoint."""
    if checkpoint.path_in_run:
        return checkpoint.path_in_run
    path = os.path.abspath(checkpoint.root or checkpoint.path)
    around = path if checkpoint.series is None and not checkpoint.is_file else os.path.dirname(path)
    folder = os.path.commonpath([around, *map(os.path.abspath, (log.source, *log.files))])
    return checkpoint.name if folder == path and not log.is_step_log else os.path.relpath(path, folder)


def figures(run: Run, found: Sequence[Checkpoint], bad_from_step: int | None) -> dict[str, Any]:
    if not run.log.checkpoints:
        return {}
    latest, resumed = next(iter(_complete(found)), None), resume_point(run, found, bad_from_step)
    shown, step = latest or found[0], step_of(resumed, run) if resumed else None
    sizes = [] if shown.faults else list(shown.shard_bytes.values())
    shards = shown.num_ranks or (len(sizes) if len(sizes) > 1 else 0)
    return {
        "checkpoint/num_ranks": shown.num_ranks,
        "checkpoint/tensors": shown.tensors,
        "checkpoint/elements": shown.elements,
        "checkpoint/bytes": sum(sizes) if sizes else None,
        "checkpoint/imbalance": max(sizes) * shards / sum(sizes) if any(sizes) and shards else None,
        "checkpoint/latest_complete": latest and latest.name,
        "checkpoint/resume_from": resumed and path_in_run(resumed, run.log),
        "checkpoint/steps_lost": None if step is None else max(0, (_last_step(run) or 0) - step),
    }
