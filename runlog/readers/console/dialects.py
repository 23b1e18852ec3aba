"""Dialects: TOML files that describe lines which the general rules cannot read."""

import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from runlog.model.errors import RunlogError, suggest
from runlog.readers.console import counters
from runlog.readers.console.values import Formula, SampleLine, Value, value_at
from runlog.records.keys import is_held_out, is_loss

VERSION = 1

_SPLITS = {"ignore": "ignore", "evaluation": "val", "step": "train", "fact": "fact"}
_FLAGS = ("pairs", "one_line_an_epoch", "announces_a_recap")
_SETTINGS = {"samples": list, "rename": dict, "units": dict, "words": str} | dict.fromkeys(_FLAGS, bool)
_COUNTERS = {"step": "#global", "total_steps": "#global/"}
_LIST, _ITEM = re.compile(r"\[.*\]"), re.compile(r"[^][, ]+")


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    patterns: Mapping[str, re.Pattern[str]]  # by the split of the lines that they match
    samples: list[dict[str, Any]]
    renames: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    reads_pairs: bool = False  # the rest of the line is read by the general rules
    has_one_line_an_epoch: bool = False  # its values are running means, so only an epoch's last redraw counts
    announces_a_recap: bool = False  # the line below its `fact` repeats an earlier step
    is_built_in: bool = False
    words: str | None = None  # what its lines hold, where the vocabulary would not let them through the prefilter

    def claim(self, sample: SampleLine) -> tuple[str, dict[str, Formula]] | None:
        """The split of the line and the cells that the named groups give, if the line is this dialect's."""
        for split, pattern in self.patterns.items():
            if match := pattern.search(sample.original.rstrip()):
                return split, dict(self._cells(sample, match, split))
        return None

    def _cells(self, sample: SampleLine, match: re.Match[str], split: str) -> Iterator[tuple[str, Formula]]:
        for group, text in match.groupdict().items():
            if text is not None:
                sample.blank(*match.span(group))
            if text and not group.startswith("_") and (value := _value_in(sample, *match.span(group))):
                unit = value.unit if value.unit in ("ms", "MiB") else self.units.get(group)
                key = f"val_{group}" if split == "val" and is_loss(group) and not is_held_out(group) else group
                yield _COUNTERS.get(key, f"{key}({unit})" if unit else key), value.formula


def _value_in(sample: SampleLine, start: int, end: int) -> Value | None:
    """Read a group's value. A list in square brackets holds the terms of a sum."""
    if not _LIST.fullmatch(sample.original, start, end):
        return value_at(sample, start, end)
    terms = [value_at(sample, *each.span()) for each in _ITEM.finditer(sample.original, start, end)]
    formulas = [each.formula for each in terms if each]
    return Value(start, end, sum(formulas, Formula())) if 0 < len(formulas) == len(terms) else None


def _pattern(text: Any, where: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, TypeError, RecursionError, OverflowError) as error:
        raise RunlogError(f"{where} is not a regular expression: {error}. Write it in single quotes.") from None


def _dialect(name: str, table: Any, path: str, is_built_in: bool) -> Dialect:
    where = f"{path}: [{name}]"
    if not isinstance(table, dict):
        raise RunlogError(f"{path}: {name} stands outside any dialect. Put a name such as [mine] above it.")
    for key, value in table.items():
        if key not in _SPLITS and key not in _SETTINGS:
            raise RunlogError(f"{where} has no setting {key}. {suggest(key, [*_SPLITS, *_SETTINGS])}")
        if not isinstance(value, wanted := _SETTINGS.get(key, str)):
            raise RunlogError(f"{where}: {key} should be a {'table' if wanted is dict else wanted.__name__}.")
    patterns = {split: _pattern(table[key], f"{where}: {key}") for key, split in _SPLITS.items() if key in table}
    samples = table.get("samples", [])
    if not patterns:
        raise RunlogError(f"{where} describes no line. Add step = '...', with a named group for each value.")
    if not samples or not all(
        isinstance(each, dict) and isinstance(each.get("line"), str) and isinstance(each.get("cells"), dict)
        for each in samples
    ):
        raise RunlogError(
            f'{where} needs a sample line to test it: samples = [{{line = "...", cells = {{step = 7}}}}].'
        )
    renames, units = (
        {str(key): str(each) for key, each in table.get(name, {}).items()} for name in ("rename", "units")
    )
    reads_pairs, has_one_line, announces_a_recap = (table.get(each, False) for each in _FLAGS)
    words = table.get("words") if is_built_in else None
    return Dialect(
        name, patterns, samples, renames, units, reads_pairs, has_one_line, announces_a_recap, is_built_in, words
    )


def parse(text: str, path: str, is_built_in: bool = False) -> list[Dialect]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RunlogError(f"{path}: this is not valid TOML: {error}.") from None
    if (version := document.pop("version", VERSION)) != VERSION:
        raise RunlogError(f"{path}: this dialect file has version {version}, and this runlog reads {VERSION}.")
    if not document:
        raise RunlogError(f"{path}: it holds no dialect. `runlog inspect LOG` prints one to start from.")
    return [_dialect(name, table, path, is_built_in) for name, table in document.items()]


def check(dialect: Dialect, path: str, read: Callable[[str], dict[str, float] | None]) -> None:
    """`read` gives the cells of a line, or None where the dialect does not match it."""
    for sample in dialect.samples:
        where = f"{path}: [{dialect.name}]: the sample {sample['line']!r}"
        if (cells := read(sample["line"])) is None:
            raise RunlogError(f"{where} is matched by none of the dialect's patterns.")
        cells |= {key.partition("(")[0]: value for key, value in cells.items()}
        if counter := next((key for key in counters.COUNTER_KEYS if key in cells), None):
            cells |= {"step": cells[counter], "total_steps": cells.get(f"{counter}/", math.nan)}
        for key, wanted in sample["cells"].items():
            got = cells.get(key, cells.get(f"val_{key}"))
            if got is None:
                raise RunlogError(f"{where} gives no number for {key}. It needs a group (?P<{key}>...) around one.")
            is_number = isinstance(wanted, int | float)
            if not (
                is_number and (math.isclose(got, wanted, rel_tol=1e-6) or (math.isnan(got) and math.isnan(wanted)))
            ):
                raise RunlogError(f"{where} gives {key} = {got:g}, not {wanted!r}.")
