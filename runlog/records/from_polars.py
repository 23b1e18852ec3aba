"""Copying Polars columns into a table."""

from collections.abc import Callable

import numpy as np
import polars as pl

from runlog.records.cells import EXACT_BELOW, Cell, needs_exact
from runlog.records.markers import Array
from runlog.records.table import Column, Table

FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError)


def rows_with_value(series: pl.Series) -> Array:
    return np.flatnonzero(series.is_not_null().to_numpy()) if series.null_count() else np.arange(len(series))


def add_numbers(table: Table, key: str, series: pl.Series) -> None:
    if not series.null_count():
        table.numbers[key] = Column(series.to_numpy())
    elif len(rows := rows_with_value(series)):
        table.numbers[key] = Column(series.to_numpy()[rows], rows)


def add_texts(table: Table, key: str, series: pl.Series, to_cell: Callable[[str, str], Cell | None]) -> None:
    """Add a text column. Polars casts the plain numbers, and `to_cell` decides the rest; None leaves a cell out."""
    cast = series.cast(pl.Float64, strict=False)
    values = cast.to_numpy()
    is_number = cast.is_not_null().to_numpy() if cast.null_count() else np.ones(len(cast), bool)
    if needs_exact(key):
        is_number = is_number & ~(values >= EXACT_BELOW)
    rest = rows_with_value(series)
    rest = rest[~is_number[rest]]
    if len(rest):
        texts = series.gather(rest).to_list()
        meaning = {each: to_cell(key, each) for each in set(texts)}
        cells = np.array([meaning[each] for each in texts], object)
        is_text = np.array([isinstance(cell, str) for cell in cells])
        converted = np.array([isinstance(cell, float) for cell in cells])
        if is_text.any():
            table.texts[key] = Column(cells[is_text], rest[is_text])
        values, is_number = values.copy(), is_number.copy()
        values[rest[converted]] = cells[converted].tolist()
        is_number[rest[converted]] = True
    if is_number.any():
        table.numbers[key] = Column(values[is_number], np.flatnonzero(is_number))
