"""Opening a file or standard input, through gzip or zstd."""

import contextlib
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, Any

from runlog.model import limits, units
from runlog.model.errors import RunlogError, reason_of
from runlog.readers.streams import text
from runlog.records.log import Flaw

BLOCK_BYTES = 4 * 2**20
HEAD_BYTES = 256 * 2**10
STDIN = "-"

Progress = Callable[[str, int, int | None], None]  # file, bytes read, bytes in all

_SPLIT_IT = "Split it, or write one JSON object a line, which has no limit."
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_JSON_KEY = re.compile(r'"([^"\\\n]{1,80})"\s*:')


class Head:
    """The start of a file, from which its format is told. `dialects` are the user's files that describe its lines."""

    def __init__(self, name: str, data: bytes, dialects: tuple[str, ...] = ()) -> None:
        self.name, self.data, self.dialects = name, data[:HEAD_BYTES], dialects

    @cached_property
    def text(self) -> str:
        return "" if text.is_binary(self.data) else text.decode(self.data)

    @cached_property
    def opening(self) -> list[str]:
        """Return the first few lines that are not blank."""
        lines = Head(self.name, self.data[:16384]).text.split("\n", 12)[:12]
        return [line.strip() for line in lines if line.strip()]

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def json_keys(self) -> set[str]:
        return set(_JSON_KEY.findall(self.text))


def is_compressed(start: bytes) -> bool:
    return start.startswith((_GZIP, *_ZSTD))


def display_name(path: str) -> str:
    return "<stdin>" if path == STDIN else path


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start, self._rest = start, rest

    def read(self, size: int = -1, /) -> bytes:
        if not self._start:
            return self._rest.read(size)
        given, self._start = self._start[:size], self._start[size:]
        return given


def _decompressed(start: bytes, file: IO[bytes]) -> tuple[io.BufferedIOBase, tuple[type[Exception], ...]]:
    """Return the unpacked stream, and the errors by which it reports damage."""
    packed: Any = _Rejoined(start, file)
    if start.startswith(_GZIP):
        import gzip
        import zlib

        return gzip.GzipFile(fileobj=packed), (gzip.BadGzipFile, zlib.error)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdFile(packed), (zstd.ZstdError,)


class Content:
    """One pass over a file's bytes. They are read, never mapped: a mapped file that shrinks kills the process."""

    def __init__(self, path: str, file: IO[bytes], progress: Progress | None, dialects: tuple[str, ...]) -> None:
        self.path, self.name = path, display_name(path)
        self.flaws: list[Flaw] = []
        self._file, self._progress = file, progress
        self._size = _regular_size(file)
        start = file.read(HEAD_BYTES)
        self._unpacked: io.BufferedIOBase | None = None
        self._damage: tuple[type[Exception], ...] = ()
        if is_compressed(start):
            self._unpacked, self._damage = _decompressed(start, file)
        self._ended = False
        self._bytes_given = 0 if self._unpacked else len(start)
        self._start = self._read(HEAD_BYTES) if self._unpacked else start
        self.head = Head(self.name, self._start, dialects)

    @property
    def is_plain_file(self) -> bool:
        return self.path != STDIN and self._size is not None and self._unpacked is None

    def _read(self, size: int) -> bytes:
        if self._unpacked is None:
            if self.is_plain_file and hasattr(os, "pread"):  # a block that ends with a line needs no copying later
                size += os.pread(self._file.fileno(), 4096, self._bytes_given + size).find(b"\n") + 1
            data = self._file.read(size)
            self._bytes_given += len(data)
            return data
        pieces: list[bytes] = []
        try:
            while size > 0 and not self._ended and (piece := self._unpacked.read1(size)):
                pieces.append(piece)
                size -= len(piece)
                self._bytes_given += len(piece)
        except EOFError:
            self._end(Flaw("torn-tail", self.name, "the compressed file is cut short", offset=self._bytes_given))
        except self._damage as error:
            reason = f"the compressed data is damaged ({error}), and nothing after it can be read"
            self._end(Flaw("unreadable-line", self.name, reason, offset=self._bytes_given))
        return b"".join(pieces)

    def _end(self, flaw: Flaw) -> None:
        self.flaws.append(flaw)
        self._ended = True

    def chunks(self) -> Iterator[bytes]:
        yield self._start + self._read(BLOCK_BYTES)
        while data := self._read(BLOCK_BYTES):
            if self._progress:
                done = self._bytes_given if self._size is None else self._file.tell()
                self._progress(self.name, done, self._size)
            yield data
        if self.is_plain_file and self._bytes_given < (self._size or 0):
            self._end(Flaw("torn-tail", self.name, "the file shrank while it was read", offset=self._bytes_given))

    def whole(self, limit_bytes: int | None = None, way_out: str = _SPLIT_IT) -> bytes:
        limit_bytes = limit_bytes or limits.DOCUMENT_BYTES
        too_large = RunlogError(
            f"{self.name}: this format is read whole, and the file is over its limit of {units.size(limit_bytes)}. "
            + way_out
        )
        if self.is_plain_file and (self._size or 0) > limit_bytes:
            raise too_large
        pieces = []
        for piece in self.chunks():
            pieces.append(piece)
            if self._bytes_given > limit_bytes:
                raise too_large
        return b"".join(pieces)

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[str]:
        """Give a path to these bytes, for a library that must seek."""
        if self.is_plain_file:
            yield self.path
            return
        import tempfile

        with tempfile.NamedTemporaryFile(prefix="runlog-") as copy:
            copy.writelines(self.chunks())
            copy.flush()
            yield copy.name


def _regular_size(file: IO[bytes]) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except io.UnsupportedOperation:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def unreadable(path: str, error: OSError) -> RunlogError:
    way_out = "Check its permissions." if isinstance(error, PermissionError) else "Check the path."
    return RunlogError(f"{display_name(path)}: {reason_of(error)}. {way_out}")


@contextlib.contextmanager
def opened(path: str, progress: Progress | None = None, dialects: tuple[str, ...] = ()) -> Iterator[Content]:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as file:
            yield Content(path, file, progress, dialects)
    except OSError as error:
        raise unreadable(path, error) from error


def read_text(path: str) -> str:
    with opened(path) as content:
        return text.decode(content.whole())
