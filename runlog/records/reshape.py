"""Bringing a table into the shape that the timeline reads: one run, oldest row first, a column for each quantity."""

from dataclasses import replace

import numpy as np

from runlog.records import system_metrics
from runlog.records.columns import STEP_KEYS, find_key
from runlog.records.keys import is_a_result, says, split_of
from runlog.records.log import Log
from runlog.records.long_tables import widened
from runlog.records.markers import is_number
from runlog.records.series import STEP_KEY, TIME_KEY
from runlog.records.several_runs import split
from runlog.records.table import Column, Table
from runlog.records.vocabulary import term


def _with_tests_apart(log: Log) -> Log:
    """Give the results on a test's rows keys of their own, where a column also names a validation set."""
    table = log.table
    for splits in (column for key, column in table.texts.items() if says(key, "split_key")):
        named = {text: split_of(text[:40]) for text in set(splits.values)}
        if not {"val", "test"} <= set(named.values()):
            continue
        of_each_row, is_a_test = np.array([named[text] or "" for text in splits.values]), np.zeros(table.size, bool)
        is_a_test[splits.rows] = of_each_row == "test"
        if 2 * np.count_nonzero(of_each_row == "val") < np.count_nonzero(is_a_test):  # the test has the only curve
            continue
        numbers: dict[str, Column] = {}
        for key, column in table.numbers.items():
            if not (is_a_result(key) or says(key, "implied_loss")) or split_of(key):
                numbers[key] = column
                continue
            parts = {key: ~is_a_test[column.rows], f"test/{key}": is_a_test[column.rows]}
            numbers |= {name: Column(column.values[at], column.rows[at]) for name, at in parts.items() if at.any()}
        return replace(log, table=table.with_numbers(numbers))
    return log


def _without_system_metrics(log: Log) -> Log:
    """Turn `wandb-events.jsonl`, which holds GPU statistics and no steps, into samples."""
    table = log.table
    keys = [key for key in table.numbers if key.startswith(("system.", "system/"))]
    if not keys or TIME_KEY not in table.numbers or STEP_KEY in table.numbers or find_key(table, *STEP_KEYS):
        return log
    times_s = table.dense(TIME_KEY)
    points = (
        (float(time_s), key[len("system.") :], float(value))
        for key in keys
        for time_s, value in zip(times_s[table.numbers[key].rows], table.numbers[key].values)
    )
    return system_metrics.added(replace(log, format="wandb-events", table=Table(), is_step_log=False), points)


def _oldest_first(log: Log) -> Log:
    """Reverse a table that was sorted newest first, which would read as a resume on every row."""
    table = log.table
    steps = table.numbers[key].values if (key := find_key(table, *STEP_KEYS)) in table.numbers else np.empty(0)
    if len(steps) < 3 or not steps[0] > steps[-1] or not (np.diff(steps) <= 0).all() or len(np.unique(steps)) < 3:
        return log
    notes = [*log.notes, "The rows run from the newest to the oldest, so they are read in reverse."]
    return replace(log, table=table.take(np.arange(table.size)[::-1]), notes=notes)


def _with_a_historys_epochs(log: Log) -> Log:
    """Number the epochs of a Keras history: rows with nothing but results, each with a new validation loss."""
    table = log.table
    losses = [column.values for key, column in table.numbers.items() if term("loss_of_a_history").is_in(key)]
    if len(losses) != 2 or table.texts or not all(map(_may_be_in_a_history, table.numbers)):
        return log
    are_whole = all(np.count_nonzero(is_number(each)) == table.size for each in losses)
    if not are_whole or any(2 * np.count_nonzero(np.diff(each)) < table.size for each in losses):
        return log
    numbered = table.with_numbers({"epoch": Column(np.arange(1.0, table.size + 1))} | table.numbers)
    note = "The log has the keys of a Keras history and no counter, so each row is an epoch."
    return replace(log, table=numbered, notes=[*log.notes, note])


def _may_be_in_a_history(key: str) -> bool:
    return is_a_result(key) or any(says(key, each) for each in ("implied_loss", "learning_rate", "row_number"))


def tidied(run: Log) -> Log:
    """Give a run a column for each quantity, and its oldest row first."""
    by_quantity = _with_tests_apart(widened(_oldest_first(run)))
    return _without_system_metrics(_with_a_historys_epochs(by_quantity))


def runs_in(log: Log) -> list[Log]:
    return [tidied(run) for run in split(log)]
