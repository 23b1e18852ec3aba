"""A death among the lines that are no records, where a job prints its table or its JSON Lines as its output."""

from typing import TYPE_CHECKING

import numpy as np

from runlog.records.log import Flaw, Log

if TYPE_CHECKING:
    from runlog.readers.endings.signatures import Scanner


def _only_lines(block: bytes, places: list[int]) -> bytes:
    """Empty all other lines of a block, so that these keep their numbers."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    kept, previous = bytearray(), 0
    for place in sorted(set(places)):
        kept += b"\n" * (place - previous) + block[ends[place - 1] + 1 if place else 0 : ends[place]]
        previous = place
    return bytes(kept + b"\n" * (len(ends) - previous))


class BetweenRecords:
    """Most files have no such lines, so what reads them is imported only when one comes."""

    def __init__(self) -> None:
        self._scanner: Scanner | None = None

    def take(self, block: bytes, first_line: int, flaws: list[Flaw]) -> None:
        """Scan the lines of a block that these flaws name."""
        if not (places := [each.line - first_line for each in flaws if each.line and each.line >= first_line]):
            return
        from runlog.readers.endings.signatures import Scanner
        from runlog.readers.streams.pieces import Pieces

        self._scanner = self._scanner or Scanner()
        self._scanner.take(Pieces(_only_lines(block, places), first_line))

    def finish(self) -> None:
        if self._scanner:
            self._scanner.is_at_the_end = True

    def with_verdict(self, log: Log) -> Log:
        if not (self._scanner and self._scanner.events):
            return log
        from runlog.readers.endings.verdict import with_verdict

        return with_verdict(log, self._scanner, log.table.lines, log.table.lines[:0])
