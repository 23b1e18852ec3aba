"""What a shape of line is, and which of its numbers feeds which key. Dialects are tried first, then general rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from runlog.readers.console import bars, counters, pairs, prefixes
from runlog.readers.console.dialects import Dialect
from runlog.readers.console.values import Formula, SampleLine, value_at
from runlog.records.keys import is_held_out, is_loss, loss_kind

COLUMN = "@column "  # before the place of a value that only a table's header names

Role = Literal["record", "bar", "heading", "header", "table row"]

_CODE = re.compile(
    r"""^[\s|]*(?:#(?!##)|//|>>>|def |if |for )|\b(?:print\w*|log\w*|info|write|echo|assert)\(|\bf["']"""
    r"|\{[\w.]+(?::[^}]*)?\}|File \"|(?:Namespace|Config|Arguments)\(|(?:^|\s)--[a-z]+[-_a-z]*[ =]|\w\.{4,} "
)
_MEASURE = re.compile(
    r"time|norm|tok|tps|^dt|^lr|learning|mem|/s|sec|\(ms\)|speed|throughput|skipped|fps", re.IGNORECASE
)
_PEAK_MEMORY = re.compile(
    r"(peak|max).*(mem|vram|alloc|reserved)|(mem|vram|gpu).*(peak|max)|device memory", re.IGNORECASE
)
_ABOUT_A_MODEL = re.compile(
    r"\b(?:best|improved?|decreased|lowest|sav(?:ed|ing)|loaded|loading|resum\w+|early.?stop\w*)\b", re.IGNORECASE
)
_EVALUATING = re.compile(
    r"^[\W\d]*(?:(?:run|start|begin)\w* )?(?:the )?(?:eval|valid|test)(?:at\w+|uat\w+|ing)?\b", re.IGNORECASE
)
_OF_A_TENSOR = re.compile(r"device='[^']*'|grad_fn=<\w+>|dtype=[\w.]+")
_ONE_PAIR = re.compile(r"[\s|]*[\w/.]+ ?[:=] ?\S+\s*")
_CELL = re.compile(r"[^\s|\u2502]+")
_WIDEST_TABLE = 24


@dataclass(frozen=True)
class Kind:
    """Lines that hold the same keys in the same part. They may still differ in shape."""

    role: Role
    keys: tuple[str, ...]
    split: str | None = None
    label: str = ""  # a bar's words
    dialect: Dialect | None = None
    is_dictionary: bool = False


@dataclass(frozen=True)
class LinePlan:
    kind: Kind
    formulas: tuple[Formula, ...]

    @cached_property
    def numbers(self) -> list[int]:
        """The places of the numbers that it reads."""
        return sorted({at for formula in self.formulas for at, _ in formula.terms})


def _plan(role: Role, cells: dict[str, Formula], split: str | None = None, label: str = "") -> LinePlan:
    return LinePlan(Kind(role, tuple(cells), split, label), tuple(cells.values()))


def _columns(sample: SampleLine, end: int) -> dict[str, Formula]:
    """The cells of a line that holds nothing but values."""
    cells = {}
    for place, cell in enumerate(_CELL.finditer(sample.original[:end].rstrip(": "))):
        if place >= _WIDEST_TABLE or (value := value_at(sample, *cell.span())) is None:
            return {}
        cells[f"{COLUMN}{place} {value.unit}"] = value.formula
        cells |= {f"{COLUMN}{place} /": value.whole} if value.whole else {}
    return cells if len(cells) > 1 else {}


def _header(text: str) -> LinePlan | None:
    names = [name.strip() for name in re.split(r"\s{2,}|\t|\s*[|\u2502]\s*", text.strip(" |\u2502"))]
    names = names if len(names) > 1 else text.split()
    is_header = 1 < len(names) <= _WIDEST_TABLE and re.fullmatch(r"(?i)#?(epoch|step|iter\w*)s?", names[0])
    return LinePlan(Kind("header", tuple(names)), ()) if is_header and not re.search(r"[:=,]|\b\d", text) else None


def _bar(sample: SampleLine, bar: re.Match[str], cells: dict[str, Formula]) -> LinePlan | None:
    if (own := bars.cells_of(sample, bar)) is None:
        return None
    if columns := _columns(sample, bar.start()):
        return _plan("bar", own | columns, label=COLUMN)
    label = " ".join(re.findall(r"[^\W\d_]+", re.split(r"\d", sample.text[: bar.start()].lower())[0]))
    sample.blank(*bar.span())
    cells |= counters.peel(sample)
    found = pairs.in_text(sample)
    split = pairs.split_named(re.sub(r"\w*(loss|acc)\w*", "", sample.text[: bar.start()], flags=re.IGNORECASE))
    return _plan("bar", own | cells | found.cells, split, label)


