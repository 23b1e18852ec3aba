"""Writing a launch's output and events from a thread, so that a slow or full disk never holds up the job."""

import contextlib
import math
import os
import re
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runlog.live.job.flags import Flags
from runlog.model import strict_json
from runlog.model.errors import reason_of
from runlog.model.secrets import hide_command
from runlog.model.units import MIB
from runlog.recording import run_folder

Piece = tuple[float, bytes]  # with the time at which it came

_PIECE_BYTES = 150  # what Python needs for a piece, beyond its content
_LONGEST_REST_BYTES = 64 * 1024
_LINE_END = re.compile(rb"[\r\n]")
MOST_WAITING_BYTES = 256 * MIB  # for a slow disk
MOST_HELD_BYTES = 32 * MIB  # for a full one, which may last, while this memory counts against the job's limit
LAST_WORDS_BYTES = MIB // 4
_RESERVE_BYTES = MIB
# Of the space that would be free without them. Nobody knows how large the job's next save is, so most is left to it.
OUTPUT_SHARE, _SAMPLES_SHARE, _RESERVE_SHARE = 0.1, 0.02, 0.02
_WRITE_EVERY_S, _RETRY_EVERY_S = 0.05, 1
_LAST_WRITE_S = 30


class Backlog:
    """Holds output in order. If some must be lost, the oldest goes, since a job's last words say how it ended.

    It is cut only between lines, as half a number would be read as another number.
    """

    def __init__(self) -> None:
        self._pieces: deque[Piece] = deque()
        self._rest_of_line: list[Piece] = []  # of the last line that was taken before a gap
        self._is_mid_line = self._is_skipping_line = False
        self.held_bytes = self.lost_bytes = self._rest_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._pieces or self._rest_of_line)

    def _pop(self) -> Piece:
        time_s, data = self._pieces.popleft()
        self.held_bytes -= len(data) + _PIECE_BYTES
        return time_s, data

    def _put_back(self, time_s: float, data: bytes) -> None:
        if data:
            self._pieces.appendleft((time_s, data))
            self.held_bytes += len(data) + _PIECE_BYTES

    def _pop_line(self) -> Piece:
        """Remove the oldest piece up to its first line end, or all of it if it has none."""
        time_s, data = self._pop()
        end = found.end() if (found := _LINE_END.search(data)) else len(data)
        self._put_back(time_s, data[end:])
        return time_s, data[:end]

    def add(self, time_s: float, data: bytes) -> None:
        self._pieces.append((time_s, data))
        self.held_bytes += len(data) + _PIECE_BYTES

    def _keep_rest_of_line(self) -> None:
        """Set aside more of the line that was partly taken. Only one that never seems to end is broken off."""
        time_s, data = self._pop_line()
        self._rest_bytes += len(data) + _PIECE_BYTES
        self._is_mid_line = not _LINE_END.search(data)
        if self._is_mid_line and self._rest_bytes > _LONGEST_REST_BYTES:
            data += b"\n"
            self._is_mid_line, self._is_skipping_line = False, True
        self._rest_of_line.append((time_s, data))

    def shrink_to(self, most_bytes: int) -> None:
        while self._pieces and (self.held_bytes > most_bytes or self._is_skipping_line):
            if self._is_mid_line:
                self._keep_rest_of_line()
                continue
            time_s, data = self._pop()
            excess_bytes = self.held_bytes + len(data) + _PIECE_BYTES - most_bytes
            found = _LINE_END.search(data, max(0, min(excess_bytes, len(data)) - 1))
            end = found.end() if found else len(data)
            self._put_back(time_s, data[end:])
            self.lost_bytes += end
            self._is_skipping_line = not found

    def take(self, most_bytes: float) -> list[Piece]:
        """Remove the oldest pieces that fit, counting what each needs beyond its content."""
        self.shrink_to(self.held_bytes)
        taken, self._rest_of_line, self._rest_bytes = self._rest_of_line, [], 0
        until_bytes = self.held_bytes - most_bytes
        while self._pieces and self.held_bytes - len(self._pieces[0][1]) - _PIECE_BYTES >= until_bytes:
            taken.append(self._pop())
        if taken:
            self._is_mid_line = not taken[-1][1].endswith((b"\n", b"\r"))
        return taken


