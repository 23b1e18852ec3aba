"""The live screen: the run, a row for each GPU, plots, and findings as they happen."""

import statistics
import time
from collections import deque
from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len

from runlog.analysis.charts import Chart, Series
from runlog.live.events import Event, Found, Stepped
from runlog.live.nodes import Node
from runlog.live.session import Watch
from runlog.model.telemetry import GpuSample
from runlog.model.units import duration, plural
from runlog.render import findings, plots, report_charts
from runlog.render.canvas import SEVERITY_STYLES, Canvas, Line, line_width
from runlog.render.watch_lines import UNKNOWN, gpu_label, gpu_state, known, memory_text, pair, step_items

_LOWEST_PLOT, _TALLEST_PLOT = 6, 16
_KEPT_FINDINGS = 100


def _process_text(sample: GpuSample) -> str:
    names = [f"{each['pid']} {(each['name'] or '').rpartition('/')[2]}".strip() for each in sample.processes or ()]
    return ", ".join(names)


def _gpu_cells(history: Sequence[GpuSample], canvas: Canvas, bar_width: int, spark_width: int) -> dict[str, Line]:
    gpu = history[-1]
    used, total = gpu.memory_used_bytes, gpu.memory_total_bytes
    is_harmed = gpu.lost or gpu.is_throttled
    recent = [history[index].util_pct for index in range(max(0, len(history) - spark_width), len(history))]
    state = gpu_state(gpu) or ("MIG" if gpu.mig else "")
    if gpu.is_throttled and not gpu.lost:
        state = "throttled"
    return {
        "GPU": [(gpu_label(gpu), "dim" if gpu.visible is False else "bold")],
        "Utilization": [
            *canvas.bar((gpu.util_pct or 0) / 100, bar_width, "green"),
            (f"{known(gpu.util_pct, '{:.0f}%'):>5}", ""),
        ],
        "Memory": [*canvas.bar(used / total if used and total else 0, bar_width, "blue"), (f" {memory_text(gpu)}", "")],
        "Power": [(pair(gpu.power_w, gpu.power_limit_w, "{:.0f}", "W"), "")],
        "Temp": [(known(gpu.temperature_c, "{:.0f} C"), "red" if is_harmed else "")],
        "State": [(state[:12], "bold red" if is_harmed else "dim")],
        "History": [(canvas.sparkline(recent, (0, 100)).rjust(spark_width), "green")],
        "Clock": [(known(gpu.sm_clock_mhz, "{:.0f} MHz"), "")],
        "SM": [(known(gpu.sm_active_pct, "{:.0f}%"), "")],
        "Tensor": [(known(gpu.tensor_active_pct, "{:.0f}%"), "")],
        "Processes": [(canvas.clip(_process_text(gpu), 24), "dim")],
    }


def _node_cells(node: Node, gpus: Sequence[GpuSample], canvas: Canvas) -> dict[str, Line]:
    gpus = gpus if node.status == "running" else []  # its last readings are not the present ones
    fullest = max(gpus, key=lambda gpu: gpu.memory_used_bytes or 0, default=None)
    loads: Line = [
        (
            "LOST" if gpu.lost else known(gpu.util_pct, "{:.0f}").rjust(4),
            "bold red" if gpu.lost or gpu.is_throttled else "",
        )
        for gpu in gpus
    ]
    powers_w = [gpu.power_w for gpu in gpus if gpu.power_w is not None]
    return {
        "Node": [(canvas.clip(node.node, 12, keep_end=True), "bold")],
        "Status": [(node.status or "silent", "" if node.status in ("running", "finished") else "bold red")],
        "Step": [(known(node.step, "{:,}"), "")],
        "Behind": [(f"{node.behind_steps:,}" if node.behind_steps else "", "bold yellow")],
        "Each GPU, %": loads,
        "Fullest": [(memory_text(fullest) if fullest else UNKNOWN, "")],
        "Host": [(canvas.clip(node.host, 16), "dim")],
        "Power": [(f"{sum(powers_w):,.0f} W" if powers_w else UNKNOWN, "")],
    }