def _record(sample: SampleLine, cells: dict[str, Formula]) -> LinePlan | None:
    dictionary = re.search(r"""\{\s*['"][^'"]+['"]:""", sample.text)
    inside = pairs.in_dictionary(sample, dictionary.start()) if dictionary and "}" in sample.text else None
    if dictionary:
        sample.blank(dictionary.start(), len(sample.text))
    if _CODE.search(sample.text) or (dictionary and inside is None):
        return None
    for remark in _OF_A_TENSOR.finditer(sample.text):
        sample.blank(*remark.span())
    row = pairs.in_table_row(sample)
    cells |= {} if row else counters.peel(sample)
    found = row or pairs.in_text(sample)
    cells |= found.cells | (inside.cells if inside else {})
    split = (inside and inside.split) or found.split
    plan = _judged(sample, cells, split, bool(inside))
    return plan and replace(plan, kind=replace(plan.kind, is_dictionary=bool(inside)))


def _is_about_a_model(text: str) -> bool:
    """`Saved the best model, loss 0.3` repeats a loss that another line has."""
    first_loss = re.search("(?i)loss", text)
    about = _ABOUT_A_MODEL.search(text, 0, first_loss.start() if first_loss else len(text))
    return about is not None and not (first_loss and re.search(r"\d\.\d", text[about.end() : first_loss.start()]))


def _split_of(losses: list[str]) -> str | None:
    return (
        None if not all(map(is_held_out, losses)) else "test" if all("test" in key.lower() for key in losses) else "val"
    )


def _has_measures(keys: list[str], is_counted: bool) -> bool:
    """Many keys without a counter are a configuration."""
    return any(map(_PEAK_MEMORY.search, keys)) or (any(map(_MEASURE.search, keys)) and (is_counted or len(keys) <= 12))


def _judged(sample: SampleLine, cells: dict[str, Formula], split: str | None, is_dictionary: bool) -> LinePlan | None:
    """A record, a heading, or nothing, by the keys that the line has."""
    if _is_about_a_model(sample.text):
        return None
    places = {
        key: each for key, each in cells.items() if key[0] in "@#" or key in ("rank", counters.EPOCH, counters.EPOCHS)
    }
    own = [key for key in cells if key not in places]
    is_counted = any(key[0] == "#" or key == counters.EPOCH for key in places)
    is_a_report = is_counted or is_dictionary or len(own) > 2 or _ONE_PAIR.fullmatch(sample.text)
    if (losses := list(filter(is_loss, own))) and (is_a_report or "plain" in map(loss_kind, losses)):
        return _plan("record", cells, split or _split_of(losses))
    if _has_measures(own, is_counted):
        return _plan("record", cells, split)
    return _heading(sample, cells if is_counted else {}, places, split)


def _heading(
    sample: SampleLine, counted: dict[str, Formula], places: dict[str, Formula], split: str | None
) -> LinePlan | None:
    if _EVALUATING.search(sample.text):
        return _plan("heading", counted, "val")
    return _plan("heading", places, split) if counted else None


def _general(sample: SampleLine) -> LinePlan | None:
    if not re.search(r"[a-df-z]{2}", sample.text, re.IGNORECASE) and "%" not in sample.text:
        cut_bar = re.search(r":(?: +\d+)? *$", sample.text)  # a narrow terminal leaves no more of one
        columns = _columns(sample, cut_bar.start() if cut_bar else len(sample.text))
        return _plan("table row", columns) if columns else None
    if header := _header(sample.text):
        return header
    cells = prefixes.peel(sample)
    return _bar(sample, bar, cells) if (bar := bars.find(sample)) else _record(sample, cells)


def plan_of(sample: SampleLine, dialects: Sequence[Dialect]) -> LinePlan | None:
    """None for a line that says nothing about training."""
    for dialect in dialects:
        if claim := dialect.claim(sample):
            split, cells = claim
            if split == "ignore":
                return None
            cells = prefixes.peel(sample) | cells
            if dialect.reads_pairs:
                cells = counters.peel(sample) | pairs.in_text(sample).cells | cells
            plan = _plan("record", {dialect.renames.get(key, key): each for key, each in cells.items()}, split)
            return replace(plan, kind=replace(plan.kind, dialect=dialect))
    return _general(sample)
