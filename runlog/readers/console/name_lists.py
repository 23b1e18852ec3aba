"""Lines that list their keys first and the values after them, as in `epoch, loss, acc: 3, 0.5, 0.9`."""

import re

from runlog.readers.console.values import NUMBER, SampleLine, Value, value_at
from runlog.records.keys import is_a_result, is_a_split
from runlog.records.vocabulary import term

_NAME = r"[^\W\d][\w@-]*(?: (?!and\b)[^\W\d][\w@-]*){0,3}"
_VALUE = re.compile(rf"{NUMBER}(?![\w:]|\.\d)|\b(?:nan|inf)\b", re.IGNORECASE)
_LISTS = re.compile(
    rf"(?<![\w@.-])(?P<names>{_NAME}(?:(?:(?:, ?| and ){_NAME})+|(?:/{_NAME}){{2,}}))\)? ?[:=] *[\[(]?"
    rf"(?P<values>(?:{_VALUE.pattern})(?:(?:, ?| +|/)(?:{_VALUE.pattern}))+)[\])]?\s*$",
    re.IGNORECASE,
)
_OTHER_FIGURE = re.compile(rf"\d\.\d|\b(?:nan|inf)\b|{term('loss').pattern}\W*\d", re.IGNORECASE)
_BEFORE_ITS_SPLITS = re.compile(r"(\w+) ?\($")  # as in `loss (train, val): 0.3, 0.4`
_LONGEST_LINE = 400


def _are_keys(names: list[str], values: list[str]) -> bool:
    """Tell keys from prose such as `finished, loss: 1.5, 27`. An unknown word before the first result must count."""
    for name, value in zip(names, values):
        if is_a_result(name):
            return True
        is_part_of_f1 = name.rpartition(" ")[2].lower() in ("p", "r")
        if not (is_part_of_f1 or value.isdigit() or term("counter").is_in(name) or term("measure").is_in(name)):
            return False
    return False


def peel(sample: SampleLine) -> list[tuple[str, Value]]:
    """Pair the names with their values if there are as many of each and no other figure, and blank them out."""
    found = _LISTS.search(sample.text) if len(sample.text) < _LONGEST_LINE else None
    if found is None or _OTHER_FIGURE.search(sample.text, 0, found.start("values")):
        return []
    names = re.split(", ?| and |/", found["names"])
    quantity = _BEFORE_ITS_SPLITS.search(sample.text, 0, found.start())
    if quantity and all(map(is_a_split, names)):
        names = [f"{name} {quantity[1]}" for name in names]
    written = list(_VALUE.finditer(sample.text, *found.span("values")))
    if "/" in found["names"] and any(map(is_a_split, names)):  # as in `acc train/val/test`
        return []
    if len(names) != len(written) or not _are_keys(names, [each[0] for each in written]):
        return []
    values = [value_at(sample, *each.span()) for each in written]
    split = term("split").regex.match(names[0])
    sample.blank(found.start() + (split.end() if split and " " in names[0] else 0), found.end())
    return [(name, value) for name, value in zip(names, values) if value]
