"""Checkpoints. Only headers, directories and file sizes are read, never tensor data."""

import os
import re
from collections.abc import Collection
from typing import Any

from runlog.model.settings import ReadOptions
from runlog.model.shards import Checkpoint
from runlog.readers.sidecars.checkpoints import (
    dcp,
    files,
    hub,
    loose,
    markers,
    naming,
    orbax,
    ranks,
    state,
    torch_files,
    trainers,
)
from runlog.readers.streams.content import Content, Head
from runlog.records.log import Log

_KINDS = (ranks, hub, dcp, orbax)  # of weights that describe themselves
_SHARD = re.compile(r".*\.distcp|__\d+\.metadata|rank_\d+\.safetensors")
_NO_STATE = re.compile(
    r"^\.|\.(md|txt|log|out|err|jsonl|csv|png|jpe?g|html|py|tmp|lock|onnx|gguf)$|eval|result|pred|sample(?!r)|metric|best",
    re.IGNORECASE,
)


def _is_described(folder: str, names: Collection[str]) -> bool:
    return trainers.detect(names) or any(kind.detect(folder, names) for kind in _KINDS)


def _is_a_described_shard(name: str) -> bool:
    """Tell whether this is a shard whose index or metadata says how many there must be."""
    return _SHARD.fullmatch(name) is not None or hub.is_listed_in_an_index(name)


def _has_weights_or_optimizer(saved: Collection[str]) -> bool:
    return any(not naming.is_training_state(name) or naming.OPTIMIZER.search(name) for name in saved)


def is_folder(folder: str, names: Collection[str]) -> bool:
    if _is_described(folder, names):
        return True
    saved = loose.saved_state(folder, [name for name in names if not _is_a_described_shard(name)])
    return _has_weights_or_optimizer(saved) or bool(saved and naming.root_of(folder, names))


def _new_checkpoint(folder: str, root: str | None) -> Checkpoint:
    """Name a checkpoint for the folder that gives its step, which for `step_10/model` is the parent."""
    checkpoint = Checkpoint(folder, os.path.basename(os.path.abspath(root or folder)), root=root or folder)
    if root:
        naming.set_numbers(checkpoint)
        if trainers.counts_saves(root):
            checkpoint.step, checkpoint.is_step_guessed = None, False
        checkpoint.series = naming.masked(checkpoint.name)
    return checkpoint


def _inspect_folder(folder: str, root: str | None, names: Collection[str], saved: Collection[str]) -> Checkpoint:
    checkpoint, done = _new_checkpoint(folder, root), list[str]()
    if kind := next((kind for kind in _KINDS if kind.detect(folder, names)), None):
        with files.noting_damage(checkpoint):
            done += kind.inspect(checkpoint, names)
    own = [name for name in names if os.path.isfile(os.path.join(folder, name))]
    listed = [name for name in own if not _is_a_described_shard(name)]
    is_all_state = root is not None or trainers.detect(names)  # or else it may be a project's folder
    unchecked = [name for name in listed if name not in done]
    rest = [name for name in unchecked if name in saved or (is_all_state and naming.is_surely_torch(name))]
    state.inspect(checkpoint, [os.path.join(folder, name) for name in rest])
    trainers.inspect(checkpoint, names)
    markers.inspect(checkpoint)
    paths = [os.path.join(folder, name) for name in listed if not _NO_STATE.search(name)]
    checkpoint.files = [os.path.relpath(path, checkpoint.root) for path in paths]
    checkpoint.written_s = {name: files.written_s(path) for name, path in zip(checkpoint.files, paths)}
    checkpoint.saved_s = state.saved_s([os.path.join(folder, name) for name in own]) or checkpoint.saved_s
    return checkpoint


def _log(path: str, checkpoints: list[Checkpoint]) -> Log:
    return Log(path, "checkpoint", is_step_log=False, checkpoints=checkpoints)


def _is_one_save(root: str, saved: Collection[str]) -> bool:
    """Tell whether a numbered folder is one save. In a folder named for a seed, files have steps of their own."""
    name = os.path.basename(os.path.abspath(root))
    numbers = {naming.numbers_in(each) for each in saved}
    others = {each.any for each in numbers if each.bare is None or name.isdecimal()}
    return others <= {None, *naming.numbers_in(name)}


def read_folder(folder: str, reading: ReadOptions) -> list[Log]:
    """Read the folder as one checkpoint, or as each of the saves that lie in it, or as both."""
    names = sorted(os.listdir(folder))
    root, is_described = orbax.root_of(folder, names) or naming.root_of(folder, names), _is_described(folder, names)
    saved = loose.saved_state(folder, [name for name in names if not _is_a_described_shard(name)])
    if root and (is_described or _is_one_save(root, saved)):
        return [_log(folder, [_inspect_folder(folder, root, names, saved)])]
    if is_described:
        apart = [name for name in saved if naming.numbers_in(name)[:2] != (None, None)]
        whole = _inspect_folder(folder, None, [name for name in names if name not in apart], saved)
        return [_log(folder, [whole, *loose.inspect(folder, apart, names)])]
    return [_log(folder, loose.inspect(folder, saved, names))]


def named_file(path: str, document: dict[str, Any]) -> Log:
    """Check a JSON file that the user named: a `metadata.json` for layout only, or an index with its folder."""
    if "weight_map" in document:
        folder = os.path.dirname(path) or "."
        checkpoint = _new_checkpoint(folder, naming.root_of(folder, ()))
        hub.inspect_index(checkpoint, path, document)
    else:
        checkpoint = Checkpoint(path, os.path.basename(path), layout_only=True)
        ranks.check_layout(checkpoint, path, document)
    return _log(checkpoint.path, [checkpoint])


def detect_file(head: Head) -> bool:
    is_dcp = head.data.startswith(b"\x80") and b"distributed.checkpoint" in head.data[:200]
    return is_dcp or _is_safetensors(head) or torch_files.is_torch(head.data)


def _is_safetensors(head: Head) -> bool:
    return torch_files.is_safetensors(head.data) and b"data_offsets" in head.data


def read_file(content: Content) -> list[Log]:
    folder, is_torch = os.path.dirname(content.path) or ".", torch_files.is_torch(content.head.data)
    is_part_of_dcp = content.path.endswith(".distcp") or not (is_torch or _is_safetensors(content.head))
    if is_part_of_dcp and dcp.detect(folder, os.listdir(folder)):
        return read_folder(folder, ReadOptions())
    checkpoint = Checkpoint(content.name, os.path.basename(content.name), is_file=True)
    naming.set_numbers(checkpoint)
    markers.inspect(checkpoint)
    with content.on_disk() as path:
        if is_torch:
            state.inspect(checkpoint, [path])
        else:
            hub.inspect_files(checkpoint, [path])
    return [_log(checkpoint.path, [checkpoint])]
