"""Orbax's checkpoints, as JAX trainers write them: a folder for each step, and in it a folder for each item."""

import os
from collections.abc import Collection

from runlog.model.shards import Checkpoint, ShardFault
from runlog.readers.sidecars.checkpoints import files, naming
from runlog.readers.sidecars.checkpoints.files import Damaged

_OF_A_STEP, _OF_AN_ITEM = "_CHECKPOINT_METADATA", "_METADATA"
_MANIFEST = "manifest.ocdbt"
_MANIFEST_MAGIC = bytes.fromhex("0cdb3a2a")  # TensorStore's, which the file's length follows in 8 bytes
_COMMITTED = "commit_success.txt"  # written last, where Orbax does not rename the folder instead


def detect(folder: str, names: Collection[str]) -> bool:
    return _OF_A_STEP in names or _OF_AN_ITEM in names


def root_of(folder: str, names: Collection[str]) -> str | None:
    """Return the step's folder that `folder` is, or is an item of."""
    if not detect(folder, names):
        return None
    for path in (os.path.normpath(os.path.join(folder, os.pardir)), folder):
        is_temporary = naming.TEMPORARY.search(os.path.basename(os.path.abspath(path)))
        if is_temporary or os.path.isfile(os.path.join(path, _OF_A_STEP)):
            return path
    return None


def _inspect_step(checkpoint: Checkpoint, names: Collection[str]) -> None:
    metadata = files.read_json(os.path.join(checkpoint.path, _OF_A_STEP))
    if metadata.get("commit_timestamp_nsecs") is None and _COMMITTED not in names:
        raise Damaged("missing", checkpoint.path, "the save did not finish: Orbax never committed it")
    items = metadata.get("item_handlers")
    for item in items if isinstance(items, dict) else ():
        if item not in names:
            checkpoint.faults.append(ShardFault("missing", checkpoint.path, f"it lacks the item {item}"))


def _check_manifest(path: str) -> None:
    size, start = files.size_of(path), files.read_start(path, 12)
    if start != _MANIFEST_MAGIC + size.to_bytes(8, "little"):
        raise Damaged("corrupt", path, f"the file is cut short or damaged, at {size:,} bytes")


def _inspect_item(checkpoint: Checkpoint, names: Collection[str]) -> None:
    metadata = files.read_json(os.path.join(checkpoint.path, _OF_AN_ITEM))
    tree = metadata.get("tree_metadata")
    labels = [os.path.basename(checkpoint.path), *(tree if isinstance(tree, dict) else ())]
    checkpoint.has_optimizer = any(map(naming.OPTIMIZER.search, labels))
    if _MANIFEST in names or any(name.startswith("ocdbt.process_") for name in names):
        _check_manifest(os.path.join(checkpoint.path, _MANIFEST))  # merged from the processes' own, at the end


def inspect(checkpoint: Checkpoint, names: Collection[str]) -> Collection[str]:
    """Check the metadata, and return the names of the files that were checked."""
    checked = [name for name in (_OF_A_STEP, _OF_AN_ITEM) if name in names]
    checkpoint.saved_s = files.written_s(os.path.join(checkpoint.path, checked[0]))
    if naming.TEMPORARY.search(checkpoint.name):
        return checked  # its name is its one fault
    if _OF_AN_ITEM in names:
        _inspect_item(checkpoint, names)
    if _OF_A_STEP in names:
        _inspect_step(checkpoint, names)
    return checked
