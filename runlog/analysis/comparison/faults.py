"""Finds what is wrong with a candidate apart from its figures: new or worse faults, and an early stop."""

import math
import statistics
from collections.abc import Sequence

from runlog.analysis.comparison.pairing import Pairing, Sides
from runlog.analysis.comparison.sides import Side, last_step
from runlog.analysis.reports import Summary
from runlog.model.finding import SEVERITY_RANK, Finding
from runlog.records.markers import is_number
from runlog.timeline.run import Run

MOST_OF_A_RUN = 0.8
# A fault that both sides have is worse at twice the base's rate, and by enough rows to rule out one unlucky batch.
_WORSE_FACTOR, _WORSE_ROWS = 2, 3


def _ends_non_finite(run: Run, name: str) -> bool:
    logged = (run.series[name].standing if name in run.series else run.surviving).get(name)
    values = logged[is_number(logged)][-1:].tolist()
    return bool(values) and not math.isfinite(values[-1])


def _is_lasting_nan(run: Run, finding: Finding) -> bool:
    if finding.rule == "non-finite":  # less than an error is a step that fp16 skipped
        return finding.reaches("error") and (_ruins(finding) or _ends_non_finite(run, finding.field or ""))
    is_nan = finding.rule == "lasting-null" or (finding.rule == "divergence" and _ends_non_finite(run, "val_loss"))
    return is_nan and finding.reaches("warning")


def _like(finding: Finding, summaries: Sequence[Summary]) -> list[Finding]:
    """Find the findings of the same rule and field."""
    every = (each for summary in summaries for each in summary.findings)
    return [each for each in every if (each.rule, each.field) == (finding.rule, finding.field)]


def _ruins(finding: Finding) -> bool:
    return finding.bad_from_step is not None and finding.reaches("warning")


def _is_worse(finding: Finding, base: Side, candidate: Side) -> bool:
    """Tell whether a finding is new, graver, more lasting or far more frequent than in the base."""
    before, after = _like(finding, base.summaries), _like(finding, candidate.summaries)
    if not any(each.reaches(finding.severity) for each in before):
        return True
    if _ruins(finding) and not any(map(_ruins, before)):
        return True
    base_steps, steps = (sum(each.step_count or 0 for each in side.summaries) for side in (base, candidate))
    scale = max(len(candidate.summaries) / len(base.summaries), steps / max(1, base_steps))
    expected_rows, rows = scale * sum(each.count for each in before), sum(each.count for each in after)
    is_frequent = rows >= max(_WORSE_FACTOR * expected_rows, expected_rows + _WORSE_ROWS)
    return is_frequent and finding.reaches("warning")


def worse_findings(base: Side, candidate: Side) -> tuple[list[Finding], list[Finding]]:
    """Find the findings that count against the candidate, and those of them that ruin a run for good.

    A lasting NaN counts whatever the base had. Of a finding that several repeats have, the worst is given.
    """
    found = [
        (finding, is_nan or _ruins(finding))
        for run, summary in zip(candidate.runs, candidate.summaries)
        for finding in summary.findings
        if (is_nan := _is_lasting_nan(run, finding)) or _is_worse(finding, base, candidate)
    ]
    found.sort(key=lambda each: (-SEVERITY_RANK[each[0].severity], not each[1], -each[0].count))
    worst: dict[tuple[object, ...], tuple[Finding, bool]] = {}
    for finding, is_ruin in found:
        worst.setdefault((finding.rule, finding.field, finding.severity, finding.gpu), (finding, is_ruin))
    return [finding for finding, _ in worst.values()], [finding for finding, is_ruin in worst.values() if is_ruin]


def _usual_reach(runs: Sequence[Run], pairing: Pairing) -> float:
    """Measure how far a side's runs got, in the unit by which they are paired."""
    return statistics.median(
        float(pairing.places(run, run.surviving["step"][-1:])[0]) if run.surviving.size else 0 for run in runs
    )


def _how_short(run: Run, measured: Sides[Run], pairing: Pairing) -> str | None:
    last, unit = last_step(run), run.step_unit
    if not run.surviving.size:
        return "has no steps" if run.log.is_step_log else None
    if any(each.log.is_a_trace for each in (run, *measured[0])):  # which does not show how far its job went
        return None
    reach = last + (run.cadence or 1)  # its last steps may fall between two logged ones
    is_whole = run.reading.steps is None and run.reading.attempt is None
    if is_whole and run.total_steps and not run.total_may_be_an_epoch and unit != "row":
        if reach >= MOST_OF_A_RUN * run.total_steps:
            return None
        if run.status in (None, "running"):
            return f"stops at {unit} {last:,.0f} of {run.total_steps:,}"
    # It has no total, or it says that it ended before it, as a benchmark may. The base shows how far that should be.
    base_reach, side_reach = (_usual_reach(side, pairing) for side in measured)
    side_last = statistics.median(map(last_step, measured[1]))
    if pairing.unit is None or not base_reach:
        return None
    per_step = side_reach / side_last if side_last else 1
    if reach * per_step >= MOST_OF_A_RUN * base_reach:
        return None
    return f"stops at {unit} {last:,.0f}, {last * per_step / base_reach:.0%} of the base's length"


def shortfall(candidate: Side, measured: Sides[Run], pairing: Pairing) -> str | None:
    """Say how a candidate stops far short of its total, or else of the base. Any of its repeats may."""
    short = [(run, how) for run in candidate.runs if (how := _how_short(run, measured, pairing))]
    if not short:
        return None
    run, how = min(short, key=lambda each: last_step(each[0]))
    if len(candidate.runs) == 1:
        return f"the candidate {how}"
    others = f", and {len(short) - 1:,} more fall short" if len(short) > 1 else ""
    return f"the candidate's run {run.name} {how}{others}"
