"""Whether a key that is named like a step time is one, in which unit, and of how many steps."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from runlog.model.units import MS_PER
from runlog.records.markers import Array
from runlog.records.table import Table
from runlog.timeline import evidence, names
from runlog.timeline.names import DURATION_OR_CLOCK, Candidate
from runlog.timeline.origin import PER_SECOND, KeyChoices, Origin, map_option
from runlog.timeline.values import ticks_per_second

_LONGEST_PLAUSIBLE_STEP_S = 100
_LONGEST_BARE_STEP_S = 30  # a bare `time` above this is as likely to be in milliseconds
_MEAN_SINCE_THE_START = re.compile(r"train_speed|running_?avg|step_avg", re.IGNORECASE)
_AGREES = 1.35  # a logged time and the clock, within this factor


def _agree(one: float, other: float) -> bool:
    return other / _AGREES <= one <= other * _AGREES


class StepTimes:
    """It adds to `choices` what it assumed, or could not tell."""

    def __init__(self, table: Table, choices: KeyChoices, sample: Callable[[str], Array], has_meters: bool) -> None:
        self._table, self.choices, self._sample, self._has_meters = table, choices, sample, has_meters

    @cached_property
    def _counter_key(self) -> str | None:
        origin = self.choices.origins.get("step") or self.choices.origins.get("epoch")
        return origin.key if origin else None

    @cached_property
    def _pace_ms(self) -> float | None:
        for origin in filter(None, map(self.choices.origins.get, ("elapsed_s", "timestamp"))):
            if self._counter_key and origin.key and (pace := evidence.pace(self._table, self._counter_key, origin.key)):
                ticks = 1 if origin.unit else ticks_per_second(self._sample(origin.key).min())
                return pace * MS_PER[origin.unit or "s"] / ticks
        return None

    def _is_a_step_time_unclocked(self, each: Candidate, spacing: float) -> Origin | None:
        """With no clock to hold it against, a bare `time` counts where it can hardly be a longer stretch's."""
        values, key = self._sample(each.key), each.key
        is_short = np.median(values) * MS_PER[each.unit or "s"] < 1000
        is_in_seconds = each.unit or self._has_meters or "step" not in self.choices.origins
        is_one_step = spacing == 1 or self._has_meters or (is_short and "interval" not in key)
        if is_in_seconds and (is_one_step or "interval" in key):
            return Origin(key, each.unit or "s", per_row=not is_one_step, why="it is a duration on each row")
        if spacing == 1 and len(values) >= 10 and np.median(values) < _LONGEST_BARE_STEP_S and (values % 1).any():
            self.choices.notes.append(
                f"`{key}` has no unit, and is taken as seconds. {map_option('wall_ms', key, 'ms')} says otherwise."
            )
            return Origin(key, "s", why="it is a short duration on each step")
        way_out = f"Pass {map_option('wall_ms', key, each.unit or 's')} if it is one step's time."
        self.choices.doubts["wall_ms"] = (
            f"`{key}` could be the time of one step, of several, or in another unit. {way_out}"
        )
        return None

    def _is_no_steps_time(self, each: Candidate) -> bool:
        """A mean since the start is worse than a clock, and an epoch's time is not a step's."""
        if _MEAN_SINCE_THE_START.search(each.key) and self.choices.origins.keys() & {"elapsed_s", "timestamp"}:
            return True
        return "epoch" in each.key.lower() and each.why == DURATION_OR_CLOCK and "step" in self.choices.origins

    def _names_its_unit(self, each: Candidate) -> bool:
        key = each.key
        return each.unit == "ms" or bool(names.split_unit(key)[1]) or "sec" in key.lower() or key in self._table.texts

    def _as_the_clock_says(self, each: Candidate, spacing: float) -> Origin | None:
        for unit in (each.unit or "s", *["ms"] * (not self._names_its_unit(each))):
            for steps in (1, spacing):
                if self._pace_ms and _agree(
                    float(np.median(self._sample(each.key))) * MS_PER[unit], self._pace_ms * steps
                ):
                    return Origin(each.key, unit, per_row=steps > 1, why="it agrees with the clock")
        return None

    def origin_of(self, each: Candidate) -> Origin | None:
        """Its unit, and whether it covers one step or all since the last row, are held against the clock."""
        key, values, is_vague = each.key, self._sample(each.key), each.why == DURATION_OR_CLOCK
        if self._is_no_steps_time(each):
            return None
        if each.unit == PER_SECOND or not len(values):
            return Origin(key, each.unit, why="a rate of steps" if len(values) else each.why)
        is_stated = self._names_its_unit(each)
        spacing = (self._counter_key and evidence.spacing(self._table, self._counter_key, key)) or 1
        if is_stated and spacing == 1 and not is_vague:
            return Origin(key, each.unit, why=each.why)
        if origin := self._as_the_clock_says(each, spacing):
            return origin
        if is_vague:
            return None if self._pace_ms and not self._has_meters else self._is_a_step_time_unclocked(each, spacing)
        if not each.unit or (not is_stated and np.median(values) >= _LONGEST_PLAUSIBLE_STEP_S):
            self.choices.doubts["wall_ms"] = (
                f"`{key}` has no unit, and could be in either. Pass {map_option('wall_ms', key, 'ms')} or :s."
            )
            return None
        return Origin(key, each.unit, why=each.why)
