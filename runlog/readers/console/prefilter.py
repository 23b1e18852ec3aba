"""Quick tests that keep chatter from the planner, which takes half a millisecond for each new shape.

They are made from the vocabulary, so a new word needs no change here.
"""

import re
import string

from runlog.records.vocabulary import Term, term

_VALUE = r"(?:0|\b(?:nan|inf|none|null)\b)"
_WORD_START = "(?:^|[^a-z])"


def _in_a_layout(*terms: str | Term) -> str:
    """Spell these terms for a whole line whose digits are all 0. In the vocabulary, `^` and `$` bound a key."""
    pattern = re.sub("[1-9]", "0", "|".join((term(each) if isinstance(each, str) else each).pattern for each in terms))
    return "(?:" + re.sub(r"(?<!\[)\^|\$", r"\\b", pattern) + ")"


_LOSS, _COUNTER = _in_a_layout("loss").replace(r"ce\b", r"\bce\b"), _in_a_layout("counter")

# In a layout, `f1` is also a part of most hashes and `rank 1` is any rank, so a score with a digit must show more.
_NUMBERED = [word for word in term("score").words if re.search(r"\d", word)]
_SCORE = _in_a_layout(Term([word for word in term("score").words if word not in _NUMBERED]))
_NUMBERED_SCORE = "(?:^|[^a-z0])" + _in_a_layout(Term(_NUMBERED))
_ANY_SCORE = f"(?:(?:^|[^a-z0]){_SCORE}[^a-z]|0{_SCORE}[^a-z0]|{_NUMBERED_SCORE}[^a-z0])"  # and not `0acc0`
_SHORT_WORD = _in_a_layout("counter", "training_label", "split")
_OTHER_WORD = _in_a_layout("tokens", "evaluation_heading", "resume_notice")
_MEASURE = _in_a_layout("measure", "memory_peak")
_PREFIX_END = (
    r"0:00:00(?:[.,0]*z?| [a-z ]*0000)|info|debug|:0+(?: -|\]|:\w+\])|py:0+|pid=0[^)]*\)|(?:rank ?|default)0+|<std...>"
    r"|[-_]0+  +\|"
)
# Where a message may begin: at the line's start, or after the end of a launcher's or a logger's prefix.
MESSAGE_START = rf"(?:^|^ *0+: |(?:{_PREFIX_END})[^a-z0]{{0,6}}(?:_?_?[a-z][a-z_.]*(?::| -) {{0,3}})?)"
_BAR = rf"/s\b|/sec|s/it|0%|0 ?/ ?0+\]|{MESSAGE_START}[^a-z0]*0+ ?/ ?0"  # or a counter without a word
_BEFORE_A_REMARK = r"(?:/0+)?[ |]+[^a-z]*0\.0+%?[ |]+-?0"
_TABLE_ROW = rf"{MESSAGE_START}[^a-z0]*(?:all +)?0(?:(?:[^a-z]|0 ?[a-z]{{1,3}}\b|0e|n/?an?)*$|0*{_BEFORE_A_REMARK})"

# A line that matches none of these is not looked at. Both Python and Polars run them, ignoring case.
MAY_MATTER = (
    rf"(?:{_LOSS}|{_MEASURE})[^0]*{_VALUE}",
    rf"{_WORD_START}(?:{_SHORT_WORD}|{_SCORE})[^a-z0][^0]{{0,20}}{_VALUE}",
    rf"{_WORD_START}{_SHORT_WORD}0|(?:^|[^a-z0]){_SCORE}0",
    rf"{_NUMBERED_SCORE}(?:[^a-z0]+{_VALUE}|[^a-z0][^0]{{0,20}}(?:0+\.0|nan))",
    rf"0[ -]?(?:{_COUNTER}|{_in_a_layout('tokens')})(?:[^a-z0_]|$)",  # a number before its word
    rf"{MESSAGE_START}0+ {_in_a_layout('split')} ",
    _BAR,
    rf"{MESSAGE_START}[^a-z]*{_COUNTER}\b|(?:\b{_COUNTER}\b|\be +#  )[^0]*{_LOSS}",  # a table's header
    rf"{_ANY_SCORE}.*{_ANY_SCORE}",
    rf"{MESSAGE_START}[^a-z0]*(?:[a-z]+[^a-z0]{{2,}})?{_in_a_layout('split')}[^a-z0]+{_in_a_layout('split')}[^0]*$",
    rf"{MESSAGE_START}[^a-z0]*{_in_a_layout('split_key')}[^a-z0]{{2}}[^0]*(?:{_LOSS}|{_SCORE})",
    _TABLE_ROW,
    rf"(?:^|[^a-z /]|[^a-z] |info |debug |0z ){_in_a_layout('evaluation_heading', 'resume_notice')}(?:[^a-z]|$)",
)

