"""CSV, TSV and other tables of text with a header row."""

import csv
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import PurePath

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.units import excerpt
from runlog.readers.endings.between_records import BetweenRecords
from runlog.readers.endings.signatures import signature_of
from runlog.readers.streams import text
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import LineDecoder, numbered
from runlog.records import reshape
from runlog.records.cells import Cell, text_cell, to_number
from runlog.records.keys import are_of_training, is_a_split, is_loss
from runlog.records.log import Log
from runlog.records.table import Table, check_key_count
from runlog.records.vocabulary import term

SEPARATORS = (",", "\t", ";", "|", " ")
_EMPTY = frozenset({"", "-", "--", "_", "na", "n/a", "#n/a", "<na>", "null", "none"})
_NOT_A_NAME = re.compile(
    r"[{}]|(?<!\.\d)[:=] ?\d*\.\d|(?<!\w)(step|iter|epoch)[ :=]+\d+$|loss +\d+\.|(?: [a-z]+){10}"
    r"|(?:loss|acc\w*|\d\W.*):$"  # a printed key
    r"|^\[\w+\]:|^(?=.*\d\d:\d\d:\d\d).*\b(?:info|debug)\b"  # a logger's prefix
    r"|^[\[(]['\"]"  # a printed list
    r"|^\W*[\d/-]+ \d\d:\d\d:\d\d$",  # a logger's time, up to the comma before its milliseconds
    re.IGNORECASE,
)
_PRINTED_LOSS = re.compile(rf"(?!\s*#).*?{term('loss').pattern}.{{0,20}}\d\.\d", re.IGNORECASE)
_BAR = re.compile(r"\d%\|")
_TWO_COLUMNS = re.compile(r"-?\d+\.\d+ +-?\d")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_COMMA_NUMBER = re.compile(r"[-+\u2212]?(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+),\d+(?:[eE][-+]?\d+)?")
_SPACE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[ '\xa0\u202f]\d{3})+(?:[.,]\d+)?")
_DOT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+")
_STARTS_NO_NUMBER = frozenset(string.ascii_letters) - set("iInN")  # spares most words an exception
_AN_ERROR = re.compile(r"(?:error|exception)\b.*: ", re.IGNORECASE)
_A_LOGGERS_TIME = re.compile(r":\d\d,\d{3}[\] :]")  # its comma parts no cells
_FIRST_WORD = re.compile(r" *(?:\[[\d,]+\]|[\w(\[])[^\s,;|]*?[ :]")
_ZEROED = str.maketrans("123456789", "0" * 9)
_TITLE_ROWS = 60
_MOST_CLASSES_A_LOSS = 30
_SAMPLE_ROWS = 200
_LINES_IN_A_CELL = 100
_SMALL_BLOCK_BYTES = 32 * 2**10


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    if separator == "|":
        if line.startswith("||") and "|" not in line.replace("||", ""):  # as a wiki marks a header
            line = line.replace("||", "|")
        line = line.strip().removeprefix("|").removesuffix("|")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    except csv.Error:
        cells = None
    return [cell.strip() for cell in cells or line.split(separator)]


def _is_numeric(cell: str) -> bool:
    return cell[:1] not in _STARTS_NO_NUMBER and to_number(cell.replace(",", "")) is not None


def _is_a_bare_cell(cell: str) -> bool:
    return _is_numeric(cell) or is_a_split(cell)


def _is_header(cells: list[str]) -> bool:
    names = [cell for cell in cells if cell]
    return len(names) >= 2 and not any(_is_numeric(name) or _NOT_A_NAME.search(name) for name in names)


@dataclass(frozen=True)
class TableLayout:
    separator: str
    header_line: int  # 0 if it has none
    names: list[str]
    sample: list[list[str]]


def _rows_fit(header: str, names: list[str], below: list[list[str]], rows: list[list[str]], separator: str) -> bool:
    """Tell whether the lines below a header fit it. `rows` are those of them that hold a number."""
    fitting = sum(len(cells) == len(names) for cells in rows)
    is_about_steps = are_of_training(names)
    if separator == " ":
        return min(fitting, sum(all(map(_is_a_bare_cell, cells)) for cells in rows)) > 0.8 * len(below)
    if not below:  # a table that has only begun, or a job's only line
        return is_about_steps and signature_of(header) is None
    if separator == "|" and 2 * sum(any(map(_TWO_COLUMNS.match, cells)) for cells in rows) > len(rows):
        return False  # the lines only part groups of columns
    if 2 * len(rows) < len(below):
        return False
    if not is_about_steps:
        return 2 * fitting > len(rows)
    return fitting > 0 or 2 * sum(sum(map(_is_numeric, cells)) for cells in rows) >= sum(map(bool, chain(*rows)))


def _is_in_a_jobs_output(lines: list[str], place: int, separator: str, row_count: int, is_about_steps: bool) -> bool:
    """Tell a small table below printed losses, and one among them that is about something else, such as classes."""
    if sum(map(bool, map(_PRINTED_LOSS.match, lines[:place]))) > max(2, row_count):
        return True
    if is_about_steps:
        return False
    printed = sum(separator not in line and bool(_PRINTED_LOSS.match(line)) for line in lines)
    return printed > max(1, row_count / _MOST_CLASSES_A_LOSS)


def _shared_prefixes(lines: list[str]) -> tuple[str, ...]:
    """Find a word that opens nearly every line, as a launcher's or a logger's prefix does."""
    words = Counter(found[0].translate(_ZEROED) for found in map(_FIRST_WORD.match, lines) if found)
    return tuple(word for word, count in words.items() if count > max(2, 0.8 * len(lines)))


def _is_a_printed_row(line: str, prefixes: tuple[str, ...]) -> bool:
    """Tell a row between bars that has a prefix or a colour. The console's reader takes those off."""
    return "|" in line and ("\x1b[" in line or line.translate(_ZEROED).startswith(prefixes))


def _one_column(lines: list[str]) -> TableLayout | None:
    """Find a loss's name above bare numbers."""
    name, *cells = [line.strip().strip('"') for line in lines] or [""]
    is_a_name = is_loss(name) and not _NOT_A_NAME.search(name) and not re.search(r"[\d,;|\t]", name)
    rows = [[cell] for cell in cells if cell.lower() not in _EMPTY]
    if is_a_name and rows and all(to_number(cell) is not None for (cell,) in rows):
        return TableLayout("\t", 1, [name], rows)
    return None


def _named_by_its_file(name: str, lines: list[str]) -> TableLayout | None:
    """Find bare values in a file such as `val_loss.txt`, alone or each after a count that rises."""
    key = PurePath(name).name.partition(".")[0]
    lines = [line.strip() for line in lines[: max(1, len(lines) - 1)] if line.strip()]  # the last may be cut
    if not is_loss(key) or not lines:
        return None
    separator = next((each for each in SEPARATORS if each in lines[0]), "\t")
    rows = [split(line, separator) for line in lines]
    if {len(row) for row in rows} not in ({1}, {2}) or any(to_number(cell) is None for cell in chain(*rows)):
        return None
    counts = [to_number(row[0]) or 0 for row in rows if len(row) == 2]
    are_counts = all(each % 1 == 0 for each in counts) and (len(counts) < 2 or counts[1] > counts[0])
    if not are_counts or all(row[-1].isdigit() for row in rows):
        return None
    return TableLayout(separator, 0, ["step", key] if counts else [key], rows)


def find_layout(head: Head) -> TableLayout | None:
    """Find the first row of names that most of the rows below it fit. `csv.Sniffer` fails on ragged rows."""
    lines = head.lines[: _TITLE_ROWS + _SAMPLE_ROWS]

    @cache
    def rows_by(separator: str) -> list[tuple[int, list[str], bool]]:
        """Return the place of each line that has cells, its cells, and whether one of them is a number."""
        rows = enumerate(split(line, separator) for line in lines)
        return [(place, cells, any(map(_is_numeric, cells))) for place, cells in rows if any(cells)]

    # Any text has spaces, so they separate cells only where some line begins with a number or a split.
    has_bare_numbers = any(_is_a_bare_cell(cell) for line in lines for cell in line.split(maxsplit=1)[:1])
    separators = [each for each in SEPARATORS if each != " " or has_bare_numbers]
    prefixes = _shared_prefixes(lines)
    for index, line in enumerate(lines[:_TITLE_ROWS]):
        if _BAR.search(line) or _is_a_printed_row(line, prefixes):
            continue
        for separator in separators:
            if separator not in line or not _is_header(names := split(line.lstrip("# "), separator)):
                continue
            is_about_steps = are_of_training(re.split(r'[",;\t|]', line))
            is_doubtful = separator == " " or (index and not all(name[0].isalpha() for name in names if name))
            if is_doubtful and not is_about_steps:
                continue
            below = [cells for place, cells, _ in rows_by(separator) if place > index]
            if below and _is_header(below[0]) and len(below[0]) >= len(names) and not is_about_steps:
                continue  # a title above the header
            rows = [cells for place, cells, has_a_number in rows_by(separator) if place > index and has_a_number]
            if _is_in_a_jobs_output(lines, index, separator, len(rows), is_about_steps):
                return None
            if _rows_fit(line, names, below, rows, separator) and (rows or index == 0):
                return TableLayout(separator, index + 1, names, rows)
    return _one_column(lines) or _named_by_its_file(head.name, lines)


def detect(head: Head) -> bool:
    return find_layout(head) is not None


def _is_mostly_numbers(cells: list[str]) -> bool:
    return len(cells) > 1 and 2 * sum(bool(re.match(r"[-\d]", cell)) for cell in cells) > len(cells)


def lacks_header(head: Head) -> bool:
    lines = head.opening[:5]
    if not lines or "%|" in lines[0] or _A_LOGGERS_TIME.search(lines[0]):
        return False
    return any(all(_is_mostly_numbers(split(line, separator)) for line in lines) for separator in ",\t;")


def _has_decimal_commas(layout: TableLayout) -> bool | None:
    """Tell whether commas mark decimals. Return None if every such number, like 1,234, can be read both ways."""
    cells = [cell for row in layout.sample for cell in row]
    with_comma = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
    if any(not _GROUPED.fullmatch(cell) for cell in with_comma):
        return True
    if any("." in cell and _is_numeric(cell) and not _DOT_GROUPED.fullmatch(cell) for cell in cells):
        return False
    losses = [cell for row in layout.sample for name, cell in zip(layout.names, row) if is_loss(name) and cell]
    if losses and all("." in cell for cell in losses):  # a loss is no whole number of thousands
        return False
    return None if layout.separator != ";" else bool(with_comma)


class DelimitedDecoder(LineDecoder):
    format = "csv"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        layout = find_layout(head)
        if layout is None:
            raise RunlogError(f"{head.name}: no header row was found. Put the columns' names on the first line.")
        self._separator, self._header_line = layout.separator, layout.header_line
        self._decimal_comma = _has_decimal_commas(layout)
        self._names = [] if layout.header_line else layout.names
        self._last_cells = [row[-1] for row in layout.sample[:-1]]
        # Some writers drop a row's trailing empty cells. Then a short row is whole.
        lengths = sorted(max(at + 1 for at, cell in enumerate(row) if cell) for row in layout.sample[:-1])
        self._fewest_cells = lengths[len(lengths) // 10] if len(lengths) > 1 else None
        self._opens_with_a_number = bool(layout.sample) and all(_is_numeric(row[0]) for row in layout.sample[:10])
        self._doubles_a_tab = layout.separator == "\t" and all(
            len(row) > len(layout.names) for row in layout.sample[:1]
        )
        self._open_row: tuple[int, list[str]] | None = None
        self._printed = BetweenRecords()

    def _cell(self, key: str, cell: str) -> Cell | None:
        cell = cell.strip()
        if cell.lower() in _EMPTY:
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
        self._names, seen = [], set()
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
            are_numbers = list(map(_is_numeric, split(line, self._separator)))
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
        are_numbers = [_is_numeric(cell) or cell[0].isdigit() for cell in cells]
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
        if not (_is_header(cells) and (known := set(filter(None, cells)) & set(self._names))):
            return False
        return 2 * len(known) > min(len(cells), len(self._names)) or cells[0] in known or " " not in cells[0]

    def _records(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, dict[str, Cell]]]:
        for number, line in lines:
            if "\0" in line:
                before, _, line = line.rpartition("\0")
                lost = bool(before.strip("\0 "))
                self.flaw(
                    "unreadable-line" if lost else "skipped-line", "zero bytes (NUL), usually left by a crash", number
                )
            cells = split(line, self._separator)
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
        if self._names and self._open_row is None and is_cut and any(map(_is_numeric, cells)):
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
