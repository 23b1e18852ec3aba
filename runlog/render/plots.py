"""Draws charts in a terminal, and lays them out side by side."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from runlog.analysis.charts import Chart, Series
from runlog.analysis.reports import Histogram
from runlog.model import units
from runlog.records.markers import Floats
from runlog.render.canvas import Canvas, Line, Span, line_width

Writer = Callable[[float], str]
Range = tuple[float, float]

MOST_NUMBERED = 9  # further series are drawn faintly, since more lines cannot be told apart
_COLOURS = {"red": 1, "green": 2, "yellow": 3, "blue": 4, "magenta": 5, "cyan": 6}
# plotext has no faint colours, so the codes of the bright ones stand for them.
_CODES = _COLOURS | {"dim": 8} | {f"dim {name}": code + 8 for name, code in _COLOURS.items()}
_STYLE_OF_CODE = {str(code): name for name, code in _CODES.items()}
_SERIES_COLOURS = ("cyan", "magenta", "yellow", "green", "blue", "red")
_MARK_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}
_CELL_RUN = re.compile(r"((?:\x1b\[[\d;]*m)*)([^\x1b]*)")
_FOREGROUND = re.compile(r"38;5;(\d+)m(?!.*\x1b\[0m)")
_NARROWEST_PLOT = 38
_GAP = 2
_AXIS_COLUMNS = 10  # about what the labels and the frame take
_LOWEST_WITH_FIVE_LABELS = 16


def short(value: float) -> str:
    if 1e4 <= abs(value) < 1e6:
        return f"{value / 1000:.4g}k"
    return units.quantity(value) if abs(value) >= 1000 else units.number(value, 3)


def whole_seconds(value: float) -> str:
    return units.duration(value * 1000) if value >= 120 else f"{value:.0f} s"


WRITERS: dict[str, Writer] = {
    "number": short,
    "count": lambda value: short(round(value)),
    "ms": units.duration,
    "s": whole_seconds,
    "bytes": units.size,
    "pct": lambda value: f"{short(value)}%",
    "change_pct": "{:+.3g}%".format,
    "W": "{:.0f} W".format,
}


def look(index: int) -> Span:
    """Give the symbol and the colour of a chart's series."""
    return (str(index + 1), _SERIES_COLOURS[index % len(_SERIES_COLOURS)]) if index < MOST_NUMBERED else ("", "dim")


def widened(low: float, high: float) -> tuple[float, float]:
    margin = 0.05 * (abs(low) if abs(low) > 1e-290 else 1)
    return (low, high) if high - low > max(1e-9 * max(abs(low), abs(high)), 1e-300) else (low - margin, high + margin)


def _round_ticks(low: float, high: float, count: int) -> list[float]:
    rough = (high - low) / count
    magnitude = 10 ** math.floor(math.log10(rough))
    spacing = next(each * magnitude for each in (1, 2, 5, 10) if each * magnitude >= rough)
    if high - low >= 1:
        spacing = max(1, spacing)
    indices = range(math.ceil(low / spacing), math.floor(high / spacing) + 1)
    return [float(index * spacing) for index in indices[: count + 1]]


def _labels(ticks: Sequence[float], unit: str) -> list[str]:
    """Write the ticks, with more digits where they would otherwise read the same."""
    labels = list(map(WRITERS.get(unit, short), ticks))
    if len(set(labels)) == len(labels) or WRITERS.get(unit, short) is not short:
        return labels
    spacing = ticks[1] - ticks[0]
    if not 1e-9 < spacing < 1e9:
        return [f"{tick:.7g}" for tick in ticks]
    return [f"{tick:,.{max(0, -math.floor(math.log10(spacing)))}f}" for tick in ticks]


