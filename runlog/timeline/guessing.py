"""Choosing among the keys whose names could fill a field, by their values. What cannot be told is left empty."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.records.keys import normalise
from runlog.records.log import FILE_KEY, RANK_KEY
from runlog.records.markers import Array, is_number
from runlog.records.series import STEP_KEY
from runlog.records.table import Table
from runlog.timeline import evidence, names
from runlog.timeline.fields import FIELDS
from runlog.timeline.names import CLOCK_OR_DURATION, DURATION_OR_CLOCK, SOME_TOKENS, Candidate
from runlog.timeline.origin import PER_SECOND, KeyChoices, Origin, map_option
from runlog.timeline.step_times import StepTimes

_UNIX_TIME_FROM_S = 1e8
_CLOSING_SUMMARY = re.compile("train_(steps|samples)_per_second$")
_IN_A_CLOSING_SUMMARY = ("train_loss", "train_runtime", "train_steps_per_second", "train_samples_per_second")
_OF_A_DETECTOR = re.compile("box|cls|class|dfl|obj|seg|pose|iou|l1", re.IGNORECASE)


class Guesser:
    def __init__(self, table: Table) -> None:
        self._table, self.choices = table, KeyChoices()
        self._keys = [key for key in table.key_names() if key not in (FILE_KEY, RANK_KEY)]
        self._named = [each for key in self._keys for each in names.candidates_of(key)]
        self._samples: dict[str, Array] = {}
        # mmengine, detectron2 and their like log a bare `time` in seconds beside the time for data.
        self._has_meters = any(each.field == "data_ms" for each in self._named) or any(
            re.fullmatch(r"(?i)time(\(ms\))?\(mean\)", key) for key in self._keys
        )
        self._closing_rows = max((table.count(key) for key in self._keys if _CLOSING_SUMMARY.search(key)), default=0)

    def _sample(self, key: str) -> Array:
        if key not in self._samples:
            self._samples[key] = evidence.sample(self._table, key)
        return self._samples[key]

    def _is_a_clock(self, values: Array, named_as: str) -> bool:
        if named_as == CLOCK_OR_DURATION:
            moves = len(values) < 3 or values.max() > 1.3 * values.min() or evidence.rising_share(values) > 0.9
            return evidence.accumulates(values) and bool(moves)
        grows = values.max() >= 1.5 * values.min() or len(values) >= 20
        return len(values) > 2 and bool(grows) and evidence.rising_share(values) >= 0.9 and not self._has_meters

    def _as_time(self, each: Candidate) -> Candidate | None:
        """A time of day, a running clock, or a duration."""
        values, key = self._sample(each.key), each.key
        if not len(values):
            return None
        if (values.min() > _UNIX_TIME_FROM_S and each.unit in (None, "s")) or values.min() > 1e12:
            return replace(each, field="timestamp", why="its values are times of day")
        unit = each.unit or ("s" if key not in self._table.numbers else None)
        is_clock = self._is_a_clock(values, each.field)
        if (
            is_clock
            and not unit
            and each.field == DURATION_OR_CLOCK
            and (len(values) < 8 or evidence.are_whole(values))
        ):
            as_clock, as_step = map_option("elapsed_s", key, "s"), map_option("wall_ms", key, "s")
            way_out = f"Pass {as_clock} if it is a clock, or {as_step} if it is a step's time."
            self.choices.doubts["wall_ms"] = f"`{key}` has no unit. {way_out}"
            return None
        if is_clock:
            return replace(each, field="elapsed_s", unit=unit or "s", why="its values keep rising, as a clock's do")
        return replace(each, field="wall_ms", unit=unit, doubt=max(each.doubt, 1), why=DURATION_OR_CLOCK)

    def _as_memory(self, each: Candidate) -> Candidate | None:
        key, name = each.key, normalise(each.key)
        if name == "memory_gib" and any("train_speed" in other for other in self._keys):  # ms-swift's
            return replace(each, field="memory_reserved_bytes")
        if names.split_unit(key)[1] or each.why != "by its name" or key not in self._table.numbers:
            return each if each.unit else replace(each, unit="bytes")  # text cells name their own unit
        if self._has_meters and name in ("memory", "max_mem", "mem"):
            return replace(each, unit="mib")
        if name in ("vram_allocated", "vram_reserved") and "current_steps" in self._keys:  # LLaMA-Factory's
            return replace(each, unit="gib")
        if len(values := self._sample(key)) and values.max() >= 2**24:  # too large for any other unit
            return replace(each, unit="bytes")
        way_out = f"Pass {map_option(each.field, key, 'MiB')}, or another unit."
        self.choices.doubts[each.field] = f"`{key}` has no unit. {way_out}"
        return None

    def _v_means_validation(self) -> bool:
        """In reinforcement learning, `v_loss` is the value function's."""
        keys = set(map(normalise, self._keys))
        return sum(f"v_{key}" in keys for key in keys) > 1 or not keys.isdisjoint(("t_loss", "tloss"))

    def _settled(self, each: Candidate) -> Candidate | None:
        name, key = each.field, each.key
        if self._closing_rows and key.endswith(_IN_A_CLOSING_SUMMARY) and self._table.count(key) <= self._closing_rows:
            return None  # Hugging Face's closing summary: means of the whole run
        if name in (CLOCK_OR_DURATION, DURATION_OR_CLOCK):
            return self._as_time(each)
        if name == "train_loss" and re.fullmatch("(?i)v_?loss", key) and self._v_means_validation():
            return replace(each, field="val_loss", why="it goes with a training loss")
        if name.startswith("memory"):
            return self._as_memory(each)
        if name in (SOME_TOKENS, "tokens_seen"):
            values = self._sample(key)
            if evidence.accumulates(values) and (len(values) > 1 or name == "tokens_seen"):
                return replace(each, field="tokens_seen")
            return replace(each, field="step_tokens") if name == SOME_TOKENS else None
        return each if self._has_its_values(each) else None

    def _has_its_values(self, each: Candidate) -> bool:
        """A loss is no count, a step time is no counter, and a total stays put."""
        if each.field in ("train_loss", "val_loss") and each.doubt > 1:
            return not (len(values := self._sample(each.key)) > 5 and (values % 1 == 0).all() and values.min() > 20)
        if each.field == "wall_ms" and each.unit == "s":
            return not (
                len(values := self._sample(each.key)) > 5 and (values % 1 == 0).all() and (np.diff(values) > 0).all()
            )
        if each.field == "step" and normalise(each.key) in ("total_steps", "batch"):
            return (
                evidence.counts_up(values := self._sample(each.key))
                and evidence.rising_share(values) > 0.8
                and len(set(values.tolist())) > 0.3 * len(values) > 1
            )
        if each.field == "total_steps":
            return len(set((values := self._sample(each.key)).tolist())) <= max(2, 0.3 * len(values))
        return bool(each.unit or not FIELDS[each.field].units or each.field == "timestamp" or "latency" in each.key)

    def _merit(self, each: Candidate) -> tuple[int, ...]:
        count, name = self._table.count(each.key), each.field
        is_last_resort = each.key.startswith("_") or (name == "val_loss" and "test" in each.key.lower())
        counts = name != "step" or each.key in self._table.texts or evidence.counts_up(self._sample(each.key))
        is_peak = name.startswith("memory") and names.is_peak(each.key)
        if name == "elapsed_s":
            is_last_resort = False
        return bool(count), counts, -each.doubt, not is_last_resort, is_peak, count, -each.preference

    def _sum_of_the_others(self, rivals: list[Candidate]) -> Candidate | None:
        samples = [self._sample(each.key) for each in rivals]
        if not 2 < len(rivals) < 50 or len(set(map(len, samples))) > 1:
            return None
        totals = (
            each for each, own in zip(rivals, samples) if np.allclose(2 * own, np.sum(samples, axis=0), rtol=0.01)
        )
        return next((replace(each, why="it is the sum of the other losses") for each in totals), None)

    def _in_place_of_a_total(self, best: Candidate, keys: list[str]) -> Candidate | None:
        """A detector minimises the sum of its losses. And where one of several turns NaN, so would any total."""
        if all(_OF_A_DETECTOR.search(key) and self._table.count(key) == self._table.count(best.key) for key in keys):
            return replace(best, key=" + ".join(keys), parts=tuple(keys), why="the log has no total of its losses")
        for key in keys if best.field == "train_loss" else ():
            last = self._table.numbers[key].values[-1:] if key in self._table.numbers else np.empty(0)
            if len(self._sample(key)) and (is_number(last) & ~np.isfinite(last)).any():
                return replace(best, key=key, why="of several losses, it is one that stopped being finite")
        return None

    def _choose(self, name: str, candidates: list[Candidate]) -> Candidate | None:
        if len({each.key for each in candidates}) == 1:
            return min(candidates, key=lambda each: (each.doubt, each.unit is None))
        merits = {each: self._merit(each) for each in candidates}
        best = max(candidates, key=merits.__getitem__)
        rivals = [each for each in candidates if merits[each] == merits[best] or 2 <= each.doubt == best.doubt]
        keys = list(dict.fromkeys(each.key for each in rivals))
        is_either_good = name != "train_loss" and name != "val_loss" and best.preference >= 50
        if is_either_good or all(np.array_equal(self._sample(key), self._sample(best.key)) for key in keys[:20]):
            return best
        if total := self._sum_of_the_others(rivals) or self._in_place_of_a_total(best, keys):
            return total
        self.choices.doubts[name] = f"{name} could be {' or '.join(keys[:4])}. Choose with {map_option(name, keys[0])}."
        return None

    def _step_times(self, candidates: list[Candidate]) -> Iterator[Origin]:
        """The best first. A time is finer than a rate, and a trainer's own is better than its bar's."""

        def merit(each: Candidate) -> tuple[int, ...]:
            return not each.key.startswith("_"), each.unit != PER_SECOND or 0, *self._merit(each)

        judge = StepTimes(self._table, self.choices, self._sample, self._has_meters)
        ranked = sorted(
            candidates,
            key=lambda each: (each.unit is not None, *merit(each)[:1], -each.doubt, *merit(each)[1:]),
            reverse=True,
        )
        return filter(None, map(judge.origin_of, ranked[:8]))

    def _place_the_step(self, candidates: list[Candidate]) -> None:
        origins = self.choices.origins
        step, loss = origins["step"].key or "", origins.get("train_loss")
        if loss and STEP_KEY in self._table.numbers and 2 * self._table.count(step) < self._table.count(loss.key or ""):
            origins["step"] = Origin(STEP_KEY, why="the trainer's own counter is on too few rows")
        elif step != STEP_KEY:
            others = {each.key for each in candidates if each.doubt == 0 and each.preference < 12}
            self.choices.other_step_keys = sorted(others - {step, STEP_KEY})

    def guess(self) -> KeyChoices:
        by_field: dict[str, list[Candidate]] = {}
        for each in filter(None, map(self._settled, self._named)):
            by_field.setdefault(each.field, []).append(each)
        origins, step_times = self.choices.origins, by_field.pop("wall_ms", [])
        for name, candidates in by_field.items():
            if best := self._choose(name, candidates):
                per_gpu = name == "tokens_per_sec" and names.is_per_gpu(best.key)
                origins[name] = Origin(best.key, best.unit, per_gpu=per_gpu, parts=best.parts, why=best.why)
        if "step" in origins:
            self._place_the_step(by_field["step"])
        if step_time := next(self._step_times(step_times), None):
            origins["wall_ms"] = step_time
        return self.choices
