"""Readers of formats that only append. They take bytes in pieces of any size, so `watch` can use them too."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from runlog.model import limits, units
from runlog.model.errors import RunlogError
from runlog.readers.streams import json_line, text
from runlog.readers.streams.content import Content, Head
from runlog.records.log import Flaw, FlawKind, Log


class Decoder(ABC):
    format: str

    def __init__(self, head: Head) -> None:
        self.log = Log(head.name, self.format)

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take the next bytes. Half a record waits for its other half."""

    @abstractmethod
    def finish(self) -> None:
        """Take the end of the file, where half a record is a torn tail."""

    def logs(self) -> list[Log]:
        """Return the runs that have been read so far."""
        return [self.log]

    def read(self, content: Content) -> list[Log]:
        for chunk in content.chunks():
            self.feed(chunk)
        self.finish()
        return self.logs()

    def flaw(self, kind: FlawKind, reason: str, line: int | None = None, offset: int | None = None) -> None:
        self.log.flaws.append(Flaw(kind, self.log.source, reason, line, offset))


class LineDecoder(Decoder):
    """Hands `take` blocks of whole UTF-8 lines."""

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self._recoder = text.Recoder(head.data)
        self.pending = b""
        self.next_line = 1

    @abstractmethod
    def take(self, block: bytes, first_line: int) -> None: ...

    @abstractmethod
    def take_unfinished(self, line: str, number: int) -> None:
        """Take the last line, which has no line end."""

    def whole_bytes(self, data: bytes) -> int:
        """Return how much of `data` can be taken now."""
        return data.rfind(b"\n") + 1

    def feed(self, data: bytes) -> None:
        data = self.pending + self._recoder.convert(data)
        end = self.whole_bytes(data)
        if len(data) > limits.LINE_BYTES and not self.whole_bytes(data[: limits.LINE_BYTES + 1]):
            raise RunlogError(
                f"{self.log.source}:{self.next_line}: the line is longer than {units.size(limits.LINE_BYTES)}. "
                "Remove it, or write one record a line."
            )
        self.pending, first_line = data[end:], self.next_line
        if end:
            block = text.clean(data[:end])
            self.next_line += text.count_byte(block, b"\n")
            self.take(block, first_line)

    def finish(self) -> None:
        line = text.clean(self.pending + self._recoder.convert(b"", is_last=True)).decode()
        self.pending = b""
        if line.strip():
            self.take_unfinished(line, self.next_line)


def numbered(block: bytes, first_line: int) -> Iterator[tuple[int, str]]:
    return enumerate(block.decode().split("\n")[:-1], first_line)


class EventDecoder(LineDecoder):
    """Reads a format whose lines are JSON events, and not steps."""

    @abstractmethod
    def take_event(self, event: dict[str, Any], line: int) -> None: ...

    def take(self, block: bytes, first_line: int) -> None:
        for number, line in numbered(block, first_line):
            self._take_line(line, number, is_last=False)

    def take_unfinished(self, line: str, number: int) -> None:
        self._take_line(line, number, is_last=True)

    def _take_line(self, line: str, number: int, is_last: bool) -> None:
        events, fault = json_line.parse(line)
        if fault and is_last:
            self.flaw("torn-tail", "the last record is unfinished", number)
        elif fault:
            self.flaw(*fault, number)
        for event in events:
            self.take_event(event, number)
