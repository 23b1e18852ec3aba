"""Choosing the key for each field, from the keys' names and their values. A close call leaves the field empty."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from runlog.model.units import MS_PER, unit_named
from runlog.records.cells import LIST_CELL
from runlog.records.counting import falls_like_a_loss, has_blown_up, may_be_a_loss, moves_like_a_loss
from runlog.records.keys import (
    TRAINING_KEY,
    are_twins,
    is_a_result,
    is_a_split,
    is_held_out,
    loss_kind,
    normalise,
    says,
    score_named,
    without_idle_words,
)
from runlog.records.log import FILE_KEY, RANK_KEY
from runlog.records.markers import Array, is_number
from runlog.records.series import STEP_KEY
from runlog.records.table import Table
from runlog.records.unnamed_counters import counts_evenly
from runlog.records.vocabulary import QUIRK_KEYS, QUIRKS, Quirk, term
from runlog.timeline import evidence, names
from runlog.timeline.fields import FIELDS, LOSS_FIELDS, SECONDS_PER
from runlog.timeline.names import (
    BY_WORDS,
    IMPLIED_LOSS,
    LIKELY_A_CLOCK,
    LIKELY_A_DURATION,
    NAMED_LOSS,
    ONLY_BY_QUIRK,
    SOME_TOKENS,
    Candidate,
)
from runlog.timeline.origin import PER_SECOND, KeyChoices, Origin, map_option
from runlog.timeline.step_times import StepTimes

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d:\d\d(?:\.\d+)?")
_UNIX_TIME_FROM_S = 1e8
_SURE_COUNTERS = 12  # the first so many of the step's keys count nothing but steps
_ANOTHER_SCALE = 4  # a validation loss that is this many times off the training loss measures something else
_MOST_RIVALS_SHOWN = 3
_FIRST_KEYS = 4  # a counter stands near the start of its row
_LONGEST_SAMPLE = 512  # tokens, where samples differ in length


class Merit(NamedTuple):
    """What speaks for a key, weightiest first. Merits compare as tuples do."""

    has_numbers: bool
    has_fitting_values: bool
    name_match: int
    is_not_a_tests: bool
    is_the_trainers: bool  # and was not added by a reader
    is_a_peak: bool
    is_the_jobs: bool  # and not the rate of one GPU
    rows: int
    commonness: int

    @property
    def by_name(self) -> tuple[int, ...]:
        return self.has_numbers, self.has_fitting_values, self.name_match, self.is_not_a_tests


def _by_its_split(rivals: list[Candidate]) -> Candidate | None:
    """Of keys that only fall like a loss, find a bare `train`. The others are then metrics."""
    bare = [each for each in rivals if each.doubt == IMPLIED_LOSS and is_a_split(each.key)]
    return bare[0] if len(bare) == 1 else None


class Guesser:
    def __init__(self, table: Table, last_digits: Mapping[str, float] | None = None) -> None:
        self._last_digits = last_digits or {}
        self._table, self.choices = table, KeyChoices()
        self._keys = [key for key in table.key_names() if key not in (FILE_KEY, RANK_KEY, TRAINING_KEY)]
        self._named = [each for key in self._keys for each in names.candidates_of(key)]
        self._sample = cache(partial(evidence.sample, table))
        named_keys = list(dict.fromkeys(each.key for each in self._named))
        # A logger of meters gives each time with its mean, or the wait for data beside it. Its bare `time` is a step's.
        self._has_meters = any(each.field == "data_ms" for each in self._named) or any(
            says(key, "time") and key.endswith("(mean)") for key in named_keys
        )
        self._closing_rows = max((table.count(key) for key in named_keys if says(key, "closing_summary")), default=0)

    def _on_training_rows(self, key: str) -> Array:
        """Sample a key without the rows that only add an evaluation or another quantity to a step."""
        losses = (each.key for each in self._named if each.field == "train_loss")
        return evidence.beside_a_loss(self._table, key, max(losses, key=self._table.count, default=""))

    def _is_a_clock(self, values: Array, named_as: str) -> bool:
        if named_as == LIKELY_A_CLOCK:
            moves = len(values) < 3 or values.max() > 1.3 * values.min() or evidence.rising_share(values) > 0.9
            return evidence.accumulates(values) and bool(moves)
        grows = values.max() >= 1.5 * values.min() or len(values) >= 20
        return len(values) > 2 and bool(grows) and evidence.rising_share(values) >= 0.9 and not self._has_meters

    def _as_time(self, each: Candidate) -> Candidate | None:
        """Settle whether a key is a time of day, a running clock, or a duration."""
        values, key = self._sample(each.key), each.key
        if not len(values):
            return None
        if (values.min() > _UNIX_TIME_FROM_S and each.unit in (None, "s")) or values.min() > 1e12:
            return replace(each, field="timestamp", why="its values are times of day")
        if evidence.counts_down(values):  # the time that is left
            return None
        unit = each.unit or ("s" if key not in self._table.numbers else None)
        if not self._is_a_clock(values, each.field):
            return replace(each, field="wall_ms", unit=unit, doubt=max(each.doubt, 1), why=LIKELY_A_DURATION)
        # Beside a step, whole numbers may count an environment's steps.
        may_be_a_count = evidence.are_whole(values) and any(other.field == "step" for other in self._named)
        if not unit and each.field == LIKELY_A_DURATION and (len(values) < 8 or may_be_a_count):
            as_clock, as_step = map_option("elapsed_s", key, "s"), map_option("wall_ms", key, "s")
            way_out = f"Pass {as_clock} if it is a timestamp, or {as_step} if it is a step's time."
            self.choices.doubt("wall_ms", f"`{key}` has no unit. {way_out}", f"{key}:s")
            return None
        return replace(each, field="elapsed_s", unit=unit or "s", why="its values keep rising, like timestamps")

    def _as_memory(self, each: Candidate) -> Candidate | None:
        key = each.key
        if names.split_unit(key)[1] or each.preference == BY_WORDS or key not in self._table.numbers:
            return each if each.unit else replace(each, unit="bytes")  # text cells name their own unit
        if len(values := self._sample(key)) and values.max() >= 2**24:  # too large for any other unit
            return replace(each, unit="bytes")
        way_out = f"Pass {map_option(each.field, key, 'MiB')}, or another unit."
        self.choices.doubt(each.field, f"`{key}` has no unit. {way_out}", f"{key}:MiB")
        return None

    def _holds_dates(self, key: str) -> bool:
        """Tell a `dt` that stands for a date and time."""
        return key not in self._table.numbers and bool((self._sample(key)[:1] > _UNIX_TIME_FROM_S).any())

    def _quirk_of(self, key: str) -> Quirk | None:
        name = normalise(key)
        if key not in self._table.numbers or not QUIRK_KEYS.is_in(name):
            return None
        return next((each for each in QUIRKS if each.applies(name, map(normalise, self._keys))), None)

    def _settled(self, each: Candidate) -> Candidate | None:
        """Give a candidate its final field and unit, or None if its values rule it out."""
        name, key = each.field, each.key
        if self._closing_rows and says(key, "in_a_closing_summary") and self._table.count(key) <= self._closing_rows:
            return None
        if (quirk := self._quirk_of(key)) and quirk.field:
            return replace(each, field=quirk.field, unit=quirk.unit, why=f"as in {quirk.trainer}", is_a_quirk=True)
        if quirk or name == ONLY_BY_QUIRK:
            return None
        if name in (LIKELY_A_CLOCK, LIKELY_A_DURATION) or (name == "wall_ms" and self._holds_dates(key)):
            return None if self._is_an_implied_loss(key) else self._as_time(each)
        if name == "train_loss" and each.doubt == IMPLIED_LOSS and self._is_the_bare_total(key):
            return replace(each, doubt=0, why="it is the sum of the other losses")
        if name.startswith("memory"):
            return self._as_memory(each)
        if (
            name == "timestamp"
            and key in self._table.texts
            and _TIME_OF_DAY.fullmatch(self._table.texts[key].values[0])
        ):
            return replace(each, field="elapsed_s", unit="s", why="it is a time of day without a date")
        if name in (SOME_TOKENS, "tokens_seen"):
            values = self._sample(key)
            if evidence.accumulates(values) and (len(values) > 1 or name == "tokens_seen"):
                return replace(each, field="tokens_seen")
            # A count with a fraction is a mean, which may be that of a sample.
            is_a_count = name == SOME_TOKENS and (evidence.are_whole(values) or np.median(values) > _LONGEST_SAMPLE)
            return replace(each, field="step_tokens") if is_a_count else None
        return each if self._has_its_values(each) else None

    def _named_losses(self) -> list[str]:
        named = (each for each in self._named if each.field == "train_loss" and each.doubt < IMPLIED_LOSS)
        return list(dict.fromkeys(each.key for each in named))

    def _are_alike(self, key: str, other: str) -> bool:
        ours, theirs = self._sample(key), self._sample(other)
        return bool(len(ours) and len(theirs) and 0.5 < np.median(ours) / np.median(theirs) < 2)

    def _is_the_bare_total(self, key: str) -> bool:
        """Tell a key such as `total` whose values are the sum of the named losses."""
        own, parts = self._sample(key), [self._sample(each) for each in self._named_losses()[:50]]
        if not says(key, "total") or len(parts) < 2 or any(len(each) != len(own) for each in parts):
            return False
        return np.allclose(own, np.sum(parts, axis=0), rtol=0.01)

    def _adds_up_another_loss(self, each: Candidate) -> bool:
        """Tell a `total loss` that is the sum of a plain loss over the steps so far."""
        if each.field != "train_loss" or not says(each.key, "total"):
            return False
        others = (key for key in self._named_losses()[:50] if key != each.key and loss_kind(key) == "plain")
        return any(evidence.is_the_running_sum(self._table.dense(each.key), self._table.dense(key)) for key in others)

    def _is_an_implied_loss(self, key: str) -> bool:
        """Tell a key such as `cost` or `train` that falls, in a log that calls nothing in its place a loss.

        Either loss may rise again or turn NaN, so it is enough that its twin of the other split falls.
        """
        if not says(key, "implied_loss"):
            return False
        losses = (each for each in self._named if each.field in LOSS_FIELDS and each.doubt < IMPLIED_LOSS)
        named = {each.field for each in losses if not says(each.key, "test")}
        has_its_place = not named if is_held_out(key) else "train_loss" not in named
        is_bare = term("held_out").regex.fullmatch(key) or (is_held_out(key) and says(key, "total"))
        if "val_loss" not in named and is_bare:
            has_its_place |= any(self._are_alike(key, other) for other in self._named_losses())
        if not has_its_place:
            return False
        if moves_like_a_loss(key, self._sample(key)):
            return True
        twins = (each for each in self._keys if are_twins(each, key) or are_twins(key, each))
        twin_falls = any(falls_like_a_loss(self._sample(each)) for each in twins)
        return twin_falls and may_be_a_loss(key, self._table.dense(key))

    def _has_its_values(self, each: Candidate) -> bool:
        """Check that a loss is no count, a step time is no counter or clock, and a total stays put."""
        if each.field in LOSS_FIELDS and each.doubt == IMPLIED_LOSS:
            return self._is_an_implied_loss(each.key)
        if each.field in LOSS_FIELDS and each.doubt >= NAMED_LOSS:
            values = self._sample(each.key)
            return not (len(values) > 5 and (values % 1 == 0).all() and values.min() > 20)
        if each.field == "wall_ms" and each.unit in ("s", "ms"):
            values = self._sample(each.key)
            always_rises = len(values) > 5 and (np.diff(values) > 0).all()
            is_a_count = each.unit == "s" and (values % 1 == 0).all()
            may_be_a_clock = always_rises and each.preference == BY_WORDS  # and not named like any trainer's step time
            return not (
                (always_rises and is_a_count) or (may_be_a_clock and values[-1] > 0.5 * len(values) * values[0])
            )
        if each.field == "step" and says(each.key, "counter_or_setting"):
            values = self._on_training_rows(each.key)
            varies = len(np.unique(values)) > max(2, 0.3 * len(values))
            mostly_rises = evidence.counts_up(values) and evidence.rising_share(values) > 0.8
            return (mostly_rises and varies) or evidence.counts_within_epochs(self._table, each.key)
        if each.field == "step" and each.key not in self._table.numbers:  # a list names a place, but counts nothing
            return bool(np.mean(self._table.texts[each.key].values == LIST_CELL) < 0.5)
        if each.field == "total_steps":
            values = self._sample(each.key)
            return len(np.unique(values)) <= max(2, 0.3 * len(values))
        return bool(each.unit or not FIELDS[each.field].units or each.field == "timestamp" or says(each.key, "latency"))

    def _merit(self, each: Candidate) -> Merit:
        count, name, key = self._table.count(each.key), each.field, each.key
        is_usable = True
        if name == "step":
            is_usable = key in self._table.texts or evidence.counts_up(self._sample(key))
        elif name in LOSS_FIELDS:  # a total that the trainer never fills in is always 0
            values = self._sample(key)
            is_usable = len(values) < 3 or (bool(values.any()) and not self._adds_up_another_loss(each))
        is_test = name == "val_loss" and says(key, "test")
        training_key = self.choices.origins.get("train_loss", Origin(None)).key or ""
        doubt = 0 if each.doubt == IMPLIED_LOSS and are_twins(training_key, key) else each.doubt
        return Merit(
            has_numbers=bool(count),
            has_fitting_values=is_usable,
            name_match=-doubt - is_test,  # any plain validation loss comes before the test set's
            is_not_a_tests=not is_test,
            is_the_trainers=not key.startswith("_") or name == "elapsed_s",
            is_a_peak=name.startswith("memory") and says(key, "peak"),
            is_the_jobs=not (name == "tokens_per_sec" and names.is_per_gpu(key)),
            rows=count,
            commonness=-each.preference,
        )

    def _sum_of_the_others(self, rivals: list[Candidate]) -> Candidate | None:
        samples = [self._sample(each.key) for each in rivals]
        if not 2 < len(rivals) < 50 or len(set(map(len, samples))) > 1:
            return None
        for each, own in zip(rivals, samples):
            if np.allclose(2 * own, np.sum(samples, axis=0), rtol=0.01):
                return replace(each, why="it is the sum of the other losses")
        return None

    def _in_place_of_a_total(self, best: Candidate, keys: list[str]) -> Candidate | None:
        """Add up a detector's losses. Of other losses, take one that is ruined, as any total would be."""
        if all(says(key, "detector_loss") and self._table.count(key) == self._table.count(best.key) for key in keys):
            return replace(best, key=" + ".join(keys), parts=tuple(keys), why="the log has no total loss")
        if best.field != "train_loss":
            return None
        for key in keys:
            last = self._table.numbers[key].values[-1:] if key in self._table.numbers else np.empty(0)
            if len(self._sample(key)) and (is_number(last) & ~np.isfinite(last)).any():
                return replace(best, key=key, why="of several losses, it is one that became NaN or infinite")
        if any(says(key, kind) for key in self._keys for kind in ("policy_training", "adversarial_training")):
            return None
        blown_up = next((key for key in keys if has_blown_up(self._sample(key))), None)
        return replace(best, key=blown_up, why="of several losses, it is one that blew up") if blown_up else None

    def _like_the_training_loss(self, rivals: list[Candidate]) -> Candidate | None:
        """Of several validation losses, find the only one on the scale of the training loss."""
        training = self.choices.origins.get("train_loss")
        if rivals[0].field != "val_loss" or not training or not len(losses := self._sample(training.key or "")):
            return None
        if any(says(each.key, "one_of_a_key") for each in rivals):  # the one on that scale may be of the training set
            return None
        level = np.median(losses[len(losses) // 2 :])
        alike = []
        for each in rivals:
            values = self._sample(each.key)
            if len(values) and 1 / _ANOTHER_SCALE < np.median(values[len(values) // 2 :]) / level < _ANOTHER_SCALE:
                alike.append(each)
        return replace(alike[0], why="only this key is on the scale of the training loss") if len(alike) == 1 else None

    def _beside_its_mean(self, rivals: list[Candidate]) -> Candidate | None:
        """Of a loss and its running mean, take the loss."""
        own = [each for each in rivals if not says(each.key, "mean")]
        parts = {loss_kind(each.key) == "plain" or without_idle_words(normalise(each.key)) for each in rivals}
        if len(rivals) != 2 or len(own) != 1 or len(parts) > 1:
            return None
        is_a_pair = own[0].field == "train_loss" and self._are_alike(rivals[0].key, rivals[1].key)
        return replace(own[0], why="the other key is its mean") if is_a_pair else None

    def _choose(self, name: str, candidates: list[Candidate]) -> Candidate | None:
        if len({each.key for each in candidates}) == 1:
            return min(candidates, key=lambda each: (each.doubt, each.unit is None))
        merits = {each: self._merit(each) for each in candidates}
        best = max(candidates, key=merits.__getitem__)
        # How often a part of a loss is logged does not make it the loss.
        parts_level = merits[best].by_name if best.doubt >= NAMED_LOSS else None
        rivals = {
            each.key: each for each in candidates if merits[each] == merits[best] or merits[each].by_name == parts_level
        }
        keys, tied = list(rivals), list(rivals.values())
        is_either_good = name not in LOSS_FIELDS and best.preference == BY_WORDS
        if is_either_good or all(np.array_equal(self._sample(key), self._sample(best.key)) for key in keys[:20]):
            return best
        found = (
            self._sum_of_the_others(tied)
            or self._in_place_of_a_total(best, keys)
            or self._like_the_training_loss(tied)
            or self._beside_its_mean(tied)
            or _by_its_split(tied)
        )
        if found:
            return found
        shown = keys[:_MOST_RIVALS_SHOWN]
        options = " or ".join(map_option(name, key) for key in shown)
        self.choices.doubt(name, f"{name} could be {' or '.join(shown)}. Choose with {options}.", *keys[:20])
        return None

    def _step_times(self, candidates: list[Candidate]) -> Iterator[Origin]:
        """Yield the usable step times, best first. A time is finer than a rate, and a trainer's beats its bar's."""

        def merit(each: Candidate) -> tuple[int, ...]:
            is_a_bars = each.key.startswith("_")
            is_a_time, is_a_total = each.unit != PER_SECOND, says(each.key, "total")
            return each.unit is not None, not is_a_bars, -each.doubt, is_a_time, is_a_total, *self._merit(each)

        judge = StepTimes(self._table, self.choices, self._sample, self._has_meters, self._last_digits)
        return filter(None, map(judge.origin_of, sorted(candidates, key=merit, reverse=True)[:8]))

    def _counts_in_other_words(self, key: str, epoch_key: str | None) -> bool:
        """Tell a counter under a name such as `Frame` or `batch_num`. A row's own number says nothing of the steps."""
        is_a_field = key.startswith("_") or any(each.key == key for each in self._named)
        if is_a_field or says(key, "row_number") or unit_named(normalise(key)) in MS_PER:
            return False
        epochs, values = self._sample(epoch_key or ""), self._on_training_rows(key)
        is_finer_than_epochs = 2 * np.count_nonzero(np.diff(epochs)) <= np.count_nonzero(np.diff(values))
        return bool(is_finer_than_epochs and values[:1].sum() < _UNIX_TIME_FROM_S) and counts_evenly(key, values)

    def _unnamed_counter(self, by_field: dict[str, list[Candidate]]) -> list[Candidate]:
        if by_field.keys().isdisjoint(LOSS_FIELDS) and not any(map(score_named, self._keys)):
            return []
        epoch_key = by_field["epoch"][0].key if "epoch" in by_field else None
        first_keys = [key for key in self._keys if not is_a_result(key)][:_FIRST_KEYS]
        found = (key for key in first_keys if self._counts_in_other_words(key, epoch_key))
        return [Candidate("step", key, None, 1, BY_WORDS, "it counts evenly") for key in found][:1]

    def _place_the_step(self, candidates: list[Candidate]) -> None:
        origins = self.choices.origins
        step, loss = origins["step"].key or "", origins.get("train_loss")
        if loss and STEP_KEY in self._table.numbers and 2 * self._table.count(step) < self._table.count(loss.key or ""):
            origins["step"] = Origin(STEP_KEY, why="the trainer's own counter is on too few rows")
        elif step != STEP_KEY:
            others = {each.key for each in candidates if each.doubt == 0 and each.preference < _SURE_COUNTERS}
            self.choices.other_step_keys = sorted(others - {step, STEP_KEY})

    def _check_the_clocks_unit(self, step_times: list[Candidate]) -> None:
        """Hold a trainer's usual unit of time against its rate of steps, since the user may have set another."""
        clock, step = self.choices.origins["elapsed_s"], self.choices.origins["step"]
        rates = next((self._sample(each.key) for each in step_times if each.unit == PER_SECOND), np.empty(0))
        if rates.any() and (pace := evidence.pace(self._table, step.key or "", clock.key or "")):
            unit_s = 1 / (rates.mean() * pace)
            unit = min(SECONDS_PER, key=lambda each: abs(np.log(SECONDS_PER[each] / unit_s)))
            self.choices.origins["elapsed_s"] = replace(clock, unit=unit)

    def guess(self) -> KeyChoices:
        by_field: dict[str, list[Candidate]] = {}
        for each in filter(None, map(self._settled, self._named)):
            by_field.setdefault(each.field, []).append(each)
        if "step" not in by_field and (counters := self._unnamed_counter(by_field)):
            by_field["step"] = counters
        self.choices.candidates = {name: list(dict.fromkeys(c.key for c in each)) for name, each in by_field.items()}
        origins, step_times = self.choices.origins, by_field.pop("wall_ms", [])
        for name in sorted(by_field, key=lambda name: name == "val_loss"):  # it is held against the training loss
            if best := self._choose(name, by_field[name]):
                per_gpu = name == "tokens_per_sec" and names.is_per_gpu(best.key)
                origins[name] = Origin(best.key, best.unit, per_gpu=per_gpu, parts=best.parts, why=best.why)
        if "step" in origins:
            self._place_the_step(by_field["step"])
            if "elapsed_s" in origins and self._quirk_of(origins["elapsed_s"].key or ""):
                self._check_the_clocks_unit(step_times)
        if step_time := next(self._step_times(step_times), None):
            origins["wall_ms"] = step_time
        return self.choices
