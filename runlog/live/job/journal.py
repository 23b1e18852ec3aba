"""Writing a launch's output and events from a thread, so that a slow or full disk never holds up the job."""

import contextlib
import ctypes
import mmap
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runlog.model import strict_json
from runlog.model.errors import reason_of
from runlog.model.secrets import hide_command, hide_throughout
from runlog.model.units import MIB, size
from runlog.recording import run_folder

MOST_WAITING_BYTES = 256 * MIB
_WRITE_EVERY_S = 0.05
_LAST_WRITE_S = 30
_RESERVE_BYTES = MIB


class Flags(ctypes.Structure):
    """What the supervisor tells the monitor, in memory that both see."""

    _fields_ = (
        ("is_mid_line", ctypes.c_bool),  # the job's last line is unfinished, as a progress bar's is
        ("cannot_write", ctypes.c_bool),
        ("writing_since_s", ctypes.c_double),  # 0 between writes
        ("witness_pid", ctypes.c_int),
    )

    @classmethod
    def shared(cls) -> "Flags":
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))


class Journal:
    """What cannot be written yet waits in memory, so a disk that is full for a while costs nothing."""

    def __init__(self, launch: Path, flags: Flags, say: Callable[[str], None]) -> None:
        self._launch, self._flags, self._say = launch, flags, say
        # In the order of writing: a reader that sees a line has its time, and one that sees the end has every line.
        names = (run_folder.TIMES, run_folder.OUTPUT, run_folder.EVENTS)
        self._files = {name: run_folder.open_to_append(launch / name) for name in names}
        self._waiting = {name: bytearray() for name in names}
        self._unwritten = {name: bytearray() for name in names}
        self._waiting[run_folder.TIMES] += b"time,bytes,lines\n"
        self.output_bytes = self._lines = self._written_bytes = self.lost_bytes = 0
        self._lock, self._has_news, self._is_closing = threading.Lock(), threading.Event(), threading.Event()
        self._has_complained = False
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        # Given back at the end, so that a job that dies of a full disk can be recorded as such.
        self._reserve = tempfile.TemporaryFile(dir=launch, buffering=0)  # noqa: SIM115

    def leave_to_parent(self) -> None:
        """After a fork. The reserve is given back only once nobody holds it."""
        self._reserve.close()

    def start(self) -> None:
        self._thread.start()

    def output(self, data: bytes) -> None:
        lines = data.count(b"\n")
        with self._lock:
            if self.output_bytes - self._written_bytes > MOST_WAITING_BYTES:
                self.lost_bytes += len(data)
                return
            self.output_bytes, self._lines = self.output_bytes + len(data), self._lines + lines
            self._waiting[run_folder.OUTPUT] += data
            self._waiting[run_folder.TIMES] += b"%.6f,%d,%d\n" % (time.time(), self.output_bytes, self._lines)
        if not self._has_news.is_set():
            self._has_news.set()

    def event(self, kind: str, **facts: Any) -> None:
        if "command" in facts:
            facts["command"] = hide_command(facts["command"])
        line = strict_json.dumps({"type": kind, "time": time.time()} | hide_throughout(facts))
        with self._lock:
            self._waiting[run_folder.EVENTS] += f"{line}\n".encode()
        self._has_news.set()

    def write(self) -> OSError | None:
        """One try at everything that waits."""
        with self._lock:
            taken, self._waiting = self._waiting, {name: bytearray() for name in self._waiting}
        failure, self._flags.writing_since_s = None, time.monotonic()
        for name, data in self._unwritten.items():
            data += taken[name]
            try:
                while data:
                    count = os.write(self._files[name], data)
                    del data[:count]
                    self._written_bytes += count if name == run_folder.OUTPUT else 0
            except OSError as error:
                failure = error
        self._flags.cannot_write, self._flags.writing_since_s = failure is not None, 0
        return failure

    def _keep_writing(self) -> None:
        with contextlib.suppress(OSError):
            self._reserve.write(os.urandom(_RESERVE_BYTES))  # zeros would take no room where a disk compresses
        while not self._is_closing.is_set():
            self._has_news.wait(1 if self._flags.cannot_write else None)
            self._has_news.clear()
            if (failure := self.write()) and not self._has_complained:
                self._has_complained = True
                self._say(
                    f"Cannot write in {self._launch}: {reason_of(failure)}. The job goes on, and up to "
                    f"{size(MOST_WAITING_BYTES)} of its output waits in memory. Free some space."
                )
            self._is_closing.wait(_WRITE_EVERY_S)

    def end(self, **facts: Any) -> None:
        def last_write() -> None:
            self._thread.join()
            with contextlib.suppress(OSError):
                self._reserve.close()
            self.write()
            self.lost_bytes += len(self._unwritten[run_folder.OUTPUT])
            self._unwritten[run_folder.OUTPUT].clear()
            self.event("end", **facts, lost_bytes=self.lost_bytes)
            if failure := self.write():
                self._say(f"The record in {self._launch} is incomplete: {reason_of(failure)}.")

        self._is_closing.set()
        self._has_news.set()
        writer = threading.Thread(target=last_write, daemon=True)  # a network file system may never answer
        writer.start()
        writer.join(_LAST_WRITE_S)
