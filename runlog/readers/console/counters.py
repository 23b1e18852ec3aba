"""The counters on a line: its epoch, and whatever may be its step. The whole log later says which of them is."""

import re

from runlog.readers.console.values import Formula, SampleLine
from runlog.records.vocabulary import term

EPOCH, EPOCHS = "epoch", "total_epochs"
STEP, TOTAL_STEPS = "step", "total_steps"
LABEL = "@label "  # before a word such as `fold`, whose number names a training
# The vocabulary's term for each counter, in order of preference. A counter's total is stored under its key and a slash.
_COUNTERS = {
    "#global": "global_counter",
    "#step": "step_counter",
    "#iter": "iteration_counter",
    "#batch": "batch_counter",
}
BARE = "#bare"  # a counter without a word, as in `[10/500]`
LEADING = "#leading"  # a number that opens a line, which may as well be a rank
NAMED_COUNTERS = tuple(_COUNTERS)
COUNTER_KEYS = (*NAMED_COUNTERS, BARE, LEADING)
# Numbers that are counters only if they move like one: a fraction anywhere in the line, and a number without a name.
FRACTION, NAMELESS = "@fraction", "@nameless"

_COUNT = r"(?:\d{1,3}(?:[,_]\d{3})+(?!\d)|\d{1,20}|\d(?:\.\d+)?e\+\d+)"
_ENDS = r"(?![\d.]*\.\d|(?!loss)\w|:\d\d|-\d| ?(?:m?s|%|sec)\b(?![:=/]))"
_OF = rf"(?:\s*(?:/|(?:out )?of|\|(?=\s?\d+\]))\s*(?P<total>{_COUNT}){_ENDS})?"
_LINK = r"(?:\(\w+\)|(?<=no|ep)\.)?(?: ?(?:[-=]>|--(?= )))?[\s:=#\uff1a]*(?:['\"], ?['\"]?|,(?=\d))?[\[(]?\s*"
_FROM = r"(?:\d{1,12}(?:-| to ))?"  # where the line is of a range of steps
_STEPS = {
    key: re.compile(
        rf"(?<![a-z\d_/.])(?<![a-z]-){term(name).pattern}{_LINK}{_FROM}"
        rf"(?P<count>{_COUNT}){_ENDS}{_OF}(?:\]|\)(?=:))?",
        re.IGNORECASE,
    )
    for key, name in _COUNTERS.items()
}
_EPOCH_WORD = term("epoch_counter").pattern
_EPOCH = re.compile(
    rf"(?<![a-z\d_/-])(?:{_EPOCH_WORD}|e(?=[1-9]\d*\W|0\d?\d?\W)|(?:^|(?<=\|)|(?<=\| ))epoch_"
    r"|(?<=^\W)epochs|^epochs(?=\W*\d+ ?/))"
    rf"(?:-(?=\d+(?![\d.-]))|{_LINK})(?P<count>\d{{1,9}}(?:\.\d+)?)(?!(?!loss)[a-z\d_]|\.\d|:\d\d)"
    r"(?:\]?\s*(?:/|(?:out )?of|\|(?=\d+\]))\s*\[?(?P<total>\d{1,9})(?!\w|\.\d))?\]?",
    re.IGNORECASE,
)
# `7 epoch,`, `the 7-th epoch` and `after 7 epochs`. Any other plural is a count of several.
_BEFORE_ITS_WORD = {
    key: re.compile(
        rf"(?:^[\W_]*|(?<=the )|(?<=after )()|\b(?=\d+-?(?:th|st|nd|rd)))(?P<count>\d{{1,9}})"
        rf"(?:-?(?:th|st|nd|rd))?[ -]?(?:training )?{word}(?(1)s?)(?![\w/])",
        re.IGNORECASE,
    )
    for key, word in ((EPOCH, _EPOCH_WORD), ("#step", f"(?:mini-?)?{term('step').pattern}"))
}
# `Epoch and iter 3 200`, `epoch/step: 3/200`, or `Epoch 3-200` before a loss.
_BOTH_NAMED = re.compile(
    rf"(?<![a-z]){_EPOCH_WORD}(?: and |/|, ?){term('step').pattern}[\s:=\[(]+"
    r"(?P<epoch>\d{1,9})[ /,]+(?P<count>\d{1,20})(?![\w.])",
    re.IGNORECASE,
)
_BOTH_JOINED = re.compile(
    rf"(?<![a-z]){_EPOCH_WORD}:? \[?(?P<epoch>\d{{1,9}})[-_:](?P<count>\d{{1,20}})"
    rf"\]?(?=[\s,:|]+(?:\w+ )?{term('loss').pattern})",
    re.IGNORECASE,
)
_INDEX_OF_A_LOSS = re.compile(
    rf"{term('loss').pattern}(?P<place>(?: ?[\[(@]| at | @ )(?P<count>\d{{1,12}})[\])]?)(?= ?[:=] *(?:-?\d|nan))",
    re.IGNORECASE,
)
# `Train 3, loss: 0.5` and `Train loss 300 0.5`, where a count stands as if it were the value of the words before it.
_AFTER_A_SPLIT = re.compile(
    rf"^[\W_]*{term('split').pattern}(?: set)?(?P<place>(?: | ?[-_/@#(\[]|: ?\[?) *(?P<count>\d{{1,9}})[\])]?)"
    rf"(?=[,:| ]+(?:{term('mean').pattern} )?{term('loss').pattern})",
    re.IGNORECASE,
)
_BEFORE_A_LOSS = re.compile(
    rf"(?:{term('split').pattern} {term('loss').pattern}|(?<![a-z]){term('loss').pattern}(?= \d+:))"
    rf" (?P<place>(?P<count>\d{{1,12}})):?(?= +(?:-?\d+\.\d|nan))",
    re.I,
)
_ORDINAL_EPOCH = re.compile(  # in Chinese
    rf"\u7b2c ?(?P<count>\d{{1,9}})(?:/(?P<total>\d{{1,9}}))? ?\u4e2a? ?{_EPOCH_WORD}", re.IGNORECASE
)
_NOT_A_POSITION = re.compile(rf"(?<![a-z]){term('not_a_position').pattern} $", re.IGNORECASE)
_MEASURED_OVER = re.compile(rf"(?<![a-z]){term('measured_over').pattern} $", re.IGNORECASE)
_PERCENT = r"(?:\s*\(\s*[\d.]+%\))?"
_FRACTION = rf"(?P<count>{_COUNT})\s*/\s*(?P<total>{_COUNT})(?![\w/]|\.\d){_PERCENT}"
# `Train: 3 [10/500]`, `[3/9][10/500]` and `[3, 200]` give an epoch without the word.
_BARE_EPOCH = re.compile(
    rf"(?<![\w./])\[?\s*(?P<count>\d{{1,6}})(?:/(?P<total>\d{{1,6}}))?\]?{_PERCENT}(?=,?\s*\[\s*\d+\s*/\s*\d+)"
    r"|(?<=\[)\s*(?P<first>\d{1,6})(?=(?:,| :)\s*\d+(?:/ *\d+)?\])(?!,\d{3}\])"
)
_KEY_OF_A_LIST = re.compile(r"\w+['\"]? ?[:=(] ?\[$")
_A_FIGURE = re.compile(r"\d\.\d|\b(?:nan|inf)\b", re.IGNORECASE)
ANY_SPLIT = re.compile(f"(?<![a-z]){term('split').pattern}(?![a-z])", re.IGNORECASE)
_BARE = (
    re.compile(rf"\[\s*{_FRACTION}\s*\]|(?<![\w/.]){_FRACTION.replace('P<', 'P<other_')} batches"),
    re.compile(rf"^(?:[\W_]|{ANY_SPLIT.pattern}|{term('progress').pattern})*(?<![\w/.]){_FRACTION}", re.IGNORECASE),
    re.compile(rf"(?<=\|\|)[\s,]*{_FRACTION}"),  # right after the epoch, which is blanked out by now
    re.compile(r"^[\W_]*(?:\[|\|,|\| :)\s*(?P<count>\d{1,12})\]"),
)
_COUNTS_NO_STEPS = re.compile(
    rf"(?:{term('filling').pattern}|\b{term('fold_label').pattern}|\b{term('tokens').pattern})\W*$", re.IGNORECASE
)
# A sentence goes on after a fraction such as `2/5 checks with no gain`, which counts no steps.
_SENTENCE = rf"(?! (?:{term('samples').pattern}|{term('counter').pattern})|.*{term('loss').pattern})(?: [a-z]+){{3}}"
_ANY_FRACTION = re.compile(rf"(?<![\w/.]){_FRACTION}(?!{_SENTENCE})")
_LEADING = re.compile(r"[\s|]*(?:[BT#] *)?(?P<count>\d{1,12})(?=[:,)]?\s+(?:[A-Za-z]|[\d.]+%))")
_LABEL = re.compile(
    rf"(?<![\w/.-])(?P<word>{term('training_label').pattern})[-\s:=#_\[(]*(?P<count>\d{{1,10}})(?![\w%:-]\w|\w|\.\d)",
    re.IGNORECASE,
)
# In `loss at epoch 7: 1.5` and `loss epoch 7: 1.5`, the counter stands between a key and its value.
_KEY_BEFORE = re.compile(r"[a-z)] +(?:(?:at|after|of|for|in|on|@) (?:the )?)?$", re.IGNORECASE)
_VALUE_AFTER = re.compile(
    rf"(?: {term('step').pattern} \d+)?\s*(?:[:=]|is\b|was\b)[\s:=]*(?:[-\d]|nan|tensor)", re.IGNORECASE
)


