"""Findings and verdicts as a person reads them."""

from collections.abc import Sequence

from runlog.analysis.reports import Report, Summary, Validation
from runlog.model.finding import Finding
from runlog.model.units import plural
from runlog.render.canvas import SEVERITY_STYLES, Canvas, Line, Span, spaced
from runlog.rules.engine import OFF
from runlog.timeline.fields import LOSS_FIELDS

MOST_OF_A_RULE = 5
_PRINTED_FORMATS = ("console", "notebook")
_RULES_OF_FORM = ("missing-field", "step-gap", "step-order")  # they judge how the log is written, not the run


def location(finding: Finding) -> str:
    return (finding.file or "") + (f":{finding.line}" if finding.line else "")


def finding_spans(finding: Finding, canvas: Canvas) -> list[Span]:
    spans = [(f"{finding.severity} {finding.rule}: ", SEVERITY_STYLES[finding.severity]), (finding.message, "")]
    if finding.file:
        place = canvas.clip(f"{location(finding)}:", canvas.width - 4, keep_end=True)
        spans.insert(0, (f"{place} ", "bold"))
    return spans


def grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Gather the findings that share a rule and a hint."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.severity, finding.rule, finding.hint), []).append(finding)
    return list(groups.values())


def more_like_it(group: Sequence[Finding]) -> str:
    count = len(group) - MOST_OF_A_RULE
    return f"and {count:,} more like it; --format json lists them" if count > 0 else ""


def finding_lines(findings: Sequence[Finding], canvas: Canvas, given: Sequence[str] = ()) -> list[Line]:
    """List the findings, and give a hint once for all those of a rule that share it, unless it is already `given`."""
    lines: list[Line] = []
    for group in grouped(findings):
        for finding in group[:MOST_OF_A_RULE]:
            lines += canvas.wrap(finding_spans(finding, canvas), rest="  ")
        if more := more_like_it(group):
            lines += canvas.paragraph(more, indent="  ")
        if (hint := group[0].hint) not in given:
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


def _key_as_said(key: str | None) -> str:
    if key is None:
        return "row order"
    return "the progress bar" if key.startswith("_bar_") else key


def mapping_text(report: Report, only_contested: bool = False) -> str:
    """Name the source of each field that did not come from a key of its own name."""
    parts = [
        f"{name} {'derived from' if origin['derived'] else 'from'} {_key_as_said(origin['key'])}"
        for name, origin in report.fields.items()
        if origin["key"] not in (name, f"_{name}") and (name in report.contested_fields or not only_contested)
    ]
    return ", ".join(parts)


def unchecked(report: Report) -> str | None:
    """Say why a log's loss was not checked, in the words of a verdict."""
    if report.not_understood:
        return "not understood"
    if report.format == "trace":
        return "a trace has no loss to judge by"
    if report.early_doubt and not any(each.reaches("warning") for each in report.findings):
        return f"too short to judge, and {report.early_doubt}"
    has_a_result = report.score or report.fields.keys() & LOSS_FIELDS
    return "no loss to judge by" if report.step_count and not has_a_result else None


def how_to_read(report: Report) -> list[str]:
    """Explain a log that was not understood, in one paragraph or none."""
    if not report.not_understood:
        return []
    dialect = ", and --dialect FILE describes printed lines" if report.format in _PRINTED_FORMATS else ""
    return [
        f"`runlog inspect` shows how the log was read. Its loss was not checked, since {report.not_understood}. --map "
        f"FIELD=KEY says which key to use{dialect}."
    ]


def verdict_reasons(summary: Summary) -> list[str]:
    """Give the sentences that stand under a summary's verdict."""
    return [*how_to_read(summary), *summary.diagnosis]


def mark(report: Validation, canvas: Canvas) -> Span:
    if not report.ok:
        return f"{canvas.glyph('✗')} FAIL ", "bold red"
    if unchecked(report):
        return f"{canvas.glyph('•')} PASS ", "bold yellow"
    return f"{canvas.glyph('✓')} PASS ", "bold green"


def outcome(report: Validation) -> str:
    passed = sum(check.result == "pass" for check in report.checks)
    return ", ".join(filter(None, (unchecked(report), tally(report.findings), f"{plural(passed, 'rule')} passed")))


def _verdict(report: Validation, canvas: Canvas) -> list[Line]:
    return canvas.wrap([mark(report, canvas), (report.name, "bold"), (f": {outcome(report)}", "")], rest="  ")


