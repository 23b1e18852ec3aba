"""How finely a key's values were written."""

import numpy as np

from runlog.records.markers import Array

# A stored number has lost its trailing zeros, so a few round values do not show that more was cut off.
_FEWEST_VALUES, _FEWEST_LEVELS, _WITHOUT_EVIDENCE = 10, 3, 0.01
_MOST_VALUES = 2000
_MOST_FURTHER_DIGITS = 6


def _spread_out(values: Array) -> Array:
    some = values[:: 1 + len(values) // _MOST_VALUES]
    return np.asarray(some[np.isfinite(some)])


def _are_telling(values: Array) -> bool:
    return len(values) >= _FEWEST_VALUES and len(np.unique(values)) >= _FEWEST_LEVELS


def are_multiples(values: Array, digit: float) -> bool:
    counts = _spread_out(values) / digit
    return bool(len(counts) and (np.abs(counts - np.round(counts)) < 1e-4).all())


def last_digit(values: Array, printed: float | None = None) -> float:
    """Give the worth of the values' last digit, or 0 if they are not rounded. `printed` is that of a sample line."""
    if printed is None:
        printed = 1 if _are_telling(_spread_out(values)) else _WITHOUT_EVIDENCE
    digits = (printed / 10**more for more in range(_MOST_FURTHER_DIGITS))
    return next((digit for digit in digits if are_multiples(values, digit)), 0.0)


def averages_out(values: Array) -> bool:
    """Tell whether values jump by more than their last digit, so that rounding leaves their mean as it was."""
    finite = _spread_out(values)
    return _are_telling(finite) and bool(np.mean(np.diff(finite) != 0) > 0.5)
