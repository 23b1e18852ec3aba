"""One run's summary: the verdict, the headline figures, what to do, then the detail."""

from typing import Any

from runlog.analysis import param_differences
from runlog.analysis.diagnosis import bottleneck
from runlog.analysis.diagnosis.trace import to_try
from runlog.analysis.reports import Summary
from runlog.model import provenance
from runlog.model.memory import MEMORY_COUNTS, MemoryStats
from runlog.model.shards import Checkpoint
from runlog.model.units import excerpt, plural, size
from runlog.render import findings, headlines, labelled, plots, report_charts, snapshot, tables, trace, trainings
from runlog.render.blocks import Table
from runlog.render.canvas import Canvas, Line, Span, spaced

_PLOT_HEIGHT = 10
_MOST_ITEMS = 12
_MOST_ROWS = 12
_MOST_COMPONENTS = 36
VERDICT_LOOKS = {"error": ("✗", "bold red"), "warning": ("•", "bold yellow"), "note": ("✓", "bold green")}
_MOST_BOTTLENECKS, _MOST_ADVICE = 3, 2
_TIME_LOOKS = dict(zip(headlines.TIME_PARTS.values(), (("█", "green"), ("▓", "yellow"), ("▒", "red"), ("░", "blue"))))
_TIME_LOOKS["waiting in steps"] = "•", "magenta"
# Each has its own glyph, so the bar reads without colour.
_PHASE_LOOKS = {
    "data": ("•", "magenta"),
    "forward": ("█", "green"),
    "backward": ("▓", "cyan"),
    "optimizer": ("▒", "yellow"),
    "communication": ("─", "red"),
    "other": ("░", "dim"),
}


def _verdict(summary: Summary, canvas: Canvas) -> list[Line]:
    word, severity = headlines.verdict(summary)
    glyph, style = VERDICT_LOOKS[severity]
    counts = findings.tally([each for each in summary.findings if each.rule != "run-status"])
    return canvas.wrap(
        [(f"{canvas.glyph(glyph)} {summary.name}: {word}", style), (f" ({counts})" if counts else "", "")], rest="  "
    )


def _opening(summary: Summary, canvas: Canvas) -> list[Line]:
    lines = _verdict(summary, canvas)
    about = [canvas.clip(summary.source, canvas.width - 2, keep_end=True), summary.format, summary.status]
    lines += canvas.joined([(each, "dim") for each in about if each], "  ", "  ")
    said = findings.verdict_reasons(summary)
    return lines + [line for sentence in said for line in canvas.paragraph(sentence, indent="  ")]


def phase_shares(metrics: dict[str, Any]) -> dict[str, float]:
    shares = {name: pct / 100 for name in _PHASE_LOOKS if (pct := metrics[f"phase/{name}_pct"] or 0) >= 0.05}
    return {} if set(shares) == {"other"} else shares


def _phases(metrics: dict[str, Any], canvas: Canvas) -> list[Line]:
    if not (shares := phase_shares(metrics)):
        return []
    if metrics["phase/other_pct"] is not None:
        return labelled.bar("In a step", shares, _PHASE_LOOKS, canvas)
    items = [(f"{name} {share:.1%}", "") for name, share in shares.items()]
    return labelled.row("In a step", [*items, ("these overlap", "dim")], canvas)


def _figures(summary: Summary, canvas: Canvas) -> list[Line]:
    lines = []
    for label, items in headlines.rows(summary, canvas.glyph("→")):
        lines += labelled.row(label, [(item, "" if index else "bold") for index, item in enumerate(items)], canvas)
        if label in ("Step time", "Epoch time") and summary.format != "trace":
            lines += _phases(summary.metrics, canvas)
        if label == "Memory":
            lines += snapshot.phase_lines(summary.snapshot, canvas)
        if label == "Time" and len(shares := headlines.time_parts(summary.metrics)) > 1:
            lines += labelled.bar("", shares, _TIME_LOOKS, canvas)
    return lines + trace.time_lines(summary.profile, canvas)


def advice(summary: Summary) -> dict[str, list[bottleneck.Bottleneck]]:
    return {
        "Bottleneck": bottleneck.bottlenecks(summary.metrics, summary.findings)[:_MOST_BOTTLENECKS],
        "Try first": to_try(summary.profile)[:_MOST_ADVICE] if summary.profile else [],
    }


def cost_of(found: bottleneck.Bottleneck, separator: str) -> str:
    bound = "at least " if found.is_least else ""
    cost = "" if found.share is None else f": {bound}{found.share:.0%} of the time"
    return f"{cost}{separator}gain at most {found.speedup:.2f}x" if found.speedup else cost


def _bottlenecks(label: str, found: list[bottleneck.Bottleneck], canvas: Canvas) -> list[Line]:
    lines: list[Line] = []
    indent = " " * (labelled.WIDTH + 3)
    for place, each in enumerate(found, 1):
        spans = [(f"{place}. ", ""), (each.what, "bold"), (cost_of(each, canvas.dot), "")]
        own = canvas.wrap(spans, " " * labelled.WIDTH, indent)
        own[0][0] = f"{'' if lines else label:<{labelled.WIDTH}}", "cyan"
        lines += own + canvas.paragraph(each.remedy, "dim", indent)
    return lines


def _more(count: int, noun: str) -> str:
    return f"and {plural(count, f'more {noun}')}" if count > 0 else ""


