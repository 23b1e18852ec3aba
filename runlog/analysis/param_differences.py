"""Finds which params differ between runs, and which of those are settings."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache

from runlog.discovery.walking import natural_order
from runlog.records.cells import to_number
from runlog.records.keys import says

Params = Mapping[str, str]


@lru_cache(maxsize=4096)
def canonical(value: str) -> Decimal | str:
    """Give one value for all its spellings, such as 1e-3 and 0.001, or True and true."""
    if (number := to_number(value)) is not None and math.isfinite(number):
        return Decimal(value if value.isascii() and value.isdigit() else repr(number))
    return {"True": "true", "False": "false", "None": "null"}.get(value, value)


def in_order(value: Decimal | str) -> tuple[Decimal, list[tuple[int, str]]]:
    """Make a sort key that puts numbers first."""
    return (value, []) if isinstance(value, Decimal) else (Decimal("Infinity"), natural_order(value))


def values_of(key: str, runs: Iterable[Params]) -> tuple[Decimal | str | None, ...]:
    return tuple(canonical(run[key]) if key in run else None for run in runs)


def _is_label(key: str) -> bool:
    return says(key, "label_param") or says(key, "bare_label_param")


def is_idle(key: str, runs: Sequence[Params]) -> bool:
    """Tell whether a param is unlikely to be varied on purpose: it is housekeeping, or just one of many runs has it."""
    return says(key, "incidental_param") or (len(runs) > 4 and sum(key in run for run in runs) == 1)


def differing(runs: Sequence[Params]) -> list[str]:
    """List the params that differ, with seeds and then idle ones last. Labels, such as a run's id, are left out."""
    counts = Counter(key for run in runs for key in run)
    # A param that some runs lack is a difference among runs of one program, and means nothing among those of several.
    is_one_program = 2 * sum(count == len(runs) for count in counts.values()) >= len(counts)
    found: dict[tuple[str, tuple[Decimal | str | None, ...]], str] = {}
    for key in counts:
        values = values_of(key, runs)
        if len(set(values) if is_one_program else set(values) - {None}) > 1 and not _is_label(key):
            found.setdefault((short_name(key), values), key)  # lr in a folder's name and optim/lr in its config
    return sorted(found.values(), key=lambda key: (is_idle(key, runs), says(key, "seed_param"), -counts[key]))


def settings(runs: Sequence[Params]) -> list[str]:
    """List the params that keep these runs from being repeats of one another."""
    return [key for key in differing(runs) if not says(key, "seed_param") and not is_idle(key, runs)]


def most_telling(params: Params, most: int) -> dict[str, str]:
    """Choose the params that say what a run was. Of a long list, only the well-known ones do."""
    if len(params) <= most:
        return dict(params)
    chosen: dict[tuple[str, Decimal | str], str] = {}
    for key in sorted(params, key=len):
        name, value = short_name(key), canonical(params[key])
        if says(name, "headline_param") and value not in ("", "null", -1):
            chosen.setdefault((name, value), key)
    shown = list(chosen.values())[:most] or [key for key in params if not is_idle(key, [params])][:most]
    return {key: value for key, value in params.items() if key in shown}


def short_name(key: str) -> str:
    return re.split(r"[/.]", key)[-1] or key


def named(wanted: str, keys: Iterable[str]) -> list[str]:
    """Find the keys that `wanted` may mean: `optim/lr` answers to `optim.lr`, and to `lr` if no key is called that."""
    known, tail = list(keys), "/" + wanted.replace(".", "/")
    return [wanted] if wanted in known else [key for key in known if f"/{key.replace('.', '/')}".endswith(tail)]
