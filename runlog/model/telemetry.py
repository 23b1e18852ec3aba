"""One GPU at one moment."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

RECORDING_SCHEMA = 1
NO_INDEX = -1  # of a lost GPU that is known only by its bus address

_Number = TypeVar("_Number", int, float)

THROTTLE_BITS = {
    0x1: "idle",
    0x2: "application_clocks",
    0x4: "power_cap",
    0x8: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
    0x100: "display_clock",
    0x200: "board_limit",
    0x400: "reliability",
}
HARMFUL_THROTTLES = frozenset({"hw_slowdown", "sw_thermal", "hw_thermal", "power_brake"})


# What a GPU can report. A driver's placeholders lie outside: 65535, 2**32 - 1, 2**64 - 1, and DCGM's from 0x7FFFFFF0.
_POSSIBLE = {
    name: bounds
    for names, bounds in {
        "util_pct sm_active_pct tensor_active_pct": (0, 101),
        "memory_used_bytes": (0, 2**43),
        "memory_total_bytes": (1, 2**43),
        "power_w power_limit_w": (0, 10_000),
        "energy_j": (0, 1e15),
        "temperature_c": (-100, 200),
        "sm_clock_mhz memory_clock_mhz": (0, 50_000),
        "ecc_corrected ecc_uncorrected": (0, 0x7FFFFFF0),
    }.items()
    for name in names.split()
}


def reading(name: str, value: _Number) -> _Number | None:
    """Return the value of this field, or None if it is a driver's placeholder."""
    low, high = _POSSIBLE[name]
    return value if low <= value < high else None


def throttle_names(mask: int) -> list[str]:
    bits = (1 << shift for shift in range(mask.bit_length()) if mask >> shift & 1)
    return [THROTTLE_BITS.get(bit, hex(bit)) for bit in bits]


@dataclass(slots=True)
class GpuSample:
    """Holds one GPU's readings at one moment. One that the GPU or the log does not offer is None, never 0."""

    index: int
    time: float | None = None
    uuid: str | None = None
    name: str | None = None
    visible: bool | None = None  # whether it is the run's, where CUDA_VISIBLE_DEVICES or a tracker settles that
    util_pct: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    energy_j: float | None = None  # since the driver loaded
    temperature_c: float | None = None
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    sm_active_pct: float | None = None
    tensor_active_pct: float | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    throttle: list[str] | None = None
    xids: list[int] | None = None  # since the sample before
    processes: list[dict[str, Any]] | None = None
    mig: list[dict[str, Any]] | None = None
    lost: bool = False
    after_gap: bool = field(default=False, compare=False)  # first of a recording that was appended to another

    @property
    def is_throttled(self) -> bool:
        """Say whether the GPU is throttled for a harmful reason. A power cap is usual under load."""
        return not HARMFUL_THROTTLES.isdisjoint(self.throttle or ())

    @property
    def held_bytes(self) -> int | None:
        """Return the used memory, or what the GPU's processes hold where it has no figure of its own."""
        if self.memory_used_bytes is None and self.processes:
            return sum(each["memory_used_bytes"] or 0 for each in self.processes) or None
        return self.memory_used_bytes

    def drop_placeholders(self) -> list[str]:
        """Make each impossible reading unknown, and name them."""
        dropped = [
            name
            for name, (low, high) in _POSSIBLE.items()
            if (value := getattr(self, name)) is not None and not low <= value < high
        ]
        for name in dropped:
            setattr(self, name, None)
        return dropped

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SAMPLE_KEYS}

    @property
    def identity(self) -> str | int:
        return self.uuid or self.index


SAMPLE_KEYS = tuple(each.name for each in fields(GpuSample) if each.name != "after_gap")
