"""A block of JSON lines through Polars, with exactly the result of reading it line by line.

Polars refuses a whole block for one bad line, and silently drops keys that its schema lacks. So:
lines that cannot be one object are set aside, bare NaN and null become stand-in numbers, and the colons
are counted, since each belongs to a key that was read or to a string. A row with a colon too many held
something that Polars did not return, and goes to `json_line`. msgspec and orjson would need no such proof, but take
1.4 and 2.1 times the CPU, and refuse a bare NaN.
"""

import os
import re
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from runlog.model import limits
from runlog.readers.streams import json_line
from runlog.readers.streams.text import count_byte
from runlog.records import from_polars
from runlog.records.cells import EXACT_BELOW, needs_exact, text_cell
from runlog.records.log import Flaw
from runlog.records.markers import NULL, Indices, Mask
from runlog.records.table import Column, Table, check_key_count

_FEW_LINES = 48  # fewer are quicker in Python
_SAMPLED_LINES = 3
_MOST_KEYS = 20_000
_MOST_PASSES = 4

# Random, so that no log can hold one by chance or by design.
_STAND_IN = str(10**13 + int.from_bytes(os.urandom(8)) % 10**12)
_WORDS = ((b"NaN", np.nan), (b"-Infinity", -np.inf), (b"Infinity", np.inf), (b"null", NULL))
_STAND_INS = {word: (f"{_STAND_IN}{digit}", meaning) for digit, (word, meaning) in enumerate(_WORDS)}

_LEAF_NAME = re.compile(r'"([^"\\]*)": ?[^{ ]')
_NAMES_SO_FAR = weakref.WeakValueDictionary[str, set[str]]()  # by file

Shape = dict[str, Any]  # key -> float, str or a nested shape


def _learn(shape: Shape, record: dict[str, Any]) -> None:
    for key, value in record.items():
        known = shape.get(key)
        if isinstance(value, dict):
            if value and not isinstance(known, dict):
                shape[key] = known = {}
            if isinstance(known, dict):
                _learn(known, value)
        elif isinstance(value, str | bool | list):
            shape[key] = known if isinstance(known, dict) else str
        else:
            shape.setdefault(key, float)


def _schema(shape: Shape) -> dict[str, pl.DataType]:
    types = {float: pl.Float64(), str: pl.String()}
    return {key: pl.Struct(_schema(kind)) if isinstance(kind, dict) else types[kind] for key, kind in shape.items()}


def _columns(frame: pl.DataFrame, prefix: str = "") -> Iterator[tuple[str, int, pl.Series]]:
    """Yield each column and nested column with its flat key, and the number of colons that its key takes."""
    for series in frame.get_columns():
        name = series.name
        yield prefix + name, 1 + name.count(":"), series.alias("value")  # Polars reads some names as patterns
        if isinstance(series.dtype, pl.Struct):
            yield from _columns(series.struct.unnest(), f"{prefix}{name}/")


@dataclass
class _Lines:
    """Some lines of a block, end to end."""

    data: bytes
    numbers: Indices

    @cached_property
    def ends(self) -> Indices:
        return np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1

    @cached_property
    def starts(self) -> Indices:
        return np.concatenate(([0], self.ends[:-1]))

    def count_each(self, byte: bytes) -> Indices:
        places = np.flatnonzero(np.frombuffer(self.data, np.uint8) == byte[0])
        return np.diff(np.searchsorted(places, self.ends), prepend=0)

    def texts(self, rows: Indices) -> Iterator[tuple[int, str]]:
        for number, start, end in zip(*(each[rows].tolist() for each in (self.numbers, self.starts, self.ends))):
            yield number, self.data[start : end - 1].decode()

    def sample(self) -> Iterator[str]:
        """Yield a few lines, spread from the first to the last."""
        for index in range(_SAMPLED_LINES):
            start = self.data.rfind(b"\n", 0, index * (len(self.data) - 1) // (_SAMPLED_LINES - 1)) + 1
            yield self.data[start : self.data.index(b"\n", start)].decode()

    def select(self, wanted: Mask) -> "_Lines":
        edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False))
        view = memoryview(self.data)
        runs = zip(self.starts[edges[::2]].tolist(), self.ends[edges[1::2] - 1].tolist())
        part = _Lines(b"".join(view[start:end] for start, end in runs), self.numbers[wanted])
        part.ends = np.cumsum((self.ends - self.starts)[wanted])
        return part

    def look_like_objects(self) -> Mask:
        opened, has_lists = count_byte(self.data, b"{"), b"[" in self.data
        if opened == len(self.numbers) and not has_lists:  # the usual case; any exception fails to parse
            return np.ones(opened, bool)
        octets = np.frombuffer(self.data, np.uint8)
        plain = (octets[self.starts] == ord("{")) & (octets[self.ends - 2] == ord("}"))
        if opened != np.count_nonzero(plain) or has_lists:
            braces = self.count_each(b"{")
            plain &= (braces == self.count_each(b"}")) & (braces + self.count_each(b"[") <= limits.NESTING_DEPTH)
        return np.asarray(plain)


