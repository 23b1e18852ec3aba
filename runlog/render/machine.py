"""Output for programs: JSON, CSV, GitHub annotations and JUnit."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from runlog.analysis.reports import SCHEMA, Report, Validation
from runlog.model import provenance, strict_json
from runlog.model.text import inert_cell, printable
from runlog.model.units import number
from runlog.render.findings import location, tally, unchecked

if TYPE_CHECKING:
    from runlog.analysis.groups import Sweep
    from runlog.analysis.jobs import Job

_ANNOTATIONS = {"error": "error", "warning": "warning", "note": "notice"}
_JUNIT_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _document(reports: Sequence[Report], errors: Sequence[str], ok: bool | None = None) -> dict[str, object]:
    verdict = {} if ok is None else {"ok": ok}
    return {"schema": SCHEMA, **verdict, "runs": [report.to_dict() for report in reports], "errors": errors}


def as_json(reports: Sequence[Report], errors: Sequence[str], ok: bool | None = None) -> str:
    return strict_json.dumps(_document(reports, errors, ok), indent=2 if len(reports) < 20 else None) + "\n"


def sweep_as_json(sweep: "Sweep", errors: Sequence[str]) -> str:
    document = _document(sweep.runs, errors) | {"skipped": [each._asdict() for each in sweep.skipped]}
    if sweep.groups:
        document |= {"groups": [each.to_dict() for each in sweep.groups], "lead": sweep.lead and sweep.lead.to_dict()}
    return strict_json.dumps(document, indent=2 if sweep.groups or len(sweep.runs) < 20 else None) + "\n"


def _csv(rows: Sequence[Mapping[str, object]], last: Sequence[str] = ()) -> str:
    def cell(value: object) -> object:
        if isinstance(value, float) and not math.isfinite(value):
            return number(value)
        return inert_cell(value) if isinstance(value, str) else value

    keys, text = [*dict.fromkeys(key for row in rows for key in row if key not in last), *last], io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [map(cell, keys), *([cell(row.get(key)) for key in keys] for row in rows)]
    )
    return text.getvalue()


def as_csv(summaries: Sequence["Job"]) -> str:
    rows = [
        {"name": each.name, "source": each.source, "format": each.format, "status": each.status}
        | {"worst_finding": each.findings[0].rule if each.findings else None}
        | {"worst_severity": each.findings[0].severity if each.findings else None}
        | each.metrics
        | {f"params/{key}": value for key, value in each.params.items()}
        | {f"tags/{key}": each.tags[key] for key in provenance.TAGS if key in each.tags}
        | each.fate()
        | {"retry": None if each.retry is None else str(each.retry).lower()}
        for each in summaries
    ]
    return _csv(rows, last=("cause", "exception", "host", "retry"))


def groups_as_csv(sweep: "Sweep") -> str:
    rows = [
        {f"params/{key}": value for key, value in group.params.items()}
        | {"runs": len(group.runs), "died": group.deaths}
        | {f"{key}/{name}": value for key, spread in group.metrics.items() for name, value in asdict(spread).items()}
        for group in sweep.groups
    ]
    return _csv(rows)


def _escaped(text: str, is_property: bool = False) -> str:
    text = printable(text).replace("%", "%25")
    return text.replace(":", "%3A").replace(",", "%2C") if is_property else text


def as_github(reports: Sequence[Validation], errors: Sequence[str]) -> str:
    lines = [f"::error title=runlog::{_escaped(error)}" for error in errors]
    for report in reports:
        for finding in report.findings:
            about = {
                "file": finding.file,
                "line": finding.line,
                "title": " ".join(filter(None, (finding.rule, finding.gate))),
            }
            properties = ",".join(f"{key}={_escaped(str(value), True)}" for key, value in about.items() if value)
            message = f"{_escaped(finding.message)}%0A{_escaped(finding.hint)}"
            lines.append(f"::{_ANNOTATIONS[finding.severity]} {properties}::{message}")
        verdict = "PASS" if report.ok else "FAIL"
        details = ", ".join(filter(None, (unchecked(report), tally(report.findings) or "no findings")))
        lines.append(f"{verdict} {printable(report.name)}: {details}")
    return "".join(f"{line}\n" for line in lines)


def _child(parent: Element, tag: str, text: Sequence[str] = (), **attributes: str) -> Element:
    element = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    element.text = "\n".join(map(printable, text)) or None
    return element


def as_junit(reports: Sequence[Validation], errors: Sequence[str]) -> str:
    """Write a suite for each run, and a case for each rule."""
    root = Element("testsuites", name="runlog")
    for report in reports:
        suite = _child(root, "testsuite", name=report.name)
        for check in report.checks:
            case = _child(suite, "testcase", classname=report.name, name=check.rule)
            found = [each for each in report.findings if each.rule == check.rule]
            text = []
            for each in found:
                text += [f"{location(each)}: {each.severity}: {each.message}", f"hint: {each.hint}"]
            if check.result == "skipped":
                _child(case, "skipped", message=check.reason or "")
            elif check.result == "fail" or (check.result == "warn" and report.strict):
                _child(case, "failure", text, message=found[0].message, type=check.gate or check.rule)
            elif found:
                _child(case, "system-out", text)
    for error in errors:
        suite = _child(root, "testsuite", name="input")
        case = _child(suite, "testcase", classname="input", name="read")
        _child(case, "error", message=error)
    for element in (root, *root):
        for attribute, tag in _JUNIT_COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # junit-10.xsd allows it on a suite only
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "us-ascii").decode()}\n'
