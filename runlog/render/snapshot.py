"""What held a memory snapshot's peak: a bar of the phases, and a table of the user's lines."""

from runlog.model.units import excerpt, plural, size
from runlog.records.snapshot import Snapshot
from runlog.render import labelled, tables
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


def phase_lines(snapshot: Snapshot | None, canvas: Canvas) -> list[Line]:
    if snapshot is None or not snapshot.phase_bytes:
        return []
    shares = {str(phase): held / snapshot.peak_bytes for phase, held in snapshot.phase_bytes.items()}
    return labelled.bar("Made in", {phase: share for phase, share in shares.items() if share >= 0.0005}, _LOOKS, canvas)


def lines_of(snapshot: Snapshot | None, canvas: Canvas) -> list[Line]:
    if snapshot is None or not snapshot.allocations or not snapshot.peak_bytes:
        return []
    shown, rest = snapshot.allocations[:_MOST_ROWS], snapshot.allocations[_MOST_ROWS:]
    functions = [excerpt(each.function, _FUNCTION_WIDTH) for each in shown]
    width = max(20, canvas.width - _NUMBERS_WIDTH - max(map(len, ["Function", *functions])))
    rows = [
        (
            canvas.clip(each.where, width, keep_end=True),
            function,
            size(each.bytes),
            f"{each.bytes / snapshot.peak_bytes:.0%}",
            f"{each.blocks:,}",
        )
        for each, function in zip(shown, functions)
    ]
    lines = tables.table(canvas, ("Made at", "Function", "Held", "Share", "Blocks"), rows, (2, 3, 4))
    if rest:
        more = f"and {size(sum(each.bytes for each in rest))} from {plural(len(rest), 'more line')}"
        lines += canvas.paragraph(more, "dim")
    return lines
