"""Shortens the line that tells of a death, and keeps the words that name its cause."""

from runlog.model.ending import Cause, Ending
from runlog.model.secrets import hide
from runlog.readers.endings.signatures import signatures

_CUT = "..."
_LONGEST_EVIDENCE = 300


def around(text: str, span: tuple[int, int], length: int) -> str:
    """Cut a text to `length` so that `span` stays, or else the end of it."""
    first, last = span
    if len(text) <= length:
        return text
    if last <= length - len(_CUT):
        return text[: length - len(_CUT)] + _CUT
    if len(text) - first <= length - len(_CUT):
        start = len(text) - length + len(_CUT)
        return _CUT + text[text.find(" ", start - 1, first) + 1 or start :]
    room = length - 2 * len(_CUT)
    start = max(first, last - room)
    return _CUT + text[start : start + room] + _CUT


def _shortened(text: str, cause: Cause, length: int) -> str:
    """Keep the words that name the cause. A plain exception keeps both ends, since a path or a value comes last."""
    text = hide(text)
    if len(text) <= length:
        return text
    own = (each for each in signatures() if each.cause == cause != "exception")
    if match := next(filter(None, (each.pattern.search(text) for each in own)), None):
        return around(text, match.span(), length)
    tail = length // 3
    return text[: length - tail - len(_CUT)] + _CUT + text[-tail:]


def evidence_in(message: str, cause: Cause) -> str:
    return _shortened(" ".join(message.split()), cause, _LONGEST_EVIDENCE)


def telling_part(ending: Ending, length: int) -> str:
    """Quote an ending in `length` characters."""
    return _shortened(ending.quotation, ending.cause, length)
