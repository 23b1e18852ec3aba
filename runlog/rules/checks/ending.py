"""Rules about how a run ended, and about gates that could not be checked."""

from collections.abc import Iterator
from dataclasses import replace

from runlog.model.finding import Place
from runlog.readers.endings.quoting import telling_part
from runlog.rules.checks import evaluations, rates
from runlog.rules.defect import Defect, single
from runlog.rules.definition import Context, Skipped, rule


@rule(
    "run-status",
    pretrain="error",
    health="error",
    finds="A run that failed or was killed, by its own output, its launcher's, its scheduler's or its tracker's.",
    why="Its steps may all be sound, and the run still did not finish.",
    hint="Look at the job's own output for the cause.",
    method="In the last attempt, the first specific failure is the cause, and what it brings about on other ranks and "
    "in the launcher is passed over. A failure that new steps follow is an earlier attempt's.",
    false_alarms="A traceback that the program caught and printed just before the log ends.",
    live="once",
)
def run_status(context: Context) -> Iterator[Defect]:
    run, ending = context.run, context.run.ending
    if run.status is None:
        raise Skipped("the source records no status")
    if ending:
        what = ending.summary(run.step_unit)
        message = f"{what}: {telling_part(ending, 200)}" if ending.quotation else what
        place = Place(ending.file or run.source, ending.line, ending.step, ending.step, value=run.status)
        hint = None if ending.is_echo else ending.explanation.remedy
        yield replace(single(place, message, hint=hint), rank=ending.rank)


@rule(
    "not-checked",
    pretrain="error",
    health="error",
    finds="A budget or a target that you stated, and that the log gives no way to check.",
    why="A gate that passes on no evidence would let any run through.",
    hint="Log that figure, or name its key with --map. `runlog inspect` shows which keys were used.",
    live="end",
)
def not_checked(context: Context) -> Iterator[Defect]:
    contract = context.contract
    stated = []
    if contract.budget.is_stated and contract.severities["latency-budget"] != "off":
        stated.append((rates.latency_budget, "the step time budget", "wall_ms"))
    if contract.target_val_loss is not None and contract.severities["target-loss"] != "off":
        stated.append((evaluations.target_loss, "the validation loss target", "val_loss"))
    if not stated:
        raise Skipped("no budget or target was stated")
    for gate, what, field in stated:
        try:
            list(gate.check(context))
        except Skipped as reason:
            hint = "Log the step time with more digits." if isinstance(reason, rates.TooRound) else None
            yield single(Place(context.run.source, count=0), f"{what} could not be checked: {reason}", field, hint)
