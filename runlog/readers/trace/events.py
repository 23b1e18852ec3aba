"""Streams the events of a Chrome trace, in pieces that are cut between events, so that no file is held whole."""

import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from runlog.model import limits, units
from runlog.model.errors import RunlogError
from runlog.readers.streams.content import Content
from runlog.records.log import Flaw
from runlog.records.trace import NO_LINK

_OPENING = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|tid|ts|dur|bp)")')
_CLOSING = re.compile(rb'(\A|\})\s*,?\s*\]\s*(?:,\s*"|\}\s*\Z|\Z)')
_NUMBER_OR_TEXT = rb'"(ph|cat|ts|dur|pid|tid|correlation)"\s*:\s*("[\w .:-]*"|-?\d+(?:\.\d+)?)\s*[,}]'
_NAME = re.compile(rb'"name"\s*:\s*"(.*?)"\s*(?:,\s*"\w+"\s*:|\}\s*\Z)', re.DOTALL)
_NEAR_THE_END_BYTES = 2**16


class Arguments(msgspec.Struct, gc=False, frozen=True):
    correlation: Annotated[int, msgspec.Meta(ge=NO_LINK, le=2**62)] = NO_LINK
    device: int | str | None = None


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float = float("nan")
    dur: float = float("nan")
    args: Arguments | None = None


_DECODER = msgspec.json.Decoder(list[Event], strict=False)


def _decoded(events: bytes) -> list[Event] | None:
    try:
        return _DECODER.decode(b"[%b]" % events)
    except (ValueError, RecursionError):
        return None


def _mended(event: bytes) -> list[Event] | None:
    """Pick the fields out of one event that is not JSON. The profiler writes names and arguments unescaped."""
    pairs, name = re.findall(_NUMBER_OR_TEXT, event), _NAME.search(event)
    fields = dict(pairs)
    needed = {b"ph", b"cat", b"ts", b"dur"} if fields.get(b"ph") == b'"X"' else {b"ph"}
    if len(fields) < len(pairs) or not needed <= fields.keys() or not name:  # two events ran together, or half is gone
        return None
    link = fields.pop(b"correlation", b"%d" % NO_LINK)
    found = _decoded(
        b'{%b,"args":{"correlation":%b}}' % (b",".join(b'"%b":%b' % each for each in fields.items()), link)
    )
    if found:
        found[0].name = name[1].decode(errors="replace")
    return found


def _last_cut(data: bytes) -> re.Match[bytes] | None:
    for start in (max(0, len(data) - _NEAR_THE_END_BYTES), 0):
        if cuts := list(_BETWEEN.finditer(data, start)):
            return cuts[-1]
    return None


class Events:
    """Yields lists of events. After that, `about` is the text around them, and `flaws` what could not be read."""

    def __init__(self, content: Content) -> None:
        self._content = content
        self.about = b""
        self.flaws: list[Flaw] = []
        self.mended_count = 0
        self._is_closed = False

    def __iter__(self) -> Iterator[list[Event]]:
        data, offset, is_open = b"", 0, False
        for chunk in self._content.chunks():
            data += chunk
            if not is_open and (opening := _OPENING.search(data)):
                self.about, data, offset, is_open = data[: opening.start()], data[opening.end() :], opening.end(), True
            if is_open and (cut := _last_cut(data)):
                yield self._read(data[: cut.start() + 1], offset)
                data, offset = data[cut.end() :], offset + cut.end()
            if len(data) > limits.LINE_BYTES:
                raise RunlogError(
                    f"{self._content.name}: no event of the trace ends within {units.size(limits.LINE_BYTES)} of byte "
                    f"{offset:,}. The file is damaged there, or is not from torch.profiler."
                )
        if is_open:
            yield self._last(data, offset)
        else:
            self._note_the_cut(len(data))

    def _note_the_cut(self, offset: int) -> None:
        reason = "the trace is cut short, so its figures cover only the events before the cut"
        self.flaws.append(Flaw("torn-tail", self._content.name, reason, offset=offset))

    def _last(self, data: bytes, offset: int) -> list[Event]:
        if self._is_closed or _CLOSING.search(data):
            return self._read_one(data, offset, is_last=True)
        self._note_the_cut(offset + len(data))
        return _decoded(data[: data.rfind(b"}") + 1]) or []

    def _read(self, data: bytes, offset: int) -> list[Event]:
        if (events := _decoded(data)) is not None:
            return events
        events, start = [], 0
        for end, next_start in [*((cut.start() + 1, cut.end()) for cut in _BETWEEN.finditer(data)), (len(data), 0)]:
            events += self._read_one(data[start:end], offset + start)
            start = next_start
        return events

    def _read_one(self, event: bytes, offset: int, is_last: bool = False) -> list[Event]:
        if self._is_closed:
            self.about += event
            return []
        closing = _CLOSING.search(event)
        if closing and (is_last or _decoded(event[: closing.end(1)])):  # and not a list within its arguments
            self._is_closed, self.about, event = True, self.about + event[closing.end(1) :], event[: closing.end(1)]
        if (found := _decoded(event)) is not None:
            return found
        if found := _mended(event):
            self.mended_count += 1
            return found
        if re.search(rb'"(ph|ts|dur)"', event):  # or else it is an object within an event's arguments
            self.flaws.append(Flaw("unreadable-line", self._content.name, "a damaged trace event", offset=offset))
        return []
