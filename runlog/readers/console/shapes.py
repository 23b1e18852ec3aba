"""From a piece's layout to its shapes: the parts glued together on it, with colours gone and numbers masked."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from runlog.readers.streams.pieces import Span
from runlog.readers.streams.text import ANSI
from runlog.records.vocabulary import term

LONGEST_BYTES = 20_000

_NUMBER = re.compile(rb"(?:(?:(?<!-)\B-)?\d+(?:\.\d+)?|(?<=[=:\s])-?\.\d+)(?:[eE][-+]?\d+)?")
_HIDDEN = b"\x01"
# Colours, the drawing in a tqdm bar (which may hold digits), the drawings of other bars, and paths.
_DRAWING = re.compile(
    ANSI.pattern.encode()
    + rb"|(?<=%\|)[^|a-ln-zA-Z]*(?=\| *\d)|(?:\xe2\x94[\x80\x81]|\xe2\x95[\xb8\xba]|\xe2\x96[\x88-\x93])+"
    rb"|(?<=\[)[=>.]{3,}|=[=>.]{3,}(?=[\] ])"
    rb"|(?<=\] )- ETA: .*(?=- (?:ETA: |\d+s (?:\d+[mu]?s/|- )))"  # Keras's earlier redraws, which lost their backspaces
    rb"|(?<![\w.])[.~]{0,2}/[\w.+=-]+/[\w.+=/-]+"
)
_GLUE = re.compile(
    rb"\[\d+:[\d:]+(?:<[\d:?]+)?, +(?:[\d.]+|\?)[^\]\[]*(?:\[[^\]]*\][^\]\[]*)*\]"  # the end of a tqdm bar
    + rf"|\.\d+(?=(?i:{term('counter').pattern})\W{{1,3}}\d)".encode()  # records that were printed without a line end
    + rb"|(?=slurmstepd|srun: |Traceback \(most)|\}(?=\{['\"])"
)
_PARTS_A_PIECE = 2000


@dataclass(frozen=True)
class Shape:
    """One part of a piece. `spans` are the bytes of its numbers in the piece."""

    key: bytes
    start: int
    spans: list[Span]
    _between: list[bytes]

    def sample(self, piece: bytes) -> tuple[str, list[Span]]:
        """The part as it reads in this piece, and where its numbers stand in that text."""
        numbers = [piece[start:end] for start, end in self.spans]
        texts = [each.decode(errors="replace") for pair in zip(self._between, [*numbers, b""]) for each in pair]
        ends = list(itertools.accumulate(map(len, texts)))
        return "".join(texts), list(zip(ends[:-2:2], ends[1::2]))


def unglued(line: bytes) -> list[bytes]:
    """Split a line into the records and redraws that were printed on it without a line end."""
    cuts = [0, *(glue.end() for glue in _GLUE.finditer(line)), len(line)]
    return [line[start:end] for start, end in itertools.pairwise(cuts) if start < end]


def shapes_of(layout: bytes) -> Iterator[Shape]:
    """Yield the shape of each part of a piece."""
    shown = _DRAWING.sub(lambda drawing: _HIDDEN * len(drawing[0]), layout)
    cuts = [0, *(glue.end() for glue in _GLUE.finditer(shown)), len(shown)]
    for start, end in list(itertools.pairwise(cuts))[-_PARTS_A_PIECE:]:
        start = max(start, end - LONGEST_BYTES)
        if shown[start:end].strip(b" \t" + _HIDDEN):
            spans = [number.span() for number in _NUMBER.finditer(shown, start, end)]
            edges = [start, *itertools.chain.from_iterable(spans), end]
            between = [shown[left:right].replace(_HIDDEN, b"") for left, right in zip(edges[::2], edges[1::2])]
            yield Shape(b"\0".join(each.rstrip() for each in between), start, spans, between)
