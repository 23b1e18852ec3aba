"""Absent, null and unreadable cells in an array of floats.

Each is a NaN with a payload of its own, as R marks NA. So one array holds a whole column,
a logged NaN stays distinct from all three, and `np.isfinite` alone selects the usable values.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]  # a column of numbers, which may hold the markers below
Mask = NDArray[np.bool_]
Indices = NDArray[np.integer[Any]]  # row numbers, line numbers, offsets and counts
Octets = NDArray[np.uint8]  # raw bytes
Array = NDArray[Any]  # for an array that may hold numbers or text

_TAG = 0x7FF8_0000_0A5E_0000


def _marker(code: int) -> float:
    return float(struct.unpack("<d", struct.pack("<Q", _TAG + code))[0])


ABSENT, NULL, UNREADABLE = _marker(0), _marker(1), _marker(2)


def is_null(values: Floats) -> Mask:
    return np.asarray(values.view(np.uint64) == _TAG + 1)


def is_unreadable(values: Floats) -> Mask:
    return np.asarray(values.view(np.uint64) == _TAG + 2)


def _unmarked(values: Floats, markers: int) -> Mask:
    bits = values.view(np.uint64)
    return np.asarray((bits < _TAG) | (bits >= _TAG + markers))


def is_written(values: Floats) -> Mask:
    """Mark the cells whose key was there, whatever it held."""
    return _unmarked(values, 1)


def is_given(values: Floats) -> Mask:
    """Mark the cells that are neither absent nor null."""
    return _unmarked(values, 2)


def is_number(values: Floats) -> Mask:
    """Mark the cells that hold a logged number, NaN and infinity included."""
    return _unmarked(values, 3)


def scaled(values: Floats, factor: float) -> Floats:
    """Multiply only the finite values, since arithmetic need not keep a marker's payload."""
    if factor == 1:
        return values
    with np.errstate(over="ignore"):
        return np.asarray(np.multiply(values, factor, out=values.copy(), where=np.isfinite(values)))


def finite_or_absent(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, ABSENT)
