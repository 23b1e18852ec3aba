"""Units, and numbers as a person reads them."""

import math

from runlog.model.secrets import hide

MIB, GIB = 2**20, 2**30
_LONGEST_SECRET = 8192  # an RSA key of 8,192 bits takes about 6,400 characters

MS_PER = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "min": 6e4, "h": 3.6e6}
# Trainers write MB and GB for powers of 1024.
BYTES_PER = {"bytes": 1.0} | {
    prefix + suffix: 1024.0**power for power, prefix in enumerate("kmgt", 1) for suffix in ("b", "ib")
}
BYTES_PER["decimal_gb"] = 1e9  # Composer is the exception
PERCENT_PER = {"pct": 1.0, "fraction": 100.0}

_SPELLINGS = {
    "us": "µs usec micros microseconds",
    "ms": "msec msecs millis millisecond milliseconds \u6beb\u79d2",
    "s": "sec secs second seconds \u79d2",
    "min": "m mins minute minutes \u5206\u949f \u5206",
    "h": "hr hrs hour hours \u5c0f\u65f6",
    "bytes": "b byte",
    "pct": "% percent percentage",
}
_UNITS = {unit: unit for unit in MS_PER | BYTES_PER | PERCENT_PER} | {
    spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()
}

# The longest first, as a pattern needs them.
TIME_SPELLINGS = sorted((each for each, unit in _UNITS.items() if unit in MS_PER), key=len, reverse=True)


def unit_named(text: str) -> str | None:
    """Return the unit that `text` spells, such as `s` for `Seconds`."""
    return _UNITS.get(text.lower())


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    is_whole = min(1000, 10**digits - 0.5) <= abs(value) < 1e12
    return f"{value:,.0f}" if is_whole else f"{value:.{digits}g}"


def quantity(value: float) -> str:
    """Write a count, shortened from a million up."""
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if size <= abs(value) < 1e15:
            return f"{value / size:.4g}{suffix}"
    return number(value)


def duration(ms: float) -> str:
    if not 1 <= ms < 1e15:
        return f"{number(ms, 3)} ms"
    if ms < 1000:
        return f"{ms:.1f} ms"
    if ms < 120_000:
        return f"{ms / 1000:.{2 if ms < 10_000 else 1}f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d {hours % 24}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def size(count_bytes: float) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if 0.9995 * 1024**power <= abs(count_bytes) < 1e21:
            return f"{count_bytes / 1024**power:.1f} {unit}"
    return f"{number(count_bytes)} B"


def energy(joules: float) -> str:
    if joules >= 3.6e6:
        return f"{number(joules / 3.6e6, 3)} kWh"
    return f"{number(joules / 1000, 3)} kJ" if joules >= 1000 else f"{number(joules, 3)} J"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def excerpt(text: str, length: int = 60) -> str:
    """Cut a text short for quoting. Secrets are hidden first, since half of one is no longer recognised."""
    text = hide(text[: length + _LONGEST_SECRET])
    return text if len(text) <= length else text[: length - 3] + "..."
