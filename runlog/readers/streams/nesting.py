"""The limit on how deeply JSON may nest."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from runlog.model import limits
from runlog.records.cells import TooDeep

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_AS_STEPS = bytes.maketrans(b"[{]}", b"\1\1\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def _has_many_brackets(text: str) -> bool:
    return text.count("{") + text.count("[") > limits.NESTING_DEPTH


def is_too_deep(text: str) -> bool:
    return _has_many_brackets(text) and may_be_too_deep(_STRING.sub("", text))


def may_be_too_deep(text: str) -> bool:
    """Test the depth quickly, taking the brackets in strings for real ones."""
    if not _has_many_brackets(text):
        return False
    steps = np.frombuffer(text.encode(errors="replace").translate(_AS_STEPS, _NOT_BRACKETS), np.int8)
    return bool(np.cumsum(steps, dtype=np.int32).max() > limits.NESTING_DEPTH)


def too_deep_spans(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Yield the span of each list or object that begins past the limit, in the value at `start`."""
    depth = begin = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] in "[{":
            depth += 1
            if depth == limits.NESTING_DEPTH + 1:
                begin = token.start()
        elif token[0] in "]}":
            depth -= 1
            if depth == limits.NESTING_DEPTH:
                yield begin, token.end()
            if depth <= 0:
                return
    if depth > limits.NESTING_DEPTH:
        yield begin, len(text)


def loads(data: bytes | str) -> Any:
    """Parse JSON, and raise `TooDeep` if it nests past the limit."""
    text = data.decode(errors="replace") if isinstance(data, bytes) else data
    if is_too_deep(text):
        raise TooDeep
    return json.loads(text)