def _hardware(watch: Watch, canvas: Canvas, most_rows: int) -> list[Line]:
    """Draw a row for each GPU, or for each of several nodes. If not all fit, the nodes in trouble come first."""
    if len(nodes := watch.runs[0].nodes if watch.runs else []) > 1:
        if len(nodes) > most_rows:
            nodes = sorted(nodes, key=lambda each: (each.status in ("running", "finished"), -(each.behind_steps or 0)))
        rows, way = (
            [_node_cells(each, watch.runs[0].gpus.latest(each.node), canvas) for each in nodes],
            "--format json has all",
        )
    else:
        extra, way = max(0, canvas.width - 120), "--gpu chooses"
        rows = [_gpu_cells(each, canvas, 8 + extra // 8, 10 + extra // 3) for each in watch.gpus.history.values()]
    lines = _table(rows[:most_rows], canvas) if rows else []
    if len(rows) > most_rows:
        lines.append([(f"and {len(rows) - most_rows} more; {way}", "dim")])
    return lines


def _table(rows: list[dict[str, Line]], canvas: Canvas) -> list[Line]:
    """Lay out as many columns as fit, in order of importance."""
    rows.insert(0, {heading: [(heading, "bold")] for heading in rows[0]})
    lines: list[Line] = [[] for _ in rows]
    gap, used = 1 if canvas.width < 100 else 2, 0
    for heading in rows[0]:
        width = max(line_width(row[heading]) for row in rows)
        if used + width <= canvas.width and (heading != "State" or any(line_width(row[heading]) for row in rows[1:])):
            used += width + gap
            for line, row in zip(lines, rows):
                line += [*row[heading], (" " * (width - line_width(row[heading]) + gap), "")]
    return lines


class Screen:
    def __init__(self) -> None:
        self._steps: Stepped | None = None
        self._findings: deque[Found] = deque(maxlen=_KEPT_FINDINGS)
        self._notice = ""
        self._plots: tuple[object, list[Line]] = (None, [])

    def take(self, event: Event) -> None:
        if isinstance(event, Stepped):
            self._steps = event
        elif isinstance(event, Found):
            self._findings.append(event)

    def notice(self, text: str) -> None:
        self._notice = text

    def _heading(self, watch: Watch, canvas: Canvas) -> Line:
        gpus = [history[-1] for history in watch.gpus.history.values()]
        names = ", ".join(dict.fromkeys((gpu.name or "GPU").removeprefix("NVIDIA ") for gpu in gpus))
        parts = [
            canvas.clip(" ".join(watch.plan.paths), canvas.width // 3, keep_end=True),
            f"{len(gpus)} x {names}" if gpus else "",
        ]
        right = f"{time.strftime('%H:%M:%S', time.localtime(watch.clock.unix_s()))}  q quits"
        left = canvas.clip(canvas.dot.join(filter(None, parts)), canvas.width - len(right) - 15)
        return [("runlog watch  ", "bold"), (left, ""), (right.rjust(canvas.width - 14 - cell_len(left)), "dim")]

    def _progress(self, watch: Watch, canvas: Canvas) -> list[Line]:
        if self._steps is None or (pace := watch.runs[0].pace).step is None:
            return [[("Waiting for the first step.", "yellow")]] if watch.plan.paths else []
        metrics, total = self._steps.metrics, pace.total_steps
        step = f"step {pace.step:,}" + (f" of {total:,}" if total else "")
        timing = [f"last step {plots.whole_seconds(pace.silence_s(watch.clock.monotonic_s()) or 0)} ago"]
        timing += [f"ETA {duration(1000 * remaining_s)}"] if (remaining_s := pace.remaining_s()) else []
        timing += [f"median {duration(ms)}"] if (ms := metrics["latency/steady_p50_ms"]) else []
        timing += [plural(resumes, "resume")] if (resumes := metrics["steps/resumes"]) else []
        items = [
            (step, "bold"),
            *(
                (each, "bold red" if "NaN" in each or "Inf" in each else "")
                for each in step_items(metrics, self._steps.latest)
            ),
        ]
        later = [(each, "bold red" if pace.is_stalled and not index else "dim") for index, each in enumerate(timing)]
        return canvas.joined(items, "", "")[:1] + canvas.joined(later, "", "")[:1]

    def _finding_lines(self, canvas: Canvas, room: int) -> list[Line]:
        """Show the newest findings that fit whole. The latest error keeps its place."""
        newest = list(reversed(range(len(self._findings))))
        errors = [index for index in newest if self._findings[index].finding.severity == "error"]
        shown: dict[int, list[Line]] = {}
        for index in dict.fromkeys(errors[:1] + newest):
            event = self._findings[index]
            finding = event.finding
            spans = [
                (time.strftime("%H:%M:%S ", time.localtime(event.time)), "dim"),
                (f"{finding.severity} {finding.rule}: ", SEVERITY_STYLES[finding.severity]),
                (finding.message, ""),
            ]
            own = canvas.wrap(spans, rest=" " * 9)
            if shown and sum(map(len, shown.values())) + len(own) > room:
                break
            shown[index] = own
        lines = [line for index in sorted(shown) for line in shown[index]]
        counts = findings.tally([event.finding for event in self._findings])
        title: Line = [("Findings  ", "bold"), (counts, "") if counts else ("none", "green")]
        if self._notice:
            title.append((canvas.clip(canvas.dot + self._notice, canvas.width - line_width(title)), "dim"))
        return [title, *lines[:room]]

    def _gpu_plots(self, watch: Watch) -> list[Chart]:
        kinds = [
            ("util_pct", "Utilization", "pct"),
            ("power_w", "Power", "W"),
            ("memory_used_bytes", "Memory", "bytes"),
        ]
        rounds, drawn = list(zip(*watch.gpus.history.values())), []
        for name, title, unit in kinds:
            points = [
                (each[0].time or 0, values)
                for each in rounds
                if (values := [v for gpu in each if (v := getattr(gpu, name)) is not None])
            ]
            if len(points) > 1:
                times_s, means = np.array([(time_s, statistics.fmean(values)) for time_s, values in points]).T
                series = Series(title, times_s - times_s[-1], means)
                drawn.append(Chart(f"{title}, mean of the GPUs", [series], unit, "time", "s"))
        return drawn

    def _plot_lines(self, watch: Watch, canvas: Canvas, room: int) -> list[Line]:
        """Draw the plots, afresh only when what they show has changed."""
        across = plots.per_row(canvas, 12)
        down = max(1, min(3, room // 11))
        shown = [event.finding for event in self._findings]
        drawn = report_charts.standard(live.curves(), shown)[:4] if watch.runs and (live := watch.runs[0].live) else []
        # The GPUs' rows have their own history, so their plots need only follow now and then.
        moment = int(watch.clock.monotonic_s() // 5) if len(drawn) < across * down else None
        key = (canvas, room, id(self._steps), len(shown), moment, min(3, *map(len, watch.gpus.history.values()), 3))
        if key != self._plots[0]:
            drawn = (drawn + (self._gpu_plots(watch) if moment is not None else []))[: across * down]
            rows = -(-len(drawn) // plots.per_row(canvas, len(drawn)))
            self._plots = key, plots.grid(drawn, canvas, min(_TALLEST_PLOT, room // rows)) if drawn else []
        return self._plots[1]

    def lines(self, watch: Watch, canvas: Canvas, height: int) -> list[Line]:
        top = [self._heading(watch, canvas), *self._progress(watch, canvas)]
        top += _hardware(watch, canvas, max(1, height - len(top) - 4))
        spare = height - len(top) - 1
        bottom = self._finding_lines(
            canvas, max(1, min(spare, max(4, spare // 4))) if spare >= _LOWEST_PLOT + 4 else max(1, spare)
        )
        room = height - len(top) - len(bottom)
        gap: list[Line] = [[]] if room > 12 else []
        middle = self._plot_lines(watch, canvas, room - 2 * len(gap)) if room >= _LOWEST_PLOT else []
        if middle:
            middle = middle + gap
        return [*top, *gap, *middle, *bottom][:height]
