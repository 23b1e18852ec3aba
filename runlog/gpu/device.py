"""Reading one GPU. An unsupported field costs that field alone; a lost GPU is news."""

from collections.abc import Callable
from typing import Any

import pynvml

from runlog.gpu.visibility import Identity
from runlog.model.telemetry import GpuSample, throttle_names

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_PERMANENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_SM_ACTIVITY, _TENSOR_ACTIVITY = 2, 5  # GPM metric ids
_ACTIVITY_WINDOW_S = 0.1  # GPM needs its two samples at least this far apart


def _scaled(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor


class Device:
    """Identity is read once, because a lost GPU no longer answers even to its name."""

    def __init__(self, index: int) -> None:
        self.lost = False
        self._unsupported: set[tuple[Any, ...]] = set()
        self.handle = self.call("nvmlDeviceGetHandleByIndex", index)
        self._slices = self._mig_slices()
        self.identity = Identity(index, self._get("UUID"), self._get("Name"), tuple(self._slices))
        self._activity_samples: list[Any] | None = None
        self._activity_time: float | None = None

    def call(self, function: str, *arguments: Any) -> Any:
        """The one wrapper around pynvml: its answer, or None. A call that cannot work is not made again."""
        key = (function, *(each if isinstance(each, int) else id(each) for each in arguments))
        if key in self._unsupported:
            return None
        query: Callable[..., Any] | None = getattr(pynvml, function, None)
        try:
            if query is not None:
                answer = query(*arguments)
                return True if answer is None else answer
        except pynvml.NVMLError as error:
            self.lost |= error.value in _LOST
            if error.value in _PERMANENT and function.startswith("nvmlDevice"):
                self._unsupported.add(key)
        except (pynvml.NVMLLibraryMismatchError, UnicodeDecodeError):
            pass  # an old driver; a name that is not UTF-8 under WSL
        return None

    def _get(self, what: str, *arguments: Any, handle: Any = None) -> Any:
        handle = self.handle if handle is None else handle
        return None if handle is None else self.call(f"nvmlDeviceGet{what}", handle, *arguments)

    def _first(self, *queries: tuple[Any, ...], handle: Any = None) -> Any:
        """The first answer among the newer and older spellings of one query."""
        answers = (self._get(*query, handle=handle) for query in queries)
        return next((answer for answer in answers if answer is not None), None)

    def _mig_slices(self) -> dict[str, Any]:
        mode = self._get("MigMode")
        count = self._get("MaxMigDeviceCount") or 0 if mode and mode[0] else 0
        handles = [self._get("MigDeviceHandleByIndex", slot) for slot in range(count)]
        return {self._get("UUID", handle=each) or f"MIG-{slot}": each for slot, each in enumerate(handles) if each}

    def utilization_pct(self) -> float | None:
        rates = self._get("UtilizationRates")
        return None if rates is None else rates.gpu

    def memory_bytes(self, handle: Any = None) -> tuple[int | None, int | None]:
        """Used and total. Version 2 leaves out the driver's reservation, as nvidia-smi does."""
        memory = self._first(("MemoryInfo", pynvml.nvmlMemory_v2), ("MemoryInfo",), handle=handle)
        return (memory.used, memory.total) if memory is not None and memory.total else (None, None)

    def processes(self) -> list[dict[str, Any]] | None:
        """PIDs are the host's, so in a container they may match nothing."""
        running = self._first(("ComputeRunningProcesses_v3",), ("ComputeRunningProcesses_v2",))
        if running is None:
            return None
        return [
            {"pid": each.pid, "name": self.call("nvmlSystemGetProcessName", each.pid), "memory_used_bytes": used}
            for each in running
            for used in [each.usedGpuMemory]
        ]

    def _activity_pct(self, now: float) -> tuple[float | None, float | None]:
        """SM and tensor activity since the last sample, on GPUs from Hopper on."""
        if self._activity_samples is None:
            support = self.call("nvmlGpmQueryDeviceSupport", self.handle)
            offered = support is not None and support.isSupportedDevice
            self._activity_samples = [self.call("nvmlGpmSampleAlloc") for _ in range(2 if offered else 0)]
        before = self._activity_time
        if not self._activity_samples or None in self._activity_samples:
            return None, None
        if before is not None and now - before < _ACTIVITY_WINDOW_S:
            return None, None
        self._activity_samples.reverse()
        taken = self.call("nvmlGpmSampleGet", self.handle, self._activity_samples[1]) is not None
        self._activity_time = now if taken else None
        if before is None or not taken:
            return None, None
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, 2
        query.sample1, query.sample2 = self._activity_samples
        query.metrics[0].metricId, query.metrics[1].metricId = _SM_ACTIVITY, _TENSOR_ACTIVITY
        if self.call("nvmlGpmMetricsGet", query) is None:
            return None, None
        sm, tensor = (None if each.nvmlReturn else each.value for each in query.metrics[:2])
        return sm, tensor

    def sample(self, now: float) -> GpuSample:
        sample = GpuSample(self.identity.index, now, self.identity.uuid, self.identity.name)
        was_lost, self.lost = self.lost, False
        if self.handle is None:
            self.lost = sample.lost = was_lost
            return sample
        sample.util_pct = self.utilization_pct()
        sample.memory_used_bytes, sample.memory_total_bytes = self.memory_bytes()
        sample.power_w = _scaled(self._get("PowerUsage"), 1000)
        sample.power_limit_w = _scaled(self._first(("EnforcedPowerLimit",), ("PowerManagementLimit",)), 1000)
        sample.energy_j = _scaled(self._get("TotalEnergyConsumption"), 1000)
        sample.temperature_c = self._first(("TemperatureV", 0), ("Temperature", 0))
        sample.sm_clock_mhz = self._get("ClockInfo", pynvml.NVML_CLOCK_SM)
        sample.memory_clock_mhz = self._get("ClockInfo", pynvml.NVML_CLOCK_MEM)
        reasons = self._first(("CurrentClocksEventReasons",), ("CurrentClocksThrottleReasons",))
        sample.throttle = None if reasons is None else throttle_names(reasons)
        sample.ecc_corrected, sample.ecc_uncorrected = (self._get("TotalEccErrors", kind, 0) for kind in (0, 1))
        sample.sm_active_pct, sample.tensor_active_pct = self._activity_pct(now)
        sample.processes = self.processes()
        sample.mig = [
            {"uuid": uuid, "memory_used_bytes": used, "memory_total_bytes": total}
            for uuid, handle in self._slices.items()
            for used, total in [self.memory_bytes(handle)]
        ] or None
        sample.lost = self.lost
        return sample

    def close(self) -> None:
        for each in filter(None, self._activity_samples or []):
            self.call("nvmlGpmSampleFree", each)
