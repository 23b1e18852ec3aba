"""The files of one launch, each decoded as it grows."""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.telemetry import GpuSample
from runlog.readers.streams.content import BLOCK_BYTES, Head, unreadable
from runlog.readers.streams.decoder import EventDecoder, LineDecoder, numbered
from runlog.readers.telemetry.watch_recording import RecordingDecoder
from runlog.recording.run_folder import FOLLOWED, VERSION
from runlog.records.markers import ABSENT, Array
from runlog.records.table import Column

_ROUND_START = b'{"type": "host"'
_NOT_TO_BE_MISSED = re.compile(rb'"xids": \[\d|"type": "(?:start|stall|oom)"')
_COPY = re.compile(rf"{FOLLOWED}/\d+/[^/\0]+")
_TIME_ROW = re.compile(rb"^(\d{1,12}\.\d{1,9}),(\d{1,18}),(\d{1,15})$", re.MULTILINE)


def number_in(event: dict[str, Any] | None, key: str) -> float | None:
    """Return an event's number under `key`, or None if it is missing or of the wrong type."""
    value = (event or {}).get(key)
    return value if isinstance(value, int | float) and abs(value) < 1e18 and math.isfinite(value) else None


class Tail:
    """A file that is only ever appended to."""

    def __init__(self, path: str, feed: Callable[[bytes], None]) -> None:
        self.path, self._feed, self.offset = path, feed, 0

    def poll(self) -> bool:
        began_at = self.offset
        try:
            with open(self.path, "rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                while self.offset < size and (data := os.pread(file.fileno(), BLOCK_BYTES, self.offset)):
                    self.offset += len(data)
                    self._feed(data)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise unreadable(self.path, error) from error
        return self.offset > began_at


class Events(EventDecoder):
    """What the supervisor did and saw."""

    format = "run"

    def __init__(self, path: str) -> None:
        super().__init__(Head(path, b"\n"))
        self.first: dict[str, dict[str, Any]] = {}  # of each type
        self.signals: list[tuple[float, str]] = []
        self.output_held_since_s: float | None = None

    def take_event(self, event: dict[str, Any], line: int) -> None:
        kind, time_s = str(event.get("type")), number_in(event, "time")
        if kind == "start" and event.get("version") not in range(1, VERSION + 1):
            raise RunlogError(
                f"{self.log.source}:{line}: this run folder has version {event.get('version')!r}, "
                f"and this runlog reads up to {VERSION}. Upgrade runlog."
            )
        if time_s is None:
            self.flaw("unreadable-line", "the event has no time", line)
        elif kind == "signal":
            if not event.get("is_ignored"):  # as a hang-up is under nohup
                self.signals.append((time_s, str(event.get("name"))))
        elif kind in ("no-room", "room"):
            self.output_held_since_s = time_s if kind == "no-room" else None
        else:
            self.first.setdefault(kind, event)


class About(EventDecoder):
    """What the monitor found out about the job."""

    format = "run"

    def __init__(self, path: str) -> None:
        super().__init__(Head(path, b"\n"))
        self.tags: dict[str, dict[str, str]] = {}  # the latest of each type
        self.followed: dict[str, dict[str, Any]] = {}  # the latest word on each copy

    def take_event(self, event: dict[str, Any], line: int) -> None:
        if isinstance(tags := event.get("tags"), dict):
            self.tags[str(event.get("type"))] = {key: str(value) for key, value in tags.items()}
        elif event.get("type") == "followed" and _COPY.fullmatch(copy := str(event.get("copy"))):
            self.followed[copy] = event
        elif event.get("type") == "not-followed":
            self.log.notes.append(f"The job's own logs were not followed to their end: {event.get('reason')}.")


class LineTimes(LineDecoder):
    """When each line of the output came. A row says how many bytes and line feeds had come by its time."""

    format = "run"

    def __init__(self, path: str) -> None:
        super().__init__(Head(path, b"\n"))
        self._times_s, self._lines = Column(np.empty(0)), Column(np.empty(0))
        self._read_s, self._bytes = Column(np.empty(0)), Column(np.empty(0))
        self.last_s: float | None = None

    def take(self, block: bytes, first_line: int) -> None:
        rows = _TIME_ROW.findall(block)
        if len(rows) < self.next_line - max(first_line, 2):
            lines = numbered(block, first_line)
            damaged = (number for number, line in lines if number > 1 and not _TIME_ROW.match(line.encode()))
            self.flaw(
                "unreadable-line", "the row is not a timestamp, so some lines get a later time", next(damaged, None)
            )
        if rows:
            times_s, sizes, counts = np.array(rows, float).T
            self._read_s.extend(Column(times_s), self._read_s.size)
            self._bytes.extend(Column(sizes), self._bytes.size)
            self.last_s = float(times_s[-1])
            before = self._lines.values[-1] if self._lines.size else 0
            ends_a_line = counts > np.maximum.accumulate(np.append(before, counts[:-1]))
            self._times_s.extend(Column(times_s[ends_a_line]), self._times_s.size)
            self._lines.extend(Column(counts[ends_a_line]), self._lines.size)

    def take_unfinished(self, line: str, number: int) -> None:
        """Ignore an unfinished row, which may be cut anywhere."""

    def of(self, lines: Array) -> Array:
        """Return the times at which these lines were ended. One that is still unfinished has none."""
        return np.append(self._times_s.values, ABSENT)[np.searchsorted(self._lines.values, lines)]

    def of_bytes(self, offsets: Array) -> Array:
        """Return the times at which the bytes at these offsets came."""
        return np.append(self._read_s.values, ABSENT)[np.searchsorted(self._bytes.values, offsets, side="right")]


@dataclass
class Round:
    number: int
    host: dict[str, Any]
    gpus: list[GpuSample] = field(default_factory=list)

    @property
    def time_s(self) -> float:
        return number_in(self.host, "time") or 0


class Samples(RecordingDecoder):
    """A recording whose rounds each begin with a sample of the host. Of a long one, every `stride`th round is kept."""

    def __init__(self, path: str) -> None:
        super().__init__(Head(path, b"\n"))
        self.stride, self._number = 1, -1
        self._rounds: list[Round] = []
        self._is_skipping = False
        self._fresh: list[Round] = []
        self.stalls: list[dict[str, Any]] = []
        self.oom_kills_s: list[float] = []

    def _is_kept(self, each: Round) -> bool:
        return each.number % self.stride == 0 or any(gpu.xids for gpu in each.gpus)

    @property
    def rounds(self) -> list[Round]:
        self._rounds[:-1] = filter(self._is_kept, self._rounds[:-1])
        return self._rounds

    @property
    def latest(self) -> Round | None:
        return self._rounds[-1] if self._rounds else None

    def take_fresh(self) -> list[Round]:
        """Return the rounds that were read since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def _wanted(self, block: bytes, line: int) -> Iterator[tuple[bytes, int]]:
        pieces = block.split(_ROUND_START)
        for index, piece in enumerate(pieces):
            if index:
                self._number += 1
                self._is_skipping = self._number % self.stride != 0 and index < len(pieces) - 1
            if not self._is_skipping or _NOT_TO_BE_MISSED.search(piece):
                yield (_ROUND_START + piece if index else piece), line
            line += piece.count(b"\n")

    def take(self, block: bytes, first_line: int) -> None:
        for piece, line in self._wanted(block, first_line):
            super().take(piece, line)

    def take_event(self, event: dict[str, Any], line: int) -> None:
        kind, time_s = event.get("type"), number_in(event, "time")
        if kind == "host" and time_s:
            self._rounds.append(Round(self._number, event))
            self._fresh.append(self._rounds[-1])
        elif kind == "stall" and time_s:
            self.stalls.append(event)
        elif kind == "oom" and time_s:
            self.oom_kills_s.append(time_s)
        else:
            if kind == "start" and isinstance(driver := event.get("driver"), str):
                self.log.tags["driver"] = driver
            super().take_event(event, line)
            if self._rounds and self.log.samples:
                sample = self.log.samples.pop()
                sample.after_gap = False  # to every other reader, that would mean a gap on all nodes
                self._rounds[-1].gpus.append(sample)
