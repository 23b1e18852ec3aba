"""Summaries and comparisons as Markdown that is fit for a pull request."""

import re
from collections.abc import Iterable, Sequence

from runlog.analysis.comparison.comparing import Comparison
from runlog.analysis.diagnosis.trace import to_try
from runlog.analysis.groups import Sweep
from runlog.analysis.reports import Summary
from runlog.model.finding import Finding
from runlog.model.text import printable
from runlog.render import comparison as compared
from runlog.render import findings, headlines, sweep, trace, trainings
from runlog.render.columns import TableColumn

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}  # the last keeps a name from being notified
_SPECIAL = re.compile(r"[\\`*\[\]|~#$<>&@]|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: str) -> str:
    return _SPECIAL.sub(lambda char: _ENTITIES.get(char[0], f"\\{char[0]}"), printable(text))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()) -> str:
    rule = ["--:" if index in numeric else "---" for index in range(len(header))]
    lines = [map(escaped, header), rule, *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _findings(found: Sequence[Finding]) -> str:
    def item(finding: Finding) -> str:
        place = f" ({escaped(findings.location(finding))})" if finding.file else ""
        return f"- **{finding.severity}** `{finding.rule}`{place}: {escaped(finding.message)}. {escaped(finding.hint)}"

    return "\n".join(map(item, found))


def _document(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def of_summary(summary: Summary) -> str:
    rows = [(label, "; ".join(items)) for label, items in headlines.rows(summary)]
    if profile := summary.profile:
        parts = [f"{part} {share:.1%}" for part, share in trace.part_shares(profile).items()]
        advice = [f"{each.what}, {each.share:.0%} of the time: {each.remedy}" for each in to_try(profile)[:1]]
        inside = [("GPU time", parts), *trace.rows(profile), ("Try first", advice)]
        rows += [(label, "; ".join(items)) for label, items in inside if items]
    shares = headlines.time_parts(summary.metrics)
    listed = {
        "Time budget": [f"{label} {share:.1%}" for label, share in shares.items()],
        "Params": [f"{key}={value}" for key, value in summary.params.items()],
        "Tags": [f"{key}={value}" for key, value in summary.tags.items()],
        "Artifacts": summary.artifacts,
        "Fields": [findings.mapping_text(summary)],
        "Not logged": headlines.not_logged(summary),
    }
    rows += [(label, ", ".join(items)) for label, items in listed.items() if any(items)]
    return _document(
        f"## {escaped(summary.name)}: {headlines.verdict(summary)[0]}",
        "Source: " + escaped(", ".join([summary.source, *findings.description(summary)])),
        " ".join(map(escaped, [*findings.how_to_read(summary), *summary.diagnosis])),
        _table(("Figure", "Value"), rows),
        _table(*trainings.table(summary)) if summary.trainings else "",
        escaped(" ".join(trainings.remarks(summary))),
        _findings(summary.findings),
        *(_table(*each) for each in trace.tables_of(summary.profile)),
        *(f"Note: {escaped(note)}" for note in summary.notes),
    )


def _columns(table: Sequence[TableColumn]) -> str:
    rows = ([text for text, _ in row] for row in zip(*(each.cells for each in table)))
    return _table([each.heading for each in table], rows, [at for at, each in enumerate(table) if each.is_numeric])


def of_sweep(runs: Sweep, is_alone: bool = False) -> str:
    omissions = map(escaped, sweep.omissions(runs))
    if is_alone:
        return _document(of_summary(runs.runs[0]).rstrip("\n"), *omissions)
    tables = map(_columns, sweep.whole_tables(runs))
    return _document(*tables, *map(escaped, sweep.conclusions(runs)), *omissions, escaped(sweep.footnote(runs)))


def of_comparison(comparison: Comparison) -> str:
    base, candidate = (f"{side.source} ({', '.join(compared.description(side))})" for side in comparison.sides)
    rows = compared.metric_rows(comparison)
    blocks = [
        f"## {escaped(compared.headline(comparison))}",
        escaped(" ".join(compared.conclusions(comparison))),
        escaped(f"Base: {base}. Candidate: {candidate}."),
        _table(("Metric", *compared.HEADER[1:]), rows, (1, 2, 3, 4)) if rows else "",
        escaped(" ".join(compared.remarks(comparison))),
    ]
    if (kernels := trace.change_table(comparison.kernels)).rows:
        blocks.append(_table(*kernels))
    if comparison.findings:
        blocks += ["### New or worse in the candidate", _findings(comparison.findings)]
    if comparison.params or comparison.tags:
        blocks += ["### Params that differ", _table(("Param", "Base", "Candidate"), compared.param_rows(comparison))]
    return _document(*blocks)
