"""Finds the newest complete checkpoint and the one to resume from, for the `checkpoint/` figures."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from runlog.metrics import save_order, save_origin, stretches
from runlog.metrics.figures import Figures
from runlog.model.shards import Checkpoint
from runlog.records.log import Log
from runlog.timeline.run import Run


class ResumePoint(NamedTuple):
    save: Checkpoint | None
    unordered: list[Checkpoint]  # the two between which there is no telling, where that is why none is named
    spoilt: list[Checkpoint]  # those that may be from after a lasting fault


def _complete(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    return [each for each in found if not (each.faults or each.layout_only or each.why_foreign)]


def placed(run: Run, saves: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Order the saves, the run's own and the newest first, and keep only those of their steps that can be trusted."""
    if not saves:
        return []
    counted = [each for each in stretches.around(run) if each.unit != "row"]
    unit = counted[0].unit if counted else run.step_unit  # another log's, if this one died before its first step
    shown = [each for each in counted if each.unit == unit]
    saves = save_order.with_sure_steps(run, saves, unit, max((each.last for each in shown), default=None))
    saves = save_origin.with_foreign_marked(run, saves, [path_in_run(each, run.log) for each in saves], shown)
    own = [each for each in saves if not each.why_foreign]
    return save_order.newest_first(own) + [each for each in saves if each.why_foreign]


def _latest(found: Sequence[Checkpoint]) -> Checkpoint | None:
    newest = save_order.newest(_complete(found))
    return newest[0] if len(newest) == 1 else None


def described(found: Sequence[Checkpoint]) -> Checkpoint | None:
    """Choose the checkpoint whose figures are shown: the newest complete one, or else the first."""
    return _latest(found) or next(iter(_complete(found) or found), None)


def resume_point(run: Run, found: Sequence[Checkpoint], bad_from_step: int | None) -> ResumePoint:
    """Find the newest whole save that no log shows to be spoilt, and that has optimizer state if any has."""
    shown, gap_s = stretches.around(run, bad_from_step), save_order.clear_gap_s(found)
    lag = save_order.epoch_lag(run, [each for each in found if not each.why_foreign])
    usable, spoilt = list[Checkpoint](), list[Checkpoint]()
    for each in _complete(found):
        if stretches.may_have_spoilt(shown, each, gap_s, lag):
            spoilt.append(each)
        else:
            usable.append(each)
    newest = save_order.newest([each for each in usable if each.has_optimizer] or usable)
    return ResumePoint(newest[0], [], spoilt) if len(newest) == 1 else ResumePoint(None, newest, spoilt)


def _steps_lost(run: Run, save: Checkpoint) -> int | None:
    """Count the steps from a save to the log's end or, if another submission made it, to the furthest of their ends."""
    step, own = save_order.position(save, run.step_unit), stretches.of_run(run)
    if step is None or not own:
        return None
    others = [each.last for each in save.other_logs if each.unit == run.step_unit]
    return max(0, (max(others, default=0) if step > own[0].last else own[0].last) - step)


def path_in_run(checkpoint: Checkpoint, log: Log) -> str:
    """Give a checkpoint's path from the innermost folder that holds both it and the log."""
    if checkpoint.path_in_run:
        return checkpoint.path_in_run
    path = os.path.abspath(checkpoint.root or checkpoint.path)
    around = path if checkpoint.series is None and not checkpoint.is_file else os.path.dirname(path)
    folder = os.path.commonpath([around, *map(os.path.abspath, (log.source, *log.files))])
    return checkpoint.name if folder == path and not log.is_step_log else os.path.relpath(path, folder)


def figures(run: Run, found: Sequence[Checkpoint], bad_from_step: int | None) -> Figures:
    if not run.log.checkpoints:
        return {}
    latest, resumed = _latest(found), resume_point(run, found, bad_from_step).save
    shown = described(found) or found[0]
    sizes = [] if shown.faults else list(shown.shard_bytes.values())
    shards = shown.num_ranks or (len(sizes) if len(sizes) > 1 else 0)
    return {
        "checkpoint/num_ranks": shown.num_ranks,
        "checkpoint/tensors": shown.tensors,
        "checkpoint/elements": shown.elements,
        "checkpoint/bytes": sum(sizes) if sizes else None,
        "checkpoint/imbalance": max(sizes) * shards / sum(sizes) if any(sizes) and shards else None,
        "checkpoint/latest_complete": latest.name if latest else None,
        "checkpoint/resume_from": path_in_run(resumed, run.log) if resumed else None,
        "checkpoint/steps_lost": _steps_lost(run, resumed) if resumed else None,
    }
