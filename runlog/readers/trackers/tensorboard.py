"""TensorBoard event files. Every checksum is checked."""

import struct
from dataclasses import replace

import numpy as np

from runlog.model import limits
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import Decoder
from runlog.readers.trackers import events, tfrecords
from runlog.readers.trackers.protobuf import DecodeError
from runlog.readers.trackers.tfrecords import FRAME_BYTES, HEADER_BYTES
from runlog.records.log import Log
from runlog.records.markers import Floats, Indices, Mask
from runlog.records.series import Series
from runlog.records.table import check_key_count

_MANY_RECORDS = 32  # fewer of one length are quicker one by one
_MOST_LAYOUTS = 16


class TensorBoardDecoder(Decoder):
    format = "tensorboard"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self._pending = b""
        self._offset = 0  # of `_pending` in the file
        self._skip_bytes = 0
        self._is_searching = False
        self._points: dict[bytes, list[Floats]] = {}  # by tag: matrices of step, value and time
        self._found: dict[bytes, list[tuple[Indices, Floats]]] = {}  # in the present piece, with their positions

    def feed(self, data: bytes) -> None:
        skipped = min(self._skip_bytes, len(data))
        self._skip_bytes -= skipped
        data = self._pending + data[skipped:]
        starts, lengths, consumed = self._walk(data)
        self._read(data, starts, lengths)
        self._pending, self._offset = data[consumed:], self._offset + consumed

    def _walk(self, data: bytes) -> tuple[Indices, Indices, int]:
        """Follow the chain of records: through runs of short ones at once, over the others one by one."""
        starts, lengths = tfrecords.short_records(data)
        ends = starts + lengths + FRAME_BYTES
        run_ends = np.append(np.flatnonzero(ends[:-1] != starts[1:]) + 1, len(starts))
        chain = [np.empty((2, 0), int)]
        position = 0
        while position + HEADER_BYTES <= len(data):
            first = int(np.searchsorted(starts, position))
            if first < len(starts) and starts[first] == position:
                stop = run_ends[np.searchsorted(run_ends, first, "right")]
                chain.append(np.stack((starts[first:stop], lengths[first:stop])))
                position, self._is_searching = int(ends[stop - 1]), False
            elif (length := tfrecords.length_at(data, position)) is None:
                if not self._is_searching:
                    self.flaw("unreadable-line", "a record's header is damaged", offset=self._offset + position)
                self._is_searching = True
                position = tfrecords.next_header(data, position + 1) or len(data) - HEADER_BYTES + 1
            elif position + length + FRAME_BYTES <= len(data):
                chain.append(np.array([[position], [length]]))
                position, self._is_searching = position + length + FRAME_BYTES, False
            elif length > limits.LINE_BYTES:  # a graph or a video: no scalar, so it is not held in memory
                self._skip_bytes = position + length + FRAME_BYTES - len(data)
                self._offset += self._skip_bytes
                position = len(data)
            else:
                break
        starts, lengths = np.concatenate(chain, axis=1)
        return starts, lengths, position

    def _read(self, data: bytes, starts: Indices, lengths: Indices) -> None:
        unread = np.ones(len(starts), bool)
        counts = np.bincount(lengths[(lengths > 0) & (lengths < tfrecords.SHORT_BYTES)])
        for length in np.flatnonzero(counts >= _MANY_RECORDS).tolist():
            members = np.flatnonzero(lengths == length)
            unread[members] = self._read_alike(data, starts[members], length)
        singles: dict[bytes, list[tuple[float, ...]]] = {}
        for start, length in zip(starts[unread].tolist(), lengths[unread].tolist()):
            payload = data[start + HEADER_BYTES : start + HEADER_BYTES + length]
            try:
                if struct.unpack_from("<I", data, start + HEADER_BYTES + length)[0] != tfrecords.checksum(payload):
                    raise DecodeError
                for tag, *point in events.scalars(payload):
                    singles.setdefault(tag, []).append((start, *point))
                if events.HPARAMS_TAG in payload:
                    self.log.params |= events.hparams(payload)
            except DecodeError:
                self.flaw("unreadable-line", "a record fails its checksum", offset=self._offset + start)
        check_key_count(len(self._points.keys() | self._found.keys() | singles.keys()))
        for tag, listed in singles.items():
            matrix = np.array(listed).T
            self._found.setdefault(tag, []).append((matrix[0], matrix[1:]))
        for tag, parts in sorted(self._found.items(), key=lambda item: min(part[0][0] for part in item[1])):
            points = parts[0][1]
            if len(parts) > 1:
                order = np.argsort(np.concatenate([positions for positions, _ in parts]), kind="stable")
                points = np.concatenate([points for _, points in parts], axis=1)[:, order]
            self._points.setdefault(tag, []).append(points)
        self._found = {}

    def _read_alike(self, data: bytes, starts: Indices, length: int) -> Mask:
        """Read the records of one length that share a layout, and say which are left."""
        rows, sound = tfrecords.payloads(data, starts, length)
        unread, untried = np.ones(len(rows), bool), sound
        for _ in range(_MOST_LAYOUTS):
            if np.count_nonzero(untried) < _MANY_RECORDS:
                break
            first = int(untried.argmax())
            untried[first] = False
            if layout := events.EventLayout.of(rows[first].tobytes()):
                untried[first] = True
                alike = np.flatnonzero(untried & layout.matches(rows))
                untried[alike] = unread[alike] = False
                for tag, group, points in layout.extract(rows if len(alike) == len(rows) else rows[alike]):
                    self._found.setdefault(tag, []).append((starts[alike[group]], points))
        return unread

    def finish(self) -> None:
        if (self._pending and not self._is_searching) or self._skip_bytes:
            self.flaw("torn-tail", "the last record is unfinished", offset=self._offset - self._skip_bytes)

    def logs(self) -> list[Log]:
        series = {}
        for tag, parts in self._points.items():
            if len(parts) > 1:
                parts[:] = [np.concatenate(parts, axis=1)]
            series[tag.decode(errors="replace")] = Series(*np.ascontiguousarray(parts[0]))
        return [replace(self.log, series=series, flaws=sorted(self.log.flaws, key=lambda flaw: flaw.offset or 0))]
