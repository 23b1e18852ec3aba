"""The job's output that has not been written yet."""

import re
from collections import deque

Piece = tuple[float, bytes]  # with the time at which it came

_PIECE_BYTES = 150  # what Python needs for a piece, beyond its content
_LINE_END = re.compile(rb"[\r\n]")


class Backlog:
    """Holds output in order. If some must be lost, the oldest goes, since a job's last words say how it ended.

    It is cut only between lines, as half a number would be read as another number.
    """

    def __init__(self) -> None:
        self._pieces: deque[Piece] = deque()
        self._rest_of_line: list[Piece] = []  # of the last line that was taken before a gap
        self._is_mid_line = self._is_skipping_line = False
        self.held_bytes = self.lost_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._pieces or self._rest_of_line)

    def _pop(self) -> Piece:
        time_s, data = self._pieces.popleft()
        self.held_bytes -= len(data) + _PIECE_BYTES
        return time_s, data

    def _put_back(self, time_s: float, data: bytes) -> None:
        if data:
            self._pieces.appendleft((time_s, data))
            self.held_bytes += len(data) + _PIECE_BYTES

    def _pop_line(self) -> Piece:
        """Remove the oldest piece up to its first line end, or all of it if it has none."""
        time_s, data = self._pop()
        end = found.end() if (found := _LINE_END.search(data)) else len(data)
        self._put_back(time_s, data[end:])
        return time_s, data[:end]

    def add(self, time_s: float, data: bytes) -> None:
        self._pieces.append((time_s, data))
        self.held_bytes += len(data) + _PIECE_BYTES

    def shrink_to(self, most_bytes: int) -> None:
        while self._pieces and (self.held_bytes > most_bytes or self._is_skipping_line):
            if self._is_mid_line:
                time_s, data = self._pop_line()
                self._rest_of_line.append((time_s, data if _LINE_END.search(data) else data + b"\n"))
                self._is_mid_line, self._is_skipping_line = False, not _LINE_END.search(data)
                continue
            time_s, data = self._pop()
            excess_bytes = self.held_bytes + len(data) + _PIECE_BYTES - most_bytes
            found = _LINE_END.search(data, max(0, min(excess_bytes, len(data)) - 1))
            end = found.end() if found else len(data)
            self._put_back(time_s, data[end:])
            self.lost_bytes += end
            self._is_skipping_line = not found

    def take(self, most_bytes: float) -> list[Piece]:
        """Remove the oldest pieces that fit, counting what each needs beyond its content."""
        self.shrink_to(self.held_bytes)
        taken, self._rest_of_line = self._rest_of_line, []
        until_bytes = self.held_bytes - most_bytes
        while self._pieces and self.held_bytes - len(self._pieces[0][1]) - _PIECE_BYTES >= until_bytes:
            taken.append(self._pop())
        if taken:
            self._is_mid_line = not taken[-1][1].endswith((b"\n", b"\r"))
        return taken
