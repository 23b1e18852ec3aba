"""Quick tests that keep chatter from the planner, which takes half a millisecond for each new shape.

They are made from the vocabulary, so a new word needs no change here.
"""

import re

from runlog.records.vocabulary import term

_VALUE = r"(?:0|\b(?:nan|inf|none|null)\b)"
_WORD_START = "(?:^|[^a-z])"


def _in_a_layout(*names: str) -> str:
    """Spell these terms for a whole line whose digits are all 0. In the vocabulary, `^` and `$` bound a key."""
    pattern = re.sub("[1-9]", "0", "|".join(term(name).pattern for name in names))
    return "(?:" + re.sub(r"(?<!\[)\^|\$", r"\\b", pattern) + ")"


_LOSS, _COUNTER = _in_a_layout("loss").replace(r"ce\b", r"\bce\b"), _in_a_layout("counter")

_SHORT_WORD = _in_a_layout("counter", "training_label", "score", "split")

# A line that matches none of these is not looked at. Both Python and Polars run them, ignoring case.
MAY_MATTER = (
    rf"(?:{_LOSS}|{_in_a_layout('measure', 'memory_peak')})[^0]*{_VALUE}",
    rf"{_WORD_START}{_SHORT_WORD}(?:0|[^a-z0][^0]{{0,20}}{_VALUE})",
    rf"0[ -]?(?:{_COUNTER}|{_in_a_layout('tokens')})\b|^0+ {_in_a_layout('split')} ",  # a number before its word
    r"/s\b|/sec|s/it|0%|0 ?/ ?0+\]|^[^a-z0]*0+ ?/ ?0",  # a bar, or a counter without a word
    rf"^[^a-z]*{_COUNTER}\b|^[^0]*\b{_COUNTER}\b[^0]*{_LOSS}",  # a table's header
    rf"(?:{_WORD_START}{_in_a_layout('score')}[^a-z].*){{2}}",
    rf"^[^a-z0]*{_in_a_layout('split')}[^a-z0]+{_in_a_layout('split')}[^0]*$",
    r"^[^a-z0]*(?:all +)?0(?:[^a-z]|0 ?[a-z]{1,3}\b|0e|n/?an?)*$",  # a table's row
    rf"(?:^|[^a-z /]|[^a-z] |info |debug ){_in_a_layout('evaluation_heading')}(?:[^a-z]|$)",
)

# These two see a shape's key, in which each number is a zero byte.
_SURELY_MATTERS = re.compile(
    (
        rf"(?i){_LOSS}[^\0]{{0,20}}(?:\0|\b(?:nan|inf)\b)|it/s|s/it|/step|{_in_a_layout('memory_peak')}"
        rf"|^\W*{_in_a_layout('epoch_counter')}\W*\0|\b{_COUNTER}\W*\0.*\W{_in_a_layout('measure')}\S* ?[:=]"
    ).encode()
)
_WORD = re.compile(rb"(?:^| )[A-Za-z][a-z]+(?=[ ,.]|$)")
_WORDS_OF_A_HEADING, _WORDS_A_NUMBER = 7, 3
_MOST_SHAPES = 10_000  # a log with more is full of sample text


def is_worth_planning(key: bytes, shapes_planned: int) -> bool:
    is_prose = len(_WORD.findall(key)) > _WORDS_OF_A_HEADING + _WORDS_A_NUMBER * key.count(b"\0")
    return not (is_prose or shapes_planned > _MOST_SHAPES) or _SURELY_MATTERS.search(key) is not None
