"""Rules about what `runlog run` saw beside the job's output."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.metrics.host import readings
from runlog.model.finding import Place
from runlog.model.units import GIB, duration, size
from runlog.records.host import AVAILABLE_KEY, DISK_FREE_KEY, DISK_SIZE_KEY, LAUNCH_KEY, LIMIT_KEY, STALL_KEY
from runlog.rules.defect import Defect, place_of, single
from runlog.rules.definition import Context, Skipped, rule

_NEARLY_FULL_SHARE = 0.05
_AMPLE_DISK_BYTES = 50 * GIB  # a cluster's file system can be 99% full and have terabytes free


def _nearly_full(context: Context, what: str, left_key: str, size_key: str, ample_bytes: float) -> Iterator[Defect]:
    run = context.run
    left, whole = readings(run, left_key), readings(run, size_key)
    if not len(left) or not len(whole):
        raise Skipped("only `runlog run` samples the host")
    if len(rows := np.flatnonzero(left < np.minimum(_NEARLY_FULL_SHARE * whole, ample_bytes))):
        worst = rows[left[rows].argmin()]
        place = place_of(run, run.records, rows[0], rows[-1], len(rows), int(left[worst]))
        yield single(replace(place, file=run.source), f"{what} fell to {size(left[worst])} of {size(whole[worst])}")


@rule(
    "disk-nearly-full",
    finds="In `runlog run`: little room is left on the disk.",
    why="The next checkpoint may not fit, and a save that fails usually ends the job.",
    hint="Delete old checkpoints, or save to another disk.",
    method="Less than 5% and less than 50 GiB free, on the disk of the working directory or of the run folder.",
    false_alarms="A job that saves nothing, or saves to another disk. Disk quotas are not checked.",
    live="once",
)
def disk_nearly_full(context: Context) -> Iterator[Defect]:
    return _nearly_full(context, "free disk space", DISK_FREE_KEY, DISK_SIZE_KEY, _AMPLE_DISK_BYTES)


@rule(
    "host-memory-nearly-full",
    finds="In `runlog run`: little of the host's memory is left.",
    why="When it runs out, the kernel kills a process with no traceback.",
    hint="Use fewer data loader workers or less prefetching, or ask the scheduler for more memory.",
    method="Less than 5% available, of the machine's memory or of the limit that a container or Slurm set. "
    "Cached files count as available.",
    false_alarms="A job that is sized to fill the machine and does not grow.",
    live="once",
)
def host_memory_nearly_full(context: Context) -> Iterator[Defect]:
    return _nearly_full(context, "available host memory", AVAILABLE_KEY, LIMIT_KEY, np.inf)


def _stalls(places: list[Place]) -> Defect:
    def say(index: int) -> str:
        silence, step = duration(places[index].value * 1000), places[index].step
        if step is None:
            return f"no first step for {silence} or more"
        return f"no new step for {silence} or more after step {step}"

    return Defect(places, say)


@rule(
    "stall",
    health="error",
    finds="In `watch` and `run`: no new step for too long.",
    why="Trackers do not notice a hung run. GPUs that are busy at low power suggest a hung collective; idle ones, a "
    "job that died or is waiting.",
    hint="See what the ranks are waiting for (py-spy dump --pid PID). If pauses this long are normal, "
    "set --stall-after, or --start-within for the first step.",
    method="It fires when no new step has come for --stall-after seconds. The default is 5 times the longest recent "
    "gap between steps, and at least 60 s. Before the first step, only --start-within counts. A stall in an earlier "
    "attempt is a note.",
    false_alarms="The first long evaluation or save; a writer that buffers its log; "
    "a run that finished without saying so.",
    live="end",
)
def stall(context: Context) -> Iterator[Defect]:
    """Report the stalls that `runlog run` recorded. A watch finds its own, by its clock."""
    run = context.run
    silences_s = readings(run, STALL_KEY)
    rows = np.flatnonzero(np.isfinite(silences_s)).tolist()
    if not rows:
        raise Skipped("only `runlog watch` and `runlog run` can see a stall")
    places = [replace(place_of(run, run.records, row, row, 1, float(silences_s[row])), file=run.source) for row in rows]
    launches = readings(run, LAUNCH_KEY)
    cured = np.count_nonzero(launches[rows] < np.nanmax(launches)) if len(launches) else 0
    if places[:cured]:
        yield replace(_stalls(places[:cured]), at_most="note", ending="the job was then started again")
    if latest := places[cured:]:
        last_step = run.all_steps["step"][-1] if run.all_steps.size else None
        is_doubtful = run.status in ("finished", None) or all(place.step != last_step for place in latest)
        yield replace(_stalls(latest), at_most="warning" if is_doubtful else "error")
