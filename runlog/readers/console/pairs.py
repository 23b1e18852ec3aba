"""The key of each value on a line: `key value`, `key: value`, `key=value`, or a printed dictionary."""

import re
from dataclasses import dataclass, field

from runlog.readers.console import counters
from runlog.readers.console.values import MIB_PER_COUNT, Formula, SampleLine, Value, value_at, values_in
from runlog.records.keys import is_held_out, is_loss, loss_kind

MEAN = "(mean)"  # ends the key of a meter's running mean

# What ends before a key: a separator, or another key's value that is no number.
_BEFORE_KEY = re.compile(
    r".*(?:[|,;\]>*{\t\u2502\uff0c\u2022]|\s-+\s|--|[.!)]\s|\s\((?=\w{4})|:\s*(?:N/A|None|True|False|\S*[\d/]\S*)\s+"
    r"|=(?!val|eval|test)\S+\s+|[:=]\s*(?=\w)|\s{3}(?=\w))",
    re.DOTALL,
)
_AFTER_KEY = re.compile(r"(?:[\s:=\[('\"~\u2248\uff1a]|-+>|\s-\s|\b(?:is|was|of|tensor|array|np\.float\d+)\b)+$")
_SPLIT = re.compile(
    r"(?<![\w/.-])(train(?:ing)?|val(?:id\w*)?|eval(?:uat\w*)?|test(?:ing)?|dev|cv)(?![\w/]|[.-]\w)", re.IGNORECASE
)
_ITEM = re.compile(r"""(?P<quote>['"])(?P<key>[^'"]{1,100})(?P=quote): *|(?P<open>\{)|(?P<close>\})""")
_ITEM_VALUE = re.compile(r"""\[?(?:(?:np\.\w+|tensor|array)\()?(?:'(?P<a>[^']*)'|"(?P<b>[^"]*)"|(?P<c>[-+\w.]+))""")
_LOSS_GROUP = re.compile(r"(\w*loss\w*)[ :=]*\{[^{}]*$", re.IGNORECASE)  # as in `loss {total 1.5, box 0.5}`
_DECIMAL_COMMA = re.compile(r"-?\d+,(?!\d{3}(?!\d))\d")
_SPLIT_KEYS = ("split", "mode", "phase", "stage", "type", "event")


@dataclass
class Pairs:
    cells: dict[str, Formula] = field(default_factory=dict)
    split: str | None = None  # `train`, `val` or `test`, where the line says so before its first loss


def split_named(label: str) -> str | None:
    """A logger's name or a path does not name one."""
    words = _SPLIT.findall(label)
    return {"tr": "train", "te": "test"}.get(words[-1][:2].lower(), "val") if words else None


def _label_and_key(text: str) -> tuple[str, str]:
    """The text before a value: whatever precedes its key, and the key."""
    key = _AFTER_KEY.sub("", text[-100:])
    start = boundary.end() if (boundary := _BEFORE_KEY.match(key)) else 0
    words = re.sub(r"^[\W_]+", "", key[start:]).split()[-6:]
    return text[:-100] + key[:start], " ".join(words).replace(" (", "(")


def keyed(key: str, value: Value) -> tuple[str, Formula]:
    """A value's unit moves into its key, as `(ms)` or `(MiB)`. A rate is its own key."""
    if value.unit == "ms/step":
        return "step_time(ms)" if not re.search("(?i)data|load|eval|infer", key) else f"{key}(ms)", value.formula
    if value.unit == "ms/epoch":
        return "epoch_time(ms)", value.formula
    if "/" in value.unit:
        return value.unit, value.formula
    if value.unit in MIB_PER_COUNT and re.search("(?i)mem|ram", key):
        return f"{key}(MiB)", value.formula * MIB_PER_COUNT[value.unit]
    if value.unit in ("ms", "MiB"):
        return f"{key or 'time' * (value.unit == 'ms')}({value.unit})", value.formula
    return key + "%" * (value.unit == "%"), value.formula


def _shared_unit(text: str) -> str:
    """Megatron and DeepSpeed give a unit once, as in `time (ms) | forward: 12 | backward: 25`."""
    unit = re.search(r"\b(?:time|memory) \((ms|MB|GB)\) *\|", text)
    return f"({unit[1]})" if unit else ""


def _group_at(text: str, position: int) -> str:
    group = _LOSS_GROUP.search(text, 0, position) if "{" in text else None
    return f"{group[1]}/" if group else ""


def _is_misread(text: str, key: str, value: Value) -> bool:
    """A count in prose, or the whole part of a loss that has a decimal comma."""
    is_prose = re.fullmatch(r" of \d+ [a-z]", text[max(0, value.start - 4) : value.end + 2])
    return bool(is_prose or (is_loss(key) and _DECIMAL_COMMA.match(text, value.start)))


def in_text(sample: SampleLine) -> Pairs:
    """A loss after `Val:` becomes a validation loss."""
    pairs, split, position, unit = Pairs(), None, 0, _shared_unit(sample.text)
    for value in values_in(sample):
        (label, name), position = _label_and_key(sample.text[position : value.start]), value.end
        split = split_named(label) or split
        key, formula = keyed(_group_at(sample.text, value.start) + name, value)
        if _is_misread(sample.text, key, value):
            continue
        if is_loss(key) and not any(map(is_loss, pairs.cells)):
            pairs.split = split
        if split in ("val", "test") and is_loss(key) and not is_held_out(key) and "train" not in key.lower():
            key = f"{split}_loss" if loss_kind(key) == "plain" else f"{split}/{key}"
        elif is_held_out(key) and key[:1].isupper():  # `Val Acc 91 Loss 0.3`
            split = split_named(key) if any(map(is_loss, pairs.cells)) else split
        if key[:1].isalpha() and (key := key if value.unit else key + unit) not in pairs.cells:
            pairs.cells[key] = formula
            pairs.cells |= {key + MEAN: value.mean} if value.mean else {}
    if not any(map(is_loss, pairs.cells)):
        pairs.split = split_named(sample.text[:200])
    return pairs


def in_table_row(sample: SampleLine) -> Pairs | None:
    """One pair between bars, as Stable Baselines and rl-games print them."""
    row = re.fullmatch(r"\|\s*([A-Za-z][\w/ ]*?)\s*\|\s*(\S+)\s*\|\s*", sample.original)
    value = row and value_at(sample, *row.span(2))
    return Pairs({counters.counter_named(row[1]) or row[1]: value.formula}) if row and value else None


def in_dictionary(sample: SampleLine, start: int) -> Pairs:
    """Python's or JSON's. Nested keys are joined with `/`."""
    pairs, path, key, position = Pairs(), list[str](), "", start
    while item := _ITEM.search(sample.original, position):
        position = item.end()
        if item["open"]:
            path.append(key)
        elif item["close"]:
            path = path[:-1]
        elif found := _ITEM_VALUE.match(sample.original, position):
            key, position, group = "/".join([*filter(None, path), item["key"]]), found.end(), found.lastgroup or ""
            if item["key"].lower() in _SPLIT_KEYS:
                pairs.split = split_named(found[group].replace("_", " ")) or pairs.split
            elif value := value_at(sample, *found.span(group)):
                _add_item(pairs, key, value)
        else:
            key = item["key"]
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
