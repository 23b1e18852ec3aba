"""Finds the steps that the logs around a run's checkpoints show, and whether a save may follow a lasting fault."""

from collections.abc import Iterator, Sequence

import numpy as np

from runlog.metrics.save_order import position
from runlog.model.shards import Checkpoint, Stretch
from runlog.records.markers import Array, is_number
from runlog.timeline.columns import ATTEMPT, SURVIVES
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

FIRST_DATE_S = 1e9  # a clock below this counts from the run's start


def _last_of(steps: Array) -> int:
    return int(steps.max()) if len(steps) else -1


def _attempt_ended_s(run: Run, attempt: Rows, log_ended_s: float | None) -> float | None:
    """Find when an attempt ended. The log's clock may be in any time zone, so its file time sets it where known."""
    own_s, all_s = (
        times_s[np.isfinite(times_s)] for times_s in (attempt.get("timestamp"), run.all_steps.get("timestamp"))
    )
    if not len(own_s) or all_s[0] < FIRST_DATE_S:
        return None
    return float(own_s[-1] if log_ended_s is None else log_ended_s - (all_s[-1] - own_s[-1]))


def _abandoned(run: Run, last: int, log_ended_s: float | None) -> Iterator[Stretch]:
    """Yield each attempt that the run was taken back from. Its saves stay until they are written over.

    Without a clock to tell by, a save is taken to have been written over once the run has passed its step again.
    """
    rows = run.all_steps
    for attempt in np.unique(rows[ATTEMPT][~rows[SURVIVES]]):
        own = rows.where(rows[ATTEMPT] == attempt)
        steps, losses = own["step"], own.get("train_loss")
        logged, ended_s = losses[is_number(losses)], _attempt_ended_s(run, own, log_ended_s)
        last_sound = None if np.isfinite(logged[-1:]).all() else _last_of(steps[np.isfinite(losses)])
        first = last + 1 if ended_s is None else int(steps[~own[SURVIVES]][0])
        if first <= _last_of(steps):
            yield Stretch(run.step_unit, first, _last_of(steps), run.cadence or 1, last_sound, ended_s or log_ended_s)


def _last_whole_epoch(run: Run, last_sound: int | None) -> int | None:
    if last_sound is None:
        return None
    epochs = run.surviving.get("epoch")[run.surviving["step"].astype(float) <= last_sound]
    return int(known[-1]) - 1 if len(known := epochs[np.isfinite(epochs)]) else None


def of_run(run: Run, bad_from_step: int | None = None, ended_s: float | None = None) -> list[Stretch]:
    """List a run's stretches, the surviving first. A fault may have begun anywhere after the last sound step."""
    if not run.surviving.size:
        return []
    steps, ending = run.surviving["step"], run.log.ending
    last = max(int(steps[-1]), (ending.step or 0) if ending else 0)
    last_sound = None if bad_from_step is None else _last_of(steps[steps < bad_from_step])
    last_sound_epoch = _last_whole_epoch(run, last_sound)
    surviving = Stretch(run.step_unit, int(steps[0]), last, run.cadence or 1, last_sound, ended_s, last_sound_epoch)
    return [surviving, *_abandoned(run, last, ended_s)]


def around(run: Run, bad_from_step: int | None = None) -> list[Stretch]:
    """List the stretches of the run itself, and of the other submissions that share its checkpoints."""
    first = run.log.checkpoints[0]  # each says the same of the logs
    return [*of_run(run, bad_from_step, first.log_ended_s), *first.other_logs]


def _writers(stretches: Sequence[Stretch], save: Checkpoint, gap_s: float) -> list[Stretch]:
    """Find the stretches during which the save may have been written."""

    def holds(stretch: Stretch) -> bool:
        step = position(save, stretch.unit)
        return step is None or stretch.first <= step <= stretch.last + stretch.cadence

    def had_ended(stretch: Stretch) -> bool:
        return bool(stretch.ended_s and save.saved_s and stretch.ended_s + gap_s < save.saved_s)

    if not (holding := list(filter(holds, stretches))):
        before = [each for each in stretches if each.last < (position(save, each.unit) or 0)]
        return [max(before, key=lambda each: each.last)] if before else list(stretches)
    return [each for each in holding if not had_ended(each)] or holding


def may_have_spoilt(stretches: Sequence[Stretch], save: Checkpoint, gap_s: float, epoch_lag: int) -> bool:
    """Tell whether a log that may have written the save had gone bad by then. Its epoch may be `epoch_lag` too low."""

    def is_sound(stretch: Stretch) -> bool:
        if stretch.last_sound is None:
            return True
        if stretch.unit == "step" and save.step is not None:
            return save.step <= stretch.last_sound
        last_epoch = stretch.last_sound if stretch.unit == "epoch" else stretch.last_sound_epoch
        return save.epoch is not None and last_epoch is not None and save.epoch + epoch_lag <= last_epoch

    return not all(map(is_sound, _writers(stretches, save, gap_s)))
