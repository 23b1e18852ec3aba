"""Filling the fields that a log lacks from the job's other files, side by side by step."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runlog.records.markers import ABSENT, Array, is_number
from runlog.timeline.columns import ROW, SCORE, SURVIVES, TRAINING
from runlog.timeline.fields import LOSS_FIELDS
from runlog.timeline.origin import KeyChoices, Origin
from runlog.timeline.records import Records
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

_PLACES = {"step", "rank", "total_steps", "total_epochs"}  # they place the rows, which is done by now
_CLOCKS = {"timestamp", "elapsed_s"}
# Rates are worked out from the rise of these, so they would be wrong with a value moved or missing.
_RUNNING_TOTALS = {*_CLOCKS, "epoch", "tokens_seen", "samples_seen"}


def epoch_ends(run: Run, by_epoch: Run) -> Array | None:
    """Find the last step that `run` has in each epoch, if the other log shows the same epochs of one training."""
    if (run.step_unit, by_epoch.step_unit) != ("step", "epoch") or run.trainings or by_epoch.trainings:
        return None
    epochs, theirs = run.surviving.get("epoch"), by_epoch.surviving["step"].astype(float)
    if "epoch" not in run.origins and run.log.steps_per_pass:
        epochs = np.ceil(run.surviving["step"] / run.log.steps_per_pass)
        # A bar that outlasts the last epoch is drawn for something else too.
        if by_epoch.status == "finished" and epochs.max(initial=0) > len(theirs):
            return None
    ends = np.flatnonzero(np.diff(epochs, append=np.inf))
    # One may count from 0 and the other from 1, and a buffer may hold the last results back.
    if not 0 < len(theirs) <= len(ends):
        return None
    shifts = epochs[ends[: len(theirs)]] - theirs
    return run.surviving["step"][ends] if abs(shifts[0]) <= 1 and (shifts == shifts[0]).all() else None


def _at_steps(rows: Rows, other: Run, alone: Run) -> Rows | None:
    """Give rows of `other` the steps that they have in `alone`, if that is known."""
    if other.step_unit == alone.step_unit:
        return rows
    if (ends := epoch_ends(alone, other)) is None:
        return None
    rows = rows.where(np.isin(rows["step"], other.surviving["step"])).take(slice(None))
    rows["step"] = ends[np.searchsorted(other.surviving["step"], rows["step"])]
    return rows


def add_fields(records: Records, choices: KeyChoices, alone: Run, others: Sequence[Run]) -> KeyChoices:
    """Add to `records` each field that only `others` have, and return `choices` with the origins of those fields.

    `alone` is the run that the records make by themselves. Of two others that have a field, the first counts.
    """
    steps = alone.records.where(alone.records[TRAINING] & alone.records[SURVIVES])
    if alone.step_unit == "row" or not steps.size:
        return choices
    steps = steps.take(np.argsort(steps["step"], kind="stable"))
    added: dict[str, Origin] = {}
    for other in others:
        for name, origin in other.origins.items():
            if not _is_lacking(name, {*alone.origins, *alone.log.hints, *added}):
                continue
            if not (rows := _usable_rows(name, other, alone)).size:
                continue
            records.rows[name] = _aligned(name, rows, steps, records.rows.size)
            key = f"{os.path.basename(other.source)}: {name}{'_per_gpu' if origin.per_gpu else ''}"
            added[name] = Origin(
                key, per_gpu=origin.per_gpu, is_from_another_file=True, why="from another log file of the job"
            )
            used = np.count_nonzero(is_number(records.rows[name]))
            if used < rows.size and not name.startswith("memory"):
                share = f"{used:,} of the {rows.size:,} values of {name}"
                records.notes.append(f"Only {share} in {other.source} are used: one for each logged step.")
    records.origins |= added
    doubts = {name: why for name, why in choices.doubts.items() if name not in added}
    choices = replace(choices, origins=choices.origins | added, doubts=doubts)
    scored = next((each for each in others if each.choices.score), None)
    if choices.score or not (scored and (score := scored.choices.score) and _add_score(records, steps, scored, alone)):
        return choices
    if score.is_on_evaluation_rows or score.key in alone.log.table.numbers:  # training has a key of that name
        score = replace(score, key=f"val/{score.key}", is_on_evaluation_rows=False)
    return replace(choices, score=score)


def _add_score(records: Records, steps: Rows, other: Run, alone: Run) -> bool:
    """Add the score of `other` if each evaluation is at a step of its own among `steps`, and say whether it was.

    One file may count from 0 and the other from 1. A score that was moved further would name the wrong checkpoint.
    """
    series = other.series[SCORE]
    rows = _at_steps(series.placed, other, alone)
    if rows is not None and rows.size and not other.trainings:
        places = np.minimum(np.searchsorted(steps["step"], rows["step"]), steps.size - 1)
        moves = np.abs(steps["step"][places].astype(float) - rows["step"].astype(float))
        if (moves <= 1).all() and len(np.unique(places)) == rows.size:
            records.rows[SCORE] = _aligned(SCORE, rows, steps, records.rows.size)
            return True
    records.notes.append(f"{other.source} has a score, {series.label}, at other steps. Name that file to see it.")
    return False


def _is_lacking(name: str, known: set[str]) -> bool:
    """Say whether a field is wanted. One clock is enough."""
    if name in _CLOCKS:
        return known.isdisjoint(_CLOCKS)
    return name not in known and name not in _PLACES


def _usable_rows(name: str, other: Run, alone: Run) -> Rows:
    """Return the rows of `other` that give a field. A running total must be there at each of the run's own steps."""
    rows = other.evaluations.where(other.evaluations[SURVIVES]) if name == "val_loss" else other.surviving
    placed = _at_steps(rows.where(is_number(rows.get(name))), other, alone)
    if placed is None or (other.step_unit != alone.step_unit and name not in LOSS_FIELDS):
        return rows.take(slice(0))
    rows = placed
    if name not in _RUNNING_TOTALS:
        return rows
    rows = rows.where(np.isin(rows["step"], alone.all_steps["step"]))
    is_whole = rows.size == alone.all_steps.size and len(other.attempt_starts) == 1
    return rows if is_whole else rows.take(slice(0))


def _aligned(name: str, rows: Rows, steps: Rows, size: int) -> Array:
    """Put each value of `rows` on the first of `steps` at or after its own step, in a column of `size` records."""
    places = steps[ROW][np.minimum(np.searchsorted(steps["step"], rows["step"]), steps.size - 1)]
    # Of several values for one record the last counts, unless one is a peak of memory or is not finite.
    weights = rows[name] if name.startswith("memory") else ~np.isfinite(rows[name])
    best_first = np.argsort(weights, kind="stable")[::-1]
    filled, firsts = np.unique(places[best_first], return_index=True)
    column = np.full(size, ABSENT)
    column[filled] = rows[name][best_first[firsts]]
    return column
