"""Finds which checkpoints are the run's, the newest complete one and the one to resume from."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from runlog.metrics import best_save, save_order, stretches
from runlog.metrics.figures import Figures
from runlog.metrics.save_order import by_series, clear_gap_s, position
from runlog.metrics.stretches import FIRST_DATE_S
from runlog.model.shards import Checkpoint, Stretch
from runlog.records.log import Log
from runlog.timeline.run import Run

# A whole file or folder name, so that `vit_base_step_400.pt` is none.
_FILLER = r"(models?|weights?|ckpt|checkpoint|from|steps?|iter|epoch|pth?|bin|safetensors|\d[km]?|[\W_])*"
_BORROWED = re.compile(
    rf"(pre[-_]?trained|teacher).*|{_FILLER}(pre[-_]?trained|teacher|base|init(ial)?|ref(erence)?|backbone){_FILLER}",
    re.IGNORECASE,
)
_EARLIER_RUN_S = 1800  # file times that contradict the steps by less than this are put down to a copy
_TIME_ZONES_S = 14 * 3600  # a printed time is local, and may be this far ahead
_UNFLUSHED_SHARE = 0.1  # of its steps, which the log of a killed job may lack

Reasons = Iterator[tuple[Checkpoint, str]]


def _borrowed(saves: Sequence[Checkpoint], paths: Sequence[str], has_log: bool) -> Reasons:
    """Find saves named as a model that is only read. They are the run's own if they are a series and all it has."""
    named = [save for save, path in zip(saves, paths) if any(map(_BORROWED.fullmatch, path.split(os.sep)))]
    if len(named) < len(saves) or (has_log and len(by_series(named)) == len(named)):
        for save in named:
            yield save, "its name suggests a model that the run only loads"


def _clock_s(run: Run) -> list[float]:
    """Return the first and the last date that the log has, if it has any."""
    times_s = run.all_steps.get("timestamp")
    dates_s = times_s[np.isfinite(times_s) & (times_s > FIRST_DATE_S)]
    return [float(dates_s.min()), float(dates_s.max())] if len(dates_s) else []


def _before_the_first_step(run: Run, saves: Sequence[Checkpoint], shown: Sequence[Stretch]) -> Reasons:
    """Find saves that are older than the run. What it was resumed from is rightly older than its log."""
    if not (clock_s := _clock_s(run)) or not shown or saves[0].other_logs:
        return
    began_s = clock_s[0] - (_TIME_ZONES_S if run.format in ("console", "csv", "jsonl") else 0) - _EARLIER_RUN_S
    first, cadence = int(run.all_steps["step"].min()), shown[0].cadence
    for save in saves:
        step = position(save, run.step_unit)
        is_in_the_log = first <= cadence if step is None else step > first + cadence
        are_times_real = save.log_ended_s is None or save.log_ended_s > began_s
        if is_in_the_log and are_times_real and save.saved_s and FIRST_DATE_S < save.saved_s < began_s:
            yield save, "it is older than the run"


def _older_than_an_earlier_save(run: Run, saves: Sequence[Checkpoint], gap_s: float) -> Reasons:
    """Find saves older than an earlier one. One touched after the job ended is no witness, nor is a conversion."""
    ends_s = [saves[0].log_ended_s, *(each.ended_s for each in saves[0].other_logs), *_clock_s(run)[1:]]
    ended_s = max(filter(None, ends_s), default=0)
    by_step = sorted((each for each in saves if each.step is not None), key=lambda each: each.step or 0)
    for ordered in (*by_series(saves), [each for each in by_step if each.has_optimizer]):
        witness_s = 0.0
        for save in ordered:
            if save.saved_s and (save.counts or save.step is not None):
                if save.saved_s + gap_s + _EARLIER_RUN_S < witness_s:
                    yield save, "it is older than the run's earlier saves"
                elif save.saved_s <= ended_s + gap_s:
                    witness_s = max(witness_s, save.saved_s)


def _beyond_the_log(saves: Sequence[Checkpoint], shown: Sequence[Stretch], gap_s: float) -> Reasons:
    """Find saves beyond the log. It may lag a little, or by more if it fell silent before they were written."""
    if not shown:
        return
    furthest = max(shown, key=lambda each: each.last)
    unit, reach = furthest.unit, furthest.last + furthest.cadence
    steps = {each.path: step for each in saves if (step := position(each, unit)) is not None}
    within = [each for each in saves if steps.get(each.path, reach + 1) <= reach]
    newest_s = max((each.saved_s or 0 for each in within if each.has_optimizer), default=0)
    for series in by_series(saves):
        own = sorted(steps[each.path] for each in series if steps.get(each.path, reach + 1) <= reach)
        interval = max((later - earlier for earlier, later in itertools.pairwise(own[-2:])), default=0)
        beyond = [each for each in series if steps.get(each.path, 0) > reach]
        lead = max((steps[each.path] for each in beyond), default=0) - reach
        for save in beyond:
            saved_s, ended_s = save.saved_s or 0, furthest.ended_s
            is_after_the_log = ended_s is not None and saved_s > ended_s + gap_s and steps[save.path] <= 2 * reach
            is_near = lead <= max(interval, _UNFLUSHED_SHARE * reach) and saved_s + gap_s >= newest_s
            if not (is_near or is_after_the_log):
                yield save, f"it is from {unit} {steps[save.path]:,} and the log reaches only {furthest.last:,}"


def with_foreign_marked(
    run: Run, saves: Sequence[Checkpoint], paths: Sequence[str], shown: Sequence[Stretch]
) -> list[Checkpoint]:
    """Set `why_foreign` on the saves that the run did not make. `paths` are from the run's folder."""
    reasons = {save.path: reason for save, reason in _borrowed(saves, paths, run.log.is_step_log)}
    if rest := [each for each in saves if each.path not in reasons]:
        gap_s = clear_gap_s(rest)
        for save, reason in itertools.chain(
            _before_the_first_step(run, rest, shown), _older_than_an_earlier_save(run, rest, gap_s)
        ):
            reasons.setdefault(save.path, reason)
        rest = [each for each in rest if each.path not in reasons]
        reasons |= {save.path: reason for save, reason in _beyond_the_log(rest, shown, gap_s)}
    return [replace(each, why_foreign=reasons.get(each.path)) for each in saves]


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
    saves = with_foreign_marked(run, saves, [path_in_run(each, run.log) for each in saves], shown)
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


def resume_path(run: Run, found: Sequence[Checkpoint], bad_from_step: int | None) -> str | None:
    """Return the resume point's absolute path, if there is one."""
    save = resume_point(run, found, bad_from_step).save if found else None
    return os.path.abspath(save.root or save.path) if save else None


def to_ship(run: Run, found: Sequence[Checkpoint], point: ResumePoint) -> best_save.BestSave | None:
    spoilt = {each.path for each in point.spoilt}
    return best_save.among(run, found, [each for each in _complete(found) if each.path not in spoilt])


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
    point = resume_point(run, found, bad_from_step)
    latest, resumed, best = _latest(found), point.save, to_ship(run, found, point)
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
        "checkpoint/best": path_in_run(best.save, run.log) if best else None,
    }
