"""What a shape of line is, and which of its numbers feeds which key. Dialects are tried first, then general rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from runlog.readers.console import bars, counters, key_digits, pairs, prefixes, tables
from runlog.readers.console.dialects import Dialect
from runlog.readers.console.values import NO_VALUE, TIME_UNIT, Formula, SampleLine
from runlog.records.keys import is_a_split, is_loss, loss_kind, says, split_of
from runlog.records.vocabulary import term

Role = Literal["record", "bar", "heading", "header", "table row", "resume"]

_COMMENT = re.compile(rf"[\s|]*#(?!##|\d|(?:# ?)?(?i:{term('counter').pattern}\W*\d| ?{term('score').pattern}: \d+\.))")
_CODE = re.compile(
    r"^[\s|]*(?://|>>> *\w+(?:[.(]| =| import)|def |if |for [\w, ]+ in )"
    r"""|\b(?:print\w*|log\w*|info|write|echo|assert)\(|\bf["']"""
    r"|\{[a-zA-Z_][\w.]*(?::[^}\s]{0,12})?\}|File \""
    r"|(?:Namespace|Config|Arguments)\(|(?:^|\s)--[a-z]+[-_a-z]*[ =]|\w\.{4,} "
    r"|^ +\(\w+\): (?:\d+ x )?[A-Z]\w+\("  # a layer, as PyTorch prints a model
    r"|^ +\w+ = \(?\d ?[-+*/] ?[a-z(]"  # as a warning quotes it
)
_OF_A_TENSOR = re.compile(r"device='[^']*'|grad_fn=<\w+>|dtype=[\w.]+|shape=\(\)")
_BEFORE_ITS_VALUE = re.compile(r"<tf\.Tensor: (?:id=\d+, )?shape=\(\), dtype=\w+, numpy=")
_ASIDE = re.compile(r"(?<=[a-z]) ?\((?:[a-z]+ )*\d+(?: [a-z]+)*\)(?=[ :=]+-?\d+\.\d)", re.I)  # `mean (last 20) 1.5`
# Drawn right up to a word or a number, as in `---Epoch 3---`. A flag has two dashes too, but no capital.
_RULE = re.compile(r"(?:[-_]{3,}|(?<=\d)--)(?=[A-Za-z])|(?<!\w)[-_]{2}(?=[A-Z])|(?<=\d)[-_]{2,}(?![-\w>.])")
_UNIT_IN_BRACKETS = re.compile(rf"\[({TIME_UNIT}|%|[MG]i?B)\]")
_SPREAD = re.compile(r"(?<=\d)(?:\u00b1|\+/-)\d[\d.]*(?= [A-Za-z][\w/@]*[:= ]+\d)")
_OPENS_A_PPRINT = re.compile(r"^\{(?='[^']+': [^\s,]+,$)")  # which gives each further key a line
_IN_BRACES = re.compile(r"\{(-?\d[\d./e+-]*|nan)\}")
_BEFORE_A_THRESHOLD = re.compile(r"(?<=A[PR]) (?=0?\.\d+: +\d)")  # `AP .5: 0.87`
_HOW_IT_WAS_MEASURED = re.compile(r"(?<=AP)\(0\.\d+,[^()]*\)(?= ?[=:])")  # `mAP(0.50, 11point) = 39.0`
# `loss after 98M tokens: 1.5`, once the counters are taken out.
_HOW_FAR = re.compile(r"(?<=[Ll]oss) (?:after|at|@) \d[\d.,]*[kKMB]?(?: [a-z]+){0,2}(?= ?[:=] *(?:-?\d|nan))")
_BEST_PLACE = re.compile(rf"best[ _]{term('counter').pattern}\W+\d+", re.IGNORECASE)
_PLACE_OF_THE_BEST = re.compile(  # `loss 0.5 (best 0.4 at epoch 3)`
    rf"\d\.\d.*?\bbest[^|,;\d]{{0,30}}\d+\.\d+%? ?"
    rf"(?P<place>(?:@|at|\() ?{term('epoch_counter').pattern}\W{{0,3}}\d+)(?![\d/])",
    re.IGNORECASE,
)
_BEFORE_KEYS = re.compile(r"(?: so far)?: +(?!nan|inf|none)[a-z]", re.IGNORECASE)  # as in `Best: acc=0.9, loss=0.3`
_A_VALUE = re.compile(r"\d|\b(?:nan|inf)\b")
_A_KEY_AND_ITS_VALUE = re.compile(r"[^\W\d_]{2}\W*(?:\d|nan|inf\b)|\d%\||it/s", re.IGNORECASE)  # or a bar
_A_SETTING = re.compile(r"(?i)resume_|\b(?:none|false|null|scratch)\b")
_INTRODUCES_SETTINGS = re.compile(rf"(?<![a-z]){term('settings').pattern}[ :=]*$", re.IGNORECASE)
_OF_LOSSES = re.compile(r"\blosses\b|\bloss\W*$", re.IGNORECASE)
_ONE_PAIR = re.compile(r"[\s|*:>()\[\]-]*[\w/.-]+(?: [\w/.-]+){0,3} *[:=|] *\S+[\s|]*")
_MOST_UNCOUNTED_KEYS = 12
_MOST_PREFIXES = 4
_LONGEST_RECORD_WITH_A_REMARK = 300
_COARSEST_MEASURED_DIGIT = 0.0005  # a setting, such as a loss's weight, has fewer digits


@dataclass(frozen=True)
class Kind:
    """Lines that hold the same keys in the same part. They may still differ in shape."""

    role: Role
    keys: tuple[str, ...]
    split: str | None = None
    label: str = ""  # a bar's words
    dialect: Dialect | None = None
    is_dictionary: bool = False


@dataclass(frozen=True)
class LinePlan:
    kind: Kind
    formulas: tuple[Formula, ...]

    @cached_property
    def numbers(self) -> list[int]:
        """The places of the numbers that it reads."""
        return sorted({at for formula in self.formulas for at, _ in formula.terms})


def _plan(role: Role, cells: dict[str, Formula], split: str | None = None, label: str = "") -> LinePlan:
    if role != "record" or not cells.keys().isdisjoint((*counters.NAMED_COUNTERS, counters.BARE)):
        cells = {key: each for key, each in cells.items() if key != counters.LEADING}
    return LinePlan(Kind(role, tuple(cells), split, label), tuple(cells.values()))


def _bar(sample: SampleLine, bar: re.Match[str], cells: dict[str, Formula]) -> LinePlan | None:
    if names := tables.names_of(sample.text[: bar.start()].rstrip(": ")):  # as a detector's evaluation draws it
        return LinePlan(Kind("header", names), ())
    if (own := bars.cells_of(sample, bar)) is None:
        return None
    if columns := tables.cells_of(sample, bar.start()):
        return _plan("bar", own | columns, label=tables.COLUMN)
    label = " ".join(re.findall(r"[^\W\d_]+", _A_VALUE.split(sample.text[: bar.start()].lower())[0]))
    sample.blank(*bar.span())
    cells |= counters.labels(sample) | counters.peel(sample)
    found = pairs.in_text(sample)
    split = pairs.split_named(re.sub(r"\w*(loss|acc)\w*", "", sample.text[: bar.start()], flags=re.IGNORECASE))
    return _plan("bar", own | cells | found.cells, split, label)


def _named_by_its_label(cells: dict[str, Formula], label: str) -> dict[str, Formula]:
    """Call a dictionary's items losses where its label does, as in `Losses {'ner': 12.5}`."""
    if not _OF_LOSSES.search(label) or not is_loss(label):
        return cells
    return {
        f"{key}_loss" if key.isidentifier() and not _names_another_quantity(key) else key: each
        for key, each in cells.items()
    }


def _names_another_quantity(key: str) -> bool:
    return key == counters.EPOCH or term("measure").is_in(key) or says(key, "score")


def _bring_keys_to_their_values(sample: SampleLine) -> None:
    """Respell what would end a key too soon, or be taken for its value. The line keeps its length."""
    for rule in _RULE.finditer(sample.text):
        sample.blank(*rule.span())
    sample.text = _UNIT_IN_BRACKETS.sub(r"(\1)", sample.text)
    sample.text = _IN_BRACES.sub(r" \1 ", sample.text)
    sample.text = _BEFORE_A_THRESHOLD.sub("@", sample.text)
    for pattern in (_BEFORE_ITS_VALUE, _HOW_IT_WAS_MEASURED, _SPREAD, _OPENS_A_PPRINT):
        for between in pattern.finditer(sample.text):
            sample.blank(*between.span(), " ")


def _record(sample: SampleLine, cells: dict[str, Formula]) -> LinePlan | None:
    _bring_keys_to_their_values(sample)
    dictionary = re.search(r"""\{\s*['"][^'"]+['"]:""", sample.text)
    inside = pairs.in_dictionary(sample, dictionary.start()) if dictionary and "}" in sample.text else None
    if dictionary:
        sample.blank(dictionary.start(), sample.text.rfind("}", dictionary.start()) + 1 or len(sample.text))
    is_a_comment = not cells and _COMMENT.match(sample.text)  # a listing of code has no stamp or rank
    if is_a_comment or _CODE.search(sample.text) or (dictionary and inside is None):
        return None
    is_of_settings = dictionary and _INTRODUCES_SETTINGS.search(sample.text, 0, dictionary.start())
    if is_of_settings and inside and not any(map(is_loss, inside.cells)):
        inside = None
    for remark in _OF_A_TENSOR.finditer(sample.text):
        sample.blank(*remark.span())
    for aside in _ASIDE.finditer(sample.text):
        if not aside[0].strip(" ()").isdigit() and not term("counter").regex.match(aside[0].strip(" (")):
            sample.blank(*aside.span(), " ")
    if best := _PLACE_OF_THE_BEST.search(sample.text, 0, _LONGEST_RECORD_WITH_A_REMARK):
        sample.blank(*best.span("place"))
    row = pairs.in_table_row(sample)
    if not row:
        cells |= counters.labels(sample) | counters.peel(sample)
        sample.text = _HOW_FAR.sub(lambda place: " " * len(place[0]), sample.text)
    found = row or pairs.in_two_columns(sample) or pairs.in_lists(sample) or pairs.in_text(sample)
    if inside and dictionary and not any(map(is_loss, found.cells | inside.cells)):
        inside.cells = _named_by_its_label(inside.cells, sample.text[: dictionary.start()])
    cells |= found.cells | (inside.cells if inside else {})
    split = (inside and inside.split) or found.split
    plan = _judged(sample, cells, split, bool(inside))
    return plan and replace(plan, kind=replace(plan.kind, is_dictionary=bool(inside)))


def _is_about_a_model(text: str, is_counted: bool) -> bool:
    """Tell a line such as `Saved the best model, loss 0.3`, which repeats a figure that another line has."""
    if is_counted:  # as in `Epoch 7, best epoch 3, loss 0.3`
        text = _BEST_PLACE.sub("", text)
    loss, decimal = term("loss").regex.search(text), re.search(r"\d\.\d", text)
    first_figure = loss or decimal
    end = first_figure.start() if first_figure else len(text)
    about = term("about_a_model").regex.search(text, 0, end)
    if about is None:
        return False
    labels_the_line = not is_counted and says(about[0], "not_a_score") and bool(_BEFORE_KEYS.match(text, about.end()))
    return labels_the_line or not re.search(r"\d\.\d", text[about.end() : end])


def _split_of(losses: list[str]) -> str | None:
    splits = set(map(split_of, losses))
    if not splits <= {"val", "test"}:
        return None
    return "val" if "val" in splits else "test"


def _has_measures(keys: list[str], is_counted: bool) -> bool:
    """Tell whether a line without a loss is worth keeping. Many keys without a counter are a configuration."""
    if (is_counted and keys) or any(map(term("memory_peak").is_in, keys)):
        return True
    return len(keys) <= _MOST_UNCOUNTED_KEYS and any(
        term("measure").is_in(key) or says(key, "score") or says(key, "lesser_score") for key in keys
    )


def _is_measured(loss: Formula) -> bool:
    """Tell a value that no one would set: one with many digits, NaN or infinity."""
    return loss.last_digit < _COARSEST_MEASURED_DIGIT or not (loss.terms or loss is NO_VALUE)


def _judged(sample: SampleLine, cells: dict[str, Formula], split: str | None, is_dictionary: bool) -> LinePlan | None:
    """Make a line a record, a heading or nothing, by the keys that it has."""
    if term("resume_notice").is_in(sample.text) and not _A_SETTING.search(sample.text):
        return _plan("resume", {})
    if _is_about_a_model(sample.text, not cells.keys().isdisjoint((counters.EPOCH, *counters.NAMED_COUNTERS))):
        return None
    own = [key for key in cells if key[0] not in "@#" and key not in ("rank", counters.EPOCH, counters.EPOCHS)]
    is_counted = any(key in (*counters.COUNTER_KEYS, counters.EPOCH) and key != counters.LEADING for key in cells)
    losses = list(filter(is_loss, own))
    is_a_report = is_counted or is_dictionary or len(own) > 2 or len(losses) > 1 or _ONE_PAIR.fullmatch(sample.text)
    is_measured = any(_is_measured(cells[key]) for key in losses)
    if losses and (is_a_report or is_measured or "plain" in map(loss_kind, losses)):
        return _plan("record", cells | key_digits.cells_of(sample, own), split or _split_of(losses))
    leads_a_loss = counters.LEADING in cells and any(says(key, "implied_loss") for key in own)
    opens_with_a_split = any(is_a_split(key) and _is_measured(cells[key]) for key in own[:1])
    if _has_measures(own, is_counted or leads_a_loss or opens_with_a_split) or pairs.DECIMAL_COMMA in cells:
        return _plan("record", cells | key_digits.cells_of(sample, own), split)
    if term("evaluation_heading").is_in(sample.text) and not term("about_a_model").is_in(sample.text):
        is_a_test = pairs.split_named(sample.text) == "test"
        return _plan("heading", cells if is_counted else {}, "test" if is_a_test else "val")
    if is_counted or any(key.startswith(counters.LABEL) for key in cells):
        return _plan("heading", {key: each for key, each in cells.items() if key not in own}, split)
    return None


def _general(sample: SampleLine, cells: dict[str, Formula]) -> LinePlan | None:
    """Plan a message by the general rules. `cells` are those of its prefixes."""
    sample.plain_columns()
    cut_bar = re.search(r":(?: +\d+)? *$", sample.text)  # a narrow terminal leaves no more of one
    if columns := tables.cells_of(sample, cut_bar.start() if cut_bar else len(sample.text)):
        return _plan("table row", cells | columns)
    if row := tables.row_of_a_split(sample):
        return _plan("table row", cells | row[1], row[0])
    columns = tables.cells_before_a_remark(sample)
    as_a_row = _plan("table row", cells | columns) if columns else None
    if as_a_row and not _A_KEY_AND_ITS_VALUE.search(sample.text):
        return as_a_row
    if not re.search(r"[^\W\d_]{2}|[%/\u4e00-\u9fff]|[Ff]1", sample.text):
        return None
    if names := tables.names_of(sample.text):
        return LinePlan(Kind("header", names), ())
    cells = cells | prefixes.peel(sample)
    if bar := bars.find(sample):
        return _bar(sample, bar, cells)
    return _record(sample, cells) or as_a_row


def _by_a_dialect(
    sample: SampleLine, dialect: Dialect, split: str, cells: dict[str, Formula], of_prefixes: dict[str, Formula]
) -> LinePlan:
    cells = of_prefixes | prefixes.peel(sample) | cells
    if dialect.reads_pairs:
        cells = counters.peel(sample) | pairs.in_text(sample).cells | cells
    plan = _plan("record", {dialect.renames.get(key, key): each for key, each in cells.items()}, split)
    return replace(plan, kind=replace(plan.kind, dialect=dialect))


def plan_of(sample: SampleLine, dialects: Sequence[Dialect]) -> LinePlan | None:
    """Plan a line, or give None if it says nothing about training.

    The prefixes of loggers and launchers come off one at a time, and what is left is read as a line of its own.
    """
    of_prefixes: dict[str, Formula] = {}
    for count in range(_MOST_PREFIXES):
        for dialect in dialects:
            if claim := dialect.claim(sample):
                return None if claim[0] == "ignore" else _by_a_dialect(sample, dialect, *claim, of_prefixes)
        cells, start = prefixes.first_prefix(sample, follows_another=count > 0)
        if not start:
            break
        sample, of_prefixes = sample.rest_from(start), of_prefixes | cells
    return _general(sample, of_prefixes)
