"""A summary's figures in words: a label and its items for each row. Text and Markdown both use them."""

from collections.abc import Callable, Iterator
from typing import Any

from runlog.analysis.reports import Summary
from runlog.model.ending import CAUSES
from runlog.model.units import duration, energy, number, plural, quantity, size

Row = tuple[str, list[str]]

TIME_PARTS = {
    "productive_s": "productive",
    "replayed_s": "replayed",
    "restart_s": "restarts",
    "between_steps_s": "between steps",
}


def _items(metrics: dict[str, Any], *specs: tuple[str, str, Callable[[Any], str]]) -> list[str]:
    """Each known figure, written into its template."""
    return [template.format(write(metrics[key])) for key, template, write in specs if metrics.get(key) is not None]


def loss_text(loss: float) -> str:
    """Four digits, with trailing zeros, so that losses line up and 11.00 does not read as a count."""
    return f"{loss:#.4g}" if 0 < abs(loss) < 999 else number(loss)


def seconds(value_s: float) -> str:
    return duration(value_s * 1000)


def _steps(summary: Summary) -> Row:
    metrics, unit = summary.metrics, summary.step_unit
    if not metrics["steps/count"]:
        return "Steps", []
    cadence = metrics["steps/cadence"] or 1
    items = [f"{metrics['steps/count']:,}" + " logged" * (cadence > 1)]
    if unit != "row":
        total = f" of {summary.total_steps:,}" if summary.total_steps else ""
        items.append(f"{metrics['steps/first']:,} to {metrics['steps/last']:,}{total}")
    items += [f"every {cadence:,} {unit}s"] * (cadence > 1) + [plural(metrics["steps/ranks"], "rank")] * (
        metrics["steps/ranks"] > 1
    )
    items += [plural(metrics["steps/resumes"], "resume")] * bool(metrics["steps/resumes"])
    return f"{unit.capitalize()}s", items + [f"{metrics['steps/superseded']:,} superseded"] * bool(
        metrics["steps/superseded"]
    )


def _loss(metrics: dict[str, Any], arrow: str) -> Iterator[Row]:
    ends = (
        []
        if metrics["loss/last"] is None
        else [f"{loss_text(metrics['loss/first'])} {arrow} {loss_text(metrics['loss/last'])}"]
    )
    validation = _items(metrics, ("loss/val_last", "validation {}", loss_text))
    if validation and metrics["loss/val_best"] not in (None, metrics["loss/val_last"]):
        validation[0] += f" (best {loss_text(metrics['loss/val_best'])})"
    rows = {
        "Loss": ("loss", ends + _items(metrics, ("loss/min", "min {}", loss_text)) + validation),
        "Grad norm": (
            "grad_norm",
            _items(metrics, ("grad_norm/p50", "{} median", number), ("grad_norm/max", "max {}", number)),
        ),
    }
    for label, (name, items) in rows.items():
        yield (
            label,
            items + [f"{metrics[f'{name}/non_finite'] or 0:,} not finite"] * bool(metrics[f"{name}/non_finite"]),
        )


def _step_time(summary: Summary) -> Row:
    metrics, unit = summary.metrics, summary.step_unit
    items = _items(
        metrics,
        *(
            (f"latency/{key}_ms", template, duration)
            for key, template in (("p50", "{} median"), ("p90", "p90 {}"), ("p99", "p99 {}"))
        ),
    )
    if items:
        items.append(f"max {duration(metrics['latency/max_ms'])} at {unit} {metrics['latency/slowest_step']:,}")
        items.append(f"{duration(metrics['latency/steady_p50_ms'])} after warm-up")
        is_derived, cadence = summary.fields["wall_ms"]["derived"], metrics["steps/cadence"] or 1
        if cadence > 1:
            items.append(f"{cadence:,}-{unit} averages" if is_derived else f"one reading every {cadence:,} {unit}s")
        items += ["derived from the clock"] * is_derived
    return "Epoch time" if unit == "epoch" else "Step time", items


def _throughput(summary: Summary) -> Row:
    metrics = summary.metrics
    is_per_gpu = summary.fields.get("tokens_per_sec", {}).get("per_gpu")
    scope = " per GPU" if is_per_gpu else " as a rank logs it" if (metrics["steps/ranks"] or 1) > 1 else ""
    items = _items(metrics, ("throughput/tokens_per_sec", "{} tokens/s" + scope, number))
    if (wall := metrics["throughput/wall_tokens_per_sec"]) and wall < 0.99 * metrics["throughput/tokens_per_sec"]:
        items.append(f"{number(wall)} by the wall clock")
    counted = "{} tokens" + (" per GPU" if is_per_gpu and "tokens_seen" not in summary.fields else "")
    return "Throughput", items + _items(
        metrics,
        ("throughput/tokens", counted, quantity),
        ("throughput/samples_per_sec", "{} samples/s", number),
        ("throughput/steps_per_sec", f"{{}} {summary.step_unit}s/s", lambda value: number(value, 3)),
        ("throughput/mfu_pct", "MFU {}", lambda pct: f"{pct:,.1f}%" + " (impossible)" * (pct > 100)),
    )


