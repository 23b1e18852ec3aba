"""Findings and verdicts as a person reads them."""

from collections.abc import Sequence

from runlog.analysis.reports import Report, Validation
from runlog.model.finding import Finding
from runlog.model.units import plural
from runlog.render.canvas import SEVERITY_STYLES, Canvas, Line, Span
from runlog.rules.engine import OFF

_MOST_OF_A_RULE = 5


def location(finding: Finding) -> str:
    return (finding.file or "") + (f":{finding.line}" if finding.line else "")


def finding_spans(finding: Finding, canvas: Canvas) -> list[Span]:
    place = (
        [(canvas.clip(f"{location(finding)}:", canvas.width - 4, keep_end=True) + " ", "bold")] if finding.file else []
    )
    return [*place, (f"{finding.severity} {finding.rule}: ", SEVERITY_STYLES[finding.severity]), (finding.message, "")]


def finding_lines(findings: Sequence[Finding], canvas: Canvas) -> list[Line]:
    """Findings that share a rule and a hint share its one printing."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.severity, finding.rule, finding.hint), []).append(finding)
    lines: list[Line] = []
    for (_, _, hint), group in groups.items():
        for finding in group[:_MOST_OF_A_RULE]:
            lines += canvas.wrap(finding_spans(finding, canvas), rest="  ")
        if len(group) > _MOST_OF_A_RULE:
            lines += canvas.paragraph(
                f"and {len(group) - _MOST_OF_A_RULE:,} more like it; --format json lists them", indent="  "
            )
        lines += canvas.wrap([(f"hint: {hint}", "dim")], "  ", "        ")
    return lines


def note_lines(report: Report, canvas: Canvas) -> list[Line]:
    return [line for note in report.notes for line in canvas.wrap([("Note: ", "bold"), (note, "")], rest="  ")]


def tally(findings: Sequence[Finding]) -> str:
    counts = {severity: sum(each.severity == severity for each in findings) for severity in SEVERITY_STYLES}
    return ", ".join(plural(count, severity) for severity, count in counts.items() if count)


def description(report: Report) -> list[str]:
    steps = [] if report.step_count is None else [plural(report.step_count, report.step_unit)]
    return [report.format, *steps, *filter(None, [report.status])]


def mapping_text(report: Report) -> str:
    """The fields that did not come from a key of their own name."""
    parts = [
        f"{name} {'derived from' if origin['derived'] else 'from'} {origin['key'] or 'row order'}"
        for name, origin in report.fields.items()
        if origin["key"] != name and origin["key"] != f"_{name}"
    ]
    return ", ".join(parts)


def _verdict(report: Validation, canvas: Canvas) -> list[Line]:
    mark = (f"{canvas.glyph('✓')} PASS ", "bold green") if report.ok else (f"{canvas.glyph('✗')} FAIL ", "bold red")
    passed = sum(check.result == "pass" for check in report.checks)
    details = filter(None, (tally(report.findings), f"{plural(passed, 'rule')} passed"))
    return canvas.wrap([mark, (report.name, "bold"), (f": {', '.join(details)}", "")], rest="  ")


def _skipped(report: Validation, canvas: Canvas) -> list[Line]:
    reasons: dict[str, list[str]] = {}
    for check in report.checks:
        if check.reason and check.reason != OFF and not check.reason.startswith("only `runlog"):
            reasons.setdefault(check.reason, []).append(check.rule)
    said = "; ".join(f"{', '.join(rules)} ({reason})" for reason, rules in reasons.items())
    return canvas.wrap([(f"Skipped: {said}.", "dim")], rest="  ") if said else []


def validation_text(reports: Sequence[Validation], canvas: Canvas) -> str:
    lines: list[Line] = []
    for report in reports:
        lines += _verdict(report, canvas)
        details = finding_lines(
            [each for each in report.findings if len(reports) == 1 or each.reaches("warning")], canvas
        )
        details += note_lines(report, canvas)
        if len(reports) > 1:
            lines += [*details, []] if details else []
            continue
        about = [
            canvas.clip(report.source, canvas.width - 2, keep_end=True),
            *description(report),
            f"contract {report.contract}" + ", strict" * report.strict,
        ]
        lines += canvas.joined([(each, "dim") for each in about], "  ", "  ")
        footer = canvas.wrap([(f"Fields: {mapping}.", "dim")], rest="  ") if (mapping := mapping_text(report)) else []
        for block in filter(None, (details, footer + _skipped(report, canvas))):
            lines += [[], *block]
    if len(reports) > 1:
        failed = sum(not report.ok for report in reports)
        lines += [
            *([[]] if lines[-1] else []),
            [(f"{len(reports) - failed:,} passed, {failed:,} failed, of {len(reports):,} runs", "bold")],
        ]
    return canvas.text(lines)
