"""A run's curves in a document of the user's own shape, such as a Keras history beside settings and results."""

import math
import re
from collections import ChainMap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from runlog.model.units import excerpt, number, plural
from runlog.records.cells import flatten, to_cell, to_cells, to_number
from runlog.records.columns import STEP_KEYS
from runlog.records.keys import is_a_result, is_held_out, is_loss, loss_kind, normalise, split_of
from runlog.records.log import Flaw, Log
from runlog.records.table import Table
from runlog.records.vocabulary import term

Record = dict[str, Any]

_DEEPEST = 4
_NUMBERED = re.compile(rf"(?:(?P<word>{term('counter').pattern})[-_ ]?)?(?P<count>\d{{1,15}})", re.IGNORECASE)


def _are_numbers(items: list[Any]) -> bool:
    return all(
        to_number(each) is not None if isinstance(each, str) else isinstance(each, int | float | None) for each in items
    )


def _as_a_list(numbered: Record) -> list[Any] | None:
    """List the values of an object whose keys are like `7` or `epoch_7`. Only the word shows what they count."""
    keys = [found for key in numbered if (found := _NUMBERED.fullmatch(key))]
    if not keys or len(keys) < len(numbered):
        return None
    keys.sort(key=lambda key: int(key["count"]))
    items = [(key, numbered[key[0]]) for key in keys]
    return [
        {key["word"]: int(key["count"])} | item if key["word"] and isinstance(item, dict) else item
        for key, item in items
    ]


def _lists_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, list[Any]]]:
    """Yield each list in a document, under the keys that lead to it."""
    if isinstance(value, dict):
        value = _as_a_list(value) or value
    if isinstance(value, list) and value:
        yield "/".join(path), value
    elif isinstance(value, dict) and len(path) < _DEEPEST:
        for key, each in value.items():
            yield from _lists_in(each, (*path, key))


def _is_a_point(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], int) and _are_numbers(item)


def _records_of(name: str, items: list[Any]) -> list[Record]:
    """Give a list of `[step, value]` pairs, or of objects with results, as records. Their keys get the list's split."""
    if is_a_result(name) and all(map(_is_a_point, items)):
        return [{"step": step, name: value} for step, value in items]
    if not all(isinstance(each, dict) for each in items) or not any(map(is_a_result, flatten(items[0]))):
        return []
    split = split_of(name)

    def with_split(key: str) -> str:
        return f"{split}/{key}" if split in ("val", "test") and not (key in STEP_KEYS or split_of(key)) else key

    return [{with_split(key): value for key, value in flatten(each).items()} for each in items]


def _joined(lists: list[list[Record]]) -> list[Record] | None:
    """Put the records of several lists together, by a counter that all have or else by their order.

    None if two lists give the same result.
    """
    if len(lists) == 1:
        return lists[0]
    results = [key for records in lists for key in records[0] if is_a_result(key)]
    every = [record for records in lists for record in records]
    counter = next((key for key in STEP_KEYS if all(type(each.get(key)) is int for each in every)), None)
    if len(set(results)) < len(results):
        return None
    if counter is None:
        are_uncounted = not any(key in record for record in every for key in STEP_KEYS)
        are_alike = are_uncounted and len(set(map(len, lists))) == 1
        return [dict(ChainMap(*records[::-1])) for records in zip(*lists)] if are_alike else None
    starts_again = any(later[counter] < each[counter] for records in lists for each, later in pairwise(records))
    return None if starts_again else sorted(every, key=lambda record: record[counter])


def _without_their_group(curves: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Take a wrapper such as `history` off the keys, if all the losses stand in it and its name says nothing."""
    group, *others = {key.rpartition("/")[0] for key in curves if is_loss(key)}
    if others or is_loss(group) or split_of(group) in ("val", "test"):
        return curves
    return {key.removeprefix(f"{group}/"): values for key, values in curves.items()}


def _is_the_loss(key: str) -> bool:
    """Tell the loss itself from a list such as `per_class_loss`, which need not be a curve."""
    names = (term("curve").regex.sub("", normalise(each)) for each in key.split("/"))
    return is_loss(key) and "plain" in map(loss_kind, names)


def _row_count(curves: dict[str, list[Any]]) -> int:
    """Give the length of the training loss, or else of a held-out one."""
    losses = [(not is_held_out(key), len(items)) for key, items in curves.items() if _is_the_loss(key)]
    return max(losses, default=(False, 0))[1]


def fill_from_columns(log: Log, columns: dict[str, list[Any]], size: int) -> None:
    """Fill the log from the lists of this size, which stand side by side."""
    whole = {key: values for key, values in columns.items() if len(values) == size}
    log.table = Table.of((0, {key: to_cell(key, values[row]) for key, values in whole.items()}) for row in range(size))
    for key, values in columns.items():
        if 0 < len(values) != size:
            reason = (
                f"{excerpt(key)} is left out: its {plural(len(values), 'value')} cannot be matched to the {size:,} rows"
            )
            if is_loss(key) and isinstance(values[-1], float) and not math.isfinite(values[-1]):
                log.flaws.append(Flaw("unreadable-line", log.source, f"{reason}, and the last is {number(values[-1])}"))
            else:
                log.notes.append(f"{reason}.")


def fill(log: Log, document: Record) -> bool:
    """Fill the log from the lists that hold a document's losses, and tell whether it has such lists."""
    if any(isinstance(document.get(key), int | float) for key in STEP_KEYS):  # it is the record of one step
        return False
    lists = dict(_lists_in(document))
    curves = {key: items for key, items in lists.items() if _are_numbers(items)}
    if size := _row_count(curves):
        wanted = {key: items for key, items in curves.items() if len(items) == size or is_a_result(key)}
        fill_from_columns(log, _without_their_group(wanted), size)
        return True
    found = list(filter(None, (_records_of(key, items) for key, items in lists.items())))
    if not any(is_loss(key) for records in found for key in records[0]) or (records := _joined(found)) is None:
        return False
    log.table = Table.of((0, to_cells(record)) for record in records)
    return True
