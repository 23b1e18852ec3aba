"""Tells whether runs have the same score, and which of them log as a fraction what others log in percent."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from runlog.records.keys import is_a_reward, normalise, says, score_named, split_of
from runlog.records.vocabulary import term
from runlog.timeline.columns import SCORE
from runlog.timeline.run import Run

_MOST_AS_A_FRACTION = 2  # an error rate passes 1 when a model inserts words
_LIKE_LOSS = 1.5


def _words(key: str) -> frozenset[str]:
    """Reduce a key to what it measures, so that `val_acc` and `eval/accuracy` agree, and `val_acc5` does not."""
    name, kind = normalise(key), score_named(key)
    measure = []
    if kind and (found := kind.regex.search(name)):
        measure = [found[0] if says(key, "one_of_several_measures") else kind.pattern]
        name = kind.regex.sub("_", name)
    others = (word for word in name.split("_") if word and not term("plain_score").is_in(word))
    return frozenset([*measure, *others, *(["test"] if split_of(key) == "test" else [])])


@dataclass(frozen=True)
class ScoreKind:
    """Describes a run's score. Two are equal if they measure the same thing, however they are spelled or scaled."""

    words: frozenset[str]
    higher_is_better: bool
    key: str = field(compare=False)
    best: float = field(compare=False)
    greatest: float = field(compare=False)
    loss: float | None = field(compare=False)  # the training loss near the end

    @classmethod
    def of(cls, run: Run) -> "ScoreKind | None":
        series = run.series[SCORE]
        if not series.standing.size:
            return None
        values, losses = (each[np.isfinite(each)] for each in (series.standing[SCORE], run.surviving.get("train_loss")))
        return cls(
            _words(series.label),
            series.higher_is_better,
            series.label,
            best=math.nan if series.best is None else series.best,
            greatest=float(values.max()) if len(values) else math.nan,
            loss=float(np.median(losses[-1 - len(losses) // 20 :])) if len(losses) else None,
        )

    @property
    def is_reward(self) -> bool:
        return is_a_reward(self.key)

    @property
    def is_in_percent(self) -> bool:
        is_share = score_named(self.key) not in (None, score_named("score")) and not says(self.key, "unbounded_score")
        return is_share and 1 < self.best <= 100 and self.greatest > _MOST_AS_A_FRACTION

    def is_a_fraction_beside(self, in_percent: Sequence["ScoreKind"]) -> bool:
        """Tell a fraction from a run that stayed under 1%, as one at chance does. That one has a far worse loss."""
        if not in_percent or not self.greatest <= (1 if self.higher_is_better else _MOST_AS_A_FRACTION):
            return False
        if all(each.key != self.key for each in in_percent):
            return True
        losses = [each.loss for each in in_percent if each.loss is not None]
        return self.loss is not None and bool(losses) and self.loss <= _LIKE_LOSS * statistics.median(losses)


def factors(scores: Sequence[ScoreKind]) -> list[int]:
    """Give the factor that puts each run's values of one score on a common scale."""
    in_percent = [each for each in scores if each.is_in_percent]
    return [100 if each.is_a_fraction_beside(in_percent) else 1 for each in scores]
