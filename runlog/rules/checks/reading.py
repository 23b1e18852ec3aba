"""Rules about the file itself."""

from collections.abc import Iterator
from dataclasses import replace

from runlog.model.finding import Place
from runlog.model.units import plural
from runlog.records.log import Flaw
from runlog.rules.defect import Defect, single
from runlog.rules.definition import Context, Skipped, rule


def flaw_defects(context: Context, kind: str) -> Iterator[Defect]:
    """Yield one defect for each field, with flaws on neighbouring lines as one episode."""
    by_field: dict[str | None, tuple[list[Place], list[Flaw]]] = {}
    for flaw in (each for each in context.run.log.flaws if each.kind == kind):
        places, firsts = by_field.setdefault(flaw.field, ([], []))
        last = places[-1] if places else None
        if last and last.file == flaw.file and last.line and flaw.line == last.line + last.count:
            places[-1] = replace(last, count=last.count + 1)
        else:
            places.append(Place(flaw.file, flaw.line, offset=flaw.offset))
            firsts.append(flaw)
    for field, (places, firsts) in by_field.items():

        def say(index: int, places: list[Place] = places, firsts: list[Flaw] = firsts) -> str:
            place = places[index]
            reason = f"not a record: {firsts[index].reason}" if kind == "skipped-line" else firsts[index].reason
            where = "" if place.offset is None else f" at byte {place.offset:,}"
            return reason + where + (f" ({plural(place.count, 'line')})" if place.count > 1 else "")

        yield Defect(places, say, field)


@rule(
    "no-steps",
    pretrain="error",
    health="error",
    finds="A readable step log without one training step.",
    why="A run that logged no step passes every other rule, so it must not pass this one.",
    hint="`runlog inspect` shows how the log was read. Name its keys with --map step=KEY --map train_loss=KEY.",
    live="end",
)
def no_steps(context: Context) -> Iterator[Defect]:
    run = context.run
    if not run.log.is_step_log:
        raise Skipped("not a step log")
    if not run.rank_steps.size and run.ending:
        raise Skipped("the run died before its first step")
    if not run.rank_steps.size:
        keys = ", ".join([key for key in run.log.table.key_names() if not key.startswith("_")][:8])
        message = "the log holds no training step"
        yield single(Place(run.source, count=0), f"{message}; its keys are {keys}" if keys else message)


@rule(
    "unreadable-line",
    pretrain="error",
    finds="A damaged record. Whole records on the same line or after it are still read.",
    why="A step is missing from every figure. Usually a process died in mid-write, or two wrote to one file.",
    hint="Everything else was read. Write each record with one call, and give each process its own file.",
)
def unreadable_line(context: Context) -> Iterator[Defect]:
    return flaw_defects(context, "unreadable-line")


@rule(
    "torn-tail",
    health="note",
    finds="An unfinished last record.",
    why="A run that is still writing, or was killed, leaves one. So does a copy that was cut short.",
    hint="Expected while the run is live. Otherwise it was killed, or the copy is incomplete.",
    live="end",
)
def torn_tail(context: Context) -> Iterator[Defect]:
    return flaw_defects(context, "torn-tail")


@rule(
    "skipped-line",
    pretrain="note",
    health="note",
    finds="Text that is not a record, such as a banner. Blank lines are not reported.",
    why="It tells you which lines were skipped. Console logs are mostly such text, so there it is not reported.",
    hint="Nothing to do, unless these lines were meant to be records.",
    live="once",
)
def skipped_line(context: Context) -> Iterator[Defect]:
    return flaw_defects(context, "skipped-line")
