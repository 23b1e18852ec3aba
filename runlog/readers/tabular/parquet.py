"""Parquet: any table of steps, and runlog's own export, whose metadata holds the rest of the run."""

import io

import numpy as np
import polars as pl

from runlog.model import limits
from runlog.model.errors import RunlogError
from runlog.model.units import excerpt
from runlog.readers.streams.content import Content
from runlog.readers.tabular import export_metadata
from runlog.records import from_polars, reshape
from runlog.records.cells import EXACT_BELOW, TooDeep, needs_exact, text_cell
from runlog.records.log import Flaw, Log
from runlog.records.table import Table, check_key_count


def _add(table: Table, key: str, series: pl.Series) -> None:
    dtype, series = series.dtype, series.alias("value")
    if isinstance(dtype, pl.Struct):
        for part in series.struct.unnest().get_columns():
            _add(table, f"{key}/{part.name}", part)
    elif isinstance(dtype, pl.Datetime | pl.Duration):
        per_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.time_unit]
        if isinstance(dtype, pl.Duration):
            key += "(s)"
        from_polars.add_numbers(table, key, series.to_physical() / per_second)
    elif dtype.is_numeric():
        numbers = series.cast(pl.Float64)
        if dtype.is_integer() and needs_exact(key) and (numbers >= EXACT_BELOW).any():
            from_polars.add_texts(table, key, series.cast(pl.String), text_cell)
        else:
            from_polars.add_numbers(table, key, numbers)
    elif dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean):
        from_polars.add_texts(table, key, series.cast(pl.String), text_cell)


def _leaves_and_depth(dtype: object) -> tuple[int, int]:
    if not isinstance(dtype, pl.Struct):
        return 1, 0
    parts = [_leaves_and_depth(each.dtype) for each in dtype.fields]
    return sum(leaves for leaves, _ in parts), 1 + max((depth for _, depth in parts), default=0)


def read(content: Content) -> list[Log]:
    data = content.whole(limits.PARQUET_BYTES)
    try:
        shapes = {name: _leaves_and_depth(dtype) for name, dtype in pl.read_parquet_schema(io.BytesIO(data)).items()}
        check_key_count(sum(leaves for leaves, _ in shapes.values()))
        deep = [name for name, (_, depth) in shapes.items() if depth >= limits.NESTING_DEPTH]
        frame = pl.read_parquet(io.BytesIO(data))
        about = pl.read_parquet_metadata(io.BytesIO(data)).get(export_metadata.METADATA_KEY)
    except from_polars.FAILURES as error:
        raise RunlogError(
            f"{content.name}: this Parquet file is cut short or damaged ({excerpt(str(error), 80)}). "
            "Its index is at its end, so no part can be read: write it again."
        ) from None
    table = Table(np.zeros(frame.height, np.uint32))
    for series in frame.get_columns():
        if series.name not in deep:
            _add(table, series.name, series)
    flaws = [Flaw("unreadable-line", content.name, f"the column {excerpt(name)} is {TooDeep()}") for name in deep]
    log = Log(content.name, "parquet", table, flaws=flaws)
    return [export_metadata.restored(log, about)] if about else reshape.runs_in(log)
