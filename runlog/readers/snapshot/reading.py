"""Reads the pickle that `torch.cuda.memory._dump_snapshot` writes."""

from typing import Any

from runlog.model import limits
from runlog.model.errors import RunlogError
from runlog.model.units import size
from runlog.readers.snapshot.replay import replay
from runlog.readers.streams import pickles
from runlog.readers.streams.content import Content
from runlog.records.log import Flaw, Log
from runlog.records.snapshot import Snapshot

_RECORD_AGAIN = "Record it again with torch.cuda.memory._dump_snapshot."


def _document(content: Content) -> tuple[Any, list[Flaw]]:
    """Unpickle the file. A cut history is left out, since what it began with is known only from its end."""
    data = content.whole(limits.SNAPSHOT_BYTES, "Record it again with a smaller max_entries.")
    try:
        return pickles.load_plain(data), []
    except pickles.NamesCode as error:
        raise RunlogError(
            f"{content.name}: this pickle names {error}, and a memory snapshot holds only plain data. "
            "Nothing in it was imported or run. Do not unpickle it unless you trust it."
        ) from None
    except pickles.Damaged as error:
        match error.parts:
            case [dict(), "segments", list(segments), *rest] if "device_traces" in rest:
                reason = "the snapshot is cut short or damaged in its history"
                return {"segments": segments}, [Flaw("torn-tail", content.name, reason, offset=error.offset)]
        raise RunlogError(
            f"{content.name}: the memory snapshot is cut short or damaged near byte {error.offset:,}. "
            "Copy it again, or wait until it is written."
        ) from None


def _devices(source: str, document: Any) -> list[Snapshot]:
    if isinstance(document, list):  # as `torch.cuda.memory_snapshot()` returns it
        document = {"segments": document}
    segments: dict[int, list[Any]] = {}
    for segment in document["segments"]:
        segments.setdefault(int(segment.get("device", 0)), []).append(segment)
    histories = {device: events for device, events in enumerate(document.get("device_traces") or ()) if events}
    return [
        replay(source, device, segments.get(device, ()), histories.get(device, ()))
        for device in sorted(segments.keys() | histories.keys())
    ]


def read(content: Content) -> list[Log]:
    document, flaws = _document(content)
    try:
        devices = _devices(content.name, document)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        fault = f"an entry lacks {error}" if isinstance(error, KeyError) else "an entry has a value of the wrong kind"
        raise RunlogError(f"{content.name}: this memory snapshot is malformed: {fault}. {_RECORD_AGAIN}") from None
    if not devices:
        raise RunlogError(
            f"{content.name}: this memory snapshot is empty: the process had used no GPU memory. "
            "Dump it in the process that trains, after a few steps."
        )
    fullest, notes = max(devices, key=lambda each: each.peak_bytes), []
    if not fullest.has_history:
        notes.append(
            f"{content.name} gives no history, so it shows memory only at the time of the dump, and the true peak may "
            "be far higher. torch.cuda.memory._record_memory_history() records one."
        )
    if len(devices) > 1:
        peaks = ", ".join(f"GPU {each.device} {size(each.peak_bytes)}" for each in devices)
        notes.append(f"The snapshot's figures are for the GPU that used the most memory. The peaks: {peaks}.")
    notes += [
        f"A request for {size(each.failure.requested_bytes)} failed on GPU {each.device}."
        for each in devices
        if each.failure and each is not fullest
    ]
    return [Log(content.name, "snapshot", is_step_log=False, snapshots=[fullest], flaws=flaws, notes=notes)]
