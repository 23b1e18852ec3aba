"""What one logged value means, whichever format held it."""

import re
import unicodedata
from typing import Any

from runlog.model import limits
from runlog.records.keys import says, score_named
from runlog.records.markers import NULL
from runlog.records.vocabulary import term

Cell = float | str
LIST_CELL = "[...]"
EXACT_BELOW = 2**53
_WRAPPED_NUMBER = re.compile(
    r"(?:[a-z.]*(?:[tT]ensor|[aA]rray)|np\.float\d+)\((\[)?([^,()\[\]]+)(?(1)\])(?:, [^()]*(?:\(\))?[^()]*)?\)"
)  # as `str` gives it
_REMARK = re.compile(
    rf"(?<=[\d%s])[ |]+(?:[^\w\s|,.:;+/=-]|-+>|(?:new )?{term('about_a_model').pattern})(?!.*\|.*\d).*", re.IGNORECASE
)


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"nested deeper than {limits.NESTING_DEPTH} levels")


def needs_exact(key: str) -> bool:
    """Say whether a key may be a step, a u64 that a float rounds above 2**53. Such a value is kept as text."""
    return term("step_stem").is_in(key)


def to_number(text: str) -> float | None:
    if "_" in text:  # float() reads 1_0 as ten
        return None
    try:
        return float(text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def text_cell(key: str, text: str) -> Cell:
    number = to_number(text)
    if number is None and (wrapped := _WRAPPED_NUMBER.fullmatch(text)):
        number = to_number(wrapped[2])
    if text.endswith("%") and score_named(key):  # other fields read the sign as their unit
        number = to_number(text[:-1])
    if text.startswith("[") and says(key, "listed_scores"):
        number = to_number(text[1:].partition(",")[0].rstrip("]"))
    if number is None:
        if text.startswith("["):
            return LIST_CELL
        return text if text.strip() else NULL
    return text if number >= EXACT_BELOW and needs_exact(key) and text.strip().isdigit() else number


def to_cell(key: str, value: Any) -> Cell:
    """Turn a decoded JSON value into a number, or into text where it is none."""
    if isinstance(value, float):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return float(value) if abs(value) < EXACT_BELOW else text_cell(key, str(value))
    if value is None:
        return NULL
    if isinstance(value, list) and value and isinstance(value[0], float):
        return text_cell(key, f"[{value[0]}]")
    return text_cell(key, value) if isinstance(value, str) else LIST_CELL


def flatten(record: dict[Any, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """Join nested keys with `/`."""
    if depth > limits.NESTING_DEPTH:
        raise TooDeep
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}/", depth + 1)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def to_cells(record: dict[str, Any]) -> dict[str, Cell]:
    return {key: value if type(value) is float else to_cell(key, value) for key, value in flatten(record).items()}


def end_before_a_remark(row: str) -> int:
    """Find where a printed table's row ends, without a remark after its last value, such as `<-- best` or `(12s)`."""
    remark = _REMARK.search(row)
    return remark.start() if remark else len(row)
