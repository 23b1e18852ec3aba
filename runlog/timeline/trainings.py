"""Gathering the evidence for `segments` from a log, and cutting a log of several trainings into one for each."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from runlog.model.ending import Ending
from runlog.records.host import LAUNCH_KEY
from runlog.records.keys import RESUMES_KEY, STARTS_KEY, TRAINING_KEY, normalise, says
from runlog.records.log import FILE_KEY, Log
from runlog.records.markers import Array, is_given
from runlog.records.segments.falls import Boundary, Course, after_false_starts, boundaries
from runlog.records.table import Table
from runlog.timeline.columns import FILE, HAS_STEP, LINE, STEP_CELL, TRAINING
from runlog.timeline.rows import Rows, by_rank

_MOST_KEYS_TRIED = 500
_MOST_SIDE_BY_SIDE = 200


@dataclass(frozen=True)
class Part:
    """The log of one training, and why it was taken for another than the one before."""

    log: Log
    why: str


def label_keys(table: Table) -> list[str]:
    """List the keys that may name a training, such as `fold` and `seed`."""
    found = []
    for key in table.key_names()[:_MOST_KEYS_TRIED]:
        name, _, rest = normalise(key).removeprefix("train_").partition("_")
        # As text, a `stage` or a `split` says whether a row is an evaluation's.
        is_a_split = key in table.texts and says(key, "split_key")
        if rest in ("", "id", "idx", "index", "num") and says(name, "training_label") and not is_a_split:
            found.append(key)
    return found


def _codes(table: Table, key: str) -> Array:
    """Give a label's value on each row as a number, or NaN."""
    if key not in table.texts:
        return table.dense(key)
    texts = table.dense_text(key)
    return np.where(texts == "", np.nan, np.unique(texts.astype(str), return_inverse=True)[1])


def _changes(values: Array) -> Array:
    return np.concatenate(([False], np.abs(np.diff(values)) > 0))


def _follows_a_death(log: Log, rows: Rows) -> Array:
    """Mark the first row of each launch of `runlog run` that came after one that died."""
    folders_of_dead = {os.path.dirname(each.file or "") for each in log.restarts}
    is_dead = np.array(
        [os.path.dirname(each) in folders_of_dead or "" in folders_of_dead for each in log.files or [""]]
    )
    return np.concatenate(([False], (np.diff(rows[LAUNCH_KEY]) > 0) & is_dead[rows[FILE][:-1]]))


def _course(log: Log, rows: Rows, labels: list[str], step_unit: str) -> Course:
    steps, epochs = rows["step"].astype(float), rows.get("epoch")
    if step_unit == "row" and np.isfinite(epochs).all():  # numbered rows never go back, but their epochs do
        steps = epochs
    nothing = np.zeros(rows.size, bool)
    changes = {key: _changes(rows[key]) for key in labels}
    return Course(
        steps=steps,
        logged_steps=np.full(rows.size, np.nan) if step_unit == "row" else rows[STEP_CELL],
        totals=rows.get("total_steps" if step_unit == "step" else "total_epochs"),
        epochs=epochs,
        losses=rows.get("train_loss"),
        lines=rows[LINE],
        is_relabelled=np.any([nothing, *changes.values()], axis=0),
        is_new_fold=np.any([nothing, *(each for key, each in changes.items() if says(key, "fold_label"))], axis=0),
        follows_a_death=_follows_a_death(log, rows) if LAUNCH_KEY in rows else nothing,
        follows_a_notice=_changes(rows[RESUMES_KEY]) if RESUMES_KEY in rows else nothing,
        follows_a_start=_changes(rows[STARTS_KEY]) if STARTS_KEY in rows else nothing,
    )


