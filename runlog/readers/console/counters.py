"""The counters on a line: its epoch, and whatever may be its step. The whole log later says which of them is."""

import re

from runlog.readers.console.values import Formula, SampleLine

EPOCH, EPOCHS = "epoch", "total_epochs"
# In order of preference. Each is stored as `#word`, and its total as `#word/`.
STEP_WORDS = {
    "global": r"global[ _]?(?:steps?|iter\w*)|num_updates|acc_iter|n_updates|opt(?:im(?:izer)?)?[ _]step|gstep"
    r"|total_timesteps|current_steps|(?<=completed )step",
    "step": r"(?:train(?:ing)?[ _/]?)?steps?",
    "iter": r"(?:train(?:ing)?[ _/]?)?(?:iter(?:ation)?s?(?:_num|[ _](?:index|idx))?|itr|it)|updates?",
    "batch": r"(?:mini-?)?batch(?:es|[ _](?:id|idx|index|num|no))?",
}
BARE = "bare"  # a counter without a word, as in `[10/500]`
COUNTER_KEYS = tuple(f"#{word}" for word in (*STEP_WORDS, BARE))

_COUNT = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,20}|\d(?:\.\d+)?e\+\d+)"
_ENDS = r"(?![\d.]*\.\d|\w|:\d\d|-\d| ?(?:m?s|%|sec)\b(?![:=/]))"
_OF = rf"(?:\s*(?:/|of|\|(?=\s?\d+\]))\s*(?P<total>{_COUNT}){_ENDS})?"
_LINK = r"(?:\(\w+\))?[\s:=#\uff1a]*[\[(]?\s*"
_STEPS = {
    word: re.compile(
        rf"(?<![\w/.-])(?<!per )(?<!max )(?<!total )(?<!best )"
        rf"(?:{pattern}){_LINK}(?P<count>{_COUNT})"
        rf"{_ENDS}{_OF}\]?",
        re.IGNORECASE,
    )
    for word, pattern in STEP_WORDS.items()
}
_EPOCH = re.compile(
    r"(?<![\w/-])(?<!best )(?<!per )"
    r"(?:(?:train(?:ing)?[ _]?|cur(?:rent)?_)?(?:epoch|ep|epo|e(?=\d+\W))|(?<=^\W)epochs)"
    rf"{_LINK}(?P<count>\d{{1,9}}(?:\.\d+)?)(?![\w]|\.\d|:\d\d)"
    r"(?:\]?\s*(?:/|of)\s*\[?(?P<total>\d{1,9})(?!\w|\.\d))?\]?",
    re.IGNORECASE,
)
_PERCENT = r"(?:\s*\(\s*[\d.]+%\))?"
_FRACTION = rf"(?P<count>{_COUNT})\s*/\s*(?P<total>{_COUNT})(?![\w/]|\.\d){_PERCENT}"
# `Train: 3 [10/500]`, `[3/9][10/500]` and `[3, 200]` give an epoch without the word.
_BARE_EPOCH = re.compile(
    rf"(?<![\w./])\[?\s*(?P<count>\d{{1,6}})(?:/(?P<total>\d{{1,6}}))?\]?{_PERCENT}(?=\s*\[\s*\d+\s*/\s*\d+)"
    r"|(?<=\[)\s*(?P<first>\d{1,6})(?=,\s+\d+\])"
)
_BARE = (
    re.compile(rf"\[\s*{_FRACTION}\s*\]|(?<![\w/.]){_FRACTION.replace('P<', 'P<other_')} batches"),
    re.compile(rf"^(?:[\W_]|train(?:ing)?|val\w*|eval\w*|test\w*|progress)*(?<![\w/.]){_FRACTION}", re.IGNORECASE),
    re.compile(r"^[\W_]*(?:\[|\|,)\s*(?P<count>\d{1,12})\]"),
)


def _take(sample: SampleLine, match: re.Match[str], key: str, total_key: str) -> dict[str, Formula]:
    cells = {}
    for group, text in match.groupdict().items():
        if text:
            cells[total_key if group.endswith("total") else key] = sample.number(*match.span(group))
    # A word such as `Train` or `(val)` stays, since it says what kind of line this is.
    kept = re.search(r"(?i)train(?:ing)?|val\w*|eval\w*|test\w*", match[0])
    for start, end in ((0, kept.start()), (kept.end(), len(match[0]))) if kept else ((0, len(match[0])),):
        sample.blank(match.start() + start, match.start() + end)
    return cells


def peel(sample: SampleLine) -> dict[str, Formula]:
    """The counters, which are blanked out."""
    cells: dict[str, Formula] = {}
    if epoch := _EPOCH.search(sample.text) or _BARE_EPOCH.search(sample.text, 0, 200):
        cells |= _take(sample, epoch, EPOCH, EPOCHS)
    for word, pattern in _STEPS.items():
        if match := pattern.search(sample.text):
            cells |= _take(sample, match, f"#{word}", f"#{word}/")
    if bare := next(filter(None, (pattern.search(sample.text) for pattern in _BARE)), None):
        cells |= _take(sample, bare, f"#{BARE}", f"#{BARE}/")
    return cells


def counter_named(key: str) -> str | None:
    """The counter that a printed dictionary's key stands for."""
    name = key.split("/max_")[0].rpartition("/")[2].lower().removeprefix("_")
    if name == EPOCH:
        return EPOCH
    return next((f"#{word}" for word, pattern in STEP_WORDS.items() if re.fullmatch(pattern, name)), None)