class Journal:
    """Writes a launch's files. Output waits in memory, so a disk that is full for a while costs nothing."""

    def __init__(self, launch: Path, flags: Flags, say: Callable[[str], None]) -> None:
        self._launch, self._flags, self._say = launch, flags, say
        # In the order of writing: a reader that sees a line has its time, and one that sees the end has every line.
        names = (run_folder.TIMES, run_folder.OUTPUT, run_folder.EVENTS)
        self._files = {name: run_folder.open_to_append(launch / name) for name in names}
        self._unwritten = {name: bytearray() for name in names}
        self._unwritten[run_folder.TIMES] += run_folder.TIMES_HEADER
        self._backlog, self._events = Backlog(), bytearray()
        self.output_bytes = self._kept_bytes = self._kept_lines = self._used_bytes = 0
        self._noted: set[str] = set()
        self._lock, self._has_news, self._is_closing = threading.Lock(), threading.Event(), threading.Event()
        self._has_complained = False
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        # Given back at the end, so that a job that dies of a full disk can be recorded as such.
        self._reserve = tempfile.TemporaryFile(dir=launch, buffering=0)  # noqa: SIM115

    def leave_to_parent(self) -> None:
        """Close the reserve in a forked process, since its room is given back only once nobody holds it."""
        self._reserve.close()

    def start(self) -> None:
        self._thread.start()

    def output(self, data: bytes) -> None:
        with self._lock:
            self.output_bytes += len(data)
            self._backlog.add(time.time(), data)
            self._backlog.shrink_to(MOST_HELD_BYTES if self._flags.cannot_write else MOST_WAITING_BYTES)
        if not self._has_news.is_set():
            self._has_news.set()

    def event(self, kind: str, **facts: Any) -> None:
        if "command" in facts:
            facts["command"] = hide_command(facts["command"])
        line = strict_json.dumps({"type": kind, "time": time.time()} | facts)
        with self._lock:
            self._events += f"{line}\n".encode()
        self._has_news.set()

    def _note_once(self, kind: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self.event(kind)

    def _free_bytes(self) -> float:
        """Return the disk's free space, or infinity on a file system that does not say."""
        with contextlib.suppress(OSError):
            if (usage := shutil.disk_usage(self._launch)).total:
                return usage.free
        return math.inf

    def _room_bytes(self) -> float:
        """Return how much more output may be written."""
        return OUTPUT_SHARE * (self._free_bytes() + self._used_bytes) - self._used_bytes

    def _check_samples(self) -> None:
        with contextlib.suppress(OSError):
            used_bytes = os.path.getsize(self._launch / run_folder.SAMPLES)
            self._flags.has_no_room_for_samples = used_bytes > _SAMPLES_SHARE * (self._free_bytes() + used_bytes)
        if self._flags.has_no_room_for_samples:
            self._note_once("no-room-for-samples")

    def _admit(self, most_bytes: float) -> bool:
        """Move output from the backlog to what is written next, and say whether that was all of it."""
        with self._lock:
            pieces, is_all = self._backlog.take(most_bytes), not self._backlog
        for time_s, data in pieces:
            self._kept_bytes, self._kept_lines = self._kept_bytes + len(data), self._kept_lines + data.count(b"\n")
            row = run_folder.TIMES_ROW % (time_s, self._kept_bytes, self._kept_lines)
            self._unwritten[run_folder.TIMES] += row
            self._unwritten[run_folder.OUTPUT] += data
            self._used_bytes += len(row) + len(data)
        if self._backlog.lost_bytes:
            self._note_once("gap")
        return is_all

    def write(self) -> OSError | None:
        """Try once to write the events and the admitted output, and return the error if there is one."""
        with self._lock:
            self._unwritten[run_folder.EVENTS] += self._events
            self._events.clear()
        failure = None
        for name, data in self._unwritten.items():
            try:
                while data:
                    del data[: os.write(self._files[name], data)]
            except OSError as error:
                failure = error
        return failure

    def catch_up(self) -> None:
        """Write what the disk has room for, and tell of it if that is not everything."""
        self._flags.writing_since_s = time.monotonic()
        self._check_samples()
        is_all = not self._unwritten[run_folder.OUTPUT] and self._admit(self._room_bytes())
        failure = self.write()
        self._flags.writing_since_s = 0
        is_behind = failure is not None or not is_all
        if is_behind != self._flags.cannot_write:
            self._flags.cannot_write = is_behind
            self.event("no-room" if is_behind else "room")
        if is_behind and not self._has_complained:
            self._has_complained = True
            reason = reason_of(failure) if failure else "the remaining disk space is kept for the job"
            self._say(
                f"Cannot write more in {self._launch}: {reason}. The job goes on, but its steps are not checked "
                "until there is room. Free some space."
            )

    def _keep_writing(self) -> None:
        with contextlib.suppress(OSError):
            reserve_bytes = int(min(_RESERVE_BYTES, _RESERVE_SHARE * self._free_bytes()))
            self._reserve.write(os.urandom(reserve_bytes))  # zeros would take no room where a disk compresses
        while not self._is_closing.is_set():
            self._has_news.wait(_RETRY_EVERY_S)
            self._has_news.clear()
            self.catch_up()
            self._is_closing.wait(_WRITE_EVERY_S)

    def end(self, **facts: Any) -> None:
        def last_write() -> None:
            self._thread.join()
            with contextlib.suppress(OSError):
                self._reserve.close()
            if not self._admit(self._room_bytes()):
                with self._lock:
                    self._backlog.shrink_to(int(min(LAST_WORDS_BYTES, self._free_bytes() / 2)))
                self._admit(math.inf)
            self.write()
            lost_bytes = self._backlog.lost_bytes + len(self._unwritten[run_folder.OUTPUT])
            self._unwritten[run_folder.OUTPUT].clear()
            self.event("end", **facts, lost_bytes=lost_bytes)
            if failure := self.write():
                self._say(f"The record in {self._launch} is incomplete: {reason_of(failure)}.")
            for descriptor in self._files.values():
                with contextlib.suppress(OSError):
                    os.close(descriptor)

        self._is_closing.set()
        self._has_news.set()
        writer = threading.Thread(target=last_write, daemon=True)  # a network file system may never answer
        writer.start()
        writer.join(_LAST_WRITE_S)
