"""Where a job was started again in the same file. Few jobs say so, but each prints its opening lines anew."""

import re

import numpy as np

from runlog.readers.console.counters import EPOCH
from runlog.readers.console.line_columns import LINE, LineColumns
from runlog.readers.streams.pieces import Pieces
from runlog.records.keys import IS_STEP_KEY, STARTS_KEY
from runlog.records.markers import Indices
from runlog.records.vocabulary import term

_OPENING_LINES, _LINES_TRIED = 4, 30
_MOST_STARTS = 500
_SETTINGS_BYTES = 200  # a line this long is a job's settings, and is evidence enough alone
_MOST = 0.8
_WORDS = re.compile(r"[^\W\d_]{3}.*[^\W\d_]{3}")
# Libraries warn whenever they are called, and a bar may be drawn at any time.
_MAY_COME_ANY_TIME = re.compile(r"^\s|warn|%\|", re.IGNORECASE)


def _may_open_a_job(layout: bytes) -> bool:
    text = layout.decode(errors="replace")
    is_of_a_loop = len(layout) < _SETTINGS_BYTES and (term("counter").is_in(text) or term("loss").is_in(text))
    return bool(_WORDS.search(text)) and not is_of_a_loop and not _MAY_COME_ANY_TIME.search(text)


def _are_routine(places: Indices, epochs_begun: int) -> bool:
    """Tell lines that come at even distances, or once an epoch, as those of a data loader's workers do."""
    gaps = np.diff(places, prepend=0)
    is_even = len(gaps) > 2 and np.mean(np.abs(gaps - np.median(gaps)) <= 1) > _MOST
    return bool(is_even or len(places) >= _MOST * epochs_begun > 0)


class Openings:
    """A log's first lines, and every line that has the layout of one of them."""

    def __init__(self) -> None:
        self._lines: dict[bytes, list[int]] = {}
        self._pieces_tried = 0

    def take(self, pieces: Pieces) -> None:
        for layout in pieces.first_layouts(_LINES_TRIED - self._pieces_tried):
            self._pieces_tried += 1
            if len(self._lines) < _OPENING_LINES and _may_open_a_job(layout):
                self._lines.setdefault(layout, [])
        for layout, lines in self._lines.items():
            lines += pieces.lines_with(layout, _MOST_STARTS - len(lines))

    def _places(self, step_lines: Indices) -> Indices:
        """Find the steps above which most of the opening lines stand again."""
        opening = {
            layout: np.unique(np.searchsorted(step_lines, lines, "right"))
            for layout, lines in self._lines.items()
            if 0 < len(lines) < _MOST_STARTS and lines[0] < step_lines[0]
        }
        fewest = 1 if len(opening) == 1 and len(next(iter(opening))) >= _SETTINGS_BYTES else 2
        votes = np.bincount(np.concatenate([[0], *opening.values()]))[: len(step_lines)]
        return np.flatnonzero(votes[1:] >= fewest) + 1

    def count_starts(self, rows: LineColumns) -> None:
        """Give each row the number of times that the job was started again above it, if it ever was."""
        step_lines = np.sort(rows[LINE][rows.column(IS_STEP_KEY) != 0])
        if not len(step_lines) or not len(places := self._places(step_lines)):
            return
        epochs = rows.column(EPOCH)
        if not _are_routine(places, int(np.count_nonzero(np.diff(np.floor(epochs[np.isfinite(epochs)])) > 0))):
            rows[STARTS_KEY] = np.searchsorted(step_lines[places], rows[LINE], "right").astype(float)
