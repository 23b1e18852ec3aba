"""One figure in plotext. It is given finite values only: one NaN aborts the interpreter."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from runlog.render.canvas import Canvas, Line

Formatter = Callable[[float], str]
_COLOURS = {"red": 1, "green": 2, "yellow": 3, "blue": 4, "magenta": 5, "cyan": 6}
_STYLE_OF_CODE = {str(code): name for name, code in _COLOURS.items()}
_CELL_RUN = re.compile(r"((?:\x1b\[[\d;]*m)*)([^\x1b]*)")
_FOREGROUND = re.compile(r"38;5;(\d+)m(?!.*\x1b\[0m)")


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
    """A figure whose axes run from 0 to 1, so that no value is too large or too small for plotext."""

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