class Drawing:
    """A figure whose axes run from 0 to 1, so that no value is too large or too small for plotext.

    Only finite values reach plotext: one NaN aborts the interpreter.
    """

    def __init__(
        self, canvas: Canvas, width: int, height: int, x_range: Range, y_range: Range, log_y: bool = False
    ) -> None:
        import plotext

        self._plotext, self._canvas, self._log_y = plotext, canvas, log_y
        self.width, self._height = width, height
        self.x_range = widened(*x_range)
        self._ranges = {"x": self.x_range, "y": widened(*np.log10(y_range).tolist() if log_y else y_range)}
        plotext.terminal.limit(False, False)
        self._figure: Any = plotext.figure
        self._figure.clear()
        self._figure.plot_size(width, height)
        self._figure.theme("colorless")
        self._figure.axes(canvas.has_unicode)
        for axis in "xy":
            self._figure.ruler(axis).lim(0, 1)

    def _scaled(self, axis: str, values: ArrayLike) -> Floats:
        low, high = self._ranges[axis]
        values = np.log10(values) if axis == "y" and self._log_y else np.asarray(values, float)
        return np.asarray(np.clip((values / 2 - low / 2) / (high / 2 - low / 2), 0, 1))

    def _draw(self, xs: list[float], ys: list[float], symbols: tuple[str, str], colour: str, joined: bool) -> None:
        symbol = symbols[0] if self._canvas.has_unicode else symbols[1]
        marker = self._plotext.marker(symbol, pixel=self._plotext.pixel(_CODES[colour]))
        signal = self._figure.signal(xs, ys, marker=marker)
        self._figure.draw(signal.lines() if joined else signal)

    def draw(self, xs: ArrayLike, ys: ArrayLike, symbols: tuple[str, str], colour: str, joined: bool = False) -> None:
        """Draw points, or a line that breaks where a value is not finite. `symbols` are for Unicode and for ASCII."""
        finite = np.flatnonzero(np.isfinite(xs) & np.isfinite(ys))
        xs, ys = self._scaled("x", np.take(xs, finite)), self._scaled("y", np.take(ys, finite))
        breaks = np.flatnonzero(np.diff(finite) > 1) + 1 if joined else finite[:0]
        for across, up in zip(np.split(xs, breaks), np.split(ys, breaks)):
            if len(across):
                self._draw(across.tolist(), up.tolist(), symbols, colour, joined)

    def mark(self, x: float, symbols: tuple[str, str], colour: str, down_to: float = 1) -> None:
        """Draw from the top edge down to a share of the height."""
        self._draw(self._scaled("x", [x, x]).tolist(), [1, down_to], symbols, colour, joined=True)

    def label(self, axis: str, unit: str, rounded: bool = False) -> None:
        low, high = self._ranges[axis]
        if rounded and high - low < 1e300:
            ticks = _round_ticks(low, high, max(2, self.width // 13))
        else:
            shares = np.linspace(0, 1, 5 if axis == "y" and self._height >= _LOWEST_WITH_FIVE_LABELS else 3)
            places = low * (1 - shares) + high * shares
            ticks = (10 ** places.clip(-323, 308) if axis == "y" and self._log_y else places).tolist()
        labels = dict(zip(_labels(ticks, unit), ticks))
        padded = [each if self._canvas.has_unicode or axis == "x" else f"{each} |" for each in labels]
        self._figure.ruler(axis).ticks(self._scaled(axis, list(labels.values())).tolist(), padded)

    def lines(self) -> list[Line]:
        lines = []
        for row in self._figure.build().string().rstrip("\n").split("\n"):
            runs = [(text, _FOREGROUND.search(codes)) for codes, text in _CELL_RUN.findall(row) if text]
            lines.append([(text, _STYLE_OF_CODE.get(colour[1], "") if colour else "dim") for text, colour in runs])
        return lines


def _histogram(chart: Chart, histogram: Histogram, canvas: Canvas, width: int, height: int) -> tuple[Line, list[Line]]:
    low, high, level = histogram.edges[0], histogram.edges[-1], chart.budget
    is_near = level is not None and low - (high - low) <= level <= high + (high - low)
    x_range = (min(low, level), max(high, level)) if level is not None and is_near else (low, high)
    drawing = Drawing(canvas, width, height, x_range, (0, top := max(histogram.counts)))
    for column in range(2 * width):
        x = low + (high - low) * (column + 0.5) / (2 * width)
        if count := histogram.counts[column * len(histogram.counts) // (2 * width)]:
            drawing.draw([x, x], [0, count], ("█", "#"), "cyan", joined=True)
    remarks = [(f" +{histogram.beyond:,} slower", "dim")] if histogram.beyond else []
    if level is not None:
        if is_near:
            drawing.draw([level, level], [0, top], ("│", "|"), "red", joined=True)
            remarks.append((" budget", "red"))
        elif level < low or not histogram.beyond:
            remarks.append((f" all {'under' if level > high else 'over'} budget", "red"))
    drawing.label("x", chart.x_unit)
    drawing.label("y", "count")
    return remarks, drawing.lines()


def _sampled(series: Series, values: Floats, drawing: Drawing, count: int, phase: float) -> tuple[Floats, Floats]:
    """Read a line at evenly spaced places, so that symbols on it leave room for what lies beneath."""
    (low, high), order = drawing.x_range, np.argsort(series.x, kind="stable")
    xs = low + (np.arange(count) + phase) * (high - low) / count
    ys = np.interp(xs, series.x[order], values[order], math.nan, math.nan)
    if np.isfinite(ys).any():
        return xs, ys
    last = np.flatnonzero(np.isfinite(values))[-1:]
    return series.x[last], values[last]


def _thin(series: Series, values: Floats, buckets: int) -> tuple[Floats, Floats]:
    layer = Series(series.name, series.x, values).thinned(buckets)
    return layer.x, layer.y


def _draw_band(series: Series, low: Floats, high: Floats, colour: str, drawing: Drawing) -> None:
    (xs, lows), (_, highs) = (_sampled(series, each, drawing, drawing.width, 0.5) for each in (low, high))
    if len(lows) == len(highs):
        drawing.draw(xs.repeat(2), np.column_stack((lows, highs)).ravel(), ("░", ":"), colour, joined=True)
    for edge in (low, high):  # a spike may lie between the places that were read
        drawing.draw(*_thin(series, edge, drawing.width // 4), ("░", ":"), colour)


def _draw_lines(series: Sequence[Series], drawing: Drawing, canvas: Canvas) -> None:
    """Draw the lines. Each of several has its number in columns of its own, to show under others and without colour."""
    drawn = [(each, *look(index)) for index, each in enumerate(series) if len(each.x)]
    # plotext takes about 0.1 ms for a point, so more lines get fewer points each.
    line_count = sum(len(each.layers) for each, _, _ in drawn if not each.is_dotted) or 1
    buckets = max(4, (drawing.width - _AXIS_COLUMNS) // min(line_count, 3))
    faint = ("braille" if canvas.has_colour else "·", ".")
    for each, number, colour in reversed(drawn):
        if not number:
            drawing.draw(*_thin(each, each.y, buckets), faint, colour)
        elif each.low is not None and each.high is not None:
            _draw_band(each, each.low, each.high, f"dim {colour}", drawing)
        elif each.raw is not None:
            drawing.draw(*_thin(each, each.raw, buckets), faint, f"dim {colour}", joined=canvas.has_colour)
    named = [(each, number, colour) for each, number, colour in drawn if number]
    is_numbered = sum(not each.is_dotted for each in series) > 1
    for each, _, colour in reversed(named):
        if not each.is_dotted:
            symbol = "." if is_numbered and each.raw is None else "*"
            drawing.draw(*_thin(each, each.y, buckets), ("braille", symbol), colour, joined=True)
    count = max(1, (drawing.width - _AXIS_COLUMNS) // max(10, 2 * len(named) + 2))
    for place, (each, number, colour) in enumerate(named):
        if each.is_dotted:
            drawing.draw(each.x, each.y, ("•", "o"), colour)
        elif is_numbered:
            drawing.draw(*_sampled(each, each.y, drawing, count, (place + 0.5) / len(named)), (number, number), colour)


def _key_of_pair(pair: Sequence[Series], canvas: Canvas) -> Line:
    symbols = [look(0)[0], look(1)[0]]
    if pair[1].is_dotted:
        symbols = ["─", "•"] if canvas.has_unicode else ["*", "o"]
    return [(f" {symbols[at]} {canvas.safe(each.name)}", look(at)[1]) for at, each in enumerate(pair)]


def legend(names: Sequence[str], canvas: Canvas, remarks: Sequence[str] = ()) -> list[Line]:
    """Say which number is which series, for charts that have the same series."""
    items = [(f"{look(index)[0]}: {name}", look(index)[1]) for index, name in enumerate(names[:MOST_NUMBERED])]
    if len(names) > MOST_NUMBERED:
        items.append((f"{len(names) - MOST_NUMBERED:,} more as faint dots", "dim"))
    return canvas.joined([*items, *((each, "dim") for each in remarks)], "", "")


def _positive(series: Series) -> Series:
    """Turn what a log scale cannot show into gaps."""
    layers: dict[str, Any] = {
        name: np.where(values > 0, values, math.nan) for name, values in series.layers.items() if (values <= 0).any()
    }
    return replace(series, **layers)


def _within(wanted: tuple[float | None, float | None], low: float, high: float) -> Range:
    """Use the wanted ends of a range where there are any, and else those of the values."""
    start, end = wanted
    if start is not None:
        low, high = start, max(high, start)
    return (low, high) if end is None else (min(low, end), end)


def _drawable(chart: Chart, width: int) -> tuple[list[Series], Line]:
    """Thin the series to what the width can show, and say what a log scale leaves out."""
    series, remarks = chart.series, list[Span]()
    if chart.log_y:
        lost = sum(np.count_nonzero(each.y <= 0) for each in series)
        remarks.append((f" log scale hides {lost:,} <= 0", "yellow") if lost else (" log scale", "dim"))
        series = list(map(_positive, series))
    return [each.thinned(max(1, width - _AXIS_COLUMNS)) for each in series], remarks


def _curves(chart: Chart, canvas: Canvas, width: int, height: int, cursor: float | None) -> tuple[Line, list[Line]]:
    (series, remarks), write = _drawable(chart, width), WRITERS.get(chart.y_unit, short)
    ys = np.concatenate([[], *(values for each in series for values in each.layers.values())])
    if not len(ys := ys[np.isfinite(ys)]):
        return [(f" has no {'positive' if chart.log_y else 'finite'} value", "dim")], [[]] * height
    xs = np.concatenate([*(each.x for each in series), [each.x for each in chart.marks]])
    low, high = _within(chart.y_range, float(ys.min()), float(ys.max()))
    if high < ys.max():
        remarks.append((f" peak {write(ys.max())}", "dim"))
    if low > ys.min():
        remarks.append((f" least {write(ys.min())}", "dim"))
    levels = [(0.0, ("┄", "-"), "blue")] if chart.shows_zero else []
    if chart.budget is not None:
        remarks.append((f" budget {write(chart.budget)}", "red"))
        levels += [(chart.budget, ("─", "-"), "red")] if low / 3 <= chart.budget <= 3 * high else []
    for level, _, _ in levels:
        low, high = min(low, level), max(high, level)
    x_range = _within(chart.x_range, float(xs.min()), float(xs.max()))
    drawing = Drawing(canvas, width, height, x_range, (low, high), chart.log_y)
    for level, symbols, colour in levels:
        drawing.draw(x_range, [level, level], symbols, colour, joined=True)
    if cursor is not None and x_range[0] <= cursor <= x_range[1]:
        drawing.mark(cursor, ("│", "|"), "dim", down_to=0)
    _draw_lines(series, drawing, canvas)
    for mark in chart.marks:
        drawing.mark(mark.x, ("▼", "v"), _MARK_COLOURS[mark.severity])
    drawing.label("x", chart.x_unit, rounded=True)
    drawing.label("y", chart.y_unit)
    if len(series) == 2:
        key = _key_of_pair(series, canvas)
        remarks += key if line_width([*remarks, *key]) + len(chart.title) + len(remarks) + 1 < width else []
    return remarks, drawing.lines()


def panel(chart: Chart, canvas: Canvas, width: int, height: int, cursor: float | None = None) -> list[Line]:
    """Draw a chart under its title. `cursor` is a place on the x axis, which gets a vertical line."""
    with np.errstate(all="ignore"):
        if chart.histogram:
            remarks, body = _histogram(chart, chart.histogram, canvas, width, height - 1)
        else:
            remarks, body = _curves(chart, canvas, width, height - 1, cursor)
    title: Line = [(canvas.clip(chart.title, width, keep_end=True), "bold")]
    for remark in remarks:
        if line_width((*title, remark)) < width:
            title += [(" ", ""), remark]
    return [title, *body]


def per_row(canvas: Canvas, count: int) -> int:
    fitting = max(1, min(count, (canvas.width + _GAP) // (_NARROWEST_PLOT + _GAP), 4))
    rows = math.ceil(count / fitting)
    return math.ceil(count / rows) if count else 1


def grid(charts: Sequence[Chart], canvas: Canvas, height: int) -> list[Line]:
    """Lay charts side by side, as many as fit. `height` is that of each."""
    across, lines = per_row(canvas, len(charts)), list[Line]()
    for start in range(0, len(charts), across):
        row = charts[start : start + across]
        width = (canvas.width - _GAP * (len(row) - 1)) // len(row)
        for parts in zip(*(panel(chart, canvas, width, height) for chart in row)):
            padded = [[*part, (" " * (width + _GAP - line_width(part)), "")] for part in parts[:-1]]
            lines.append([span for part in (*padded, parts[-1]) for span in part])
    return lines
