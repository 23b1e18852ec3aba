"""Kinds of line that one print statement wrote, gathered into groups, each with its step and its clock."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from runlog.readers.console import prefixes
from runlog.readers.console.counters import COUNTER_KEYS, EPOCH, EPOCHS, counter_named
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.pairs import MEAN
from runlog.readers.console.plans import COLUMN, Kind, Role
from runlog.readers.console.values import MIB_PER_COUNT
from runlog.records.keys import is_held_out, is_loss
from runlog.records.markers import ABSENT, Array
from runlog.records.series import TIME_KEY

STEP, TOTAL_STEPS = "step", "total_steps"
_PLACES = {STEP, TOTAL_STEPS, EPOCH, EPOCHS, "rank", prefixes.CLOCK_KEY, TIME_KEY}
_CLOSING_KEY = "train_samples_per_second"  # of Hugging Face's summary, whose loss is the whole run's mean
_ALIKE = 0.6
_MOST_GROUPS = 300


@dataclass(eq=False)
class LineGroup:
    kind: Kind  # its commonest
    lines: LineColumns
    split: str | None
    use: str = "passed over"  # what `inspect` says of it
    counter: str | None = field(default=None, init=False)

    @cached_property
    def measures(self) -> list[str]:
        return [key for key in self.lines.own_keys() if key not in _PLACES and not key.endswith(MEAN)]

    @cached_property
    def losses(self) -> list[str]:
        return [key for key in self.measures if is_loss(key)]

    @property
    def is_evaluation(self) -> bool:
        return self.split in ("val", "test") and not any("train" in key.lower() for key in self.losses)

    @property
    def training_losses(self) -> list[str]:
        is_closing = _CLOSING_KEY in self.lines
        return [] if self.is_evaluation or is_closing else [key for key in self.losses if not is_held_out(key)]


def _signature(kind: Kind) -> tuple[object, ...]:
    counters = frozenset(key for key in kind.keys if key in (*COUNTER_KEYS, EPOCH, _CLOSING_KEY))
    return kind.role, kind.dialect, kind.split, kind.label, kind.is_dictionary, kind.role == "bar" or counters


@lru_cache(maxsize=4096)
def _measures_of(keys: tuple[str, ...]) -> set[str]:
    return {key for key in keys if key[0] not in "@#" and key not in _PLACES}


def _are_alike(one: Kind, other: Kind) -> bool:
    ours, theirs = _measures_of(one.keys), _measures_of(other.keys)
    return (
        one.role == "bar"
        or one.dialect is not None
        or len(ours & theirs) >= _ALIKE * max(min(len(ours), len(theirs)), bool(ours | theirs))
    )


def _cell_named(name: str, unit: str, values: Array) -> dict[str, Array]:
    name = "total_loss" if name == "total" else name
    counter = counter_named(name.strip("#s") if name.lower().strip("#s") == EPOCH else name)
    if unit == "/":
        return {EPOCHS if counter == EPOCH else f"{counter or '@' + name}/": values}
    if unit in MIB_PER_COUNT and re.search("(?i)mem", name):
        return {f"{name}(MiB)": values * MIB_PER_COUNT[unit]}
    return {counter or (f"{name}({unit})" if unit in ("ms", "MiB") else name): values}


def _named_by_header(
    kind: Kind, lines: LineColumns, headers: list[tuple[Kind, LineColumns]]
) -> tuple[Kind, LineColumns] | None:
    """Cells that have only a place take their names from the first header of that width above them."""
    places = {key.split()[1] for key in kind.keys if key.startswith(COLUMN)}
    fitting = [each for each in headers if len(each[0].keys) == len(places)]
    if not fitting:
        return (kind, lines) if kind.role == "bar" else None
    header, header_lines = min(fitting, key=lambda each: each[1][POSITION][0])
    named = LineColumns({key: values for key, values in lines.items() if not key.startswith(COLUMN)})
    for key in (key for key in kind.keys if key.startswith(COLUMN)):
        _, place, unit = key.split(" ")
        named |= _cell_named(header.keys[int(place)], unit, lines[key])
    named = named.take(named[POSITION] > header_lines[POSITION][0])
    role: Role = "bar" if kind.role == "bar" else "record"
    return (Kind(role, tuple(named), "train" if role == "bar" else None, kind.label), named) if named.size else None


def _falls(values: Array) -> tuple[int, int]:
    changes = np.diff(values[np.isfinite(values)])
    return int(np.count_nonzero(changes < 0)), int(np.count_nonzero(changes > 0))


def _time_whole_steps(lines: LineColumns) -> None:
    """Where `iter` counts the micro-batches of a step, the time of an iteration is only a part of the step's."""
    keys = [key for key in lines if re.match("(?i)iter.?time", key)] if "#iter" in lines else []
    iterations, steps = (lines.column(key)[[0, -1]] for key in ("#iter", STEP))
    for key in keys if steps[1] > steps[0] and iterations[1] > 1.5 * steps[1] else ():
        lines[key] = lines[key] * round(iterations[1] / steps[1])


