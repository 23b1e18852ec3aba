"""Joining logs that tell of the same steps. One gives the rows, and the timeline fills them from the others."""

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
from runlog.timeline.build import build
from runlog.timeline.fields import LOSS_FIELDS
from runlog.timeline.other_files import epoch_ends
from runlog.timeline.run import Run

_PRINTED_PRECISION = 0.006
_STEP_AND_LOSS = 2  # fields
_SAME_JOB_S = 3600  # a log without steps that ended this long before another is an earlier job's
_LATER_S = 120  # a log that was written to for this long after another's death has outlived it


def _losses(run: Run) -> tuple[Array, Array]:
    rows = run.rank_steps.where(np.isfinite(run.rank_steps.get("train_loss")))
    return rows["step"].astype(float), rows.get("train_loss")


def _share_losses(one: Run, other: Run) -> bool:
    """Say whether most of the sparser log's losses are the denser one's, at the same step or the one beside it."""
    (steps, losses), (all_steps, all_losses) = sorted((_losses(one), _losses(other)), key=lambda each: len(each[0]))
    order = np.argsort(all_steps, kind="stable")
    all_steps, all_losses, verdicts = all_steps[order], all_losses[order], []
    for step, loss in list(zip(steps.tolist(), losses.tolist()))[:: 1 + len(steps) // 200]:
        near = all_losses[np.searchsorted(all_steps, step - 1) : np.searchsorted(all_steps, step + 1, "right")]
        if len(near):
            verdicts.append(bool((np.abs(near - loss) <= _PRINTED_PRECISION * abs(loss) + 5e-5).any()))
    return bool(verdicts) and sum(verdicts) >= 0.8 * len(verdicts)


def _last_step(run: Run) -> int:
    return int(run.surviving["step"][-1]) if run.surviving.size and run.step_unit == "step" else -1


def modified_s(log: Log) -> float:
    return max((os.path.getmtime(path) for path in log.files or [log.source] if os.path.exists(path)), default=0)


def _is_same_job(run: Run, main: Run, is_only_console: bool) -> bool:
    """Say whether two logs are one job's. Its only console log may print other losses, such as means, or no step."""
    if _share_losses(run, main):
        return True
    if not is_only_console or "console" not in (run.format, main.format):
        return False
    if min(_last_step(run), _last_step(main)) < 0:
        return modified_s(run.log) > modified_s(main.log) - _SAME_JOB_S
    (_, ours), (_, theirs) = _losses(run), _losses(main)
    if len(ours) and len(theirs) and not np.isclose(ours[-5:].mean(), theirs[-5:].mean(), rtol=0.1):
        return False
    return abs(_last_step(run) - _last_step(main)) <= 1 + 2 * max(run.cadence or 1, main.cadence or 1)


def _has_one_console(runs: Sequence[Run]) -> bool:
    """Say whether there is one console log. A logger's file and a scheduler's without steps count as one."""
    return sum(run.format == "console" for run in runs) == 1 or (
        len(runs) == 2 and not all(run.surviving.size for run in runs)
    )


def _ends_non_finite(values: Array) -> bool:
    return not np.isfinite(values[is_number(values)][-1:]).all()


def _has_every_folds_results(run: Run, main: Run) -> bool:
    """Tell the printed results of each epoch of several trainings, which cannot be set on their bar's steps."""
    if {run.format, main.format} != {"console"} or (run.step_unit, main.step_unit) != ("epoch", "step"):
        return False
    # A buffer may hold results back, and then only the bar shows what has become of the job.
    if main.trainings or not run.trainings:
        is_complete = run.status == "finished" and len(run.trainings) == len(main.trainings) > 1
    else:
        epoch_count = sum(each.surviving.size for each in (run, *run.other_trainings))
        is_complete = _last_step(main) == epoch_count * (main.log.steps_per_pass or 0)
    has_more = any(name in run.origins and name not in main.origins for name in LOSS_FIELDS)
    return is_complete and "train_loss" in run.origins and (has_more or bool(run.choices.score))


def _slack_steps(run: Run) -> float:
    """Give the steps that may follow a log's last without a row. A checkpoint's state ends where it was saved."""
    return 0 if run.format == "hf-trainer" else 1.5 * (run.cadence or 1)


def _had_a_ruined_training(run: Run) -> bool:
    fields = (each.all_steps.get(name) for each in run.other_trainings for name in ("train_loss", "grad_norm"))
    return any(map(_ends_non_finite, fields))


def _fullest(runs: Sequence[Run]) -> Run:
    """Pick the log that says most, of those that reach the end."""
    end, are_unaligned = max(map(_last_step, runs)), any(run.step_unit == "row" for run in runs)
    most_rows = max(run.surviving.size for run in runs)
    near_the_end = [run for run in runs if _last_step(run) + _slack_steps(run) >= end] or runs

    def merit(run: Run) -> tuple[int, ...]:
        # Rows without a counter fit no other log's steps, so one of the two logs gives no values.
        is_the_longest = run.surviving.size == most_rows
        is_a_steps_log = run.step_unit != "row" or (is_the_longest and len(run.origins) > _STEP_AND_LOSS)
        shows_ruin = (are_unaligned and _ends_non_finite(run.surviving.get("train_loss"))) or _had_a_ruined_training(
            run
        )
        return "train_loss" in run.origins, shows_ruin, is_a_steps_log, run.format != "console", run.surviving.size

    fullest = max(near_the_end, key=merit)
    return next((run for run in runs if _has_every_folds_results(run, fullest)), fullest)


def _is_before_their_steps(death: Ending, runs: Sequence[Run]) -> bool:
    """Say whether a resumed log has steps after the time on Slurm's line, which is local time like a logger's."""
    stamp = re.search(r"CANCELLED AT (\S+)", death.evidence or "")
    died_s = clocks.timestamp_s(stamp[1]) if stamp else None
    printed = (
        run.surviving.get("timestamp")[-1:] for run in runs if run.format == "console" and len(run.attempt_starts) > 1
    )
    return died_s is not None and any((last_s > died_s + _LATER_S).any() for last_s in printed)


def _has_every_epoch_of(main: Run, by_epoch: Run) -> bool:
    """Tell a log of epochs that goes as far as the log that gives the job's rows."""
    if by_epoch is main:
        return main.step_unit == "epoch"
    ends = epoch_ends(main, by_epoch)
    return ends is not None and len(ends) == by_epoch.surviving.size


def _status_at_end(runs: Sequence[Run], main: Run) -> str | None:
    """Return the gravest status among the logs that reach the job's last step."""
    end = max(map(_last_step, runs))
    reaching = [
        run for run in runs if _last_step(run) + 3 * (run.cadence or 1) >= end or _has_every_epoch_of(main, run)
    ]
    statuses = [run.log.status for run in reaching if not run.log.ending]
    return next((each for each in ("failed", "killed", "finished", "running") if each in statuses), None)


def _is_history(run: Run, runs: Sequence[Run]) -> bool:
    """Say whether another of the job's files shows that the job went on after this one's death."""
    end = max(map(_last_step, runs))
    if run.format == "console" and 0 <= _last_step(run) < end - 3 * (run.cadence or 1) - 2:
        return True
    latest_s = max(modified_s(each.log) for each in runs if each.surviving.size or each.log.ending)
    return modified_s(run.log) + _LATER_S < latest_s


def _with_endings(log: Log, runs: Sequence[Run], main: Run) -> Log:
    """Sort the deaths in the job's files into its ending and its restarts."""
    final, restarts = list[Ending](), list(log.restarts)
    is_finished = any(run.status == "finished" and not run.log.is_status_hearsay for run in runs)
    for run in runs:
        if not (death := run.log.ending):
            continue
        # A tracker may call a run finished as it dies, so its word outweighs only an error that may have been caught.
        if is_finished and death.is_doubtful and death.cause == "exception":
            continue
        if _is_history(run, runs) or _is_before_their_steps(death, runs):
            restarts.append(run.ending or death)
        else:
            final.append(death)
    ending = Ending.root_of(final) if final else None
    status = ending.status if ending else _status_at_end(runs, main)
    return replace(log, ending=ending, status=status, restarts=restarts)


def leniently_built(log: Log, reading: ReadOptions) -> Run:
    """Build the whole run of one of a job's logs, which may lack the keys that the user maps."""
    return build(log, ReadOptions(map=reading.map, declared=reading.declared, is_map_optional=True))


def join(logs: Sequence[Log], reading: ReadOptions, are_one_job: bool = False) -> tuple[Log, list[Log]]:
    """Return the log that gives the job's steps, with the job's other logs beside it, and the logs of other jobs."""
    runs = [leniently_built(log, reading) for log in logs]
    anchor = next((run for run in runs if run.format != "console"), runs[0])
    is_only_console = _has_one_console(runs)
    job = [run for run in runs if run is anchor or are_one_job or _is_same_job(run, anchor, is_only_console)]
    apart = [run.whole_log for run in runs if run not in job]
    if len(job) == 1:
        return anchor.whole_log, apart
    main = _fullest(job)
    others = [run for run in job if run is not main]
    log = replace(main.whole_log, beside=main.log.beside + [other.whole_log for other in others])
    for other in others:
        log = log.with_facts_of(replace(other.log, notes=[], hints={}, flaws=[], total_steps=other.total_steps))
    names = ", ".join(os.path.relpath(run.source, os.path.dirname(main.source) or ".") for run in others[:5])
    log.notes.append(f"The steps are read from {main.source}, and the values that it lacks from {names}.")
    for other in (each for each in others if len(each.trainings) > len(main.trainings)):
        log.notes.append(f"{other.source} holds {len(other.trainings):,} trainings. Name that file to see them all.")
    if any(run.log.ending or run.surviving.size for run in job):
        log = _with_endings(log, job, main)
    return log, apart
