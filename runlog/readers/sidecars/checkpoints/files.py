"""The files of a checkpoint: safetensors headers, and names that must stay inside the folder."""

import contextlib
import json
import math
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from runlog.model import limits
from runlog.model.errors import reason_of
from runlog.model.shards import Checkpoint, FaultKind, ShardFault
from runlog.model.units import excerpt
from runlog.readers.streams import text

MISSING = "the file is missing"
NOT_GATHERED = "it holds no tensor data, as when a partitioned model is saved without being gathered"


class Damaged(Exception):
    def __init__(self, kind: FaultKind, file: str, reason: str) -> None:
        super().__init__(reason)
        self.kind, self.file, self.reason = kind, file, reason


@contextlib.contextmanager
def noting_damage(checkpoint: Checkpoint, rank: int | None = None) -> Iterator[None]:
    """End the block at any damage, and add that to the checkpoint's faults."""
    try:
        yield
    except Damaged as damage:
        checkpoint.faults.append(ShardFault(damage.kind, damage.file, damage.reason, rank))


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    size_bytes: int


def inside(folder: str, name: Any, named_by: str) -> str:
    """Return the path of a file that metadata names. The name may not climb out, but a hub cache's link may."""
    parts = name.replace("\\", "/").split("/") if isinstance(name, str) else [""]
    if not parts[0] or ".." in parts or not all(part.isprintable() for part in parts):
        raise Damaged("layout", named_by, f"it names {excerpt(repr(name))}, which is not a file inside its folder")
    return os.path.join(folder, name)


def size_of(path: str) -> int:
    if not os.path.isfile(path):  # which also keeps a pipe from being opened
        raise Damaged("missing", path, MISSING)
    return os.path.getsize(path)


def written_s(path: str) -> float:
    """Return the file's time. A running job may just have deleted the file, which then counts as the oldest."""
    try:
        return os.path.getmtime(path)
    except OSError:
        return 0.0


def read_start(path: str, count: int) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(count)
    except OSError as error:
        raise Damaged("corrupt", path, f"the file cannot be read: {reason_of(error)}") from error


def read_metadata(path: str) -> bytes:
    if (size := size_of(path)) > limits.HEADER_BYTES:
        raise Damaged("corrupt", path, f"{size:,} bytes is more than any checkpoint's metadata")
    return read_start(path, size)


def read_json(path: str) -> dict[str, Any]:
    try:
        document = json.loads(text.decode(read_metadata(path)))
    except (ValueError, RecursionError) as error:
        raise Damaged("corrupt", path, f"it is not valid JSON ({excerpt(str(error))})") from None
    if not isinstance(document, dict):
        raise Damaged("corrupt", path, "it is not a JSON object")
    return document


def whole_numbers(values: Any) -> tuple[int, ...]:
    """Return a list of 64-bit integers as a tuple, and raise TypeError for anything else."""
    if not isinstance(values, list | tuple) or any(type(each) is not int or abs(each) >= 2**64 for each in values):
        raise TypeError
    return tuple(values)


def shape_of(values: Any) -> tuple[int, ...]:
    shape = whole_numbers(values)
    if len(shape) > 64 or abs(math.prod(shape)) >= 2**64:
        raise TypeError
    return shape


def read_safetensors(path: str) -> dict[str, Tensor]:
    size = size_of(path)
    if size < 8:
        raise Damaged("corrupt", path, f"the file is cut short, at {size} bytes")
    (header_bytes,) = struct.unpack("<Q", read_start(path, 8))
    if header_bytes > min(size - 8, limits.HEADER_BYTES):
        raise Damaged("corrupt", path, f"its header claims {header_bytes:,} bytes, in a file of {size:,}")
    tensors, spans = {}, []
    try:
        for name, entry in json.loads(read_start(path, 8 + header_bytes)[8:]).items():
            if name != "__metadata__":
                start, end = whole_numbers(entry["data_offsets"])
                if not 0 <= start <= end:
                    raise ValueError
                tensors[name] = Tensor(str(entry["dtype"]), shape_of(entry["shape"]), end - start)
                spans.append((start, end))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise Damaged("corrupt", path, "its header is unreadable") from None
    wanted = 8 + header_bytes + _tiled_bytes(sorted(spans), path)
    if size != wanted:
        what = "is cut short" if size < wanted else "is too long"
        raise Damaged("corrupt", path, f"the file {what}: {size:,} bytes where its header needs {wanted:,}")
    for name, tensor in tensors.items():
        if (bits := _bits_of(tensor.dtype)) and tensor.size_bytes * 8 != bits * math.prod(tensor.shape):
            reason = f"{name} has {tensor.size_bytes:,} bytes, which is not {tensor.dtype} {list(tensor.shape)}"
            raise Damaged("corrupt", path, reason)
    return tensors


def _tiled_bytes(spans: list[tuple[int, int]], path: str) -> int:
    ends = [0, *(end for _, end in spans)]
    if [start for start, _ in spans] != ends[:-1]:
        raise Damaged("corrupt", path, "its tensors overlap or leave a hole, which safetensors refuses to load")
    return ends[-1]


def _bits_of(dtype: str) -> int | None:
    """Return the width that F32, BF16, F8_E4M3 and the like carry in their name."""
    width = dtype.split("_")[0].lstrip("BFIUC")
    return int(width) if width in ("8", "16", "32", "64") else None
