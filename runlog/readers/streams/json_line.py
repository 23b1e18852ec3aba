"""One line of JSON records, read exactly. It defines what the block reader must return."""

import json
import re
from collections.abc import Iterable
from typing import Any

from runlog.model.units import excerpt
from runlog.readers.streams import nesting
from runlog.records.cells import Cell, TooDeep, to_cells
from runlog.records.log import Flaw, FlawKind
from runlog.records.table import Table

Fault = tuple[FlawKind, str]

# Not strict: some writers leave control characters unescaped in strings.
raw_decode = json.JSONDecoder(strict=False).raw_decode

_OPENING = re.compile(r'\{\s*"')
_FIRST_KEY = re.compile(r'\{\s*"[^"]*"')
_MOST_TRIES = 200  # a try can scan the rest of the line, so more would make a hostile line quadratic


def _salvage(text: str) -> tuple[list[dict[str, Any]], str | None]:
    """Return every whole record in `text`, and what is wrong with any other part that looks like one."""
    records: list[dict[str, Any]] = []
    damage, torn_start, position, tries = None, None, 0, 0
    while tries < _MOST_TRIES and (opening := _OPENING.search(text, position)):
        start = opening.start()
        try:
            record, position = raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "a value is too large").removesuffix(" starting at").removesuffix(" at")
            damage = damage or f"the record is not valid JSON ({cause} at column {getattr(error, 'colno', 1)})"
            torn_start = torn_start or _FIRST_KEY.match(text, start)
            position, tries = start + 1, tries + 1
            continue
        # An object after `"key":` or in a list is a part of a damaged record, unless it begins as that record did.
        before = text[max(0, start - 40) : start].rstrip()
        is_part = before.endswith(('":', "[")) or (damage is not None and before.endswith("},"))
        if not is_part or (torn_start and text.startswith(torn_start[0], start)) or before == "[":
            records.append(record)
        else:
            damage = damage or "the start of the record is missing"
    if not records and not damage and '":' in text and text.rstrip().endswith("}"):
        damage = "the start of the record is missing"
    return records, damage


def parse(line: str) -> tuple[list[dict[str, Any]], Fault | None]:
    """Return the records on a line, and any fault. A logger's prefix before a record is no fault."""
    if nesting.is_too_deep(line):
        return [], ("unreadable-line", f"the record is {TooDeep()}")
    if line.startswith("{"):
        try:
            record, end = raw_decode(line)
            if end == len(line):
                return [record], None
        except ValueError:
            pass
    pieces = [_salvage(piece) for piece in line.split("\0")]
    records = [record for found, _ in pieces for record in found]
    if damage := next((damage for _, damage in pieces if damage), None):
        return records, ("unreadable-line", damage)
    if not records and '{\0"\0' in line:
        return [], ("unreadable-line", "the record is in UTF-16, and the file's start is not")
    if "\0" in line:
        return records, ("skipped-line", "zero bytes (NUL), usually left by a crash")
    if not records and line.strip(" \t\r[],"):
        return [], ("skipped-line", repr(excerpt(line.strip(), 40)))
    return records, None


def read_lines(lines: Iterable[tuple[int, str]], file: str) -> tuple[Table, list[Flaw]]:
    flaws: list[Flaw] = []

    def rows() -> Iterable[tuple[int, dict[str, Cell]]]:
        for number, line in lines:
            records, fault = parse(line)
            if fault:
                flaws.append(Flaw(fault[0], file, fault[1], number))
            for record in records:
                yield number, to_cells(record)

    return Table.of(rows()), flaws
