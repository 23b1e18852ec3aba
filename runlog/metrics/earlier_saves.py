"""Finds the saves that an earlier training of the same file may have written after its loss turned NaN."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runlog.metrics.save_order import position
from runlog.metrics.stretches import FIRST_DATE_S
from runlog.model.shards import Checkpoint
from runlog.records.markers import is_number
from runlog.timeline.run import Run

_ZONE_STEP_S, _FURTHEST_ZONE_S = 1800, 14 * 3600


def _may_follow_a_nan(run: Run, save: Checkpoint) -> bool:
    steps, losses = run.surviving["step"], run.surviving.get("train_loss")
    if np.isfinite(losses[is_number(losses)][-1:]).all():
        return False
    step, sound = position(save, run.step_unit), steps[np.isfinite(losses)]
    return step is None or not len(sound) or step > sound[-1]


def _is_beyond(run: Run, save: Checkpoint) -> bool:
    reach = int(run.all_steps["step"].max(initial=0)) + (run.cadence or 1)
    return (position(save, run.step_unit) or 0) > reach


def _began_s(run: Run, saves: Sequence[Checkpoint]) -> float:
    """Find a file time up to which saves are not this training's. It is 0 where nothing tells.

    The log's clock may be in any time zone, so the log's file time sets it. Without a clock, a save that lies beyond
    this training's steps shows when an earlier one was still running.
    """
    times_s = run.all_steps.get("timestamp")
    times_s, ended_s = times_s[np.isfinite(times_s)], saves[0].log_ended_s
    if len(times_s) and times_s[0] > FIRST_DATE_S:
        # Only a difference that a time zone can explain is taken from it, since the log may have been copied.
        zone_s = 0 if ended_s is None else round((ended_s - times_s[-1]) / _ZONE_STEP_S) * _ZONE_STEP_S
        return float(times_s[0] + (zone_s if abs(zone_s) <= _FURTHEST_ZONE_S else 0))
    return max((each.saved_s or 0 for each in saves if _is_beyond(run, each)), default=0)


def with_spoilt_marked(run: Run, saves: list[Checkpoint]) -> list[Checkpoint]:
    """Set `why_foreign` on those saves. Where nothing tells who wrote one, the later training wrote over it."""
    earlier = run.trainings[: run.training_place]
    if not (earlier and saves):
        return saves
    began_s, marked = _began_s(run, saves), []
    for save in saves:
        is_earlier = _is_beyond(run, save) or bool(save.saved_s and save.saved_s < began_s)
        if is_earlier and not save.why_foreign:
            ruined = [each.title(place) for place, each in enumerate(earlier) if _may_follow_a_nan(each.run, save)]
            if ruined:
                save = replace(save, why_foreign=f"it may be from after the NaN in {ruined[-1]}")
        marked.append(save)
    return sorted(marked, key=lambda each: bool(each.why_foreign))
