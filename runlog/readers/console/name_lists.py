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
_LONGEST_LINE = 400


def peel(sample: SampleLine) -> list[tuple[str, Value]]:
    """Pair the names with their values if there are as many of each and no other figure, and blank them out."""
    found = _LISTS.search(sample.text) if len(sample.text) < _LONGEST_LINE else None
    if found is None or re.search(r"\d\.\d", sample.text[: found.start()]):
        return []
    names = re.split(", ?| and ", found["names"])
    values = [value_at(sample, *each.span()) for each in _VALUE.finditer(sample.text, *found.span("values"))]
    if len(names) != len(values) or not any(is_loss(name) or says(name, "score") for name in names):
        return []
    split = term("split").regex.match(names[0])
    sample.blank(found.start() + (split.end() if split and " " in names[0] else 0), found.end())
    return [(name, value) for name, value in zip(names, values) if value]
