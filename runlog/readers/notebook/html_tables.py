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
from runlog.records.keys import MEAN_TIME_KEY, is_loss

_MOST_COLUMNS = 24
_RATE_SHARE_ERROR, _RATE_ERROR = 0.03, 0.006  # from whole seconds, and from two decimals
_VALUE = re.compile(r"[-+]?(\d[\d.:]*(e[-+]?\d+)?%?|nan|inf)", re.IGNORECASE)
# Hugging Face's, as in `[ 120/500 01:02 < 03:17, 1.92 it/s, Epoch 0.72/3]`. An evaluation's names no epoch.
_PROGRESS = re.compile(
    r"\[ *(?P<step>\d+)/(?P<steps>\d+) (?P<elapsed>[\d:]*)(?: ?< ?[\d:]+, (?P<rate>\d+\.\d+) it/s)?"
    r"[^\]]*Epoch (?P<epoch>\d+(?:\.\d+)?)/(?P<epochs>\d+)\]"
)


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
        return bool(self.body and _PROGRESS.search(self.caption))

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

    def printed(self) -> Iterator[Piece]:
        """Yield the header and the rows, if this is a table of losses by step or epoch."""
        names = self._names()
        places = [at for at, name in enumerate(names) if name and not name[0].isdigit()]
        places = sorted(places, key=lambda at: counter_named(names[at]) is None)[:_MOST_COLUMNS]
        header = " | ".join(names[at] for at in places)
        if not tables.names_of(header) or not any(map(is_loss, names)):
            return
        progress, empty = _PROGRESS.search(self.caption), "NaN" if self._has_gaps() else ""
        counts_epochs = counter_named(names[places[0]]) == EPOCH
        rows = [row for row in self.body if len(row.cells) == len(names)]
        counts = [row.cells[places[0]] for row in rows]
        mean_ms = _mean_ms(progress, counts_epochs, counts) if progress and len(places) < _MOST_COLUMNS else None
        yield self.rows[0].line, f"{header} | {MEAN_TIME_KEY}\n" if mean_ms else f"{header}\n"
        for row in rows:
            cells = [
                row.cells[at] if _VALUE.fullmatch(row.cells[at]) and row.cells[at] != empty else "-" for at in places
            ]
            if progress:
                cells[0] += "/" + progress["epochs" if counts_epochs else "steps"]
            if mean_ms:
                cells.append(f"{mean_ms:.3f}")
            yield row.line, " | ".join(cells) + "\n"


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
