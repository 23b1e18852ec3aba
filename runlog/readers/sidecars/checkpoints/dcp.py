"""A `torch.distributed.checkpoint` folder: `__<rank>_<n>.distcp` files, and the pickled metadata of them."""

import contextlib
import math
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from runlog.model.shards import Checkpoint, ShardFault
from runlog.readers.sidecars.checkpoints import files
from runlog.readers.sidecars.checkpoints.files import Damaged
from runlog.readers.streams import pickles

_METADATA = ".metadata"
_RANKS_METADATA = re.compile(r"__(\d{1,9})\.metadata")
_SHARD = re.compile(r"__(\d{1,9})_\d+\.distcp")

Offsets = tuple[int, ...]
ChunkFiles = dict[tuple[str, Offsets | None], str]  # by tensor and offsets


def detect(folder: str, names: Collection[str]) -> bool:
    path = os.path.join(folder, _METADATA)
    if any(_SHARD.fullmatch(name) or _RANKS_METADATA.fullmatch(name) for name in names):
        return True
    try:
        return _METADATA in names and files.size_of(path) > 0 and b"checkpoint" in files.read_start(path, 200)
    except Damaged:
        return False


def _mapping(value: Any) -> dict[Any, Any]:
    """Return a dictionary, an object's attributes, or the items of a mapping class."""
    state = value.state if isinstance(value, pickles.Inert) else value
    if not isinstance(state, dict):
        raise TypeError
    return state


def _size(value: Any) -> tuple[int, ...]:
    return files.shape_of(value.arguments[0] if isinstance(value, pickles.Inert) else value)


def _item_bytes(properties: Any) -> int | None:
    state = properties.state
    name = (state["dtype"] if isinstance(state, dict) else state[0]).name
    if bits := re.search(r"\d+", name):
        return max(1, int(bits[0]) // 8)
    return 1 if name == "bool" else None


def _rank_of(name: str) -> int | None:
    return int(match[1]) if (match := _SHARD.fullmatch(name) or _RANKS_METADATA.fullmatch(name)) else None


@contextlib.contextmanager
def _as_metadata(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, IndexError, AttributeError):
        raise Damaged("corrupt", path, "it is cut short, or is not a checkpoint's metadata") from None


def _metadata_names(names: Collection[str]) -> list[str]:
    """List the metadata files. In a save without collectives, each rank describes its own chunks."""
    if _METADATA in names or not any(map(_RANKS_METADATA.fullmatch, names)):
        return [_METADATA]
    return [f"__{rank}{_METADATA}" for rank in sorted({rank for rank in map(_rank_of, names) if rank is not None})]


def inspect(checkpoint: Checkpoint, names: Collection[str]) -> Collection[str]:
    stored: ChunkFiles = {}
    ends: dict[str, int] = {}
    entries: dict[Any, list[Any]] = {}
    for path in (os.path.join(checkpoint.path, name) for name in _metadata_names(names)):
        with _as_metadata(path):
            metadata = _mapping(pickles.load_inert(files.read_metadata(path)))
            its_stored, its_ends = _storage(metadata["storage_data"])
            for chunk, file in its_stored.items():
                stored.setdefault(chunk, file)
            ends = its_ends | ends
            for name, entry in _mapping(metadata["state_dict_metadata"]).items():
                entries.setdefault(name, []).append(entry)
    with _as_metadata(path):
        _check_tensors(checkpoint, path, entries, stored)
        checkpoint.has_optimizer = any("optim" in name for name in (*entries, os.path.basename(checkpoint.path)))
    ranks = [rank for rank in map(_rank_of, [*ends, *names]) if rank is not None]
    checkpoint.num_ranks = max(ranks) + 1 if ranks else None
    for name, end in sorted(ends.items()):
        with files.noting_damage(checkpoint, _rank_of(name)):
            file = files.inside(checkpoint.path, name, path)
            if (size := files.size_of(file)) < end:
                raise Damaged("corrupt", file, f"the file is cut short: {size:,} bytes where {end:,} are needed")
    return ends


def _storage(storage_data: Any) -> tuple[ChunkFiles, dict[str, int]]:
    """Return the file of each chunk, and the size that each file must have."""
    stored: ChunkFiles = {}
    ends: dict[str, int] = {}
    for index, place in _mapping(storage_data).items():
        index, place = _mapping(index), _mapping(place)
        name, tensor, offsets = place["relative_path"], index["fqn"], index.get("offset")
        if not isinstance(name, str) or not isinstance(tensor, str):
            raise TypeError
        ends[name] = max(ends.get(name, 0), sum(files.whole_numbers([place["offset"], place["length"]])))
        stored[tensor, None if offsets is None else _size(offsets)] = name
    return stored, ends


def _chunks(entries: list[Any]) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Return each chunk's offsets and sizes once, though every rank that describes a replicated chunk lists it."""
    chunks = (_mapping(chunk) for entry in entries for chunk in entry.state["chunks"])
    return list(dict.fromkeys((_size(chunk["offsets"]), _size(chunk["sizes"])) for chunk in chunks))


def _check_tensors(checkpoint: Checkpoint, path: str, entries: dict[Any, list[Any]], stored: ChunkFiles) -> None:
    tensors = elements = 0
    are_sizes_known = True
    for name, (entry, *others) in entries.items():
        if not isinstance(name, str):
            raise TypeError
        if entry.state is None or "size" not in _mapping(entry):
            continue  # not a tensor
        shape, item_bytes = _size(entry.state["size"]), _item_bytes(entry.state["properties"])
        are_sizes_known &= item_bytes is not None
        tensors, elements, covered = tensors + 1, elements + math.prod(shape), 0
        for offsets, sizes in _chunks([entry, *others]):
            covered += (count := math.prod(sizes))
            if count and any(start + length > whole for start, length, whole in zip(offsets, sizes, shape)):
                reason = f"its chunk at {list(offsets)} reaches outside the shape {list(shape)}"
                checkpoint.faults.append(ShardFault("layout", path, reason, tensor=name))
            if (file := stored.get((name, offsets))) is not None:
                shard = file if (rank := _rank_of(file)) is None else f"rank {rank}"
                checkpoint.shard_bytes[shard] = checkpoint.shard_bytes.get(shard, 0) + count * (item_bytes or 0)
            elif count:
                reason = f"no file holds its chunk at {list(offsets)}"
                checkpoint.faults.append(ShardFault("missing", path, reason, tensor=name))
        if covered != math.prod(shape):
            reason = f"its chunks hold {covered:,} of its {math.prod(shape):,} elements"
            checkpoint.faults.append(ShardFault("layout", path, reason, tensor=name))
    checkpoint.tensors, checkpoint.elements = tensors, elements
    if not are_sizes_known:
        checkpoint.shard_bytes.clear()
