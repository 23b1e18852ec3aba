"""A run's status, and its deaths with the steps at which they came."""

import os
from dataclasses import replace

import numpy as np

from runlog.model.ending import Ending
from runlog.records.markers import Array
from runlog.timeline.columns import ATTEMPT, FILE, LINE
from runlog.timeline.run import Run


def _rows_of_its_launch(run: Run, death: Ending) -> Array:
    """The rows of `all_steps` from the launch of `runlog run` that died."""
    folder = os.path.dirname(death.file or "")
    own = [index for index, file in enumerate(run.log.files) if os.path.dirname(file) == folder]
    return np.flatnonzero(np.isin(run.all_steps[FILE], own))


def row_before(run: Run, death: Ending) -> int | None:
    """The last row of `all_steps` that the death's own file shows above it."""
    if any(death is each for each in run.earlier_deaths):
        return None
    files = run.log.files or [run.source]
    if death.file not in files or death.line is None:  # told in another file, so its launch or its step places it
        if run.format == "run" and len(rows := _rows_of_its_launch(run, death)):
            return int(rows[-1])
        ends = np.flatnonzero(np.diff(run.all_steps[ATTEMPT]))
        return (
            int(ends[np.abs(run.all_steps["step"][ends] - float(death.step)).argmin()])
            if len(ends) and death.step
            else None
        )
    rows = np.flatnonzero((run.all_steps[FILE] == files.index(death.file)) & (run.all_steps[LINE] <= death.line))
    return (
        int(
            rows[run.all_steps[LINE][rows].argmax()]
            if (np.diff(run.all_steps[LINE][rows].astype(int)) < 0).any()
            else rows[-1]
        )
        if len(rows)
        else None
    )


def _placed(run: Run, death: Ending, row: int | None) -> Ending:
    step = int(run.all_steps["step"][row]) if row is not None and run.step_unit != "row" else None
    return replace(
        death, step=step if death.step is None else death.step, total_steps=death.total_steps or run.total_steps
    )


def steps_to_go(run: Run) -> int | None:
    """How many steps the last logged one is short of the total. A log that counts from 0 ends one below it."""
    if not run.total_steps or not run.surviving.size or run.step_unit == "row":
        return None
    steps, cadence = run.surviving["step"], run.cadence or 1
    counts_from_0 = steps[0] == 0 or (cadence > 1 and (int(steps[-1]) + 1) % cadence == 0)
    to_go = run.total_steps - int(steps[-1])
    return None if to_go < -cadence else 0 if to_go <= counts_from_0 else to_go


def settle(run: Run) -> None:
    log, last = run.log, run.all_steps.size - 1 if run.all_steps.size else None
    death = log.ending
    if death is None and log.status in ("failed", "killed"):  # a tracker's word, with no cause
        death = Ending("exception" if log.status == "failed" else "cancelled", log.status_detail, is_echo=True)
    run.ending = death and _placed(run, death, last)
    run.restarts = [_placed(run, each, row_before(run, each)) for each in log.restarts]
    is_whole = run.reading.steps is None and run.reading.attempt is None
    to_go = steps_to_go(run) if is_whole else None
    run.status = log.status or ("finished" if to_go == 0 and not run.total_may_be_an_epoch else None)
    # The last steps of a run that finished may fall between two logged ones.
    run.stops_short = (
        run.status in (None, "running") and to_go is not None and to_go > (run.cadence or 1) - (run.cadence == 1)
    )
