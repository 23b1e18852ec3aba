"""Defines a metric as Polars expressions, each with the way in which one batch's result joins the ones before."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from runlog.metrics.lifecycle import Metric
from runlog.metrics.quantiles import Quantiles
from runlog.model.settings import Settings
from runlog.model.step import RANGES
from runlog.timeline import validity

State = Mapping[str, Any]

_VALID = "runlog:valid/"


class Part:
    """Defines one value of a state. It is absent until a batch has its columns and gives it a value."""

    def __init__(self, expression: pl.Expr, join: Callable[[Any, Any], Any]) -> None:
        self.expression, self.join = expression.alias(f"part {id(self)}"), join  # a query needs distinct names
        self.columns = frozenset(expression.meta.root_names())


def total(values: pl.Expr, where: pl.Expr | None = None) -> Part:
    return Part((values if where is None else values.filter(where)).sum(), operator.add)


def first(values: pl.Expr) -> Part:
    return Part(values.first(ignore_nulls=True), lambda earlier, _: earlier)


def last(values: pl.Expr) -> Part:
    return Part(values.last(ignore_nulls=True), lambda _, later: later)


def sample(values: pl.Expr, where: pl.Expr) -> Part:
    """Keep every value, for exact quantiles."""
    return Part(values.filter(where).implode(), Quantiles.joined)


def finite(values: pl.Expr) -> pl.Expr:
    return values.filter(values.is_finite())


def is_valid(column: pl.Expr) -> pl.Expr:
    """Mark a column's values that are in its field's range. One without a range is taken as a duration."""
    return pl.col(_VALID + column.meta.output_name())


def _validity(column: pl.Series) -> pl.Series:
    """Work out the marks of `is_valid`. Polars would do so again for each part that asks."""
    field = column.name if column.name in RANGES else "wall_ms"
    return pl.Series(_VALID + column.name, validity.is_valid(field, column.to_numpy()))


def ratio(state: State, numerator: str, denominator: str, factor: float = 1) -> float | None:
    return factor * state[numerator] / state[denominator] if state.get(denominator) and numerator in state else None


class Folding(Metric):
    parts: ClassVar[Mapping[str, Part]]

    def init(self, settings: Settings) -> State:
        return {}

    def update(self, state: State, batch: pl.DataFrame) -> State:
        return update_together([self], [state], batch)[0]


def update_together(metrics: Sequence[Folding], states: Sequence[State], batch: pl.DataFrame) -> list[State]:
    """Update several metrics in one query, since starting one costs more than a short run's arithmetic."""
    present = {*batch.columns, *(_VALID + name for name in batch.columns)}
    updated = [dict(state) for state in states]
    wanted = [
        (state, name, part)
        for metric, state in zip(metrics, updated)
        for name, part in metric.parts.items()
        if part.columns <= present
    ]
    used = {name for _, _, part in wanted for name in part.columns}
    marks = [_validity(column) for column in batch.get_columns() if _VALID + column.name in used]
    results = batch.hstack(marks).select([part.expression for _, _, part in wanted])
    for (state, name, part), series in zip(wanted, results.get_columns()):
        value = series[0]
        value = Quantiles().plus(value.to_numpy()) if isinstance(value, pl.Series) else value
        if value is not None:
            state[name] = part.join(state[name], value) if name in state else value
    return list(updated)