# Whatever those match, this does too. Their union outgrows the automaton that Polars keeps, and is then a hundred times
# slower on prose, while this one only looks for words.
HOLDS_A_WORD = (
    rf"{_LOSS}|{_MEASURE}|{_WORD_START}(?:{_SHORT_WORD}|{_SCORE}|{_OTHER_WORD})(?:[^a-z]|$)"
    rf"|{_NUMBERED_SCORE}[^a-z0]|{_BAR}|{_TABLE_ROW}"
)

# A log with more wordings of free text is full of samples. A further one is read only if it states a figure.
MOST_WORDINGS = 1000
_AFTER_A_COLON = rf'[^".]*"?[:=|][^a-z0]*{_VALUE}'  # within one sentence or key
_NEXT_DECIMAL = r"[^a-z0]*(?:(?:is|was|of) )?(?:0+\.0|nan|inf\b)"
STATES_A_FIGURE = (
    rf"(?i:(?:{_LOSS}|{_WORD_START}{_in_a_layout('score')}0*)(?:{_AFTER_A_COLON}|{_NEXT_DECIMAL}))",
    rf"(?i:it/s|s/it|/step|{_in_a_layout('memory_peak')}|^[^a-z0]*{_COUNTER}[^a-z0]*0)",
    rf"(?i:\b{_COUNTER}[^a-z0]*0.*(?:{_LOSS}|{_in_a_layout('measure')})[^ ]* ?[:=])",
)
_FREE_TEXT = re.compile(
    rb" [a-z]++,? [a-z]++,? [a-z]++[ ,.?!]|0[a-zA-Z]++0++[a-zA-Z]++0++[a-zA-Z]|/[\w.=-]++/[\w.=-]++/"
)
_NO_WORDING = bytes(set(range(128)) - set(string.ascii_letters.encode()))

# These two see a shape's key, in which each number is a zero byte.
_SURELY_MATTERS = re.compile(
    rf"(?i){_LOSS}[^\0]{{0,20}}(?:\0|\b(?:nan|inf)\b)|it/s|s/it|/step|{_in_a_layout('memory_peak')}"
    rf"|^\W*{_in_a_layout('epoch_counter')}\W*\0|\b{_COUNTER}\W*\0.*\W{_in_a_layout('measure')}\S* ?[:=]"
)
_WORD = re.compile(rb"(?:^| )[A-Za-z][a-z]+(?=[ ,]|\.(?![a-z])|$)")
_BETWEEN_COLUMNS = re.compile(rb" *\| *| {3,}")
_WORDS_OF_A_HEADING, _WORDS_A_NUMBER = 7, 3
_MOST_SHAPES = 10_000  # a log with more is full of sample text


def wording_of(layout: bytes) -> bytes | None:
    """Return the letters of a line that holds a sentence, a hash or a path, and None for any other."""
    return layout.translate(None, _NO_WORDING) if _FREE_TEXT.search(layout) else None


def is_worth_planning(key: bytes, shapes_planned: int) -> bool:
    cell_count = key.count(b"\0") + len(_BETWEEN_COLUMNS.findall(key.strip()))
    is_prose = len(_WORD.findall(key)) > _WORDS_OF_A_HEADING + _WORDS_A_NUMBER * cell_count
    return not (is_prose or shapes_planned > _MOST_SHAPES) or bool(_SURELY_MATTERS.search(key.decode(errors="replace")))
