"""Several logs of one job as one, with the best source for each figure."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runlog.model.ending import Ending
from runlog.model.settings import ReadOptions
from runlog.records import clocks
from runlog.records.log import Log
from runlog.records.markers import Array, is_number
from runlog.records.table import Column
from runlog.timeline.build import build
from runlog.timeline.columns import ROW, SURVIVES, TRAINING
from runlog.timeline.run import Run

_BORROWED = "train_loss val_loss grad_norm lr wall_ms tokens_per_sec memory_bytes memory_reserved_bytes".split()
_PRINTED_PRECISION = 0.006
_LATER_S = 120  # a log that was written to for this long after another's death has outlived it


def _losses(run: Run) -> tuple[Array, Array]:
    rows = run.rank_steps.where(np.isfinite(run.rank_steps.get("train_loss")))
    return rows["step"].astype(float), rows.get("train_loss")


def _share_losses(one: Run, other: Run) -> bool:
    """Most of the sparser log's losses are the denser one's, at the same step or the one beside it."""
    (steps, losses), (all_steps, all_losses) = sorted((_losses(one), _losses(other)), key=lambda each: len(each[0]))
    order = np.argsort(all_steps, kind="stable")
    all_steps, all_losses, verdicts = all_steps[order], all_losses[order], []
    for step, loss in list(zip(steps.tolist(), losses.tolist()))[:: 1 + len(steps) // 200]:
        near = all_losses[np.searchsorted(all_steps, step - 1) : np.searchsorted(all_steps, step + 1, "right")]
        verdicts += [bool((np.abs(near - loss) <= _PRINTED_PRECISION * abs(loss) + 5e-5).any())] * bool(len(near))
    return bool(verdicts) and sum(verdicts) >= 0.8 * len(verdicts)


def _last_step(run: Run) -> int:
    return int(run.surviving["step"][-1]) if run.surviving.size and run.step_unit == "step" else -1


def _modified_s(log: Log) -> float:
    return max((os.path.getmtime(path) for path in log.files or [log.source] if os.path.exists(path)), default=0)


def _is_same_job(run: Run, main: Run, is_only_console: bool) -> bool:
    """A job's only console output need not show the same losses: it may print means, or no step at all."""
    if _share_losses(run, main):
        return True
    if not is_only_console or "console" not in (run.format, main.format):
        return False
    if min(_last_step(run), _last_step(main)) < 0:
        return abs(_modified_s(run.log) - _modified_s(main.log)) < 3600 or _modified_s(run.log) > _modified_s(main.log)
    (_, ours), (_, theirs) = _losses(run), _losses(main)
    has_other_level = len(ours) and len(theirs) and not np.isclose(ours[-5:].mean(), theirs[-5:].mean(), rtol=0.1)
    return (
        abs(_last_step(run) - _last_step(main)) <= 1 + 2 * max(run.cadence or 1, main.cadence or 1)
        and not has_other_level
    )


def _has_one_console(runs: Sequence[Run]) -> bool:
    """Or a logger's file with the steps, and a scheduler's without any."""
    return sum(run.format == "console" for run in runs) == 1 or (
        len(runs) == 2 and not all(run.surviving.size for run in runs)
    )


def _best(runs: Sequence[Run]) -> Run:
    """Of the logs that reach the end, the one that says most."""
    end = max(map(_last_step, runs))
    near_the_end = [run for run in runs if _last_step(run) + (run.cadence or 1) * 1.5 >= end] or runs
    return max(near_the_end, key=lambda run: ("train_loss" in run.origins, run.format != "console", run.surviving.size))


