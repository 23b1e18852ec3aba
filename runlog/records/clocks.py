"""Timestamps and durations written as text."""

import math
import re
import warnings
from collections.abc import Iterable
from datetime import datetime

import numpy as np

from runlog.model.units import MS_PER, unit_named
from runlog.records.markers import Array

_CLOCK_FACE = re.compile(r"(?:(\d+)\s*(?:days?|d),?\s*|(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?(?:e[-+]?\d+)?)\s*([a-zµ]+),?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_YEAR_LAST = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2\d\d(?:\d\d)?\b")
_HAS_DATE = re.compile(r"\d[/.-]\d\d?[/.-]\d|[a-z]{3}\.?[ -]+\d|\d[ -][a-z]{3}", re.IGNORECASE)


def duration_s(text: str) -> float | None:
    """Read `0:00:32`, `9 days, 21:49:18`, `1h 46m 13s` or `250 ms` as seconds."""
    text = text.strip()
    if len(text) > 60:
        return None
    if face := _CLOCK_FACE.fullmatch(text):
        days, slurm_days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in face.groups())
        return (((days + slurm_days) * 24 + hours) * 60 + minutes) * 60 + seconds
    total_ms, position = 0.0, 0
    while amount := _AMOUNT.match(text, position):
        ms = 8.64e7 if amount[2].lower() in ("d", "day", "days") else MS_PER.get(unit_named(amount[2]) or "")
        if ms is None:
            return None
        total_ms, position = total_ms + float(amount[1]) * ms, amount.end()
    return total_ms / 1000 if text and position == len(text) else None


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Say whether a column's dates, such as 01/02/2026, put the day first, or None if none of them settles it."""
    ambiguous = False
    for date in filter(None, map(_YEAR_LAST.match, texts)):
        first, second = int(date[1]), int(date[3])
        if date[2] == "." or first > 12 or second > 12:
            return second <= 12
        ambiguous |= first != second
    return None if ambiguous else False


def timestamp_s(text: str, day_first: bool = False) -> float | None:
    """Read a date and time as Unix seconds. A time without a zone is this machine's local time."""
    text = _YEAR_FIRST.sub(r"\1-\2-\3", text.strip())
    try:
        try:
            return datetime.fromisoformat(text).timestamp()
        except ValueError:
            if len(text) > 60 or not _HAS_DATE.search(text):
                return None
        from dateutil import parser

        with warnings.catch_warnings(action="ignore"):  # an unknown zone's name is read as local time
            seconds = parser.parse(text, dayfirst=day_first and not text[:4].isdigit()).timestamp()
        return float(seconds) if math.isfinite(seconds) else None
    except (ValueError, OverflowError, OSError, TypeError):
        return None


def local_s(parts: tuple[int, ...]) -> float:
    """Return the Unix seconds of a local year, month, day and time. Of an hour that comes twice, the first counts."""
    return datetime(*parts).timestamp()  # type: ignore[arg-type]


def unfolded(times_s: Array) -> Array:
    """Correct local times in the hour that comes twice at the end of summer time."""
    known = np.flatnonzero(np.abs(times_s - 4e9) < 3.9e9)
    falls_s = -np.diff(times_s[known])
    for row in known[1:][(falls_s > 1) & (falls_s <= 3600)][:1000].tolist():
        if (shift_s := datetime.fromtimestamp(times_s[row]).replace(fold=1).timestamp() - times_s[row]) > 1:
            is_later = times_s[row:] >= times_s[row] + shift_s
            times_s = times_s.copy()
            times_s[row : row + int(np.append(is_later, True).argmax())] += shift_s
    return times_s
