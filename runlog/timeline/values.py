"""A key's cells as a field's values: in the field's unit, with what cannot be one marked unreadable."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

import numpy as np

from runlog.model.memory import MEMORY_COUNTS
from runlog.model.step import F32_MAX, VALUE_FIELDS
from runlog.model.units import unit_named
from runlog.records import clocks
from runlog.records.cells import to_number
from runlog.records.markers import ABSENT, UNREADABLE, Array, is_given, is_number, scaled
from runlog.records.series import TIME_KEY
from runlog.records.table import Table
from runlog.timeline.fields import FIELDS, units_of
from runlog.timeline.origin import PER_SECOND, Origin

_DAYS_TO_1970 = 25_569
_LEAST_STEPS_A_SECOND = 1e-7  # a step in four months; before its first step, a job may print a rate that it never set
_WITH_UNIT = re.compile(r"\s*([-+\d.eE]+)\s*([^\d\s]+)\s*")
_EPOCH_OF_TOTAL = re.compile(r"\s*(?:epoch\W*)?(\d{1,9})(?: ?/ ?\d+)?\s*", re.IGNORECASE)
_STEP_OF_TOTAL = re.compile(r"\s*([\d.]{1,30})\s*(?:/\s*(\d{1,19})\s*)?")


def _text_reader(name: str, texts: Array) -> Callable[[str], float | None]:
    units = units_of(name)
    if name == "timestamp":
        day_first = clocks.day_comes_first(texts)
        return lambda text: None if day_first is None else clocks.timestamp_s(text, day_first)

    def read(text: str) -> float | None:
        if name == "epoch":
            return float(count[1]) if (count := _EPOCH_OF_TOTAL.fullmatch(text)) else None
        if "s" in units:
            seconds = clocks.duration_s(text)
            return None if seconds is None else seconds * units["s"]
        parts = _WITH_UNIT.fullmatch(text)
        amount, unit = (to_number(parts[1]), unit_named(parts[2])) if parts else (None, None)
        return amount * units[unit] if amount is not None and unit and unit in units else None

    return read


def ticks_per_second(timestamp: float) -> float:
    """Milliseconds, microseconds and nanoseconds since 1970 are told by their size."""
    return next((each for each in (1e9, 1e6, 1e3) if timestamp > 1e8 * each), 1)


def _unix_seconds(values: Array) -> Array:
    typical = np.fmax.reduce(values[:1000], initial=0.0)
    # A spreadsheet saves a date as days since 1900. As seconds, such rows would be under 10 ms apart.
    if 40_000 < typical < 55_000 and 0 < typical - np.fmin.reduce(values[:1000]) < 0.01 * min(1000, len(values)):
        return np.where(np.isfinite(values), np.round((values - _DAYS_TO_1970) * 86_400, 3), values)
    divisor = ticks_per_second(typical)
    return values if divisor == 1 else np.where(np.isfinite(values), values / divisor, values)


def of_field(table: Table, name: str, origin: Origin) -> Array:
    key = origin.key or ""
    units = units_of(name)
    if origin.parts:
        return np.asarray(np.sum([of_field(table, name, Origin(part)) for part in origin.parts], axis=0))
    values = scaled(table.dense(key), units.get(origin.unit or "", 1.0))
    if origin.unit == PER_SECOND:
        values = np.where(values > _LEAST_STEPS_A_SECOND, 1000 / values, ABSENT)
    if name == "timestamp" and origin.unit is None:
        values = _unix_seconds(values)
    if column := table.texts.get(key):
        read = _text_reader(name, column.values)
        meaning = {text: UNREADABLE if (value := read(text)) is None else value for text in set(column.values)}
        values = values.copy()
        values[column.rows] = [meaning[text] for text in column.values]
    if name == "timestamp" and (column or key == TIME_KEY):
        values = clocks.unfolded(values)
    return _within_range(name, values)


def _within_range(name: str, values: Array) -> Array:
    if name in MEMORY_COUNTS:
        with np.errstate(invalid="ignore"):
            is_count = (values >= 0) & (values < 2.0**64) & (np.floor(values) == values)
        return np.where(is_number(values) & ~is_count, UNREADABLE, values)
    if name not in FIELDS or not len(values) or (values.min() >= -F32_MAX and values.max() <= F32_MAX):
        return values
    too_large = np.isfinite(values) & ((values > F32_MAX) | (values < -F32_MAX))
    if not too_large.any():
        return values
    return np.where(too_large, UNREADABLE if name in (*VALUE_FIELDS, "val_loss") else ABSENT, values)


def of_step(table: Table, key: str) -> tuple[Array, Array, int | None]:
    """The steps as u64, their cells with the invalid ones marked, and the total that `10/438` gives."""
    cells = table.dense(key)
    with np.errstate(invalid="ignore"):
        steps = cells.astype(np.uint64)
    invalid = steps != cells
    if len(cells) and not (cells.min() >= 0 and cells.max() < 2.0**63):
        invalid |= (cells < 0) | (cells >= 2.0**64)
    if invalid.any():
        steps[invalid] = 0
        cells = np.where(invalid & is_number(cells), UNREADABLE, cells)
    total = None
    if column := table.texts.get(key):
        cells = cells.copy()
        for row, text in zip(column.rows.tolist(), column.values):
            parts = _STEP_OF_TOTAL.fullmatch(text)
            try:
                step = Decimal(parts[1] if parts else "-1")
            except InvalidOperation:
                step = Decimal(-1)
            if parts and 0 <= step < 2**64 and step == int(step):
                steps[row], cells[row], total = int(step), float(step), int(parts[2]) if parts[2] else total
            else:
                cells[row] = UNREADABLE
    return steps, cells, total


def fill_steps(table: Table, steps: Array, cells: Array, other_keys: list[str]) -> tuple[Array, Array]:
    """Rows without the chosen step key may use another, as when evaluations say `step` and training says `iter`."""
    for key in other_keys:
        if (absent := ~is_given(cells)).any():
            other_steps, other_cells, _ = of_step(table, key)
            usable = absent & np.isfinite(other_cells)
            steps, cells = np.where(usable, other_steps, steps), np.where(usable, other_cells, cells)
    return steps, cells
