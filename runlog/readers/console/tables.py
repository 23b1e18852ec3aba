"""Printed tables: rows of bare values, which only a header above them names."""

import re
from itertools import dropwhile

import numpy as np

from runlog.readers.console.counters import COUNTER_KEYS, EPOCH, EPOCHS, counter_named
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.values import COMPOUND_TIME, MIB_PER_COUNT, NUMBER, Formula, SampleLine, value_at
from runlog.records.cells import end_before_a_remark
from runlog.records.counting import continues
from runlog.records.keys import is_a_result, is_a_split, is_loss, says, score_named, split_of
from runlog.records.markers import Array
from runlog.records.vocabulary import term

COLUMN = "@column "  # before the place of a value that only a table's header names

_WIDEST = 24
_FEWEST_BEFORE_A_REMARK = 3
_HAS_A_REMARK = "@remark"
_LINES_BELOW_A_HEADER = 2  # where its first row stands, after any rule
_INITIALS = {"epoch_initial": EPOCH, "step_initial": "#step"}
_ABOVE_A_HEADER = "@splits"  # opens the names of a line such as `Train | Valid`, which heads the header's columns
_CELL = re.compile(rf"{COMPOUND_TIME}\b|\d+ +/ +\d+\b|\[[^\][|]*\](?= +\|)|[^\s|]+|(?<=\|) +(?=\|)")
_EMPTY_CELL = re.compile(r"-+|n/?a|none|no log|\*| +", re.IGNORECASE)
_FIRST_OF_A_LIST = re.compile(rf"(?<=[ |])\[ *({NUMBER})[.,]* [-+\d.e ,]*\]$")
_OPENS_A_GROUP = re.compile(r"(?P<initial>[A-Z])[a-z]+\((?P<name>\w+)")
_LIST = "[]"  # stands for the unit of a list's first item


def cells_of(sample: SampleLine, end: int, start: int = 0) -> dict[str, Formula]:
    """Read a line that holds nothing but values, from `start` to `end`."""
    cells = {}
    found = _CELL.finditer(sample.original[:end].rstrip(": *"), start)
    for place, cell in enumerate(dropwhile(lambda each: each[0].isspace(), found)):
        if first := _FIRST_OF_A_LIST.match(sample.original, *cell.span()):
            cells[f"{COLUMN}{place} {_LIST}"] = sample.number(*first.span(1))
            continue
        value = value_at(sample, *cell.span())
        may_lack_a_value = _EMPTY_CELL.fullmatch(cell[0]) if place else term("all_classes").is_in(cell[0])
        if place >= _WIDEST or not (value or may_lack_a_value):
            return {}
        if value is None:
            cells[f"{COLUMN}{place} -"] = Formula()
            continue
        cells[f"{COLUMN}{place} {value.unit}"] = value.formula
        if value.whole:
            cells[f"{COLUMN}{place} /"] = value.whole
    return cells if len(cells) > 1 else {}


def cells_before_a_remark(sample: SampleLine) -> dict[str, Formula]:
    """Read a row that ends in a remark. It needs more cells than a bare one, since any list of numbers begins alike."""
    end = end_before_a_remark(sample.original)
    cells = cells_of(sample, end) if end < len(sample.original) else {}
    return cells | {_HAS_A_REMARK: Formula(constant=1)} if width_of(tuple(cells)) >= _FEWEST_BEFORE_A_REMARK else {}


def row_of_a_split(sample: SampleLine) -> tuple[str, dict[str, Formula]] | None:
    """Read a row such as `| Val | 0.66 | 0.82 |`, whose first cell names its split."""
    first = _CELL.search(sample.original)
    if not first or not is_a_split(first[0]):
        return None
    cells = cells_of(sample, len(sample.text), first.end())
    return (split, cells) if cells and (split := split_of(first[0])) else None


def _out_of_brackets(names: list[str]) -> list[str]:
    """Give each name within `Box(P  R  mAP50)` the initial of its group, as in `mAP50(B)`."""
    spelt, initial = [], ""
    for name in names:
        if opening := _OPENS_A_GROUP.fullmatch(name):
            initial, name = opening["initial"], opening["name"]
        spelt.append(f"{name.removesuffix(')')}({initial})" if initial else name)
        initial = "" if name.endswith(")") else initial
    return spelt


