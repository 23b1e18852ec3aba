"""One GPU at one moment."""

from dataclasses import dataclass, field, fields
from typing import Any

RECORDING_SCHEMA = 1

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


def throttle_names(mask: int) -> list[str]:
    bits = (1 << shift for shift in range(mask.bit_length()) if mask >> shift & 1)
    return [THROTTLE_BITS.get(bit, hex(bit)) for bit in bits]


@dataclass(slots=True)
class GpuSample:
    """None is unknown: a field that the GPU or the log does not offer is never 0."""

    index: int
    time: float | None = None
    uuid: str | None = None
    name: str | None = None
    visible: bool | None = None  # whether CUDA_VISIBLE_DEVICES names it, where that is set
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
        """For a harmful reason. A power cap is usual under load."""
        return not HARMFUL_THROTTLES.isdisjoint(self.throttle or ())

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SAMPLE_KEYS}

    @property
    def identity(self) -> str | int:
        return self.uuid or self.index


SAMPLE_KEYS = tuple(each.name for each in fields(GpuSample) if each.name != "after_gap")
