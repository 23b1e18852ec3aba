"""Tells how a run ended, what led up to it, and where to go on from."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from runlog.metrics import checkpoint
from runlog.metrics.best_save import BestSave
from runlog.metrics.figures import Figures, numbers, score_text
from runlog.model.ending import CAUSES, Ending
from runlog.model.finding import Finding
from runlog.model.shards import Checkpoint
from runlog.model.text import sentence
from runlog.model.units import duration, plural, size
from runlog.readers.endings.quoting import telling_part
from runlog.timeline.ending import steps_to_go
from runlog.timeline.run import Run

_DEATHS_TOLD = 10  # the latest; the JSON has them all
_LEAKING_FIELDS = {"gpu-oom": "memory_bytes", "host-oom": "memory_host_bytes"}  # growth in these explains such a death


def bad_from_step(findings: Sequence[Finding]) -> int | None:
    """Find the first step of a fault that lasts to the end of the run."""
    steps = (each.bad_from_step for each in findings if each.reaches("warning"))
    return min((step for step in steps if step is not None), default=None)


def leak_behind(run: Run, findings: Sequence[Finding]) -> Finding | None:
    field = _LEAKING_FIELDS.get(run.ending.cause) if run.ending else None
    leaks = (each for each in findings if each.rule == "memory-growth" and (each.field or "memory_bytes") == field)
    return next(leaks, None)


def judged(run: Run, findings: Sequence[Finding]) -> Ending | None:
    """Give the run's ending, with what its findings say against starting it again as it is."""
    is_doomed = bad_from_step(findings) is not None or leak_behind(run, findings) is not None
    return run.ending and replace(run.ending, is_doomed=is_doomed)


def _spoilt(run: Run, bad_from: int) -> str:
    steps, unit = run.surviving["step"], run.step_unit
    if not (is_earlier := steps < bad_from).any() and (len(steps) > 1 or bad_from <= 1):
        return f"No {unit} of this run was healthy."
    # A progress bar also shows the steps between two losses, of which nothing is known.
    is_measured = np.isfinite(run.surviving["train_loss"]) if "train_loss" in run.surviving else is_earlier
    if not len(healthy := steps[is_earlier & is_measured]):
        return f"The run had gone bad by {unit} {bad_from:,}, and no healthy loss was logged before."
    return f"The run went bad at {unit} {bad_from:,} and never recovered. Its last healthy {unit} is {healthy[-1]:,}."


def _about_retrying(run: Run, ending: Ending) -> str:
    if ending.is_doomed and ending.cause != "non-finite":
        return "Do not resume from the end: the weights had already gone bad."
    if steps_to_go(run) == 0 and not run.total_may_be_an_epoch and not ending.is_doomed:
        return f"Training had reached its last {run.step_unit}, so look for the saved model before you train again."
    return ending.explanation.retry


def _advice(run: Run, ending: Ending, metrics: Figures, findings: Sequence[Finding]) -> Iterator[str]:
    if leak := leak_behind(run, findings):
        yield f"Before that, {leak.message.partition(', and fills')[0]}."
        yield f"Resubmitting as is will fail again after as many steps. {leak.hint}"
    elif ending.is_echo:
        yield (
            "This log shows only that the job died. Look for the cause in the job's other output, such as each rank's "
            "stderr."
        )
    else:
        peak_bytes = numbers(metrics)["memory/peak_bytes"]
        if ending.cause == "gpu-oom" and peak_bytes and not run.log.snapshots:  # a snapshot has its own sentences
            yield f"Before that, memory had peaked at {size(peak_bytes)}."
        if ending.memory and ending.frame:
            yield f"The failed allocation came from {ending.frame}."
        retry, remedy = _about_retrying(run, ending), ending.explanation.remedy
        yield f"{remedy} {retry}" if ending.memory and ending.memory.reason else f"{retry} {remedy}"


def _why_none(run: Run, point: checkpoint.ResumePoint, saves: Sequence[Checkpoint], bad_from: int | None) -> str:
    if point.unordered:
        one, other = (checkpoint.path_in_run(each, run.log) for each in point.unordered)
        return (
            f"Names, saved steps and file times do not show the order of {one} and {other}, so runlog cannot say "
            "which checkpoint to resume from."
        )
    if point.spoilt:
        return f"No complete checkpoint is known to be from before {'the fault' if bad_from is None else 'that'}."
    return f"No checkpoint {'of this run ' if any(each.why_foreign for each in saves) else ''}is complete."


