"""Signs of life between steps: a progress bar that advances, a new loss, or a debugger's prompt."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping

from runlog.model.secrets import hide

TAIL_BYTES = 8192
_LONGEST_LINE = 400
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ERASE_LINE = "\x1b[2K"
_AMOUNT = r"(?<![\d./])(\d+(?:\.\d+)?)[kMGT]?"
# tqdm's count with a total and without one, then Rich's and Keras's beside their bars.
_BAR = re.compile(
    rf"{_AMOUNT}(?:/[\d.?]+[kMGT]?|[A-Za-z ]{{1,12}}) ?\[\d+:\d\d"
    rf"|[━╸╺█|] *{_AMOUNT}/\d|{_AMOUNT}/\d+ +(?:━|\[[=>.])|[━╸╺] +{_AMOUNT}%"
)
# Without a bar, a count is progress only beside the name of such work. "Retry 3/100" is a job that hangs.
_WORK = re.compile(r"(?<![a-z])(?:eval|val(?:id|\b)|test|predict|generat|sampling|sav(?:e|ing)|writing|upload)", re.I)
_COUNT = re.compile(rf"{_AMOUNT}(?: ?(?:/|of) ?\d+(?![\d/])|%)")
_LOSS = re.compile(r"loss\W{1,4}(\d+\.\d+)", re.I)
_WAITING = re.compile(r"wait|retry|retries|attempt|timeout|timed out", re.I)
_DEBUGGER = re.compile(rb"\(Pdb\+*\) |ipdb> ")


def tail_of(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL_BYTES))
                return file.read(TAIL_BYTES)
    return b""


def lines_of_tail(tail: bytes) -> list[str]:
    """Give the lines as a terminal would have left them, without colours and with their secrets hidden."""
    if len(tail) >= TAIL_BYTES:  # the first line is cut, and half a secret would not be recognised
        tail = re.sub(rb"^[^\r\n]*", b"", tail, count=1)
    text = hide(_ESCAPE.sub("", tail.decode(errors="replace")))
    return [line.rstrip().rpartition("\r")[2].expandtabs() for line in text.strip("\r\n").split("\n")]


def ends_at_prompt(output: bytes) -> bool:
    """Say whether a debugger is waiting for a command."""
    return bool(_DEBUGGER.search(output.rpartition(b"\n")[2]))


def _counts(tail: bytes, with_losses: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the label and counts of each line that shows progress, but no bar's clock, which ticks in a hang too."""
    for whole_line in _ESCAPE.sub("", tail.decode(errors="replace").replace(_ERASE_LINE, "\n")).splitlines():
        line = whole_line[:_LONGEST_LINE]
        if _WAITING.search(line):
            continue
        if bar := _BAR.search(line):
            found = [bar]
        elif _WORK.search(line):
            found = list(_COUNT.finditer(line))
        else:
            found = []
        if with_losses:
            found += _LOSS.finditer(line)
        if found:
            label = re.sub("[^A-Za-z]", "", line[: found[0].start()])
            yield label, tuple(each[each.lastindex or 0] for each in found)


class Activity:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], tuple[str, ...]] | None = None

    def forget(self) -> None:
        self._known = None

    def is_alive(self, tails: Mapping[str, bytes], with_losses: bool = False) -> bool:
        """Say whether one of these outputs ends in a bar that is new or has moved, or at a prompt.

        A new loss counts `with_losses`. Where only epochs are counted, nothing else shows the batches between them.
        """
        before = self._known
        now = {(name, label): counts for name, tail in tails.items() for label, counts in _counts(tail, with_losses)}
        self._known = (before or {}) | now
        is_at_prompt = any(map(ends_at_prompt, tails.values()))
        return is_at_prompt or (before is not None and self._known != before)