def _choose_counter(group: LineGroup) -> None:
    """Of several counters, the step is one that rises, and that starts again least often."""
    lines, ranked = group.lines, []
    for key in (key for key in COUNTER_KEYS if key in lines):
        falls, rises = _falls(lines[key])
        is_size = key == "#batch" and f"{key}/" not in lines and (falls > 0.5 * rises or not rises)
        if not is_size:
            ranked.append((not rises, falls, key))
    if ranked:
        group.counter = key = min(ranked, key=lambda each: each[:2])[2]
        lines[STEP] = lines[key]
        _time_whole_steps(lines)
        lines |= {TOTAL_STEPS: lines[f"{key}/"]} if f"{key}/" in lines else {}


def _read_stamps(lines: LineColumns) -> None:
    if prefixes.TIME_OF_DAY in lines and len(rows := np.flatnonzero(np.isfinite(lines[prefixes.TIME_OF_DAY]))):
        every = rows if len(rows) < lines.size else slice(None)
        dates, times_s = lines[prefixes.DATE][every], lines[prefixes.TIME_OF_DAY][every]
        key, seconds = prefixes.clock_of(
            dates, times_s, lines[prefixes.UTC_OFFSET][every] if prefixes.UTC_OFFSET in lines else None
        )
        lines[key] = np.full(lines.size, ABSENT)
        lines[key][every] = seconds


def groups_of(parts: Mapping[Kind, LineColumns]) -> list[LineGroup]:
    """The largest first."""
    headers = [(kind, lines) for kind, lines in parts.items() if kind.role == "header"]
    named = (
        _named_by_header(kind, lines, headers) if any(key.startswith(COLUMN) for key in kind.keys) else (kind, lines)
        for kind, lines in parts.items()
        if kind.role != "header"
    )
    by_signature: dict[tuple[object, ...], list[tuple[Kind, list[LineColumns]]]] = {}
    for kind, lines in sorted(filter(None, named), key=lambda each: (-each[1].size, each[1][POSITION][0])):
        related = by_signature.setdefault(_signature(kind), [])
        if own := next((members for first, members in related[:_MOST_GROUPS] if _are_alike(first, kind)), None):
            own.append(lines)
        else:
            related.append((kind, [lines]))
    groups = [
        LineGroup(kind, LineColumns.stacked(members), kind.split)
        for related in by_signature.values()
        for kind, members in related
    ]
    groups.sort(key=lambda group: (-group.lines.size, group.lines[POSITION][0]))
    groups = groups[:_MOST_GROUPS] + [each for each in groups[_MOST_GROUPS:] if each.losses]
    for group in groups:
        _choose_counter(group)
        _read_stamps(group.lines)
    return groups


def aligned(source: LineColumns, rows: LineColumns) -> Array:
    """For each of `rows`, the line of `source` that goes with it: the one above, unless `source` always follows."""
    above = source.before(rows[POSITION])
    follows = above[0] < 0 and source[POSITION][-1] > rows[POSITION][-1]
    return above + 1 if follows else above


def _is_a_setting(heading: LineGroup, groups: list[LineGroup]) -> bool:
    """A lone `epoch: 200` above the lines of earlier epochs says how many there will be."""
    return heading.lines.size == 1 and any(
        each.lines[POSITION][0] > heading.lines[POSITION][0] and each.lines[EPOCH][0] < heading.lines[EPOCH][0] - 1
        for each in groups
        if EPOCH in each.lines and each.losses
    )


def with_epochs(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Lines without an epoch take that of the heading above them."""
    headings = [
        each
        for each in groups
        if each.kind.role == "heading" and EPOCH in each.lines and not each.is_evaluation
        if not _is_a_setting(each, groups)
    ]
    if EPOCH in lines or not headings:
        return lines
    heading = max(headings, key=lambda each: (len(set(each.lines[EPOCH].tolist())), EPOCHS in each.lines))
    heading.use, at = "epoch heading", aligned(heading.lines, lines)
    lines = LineColumns(lines)
    for key in (key for key in (EPOCH, EPOCHS) if key in heading.lines):
        values = heading.lines[key]
        lines[key] = np.where(at >= 0, values[at], max(0, values[0] - (key == EPOCH)))
    return lines
