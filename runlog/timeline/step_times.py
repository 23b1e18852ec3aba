"""Whether a key that is named like a step time is one, in which unit, and of how many steps.

Steps times step time should match the clock. Where the log has a clock, every reading of the key is held against it.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from runlog.model.units import MS_PER, duration
from runlog.records import digits
from runlog.records.keys import MEAN_TIME_KEY, says
from runlog.records.markers import Array
from runlog.records.table import Table
from runlog.timeline import evidence, names
from runlog.timeline.names import LIKELY_A_DURATION, Candidate
from runlog.timeline.origin import PER_SECOND, KeyChoices, Origin, map_option
from runlog.timeline.values import ticks_per_second

_LONGEST_PLAUSIBLE_STEP_S = 100
_LONGEST_BARE_STEP_S = 30  # a bare `time` above this is as likely to be in milliseconds
_AGREES = 1.35  # a logged time and the clock, within this factor
_NEAR_A_PROMISE = 2.5  # an estimate of the time left is a mean since the start, with the evaluations in it
# A job may spend most of its time outside the timed part of a step, but a gap this wide is a wrong unit or timer.
_CONTRADICTS = 30
_LEAST_TRUE_PACE_MS = 20  # a faster clock may show only how fast the rows were written out afterwards
_COARSE = 0.02  # two figures that may each be this far off can hardly be held against the usual tolerance of 5%
_FEWEST_STEPS_APART = 20  # between rows, so that one slow step cannot pass for all of them
_FEWEST_EPOCHS_APART = 5
_MOST_TIMES_AN_EPOCH = 8  # one for each of a node's ranks
_FEWEST_CLOCK_S = 50  # over which a clock that ticks in seconds is finer than that


class StepTimes:
    """Judges candidates for the step time, and adds to `choices` what it assumed or could not tell."""

    def __init__(
        self,
        table: Table,
        choices: KeyChoices,
        sample: Callable[[str], Array],
        has_meters: bool,
        last_digits: Mapping[str, float],
    ) -> None:
        self._last_digits = last_digits
        self._table, self.choices, self._sample, self._has_meters = table, choices, sample, has_meters

    @cached_property
    def _counter_key(self) -> str | None:
        origin = self.choices.origins.get("step") or self.choices.origins.get("epoch")
        return origin.key if origin else None

    @cached_property
    def _counts_steps(self) -> bool:
        """Whether steps are counted. A count without a total that never moves only marks each epoch's end."""
        origins = self.choices.origins
        if "step" not in origins:
            return False
        steps = self._sample(origins["step"].key or "")
        return "total_steps" in origins or not (evidence.never_moves(steps) and steps[0] > 1)

    @cached_property
    def _pace_ms(self) -> float | None:
        """How far the log's clock moves in a step."""
        for origin in filter(None, map(self.choices.origins.get, ("elapsed_s", "timestamp"))):
            if self._counter_key and origin.key and (pace := evidence.pace(self._table, self._counter_key, origin.key)):
                ticks = 1 if origin.unit else ticks_per_second(self._sample(origin.key).min())
                return pace * MS_PER[origin.unit or "s"] / ticks
        return None

    @cached_property
    def _promised_pace_ms(self) -> float | None:
        """The step time that the job's own estimate of the time left implies."""
        total = self.choices.origins.get("total_steps")
        left = next((key for key in self._table.numbers if says(key, "time_left") and key.endswith("(ms)")), None)
        if not (left and total and total.key and self._counter_key) or "total_epochs" in self.choices.origins:
            return None
        return evidence.pace_to_the_end(self._table, self._counter_key, total.key, left)

    def _typical_ms(self, key: str, unit: str) -> float:
        typical = float(np.median(self._sample(key)))
        if unit == PER_SECOND:
            return 1000 / typical if typical else np.inf
        return typical * MS_PER[unit]

    def _is_as_long_after_one_step(self, key: str, spacing: float) -> bool:
        """Tell whether a time stays much the same on rows that stand for one step, so that it is always one step's."""
        counts_epochs = "step" not in self.choices.origins  # a slow start hardly shows in the time of a whole epoch
        if spacing < (_FEWEST_EPOCHS_APART if counts_epochs else _FEWEST_STEPS_APART):
            return spacing == 1
        single = evidence.after_one_step(self._table, self._counter_key or "", key)
        if counts_epochs and len(single):
            return bool(0.5 < np.median(single) / np.median(self._sample(key)) < 2)
        return len(single) > 2 and bool(0.5 < np.median(single) / np.median(self._sample(key)) < 5)

    def _is_of_all_steps_since_the_last_row(self, each: Candidate, spacing: float) -> bool:
        """Tell a time that is far shorter on a row that stands for one step, or that no one step would take."""
        key, counter_key = each.key, self._counter_key or ""
        if spacing < _FEWEST_STEPS_APART or evidence.rises_with_the_step(self._table, counter_key, key):
            return False
        single = evidence.after_one_step(self._table, counter_key, key)
        if len(single) and np.median(single) > 0.2 * np.median(self._sample(key)):
            return False
        return len(single) > 2 or bool(
            each.unit and self._typical_ms(key, each.unit) > _LONGEST_PLAUSIBLE_STEP_S * 1000
        )

    def _without_a_clock(self, each: Candidate, spacing: float) -> Origin | None:
        """Take a bare `time` for the step's only where it can hardly be that of a longer stretch."""
        values, key = self._sample(each.key), each.key
        is_short = self._typical_ms(key, each.unit or "s") < 1000
        is_short &= not evidence.follows_the_gaps(self._table, self._counter_key or "", key)
        is_in_seconds = each.unit or self._has_meters or "step" not in self.choices.origins
        is_an_interval = says(key, "interval") or self._is_of_all_steps_since_the_last_row(each, spacing)
        is_one_epochs = says(key, "epoch_counter") and "step" not in self.choices.origins
        is_one_step = (
            self._is_as_long_after_one_step(key, spacing)
            or is_one_epochs
            or self._has_meters
            or (is_short and not is_an_interval)
        )
        if is_in_seconds and (is_one_step or is_an_interval):
            return Origin(key, each.unit or "s", per_row=not is_one_step, why="it is a duration on each row")
        is_under_a_timers_name = "/" in key  # such as `time/total`, which Python's clocks fill with seconds
        is_plausible = np.median(values) < _LONGEST_BARE_STEP_S or is_under_a_timers_name
        if self._is_as_long_after_one_step(key, spacing) and len(values) >= 10 and is_plausible and (values % 1).any():
            self.choices.notes.append(
                f"`{key}` has no unit, and is taken as seconds. {map_option('wall_ms', key, 'ms')} overrides this."
            )
            return Origin(key, "s", why="it is a duration on each step")
        way_out = f"Pass {map_option('wall_ms', key, each.unit or 's')} if it is one step's time."
        why = f"`{key}` could be the time of one step, of several, or in another unit. {way_out}"
        self.choices.doubt("wall_ms", why, f"{key}:{each.unit or 's'}")
        return None

    def _is_on_every_step(self, key: str) -> bool:
        loss, counter_key = self.choices.origins.get("train_loss"), self._counter_key or ""
        has_every_row = loss is not None and self._table.count(key) == self._table.count(loss.key or "")
        return has_every_row and evidence.spacing(self._table, counter_key, key) == 1

    def _is_no_steps_time(self, each: Candidate) -> bool:
        """Rule out a mean since the start where there is a clock, and an epoch's time or clock among its steps."""
        origins, key = self.choices.origins, each.key
        if says(key, "mean_since_the_start") and origins.keys() & {"elapsed_s", "timestamp"}:
            return True
        if each.why != LIKELY_A_DURATION or "step" not in origins:
            return False
        if says(key, "epoch_counter"):  # a count without a word may be of epochs
            return "epoch" in origins or not self._is_on_every_step(key)
        return evidence.grows_as_the_step(self._table, self._counter_key or "", key)

    def _times_less_than_an_epoch(self, key: str) -> bool:
        """Tell a step's time, by its name or by coming many times an epoch, where only epochs are counted."""
        origins = self.choices.origins
        if self._counts_steps or "epoch" not in origins or key == MEAN_TIME_KEY or self._pace_ms is not None:
            return False
        epoch_count = 1 + np.count_nonzero(np.diff(self._sample(origins["epoch"].key or "")))
        rank_count = len(np.unique(self._sample(origins["rank"].key or ""))) if "rank" in origins else 1
        is_frequent = 1 < epoch_count < len(self._sample(key)) / _MOST_TIMES_AN_EPOCH / max(1, rank_count)
        return bool(is_frequent) or says(key, "step_counter") or says(key, "batch_counter")

    def _names_its_unit(self, each: Candidate) -> bool:
        key = each.key
        if each.is_a_quirk:
            return True
        return each.unit == "ms" or bool(names.split_unit(key)[1]) or says(key, "seconds") or key in self._table.texts

    def _readings_near(self, pace_ms: float | None, factor: float, each: Candidate, spacing: float) -> list[Origin]:
        """List the ways to read a key that give this step time, within a factor."""
        units = [each.unit or "s"] if self._names_its_unit(each) else [each.unit or "s", "ms"]
        return [
            Origin(each.key, unit, per_row=steps > 1)
            for unit, steps in itertools.product(units, dict.fromkeys((1, spacing)))
            if pace_ms and 1 / factor <= self._typical_ms(each.key, unit) / steps / pace_ms <= factor
        ]

    def _unless_contradicted(self, origin: Origin) -> Origin | None:
        """Give way to the clock, which can be checked, where it and the key are far apart."""
        key, pace_ms = origin.key or "", self._pace_ms
        typical_ms = self._typical_ms(key, origin.unit or "s")
        if pace_ms is None or 1 / _CONTRADICTS < typical_ms / pace_ms <= _AGREES:
            return origin
        if typical_ms > pace_ms and (typical_ms < _CONTRADICTS * pace_ms or pace_ms < _LEAST_TRUE_PACE_MS):
            if not key.startswith("_"):
                self.choices.notes.append(
                    f"`{key}` gives {duration(typical_ms)} a step, but the clock moves only {duration(pace_ms)}. The "
                    "rows may have been timestamped later."
                )
            return origin
        self.choices.notes.append(
            f"`{key}` gives {duration(typical_ms)} a step, but the clock moves {duration(pace_ms)} a step, so step "
            f"times come from the clock. {map_option('wall_ms', key, origin.unit)} overrides this."
        )
        return None

    def _is_rarer_than_the_clock(self, key: str) -> bool:
        """Tell a time on few of the rows that have a clock, such as each epoch's among a bar's redraws."""
        clock = self.choices.origins.get("elapsed_s") or self.choices.origins["timestamp"]
        return 2 * self._table.count(key) <= self._table.count(clock.key or "")

    def _is_coarser_than_the_clock(self, origin: Origin) -> bool:
        """Tell a time with so few digits, as in `0.1s`, that a clock which agrees with it says more."""
        key, values = origin.key or "", self._sample(origin.key or "")
        clock = self.choices.origins.get("elapsed_s") or self.choices.origins.get("timestamp")
        if not (clock and self._counter_key and len(values)) or origin.per_row or digits.averages_out(values):
            return False
        if (typical := float(np.median(values))) <= 0 or self._pace_ms is None:
            return False
        share = digits.last_digit(values, self._last_digits.get(key)) / 2 / typical
        typical_ms, steps = self._typical_ms(key, origin.unit or "s"), np.ptp(self._sample(self._counter_key))
        agrees = abs(self._pace_ms / typical_ms - 1) <= 2 * share
        return bool(share > _COARSE and agrees and steps * typical_ms >= _FEWEST_CLOCK_S * 1000)

    def origin_of(self, each: Candidate) -> Origin | None:
        """Give the key as the step time's origin, unless it is none or the clock is finer."""
        origin = self._settled(each)
        return None if origin and self._is_coarser_than_the_clock(origin) else origin

    def _settled(self, each: Candidate) -> Origin | None:
        """Settle the key's unit, and whether it covers one step or all since the last row."""
        key, values, is_vague = each.key, self._sample(each.key), each.why == LIKELY_A_DURATION
        if self._is_no_steps_time(each):
            return None
        if not len(values):
            return Origin(key, each.unit, why=each.why)
        if self._times_less_than_an_epoch(key):
            way_out = f"Pass {map_option('wall_ms', key, each.unit)} if an epoch is one step."
            self.choices.doubt("wall_ms", f"`{key}` is of a step or a few, and the log counts only epochs. {way_out}")
            return None
        if each.unit == PER_SECOND:
            return self._unless_contradicted(Origin(key, each.unit, why="a rate of steps"))
        is_stated = self._names_its_unit(each)
        spacing = (self._counter_key and evidence.spacing(self._table, self._counter_key, key)) or 1
        if readings := self._readings_near(self._pace_ms, _AGREES, each, spacing):
            is_coarser = readings[0].per_row and self._is_rarer_than_the_clock(key)
            return None if is_coarser else replace(readings[0], why="it agrees with the clock")
        if is_vague and self._pace_ms and not self._has_meters:
            return None
        if (
            is_vague
            and len(readings := self._readings_near(self._promised_pace_ms, _NEAR_A_PROMISE, each, spacing)) == 1
        ):
            return replace(readings[0], why="it agrees with the time that is left")
        if is_vague:
            return self._without_a_clock(each, spacing) if np.median(values) > 0 else None
        if not each.unit or (not is_stated and np.median(values) >= _LONGEST_PLAUSIBLE_STEP_S):
            why = (
                f"`{key}` has no unit, and could be in milliseconds or seconds. Pass "
                f"{map_option('wall_ms', key, 'ms')} or :s."
            )
            self.choices.doubt("wall_ms", why, f"{key}:ms", f"{key}:s")
            return None
        return self._unless_contradicted(Origin(key, each.unit, why=each.why))
