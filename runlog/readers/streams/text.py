"""Text as people save it, turned into UTF-8 with `\\n` line ends. Every text reader gets its bytes from here."""

import re

import numpy as np
import webencodings

_BAR = re.compile(rb"^\r|%\||it/s|s/it")
_PIECE_BYTES = 2**20
_ZERO_RUN = re.compile(rb"\x00\x00+")
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)")


class Recoder:
    """Converts the pieces of a file, in order, to valid UTF-8."""

    def __init__(self, head: bytes) -> None:
        self._decoder = webencodings.IncrementalDecoder("utf-8")
        # Beside line feeds, a carriage return is a progress bar's, and editors count no line for it.
        self._returns_end_lines = b"\n" not in head and b"\r" in head.rstrip(b"\r\0") and not _BAR.search(head)

    def convert(self, data: bytes, is_last: bool = False) -> bytes:
        text: str = self._decoder.decode(data, is_last).replace("\ufeff", "")  # each appended file brings a mark
        if self._returns_end_lines:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        data = text.encode()
        # A crash can leave a run of zero bytes. One stays, so that what stands on either side is never joined.
        return _ZERO_RUN.sub(b"\0", data) if b"\0" in data else data


def clean(lines: bytes) -> bytes:
    """Drop the carriage return before each line feed."""
    return lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines


def decode(data: bytes) -> str:
    """Return the text of a whole file, or of its head."""
    return clean(Recoder(data).convert(data, is_last=True)).decode()


def is_binary(head: bytes) -> bool:
    sample = decode(head[:4096]).replace("\0", "")
    unprintable = len(_CONTROL.findall(sample)) + 2 * head.count(b"\xff\xff", 0, 4096)
    return unprintable > 0.05 * len(sample) + 2


def count_byte(data: bytes, byte: bytes) -> int:
    """Count a byte five times as fast as `bytes.count` does, and let other threads run meanwhile."""
    octets = np.frombuffer(data, np.uint8)
    pieces = (octets[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
    return sum(int(np.count_nonzero(piece == byte[0])) for piece in pieces)


def may_be_cut(last: str, earlier: list[str]) -> bool:
    """Tell whether the number that ends an unfinished line lacks a part, or decimals, that all earlier ones have."""
    parts = [r"\d", r"\d[.,]\d", r"\d[eE][-+]?\d", r"\d[eE][-+]?\d\d"]
    decimals = {len(found[1]) if (found := re.search(r"\d[.,](\d+)", each)) else 0 for each in earlier}
    if len(decimals) == 1 and len(earlier) >= 3 and min(decimals) < 9:
        parts.append(rf"\d[.,]\d{{{min(decimals)}}}")
    lacking = [part for part in parts if not re.search(part, last)]
    return bool(earlier) and any(all(re.search(part, each) for each in earlier) for part in lacking)
