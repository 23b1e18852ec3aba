"""Small tables, as Rich draws them."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from runlog.render import blocks
from runlog.render.canvas import Canvas, Line, Span, line_of


def _console(canvas: Canvas) -> Console:
    return Console(
        file=io.StringIO(),
        width=canvas.width,
        color_system="standard",
        force_terminal=True,
        no_color=False,
    )


def table(
    canvas: Canvas, header: Sequence[str], rows: Iterable[Sequence[str | Span]], numeric: Sequence[int] = ()
) -> list[Line]:
    """Lay out a table. Columns in `numeric` are set to the right and never folded."""
    layout = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(header):
        layout.add_column(
            Text(canvas.safe(title)),
            justify="right" if index in numeric else "left",
            no_wrap=index in numeric,
            overflow="fold",
        )
    for row in rows:
        layout.add_row(*(Text.assemble((canvas.safe(text), style)) for text, style in map(blocks.span_of, row)))
    rendered = _console(canvas).render_lines(layout, pad=False)
    return [line_of(segments) for segments in rendered]


def drawn(block: blocks.Table, canvas: Canvas) -> list[Line]:
    lines = table(canvas, block.header, block.rows, block.numeric)
    return lines + canvas.paragraph(block.footer, "dim") if block.footer else lines