def _gpu(metrics: dict[str, Any]) -> Row:
    items = _items(
        metrics,
        ("gpu/util_mean_pct", "{} mean utilization", "{:.1f}%".format),
        ("gpu/power_max_w", "max {} W", "{:,.0f}".format),
        ("gpu/energy_j", "{}", energy),
        ("gpu/energy_j_per_million_tokens", "{} for each million tokens", energy),
    )
    return "GPU", items + (
        [f"{plural(metrics['gpu/samples'], 'sample')} of {plural(metrics['gpu/count'], 'GPU')}"]
        if metrics["gpu/samples"]
        else []
    )


def _memory(summary: Summary) -> Row:
    metrics = summary.metrics
    peak, capacity, accounted = (
        metrics[f"memory/{key}"] for key in ("peak_bytes", "capacity_bytes", "total_device_bytes")
    )
    at = "" if metrics["memory/peak_step"] is None else f" at {summary.step_unit} {metrics['memory/peak_step']:,}"
    is_reserved = "memory_reserved_bytes" in summary.fields and "memory_bytes" not in summary.fields
    items = _items(metrics, ("memory/peak_bytes", f"{{}} peak{' reserved' * is_reserved}{at}", size))
    items += [] if is_reserved else _items(metrics, ("memory/peak_reserved_bytes", "{} reserved", size))
    items += _items(metrics, ("memory/headroom_bytes", f"{{}} headroom of {size(capacity or 0)}", size))
    is_measured = metrics["gpu/samples"] or is_reserved or "memory_bytes" in summary.fields
    if is_measured and peak is not None and accounted is not None:
        items.append(
            f"{size(abs(peak - accounted))} {'unexplained by' if peak >= accounted else 'less than'} the breakdown"
        )
    return "Memory", items + ([f"{size(host)} host peak"] if (host := metrics["memory/peak_host_bytes"]) else [])


def time_parts(metrics: dict[str, Any]) -> dict[str, float]:
    """The shares of wall time, where there is a clock. Of the steps' time, only what goodput counts is productive."""
    if metrics["time/goodput_pct"] is None:
        return {}
    shares = {
        label: metrics[f"time/{key}"] / metrics["time/wall_s"]
        for key, label in TIME_PARTS.items()
        if metrics[f"time/{key}"]
    }
    if shares:
        in_steps, productive = shares.pop("productive", 0), metrics["time/goodput_pct"] / 100
        shares = {"productive": productive, "waiting in steps": in_steps - productive} | shares
    return {label: share for label, share in shares.items() if share >= 0.0005}


def _time(metrics: dict[str, Any]) -> Row:
    items = _items(metrics, ("time/wall_s", "{} wall", seconds), ("time/goodput_pct", "goodput {}%", "{:.1f}".format))
    if not items and (items := _items(metrics, ("time/productive_s", "{} in steps", seconds))):
        items += [f"{seconds(metrics['time/replayed_s'])} replayed"] if metrics["time/replayed_s"] else []
        items.append("wall time unknown")
    return "Time", items


def _checkpoint(metrics: dict[str, Any]) -> Row:
    return "Checkpoint", _items(
        metrics,
        ("checkpoint/latest_complete", "{}", str),
        ("checkpoint/num_ranks", "{}", lambda count: plural(count, "shard")),
        ("checkpoint/tensors", "{}", lambda count: plural(count, "tensor")),
        ("checkpoint/elements", "{} elements", quantity),
        ("checkpoint/bytes", "{}", size),
        ("checkpoint/imbalance", "imbalance {}", "{:.2f}".format),
    )


def rows(summary: Summary, arrow: str = "to") -> list[Row]:
    """Only the rows that have data."""
    metrics = summary.metrics
    every = [
        _steps(summary),
        *_loss(metrics, arrow),
        _step_time(summary),
        _throughput(summary),
        _gpu(metrics),
        _memory(summary),
        _time(metrics),
        _checkpoint(metrics),
    ]
    return [(label, items) for label, items in every if items]


def not_logged(summary: Summary) -> list[str]:
    wanted = {
        "loss": "loss/last",
        "gradient norm": "grad_norm/non_finite",
        "step time": "latency/p50_ms",
        "tokens/s": "throughput/p50_tokens_per_sec",
        "GPU utilization": "gpu/util_mean_pct",
        "GPU memory": "memory/peak_bytes",
    }
    lacking = [what for what, key in wanted.items() if summary.metrics[key] is None]
    has_clock = "timestamp" in summary.fields or "elapsed_s" in summary.fields
    return lacking + ["a clock"] * (not has_clock) if summary.step_count else []


def verdict(summary: Summary) -> tuple[str, str]:
    """A word on soundness, and the gravest severity behind it. A log that proves nothing gets no tick."""
    worst = summary.findings[0].severity if summary.findings else "note"
    if ending := summary.ending:
        return ending.status.capitalize() + ("" if ending.is_echo else f", {CAUSES[ending.cause].label}"), "error"
    if worst in ("error", "warning"):
        return "Not sound" if worst == "error" else "Needs a look", worst
    if summary.stops_short:
        return f"Stops at {summary.step_unit} {summary.metrics['steps/last']:,} of {summary.total_steps:,}", "warning"
    if summary.step_count and summary.metrics["loss/last"] is None and summary.metrics["loss/val_last"] is None:
        return "No loss to judge by", "warning"
    return "No problems found", worst
