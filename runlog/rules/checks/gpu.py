"""Rules about GPU telemetry."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from runlog.model.finding import Place
from runlog.rules.defect import Defect, place_from, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.columns import SPAN
from runlog.timeline.run import Run

_UNDERUSED_PCT = 50
_FEWEST_READINGS = 20
_SHORTEST_LOGGED_S, _SHORTEST_SAMPLED_S = 10, 60


def _from_telemetry(name: str, needed: str | None = None) -> Callable[[Context], Iterator[Defect]]:
    def check(context: Context) -> Iterator[Defect]:
        samples = context.run.samples
        if not samples:
            raise Skipped("no GPU telemetry")
        if needed and all(getattr(sample, needed) is None for sample in samples):
            raise Skipped(f"the telemetry has no {needed}")
        yield from context.gpu_alarms.defects(name)

    return check


gpu_throttled = rule(
    "gpu-throttled",
    finds="A thermal or hardware slowdown. A power cap alone is a note.",
    why="The GPU has lowered its clock, and in a synchronous job every other GPU waits for it.",
    hint="Check cooling and power supply (nvidia-smi -q -d PERFORMANCE), or move the job.",
    method="It uses the throttle reasons that the driver reports. A hardware slowdown with no other reason must last "
    "two samples. Throttling that returns within a minute counts as the same episode.",
    false_alarms="A laptop or consumer card that is designed to run at its thermal limit.",
)(_from_telemetry("gpu-throttled", "throttle"))

gpu_idle = rule(
    "gpu-idle",
    finds="A GPU that holds memory at no load for 30 seconds.",
    why="The GPU is allocated but idle: the job waits on data, on a save, or on a rank that died.",
    hint="See what the process is waiting for (py-spy dump --pid PID).",
    method="Utilization of 1% or less with 1 GiB or more in use, for 30 s and three samples.",
    false_alarms="A long start-up, save or CPU evaluation; an idle notebook or inference server on the same machine.",
)(_from_telemetry("gpu-idle", "memory_used_bytes"))


@rule(
    "gpu-unused",
    finds="A GPU that was never used while another one was busy.",
    why="If this GPU belongs to the job, it is wasted: the job was started with too few processes, or puts everything "
    "on one device.",
    hint="Start a process for each GPU (torchrun --nproc-per-node), or ask for fewer. If this GPU is not the job's, "
    "name those that are: CUDA_VISIBLE_DEVICES or --gpu for watch, -i for nvidia-smi.",
    method="Never above 5% utilization or 1 GiB in use, through 30 s and three samples in which another GPU was "
    "above 5%. From a tracker, which samples every GPU of its machine, it is a note.",
    false_alarms="A shared machine whose other GPUs are free; a GPU that the job uses only later.",
)
def gpu_unused(context: Context) -> Iterator[Defect]:
    for defect in _from_telemetry("gpu-unused", "util_pct")(context):
        yield replace(defect, at_most="note") if context.run.log.samples_are_own else defect


def _steady_s(run: Run) -> float:
    """Add up the time of the steady steps. It is infinite if the log does not say."""
    return float(np.nansum(run.steady.get("wall_ms") * run.steady[SPAN])) / 1000 or math.inf


def _underused_in_log(run: Run) -> Iterator[Defect]:
    rows = run.steady.where((run.steady["gpu_util_pct"] >= 0) & (run.steady["gpu_util_pct"] <= 100))
    if rows.size < _FEWEST_READINGS or _steady_s(run) < _SHORTEST_LOGGED_S:
        raise Skipped(f"under {_FEWEST_READINGS} readings of utilization, or {_SHORTEST_LOGGED_S} s, after warm-up")
    if rows["gpu_util_pct"].max() <= 1:
        raise Skipped("gpu_util_pct is never above 1, so it is a fraction or a placeholder")
    if (mean := float(rows["gpu_util_pct"].mean())) < _UNDERUSED_PCT:
        place = place_from(run, rows, 0, mean, "gpu_util_pct")
        yield single(place, f"the GPU works {math.floor(mean)}% of the time during steps", "gpu_util_pct")


def _underused_in_telemetry(context: Context) -> Iterator[Defect]:
    run, loads = context.run, context.measures.telemetry.loads.values()
    if run.log.is_step_log and not run.surviving.size:
        raise Skipped("no training steps")
    times_s = run.steady.get("timestamp")[np.isfinite(run.steady.get("timestamp"))]
    if len(times_s):
        first_s, last_s = float(times_s.min()), float(times_s.max())
    else:  # the steps end with the work, and what came before them is start-up
        last_s = max((load.last_s for load in loads), default=0)
        first_s = last_s - _steady_s(run) if run.surviving.size else -math.inf
    means = []
    for load in loads:
        mean, count, seconds = load.between(first_s, last_s)
        if count >= _FEWEST_READINGS and seconds >= _SHORTEST_SAMPLED_S:
            means.append((load.index, mean))
    if not means:
        raise Skipped(f"no gpu_util_pct in the log, and under {_SHORTEST_SAMPLED_S} s of telemetry of a working GPU")
    if low := sorted((index, mean) for index, mean in means if mean < _UNDERUSED_PCT):
        indices, mean = [str(index) for index, _ in low], sum(mean for _, mean in low) / len(low)
        subject = f"GPU {indices[0]} works" if len(low) == 1 else f"{len(low):,} GPUs ({', '.join(indices)}) work"
        when = "during steps" if run.surviving.size else "while in use"
        defect = single(Place(value=mean), f"{subject} {math.floor(mean)}% of the time {when}")
        defect.at_most = "error" if run.surviving.size else "note"
        yield replace(defect, gpu=low[0][0] if len(low) == 1 else None)


@rule(
    "gpu-underused",
    finds="Mean GPU utilization under 50% during steps.",
    why="For most of each step no kernel runs: the GPU waits for data, for Python, or for a value to reach the CPU.",
    hint="Add data loader workers, use a larger batch, and take .item() and printing out of the step. "
    "torch.profiler shows what fills the gaps.",
    method="The log's own gpu_util_pct after warm-up, over 20 readings and 10 s or more. Without it, each GPU's "
    "telemetry during those steps, over 20 samples and 60 s or more, leaving out pauses of 30 s and GPUs that hold "
    "under 1 GiB. Telemetry without a log gives a note, since the work may not be training.",
    false_alarms="A model too small to fill the GPU; a job that is mostly CPU work by design, such as a simulator's; "
    "another job's GPU in the telemetry.",
    live="once",
)
def gpu_underused(context: Context) -> Iterator[Defect]:
    run = context.run
    has_own = "gpu_util_pct" in run.steady and np.isfinite(run.steady["gpu_util_pct"]).any()
    return _underused_in_log(run) if has_own else _underused_in_telemetry(context)


gpu_lost = rule(
    "gpu-lost",
    health="error",
    finds="A GPU that no longer answers the driver, or needs a reset.",
    why="It has fallen off the bus or needs a reset. Any job on it is dead or hung.",
    hint="Read the kernel log (dmesg | grep Xid), then reset the GPU or drain the node.",
)(_from_telemetry("gpu-lost"))

gpu_xid = rule(
    "gpu-xid",
    health="error",
    finds="An Xid event: the driver's report of a GPU error.",
    why="Xids 13, 31, 43, 45, 68 and 109 are an application's errors. Any other points to the hardware or the driver. "
    "Those from before the watch began are not seen.",
    hint="Suspect the hardware or the driver: look the number up in NVIDIA's Xid catalogue, read the kernel log "
    "(dmesg | grep Xid), and move the job to another GPU.",
)(_from_telemetry("gpu-xid", "xids"))

gpu_ecc = rule(
    "gpu-ecc",
    health="error",
    finds="New uncorrected ECC errors.",
    why="A value in GPU memory was corrupted, so results from then on are in doubt.",
    hint="Resume from an earlier checkpoint on another GPU, and have this one checked.",
)(_from_telemetry("gpu-ecc", "ecc_uncorrected"))
