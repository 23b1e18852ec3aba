"""A chart as plain data, which the terminal, saved files and the live screen all draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from runlog.analysis.reports import Histogram
from runlog.records.markers import Floats, Indices

_BLOCK = 32


@dataclass(frozen=True, eq=False)
class Series:
    """One line. `x` is finite, and a `y` that is not finite is a gap. All the arrays have one length."""

    name: str
    x: Floats
    y: Floats
    raw: Floats | None = None  # `y` before smoothing, to draw faintly
    low: Floats | None = None  # a band
    high: Floats | None = None
    is_dotted: bool = False  # as a line it would hide the one before it

    @property
    def layers(self) -> dict[str, Floats]:
        layers = {"y": self.y, "raw": self.raw, "low": self.low, "high": self.high}
        return {name: values for name, values in layers.items() if values is not None}

    def take(self, index: Indices | slice) -> "Series":
        raw, low, high = (None if each is None else each[index] for each in (self.raw, self.low, self.high))
        return replace(self, x=self.x[index], y=self.y[index], raw=raw, low=low, high=high)

    def smoothed(self, weight: float) -> "Series":
        return replace(self, y=moving_average(self.y, weight), raw=self.y) if weight else self

    def thinned(self, buckets: int) -> "Series":
        """Keep each bucket's extremes, so that one spike in a million points still shows, and its first gap."""
        if len(self.x) <= 2 * buckets:
            return self
        width = -(-len(self.x) // buckets)
        whole = len(self.x) // width * width
        kept = [np.array([0, len(self.x) - 1])]
        for values in self.layers.values():
            kept += _extremes(values[:whole].reshape(-1, width), 0)
            if whole < len(values):
                kept += _extremes(values[None, whole:], whole)
        return self.take(np.unique(np.concatenate(kept)))

    def between(self, low: float, high: float) -> "Series":
        inside = np.flatnonzero((low <= self.x) & (self.x <= high))
        is_one_stretch = len(inside) and inside[-1] - inside[0] == len(inside) - 1
        return self.take(slice(inside[0], inside[-1] + 1) if is_one_stretch else inside)


@dataclass(frozen=True)
class Mark:
    """A place on the x axis where something began. `severity` is a finding's."""

    x: float
    severity: str
    label: str


@dataclass(frozen=True, eq=False)
class Chart:
    """Lines over one x axis, or a histogram. `render.plots.WRITERS` lists the units."""

    title: str
    series: Sequence[Series] = ()
    y_unit: str = "number"
    x_label: str = "step"
    x_unit: str = "number"
    log_y: bool = False  # values of 0 or less are then gaps
    y_range: tuple[float | None, float | None] = (None, None)  # what lies beyond is drawn at the edge
    x_range: tuple[float | None, float | None] = (None, None)
    marks: Sequence[Mark] = ()
    budget: float | None = None  # a level of y, or of x in a histogram
    shows_zero: bool = False
    histogram: Histogram | None = None

    def smoothed(self, weight: float) -> "Chart":
        return replace(self, series=[each.smoothed(weight) for each in self.series])

    def thinned(self, buckets: int) -> "Chart":
        return replace(self, series=[each.thinned(buckets) for each in self.series])

    def zoomed(self, low: float, high: float) -> "Chart":
        series = [each.between(low, high) for each in self.series]
        marks = [each for each in self.marks if low <= each.x <= high]
        return replace(self, series=series, marks=marks, x_range=(low, high))


def _extremes(buckets: Floats, offset: int) -> list[Indices]:
    """Find each row's least and greatest finite value, and its first that is not finite."""
    starts = offset + np.arange(len(buckets)) * buckets.shape[1]
    is_finite = np.isfinite(buckets)
    if is_finite.all():
        return [starts + buckets.argmin(axis=1), starts + buckets.argmax(axis=1)]
    least, greatest = np.where(is_finite, buckets, math.inf), np.where(is_finite, buckets, -math.inf)
    return [starts + least.argmin(axis=1), starts + greatest.argmax(axis=1), starts + is_finite.argmin(axis=1)]


def _decayed_sums(values: Floats, weight: float) -> Floats:
    """Work out `sums[i] = weight * sums[i - 1] + values[i]` in blocks. The blocks' ends obey the same rule."""
    blocks = np.pad(values, (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)
    lags = np.arange(_BLOCK)
    decay = np.triu(weight ** np.abs(lags - lags[:, None]))
    if len(blocks) > 1:
        blocks[1:, 0] += weight * _decayed_sums(blocks @ decay[:, -1], weight**_BLOCK)[:-1]
    return np.asarray(blocks @ decay).ravel()[: len(values)]


def moving_average(values: Floats, weight: float) -> Floats:
    """Smooth as TensorBoard does: exponentially, corrected for the start. Values that are not finite stay."""
    is_finite = np.isfinite(values)
    if not is_finite.all():
        smooth = values.copy()
        smooth[is_finite] = moving_average(values[is_finite], weight)
        return smooth
    if not len(values) or values.min() == values.max():  # rounding would make a constant jitter
        return values
    smooth = _decayed_sums(values * (1 - weight), weight)
    start = smooth[: math.ceil(-40 / math.log(weight))]  # after that, the correction is below rounding
    start /= 1 - weight ** np.arange(1, len(start) + 1)
    smooth[0] = values[0]
    return smooth
