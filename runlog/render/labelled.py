"""Rows of a summary, each under a label at the left."""

from runlog.render.canvas import Canvas, Line, Span

WIDTH = 12


def row(label: str, items: list[Span], canvas: Canvas) -> list[Line]:
    lines = canvas.joined(items, " " * WIDTH, " " * WIDTH)
    lines[0][0] = f"{label:<{WIDTH}}", "cyan"
    return lines


def bar(title: str, shares: dict[str, float], looks: dict[str, tuple[str, str]], canvas: Canvas) -> list[Line]:
    width, line, done = min(canvas.width - WIDTH, 68), [(f"{title:<{WIDTH}}", "cyan")], 0.0
    for label, share in shares.items():
        glyph, colour = looks[label]
        line.append((canvas.glyph(glyph) * (round(min(1, done + share) * width) - round(done * width)), colour))
        done += share
    key = [(f"{canvas.glyph(looks[label][0])} {label} {share:.1%}", looks[label][1]) for label, share in shares.items()]
    return [line, *row("", key, canvas)]
