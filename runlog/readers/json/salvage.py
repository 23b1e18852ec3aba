"""JSON that spans lines, read as far as it goes when it is cut short or damaged."""

import re
from collections.abc import Iterator
from typing import Any

from runlog.readers.streams import nesting
from runlog.readers.streams.json_line import raw_decode
from runlog.records.cells import Cell, TooDeep, to_cells
from runlog.records.log import Flaw, FlawKind

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{},]', re.DOTALL)
_NOT_A_SEPARATOR = re.compile(r"[^\s,\0]")
_NEXT_OBJECT = re.compile(r'(?:^[ \t]*|(?<=[,}\0])\s{0,8})\{(?=\s*")', re.MULTILINE)
_CLOSER = {"{": "}", "[": "]"}
_MOST_DAMAGED = 1000  # naming a fault's line scans the text before it


class Document:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self.flaws: list[Flaw] = []
        self._counted, self._line = 0, 1
        self._may_be_too_deep = nesting.may_be_too_deep(text)

    def line_at(self, position: int) -> int:
        if position < self._counted:
            self._counted, self._line = 0, 1
        self._line += self.text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def _report(self, error: Exception, start: int, at_end: bool) -> None:
        kind: FlawKind = "torn-tail" if at_end else "unreadable-line"
        if isinstance(error, RecursionError | TooDeep):
            kind, reason = "unreadable-line", f"the record is {TooDeep()}"
        elif at_end:
            reason = "the file ends inside its JSON"
        else:
            reason = f"this is not valid JSON ({getattr(error, 'msg', 'a value is too large').removesuffix(' at')})"
        if not (kind == "torn-tail" and any(flaw.kind == kind for flaw in self.flaws)):
            self.flaws.append(Flaw(kind, self.file, reason, self.line_at(getattr(error, "pos", start))))

    def value(self, start: int, without: tuple[int, int] | None = None) -> Any:
        """Return the value at `start`, or as much of it as precedes a fault. `without` is a span to pass over."""
        text = self.text
        if without:  # blanked, so that positions still give lines
            text = text[: without[0]] + " " * (without[1] - without[0]) + text[without[1] :]
        if self._may_be_too_deep:
            text = self._without_deep_parts(text, start)
        try:
            return raw_decode(text, start)[0]
        except (ValueError, RecursionError) as error:
            stop = getattr(error, "pos", start)
            unclosed = "Unterminated" in str(error)
            self._report(error, start, at_end=unclosed or not re.search(r"[]}]", text[stop:]))
        try:
            return raw_decode(_closed_early(text, start, stop))[0]
        except (ValueError, RecursionError):
            return None

    def _without_deep_parts(self, text: str, start: int) -> str:
        """Replace each part that nests too deeply with a 0, so that it does not cost the rest of the document."""
        pieces, position = list[str](), 0
        for begin, end in nesting.too_deep_spans(text, start):
            if not pieces:
                self._report(TooDeep(), begin, at_end=False)
            pieces += [text[position:begin], "0".ljust(end - begin)]
            position = end
        return "".join([*pieces, text[position:]])

    def records(self, start: int) -> tuple[list[tuple[int, dict[str, Cell]]], int]:
        """Return the objects that follow `start`, each with its line, and where they end. Damage costs one object."""
        rows: list[tuple[int, dict[str, Cell]]] = []
        text, position = self.text, start
        while found := _NOT_A_SEPARATOR.search(text, position):
            position = found.start()
            if found[0] == "]":
                return rows, position
            try:
                record, end = raw_decode(text, position)
                if not isinstance(record, dict):
                    raise ValueError
                if self._may_be_too_deep and next(nesting.too_deep_spans(text, position), None):
                    raise TooDeep
                rows.append((self.line_at(position), to_cells(record)))
                position = end
            except (ValueError, RecursionError) as error:
                following = next(self._siblings(position), None) if len(self.flaws) < _MOST_DAMAGED else None
                if text[position] == "{" or following is None:
                    self._report(error, position, at_end=following is None and "]" not in text[position:])
                else:
                    self.flaws.append(
                        Flaw("unreadable-line", self.file, "this is not a record", self.line_at(position))
                    )
                if following is None:
                    return rows, end if (end := text.find("]", position)) >= 0 else len(text)
                position = following
        return rows, len(text)

    def _siblings(self, position: int) -> Iterator[int]:
        for match in _NEXT_OBJECT.finditer(self.text, position + 1):
            if not self.text[max(0, match.start() - 20) : match.start()].rstrip().endswith(":"):
                yield match.end() - 1


def _closed_early(text: str, start: int, stop: int) -> str:
    """Return the text up to the last whole member before `stop`, with its open brackets closed."""
    open_brackets: list[str] = []
    cut, closers = start, ""
    for token in _TOKEN.finditer(text, start, stop):
        char = token[0]
        if char in _CLOSER:
            open_brackets.append(_CLOSER[char])
        elif char in "]}" and open_brackets:
            open_brackets.pop()
        # A comma ends a member of an object. In a list it may stand inside a pair that is cut.
        if char in "]}" or (char in "{," and open_brackets[-1:] == ["}"]):
            cut, closers = token.start() if char == "," else token.end(), "".join(reversed(open_brackets))
    return text[start:cut] + closers
