"""Measures memory: peaks over every record, the breakdown at its last report, and growth."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from runlog.metrics.figures import Numbers
from runlog.metrics.gpu import TelemetryTotals
from runlog.metrics.quantiles import block_medians, median
from runlog.model.memory import MEMORY_COUNTS, MEMORY_TOTALS, MemoryStats
from runlog.records.markers import ABSENT, Array
from runlog.records.snapshot import Snapshot
from runlog.timeline.columns import ATTEMPT, HAS_STEP
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

TREND_BLOCKS = 8
_FEWEST_TREND_ROWS = 3 * TREND_BLOCKS


def _breakdown_total(rows: Rows, place: str) -> Array | None:
    parts = [rows[name] for name in MEMORY_COUNTS if name.startswith(place) and name in rows]
    if not parts:
        return None
    stacked = np.stack(parts)
    return np.where(np.isfinite(stacked).any(axis=0), np.nansum(stacked, axis=0), ABSENT)


def device_bytes(rows: Rows) -> Array | None:
    """Return the memory allocated or used if logged, else that reserved, else the breakdown's device total."""
    for name in ("memory_bytes", "memory_reserved_bytes"):
        if name in rows and np.isfinite(rows[name]).any():
            return rows[name]
    return _breakdown_total(rows, "device")


def host_bytes(rows: Rows) -> Array | None:
    return rows["memory_host_bytes"] if "memory_host_bytes" in rows else _breakdown_total(rows, "host")


def _peak(values: Array | None) -> tuple[int | None, int]:
    """Return the largest value and its row."""
    if values is None or not (usable := np.isfinite(values) & (values >= 0)).any():
        return None, 0
    row = int(np.where(usable, values, -1).argmax())
    return round(values[row]), row


def breakdown(run: Run) -> MemoryStats | None:
    """Sum the components, or else take the last step that reported any count."""
    if run.log.components:
        return sum(run.log.components.values(), MemoryStats())
    for rows in (run.surviving, run.records):
        reported = {name: rows[name][np.isfinite(rows[name])] for name in MEMORY_COUNTS if name in rows}
        if last := {name: int(values[-1]) for name, values in reported.items() if len(values)}:
            return MemoryStats(**last)
    return None


@dataclass(frozen=True)
class Trend:
    """Says how a series moved over its blocks' medians."""

    slope: float  # 0 unless the rise is sustained
    first: float
    last: float


def trend(xs: Sequence[float], levels: Sequence[float], noise: float = 0) -> Trend:
    """Fit a trend. A rise is sustained if most blocks add to it and the last still do, unlike a jump and a plateau."""
    rises = [after - before for before, after in itertools.pairwise(levels)]
    total = levels[-1] - levels[0]
    rising = sum(rise > max(0, 0.25 * total / len(rises)) for rise in rises)
    is_sustained = (
        rising >= 0.7 * len(rises)
        and total - max(rises) > max(total / 2, 4 * noise)
        and sum(rises[-3:]) > 0.5 * total * 3 / len(rises)
    )
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in itertools.combinations(zip(xs, levels), 2) if x2 > x1]
    return Trend(statistics.median(slopes) if is_sustained and slopes else 0.0, levels[0], levels[-1])


def growth(run: Run, on_host: bool = False) -> tuple[Trend, Rows] | None:
    """Fit the trend in bytes a step. A restart frees memory, so it is of the last attempt or the longest."""
    rows = run.steady
    values = (host_bytes if on_host else device_bytes)(rows)
    if values is None or not rows.size:
        return None
    attempts = dict.fromkeys((int(rows[ATTEMPT][-1]), int(np.bincount(rows[ATTEMPT]).argmax())))
    masks = [np.isfinite(values) & (rows[ATTEMPT] == attempt) for attempt in attempts]
    trends = [_trend_over(rows.where(mask), values[mask]) for mask in masks if mask.sum() >= _FEWEST_TREND_ROWS]
    return max(trends, key=lambda found: found[0].slope > 0, default=None)


def _trend_over(rows: Rows, values: Array) -> tuple[Trend, Rows]:
    block_rows = rows.size // TREND_BLOCKS
    levels = block_medians(values, block_rows)
    steps = rows["step"][rows.size % block_rows + block_rows // 2 :: block_rows].astype(float)
    # How far a block's median strays by chance, from the scatter of neighbouring rows.
    changes = np.diff(values[-4096:])
    noise = 1.5 * median(np.abs(changes - median(changes))) / np.sqrt(block_rows)
    return trend(steps.tolist(), levels.tolist(), noise), rows


@dataclass(frozen=True)
class Peaks:
    """Holds the highest readings on any record of a log's last run."""

    device_bytes: int | None
    step: int | None  # of that reading
    is_measured: bool  # or else it is the sum of a breakdown
    reserved_bytes: int | None
    host_bytes: int | None
    capacity_bytes: int | None

    @classmethod
    def of(cls, run: Run) -> "Peaks":
        records = run.records
        peak_bytes, row = _peak(device_bytes(records))
        others = (
            records.optional("memory_reserved_bytes"),
            host_bytes(records),
            records.optional("memory_total_bytes"),
        )
        return cls(
            peak_bytes,
            int(records["step"][row]) if peak_bytes is not None and records[HAS_STEP][row] else None,
            "memory_bytes" in records or "memory_reserved_bytes" in records,
            *(_peak(values)[0] for values in others),
        )

    def joined(self, later: "Peaks") -> "Peaks":
        def higher(name: str) -> "Peaks":
            return max(self, later, key=lambda peaks: getattr(peaks, name) or -1)

        names = "reserved_bytes", "host_bytes", "capacity_bytes"
        return replace(higher("device_bytes"), **{name: getattr(higher(name), name) for name in names})


def of_snapshot(snapshot: Snapshot | None) -> Numbers:
    if snapshot is None:
        return {}
    return {
        "memory/peak_bytes": snapshot.peak_bytes,
        "memory/peak_reserved_bytes": snapshot.peak_reserved_bytes,
        "memory/unused_at_peak_bytes": snapshot.unused_at_peak_bytes if snapshot.has_history else None,
        "memory/fragmented_bytes": snapshot.fragmented_bytes,
    }


def figures(peaks: Peaks, stats: MemoryStats | None, telemetry: TelemetryTotals) -> Numbers:
    """Give the `memory/` figures. The peak is the log's own reading, else the telemetry's, else a breakdown's sum."""
    counts = asdict(stats) | {name: getattr(stats, name) for name in MEMORY_TOTALS} if stats else {}
    peak_bytes, step = peaks.device_bytes, peaks.step
    if telemetry.peak_bytes is not None and (peak_bytes is None or not peaks.is_measured):
        peak_bytes, step = telemetry.peak_bytes, None
    peak_bytes = counts.get("total_device_bytes") if peak_bytes is None else peak_bytes
    # What is left is set by the fullest reading: allocated is less than reserved, and that less than used.
    fullest = max(peak_bytes or 0, peaks.reserved_bytes or 0, telemetry.peak_bytes or 0)
    capacity = peaks.capacity_bytes or telemetry.capacity_bytes
    values = {
        "peak_bytes": peak_bytes,
        "peak_step": step,
        "peak_reserved_bytes": peaks.reserved_bytes,
        "peak_host_bytes": counts.get("total_host_bytes") if peaks.host_bytes is None else peaks.host_bytes,
        "capacity_bytes": capacity,
        "headroom_bytes": capacity - fullest if capacity and 0 < fullest <= capacity else None,
    }
    return {f"memory/{key}": value for key, value in (values | counts).items()}
