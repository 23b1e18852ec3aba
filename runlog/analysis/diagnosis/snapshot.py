"""Tells what a memory snapshot shows: what made its peak, and what to try."""

from collections.abc import Iterator

from runlog.model.out_of_memory import EXPANDABLE
from runlog.model.units import size
from runlog.records.log import Log
from runlog.records.snapshot import Phase

_FRAGMENTED_SHARE, _FRAGMENTED_BYTES = 0.2, 2**30  # of reserved memory; the allocator's rounding explains less
_ABOUT_PHASE: dict[Phase, str] = {
    "forward": "was allocated in forward passes: activations and temporaries. A smaller micro-batch or activation "
    "checkpointing lowers that.",
    "backward": "was allocated in backward passes: gradients and temporaries. FSDP or ZeRO shards gradients.",
    "optimizer": "was allocated by the optimizer: its state and temporaries. fused=True saves temporaries, and FSDP "
    "or ZeRO shards the state.",
    "other": "was allocated outside forward, backward and the optimizer, as weights and batches are.",
    "no frames": 'has no frames. Record with stacks="all", which shows backward passes too.',
    "before recording": "is older than the recorded history, as weights often are. To see where it was allocated, "
    "start recording before the model is built, with a large enough max_entries.",
}


def sentences(log: Log) -> Iterator[str]:
    if (snapshot := log.snapshot) is None:
        return
    peak, reserved_bytes = size(snapshot.peak_bytes), snapshot.peak_reserved_bytes
    if len(log.snapshots) > 1:
        yield f"Of {len(log.snapshots):,} memory snapshots, {snapshot.source} has the highest peak."
    if snapshot.has_history:
        yield f"In the snapshot, tensors on GPU {snapshot.device} peaked at {peak}."
    else:
        yield f"When the snapshot was dumped, tensors on GPU {snapshot.device} held {peak}."
    if snapshot.phase_bytes:
        phase, held_bytes = max(snapshot.phase_bytes.items(), key=lambda item: item[1])
        yield f"Of that, {held_bytes / snapshot.peak_bytes:.0%} {_ABOUT_PHASE[phase]}"
    unused_bytes = snapshot.unused_at_peak_bytes
    if snapshot.has_history and unused_bytes >= max(_FRAGMENTED_BYTES, _FRAGMENTED_SHARE * reserved_bytes):
        advice = "" if snapshot.is_expandable else f" If memory runs out, try {EXPANDABLE} (PyTorch 2.1 or later)."
        yield f"At the peak, another {size(unused_bytes)} was reserved and unused: cached or fragmented.{advice}"
