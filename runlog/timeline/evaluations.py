"""A run's evaluations: one series for each held-out result, such as the validation loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from runlog.records.keys import split_of
from runlog.records.log import Epoch
from runlog.records.markers import Array, is_number
from runlog.timeline import attempts, ranks
from runlog.timeline.columns import ATTEMPT, IS_PLACED, LINE, SCORE, SURVIVES
from runlog.timeline.origin import Score
from runlog.timeline.rows import Rows, constant, starts_of_runs

# An epoch's metadata is no record of the step log, so its row says itself where it is from.
EPOCH_NUMBER, EPOCH_FILE = "runlog:epoch_number", "runlog:epoch_file"


@dataclass(frozen=True, eq=False)
class EvaluationSeries:
    """The values of one held-out result, which its rows hold in the column `name`.

    `sources` are the rows of the step log and then those of the epoch metadata, where each has any.
    """

    name: str
    label: str
    split: str
    higher_is_better: bool
    sources: tuple[Rows, ...] = ()

    @cached_property
    def standing(self) -> Rows:
        """The evaluations that give the run's result: those of the last source that no resume superseded."""
        if not self.sources:
            return Rows(0, {})
        return self.sources[-1].where(self.sources[-1][SURVIVES])

    @cached_property
    def placed(self) -> Rows:
        """The evaluations that have a step, and that no resume superseded."""
        if not self.sources:
            return Rows(0, {})
        rows = self.sources[0]
        return rows.where(rows[SURVIVES] & rows[IS_PLACED])

    @cached_property
    def finite(self) -> Rows:
        """Those of `placed` whose value is finite."""
        return self.placed.where(np.isfinite(self.placed.get(self.name)))

    @property
    def has_steps(self) -> bool:
        """Whether the run's result is recorded by step, and not only by epoch."""
        return EPOCH_NUMBER not in self.standing

    @property
    def last(self) -> float | None:
        return float(self.standing[self.name][-1]) if self.standing.size else None

    @property
    def best(self) -> float | None:
        values = self.standing.get(self.name)
        finite = values[np.isfinite(values)]
        if not len(finite):
            return None
        return float(finite.max() if self.higher_is_better else finite.min())

    @property
    def best_step(self) -> int | None:
        """The first step that had the best value."""
        steps = self.finite.get("step")[self.finite.get(self.name) == self.best]
        return int(steps[0]) if len(steps) else None

    def is_better(self, value: float, other: float) -> bool:
        return value > other if self.higher_is_better else value < other

    def by_step(self) -> tuple[Array, Array]:
        """Return the rising steps of the evaluations, and their values."""
        steps = self.placed.get("step")
        order = np.argsort(steps, kind="stable")
        return steps[order], self.placed.get(self.name)[order]

    def last_of_each_epoch(self, step_unit: str) -> dict[int, int]:
        """Map each epoch to the row of `standing` that has its last evaluation."""
        if "epoch" in self.standing:
            epochs = np.ceil(self.standing["epoch"])
        elif step_unit == "epoch":
            epochs = self.standing.get("step")
        else:
            return {}
        return {int(epoch): row for row, epoch in enumerate(epochs.tolist()) if math.isfinite(epoch)}


VALIDATION_LOSS = EvaluationSeries("val_loss", "validation loss", split="validation", higher_is_better=False)


def among(records: Rows, rank_count: int) -> Rows:
    """Select the records that hold a value of any series, and combine the ranks of each step."""
    logged = [is_number(records[name]) for name in (VALIDATION_LOSS.name, SCORE) if name in records]
    if not logged:
        return records.take(slice(0))
    rows = records.where(np.logical_or.reduce(logged))
    if rank_count == 1 or not rows.size:
        return rows
    rows = rows.take(np.argsort(attempts.order_key(rows[ATTEMPT], rows["step"]), kind="stable"))
    return ranks.combine(rows, np.flatnonzero(starts_of_runs(rows[ATTEMPT], rows["step"])))


def _epoch_rows(epochs: Sequence[Epoch], name: str) -> Rows:
    """Make a row of each epoch that has the value. A report and a metadata file may both give the same epoch."""
    by_number = {each.number: each for each in epochs if name in each.values}
    numbers, size = sorted(by_number), len(by_number)
    columns = {
        name: np.array([by_number[number].values[name] for number in numbers], float),
        "epoch": np.array(numbers, float),
        "step": np.array(numbers, np.uint64),  # only orders the rows, since they are not placed
        EPOCH_NUMBER: np.array(numbers, int),
        EPOCH_FILE: np.array([by_number[number].file for number in numbers], object),
        LINE: constant(0, size),
        ATTEMPT: constant(1, size),
        SURVIVES: constant(True, size),
        IS_PLACED: constant(False, size),
    }
    return Rows(size, columns)


def series_of(evaluations: Rows, epochs: Sequence[Epoch], score: Score | None) -> dict[str, EvaluationSeries]:
    """Return every series by its name. One that the run does not have is empty."""
    series = {}
    of_score = EvaluationSeries(SCORE, "score", "validation", higher_is_better=True)
    if score:
        of_score = EvaluationSeries(SCORE, score.key, split_of(score.key) or "validation", score.higher_is_better)
    for each in (VALIDATION_LOSS, of_score):
        sources = evaluations.where(is_number(evaluations.get(each.name))), _epoch_rows(epochs, each.name)
        series[each.name] = replace(each, sources=tuple(rows for rows in sources if rows.size))
    return series
