"""The GPU fields of a step. Nothing that a driver, pynvml or a framework does may reach the training loop."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runlog.gpu.device import Device
    from runlog.gpu.driver import Driver

_REFRESH_S = 0.1  # NVML averages utilization over 1/6 s or more, so asking more often tells nothing new
_SEARCH_S = 1.0
_KEYS = ("gpu_util_pct", "memory_used_bytes", "memory_total_bytes")
_LEFT_OUT = "GPU fields are left out"


class GpuFields:
    def __init__(self, warn: Callable[[str, object], None]) -> None:
        self._warn = warn
        self._driver: Driver | None = None
        self._device: Device | None = None
        self._fields: dict[str, float] = {}
        self._due_s = 0.0
        try:
            from runlog.gpu import driver

            self._driver = driver.Driver()
        except Exception as error:  # another package's `pynvml` can fail even on import
            if getattr(error, "unexpected", True):
                warn(_LEFT_OUT, error)

    def read(self, now_s: float) -> dict[str, float]:
        if self._driver is None or now_s < self._due_s:
            return self._fields
        self._fields = {}
        try:
            from runlog.gpu.driver import own_device

            self._device = device = self._device or own_device(self._driver)
            self._due_s = now_s + (_REFRESH_S if device else _SEARCH_S)
            if device is not None:
                values = (device.utilization_pct(), *device.memory_bytes())
                self._fields = {key: value for key, value in zip(_KEYS, values) if value is not None}
                if device.lost:
                    self._warn(_LEFT_OUT, f"GPU {device.identity.index} no longer answers")
        except Exception as error:
            self._warn(_LEFT_OUT, error)
            self._due_s = now_s + _SEARCH_S
        return self._fields

    def close(self) -> None:
        if self._driver is not None:
            with contextlib.suppress(Exception):
                self._driver.close()
        self._driver, self._device, self._fields = None, None, {}
