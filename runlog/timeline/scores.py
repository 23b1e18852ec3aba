"""Choosing a run's score: the held-out result that its author would quote, or the reward of an agent."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from runlog.model.errors import RunlogError, suggest
from runlog.records.counting import falls_like_a_loss
from runlog.records.keys import (
    RENAMED_GROUP,
    higher_is_better,
    is_a_reward,
    is_a_split,
    normalise,
    says,
    score_named,
    split_of,
)
from runlog.records.markers import ABSENT, UNREADABLE, Array, is_given, is_number
from runlog.records.table import Table
from runlog.records.vocabulary import SCORES, term
from runlog.timeline import evidence
from runlog.timeline.origin import KeyChoices, Origin, Score

_MOST_KEYS_TRIED = 5000
_FEWEST_CLASSES = 6
_MOSTLY = 0.8
_LARGEST_SHARE = 100
_NOT_YET_MEASURED = -1
_DIRECTIONS = {"max": True, "min": False}
# How sure it is that a key is a result on held-out data. A reward needs no held-out data.
_SAYS_SO, _BY_ITS_KIND, _IS_A_REWARD = 2, 1, 0
# One for each part of `_Candidate.merit`.
_WHY_IT_LOST = (
    "it has only one value",
    "it is a less common variant",
    "it is the training reward",
    "it is from the test set",
    "it may be a part of the reward",
    "it is a less common metric",
    "its name is a weaker match",
    "it is on fewer rows",
)


@dataclass(frozen=True)
class _Candidate:
    score: Score
    sureness: int
    count: int

    @property
    def name(self) -> str:
        """The key without its group."""
        return self.score.key.rpartition("/")[2]

    @property
    def commonness(self) -> int:
        """Rank its kind of score by how readily authors quote it."""
        kind = score_named(self.score.key)
        return -SCORES.index(kind) if kind else 0

    @property
    def other_words(self) -> int:
        """Count the words that may name a class, a part of a reward, or one of several data sets."""
        name, kind = normalise(self.score.key), score_named(self.score.key)
        words = normalise(kind.regex.sub("", name) if kind else name).split("_")
        return sum(bool(word) and not term("plain_score").is_in(word) for word in words)

    @property
    def merit(self) -> tuple[int, ...]:
        """Rank the candidate. Each part counts only where all before it are equal."""
        key, kind, other_words = self.score.key, score_named(self.score.key), self.other_words
        return (
            self.count > 1,  # a curve, and not one closing test
            not says(key, "lesser_score"),
            self.sureness > _IS_A_REWARD,
            split_of(key) != "test",
            not (kind and kind.measured_on == "episodes" and other_words),
            self.commonness,
            self.sureness - other_words,
            self.count,
        )


def _is_mostly_above(values: Array, limit: float) -> bool:
    finite = values[np.isfinite(values)]
    return bool(2 * np.count_nonzero(finite > limit) > finite.size)


def _follows_the_validation_loss(table: Table, key: str, loss_key: str, val_key: str) -> bool:
    """Tell a key that comes right with each validation loss, as in fastai's table.

    Where the training loss is on just those rows too, it must name its split and stand before both.
    """
    keys = list(table.numbers)
    if val_key not in keys or keys.index(key) < keys.index(val_key):
        return False
    rows = table.numbers[key].rows
    if not np.array_equal(rows, table.numbers[val_key].rows):
        return False
    if loss_key not in keys or not np.array_equal(rows, table.numbers[loss_key].rows):
        return True
    return split_of(loss_key) == "train" and keys.index(loss_key) < keys.index(val_key)


def _has_a_training_twin(table: Table, key: str) -> bool:
    """Tell a bare `accuracy` that comes with each `training accuracy`, and is mostly worse."""
    own = table.numbers[key]
    for other, twin in table.numbers.items():
        is_named_so = split_of(other) == "train" and normalise(other).partition("_")[2] == normalise(key)
        if is_named_so and np.array_equal(own.rows, twin.rows):
            return bool(np.mean((twin.values > own.values) == higher_is_better(key)) > _MOSTLY)
    return False


def _candidate(table: Table, key: str, held_out: Array | None, loss_key: str, val_key: str) -> _Candidate | None:
    """Judge one key that is named like a score. Training's own accuracy is none."""
    kind, split, column = score_named(key), split_of(key), table.numbers[key]
    if kind is None or key.startswith(f"{RENAMED_GROUP}/") or not (rows := column.rows[is_number(column.values)]).size:
        return None
    if kind.is_a_share and _is_mostly_above(column.values, _LARGEST_SHARE):
        return None
    if kind.measured_on != "episodes" and (column.values == _NOT_YET_MEASURED).all():
        return None
    score = partial(Score, key, bool(higher_is_better(key)))
    if split in ("val", "test") or says(key, "held_out_group"):
        return _Candidate(score(why="its name says that it is held out"), _SAYS_SO, len(rows))
    if split is None and held_out is not None and held_out[rows].any():
        on_those_rows = score(is_on_evaluation_rows=True, why="it is logged with the evaluations")
        return _Candidate(on_those_rows, _SAYS_SO, int(held_out[rows].sum()))
    if kind.measured_on == "episodes":
        return _Candidate(score(why="it is a reward"), _IS_A_REWARD, len(rows))
    loss_count = table.count(loss_key)
    stands_apart = 2 * len(rows) <= loss_count and not is_given(table.dense(loss_key)[rows]).any()
    if split is None and (kind.measured_on == "held-out data" or stands_apart):
        why = (
            "it is logged separately from the steps"
            if stands_apart
            else "this metric is usually measured on held-out data"
        )
        return _Candidate(score(why=why), _BY_ITS_KIND, len(rows))
    if split is None and _follows_the_validation_loss(table, key, loss_key, val_key):
        return _Candidate(score(why="it follows the validation loss"), _BY_ITS_KIND, len(rows))
    if split is None and _has_a_training_twin(table, key):
        return _Candidate(score(why="training's own has another key"), _BY_ITS_KIND, len(rows))
    return None