def boundaries_by_rank(log: Log, rows: Rows, step_unit: str) -> list[tuple[Array, list[Boundary]]]:
    """Find the boundaries of each rank that has any, with the places of all its rows."""
    labels = label_keys(log.table)
    rows = rows.take(slice(None))
    for key in (*labels, *log.table.numbers.keys() & {LAUNCH_KEY, RESUMES_KEY, STARTS_KEY}):
        rows[key] = _codes(log.table, key)
    is_step, found = rows[TRAINING] & rows[HAS_STEP], []
    every_row = np.arange(rows.size)
    for index in by_rank(rows):
        own_rows = every_row[index]
        at = own_rows[is_step[index]]
        steps = rows.take(at)
        # A step's other values may stand on a row of their own, which is no repeat of it.
        if "train_loss" in steps and (has_loss := is_given(steps["train_loss"])).any():
            at = at[has_loss | np.concatenate(([True], steps["step"][1:] != steps["step"][:-1]))]
        if len(at) > 1 and (own := boundaries(_course(log, rows.take(at), labels, step_unit))):
            found.append((own_rows, [replace(each, row=int(at[each.row])) for each in own]))
    return found


def _first_row(rows: Rows, own_rows: Array, first_step_row: int) -> int:
    """Find where a training's rows begin. An evaluation before its first step shows that by its own step."""
    place = int(np.searchsorted(own_rows, first_step_row))
    last_step = own_rows[:place][rows[TRAINING][own_rows[:place]]][-1]
    between = own_rows[np.searchsorted(own_rows, last_step) + 1 : place]
    steps = rows["step"][between]
    is_early = rows[HAS_STEP][between] & (steps < rows["step"][last_step]) & (steps <= rows["step"][first_step_row])
    return int(between[is_early.argmax()]) if is_early.any() else first_step_row


def numbered(rows: Rows, by_rank: list[tuple[Array, list[Boundary]]]) -> tuple[Array, list[str]] | None:
    """Give each row the number of its training, and each training its reason. None if there is only one."""
    starts = [(own_rows, [each for each in found if each.kind == "training"]) for own_rows, found in by_rank]
    leader_rows, leading = max(starts, key=lambda each: len(each[1]), default=(np.empty(0, int), []))
    if not leading:
        return None

    def numbers_of(own_rows: Array, own: list[Boundary], wanted: Array) -> Array:
        return np.searchsorted([_first_row(rows, own_rows, each.row) for each in own], wanted, "right")

    # A rank that missed a training goes by where its rows stand among the leader's, if they share a file.
    numbers = np.where(
        rows[FILE] == rows[FILE][leader_rows[0]], numbers_of(leader_rows, leading, np.arange(rows.size)), 0
    )
    for own_rows, own in starts:
        if len(own) == len(leading) or rows[FILE][own_rows[0]] != rows[FILE][leader_rows[0]]:
            numbers[own_rows] = numbers_of(own_rows, own, own_rows)
    return numbers, ["", *(each.why for each in leading)]


def side_by_side(table: Table, rows: Rows) -> tuple[Array, list[str]] | None:
    """Number the trainings of a table in which they take turns, under a key such as `seed`."""
    is_step = rows[TRAINING] & rows[HAS_STEP]
    for key in label_keys(table):
        codes = _codes(table, key)
        if not np.isfinite(codes).all() or "rank" in table.numbers:
            continue
        values, numbers = np.unique(codes, return_inverse=True)
        if not 1 < len(values) <= _MOST_SIDE_BY_SIDE or np.count_nonzero(np.diff(numbers)) < 2 * len(values) - 1:
            continue
        steps = [rows["step"][is_step & (numbers == number)].astype(float) for number in range(len(values))]
        if all(len(each) > 2 and each[0] == steps[0][0] and (np.diff(each) > 0).all() for each in steps):
            return numbers, ["", *[f"`{key}` names another"] * (len(values) - 1)]
    return None


def _row_of_its_step(rows: Rows, at: Array) -> Array:
    """Give each row the latest of the step rows `at` that has its count, or else the one above it."""
    above = at[np.maximum(np.searchsorted(at, np.arange(rows.size), "right") - 1, 0)]
    counts = np.where(np.isfinite(rows.get("epoch")), rows.get("epoch"), rows[STEP_CELL])
    latest: dict[float, int] = {}
    for row, count in enumerate(counts.tolist()):
        if above[row] == row:
            latest[count] = row
        above[row] = latest.get(count, above[row])
    return np.asarray(above)


def written_at_once(rows: Rows, at: Array, jobs: Array) -> tuple[Array, list[str]]:
    """Number the trainings of jobs that wrote to one log at the same time. `jobs` are those of the step rows `at`."""
    numbers = jobs[np.searchsorted(at, _row_of_its_step(rows, at))]
    return numbers, ["", *["another job wrote to the same log"] * jobs.max()]


