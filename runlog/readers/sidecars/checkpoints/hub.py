"""Hugging Face's weights, in safetensors or `torch.save` files: one file, or numbered shards with an index."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from runlog.model.shards import Checkpoint, ShardFault
from runlog.readers.sidecars.checkpoints import files, torch_files
from runlog.readers.sidecars.checkpoints.files import Damaged

_VARIANT = r"(?P<variant>\.(?:b?fp?\d+|(?:non_)?ema))?"
_SINGLE = re.compile(rf"(adapter_|(diffusion_)?pytorch_)?model{_VARIANT}\.(?P<kind>safetensors|(?<!^model\.)bin)")
_INDEX = re.compile(r".+\.(?P<kind>safetensors|bin)\.index(?P<variant>\.\w+)?\.json")
_SHARD = re.compile(r"(?!shard-\d)(?P<stem>.+)-\d+-of-\d+(\.\w+)?\.(?P<kind>safetensors|bin)")
_RANK_SHARD = re.compile(r"shard-\d+-model-\d+-of-\d+\.safetensors")  # torch.distributed.checkpoint's, with no index


def _shards(names: Collection[str]) -> list[re.Match[str]]:
    """Match the names of a model's shards. A data set's `.bin` files may be numbered in the same way."""
    matches = filter(None, map(_SHARD.fullmatch, names))
    return [match for match in matches if match["kind"] == "safetensors" or "model" in match["stem"]]


def detect(folder: str, names: Collection[str]) -> bool:
    patterns = (_SINGLE, _INDEX, _RANK_SHARD)
    return any(pattern.fullmatch(name) for name in names for pattern in patterns) or bool(_shards(names))


def _loaded_first(names: Collection[str]) -> re.Match[str] | None:
    """Choose the file that `from_pretrained` would load.

    An index may be left from an earlier save, or be fetched without its shards.
    """
    shards = _shards(names)

    def order(match: re.Match[str]) -> tuple[bool, ...]:
        is_index, variant = match.re is _INDEX, match["variant"] or ""
        is_bare = is_index and not any(each["kind"] == match["kind"] and variant in each[0] for each in shards)
        return is_bare, bool(variant), match["kind"] == "bin", is_index, match[0].startswith("adapter")

    matches = (_SINGLE.fullmatch(name) or _INDEX.fullmatch(name) for name in names)
    return min(filter(None, matches), key=order, default=None)


def inspect(checkpoint: Checkpoint, names: Collection[str]) -> Collection[str]:
    """Check the weights, and return the names of the files that were checked."""
    first, shards = _loaded_first(names), [match[0] for match in _shards(names)]
    if first and first.re is _SINGLE:
        inspect_files(checkpoint, [os.path.join(checkpoint.path, first[0])])
        return [first[0], *shards]
    if first or shards:  # the index is written last, so shards without one are a save that did not finish
        index = first[0] if first else "{stem}.{kind}.index.json".format(**_shards(names)[0].groupdict())
        with files.noting_damage(checkpoint):
            path = os.path.join(checkpoint.path, index)
            inspect_index(checkpoint, path, files.read_json(path))
        return shards
    slices = list(filter(_RANK_SHARD.fullmatch, names))
    for name in slices:
        with files.noting_damage(checkpoint):
            tensors = files.read_safetensors(os.path.join(checkpoint.path, name))
            checkpoint.shard_bytes[name] = sum(tensor.size_bytes for tensor in tensors.values())
    checkpoint.num_ranks = len(slices)
    return slices


def is_listed_in_an_index(name: str) -> bool:
    return _SHARD.fullmatch(name) is not None


def inspect_index(checkpoint: Checkpoint, index: str, document: dict[str, Any]) -> None:
    weight_map = document.get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        checkpoint.faults.append(ShardFault("layout", index, "it has no weight_map object with a tensor in it"))
        return
    wanted: dict[str, list[str]] = {}
    for tensor, name in weight_map.items():
        try:
            wanted.setdefault(files.inside(checkpoint.path, name, index), []).append(tensor)
        except Damaged as damage:
            checkpoint.faults.append(ShardFault(damage.kind, index, damage.reason, tensor=tensor))
    inspect_files(checkpoint, sorted(wanted), wanted)
    checkpoint.tensors = len(weight_map)


def _check_gathered(path: str, tensors: Mapping[str, files.Tensor]) -> None:
    """Raise `Damaged` if a partitioned model was saved without being gathered.

    Small tensors are not partitioned, so some may be whole. Transformer Engine's extra state is rightly empty.
    """
    empty = [name for name, tensor in tensors.items() if tensor.shape == (0,) and not name.endswith("_extra_state")]
    if 2 * len(empty) > len(tensors) or any(name.endswith("weight") for name in empty):
        reason = f"{len(empty):,} of its {len(tensors):,} tensors are empty"
        raise Damaged("missing", path, f"{reason}, as when a partitioned model is not gathered")
    if not any(tensor.size_bytes for tensor in tensors.values()):
        raise Damaged("missing", path, files.NOT_GATHERED)


def inspect_files(checkpoint: Checkpoint, paths: Sequence[str], wanted: Mapping[str, list[str]] | None = None) -> None:
    shapes: list[tuple[int, ...]] = []
    for path in paths:
        with files.noting_damage(checkpoint):
            if path.endswith(".bin"):
                sizes = torch_files.read(path).storages
                if sizes and not any(sizes):
                    raise Damaged("missing", path, files.NOT_GATHERED)
                if sizes:
                    checkpoint.shard_bytes[os.path.basename(path)] = sum(sizes)
                continue
            tensors = files.read_safetensors(path)
            _check_gathered(path, tensors)
            for name in (wanted or {}).get(path, []):
                if name not in tensors:
                    checkpoint.faults.append(ShardFault("missing", path, "the file lacks this tensor", tensor=name))
            checkpoint.shard_bytes[os.path.basename(path)] = sum(tensor.size_bytes for tensor in tensors.values())
            shapes += [tensor.shape for tensor in tensors.values()]
    checkpoint.num_ranks = len(paths)
    if shapes and not checkpoint.faults:
        checkpoint.tensors, checkpoint.elements = len(shapes), sum(map(math.prod, shapes))
