"""Writing the HTML tables of Hugging Face, fastai and pandas as a trainer would print them."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import pairwise

from runlog.readers.console import tables
from runlog.readers.console.counters import EPOCH, counter_named
from runlog.readers.notebook import Piece
from runlog.records import clocks
from runlog.records.closing_summary import EPOCH_ERROR
from runlog.records.keys import MEAN_TIME_KEY, is_loss

_MOST_COLUMNS = 22  # a printed table's limit, less the two that the bar may add
_RATE_SHARE_ERROR, _RATE_ERROR = 0.03, 0.006  # from whole seconds, and from two decimals
_STEPS_AHEAD = 1  # while it trains, the bar shows the step that is under way
_VALUE = re.compile(r"[-+]?(\d[\d.:]*(e[-+]?\d+)?%?|nan|inf)", re.IGNORECASE)
# Hugging Face's, as in `[ 120/500 01:02 < 03:17, 1.92 it/s, Epoch 0.72/3]`. An evaluation's names no epoch.
_PROGRESS = re.compile(
    r"\[ *(?P<step>\d+)/(?P<steps>\d+) (?P<elapsed>[\d:]*)(?: ?< ?[\d:]+, (?P<rate>\d+\.\d+) it/s)?"
    r"[^\]]*Epoch (?P<epoch>\d+(?:\.\d+)?)/(?P<epochs>\d+)\]"
)


def _steps_an_epoch(progress: re.Match[str], epochs: list[str]) -> int | None:
    """Work out an epoch's length, if each epoch has a row and no limit on the steps cuts the last one short."""
    length, rest = divmod(int(progress["steps"]), max(1, int(progress["epochs"])))
    first = int(epochs[0]) if epochs[0].isdigit() else 0
    if rest or not length or not first or epochs != [str(first + each) for each in range(len(epochs))]:
        return None
    step = int(progress["step"])
    agrees = abs(step - length * float(progress["epoch"])) <= _STEPS_AHEAD + EPOCH_ERROR * length
    return length if agrees and length * int(epochs[-1]) <= step else None


def _mean_ms(progress: re.Match[str], counts_epochs: bool, counts: list[str]) -> float | None:
    """Work out the mean time of a step or an epoch. After a resume, the table begins late and the time is too short."""
    first, second = (float(each) if each.isdigit() else math.nan for each in (*counts, "", "")[:2])
    is_from_the_start = first <= 1 or first == second - first
    elapsed_s, done = clocks.duration_s(progress["elapsed"]), float(progress["epoch" if counts_epochs else "step"])
    if not (elapsed_s and done and is_from_the_start):
        return None
    rate = int(progress["step"]) / elapsed_s
    agrees = math.isclose(rate, float(progress["rate"] or rate), rel_tol=_RATE_SHARE_ERROR, abs_tol=_RATE_ERROR)
    return 1000 * elapsed_s / done if agrees else None


@dataclass
class _Row:
    line: int
    cells: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)


def _as_a_bar(progress: re.Match[str]) -> str:
    """Write the bar as tqdm would, for a training that has logged no loss yet."""
    step, steps = int(progress["step"]), int(progress["steps"])
    mean_ms = _mean_ms(progress, False, ["1"]) if progress["rate"] else None
    rate = f"{mean_ms / 1000:.4f}s/it" if mean_ms else "?it/s"
    elapsed = progress["elapsed"].strip(":") or "00:00"  # a lone colon until the second step is done
    return f"Training: {100 * step // max(1, steps)}%|#| {step}/{steps} [{elapsed}<?, {rate}]\n"


def _add_progress(progress: re.Match[str], names: list[str], rows: list[_Row]) -> None:
    """Add what the bar above a Trainer's table tells: the steps of its epochs, the totals, and the mean time."""
    counts = [row.cells[0] for row in rows]
    counts_epochs = counter_named(names[0]) == EPOCH
    for row in rows:
        row.cells[0] += "/" + progress["epochs" if counts_epochs else "steps"]
    if counts_epochs and (length := _steps_an_epoch(progress, counts)):
        names.insert(0, "Step")
        for number, row in enumerate(rows, int(counts[0])):
            row.cells.insert(0, f"{number * length}/{progress['steps']}")
        counts_epochs = False
    last = rows[-1].cells[0].partition("/")[0]
    ahead = 0 if progress["step"] == progress["steps"] else _STEPS_AHEAD
    if not counts_epochs and last.isdigit() and int(progress["step"]) > int(last) + ahead:
        cells = (progress["epoch"] if counter_named(name) == EPOCH else "-" for name in names[1:])
        rows.append(_Row(rows[-1].line, [f"{progress['step']}/{progress['steps']}", *cells]))
    if mean_ms := _mean_ms(progress, counts_epochs, counts):
        names.append(MEAN_TIME_KEY)
        for row in rows:
            row.cells.append(f"{mean_ms:.3f}")


