"""Finding a notebook's outputs, with the line of the file that holds each piece of their text.

A JSON parser tells no lines and gives nothing of a cut file, so it only checks the text and decodes the strings.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from runlog.readers.notebook import Piece
from runlog.readers.notebook.html_tables import HtmlTable, tables_in
from runlog.readers.streams import nesting
from runlog.records.cells import TooDeep
from runlog.records.log import Flaw

_Path = list[str | int]

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[][{},]')
_LONGEST_PATH = 9


@dataclass
class Output:
    """One output's strings by their key, such as `text`, `ename` or `text/html`."""

    parts: dict[str, list[Piece]] = field(default_factory=dict)

    def text(self, key: str) -> str:
        return "".join(text for _, text in self.parts.get(key, ()))

    @cached_property
    def tables(self) -> list[HtmlTable]:
        return tables_in(self.parts.get("text/html", []))


def sound_part(text: str, file: str) -> tuple[str, list[Flaw]]:
    """Return the text up to where it stops being JSON, and the flaw that is there."""
    try:
        nesting.loads(text)
    except TooDeep:
        return text, []
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or "\n" not in text[error.pos :].strip():
            flaw = Flaw("torn-tail", file, "the notebook is cut short", error.lineno)
        else:
            reason = "the notebook stops being JSON here, and nothing after it can be read"
            flaw = Flaw("unreadable-line", file, reason, error.lineno)
        return text[: error.pos], [flaw]
    return text, []


def _strings(text: str) -> Iterator[tuple[_Path, re.Match[str]]]:
    """Yield each string value, with the keys and places that lead to it."""
    path: _Path = []
    for token in _TOKEN.finditer(text):
        if token[2] and path:
            path[-1] = token[1][1:-1]
        elif token[1]:
            yield path, token
        elif token[0] in "[{":
            path.append(0 if token[0] == "[" else "")
        elif token[0] != ",":
            del path[-1:]
        elif path and isinstance(path[-1], int):
            path[-1] += 1


def by_cell(text: str) -> list[list[Output]]:
    """List the outputs of each cell that has any. Pictures are left out."""
    cells: dict[int, dict[int, Output]] = {}
    line, counted = 1, 0
    for path, token in _strings(text):
        match path[:_LONGEST_PATH]:
            case ["cells", int(cell), "outputs", int(place), "data", str(key), *_] if not key.startswith("image/"):
                pass
            case ["cells", int(cell), "outputs", int(place), str(key), *_] if key not in ("data", "metadata"):
                pass
            case _:
                continue
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        try:
            string = json.loads(token[1])
        except json.JSONDecodeError:  # only past a nesting that was too deep to check
            continue
        cells.setdefault(cell, {}).setdefault(place, Output()).parts.setdefault(key, []).append((line, string))
    return [list(outputs.values()) for outputs in cells.values()]
