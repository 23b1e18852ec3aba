"""The rule about a value that a log stops giving while its steps go on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.records.keys import HELD_OUT
from runlog.records.markers import Array, is_given, is_null, is_number, is_unreadable
from runlog.rules.defect import Defect, Episodes, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.columns import HAS_STEP, ROW, SURVIVES, TRAINING
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

_FEWEST_STEPS = 3  # fewer may be a closing summary
_LONGEST_GAPS = 3  # a value that is logged now and then is lost after this many of its longest gaps
_TABLES = ("csv", "tsv", "parquet")  # which have an empty cell for null and for absent alike


def _standing_rows(run: Run) -> Rows:
    """Select the records that no resume superseded. Where rows stand for steps, number those after the last too."""
    records = run.records
    if run.step_unit != "row" or not records[HAS_STEP].any():
        return records.where(records[HAS_STEP] & records[SURVIVES])
    beyond = np.maximum(0, np.arange(records.size) - np.flatnonzero(records[HAS_STEP])[-1]).astype(np.uint64)
    rows = records.take(slice(None))
    rows["step"] = records["step"] + beyond
    return rows


def _like_steps(run: Run, later: Rows, last_row: int, loss_count: int) -> Array:
    """Mark the later rows that are steps that should have had the loss, going by the keys that they hold.

    A row with a key that came seldom or never before belongs to something else, such as a test or another stage.
    """
    table, key = run.log.table, run.origins["train_loss"].key
    is_foreign, has_a_loss = np.zeros(table.size, bool), np.zeros(table.size, bool)
    for name, column in table.numbers.items():
        rows = column.rows[is_number(column.values)]
        is_unusual = 2 * np.count_nonzero(rows <= last_row) < loss_count
        is_a_loss, is_held_out = "loss" in name.lower(), HELD_OUT.search(name) is not None
        if is_unusual or (is_a_loss and is_held_out):
            is_foreign[rows] = True
        if name == key or (is_unusual and is_a_loss and not is_held_out):
            has_a_loss[rows] = True
    return np.asarray((later[TRAINING] | ~is_foreign[later[ROW]]) & ~has_a_loss[later[ROW]])


def _outlasts_its_gaps(logged: Array, lost: Array) -> bool:
    """Tell whether the stretch without a value is far longer than any before it, in steps or in seconds."""
    logged, lost = np.unique(logged[np.isfinite(logged)]), lost[np.isfinite(lost)]
    if len(logged) < 2 or not len(lost):
        return True
    return bool(lost.max() - logged[-1] >= _LONGEST_GAPS * np.diff(logged).max())


def _lost_rows(context: Context, rows: Rows, name: str) -> Array | None:
    run, cells, steps = context.run, rows[name], rows["step"]
    is_logged = is_number(cells)
    is_later = steps > steps[is_logged].max() if is_logged.any() else np.ones(rows.size, bool)
    if not is_later.any() or (context.is_live and np.count_nonzero(is_logged) < _FEWEST_STEPS):
        return None
    is_blank = is_null(cells) | is_unreadable(cells)
    if name not in run.series:
        is_blank &= rows[TRAINING] | ~is_given(rows.get("val_loss"))
    lost: Array = is_later & is_blank
    if not is_logged.any():  # a column that is kept for a value which this run does not have
        return lost if name == "train_loss" and len(np.unique(steps[lost])) >= _FEWEST_STEPS else None
    if name in run.series and lost.any() and not (is_blank & ~is_later).any() and lost.sum() < is_later.sum():
        return lost  # only evaluations have the key, so each null stands for one
    if name == "train_loss":
        last_row, count = int(rows[ROW][is_logged].max()), int(np.count_nonzero(is_logged))
        lost[is_later] |= _like_steps(run, rows.where(is_later), last_row, count)
    elif run.format in _TABLES:
        lost = is_later & rows[TRAINING]
    if len(np.unique(steps[lost])) < _FEWEST_STEPS or (name != "train_loss" and np.count_nonzero(is_logged) < 2):
        return None
    places = [steps.astype(float)]
    if not is_blank[lost].any():  # a tracker's other series may count their steps on another scale
        places.append(rows.get("timestamp"))
    return lost if all(_outlasts_its_gaps(each[is_logged], each[lost]) for each in places) else None


@rule(
    "lasting-null",
    finds="A loss, validation loss or gradient norm that turns null or empty for good while steps go on.",
    why="orjson, serde, Polars and pandas write a NaN as null or as an empty cell, and some loggers leave it out.",
    hint="It is most likely a NaN. Resume from a checkpoint before it, and log NaN as it is.",
    method="The value is lacking on the last 3 steps or more, and for 3 times as long as it ever was before. A "
    "training loss also counts if its key is absent, unless those rows are evaluations or have another loss. Where "
    "only evaluations have the key of the validation loss, one null at the end is enough.",
    false_alarms="A program that stops logging the value on purpose.",
)
def lasting_null(context: Context) -> Iterator[Defect]:
    run = context.run
    names = [name for name in ("train_loss", "grad_norm", *run.series) if name in run.records and name in run.origins]
    if not names:
        raise Skipped("no train_loss, grad_norm or val_loss in the log")
    if not (names := [name for name in names if not is_number(run.records[name]).all()]):
        return
    rows = _standing_rows(run)
    for name in names:
        if (lost := _lost_rows(context, rows, name)) is None:
            continue
        episodes = Episodes(run, rows, lost, name, seen=lost)
        state = "empty" if run.format in _TABLES else "missing"
        if is_null(rows[name][lost]).any():
            state = "null"
        place = replace(episodes[0], last_step=episodes[-1].last_step, count=episodes.row_count, value=None)
        yield replace(
            single(place, f"{name} is {state} {episodes.when(0)}", name),
            ending="" if context.is_live else "it never came back",
            bad_from_step=None if name in run.series else place.step,
        )
