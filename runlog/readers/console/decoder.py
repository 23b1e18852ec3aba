"""What a trainer printed, which is often all that a Slurm job leaves."""

import re
from dataclasses import replace

import numpy as np

from runlog.model.memory import MemoryStats
from runlog.readers.console import joining, ranking, ranks, tables, unwrapping
from runlog.readers.console.line_columns import LINE, POSITION, GrowingColumns, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.planner import Planner, dialects_in
from runlog.readers.console.plans import Kind
from runlog.readers.console.relaunches import Openings
from runlog.readers.console.shapes import unglued
from runlog.readers.endings.signatures import Scanner, exception_in
from runlog.readers.endings.verdict import with_verdict
from runlog.readers.sidecars import memory
from runlog.readers.streams import text
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import LineDecoder
from runlog.readers.streams.pieces import Pieces
from runlog.records.log import LineKind, Log

_RECENT_BYTES = 8192


def detect(head: Head) -> bool:
    """Any text may be one, with its first record far below the head. An empty result says that it was not."""
    return bool(head.text.strip())


class ConsoleDecoder(LineDecoder):
    format = "console"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self._planner, self._scanner = Planner(dialects_in(head.dialects)), Scanner()
        self._columns: dict[Kind, GrowingColumns] = {}
        self._table_widths: set[int] = set()
        self._memory, self._openings = memory.PrintedTable(), Openings()
        self._offset, self._recent = 0, b""

    def whole_bytes(self, data: bytes) -> int:
        """A redraw is whole at the next carriage return, so a bar is read as it moves."""
        return unwrapping.end_of_whole_records(data, max(data.rfind(b"\n"), data.rfind(b"\r")) + 1)

    def _pieces(self, block: bytes, first_line: int) -> Pieces:
        return Pieces(unwrapping.unwrapped(block), first_line, f"{self._scanner.wanted}|(?:{self._planner.wanted})")

    def take(self, block: bytes, first_line: int) -> None:
        pieces = self._pieces(block, first_line)
        found: dict[Kind, list[LineColumns]] = {}
        for kind, lines in self._planner.read(pieces, self._offset):
            found.setdefault(kind, []).append(lines)
        headers = [kind.keys for kind in found if kind.role == "header"]
        self._table_widths |= {len(each) for names in headers for each in tables.spellings(names)}
        for kind, parts in found.items():
            if kind in self._columns:
                self._columns[kind].extend(LineColumns.stacked(parts))
            elif kind.role != "table row" or tables.width_of(kind.keys) in self._table_widths:
                self._columns[kind] = GrowingColumns(LineColumns.stacked(parts))
        self._scanner.take(pieces)
        self._openings.take(pieces)
        self._memory.take(block)
        self._offset += len(block)
        self._recent = (self._recent + block[-_RECENT_BYTES:])[-_RECENT_BYTES:]

    def _is_cut(self, piece: str) -> bool:
        """Whether a last line without a line end is a record that lacks keys or digits which the ones before have."""
        found = [kind for kind, _ in self._planner.read(Pieces(f"{piece}\n".encode(), 1)) if kind.role == "record"]
        if not found or exception_in(piece)[0] or piece.endswith("  "):  # Rich pads a whole line
            return False
        lines = re.split(r"[\r\n]", text.ANSI.sub("", self._recent.decode(errors="replace")))
        if self._offset > _RECENT_BYTES:  # the first is only the end of a line
            del lines[0]
        opening = re.sub(r"\d+", "", piece)[:6]
        earlier = [each for each in lines if re.sub(r"\d+", "", each).startswith(opening) and each.strip()][-5:]
        last, *others = (re.split(r"[\s:=]", each.rstrip())[-1] for each in (piece, *earlier))
        if not earlier:
            return last.endswith((*"0123456789", "."))
        return text.may_be_cut(last, others) or found[-1] not in self._columns

    def take_unfinished(self, line: str, number: int) -> None:
        """Take a last line that has no line end. Of the records that are glued together on it, only one can be cut."""
        whole, newline, piece = line.rpartition("\n")
        if len(parts := unglued(piece.encode())) > 1:
            self.take(f"{whole}{newline}".encode() + b"\r".join(parts[:-1]) + b"\r", number)
            number, whole = number + line.count("\n"), ""
            line = piece = parts[-1].decode()
        if self._is_cut(text.ANSI.sub("", piece)):
            self.flaw("torn-tail", "the last line is unfinished", number + line.count("\n"))
            line = whole
        self.take(f"{line}\n".encode(), number)

    def finish(self) -> None:
        super().finish()
        self._scanner.is_at_the_end = True

    def _lines_by_kind(self) -> dict[Kind, LineColumns]:
        """With a redraw that still waits for its carriage return."""
        parts = {kind: columns.lines for kind, columns in self._columns.items()}
        if self.pending.rstrip(b" ").endswith((b"]", b"\n")) and len(self.pending) < _RECENT_BYTES:
            for kind, lines in self._planner.read(
                self._pieces(text.clean(self.pending) + b"\n", self.next_line), self._offset
            ):
                if kind.role == "bar":
                    parts[kind] = LineColumns.stacked([parts[kind], lines]) if kind in parts else lines
        return parts

    def _described(self, group: LineGroup, weight: float | None) -> LineKind:
        sample = self._planner.samples.get(group.kind, " ".join(group.measures))
        dialect = group.kind.dialect
        return LineKind(
            group.use, group.lines.size, int(group.lines[LINE][0]), sample, dialect.name if dialect else None, weight
        )

    def logs(self) -> list[Log]:
        with np.errstate(all="ignore"):
            by_rank = ranks.groups_by_rank(self._lines_by_kind())
            groups = next(iter(by_rank.values()))
            ranked = ranking.with_losses(groups)
            weights = {id(each): round(ranking.weight(each), 1) for each in ranked} if len(ranked) > 1 else {}
            steps = ranks.steps_of_all(by_rank)
        kinds = [
            self._described(each, weights.get(id(each)))
            for each in sorted(groups, key=lambda each: each.lines[POSITION][0])
        ]
        last_digits = dict(self._planner.last_digits)
        for group in reversed(groups):
            last_digits |= group.last_digits
        log = replace(
            self.log,
            notes=steps.notes + joining.disagreements(groups),
            total_steps=steps.total_steps,
            total_may_be_an_epoch=steps.total_may_be_an_epoch,
            steps_per_pass=steps.steps_per_pass,
            line_kinds=kinds,
            last_digits=last_digits,
        )
        log.tags = next(({"dialect": each.dialect} for each in kinds if each.use == "steps" and each.dialect), {})
        if steps.rows:
            self._openings.count_starts(steps.rows)
            log.table, log.row_bytes = steps.rows.as_table(), steps.rows[POSITION]
        log = with_verdict(log, self._scanner, steps.new_step_lines, steps.restart_lines)
        if self._memory.counts:
            log.components = {memory.WHOLE: MemoryStats(**self._memory.counts)}
            if not log.table.size and not log.ending:
                return [replace(log, format="memory", is_step_log=False)]
        has_warned = log.remark("no-cuda") or log.remark("out-of-data")
        return [log] if log.table.size or log.flaws or log.ending or log.total_steps or has_warned else []
