"""Planning each shape once, and reading every line of a block by its plan."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib import resources

import numpy as np

from runlog.model.units import excerpt
from runlog.readers.console import dialects
from runlog.readers.console.dialects import Dialect
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.plans import Kind, LinePlan, plan_of
from runlog.readers.console.prefilter import (
    HOLDS_A_WORD,
    MAY_MATTER,
    MESSAGE_START,
    MOST_WORDINGS,
    STATES_A_FIGURE,
    is_worth_planning,
    wording_of,
)
from runlog.readers.console.shapes import shapes_of
from runlog.readers.console.values import SampleLine
from runlog.readers.streams.content import read_text
from runlog.readers.streams.pieces import Pieces, Span
from runlog.records.markers import Array

_REMEMBERED_BYTES = 16 * 2**20  # so that memory does not grow with text that never repeats
_LONGEST_REMEMBERED = 1000  # characters of a line


@dataclass(frozen=True)
class _Part:
    plan: LinePlan
    start: int
    spans: list[Span]  # of the numbers that the plan reads


@cache
def built_in_dialects() -> list[Dialect]:
    text = (resources.files(__package__) / "definitions/dialects.toml").read_text("utf-8")
    return dialects.parse(text, "dialects.toml", is_built_in=True)


def cells_by(dialect: Dialect, line: str) -> dict[str, float] | None:
    """What this dialect alone reads from a line, if it claims it."""
    found = Planner([dialect]).read(Pieces(f"{line}\n".encode(errors="replace"), 1))
    cells = ({key: float(lines[key][0]) for key in kind.keys} for kind, lines in found if kind.dialect is dialect)
    is_ignored = "ignore" in dialect.patterns and dialect.patterns["ignore"].search(line)
    return {} if is_ignored else next(cells, None)


def dialects_in(paths: Sequence[str]) -> list[Dialect]:
    """The user's, checked against their samples, and then the built-in ones."""
    own = []
    for path in paths:
        for dialect in dialects.parse(read_text(path), path):
            dialects.check(dialect, path, partial(cells_by, dialect))
            own.append(dialect)
    return own + built_in_dialects()


@lru_cache(maxsize=8192)
def _built_in_plan(text: str, spans: tuple[Span, ...]) -> LinePlan | None:
    """Plan a line once for a whole folder, whose logs share most lines, and are each looked at before being read."""
    return plan_of(SampleLine(text, list(spans)), built_in_dialects())


class Planner:
    def __init__(self, dialects: Sequence[Dialect]) -> None:
        self._dialects, self._is_built_in = dialects, list(dialects) == built_in_dialects()
        own_words = (each.words for each in dialects if each.words)
        words = "|".join(MESSAGE_START + each[1:] if each.startswith("^") else each for each in own_words)
        patterns = tuple(f"(?i:{each})" for each in (*MAY_MATTER, words) if each)
        self._reads_every_line = not all(each.is_built_in for each in dialects)
        self._patterns = (".",) if self._reads_every_line else patterns
        self.wanted = "." if self._reads_every_line else f"(?i:{HOLDS_A_WORD}|{words})"
        self._wordings: set[bytes] = set()  # of the first lines with free text
        self._parts: dict[bytes, list[_Part]] = {}
        self._plans: dict[bytes, LinePlan | None] = {}
        self._equals: dict[LinePlan, LinePlan] = {}
        self._bytes_held = self._planned = 0
        self.samples: dict[Kind, str] = {}  # the first line of each kind
        self.last_digits: dict[str, float] = {}  # the finest that each key was printed with

    def _note_digits(self, plan: LinePlan) -> None:
        for key, formula in zip(plan.kind.keys, plan.formulas):
            if 0 < formula.last_digit < self.last_digits.get(key, math.inf):
                self.last_digits[key] = formula.last_digit

    def _plan_of(self, text: str, spans: list[Span]) -> LinePlan | None:
        if self._is_built_in and len(text) < _LONGEST_REMEMBERED:
            return _built_in_plan(text, tuple(spans))
        return plan_of(SampleLine(text, spans), self._dialects)

    def _parts_of(self, layout: bytes, piece: bytes) -> Iterator[_Part]:
        for shape in shapes_of(layout):
            if shape.key not in self._plans and (self._reads_every_line or is_worth_planning(shape.key, self._planned)):
                self._planned += 1
                text, spans = shape.sample(piece)
                if plan := self._plan_of(text, spans):
                    self._note_digits(plan)
                    plan = self._equals.setdefault(plan, plan)
                    self.samples.setdefault(plan.kind, excerpt(text.strip(), 400))
                self._plans[shape.key] = plan
            if plan := self._plans.get(shape.key):
                yield _Part(plan, shape.start, [shape.spans[at] for at in plan.numbers])

    def _is_sample_text(self, layout: bytes) -> bool:
        """Tell new free text in a log that has had more of it than a trainer's own messages come to."""
        if self._reads_every_line or (wording := wording_of(layout)) is None:
            return False
        if len(self._wordings) < MOST_WORDINGS:
            self._wordings.add(wording)
        return wording not in self._wordings

    def read(self, pieces: Pieces, offset: int = 0) -> Iterator[tuple[Kind, LineColumns]]:
        """The lines of a block that matter, by kind. `offset` is the block's place in the file."""
        if self._bytes_held > _REMEMBERED_BYTES:
            self._parts, self._bytes_held = {}, 0
            self._plans = {key: plan for key, plan in self._plans.items() if plan}
        by_plan: dict[int, list[tuple[_Part, Array]]] = {}
        with_figures = cache(lambda: dict(pieces.layouts(*STATES_A_FIGURE)))
        for layout, indices in pieces.layouts(*self._patterns):
            if (parts := self._parts.get(layout)) is None:
                if self._is_sample_text(layout) and layout not in with_figures():
                    continue
                parts = self._parts[layout] = list(self._parts_of(layout, pieces.at(indices[0])))
                self._bytes_held += 4 * len(layout) + 200
            for part in parts:
                by_plan.setdefault(id(part.plan), []).append((part, indices))
        for members in by_plan.values():
            plan, indices = members[0][0].plan, np.concatenate([each for _, each in members])
            numbers = dict(zip(plan.numbers, pieces.numbers([(each, part.spans) for part, each in members])))
            starts = np.repeat([offset + part.start for part, _ in members], [len(each) for _, each in members])
            columns = {key: formula.of(numbers, len(indices)) for key, formula in zip(plan.kind.keys, plan.formulas)}
            lines = LineColumns({POSITION: pieces.starts[indices] + starts, LINE: pieces.lines[indices], **columns})
            yield plan.kind, lines.in_order() if len(members) > 1 else lines
