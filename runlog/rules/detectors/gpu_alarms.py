"""Finding faults in GPU samples. One pass serves a recording and a live watch alike."""

import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from runlog.metrics.gpu import HELD_BYTES, IDLE_S, IDLE_UTIL_PCT, LONGEST_GAP_S
from runlog.metrics.memory import TREND_BLOCKS, Trend, trend
from runlog.model.finding import SEVERITY_RANK, Place, Severity
from runlog.model.telemetry import HARMFUL_THROTTLES, NO_INDEX, GpuSample
from runlog.model.text import sentence
from runlog.model.units import duration, plural, size
from runlog.rules.defect import Defect, single

_Value = float | str | None  # a finding's value

LEAST_GROWTH = 0.01
_WORKING_UTIL_PCT = 5  # a desktop, or a process that only opens the GPU, stays under this
_CALM_S = 60  # a throttle that returns sooner is the same episode
_FAULT_CALM_S = 3600  # and so is an Xid, an ECC error or a lost GPU
_LASTING_THROTTLE_S = 10
_GROWTH_S = 30
_GROWTH_POINTS = 16 * TREND_BLOCKS
_KEPT_EPISODES = 10
# The Xids that NVIDIA's Kubernetes device plugin counts as an application's, after which the GPU is still healthy.
_APPLICATION_XIDS = {
    13: "a graphics engine exception",
    31: "an illegal memory access",
    43: "the GPU stopped processing a program",
    45: "a cleanup after an earlier error or a kill",
    68: "a video processor exception",
    109: "a context switch timeout",
}
# After these the job goes on, or dies by itself: a row of memory was remapped, single-bit errors were corrected, or
# the error was contained in one process.
_SURVIVABLE_XIDS = {*_APPLICATION_XIDS, 63, 92, 94}
_XIDS = _APPLICATION_XIDS | {
    48: "a double-bit ECC error",
    74: "an NVLink error",
    79: "the GPU has fallen off the bus",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
}
_APPLICATION_HINT = (
    "This Xid is an application error, not a hardware fault. Read the job's own output, and run it with "
    "CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer. Suspect the GPU only if other jobs fail on it too."
)


@dataclass
class _Gpu:
    """What is remembered about one GPU. It is bounded, however long the watch."""

    last: GpuSample | None = None
    ecc: int | None = None
    faulted_at_s: dict[str, float] = field(default_factory=dict)
    throttled_since_s: float | None = None  # without a break
    idle_since_s: float | None = None
    idle_samples: int = 0
    is_idle: bool = False
    throttled_at_s: dict[Severity, float] = field(default_factory=dict)
    memory: list[tuple[float, int]] = field(default_factory=list)
    memory_spacing_s: float = 0.5
    has_grown: bool = False
    has_hardware_xid: bool = False
    unused_since_s: float | None = None  # beside a GPU that works
    unused_samples: int = 0


def _readings(sample: GpuSample) -> str:
    readings = ((sample.temperature_c, "C"), (sample.power_w, "W"), (sample.sm_clock_mhz, "MHz"))
    state = ", ".join(f"{value:.0f} {unit}" for value, unit in readings if value is not None)
    return f"; {state}" if state else ""


def _capped(sample: GpuSample, at_most: Severity) -> Severity:
    """Lower a fault to a note on a GPU that is not the job's: it is worth knowing, and no reason to stop the job."""
    return "note" if sample.visible is False else at_most


def _defect(
    sample: GpuSample, what: str, value: _Value = None, at_most: Severity = "error", hint: str | None = None
) -> Defect:
    index = None if sample.index == NO_INDEX else sample.index
    subject = f"GPU {index}"
    if index is None:
        subject = f"The GPU at bus {sample.uuid}" if sample.uuid else "A GPU"
    if sample.visible is False:
        subject += ", which is not the job's,"
    defect = single(Place(value=value), f"{subject} {what}", hint=hint)
    return replace(defect, gpu=index, at_most=_capped(sample, at_most), count=1)


def _new_ecc_errors(count: int) -> str:
    return f"has {plural(count, 'new uncorrected ECC error')}"


def _memory_trend(points: list[tuple[float, int]]) -> Trend:
    width, usual_rise = len(points) // TREND_BLOCKS, (points[-1][1] - points[0][1]) / len(points)
    blocks = [list(zip(*points[start : start + width])) for start in range(0, len(points), width)]
    times_s, levels = ([statistics.median(block[axis]) for block in blocks] for axis in (0, 1))
    noise = statistics.median(abs(after[1] - before[1] - usual_rise) for before, after in itertools.pairwise(points))
    return trend(times_s, levels, noise)


