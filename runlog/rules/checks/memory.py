"""Rules about memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.metrics import memory
from runlog.model.finding import Place
from runlog.model.memory import MEMORY_COUNTS
from runlog.model.out_of_memory import SMALLER_BATCH
from runlog.model.text import sentence
from runlog.model.units import size
from runlog.records.keys import normalise, says
from runlog.records.markers import Array
from runlog.records.snapshot import FailedRequest, Snapshot
from runlog.rules.defect import Defect, Episodes, place_from, place_of, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.gpu_alarms import LEAST_GROWTH
from runlog.timeline.columns import ATTEMPT
from runlog.timeline.rows import Rows

_CREEP = 0.05  # a peak creeps up as longer batches turn up
_MORE_WORK = 1.1
_LEAST_HEADROOM = 0.05
_LEAST_HOST_GROWTH = 0.1  # a process's resident memory creeps as pages are touched


def _previous(rows: Rows, values: Array) -> Array:
    """Give each value the one before it in the same rank and attempt, or NaN."""
    at = np.flatnonzero(np.isfinite(values))
    at = at[np.argsort(rows["rank"][at], kind="stable")]
    follows = (np.diff(rows["rank"][at]) == 0) & (np.diff(rows[ATTEMPT][at]) == 0)
    previous = np.full(rows.size, np.nan)
    previous[at[1:][follows]] = values[at[:-1][follows]]
    return previous


@rule(
    "memory-lifecycle",
    finds="Parameter bytes that change once allocated, or gradient bytes that are released.",
    why="Parameters are allocated once and gradients when training starts. Both then stay, unless the model was "
    "rebuilt or the accounting is wrong.",
    hint="Look for a model that is rebuilt or moved, or for zero_grad(set_to_none=True) before the measurement.",
)
def memory_lifecycle(context: Context) -> Iterator[Defect]:
    run = context.run
    names = [name for name in MEMORY_COUNTS if "state" not in name and name in run.records]
    if not names:
        raise Skipped("no memory breakdown on the steps")
    rows = run.records
    for name in names:
        values, before = rows[name], _previous(rows, rows[name])
        # Allocation is the first rise from nothing. A return after a fall is part of that fall.
        hits = (values < before) if "gradient" in name else np.isfinite(values) & (before > 0) & (values != before)
        if hits.any():
            episodes = Episodes(run, rows, hits, name, seen=np.isfinite(values))

            def say(index: int, episodes: Episodes = episodes, before: Array = before) -> str:
                was, now = before[episodes.first[index]], episodes[index].value
                return f"{episodes.field} goes from {was:,.0f} to {now:,.0f} {episodes.when(index)}"

            yield episodes.defect(say)


def _has_more_work(rows: Rows) -> bool:
    known = (rows[name][np.isfinite(rows[name])] for name in ("batch_size", "sequence_length") if name in rows)
    eighths = (np.array_split(sizes, 8) for sizes in known if len(sizes) >= 8)
    return any(parts[-1].mean() > _MORE_WORK * parts[0].mean() for parts in eighths)


def _has_grown(trend: memory.Trend, share: float) -> bool:
    return trend.slope > 0 and trend.last >= trend.first * (1 + share)


def _growth(context: Context, trend: memory.Trend, rows: Rows, is_device: bool) -> Defect:
    run = context.run
    values = memory.device_bytes(rows) if is_device else memory.host_bytes(rows)
    assert values is not None
    where, field = ("device", "memory_bytes") if is_device else ("host", "memory_host_bytes")
    levels = f"from {size(values[0])} to {size(values[-1])}"
    message = f"{where} memory grows by {size(trend.slope)} a {run.step_unit}, {levels}"
    is_creep = is_device and trend.last < trend.first * (1 + _CREEP)
    if is_device and (capacity := context.measures.capacity_bytes) and capacity > values[-1]:
        full_step = int(rows["step"][-1]) + round((capacity - values[-1]) / trend.slope)
        message += f", and fills the {size(capacity)} device near {run.step_unit} {full_step:,}"
        is_creep &= full_step > (run.total_steps or 10 * int(rows["step"][-1]))
    defect = single(place_from(run, rows, 0, trend.slope), message, field)
    return replace(defect, is_mild=is_creep or _has_more_work(rows), headline=sentence(message))


@rule(
    "memory-growth",
    finds="Memory that keeps rising after warm-up.",
    why="A leak ends in an out-of-memory error. If the GPU's total memory is known, the finding says at which step.",
    hint="Look for tensors kept across steps, such as a loss added to a list without .item() or .detach().",
    method="It looks at the last or the longest attempt's rows after warm-up (24 or more), or at 30 s or more of a "
    "busy GPU's telemetry, split into 8 blocks. The median must rise in 70% of the blocks, still be rising in the "
    "last three, and rise by 1% in total (10% for host memory). No single jump may make up half of the rise. In a log "
    "it is a note if the batch or the sequences grew by a tenth, or if it is under 5% and would not fill the device "
    "by the last step (10 times the steps so far, if unknown).",
    false_alarms="A sequence length or batch size that grows and is not logged; a cache that is still filling.",
    live="once",
)
def memory_growth(context: Context) -> Iterator[Defect]:
    run = context.run
    device, host = context.measures.device_growth, context.measures.host_growth
    if not device and not host and not any(sample.memory_used_bytes for sample in run.samples):
        raise Skipped("needs memory on 24 steps after warm-up, or telemetry")
    if not device:
        yield from context.gpu_alarms.defects("memory-growth")
    if device and _has_grown(device[0], LEAST_GROWTH):
        yield _growth(context, *device, is_device=True)
    if host and _has_grown(host[0], _LEAST_HOST_GROWTH):
        yield _growth(context, *host, is_device=False)


def _failed_request(snapshot: Snapshot, failure: FailedRequest) -> Defect:
    where = f" at {failure.where}" if failure.where else ""
    free = "" if failure.device_free_bytes is None else f", and {size(failure.device_free_bytes)} free"
    message = (
        f"a request for {size(failure.requested_bytes)}{where} ran out of memory, with {size(failure.allocated_bytes)} "
        f"in tensors, {size(max(0, failure.reserved_bytes - failure.allocated_bytes))} reserved and unused{free}"
    )
    hint = SMALLER_BATCH if snapshot.is_expandable else None
    return replace(single(Place(snapshot.source), message, hint=hint), headline=sentence(message))


@rule(
    "memory-headroom",
    finds="Allocated memory within 5% of the device's, or a failed request in a memory snapshot.",
    why="One longer batch, an evaluation or a little fragmentation will end the job with an out-of-memory error.",
    hint="Use a smaller micro-batch with more accumulation, or activation checkpointing. Against fragmentation, set "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    method="It compares the logged peak with the GPU's total memory, taken from the log or from telemetry. Memory "
    "that is only reserved or used does not count, since allocators take what is free; a key that does not say which "
    "it is gives a note.",
    false_alarms="A job with fixed shapes that was sized to fill the device.",
    live="once",
)
def memory_headroom(context: Context) -> Iterator[Defect]:
    run = context.run
    failures = [(each, each.failure) for each in run.log.snapshots if each.failure]
    if failures:
        yield _failed_request(*failures[-1])
        return
    key = normalise(run.origins["memory_bytes"].key or "") if "memory_bytes" in run.origins else None
    if key is None or says(key, "memory_with_the_cache"):
        raise Skipped("no allocated memory in the log")
    peaks, capacity = context.measures.peaks, context.measures.capacity_bytes
    if not capacity or not peaks.device_bytes:
        raise Skipped("the GPU's total memory is unknown; log memory_total, or pass --telemetry")
    if (1 - _LEAST_HEADROOM) * capacity <= (peak := peaks.device_bytes) <= capacity:
        row = int((run.records["memory_bytes"].round() == peak).argmax())
        place = place_of(run, run.records, row, row, 1, capacity - peak, "memory_bytes")
        message = f"memory peaked at {size(peak)} of {size(capacity)}, which leaves {size(capacity - peak)}"
        is_allocated = says(key, "allocated_memory")
        yield replace(single(place, message, "memory_bytes"), is_mild=not is_allocated, headline=sentence(message))
