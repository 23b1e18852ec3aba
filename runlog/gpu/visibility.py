"""Which physical GPUs a name stands for, in `--gpu` and in CUDA_VISIBLE_DEVICES."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runlog.model.errors import RunlogError


@dataclass(frozen=True)
class Identity:
    """Names a GPU. One that was already dead when the driver started has an index and nothing else."""

    index: int
    uuid: str | None = None
    name: str | None = None
    mig_uuids: tuple[str, ...] = ()


class CudaDevice(NamedTuple):
    gpu: Identity
    mig_uuid: str | None = None  # the slice, where the GPU is partitioned and it is known which


def by_uuid(entry: str, gpus: Sequence[Identity]) -> CudaDevice | None:
    """Find a device by a unique prefix of its UUID. Before R470, a slice is MIG-<GPU's UUID>/<instance>/<instance>."""
    matches = [CudaDevice(gpu, uuid) for gpu in gpus for uuid in gpu.mig_uuids if uuid.startswith(entry)]
    whole = entry.removeprefix("MIG-").split("/")[0] if entry.startswith("MIG-GPU-") else entry
    matches = matches or [_whole(gpu) for gpu in gpus if (gpu.uuid or "").startswith(whole)]
    return matches[0] if entry and len(matches) == 1 else None


def _whole(gpu: Identity) -> CudaDevice:
    return CudaDevice(gpu, gpu.mig_uuids[0] if len(gpu.mig_uuids) == 1 else None)


def _is_index(entry: str) -> bool:
    return entry.isascii() and entry.isdigit()


def _numbered_alike(gpus: Sequence[Identity], environment: Mapping[str, str]) -> int:
    """Count the first GPUs for which CUDA's order is NVML's.

    CUDA puts the fastest model first, may number slices in place of GPUs, and may or may not count a dead GPU.
    """
    is_mixed = len({gpu.name for gpu in gpus if gpu.uuid}) > 1 and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    if len(gpus) > 1 and (is_mixed or any(gpu.mig_uuids for gpu in gpus)):
        return 0
    return next((place for place, gpu in enumerate(gpus[:-1]) if gpu.uuid is None), len(gpus))


def seen_by_cuda(gpus: Sequence[Identity], environment: Mapping[str, str]) -> list[CudaDevice | None]:
    """List CUDA's devices in its order, with None for one that could be any of `gpus`.

    `gpus` are those that the user may open. As in CUDA, an invalid entry ends the list.
    """
    setting = environment.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(gpus)))))
    certain, found = _numbered_alike(gpus, environment), list[CudaDevice | None]()
    for entry in map(str.strip, setting.split(",")):
        if _is_index(entry) and int(entry) < len(gpus):
            found.append(_whole(gpus[int(entry)]) if int(entry) < certain else None)
        elif named := by_uuid(entry, gpus):
            found.append(named)
        elif entry.startswith(("GPU-", "MIG-")) and (dead := [gpu for gpu in gpus if gpu.uuid is None]):
            found.append(CudaDevice(dead[0]) if len(dead) == 1 else None)
        else:
            break
    return found


def chosen(setting: str, gpus: Sequence[Identity]) -> set[int]:
    """Return NVML's indices of the GPUs that `--gpu` names."""
    indices, known = set(), [gpu.index for gpu in gpus]
    for entry in map(str.strip, setting.split(",")):
        index = int(entry) if _is_index(entry) else None
        if named := by_uuid(entry, gpus):
            index = named.gpu.index
        if index is None or index not in known:
            raise RunlogError(
                f"--gpu {entry!r} names no single GPU. Give an index ({', '.join(map(str, known))}) or a UUID."
            )
        indices.add(index)
    return indices