def _rises(values: Array) -> bool:
    return falls_like_a_loss(-values[np.isfinite(values)])


def _only_named_for_a_split(table: Table, taken: set[str | None], loss_key: str) -> list[Score]:
    """Find an accuracy without a name, as in `loss 0.3, train 0.95, val 0.8`. Training's rises as its loss falls."""
    bare = [key for key in table.numbers if key not in taken and is_a_split(key.removesuffix("%"))]
    shares = [key for key in bare if not _is_mostly_above(np.abs(table.numbers[key].values), _LARGEST_SHARE)]
    by_split = {split_of(key): key for key in shares}
    if "train" not in by_split or not _rises(table.dense(by_split["train"])) or not _rises(-table.dense(loss_key)):
        return []
    why = "it is held out, and its twin for training rises as the loss falls"
    return [Score(by_split[split], True, why=why) for split in ("val", "test") if split in by_split]


def _is_of_the_batches(bare: _Candidate, others: list[_Candidate], loss_count: int) -> bool:
    """Tell a score that comes with every loss, in a log whose evaluations give the same one."""
    twins = [each for each in others if each.sureness == _SAYS_SO and each.name == bare.name]
    is_evaluated = any(each.count > 1 or split_of(each.score.key) == "val" for each in twins)
    return bare.sureness == _BY_ITS_KIND and bare.count >= loss_count and is_evaluated


def _as_a_loser(loser: _Candidate, winner: _Candidate) -> Score:
    parts = zip(_WHY_IT_LOST, loser.merit, winner.merit, strict=True)
    why = next((why for why, ours, theirs in parts if ours != theirs), "it matches equally well, but comes later")
    return replace(loser.score, why=why)


