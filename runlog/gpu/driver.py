"""NVML, started once, and the GPUs behind it."""

import contextlib
import os
from typing import Any

import pynvml

from runlog.gpu import visibility
from runlog.gpu.device import Device
from runlog.model.errors import RunlogError
from runlog.model.telemetry import GpuSample

_CAUSES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver library was found (in a container, pass --gpus all)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the NVIDIA driver and its library differ in version (reboot)",
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not talk to the NVIDIA driver",
}
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_XID_EVENTS = 0x8
_MOST_XIDS_A_SAMPLE = 64


class NoGpu(RunlogError):
    """There is no GPU to read. The message is the cause."""

    def __init__(self, cause: str, unexpected: bool = False) -> None:
        super().__init__(cause)
        self.unexpected = unexpected  # a driver is installed, and failed


class Driver:
    def __init__(self, choice: str | None = None) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            cause = _CAUSES.get(error.value, f"the NVIDIA driver did not start ({error})")
            raise NoGpu(cause, unexpected=error.value not in _NO_DRIVER) from None
        self._xid_sets: dict[int, Any] = {}
        self.devices = [Device(index) for index in range(count)]
        if not self.devices:
            self.close()
            raise NoGpu("the NVIDIA driver reports no GPU")
        self.version: str | None = self.devices[0].call("nvmlSystemGetDriverVersion")
        identities = [device.identity for device in self.devices]
        setting = os.environ.get("CUDA_VISIBLE_DEVICES")
        self.restricted = setting is not None
        self.cuda_order = [gpu.index for gpu in visibility.visible(setting, identities)]
        if choice is not None:
            indices = visibility.chosen(choice, identities)
            self.devices = [device for device in self.devices if device.identity.index in indices]

    def is_visible(self, device: Device) -> bool | None:
        return device.identity.index in self.cuda_order if self.restricted else None

    def _xids(self, device: Device) -> list[int] | None:
        """Each GPU has an event set of its own, because one lost GPU fails every wait on a set that holds it."""
        index = device.identity.index
        if index not in self._xid_sets:
            events = device.handle and device.call("nvmlEventSetCreate")
            if events and not device.call("nvmlDeviceRegisterEvents", device.handle, _XID_EVENTS, events):
                device.call("nvmlEventSetFree", events)
                events = None
            self._xid_sets[index] = events
        if not self._xid_sets[index]:
            return None
        xids: list[int] = []
        while len(xids) < _MOST_XIDS_A_SAMPLE and (event := device.call("nvmlEventSetWait", self._xid_sets[index], 0)):
            xids.append(event.eventData)
        return xids

    def sample(self, now: float) -> list[GpuSample]:
        samples = []
        for device in self.devices:
            sample = device.sample(now)
            sample.visible, sample.xids = self.is_visible(device), self._xids(device)
            samples.append(sample)
        return samples

    def close(self) -> None:
        for device in self.devices:
            device.close()
            if events := self._xid_sets.pop(device.identity.index, None):
                device.call("nvmlEventSetFree", events)
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
