"""Rules about the step counter."""

from collections.abc import Iterator

import numpy as np

from runlog.records.markers import Array
from runlog.rules.defect import Defect, Episodes, place_of, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.columns import FILE, HAS_STEP, LINE, TRAINING
from runlog.timeline.run import Run


def _steps(context: Context) -> Array:
    context.needs("step")
    if context.run.step_unit == "row":
        raise Skipped("the log has no step")
    if context.run.log.is_a_trace:
        raise Skipped("a trace holds only the profiled steps")
    return context.run.all_steps["step"]


def _episodes(run: Run, pairs: Array) -> Episodes:
    """Group the faulty pairs of neighbouring rows. Each pair is placed at its second row."""
    episodes = Episodes(run, run.all_steps, np.concatenate(([False], pairs)), "step")
    episodes.value_at = lambda row: int(run.all_steps["step"][row])
    return episodes


def _new_beginning(context: Context) -> Iterator[Defect]:
    """Find where the step goes back for a new training. Only a contract that forbids resumes cares."""
    run, before = context.run, context.before
    if before is None or before.step_unit != run.step_unit or context.contract.severities["step-order"] == "note":
        return
    if before.all_steps.size and (first := int(run.all_steps["step"][0])) <= (last := before.all_steps["step"][-1]):
        yield single(
            place_of(run, run.all_steps, 0, 0, 1, first),
            f"the {run.step_unit} starts again at {first}, after {last}",
            "step",
            "The contract asks for one training in a file. --training N checks one alone.",
        )


@rule(
    "step-order",
    pretrain="error",
    health="note",
    gate="INV-TRAIN-001",
    finds="A step that is repeated or goes back.",
    why="A resume does this. The earlier rows from that step on are replaced: curves and statistics use the later "
    "ones.",
    hint="Expected after a resume (--ignore step-order). If several processes share the log, add a `rank` key.",
    sees_every_training=True,
)
def step_order(context: Context) -> Iterator[Defect]:
    steps, unit = _steps(context), context.run.step_unit
    yield from _new_beginning(context)
    if (pairs := steps[1:] <= steps[:-1]).any():
        episodes = _episodes(context.run, pairs)

        def say(index: int) -> str:
            before, step = steps[episodes.first[index] - 1], steps[episodes.first[index]]
            return f"{unit} {step} is repeated" if step == before else f"the {unit} goes back from {before} to {step}"

        yield episodes.defect(say)


def _lost_before(run: Run) -> Array:
    """Count the damaged lines and rows with a bad step before each step. Their own rules report those."""
    rows, timeline = run.records, run.all_steps
    files = {name: index for index, name in enumerate(run.log.files)}
    flaws = [flaw for flaw in run.log.flaws if flaw.kind == "unreadable-line" and flaw.line]
    damaged = np.array([files.get(flaw.file, 0) << 32 | (flaw.line or 0) for flaw in flaws], np.int64)
    stepless = rows.where(rows[TRAINING] & ~rows[HAS_STEP])
    lost = np.sort(np.concatenate((damaged, stepless[FILE].astype(np.int64) << 32 | stepless[LINE])))
    return np.asarray(np.searchsorted(lost, timeline[FILE].astype(np.int64) << 32 | timeline[LINE], "right"))


@rule(
    "step-gap",
    health="off",
    gate="INV-TRAIN-001",
    finds="Steps that are further apart than `sampling_period_steps` (1).",
    why="The contract asks for every step. What happened in a gap cannot be checked.",
    hint="If the run logs every Nth step on purpose, set `sampling_period_steps: N` in a contract file.",
    sees_every_training=True,
)
def step_gap(context: Context) -> Iterator[Defect]:
    run, steps, period = context.run, _steps(context), context.contract.sampling_period_steps
    if run.cadence == 1 and run.surviving.size == run.all_steps.size == int(steps[-1]) - int(steps[0]) + 1:
        return
    gaps = steps[1:] - steps[:-1]
    pairs = (steps[1:] > steps[:-1]) & (gaps > period)
    if pairs.any():  # each lost line excuses one period more
        pairs &= gaps > period * (1.0 + np.maximum(np.diff(_lost_before(run)), 0))
    if pairs.any():
        episodes = _episodes(run, pairs)

        def say(index: int) -> str:
            row, count = episodes.first[index], episodes[index].count
            more = f", the first of {count:,} gaps in a row" if count > 1 else ""
            return f"the {run.step_unit} jumps from {steps[row - 1]} to {steps[row]}{more}"

        yield episodes.defect(say)
