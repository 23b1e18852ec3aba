"""Which plots a run gets, and laying them out side by side."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from runlog.analysis.reports import Curve, Histogram
from runlog.model import units
from runlog.model.finding import Finding
from runlog.render.canvas import Canvas, Line, line_width
from runlog.timeline.columns import SCORE

Formatter = Callable[[float], str]
_COLOURS = {"red": 1, "green": 2, "yellow": 3, "blue": 4, "magenta": 5, "cyan": 6}
_STYLE_OF_CODE = {str(code): name for name, code in _COLOURS.items()}
_CELL_RUN = re.compile(r"((?:\x1b\[[\d;]*m)*)([^\x1b]*)")
_FOREGROUND = re.compile(r"38;5;(\d+)m(?!.*\x1b\[0m)")
_NARROWEST_PLOT = 38
_GAP = 2
OVERLAID = (("1", "cyan"), ("2", "magenta"), ("3", "yellow"), ("4", "green"), ("5", "blue"), ("6", "red"))
_AXIS_COLUMNS = 10  # about what the labels and the frame take
_FIELD_OF_RULE = {"dead-loss": "train_loss", "step-order": "train_loss"}
_UNMARKED = ("missing-field", "latency-budget", "step-gap", "token-mismatch", "straggler", "wrong-type")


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


class Drawing:
    """A figure whose axes run from 0 to 1, so that no value is too large or too small for plotext.

    It is given finite values only: one NaN aborts the interpreter.
    """

    def __init__(
        self, canvas: Canvas, width: int, height: int, x_range: tuple[float, float], y_range: tuple[float, float]
    ) -> None:
        import plotext

        self._plotext, self._canvas, self._width = plotext, canvas, width
        self._ranges = {"x": widened(*x_range), "y": widened(*y_range)}
        plotext.terminal.limit(False, False)
        self._figure: Any = plotext.figure
        self._figure.clear()
        self._figure.plot_size(width, height)
        self._figure.theme("colorless")
        self._figure.axes(canvas.has_unicode)
        for axis in "xy":
            self._figure.ruler(axis).lim(0, 1)

    def _scaled(self, axis: str, values: Sequence[float]) -> list[float]:
        low, high = self._ranges[axis]
        return [min(1.0, max(0.0, (value / 2 - low / 2) / (high / 2 - low / 2))) for value in values]

    def draw(
        self, xs: Sequence[float], ys: Sequence[float], symbols: tuple[str, str], colour: str, joined: bool = False
    ) -> None:
        symbol = symbols[0] if self._canvas.has_unicode else symbols[1]
        marker = self._plotext.marker(symbol, pixel=self._plotext.pixel(_COLOURS[colour]))
        signal = self._figure.signal(self._scaled("x", xs), self._scaled("y", ys), marker=marker)
        self._figure.draw(signal.lines() if joined else signal)

    def label(self, axis: str, text: Formatter, rounded: bool = False) -> None:
        low, high = self._ranges[axis]
        count = max(2, self._width // 13)
        ticks = _round_ticks(low, high, count) if rounded and high - low < 1e300 else [low, low / 2 + high / 2, high]
        labels = {text(tick): tick for tick in ticks}
        padded = [each if self._canvas.has_unicode or axis == "x" else f"{each} |" for each in labels]
        self._figure.ruler(axis).ticks(self._scaled(axis, list(labels.values())), padded)

    def lines(self) -> list[Line]:
        lines = []
        for row in self._figure.build().string().rstrip("\n").split("\n"):
            runs = [(text, _FOREGROUND.search(codes)) for codes, text in _CELL_RUN.findall(row) if text]
            lines.append([(text, _STYLE_OF_CODE.get(colour[1], "") if colour else "dim") for text, colour in runs])
        return lines


def short(value: float) -> str:
    if 1e4 <= abs(value) < 1e6:
        return f"{value / 1000:.4g}k"
    return units.quantity(value) if abs(value) >= 1000 else units.number(value, 3)


def whole_seconds(value: float) -> str:
    return units.duration(value * 1000) if value >= 120 else f"{value:.0f} s"


@dataclass
class Plot:
    title: str
    curves: Sequence[Curve] = ()
    y_text: Formatter = short
    x_text: Formatter = short
    legend: Sequence[str] = ()  # a name for each curve
    marks: list[tuple[float, str]] = field(default_factory=list)  # where findings begin, and their colours
    level: float | None = None  # a budget
    x_end: float = -math.inf  # the run's last step, where the curve stops short of it
    histogram: Histogram | None = None
    clips_outliers: bool = False
    dots_the_second: bool = False  # a sparse curve, which as a line would hide the first
    overlay: Literal["pair", "many"] | None = None  # curves that may lie on one another
    shows_zero: bool = False
    ceiling: float = math.inf  # higher values are drawn at the top edge


def marks_of(findings: Sequence[Finding], fields: Sequence[str]) -> list[tuple[float, str]]:
    colours = {"error": "red", "warning": "yellow", "note": "blue"}
    return [
        (float(place.step), colours[finding.severity])
        for finding in reversed(findings)
        if _FIELD_OF_RULE.get(finding.rule, finding.field) in fields and finding.rule not in _UNMARKED
        for place in finding.places
        if place.step is not None
    ]


def standard(
    curves: dict[str, Curve],
    findings: Sequence[Finding],
    budget_ms: float | None = None,
    histogram: Histogram | None = None,
) -> list[Plot]:
    """Choose the plots that a run's curves allow."""
    plots = []
    if losses := {
        label: curves[name] for label, name in (("train", "train_loss"), ("val", "val_loss")) if name in curves
    }:
        marks = marks_of(findings, ("train_loss", "val_loss", "grad_norm", "lr"))
        x_end = max((each.last_step or 0 for each in findings if each.rule == "non-finite"), default=-math.inf)
        plots.append(
            Plot(
                "Loss",
                list(losses.values()),
                legend=list(losses) if "val" in losses else (),
                marks=marks,
                x_end=x_end,
                dots_the_second=True,
            )
        )
    if score := curves.get(SCORE):
        plots.append(Plot(score.label, [score], marks=marks_of(findings, (score.label, SCORE))))
    if "wall_ms" in curves:
        marks = marks_of(findings, ("wall_ms",))
        plots.append(
            Plot("Step time", [curves["wall_ms"]], units.duration, marks=marks, level=budget_ms, clips_outliers=True)
        )
    others: list[tuple[str, str, Formatter]] = [
        ("tokens_per_sec", "Tokens/s", short),
        ("memory_bytes", "GPU memory", units.size),
        ("memory_host_bytes", "Host memory", units.size),
        ("gpu/util_pct", "GPU utilization", lambda value: f"{value:.0f}%"),
        ("gpu/memory_used_bytes", "GPU memory in use", units.size),
        ("gpu/power_w", "GPU power", lambda value: f"{value:.0f} W"),
    ]
    for name, title, y_text in others:
        if name in curves:
            plots.append(
                Plot(
                    title,
                    [curves[name]],
                    y_text,
                    whole_seconds if name.startswith("gpu/") else short,
                    marks=marks_of(findings, (name,)),
                )
            )
    if histogram:
        titles = [plot.title for plot in plots]
        at = titles.index("Step time") + 2 if "Step time" in titles else len(plots)
        plots.insert(at, Plot("Step time histogram", x_text=units.duration, level=budget_ms, histogram=histogram))
    if len(plots) % 2 and "grad_norm" in curves:
        plots.append(Plot("Gradient norm", [curves["grad_norm"]], marks=marks_of(findings, ("grad_norm",))))
    return plots