def _memory(summary: Summary) -> Table | None:
    if summary.metrics["memory/total_bytes"] is None:
        return None
    stats = MemoryStats(*(summary.metrics[f"memory/{name}"] for name in MEMORY_COUNTS))
    rows = [(name, size(device), size(host)) for name, device, host in stats.rows()]
    return Table(("Memory", "Device", "Host"), rows, (1, 2))


def _components(summary: Summary) -> Table | None:
    if len(summary.components) < 2:
        return None
    # A deep tree is cut at the depth that still fits, so that every top-level part shows.
    depths = [len(path) for path, _ in summary.components]
    fitting = [depth for depth in set(depths) if sum(other <= depth for other in depths) <= _MOST_COMPONENTS]
    deepest = max(fitting, default=1)
    shown = [(path, stats) for path, stats in summary.components if len(path) <= deepest][:_MOST_COMPONENTS]
    total_bytes = summary.metrics["memory/total_bytes"] or 1
    rows = []
    for path, stats in shown:
        name = "  " * (len(path) - 1) + excerpt(path[-1], 36)
        share = f"{stats.total_bytes / total_bytes:.0%}"
        rows.append((name, size(stats.total_device_bytes), size(stats.total_host_bytes), share))
    return Table(
        ("Component", "Device", "Host", "Share"), rows, (1, 2, 3), _more(len(depths) - len(shown), "component")
    )


def _checkpoint_state(checkpoint: Checkpoint) -> Span:
    if checkpoint.faults:
        return checkpoint.faults[0].reason, "red"
    if checkpoint.why_foreign:
        return f"not this run's: {checkpoint.why_foreign}", "yellow"
    return "complete", "green"


def _checkpoints(summary: Summary) -> Table | None:
    if len(summary.checkpoints) < 2:
        return None
    rows = [(each.name, _checkpoint_state(each)) for each in summary.checkpoints[:_MOST_ROWS]]
    return Table(("Checkpoint", "State"), rows, (), _more(len(summary.checkpoints) - _MOST_ROWS, "checkpoint"))


def _shards(summary: Summary) -> Table | None:
    if len(summary.shard_bytes) < 2:
        return None
    largest = sorted(summary.shard_bytes.items(), key=lambda item: -item[1])
    rows = [(name, size(count)) for name, count in largest[:_MOST_ROWS]]
    return Table(("Shard", "Tensor data"), rows, (1,), _more(len(largest) - _MOST_ROWS, "smaller shard"))


def details(summary: Summary) -> list[Table]:
    return [table for make in (_memory, _components, _checkpoints, _shards) if (table := make(summary))]


def _about(summary: Summary, canvas: Canvas) -> list[Line]:
    lines = []
    params = param_differences.most_telling(summary.params, _MOST_ITEMS)
    counts = {"Params": len(summary.params), "Tags": len(summary.tags), "Artifacts": len(summary.artifacts)}
    listed = {
        "Params": [f"{key}={value}" for key, value in params.items()],
        "Tags": [f"{key}={provenance.shortened(value)}" if value else key for key, value in summary.tags.items()],
        "Artifacts": summary.artifacts,
    }
    for label, items in listed.items():
        shown = [(excerpt(item, 120), "") for item in items[:_MOST_ITEMS]]
        if more := counts[label] - len(shown):
            shown.append((f"{more:,} more in --format json", "dim"))
        if shown:
            lines += labelled.row(label, shown, canvas)
    if mapping := findings.mapping_text(summary, only_contested=True):
        lines += labelled.row("Fields", [(mapping, "dim")], canvas)
    if missing := ", ".join(headlines.not_logged(summary)):
        lines += labelled.row("Not logged", [(missing, "dim")], canvas)
    return lines


def _plots(summary: Summary, canvas: Canvas) -> list[Line]:
    lines = plots.grid(report_charts.of_summary(summary), canvas, _PLOT_HEIGHT)
    if steady := report_charts.steady_curves(summary):
        lines += labelled.row("Steady", [(f"{', '.join(steady.values())} (not plotted)", "dim")], canvas)
    return lines


def _recap(summary: Summary, canvas: Canvas) -> list[Line]:
    """Repeat the verdict with its reason, and the loss and the score."""
    lines = _verdict(summary, canvas)
    grave = [each for each in summary.findings if each.rule != "run-status" and each.reaches("warning")]
    said = findings.verdict_reasons(summary)
    if grave and not said:
        said = [f"{grave[0].rule}: {grave[0].message}"]
    lines += [line for sentence in said for line in canvas.paragraph(sentence, indent="  ")]
    for label, items in headlines.rows(summary, canvas.glyph("→")):
        if label in ("Loss", "Score"):
            lines += labelled.row(label, [(item, "") for item in items], canvas)
    return lines


def lines_of(summary: Summary, canvas: Canvas) -> list[Line]:
    advised = advice(summary)
    given = [each.remedy for each in advised["Try first"]]
    blocks = [
        _opening(summary, canvas),
        _figures(summary, canvas),
        trainings.lines_of(summary, canvas),
        *(_bottlenecks(label, found, canvas) for label, found in advised.items()),
        findings.finding_lines([each for each in summary.findings if each.rule != "run-status"], canvas, given)
        + findings.note_lines(summary, canvas),
        *(trace.drawn(each, canvas) for each in trace.tables_of(summary.profile)),
        _plots(summary, canvas),
        snapshot.lines_of(summary.snapshot, canvas),
        *(tables.drawn(each, canvas) for each in details(summary)),
        _about(summary, canvas),
    ]
    return canvas.with_recap(spaced(blocks), _recap(summary, canvas))
