"""Finding a text table's separator and the names of its columns."""

import csv
import re
import string
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import PurePath

from runlog.readers.endings.signatures import signature_of
from runlog.readers.streams.content import Head
from runlog.records.cells import to_number
from runlog.records.keys import are_of_training, is_a_split, is_loss
from runlog.records.vocabulary import term

SEPARATORS = (",", "\t", ";", "|", " ")
EMPTY_CELLS = frozenset({"", "-", "--", "_", "na", "n/a", "#n/a", "<na>", "null", "none"})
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
_STARTS_NO_NUMBER = frozenset(string.ascii_letters) - set("iInN")  # spares most words an exception
_A_LOGGERS_TIME = re.compile(r":\d\d,\d{3}[\] :]")  # its comma parts no cells
_A_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]+")
_FIRST_WORD = re.compile(r" *(?:\[[\d,]+\]|[\w(\[])[^\s,;|]*?[ :]")
_ZEROED = str.maketrans("123456789", "0" * 9)
_TITLE_ROWS = 60
_MOST_CLASSES_A_LOSS = 30
_SAMPLE_ROWS = 200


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


def is_numeric(cell: str) -> bool:
    return cell[:1] not in _STARTS_NO_NUMBER and to_number(cell.replace(",", "")) is not None


def _is_a_bare_cell(cell: str) -> bool:
    return is_numeric(cell) or is_a_split(cell) or _A_TIME.fullmatch(cell) is not None


def is_header(cells: list[str]) -> bool:
    names = [cell for cell in cells if cell]
    return len(names) >= 2 and not any(is_numeric(name) or _NOT_A_NAME.search(name) for name in names)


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
    return fitting > 0 or 2 * sum(sum(map(is_numeric, cells)) for cells in rows) >= sum(map(bool, chain(*rows)))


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
    rows = [[cell] for cell in cells if cell.lower() not in EMPTY_CELLS]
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
        return [(place, cells, any(map(is_numeric, cells))) for place, cells in rows if any(cells)]

    # Any text has spaces, so they separate cells only where some line begins with a number or a split.
    has_bare_numbers = any(_is_a_bare_cell(cell) for line in lines for cell in line.split(maxsplit=1)[:1])
    separators = [each for each in SEPARATORS if each != " " or has_bare_numbers]
    prefixes = _shared_prefixes(lines)
    for index, line in enumerate(lines[:_TITLE_ROWS]):
        if _BAR.search(line) or _is_a_printed_row(line, prefixes):
            continue
        for separator in separators:
            if separator not in line or not is_header(names := split(line.lstrip("# "), separator)):
                continue
            is_about_steps = are_of_training(re.split(r'[",;\t|]', line))
            is_doubtful = separator == " " or (index and not all(name[0].isalpha() for name in names if name))
            if is_doubtful and not is_about_steps:
                continue
            below = [cells for place, cells, _ in rows_by(separator) if place > index and cells != names]
            if below and is_header(below[0]) and len(below[0]) >= len(names) and not is_about_steps:
                continue  # a title above the header
            rows = [cells for place, cells, has_a_number in rows_by(separator) if place > index and has_a_number]
            if _is_in_a_jobs_output(lines, index, separator, len(rows), is_about_steps):
                return None
            if _rows_fit(line, names, below, rows, separator) and (rows or index == 0):
                return TableLayout(separator, index + 1, names, rows)
    return _one_column(lines) or _named_by_its_file(head.name, lines)


def _is_mostly_numbers(cells: list[str]) -> bool:
    return len(cells) > 1 and 2 * sum(bool(re.match(r"[-\d]", cell)) for cell in cells) > len(cells)


def lacks_header(head: Head) -> bool:
    lines = head.opening[:5]
    if not lines or "%|" in lines[0] or _A_LOGGERS_TIME.search(lines[0]):
        return False
    return any(all(_is_mostly_numbers(split(line, separator)) for line in lines) for separator in ",\t;")


def numbered_columns(head: Head) -> TableLayout | None:
    """Find rows of bare numbers, below any comments, and name each column for its place."""
    lines = [line for line in head.lines[:_SAMPLE_ROWS] if line.strip() and not line.startswith("#")]
    lines = lines[: max(1, len(lines) - 1)]  # the last may be cut
    for separator in SEPARATORS:
        if any(to_number(cell) is None for line in lines for cell in split(line, separator) if cell):
            continue
        rows = [split(line, separator) for line in lines]
        if len(set(map(len, rows))) == 1:
            return TableLayout(separator, 0, [f"column_{place}" for place, _ in enumerate(rows[0], 1)], rows)
    return None