def _skipped(report: Validation, canvas: Canvas) -> list[Line]:
    count = sum(bool(each.reason) and each.reason != OFF for each in report.checks)
    said = f"{plural(count, 'rule')} could not run on this log; --format json says why."
    return canvas.paragraph(said, "dim") if count else []


def _lacking(absent: Sequence[Finding], rare: Sequence[Finding]) -> str:
    """Name each field once, though each of a log's trainings has its own findings."""
    sometimes = dict.fromkeys(each.field or "" for each in rare)
    never = dict.fromkeys(each.field or "" for each in absent if each.field not in sometimes)
    parts = {"has no {}": never, "has {} on only some steps": sometimes}
    return "the log " + ", and ".join(text.format(", ".join(fields)) for text, fields in parts.items() if fields)


def _soundness(report: Validation) -> str:
    """Say whether the run looks sound, going by the findings other than the fields that its log lacks."""
    alarms = [each for each in report.findings if each.reaches("warning") and each.rule not in _RULES_OF_FORM]
    if report.not_understood:
        return "The log was not understood, so nothing shows whether the run itself is healthy."
    if alarms:
        names = ", ".join(dict.fromkeys(each.rule for each in alarms))
        return f"The run itself {'is not sound' if alarms[0].severity == 'error' else 'needs a look'}: {names}."
    if report.stops_short:
        return "The logged steps look sound, but the log ends before the planned total."
    if report.early_doubt:
        return f"The log is too short to judge, and {report.early_doubt}."
    if "train_loss" not in report.fields:
        return "Without a loss, nothing shows whether the run itself is healthy."
    return "The run itself looks sound."


def _details(report: Validation, findings: Sequence[Finding], canvas: Canvas) -> list[Line]:
    """List the findings. Fields that the log mostly lacks share one, since few logs are written for the contract."""
    missing = [each for each in findings if each.rule == "missing-field"]
    absent = [each for each in missing if each.message.endswith("the whole log")]
    rare = [each for each in missing if absent and each not in absent and 2 * each.count > (report.step_count or 0)]
    lines = finding_lines([each for each in findings if each not in absent + rare], canvas)
    if not absent:
        return lines
    is_sole_error = all(each in absent + rare for each in report.findings if each.severity == "error")
    way_out = "To check only what is there, pass --contract health."
    if is_sole_error and not (report.strict and any(each.severity == "warning" for each in report.findings)):
        way_out = f"Nothing else failed. {way_out}"
    label = (f"{absent[0].severity} missing-field: ", SEVERITY_STYLES[absent[0].severity])
    own = canvas.wrap([label, (_lacking(absent, rare), "")], rest="  ")
    offers = [each.hint.partition(" To check")[0] for each in absent if each.hint.startswith("If")]
    own += [line for text in (_soundness(report), way_out, *offers) for line in canvas.paragraph(text, indent="  ")]
    return own + lines if is_sole_error else lines + own


def _one_validation(report: Validation, canvas: Canvas) -> list[Line]:
    contract = f"contract {report.contract}, strict" if report.strict else f"contract {report.contract}"
    about = [canvas.clip(report.source, canvas.width - 2, keep_end=True), *description(report), contract]
    opening = _verdict(report, canvas) + canvas.joined([(each, "dim") for each in about], "  ", "  ")
    opening += [line for text in how_to_read(report) for line in canvas.paragraph(text, indent="  ")]
    details = _details(report, report.findings, canvas) + note_lines(report, canvas)
    footer = canvas.wrap([(f"Fields: {mapping}.", "dim")], rest="  ") if (mapping := mapping_text(report)) else []
    return spaced([opening, details, footer + _skipped(report, canvas)])


def validation_text(reports: Sequence[Validation], canvas: Canvas) -> str:
    """Write one run's validation in full, or the verdicts, warnings and errors of several."""
    if len(reports) <= 1:
        return "".join(canvas.text(_one_validation(report, canvas)) for report in reports)
    lines: list[Line] = []
    for report in reports:
        lines += _verdict(report, canvas)
        lines += [line for text in how_to_read(report) for line in canvas.paragraph(text, indent="  ")]
        serious = [each for each in report.findings if each.reaches("warning")]
        if details := _details(report, serious, canvas) + note_lines(report, canvas):
            lines += [*details, []]
    if lines[-1]:
        lines.append([])
    failed = sum(not report.ok for report in reports)
    lines.append([(f"{len(reports) - failed:,} passed, {failed:,} failed, of {len(reports):,} runs", "bold")])
    return canvas.text(lines)
