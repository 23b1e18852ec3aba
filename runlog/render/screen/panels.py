"""Charts side by side, each drawn again only when it has changed, and only a few in one frame."""

import time
from collections.abc import Callable, Sequence

from runlog.render.canvas import Canvas, Line, line_width

Cell = tuple[object, Callable[[int, int], list[Line]]]  # what a picture depends on, and how to draw it at a size

_GAP = 2
_FRAME_S = 0.04  # of drawing, after which the keys get their turn


class Panels:
    """While `is_complete` is false, some places still show their last picture, and another frame is needed."""

    def __init__(self) -> None:
        self.is_complete = True
        self._size = (0, 0)
        self._drawn: dict[int, tuple[object, list[Line]]] = {}

    def lines(self, cells: Sequence[Cell], canvas: Canvas, across: int, height: int) -> list[Line]:
        """Lay out the cells in rows of `across`. `height` is that of each."""
        width = (canvas.width - _GAP * (across - 1)) // across
        if self._size != (width, height):
            self._size, self._drawn = (width, height), {}
        until_s = time.monotonic() + _FRAME_S
        self.is_complete = True
        for place, (content, draw) in enumerate(cells):
            if place in self._drawn and self._drawn[place][0] == content:
                continue
            if time.monotonic() > until_s:
                self.is_complete = False
                break
            self._drawn[place] = content, draw(width, height)
        pictures = [self._drawn.get(place, (None, []))[1] for place in range(len(cells))]
        lines: list[Line] = []
        for start in range(0, len(cells), across):
            for row in range(height):
                parts = [picture[row] if row < len(picture) else [] for picture in pictures[start : start + across]]
                lines.append(
                    [span for part in parts for span in (*part, (" " * (width + _GAP - line_width(part)), ""))]
                )
        return lines
