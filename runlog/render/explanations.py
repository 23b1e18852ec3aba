"""The rule registry as text: `explain`, and a contract as YAML to edit."""

from collections.abc import Sequence

from runlog.model.step import CONTRACT_FIELDS
from runlog.render.canvas import Canvas, Line
from runlog.rules.contract import FILE_VERSION, Contract
from runlog.rules.definition import Rule
from runlog.rules.registry import RULES


def rule_list(canvas: Canvas) -> str:
    width = max(map(len, RULES)) + 1
    lines: list[Line] = [[(f"{'Rule':<{width}}{'pretrain':<10}{'health':<9}Finds", "bold")]]
    for rule in RULES.values():
        wrapped = canvas.paragraph(rule.finds, indent=" " * (width + 19)) if canvas.width >= 70 else [[("", "")]]
        wrapped[0][0] = f"{rule.pretrain:<10}{rule.health:<9}", "dim"
        lines += [[(f"{rule.name:<{width}}", "bold"), *wrapped[0]], *wrapped[1:]]
    return canvas.text(
        [*lines, [], *canvas.paragraph("`runlog explain RULE` says why a rule matters, and what to do.")]
    )


def rule_pages(rules: Sequence[Rule], canvas: Canvas) -> str:
    lines: list[Line] = []
    for rule in rules:
        about = canvas.dot.join(filter(None, (rule.gate, f"pretrain: {rule.pretrain}", f"health: {rule.health}")))
        lines += canvas.wrap([(f"{rule.name}  ", "bold"), (about, "dim")], rest="  ")
        sections = {
            "Finds": rule.finds,
            "Why": rule.why,
            "Method": rule.method,
            "Known false positives": rule.false_alarms,
            "What to do": rule.hint,
        }
        for title, text in sections.items():
            if text:
                lines += [[], [(title, "bold")], *canvas.paragraph(text, indent="  ")]
        lines.append([])
    return canvas.text(lines[:-1])


def contract_yaml(contract: Contract) -> str:
    fields = "".join(f"  {name}: {{required: {str(name in contract.required).lower()}}}\n" for name in CONTRACT_FIELDS)
    # Naming these in a file would change what they do, so they are shown as comments.
    adaptive = {"latency-budget": "a stated budget makes it an error"}
    if contract.forgives_overflow:
        adaptive |= {
            "non-finite": "stated, it holds for a recovered grad_norm too",
            "missing-field": "a required field makes it an error",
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
