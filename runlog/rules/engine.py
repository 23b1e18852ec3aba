"""Running a contract's rules over a run."""

import numpy as np

from runlog.model.finding import SEVERITY_RANK, Check, Finding, Severity
from runlog.model.units import plural
from runlog.rules.contract import Contract
from runlog.rules.defect import Defect
from runlog.rules.definition import Context, Rule, Skipped
from runlog.rules.registry import RULES

OFF = "off in this contract"
_PLACES_SHOWN = 10


def severity_of(rule: Rule, defect: Defect, contract: Contract) -> Severity:
    severity = min(contract.severities[rule.name], defect.at_most, key=SEVERITY_RANK.__getitem__)
    return "note" if defect.is_mild and severity == "warning" else severity


def finding_of(rule: Rule, defect: Defect, contract: Contract, episode: int | None = None) -> Finding:
    """Make one finding of a defect, or of just one of its episodes."""
    places = defect.places if episode is None else [defect.places[episode]]
    count = defect.count if episode is None and defect.count else sum(place.count for place in places)
    first, clauses = places[0], [defect.say(episode or 0)]
    if len(places) > 1 and not defect.is_told_whole:
        more = plural(len(places) - 1, "more place")
        clauses.append(f"{more}, {count:,} rows in all" if count > len(places) else more)
    if episode is None and defect.ending:
        clauses.append(defect.ending)
    return Finding(
        rule=rule.name,
        severity=severity_of(rule, defect, contract),
        message="; ".join(clauses),
        hint=defect.hint or rule.hint,
        gate=rule.gate,
        field=defect.field,
        file=first.file,
        line=first.line,
        step=first.step,
        last_step=places[-1].last_step,
        count=count,
        value=first.value,
        places=tuple(places[:_PLACES_SHOWN]),
        gpu=defect.gpu,
        rank=defect.rank,
        tensor=defect.tensor,
        offset=first.offset,
        headline=defect.headline,
        bad_from_step=defect.bad_from_step,
    )


def _outcome(rule: Rule, context: Context) -> list[Defect] | str:
    if context.contract.severities[rule.name] == "off":
        return "needs --budget-ms" if rule.name == "latency-budget" and not context.contract.required else OFF
    try:
        return list(rule.check(context))
    except Skipped as reason:
        return str(reason)


def outcomes(
    context: Context, live: tuple[str, ...] = ("episodes", "once", "end")
) -> list[tuple[Rule, list[Defect] | str]]:
    """Run the rules, and pair each with its defects, or with the reason why it did not run."""
    context.is_whole = "once" in live  # `watch` leaves those rules out when it has only the latest rows
    with np.errstate(all="ignore"):
        return [(rule, _outcome(rule, context)) for rule in RULES.values() if rule.live in live]


def by_gravity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -SEVERITY_RANK[finding.severity])


def evaluate(context: Context) -> tuple[list[Finding], list[Check]]:
    findings, checks = [], []
    for rule, outcome in outcomes(context):
        if isinstance(outcome, str):
            checks.append(Check(rule.name, rule.gate, "skipped", outcome))
            continue
        found = [finding_of(rule, defect, context.contract) for defect in outcome]
        findings += found
        severities = {finding.severity for finding in found}
        if "error" in severities:
            checks.append(Check(rule.name, rule.gate, "fail"))
        else:
            checks.append(Check(rule.name, rule.gate, "warn" if "warning" in severities else "pass"))
    return by_gravity(findings), checks
