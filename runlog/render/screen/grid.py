"""Every metric of some runs, as a grid of charts that can be filtered, smoothed, zoomed and read."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from runlog.analysis import plotting
from runlog.analysis.charts import Series
from runlog.live.feed import Metrics, Snapshot
from runlog.live.watched_run import WatchedRun
from runlog.model import units
from runlog.render import plots
from runlog.render.canvas import Canvas, Line, line_width
from runlog.render.screen import parts
from runlog.render.screen.panels import Panels

_WEIGHTS = (0, 0.6, 0.9, 0.99, 0.999)
_CURSOR_STOPS = 40  # across the window
_NARROWEST_WINDOW = 4  # steps
_CHART_WIDTH, _CHART_HEIGHT, _MOST_ACROSS = 39, 10, 3
_NO_POINTS = Series("", np.empty(0), np.empty(0))


def _value_at(series: Series, x: float | None, unit: str) -> str:
    """Write the logged value nearest to `x`, with its own place if that differs. Without `x`, it is the last."""
    if not len(series.x) or (x is not None and not series.x[0] <= x <= series.x[-1]):
        return "-"
    at = len(series.x) - 1
    if x is not None:
        at = int(np.searchsorted(series.x, x))
        if at and x - series.x[at - 1] < series.x[at] - x:
            at -= 1
    value = float(series.y[at])
    text = plots.WRITERS[unit](value) if unit != "number" and math.isfinite(value) else units.number(value, 5)
    return text if x in (None, series.x[at]) else f"{text} @{series.x[at]:,.0f}"


class Grid:
    """The zoom and the cursor are in steps. A chart over time or epochs is always shown whole."""

    def __init__(self, runs: Sequence[WatchedRun]) -> None:
        self.runs, self.panels = runs, Panels()
        self.filter, self.log_y = "", False
        self._weight: float = 0
        self._window: tuple[float, float] | None = None
        self._cursor: float | None = None
        self._extent = (0.0, 0.0)
        self._first_row = self._rows_shown = 0
        self._smoothed: dict[tuple[Series, float], Series] = {}

    def smooth(self, notches: int) -> None:
        self._weight = _WEIGHTS[(_WEIGHTS.index(self._weight) + notches) % len(_WEIGHTS)]

    def turn_page(self, pages: int) -> None:
        self._first_row += pages * self._rows_shown

    def reset(self) -> None:
        self._window = self._cursor = None

    def _show(self, low: float, width: float) -> None:
        first, last = self._extent
        low = max(first, min(low, last - width))
        self._window = (low, low + width) if width < last - first else None

    def zoom(self, factor: float) -> None:
        """Narrow or widen the window around the cursor, or without one, around the window's end."""
        low, high = self._window or self._extent
        width = max(_NARROWEST_WINDOW, (high - low) * factor)
        self._show(high - width if self._cursor is None else self._cursor - width / 2, width)

    def move_cursor(self, stops: int) -> None:
        """Move the cursor, which begins at the window's end and takes the window along at either edge."""
        low, high = self._window or self._extent
        stride = max(1, round((high - low) / _CURSOR_STOPS))
        moved = high if self._cursor is None else self._cursor + stops * stride
        self._cursor = cursor = max(self._extent[0], min(round(moved), self._extent[1]))
        self._show(min(cursor, max(low, cursor - (high - low))), high - low)

    def _matches(self, key: str) -> bool:
        words = self.filter.lower().split()
        return not words or any(word in key.lower() or fnmatchcase(key.lower(), word) for word in words)

    def _picture(
        self, key: str, axis: str, series: list[Series], is_by_step: bool, canvas: Canvas, width: int, height: int
    ) -> list[Line]:
        """Draw one key's chart, and under it each run's value at the cursor."""
        for each in series:
            if (each, self._weight) not in self._smoothed:
                self._smoothed[each, self._weight] = each.smoothed(self._weight)
        shown = [self._smoothed[each, self._weight] for each in series]
        chart = replace(plotting.chart_of(key, shown, axis), log_y=self.log_y)
        if not is_by_step:
            chart = replace(chart, title=f"{key} by {axis}")
        elif self._window:
            chart = chart.zoomed(*self._window)
        else:  # so that a step is at the same place in every chart
            chart = replace(chart, x_range=self._extent)
        cursor = self._cursor if is_by_step else None
        values: Line = [("last" if cursor is None else f"at {cursor:,.0f}", "dim")]
        for place, each in enumerate(series):
            number, colour = plots.look(place)
            text = _value_at(each, cursor, chart.y_unit)
            values.append((f"  {number}: {text}" if len(series) > 1 else f"  {text}", colour))
        if line_width(values) > width:  # the heading has the cursor's place too
            values.pop(0)
        while line_width(values) > width:
            values.pop()
        return [*plots.panel(chart, canvas, width, height - 1, cursor), values]

    def _settings(self, axis: str) -> list[str]:
        settings = [f"filter {self.filter}"] if self.filter else []
        if self._weight:
            settings.append(f"smoothing {self._weight}")
        if self._window:
            settings.append("{}s {:,.0f} to {:,.0f}".format(axis, *self._window))
        if self._cursor is not None:
            settings.append(f"cursor {self._cursor:,.0f}")
        return settings

    def _charts(
        self, keys: list[str], metrics: list[Metrics], step_axis: str, canvas: Canvas, across: int, height: int
    ) -> list[Line]:
        cells, in_use = [], set[tuple[Series, float]]()
        for key in keys:
            axis = next(each[key][0] for each in metrics if key in each)
            series = [each[key][1] if key in each and each[key][0] == axis else _NO_POINTS for each in metrics]
            content = (key, series, self._weight, self.log_y, self._window or self._extent, self._cursor)
            cells.append((content, functools.partial(self._picture, key, axis, series, axis == step_axis, canvas)))
            in_use.update((each, self._weight) for each in series)
        self._smoothed = {key: series for key, series in self._smoothed.items() if key in in_use}
        return self.panels.lines(cells, canvas, across, height)

    def lines(self, snapshot: Snapshot, canvas: Canvas, height: int) -> list[Line]:
        self.panels.is_complete = True
        names = [view.row.name if (view := snapshot.view_of(run)) else "gone" for run in self.runs]
        subject = names[0] if len(names) == 1 else units.plural(len(names), "run")
        if any(run not in snapshot.metrics for run in self.runs):
            return [parts.heading(snapshot, subject, [], canvas), [("Reading...", "dim")]]
        metrics = [snapshot.metrics[run] for run in self.runs]
        everything = [pair for each in metrics for pair in each.values()]
        if not everything:
            return [parts.heading(snapshot, subject, [], canvas), [("No metric has been logged.", "yellow")]]
        step_axis = everything[0][0]
        steps = [series.x for axis, series in everything if axis == step_axis]
        self._extent = float(min(each[0] for each in steps)), float(max(each[-1] for each in steps))
        top = plots.legend(names, canvas) if len(names) > 1 else []
        top += canvas.joined([(each, "cyan") for each in self._settings(step_axis)], "", "")[:1] or [[]]
        if not (keys := list(filter(self._matches, dict.fromkeys(key for each in metrics for key in each)))):
            return [parts.heading(snapshot, subject, [], canvas), *top, [("No metric matches the filter.", "yellow")]]
        room = max(_CHART_HEIGHT // 2, height - 1 - len(top))
        across = max(1, min(_MOST_ACROSS, canvas.width // _CHART_WIDTH, math.isqrt(len(keys) - 1) + 1))
        rows = math.ceil(len(keys) / across)
        self._rows_shown = max(1, min(rows, _MOST_ACROSS, round(room / _CHART_HEIGHT)))
        self._first_row = max(0, min(self._first_row, rows - self._rows_shown))
        first = self._first_row * across
        shown = keys[first : first + across * self._rows_shown]
        extent = f"metrics {first + 1} to {first + len(shown)} of {len(keys)}"
        charts = self._charts(shown, metrics, step_axis, canvas, across, room // self._rows_shown)
        return [parts.heading(snapshot, subject, [extent], canvas), *top, *charts]
