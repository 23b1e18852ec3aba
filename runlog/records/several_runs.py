"""Splitting a table that holds several runs, by a column or by the names of its columns."""

import re
from dataclasses import replace

import numpy as np

from runlog.model.units import plural
from runlog.records.columns import RUN_KEYS, STEP_KEYS, find_key, rows_by_label
from runlog.records.log import Log
from runlog.records.markers import Array
from runlog.records.table import Column, Table

_RUN_AND_KEY = re.compile(r"(.+?) - (.+)")


def _with_the_nearest_run(labels: Array, steps: Array) -> Array:
    """Label the rows that name no run, such as a last status or a spreadsheet's merged cell.

    One goes with the row above, or with the row below if its step is behind. Among runs that take turns, a row with
    a step could be any run's, and stays apart.
    """
    labelled = np.flatnonzero(labels != "")
    named, every = labels[labelled], np.arange(len(labels))
    above = labelled[np.maximum(np.searchsorted(labelled, every, "right") - 1, 0)]
    below = labelled[np.minimum(np.searchsorted(labelled, every), len(labelled) - 1)]
    nearest = labels[np.where(steps < steps[above], below, above)]
    take_turns = np.count_nonzero(named[1:] != named[:-1]) > 2 * len(set(named))
    return np.where(take_turns & np.isfinite(steps), labels, nearest)


def _by_run(log: Log) -> list[Log]:
    """Split a table by its run column, unless that only names the jobs that resumed one run."""
    table = log.table
    key, step_key = find_key(table, *RUN_KEYS), find_key(table, *STEP_KEYS)
    if key not in table.texts or step_key is None:
        return [log]
    texts = table.texts[key].values
    if texts[0] == texts[-1] and texts[0] == texts[len(texts) // 2] == texts[min(1, len(texts) - 1)]:
        return [log]
    labels, steps = table.dense_text(key), table.dense(step_key)
    firsts = [np.fmin.reduce(steps[rows]) for label, rows in rows_by_label(labels) if label]
    if len(set(firsts)) == len(firsts):
        return [log]
    groups = dict(rows_by_label(_with_the_nearest_run(labels, steps)))
    if (unnamed := groups.pop("", None)) is not None:
        note = f"{plural(len(unnamed), 'row')} without a `{key}` could be of any run, and so count for none."
        log = replace(log, notes=[*log.notes, f"{note} The first is at line {table.lines[unnamed[0]]:,}."])
    name_key = find_key(table, "run_name", "run")
    names = table.dense_text(name_key or key)
    return [
        replace(log, table=table.take(rows), name=next(filter(None, names[rows]), label), run_id=label)
        for label, rows in groups.items()
    ]


def _by_column_name(log: Log) -> list[Log]:
    """Split a W&B chart export, whose columns are named `<run> - <key>` and padded with empty cells."""
    table = log.table
    if "Step" not in table.numbers and not any(key.endswith("__MIN") for key in table.numbers):
        return [log]
    runs: dict[str, dict[str, Column]] = {}
    shared = {}
    for key, column in table.numbers.items():
        if not (named := _RUN_AND_KEY.fullmatch(key)):
            shared[key] = column
        elif not key.endswith(("__MIN", "__MAX")):
            runs.setdefault(named[1], {})[named[2]] = column
    logs = []
    for name, columns in runs.items():
        own = Table(table.lines)
        own.numbers = shared | columns
        rows = np.unique(np.concatenate([column.rows for column in columns.values()]))
        logs.append(replace(log, format="wandb-csv", table=own.take(rows), name=name))
    return logs or [log]


def split(log: Log) -> list[Log]:
    """Split a table into its runs, whose rows keep their lines."""
    return [run for part in _by_column_name(log) for run in _by_run(part)]