def _take(sample: SampleLine, match: re.Match[str], key: str, total_key: str) -> dict[str, Formula]:
    """Read a counter and its total, and blank them out."""
    cells = {}
    for group, text in match.groupdict().items():
        if text:
            cells[total_key if group.endswith("total") else key] = sample.number(*match.span(group))
    start, end = match.span()
    if (before := _KEY_BEFORE.search(sample.text, 0, start)) and _VALUE_AFTER.match(sample.text, end):
        sample.blank(before.start() + 1, end, " ")
    elif kept := ANY_SPLIT.search(sample.text, start, end):  # a word such as `Train` says what kind of line this is
        sample.blank(start, kept.start())
        sample.blank(kept.end(), end)
    else:
        sample.blank(start, end)
    return cells


def _position(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """Find the first counter that says where the run is, which `best epoch 3` does not."""
    for each in pattern.finditer(text):
        is_a_value = "." in each["count"] and _MEASURED_OVER.search(text, 0, each.start())  # `loss epoch: 0.5`
        if not is_a_value and not _NOT_A_POSITION.search(text, 0, each.start()):
            return each
    return None


def _bare_epoch(text: str) -> re.Match[str] | None:
    """Find an epoch without its word. Two numbers in brackets are one only before a figure, and not after a key."""
    match = _BARE_EPOCH.search(text, 0, 200)
    if match is None or not match["first"]:
        return match
    if key := _KEY_OF_A_LIST.search(text, 0, match.start()):
        return match if ANY_SPLIT.search(key[0]) or term("counter").is_in(key[0]) else None
    is_alone = not re.search(r"[^\W\d]", text[: match.start()])
    return match if is_alone or _A_FIGURE.search(text, match.end()) else None


def _epoch_in(text: str) -> re.Match[str] | None:
    named = _ORDINAL_EPOCH.search(text) or _position(_EPOCH, text) or _BEFORE_ITS_WORD[EPOCH].search(text)
    return named or _bare_epoch(text)


def peel(sample: SampleLine) -> dict[str, Formula]:
    """Read a line's counters, and blank them out."""
    cells: dict[str, Formula] = {}
    if both := _BOTH_NAMED.search(sample.text) or _BOTH_JOINED.search(sample.text):
        cells |= {EPOCH: sample.number(*both.span("epoch")), "#iter": sample.number(*both.span("count"))}
        sample.blank(*both.span())
    elif epoch := _epoch_in(sample.text):
        cells |= _take(sample, epoch, EPOCH, EPOCHS)
    for key, pattern in _STEPS.items():
        if match := _position(pattern, sample.text):
            cells |= _take(sample, match, key, f"{key}/")
    matches = (match for pattern in _BARE for match in pattern.finditer(sample.text))
    if bare := next((each for each in matches if not _COUNTS_NO_STEPS.search(sample.text, 0, each.start())), None):
        cells |= _take(sample, bare, BARE, f"{BARE}/")
    if cells.keys() <= {EPOCH} and (match := _BEFORE_ITS_WORD["#step"].search(sample.text)):
        cells |= _take(sample, match, "#step", "#step/")
    beside_a_loss = (each.search(sample.text) for each in (_AFTER_A_SPLIT, _BEFORE_A_LOSS, _INDEX_OF_A_LOSS))
    if not cells and (match := next(filter(None, beside_a_loss), None)):
        cells[BARE] = sample.number(*match.span("count"))
        sample.blank(*match.span("place"), "|" if match.re is _AFTER_A_SPLIT else " ")
    if not cells and (match := _LEADING.match(sample.text)):
        cells |= _take(sample, match, LEADING, "")
    match = _ANY_FRACTION.search(sample.text) if cells.keys().isdisjoint(_COUNTERS) else None
    if match and not _COUNTS_NO_STEPS.search(sample.text, 0, match.start()):
        cells |= {FRACTION: sample.number(*match.span("count")), f"{FRACTION}/": sample.number(*match.span("total"))}
    return cells


def labels(sample: SampleLine) -> dict[str, Formula]:
    """Read the numbers that may name a training, as in `Fold 2`."""
    found = reversed(list(_LABEL.finditer(sample.text, 0, 300)))
    return {LABEL + each["word"].lower(): sample.number(*each.span("count")) for each in found}


def counter_named(key: str) -> str | None:
    """Find the counter that a printed dictionary's key, or a table's column, stands for."""
    name = key.split("/max_")[0].rpartition("/")[2].lower().removeprefix("_")
    for counter, words in {EPOCH: "epoch_counter", **_COUNTERS}.items():
        if term(words).regex.fullmatch(name):
            return counter
    return None
