"""Reading one GPU. An unsupported field costs that field alone; a lost GPU is news."""

from operator import attrgetter
from typing import Any

import pynvml

from runlog.gpu.visibility import Identity
from runlog.model.telemetry import GpuSample, reading, throttle_names

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_FORBIDDEN = (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_OPERATING_SYSTEM)
_PERMANENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_VITAL = tuple(f"nvmlDeviceGet{what}" for what in ("UtilizationRates", "MemoryInfo", "PowerUsage", "ClockInfo"))
_RECOVERY_FIELD, _NEEDS_RESET = (230,), (1, 2, 4, 6, 7)  # NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: a reset or a reboot
_SM_ACTIVITY, _TENSOR_ACTIVITY = 2, 5  # GPM metric ids
_ACTIVITY_WINDOW_S = 0.1  # GPM needs its two samples at least this far apart


def _scaled(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor


class Device:
    """Reads one GPU. Its identity is read once, because a lost GPU no longer answers even to its name."""

    def __init__(self, index: int) -> None:
        self.own_slice: str | None = None  # under MIG, the one that the job runs on
        self._unsupported: set[tuple[Any, ...]] = set()
        self._results: dict[str, int | None] = {}  # NVML's code for the latest call of each function
        self.handle = self.call("nvmlDeviceGetHandleByIndex", index)
        self._is_dead = self.handle is None and self._results["nvmlDeviceGetHandleByIndex"] not in _FORBIDDEN
        uuid, mode = self._get("UUID"), self._get("MigMode")
        self._is_partitioned = bool(mode and mode[0])
        self._slices = self._mig_slices(uuid) if self._is_partitioned else {}
        self.identity = Identity(index, uuid, self._get("Name"), tuple(self._slices))
        self._activity_samples: list[Any] | None = None
        self._activity_time: float | None = None

    @property
    def lost(self) -> bool:
        """Say whether the GPU is dead. That may show only as unknown errors, which a sound one gives just at times."""
        vital = [self._results.get(function) for function in _VITAL]
        is_mute = vital.count(pynvml.NVML_ERROR_UNKNOWN) > vital.count(pynvml.NVML_SUCCESS)
        return self._is_dead or is_mute or any(code in _LOST for code in self._results.values())

    def call(self, function: str, *arguments: Any) -> Any:
        """Call pynvml, and return its answer or None. A call that cannot work is not made again."""
        key = (function, *(each if isinstance(each, int) else id(each) for each in arguments))
        if key in self._unsupported:
            return None
        try:
            answer = getattr(pynvml, function)(*arguments)
        except Exception as error:  # not only NVMLError: an old pynvml lacks names, and WSL's text is not UTF-8
            code = self._results[function] = getattr(error, "value", None)
            if code in _PERMANENT and function.startswith("nvmlDevice"):
                self._unsupported.add(key)
            return None
        self._results[function] = pynvml.NVML_SUCCESS
        if isinstance(answer, bytes):  # as text was before pynvml 11.5
            return answer.decode(errors="replace")
        return True if answer is None else answer

    def _get(self, what: str, *arguments: Any, handle: Any = None) -> Any:
        handle = self.handle if handle is None else handle
        return None if handle is None else self.call(f"nvmlDeviceGet{what}", handle, *arguments)

    def _first(self, *queries: tuple[Any, ...], handle: Any = None) -> Any:
        """Return the first answer among the newer and older spellings of one query."""
        answers = (self._get(*query, handle=handle) for query in queries)
        return next((answer for answer in answers if answer is not None), None)

    def _mig_slices(self, parent_uuid: str | None) -> dict[str, Any]:
        """Return each slice's handle, by the name that CUDA_VISIBLE_DEVICES has for it."""
        slices = {}
        for slot in range(self._get("MaxMigDeviceCount") or 0):
            if handle := self._get("MigDeviceHandleByIndex", slot):
                uuid = self._get("UUID", handle=handle) or ""
                if not uuid.startswith("MIG-"):  # before R470 a slice has no UUID of its own
                    ids = (self._get(what, handle=handle) for what in ("GpuInstanceId", "ComputeInstanceId"))
                    uuid = "MIG-{}/{}/{}".format(parent_uuid, *ids)
                slices[uuid] = handle
        return slices

    def utilization_pct(self) -> float | None:
        rates = self._get("UtilizationRates")
        return None if rates is None else reading("util_pct", rates.gpu)

    def memory_bytes(self) -> tuple[int | None, int | None]:
        """Return the used and total memory. Under MIG that is the job's slice, or unknown, as the rest is others'."""
        if self.own_slice:
            return self._memory_bytes(self._slices[self.own_slice])
        return (None, None) if self._is_partitioned else self._memory_bytes(self.handle)

    def _memory_bytes(self, handle: Any) -> tuple[int | None, int | None]:
        """Read the memory without the driver's reservation, as nvidia-smi does. An old pynvml can only include it."""
        memory = self._first(("MemoryInfo", getattr(pynvml, "nvmlMemory_v2", None)), ("MemoryInfo",), handle=handle)
        if memory is None or not reading("memory_total_bytes", memory.total):
            return None, None
        return memory.used if memory.used <= memory.total else None, memory.total

    def _slice_memory(self, uuid: str) -> dict[str, Any]:
        used_bytes, total_bytes = self._memory_bytes(self._slices[uuid])
        return {"uuid": uuid, "memory_used_bytes": used_bytes, "memory_total_bytes": total_bytes}

    def _running(self, handle: Any = None) -> Any:
        return self._first(*((f"ComputeRunningProcesses{version}",) for version in ("_v3", "_v2", "")), handle=handle)

    def processes(self) -> list[dict[str, Any]] | None:
        """List the GPU's processes. Their ids are the host's, so in a container they may match nothing."""
        if (running := self._running(self._slices.get(self.own_slice or ""))) is None:
            return None
        return [
            {"pid": pid, "name": self.call("nvmlSystemGetProcessName", pid), "memory_used_bytes": used_bytes}
            for pid, used_bytes in map(attrgetter("pid", "usedGpuMemory"), running)
        ]

    def slice_holding(self, pid: int) -> str | None:
        slices = self._slices.items()
        return next(
            (uuid for uuid, handle in slices if any(each.pid == pid for each in self._running(handle) or ())), None
        )

    def _needs_reset(self) -> bool:
        """Say whether the driver asks for a reset. Such a GPU may go on giving readings, but no new job can use it."""
        fields = self._get("FieldValues", _RECOVERY_FIELD) or ()
        return any(not each.nvmlReturn and each.value.uiVal in _NEEDS_RESET for each in fields)

    def _activity_pct(self, now: float) -> tuple[float | None, float | None]:
        """Return the SM and tensor activity since the last sample, on GPUs from Hopper on."""
        if self._activity_samples is None:
            support = self.call("nvmlGpmQueryDeviceSupport", self.handle)
            offered = support is not None and support.isSupportedDevice
            self._activity_samples = [self.call("nvmlGpmSampleAlloc") for _ in range(2)] if offered else []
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
        if self.handle is None:
            sample.lost = self.lost
            return sample
        self._results.clear()
        sample.util_pct = self.utilization_pct()
        memory = self.memory_bytes() if self.own_slice else self._memory_bytes(self.handle)
        sample.memory_used_bytes, sample.memory_total_bytes = memory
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
        sample.mig = [self._slice_memory(uuid) for uuid in self._slices] or None
        sample.lost = self._needs_reset() or self.lost
        sample.drop_placeholders()
        return sample

    def close(self) -> None:
        for each in filter(None, self._activity_samples or []):
            self.call("nvmlGpmSampleFree", each)
