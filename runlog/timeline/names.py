"""The fields that a key's name could stand for: by an exact name, or else by its words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from runlog.model.units import BYTES_PER, MS_PER, unit_named
from runlog.records.keys import RENAMED_GROUP, is_held_out, loss_kind, normalise, says, without_idle_words
from runlog.records.vocabulary import FIELD_WORDS, QUIRK_KEYS, term, word_starts
from runlog.timeline.fields import FIELDS, Field
from runlog.timeline.origin import PER_SECOND

# What only a key's values can settle.
LIKELY_A_CLOCK, LIKELY_A_DURATION, SOME_TOKENS = "likely_a_clock", "likely_a_duration", "some_tokens"
ONLY_BY_QUIRK = "only_by_quirk"  # it fills a field only beside another key of its trainer
_COULD_BE = {
    ONLY_BY_QUIRK: (),
    LIKELY_A_CLOCK: ("elapsed_s", "timestamp", "wall_ms"),
    LIKELY_A_DURATION: ("elapsed_s", "timestamp", "wall_ms"),
    SOME_TOKENS: ("tokens_seen", "step_tokens"),
}
BY_WORDS = 50  # the preference of a key that has none of the exact names
# The doubt of a loss: it is the loss by its words, a part with a name, one that goes with another, or not called one.
PLAIN_LOSS, NAMED_LOSS, AUXILIARY_LOSS, IMPLIED_LOSS = 1, 2, 3, 4


@dataclass(frozen=True)
class Candidate:
    """A key that may fill a field. A lower `doubt` is better, and then a lower `preference`."""

    field: str
    key: str
    unit: str | None
    doubt: int
    preference: int
    why: str = "by its name"
    parts: tuple[str, ...] = ()
    is_a_quirk: bool = False  # its trainer is known, and so is its unit


@dataclass(frozen=True)
class _Form:
    """One way to read a key: whole or without its groups, and with or without a unit at its end."""

    name: str
    unit: str | None
    doubt: int


@cache
def _exact_names() -> dict[str, list[tuple[Field, int, str | None]]]:
    """Index the fields by their keys, each with its preference and the unit that the key implies."""
    index: dict[str, list[tuple[Field, int, str | None]]] = {}
    for field in FIELDS.values():
        keys = list(FIELD_WORDS[field.name].keys) if field.name in FIELD_WORDS else []
        if field.name not in keys:
            # A timestamp's size tells its unit.
            own_units = [
                unit for unit, factor in (field.units or {}).items() if factor == 1 and field.name != "timestamp"
            ]
            keys.insert(0, ":".join([field.name, *own_units[:1]]))
        for preference, key in enumerate(keys):
            name, _, unit = key.partition(":")
            index.setdefault(name, []).append((field, preference, unit or None))
    return index


def split_unit(key: str) -> tuple[str, str | None]:
    """Split `time(s)` or `rss_mb` into a name and a unit."""
    name = _name_of(key)
    rest, _, last = name.rpartition("_")
    is_bracketed = key.rstrip().endswith((")", "]"))
    is_unit = rest and not rest.endswith("_per") and (is_bracketed or last not in ("m", "min", "b", "h"))
    return (rest, unit) if is_unit and (unit := unit_named(last)) else (name, None)


def _name_of(key: str) -> str:
    return normalise(re.sub(r"(?i)(?<=[a-z]) ?/ ?(?=(?:s|sec|second)\b)", "_per_", key))


@lru_cache(maxsize=8192)
def _forms_of(key: str) -> tuple[_Form, ...]:
    """Read a key whole, without a leading `train`, and by its last parts alone."""
    texts = [(key, 0)]
    if trained := re.match(rf"\s*{term('train').pattern}[\W_]+(.+)", key, re.IGNORECASE):
        texts.append((trained[1], 0))
    for slash in re.finditer(r"/(?!(?:s|sec|second)\b)|\.(?=[A-Za-z])", key[:200]):
        groups = [normalise(part) for part in re.split(r"[/.]", key[: slash.start()])]
        # Below a score, a name is a class's, such as `IoU.clock`.
        if RENAMED_GROUP in groups or says(groups[-1], "score"):
            break
        if any(map(is_held_out, groups)):  # `validation_metrics/loss` is a validation loss, and `eval/runtime` nothing
            split = "test" if any(says(each, "test") for each in groups) else "val"
            texts.append((f"{split}_{key[slash.end() :]}", int(len(groups) > 1)))
        else:
            texts.append((key[slash.end() :], int(not all(says(each, "plain_group") for each in groups))))
    forms = (_Form(*each, doubt) for text, doubt in texts for each in ((_name_of(text), None), split_unit(text)))
    return tuple(dict.fromkeys(forms))


def is_per_gpu(key: str) -> bool:
    return says(key, "gpu") or any(says(form.name, "per_gpu_rate") for form in _forms_of(key))


def _by_exact_name(key: str) -> Iterator[Candidate]:
    for form in _forms_of(key):
        for field, preference, default_unit in _exact_names().get(form.name, ()):
            if form.unit is None or form.unit in (field.units or ()):
                is_a_counters_name = field.name == "wall_ms" and form.name in FIELD_WORDS["step"].keys
                yield Candidate(field.name, key, form.unit or default_unit, form.doubt + is_a_counters_name, preference)


def _by_words(key: str) -> Iterator[Candidate]:
    if is_held_out(key):
        return
    for form in _forms_of(key):
        if form.unit is not None and form.unit not in MS_PER:
            continue
        bare = without_idle_words(form.name)
        inner_unit = (
            None if says(form.name, "per_second") else next(filter(None, map(unit_named, bare.split("_"))), None)
        )
        for name, field in FIELD_WORDS.items():
            if not (field.is_in(form.name) or field.is_in(bare)):
                continue
            if name != "steps_per_sec":
                yield Candidate(
                    name, key, form.unit or inner_unit or field.unit, form.doubt, BY_WORDS, "by words in its name"
                )
            elif form.unit is None:
                yield Candidate("wall_ms", key, PER_SECOND, form.doubt, BY_WORDS, "by words in its name")
            break


def _as_memory(key: str) -> Iterator[Candidate]:
    if not (says(key, "memory") or says(key, "gpu")) or says(key, "not_memory_in_use") or is_held_out(key):
        return
    fields = {
        "host_memory": "memory_host_bytes",
        "memory_capacity": "memory_total_bytes",
        "reserved_memory": "memory_reserved_bytes",
    }
    field = next((field for words, field in fields.items() if says(key, words)), "memory_bytes")
    units = (unit_named(word) for word in normalise(key).split("_") if word != "b")
    if unit := next((unit for unit in units if unit in BYTES_PER), None):
        yield Candidate(field, key, unit, int(not says(key, "peak")), BY_WORDS, "by words in its name")


def _as_loss(key: str) -> Iterator[Candidate]:
    field, kind = "val_loss" if is_held_out(key) else "train_loss", loss_kind(key)
    if field == "val_loss" and normalise(key).endswith("_step"):  # one batch of an evaluation
        return
    if kind:
        doubts = {"plain": PLAIN_LOSS, "named": NAMED_LOSS, "auxiliary": AUXILIARY_LOSS}
        doubt = PLAIN_LOSS if says(key, "total") else doubts[kind]
        yield Candidate(field, key, None, doubt, BY_WORDS, "its name says that it is a loss")
    elif says(key, "implied_loss"):
        yield Candidate(
            field, key, None, IMPLIED_LOSS, BY_WORDS, "no key is named as a loss, and this one's values fall"
        )


@lru_cache(maxsize=8192)
def candidates_of(key: str) -> tuple[Candidate, ...]:
    if not word_starts().search(key) or key.startswith(f"{RENAMED_GROUP}/"):
        return ()
    exact = tuple(_by_exact_name(key))
    # In `time/step`, `loss/batch` and `time/forward`, the last part alone would be a counter, or a time with no unit.
    if not all((each.field == "step" or each.field.endswith("_ms")) and not each.unit and "/" in key for each in exact):
        return exact
    by_words = (*_by_words(key), *_as_memory(key), *_as_loss(key))
    if not (exact or by_words) and QUIRK_KEYS.is_in(normalise(key)):
        return (Candidate(ONLY_BY_QUIRK, key, None, 0, BY_WORDS),)
    says_more = any(each.field.endswith(("_ms", "_loss")) for each in by_words)
    return by_words if not exact or says_more else exact


def competes_for(key: str) -> set[str]:
    """List the fields that a key's name could claim."""
    return {name for each in candidates_of(key) for name in _COULD_BE.get(each.field, (each.field,))}
