"""Small tables, and whole screens as HTML or SVG pages, as Rich draws them."""

import io
import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from runlog.render.canvas import Canvas, Line, Span, line_of

_BRAILLE = re.compile("([\u2800-\u28ff])")
_THEME = TerminalTheme(
    (24, 26, 32),
    (220, 223, 228),
    [
        (40, 44, 52),
        (240, 113, 120),
        (152, 205, 121),
        (229, 192, 123),
        (97, 175, 239),
        (208, 130, 231),
        (86, 192, 204),
        (220, 223, 228),
    ],
)
# Rich's own template fetches a font from the web.
_SVG = """\
<svg viewBox="0 0 {width} {height}" width="{width}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: {char_height}px; }}
.{unique_id}-title {{ font-family: sans-serif; font-size: 18px; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def as_text(line: Line) -> Text:
    return Text.assemble(*line, no_wrap=True, overflow="crop")


def _console(canvas: Canvas) -> Console:
    return Console(
        file=io.StringIO(),
        width=canvas.width,
        record=True,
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
        spans = [(cell, "") if isinstance(cell, str) else cell for cell in row]
        layout.add_row(*(Text.assemble((canvas.safe(text), style)) for text, style in spans))
    rendered = _console(canvas).render_lines(layout, pad=False)
    return [line_of(segments) for segments in rendered]


def page(lines: Iterable[Line], canvas: Canvas, suffix: str, title: str) -> str:
    """Turn the lines into a self-contained `.html` or `.svg` file."""
    console = _console(canvas)
    if suffix == ".svg":  # few monospaced fonts have braille, so each such character is placed on its own
        lines = [[(part, style) for text, style in line for part in _BRAILLE.split(text) if part] for line in lines]
    console.print(Text("\n").join(map(as_text, lines)), no_wrap=True, overflow="crop")
    if suffix == ".html":
        return console.export_html(theme=_THEME)
    return console.export_svg(title=canvas.clip(title, 60), theme=_THEME, code_format=_SVG, unique_id="runlog")
