"""The GPU statistics that trackers sample beside a run. They have a time and no step."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from runlog.model.telemetry import GpuSample
from runlog.model.units import GIB, MIB, plural
from runlog.records.log import Log
from runlog.records.series import Series, pivot
from runlog.records.table import Table, check_key_count

HOST_MEMORY_KEY = "_rss_bytes"

_GPU_KEYS = (
    re.compile(r"gpu\.(?P<gpu>\d{1,4})\.(?P<name>\w+)(?:/l:(?P<node>.+))?"),  # W&B
    re.compile(r"(?P<node>.*/)?gpu_(?P<gpu>\d{1,4})_(?P<name>\w+)"),  # MLflow
    re.compile(r"gpu/(?P<gpu>\d{1,4})/(?P<name>\w+)"),  # trackio
    re.compile(r"(?P<name>(?:gpu|vram)/[^/]+)/(?P<gpu>\d{1,4})"),  # DVCLive
)
# W&B writes this for a GPU that its process holds.
_HELD_KEY = re.compile(r"gpu\.process\.(?P<gpu>\d{1,4})\.\w+(?:/l:(?P<node>.+))?")
_THROTTLES = {
    "sw_thermal": {"throttle_thermal": 1},
    "power_cap": {"throttle_power": 1},
    "hw_slowdown": {"throttle_hw_slowdown": 1},
    "application_clocks": {"throttle_apps": 1},
}
_FIELDS = _THROTTLES | {
    # DVCLive's `gpu/usage (%)` is memory activity divided by utilization, so it is not read.
    "util_pct": {"gpu": 1, "utilization_percentage": 1, "utilization": 1},
    "memory_used_bytes": {
        "memoryAllocatedBytes": 1,
        "memoryUsed": MIB,
        "memory_usage_megabytes": 10**6,
        "allocated_memory": GIB,
        "vram/usage (GB)": GIB,
    },
    "memory_total_bytes": {"total_memory": GIB, "vram/total (GB)": GIB},
    "power_w": {"powerWatts": 1, "power_usage_watts": 1, "power": 1},
    "power_limit_w": {"enforcedPowerLimitWatts": 1, "power_limit": 1},
    "temperature_c": {"temp": 1},
    "sm_clock_mhz": {"smClock": 1, "sm_clock": 1},
    "energy_j": {"energy_consumed": 1},
    "memory_clock_mhz": {"memoryClock": 1, "memory_clock": 1},
    "ecc_corrected": {"correctedMemoryErrors": 1, "corrected_memory_errors": 1},
    "ecc_uncorrected": {"uncorrectedMemoryErrors": 1, "uncorrected_memory_errors": 1},
}
_MEANING = {name: (field, factor) for field, names in _FIELDS.items() for name, factor in names.items()}
_SAME_SAMPLE_S = 0.05  # a tracker stamps each key of one sample a moment apart


def _gpu_of(match: re.Match[str]) -> tuple[int, str | None]:
    """Return a GPU's index, and a name that tells it from the same index on another node."""
    node = match.groupdict().get("node")
    return int(match["gpu"]), f"{node.removesuffix('/')}/{match['gpu']}" if node else None


@lru_cache(maxsize=4096)
def _meaning(key: str) -> tuple[tuple[int, str | None], str, int] | None:
    for pattern in _GPU_KEYS:
        if (match := pattern.fullmatch(key)) and match["name"] in _MEANING:
            return _gpu_of(match), *_MEANING[match["name"]]
    return None


def _samples(points: Iterable[tuple[float, str, float]]) -> list[GpuSample]:
    samples: list[GpuSample] = []
    latest: dict[tuple[int, str | None], GpuSample] = {}
    for time_s, key, value in points:
        if (meaning := _meaning(key)) is None or abs(value) > 1e30:
            continue
        gpu, field, factor = meaning
        sample = latest.get(gpu)
        if sample is None or time_s - (sample.time or 0) > _SAME_SAMPLE_S:
            sample = latest[gpu] = GpuSample(gpu[0], time_s, uuid=gpu[1])
            samples.append(sample)
        if field in _THROTTLES:
            sample.throttle = sample.throttle or []
            if value:
                sample.throttle.append(field)
        else:
            setattr(sample, field, round(value * factor) if field.endswith(("_bytes", "corrected")) else value)
    return samples


def _own(samples: list[GpuSample], keys: set[str], notes: list[str]) -> list[GpuSample]:
    """Keep the run's own GPUs. Trackers sample every GPU, and only W&B, outside a container, says which it holds."""
    held = {_gpu_of(match) for match in map(_HELD_KEY.fullmatch, keys) if match}
    if not held:
        if (count := len({sample.identity for sample in samples})) > 1:
            notes.append(
                f"GPU figures cover all {count} GPUs that the tracker saw. It does not say which the run used."
            )
        return samples
    own = [replace(sample, visible=True) for sample in samples if (sample.index, sample.uuid) in held]
    if busy := {each.identity for each in samples if (each.util_pct or 0) >= 50} - {each.identity for each in own}:
        notes.append(
            f"GPU figures cover the {plural(len(held), 'GPU')} that W&B's process held, and leave out {len(busy)} more "
            "in use. If those ran other ranks of this job, its energy is higher and MFU needs --num-gpus."
        )
    return own


def added(log: Log, points: Iterable[tuple[float, str, float]]) -> Log:
    """Add triples of Unix time, key and value to `log`, as its GPU samples and its peak host memory."""
    ordered = sorted(point for point in points if math.isfinite(point[0] + point[2]))
    log = replace(log, samples=[], notes=list(log.notes))
    for sample in _own(_samples(ordered), {key for _, key, _ in ordered}, log.notes):
        log.add_sample(sample)
    if (peak_rss_mib := max((value for _, key, value in ordered if key == "proc.memory.rssMB"), default=0)) > 0:
        log.table = log.table.tail(0)
        log.table.append(Table.of([(0, {HOST_MEMORY_KEY: peak_rss_mib * MIB})]))
    return replace(log, samples_are_own=bool(log.samples))


def with_series(log: Log, series: Mapping[str, Series]) -> Log:
    """Make a tracker's series the rows of `log`. Those under `system/` count samples, not training steps."""
    check_key_count(len(series))
    points = (
        (time_s, key.removeprefix("system/"), value)
        for key, each in series.items()
        if key.startswith("system/") and each.times_s is not None
        for time_s, value in zip(each.times_s.tolist(), each.values.tolist())
    )
    table = pivot({key: each for key, each in series.items() if not key.startswith("system/")})
    return added(replace(log, table=table), points)
