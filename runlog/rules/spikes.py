"""Finding values far above their recent past."""

from dataclasses import dataclass

import numpy as np

from runlog.metrics.quantiles import row_medians
from runlog.readers.markers import Array

WINDOW_ROWS = 128
FEWEST_ROWS = 20
_SCALE_FLOOR = 0.01
_MAD_PER_SIGMA = 0.6745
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
    spread = row_medians(np.abs(windows - centre[:, None])) / _MAD_PER_SIGMA
    return centre, np.maximum(spread, _SCALE_FLOOR if is_log else _SCALE_FLOOR * np.abs(centre) + 1e-12)


def _candidates(values: Array, threshold: float, is_log: bool) -> Array:
    """A cheap first pass: each block against the block before it, and the first against itself."""
    width = min(WINDOW_ROWS, len(values))
    blocks = values[: len(values) // width * width].reshape(-1, width)
    centre, scale = _centre_and_scale(blocks, is_log)
    limits = centre + 0.6 * threshold * scale
    # While the loss still falls steeply, the first block's own spread would hide anything.
    early = values[:width]
    jumps = np.flatnonzero(
        early[FEWEST_ROWS:] - early[FEWEST_ROWS - 2 : -2] > (0.5 * threshold * _SCALE_FLOOR if is_log else 0)
    )
    near_jumps = np.unique(np.minimum((jumps + FEWEST_ROWS)[:, None] + np.arange(3), width - 1))
    later = np.flatnonzero(values[width:] > np.repeat(limits, width)[: len(values) - width]) + width
    return np.concatenate((near_jumps, later))[:_MOST_CANDIDATES]


def find(values: Array, threshold: float) -> Spikes:
    """Rows over `threshold` robust standard deviations above the median of the 128 before. `values` are finite.

    Positive series are judged by their logarithm, in which noise is about the same at any level.
    """
    is_log = bool(values.min() > 0)
    levels = np.log(values, dtype=np.float32) if is_log else values
    rows = _candidates(levels, threshold, is_log)
    centre, scale = np.empty(len(rows)), np.empty(len(rows))
    for start in range(0, len(rows), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        # A row with a shorter past sees that past stretched over the window.
        past = np.minimum(rows[part], WINDOW_ROWS)[:, None]
        centre[part], scale[part] = _centre_and_scale(
            levels[rows[part, None] - past + np.arange(WINDOW_ROWS) * past // WINDOW_ROWS], is_log
        )
    is_spike = levels[rows] > centre + threshold * scale
    usual, calm_below = centre[is_spike], (centre + 3 * scale)[is_spike]
    return Spikes(rows[is_spike], *((np.exp(usual), np.exp(calm_below)) if is_log else (usual, calm_below)))
