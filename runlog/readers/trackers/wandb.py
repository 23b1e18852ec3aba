"""Weights & Biases `.wandb` run files: protobuf records in LevelDB's log framing."""

import contextlib
import itertools
import struct
import zlib
from typing import Any

from runlog.model import limits
from runlog.model.units import MIB
from runlog.readers.streams import nesting
from runlog.readers.streams.content import Content, Head
from runlog.readers.streams.decoder import Decoder
from runlog.readers.trackers.protobuf import DecodeError, message_class
from runlog.records import system_metrics
from runlog.records.cells import Cell, TooDeep, to_cells
from runlog.records.log import Log, as_params
from runlog.records.series import STEP_KEY
from runlog.records.table import Table, check_key_count

_BLOCK_BYTES, _HEADER_BYTES = 32768, 7  # the file's own header is as long as a chunk's
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_READS_AT_ONCE = 8  # enough to hold the most keys that a log may have
_RECORDS_AT_ONCE = 20_000
_STATUS_BY_EXIT_CODE = {0: "finished", 255: "killed"}  # wandb records 255 for Ctrl-C
_GPU_NAMES = {"utilization": "gpu", "used_bytes": "memoryAllocatedBytes", "temperature": "temp", "power": "powerWatts"}


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _key(item: Any) -> str:
    return _text(item.key or b"/".join(item.path[:]))  # a slice is far quicker to go through


def _json(data: bytes) -> Any:
    try:
        return float(data) if data[:1].isdigit() and b"." in data else nesting.loads(data)
    except TooDeep:
        raise
    except ValueError:
        return _text(data)


def _value(item: Any) -> Any:
    if item.json or item.typed_json:
        return _json(item.json or item.typed_json)
    for name in ("real", "integer", "flag"):
        if item.HasField(name):
            return getattr(item, name)
    return _text(item.text) if item.HasField("text") else None


def _check_keys(batches: list[list[tuple[int, bytes]]]) -> None:
    """Refuse too many keys before any value is decoded, which takes ten times as long.

    Protobuf reads records that stand end to end as one record with the items of all.
    """
    keys: set[str] = set()
    for batch in batches:
        with contextlib.suppress(DecodeError):  # it is reported when its record is read
            joined = message_class("Record").FromString(b"".join(record for _, record in batch))
            keys.update(map(_key, joined.history.items))
        check_key_count(len(keys))


class WandbDecoder(Decoder):
    format = "wandb"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self._pending = b""
        self._offset = 0  # of `_pending` in the file
        self._next_chunk = _HEADER_BYTES
        self._parts: list[bytes] | None = None
        self._record_offset = 0
        self._records: list[tuple[int, bytes]] = []  # each with its offset
        self._rows: list[tuple[int, dict[str, Cell]]] = []
        self._system: list[tuple[float, str, float]] = []

    def read(self, content: Content) -> list[Log]:
        chunks = content.chunks()
        while data := b"".join(itertools.islice(chunks, _READS_AT_ONCE)):
            self.feed(data)
        self.finish()
        return self.logs()

    def feed(self, data: bytes) -> None:
        self._find_records(self._pending + data)
        records, self._records = self._records, []
        batches = [records[start : start + _RECORDS_AT_ONCE] for start in range(0, len(records), _RECORDS_AT_ONCE)]
        _check_keys(batches)
        for batch in batches:
            self._take_batch(batch)
        self.log.flaws.sort(key=lambda flaw: flaw.offset or 0)

    def _find_records(self, data: bytes) -> None:
        while (at := self._next_chunk - self._offset) + _HEADER_BYTES <= len(data):
            room = _BLOCK_BYTES - self._next_chunk % _BLOCK_BYTES
            check, length, kind = struct.unpack_from("<IHB", data, at)
            end = at + _HEADER_BYTES + length
            if room < _HEADER_BYTES or not (check or length or kind):  # padding
                self._next_chunk += room
            elif end > len(data) and end - at <= room:
                break
            elif end - at > room or zlib.crc32(data[at + _HEADER_BYTES - 1 : end]) != check:
                reason = "a record is damaged, and the rest of its 32 KiB block is lost"
                self.flaw("unreadable-line", reason, offset=self._next_chunk)
                self._next_chunk, self._parts = self._next_chunk + room, None
            else:
                self._take_chunk(kind, data[at + _HEADER_BYTES : end])
                self._next_chunk += end - at
        consumed = min(self._next_chunk - self._offset, len(data))
        self._pending, self._offset = data[consumed:], self._offset + consumed

    def _take_chunk(self, kind: int, payload: bytes) -> None:
        if kind == _WHOLE:
            self._records.append((self._next_chunk, payload))
            self._parts = None
        elif kind == _FIRST:
            self._parts, self._record_offset = [], self._next_chunk
        if self._parts is None:  # the record is whole, or its start was lost
            return
        self._parts.append(payload)
        if len(self._parts) * _BLOCK_BYTES > limits.LINE_BYTES:
            self.flaw("unreadable-line", "a record is too long to read", offset=self._record_offset)
            self._parts = None
        elif kind == _LAST:
            self._records.append((self._record_offset, b"".join(self._parts)))
            self._parts = None

    def _take_batch(self, records: list[tuple[int, bytes]]) -> None:
        for offset, whole in records:
            try:
                self._take_record(message_class("Record").FromString(whole))
            except (DecodeError, ValueError) as error:
                reason = f"the record is {error}" if isinstance(error, TooDeep) else "a record cannot be decoded"
                self.flaw("unreadable-line", reason, offset=offset)
        self.log.table.append(Table.of(self._rows))
        self._rows = []

    def _take_record(self, record: Any) -> None:
        log = self.log
        if record.HasField("history"):
            cells = to_cells({_key(item): _value(item) for item in record.history.items})
            if record.history.HasField("step"):
                cells.setdefault(STEP_KEY, float(record.history.step.number))
            self._rows.append((0, cells))
            return
        if record.HasField("stats"):
            self._take_stats(record.stats)
        elif record.HasField("exit"):
            code = record.exit.code
            log.status = _STATUS_BY_EXIT_CODE.get(code, "failed")
            log.status_detail = f"exit code {code}" if code else None
        elif record.HasField("run"):
            log.run_id = _text(record.run.id) or log.run_id
            log.name = _text(record.run.name) or log.name or log.run_id
            if record.run.project:
                log.tags["project"] = _text(record.run.project)
            log.tags |= dict.fromkeys(map(_text, record.run.tags), "")
        config = {_key(item): _json(item.json) for item in (*record.run.config.items, *record.config.items)}
        log.params |= as_params({key: value for key, value in config.items() if not key.startswith("_wandb")})

    def _take_stats(self, stats: Any) -> None:
        values = {_key(item): _json(item.json) for item in stats.items}
        if not values:  # only the typed copy was written
            values["proc.memory.rssMB"] = stats.typed.process.rss_bytes / MIB
            for gpu in stats.typed.accelerators:
                for field, name in _GPU_NAMES.items():
                    if gpu.HasField(field):
                        values[f"gpu.{gpu.index}.{name}"] = getattr(gpu, field) * (100 if name == "gpu" else 1)
        time_s = stats.time.seconds + stats.time.nanos / 1e9
        self._system += [(time_s, key, cell) for key, cell in to_cells(values).items() if isinstance(cell, float)]

    def finish(self) -> None:
        if self._parts is not None or self._pending.strip(b"\0"):
            offset = self._offset if self._parts is None else self._record_offset
            self.flaw("torn-tail", "the last record is unfinished", offset=offset)

    def logs(self) -> list[Log]:
        return [system_metrics.added(self.log, self._system)]
