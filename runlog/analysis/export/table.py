"""A run's records under contract names: what every export writes."""

from dataclasses import dataclass

import numpy as np

from runlog.model.memory import MEMORY_COUNTS
from runlog.model.secrets import hide_setting
from runlog.model.step import CONTRACT_FIELDS
from runlog.records.cells import Cell
from runlog.records.keys import RENAMED_GROUP, TRAINING_KEY
from runlog.records.log import FILE_KEY, RANK_KEY
from runlog.records.markers import ABSENT, Array, is_null, is_number, is_unreadable, is_written
from runlog.records.table import Column, Table
from runlog.timeline.attempts import order_key
from runlog.timeline.columns import ATTEMPT, HAS_STEP, ROW, SCORE, STEP_CELL, TRAINING
from runlog.timeline.fields import FIELDS
from runlog.timeline.names import competes_for
from runlog.timeline.run import Run

PER_GPU_RATE = "tokens_per_sec_per_gpu"


@dataclass
class ExportTable:
    """One row for each record of the source, in its order, superseded ones too."""

    table: Table
    steps: Array  # exact, where `table` holds floats
    has_step: Array
    hints: dict[str, str]  # field -> its column
    derived: list[str]  # the columns that runlog worked out


def _derived_column(run: Run, name: str) -> Array:
    """Put each derived value on the first training record of its step."""
    records, logged = run.records, run.rank_steps
    values = np.full(records.size, ABSENT)
    for rank in np.unique(logged["rank"]):
        own = logged.where(logged["rank"] == rank)
        at = np.flatnonzero(records[TRAINING] & records[HAS_STEP] & (records["rank"] == rank))
        attempts = (
            np.unique(own[ATTEMPT], return_inverse=True)[1],
            np.unique(records[ATTEMPT][at], return_inverse=True)[1],
        )
        keys = order_key(np.concatenate(attempts), np.concatenate((own["step"], records["step"][at])))
        found = np.minimum(np.searchsorted(keys[own.size :], keys[: own.size]), len(at) - 1)
        is_first = np.concatenate(([True], found[1:] != found[:-1]))
        values[at[found[is_first]]] = own[name][is_first]
    return values


def _sparse(values: Array) -> Column:
    rows = np.flatnonzero(is_written(values))
    return Column(values[rows], rows)


def _add_field(exported: ExportTable, raw: Table, key: str, column_name: str, values: Array) -> None:
    """Add a field's column. What could not be read is written as it was logged."""
    if (bad := is_unreadable(values)).any():
        values = np.where(bad, raw.dense(key), values)
        if (texts := raw.texts.get(key)) and (kept := bad[texts.rows]).any():
            exported.table.texts[column_name] = Column(texts.values[kept], texts.rows[kept])
    exported.table.numbers[column_name] = _sparse(values)


def _add_other_keys(exported: ExportTable, raw: Table, used: set[str | None], score_key: str | None) -> None:
    table = exported.table
    for key in (key for key in raw.key_names() if key not in used):
        competes = key != score_key and not competes_for(key).isdisjoint([*exported.hints, *exported.derived])
        is_rival = key in table.numbers or competes
        name = f"{RENAMED_GROUP}/{key}" if is_rival and key not in MEMORY_COUNTS else key
        if column := raw.numbers.get(key):
            table.numbers[name] = column
        if column := raw.texts.get(key):
            table.texts[name] = column


def _without_secrets(key: str, texts: Column) -> Column:
    hidden = {text: hide_setting(key, text) for text in set(texts.values)}
    return Column(np.array([hidden[text] for text in texts.values], object), texts.rows)


def _column_name(run: Run, name: str) -> str:
    if name == "step" or not run.is_derived(name):
        return PER_GPU_RATE if name == "tokens_per_sec" and run.rate_is_per_gpu else name
    return "train_tokens_per_second"  # the running average that the derived rate replaced


def table_of_one(run: Run) -> ExportTable:
    records, raw = run.records, run.log.table
    raw = raw if records.size == raw.size else raw.take(records[ROW])
    origins = {name: each for name, each in run.choices.origins.items() if name in records}
    has_step = records[HAS_STEP] & (run.step_unit != "row") if "step" in origins else np.zeros(records.size, bool)
    exported = ExportTable(Table(raw.lines), records["step"], has_step, {}, [])
    step_cells = np.where(
        has_step, records["step"], np.where(is_number(records[STEP_CELL]), ABSENT, records[STEP_CELL])
    )
    for name in dict.fromkeys((*CONTRACT_FIELDS, *FIELDS, *origins)):
        if run.is_derived(name) and name != "step":
            exported.table.numbers[name] = _sparse(_derived_column(run, name))
            exported.derived.append(name)
        if name in origins:
            exported.hints[name] = _column_name(run, name)
            values = step_cells if name == "step" else records[name].astype(float)
            if origins[name].per_row:  # the key has the time of several steps, and the field that of one
                values = _derived_column(run, name)
            _add_field(exported, raw, origins[name].key or "", exported.hints[name], values)
    if "val_loss" in records and "val_loss" not in origins:  # the loss of rows that say they are an evaluation
        exported.table.numbers["val_loss"], exported.hints["val_loss"] = _sparse(records["val_loss"]), "val_loss"
    if (score := run.choices.score) and score.key not in run.log.table.numbers:  # from another of the job's files
        exported.table.numbers[score.key] = _sparse(records.get(SCORE))
    used = {each.key for each in origins.values() if not each.per_row}
    _add_other_keys(exported, raw, used | {FILE_KEY, RANK_KEY, TRAINING_KEY}, score.key if score else None)
    exported.table.texts = {key: _without_secrets(key, texts) for key, texts in exported.table.texts.items()}
    return exported


def trainings_of(run: Run) -> list[Run]:
    """List the trainings that an export holds: all of the file's, unless the user chose a part."""
    return [*run.other_trainings, run]


def table_of(run: Run) -> ExportTable:
    """Put the tables of the trainings one after another, each with its number."""
    parts = [table_of_one(each) for each in trainings_of(run)]
    if len(parts) == 1:
        return parts[0]
    logged = {key for part in parts for key in part.table.key_names() if key not in part.derived}
    table, columns = Table(), dict[str, set[str]]()
    for number, part in enumerate(parts, 1):
        # A column is either logged or derived. What one training lacks is derived again on reading.
        for name in logged.intersection(part.derived):
            del part.table.numbers[name]
        part.table.numbers[TRAINING_KEY] = Column(np.full(part.table.size, float(number)))
        table.append(part.table)
        for name, column in part.hints.items():
            columns.setdefault(name, set()).add(column)
    # A hint holds for every training, so there is none for a column that one of them has but did not use.
    unused = {
        key for part in parts for key in part.table.key_names() if key not in (*part.hints.values(), *part.derived)
    }
    return ExportTable(
        table,
        np.concatenate([part.steps for part in parts]),
        np.concatenate([part.has_step for part in parts]),
        {name: min(each) for name, each in columns.items() if len(each) == 1 and each.isdisjoint(unused)},
        list(dict.fromkeys(name for part in parts for name in part.derived if name not in logged)),
    )


def odd_cells(table: Table, key: str) -> dict[int, Cell | None]:
    """Return the nulls and texts of a column of numbers, by row."""
    column, texts = table.numbers[key], table.texts.get(key)
    nulls = column.rows[is_null(column.values)]
    cells: dict[int, Cell | None] = dict.fromkeys(nulls.tolist())
    return cells | (dict(zip(texts.rows.tolist(), texts.values)) if texts else {})
