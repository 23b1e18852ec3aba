"""Records that were laid out for a screen, put back on one line each.

A block keeps its length and its number of lines, so that later records keep their places.
"""

import re

from runlog.readers.console.bars import RICH_TIME_TO_GO
from runlog.readers.streams import text

_LONGEST_HELD_BYTES = 2048
_COLOUR = re.compile(text.ANSI.pattern.encode())

# Rich wraps a bar's figures onto indented lines below it.
_RICH_BAR = "\u2501".encode()
_WRAPPED = re.compile(rf"(• {RICH_TIME_TO_GO} +[\d.]+it/s[^\n\r]*)((?:\n {{20,}}\S[^\n\r]*)+)".encode())
_RICH_REDRAW = re.compile(r"(?<![^\n\r])[^\n\r]*• [^\n\r]*(?:\n {20,}\S[^\n\r]*)*".encode())
# With a space here, `12/30 0:00:03` would be read as a date and a time of day.
_AFTER_RICH_COUNT = re.compile(r"(?<=\d/\d\d) (?=\d+:\d\d:\d\d •)".encode())
_UNFINISHED_BAR = re.compile(rb"[^\n\r]*\xe2\x80\xa2[^\n\r]*it/s[^\n\r]*\n(?: {20,}[^\n\r]*\n)*\Z")

# Rich's log handler wraps a message between a column for the time and the level, and one for the source line.
_LEVEL, _INDENT = b" INFO     ", b"\n" + b" " * 20
_MESSAGE = re.compile(
    rb"^(?P<head>(?:\[[^\]\n]{8,25}\]| {10,27}) INFO     )(?P<first>[^\n\r]*)\r?\n"
    rb"(?P<rest>(?: {20}(?! {0,8}(?:INFO|DEBUG|WARNING|ERROR|CRITICAL) )[^\n\r]*\r?\n)*)",
    re.MULTILINE,
)
_SOURCE = re.compile(r" [\w.-]+\.py:\d+ *$")

# These backspaces begin no redraw. They put a count in the middle of the bar that it belongs to.
_BACK_TO_A_COUNT = re.compile(rb"(?<= )\x08+(?= \d+/\d+ ?[\r\n])")


def _figures_after_the_bar(match: re.Match[bytes]) -> bytes:
    words = (word for word in match[2].split() if word.strip(b"0123456789:-"))  # without the time to go
    return b" ".join([match[1].rstrip(), *words]) + b"\n" * match[2].count(b"\n")


def _padded(lines: bytes, size: int) -> bytes:
    first, newline, rest = lines.partition(b"\n")
    return first + b" " * (size - len(lines)) + newline + rest


def _plain_redraw(redraw: re.Match[bytes]) -> bytes:
    plain = _WRAPPED.sub(_figures_after_the_bar, _COLOUR.sub(b"", redraw[0]))
    return _padded(_AFTER_RICH_COUNT.sub(b"\t", plain), len(redraw[0]))


def _whole_message(message: re.Match[bytes]) -> bytes:
    """Join the lines whose first word had no room on the line before. Any other line break is the message's own."""
    head, first, rest = (message[name].decode() for name in ("head", "first", "rest"))
    below = rest.split("\n")[:-1]
    if not below or any(line[: len(head)].strip() for line in below):
        return message[0]
    before = _SOURCE.sub("", first)
    width, joined, emptied = len(before), head + before.rstrip(), ""
    if before == first and len(below[0]) != len(head) + width:  # Rich pads its lines to one width
        return message[0]
    for line in (each[len(head) :].rstrip() for each in below):
        if line[:1].strip() and len(before.rstrip()) + 1 + len(line.split()[0]) > width:
            joined, emptied = f"{joined} {line}", emptied + "\n"
        else:
            joined, emptied = f"{joined}{emptied}\n{line}", ""
        before = line
    return _padded(f"{joined}{emptied}\n".encode(), len(message[0]))


def unwrapped(block: bytes) -> bytes:
    """Put each of a block's records on one line."""
    if not block.isascii() and _RICH_BAR in block:
        block = _RICH_REDRAW.sub(_plain_redraw, block)
    if _INDENT in block and _LEVEL in block:
        block = _MESSAGE.sub(_whole_message, block)
    if b"\b" in block:
        block = _BACK_TO_A_COUNT.sub(lambda backspaces: b" " * len(backspaces[0]), block)
    return block


def end_of_whole_records(data: bytes, end: int) -> int:
    """Move the end of some whole lines back to the start of their last record, if that may go on."""
    start = max(0, end - _LONGEST_HELD_BYTES)
    if _RICH_BAR in data[start:end] and (bar := _UNFINISHED_BAR.search(data, start, end)):
        return bar.start()
    # Rich writes a message at once, so one that ends with the data is whole. To hold it would hide a job's last word.
    if data.startswith(b" ", end) and not data[end : end + len(_INDENT) - 1].strip() and _LEVEL in data[start:end]:
        return next((each.start() for each in _MESSAGE.finditer(data, start, end) if each.end() == end), end)
    return end