def _with_borrowed_fields(main: Run, others: Sequence[Run]) -> Log:
    log = replace(main.log, table=main.log.table.tail(0), hints=dict(main.log.hints), notes=list(main.log.notes))
    steps = main.records.where(main.records[TRAINING] & main.records[SURVIVES])
    order = np.argsort(steps["step"], kind="stable")
    for other in (each for each in others if each.step_unit == main.step_unit != "row" and steps.size):
        names = [name for name in _BORROWED if name in other.origins and name not in (*main.origins, *log.hints)]
        for name in names:
            rows = other.evaluations.where(other.evaluations[SURVIVES]) if name == "val_loss" else other.surviving
            rows = rows.where(is_number(rows[name]))
            at = order[np.minimum(np.searchsorted(steps["step"][order], rows["step"]), steps.size - 1)]
            # Of several values for one row the last counts, unless one is a peak of memory or is not finite.
            rising = np.argsort(rows[name] if name.startswith("memory") else ~np.isfinite(rows[name]), kind="stable")
            cells = dict(zip(steps[ROW][at][rising].tolist(), rows[name][rising].tolist()))
            key = f"{os.path.basename(other.source)}: {name}{'_per_gpu' * other.origins[name].per_gpu}"
            log.table.numbers[key] = Column(
                np.array([cells[row] for row in sorted(cells)]), np.array(sorted(cells), int)
            )
            log.hints[name] = key
            if len(cells) < rows.size and not name.startswith("memory"):
                used = f"{len(cells):,} of the {rows.size:,} values of {name}"
                log.notes.append(f"Only {used} in {other.source} are used: one for each logged step.")
    return log


def _is_before_their_steps(death: Ending, runs: Sequence[Run]) -> bool:
    """By the time on Slurm's line, which is local time like a logger's."""
    stamp = re.search(r"CANCELLED AT (\S+)", death.evidence or "")
    died_s = clocks.timestamp_s(stamp[1]) if stamp else None
    printed = (
        run.surviving.get("timestamp")[-1:] for run in runs if run.format == "console" and len(run.attempt_starts) > 1
    )
    return died_s is not None and any((last_s > died_s + _LATER_S).any() for last_s in printed)


def _status_at(end: int, runs: Sequence[Run]) -> str | None:
    """The gravest status among the logs that reach the job's last step."""
    statuses = [
        run.log.status for run in runs if not run.log.ending and _last_step(run) + 3 * (run.cadence or 1) >= end
    ]
    return next((each for each in ("failed", "killed", "finished", "running") if each in statuses), None)


def _with_endings(log: Log, runs: Sequence[Run]) -> Log:
    """A death in one file is history if another shows that the job went on."""
    final, earlier = list[Ending](), list(log.restarts)
    end, modified_s = (
        max(map(_last_step, runs)),
        max(_modified_s(run.log) for run in runs if run.surviving.size or run.log.ending),
    )
    is_finished = any(run.status == "finished" for run in runs)
    for run in (each for each in runs if each.log.ending and not (is_finished and _may_be_caught(each.log.ending))):
        assert run.ending is not None
        is_behind = run.format == "console" and 0 <= _last_step(run) < end - 3 * (run.cadence or 1) - 2
        is_past = is_behind or _modified_s(run.log) + _LATER_S < modified_s or _is_before_their_steps(run.ending, runs)
        (earlier if is_past else final).append(run.ending if is_past else run.log.ending or run.ending)
    if final:
        return replace(log, ending=(ending := Ending.root_of(final)), status=ending.status, restarts=earlier)
    return replace(log, ending=None, status=_status_at(end, runs), restarts=earlier)


def merged(logs: Sequence[Log], reading: ReadOptions, are_one_job: bool = False) -> tuple[Log, list[Log]]:
    """The logs that are the first one's job as one log, and the others."""
    lenient = ReadOptions(map=reading.map, declared=reading.declared, is_map_optional=True)
    runs = [build(log, lenient) for log in logs]
    anchor = next((run for run in runs if run.format != "console"), runs[0])
    is_only_console = _has_one_console(runs)
    job = [run for run in runs if run is anchor or are_one_job or _is_same_job(run, anchor, is_only_console)]
    apart = [run.log for run in runs if run not in job]
    if len(job) == 1:
        return anchor.log, apart
    main = _best(job)
    others = [run for run in job if run is not main]
    log = _with_borrowed_fields(main, others)
    for other in others:
        log = log.with_facts_of(replace(other.log, notes=[], hints={}, flaws=[], total_steps=other.total_steps))
    names = ", ".join(os.path.relpath(run.source, os.path.dirname(main.source) or ".") for run in others[:5])
    log.notes.append(f"The steps are read from {main.source}, and what it lacks from {names}.")
    return _with_endings(log, job) if any(run.log.ending or run.surviving.size for run in job) else log, apart


def _may_be_caught(ending: Ending) -> bool:
    """A tracker may call a run finished as it dies, so its word does not outweigh a failure with a specific cause."""
    return ending.is_doubtful and ending.cause == "exception"
