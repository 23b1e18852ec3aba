"""Keys that several numbers follow, of which the first is not the result."""

import re
from itertools import takewhile

from runlog.readers.console.values import NUMBER, WRAPPER, Formula, SampleLine, Value, values_in
from runlog.records.keys import is_a_result, is_loss, says
from runlog.records.vocabulary import term

_LIST_OPENING = re.compile(rf"\[ *(?:{WRAPPER}\()?$")
_FIVE_OR_MORE = re.compile(r"(?:[^\[\]:]*?\d\.\d[^\[\]:, ]*[, ]){4}[^\[\]:]*\d")
_REST_OF_A_LIST = re.compile(rf"(?:(?:{WRAPPER}\()?(?>{NUMBER}|nan)\.?\)?(?:[, ]+|(?=\])))+\]")
_ITS_OWN_NAME = re.compile(r" [a-zA-Z]+ *(?:$|[,;|])")
_A_COUNT = re.compile(rf"^\W*\d+\W|(?<![a-z]){term('counter').pattern}[^\w\[]*\[?\d+(?![\d.])", re.IGNORECASE)
_BEFORE_AN_OUTCOME = re.compile(rf"(?: ?(?:-+>|\u2192) ?| to |(?: ?\+ ?{NUMBER})+ ?= ?)(?=-?\d+\.|nan)")


def _opens_a_list(line: str, start: int) -> bool:
    return _LIST_OPENING.search(line, max(0, start - 20), start) is not None


def opens_a_curve(key: str, line: str, start: int) -> bool:
    """Tell the first loss of a printed history. On a counted line, a loss may instead lead the list of its parts."""
    if not (is_loss(key) and _opens_a_list(line, start) and _FIVE_OR_MORE.match(line, start)):
        return False
    return not _A_COUNT.search(line)


def _mean_of_the_classes(sample: SampleLine, first: Value) -> Formula | None:
    """Average a list such as `dice [0.9, 0.7]`. A class that was not measured has NaN, and is left out."""
    if not (rest := _REST_OF_A_LIST.match(sample.original, first.start)):
        return None
    items = takewhile(lambda each: each.start < len(rest[0]), values_in(sample.rest_from(first.start)))
    measured = [each.formula for each in items if each.formula.terms]
    return sum(measured, Formula()) * (1 / len(measured)) if measured else None


def _outcome(sample: SampleLine, first: Value) -> Formula | None:
    """Read the last number of `0.5 -> 0.4` or of `0.3 + 0.1 = 0.4`. One with another unit or name is something else."""
    between = _BEFORE_AN_OUTCOME.match(sample.text, first.end)
    last = between and next(values_in(sample.rest_from(between.end())), None)
    if not (between and last) or last.start or last.unit != first.unit:
        return None
    return None if _ITS_OWN_NAME.match(sample.text, between.end() + last.end) else last.formula


def result_of(key: str, sample: SampleLine, first: Value) -> Formula | None:
    """Give a loss's or a score's value where that is not the first number after its key."""
    if not is_a_result(key):
        return None
    if says(key, "score_of_each_class") and not is_loss(key) and _opens_a_list(sample.original, first.start):
        return _mean_of_the_classes(sample, first)
    return _outcome(sample, first)
