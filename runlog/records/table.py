"""Records as sparse columns, so that memory follows the values logged, not rows times keys."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from runlog.model import limits
from runlog.model.errors import RunlogError
from runlog.records.cells import Cell
from runlog.records.markers import ABSENT, Array, is_given


def _appended(store: Array, used: int, values: Array) -> Array:
    """Room that is not written to takes no memory, so growing by four is cheap. Earlier views stay valid."""
    end = used + len(values)
    if end > len(store):
        grown = np.empty(end * (2 if store.dtype == object else 4), store.dtype)
        grown[:used] = store[:used]
        store = grown
    store[used:end] = values
    return store


class Column:
    """Values and the rising row numbers that hold them. Without row numbers, they fill the first rows."""

    __slots__ = ("_rows", "_values", "size")

    def __init__(self, values: Array, rows: Array | None = None) -> None:
        self._values, self.size = values, len(values)
        self._rows = None if rows is None or not len(rows) or rows[-1] == len(rows) - 1 else rows

    @property
    def values(self) -> Array:
        return self._values[: self.size]

    @property
    def rows(self) -> Array:
        return np.arange(self.size) if self._rows is None else self._rows[: self.size]

    def rows_at(self, places: Array) -> Array:
        return places if self._rows is None else np.asarray(self._rows[places])

    def extend(self, other: "Column", first_row: int) -> None:
        if self._rows is not None or other._rows is not None or first_row != self.size:
            self._rows = _appended(self.rows if self._rows is None else self._rows, self.size, other.rows + first_row)
        self._values = _appended(self._values, self.size, other.values)
        self.size += other.size

    def dense(self, size: int, fill: Any = ABSENT) -> Array:
        if self.size == size:
            return self.values
        values = np.full(size, fill, self._values.dtype)
        values[self.rows] = self.values
        return values

    def between(self, first_row: int, end_row: int) -> "Column":
        if self._rows is None:
            return Column(self.values[first_row:end_row])
        start, end = np.searchsorted(self.rows, (first_row, end_row))
        return Column(self.values[start:end], self.rows[start:end] - first_row)


class Table:
    """`lines` holds each row's line in its file, or 0 where the format has none."""

    def __init__(self, lines: Array | None = None) -> None:
        self._lines = Column(np.empty(0, np.uint32) if lines is None else lines.astype(np.uint32, copy=False))
        self.numbers: dict[str, Column] = {}
        self.texts: dict[str, Column] = {}

    @classmethod
    def of(cls, records: Iterable[tuple[int, Mapping[str, Cell]]]) -> "Table":
        """From pairs of line and cells."""
        lines: list[int] = []
        numbers: dict[str, tuple[list[int], list[Cell]]] = {}
        texts: dict[str, tuple[list[int], list[Cell]]] = {}
        for row, (line, cells) in enumerate(records):
            lines.append(line)
            for key, cell in cells.items():
                kind = texts if isinstance(cell, str) else numbers
                if (column := kind.get(key)) is None:
                    column = kind[key] = ([], [])
                    check_key_count(len(numbers) + len(texts))
                column[0].append(row)
                column[1].append(cell)
        table = cls(np.array(lines, np.uint32))
        for columns, kind, dtype in ((table.numbers, numbers, float), (table.texts, texts, object)):
            for key, (rows, values) in kind.items():
                columns[key] = Column(np.array(values, dtype), np.array(rows))
        return table

    @classmethod
    def interleaved(cls, tables: Sequence["Table"]) -> "Table":
        """The rows of all, in the order of their lines, which must rise within each."""
        filled = [table for table in tables if table.size]
        if len(filled) <= 1:
            return filled[0] if filled else cls()
        lines = np.concatenate([table.lines for table in filled])
        order = np.argsort(lines, kind="stable")
        joined, places = cls(lines[order]), np.empty(len(order), int)
        places[order] = np.arange(len(order))
        for table, its_places in zip(filled, np.split(places, np.cumsum([table.size for table in filled]))):
            for mine, theirs in joined._paired(table):
                for key, column in theirs.items():
                    values, rows = column.values, its_places[column.rows]
                    if key in mine:
                        rows = np.concatenate((mine[key].rows, rows))
                        rising = np.argsort(rows, kind="stable")
                        values, rows = np.concatenate((mine[key].values, values))[rising], rows[rising]
                    mine[key] = Column(values, rows)
        return joined

    @property
    def size(self) -> int:
        return self._lines.size

    @property
    def lines(self) -> Array:
        return self._lines.values

    def key_names(self) -> list[str]:
        return list(dict.fromkeys([*self.numbers, *self.texts]))

    def count(self, key: str) -> int:
        """How many rows give `key` a value."""
        numbers = int(np.count_nonzero(is_given(self.numbers[key].values))) if key in self.numbers else 0
        return numbers + (self.texts[key].size if key in self.texts else 0)

    def dense(self, key: str) -> Array:
        return self.numbers[key].dense(self.size) if key in self.numbers else np.full(self.size, ABSENT)

    def dense_text(self, key: str) -> Array:
        """Each row's cell as text, or "" where it has none."""
        texts = np.full(self.size, "", object)
        if column := self.numbers.get(key):
            finite = np.isfinite(column.values)
            texts[column.rows[finite]] = [f"{value:.15g}" for value in column.values[finite]]
        if column := self.texts.get(key):
            texts[column.rows] = column.values
        return texts

    def cell(self, key: str, row: int) -> Cell:
        for column in filter(None, (self.texts.get(key), self.numbers.get(key))):
            rows = column.rows
            if (at := int(np.searchsorted(rows, row))) < column.size and rows[at] == row:
                value = column.values[at]
                return value if isinstance(value, str) else float(value)
        return ABSENT

    def _paired(self, other: "Table") -> Iterator[tuple[dict[str, Column], dict[str, Column]]]:
        yield self.numbers, other.numbers
        yield self.texts, other.texts

    def append(self, other: "Table") -> None:
        """Add the rows of `other`, whose arrays are shared but never written to."""
        check_key_count(sum(len(mine) + sum(key not in mine for key in theirs) for mine, theirs in self._paired(other)))
        for mine, theirs in self._paired(other):
            for key, column in theirs.items():
                if key in mine:
                    mine[key].extend(column, self.size)
                else:
                    mine[key] = Column(column.values, column.rows + self.size if self.size else column.rows)
        self._lines.extend(other._lines, self.size)

    def take(self, rows: Array) -> "Table":
        """These rows, in this order."""
        position = np.full(self.size, -1)
        position[rows] = np.arange(len(rows))
        taken = Table(self.lines[rows])
        for mine, theirs in self._paired(taken):
            for key, column in mine.items():
                places = position[column.rows]
                kept = np.flatnonzero(places >= 0)
                kept = kept[np.argsort(places[kept], kind="stable")]
                if len(kept):
                    theirs[key] = Column(column.values[kept], places[kept])
        return taken

    def between(self, first_row: int, end_row: int) -> "Table":
        """Give these rows without copying their values."""
        table = Table(self.lines[first_row:end_row])
        for mine, theirs in self._paired(table):
            theirs |= {key: part for key, column in mine.items() if (part := column.between(first_row, end_row)).size}
        return table

    def with_numbers(self, numbers: dict[str, Column]) -> "Table":
        """Return the same rows and texts, with these columns of numbers."""
        check_key_count(len(numbers))
        changed = Table(self.lines)
        changed.numbers, changed.texts = numbers, dict(self.texts)
        return changed

    def tail(self, first_row: int) -> "Table":
        return self.between(first_row, self.size)


class TooManyKeys(RunlogError):
    def __init__(self) -> None:
        super().__init__(f"has more than {limits.KEYS:,} different keys. Log what varies as a value, not in a key.")


def check_key_count(count: int) -> None:
    """Call it before any work that is done for each key, so that the refusal is quick."""
    if count > limits.KEYS:
        raise TooManyKeys
