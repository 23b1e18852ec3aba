"""The rules and the causes of death as text: `explain`, and a contract as YAML to edit."""

from runlog.model.ending import CAUSES
from runlog.model.errors import RunlogError, suggest
from runlog.model.step import CONTRACT_FIELDS
from runlog.readers.endings.signatures import signatures
from runlog.render.canvas import Canvas, Line, spaced
from runlog.rules.contract import FILE_VERSION, Contract
from runlog.rules.definition import Rule
from runlog.rules.registry import RULES, named

_MOST_SAMPLES = 3


def index(canvas: Canvas) -> str:
    """List the rules and the causes of death."""
    width = max(map(len, RULES)) + 1
    rules: list[Line] = [[(f"{'Rule':<{width}}{'pretrain':<10}{'health':<9}Finds", "bold")]]
    for rule in RULES.values():
        wrapped = canvas.paragraph(rule.finds, indent=" " * (width + 19)) if canvas.width >= 70 else [[("", "")]]
        wrapped[0][0] = f"{rule.pretrain:<10}{rule.health:<9}", "dim"
        rules += [[(f"{rule.name:<{width}}", "bold"), *wrapped[0]], *wrapped[1:]]
    causes = canvas.wrap([("Causes of death: ", "bold"), (", ".join(CAUSES), "")], rest="  ")
    closing = canvas.paragraph("`runlog explain NAME` says what one of these means, and what to do.")
    return canvas.text(spaced([rules, causes, closing]))


def _page(name: str, about: str, sections: dict[str, list[str | None]], canvas: Canvas) -> list[Line]:
    lines = canvas.wrap([(f"{name}  ", "bold"), (about, "dim")], rest="  ")
    for title, texts in sections.items():
        if body := [line for text in texts if text for line in canvas.paragraph(text, indent="  ")]:
            lines += [[], [(title, "bold")], *body]
    return lines


def _rule_page(rule: Rule, canvas: Canvas) -> list[Line]:
    about = canvas.dot.join(filter(None, (rule.gate, f"pretrain: {rule.pretrain}", f"health: {rule.health}")))
    sections: dict[str, list[str | None]] = {
        "Finds": [rule.finds],
        "Why": [rule.why],
        "Method": [rule.method],
        "Known false positives": [rule.false_alarms],
        "What to do": [rule.hint],
    }
    return _page(rule.name, about, sections, canvas)


def _cause_page(cause: str, canvas: Canvas) -> list[Line]:
    explanation = CAUSES[cause]
    samples = [each.samples[0] for each in signatures() if each.cause == cause and each.role in ("root", "outside")]
    sections: dict[str, list[str | None]] = {
        "What happened": [f"The job {explanation.happened}."],
        "Lines that show it": [canvas.clip(each, canvas.width - 2) for each in samples[:_MOST_SAMPLES]],
        "Resubmitting": [explanation.retry],
        "What to do": [explanation.remedy],
    }
    return _page(cause, "a cause of death", sections, canvas)


def pages(name: str, canvas: Canvas) -> str:
    """Explain what goes by this name: a rule, the rules of a gate, a cause of death, or both a rule and a cause."""
    cause = name.lower()
    gates = [each.gate for each in RULES.values() if each.gate]
    is_a_rule = cause in [each.lower() for each in (*RULES, *gates)]
    if not is_a_rule and cause not in CAUSES:
        known = dict.fromkeys([*RULES, *CAUSES, *gates])
        raise RunlogError(f"{name} is no rule or cause of death. {suggest(name, known)} `runlog explain` lists them.")
    found = [_rule_page(rule, canvas) for rule in named(name)] if is_a_rule else []
    if cause in CAUSES:
        found.append(_cause_page(cause, canvas))
    return canvas.text(spaced(found))


def contract_yaml(contract: Contract) -> str:
    fields = "".join(f"  {name}: {{required: {str(name in contract.required).lower()}}}\n" for name in CONTRACT_FIELDS)
    # Naming these in a file would change what they do, so they are shown as comments.
    adaptive = {"latency-budget": "an error if you set a budget"}
    if contract.forgives_overflow:
        adaptive |= {
            "non-finite": "if set here, it also applies to a grad_norm that recovered",
            "missing-field": "an error for a required field",
        }
    rules = ""
    for name, severity in contract.severities.items():
        setting = f"{name}: " + (f'"{severity}"' if severity == "off" else severity)
        if remark := adaptive.get(name) or RULES[name].gate:
            setting += f"  # {remark}"
        rules += f"  # {setting}\n" if name in adaptive else f"  {setting}\n"
    return f"""\
# The `{contract.name}` contract. Edit it, and pass it with --contract FILE.
# Whatever is left out comes from the contract that it extends.
version: {FILE_VERSION}
extends: {contract.name}

# A field takes: from, unit, required, finite, min, max.
fields:
{fields}\
  # wall_ms: {{from: perf/step_time, unit: s, required: true}}
  # kl: {{required: true, finite: true, min: 0, max: 5}}  # a metric of your own

# The statistic is p50, p90, p95, p99 or max; without `steps`, after warm-up.
# latency_budget: {{ms: {contract.budget.ms:g}, statistic: {contract.budget.statistic}, steps: [20, 49]}}

sampling_period_steps: {contract.sampling_period_steps}  # steps further apart are a step-gap
patience_epochs: {contract.patience_epochs}  # epochs allowed without a new best validation loss
# target_val_loss: 2.2

# error, warning, note or "off". `runlog explain RULE` describes each.
rules:
{rules}"""
