"""Replays one device's history of allocations, to find its peak and what was held then."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from runlog.readers.snapshot.frames import Frames, own_line, phase_of
from runlog.records.markers import Floats
from runlog.records.snapshot import Allocation, FailedRequest, Phase, Snapshot

Entries = Sequence[dict[str, Any]]

_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}


class _Block(NamedTuple):
    """A block that is held from one moment until another. Moment n is just after the history's nth event."""

    bytes: int
    first: int
    until: int
    frames: Frames


def _held_at_dump(segments: Entries) -> Iterator[tuple[int, int, Frames]]:
    """Yield the address, bytes and frames of each block in use. Before 2.1, a block has only its place in a segment."""
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"].startswith("active"):
                latest = (block.get("history") or [{}])[0]
                size = block.get("requested_size", latest.get("real_size", block["size"]))
                yield block.get("address", address), size, block.get("frames") or latest.get("frames") or ()
            address += block["size"]


def _blocks(segments: Entries, events: Entries) -> Iterator[_Block]:
    """Yield every block of the history. One that is freed or dumped, and was never allocated, is older than that."""
    # A block that another stream still uses is held until its free is completed.
    is_completed = any(event["action"] == "free_completed" for event in events)
    frees = ("free_completed",) if is_completed else ("free_requested", "free")
    end, held = len(events) + 1, dict[int, _Block]()
    for moment, event in enumerate(events, 1):
        if event["action"] == "alloc":
            if unfreed := held.get(event["addr"]):
                yield unfreed._replace(until=moment)
            held[event["addr"]] = _Block(event["size"], moment, end, event.get("frames") or ())
        elif event["action"] in frees:
            # A free's own frames may show where the block was let go, so they are not used.
            size, first, _, frames = held.pop(event["addr"], None) or (event["size"], 0, end, ())
            yield _Block(size, first, moment, frames)
    yield from held.values()
    yield from (_Block(size, 0, end, frames) for at, size, frames in _held_at_dump(segments) if at not in held)


def _allocated_bytes(blocks: Sequence[_Block], event_count: int) -> Floats:
    sizes, firsts, untils = np.array([block[:3] for block in blocks], np.int64).reshape(-1, 3).T
    if (sizes < 0).any():
        raise ValueError("a size is negative")
    changes = np.bincount(firsts, sizes, event_count + 2) - np.bincount(untils, sizes, event_count + 2)
    return np.cumsum(changes[:-1], dtype=float)


def _reserved_bytes(segments: Entries, events: Entries) -> Floats:
    changes = [_RESERVES[each["action"]] * each["size"] if each["action"] in _RESERVES else 0 for each in events]
    since_start = np.cumsum([0, *changes], dtype=float)
    at_dump = sum(segment["total_size"] for segment in segments)
    return np.asarray(since_start + max(0, at_dump - since_start[-1]))


def _by_phase(blocks: Iterable[_Block]) -> dict[Phase, int]:
    totals: Counter[Phase] = Counter()
    for block in blocks:
        totals[phase_of(block.frames) if block.first or block.frames else "before recording"] += block.bytes
    return {phase: totals[phase] for phase in get_args(Phase) if totals[phase]}


def _by_line(blocks: Iterable[_Block]) -> list[Allocation]:
    lines: dict[str, Allocation] = {}
    for block in blocks:
        if line := own_line(block.frames):
            known = lines.get(line[0], Allocation(*line, 0, 0))
            lines[known.where] = known._replace(bytes=known.bytes + block.bytes, blocks=known.blocks + 1)
    return sorted(lines.values(), key=lambda each: -each.bytes)


def _fragmented_bytes(segments: Entries) -> int:
    """Add up the free blocks that cannot go back to the driver. An expandable segment can unmap any page."""
    fragmented_bytes = 0
    for segment in segments:
        free = [block["size"] for block in segment["blocks"] if block["state"] == "inactive"]
        if len(free) < len(segment["blocks"]) and not segment.get("is_expandable"):
            fragmented_bytes += int(sum(free))
    return fragmented_bytes


def _last_failure(events: Entries, allocated_bytes: Floats, reserved_bytes: Floats) -> FailedRequest | None:
    at = max((index for index, event in enumerate(events) if event["action"] == "oom"), default=None)
    if at is None:
        return None
    line, free_bytes = own_line(events[at].get("frames") or ()), events[at].get("device_free")
    return FailedRequest(
        int(events[at]["size"]),
        None if free_bytes is None else int(free_bytes),
        int(allocated_bytes[at]),
        int(reserved_bytes[at]),
        line[0] if line else None,
    )


def replay(source: str, device: int, segments: Entries, events: Entries) -> Snapshot:
    blocks = list(_blocks(segments, events))
    allocated_bytes, reserved_bytes = _allocated_bytes(blocks, len(events)), _reserved_bytes(segments, events)
    peak = int(allocated_bytes.argmax())
    at_peak = [block for block in blocks if block.first <= peak < block.until]
    return Snapshot(
        source,
        device,
        allocated_bytes,
        reserved_bytes,
        _by_phase(at_peak),
        _by_line(at_peak),
        _fragmented_bytes(segments),
        _last_failure(events, allocated_bytes, reserved_bytes),
        any(each.get("is_expandable") for each in segments) or any(each["action"] == "segment_map" for each in events),
    )
