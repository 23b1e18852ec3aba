"""Finding the GPU that this process trains on."""

import os
import sys

from runlog.gpu import visibility
from runlog.gpu.device import Device
from runlog.gpu.driver import Driver


def own_device(driver: Driver) -> Device | None:
    """The best evidence decides. Without any, None: another GPU's figures would be wrong ones."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        uuid = getattr(torch.cuda.get_device_properties(torch.cuda.current_device()), "uuid", None)
        identities = [device.identity for device in driver.devices]
        for prefix in ("GPU", "MIG"):
            if named := visibility.visible(f"{prefix}-{uuid}", identities):
                return driver.devices[named[0].index]

    seen_by_cuda = [driver.devices[index] for index in driver.cuda_order]
    pid = os.getpid()
    holding = [device for device in seen_by_cuda if any(each["pid"] == pid for each in device.processes() or [])]
    if len(holding) == 1:
        return holding[0]

    if torch is not None and not torch.cuda.is_initialized():
        return None  # training on the CPU, so far
    if not _order_is_certain(driver):
        return None
    if len(seen_by_cuda) == 1:
        return seen_by_cuda[0]
    ordinal = str(torch.cuda.current_device()) if torch is not None else os.environ.get("LOCAL_RANK", "0")
    return seen_by_cuda[int(ordinal)] if ordinal.isdecimal() and int(ordinal) < len(seen_by_cuda) else None


def _order_is_certain(driver: Driver) -> bool:
    """CUDA numbers the fastest GPU first, so among mixed models its indices need not be NVML's."""
    return (
        len({device.identity.name for device in driver.devices}) == 1
        or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-"))
    )
