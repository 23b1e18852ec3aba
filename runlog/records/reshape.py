"""Tables that are not yet one run's rows: long ones, those with several runs, and trackers' system metrics."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.model.units import plural
from runlog.records import system_metrics
from runlog.records.keys import is_a_result, is_held_out, is_loss, says, split_of
from runlog.records.log import Log
from runlog.records.markers import Array, is_number
from runlog.records.series import STEP_KEY, TIME_KEY, Series, pivot
from runlog.records.table import Column, Table, check_key_count
from runlog.records.vocabulary import COLUMNS, term

_RUN_KEYS, STEP_KEYS = COLUMNS["run"], COLUMNS["step"]
_RUN_AND_KEY = re.compile(r"(.+?) - (.+)")
_TAG_IN_NAME = re.compile(r"run[-_](.*?)[-_]tag-(.+?)(?: ?\(\d+\))?\.\w+(?:\.gz|\.zst)?$")


def find_key(table: Table, *names: str) -> str | None:
    keys = {key.strip().lower().replace(" ", "_"): key for key in table.key_names()[:200]}
    return next((keys[name] for name in names if name in keys), None)


def _groups(labels: Array) -> Iterator[tuple[str, Array]]:
    """Pair each distinct label with its rows, in order of first appearance."""
    codes: dict[str, int] = {}
    coded = np.array([codes.setdefault(label, len(codes)) for label in labels], int)
    rows = np.split(np.argsort(coded, kind="stable"), np.cumsum(np.bincount(coded))[:-1])
    return zip(codes, rows)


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
    key, step_key = find_key(table, *_RUN_KEYS), find_key(table, *STEP_KEYS)
    if key not in table.texts or step_key is None:
        return [log]
    texts = table.texts[key].values
    if texts[0] == texts[-1] and texts[0] == texts[len(texts) // 2] == texts[min(1, len(texts) - 1)]:
        return [log]
    labels, steps = table.dense_text(key), table.dense(step_key)
    firsts = [np.fmin.reduce(steps[rows]) for label, rows in _groups(labels) if label]
    if len(set(firsts)) == len(firsts):
        return [log]
    groups = dict(_groups(_with_the_nearest_run(labels, steps)))
    if (unnamed := groups.pop("", None)) is not None:
        note = f"{plural(len(unnamed), 'row')} without a `{key}` could be of any run, and so count for none."
        log = replace(log, notes=[*log.notes, f"{note} The first is at line {table.lines[unnamed[0]]:,}."])
    name_key = find_key(table, "run_name", "run")
    names = table.dense_text(name_key or key)
    return [
        replace(log, table=table.take(rows), name=next(filter(None, names[rows]), label), run_id=label)
        for label, rows in groups.items()
    ]


def _tag_of_download(path: str) -> str | None:
    """Return the tag in the name of a TensorBoard download, which may have been renamed, as to `train_loss.csv`."""
    if named := _TAG_IN_NAME.search(os.path.basename(path)):
        return f"val/{named[2]}" if named[1].endswith("validation") else named[2]  # Keras gives both the same tags
    stem = os.path.basename(path).partition(".")[0]
    return stem if is_loss(stem) else None


def _tags_under_splits(table: Table, tag_key: str) -> Array:
    """Give each row's tag, as `val/loss` where another column says that the row is an evaluation's."""
    tags = table.dense_text(tag_key)
    split_key = next((key for key in table.texts if key != tag_key and says(key, "split_key")), None)
    if split_key is None:
        return tags
    splits = table.dense_text(split_key)
    held_out = [text for text in set(splits) if is_held_out(text)]
    return np.where(np.isin(splits, held_out), splits + "/" + tags, tags)


def _with_numbers(table: Table, numbers: dict[str, Column]) -> Table:
    check_key_count(len(numbers))
    changed = Table(table.lines)
    changed.numbers, changed.texts = numbers, dict(table.texts)
    return changed


def _spread_by_tag(table: Table, value_key: str, tags: Array) -> Table:
    """Put each value under its tag, and keep the rows, whose other columns may hold an epoch or a fold."""
    numbers = dict(table.numbers)
    values = numbers.pop(value_key)
    for tag, places in _groups(tags[values.rows]):
        key = tag if tag and tag not in numbers else f"{value_key}/{tag}"
        numbers[key] = Column(values.values[places], values.rows_at(places))
    return _with_numbers(table, numbers)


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
        return replace(log, table=_with_numbers(table, numbers))
    return log


def _tag_key(table: Table, value_key: str) -> str | None:
    """Find the column that says what each value is. A `type` does only where no other column has a result."""
    if key := find_key(table, "tag", "key", "metric", "name", "metric_name"):
        return key
    has_only_values = 2 * table.count(value_key) > table.size and not any(map(is_a_result, table.numbers))
    return find_key(table, "type") if has_only_values and value_key not in table.texts else None


def _needs_its_rows(table: Table, step_key: str | None, tags: Array) -> bool:
    """Tell a long table that no step alone can order: it has none, or its step starts again in each epoch or fold."""
    return step_key is None or bool((np.diff(table.dense(step_key)[tags == tags[0]]) < 0).any())


def _widened(log: Log) -> Log:
    """Give each tag its own column, in `step, tag, value` rows or in TensorBoard's download of one tag."""
    table = log.table
    step_key, value_key = find_key(table, *STEP_KEYS), find_key(table, "value")
    if value_key is None:
        return log
    tag_key, time_key = _tag_key(table, value_key), find_key(table, "wall_time", "timestamp")
    if tag_key in table.texts:
        labels = _tags_under_splits(table, tag_key)
    elif len(table.key_names()) <= 3 and time_key:
        labels = np.full(table.size, _tag_of_download(log.source) or value_key, object)
    else:
        return log
    is_in_order = np.count_nonzero(labels[1:] != labels[:-1]) >= len(set(labels))  # not one tag after another
    has_other_columns = value_key in table.numbers and table.numbers.keys() - {step_key, value_key, time_key}
    is_by_type = says(tag_key or "", "split_key")
    if has_other_columns and (is_by_type or (is_in_order and _needs_its_rows(table, step_key, labels))):
        return replace(log, table=_spread_by_tag(table, value_key, labels))
    if step_key is None:
        return log
    steps, values = table.dense(step_key), table.dense(value_key)
    times = table.dense(time_key) if time_key in table.numbers and time_key else None
    usable = np.isfinite(steps) & is_number(values)
    notes = list(log.notes)
    if not usable.all():
        notes.append(f"{np.count_nonzero(~usable):,} rows without a step or a number were left out.")
    series = {}
    for label, every_row in _groups(labels):
        rows = every_row[usable[every_row]]
        places = rows if is_in_order else None
        series[label] = Series(steps[rows], values[rows], None if times is None else times[rows], places)
    return replace(log, table=pivot(series), notes=notes)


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
    numbered = _with_numbers(table, {"epoch": Column(np.arange(1.0, table.size + 1))} | table.numbers)
    note = "The log has the keys of a Keras history and no counter, so each row is an epoch."
    return replace(log, table=numbered, notes=[*log.notes, note])


def _may_be_in_a_history(key: str) -> bool:
    return is_a_result(key) or any(says(key, each) for each in ("implied_loss", "learning_rate", "row_number"))


def split(log: Log) -> list[Log]:
    """Split a table into its runs, whose rows keep their lines."""
    return [run for part in _by_column_name(log) for run in _by_run(part)]


def tidied(run: Log) -> Log:
    """Give a run a column for each quantity, and its oldest row first."""
    by_quantity = _with_tests_apart(_widened(_oldest_first(run)))
    return _without_system_metrics(_with_a_historys_epochs(by_quantity))


def runs_in(log: Log) -> list[Log]:
    return [tidied(run) for run in split(log)]
