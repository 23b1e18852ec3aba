"""Parting the lines of one kind into series, by the digits that `key_digits.py` read from their keys."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from runlog.readers.console.key_digits import DIGITS_OF, NUMBERED
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.plans import Kind
from runlog.records.keys import is_loss
from runlog.records.markers import Array

_MOST_SERIES = 40
_MOST_IN_ONE_REPORT = 8


def _are_series(which: Array, variants: Array, keys: Iterable[str]) -> bool:
    """Tell series that take turns, or the scores of one report, from a count or a fold that is glued to a key."""
    has_a_loss, count = any(map(is_loss, keys)), len(variants)
    if np.count_nonzero(np.diff(which)) >= count:  # a score's number may be a cut-off, and a loss's only an index
        return count <= _MOST_SERIES and not (has_a_loss and variants.max() > _MOST_SERIES)
    return len(which) == count <= _MOST_IN_ONE_REPORT and not has_a_loss


def _renamed(key: str, numbers: Mapping[str, float]) -> str:
    def renumbered(found: re.Match[str]) -> str:
        number = numbers.get(found[0], float(found[2]))
        return found[0] if number == float(found[2]) else f"{found[1]}{number:g}"

    return NUMBERED.sub(renumbered, key)


def _split(kind: Kind, lines: LineColumns) -> Iterator[tuple[Kind, LineColumns]]:
    """Split the lines of a kind by the digits in their keys, where those name different series."""
    if not (marks := [key for key in kind.keys if key.startswith(DIGITS_OF)]):
        yield kind, lines
        return
    keys = tuple(key for key in kind.keys if key not in marks)
    unmarked = LineColumns({key: values for key, values in lines.items() if key not in marks})
    varying = [key for key in marks if np.ptp(lines[key])]
    if not varying:
        yield replace(kind, keys=keys), unmarked
        return
    variants, which = np.unique(np.column_stack([lines[key] for key in varying]), axis=0, return_inverse=True)
    if not _are_series(which, variants, keys):
        yield replace(kind, keys=keys), unmarked
        return
    for index, variant in enumerate(variants):
        numbers = {key.removeprefix(DIGITS_OF): number for key, number in zip(varying, variant)}
        own = LineColumns({_renamed(key, numbers): values for key, values in unmarked.take(which == index).items()})
        yield replace(kind, keys=tuple(_renamed(key, numbers) for key in keys)), own


def told_apart(parts: Mapping[Kind, LineColumns]) -> Iterator[tuple[Kind, LineColumns]]:
    """Give each series a kind of its own. A line with a NaN has another shape, and so may have other digits."""
    families: dict[Kind, list[tuple[Kind, LineColumns]]] = {}
    for kind, lines in sorted(parts.items(), key=lambda each: each[1][POSITION][0]):
        masked = tuple(NUMBERED.sub(r"\g<1>0", key) for key in kind.keys) if kind.role == "record" else kind.keys
        families.setdefault(replace(kind, keys=masked), []).append((kind, lines))
    for (first, lines), *others in families.values():
        members = [lines]
        for kind, own in others:
            names = dict(zip(kind.keys, first.keys))
            members.append(LineColumns({names.get(key, key): values for key, values in own.items()}))
        yield from _split(first, LineColumns.stacked(members))
