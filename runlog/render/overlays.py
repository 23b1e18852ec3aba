"""Lays out what `runlog plot` shows: the charts, or the list of keys."""

import math
from collections.abc import Sequence

from runlog.analysis.overlays import Overlays, Plotted, Request
from runlog.analysis.plotting import unit_of
from runlog.discovery.walking import natural_order
from runlog.model.units import excerpt, number, plural
from runlog.render import columns, plots
from runlog.render.canvas import Canvas, Line, Span, spaced
from runlog.render.columns import TableColumn

_LOWEST_PLOT, _TALLEST_PLOT = 10, 30
_MOST_NOTES = 6
_PROMPT_LINES = 2


def remarks_on(overlays: Overlays, request: Request) -> list[str]:
    remarks = ["by " + " or ".join(dict.fromkeys(each.x_label for each in overlays.charts))]
    if request.smooth:
        remarks.append(f"smoothed by {request.smooth:g}")
    if request.group_by:
        remarks.append("mean, in a band from least to greatest")
    return remarks


def lines_of(overlays: Overlays, request: Request, canvas: Canvas, screen_height: int) -> list[Line]:
    """Draw the charts as tall as the screen allows, over one legend."""
    charts, remarks = overlays.charts, remarks_on(overlays, request)
    if len(overlays.names) > 1:
        footer = plots.legend([excerpt(each, 200) for each in overlays.names], canvas, remarks)
    else:
        footer = canvas.joined([(each, "dim") for each in (*overlays.names, *remarks)], "", "")
    notes = overlays.notes[:_MOST_NOTES]
    if len(overlays.notes) > _MOST_NOTES:
        notes.append(f"--format json has {plural(len(overlays.notes) - _MOST_NOTES, 'more note')}.")
    if len(overlays.names) > plots.MOST_NUMBERED and not request.group_by:
        notes.append("--group-by PARAM draws a line for each setting.")
    footer += [line for note in notes for line in canvas.paragraph(note)]
    rows = math.ceil(len(charts) / plots.per_row(canvas, len(charts)))
    height = (screen_height - _PROMPT_LINES - len(footer)) // rows
    return plots.grid(charts, canvas, min(_TALLEST_PLOT, max(_LOWEST_PLOT, height))) + footer


def _cell(key: str, value: float | None) -> Span:
    if value is None:
        return "", ""
    if not math.isfinite(value):
        return number(value), "bold red"
    return plots.WRITERS[unit_of(key)](value) if unit_of(key) != "number" else number(value), ""


def _table(run: Plotted, canvas: Canvas) -> list[Line]:
    """List a run's keys. A field has one row, which also gives the log's own name for it."""
    logged_as = {name: key for key, name in run.own_names.items()}
    keys = [key for key in sorted(run.figures, key=natural_order) if run.own_names.get(key) not in run.figures]
    if not keys:
        return [[("It has no such numbers.", "dim")]]
    names = [f"{key} ({logged_as[key]})" if key in logged_as else key for key in keys]
    table = [
        TableColumn("Key", [(each, "") for each in names], 0),
        TableColumn("Count", [(f"{run.figures[key]['count']:,}", "") for key in keys], 2, True, is_vital=True),
    ]
    for name in ("first", "last", "min", "max"):
        cells = [_cell(key, run.figures[key][name]) for key in keys]
        table.append(TableColumn(name.capitalize(), cells, int(name != "last"), is_numeric=True, is_vital=True))
    return columns.lines_of(table, canvas)


def listing_lines(runs: Sequence[Plotted], canvas: Canvas) -> list[Line]:
    tables = [canvas.paragraph(run.name, "bold") + _table(run, canvas) for run in runs]
    notes = [line for run in runs for sentence in run.left_out for line in canvas.paragraph(sentence)]
    return spaced([*tables, notes])