class GpuAlarms:
    def __init__(self) -> None:
        self._gpus: dict[str | int, _Gpu] = {}
        self._defects: dict[tuple[str, int], Defect] = {}
        self._begun: list[tuple[str, Defect]] = []
        self.lasting: list[tuple[str, Defect]] = []  # what the last sample shows, and no job should go on with
        self._worked_at_s: float | None = None  # on any GPU
        self._used: set[str | int] = set()

    @classmethod
    def over(cls, samples: Iterable[GpuSample], aftermath: Iterable[GpuSample] = ()) -> "GpuAlarms":
        alarms = cls()
        for sample in samples:
            alarms.feed(sample)
        for sample in aftermath:  # a GPU is rightly idle once the run is over, but a fault may be why it is
            alarms._check_faults(alarms._gpus.setdefault(sample.identity, _Gpu()), sample)
        return alarms

    def defects(self, rule_name: str) -> list[Defect]:
        return [defect for (name, _), defect in self._defects.items() if name == rule_name]

    def feed(self, sample: GpuSample) -> list[tuple[str, Defect]]:
        """Take in a sample, and return the episodes that begin with it, each with its rule's name."""
        if sample.after_gap:
            self._gpus.clear()
        gpu = self._gpus.setdefault(sample.identity, _Gpu())
        self._begun, self.lasting = [], []
        if gpu.last and (sample.time or 0) - (gpu.last.time or 0) > LONGEST_GAP_S:
            gpu.idle_since_s, gpu.unused_since_s, gpu.memory = None, None, []
        if sample.visible is not False:  # how another job uses its GPU is not this run's affair
            self._check_throttle(gpu, sample)
            if sample.time is not None:
                self._check_idle(gpu, sample, sample.time)
                self._check_unused(gpu, sample, sample.time)
                self._check_growth(gpu, sample, sample.time)
        self._check_faults(gpu, sample)
        return self._begun

    def _begin(
        self,
        rule_name: str,
        sample: GpuSample,
        what: str,
        value: _Value = None,
        at_most: Severity = "error",
        hint: str | None = None,
    ) -> None:
        """Begin an episode. In the summary it replaces milder ones, and those that do not have the rule's own hint."""
        defect = _defect(sample, what, value, at_most, hint)
        at_most = defect.at_most
        defect.headline = sentence(defect.say(0)) if rule_name == "memory-growth" else None
        self._begun.append((rule_name, defect))
        known = self._defects.get((rule_name, sample.index))
        if known is None or SEVERITY_RANK[at_most] > SEVERITY_RANK[known.at_most] or (known.hint and not hint):
            self._defects[rule_name, sample.index] = replace(defect)
        elif at_most == known.at_most:
            known.places = [*known.places, *defect.places][:_KEPT_EPISODES]
            known.count = (known.count or 0) + 1

    def _goes_on(self, rule_name: str, sample: GpuSample, at_most: Severity = "error") -> None:
        if (known := self._defects.get((rule_name, sample.index))) and known.at_most == _capped(sample, at_most):
            known.places = [*known.places[:-1], replace(known.places[-1], count=known.places[-1].count + 1)]
            known.count = (known.count or 0) + 1

    def _fault(
        self, rule_name: str, gpu: _Gpu, sample: GpuSample, what: str, value: _Value = None, hint: str | None = None
    ) -> bool:
        """Begin an episode, unless the GPU had this fault lately, and return whether it had."""
        kind = f"{what if rule_name == 'gpu-xid' else rule_name} {_capped(sample, 'error')}"
        before_s, now_s = gpu.faulted_at_s.get(kind), sample.time or 0
        gpu.faulted_at_s[kind] = now_s
        is_known = before_s is not None and now_s - before_s <= _FAULT_CALM_S
        if is_known:
            self._goes_on(rule_name, sample)
        else:
            self._begin(rule_name, sample, what, value, hint=hint)
        if not (rule_name == "gpu-xid" and value in _SURVIVABLE_XIDS):
            self.lasting.append((rule_name, _defect(sample, what, value)))
        return is_known

    def _ecc_errors(self, gpu: _Gpu, sample: GpuSample, count: int) -> None:
        """Record new ECC errors. A count that keeps rising is one fault, and the summary gives the sum."""
        if self._fault("gpu-ecc", gpu, sample, _new_ecc_errors(count), count):
            known = self._defects["gpu-ecc", sample.index]
            if known.at_most == _capped(sample, "error"):
                first, *later = known.places
                total = first.value + count
                known.places = [replace(first, value=total), *later]
                known.say = _defect(sample, _new_ecc_errors(total)).say

    def _check_faults(self, gpu: _Gpu, sample: GpuSample) -> None:
        if sample.lost:
            self._fault("gpu-lost", gpu, sample, "no longer answers the driver, or needs a reset")
        gpu.has_hardware_xid |= any(xid not in _APPLICATION_XIDS for xid in sample.xids or ())
        for xid in sorted(dict.fromkeys(sample.xids or ()), key=_APPLICATION_XIDS.__contains__):
            what = f"raised Xid {xid}" + (f": {_XIDS[xid]}" if xid in _XIDS else "")
            # After a fault of the hardware, an application's error is its echo.
            self._fault("gpu-xid", gpu, sample, what, xid, None if gpu.has_hardware_xid else _APPLICATION_HINT)
        if sample.ecc_uncorrected is not None:
            if gpu.ecc is not None and (new := int(sample.ecc_uncorrected - gpu.ecc)) > 0:
                self._ecc_errors(gpu, sample, new)
            gpu.ecc = sample.ecc_uncorrected
        gpu.last = sample

    def _check_throttle(self, gpu: _Gpu, sample: GpuSample) -> None:
        harmful = sorted(HARMFUL_THROTTLES.intersection(sample.throttle or ()))
        if harmful == ["hw_slowdown"] and not (gpu.last and "hw_slowdown" in (gpu.last.throttle or ())):
            harmful = []  # this bit flickers when the clock changes
        now_s = sample.time or 0
        if not harmful:
            gpu.throttled_since_s = None
        elif gpu.throttled_since_s is None:
            gpu.throttled_since_s = now_s
        elif now_s - gpu.throttled_since_s >= _LASTING_THROTTLE_S:
            self.lasting.append(("gpu-throttled", _defect(sample, f"stays throttled ({', '.join(harmful)})")))
        if not harmful and "power_cap" not in (sample.throttle or ()):
            return
        severity: Severity = "error" if harmful else "note"
        before_s = gpu.throttled_at_s.get(severity)
        gpu.throttled_at_s[severity] = now_s
        was_throttled = gpu.last and gpu.last.is_throttled
        if before_s is not None and (not harmful or now_s - before_s <= _CALM_S or was_throttled):
            self._goes_on("gpu-throttled", sample, severity)
            return
        what = f"is throttled ({', '.join(harmful)})" if harmful else "is at its power cap, as is usual under full load"
        self._begin("gpu-throttled", sample, what + _readings(sample), ",".join(harmful) or "power_cap", severity)

    def _check_idle(self, gpu: _Gpu, sample: GpuSample, now_s: float) -> None:
        held = sample.held_bytes or 0
        if sample.util_pct is None or sample.util_pct > IDLE_UTIL_PCT or held < HELD_BYTES:
            gpu.idle_since_s = None
            return
        if gpu.idle_since_s is None:
            gpu.idle_since_s, gpu.idle_samples, gpu.is_idle = now_s, 0, False
        gpu.idle_samples += 1
        if gpu.is_idle:
            self._goes_on("gpu-idle", sample)
        elif gpu.idle_samples >= 3 and (idle_s := now_s - gpu.idle_since_s) >= IDLE_S:
            gpu.is_idle = True
            what = f"held {size(held)} at no load for {duration(idle_s * 1000)} or more"
            self._begin("gpu-idle", sample, what, idle_s)

    def _check_unused(self, gpu: _Gpu, sample: GpuSample, now_s: float) -> None:
        """Look for a GPU that never works or holds memory. One that does so after all is taken off the summary."""
        if sample.util_pct is None or sample.lost:
            return
        if sample.util_pct > _WORKING_UTIL_PCT:
            self._worked_at_s = now_s
        if sample.util_pct > _WORKING_UTIL_PCT or (sample.held_bytes or 0) >= HELD_BYTES:
            self._used.add(sample.identity)
            self._defects.pop(("gpu-unused", sample.index), None)
        if sample.identity in self._used or self._worked_at_s is None:
            return
        if ("gpu-unused", sample.index) in self._defects:
            self._goes_on("gpu-unused", sample)
        elif now_s - self._worked_at_s > IDLE_S:
            gpu.unused_since_s = None
        elif gpu.unused_since_s is None:
            gpu.unused_since_s, gpu.unused_samples = self._worked_at_s, 1
        else:
            gpu.unused_samples += 1
            if gpu.unused_samples >= 3 and (unused_s := self._worked_at_s - gpu.unused_since_s) >= IDLE_S:
                self._begin("gpu-unused", sample, "has done no work, while another GPU has been busy", unused_s)

    def _check_growth(self, gpu: _Gpu, sample: GpuSample, now_s: float) -> None:
        used, points = sample.memory_used_bytes, gpu.memory
        is_too_soon = points and now_s - points[-1][0] < gpu.memory_spacing_s
        if gpu.has_grown or not used or (sample.util_pct or 0) < 50 or is_too_soon:
            return
        if points and used < points[-1][1] / 2:  # another job
            points.clear()
        points.append((now_s, used))
        if len(points) > _GROWTH_POINTS:
            points[:], gpu.memory_spacing_s = points[::2], 2 * (now_s - points[0][0]) / _GROWTH_POINTS
        if len(points) % TREND_BLOCKS or len(points) < 3 * TREND_BLOCKS or now_s - points[0][0] < _GROWTH_S:
            return
        found = _memory_trend(points)
        if found.slope > 0 and found.last >= found.first * (1 + LEAST_GROWTH):
            gpu.has_grown, total = True, sample.memory_total_bytes
            what = f"memory grows by {size(found.slope * 60)} a minute"
            if total and total > used:
                what += f", and will be full in {duration((total - used) / found.slope * 1000)}"
            self._begin("memory-growth", sample, what, found.slope)
