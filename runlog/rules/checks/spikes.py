"""Rules about sudden rises of the loss and the gradient norm. One that passes quickly is a note."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runlog.metrics.quantiles import median, quantile, row_medians
from runlog.model.text import sentence
from runlog.model.units import number, plural
from runlog.records.markers import Array
from runlog.rules.defect import Defect, Episodes
from runlog.rules.definition import Context, Skipped, rule
from runlog.rules.detectors.loss_curve import MAD_PER_SIGMA, resolution_of
from runlog.timeline.rows import Rows

_FEWEST_ROWS = 20
_WINDOW_ROWS = 128
_STEEP_WINDOW_ROWS = 32
_STEEP_MARGIN = 1.5  # a short window's spread is itself uncertain
_EARLY_ROWS = 1024
_SCALE_FLOOR = 0.01
_CHUNK_ROWS = 2**14
_MOST_CANDIDATES = 50_000
_BRIDGE_ROWS = 5
_ROUNDING_DIGITS = 2.5  # a smaller rise of the last printed digit is no spike
_LASTING_ROWS = 10
_LASTING_ROWS_AT_THE_END = 3  # of a log that is over
_LASTING_SHARE = 0.01
_UNDONE_SHARE = 0.1
_FREQUENT = 5
_MOST_JUDGED = 100
_SMOOTHING_ROWS, _SMOOTHED_Z, _MOST_SMOOTHED_ROWS = 9, 4, 100_000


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
    return np.unique(rows[(rows >= _FEWEST_ROWS) & (rows < len(levels))])[:_MOST_CANDIDATES] if len(rows) else rows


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


def _find_spikes(values: Array, threshold: float) -> Spikes:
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


class _Thresholds(NamedTuple):
    """How high a spike must be. `z` is in robust standard deviations, and the rest multiply the usual level."""

    z: float
    least: float
    high: float
    large: float


_LOSS, _GRADIENT = _Thresholds(z=6, least=1.2, high=1.25, large=2), _Thresholds(z=10, least=3, high=5, large=5)
_METHOD = (
    "A spike has a robust z-score over {0.z}: its distance above the median of the previous 128 rows (at least 20), "
    "scaled by their median absolute deviation. Positive series are taken as logarithms. The window is shorter while "
    "a series falls steeply, and a noisy series is smoothed as well. Spikes within 5 rows are one episode, which must "
    "reach {0.least} times the usual level, by more than rounding. "
    "It is a note, unless it stays over {0.high} times that level for 10 rows "
    "(3 at the end of a log) and never recovers; {1}or 5 spikes of {0.large} times the level fall in the run's last "
    "fifth, and at most half as many before."
)


class _SpikeEpisodes:
    """One field's episodes. `start` is the level at which a loss began, since a rise counts for what it undoes."""

    def __init__(self, context: Context, rows: Rows, name: str, thresholds: _Thresholds, start: float) -> None:
        self._context, self._rows, self._name, self._thresholds, self._start = context, rows, name, thresholds, start
        self._values, self._found = rows[name], _find_spikes(rows[name], thresholds.z)
        found = self._found
        if not len(found.rows):
            self.is_visible = np.zeros(0, bool)
            return
        begins = np.flatnonzero(np.diff(found.rows, prepend=-np.inf) > 1 + _BRIDGE_ROWS)
        self._of_row = np.searchsorted(begins, np.arange(len(found.rows)), "right") - 1
        self.first, self.last = found.rows[begins], found.rows[np.append(begins, len(found.rows))[1:] - 1]
        self._usual, self._calm = found.usual[begins], found.calm_below[begins]
        self._peak = np.maximum.reduceat(self._values[found.rows], begins)
        last_digit = resolution_of(self._values[:: 1 + rows.size // _EARLY_ROWS])
        rounding = _ROUNDING_DIGITS * last_digit if last_digit < 0.1 else 0
        self.is_visible = self._peak >= self._usual + np.maximum((thresholds.least - 1) * np.abs(self._usual), rounding)

    def _level_at(self, factor: float) -> Array:
        rise = np.maximum((factor - 1) * np.abs(self._usual), _UNDONE_SHARE * (self._start - self._usual))
        return np.asarray(self._usual + rise)

    def recovery(self, index: int) -> int | None:
        """Find the first calm row after an episode."""
        after = int(self.last[index]) + 1
        for reach in (64, len(self._values)):
            if (is_calm := self._values[after : after + reach] <= self._calm[index]).any():
                return after + int(is_calm.argmax())
        return None

    def lasting(self) -> Array:
        if not self.is_visible.any():
            return self.is_visible
        size, high = len(self._values), self._level_at(self._thresholds.high)
        is_lasting = np.zeros(len(self.first), bool)
        ahead = np.minimum(self.first[:, None] + np.arange(2 * _LASTING_ROWS - 1), size - 1)
        is_large = self._peak >= self._level_at(self._thresholds.large)
        is_patient = self._context.is_live or is_large.sum() > 3  # those before came back, and so may the last
        fewest = _LASTING_ROWS if is_patient else _LASTING_ROWS_AT_THE_END
        stays = (row_medians(self._values[ahead]) > high) & (size - self.first >= fewest)
        latest = median(self._values[-fewest:])
        for index in np.flatnonzero(stays)[-_MOST_JUDGED:].tolist():
            if (row := self.recovery(index)) is None or (self._name == "grad_norm" and latest > high[index]):
                is_lasting[index] = latest > high[index]
            elif self._name == "train_loss" and is_large[index]:
                is_lasting[index] = row - self.first[index] >= max(_LASTING_ROWS, _LASTING_SHARE * size)
        return is_lasting

    def frequent(self) -> Array:
        is_large = self._peak >= self._level_at(self._thresholds.large)
        is_late = is_large & (self.first >= 0.8 * len(self._values))
        return np.asarray(is_late & (is_late.sum() >= max(_FREQUENT, 2 * (is_large & ~is_late).sum())))

    def defects(self, what: str, is_lasting: Array, is_frequent: Array) -> Iterator[Defect]:
        run, is_grave = self._context.run, (is_lasting | is_frequent) & self._context.is_whole
        if not len(told := np.flatnonzero(is_grave if is_grave.any() else self.is_visible)):
            return
        hits = np.zeros(self._rows.size, bool)
        hits[self._found.rows[np.isin(self._of_row, told)]] = True
        episodes = Episodes(run, self._rows, hits, self._name, bridge=_BRIDGE_ROWS)

        def episode_at(row: int) -> int:
            return int(np.searchsorted(self.first, row, "right")) - 1

        def say(index: int) -> str:
            place, own = episodes[index], episode_at(episodes.first[index])
            levels = f"from {number(self._usual[own], 3)} to {number(place.value, 3)}"
            row = self.recovery(own)
            outcome = "has not recovered" if row is None else f"recovered by {self._rows['step'][row]}"
            return f"{what} spiked {levels} at {run.step_unit} {place.step} and {outcome}"

        episodes.value_at = lambda row: float(self._peak[episode_at(row)])
        endings = []
        if is_frequent.any():
            endings.append(f"{is_frequent.sum()} large ones in the last fifth of the run")
        if len(episodes) > 1 and self.recovery(told[-1]) is None:
            endings.append(f"the last, at {run.step_unit} {episodes[-1].step}, has not recovered")
        if lesser := int(self.is_visible.sum()) - len(told):
            endings.append(f"{plural(lesser, 'lesser spike')} besides")
        headline = sentence(say(0)) if self._name == "train_loss" else None
        yield replace(episodes.defect(say), is_mild=not is_grave.any(), ending="; ".join(endings), headline=headline)


def _find_episodes(
    context: Context, rows: Rows, name: str, thresholds: _Thresholds, start: float, has_shifted: bool
) -> tuple[_SpikeEpisodes, Array]:
    """Find the spikes, and which of them last. A noisy series is smoothed, as it can rise with no row standing out."""
    found = _SpikeEpisodes(context, rows, name, thresholds, start)
    is_lasting = found.lasting()
    if has_shifted and not is_lasting.any() and rows.size <= _MOST_SMOOTHED_ROWS:
        calm, padded = rows.take(slice(None)), np.pad(rows[name], _SMOOTHING_ROWS // 2, "reflect")
        calm[name] = row_medians(sliding_window_view(padded, _SMOOTHING_ROWS))
        larger = thresholds._replace(z=_SMOOTHED_Z, least=thresholds.large, high=max(thresholds.high, 1.5))
        smoothed = _SpikeEpisodes(context, calm, name, larger, start)
        # More than two rises are the rhythm of unshuffled data, and the last rows are smoothed with too few.
        if (stays := smoothed.lasting() & smoothed.is_visible).any():
            stays &= smoothed.first < rows.size - 2 * _LASTING_ROWS
        if stays.any() and max(smoothed.is_visible.sum(), found.is_visible.sum()) <= 2:
            first = smoothed.first[stays.argmax()]
            before, during = rows[name][max(0, first - 128) : first], rows[name][first : first + _LASTING_ROWS]
            if median(during) > quantile(before, 0.9):  # or else it is only a run of the usual hard batches
                return smoothed, stays
    return found, is_lasting


def _check_length(rows: Rows, name: str) -> None:
    if rows.size <= _FEWEST_ROWS:
        raise Skipped(f"needs {name} on more than {_FEWEST_ROWS} steps")


@rule(
    "loss-spike",
    finds="A training loss far above its recent past. One that soon recovers is a note.",
    why="One that recovers is usually a bad batch. Many, or one that does not, often come before divergence.",
    hint="If it did not recover, resume from before it and skip those batches, or lower the learning rate.",
    method=_METHOD.format(_LOSS, "or it also reaches 2 times the level and lasts 1% of the run; ")
    + " A rise that loses under a tenth of the improvement so far stays a note, and so does one at a learning-rate "
    "restart. Policy and adversarial losses are not judged.",
    false_alarms="A planned change of data or objective; several stages or folds in one log.",
)
def loss_spike(context: Context) -> Iterator[Defect]:
    context.needs("train_loss")
    loss = context.loss
    _check_length(loss.rows, "train_loss")
    if not loss.should_fall:
        raise Skipped(f"the level of a {loss.kind} loss says nothing")
    has_shifted = (loss.levels > 1.5 * np.minimum.accumulate(loss.levels)).any()
    found, is_lasting = _find_episodes(context, loss.rows, "train_loss", _LOSS, loss.start, bool(has_shifted))
    if found.is_visible.any():
        for index in np.flatnonzero(is_lasting):
            is_lasting[index] = not (loss.is_restarted_at(found.first[index]) and loss.levels[-1] < loss.start)
        yield from found.defects("loss", is_lasting, found.frequent())


@rule(
    "grad-spike",
    finds="A gradient norm far above its recent past. One that recovers is a note.",
    why="Clipping absorbs a rare one. Frequent ones are an early sign of instability.",
    hint="Check that gradients are clipped, and look at the batches at these steps.",
    method=_METHOD.format(_GRADIENT, ""),
    false_alarms="Layers that are unfrozen in mid-run.",
)
def grad_spike(context: Context) -> Iterator[Defect]:
    context.needs("grad_norm")
    norms = context.run.surviving["grad_norm"]
    rows = context.run.surviving.where(np.isfinite(norms) & (norms != 0))
    _check_length(rows, "grad_norm")
    norms = rows["grad_norm"]
    has_shifted = median(norms[-_LASTING_ROWS:]) > _GRADIENT.high * quantile(norms[:: 1 + rows.size // 1000], 0.25)
    found, is_lasting = _find_episodes(context, rows, "grad_norm", _GRADIENT, -np.inf, has_shifted)
    if found.is_visible.any():
        yield from found.defects("gradient norm", is_lasting, found.frequent())
