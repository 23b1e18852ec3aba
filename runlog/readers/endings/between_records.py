"""A death among the lines that are no records, where a job prints its table or its JSON Lines as its output."""

from typing import TYPE_CHECKING

import numpy as np

from runlog.records import several_runs
from runlog.records.log import Flaw, Log
from runlog.records.markers import Indices

if TYPE_CHECKING:
    from runlog.readers.endings.signatures import Scanner

_MISSED_TURNS = 8


def _only_lines(block: bytes, places: list[int]) -> bytes:
    """Empty all other lines of a block, so that these keep their numbers."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    kept, previous = bytearray(), 0
    for place in sorted(set(places)):
        kept += b"\n" * (place - previous) + block[ends[place - 1] + 1 if place else 0 : ends[place]]
        previous = place
    return bytes(kept + b"\n" * (len(ends) - previous))


def _span(own_lines: Indices, all_lines: Indices) -> tuple[int, int | None]:
    """Find the lines in which one of several runs was logging. It has stopped once it misses several turns."""
    places = np.searchsorted(all_lines, own_lines)
    rows_between_turns = int(np.diff(places).max(initial=1)) - 1
    past = places[-1] + _MISSED_TURNS * rows_between_turns + 1
    first_line = int(own_lines[0]) if places[0] else 0
    return first_line, int(all_lines[past]) if past < len(all_lines) else None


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

    def runs_in(self, log: Log) -> list[Log]:
        """Split a log into its runs, and judge each by what was printed while it was logging."""
        runs = several_runs.split(log)
        if not (self._scanner and self._scanner.events):
            return runs
        from runlog.readers.endings.verdict import with_verdict

        judged = []
        for run in runs:
            lines = run.table.lines
            scanner = self._scanner.within(*_span(lines, log.table.lines)) if len(runs) > 1 else self._scanner
            judged.append(with_verdict(run, scanner, lines, lines[:0]))
        return judged
