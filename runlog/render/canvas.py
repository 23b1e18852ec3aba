"""Styled lines of text that fit a terminal. Text from a log is made inert here, and Rich measures and wraps it."""

import io
import math
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TextIO

from rich.cells import cell_len, set_cell_size, split_graphemes
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from runlog.model.text import printable

Span = tuple[str, str]  # text, and a style such as "bold red"
Line = list[Span]

# Styles name only the terminal's own palette, so that dark and light backgrounds both work.
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}
_ASCII = {
    "✓": "+",
    "✗": "x",
    "·": "|",
    "→": "->",
    "…": "...",
    "─": "-",
    "█": "#",
    "▓": "%",
    "▒": "=",
    "░": ".",
    "•": "*",
}
_SPARKS, _ASCII_SPARKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_NARROWEST = 40
_PROMPT_HEIGHT = 2
_CONSOLE = Console(file=io.StringIO())  # Rich asks for one to lay text out, and nothing is printed on it


def line_width(line: Iterable[Span]) -> int:
    return sum(cell_len(text) for text, _ in line)


def line_of(segments: Iterable[Segment]) -> Line:
    return [(segment.text, str(segment.style) if segment.style else "") for segment in segments]


def spaced(blocks: Iterable[list[Line]]) -> list[Line]:
    """Join the blocks that are not empty, with a blank line between them."""
    lines: list[Line] = []
    for block in blocks:
        if lines and block:
            lines.append([])
        lines += block
    return lines


@dataclass(frozen=True)
class Canvas:
    """A terminal's width and abilities. A log's text must pass through `safe`, as `wrap`, `joined` and `clip` do."""

    width: int = 80
    has_unicode: bool = True
    has_colour: bool = False
    height: int | None = None  # of a terminal, beyond which lines scroll away

    @classmethod
    def of(cls, stream: TextIO | None = None) -> "Canvas":
        stream = stream or sys.stdout
        has_colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        width, height = shutil.get_terminal_size()
        has_unicode = (stream.encoding or "").lower().startswith("utf")
        return cls(max(_NARROWEST, width), has_unicode, has_colour, height if stream.isatty() else None)

    def glyph(self, char: str) -> str:
        return char if self.has_unicode else _ASCII[char]

    @property
    def dot(self) -> str:
        return f" {self.glyph('·')} "

    def safe(self, text: str) -> str:
        """Hide secrets, and escape what the terminal would act on or cannot show."""
        text = printable(text)
        return text if self.has_unicode else text.encode("ascii", "backslashreplace").decode()

    def clip(self, text: str, width: int, keep_end: bool = False) -> str:
        """Shorten a text to `width` cells, with an ellipsis where it was cut."""
        text, mark = self.safe(text), self.glyph("…")
        if cell_len(text) <= width:
            return text
        room = max(0, width - len(mark))
        if not keep_end:
            return set_cell_size(text, room) + mark
        graphemes, remaining = split_graphemes(text)
        for start, _, cells in graphemes:
            if remaining <= room:
                return mark + text[start:]
            remaining -= cells
        return mark

    def wrap(self, spans: Sequence[Span], first: str = "", rest: str = "") -> list[Line]:
        """Break the spans between words. Each line's first span is its indent, which is `first` and then `rest`."""
        spans = [(self.safe(text), style) for text, style in spans]
        if len(first) + line_width(spans) <= self.width:  # most do, and a sweep has thousands of lines
            return [[(first, ""), *spans]]
        # Rich has no hanging indent, so what follows the first line is wrapped again at its own width.
        whole = Text.assemble(*spans)
        top = whole.wrap(_CONSOLE, self.width - len(first))[0]
        lines = [[(first, ""), *line_of(top.render(_CONSOLE))]]
        if remainder := whole.plain.removeprefix(top.plain.rstrip()).lstrip():
            for line in whole[-len(remainder) :].wrap(_CONSOLE, self.width - len(rest)):
                lines.append([(rest, ""), *line_of(line.render(_CONSOLE))])
        return lines

    def paragraph(self, text: str, style: str = "", indent: str = "") -> list[Line]:
        return self.wrap([(text, style)], indent, indent)

    def joined(self, items: Sequence[Span], first: str, rest: str) -> list[Line]:
        """Set the items between dots, and break inside an item only if it is wider than a line."""
        lines: list[Line] = []
        used = self.width
        for text, style in items:
            if used + len(self.dot) + cell_len(self.safe(text)) <= self.width:
                lines[-1] += [(self.dot, "dim"), (self.safe(text), style)]
            else:
                lines += self.wrap([(text, style)], rest if lines else first, rest)
            used = line_width(lines[-1])
        return lines

    def with_recap(self, lines: list[Line], recap: list[Line]) -> list[Line]:
        """End with the recap if the first lines will have scrolled away by then."""
        if self.height is None or len(lines) <= self.height - _PROMPT_HEIGHT:
            return lines
        return [*lines, [(self.glyph("─") * self.width, "dim")], *recap[: self.height - _PROMPT_HEIGHT]]

    def bar(self, share: float, width: int, style: str) -> Line:
        filled = round(min(1, max(0, share)) * width)
        return [(self.glyph("█") * filled, style), (self.glyph("░") * (width - filled), "dim")]

    def sparkline(self, values: Sequence[float | None], bounds: tuple[float, float] | None = None) -> str:
        """Draw a character for each value. A gap is unknown, and `!` is not finite."""
        finite = [each for each in values if each is not None and math.isfinite(each)]
        low, high = bounds or (min(finite, default=0), max(finite, default=0))
        levels = _SPARKS if self.has_unicode else _ASCII_SPARKS

        def spark(value: float | None) -> str:
            if value is None:
                return " "
            if not math.isfinite(value):
                return "!"
            level = int(8 * (value - low) / (high - low)) if high > low else 3
            return levels[min(7, max(0, level))]

        return "".join(map(spark, values))

    def text(self, lines: Iterable[Line]) -> str:
        """Turn the lines into what is printed, with escape codes if the terminal has colour."""
        return "".join(self._painted(line).rstrip() + "\n" for line in lines)

    def _painted(self, line: Line) -> str:
        painted = ""
        for style, spans in groupby(line, key=lambda span: span[1]):
            text = "".join(part for part, _ in spans)
            painted += Style.parse(style).render(text) if self.has_colour and text.strip() else text
        return painted
