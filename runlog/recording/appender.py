"""Appending whole lines to a file."""

import os
from pathlib import Path


class LineAppender:
    """Appends with one unbuffered write each, so a kill loses at most that one and writers do not interleave."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = Path(path).open("ab", buffering=0)  # noqa: SIM115 - lives as long as the appender
        self._mid_line = False
        if os.fstat(self._file.fileno()).st_size:
            with open(path, "rb") as existing:
                existing.seek(-1, os.SEEK_END)
                self._mid_line = existing.read(1) != b"\n"

    def append(self, lines: str) -> None:
        """Add `lines` and a line end. Raises OSError when the disk is full."""
        data = (b"\n" if self._mid_line else b"") + lines.encode() + b"\n"
        written = 0
        try:
            while written < len(data):
                written += self._file.write(data[written:])
        except OSError:
            self._take_back(data[:written])
            raise
        self._mid_line = False

    def _take_back(self, part: bytes) -> None:
        """Remove a half-written append, unless another writer has added to the file since."""
        if not part:
            return
        try:
            end = self._file.tell()
            if end == os.fstat(self._file.fileno()).st_size:
                self._file.truncate(end - len(part))
                return
        except OSError:
            pass
        self._mid_line = not part.endswith(b"\n")

    def is_at(self, path: str | os.PathLike[str]) -> bool:
        """Say whether the open file is still at this path, and was not deleted or renamed."""
        try:
            return os.path.samestat(os.fstat(self._file.fileno()), os.stat(path))
        except OSError:
            return False

    def close(self) -> None:
        self._file.close()
