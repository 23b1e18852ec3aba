"""Long tables, which have one value a row and a column that says what it is."""

import os
import re
from dataclasses import replace

import numpy as np

from runlog.records.columns import STEP_KEYS, find_key, rows_by_label
from runlog.records.keys import is_a_result, is_held_out, is_loss, says
from runlog.records.log import Log
from runlog.records.markers import Array, is_number
from runlog.records.series import Series, pivot
from runlog.records.table import Column, Table

_TAG_IN_NAME = re.compile(r"run[-_](.*?)[-_]tag-(.+?)(?: ?\(\d+\))?\.\w+(?:\.gz|\.zst)?$")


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


def _spread_by_tag(table: Table, value_key: str, tags: Array) -> Table:
    """Put each value under its tag, and keep the rows, whose other columns may hold an epoch or a fold."""
    numbers = dict(table.numbers)
    values = numbers.pop(value_key)
    for tag, places in rows_by_label(tags[values.rows]):
        key = tag if tag and tag not in numbers else f"{value_key}/{tag}"
        numbers[key] = Column(values.values[places], values.rows_at(places))
    return table.with_numbers(numbers)


def _tag_key(table: Table, value_key: str) -> str | None:
    """Find the column that says what each value is. A `type` does only where no other column has a result."""
    if key := find_key(table, "tag", "key", "metric", "name", "metric_name"):
        return key
    has_only_values = 2 * table.count(value_key) > table.size and not any(map(is_a_result, table.numbers))
    return find_key(table, "type") if has_only_values and value_key not in table.texts else None


def _needs_its_rows(table: Table, step_key: str | None, tags: Array) -> bool:
    """Tell a long table that no step alone can order: it has none, or its step starts again in each epoch or fold."""
    return step_key is None or bool((np.diff(table.dense(step_key)[tags == tags[0]]) < 0).any())


def widened(log: Log) -> Log:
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
    for label, every_row in rows_by_label(labels):
        rows = every_row[usable[every_row]]
        places = rows if is_in_order else None
        series[label] = Series(steps[rows], values[rows], None if times is None else times[rows], places)
    return replace(log, table=pivot(series), notes=notes)
