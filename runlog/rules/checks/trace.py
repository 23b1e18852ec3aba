"""Rules about a profiler trace. `metrics/trace` does the measuring."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from runlog.model.finding import Place
from runlog.model.units import duration
from runlog.rules.defect import Defect, single
from runlog.rules.definition import Context, Skipped, rule

if TYPE_CHECKING:
    from runlog.metrics.trace.profile import Profile

HINTS = {
    "launch": "Launch fewer, larger kernels: a larger batch, torch.compile or CUDA graphs, and a fused optimizer.",
    "sync": "Keep .item(), .cpu(), printed tensors and empty_cache() out of the step, and copy with non_blocking=True.",
    "first_use": "These launches probably loaded their kernels. Profile later steps, after a warm-up.",
    "communication": "Accumulate gradients over more micro-batches, overlap collectives with compute, "
    "or use fewer nodes.",
}
_HOST_NOTE, _HOST_WARNING = 0.15, 0.3
_PEERS_NOTE, _PEERS_WARNING = 0.1, 0.2
_LEAST_IDLE_FOR_DATA = 0.1
_COSTLY_STRAGGLER = 0.15


def _gpu_profile(context: Context) -> "Profile":
    profile = context.measures.profile
    if not profile or not profile.ranks:
        raise Skipped("needs a profiler trace of a GPU")
    return profile


def _defect(context: Context, profile: "Profile", share: float, message: str, hint: str | None = None) -> Defect:
    """Place a defect in the trace, which is the run's own source unless it lies beside a log."""
    file = context.run.source if context.run.log.is_a_trace else profile.files[0]
    return single(Place(file, value=100 * share), message, hint=hint)


def waits_for_data(context: Context, profile: "Profile", note: float, warning: float) -> Iterator[Defect]:
    """Check `input-bound` by a trace. Loading costs nothing while the GPU still has work queued."""
    loading, idle = (context.measures.shape.get("phase/data_pct") or 0) / 100, profile.share("loader")
    if profile.ranks and idle >= _LEAST_IDLE_FOR_DATA:
        message = f"the GPU waits for the DataLoader for {idle:.0%} of the traced time"
        yield replace(_defect(context, profile, idle, message), is_mild=max(idle, loading) < warning)
    elif not profile.ranks and loading >= note:
        message = f"{loading:.0%} of step time is spent waiting for data"
        yield replace(_defect(context, profile, loading, message), is_mild=loading < warning)


def slow_rank(context: Context, profile: "Profile") -> Iterator[Defect]:
    """Check `straggler` by the traces of several ranks."""
    if found := profile.straggler:
        message = (
            f"the other ranks probably wait for rank {found.rank.rank}: it spends {duration(found.rank.collective_ms)} "
            f"in collectives, and they {duration(found.others_ms)}"
        )
        defect = single(Place(found.rank.file, value=100 * found.share), message)
        yield replace(defect, rank=found.rank.rank, is_mild=found.share < _COSTLY_STRAGGLER)


@rule(
    "host-bound",
    finds="A GPU that waits for the host to launch work, for 30% or more of a trace. From 15%, it is a note.",
    why="The host cannot queue kernels as fast as the GPU runs them, so a faster GPU would gain nothing.",
    hint=HINTS["launch"],
    method="For each gap in GPU activity, runlog finds the launch of the next kernel or copy. The gap counts if that "
    "launch came late, as it does after a synchronisation. Time in the DataLoader, gaps before work with no recorded "
    "launch, and launches that took over a millisecond are left out.",
    false_alarms="The profiler's own cost, above all with with_stack or record_shapes. A loader of your own, which "
    "leaves no mark in a trace. A trace of the first steps, which compile and allocate.",
    live="end",
)
def host_bound(context: Context) -> Iterator[Defect]:
    profile = _gpu_profile(context)
    launch, sync = profile.share("launch"), profile.share("sync")
    if (share := launch + sync) >= _HOST_NOTE:
        message = f"the GPU waits for launches for {share:.0%} of the traced time"
        if sync > launch:
            message += ", mostly after a synchronisation"
        defect = _defect(context, profile, share, message, HINTS["sync" if sync > launch else "launch"])
        yield replace(defect, is_mild=share < _HOST_WARNING)


@rule(
    "communication-bound",
    finds="Collectives that do not overlap with compute, for 20% or more of a trace. From 10%, it is a note.",
    why="The GPU waits for its peers or for the network, and more GPUs would only add to that.",
    hint=HINTS["communication"],
    method="The time in which a kernel of NCCL, RCCL or a similar library runs and no other kernel does, over the "
    "time from the first GPU event to the last. Across ranks it is the mean.",
    false_alarms="Ranks that started the profiler at different moments, so that the first collective waits long. "
    "The bubbles of a pipeline, which show as sends and receives.",
    live="end",
)
def communication_bound(context: Context) -> Iterator[Defect]:
    profile = _gpu_profile(context)
    if (share := profile.share("communication")) >= _PEERS_NOTE:
        message = f"the GPU waits for its peers for {share:.0%} of the traced time"
        slow = profile.straggler
        hint = f"Look at rank {slow.rank.rank} first." if slow and slow.share > share / 2 else None
        yield replace(_defect(context, profile, share, message, hint), is_mild=share < _PEERS_WARNING)
