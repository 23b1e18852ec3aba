"""Reads the figures of an out-of-memory message.

A message may be wrapped anywhere, even inside a number, so it is read without its white space. The patterns are
verbose ones, whose own spaces do not count either.
"""

import math
import re
from collections.abc import Sequence

from runlog.model.out_of_memory import OVERHEAD_BYTES, OutOfMemory
from runlog.readers.endings.whereabouts import rank_in

_SIZE = r"(\d{1,20}(?:\.\d+)?) (bytes|[KMGTE](?:i?B)?)"
_FIGURES = {
    "requested_bytes": (
        rf"(?:(?:[Tt]ried|[Tt]rying|Attempting|Failed) to (?:allocate|reserve) (?:more than|request for)?) {_SIZE}",
        rf"Requested : {_SIZE}",  # this spelling, and the others with a colon, are cudaMallocAsync's
    ),
    "capacity_bytes": (rf"total capaci?ty of {_SIZE}", rf"{_SIZE} total capacity", rf"Device limit : {_SIZE}"),
    "free_bytes": (rf"{_SIZE} (?:is)? free", rf"according to CUDA\) : {_SIZE}"),
    "allocated_bytes": (rf"{_SIZE} (?:already allocated|is allocated by)", rf"Currently allocated : {_SIZE}"),
    "unallocated_bytes": (rf"{_SIZE} (?:cached|is reserved by)",),
    "reserved_bytes": (rf"{_SIZE} reserved in total",),
    "allowed_bytes": (rf"{_SIZE} allowed", rf"memory fraction\) : {_SIZE}"),
    "process_bytes": (rf"[Tt]his process has {_SIZE}",),
}
_PROCESS = re.compile(rf"Process (\d{{1,10}}) has {_SIZE}", re.VERBOSE)
_GPU = re.compile(r"GPU (\d{1,4}) (?:;|has)", re.VERBOSE)
_UNKNOWN_BYTES = 2**64  # what the driver says of a process on Windows
# What stands before each line of a wrapped message: a time, a rank, a Ray worker, a frame.
_MARGIN = re.compile(r"^(?:\s*(?:\d{4}-\d\d-\d\d[T ][\d:.,]+Z?|\[[^\]]*\]:?|\d+: |\(\w+ pid=[^)]*\)|[│|]))+|│\s*$")
_ANOTHER = re.compile("out of memory|OutOfMemoryError|Traceback")


def _bytes(number: str, unit: str) -> int:
    return round(float(number) * math.pow(1024, "bKMGTPE".index(unit[0])))


def _figure(patterns: Sequence[str], text: str) -> int | None:
    found = next(filter(None, (re.search(each, text, re.VERBOSE) for each in patterns)), None)
    count = _bytes(*found.groups()) if found else None
    return None if count == _UNKNOWN_BYTES else count


def _own_process(listed: list[tuple[int, int]], reserved_bytes: int, used_bytes: int) -> tuple[int, int] | None:
    """Find this process in the list. In a container, PyTorch does not know it by the host's id."""
    least_bytes = 0.99 * reserved_bytes  # the figures are rounded
    nearest = min((each for each in listed if each[1] >= least_bytes), key=lambda each: each[1], default=None)
    must_be_listed = used_bytes - sum(held for _, held in listed) < least_bytes
    return nearest if nearest and (must_be_listed or nearest[1] - reserved_bytes <= OVERHEAD_BYTES) else None


def _unwrapped(message: str, next_lines: Sequence[str]) -> str:
    for line in next_lines:
        if rank_in(line) not in (None, rank_in(message)):
            continue
        if _ANOTHER.search(line):
            break
        message += _MARGIN.sub("", line)
    return "".join(message.replace("│", "").split())


def figures_in(message: str, next_lines: Sequence[str] = (), is_expandable_set: bool = False) -> OutOfMemory:
    text = _unwrapped(message, next_lines)
    found = {name: _figure(patterns, text) for name, patterns in _FIGURES.items()}
    reserved_bytes, allocated_bytes = found.pop("reserved_bytes"), found["allocated_bytes"]
    if reserved_bytes is not None and allocated_bytes is not None:
        found["unallocated_bytes"] = max(0, reserved_bytes - allocated_bytes)
    processes = {int(pid): _bytes(number, unit) for pid, number, unit in _PROCESS.findall(text)}
    listed = [each for each in processes.items() if each[1] != _UNKNOWN_BYTES]
    if found["process_bytes"] is None and allocated_bytes is None:
        listed = []  # the message is cut, and any of them could be this one
    elif found["process_bytes"] is None:
        used_bytes = (found["capacity_bytes"] or 0) - (found["free_bytes"] or 0)
        if own := _own_process(listed, (allocated_bytes or 0) + (found["unallocated_bytes"] or 0), used_bytes):
            listed.remove(own)
            found["process_bytes"] = own[1]
    return OutOfMemory(
        gpu=int(gpu[1]) if (gpu := _GPU.search(text)) else None,
        other_processes=tuple(sorted(listed, key=lambda each: -each[1])),
        is_before_expandable="alreadyallocated" in text,
        is_expandable_set=is_expandable_set,
        **found,
    )
