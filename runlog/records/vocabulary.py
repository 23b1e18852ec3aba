"""The terms, fields and quirks of `vocabulary.toml`, compiled for use."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

_SEPARATOR = "[-_ /.@]"
_PLACES = {
    "word": "(?<![a-zà-ÿ])(?:{})(?![a-zà-ÿ])",
    "start": r"^[\W\d_]*(?:{})(?![a-z])",
    "whole": "^(?:{})$",
    "anywhere": "{}",
}
_DOCUMENT = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def _expanded(words: Sequence[str]) -> str:
    """Join words into one regular expression, with their separators and the terms that they name spelt out."""
    spelt = {"_": f"{_SEPARATOR}?", " ": f"{_SEPARATOR}+"}
    return re.sub(
        r"<(\w+)>|[_ ]", lambda found: term(found[1]).pattern if found[1] else spelt[found[0]], "|".join(words)
    )


@dataclass(frozen=True)
class Term:
    """Words that mean one thing."""

    words: Sequence[str] = ()
    at: Literal["word", "start", "whole", "anywhere"] = "word"
    examples: Sequence[str] = ()
    counterexamples: Sequence[str] = ()

    @cached_property
    def pattern(self) -> str:
        """The words as a part of a larger regular expression."""
        return f"(?:{_expanded(self.words)})"

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(_PLACES[self.at].format(self.pattern), re.IGNORECASE)

    def is_in(self, text: str) -> bool:
        return bool(self.words) and self.regex.search(text) is not None


@dataclass(frozen=True)
class FieldWords(Term):
    """The names under which logs have one field."""

    at: Literal["whole"] = "whole"
    keys: Sequence[str] = ()
    unit: str | None = None
    offer: str | None = None
    never_offer: str = "^$"

    def is_worth_offering(self, key: str) -> bool:
        """Tell whether a message may suggest this key for --map."""
        fits = self.offer is not None and Term([self.offer], "anywhere").is_in(key)
        return fits and not Term([self.never_offer], "anywhere").is_in(key)


@dataclass(frozen=True)
class ScoreWords(Term):
    """The names of one kind of score."""

    higher_is_better: bool = True
    measured_on: Literal["any data", "held-out data", "episodes"] = "any data"
    is_a_share: bool = False

    @cached_property
    def regex(self) -> re.Pattern[str]:
        # `top_1` is not the start of `top_10`.
        return re.compile(rf"(?<![a-z]){self.pattern}(?![a-z]|(?<=\d)\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Quirk:
    """One trainer's own use of a key, which another key of the log gives away."""

    trainer: str
    key: str
    beside: str
    example: dict[str, str]
    field: str | None = None
    unit: str | None = None

    @cached_property
    def _terms(self) -> tuple[Term, Term]:
        return Term([self.key], "whole"), Term([self.beside], "whole")

    def applies(self, name: str, other_names: Iterable[str]) -> bool:
        key, beside = self._terms
        return key.is_in(name) and any(map(beside.is_in, other_names))


TERMS = {name: Term(**table) for name, table in _DOCUMENT["terms"].items()}
SCORES = [ScoreWords(**table) for table in _DOCUMENT["scores"]]
TERMS["score"] = Term(
    [word for each in SCORES for word in each.words],
    examples=[example for each in SCORES for example in each.examples],
    counterexamples=["loss"],
)
FIELD_WORDS = {name: FieldWords(**table) for name, table in _DOCUMENT["fields"].items()}
COLUMNS: dict[str, list[str]] = _DOCUMENT["columns"]
QUIRKS = [Quirk(**table) for table in _DOCUMENT["quirks"]]
QUIRK_KEYS = Term([each.key for each in QUIRKS], "whole")


def term(name: str) -> Term:
    return TERMS[name]


@cache
def word_starts() -> re.Pattern[str]:
    """Match the start of any word of any field, so that a key without one is passed over at once."""
    texts = [*FIELD_WORDS, *(term(name).pattern for name in ("loss", "implied_loss", "memory"))]
    for each in FIELD_WORDS.values():
        texts += [*each.keys, each.pattern]
    # A letter that may be left out, as in `toks?`, is no part of a word's start.
    words = re.findall(r"[^\W\d_]{2,}", re.sub(r"[a-z]\?", " ", " ".join(texts)))
    return re.compile("|".join(sorted({word[:3] for word in words})) + r"|\bl", re.IGNORECASE)
