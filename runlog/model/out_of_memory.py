"""The figures of an out-of-memory error, why the memory ran out, and what helps."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from runlog.model.units import size

Reason = Literal["fragmentation", "other-process", "large-request", "full"]

SMALLER_BATCH = "Lower the batch size or the sequence length, or turn on activation checkpointing."
EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"

_NOTABLE_SHARE = 0.05  # of the device; winning back less only puts the failure off
# A CUDA context, cuDNN and NCCL take a GiB or two outside PyTorch's allocator, and more on a large GPU.
OVERHEAD_BYTES, _OVERHEAD_SHARE = 2.5 * 2**30, 0.1


@dataclass(frozen=True)
class OutOfMemory:
    """Holds what the error's message says, with None for what it does not."""

    requested_bytes: int | None = None
    gpu: int | None = None
    capacity_bytes: int | None = None
    free_bytes: int | None = None
    allocated_bytes: int | None = None
    unallocated_bytes: int | None = None  # reserved by PyTorch, and holding no tensor
    allowed_bytes: int | None = None  # by `set_per_process_memory_fraction`
    process_bytes: int | None = None  # this process's, with what is not PyTorch's
    other_processes: tuple[tuple[int, int], ...] = ()  # each id with its bytes, largest first
    is_before_expandable: bool = False  # PyTorch 2.0 or older
    is_expandable_set: bool = False

    @property
    def _reserved_bytes(self) -> int:
        return (self.allocated_bytes or 0) + (self.unallocated_bytes or 0)

    @property
    def _overhead_bytes(self) -> float:
        return max(OVERHEAD_BYTES, _OVERHEAD_SHARE * (self.capacity_bytes or 0))

    @property
    def _others_bytes(self) -> int:
        """Return what other processes held: those that are listed, or else what nothing else explains."""
        listed_bytes = sum(held for _, held in self.other_processes)
        if self.capacity_bytes is None or self.free_bytes is None or self.allocated_bytes is None:
            return listed_bytes
        rest_bytes = self.capacity_bytes - self.free_bytes - max(self.process_bytes or 0, self._reserved_bytes)
        return rest_bytes if rest_bytes - listed_bytes > self._overhead_bytes else listed_bytes

    @property
    def _outside_bytes(self) -> int:
        """Return what this process held outside PyTorch's allocator, if that is more than usual."""
        outside_bytes = (self.process_bytes or 0) - self._reserved_bytes
        return outside_bytes if self.allocated_bytes is not None and outside_bytes > self._overhead_bytes else 0

    @property
    def _is_capped(self) -> bool:
        """Tell whether the GPU had room for the request, and the process's allowance had none."""
        requested = self.requested_bytes or 0
        is_beyond = self.allowed_bytes is not None and self._reserved_bytes + requested > self.allowed_bytes
        return is_beyond and requested <= (self.free_bytes or 0)

    @property
    def reason(self) -> Reason | None:
        requested, capacity = self.requested_bytes, self.capacity_bytes
        if requested is None:
            return None
        if capacity is None:
            return "large-request" if requested >= 2**40 else None
        if self.free_bytes is None or self.allocated_bytes is None:
            return "large-request" if requested > capacity else None
        if self._is_capped:
            return None
        unallocated, others = self.unallocated_bytes or 0, self._others_bytes
        short_bytes, notable_bytes = requested - self.free_bytes - unallocated, _NOTABLE_SHARE * capacity
        # Where both would have made room, the larger is the reason.
        if others >= max(short_bytes, notable_bytes, unallocated):
            return "other-process"
        if short_bytes <= 0 and unallocated >= notable_bytes:
            return "fragmentation"
        if requested > capacity / 2:
            return "large-request"
        had_room = self.free_bytes > requested + notable_bytes
        return None if had_room or self._outside_bytes else "full"

    def _against_others(self) -> str:
        held = f"{size(self._others_bytes)} of the GPU's {size(self.capacity_bytes or 0)}"
        if sum(each for _, each in self.other_processes) < self._others_bytes / 2:
            who = "another process" if self.process_bytes else "another process or library"
            return f"{held} was most likely held by {who}. Look with nvidia-smi, or use a free GPU."
        pid, pid_bytes = self.other_processes[0]
        if len(self.other_processes) == 1:
            return f"Process {pid} held {size(pid_bytes)} of this GPU. Wait until it ends, or use a free GPU."
        return (
            f"Other processes held {held}, and process {pid} the most, {size(pid_bytes)}. "
            "Use a free GPU. If they are this job's ranks, give each its own with torch.cuda.set_device."
        )

    def _against_fragmentation(self) -> str:
        what = (
            f"Memory was fragmented: PyTorch had {size(self.unallocated_bytes or 0)} reserved and unused, but no free "
            f"block of {size(self.requested_bytes or 0)}."
        )
        if self.is_expandable_set:
            return f"{what} Expandable segments are already enabled, so pad to fewer shapes or lower the batch size."
        if self.is_before_expandable:
            return (
                f"{what} This PyTorch is older than 2.1, which brought expandable_segments. "
                "From 1.10, PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128 may help."
            )
        return f"{what} Set {EXPANDABLE}."

    @property
    def remedy(self) -> str:
        """Say what the figures show, and what follows from them."""
        requested, capacity = size(self.requested_bytes or 0), size(self.capacity_bytes or 0)
        match self.reason:
            case "other-process":
                return self._against_others()
            case "fragmentation":
                return self._against_fragmentation()
            case "large-request":
                gpu = f", on a GPU of {capacity}" if self.capacity_bytes else ""
                return (
                    f"One request was for {requested}{gpu}. Check that tensor's shape for an unintended broadcast, or "
                    "compute it in chunks, as for logits or attention scores."
                )
            case "full":
                held = size(self.allocated_bytes or 0)
                return f"Tensors held {held} of the GPU's {capacity}, and {requested} more was needed. {SMALLER_BATCH}"
        if self._is_capped:
            return (
                f"The process is allowed only {size(self.allowed_bytes or 0)} of the GPU's {capacity}. "
                "Raise set_per_process_memory_fraction, or lower the batch size."
            )
        if self._outside_bytes:
            return (
                f"This process held {size(self._outside_bytes)} outside PyTorch. Look for another library on the GPU, "
                "such as TensorFlow, JAX or an inference engine, or lower the batch size."
            )
        return SMALLER_BATCH

    def to_dict(self) -> dict[str, Any]:
        figures = {key: value for key, value in asdict(self).items() if not key.startswith("is_")}
        others = [{"pid": pid, "bytes": held} for pid, held in self.other_processes]
        return figures | {"other_processes": others, "reason": self.reason}