def _to_ship(run: Run, best: BestSave) -> Iterator[str]:
    path, series = checkpoint.path_in_run(best.save, run.log), best.series
    result = "" if best.value is None else f", with {series.label} {score_text(best.value)}"
    yield f"The checkpoint to ship is {path}{result}" + (
        ": the trainer's own choice." if best.is_trainers_choice else "."
    )
    if not best.is_trainers_choice and best.value != series.best:
        yield "No usable checkpoint is known to match the best evaluation."


def _has_finished(run: Run) -> bool:
    """Tell whether the log says so, or reached its total with no word of a death."""
    if run.status == "finished":
        return True
    has_a_total = run.total_steps is not None and not run.total_may_be_an_epoch
    return has_a_total and not run.ending and run.all_steps["step"].max(initial=0) >= (run.total_steps or 0)


def _resume_point(run: Run, metrics: Figures, bad_from: int | None, saves: Sequence[Checkpoint]) -> Iterator[str]:
    if all(each.layout_only for each in saves):
        return
    path, lost = metrics["checkpoint/resume_from"], numbers(metrics)["checkpoint/steps_lost"]
    point = checkpoint.resume_point(run, saves, bad_from)
    if best := checkpoint.to_ship(run, saves, point):
        yield from _to_ship(run, best)
    if point.spoilt and bad_from is None:
        yield (
            f"Another attempt or log in this folder went bad, and {plural(len(point.spoilt), 'checkpoint')} "
            "may be from after that."
        )
    if path is None:
        yield _why_none(run, point, saves, bad_from)
    elif not point.spoilt and (_has_finished(run) or not run.surviving.size):
        yield f"The newest complete checkpoint is {path}."
    elif _has_finished(run):
        yield f"The newest usable checkpoint is {path}."
    elif lost is None:
        yield f"Resume from {path}."
    else:
        # The job may have gone past its last row.
        least = "at least " if run.cadence != 1 or run.format == "hf-trainer" else ""
        yield f"Resume from {path}, which loses {least}{plural(int(lost), run.step_unit)}."
    if foreign := [each for each in saves if each.why_foreign]:
        first = f"{checkpoint.path_in_run(foreign[0], run.log)} is ignored, since {foreign[0].why_foreign}."
        yield first if len(foreign) == 1 else f"{first} In all, {len(foreign):,} checkpoints are not this run's."


def _earlier_deaths(run: Run, costs_s: Sequence[float | None]) -> Iterator[str]:
    causes = Counter(CAUSES[each.cause].label for each in run.restarts)
    known_s = [each for each in costs_s if each]
    least = "at least " if len(known_s) < len(costs_s) else ""
    cost = f", which cost {least}{duration(1000 * sum(known_s))}" if known_s else ""
    if len(run.restarts) == 1:
        step = run.restarts[0].step
        when = "" if step is None else f", after {run.step_unit} {step:,}"
        yield f"It died once before{when} ({min(causes)}){cost}."
    elif run.restarts:
        listed = ", ".join(f"{label} x{count}" if count > 1 else label for label, count in causes.most_common())
        yield f"It died {len(run.restarts):,} times before ({listed}){cost}."
        latest = list(enumerate(zip(run.restarts, costs_s), 1))[-_DEATHS_TOLD:]
        for number, (death, cost_s) in latest:
            when = "" if death.step is None else f" after {run.step_unit} {death.step:,}"
            cost = f", which cost {duration(1000 * cost_s)}" if cost_s else ""
            what = death.exception if death.cause == "exception" else None
            yield f"Death {number:,}: {what or CAUSES[death.cause].label}{when}{cost}."


def sentences(
    run: Run,
    metrics: Figures,
    findings: Sequence[Finding],
    costs_s: Sequence[float | None],
    saves: Sequence[Checkpoint],
) -> Iterator[str]:
    ending, bad_from = judged(run, findings), bad_from_step(findings)
    if ending:
        yield sentence(ending.summary(run.step_unit))
        if ending.quotation:
            place = f"{ending.file}:{ending.line}: " if ending.line else ""
            yield place + telling_part(ending, 150)
    if bad_from is not None:
        yield _spoilt(run, bad_from)
    if ending:
        yield from _advice(run, ending, metrics, findings)
    yield from _resume_point(run, metrics, bad_from, saves)
    yield from _earlier_deaths(run, costs_s)
