"""What each report says and in which order, for Markdown, saved files and notebooks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from runlog.analysis.comparison.comparing import Comparison
from runlog.analysis.groups import Sweep
from runlog.analysis.reports import Report, Summary, Validation
from runlog.model.units import plural
from runlog.render import comparison as compared
from runlog.render import findings, headlines, overlays, report_charts, snapshot, sweep, trace, trainings
from runlog.render import summary as summarized
from runlog.render.blocks import Block, Charts, Findings, Heading, Paragraph, Table, Title, filled
from runlog.render.canvas import Canvas
from runlog.render.columns import TableColumn

if TYPE_CHECKING:
    from runlog.analysis.overlays import Overlays, Request

_MOST_LINES = 20  # of a sweep in one chart
_POOLED = "A point may stand for several steps."


def _source(report: Report) -> Paragraph:
    return Paragraph(f"Source: {', '.join([report.source, *findings.description(report)])}", is_aside=True)


def _notes(report: Report) -> list[Paragraph]:
    return [Paragraph(f"Note: {each}") for each in report.notes]


def _shares(shares: dict[str, float]) -> list[str]:
    return [", ".join(f"{label} {share:.1%}" for label, share in shares.items())] if shares else []


def _labelled(header: tuple[str, str], rows: Sequence[tuple[str, Sequence[str]]], separator: str) -> Table:
    return Table(header, [(label, separator.join(items)) for label, items in rows if any(items)])


def _figures(summary: Summary) -> Table:
    rows = [*headlines.rows(summary), ("Time budget", _shares(headlines.time_parts(summary.metrics)))]
    if summary.format != "trace":
        rows.append(("In a step", _shares(summarized.phase_shares(summary.metrics))))
    if summary.profile:
        rows += [("GPU time", _shares(trace.part_shares(summary.profile))), *trace.rows(summary.profile)]
    rows.append(("Made in", _shares(snapshot.phase_shares(summary.snapshot))))
    for label, found in summarized.advice(summary).items():
        rows += [(label, [f"{each.what}{summarized.cost_of(each, ', ')}. {each.remedy}"]) for each in found]
    return _labelled(("Figure", "Value"), rows, "; ")


def _about(summary: Summary) -> Table:
    rows = [
        ("Params", [f"{key}={value}" for key, value in summary.params.items()]),
        ("Tags", [f"{key}={value}" for key, value in summary.tags.items()]),
        ("Artifacts", summary.artifacts),
        ("Fields", [findings.mapping_text(summary)]),
        ("Not logged", headlines.not_logged(summary)),
    ]
    return _labelled(("About the run", ""), rows, ", ")


def of_summary(summary: Summary) -> list[Block]:
    word, severity = headlines.verdict(summary)
    steady = ", ".join(report_charts.steady_curves(summary).values())
    details = [snapshot.table_of(summary.snapshot), *summarized.details(summary)]
    return filled(
        Title(f"{summary.name}: {word}", summarized.VERDICT_LOOKS[severity][1]),
        _source(summary),
        *map(Paragraph, findings.verdict_reasons(summary)),
        _figures(summary),
        *([Table(*trainings.table(summary))] if summary.trainings else []),
        Paragraph(" ".join(trainings.remarks(summary))),
        Findings(summary.findings),
        *(Table(*each) for each in trace.tables_of(summary.profile)),
        Charts(report_charts.of_summary(summary), f"Steady, and not plotted: {steady}." if steady else ""),
        *filter(None, details),
        _about(summary),
        *_notes(summary),
    )


def of_validation(report: Validation) -> list[Block]:
    mark, style = findings.mark(report, Canvas())
    return filled(
        Title(f"{mark}{report.name}: {findings.outcome(report)}", style),
        _source(report),
        *map(Paragraph, findings.how_to_read(report)),
        Findings(report.findings),
        *_notes(report),
    )


def _table(columns: Sequence[TableColumn]) -> Table:
    numeric = [index for index, each in enumerate(columns) if each.is_numeric]
    return Table([each.heading for each in columns], list(zip(*(each.cells for each in columns))), numeric)


def of_sweep(runs: Sweep, is_alone: bool = False) -> list[Block]:
    omissions = map(Paragraph, sweep.omissions(runs))
    if is_alone:
        return [*of_summary(runs.runs[0]), *omissions]
    charts = report_charts.of_sweep(runs, _MOST_LINES) if runs.runs else []
    choice = sweep.choice_of_curves(runs, len(charts[0].series)) if charts else []
    groups = f" in {plural(len(runs.groups), 'group')}" if runs.groups else ""
    return filled(
        Title(plural(len(runs.runs), "run") + groups),
        *map(Paragraph, sweep.conclusions(runs)),
        Charts(charts, " ".join([*(f"These are {each}." for each in choice), _POOLED])),
        *map(_table, sweep.whole_tables(runs)),
        *omissions,
        Paragraph(sweep.footnote(runs), is_aside=True),
    )


def of_comparison(comparison: Comparison) -> list[Block]:
    base, candidate = (f"{side.source} ({', '.join(compared.description(side))})" for side in comparison.sides)
    return filled(
        Title(compared.headline(comparison), compared.look_of(comparison)[1]),
        Paragraph(" ".join(compared.conclusions(comparison))),
        Paragraph(f"Base: {base}. Candidate: {candidate}.", is_aside=True),
        Table(("Metric", *compared.HEADER[1:]), compared.styled_rows(comparison), (1, 2, 3, 4)),
        Paragraph(" ".join(compared.remarks(comparison)), is_aside=True),
        Table(*trace.change_table(comparison.kernels)),
        Heading("New or worse in the candidate" if comparison.findings else ""),
        Findings(comparison.findings),
        Charts(report_charts.of_comparison(comparison), _POOLED),
        Heading("Params that differ" if comparison.params or comparison.tags else ""),
        Table(("Param", "Base", "Candidate"), compared.param_rows(comparison)),
    )


def of_overlays(result: "Overlays", request: "Request") -> list[Block]:
    names, noun = result.names, "group" if request.group_by else "run"
    return filled(
        Title(names[0] if len(names) == 1 else plural(len(names), noun)),
        Charts(result.charts, f"Drawn {'; '.join(overlays.remarks_on(result, request))}."),
        *map(Paragraph, result.notes),
    )
