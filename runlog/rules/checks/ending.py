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
    finds="A run that failed or was killed, according to its own output, or to its launcher, scheduler or tracker.",
    why="The run did not finish, even if every logged step looks healthy.",
    hint="Look at the job's own output for the cause.",
    method="The cause is the first specific error in the last attempt. Errors that it triggers on other ranks and in "
    "the launcher are ignored. An error that is followed by new steps belongs to an earlier attempt.",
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
    finds="A budget or a target that you set, but that the log has no data to check.",
    why="A check that passed without data would let any run through.",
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
        raise Skipped("no budget or target was set")
    for gate, what, field in stated:
        try:
            list(gate.check(context))
        except Skipped as reason:
            hint = "Log the step time with more digits." if isinstance(reason, rates.TooRound) else None
            yield single(Place(context.run.source, count=0), f"{what} could not be checked: {reason}", field, hint)
