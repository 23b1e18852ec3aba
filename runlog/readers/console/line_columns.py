"""Lines as columns of one length, while the console reader decides what they are."""

from collections.abc import Iterable, Sequence

import numpy as np

from runlog.readers.console.counters import EPOCH, STEP
from runlog.records.markers import ABSENT, Array, is_written
from runlog.records.table import Column, Table

POSITION, LINE = "@position", "@line"  # the byte at which a part of a line begins, and its line


def latest_above(marks: Array, positions: Array) -> Array:
    """Find the nearest mark above each position, or -1."""
    return np.asarray(np.append(-1, marks)[np.searchsorted(marks, positions)])


class LineColumns(dict[str, Array]):
    """Keys that begin with `@` or `#` are the reader's own."""

    @property
    def size(self) -> int:
        return len(self[POSITION])

    def column(self, key: str) -> Array:
        return self[key] if key in self else np.full(self.size, ABSENT)

    def epochs_or_steps(self) -> Array:
        return self.column(EPOCH if EPOCH in self else STEP)

    def has_several_ranks(self) -> bool:
        ranks = self.get("rank", np.empty(0))
        return bool(np.fmax.reduce(ranks, initial=-np.inf) > np.fmin.reduce(ranks, initial=np.inf))

    def take(self, rows: Array | slice) -> "LineColumns":
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return LineColumns(self)
        return LineColumns({key: values[rows] for key, values in self.items()})

    def only(self, keys: Iterable[str]) -> "LineColumns":
        return LineColumns({key: self[key] for key in (POSITION, LINE, *keys) if key in self})

    def in_order(self) -> "LineColumns":
        if (self[POSITION][1:] >= self[POSITION][:-1]).all():
            return self
        return self.take(np.argsort(self[POSITION], kind="stable"))

    def before(self, positions: Array) -> Array:
        """The last row that begins before each position, or -1."""
        return np.searchsorted(self[POSITION], positions) - 1

    def own_keys(self) -> list[str]:
        return [key for key in self if key[0] not in "@#"]

    def put(self, key: str, rows: Array, values: Array) -> None:
        column, given = self.column(key).copy(), is_written(values)
        column[rows[given]] = values[given]
        self[key] = column

    @staticmethod
    def stacked(parts: Sequence["LineColumns"]) -> "LineColumns":
        """The rows of all, in the order of the file."""
        if len(parts) == 1:
            return LineColumns(parts[0])
        keys = dict.fromkeys(key for lines in parts for key in lines)
        return LineColumns({key: np.concatenate([lines.column(key) for lines in parts]) for key in keys}).in_order()

    def as_table(self) -> Table:
        table = Table(self[LINE])
        for key in self.own_keys():
            if (given := is_written(self[key])).all():
                table.numbers[key] = Column(self[key])
            elif given.any():
                table.numbers[key] = Column(self[key][given], np.flatnonzero(given))
        return table


class GrowingColumns:
    """Lines of one kind, as they are read. Joining a list of blocks instead would hold each number twice."""

    def __init__(self, lines: LineColumns) -> None:
        self._columns, self._size = dict(lines), lines.size

    def extend(self, lines: LineColumns) -> None:
        end = self._size + lines.size
        for key, column in self._columns.items():
            if end > len(column):
                self._columns[key] = np.empty(2 * end, column.dtype)  # the spare room takes no memory until it is used
                self._columns[key][: self._size] = column[: self._size]
            self._columns[key][self._size : end] = lines[key]
        self._size = end

    @property
    def lines(self) -> LineColumns:
        return LineColumns({key: column[: self._size] for key, column in self._columns.items()})
