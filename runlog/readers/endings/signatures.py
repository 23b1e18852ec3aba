"""The signatures of `signatures.toml`, and collecting the lines that they match as a log is read."""

import re
import tomllib
from collections import deque
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Literal

from runlog.model.ending import Cause
from runlog.readers.endings.torn import untorn
from runlog.readers.streams.pieces import Pieces
from runlog.readers.streams.text import ANSI

Role = Literal[
    "advice",
    "outside",
    "root",
    "echo",
    "interrupt",
    "caught",
    "failed-step",
    "traceback",
    "aside",
    "chain",
    "frame",
    "uncaught",
    "opening",
    "closing",
    "parting",
    "report",
    "early-stop",
    "going-on",
    "farewell",
    "no-cuda",
    "on-gpu",
    "out-of-data",
    "expandable",
]

_EXCEPTION = re.compile(
    r"(?<![\w.\"/`(])(?:\w+\.)*((?:[A-Z_]\w*)?(?:Error|Exception|Interrupt|StopIteration))(?:\((\w+)\))?(?::\s*|\s*$)"
    r"|(?<![\w.\"/`(])(?:[a-z_]\w*\.)+([A-Z][a-z]\w+)(?:: |$)"
)
# What Kubernetes, mpirun, Ray and Python's default logger put before every line. Those of srun and Compose are not
# among them, since a numbered list and another service's lines look the same.
_PREFIXES = re.compile(
    r"(?:\d{4}-\d\d-\d\dT[\d:.]+Z |\[\d+,\d+\]<std...>:|\(\w+ pid=[^)]*\) |(?:INFO|WARNING|ERROR):(?!worker)[\w.]+:)+"
)
_MOST_EVENTS = 100_000  # the latest are kept, since the last attempt matters most
_MOST_LAYOUTS = 50_000
_LONGEST_BYTES = 4000
_WRAPPED_LINES = 16  # the figures of an out-of-memory message fit in these, even at 40 columns


@dataclass(frozen=True)
class Signature:
    role: Role
    words: str
    pattern: re.Pattern[str]
    samples: list[str]
    cause: Cause = "exception"
    is_fatal: bool = False

    def search(self, line: str) -> re.Match[str] | None:
        """Match the line, or else the message after its prefixes."""
        prefixes = _PREFIXES.match(line)
        return self.pattern.search(line) or (prefixes and self.pattern.search(line[prefixes.end() :]))


@cache
def signatures() -> list[Signature]:
    document = tomllib.loads((resources.files(__package__) / "signatures.toml").read_text("utf-8"))
    return [Signature(**each | {"pattern": re.compile(each["pattern"])}) for each in document["signature"]]


def signature_of(line: str) -> Signature | None:
    return next((each for each in signatures() if each.search(line)), None)


def exception_in(line: str) -> tuple[str | None, str | None]:
    """Return the name of the exception that a line reports, and its message."""
    if (match := _EXCEPTION.search(line)) is None:
        return None, None
    return match[2] or match[1] or match[3], line[match.end() :].strip()


def cause_of(exception: str, message: str) -> Cause:
    """Return the cause for an exception that is known to have ended the job."""
    signature = signature_of(f"{exception}: {message}" if message else exception)
    return signature.cause if signature and signature.role in ("root", "outside") else "exception"


@dataclass(frozen=True, slots=True)
class Event:
    signature: Signature
    line: int
    text: str
    next_lines: list[str] = field(default_factory=list)  # after an out-of-memory message, which may be wrapped


def _text(piece: bytes) -> str:
    """Decode a line, keeping both ends of a long one: evidence may be glued to a bar, or lead a long message."""
    if len(piece) >= _LONGEST_BYTES:
        piece = piece[: _LONGEST_BYTES // 2] + b" " + piece[-_LONGEST_BYTES // 2 :]
    return untorn(ANSI.sub("", piece.decode(errors="replace")))


class Scanner:
    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=_MOST_EVENTS)
        self.last_line = 0
        self.is_at_the_end = False  # or else more of the log may come
        self.wanted = "|".join(f"(?:{each.words})" for each in signatures())
        self._known: dict[int, Signature | None] = {}  # by the hash of a layout
        self._unfinished: list[Event] = []  # whose next lines are in the next block

    def within(self, first_line: int, end_line: int | None) -> "Scanner":
        """Return what was found in a stretch of lines, as if the log had no others."""
        part = copy(self)
        if end_line is not None:
            part.last_line, part.is_at_the_end = end_line - 1, True
        part.events = deque(each for each in self.events if first_line <= each.line <= part.last_line)
        return part

    def _take_next_lines(self, event: Event, pieces: Pieces, start: int) -> None:
        end = min(start + _WRAPPED_LINES - len(event.next_lines), len(pieces.starts))
        event.next_lines.extend(_text(pieces.at(index)) for index in range(start, end))
        if len(event.next_lines) < _WRAPPED_LINES:
            self._unfinished.append(event)

    def take(self, pieces: Pieces) -> None:
        if pieces.next_line > self.last_line + 1:
            unfinished, self._unfinished = self._unfinished, []
            for event in unfinished:
                self._take_next_lines(event, pieces, 0)
        if len(self._known) > _MOST_LAYOUTS:
            self._known.clear()
        found: list[tuple[int, Signature]] = []
        for layout, indices in pieces.layouts(self.wanted):
            if (key := hash(layout)) not in self._known:
                self._known[key] = signature_of(_text(pieces.at(indices[0])))
            if (signature := self._known[key]) and signature.role != "advice":
                found += [(index, signature) for index in indices[-_MOST_EVENTS:].tolist()]
        for index, signature in sorted(found, key=lambda each: each[0]):
            piece = pieces.at(index)
            text = "" if signature.role == "frame" and b'File "' not in piece else _text(piece)
            self.events.append(Event(signature, int(pieces.lines[index]), text))
            if signature.cause == "gpu-oom" and "but unallocated" not in text:
                self._take_next_lines(self.events[-1], pieces, index + 1)
        self.last_line = pieces.next_line - 1
