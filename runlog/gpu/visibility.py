"""Which physical GPUs a name stands for, in `--gpu` and in CUDA_VISIBLE_DEVICES."""

from collections.abc import Sequence
from dataclasses import dataclass

from runlog.model.errors import RunlogError


@dataclass(frozen=True)
class Identity:
    index: int
    uuid: str | None = None
    name: str | None = None
    mig_uuids: tuple[str, ...] = ()


def _named(entry: str, gpus: Sequence[Identity]) -> Identity | None:
    if entry.isascii() and entry.isdigit():
        matches = [gpu for gpu in gpus if gpu.index == int(entry)]
    else:
        prefix = entry.removeprefix("MIG-").split("/")[0] if entry.startswith("MIG-GPU-") else entry
        matches = [gpu for gpu in gpus if any(uuid.startswith(prefix) for uuid in (gpu.uuid or "", *gpu.mig_uuids))]
    return matches[0] if entry and len(matches) == 1 else None


def visible(setting: str | None, gpus: Sequence[Identity]) -> list[Identity]:
    """The GPUs that CUDA sees, in its order. As in CUDA, an invalid entry ends the list."""
    if setting is None:
        return list(gpus)
    found = []
    for entry in setting.split(","):
        if (gpu := _named(entry.strip(), gpus)) is None:
            break
        found.append(gpu)
    return found


def chosen(setting: str, gpus: Sequence[Identity]) -> set[int]:
    """The indices that `--gpu` names."""
    indices = set()
    for entry in setting.split(","):
        if (gpu := _named(entry.strip(), gpus)) is None:
            known = ", ".join(str(each.index) for each in gpus)
            raise RunlogError(f"--gpu {entry!r} names no single GPU. Give an index ({known}) or a UUID.")
        indices.add(gpu.index)
    return indices
