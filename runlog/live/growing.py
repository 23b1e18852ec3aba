"""One file, or standard input, read as it grows."""

import contextlib
import glob
import os
import queue
import sys
import threading
from typing import IO

from runlog.live.activity import TAIL_BYTES
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers.growing import Stream
from runlog.readers.streams.content import BLOCK_BYTES, HEAD_BYTES, display_name, unreadable

_PROOF_BYTES = 256


class GrowingFile:
    """Reads a file's new bytes. Once `is_replaced`, the stream holds the old file until `begin` is called."""

    has_ended = False

    def __init__(self, path: str, reading: ReadOptions) -> None:
        self._path, self._reading = path, reading
        self._held: IO[bytes] | None = None  # so that the file can be read to its end after it is renamed or deleted
        self.begin()

    def begin(self) -> None:
        self.stream, self._offset, self._start, self._end = Stream(self._path, self._reading), 0, b"", b""
        self.is_replaced = False
        self.close()

    def close(self) -> None:
        if self._held:
            self._held.close()
        self._held = None

    def _continues(self, file: IO[bytes]) -> bool:
        """Say whether the file holds the first and latest bytes that were read. A rewritten one may be as long."""
        return (
            os.pread(file.fileno(), len(self._start), 0) == self._start
            and os.pread(file.fileno(), len(self._end), self._offset - len(self._end)) == self._end
        )

    def _read(self, file: IO[bytes]) -> None:
        size = os.fstat(file.fileno()).st_size
        while (
            (self.stream.appends or self._offset < HEAD_BYTES)
            and self._offset < size
            and (data := os.pread(file.fileno(), min(BLOCK_BYTES, size - self._offset), self._offset))
        ):
            self._start = (self._start + data[:_PROOF_BYTES])[:_PROOF_BYTES]
            self._end = (self._end + data[-_PROOF_BYTES:])[-_PROOF_BYTES:]
            self._offset += len(data)
            self.stream.feed(data)

    def _read_the_rest(self) -> None:
        """Finish the old file, from the file itself or from the copy that logrotate makes before it truncates one."""
        if self._held and self._continues(self._held):
            return self._read(self._held)
        for path in filter(os.path.isfile, glob.glob(f"{glob.escape(os.path.splitext(self._path)[0])}?*")):
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as copy:
                if self._offset and path != self._path and self._continues(copy):
                    return self._read(copy)
        return None

    def poll(self) -> bool:
        """Read the new bytes, and say whether there were any."""
        began_at = self._offset
        try:
            try:  # opened each time, since a network file system looks for changes only then
                file = open(self._path, "rb", buffering=0)  # noqa: SIM115
            except FileNotFoundError:
                self._read_the_rest()
                return self._offset > began_at
            is_same = not self._held or os.path.sameopenfile(file.fileno(), self._held.fileno())
            if is_same and self._continues(file):
                self.close()
                self._held = file
                self._read(file)
            else:
                file.close()
                self._read_the_rest()
                self.is_replaced = True
        except OSError as error:
            raise unreadable(self._path, error) from error
        return self._offset > began_at


class GrowingPipe:
    """Drains a pipe from a thread, so that the trainer never blocks on a slow sampling interval."""

    is_replaced = False

    def __init__(self, path: str, reading: ReadOptions) -> None:
        self.stream, self.has_ended = Stream(path, reading), False
        self._path, self.tail = path, b""
        self._pieces: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._is_first_poll = True
        self._thread = threading.Thread(target=self._drain, daemon=True)
        self._thread.start()

    def _drain(self) -> None:
        try:
            descriptor = sys.stdin.fileno() if self._path == "-" else os.open(self._path, os.O_RDONLY)
            while data := os.read(descriptor, BLOCK_BYTES):
                self._pieces.put(data)
        except OSError:
            pass
        self._pieces.put(b"")

    def poll(self) -> bool:
        if self._is_first_poll:  # input that is already complete belongs in the first round
            self._is_first_poll = False
            self._thread.join(0.05)
        pieces = [self._pieces.get() for _ in range(self._pieces.qsize())]
        self.has_ended |= b"" in pieces
        if data := b"".join(pieces):
            self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
            self.stream.feed(data)
        if not self.stream.appends and (self.has_ended or self.stream.is_settled):
            raise RunlogError(
                f"{display_name(self._path)}: this format cannot be followed in a pipe. Use `runlog summarize -`."
            )
        return bool(data)