def _without_classes(ranked: list[_Candidate]) -> list[_Candidate]:
    """Leave out the keys of a measure that is given for each of many classes or tasks. None of them is the result."""
    names: dict[tuple[int, int], set[str]] = {}
    for each in (each for each in ranked if each.other_words):
        names.setdefault((each.commonness, each.count), set()).add(re.sub(r"\d", "", each.name))
    of_classes = {measure for measure, its_names in names.items() if len(its_names) >= _FEWEST_CLASSES}
    return [each for each in ranked if not each.other_words or (each.commonness, each.count) not in of_classes]


def found_in(table: Table, choices: KeyChoices) -> list[Score]:
    """List a log's held-out results, the likeliest to be quoted first."""
    keys = [key for key in list(table.numbers)[:_MOST_KEYS_TRIED] if score_named(key)]
    taken = {each.key for each in choices.origins.values()}
    loss_key, val_key = (choices.origins.get(name, Origin("")).key or "" for name in ("train_loss", "val_loss"))
    if not keys:
        return _only_named_for_a_split(table, taken, loss_key)
    # No agent has a validation loss or a discriminator, so a bare "score" may as well be an error or a critic's.
    is_adversarial = any(says(key, "adversarial_training") for key in choices.candidates.get("train_loss", ()))
    if "val_loss" in choices.origins or is_adversarial:
        keys = [key for key in keys if not (says(key, "score_of_any_kind") and is_a_reward(key))]
    held_out = evidence.held_out_rows(table)
    found = (_candidate(table, key, held_out, loss_key, val_key) for key in keys if key not in taken)
    ranked = sorted(filter(None, found), key=lambda each: each.merit, reverse=True)
    ranked = _without_classes(ranked)
    held_out_names = {each.name for each in ranked if each.sureness == _SAYS_SO}
    if ranked and _is_of_the_batches(ranked[0], ranked, table.count(loss_key)):
        del ranked[0]
    # Beside `val/return`, a bare `return` is training's.
    ranked[1:] = [each for each in ranked[1:] if each.sureness == _SAYS_SO or each.name not in held_out_names]
    return [each.score if each is ranked[0] else _as_a_loser(each, ranked[0]) for each in ranked]


def split_option(option: str) -> tuple[str, bool | None]:
    """Read `KEY[:min|max]` as a key, and whether higher is better if it says."""
    key, _, direction = option.rpartition(":")
    return (key, _DIRECTIONS[direction.lower()]) if key and direction.lower() in _DIRECTIONS else (option, None)


def why_absent(option: str, table: Table, where: str) -> str:
    wanted, _ = split_option(option)
    return f"{where} {option}: the log has no key {wanted}. {suggest(wanted, table.numbers)}"


def stated(option: str, key: str | None, table: Table, where: str) -> Score:
    """Make the score that the user named, whose key in the log is `key`. A direction is never guessed."""
    wanted, is_higher = split_option(option)
    if key is None or key not in table.numbers:
        raise RunlogError(why_absent(option, table, where))
    if is_higher is None:
        is_higher = False if says(key, "loss") else higher_is_better(key)
    if is_higher is None:
        raise RunlogError(f"{where} {option}: say which way is better, with {wanted}:max or {wanted}:min.")
    held_out = evidence.held_out_rows(table)
    is_on_evaluation_rows = held_out is not None and bool(held_out[table.numbers[key].rows].any())
    return Score(key, is_higher, is_on_evaluation_rows, is_named=True, why="it was named")


def values_of(table: Table, score: Score) -> Array:
    """Give the score on each row. Where training logs the same key, only the evaluations' rows count."""
    held_out = evidence.held_out_rows(table) if score.is_on_evaluation_rows else None
    values = table.dense(score.key)
    if texts := table.texts.get(score.key):
        values = values.copy()
        values[texts.rows] = UNREADABLE
    return values if held_out is None else np.where(held_out, values, ABSENT)
