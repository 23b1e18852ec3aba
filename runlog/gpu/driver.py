"""Starting NVML, sampling its GPUs, and finding the one that this process trains on."""

import contextlib
import os
import sys
from typing import Any

import pynvml

from runlog.gpu import visibility
from runlog.gpu.device import Device
from runlog.gpu.visibility import CudaDevice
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
        except Exception as error:  # an old pynvml, or a broken library, raises more than NVMLError
            code = getattr(error, "value", None)
            cause = _CAUSES.get(code, f"the NVIDIA driver did not start ({error})")
            raise NoGpu(cause, unexpected=code not in _NO_DRIVER) from None
        self._xid_sets: dict[int, Any] = {}
        # The count includes GPUs that this user may not open. CUDA does not number those, and they are not watched.
        self.devices = [device for device in map(Device, range(count)) if device.handle or device.lost]
        if not self.devices:
            self.close()
            cause = "this user may not open any of the GPUs" if count else "the NVIDIA driver reports no GPU"
            raise NoGpu(cause)
        self.version: str | None = self.devices[0].call("nvmlSystemGetDriverVersion")
        identities = [device.identity for device in self.devices]
        self.cuda_order = visibility.seen_by_cuda(identities, os.environ)
        for device in self.devices:
            slices = {each.mig_uuid for each in self.cuda_order if each and each.gpu == device.identity}
            device.own_slice = slices.pop() if len(slices) == 1 else None
        self._is_restricted, self._is_chosen = "CUDA_VISIBLE_DEVICES" in os.environ, choice is not None
        if choice is not None:
            indices = visibility.chosen(choice, identities)
            self.devices = [device for device in self.devices if device.identity.index in indices]

    def is_visible(self, device: Device) -> bool | None:
        """Say whether CUDA sees the GPU. False keeps it out of the figures, so one named by `--gpu` never gets it."""
        if not self._is_restricted:
            return None
        if any(each and each.gpu == device.identity for each in self.cuda_order):
            return True
        return None if None in self.cuda_order or self._is_chosen else False

    def _xids(self, device: Device) -> list[int] | None:
        """Take the GPU's new Xids. Each has its own event set, since a lost GPU fails every wait on a set with it."""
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
        with contextlib.suppress(Exception):
            pynvml.nvmlShutdown()


def own_device(driver: Driver) -> Device | None:
    """Find the GPU or slice that this process trains on, or None, since another's figures would be wrong."""
    if (own := _named_by_torch(driver) or _holding_this_process(driver) or _by_number(driver)) is None:
        return None
    device = next((each for each in driver.devices if each.identity == own.gpu), None)
    if device is not None:
        device.own_slice = own.mig_uuid or device.own_slice or device.slice_holding(os.getpid())
    return device


def _named_by_torch(driver: Driver) -> CudaDevice | None:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    uuid = getattr(torch.cuda.get_device_properties(torch.cuda.current_device()), "uuid", None)
    identities = [device.identity for device in driver.devices]
    return visibility.by_uuid(f"GPU-{uuid}", identities) or visibility.by_uuid(f"MIG-{uuid}", identities)


def _holding_this_process(driver: Driver) -> CudaDevice | None:
    pid = os.getpid()
    holding = []
    for device in driver.devices:
        if driver.is_visible(device) is False:
            continue
        uuid = device.slice_holding(pid)
        if uuid or any(each["pid"] == pid for each in device.processes() or []):
            holding.append(CudaDevice(device.identity, uuid))
    return holding[0] if len(holding) == 1 else None


def _by_number(driver: Driver) -> CudaDevice | None:
    torch, seen = sys.modules.get("torch"), driver.cuda_order
    if torch is not None and not torch.cuda.is_initialized():
        return None  # training on the CPU, so far
    if len(seen) == 1:
        return seen[0]
    ordinal = str(torch.cuda.current_device()) if torch is not None else os.environ.get("LOCAL_RANK", "0")
    return seen[int(ordinal)] if ordinal.isdecimal() and int(ordinal) < len(seen) else None
