"""Describes charts in Vega-Lite.

A log's text goes only into data values and titles. In a field's name or an expression, Vega would interpret it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from runlog.analysis.charts import Chart, Series
from runlog.analysis.reports import Histogram
from runlog.model.text import printable
from runlog.records.markers import Floats

Spec = dict[str, Any]

# Tableau's ten colours, and their lighter forms. Further lines are grey, since they could not be told apart.
_PALETTE = (
    "#4c78a8 #f58518 #54a24b #b279a2 #e45756 #439894 #b79a20 #9e765f #d67195 #5b5fc7 "
    "#9ecae9 #ffbf79 #88d27a #d6a5c9 #ff9d98 #83bcb6 #f2cf5b #d8b5a5 #fcbfd2 #aeb0e8"
).split()
MOST_COLOURS = len(_PALETTE)
_GREY, _INK, _RED = "#c3c8d0", "#59636e", "#cf222e"
SEVERITY_COLOURS = {"error": _RED, "warning": "#9a6700", "note": "#0969da"}
_UNITS: dict[str, dict[str, float]] = {
    "ms": {"ms": 1, "s": 1e3, "min": 6e4},
    "s": {"s": 1, "min": 60, "h": 3600},
    "bytes": {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30},
    "pct": {"%": 1},
    "change_pct": {"%": 1},
    "W": {"W": 1},
}
_MOST_VALUES = 200_000  # at about 11 bytes each, beside 0.9 MB of script, a page stays under 4 MiB
_MOST_BUCKETS = 1000
_MOST_MARKS = 50
_FEW_POINTS = 40
_TICK = (
    "datum.label == '' ? '' : abs(datum.value) >= 1e4 && abs(datum.value) < 1e15"
    " ? replace(format(datum.value, '.7~s'), 'G', 'B')"
    " : format(datum.value, datum.value && abs(datum.value) < 1e-3 ? '.5~e' : '.7~g')"
)
_POINTER = {
    "data": {"values": [{}]},
    "mark": {"type": "point", "size": 70, "color": "#1f2328", "opacity": {"expr": "pointed ? 1 : 0"}}
    | {"x": {"expr": "pointed ? pointed[0] : 0"}, "y": {"expr": "pointed ? pointed[1] : 0"}, "clip": True},
}
CONFIG = {
    "aria": False,  # its descriptions are expressions made from titles
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 13, "color": "#1f2328"},
    "axis": {"gridColor": "#eceef1", "domainColor": _GREY, "tickColor": _GREY, "labelColor": _INK, "labelFontSize": 11}
    | {"titleColor": _INK, "titleFontWeight": "normal", "titleLimit": 400, "labelSeparation": 6, "tickCount": 6},
    "legend": {"orient": "bottom", "title": None, "labelLimit": 280, "labelFontSize": 11, "symbolOpacity": 1},
}


class _Unit(NamedTuple):
    name: str
    size: float


def colour(index: int) -> str:
    return _PALETTE[index] if index < MOST_COLOURS else _GREY


def names_of(chart: Chart) -> list[str]:
    return [printable(each.name) for each in chart.series]


def have_one_legend(charts: Sequence[Chart]) -> bool:
    return all(names_of(each) == names_of(charts[0]) for each in charts)


def thinned(charts: Sequence[Chart]) -> list[Chart]:
    """Share out the points that one file may hold. A bucket keeps up to three points for each layer."""
    values = sum(3 * len(each.layers) * (len(each.layers) + 1) for chart in charts for each in chart.series)
    return [each.thinned(min(_MOST_BUCKETS, max(1, _MOST_VALUES // max(1, values)))) for each in charts]


def _unit(kind: str, columns: Sequence[Floats]) -> _Unit:
    """Choose the largest unit of which a usual value has a few."""
    values = np.abs(np.concatenate([[], *columns]))
    values = values[np.isfinite(values)]
    usual = np.median(values) if len(values) else 0
    units = [_Unit(*each) for each in _UNITS.get(kind, {"": 1}).items()]
    return next((each for each in reversed(units) if usual >= 2 * each.size), units[0])


def _numbers(values: Floats, digits: int) -> list[float | None]:
    return [float(f"{each:.{digits}g}") if math.isfinite(each) else None for each in values.tolist()]


def _x_title(chart: Chart, unit: _Unit) -> str:
    return printable(f"{chart.x_label} ({unit.name})" if unit.name else chart.x_label)


def _axis(field: str, title: str, ends: Sequence[float | None], unit: _Unit, **scale: Any) -> Spec:
    scale |= {key: end / unit.size for key, end in zip(("domainMin", "domainMax"), ends) if end is not None}
    axis = {"labelExpr": _TICK, "title": title or None}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}


def _row(chart: Chart, index: int, series: Series, x_unit: _Unit, y_unit: _Unit) -> Spec:
    """Give a series as columns, which take far less room than a record for each point."""
    layers = {name: np.where(y > 0, y, math.nan) if chart.log_y else y for name, y in series.layers.items()}
    return {
        "line": index,
        "name": printable(series.name),
        "unit": f" {y_unit.name}".rstrip(),
        "axis": _x_title(chart, x_unit),
        "is_dashed": series.is_dotted,
        "has_dots": len(series.x) <= _FEW_POINTS and index < MOST_COLOURS,
        "x": _numbers(series.x / x_unit.size, 12),
        **dict.fromkeys(("raw", "low", "high"), ()),
        **{name: _numbers(values / y_unit.size, 7) for name, values in layers.items()},
    }


def _level(channel: str, value: float, label: str, ink: str) -> list[Spec]:
    """Draw a labelled line across the chart."""
    shared = {"data": {"values": [{channel: value}]}, "encoding": {channel: {"field": channel, "type": "quantitative"}}}
    place = {"x": 4, "align": "left", "dy": -6} if channel == "y" else {"y": 6, "align": "right", "dx": -4}
    rule = {"type": "rule", "color": ink, "strokeDash": [4, 3], "clip": True}
    text = {"type": "text", "text": printable(label), "color": ink, "clip": True, **place}
    return [shared | {"mark": rule}, shared | {"mark": text}]


def _marks(chart: Chart, x_unit: _Unit, x_middle: float) -> list[Spec]:
    """Draw a line where each fault began, and name each kind once, on a row of its own."""
    rows: list[Spec] = []
    labels: list[str] = []
    for mark in chart.marks[-_MOST_MARKS:]:
        row = {"x": mark.x / x_unit.size, "ink": SEVERITY_COLOURS[mark.severity], "label": ""}
        if mark.label not in labels:
            row |= {"label": printable(mark.label), "top": 6 + 13 * len(labels), "side": 1 if mark.x < x_middle else -1}
            labels.append(mark.label)
        rows.append(row)
    shared = {"data": {"values": rows}, "encoding": {"x": {"field": "x", "type": "quantitative"}}}
    look = {"color": {"expr": "datum.ink"}, "clip": True}
    text = {"text": {"expr": "datum.label"}, "y": {"expr": "datum.top"}, "dx": {"expr": "4 * datum.side"}}
    text["align"] = {"expr": "datum.side > 0 ? 'left' : 'right'"}
    rule = {"type": "rule", "strokeDash": [4, 3], "opacity": 0.7}
    return [shared | {"mark": rule | look}, shared | {"mark": {"type": "text"} | text | look}] if rows else []


def _is_near(level: float, chart: Chart) -> bool:
    """Tell whether a level can be drawn without pressing the lines flat."""
    return any(((each.y / 3 <= level) & (level <= 3 * each.y)).any() for each in chart.series)


def _lines(chart: Chart, is_interactive: bool) -> Spec:
    xs = [each.x for each in chart.series if len(each.x)]
    x_unit, y_unit = _unit(chart.x_unit, xs), _unit(chart.y_unit, [each.y for each in chart.series])
    names = names_of(chart)
    x = _axis("x", _x_title(chart, x_unit), chart.x_range, x_unit, zero=False, nice=False, padding=3)
    scale = {"type": "log"} if chart.log_y else {"zero": chart.shows_zero}
    y_title = f"{y_unit.name}, log scale".lstrip(", ") if chart.log_y else y_unit.name
    y = _axis("y", y_title, chart.y_range, y_unit, nice=False, **scale)
    if chart.y_range == (None, None):
        y["scale"]["padding"] = 8
    has_legend = len(names) > 1 and not is_interactive  # a page has its own, of check boxes
    legend = {"values": names[:MOST_COLOURS], "columns": 3, "symbolType": "stroke", "symbolStrokeWidth": 3}
    colours = {"domain": names, "range": list(map(colour, range(len(names))))}
    color = {"field": "name", "scale": colours, "sort": None, "legend": legend if has_legend else None}

    def layer(field: str, mark: Spec, **more: Any) -> Spec:
        encoding = {"x": x, "y": y | {"field": field}, "color": color, "detail": {"field": "line"}, **more}
        return {"mark": {"clip": True} | mark, "encoding": encoding}

    layers = []
    path = {"type": "line", "strokeCap": "round", "strokeJoin": "bevel", "order": False}  # x may go back at a restart
    if any(each.low is not None for each in chart.series):
        layers.append(layer("low", {"type": "area", "opacity": 0.2}, y2={"field": "high"}))
    if any(each.raw is not None for each in chart.series):
        layers.append(layer("raw", path | {"opacity": 0.22, "strokeWidth": 1}))
    dashes = {"condition": {"test": "datum.is_dashed", "value": [5, 4]}, "value": []}
    layers.append(layer("y", path | {"strokeWidth": 1.5}, strokeDash=dashes))
    dots = layer("y", {"type": "circle", "size": 18, "opacity": 1})
    layers.append(dots | {"transform": [{"filter": "datum.has_dots"}]})
    steps: list[Spec] = [{"flatten": ["x", "y", "raw", "low", "high"]}]
    if is_interactive:
        layers[0]["params"] = [{"name": "zoom", "select": "interval", "bind": "scales"}]
        steps.insert(0, {"filter": "indexof(hidden, datum.name) < 0"})
    rows = [_row(chart, index, each, x_unit, y_unit) for index, each in enumerate(chart.series)]
    if len(rows) > 2:
        rows.reverse()  # of many, the best come first and belong on top
    lines = {"data": {"values": rows}, "transform": steps, "layer": layers}
    others = _marks(chart, x_unit, (min(map(np.min, xs)) + max(map(np.max, xs))) / 2 if xs else 0)
    if chart.budget is not None and _is_near(chart.budget, chart):
        others += _level("y", chart.budget / y_unit.size, "budget", _RED)
    return {"layer": [lines, *others]}


def _bars(chart: Chart, histogram: Histogram) -> Spec:
    unit = _unit(chart.x_unit, [np.array(histogram.edges)])
    edges = _numbers(np.array(histogram.edges) / unit.size, 7)
    rows = [{"x": low, "to": high, "steps": count} for low, high, count in zip(edges, edges[1:], histogram.counts)]
    beyond = f", and {histogram.beyond:,} slower" if histogram.beyond else ""
    encoding = {
        "x": _axis("x", _x_title(chart, unit) + beyond, (), unit, zero=False, nice=False),
        "x2": {"field": "to"},
        "y": _axis("steps", "steps", (), unit),
        "y2": {"datum": 0},
        "tooltip": [{"field": "x", "title": "from"}, {"field": "to"}, {"field": "steps"}],
    }
    layers = [{"data": {"values": rows}, "mark": {"type": "rect", "color": colour(0)}, "encoding": encoding}]
    if chart.budget is not None and histogram.edges[0] <= chart.budget <= histogram.edges[-1]:
        layers += _level("x", chart.budget / unit.size, "budget", _RED)
    return {"layer": layers}


def spec_of(chart: Chart, is_interactive: bool = False) -> Spec:
    """Describe one chart, without a size or a title. report.js sets the parameters of an interactive one."""
    spec = _bars(chart, chart.histogram) if chart.histogram else _lines(chart, is_interactive)
    if not is_interactive:
        return spec
    params = [{"name": "hidden", "value": []}, {"name": "pointed", "value": None}]
    return {"layer": [*spec["layer"], _POINTER], "params": params}
