"""One run: its progress, its GPUs, charts, findings and the end of its log. Without a run, the GPUs alone."""

import functools
import math

from runlog.analysis.charts import Chart
from runlog.live.feed import Detail, History, RunView, Snapshot
from runlog.live.watched_run import WatchedRun
from runlog.model.finding import Finding
from runlog.model.units import duration, plural
from runlog.render import plots, report_charts
from runlog.render.canvas import Canvas, Line, Span
from runlog.render.screen import hardware, parts
from runlog.render.screen.panels import Panels
from runlog.render.watch_lines import step_items, step_of_total

_LOWEST_CHART, _TALLEST_CHART, _USUAL_CHART = 6, 24, 11
_SHORTEST_TAIL = 3
_GPU_CHARTS_EVERY_S = 15  # the GPUs' rows have their own history


def _progress(view: RunView, detail: Detail | None, canvas: Canvas) -> list[Line]:
    row = view.row
    if detail and detail.error:
        return canvas.paragraph(detail.error, "bold red")
    if view.progress is None or row.step is None:
        return [[("Waiting for the first step." if view.is_followed else "No step has been read.", "yellow")]]
    metrics = view.progress.metrics
    items = [(f"step {step_of_total(row.step, row.total_steps)}", "bold")]
    for item in step_items(metrics, view.progress.latest):
        items.append((item, "bold red" if "NaN" in item or "Inf" in item else ""))
    timing: list[Span] = [(row.status, parts.STATUS_STYLES.get(row.status, "bold red"))] if row.status else []
    if detail and detail.since_step_s is not None:
        timing.append((f"last step {plots.whole_seconds(detail.since_step_s)} ago", "dim"))
    elif row.silent_s is not None:
        timing.append((f"last line {plots.whole_seconds(row.silent_s)} ago", "dim"))
    if row.eta_s:
        timing.append((f"ETA {duration(1000 * row.eta_s)}", "dim"))
    if median_ms := metrics["latency/steady_p50_ms"]:
        timing.append((f"median {duration(median_ms)}", "dim"))
    if resumes := metrics["steps/resumes"]:
        timing.append((plural(resumes, "resume"), "dim"))
    return canvas.joined(items, "", "")[:1] + canvas.joined(timing, "", "")[:1]


def _tail(detail: Detail | None, canvas: Canvas, room: int) -> list[Line]:
    """Show the last lines of each of the run's text files, or of the first alone where there is little room."""
    tails = list(detail.tails.items())[: max(1, room // _SHORTEST_TAIL)] if detail and room > 1 else []
    lines: list[Line] = []
    for path, texts in tails:
        lines.append([("Log  ", "bold"), (canvas.clip(path, canvas.width - 5, keep_end=True), "dim")])
        lines += [[(canvas.clip(text, canvas.width), "")] for text in texts[1 - room // len(tails) :]]
    return lines


def _findings(snapshot: Snapshot, view: RunView | None) -> list[tuple[str, Finding]]:
    """List the run's findings, and those of the GPUs that are no one run's. Recent ones have their time."""
    times = {id(each.finding): f"{parts.clock_text(each.time)} " for each in snapshot.found}
    found = [each.finding for each in snapshot.found if each.run is None and (view is None or view.is_followed)]
    return [(times.get(id(each), ""), each) for each in (*found, *(view.findings if view else ()))]


class RunPage:
    """Shows `run`, or where that is None, the watch's only run."""

    def __init__(self, run: WatchedRun | None = None) -> None:
        self.run, self.shows_only_log = run, False
        self.panels = Panels()
        self._run_charts: tuple[object, list[Chart]] = (None, [])
        self._gpu_charts: tuple[float, list[Chart]] = (-math.inf, [])

    def view(self, snapshot: Snapshot) -> RunView | None:
        return snapshot.view_of(self.run) or (snapshot.runs[0] if len(snapshot.runs) == 1 else None)

    def _charts(self, detail: Detail | None, findings: list[Finding], gpus: History, now_s: float) -> list[Chart]:
        """Make the charts anew only when they have changed, since that is what has them drawn again."""
        curves = detail.curves if detail else {}
        if self._run_charts[0] != (curves, findings):
            self._run_charts = (curves, findings), report_charts.standard(curves, findings)[:4]
        if not self._gpu_charts[1] or now_s >= self._gpu_charts[0] + _GPU_CHARTS_EVERY_S:
            self._gpu_charts = now_s, hardware.charts(gpus)
        return self._run_charts[1] + self._gpu_charts[1]

    def _chart_lines(self, charts: list[Chart], canvas: Canvas, room: int) -> list[Line]:
        charts = charts[: plots.per_row(canvas, 12) * max(1, room // _USUAL_CHART)]
        if room < _LOWEST_CHART or not charts:
            return []
        across = plots.per_row(canvas, len(charts))
        cells = [(chart, functools.partial(plots.panel, chart, canvas)) for chart in charts]
        return self.panels.lines(cells, canvas, across, min(_TALLEST_CHART, room // math.ceil(len(charts) / across)))

    def lines(self, snapshot: Snapshot, canvas: Canvas, height: int) -> list[Line]:
        view, self.panels.is_complete = self.view(snapshot), True
        detail = snapshot.detail if view and snapshot.detail and snapshot.detail.run is view.run else None
        gpus = detail.gpus if detail else {} if view else snapshot.gpus
        subject = view.row.name if view and len(snapshot.runs) > 1 else " ".join(snapshot.paths)
        top = [parts.heading(snapshot, subject, [hardware.models(gpus)], canvas)]
        if not snapshot.has_looked:
            return [*top, [("Reading...", "dim")]]
        if view:
            top += _progress(view, detail, canvas)
        elif snapshot.paths:
            top.append([("Waiting for the first step.", "yellow")])
        if self.shows_only_log:
            return top + (_tail(detail, canvas, height - len(top)) or [[("There is no text to show.", "dim")]])
        top += hardware.lines(gpus, detail.nodes if detail else (), canvas, max(1, height - len(top) - 7))
        if view and detail and view.row.status in ("running", "stalled") and snapshot.gpus and not gpus:
            top += canvas.paragraph("No GPU here is known to be this run's.", "dim")
        gap: list[Line] = [[]] if height - len(top) > 24 else []
        spare = height - len(top) - 3 * len(gap)
        found = _findings(snapshot, view)
        findings = parts.finding_lines(found, snapshot.notice, canvas, max(2, spare // 4))
        spare -= len(findings)
        tail_room = max(_SHORTEST_TAIL, spare // 4) if detail and detail.tails else 0
        charts = self._charts(detail, [finding for _, finding in found], gpus, snapshot.time)
        drawn = self._chart_lines(charts, canvas, spare - tail_room)
        return [*top, *gap, *drawn, *gap, *findings, *gap, *_tail(detail, canvas, spare - len(drawn))]
