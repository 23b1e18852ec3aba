"""What `runlog plot` shows: a chart for each key, with the runs or their groups overlaid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runlog.analysis import plotting
from runlog.analysis.charts import Chart, Mark, Series
from runlog.analysis.groups import param_named
from runlog.analysis.param_differences import canonical, in_order
from runlog.analysis.reports import SCHEMA, Report
from runlog.discovery.walking import natural_order
from runlog.model.errors import RunlogError, suggest
from runlog.model.units import excerpt, number, plural
from runlog.timeline.run import Run

_AXES = ("step", "time", "tokens", "epoch")
_MOST_NAMED = 3


@dataclass(frozen=True)
class Request:
    """The options of `runlog plot`. Without `x`, a key goes by step, or else by the axis that it has."""

    metrics: Sequence[str] = ()
    x: str | None = None
    smooth: float = 0
    log_y: bool = False
    y_range: tuple[float | None, float | None] = (None, None)
    group_by: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.smooth < 1:
            raise RunlogError(f"--smooth {self.smooth:g}: give a weight of at least 0 and below 1, such as 0.9.")
        ends = [each for each in self.y_range if each is not None]
        if not all(map(math.isfinite, ends)) or (len(ends) == 2 and ends[0] >= ends[1]):
            raise RunlogError("--y: the ends must be finite, and the first must be below the second.")
        if self.log_y and any(each <= 0 for each in ends):
            raise RunlogError("--y: on a log scale the ends must be above 0. Leave one out to have it chosen.")


@dataclass(kw_only=True)
class Plotted(Report):
    """Holds what is drawn or listed of one run."""

    own_names: dict[str, str]  # the field that each of the log's keys fills
    known: list[str]
    left_out: list[str]  # sentences on the parts of the log that give no points
    answered: set[str] = field(default_factory=set)  # the names and globs that it has a key for
    points: dict[tuple[str, str], plotting.Points] = field(default_factory=dict)  # by key and axis
    figures: dict[str, dict[str, float | None]] = field(default_factory=dict)


def _points(run: Run, key: str, x: str | None) -> tuple[str, plotting.Points] | None:
    for axis in (x,) if x else ("step", "time", "epoch"):
        if (points := plotting.points_of(run, key, axis)) is None:
            return None
        if np.isfinite(points[0]).any():
            return axis, points
    return (x or "step", points) if points else None


def _left_out(run: Run) -> list[str]:
    said = []
    if unreadable := [each for each in run.log.flaws if each.kind == "unreadable-line"]:
        said.append(f"{run.source}: {plural(len(unreadable), 'line')} could not be read; `runlog validate` says why.")
    if run.trainings and run.reading.training is None:
        said.append(f"{run.source}: this is the last of {len(run.trainings):,} trainings; --training N picks another.")
    return said


def plotted(run: Run, request: Request, is_listed: bool = False) -> Plotted:
    """Take the wanted keys from a run: their points, or for a list only their figures."""
    own_names = plotting.own_names(run)
    known = [*plotting.keys_of(run), *own_names]
    result = Plotted.of(
        run, findings=[], contract="", restart_costs_s=[], own_names=own_names, known=known, left_out=_left_out(run)
    )
    unasked = known if is_listed else plotting.default_keys(run)
    for wanted in request.metrics or unasked:
        for key in plotting.matching(run, wanted) if request.metrics else [wanted]:
            if found := _points(run, key, request.x):
                axis, points = found
                result.answered.add(wanted)
                if is_listed:
                    result.figures[key] = plotting.figures_of(Series(key, *points))
                else:
                    result.points[key, axis] = points
    return result


def _some(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(excerpt, names[:_MOST_NAMED])) + rest


def check_keys(runs: Sequence[Plotted], request: Request) -> None:
    """Refuse a name or a glob that no run has a key for."""
    known = dict.fromkeys(key for run in runs for key in run.known)
    for wanted in request.metrics:
        if not any(wanted in run.answered for run in runs):
            holding = [key for key in known if wanted.strip("*").lower() in key.lower() and key != wanted]
            offer = f"Did you mean {_some(holding)}?" if holding else suggest(wanted, known)
            raise RunlogError(f"--metric {wanted}: no run has values of such a key. {offer} --list shows every key.")


def _groups(runs: Sequence[Plotted], wanted: Sequence[str]) -> dict[str, list[Plotted]]:
    """Group the runs by these params. Spellings of one number, such as 1e-3 and 0.001, are one."""
    keys = [param_named(name, runs) for name in wanted]
    groups: dict[tuple[Any, ...], tuple[str, list[Plotted]]] = {}
    for run in runs:
        values = [run.params.get(key, "(none)") for key in keys]
        name = " ".join(f"{param}={value}" for param, value in zip(wanted, values))
        groups.setdefault(tuple(map(canonical, values)), (name, []))[1].append(run)
    return dict(groups[values] for values in sorted(groups, key=lambda values: list(map(in_order, values))))


def mean_of(name: str, members: Sequence[Series]) -> Series:
    """Give the mean, least and greatest of the runs that reach each x. One NaN makes all three NaN."""
    xs = np.unique(np.concatenate([each.x for each in members]))
    total, count = np.zeros(len(xs)), np.zeros(len(xs))
    low, high = np.full(len(xs), math.inf), np.full(len(xs), -math.inf)
    with np.errstate(all="ignore"):
        for member in members:
            rising = member.take(np.argsort(member.x, kind="stable"))
            reach = slice(np.searchsorted(xs, rising.x[0]), np.searchsorted(xs, rising.x[-1], "right"))
            ys = np.interp(xs[reach], rising.x, rising.y)
            total[reach] += ys
            count[reach] += 1
            low[reach], high[reach] = np.minimum(low[reach], ys), np.maximum(high[reach], ys)
    return Series(name, xs, np.clip(total / count, low, high), low=low, high=high)


@dataclass(frozen=True)
class Overlays:
    """Holds the charts. Each has a series for every one of `names`, in that order, which may be empty."""

    names: list[str]
    charts: list[Chart]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        def entry(series: Series) -> dict[str, Any]:
            layers = {name: values.tolist() for name, values in series.layers.items() if name != "raw"}
            return {"run": series.name, "x": series.x.tolist(), **layers}

        plots = [
            {"key": chart.title, "axis": chart.x_label, "series": [entry(each) for each in chart.series if len(each.x)]}
            for chart in sorted(self.charts, key=lambda each: natural_order(each.title))
        ]
        return {"schema": SCHEMA, "plots": plots, "notes": self.notes}


def _early_ends(group: str, members: Sequence[Series]) -> list[Mark]:
    """Mark where a run stops well before the rest of its group, since the mean then jumps."""
    start, end = min(each.x.min() for each in members), max(each.x.max() for each in members)
    return [
        Mark(float(each.x.max()), "warning", f"The mean of {group} goes on without {each.name}, which ends")
        for each in members
        if each.x.max() < end - 0.05 * (end - start)
    ]


def _chart(key: str, axis: str, groups: dict[str, list[Plotted]], request: Request) -> Chart:
    lines, every, marks = [], [], []
    for name, runs in groups.items():
        members = [plotting.placed_series(run.name, run.points[key, axis]) for run in runs if (key, axis) in run.points]
        members = [each.smoothed(request.smooth) for each in members if len(each.x)]
        every += members
        if not members:
            lines.append(Series(name, np.empty(0), np.empty(0)))
        elif request.group_by:
            lines.append(mean_of(name, members))
            marks += _early_ends(name, members)
        else:
            lines += members
    chart = plotting.chart_of(key, every, axis)
    return replace(chart, series=lines, marks=[*marks, *chart.marks], log_y=request.log_y, y_range=request.y_range)


def _omissions(runs: Sequence[Plotted], request: Request) -> list[str]:
    """Say which runs lack what was asked for, and which values have no place on the axis."""
    notes = [
        f"No {wanted} in {_some(lacking)}."
        for wanted in request.metrics
        if (lacking := [run.name for run in runs if wanted not in run.answered])
    ]
    notes += [sentence for run in runs for sentence in run.left_out]
    if not request.metrics and (empty := [run.name for run in runs if not run.points]):
        notes.append(f"Nothing to plot in {_some(empty)}.")
    for axis in dict.fromkeys(axis for run in runs for _, axis in run.points):
        unplaced = {
            run.name: count
            for run in runs
            if (count := sum(int((~np.isfinite(xs)).sum()) for (_, own), (xs, _) in run.points.items() if own == axis))
        }
        if unplaced:
            notes.append(
                f"Left out, with no known {axis}: {plural(sum(unplaced.values()), 'value')} of {_some([*unplaced])}."
            )
    return notes


def overlays_of(runs: Sequence[Plotted], request: Request) -> Overlays:
    check_keys(runs, request)
    groups = _groups(runs, request.group_by) if request.group_by else {run.name: [run] for run in runs}
    wanted = dict.fromkeys(each for run in runs for each in run.points)
    if not wanted:
        raise RunlogError(f"{runs[0].source}: no numbers by step to plot. `runlog inspect` shows what was read.")
    charts = [_chart(key, axis, groups, request) for key, axis in wanted]
    if not (charts := [chart for chart in charts if any(len(each.x) for each in chart.series)]):
        known = [each for each in (*_AXES, *runs[0].known) if each != request.x]
        offer = "Leave out --x, or name another axis." if request.x in _AXES else suggest(request.x or "", known)
        raise RunlogError(f"--x {request.x or 'step'}: no run logs that beside these keys. {offer}")
    notes = _omissions(runs, request)
    marked = {mark.label: (chart.x_label, mark.x) for chart in charts for mark in chart.marks}
    notes += [f"{label} at {axis} {number(x)}." for label, (axis, x) in marked.items()]
    return Overlays(list(groups), charts, notes)


def listing_of(runs: Sequence[Plotted]) -> dict[str, Any]:
    """Return the JSON of `--list`."""
    entries = [
        {"name": run.name, "keys": {key: run.figures[key] for key in sorted(run.figures, key=natural_order)}}
        for run in runs
    ]
    return {"schema": SCHEMA, "runs": entries, "notes": [sentence for run in runs for sentence in run.left_out]}
