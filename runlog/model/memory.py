"""A component's memory, as six byte counts."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields

from runlog.model.units import size


@dataclass(frozen=True, slots=True)
class MemoryStats:
    """Holds a component's memory. Counts add field by field, so a parent is the sum of its parts."""

    device_parameter_bytes: int = 0
    device_state_bytes: int = 0
    device_gradient_bytes: int = 0
    host_parameter_bytes: int = 0
    host_state_bytes: int = 0
    host_gradient_bytes: int = 0

    def __post_init__(self) -> None:
        for name in MEMORY_COUNTS:
            value = getattr(self, name)
            if isinstance(value, bool) or value < 0 or value % 1:
                raise ValueError(f"{name} must be a whole number of bytes, 0 or more, not {value!r}")

    def __add__(self, other: "MemoryStats") -> "MemoryStats":
        if not isinstance(other, MemoryStats):
            return NotImplemented
        return MemoryStats(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other))))

    def __radd__(self, other: int) -> "MemoryStats":
        return self if other == 0 else NotImplemented  # sum() starts from 0

    @property
    def total_device_bytes(self) -> int:
        return self.device_parameter_bytes + self.device_state_bytes + self.device_gradient_bytes

    @property
    def total_host_bytes(self) -> int:
        return self.host_parameter_bytes + self.host_state_bytes + self.host_gradient_bytes

    @property
    def total_bytes(self) -> int:
        return self.total_device_bytes + self.total_host_bytes

    def rows(self) -> list[tuple[str, int, int]]:
        """List each category with its device bytes and host bytes, ending with the total."""
        return [
            ("Parameters", self.device_parameter_bytes, self.host_parameter_bytes),
            ("State", self.device_state_bytes, self.host_state_bytes),
            ("Gradients", self.device_gradient_bytes, self.host_gradient_bytes),
            ("Total", self.total_device_bytes, self.total_host_bytes),
        ]

    def __str__(self) -> str:
        cells = [("", "Device", "Host"), *((name, size(device), size(host)) for name, device, host in self.rows())]
        return "\n".join(f"{name:<10} {device:>11} {host:>11}" for name, device, host in cells)


MEMORY_COUNTS = tuple(field.name for field in fields(MemoryStats))
MEMORY_TOTALS = ("total_device_bytes", "total_host_bytes", "total_bytes")


def component_tree(components: Mapping[str, MemoryStats]) -> list[tuple[tuple[str, ...], MemoryStats]]:
    """List every node of the dotted names with its parts included: parents first, the largest sibling first."""
    totals: dict[tuple[str, ...], MemoryStats] = {}
    for name, own in components.items():
        parts = tuple(name.split(".", 32))
        for depth in range(1, len(parts) + 1):
            totals[parts[:depth]] = totals.get(parts[:depth], MemoryStats()) + own

    def position(path: tuple[str, ...]) -> list[tuple[int, str]]:
        return [(-totals[path[: depth + 1]].total_bytes, part) for depth, part in enumerate(path)]

    return [(path, totals[path]) for path in sorted(totals, key=position)]
