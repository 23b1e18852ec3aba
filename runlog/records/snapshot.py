"""What a PyTorch memory snapshot shows of its fullest device. Bytes are as requested, unless they are reserved."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from runlog.records.markers import Floats

Phase = Literal["forward", "backward", "optimizer", "other", "no frames", "before recording"]


class Allocation(NamedTuple):
    """What one line of the user's code held at the peak."""

    where: str
    function: str
    bytes: int
    blocks: int


class FailedRequest(NamedTuple):
    """An out-of-memory error in the history, with the memory at that moment."""

    requested_bytes: int
    device_free_bytes: int | None
    allocated_bytes: int
    reserved_bytes: int
    where: str | None


@dataclass(frozen=True, eq=False)
class Snapshot:
    source: str
    device: int
    allocated_bytes: Floats  # at the history's start, and after each of its events
    reserved_bytes: Floats
    phase_bytes: dict[Phase, int]  # at the peak
    allocations: list[Allocation]  # largest first
    fragmented_bytes: int  # at the dump: free, but in a segment that is partly in use
    failure: FailedRequest | None  # the last
    is_expandable: bool

    @property
    def has_history(self) -> bool:
        return len(self.allocated_bytes) > 2  # PyTorch keeps the last event even when it is asked for no history

    @property
    def peak_bytes(self) -> int:
        return int(self.allocated_bytes.max())

    @property
    def peak_reserved_bytes(self) -> int:
        return int(self.reserved_bytes.max())

    @property
    def unused_at_peak_bytes(self) -> int:
        """Return the least that was reserved beyond the peak, at a moment of that peak."""
        return max(0, int(self.reserved_bytes[self.allocated_bytes == self.peak_bytes].min()) - self.peak_bytes)
