"""Finding values far above their recent past."""

from dataclasses import dataclass

import numpy as np

from runlog.metrics.quantiles import median, row_medians
from runlog.records.markers import Array
from runlog.rules.detectors.loss_curve import MAD_PER_SIGMA

FEWEST_ROWS = 20
_WINDOW_ROWS = 128
_STEEP_WINDOW_ROWS = 32
_STEEP_MARGIN = 1.5  # a short window's spread is itself uncertain
_EARLY_ROWS = 1024
_SCALE_FLOOR = 0.01
_CHUNK_ROWS = 2**14
_MOST_CANDIDATES = 50_000


@dataclass(frozen=True)
class Spikes:
    """For each row that is a spike: its index, the median before it, and the level under which it is over."""

    rows: Array
    usual: Array
    calm_below: Array


def _centre_and_scale(windows: Array, is_log: bool) -> tuple[Array, Array]:
    centre = row_medians(windows)
    spread = row_medians(np.abs(windows - centre[:, None])) / MAD_PER_SIGMA
    return centre, np.maximum(spread, _SCALE_FLOOR if is_log else _SCALE_FLOOR * np.abs(centre) + 1e-12)


def _candidates(levels: Array, threshold: float, is_log: bool) -> Array:
    """Find cheaply the rows that are high for the block before theirs, and early rows that jump."""
    changes = np.diff(levels[:_EARLY_ROWS])
    noise = max(median(np.abs(changes)), _SCALE_FLOOR if is_log else 0)
    jumps = np.flatnonzero(changes[1:] + changes[:-1] > 0.6 * threshold * noise) + 2
    rows = (jumps[:, None] + np.arange(3)).ravel()
    if len(levels) > _WINDOW_ROWS:
        blocks = levels[: len(levels) // _WINDOW_ROWS * _WINDOW_ROWS].reshape(-1, _WINDOW_ROWS)
        centre, scale = _centre_and_scale(blocks, is_log)
        limits = np.repeat(centre + 0.6 * threshold * scale, _WINDOW_ROWS)[: len(levels) - _WINDOW_ROWS]
        rows = np.concatenate((rows, np.flatnonzero(levels[_WINDOW_ROWS:] > limits) + _WINDOW_ROWS))
    return np.unique(rows[(rows >= FEWEST_ROWS) & (rows < len(levels))])[:_MOST_CANDIDATES] if len(rows) else rows


def _past(levels: Array, rows: Array, width: int) -> Array:
    """Gather the `width` levels before each row. A shorter past is stretched over the window."""
    length = np.minimum(rows, width)[:, None]
    return np.asarray(levels[rows[:, None] - length + np.arange(width) * length // width])


def _about_the_slope(windows: Array, is_log: bool) -> tuple[Array, Array]:
    """Measure the level of each window's later half, and the spread about the line through both halves."""
    half = windows.shape[1] // 2
    earlier, later = row_medians(windows[:, :half]), row_medians(windows[:, half:])
    line = ((later - earlier) / half)[:, None] * np.arange(2 * half)
    return later, _centre_and_scale(windows - line, is_log)[1]


def find(values: Array, threshold: float) -> Spikes:
    """Find the rows over `threshold` robust standard deviations above the median of the rows before.

    `values` are finite. Positive ones are judged by their logarithm, in which noise is about the same at any level.
    """
    is_log = bool(values.min() > 0)
    levels = np.log(values, dtype=np.float32) if is_log else values
    rows = _candidates(levels, threshold, is_log)
    centre, scale = np.empty(len(rows)), np.empty(len(rows))
    for start in range(0, len(rows), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        centre[part], scale[part] = _centre_and_scale(_past(levels, rows[part], _WINDOW_ROWS), is_log)
        near_centre, near_scale = _about_the_slope(_past(levels, rows[part], _STEEP_WINDOW_ROWS), is_log)
        # While a series falls steeply, the long window's spread is the fall itself, and would hide anything.
        is_steep = (centre[part] - near_centre > near_scale) & (_STEEP_MARGIN * near_scale < scale[part])
        centre[part][is_steep], scale[part][is_steep] = near_centre[is_steep], _STEEP_MARGIN * near_scale[is_steep]
    is_spike = levels[rows] > centre + threshold * scale
    usual, calm_below = centre[is_spike], (centre + 3 * scale)[is_spike]
    if is_log:
        usual, calm_below = np.exp(usual), np.exp(calm_below)
    return Spikes(rows[is_spike], usual, calm_below)
