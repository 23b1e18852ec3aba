"""A folder of `metadata.json` and `rank_<r>.safetensors`."""

import math
import os
import re
from collections.abc import Collection
from typing import Any

from runlog.model.shards import Checkpoint, ShardFault, ShardMetadata, TensorShardSpec
from runlog.readers.sidecars.checkpoints import files
from runlog.readers.sidecars.checkpoints.files import Damaged

_METADATA = "metadata.json"
_RANK_FILE = re.compile(r"rank_\d+\.safetensors")


def detect(folder: str, names: Collection[str]) -> bool:
    if any(map(_RANK_FILE.fullmatch, names)):
        return True
    path = os.path.join(folder, _METADATA)
    try:
        return _METADATA in names and files.size_of(path) > 0 and b'"tensor_specs"' in files.read_start(path, 2**16)
    except Damaged:
        return False


def check_layout(checkpoint: Checkpoint, file: str, document: dict[str, Any]) -> ShardMetadata:
    """Return the metadata without its impossible tensors, and add those to the checkpoint's faults."""
    num_ranks, described = document.get("num_ranks"), document.get("tensor_specs")
    if type(num_ranks) is not int or not isinstance(described, dict):
        checkpoint.faults.append(ShardFault("layout", file, "it needs a whole num_ranks and an object tensor_specs"))
        return ShardMetadata(0)
    specs = {}
    for name, entry in described.items():
        try:
            (shard_dim,) = files.whole_numbers([entry["shard_dim"]])
            shape, sizes = files.shape_of(entry["full_shape"]), files.whole_numbers(entry["shard_sizes"])
            specs[name] = TensorShardSpec(shape, shard_dim, sizes)
        except (TypeError, KeyError):
            reason = "it needs full_shape, shard_dim and shard_sizes, in whole numbers"
            checkpoint.faults.append(ShardFault("layout", file, reason, tensor=name))
    checkpoint.num_ranks, checkpoint.tensors = num_ranks, len(described)
    if len(specs) == len(described):
        checkpoint.elements = sum(math.prod(spec.full_shape) for spec in specs.values())
    problems = dict(ShardMetadata(num_ranks, specs).layout_problems())
    checkpoint.faults += [ShardFault("layout", file, reason, tensor=name) for name, reason in problems.items()]
    sound = {} if None in problems else {name: spec for name, spec in specs.items() if name not in problems}
    return ShardMetadata(num_ranks, sound)


def inspect(checkpoint: Checkpoint, names: Collection[str]) -> Collection[str]:
    file = os.path.join(checkpoint.path, _METADATA)
    metadata = check_layout(checkpoint, file, files.read_json(file))
    if not metadata.tensor_specs:
        return ()
    dtypes: dict[str, tuple[int, str]] = {}
    for rank in range(metadata.num_ranks):
        path = os.path.join(checkpoint.path, f"rank_{rank}.safetensors")
        try:
            tensors = files.read_safetensors(path)
        except Damaged as damage:
            checkpoint.faults.append(ShardFault(damage.kind, path, damage.reason, rank))
            continue
        checkpoint.shard_bytes[f"rank {rank}"] = sum(tensor.size_bytes for tensor in tensors.values())
        for name, spec in metadata.tensor_specs.items():
            if (tensor := tensors.get(name)) is None:
                checkpoint.faults.append(ShardFault("missing", path, "the file lacks this tensor", rank, name))
                continue
            first_rank, dtype = dtypes.setdefault(name, (rank, tensor.dtype))
            if tensor.shape != spec.shard_shape(rank):
                reason = f"its shape is {list(tensor.shape)}, but this rank's slice is {list(spec.shard_shape(rank))}"
                checkpoint.faults.append(ShardFault("layout", path, reason, rank, name))
            elif tensor.dtype != dtype:
                reason = f"it is {tensor.dtype} here but {dtype} on rank {first_rank}"
                checkpoint.faults.append(ShardFault("layout", path, reason, rank, name))
    return ()