@dataclass
class HtmlTable:
    caption: str  # the text above it
    rows: list[_Row] = field(default_factory=list)

    @property
    def body(self) -> list[_Row]:
        return [row for row in self.rows if "td" in row.tags]

    @property
    def is_data_frame(self) -> bool:
        """Tell pandas' table from a trainer's, by the index that heads each row."""
        return any(row.tags[0] == "th" for row in self.body)

    @property
    def is_a_trainers(self) -> bool:
        return _PROGRESS.search(self.caption) is not None

    def _names(self) -> list[str]:
        """Name the columns. pandas puts the name of its index on a row of its own."""
        heads = [row.cells for row in self.rows if "td" not in row.tags]
        names = (" ".join(filter(None, parts)) for parts in zip(*heads))
        return [re.sub(r"[:=|,]\s*|[^\w@.-](?=\d)", "_", name) for name in names]

    def _has_gaps(self) -> bool:
        """Tell whether NaN is pandas' mark for an empty cell, as it is where numbers follow it in a column."""
        columns = zip(*(row.cells for row in self.body))
        pairs = (pair for column in columns for pair in pairwise(column))
        return self.is_data_frame and any(above == "NaN" and below[-1:].isdigit() for above, below in pairs)

    def _figures(self, places: list[int], width: int) -> list[_Row]:
        """Give these columns of each row that has the header's width. A cell without a number is a dash."""
        empty = "NaN" if self._has_gaps() else ""

        def figure(cell: str) -> str:
            return cell if _VALUE.fullmatch(cell) and cell != empty else "-"

        whole = (row for row in self.body if len(row.cells) == width)
        return [_Row(row.line, [figure(row.cells[at]) for at in places]) for row in whole]

    def printed(self) -> Iterator[Piece]:
        """Yield the header and the rows, if this is a table of losses by step or epoch."""
        header = self._names()
        places = [at for at, name in enumerate(header) if name and not name[0].isdigit()]
        places = sorted(places, key=lambda at: counter_named(header[at]) is None)[:_MOST_COLUMNS]
        names = [header[at] for at in places]
        if not tables.names_of(" | ".join(names)) or not any(map(is_loss, names)):
            return
        rows = self._figures(places, len(header))
        if progress := _PROGRESS.search(self.caption):
            shows_no_step = not rows or (len(rows) == 1 and rows[0].cells[1] == "-")  # a lone row without a loss
            if shows_no_step and int(progress["step"]) <= int(progress["steps"]):  # a resume may have none left
                yield self.rows[0].line, _as_a_bar(progress)
            if not rows:
                return
            _add_progress(progress, names, rows)
        yield self.rows[0].line, " | ".join(names) + "\n"
        yield from ((row.line, " | ".join(row.cells) + "\n") for row in rows)


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.tables: list[HtmlTable] = []
        self.line = 0
        self._outside, self._row, self._is_in_cell = "", _Row(0), False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "table":
            self.tables.append(HtmlTable(self._outside))
            self._outside = ""
        elif tag == "tr":
            self._row = _Row(self.line)
        elif tag in ("td", "th"):
            self._row.cells.append("")
            self._row.tags.append(tag)
            self._is_in_cell = True

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th", "tr"):
            self._is_in_cell = False
        if tag == "tr" and self.tables and self._row.cells:
            self._row.cells = [" ".join(cell.split()) for cell in self._row.cells]
            self.tables[-1].rows.append(self._row)
            self._row = _Row(self.line)

    def handle_data(self, data: str) -> None:
        if self._is_in_cell and self._row.cells:
            self._row.cells[-1] += data
        else:
            self._outside += data.strip()


def tables_in(html: list[Piece]) -> list[HtmlTable]:
    if not any("<table" in text for _, text in html):
        return []
    parser = _Parser()
    for parser.line, text in html:
        parser.feed(text.replace("<![", "&lt;!["))  # older parsers raise on a marked section that they do not know
    return parser.tables
