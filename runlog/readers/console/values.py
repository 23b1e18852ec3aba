"""The values on a line, each as a formula over the line's numbers, so that it holds for every line of that shape."""

import bisect
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from runlog.model.units import BYTES_PER, MIB, MS_PER, TIME_SPELLINGS, unit_named
from runlog.readers.streams.pieces import Span
from runlog.records.markers import NULL, Array
from runlog.records.vocabulary import term

NUMBER = r"(?:[-+]?(?:\d{1,3}(?:[,_]\d{3})+(?![\d])(?:\.\d+)?|(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?))"
WRAPPER = r"(?:[a-zA-Z.]*(?:[tT]ensor|[aA]rray)|variable|np\.\w+)"  # what a framework prints around one number
CLOCK_FACE = r"(?:(?:\d+ days?,? ?)?\d+:\d\d(?::\d\d)?(?:\.\d+)?|\d\d: \d\d: \d\d)"
_ONLY_IN_A_COMPOUND = ("m", "h", "\u5206")  # alone, they may stand for millions, or for points
TIME_UNIT = "(?:" + "|".join(each for each in TIME_SPELLINGS if each not in _ONLY_IN_A_COMPOUND) + ")"
_PART_OF_A_TIME = rf"\d+(?:\.\d+)? ?(?:days?|d|{TIME_UNIT}|{'|'.join(_ONLY_IN_A_COMPOUND)})"
_STEP_UNIT = term("step").pattern
# After a comma, only minutes go on in seconds. Other times that stand so are each of their own.
_MINUTES_AND_SECONDS = r"\d+ ?min(?:ute)?s?(?:,| and) \d\d?(?:\.\d+)? ?sec(?:ond)?s?"
COMPOUND_TIME = (
    rf"(?:(?:{_PART_OF_A_TIME}[ :]?){{0,2}}(?:{_MINUTES_AND_SECONDS}|{_PART_OF_A_TIME}[ :]?{_PART_OF_A_TIME}))"
)
_UNIT = (
    rf"(?:k ?)?(?:{term('tokens').pattern}|{term('samples').pattern}|{_STEP_UNIT})"
    r"(?: ?/ ?| per )s(?:ec(?:ond)?)?(?:/\w+)?"
    rf"|{TIME_UNIT}(?: ?/ ?| per )(?:{_STEP_UNIT}|epoch|sample)"
    rf"|[wt]ps|[kmgt]i?b|(?-i:dB)|{TIME_UNIT}|%|\({TIME_UNIT}\)"
)
_NOT_IN_PROSE = r"(?! +(?:iterations|count|batches|or|and (?:an? )?(?:inf|nan))\b)"  # as in `NaN or Inf found`
_VALUE = re.compile(
    r"(?:(?<![^\s:=|,;(\[<>'\"~\u2248\uff1a])|(?<=loss)(?=\d+\.\d))"
    rf"(?:(?P<clock>{CLOCK_FACE})(?:s|(?P<half_of_day> ?[ap]m))?"
    rf"|(?P<compound>{COMPOUND_TIME})"
    rf"|(?:(?P<number>{NUMBER})\.?|(?P<word>[-+]?0*(?:nan|inf(?:inity)?)|none|null)(?:\.0+)?{_NOT_IN_PROSE})"
    rf"(?:(?:\](?= (?:ms|sec|min) *(?:[,|;]|$)))?(?P<unit> ?(?:{_UNIT})|[mhkgb])(?! ?=| ?: +[-\d]|:[-\d]| ?: +nan)"
    # In `loss 2.5 tok/s 9000`, the rate is the key of the next number, which has none of its own.
    rf"(?!(?:(?<=/s)|(?<=/sec)|(?<=ps)) +\d[\d,_.]*(?![\d,_./:]| ?(?:{_UNIT})(?![\w/]*[ :=]+\d))))?)"
    rf"(?![\w]|[.:']\d|%?-\w|/(?!(?P=word))[a-z_])"
    rf"(?:(?: ?/ ?| +/ +)(?P<whole>{CLOCK_FACE}|{NUMBER}|nan|inf)(?P<whole_unit> ?(?:[kmgt]i?b|tok/s|min|h)\b)?)?"
    rf"(?:\s?\(\s*(?:(?:avg|mean)\W{{0,3}})?(?P<mean>{NUMBER}|nan|inf)(?(unit)\s?m?s?)\)"
    rf"|\s?\((?![^()]*(?:\d ?(?:m?s|tok|it)|[:=]|peak [\d.]+ ?[mg]i?b))[^()]{{0,40}}\))?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"([\d.]+) ?([^\W\d]+)", re.IGNORECASE)
_AS_A_BAR = str.maketrans(dict.fromkeys("\u2502\u2503\u2506\u2551", "|"))
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9}
MIB_PER_COUNT = {"M": 1e-6, "G": 1024e-9}  # for a `12G` that was read as a count, and is a size


@dataclass(frozen=True)
class Formula:
    """A constant, plus some of the line's numbers, each times a factor."""

    terms: tuple[tuple[int, float], ...] = ()
    constant: float = 0.0
    is_inverse: bool = False
    last_digit: float = field(default=math.inf, compare=False)  # its worth, on the line that was the sample

    def __add__(self, other: "Formula") -> "Formula":
        last_digit = min(self.last_digit, other.last_digit)
        return Formula(self.terms + other.terms, self.constant + other.constant, last_digit=last_digit)

    def __mul__(self, factor: float) -> "Formula":
        if factor == 1:
            return self
        terms = tuple((at, own * factor) for at, own in self.terms)
        return replace(self, terms=terms, constant=self.constant * factor, last_digit=self.last_digit * abs(factor))

    def of(self, numbers: Mapping[int, Array], size: int) -> Array:
        values = np.full(size, self.constant)
        with np.errstate(all="ignore"):
            for at, factor in self.terms:
                values += numbers[at] if factor == 1 else numbers[at] * factor
            if len(self.terms) == 1 and self.terms[0][1] in _MULTIPLES.values():
                values = values.round(6)  # or `4.1M` would not be whole
            return 1 / values if self.is_inverse else values


