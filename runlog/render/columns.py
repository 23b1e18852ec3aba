"""A table of many rows that fits the screen. A Rich table would take longer than analysing the runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from runlog.render.canvas import Canvas, Line, Span

_SHORTEST_NAME = 14


@dataclass(eq=False)
class TableColumn:
    heading: str
    cells: list[Span]
    rank: int  # where the screen is narrow, the highest gives way first
    is_numeric: bool = False
    is_ornament: bool = False  # left out, and not moved, where there is no room

    @property
    def is_constant(self) -> bool:
        return len(self.cells) > 1 and len(set(self.cells)) == 1

    def labelled(self, row: int) -> Span:
        text, style = self.cells[row]
        return f"{self.heading} {text}", style


def _fitted(columns: Sequence[TableColumn], canvas: Canvas) -> tuple[dict[TableColumn, int], int]:
    """Return the width of each column that stays in the table, and the gap between them."""
    first = columns[0]
    widths = {
        each: max(cell_len(canvas.safe(text)) for text in {each.heading, *(text for text, _ in each.cells)})
        for each in columns
    }
    whole_width = widths[first]

    def room_for_first(gap: int) -> int:
        return canvas.width - sum(width + gap for each, width in widths.items() if each is not first)

    for each in sorted(columns[1:], key=lambda each: (each.is_ornament, each.is_constant, each.rank), reverse=True):
        if each.is_ornament or each.is_constant:  # these are not worth clipping a name for
            is_crowded = room_for_first(2) < whole_width
        else:
            is_crowded = room_for_first(1) < min(whole_width, _SHORTEST_NAME)
        if is_crowded:
            del widths[each]
    gap = 2 if room_for_first(2) >= whole_width else 1
    return widths | {first: min(whole_width, room_for_first(gap))}, gap


def lines_of(columns: Sequence[TableColumn], canvas: Canvas) -> list[Line]:
    """Lay out the table. A column that does not fit goes under each row, or under the table if it never varies."""
    widths, gap = _fitted(columns, canvas)
    moved = [each for each in columns if each not in widths and not each.is_ornament]

    def row(cells: Sequence[Span]) -> Line:
        line = []
        for (each, width), (text, style) in zip(widths.items(), cells):
            text = canvas.clip(text, width, keep_end=True)
            padding = " " * (width - cell_len(text))
            line += [(padding + text if each.is_numeric else text + padding, style), (" " * gap, "")]
        return line[:-1]

    below = [each for each in moved if not each.is_constant]
    lines = [row([(each.heading, "bold") for each in widths])]
    for index in range(len(columns[0].cells)):
        lines.append(row([each.cells[index] for each in widths]))
        lines += canvas.joined([each.labelled(index) for each in below if each.cells[index][0]], "  ", "  ")
    return lines + canvas.joined([each.labelled(0) for each in moved if each not in below], "In every row: ", "  ")
