"""A block of console output as the pieces that a terminal showed in turn, grouped by layout.

A layout is a piece with every digit made 0. Pieces of one layout have their numbers at the same bytes, so all else is
worked out once for each layout, and a million lines have only some hundreds.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runlog.readers.streams.text import ANSI, count_byte
from runlog.records.markers import Array, Floats, Indices

if TYPE_CHECKING:
    import polars as pl

Span = tuple[int, int]

_TO_LAYOUT = bytes.maketrans(b"123456789\r\b\0", b"000000000\n\n\n")
_SMALL_BYTES = 256 * 2**10  # below this, Python is done before Polars has started
_WORTH_AN_IMPORT_BYTES = _SMALL_BYTES  # of new layouts, over all files
_WORTH_A_QUERY_BYTES = 2**10
_REMEMBERED_BYTES = 2 * 2**20


def _matches(layouts: "pl.Series", patterns: Iterable[str]) -> Array:
    """Tell which layouts match any pattern. Each is tried on what is left, since a union's automaton is far larger."""
    is_found = np.zeros(len(layouts), bool)
    if layouts.str.contains("\x1b", literal=True).any():
        layouts = layouts.str.replace_all(ANSI.pattern, "")
    for pattern in patterns:
        if is_found.all():
            break
        # A Unicode word boundary makes Rust's engine a hundred times slower on a bar's blocks.
        found = layouts.str.contains(pattern.replace(r"\b", r"(?-u:\b)"))
        if found.any():
            is_found[~is_found], layouts = found.to_numpy(), layouts.filter(~found)
    return is_found


