"""Draws a terminal's screen as SVG, for the README."""

import io
import re

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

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


def screenshot(text, width, title):
    """Draw what a command printed, with its escape codes."""
    screen = Text.from_ansi(text.rstrip("\n"))
    # Few monospaced fonts have braille, so each such character gets a span, and with it a place, of its own.
    for match in _BRAILLE.finditer(screen.plain):
        screen.stylize("none", *match.span())
    console = Console(file=io.StringIO(), width=width, record=True, force_terminal=True, no_color=False)
    console.print(screen, no_wrap=True, overflow="crop")
    return console.export_svg(title=title, theme=_THEME, code_format=_SVG, unique_id="runlog")
