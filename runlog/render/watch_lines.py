"""A watch's events as plain lines, for a pipe."""

import time
from collections.abc import Callable
from typing import Any

from runlog.live.events import Ended, Event, Found, NodesSeen, RunRow, RunsSeen, Sampled, Started, Stepped
from runlog.live.nodes import Node
from runlog.metrics.figures import loss_text, score_text
from runlog.model.telemetry import GpuSample
from runlog.model.units import GIB, duration, number, plural
from runlog.render import findings
from runlog.render.canvas import Canvas, Line

UNKNOWN = "-"


def known(value: float | None, template: str) -> str:
    return UNKNOWN if value is None else template.format(value)


def pair(value: float | None, limit: float | None, template: str, unit: str) -> str:
    """Write a reading with its limit, such as `500/700 W`."""
    if value is None:
        return UNKNOWN
    numbers = [template.format(each) for each in (value, limit) if each is not None]
    return f"{'/'.join(numbers)} {unit}"


def gpu_label(sample: GpuSample) -> str:
    return f"{sample.index}*" if sample.visible else str(sample.index)


def memory_text(sample: GpuSample) -> str:
    """Write the memory in use. Where the GPU does not say, as with unified memory, its processes may."""
    held = [each["memory_used_bytes"] for each in sample.processes or () if each["memory_used_bytes"] is not None]
    used = sum(held) if sample.memory_used_bytes is None and held else sample.memory_used_bytes
    return pair(used and used / GIB, sample.memory_total_bytes and sample.memory_total_bytes / GIB, "{:.1f}", "GiB")


def gpu_state(sample: GpuSample) -> str:
    return "LOST" if sample.lost else ",".join(sample.throttle or ())


def step_items(metrics: dict[str, Any], latest: dict[str, float]) -> list[str]:
    writers: dict[str, tuple[str, Callable[[float], str]]] = {
        "train_loss": ("loss {}", loss_text),
        "grad_norm": ("grad {}", number),
        "wall_ms": ("{}", duration),
        "tokens_per_sec": ("{} tokens/s", number),
    }
    if "train_loss" not in latest and metrics["loss/last"] is not None:  # a bar moves on between printed losses
        latest = latest | {"train_loss": metrics["loss/last"]}
    items = [template.format(write(latest[name])) for name, (template, write) in writers.items() if name in latest]
    if metrics["loss/val_last"] is not None:
        items.append(f"val {number(metrics['loss/val_last'])}")
    if (score := metrics["score/last"]) is not None:
        best = metrics["score/best"]
        items.append(f"score {score_text(score)}" + ("" if best in (None, score) else f" (best {score_text(best)})"))
    return items


def _node_text(node: Node) -> str:
    behind = f"{node.behind_steps:,} behind" if node.behind_steps else ""
    return "  ".join(filter(None, (f"node {node.node}", node.status or "silent", known(node.step, "step {}"), behind)))


def step_of_total(step: int | None, total_steps: int | None) -> str:
    return known(step, "{:,}") + (f" of {total_steps:,}" if total_steps and step is not None else "")


def _row_text(row: RunRow) -> str:
    step = "" if row.step is None else f"  step {step_of_total(row.step, row.total_steps)}"
    return f"[{row.name}] {row.status or 'status unknown'}{step}"


def verdict_lines(event: Ended, canvas: Canvas) -> list[Line]:
    """Sum up one of several runs in a line, with its warnings and errors below."""
    summary = event.summary
    faults = [each for each in summary.findings if each.reaches("warning")]
    step = summary.metrics["steps/last"]
    items = [summary.status, "no step" if step is None else f"step {step:,}", *step_items(summary.metrics, {})]
    items.append(findings.tally(faults) or "no warning or error")
    spans = [(event.run or summary.name, "bold"), *((item, "") for item in items if item)]
    return canvas.joined(spans, "", "  ") + findings.finding_lines(faults, canvas)


def lines_of(event: Event, canvas: Canvas, names_the_run: bool = False) -> list[Line]:
    stamp = (time.strftime("%H:%M:%S ", time.localtime(event.time)), "dim")
    if isinstance(event, RunsSeen):
        return [[stamp, (canvas.safe(_row_text(row)), "")] for row in event.runs]
    if names_the_run and not isinstance(event, Started) and event.run:
        stamp = (f"{stamp[0]}[{canvas.safe(event.run)}] ", "dim")
    if isinstance(event, Found):
        hint = canvas.wrap([(f"hint: {event.finding.hint}", "dim")], " " * 9, " " * 15)
        return canvas.wrap([stamp, *findings.finding_spans(event.finding, canvas)], rest=" " * 9) + hint
    if isinstance(event, Started) and event.gpus:
        names = ", ".join(dict.fromkeys(gpu["name"] or "unnamed" for gpu in event.gpus))
        text = f"watching {plural(len(event.gpus), 'GPU')}: {names}; driver {event.driver or 'unknown'}"
    elif isinstance(event, Sampled):
        gpu = event.sample
        readings = (
            known(gpu.util_pct, "{:3.0f}%"),
            memory_text(gpu),
            pair(gpu.power_w, gpu.power_limit_w, "{:.0f}", "W"),
        )
        more = (known(gpu.temperature_c, "{:.0f} C"), known(gpu.sm_clock_mhz, "{:.0f} MHz"), gpu_state(gpu))
        node = f"node {event.node} " if event.node else ""
        text = "  ".join((f"{node}gpu {gpu_label(gpu)}", *readings, *more))
    elif isinstance(event, Stepped) and event.metrics["steps/count"]:
        text = "  ".join((f"step {event.metrics['steps/last']}", *step_items(event.metrics, event.latest)))
    elif isinstance(event, NodesSeen) and len(event.nodes) > 1:
        return [[stamp, (canvas.safe(_node_text(each)), "")] for each in event.nodes]
    else:
        return []
    return [[stamp, (canvas.safe(text), "")]]