def _histogram(plot: Plot, histogram: Histogram, canvas: Canvas, width: int, height: int) -> tuple[Line, list[Line]]:
    low, high, level = histogram.edges[0], histogram.edges[-1], plot.level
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
    drawing.label("x", plot.x_text)
    drawing.label("y", lambda count: short(round(count)))
    return remarks, drawing.lines()


def _thinned(curve: Curve, x_range: tuple[float, float], count: int, phase: float) -> Curve:
    """Sample the curve at evenly spaced places, so that marks on it leave room for what lies beneath."""
    xs = x_range[0] + (np.arange(count) + phase) * (x_range[1] - x_range[0]) / count
    xs = np.append(xs[(curve.xs[0] <= xs) & (xs <= curve.xs[-1])], curve.xs[-1:] if len(curve.xs) < 2 else [])
    return Curve(xs.tolist(), np.clip(np.interp(xs, curve.xs, curve.ys), min(curve.ys), max(curve.ys)).tolist())


def _numbered(curves: Sequence[Curve], drawing: Drawing, x_range: tuple[float, float], width: int) -> None:
    """Draw each line with its number, in columns of its own, so that it shows under the others and without colour."""
    drawn = [(index, curve, *OVERLAID[index]) for index, curve in enumerate(curves) if curve.xs]
    for _, curve, _, colour in reversed(drawn):
        drawing.draw(curve.xs, curve.ys, ("braille", "."), colour, joined=True)
    count = max(1, (width - _AXIS_COLUMNS) // max(10, 2 * len(curves) + 2))
    for index, curve, digit, colour in drawn:
        marks = _thinned(curve, x_range, count, (index + 0.5) / len(curves))
        drawing.draw(marks.xs or curve.xs[-1:], marks.ys or curve.ys[-1:], (digit, digit), colour)


def _one_or_two(plot: Plot, drawing: Drawing, canvas: Canvas, x_range: tuple[float, float], width: int) -> Line:
    """Draw one curve or a pair, and return the legend."""
    legend = []
    for index, (curve, colour) in enumerate(zip(plot.curves, ("cyan", "magenta"))):
        # Without colour, a second curve must differ in shape.
        is_line = index == 0 or (canvas.has_colour and not plot.dots_the_second and not plot.overlay)
        symbols = ("braille" if is_line else "•", "o" if index else "*")
        shown = _thinned(curve, x_range, (width - _AXIS_COLUMNS) // 2, 0.5) if index and plot.overlay else curve
        drawing.draw(shown.xs, shown.ys, symbols, colour, joined=is_line)
        if plot.legend:
            key = canvas.glyph("─" if is_line else "•") if canvas.has_unicode else symbols[1]
            legend.append((f" {key} {plot.legend[index]}", colour))
    return legend


def _curves(plot: Plot, canvas: Canvas, width: int, height: int) -> tuple[Line, list[Line]]:
    xs, ys = [x for curve in plot.curves for x in curve.xs], sorted(y for curve in plot.curves for y in curve.ys)
    x_range, low, high, remarks = (min(xs), max([*xs, *(x for x, _ in plot.marks), plot.x_end])), ys[0], ys[-1], []
    # A few very slow steps would press the rest flat. They are drawn at the top edge instead.
    if plot.clips_outliers and high > 3 * (bulk := ys[int(0.9 * (len(ys) - 1))]) > 0:
        high = 1.5 * bulk
    if (high := min(high, plot.ceiling)) < ys[-1]:
        remarks.append((f" peak {plot.y_text(ys[-1])}", "dim"))
    if plot.level is not None:
        remarks.append((f" budget {plot.y_text(plot.level)}", "red"))
        low, high = (min(low, plot.level), max(high, plot.level)) if low / 3 <= plot.level <= 3 * high else (low, high)
    if plot.shows_zero:
        low, high = min(low, 0), max(high, 0)
    drawing = Drawing(canvas, width, height, x_range, (low, high))
    if plot.shows_zero:
        drawing.draw(x_range, [0, 0], ("┄", "-"), "blue", joined=True)
    if plot.level is not None and low <= plot.level <= high:
        drawing.draw(x_range, [plot.level] * 2, ("─", "-"), "red", joined=True)
    if plot.overlay == "many":
        _numbered(plot.curves, drawing, x_range, width)
    else:
        remarks += _one_or_two(plot, drawing, canvas, x_range, width)
    for x, colour in plot.marks:
        drawing.draw([x], [widened(low, high)[1]], ("▼", "v"), colour)
    drawing.label("x", plot.x_text, rounded=True)
    drawing.label("y", plot.y_text)
    return remarks, drawing.lines()


def _panel(plot: Plot, canvas: Canvas, width: int, height: int) -> list[Line]:
    if plot.histogram:
        remarks, body = _histogram(plot, plot.histogram, canvas, width, height - 1)
    elif any(curve.xs for curve in plot.curves):
        remarks, body = _curves(plot, canvas, width, height - 1)
    else:
        remarks, body = [(" has no finite value", "dim")], [[]] * (height - 1)
    title: Line = [(canvas.clip(plot.title, width), "bold")]
    for remark in remarks:
        if line_width((*title, remark)) < width:
            title += [(" ", ""), remark]
    return [title, *body]


def per_row(canvas: Canvas, count: int) -> int:
    fitting = max(1, min(count, (canvas.width + _GAP) // (_NARROWEST_PLOT + _GAP), 4))
    rows = math.ceil(count / fitting)
    return math.ceil(count / rows) if count else 1


def grid(plots: Sequence[Plot], canvas: Canvas, height: int) -> list[Line]:
    """Lay plots side by side, as many as fit. `height` is that of each."""
    across, lines = per_row(canvas, len(plots)), list[Line]()
    for start in range(0, len(plots), across):
        row = plots[start : start + across]
        width = (canvas.width - _GAP * (len(row) - 1)) // len(row)
        for parts in zip(*(_panel(plot, canvas, width, height) for plot in row)):
            padded = [[*part, (" " * (width + _GAP - line_width(part)), "")] for part in parts[:-1]]
            lines.append([span for part in (*padded, parts[-1]) for span in part])
    return lines
