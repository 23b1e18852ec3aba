"""A table of many rows that fits the screen. A Rich table would take longer than analysing the runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from runlog.render import names
from runlog.render.canvas import Canvas, Line, Span

_SHORTEST_NAME = 14
_NAME_SHARE = 0.25  # of the screen, which a minor column does not take from the names
_FEW_ROWS = 12


@dataclass(eq=False)
class TableColumn:
    heading: str
    cells: list[Span]
    rank: int  # where the screen is narrow, the highest gives way first
    is_numeric: bool = False
    is_ornament: bool = False  # left out, and not moved, where there is no room
    is_vital: bool = False  # stays in the table even if it never varies
    is_minor: bool = False  # in a long table, not worth a second line under each row

    @property
    def is_constant(self) -> bool:
        return len(self.cells) > 1 and len(set(self.cells)) == 1

    @property
    def is_idle(self) -> bool:
        return self.is_constant and not self.is_vital

    def labelled(self, row: int) -> Span:
        text, style = self.cells[row]
        return f"{self.heading} {text}", style


def filled(columns: Sequence[TableColumn]) -> list[TableColumn]:
    """Leave out the columns with nothing in them."""
    return [columns[0], *(each for each in columns[1:] if any(text for text, _ in each.cells))]


def _fitted(columns: Sequence[TableColumn], canvas: Canvas) -> tuple[dict[TableColumn, int], int]:
    """Return the width of each column that stays in the table, and the gap between them."""
    first = columns[0]
    widths = {
        each: max(cell_len(canvas.safe(text)) for text in {each.heading, *(text for text, _ in each.cells)})
        for each in columns
    }
    whole_width = widths[first]
    fair_width = max(_SHORTEST_NAME, int(_NAME_SHARE * canvas.width))

    def room_for_first(gap: int) -> int:
        return canvas.width - sum(width + gap for each, width in widths.items() if each is not first)

    for each in sorted(columns[1:], key=lambda each: (each.is_ornament, each.is_idle, each.rank), reverse=True):
        if each.is_ornament or each.is_idle:  # these are not worth clipping a name for
            is_crowded = room_for_first(2) < whole_width
        else:
            is_crowded = room_for_first(1) < min(whole_width, fair_width if each.is_minor else _SHORTEST_NAME)
        if is_crowded:
            del widths[each]
    gap = 2 if room_for_first(2) >= whole_width else 1
    return widths | {first: min(whole_width, room_for_first(gap))}, gap


def lines_of(
    columns: Sequence[TableColumn], canvas: Canvas, remarks: Mapping[int, list[Line]] | None = None
) -> list[Line]:
    """Lay out the table, with `remarks` under their rows.

    A column that does not fit goes under each row, or under the table if it never varies.
    """
    widths, gap = _fitted(columns, canvas)
    first = columns[0]
    moved = [each for each in columns if each not in widths and not each.is_ornament]
    constant = [each for each in moved if each.is_constant]
    left_out = [each for each in moved if each.is_minor and not each.is_constant and len(each.cells) > _FEW_ROWS]
    below = [each for each in moved if each not in constant and each not in left_out]
    short_names = names.shortened([text for text, _ in first.cells], widths[first], canvas)

    def row(cells: Sequence[Span]) -> Line:
        line = []
        for (each, width), (text, style) in zip(widths.items(), cells):
            text = canvas.clip(text, width, keep_end=True)
            padding = " " * (width - cell_len(text))
            line += [(padding + text if each.is_numeric else text + padding, style), (" " * gap, "")]
        return line[:-1]

    lines = [row([(each.heading, "bold") for each in widths])]
    for index, (name, (_, style)) in enumerate(zip(short_names, first.cells)):
        lines.append(row([(name, style), *(each.cells[index] for each in widths if each is not first)]))
        lines += canvas.joined([each.labelled(index) for each in below if each.cells[index][0]], "  ", "  ")
        lines += (remarks or {}).get(index, [])
    lines += canvas.joined([each.labelled(0) for each in constant], "In every row: ", "  ")
    if left_out:
        lines += canvas.paragraph(f"A wider screen also shows: {', '.join(each.heading for each in left_out)}.", "dim")
    return lines
