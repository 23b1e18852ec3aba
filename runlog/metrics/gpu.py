"""Sums up telemetry for the `gpu/` figures."""

import bisect
from collections.abc import Iterable

from runlog.metrics.figures import Numbers
from runlog.model.telemetry import NO_INDEX, GpuSample
from runlog.model.units import GIB

LONGEST_GAP_S = 600  # nothing is assumed about a longer silence between samples
IDLE_UTIL_PCT = 1
IDLE_S = 30
HELD_BYTES = GIB  # a desktop alone can hold some hundred MiB
_MOST_MARKS = 512


class Load:
    """Keeps one GPU's utilization while a job works on it, to be averaged over any span of time.

    A pause of `IDLE_S` or more is left out, since it is a start-up, a restart or the end, or else `gpu-idle`'s to tell.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self._marks: list[tuple[float, int, float]] = []  # a time, and the samples and their sum up to it
        self._paused = 0  # samples at no load since the last mark
        self._paused_at_s = self._pause_s = self._spacing_s = 0.0

    def add(self, time_s: float, util_pct: float) -> None:
        if util_pct <= IDLE_UTIL_PCT:
            self._paused += 1
            self._paused_at_s = self._paused_at_s if self._paused > 1 else time_s
            self._pause_s = time_s - self._paused_at_s
            return
        marks = self._marks
        last_s, count, total = marks[-1] if marks else (time_s, 0, 0.0)
        if marks and self._paused and self._pause_s < IDLE_S:
            count += self._paused
        if len(marks) > 1 and last_s - marks[-2][0] < self._spacing_s:
            marks.pop()
        marks.append((max(time_s, last_s), count + 1, total + util_pct))
        self._paused = 0
        if len(marks) > _MOST_MARKS:
            marks[:], self._spacing_s = marks[::2], 2 * (time_s - marks[0][0]) / _MOST_MARKS

    @property
    def last_s(self) -> float:
        return self._marks[-1][0] if self._marks else 0.0

    def between(self, first_s: float, last_s: float) -> tuple[float, int, float]:
        """Return the mean, and the samples and the seconds that it covers."""
        start = bisect.bisect_left(self._marks, first_s, key=lambda mark: mark[0])
        end = bisect.bisect_right(self._marks, last_s, key=lambda mark: mark[0]) - 1
        if end <= start:
            return 0.0, 0, 0.0
        seconds, count, total = (after - before for before, after in zip(self._marks[start], self._marks[end]))
        return total / count, int(count), seconds


class TelemetryTotals:
    """Keeps totals over the samples of the run's GPUs, in constant memory and without Polars, for a watch of days."""

    def __init__(self, samples: Iterable[GpuSample] = ()) -> None:
        self.names: dict[str | int, str | None] = {}
        self.busy: set[str | int] = set()
        self.loads: dict[str | int, Load] = {}
        self._previous: dict[str | int, GpuSample] = {}
        self._samples = self._util_samples = 0
        self._util_sum = 0.0
        self._power_max_w: float | None = None
        self._energies: dict[str | int, tuple[float, float]] = {}  # joules, and the seconds that they cover
        self._peak: GpuSample | None = None
        self._peak_bytes = -1
        self.add(samples)

    def add(self, samples: Iterable[GpuSample]) -> None:
        for sample in samples:
            if sample.after_gap:
                self._previous.clear()
            if sample.visible is False or sample.index == NO_INDEX:
                continue
            gpu = sample.identity
            self.names[gpu] = sample.name or self.names.get(gpu)
            if sample.lost:
                continue
            self._samples += 1
            if sample.util_pct is not None:
                self._util_sum, self._util_samples = self._util_sum + sample.util_pct, self._util_samples + 1
                self._add_load(sample, sample.util_pct)
            if sample.util_pct != 0:
                self.busy.add(gpu)
            if sample.power_w is not None and (self._power_max_w is None or sample.power_w > self._power_max_w):
                self._power_max_w = sample.power_w
            if sample.memory_used_bytes is not None and sample.memory_used_bytes > self._peak_bytes:
                self._peak, self._peak_bytes = sample, sample.memory_used_bytes
            if (before := self._previous.get(gpu)) and (energy_j := _energy_between(before, sample)) is not None:
                joules, seconds = self._energies.get(gpu, (0, 0))
                self._energies[gpu] = joules + energy_j, seconds + (sample.time or 0) - (before.time or 0)
            self._previous[gpu] = sample

    def _add_load(self, sample: GpuSample, util_pct: float) -> None:
        if sample.time is not None and (sample.held_bytes is None or sample.held_bytes >= HELD_BYTES):
            if sample.identity not in self.loads:
                self.loads[sample.identity] = Load(sample.index)
            self.loads[sample.identity].add(sample.time, util_pct)

    def figures(self) -> Numbers:
        return {
            "gpu/util_mean_pct": self._util_sum / self._util_samples if self._util_samples else None,
            "gpu/power_max_w": self._power_max_w,
            "gpu/energy_j": sum(joules for joules, _ in self._energies.values()) if self._energies else None,
            "gpu/samples": self._samples or None,
            "gpu/count": len(self.names) or None,
        }

    @property
    def mean_power_w(self) -> float | None:
        """Return the power of all GPUs together, over the time that their samples cover."""
        return sum(joules / seconds for joules, seconds in self._energies.values() if seconds) or None

    @property
    def peak_bytes(self) -> int | None:
        return self._peak.memory_used_bytes if self._peak else None

    @property
    def capacity_bytes(self) -> int | None:
        """Return the capacity of the fullest GPU."""
        return self._peak.memory_total_bytes if self._peak else None


def _energy_between(before: GpuSample, after: GpuSample) -> float | None:
    """Take energy from the GPU's own counter, which a driver reload resets, or else as mean power times time."""
    if before.time is None or after.time is None or after.time < before.time:
        return None
    if before.energy_j is not None and after.energy_j is not None:
        return after.energy_j - before.energy_j if after.energy_j >= before.energy_j else None
    if before.power_w is None or after.power_w is None or after.time - before.time > LONGEST_GAP_S:
        return None
    return (before.power_w + after.power_w) / 2 * (after.time - before.time)
