"""What held a memory snapshot's peak: a bar of the phases, and a table of the user's lines."""

from runlog.model.units import excerpt, plural, size
from runlog.records.snapshot import Snapshot
from runlog.render import labelled, tables
from runlog.render.blocks import Table, span_of
from runlog.render.canvas import Canvas, Line

_MOST_ROWS = 8
_FUNCTION_WIDTH = 20
_NUMBERS_WIDTH = 30
_LOOKS = {
    "forward": ("█", "green"),
    "backward": ("▓", "cyan"),
    "optimizer": ("▒", "yellow"),
    "other": ("░", "dim"),
    "no frames": ("•", "magenta"),
    "before recording": ("─", "blue"),
}


def phase_shares(snapshot: Snapshot | None) -> dict[str, float]:
    if snapshot is None:
        return {}
    shares = {str(phase): held / snapshot.peak_bytes for phase, held in snapshot.phase_bytes.items()}
    return {phase: share for phase, share in shares.items() if share >= 0.0005}


def phase_lines(snapshot: Snapshot | None, canvas: Canvas) -> list[Line]:
    shares = phase_shares(snapshot)
    return labelled.bar("Made in", shares, _LOOKS, canvas) if shares else []


def table_of(snapshot: Snapshot | None) -> Table | None:
    if snapshot is None or not snapshot.allocations or not snapshot.peak_bytes:
        return None
    rows = [
        (
            each.where,
            excerpt(each.function, _FUNCTION_WIDTH),
            size(each.bytes),
            f"{each.bytes / snapshot.peak_bytes:.0%}",
            f"{each.blocks:,}",
        )
        for each in snapshot.allocations[:_MOST_ROWS]
    ]
    rest = snapshot.allocations[_MOST_ROWS:]
    more = f"and {size(sum(each.bytes for each in rest))} from {plural(len(rest), 'more line')}" if rest else ""
    return Table(("Made at", "Function", "Held", "Share", "Blocks"), rows, (2, 3, 4), more)


def lines_of(snapshot: Snapshot | None, canvas: Canvas) -> list[Line]:
    if (table := table_of(snapshot)) is None:
        return []
    width = max(20, canvas.width - _NUMBERS_WIDTH - max(len(row[1]) for row in (table.header, *table.rows)))
    rows = [(canvas.clip(span_of(where)[0], width, keep_end=True), *cells) for where, *cells in table.rows]
    return tables.drawn(table._replace(rows=rows), canvas)
