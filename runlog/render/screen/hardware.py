"""A row for each GPU, or for each node of a job, and charts of the GPUs."""

import statistics
from collections.abc import Sequence

import numpy as np

from runlog.analysis.charts import Chart, Series
from runlog.live.feed import History
from runlog.live.nodes import Node
from runlog.model.telemetry import GpuSample
from runlog.render.canvas import Canvas, Line, line_width
from runlog.render.watch_lines import UNKNOWN, gpu_label, gpu_state, known, memory_text, pair

_CHARTED = (("util_pct", "Utilization", "pct"), ("power_w", "Power", "W"), ("memory_used_bytes", "Memory", "bytes"))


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


def _table(rows: list[dict[str, Line]], canvas: Canvas) -> list[Line]:
    """Lay out as many columns as fit, in order of importance."""
    rows.insert(0, {heading: [(heading, "bold")] for heading in rows[0]})
    lines: list[Line] = [[] for _ in rows]
    gap, used = 1 if canvas.width < 100 else 2, 0
    for heading in rows[0]:
        widths = [line_width(row[heading]) for row in rows]
        if used + (width := max(widths)) <= canvas.width and (heading != "State" or any(widths[1:])):
            used += width + gap
            for line, row, own_width in zip(lines, rows, widths):
                line += [*row[heading], (" " * (width - own_width + gap), "")]
    return lines


def lines(gpus: History, nodes: Sequence[Node], canvas: Canvas, most_rows: int) -> list[Line]:
    """Draw a row for each GPU, or for each of several nodes. If not all fit, the nodes in trouble come first."""
    if len(nodes) > 1:
        if len(nodes) > most_rows:
            nodes = sorted(nodes, key=lambda each: (each.status in ("running", "finished"), -(each.behind_steps or 0)))
        latest = [(node, samples[-1]) for (node, _), samples in gpus.items()]
        rows = [_node_cells(each, [gpu for node, gpu in latest if node == each.node], canvas) for each in nodes]
        way = "--format json has all"
    else:
        extra, way = max(0, canvas.width - 120), "--gpu chooses"
        rows = [_gpu_cells(each, canvas, 8 + extra // 8, 10 + extra // 3) for each in gpus.values()]
    table = _table(rows[:most_rows], canvas) if rows else []
    if len(rows) > most_rows:
        table.append([(f"and {len(rows) - most_rows} more; {way}", "dim")])
    return table


def models(gpus: History) -> str:
    names = dict.fromkeys((samples[-1].name or "GPU").removeprefix("NVIDIA ") for samples in gpus.values())
    return f"{len(gpus)} x {', '.join(names)}" if gpus else ""


def charts(gpus: History) -> list[Chart]:
    rounds, drawn = list(zip(*gpus.values())), []
    for name, title, unit in _CHARTED:
        points = [
            (samples[0].time or 0, statistics.fmean(values))
            for samples in rounds
            if (values := [value for gpu in samples if (value := getattr(gpu, name)) is not None])
        ]
        if len(points) > 1:
            times_s, means = np.array(points).T
            series = Series(title, times_s - times_s[-1], means)
            drawn.append(Chart(f"{title}, mean of the GPUs", [series], unit, "time", "s"))
    return drawn
