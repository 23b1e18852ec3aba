"""The key of each value on a line: `key value`, `key: value`, `key=value`, or a printed dictionary."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from runlog.readers.console import counters, name_lists, several_values
from runlog.readers.console.values import (
    MIB_PER_COUNT,
    NO_VALUE,
    NUMBER,
    WRAPPER,
    Formula,
    SampleLine,
    Value,
    value_at,
    values_in,
)
from runlog.records.keys import (
    is_a_result,
    is_a_split,
    is_held_out,
    is_loss,
    loss_kind,
    normalise,
    says,
    score_named,
    split_of,
    without_idle_words,
)
from runlog.records.vocabulary import term

MEAN = "(mean)"  # ends the key of a meter's running mean
STEP_TIME_KEY = "step_time(ms)"
OUT_OF = "@out of "  # before the key of a score that is printed as a count, as in `Accuracy: 91/100`
OVERALL = "@overall"  # marks a line that sums up those of the classes
SECOND_COLUMN = "@second column"  # a value that only a header of splits can name
DECIMAL_COMMA = "@decimal comma"  # marks a line whose loss was not read for that

# What ends before a key: a separator, or another key's value that is no number.
_BEFORE_KEY = re.compile(
    r".*(?:[|,;\]>*{\t\uff0c\u2022]|\(\[\(|\s-+\s|--|(?:[!)]|(?<![Vv]al)(?<![Vv]alid)\.)\s|\s\((?=\w{4})(?![^()]*\)$)|:\s*(?:N/A|None|True|False|\S*[\d/]\S*)\s+"
    r"|=(?!val|eval|test)\S+\s+|[:=]\s*(?=\w)|\s{3}(?=\w))",
    re.DOTALL,
)
_AFTER_KEY = re.compile(
    r"(?:[\s:=\[('\"~\u2248\uff1a]|[-=]+>|\s-+\s|(?<=['\"]),|(?<=\w),$"
    rf"|\b(?:is|was|of|tensor|array)\b|\b{WRAPPER}(?=\())+$"
)
_SPLIT = re.compile(rf"(?<![\w/.-]){term('split').pattern}(?![\w/]|\.\w|-(?!log)\w)", re.IGNORECASE)
_OPENING_SPLIT = re.compile(rf"\W*(?P<split>{term('split').pattern})(?![\w/])", re.IGNORECASE)
# `val_set_a   loss=0.3`. On a line with a counter, such a word may name the experiment.
_NAMES_ITS_DATA = re.compile(rf"\W*(?P<split>{term('held_out').pattern})_\w+(?:\s{{3,}}|\t)[a-z]", re.IGNORECASE)
# `Test 2, epoch 7` numbers an experiment, and `Eval in 90 steps, step 10` tells of one to come.
_OPENS_A_STEP = re.compile(
    rf"\W*(?:{term('may_name_a_job').pattern}(?:[- ]{term('training_label').pattern})?|\w+ in)\W*\d"
    rf".*{term('counter').pattern}[ :=\[]*\d",
    re.IGNORECASE,
)
_SPLITS_LOSS = re.compile(rf"(?<![a-z])(?<!best[ _]){term('split').pattern}[ _/]{term('loss').pattern}", re.IGNORECASE)
_ITEM = re.compile(r"""(?P<quote>['"])(?P<key>[^'"]{1,100})(?P=quote): *|(?P<open>\{)|(?P<close>\})""")
_ITEM_VALUE = re.compile(rf"""\[?(?:{WRAPPER}\(\[?)?(?:'(?P<a>[^']*)'|"(?P<b>[^"]*)"|(?P<c>[-+\w.]+))""")
_ALTERNATIVES = re.compile(r"[^\W_]+(?:/[^\W_]+)+")
_LOSS_GROUP = re.compile(r"(\w*loss\w*)[ :=]*\{[^{}]*$", re.IGNORECASE)  # as in `loss {total 1.5, box 0.5}`
# A loss in the thousands has its decimals after a point. Without one, a comma may as well be a decimal comma.
_HAS_A_COMMA = re.compile(r"-?\d+,\d+(?![\d,]*\.\d|\d)")
_IN_PROSE = re.compile(
    r" (?:of|the|on|for|over|per|last) \d+ [a-z]| (?:after|across|past|previous) \d+ [a-z]$| of +(?:\d+ ?:|\(\d+,)"
)
_SUMS_UP = re.compile(rf"\W*(?:(?:macro|micro|weighted)[ -])?{term('all_classes').pattern} ?[:|]", re.IGNORECASE)
_TWO_COLUMNS = re.compile(r"\W*([A-Za-z][\w@-]*(?: \w+)?):?[ |\t]{2,}([\w.%-]+)[ |\t]{2,}([\w.%-]+)\W*")
_AN_INDEX = re.compile(r"(?<=[a-z] )\d+ ?(?:is|was|[:=]) *-?\d+(?:\.\d| ?%)")  # as in `accuracy on task 2 is 0.9`
_NUMBER = re.compile(NUMBER)
_LONGEST_PREPOSITION = 10  # with its spaces
_LOSS_AND_A_COMMA = re.compile(rf"(?<![\w/])(?P<name>(?:\w+_)?{term('loss').pattern}(?:_\w+)?):?, ?$", re.IGNORECASE)
_AFTER_A_PAIR = re.compile(r"\s*(?:$|[,;|] *[A-Za-z]|\w+ ?[:=])")


@dataclass
class Pairs:
    cells: dict[str, Formula] = field(default_factory=dict)
    split: str | None = None  # `train`, `val` or `test`, where the line says so before its first loss


def split_named(label: str) -> str | None:
    """Find the last split that a text names. A logger's name or a path does not name one."""
    words = _SPLIT.findall(label)
    return split_of(words[-1]) if words else None


def _split_after(name: str, text: str, value: Value) -> str | None:
    """Find the split in a result such as `loss 0.31 (valid)`, unless it may belong to a key that follows."""
    remark = text[value.start : value.end].partition("(")[2].removesuffix(")")
    is_its_own = is_a_result(name) and text[value.end :].lstrip()[:1] in ("", "|", ",", ";")
    return split_of(remark) if is_its_own and is_a_split(remark) else None


def _label_and_key(text: str) -> tuple[str, str]:
    """The text before a value: whatever precedes its key, and the key."""
    key = _AFTER_KEY.sub("", text[-100:])
    start = boundary.end() if (boundary := _BEFORE_KEY.match(key)) else 0
    words = re.sub(r"^[\W_]+", "", key[start:]).split()[-6:]
    return text[:-100] + key[:start], " ".join(words).replace(" (", "(")


def keyed(key: str, value: Value) -> tuple[str, Formula]:
    """A value's unit moves into its key, as `(ms)` or `(MiB)`. A rate is its own key."""
    if value.unit == "ms/step":
        return f"{key}(ms)" if says(key, "other_than_a_step") else STEP_TIME_KEY, value.formula
    if value.unit == "ms/epoch":
        return "epoch_time(ms)", value.formula
    if "/" in value.unit or value.unit.lower().endswith("ps"):
        return value.unit, value.formula
    if value.unit in MIB_PER_COUNT and (says(key, "memory") or says(key, "host_memory")):
        return f"{key}(MiB)", value.formula * MIB_PER_COUNT[value.unit]
    if value.unit == "ms" and without_idle_words(normalise(key)) in ("", "t"):  # as in `done in 5s`
        return "time(ms)", value.formula
    if value.unit in ("ms", "MiB"):
        return f"{key}({value.unit})", value.formula
    return f"{key}%" if value.unit == "%" else key, value.formula


def _shared_unit(text: str) -> str:
    """Megatron and DeepSpeed give a unit once, as in `time (ms) | forward: 12 | backward: 25`."""
    unit = re.search(r"\b(?:time|memory) \((ms|MB|GB)\) *\|", text)
    return f"({unit[1]})" if unit else ""


def _group_at(text: str, position: int) -> str:
    group = _LOSS_GROUP.search(text, 0, position) if "{" in text else None
    return f"{group[1]}/" if group else ""


def _is_in_prose(text: str, value: Value) -> bool:
    """Tell whether a number says what was measured, as in `accuracy of 100 images` or `accuracy of 3: 57%`."""
    return _IN_PROSE.search(text, max(0, value.start - _LONGEST_PREPOSITION), value.end + 2) is not None


def _is_an_empty_setting(key: str, value: Value) -> bool:
    """Tell `resume: None` from a loss or a gradient norm that has turned null."""
    return value.formula is NO_VALUE and not is_loss(key) and not says(key, "optimizer_state")


def _under_split(key: str, split: str | None, cells: dict[str, Formula], is_mixed: bool = False) -> str:
    """Give the label `Val:` to a loss after it, and to a score if the line repeats it or has other splits too."""
    if split_of(key):
        return key
    is_a_repeated_score = key in cells and score_named(key)
    if is_a_repeated_score and split in (None, "train"):
        split = next(filter(None, map(split_of, reversed(cells))), None)
    if split not in ("val", "test"):
        return key
    if is_loss(key):
        return f"{split}_loss" if loss_kind(key) == "plain" else f"{split}/{key}"
    return f"{split}/{key}" if is_a_repeated_score or (is_mixed and score_named(key)) else key


def _as_f1(key: str, cells: dict[str, Formula]) -> str:
    """Name the last of `p: 0.8, r: 0.7, f: 0.75`."""
    return f"{key}-score" if key.lower() == "f" and {"p", "r"} <= set(map(str.lower, cells)) else key


def _alternatives(key: str) -> tuple[str, str] | None:
    """Spell out the first two keys that `train/val loss`, `Val Loss/Acc` or `loss(box/cls)` stands for."""
    if (found := _ALTERNATIVES.search(key)) is None:
        return None
    words = found[0].split("/")[:2]
    are_parts = is_loss(key[: found.start()]) and key[found.start() - 1] == "("
    if not (all(map(is_a_split, words)) or is_a_result(words[0]) or are_parts):
        return None
    first, second = (key[: found.start()] + word + key[found.end() :] for word in words)
    return first, second


def _cells_of(key: str, value: Value, formula: Formula) -> dict[str, Formula]:
    """Give a pair's cells: also a meter's mean, and the second value of `train/val loss: 0.5/0.6`."""
    if value.whole and (both := _alternatives(key)):
        return {both[0]: formula, both[1]: value.whole}
    if value.whole and score_named(key):
        if _ALTERNATIVES.search(key.removeprefix("val/").removeprefix("test/")) and formula.last_digit < 1:
            return {}  # one of several, as in `F1 (p/r/f): 0.8/0.7/0.75`
        return {key: formula, OUT_OF + key: value.whole}
    return {key: formula, key + MEAN: value.mean} if value.mean else {key: formula}


def _quantity_in(label: str) -> str:
    """Find what the bare splits after a label measure, as in `Loss [train: 0.5, val: 0.6]`."""
    words = re.findall(r"\w+", label)
    return str(words[-1]) if words and is_a_result(words[-1]) else ""


def _past_its_count(start: str, count: str, rest: str) -> str:
    """Join the parts of a name such as `loss per 100 steps`, `time for 1 epoch` or `time per 100 steps`."""
    if not says(start, "time"):
        return f"{start} {term('counter').regex.sub('', rest)}".strip()
    if count == "1":
        return f"{start} {rest}"
    is_of_one = says(start, "mean") or says(start, "step") or "per" in rest.split()
    return "interval runtime" if says(rest, "step") and not is_of_one else rest


def _opening_split(sample: SampleLine) -> str | None:
    """Find a split that opens a line and is taken for a number's name, as in `Validation took 5s, loss 0.3`.

    It names the whole line, unless that number is a result, or another split or a split's own loss follows.
    """
    if (data := _NAMES_ITS_DATA.match(sample.text)) and not term("counter").is_in(sample.original):
        return split_of(data["split"])
    opening = _OPENING_SPLIT.match(sample.text)
    if opening is None or len(set(map(split_of, counters.ANY_SPLIT.findall(sample.text)))) > 1:
        return None
    first = next(values_in(sample), None)
    if first is None or is_a_result(sample.text[: first.start]):
        return None
    if _OPENS_A_STEP.match(sample.original, opening.start("split")) or _SPLITS_LOSS.search(sample.text, first.end):
        return None
    is_a_count = sample.text[first.start : first.end].isdigit()
    return split_of(opening["split"]) if is_a_count or first.unit == "ms" else None


def _loss_before_a_comma(label: str, text: str, value: Value) -> re.Match[str] | None:
    """Find the key in `loss_train, 0.17`. A count, a time or a sentence after the comma is no value of it."""
    is_a_value = not value.unit and value.formula.last_digit < 1 and _AFTER_A_PAIR.match(text, value.end)
    key = _LOSS_AND_A_COMMA.search(label) if is_a_value else None
    names_the_value_before = key and not label[: key.start()].strip() and ":" not in key[0]
    return None if names_the_value_before else key


def _named_values(sample: SampleLine) -> Iterator[tuple[str, str, Value]]:
    """Yield each value with its label and its name. A name goes on past a number in prose."""
    position = 0
    earlier_label = unfinished = count = name_before = ""
    for value in values_in(sample):
        (label, name), position = _label_and_key(sample.text[position : value.start]), value.end
        is_no_time = value.unit == "ms/step" and (says(name, "loss") or says(name, "score"))
        if is_no_time and (number := _NUMBER.match(sample.text, value.start)):
            # In `loss 2.5 ms/step 500`, the unit is the next number's key.
            value, position = Value(*number.span(), sample.number(*number.span())), number.end()
        if not name and (key := _loss_before_a_comma(label, sample.text, value)):
            label, name = label[: key.start()], key["name"]
        if unfinished and not label.strip():
            name = _past_its_count(unfinished, count, name)
        if is_a_result(name) and _AN_INDEX.match(sample.text, value.start):
            earlier_label, unfinished, count = f"{earlier_label} {label}", name, ""
            continue
        if _is_in_prose(sample.text, value):
            has_a_quantity = is_a_result(name) or says(name, "time")
            unfinished = name if has_a_quantity and sample.text[value.end + 1 : value.end + 2].isalpha() else ""
            earlier_label, count = f"{earlier_label} {label}", sample.text[value.start : value.end]
            continue
        if value.unit == "MiB" and term("true_peak").regex.fullmatch(name):  # as in `mem 4 GB (peak 12 GB)`
            name = f"{name} {name_before}".strip()
        yield f"{earlier_label} {label}", name, value
        earlier_label, unfinished, name_before = "", "", name


def in_text(sample: SampleLine) -> Pairs:
    """Read the pairs of a line of text."""
    pairs, split, unit = Pairs(), _opening_split(sample), _shared_unit(sample.text)
    quantity, has_both = "", {"val", "test"} <= set(map(split_of, _SPLIT.findall(sample.text)))
    is_beside_training = False
    for label, name, value in _named_values(sample):
        split = _split_after(name, sample.text, value) or split_named(label) or split
        quantity = (_quantity_in(label) or quantity) if is_a_split(name) and value.unit != "ms" else ""
        name = f"{name} {quantity}" if quantity else name
        key, formula = keyed(_group_at(sample.text, value.start) + name, value)
        if several_values.opens_a_curve(key, sample.original, value.start):
            continue
        formula = several_values.result_of(key, sample, value) or formula
        if is_loss(key) and _HAS_A_COMMA.match(sample.text, value.start):
            pairs.cells[DECIMAL_COMMA] = Formula()
            continue
        if not key and not value.unit and sample.text[value.start : value.end].isdigit():
            pairs.cells.setdefault(counters.NAMELESS, formula)
        if not key[:1].isalpha() or _is_an_empty_setting(key, value):
            continue
        has_a_loss = any(map(is_loss, pairs.cells))
        if is_loss(key) and not has_a_loss:
            pairs.split = split
        # As in `valid (3 sec): loss 0.3` and `Val Acc 91 Loss 0.3`, after training's loss.
        if has_a_loss and is_held_out(key) and (key[:1].isupper() or (is_a_split(name) and value.unit == "ms")):
            split = split_of(key)
        is_of_training = (has_a_loss and pairs.split in (None, "train")) or "train" in map(split_of, pairs.cells)
        is_beside_training |= is_of_training and bool(split_named(label))
        key = _under_split(_as_f1(key, pairs.cells), split, pairs.cells, has_both or is_beside_training)
        key += "" if value.unit else unit
        if key not in pairs.cells:
            pairs.cells |= _cells_of(key, value, formula)
    return _with_its_labels(pairs, sample)


def _with_its_labels(pairs: Pairs, sample: SampleLine) -> Pairs:
    """Add what the words that open a line say of all its pairs."""
    if _SUMS_UP.match(sample.text):
        pairs.cells[OVERALL] = Formula(constant=1)
    splits = set(map(split_of, pairs.cells))
    is_of_both = "train" in splits and not splits.isdisjoint(("val", "test"))  # as in `train: 0.5 val: 0.6`
    if not any(map(is_loss, pairs.cells)) and not is_of_both:
        pairs.split = split_named(sample.text[:200])
    return pairs


def in_table_row(sample: SampleLine) -> Pairs | None:
    """One pair between bars, as Stable Baselines and rl-games print them."""
    row = re.fullmatch(r"\s*(?:\|\s*)?([A-Za-z][\w/ ]*?)\s*\|\s*(\S+?)[\s|]*", sample.original)
    value = row and value_at(sample, *row.span(2))
    return Pairs({counters.counter_named(row[1]) or row[1]: value.formula}) if row and value else None


def in_two_columns(sample: SampleLine) -> Pairs | None:
    """Read a row such as `Accuracy   0.96   0.82`."""
    row = _TWO_COLUMNS.fullmatch(sample.text)
    if not row or not is_a_result(row[1]) or split_of(row[1]):
        return None
    first, second = (value_at(sample, *row.span(group)) for group in (2, 3))
    return Pairs({keyed(row[1], first)[0]: first.formula, SECOND_COLUMN: second.formula}) if first and second else None


def _split_of_a_later_one(label: str, pairs: Pairs) -> str:
    """Find the split of a line's second dictionary, as in `train {'loss': 0.3} val {'loss': 0.4}`."""
    return (split_named(label) or "") if pairs.cells else ""


def in_dictionary(sample: SampleLine, start: int) -> Pairs:
    """Python's or JSON's. Nested keys are joined with `/`."""
    pairs, path, key = Pairs(), list[str](), ""
    position = closed = start
    while item := _ITEM.search(sample.original, position):
        position = item.end()
        if item["open"]:
            path.append(key if path else _split_of_a_later_one(sample.original[closed : item.start()], pairs))
        elif item["close"]:
            path, closed = path[:-1], position
        elif found := _ITEM_VALUE.match(sample.original, position):
            key, position, group = "/".join([*filter(None, path), item["key"]]), found.end(), found.lastgroup or ""
            if says(item["key"], "split_key") and not found[group][:1].isdigit():
                pairs.split = split_named(found[group].replace("_", " ")) or pairs.split
            elif several_values.opens_a_curve(key, sample.original, found.start(group)):
                continue
            elif (value := value_at(sample, *found.span(group))) and not _is_an_empty_setting(key, value):
                _add_item(pairs, key, value)
        else:
            key = item["key"]
    return pairs


def in_lists(sample: SampleLine) -> Pairs | None:
    """Read names that are listed before their values. A split before the first is that of them all."""
    if not (listed := name_lists.peel(sample)):
        return None
    splits = {split_of(name) for name, _ in listed} - {None}
    pairs = Pairs(split=split_named(sample.text) if len(splits) < 2 else None)
    for name, value in listed:
        last_word = name.rpartition(" ")[2]
        key = last_word if counters.counter_named(last_word) else _under_split(name, pairs.split, pairs.cells)
        _add_item(pairs, key, value)
    return pairs


def _add_item(pairs: Pairs, key: str, value: Value) -> None:
    if counter := None if value.unit else counters.counter_named(key):
        if counter not in pairs.cells:
            pairs.cells[counter] = value.formula
            pairs.cells |= (
                {counters.EPOCHS if counter == counters.EPOCH else f"{counter}/": value.whole} if value.whole else {}
            )
    else:
        pairs.cells.setdefault(*keyed(key, value))
