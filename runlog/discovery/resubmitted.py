"""Joining the logs of a job that was submitted again, as the attempts of one run."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runlog.discovery.side_by_side import leniently_built, modified_s
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.records.log import FILE_KEY, Log, concatenate
from runlog.records.table import Column
from runlog.timeline.run import Run


def _in_order(runs: Sequence[Run]) -> list[Run]:
    """Sort attempts by their steps. One that has none goes by when its log was last written to."""

    def span(run: Run) -> tuple[int, int, float]:
        return int(run.all_steps["step"][0]), int(run.all_steps["step"][-1]), modified_s(run.log)

    ordered = sorted((run for run in runs if run.all_steps.size), key=span)
    for run in runs:
        if not run.all_steps.size:
            ordered.insert(sum(modified_s(each.log) < modified_s(run.log) for each in ordered), run)
    return ordered


def _with_own_files(joined: Log, logs: Sequence[Log]) -> Log:
    """Give each row its file, where an attempt may have several."""
    files, indices = list[str](), []
    for log in logs:
        indices.append(len(files) + np.nan_to_num(log.table.dense(FILE_KEY)))
        files += log.files or [log.source]
    joined.table.numbers[FILE_KEY] = Column(np.concatenate(indices))
    return replace(joined, files=files)


def _refuse_unlike(runs: Sequence[Run]) -> None:
    first, *others = [run for run in runs if run.all_steps.size] or runs
    for other in others:
        if other.all_steps.size and (other.format, other.step_unit) != (first.format, first.step_unit):
            raise RunlogError(
                f"--join: {first.source} is {first.format} by {first.step_unit}, and {other.source} is "
                f"{other.format} by {other.step_unit}. Name one kind of log for each attempt."
            )


def join(logs: Sequence[Log], reading: ReadOptions) -> Log:
    """Make one log of several attempts'. The last says how the run ended, and earlier deaths become restarts."""
    runs = _in_order([leniently_built(log, reading) for log in logs])
    _refuse_unlike(runs)
    *earlier, last = runs
    logs = [run.whole_log for run in runs]
    trained = [run.log for run in runs if run.all_steps.size] or logs
    joined = _with_own_files(concatenate(trained[0].source, logs), logs)
    names = ", ".join(os.path.basename(log.source) for log in logs)
    return replace(
        joined,
        format=trained[0].format,
        status=last.log.status,
        status_detail=last.log.status_detail,
        is_status_hearsay=last.log.is_status_hearsay,
        ending=last.log.ending,
        restarts=[each for run in earlier for each in (*run.restarts, run.ending) if each] + last.restarts,
        total_steps=trained[-1].total_steps,
        total_may_be_an_epoch=trained[-1].total_may_be_an_epoch,
        checkpoints=list({each.path: each for each in joined.checkpoints}.values()),
        inputs=[path for log in logs for path in log.inputs],
        notes=[*joined.notes, f"The attempts are read in this order: {names}."],
    )
