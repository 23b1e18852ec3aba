"""The metadata of runlog's Parquet export: all of a run that is not a column of numbers."""

import json
from dataclasses import fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.secrets import hide_throughout
from runlog.model.units import excerpt
from runlog.records.cells import Cell
from runlog.records.log import Log
from runlog.records.markers import NULL
from runlog.records.table import Column, Table

if TYPE_CHECKING:
    from pydantic import TypeAdapter

METADATA_KEY = "runlog"
VERSION = 2  # version 1 lacks some keys, which take their defaults
LINE_COLUMN = "_line"

_NOT_STORED = ("source", "format", "table", "series", "beside", "inputs", "row_bytes", "traces", "snapshots")
_STORED = [each.name for each in fields(Log) if each.name not in _NOT_STORED]


@cache
def _adapter(name: str) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter  # slow to import, and a plain Parquet table does without

    return TypeAdapter(Log.__annotations__[name])


def describe(log: Log, computed: list[str], odd: dict[str, dict[int, Cell | None]]) -> str:
    """Return the metadata as JSON.

    `computed` names the columns that reading derives again. `odd` holds, by row, what a column's type cannot.
    """
    facts = {
        name: _adapter(name).dump_python(getattr(log, name), exclude_none=name == "samples", warnings=False)
        for name in _STORED
    }
    return json.dumps({"version": VERSION, **hide_throughout(facts), "computed": computed, "odd": odd})


def restored(log: Log, metadata: str) -> Log:
    try:
        about = json.loads(metadata)
        if about["version"] not in range(1, VERSION + 1):
            raise RunlogError(
                f"{log.source}: this export has format version {about['version']}, "
                f"and this runlog reads up to {VERSION}. Upgrade runlog."
            )
        facts = {name: _adapter(name).validate_python(about[name]) for name in _STORED if about.get(name) is not None}
        return replace(log, table=_table(log.table, about), **facts)
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError) as error:
        reason = excerpt(" ".join(str(error).split()), 80)
        raise RunlogError(f"{log.source}: its runlog metadata is damaged ({reason}). Export it again.") from None


def _table(columns: Table, about: dict[str, Any]) -> Table:
    table = Table(np.nan_to_num(columns.dense(LINE_COLUMN)))
    dropped = {LINE_COLUMN, *about["computed"]}
    table.numbers = {key: column for key, column in columns.numbers.items() if key not in dropped}
    table.texts = {key: column for key, column in columns.texts.items() if key not in dropped}
    for key, cells in about["odd"].items():
        numbers = {int(row): NULL if cell is None else cell for row, cell in cells.items() if not isinstance(cell, str)}
        if numbers:
            values = table.dense(key).copy()
            values[list(numbers)] = list(numbers.values())
            table.numbers[key] = Column(values)
        if texts := {int(row): cell for row, cell in cells.items() if isinstance(cell, str)}:
            table.texts[key] = Column(np.array(list(texts.values()), object), np.array(list(texts)))
    return table
