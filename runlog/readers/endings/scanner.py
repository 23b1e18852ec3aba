"""Collecting the lines that a signature matches, as a log is read."""

from collections import deque
from dataclasses import dataclass

from runlog.readers.endings.signatures import Signature, signature_of, signatures
from runlog.readers.streams.pieces import Pieces
from runlog.readers.streams.text import ANSI

_MOST_EVENTS = 100_000  # the latest are kept, since the last attempt matters most
_MOST_LAYOUTS = 50_000
_LONGEST_BYTES = 4000


@dataclass(frozen=True, slots=True)
class Event:
    signature: Signature
    line: int
    text: str


def _text(piece: bytes) -> str:
    """Decode a line, keeping both ends of a long one: evidence may be glued to a bar, or lead a long message."""
    if len(piece) >= _LONGEST_BYTES:
        piece = piece[: _LONGEST_BYTES // 2] + b" " + piece[-_LONGEST_BYTES // 2 :]
    return ANSI.sub("", piece.decode(errors="replace"))


class Scanner:
    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self.last_line = 0
        self.wanted = "|".join(f"(?:{each.words})" for each in signatures())
        self._known: dict[int, Signature | None] = {}  # by the hash of a layout

    def take(self, pieces: Pieces) -> None:
        if len(self._known) > _MOST_LAYOUTS:
            self._known.clear()
        found: list[tuple[int, Signature]] = []
        for layout, indices in pieces.layouts(self.wanted):
            if (key := hash(layout)) not in self._known:
                self._known[key] = signature_of(_text(pieces.at(indices[0])))
            if (signature := self._known[key]) and signature.role != "advice":
                found += [(index, signature) for index in indices[-_MOST_EVENTS:].tolist()]
        for index, signature in sorted(found, key=lambda each: each[0]):
            text = "" if signature.role == "frame" else _text(pieces.at(index))
            self.events.append(Event(signature, int(pieces.lines[index]), text))
        self.last_line = pieces.next_line - 1
