"""Reading a cell as the console log that its outputs amount to."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.model.ending import Ending
from runlog.model.units import excerpt
from runlog.readers.console.decoder import ConsoleDecoder
from runlog.readers.endings.memory import figures_in
from runlog.readers.endings.signatures import cause_of
from runlog.readers.notebook import Piece
from runlog.readers.notebook.outputs import Output
from runlog.readers.streams import text
from runlog.readers.streams.content import Head
from runlog.records.log import Log

FORMAT = "notebook"

_WIDGET = "application/vnd.jupyter.widget-view+json"
_LONGEST_EVIDENCE = 300
_NAMED_LINE = re.compile(r"(?<=\bline )\d+(?:,\d{3})*")


def shown(cell: list[Output]) -> Iterator[Piece]:
    """Yield the text of a cell's streams and displays. Its value, such as `TrainOutput(...)`, is no part of its log."""
    stream = None
    for output in cell:
        if output.text("name") != stream or "text" not in output.parts:
            yield 0, ""
        stream = output.text("name")
        yield from output.parts.get("text", ())
        if output.tables:
            yield from (piece for table in output.tables if not table.is_data_frame for piece in table.printed())
        # A widget's text is its state when it was made, so its bar stands at 0 for ever.
        elif output.text("output_type") == "display_data" and _WIDGET not in output.parts:
            yield from output.parts.get("text/plain", ())


def data_frames(cell: list[Output]) -> Iterator[Piece]:
    for output in cell:
        for table in output.tables:
            yield from table.printed()


def _joined(pieces: Iterator[Piece]) -> tuple[bytes, list[int]]:
    """Join pieces into lines, and list the file's line for each. A piece of line 0 ends any line that is open."""
    parts: list[str] = []
    lines: list[int] = []
    is_open = False
    for line, piece in (*pieces, (0, "")):
        if not line and is_open:
            parts.append("\n")
            is_open = False
        if not piece:
            continue
        if is_open and piece.partition("\n")[0].strip():  # a bar is found where it was last drawn
            lines[-1] = line
        lines += [line] * (piece.count("\n", 0, -1) + (not is_open))
        parts.append(piece)
        is_open = not piece.endswith("\n")
    return "".join(parts).encode(errors="replace"), lines


def as_console(pieces: Iterator[Piece], head: Head) -> Log:
    """Read the pieces as a console log, and give it the file's own line numbers."""
    printed, lines = _joined(pieces)
    if not re.search(rb"\d", printed):
        return Log(head.name, FORMAT)
    decoder = ConsoleDecoder(Head(head.name, b"\n", head.dialects))
    decoder.feed(printed)
    decoder.finish()
    log = next(iter(decoder.logs()), decoder.log)

    def own(line: int | None) -> int:
        return lines[min(line or 1, len(lines)) - 1]

    def with_own_lines(said: str) -> str:
        return _NAMED_LINE.sub(lambda number: str(own(int(number[0].replace(",", "")))), said)

    renamed = {with_own_lines(key): column for key, column in log.table.numbers.items()}
    if len(renamed) == len(log.table.numbers):  # two keys that are named for their lines may share one of the file's
        log.table.numbers = renamed
    log.table.lines[:] = np.take(lines, log.table.lines - 1, mode="clip")
    return replace(
        log,
        format=FORMAT,
        ending=log.ending and replace(log.ending, line=own(log.ending.line)),
        restarts=[replace(each, line=own(each.line)) for each in log.restarts],
        remarks=[each._replace(line=own(each.line)) for each in log.remarks],
        line_kinds=[each._replace(first_line=own(each.first_line)) for each in log.line_kinds],
        notes=list(map(with_own_lines, log.notes)),
    )


def _error_of(cell: list[Output], file: str) -> Ending | None:
    if (error := next((each for each in cell if "ename" in each.parts), None)) is None:
        return None
    name = error.text("ename")
    # An editor that reports a dead kernel gives no name, and puts its message where the traceback belongs.
    message = text.ANSI.sub("", error.text("evalue" if name else "traceback")).strip()
    evidence = excerpt(message.partition("\n")[0], _LONGEST_EVIDENCE) or name
    cause = cause_of(name, excerpt(" ".join(message.split()), 4000))
    memory = figures_in(excerpt(message, 4000)) if cause == "gpu-oom" else None
    return Ending(cause, evidence or None, name or None, file=file, line=error.parts["ename"][0][0], memory=memory)


def log_of(cell: list[Output], head: Head) -> Log:
    log, error = as_console(shown(cell), head), _error_of(cell, head.name)
    # What a script printed as it died says more than the error by which the cell passes that on.
    if error and (error.cause != "exception" or not log.ending or log.ending.is_doubtful or log.ending.is_echo):
        return replace(log, ending=error, status=error.status)
    return log
