"""Running a contract's rules over a run."""

from dataclasses import replace

import numpy as np

from runlog.metrics.measures import Measures
from runlog.model.finding import SEVERITY_RANK, Check, Finding, Severity
from runlog.model.units import plural
from runlog.rules.contract import Contract
from runlog.rules.defect import Defect
from runlog.rules.definition import Context, Rule, Skipped
from runlog.rules.registry import RULES

OFF = "off in this contract"
_PLACES_SHOWN = 10
_EARLIER_HINT = "This is from an earlier training in the log. --training {} shows this one."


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
        training=None if defect.earlier_training is None else defect.earlier_training + 1,
    )


def _outcome(rule: Rule, context: Context) -> list[Defect] | str:
    if context.contract.severities[rule.name] == "off":
        return "needs --budget-ms" if rule.name == "latency-budget" and not context.contract.required else OFF
    try:
        return list(rule.check(context))
    except Skipped as reason:
        return str(reason)


def _earlier_contexts(context: Context) -> list[Context]:
    """Make a context for each earlier training. Those are over, even while the log is watched."""
    runs = context.run.other_trainings
    return [
        Context(Measures(run, context.settings), context.contract, before=before)
        for before, run in zip([None, *runs], runs)
    ]


def _in_training(defect: Defect, context: Context, place: int) -> Defect:
    """Make a defect name its training. An earlier one's says nothing of the last one's weights."""
    title = context.run.trainings[place].title(place)
    named = replace(defect, say=lambda index: f"in {title}, {defect.say(index)}")
    if place == context.run.training_place:
        return named
    hint = defect.hint or _EARLIER_HINT.format(place + 1)
    return replace(named, earlier_training=place, hint=hint, headline=None, bad_from_step=None)


def _outcome_in_file(rule: Rule, context: Context, earlier: list[Context]) -> list[Defect] | str:
    """Run a rule over the trainings that it sees. It is skipped only if it could run on none."""
    if not (earlier and rule.sees_every_training):
        return _outcome(rule, context)
    found = [_outcome(rule, each) for each in (*earlier, context)]
    ran = {place: defects for place, defects in enumerate(found) if not isinstance(defects, str)}
    if not ran:
        return found[-1]
    return [_in_training(defect, context, place) for place, defects in ran.items() for defect in defects]


def outcomes(
    context: Context, live: tuple[str, ...] = ("episodes", "once", "end")
) -> list[tuple[Rule, list[Defect] | str]]:
    """Run the rules, and pair each with its defects, or with the reason why it did not run."""
    context.is_whole = "once" in live  # `watch` leaves those rules out when it has only the latest rows
    if earlier := _earlier_contexts(context):
        context.before = earlier[-1].run
    with np.errstate(all="ignore"):
        return [(rule, _outcome_in_file(rule, context, earlier)) for rule in RULES.values() if rule.live in live]


def by_gravity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -SEVERITY_RANK[finding.severity])


def _with_earlier_joined(findings: list[Finding]) -> list[Finding]:
    """Tell as one finding a fault that several earlier trainings share, since there may be hundreds."""
    alike: dict[object, list[Finding]] = {}
    for each in findings:
        if each.training is not None:
            alike.setdefault((each.field, each.severity, each.rank), []).append(each)
    joined = [each for each in findings if each.training is None]
    for first, *rest in alike.values():
        others = list(dict.fromkeys(str(each.training) for each in rest if each.training != first.training))
        if not others:
            joined += [first, *rest]
            continue
        which = f"{len(others):,} more trainings" if len(others) > 5 else f"training {', '.join(others)}"
        joined.append(
            replace(
                first,
                message=f"{first.message}; also in {which}",
                count=sum(each.count for each in (first, *rest)),
                places=tuple(place for each in (first, *rest) for place in each.places)[:_PLACES_SHOWN],
            )
        )
    return joined


def _findings_of(rule: Rule, defects: list[Defect], contract: Contract) -> list[Finding]:
    return _with_earlier_joined([finding_of(rule, defect, contract) for defect in defects]) if defects else []


def findings_in(context: Context) -> list[Finding]:
    """Run the rules for their findings alone, without the record of how each fared."""
    ran = [(rule, outcome) for rule, outcome in outcomes(context) if not isinstance(outcome, str)]
    return by_gravity([each for rule, defects in ran for each in _findings_of(rule, defects, context.contract)])


def evaluate(context: Context) -> tuple[list[Finding], list[Check]]:
    findings, checks = [], []
    for rule, outcome in outcomes(context):
        if isinstance(outcome, str):
            checks.append(Check(rule.name, rule.gate, "skipped", outcome))
            continue
        found = _findings_of(rule, outcome, context.contract)
        findings += found
        severities = {finding.severity for finding in found}
        if "error" in severities:
            checks.append(Check(rule.name, rule.gate, "fail"))
        else:
            checks.append(Check(rule.name, rule.gate, "warn" if "warning" in severities else "pass"))
    return by_gravity(findings), checks
