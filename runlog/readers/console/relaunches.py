"""Where a job was started again in the same file. Few jobs say so, but each prints its opening lines anew."""

import re

import numpy as np

from runlog.readers.console.counters import EPOCH, STEP
from runlog.readers.console.line_columns import LINE, LineColumns
from runlog.readers.streams.pieces import Pieces
from runlog.records.keys import IS_STEP_KEY, STARTS_KEY
from runlog.records.markers import Array, Indices
from runlog.records.vocabulary import term

_FEWEST_OPENING_LINES, _MOST_OPENING_LINES = 3, 6
_LINES_TRIED = 30
_MOST_STARTS = 500
_FEWEST_STEPS_ABOVE = 2  # a slow rank may print its opening lines after another's first step
_SETTINGS_BYTES = 200  # a line this long is a job's settings, and is evidence enough alone
_ROUTINE_SHARE = 0.8
_WORDS = re.compile(r"[^\W\d_]{3}.*[^\W\d_]{3}")
# Libraries warn whenever they are called, and a bar, a table, an array or a measured value may be printed at any time.
_MAY_COME_ANY_TIME = re.compile(
    r"^\s|^[^0]{0,60}0+\.0{8,}$|warn|%\||\|\s*$|^\W*(?:tensor|array)\(|grad_fn=", re.IGNORECASE
)


def _may_open_a_job(layout: bytes) -> bool:
    text = layout.decode(errors="replace")
    is_of_a_loop = len(layout) < _SETTINGS_BYTES and (term("counter").is_in(text) or term("loss").is_in(text))
    return bool(_WORDS.search(text)) and not is_of_a_loop and not _MAY_COME_ANY_TIME.search(text)


def _next_of(among: Indices, lines: Indices) -> Array:
    """Give the first of these line numbers that follows each line, or infinity."""
    return np.append(among, np.inf)[np.searchsorted(among, lines, "right")]


def _epochs_begun(steps: LineColumns) -> int:
    """Count the later epochs. Where the log names none, each pass of the step counter may be one."""
    epochs = steps.column(EPOCH)
    if np.isfinite(epochs).any():
        return int(np.count_nonzero(np.diff(np.floor(epochs[np.isfinite(epochs)])) > 0))
    counts = steps.column(STEP)
    return int(np.count_nonzero((np.diff(counts) < 0) & (counts[1:] <= counts[0])))


def _are_routine(places: Indices, epochs_begun: int) -> bool:
    """Tell lines that come at even distances, or once an epoch, as those of a data loader's workers do."""
    gaps = np.diff(places, prepend=0)
    is_even = len(gaps) > 2 and np.mean(np.abs(gaps - np.median(gaps)) <= 1) > _ROUTINE_SHARE
    return bool(is_even or len(places) >= _ROUTINE_SHARE * epochs_begun > 0)


class Openings:
    """A log's first lines, and every line that has the layout of one of them."""

    def __init__(self) -> None:
        self._lines: dict[bytes, list[int]] = {}
        self._pieces_tried = 0

    def take(self, pieces: Pieces) -> None:
        for layout in pieces.first_layouts(_LINES_TRIED - self._pieces_tried):
            self._pieces_tried += 1
            if len(self._lines) < _MOST_OPENING_LINES and _may_open_a_job(layout):
                self._lines.setdefault(layout, [])
        for layout, lines in self._lines.items():
            lines += pieces.lines_with(layout, _MOST_STARTS - len(lines))

    def _places(self, step_lines: Indices, result_lines: Indices) -> Indices:
        """Find the steps above which most of the opening lines stand again."""
        opening = {
            layout: np.array(lines)
            for layout, lines in self._lines.items()
            if 0 < len(lines) < _MOST_STARTS and lines[0] < step_lines[0]
        }
        if len(opening) < _FEWEST_OPENING_LINES and max(map(len, opening), default=0) < _SETTINGS_BYTES:
            return np.empty(0, int)
        votes = np.zeros(len(step_lines) + 1)
        for lines in opening.values():
            # So few lines may be only those of loading data, which an evaluation prints too.
            if len(opening) < _MOST_OPENING_LINES:
                lines = lines[_next_of(step_lines, lines) < _next_of(result_lines, lines)]
            votes[np.searchsorted(step_lines, lines, "right")] += 1
        places = np.flatnonzero(2 * votes[:-1] > len(opening))
        return places[places >= _FEWEST_STEPS_ABOVE]

    def count_starts(self, rows: LineColumns) -> None:
        """Give each row the number of times that the job was started again above it, if it ever was."""
        is_step = rows.column(IS_STEP_KEY) != 0
        step_lines = np.sort(rows[LINE][is_step])
        if not len(step_lines) or not len(places := self._places(step_lines, np.sort(rows[LINE][~is_step]))):
            return
        if not _are_routine(places, _epochs_begun(rows.take(is_step))):
            starts = np.searchsorted(step_lines[places], rows[LINE], "right").astype(float)
            # A record that came late has a later line than the steps around its own.
            starts[is_step] = np.minimum.accumulate(starts[is_step][::-1])[::-1]
            rows[STARTS_KEY] = starts