class _Search:
    """Finds the layouts of small blocks that match any pattern, and remembers them for a folder's other logs."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        # As text, and with Polars' word boundary: among bytes, `?` and ignoring case fail on letters beyond ASCII.
        self._patterns, self._search = patterns, re.compile("|".join(patterns).replace(r"\b", r"(?a:\b)")).search
        self._known: dict[bytes, bool] = {}
        self._bytes_held = self._bytes_searched = 0

    def _verdicts(self, layouts: list[bytes]) -> list[bool]:
        size = sum(map(len, layouts))
        self._bytes_held, self._bytes_searched = self._bytes_held + size, self._bytes_searched + size
        if size < _WORTH_A_QUERY_BYTES or self._bytes_searched < _WORTH_AN_IMPORT_BYTES:
            return [self._search(ANSI.sub("", layout.decode(errors="replace"))) is not None for layout in layouts]
        import polars as pl

        return list(_matches(pl.Series(layouts, dtype=pl.Binary).cast(pl.String), self._patterns).tolist())

    def among(self, layouts: Collection[bytes]) -> list[bytes]:
        if self._bytes_held > _REMEMBERED_BYTES:
            self._known, self._bytes_held = {}, 0
        known = self._known  # another thread may start afresh meanwhile
        new = [layout for layout in layouts if layout not in known]
        known.update(zip(new, self._verdicts(new)))
        return [layout for layout in layouts if known[layout]]


_search_for = lru_cache(maxsize=8)(_Search)


class Pieces:
    """Splits a block of valid UTF-8, which ends with a line feed or a carriage return, into its pieces.

    `prefilter` matches every layout that will be asked for, so text that never repeats is searched only once.
    """

    def __init__(self, block: bytes, first_line: int, prefilter: str = "") -> None:
        self._block, self._first_line, self._prefilter = block, first_line, prefilter
        self._zeroed, self._octets = block.translate(_TO_LAYOUT), np.frombuffer(block, np.uint8)
        self.next_line = first_line + count_byte(block, b"\n")

    @cached_property
    def _ends(self) -> Indices:
        return np.flatnonzero(np.frombuffer(self._zeroed, np.uint8) == ord("\n"))

    @cached_property
    def starts(self) -> Indices:
        return np.concatenate(([0], self._ends[:-1] + 1))

    @cached_property
    def lines(self) -> Indices:
        ends_a_line = self._octets[self._ends] == ord("\n")
        return np.asarray(self._first_line + np.cumsum(ends_a_line) - ends_a_line)

    def at(self, index: int) -> bytes:
        return self._block[self.starts[index] : self._ends[index]]

    def first_layouts(self, count: int) -> list[bytes]:
        return [self._zeroed[start:end] for start, end in zip(self.starts[:count], self._ends[:count])] if count else []

    def lines_with(self, layout: bytes, most: int) -> list[int]:
        """Find the first lines that have a layout."""
        starts, at = [0] if self._zeroed.startswith(layout + b"\n") else [], -1
        while len(starts) < most and (at := self._zeroed.find(b"\n" + layout + b"\n", at + 1)) >= 0:
            starts.append(at + 1)
        return [int(self.lines[np.searchsorted(self._ends, start)]) for start in starts[:most]]

    @cached_property
    def _groups(self) -> "pl.DataFrame":
        import polars as pl

        # The empty first line keeps Polars from taking the text's first bytes for a sign of compression.
        lines = pl.scan_lines(b"\n" + self._zeroed, name="layout").slice(1).with_row_index()
        layouts = lines.collect(engine="in-memory")
        sample = self._zeroed[:_SMALL_BYTES].split(b"\n")
        if self._prefilter and len(set(sample)) > 0.1 * len(sample):
            layouts = layouts.filter(_matches(layouts["layout"], [self._prefilter]))
        return layouts.group_by("layout", maintain_order=True).agg("index")

    @cached_property
    def _small_groups(self) -> dict[bytes, list[int]]:
        groups: dict[bytes, list[int]] = {}
        for index, layout in enumerate(self._zeroed.split(b"\n")[:-1]):
            groups.setdefault(layout, []).append(index)
        return groups

    def layouts(self, *wanted: str) -> Iterable[tuple[bytes, Indices]]:
        """Return the layouts that match any pattern, colours aside, with their pieces, in order of first appearance."""
        if len(self._block) < _SMALL_BYTES:
            groups = self._small_groups
            return [(layout, np.array(groups[layout])) for layout in _search_for(wanted).among(groups)]
        import polars as pl

        grouped = self._groups.filter(_matches(self._groups["layout"], wanted))
        if grouped.is_empty():
            return []
        ends, indices = grouped["index"].list.len().cum_sum().to_list(), grouped["index"].explode().to_numpy()
        layouts = grouped["layout"].cast(pl.Binary).to_list()
        return ((layout, indices[start:end]) for layout, start, end in zip(layouts, [0, *ends], ends))

    def _as_csv(self, indices: Indices, spans: Sequence[Span]) -> bytes:
        """Copy the spans of these pieces into CSV rows. The byte after each number makes room for its comma."""
        if len(indices) == 1:
            piece = self.at(indices[0])
            return b",".join(piece[start:end] for start, end in spans) + b"\n"
        wanted = [at for start, end in spans for at in range(start, end + 1)]
        cells = sliding_window_view(self._octets, max(wanted) + 1)[self.starts[indices]].take(wanted, axis=1)
        cells[:, np.cumsum([end + 1 - start for start, end in spans]) - 1] = ord(",")
        cells[:, -1] = ord("\n")
        return cells.tobytes()

    def numbers(self, members: Sequence[tuple[Indices, Sequence[Span]]]) -> list[Floats]:
        """Return a column for each span, over these pieces. Every member must have as many spans."""
        if not (width := len(members[0][1])):
            return []
        text = b"".join(self._as_csv(indices, spans) for indices, spans in members)
        if len(text) < _SMALL_BYTES // 8 or len(self._block) < _SMALL_BYTES:
            cells = text.replace(b"\n", b",").split(b",")[:-1]
            return list(np.fromiter(map(float, cells), float).reshape(-1, width).T)
        import polars as pl

        schema = dict.fromkeys(map(str, range(width)), pl.Float64)
        frame = pl.read_csv(text, has_header=False, schema=schema, quote_char=None)
        return [column.to_numpy() for column in frame.get_columns()]
