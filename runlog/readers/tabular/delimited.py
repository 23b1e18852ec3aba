"""Reading the rows of CSV, TSV and other tables of text."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.units import excerpt
from runlog.readers.endings.between_records import BetweenRecords
from runlog.readers.streams import text
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import LineDecoder, numbered
from runlog.readers.tabular.layouts import (
    EMPTY_CELLS,
    TableLayout,
    find_layout,
    is_header,
    is_numeric,
    numbered_columns,
    split,
)
from runlog.records import reshape
from runlog.records.cells import Cell, end_before_a_remark, text_cell, to_number
from runlog.records.counting import continues
from runlog.records.keys import is_loss
from runlog.records.log import Log
from runlog.records.table import Table, check_key_count
from runlog.records.vocabulary import term

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_COMMA_NUMBER = re.compile(r"[-+\u2212]?(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+),\d+(?:[eE][-+]?\d+)?")
_SPACE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[ '\xa0\u202f]\d{3})+(?:[.,]\d+)?")
_DOT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+")
_AN_ERROR = re.compile(r"(?:error|exception)\b.*: ", re.IGNORECASE)
_LINES_IN_A_CELL = 100
_SMALL_BLOCK_BYTES = 32 * 2**10


def detect(head: Head) -> bool:
    return find_layout(head) is not None


def _has_decimal_commas(layout: TableLayout) -> bool | None:
    """Tell whether commas mark decimals. Return None if every such number, like 1,234, can be read both ways."""
    cells = [cell for row in layout.sample for cell in row]
    with_comma = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
    if any(not _GROUPED.fullmatch(cell) for cell in with_comma):
        return True
    if any("." in cell and is_numeric(cell) and not _DOT_GROUPED.fullmatch(cell) for cell in cells):
        return False
    losses = [cell for row in layout.sample for name, cell in zip(layout.names, row) if is_loss(name) and cell]
    if losses and all("." in cell for cell in losses):  # a loss is no whole number of thousands
        return False
    return None if layout.separator != ";" else bool(with_comma)


class DelimitedDecoder(LineDecoder):
    format = "csv"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        layout = find_layout(head) or numbered_columns(head)
        if layout is None:
            raise RunlogError(f"{head.name}: no header row was found. Put the columns' names on the first line.")
        self._separator, self._header_line = layout.separator, layout.header_line
        self._decimal_comma = _has_decimal_commas(layout)
        self._names = [] if layout.header_line else layout.names
        self._last_cells = [row[-1] for row in layout.sample[:-1]]
        # Some writers drop a row's trailing empty cells. Then a short row is whole.
        lengths = sorted(max(at + 1 for at, cell in enumerate(row) if cell) for row in layout.sample[:-1])
        self._fewest_cells = lengths[len(lengths) // 10] if len(lengths) > 1 else None
        self._opens_with_a_number = bool(layout.sample) and all(is_numeric(row[0]) for row in layout.sample[:10])
        self._doubles_a_tab = layout.separator == "\t" and all(
            len(row) > len(layout.names) for row in layout.sample[:1]
        )
        self._last_counts: list[float] = []  # in the first column
        self._open_row: tuple[int, list[str]] | None = None
        self._printed = BetweenRecords()

    def _cell(self, key: str, cell: str) -> Cell | None:
        cell = cell.strip()
        if cell.lower() in EMPTY_CELLS:
            return None
        if _SPACE_GROUPED.fullmatch(cell):
            cell = re.sub("[ '\xa0\u202f]", "", cell).replace(",", ".")
        elif self._decimal_comma and (_COMMA_NUMBER.fullmatch(cell) or _DOT_GROUPED.fullmatch(cell)):
            cell = cell.replace(".", "").replace(",", ".")
        elif self._decimal_comma is False and _GROUPED.fullmatch(cell):
            cell = cell.replace(",", "")
        elif _COMMA_NUMBER.fullmatch(cell) and not _GROUPED.fullmatch(cell):
            cell = cell.replace(".", "").replace(",", ".")
        return text_cell(key, cell)

    def _set_names(self, line: str) -> None:
        check_key_count(line.count(self._separator) if self._separator != " " else len(line.split()))
        self._names, self._last_counts, seen = [], [], set()
        for name in split(line.lstrip("# "), self._separator):
            while name and name in seen:
                name += "'"
            seen.add(name)
            self._names.append(name)

    def _whole_rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """Join the lines of a quoted cell that holds line ends. A quote that never closes costs its own line only."""
        for number, line in lines:
            if self._open_row is None:
                if line.count('"') % 2 and re.search(rf'(^|{re.escape(self._separator)})"[^"]*(""[^"]*)*$', line):
                    self._open_row = number, [line]
                else:
                    yield number, line
                continue
            first, parts = self._open_row
            parts.append(line)
            is_full = line.count(self._separator) == len(self._names) - 1
            are_numbers = list(map(is_numeric, split(line, self._separator)))
            is_row = is_full and (are_numbers[0] or (sum(are_numbers) > 1 and not line.count('"') % 2))
            if is_row or len(parts) > _LINES_IN_A_CELL:
                yield from self._abandon_open_row()
            elif line.count('"') % 2:
                self._open_row = None
                yield first, " ".join(parts)

    def _abandon_open_row(self) -> Iterator[tuple[int, str]]:
        if self._open_row:
            (first, parts), self._open_row = self._open_row, None
            self.flaw("unreadable-line", "a quote is never closed", first)
            yield from enumerate(parts[1:], first + 1)

    def _fits(self, cells: list[str]) -> bool:
        width = len(self._names)
        return not any(cells[width:]) and len(cells) >= min(self._fewest_cells or width, width)

    def _is_a_message(self, cells: list[str]) -> bool:
        """Tell a line without a number, and a sentence, which may have one and a row's width too."""
        are_numbers = [is_numeric(cell) or cell[0].isdigit() for cell in cells]
        is_a_sentence = self._separator == " " and not are_numbers[0] and 2 * sum(are_numbers) < len(cells)
        if self._opens_with_a_number and not are_numbers[0] and " " in cells[0]:
            # A column of names may begin with numbers, but one of steps holds no words. A NaN is never passed over.
            is_a_remark = term("counter").is_in(self._names[0]) and "nan" not in map(str.lower, cells)
            is_a_sentence |= is_a_remark or _AN_ERROR.search(cells[0]) is not None
        return is_a_sentence or not any(are_numbers)

    def _sums_up(self, first_cell: str) -> bool:
        """Tell a spreadsheet's row of totals or means, which has a word in the place of its step."""
        is_such_a_word = any(term(each).regex.fullmatch(first_cell) for each in ("total", "mean"))
        return is_such_a_word and term("counter").is_in(self._names[0])

    def _is_a_new_header(self, cells: list[str]) -> bool:
        """Tell the names of columns from a message such as `Saving model, optimizer, step`."""
        if not (is_header(cells) and (known := set(filter(None, cells)) & set(self._names))):
            return False
        return 2 * len(known) > min(len(cells), len(self._names)) or cells[0] in known or " " not in cells[0]

    def _cells_of(self, line: str) -> list[str]:
        """Split a line. A table that was printed for people may have a remark after a row's last number."""
        cells = split(line, self._separator)
        if self._separator in " |" and cells and not (len(cells) <= len(self._names) and is_numeric(cells[-1])):
            before_it = split(line[: end_before_a_remark(line)], self._separator)
            count = to_number(cells[0])
            is_next = count is not None and continues(self._last_counts, count)
            return before_it if len(before_it) == len(self._names) and is_next else cells
        return cells

    def _records(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, dict[str, Cell]]]:
        for number, line in lines:
            if "\0" in line:
                before, _, line = line.rpartition("\0")
                lost = bool(before.strip("\0 "))
                self.flaw(
                    "unreadable-line" if lost else "skipped-line", "zero bytes (NUL), usually left by a crash", number
                )
            cells = self._cells_of(line)
            filled = [cell for cell in cells if cell.strip("-:=+")]
            if not filled:
                continue
            if self._doubles_a_tab and len(cells) > len(self._names) == sum(map(bool, cells)):
                cells = list(filter(None, cells))
            if number == self._header_line or self._is_a_new_header(cells):
                self._set_names(line)
            elif not self._names or self._is_a_message(filled) or self._sums_up(cells[0]):
                self.flaw("skipped-line", repr(excerpt(line.strip(), 40)), number)
            elif not self._fits(cells):
                self.flaw("unreadable-line", f"the row has {len(cells)} cells, the header {len(self._names)}", number)
            else:
                self._last_counts = [*self._last_counts[-1:], to_number(cells[0]) or 0]
                pairs = ((name, self._cell(name, cell)) for name, cell in zip(self._names, cells) if name)
                yield number, {name: cell for name, cell in pairs if cell is not None}

    def take(self, block: bytes, first_line: int) -> None:
        if not self._names and len(block) > _SMALL_BLOCK_BYTES:  # the header by hand, the rest at speed
            *opening, rest = block.split(b"\n", self._header_line - first_line + 1)
            self._take_slowly(b"\n".join([*opening, b""]), first_line)
            block, first_line = rest, first_line + len(opening)
        if not self._take_quickly(block, first_line):
            self._take_slowly(block, first_line)

    def _take_slowly(self, block: bytes, first_line: int) -> None:
        earlier_flaws = len(self.log.flaws)
        self.log.table.append(Table.of(self._records(self._whole_rows(numbered(block, first_line)))))
        self._printed.take(block, first_line, self.log.flaws[earlier_flaws:])

    def _take_quickly(self, block: bytes, first_line: int) -> bool:
        """Read the block with Polars if every line is a plain, full row with a number. Return whether it was read."""
        width, line_count = len(self._names), text.count_byte(block, b"\n")
        if len(block) < _SMALL_BLOCK_BYTES or self._separator in " |" or self._decimal_comma or self._open_row:
            return False
        separators = text.count_byte(block, self._separator.encode())
        if b'"' in block or b"\0" in block or separators != (width - 1) * line_count:
            return False
        import polars as pl

        from runlog.records import from_polars

        try:
            # The leading line keeps Polars from mistaking the first bytes for a compressed stream.
            frame = pl.read_csv(
                b"#\n" + block,
                has_header=False,
                skip_lines=1,
                separator=self._separator,
                quote_char=None,
                infer_schema=False,
            )
        except from_polars.FAILURES:
            return False
        if frame.shape != (line_count, width):
            return False
        table, has_number = Table(np.arange(first_line, first_line + line_count)), np.zeros(line_count, bool)
        for name, series in zip(self._names, frame.get_columns()):
            if name:
                from_polars.add_texts(table, name, series, self._cell)
            if name in table.numbers:
                has_number[table.numbers[name].rows] = True
        are_rows = has_number.all() and not (self._opens_with_a_number and self._names[0] in table.texts)
        if are_rows:
            self.log.table.append(table)
        return bool(are_rows)

    def take_unfinished(self, line: str, number: int) -> None:
        cells = split(line, self._separator)
        is_number_cut = line[-1] != '"' and text.may_be_cut(cells[-1], self._last_cells)
        is_cut = len(cells) < len(self._names) or line.count('"') % 2 or is_number_cut
        if self._names and self._open_row is None and is_cut and any(map(is_numeric, cells)):
            self.flaw("torn-tail", "the last row is unfinished", number)
            self._printed.take(line.encode() + b"\n", number, self.log.flaws[-1:])
        else:
            self._take_slowly(line.encode() + b"\n", number)

    def finish(self) -> None:
        super().finish()
        self.log.table.append(Table.of(self._records(self._abandon_open_row())))
        self._printed.finish()

    def logs(self) -> list[Log]:
        return [reshape.tidied(run) for run in self._printed.runs_in(self.log)]
