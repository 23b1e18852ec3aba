"""How far rounding may have moved a run's figures. Comparisons and budgets conclude nothing finer."""

from dataclasses import dataclass

import numpy as np

from runlog.records import digits
from runlog.timeline.columns import SCORE
from runlog.timeline.fields import units_of
from runlog.timeline.origin import PER_SECOND
from runlog.timeline.run import Run


@dataclass(frozen=True)
class Rounding:
    error: float = 0  # the most that one value is off, in the field's unit
    averages_out: bool = False  # so a mean of many values is not limited by it
    is_of_a_rate: bool = False  # the field is a step time, but `error` is in steps a second

    def share(self, value: float, is_mean: bool = False) -> float:
        """Give the error as a share of a figure."""
        if not value or (is_mean and self.averages_out):
            return 0
        return self.error / abs(1000 / value if self.is_of_a_rate else value)


def _of_a_clock(run: Run, key: str, unit: str | None) -> Rounding:
    """Find the error in a difference of two readings, which the next difference makes up for."""
    values, printed = run.log.table.dense(key), run.log.last_digits.get(key)
    tick_ms = digits.last_digit(values, printed) * units_of("wall_ms").get(unit or "s", 1000)
    if unit is None and np.nanmax(values, initial=0) > 1e11:  # a time of day in milliseconds or finer
        tick_ms = 0
    return Rounding(tick_ms / ((run.cadence or 1) * run.derived.averaged_rows), averages_out=True)


def rounding_of_key(run: Run, key: str | None) -> Rounding:
    """Work out the rounding of a logged key, in the unit that it was logged in."""
    if key is None or key not in run.log.table.numbers:
        return Rounding()
    values = run.log.table.numbers[key].values
    return Rounding(digits.last_digit(values, run.log.last_digits.get(key)) / 2, digits.averages_out(values))


def rounding_of(run: Run, name: str) -> Rounding:
    """Work out a field's rounding from the digits of the key that it came from."""
    if name == SCORE:
        return rounding_of_key(run, run.choices.score.key if run.choices.score else None)
    origin, table = run.origins.get(name), run.log.table
    if origin is None or (key := origin.key) is None or key not in table.numbers:
        return Rounding()
    if origin.derived:
        clock = next((each for each in run.origins.values() if each.key == key and not each.derived), None)
        return _of_a_clock(run, key, clock.unit) if clock and name == "wall_ms" else Rounding()
    values = table.numbers[key].values
    digit, averages_out = digits.last_digit(values, run.log.last_digits.get(key)), digits.averages_out(values)
    if origin.unit != PER_SECOND:
        steps = (run.cadence or 1) if origin.per_row else 1
        return Rounding(digit / 2 * units_of(name).get(origin.unit or "", 1) / steps, averages_out)
    with np.errstate(all="ignore"):  # a slow bar prints seconds a step, whose inverse is not round
        digit_s = digits.last_digit(1 / values)
    if digit_s * np.nanmax(values, initial=0) ** 2 > digit and not digits.are_multiples(values, 0.01):
        return Rounding(digit_s * 500, averages_out)
    return Rounding(digit / 2, averages_out, is_of_a_rate=True)