def begun_again(table: Table, rows: Rows) -> tuple[Array, list[str]] | None:
    """Number the trainings where a launch ended within its first epoch or step, so that no counter goes back."""
    if STARTS_KEY not in table.numbers or LAUNCH_KEY in table.numbers:
        return None
    at, launches = np.flatnonzero(rows[TRAINING] & rows[HAS_STEP]), table.dense(STARTS_KEY)
    if not len(firsts := after_false_starts(rows["step"][at], launches[at])):
        return None
    numbers = np.searchsorted(launches[at[firsts]], np.fmax.accumulate(np.nan_to_num(launches)), "right")
    return numbers, ["", *["the job is started again"] * len(firsts)]


def as_the_reader_says(table: Table) -> tuple[Array, list[str]] | None:
    """Number the trainings that a reader told apart."""
    if TRAINING_KEY not in table.numbers:
        return None
    # A row that was added later, such as a sample of the host, goes with the row above it, or else with the first.
    marks = table.dense(TRAINING_KEY)
    is_marked = np.isfinite(marks)
    marks = np.nan_to_num(marks[np.maximum.accumulate(np.where(is_marked, np.arange(table.size), is_marked.argmax()))])
    values, numbers = np.unique(marks, return_inverse=True)
    return (numbers, ["", *["it is logged separately"] * (len(values) - 1)]) if len(values) > 1 else None


def _training_of(death: Ending, log: Log, tables: list[Table]) -> int:
    """Find the last training that began above a death. One that is told in another file goes to the last."""
    files = log.files or [log.source]
    if death.file not in files or death.line is None:
        return len(tables) - 1
    for number in range(len(tables) - 1, 0, -1):
        table = tables[number]
        is_in_file = np.nan_to_num(table.dense(FILE_KEY)) == files.index(death.file)
        if (is_in_file & (table.lines > 0) & (table.lines <= death.line)).any():
            return number
    return 0


def cut(log: Log, numbers: Array, reasons: list[str]) -> Iterator[Part]:
    """Cut a log by its rows' trainings. Whatever is not a row, such as its status, stays with the last."""
    tables = []
    for rows in np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1]):
        is_one_stretch = rows[-1] - rows[0] + 1 == len(rows)
        tables.append(log.table.between(rows[0], rows[-1] + 1) if is_one_stretch else log.table.take(rows))
    owners = [_training_of(each, log, tables) for each in log.restarts]
    for number, (table, why) in enumerate(zip(tables, reasons)):
        deaths = [each for each, owner in zip(log.restarts, owners) if owner == number]
        if number == len(tables) - 1:
            yield Part(replace(log, table=table, restarts=deaths), why)
            continue
        own = Log(log.source, log.format, table, files=log.files, hints=log.hints, params=log.params, restarts=deaths)
        if deaths and (deaths[-1].line or 0) >= table.lines.max():
            own.ending, own.status, own.restarts = deaths[-1], deaths[-1].status, deaths[:-1]
        yield Part(own, why)


def is_relabelled(table: Table) -> bool:
    """Tell whether a key that may name a training changes within these rows."""
    for key in (TRAINING_KEY, *label_keys(table)):
        codes = _codes(table, key)
        if _changes(codes[np.isfinite(codes)]).any():
            return True
    return False


def differing_labels(tables: list[Table]) -> dict[str, list[str]]:
    """Give each training's value for the keys that tell them apart. It is empty where one has none, or several."""
    values: dict[str, list[str]] = {}
    for key in dict.fromkeys(key for table in tables for key in label_keys(table)):
        own = [{text for text in table.dense_text(key) if text} for table in tables]
        values[key] = [each.pop() if len(each) == 1 else "" for each in own]
    return {key: each for key, each in values.items() if len(set(each)) > 1}


def labels(tables: list[Table]) -> list[str | None]:
    """Name each training by the keys that differ between them, as in `fold 1`."""
    differing = differing_labels(tables)
    return [
        ", ".join(f"{key} {each[number]}" for key, each in differing.items() if each[number]) or None
        for number in range(len(tables))
    ]
