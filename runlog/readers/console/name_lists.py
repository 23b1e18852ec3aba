"""Lines that list their keys first and the values after them, as in `epoch, loss, acc: 3, 0.5, 0.9`."""

import re

from runlog.readers.console.values import NUMBER, SampleLine, Value, value_at
from runlog.records.keys import is_loss, says
from runlog.records.vocabulary import term

_NAME = r"[^\W\d][\w@-]*(?: (?!and\b)[^\W\d][\w@-]*){0,3}"
_VALUE = re.compile(rf"{NUMBER}(?![\w:]|\.\d)|\b(?:nan|inf)\b", re.IGNORECASE)
_LISTS = re.compile(
    rf"(?<![\w@.-])(?P<names>{_NAME}(?:(?:, ?| and ){_NAME})+)\)? ?[:=] *[\[(]?"
    rf"(?P<values>(?:{_VALUE.pattern})(?:(?:, ?| +)(?:{_VALUE.pattern}))+)[\])]?\s*$",
    re.IGNORECASE,
)
_A_FIGURE = re.compile(rf"\d\.\d|\b(?:nan|inf)\b|{term('loss').pattern}\W*\d", re.IGNORECASE)
_LONGEST_LINE = 400


def _is_a_result(name: str) -> bool:
    return is_loss(name) or says(name, "score")


def _is_a_quantity(name: str) -> bool:
    """Tell a key from a word such as `finished`, which may stand before a comma too."""
    return _is_a_result(name) or term("counter").is_in(name) or term("measure").is_in(name)


def peel(sample: SampleLine) -> list[tuple[str, Value]]:
    """Pair the names with their values if there are as many of each and no other figure, and blank them out."""
    found = _LISTS.search(sample.text) if len(sample.text) < _LONGEST_LINE else None
    if found is None or _A_FIGURE.search(sample.text, 0, found.start("values")):
        return []
    names = re.split(", ?| and ", found["names"])
    values = [value_at(sample, *each.span()) for each in _VALUE.finditer(sample.text, *found.span("values"))]
    if len(names) != len(values) or not all(map(_is_a_quantity, names)) or not any(map(_is_a_result, names)):
        return []
    split = term("split").regex.match(names[0])
    sample.blank(found.start() + (split.end() if split and " " in names[0] else 0), found.end())
    return [(name, value) for name, value in zip(names, values) if value]
