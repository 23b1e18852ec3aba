"""Defines a metric as Polars expressions, each with the way in which one batch's result joins the ones before."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from runlog.metrics.lifecycle import Metric
from runlog.metrics.quantiles import Quantiles
from runlog.model.settings import Settings
from runlog.model.step import RANGES

State = Mapping[str, Any]


class Part:
    """Defines one value of a state. It is absent until a batch has its columns and gives it a value."""

    def __init__(self, expression: pl.Expr, join: Callable[[Any, Any], Any]) -> None:
        self.expression, self.join, self.columns = expression, join, frozenset(expression.meta.root_names())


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


def is_valid(values: pl.Expr, field: str = "wall_ms") -> pl.Expr:
    """Mark the values in a field's range. Polars sorts NaN above every number, so a lower bound alone lets it pass."""
    return values.is_finite() & values.is_between(*RANGES[field])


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
    present, updated = set(batch.columns), [dict(state) for state in states]
    wanted = [
        (state, name, part)
        for metric, state in zip(metrics, updated)
        for name, part in metric.parts.items()
        if part.columns <= present
    ]
    results = batch.select(part.expression.alias(str(index)) for index, (_, _, part) in enumerate(wanted))
    for (state, name, part), series in zip(wanted, results.get_columns()):
        value = series[0]
        value = Quantiles().plus(value.to_numpy()) if isinstance(value, pl.Series) else value
        if value is not None:
            state[name] = part.join(state[name], value) if name in state else value
    return list(updated)