class _BlockReader:
    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.leftover: list[tuple[int, str]] = []
        self._shape: Shape = {}
        self._has_nulls = False

    def read(self, lines: _Lines, passes: int) -> None:
        """Learn the keys of a few lines, take the rows that those keys explain, and go on with the other rows."""
        count = len(lines.numbers)
        if count < _FEW_LINES or not passes:
            self.leftover += lines.texts(np.arange(count))
            return
        for line in lines.sample():
            self._has_nulls |= "null" in line
            for record in json_line.parse(line)[0]:
                _learn(self._shape, record)
        if not 0 < len(self._shape) <= _MOST_KEYS:
            self.read(lines, 0)
            return
        try:
            table, unsure = self._parse(lines)
        except from_polars.FAILURES:  # some line is not JSON: narrow it down
            part = np.arange(count) * 8 // count
            for index in range(8):
                self.read(lines.select(part == index), passes - 1)
            return
        if not unsure.any():
            self.tables.append(table)
            return
        self.tables.append(table.take(np.flatnonzero(~unsure)))
        self.read(lines.select(unsure), passes - 1 if unsure.mean() < 0.99 else min(passes - 1, 1))

    def _with_stand_ins(self, data: bytes) -> bytes:
        for word, (digits, _) in _STAND_INS.items():
            may_occur = self._has_nulls if word == b"null" else word.lstrip(b"-")[:1] in data
            if may_occur:
                data = _replace_values(data, word, digits.encode())
        return data

    def _parse(self, lines: _Lines) -> tuple[Table, Mask]:
        data = self._with_stand_ins(lines.data)
        altered = data is not lines.data
        frame = pl.read_ndjson(data, schema=_schema(self._shape), ignore_errors=True)
        if frame.height != len(lines.numbers):
            raise ValueError("a line was not one object")
        table, unsure = Table(lines.numbers), np.zeros(frame.height, bool)
        colons, seen = np.zeros(frame.height, np.int32), set()
        for key, cost, series in _columns(frame):
            if key in seen:
                raise ValueError("a nested key and a flat one share a name")
            seen.add(key)
            colons += cost * series.is_not_null().to_numpy() if series.null_count() else cost
            if series.dtype == pl.Float64:
                from_polars.add_numbers(table, key, series)
            elif series.dtype == pl.String:
                colons += series.str.count_matches(":", literal=True).fill_null(0).to_numpy()
                unsure |= series.str.contains(rf"^\{{|^\[.*:|.{_STAND_IN}|{_STAND_IN}..").fill_null(False).to_numpy()
                from_polars.add_texts(table, key, series, text_cell)
            if altered and key in table.numbers:
                table.numbers[key] = _restored(table.numbers[key])
            unsure[_inexact_rows(table, key)] = True
        if b"\\" in data and b"\\u003" in data:  # an escaped colon would hide a real one
            unsure |= lines.count_each(b"\\") > 0
        if unsure.any() or int(colons.sum()) != count_byte(data, b":"):
            unsure |= colons != lines.count_each(b":")
        return table, unsure | (colons == 0)


def _inexact_rows(table: Table, key: str) -> Indices:
    """Return the rows where a step is text, or too large for a float."""
    parts: list[Indices] = [np.empty(0, int)]
    if needs_exact(key) and key in table.texts:
        parts.append(table.texts[key].rows)
    if needs_exact(key) and (column := table.numbers.get(key)) and (inexact := column.values >= EXACT_BELOW).any():
        parts.append(column.rows[inexact])
    return np.concatenate(parts)


def _replace_values(data: bytes, word: bytes, digits: bytes) -> bytes:
    """Replace `word` where it follows a colon. In a key the result is an unknown key, in a string it is noticed."""
    # The space keeps a stand-in from joining digits that follow it.
    return data.replace(b": " + word, b": " + digits + b" ").replace(b":" + word, b":" + digits + b" ")


def _restored(column: Column) -> Column:
    lowest = float(_STAND_IN + "0")
    hits = np.flatnonzero((column.values >= lowest) & (column.values < lowest + len(_WORDS)))
    if not len(hits):
        return column
    values = column.values.copy()
    values[hits] = np.array([meaning for _, meaning in _WORDS])[(values[hits] - lowest).astype(int)]
    return Column(values, column.rows)


def _unless_too_many_keys(lines: list[tuple[int, str]], file: str) -> Iterator[tuple[int, str]]:
    """Yield the lines, until the file has too many keys.

    Finding names is far quicker than parsing, so the blocks that are being read pool their names first.
    """
    names = _NAMES_SO_FAR.setdefault(file, set())
    names.update(_LEAF_NAME.findall("".join(line for _, line in lines if line[:1] == "{" and "[" not in line)))
    for line in lines:
        check_key_count(len(names))
        yield line


def read_block(block: bytes, numbers: range, file: str) -> tuple[Table, list[Flaw]]:
    lines = _Lines(block, np.arange(numbers.start, numbers.stop, dtype=np.uint32))
    reader = _BlockReader()
    plain = lines.look_like_objects()
    if not plain.all():
        reader.leftover += lines.texts(np.flatnonzero(~plain))
        lines = lines.select(plain)
    reader.read(lines, _MOST_PASSES)
    if 0 < sum(table.size for table in reader.tables) < _FEW_LINES:  # not worth merging, with a new key on every line
        taken = np.isin(lines.numbers, np.concatenate([table.lines for table in reader.tables]))
        reader.tables, reader.leftover = [], [*reader.leftover, *lines.texts(np.flatnonzero(taken))]
    table, flaws = json_line.read_lines(_unless_too_many_keys(sorted(reader.leftover), file), file)
    return Table.interleaved([*reader.tables, table]), flaws