def names_of(text: str) -> tuple[str, ...] | None:
    """Read a header: names alone, of which the first is a counter, or which has a loss beside one, or has scores."""
    if re.search(r"=|:(?!0?\.?95\b)|(?<![\w@.:-])\d", text):  # of names, only `mAP@.5:.95` has a colon
        return None
    if text.rstrip().endswith("\\"):  # a pandas frame that wraps, whose rows have an index that the header lacks
        return None
    words = re.findall(r"[^\W\d_]+", text)
    if len(words) <= _WIDEST and {"train", "val"} <= set(map(split_of, words)) and not any(map(is_loss, words)):
        return (_ABOVE_A_HEADER, *filter(split_of, words))
    names = [name.strip() for name in re.split(r"\s*[,|]\s*|\s{2,}|\t", text.strip(" |\t"))]
    names = _out_of_brackets(names if len(names) > 1 else text.split())
    if 2 < len(names) <= _WIDEST and says(names[0], "split_key") and any(map(is_a_result, names[1:])):
        return tuple(names[1:])  # its rows are read without their first cell too
    counters = [_counter_of(name) for name in names]
    has_a_result = (any(counters) and any(map(is_loss, names))) or sum(bool(score_named(each)) for each in names) > 1
    is_header = 1 < len(names) <= _WIDEST and (has_a_result or (counters[0] and not _by_its_initial(names[0])))
    return tuple(names) if is_header else None


def _by_its_initial(name: str) -> str | None:
    return next((counter for words, counter in _INITIALS.items() if term(words).is_in(name)), None)


def _counter_of(name: str) -> str | None:
    return _by_its_initial(name) or counter_named(name.strip("#")) or counter_named(name.strip("#s"))


def spellings(names: tuple[str, ...]) -> list[tuple[str, ...]]:
    """List the ways to cut a header into columns, since one space may stand within a name or between two."""
    return [names, tuple(word for name in names for word in name.split())]


def heads_splits(names: tuple[str, ...]) -> bool:
    """Tell a header such as `Metric  Train  Val`."""
    return names[0] == _ABOVE_A_HEADER and tuple(map(split_of, names[1:])) == ("train", "val")


def width_of(keys: tuple[str, ...]) -> int:
    return len({key.split()[1] for key in keys if key.startswith(COLUMN)})


def _named_cell(name: str, unit: str, values: Array) -> dict[str, Array]:
    counter = _counter_of(name)
    if unit == "-" or (unit == _LIST and not score_named(name)):  # of recalls at several ranks, authors quote the first
        return {}
    if unit == "/":
        return {EPOCHS if counter == EPOCH else f"{counter or '@' + name}/": values}
    if unit in MIB_PER_COUNT and says(name, "memory"):
        return {f"{name}(MiB)": values * MIB_PER_COUNT[unit]}
    return {counter or (f"{name}({unit})" if unit in ("ms", "MiB") else name): values}


def named(rows: LineColumns, headers: list[tuple[tuple[str, ...], LineColumns]]) -> LineColumns | None:
    """Name the cells by the header of their width that stands nearest above them, and keep the rows below it."""
    width = width_of(tuple(rows))
    fitting = [(each, lines) for names, lines in headers for each in spellings(names) if len(each) == width]
    fitting = [each for each in fitting if each[0][0] != _ABOVE_A_HEADER]
    if f"{COLUMN}0 -" in rows:  # a row that sums up classes has no count, though an epoch's row may be as wide
        fitting = [each for each in fitting if not _counter_of(each[0][0])]
    if not fitting:
        return None
    above = [np.append(lines[POSITION], -1)[lines.before(rows[POSITION])] for _, lines in fitting]
    names, header_lines = fitting[np.bincount(np.argmax(above, axis=0)).argmax()]
    heads = (each for each, lines in headers if each[0] == _ABOVE_A_HEADER and header_lines[LINE][0] - 1 in lines[LINE])
    splits = next(heads, ())[1:]
    cells = LineColumns({key: values for key, values in rows.items() if not key.startswith(COLUMN)})
    for key in [key for key in rows if key.startswith(COLUMN)]:
        _, place, unit = key.split(" ")
        name = names[int(place)]
        if 1 < names.count(name) == len(splits):
            name = f"{splits[names[: int(place)].count(name)]} {name}"
        elif names.count(name) > 1:
            name += f" of column {int(place) + 1}"
        elif term("total").regex.fullmatch(name) and any(
            says(each, "detector_loss") or is_loss(each) for each in names
        ):
            name = "total_loss"
        cells |= _named_cell(name, unit, rows[key])
    if _HAS_A_REMARK in cells:  # a table's first row has no count to go on from
        below = cells[LINE] - header_lines[LINE][header_lines.before(cells[POSITION])]
        cells[_HAS_A_REMARK] = np.where(below <= _LINES_BELOW_A_HEADER, 0.0, 1.0)
    return cells.take(cells[POSITION] > header_lines[POSITION][0])


def without_strays(lines: LineColumns) -> LineColumns:
    """Leave out rows with a remark that do not go on with the table's count, as a profiler's below it do not."""
    if _HAS_A_REMARK not in lines:
        return lines
    counts = lines.column(next((key for key in (*COUNTER_KEYS, EPOCH) if key in lines), EPOCH))
    kept: list[int] = []
    for row, has_a_remark in enumerate(lines.pop(_HAS_A_REMARK) == 1):
        if not has_a_remark or (kept and continues(counts[kept[-2:]].tolist(), counts[row])):
            kept.append(row)
    return lines.take(np.array(kept, int))