UNKNOWN, NO_VALUE = Formula(constant=float("nan")), Formula(constant=NULL)


class SampleLine:
    """One line of a shape. Parts that have been read are blanked out, so that nothing is read twice."""

    def __init__(self, text: str, spans: list[Span]) -> None:
        self.text, self.original, self._spans = text, text, spans

    def blank(self, start: int, end: int, filler: str = "|") -> None:
        self.text = self.text[:start] + filler * (end - start) + self.text[end:]

    def plain_columns(self) -> None:
        """Respell the lines that Rich and tabulate draw between a table's columns."""
        self.text, self.original = (each.translate(_AS_A_BAR) for each in (self.text, self.original))

    def rest_from(self, start: int) -> "SampleLine":
        """Give the line from this place on, with nothing blanked out. Its numbers keep their places in the whole."""
        return SampleLine(self.original[start:], [(first - start, end - start) for first, end in self._spans])

    def _last_digit(self, at: int) -> float:
        digits, _, exponent = self.original[slice(*self._spans[at])].lower().partition("e")
        return float(f"1e{exponent or 0}") * 10.0 ** -len(digits.partition(".")[2])

    def numbers_in(self, start: int, end: int) -> list[Formula]:
        first, last = (bisect.bisect_left(self._spans, (at, 0)) for at in (start, end))
        return [Formula(((at, 1.0),), last_digit=self._last_digit(at)) for at in range(first, last)]

    def number(self, start: int, end: int) -> Formula:
        """Read a number, which may have its thousands grouped, or be spelt as nan, inf or None."""
        if not (groups := self.numbers_in(start, end)) or self.original[start:end].lstrip("+-0")[:1] in tuple("nNiI"):
            word = self.original[start:end].lower().replace("0", "")  # a format such as `05.3f` pads NaN too
            if word in ("none", "null"):
                return NO_VALUE
            return UNKNOWN if "nan" in word else Formula(constant=float(word))
        sign = -1 if self.original[start] == "-" else 1
        thousands = (
            each * (1000.0**power * (sign if each is not groups[0] else 1)) for power, each in enumerate(groups[::-1])
        )
        return sum(thousands, Formula())

    def clock_s(self, start: int, end: int) -> Formula:
        """`1:02:03` and `02:03`, with or without days."""
        parts = self.numbers_in(start, end)[::-1]
        return sum((each * factor for each, factor in zip(parts, (1, 60, 3600, 86400))), Formula())


@dataclass(frozen=True)
class Value:
    start: int
    end: int
    formula: Formula
    unit: str = ""  # "ms", "MiB", a rate such as "tok/s", "ms/step", or whatever else stood after the number
    whole: Formula | None = None  # after a slash
    mean: Formula | None = None  # in brackets, as a meter prints it


def _scale(unit: str) -> tuple[float, str]:
    """The factor to milliseconds or MiB, and which of them it is."""
    top, slash, bottom = re.sub(r" ?/ ?| per ", "/", unit).strip(" ()").partition("/")
    named = unit_named(top) or ""
    if top in _MULTIPLES and not slash:
        return _MULTIPLES[top], top
    if named in MS_PER:
        return MS_PER[named], "ms" + (slash and "/" + ("step" if re.fullmatch(_STEP_UNIT, bottom.lower()) else bottom))
    if named in BYTES_PER:
        return BYTES_PER[named] / MIB, "MiB"
    factor, top = (1e3, top[1:].strip()) if slash and top[0] in "kK" else (1, top)
    return factor, top + slash + bottom


def _value(sample: SampleLine, match: re.Match[str]) -> Value:
    def read(group: str) -> Formula:
        return (sample.clock_s if ":" in match[group] else sample.number)(*match.span(group))

    if match["clock"]:
        return Value(*match.span(), read("clock") * 1000, "" if match["half_of_day"] else "ms")
    if match["compound"]:
        parts = zip(sample.numbers_in(*match.span("compound")), _AMOUNT.findall(match["compound"]))
        factors = ((each, 8.64e7 if unit[0] in "dD" else MS_PER[unit_named(unit) or "s"]) for each, (_, unit) in parts)
        return Value(*match.span(), sum((each * factor for each, factor in factors), Formula()), "ms")
    factor, unit = _scale(match["unit"] or match["whole_unit"] or "")
    whole, mean = (read(group) * factor if match[group] else None for group in ("whole", "mean"))
    return Value(*match.span(), read("number" if match["number"] else "word") * factor, unit, whole, mean)


def values_in(sample: SampleLine) -> Iterator[Value]:
    return (_value(sample, match) for match in _VALUE.finditer(sample.text))


def value_at(sample: SampleLine, start: int, end: int) -> Value | None:
    """The value that fills this stretch, whatever stands around it."""
    match = _VALUE.fullmatch(" " * start + sample.original[start:end].rstrip(), start + _indent(sample, start, end))
    return match and _value(sample, match)


def _indent(sample: SampleLine, start: int, end: int) -> int:
    return end - start - len(sample.original[start:end].lstrip())
