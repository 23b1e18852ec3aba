"""Reports as Markdown that is fit for a pull request."""

import re
from collections.abc import Sequence

from runlog.model.finding import Finding
from runlog.model.text import printable
from runlog.render import findings
from runlog.render.blocks import Block, Charts, Findings, Heading, Paragraph, Table, Title, span_of

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}  # the last keeps a name from being notified
_SPECIAL = re.compile(r"[\\`*\[\]|~#$<>&@]|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: str) -> str:
    return _SPECIAL.sub(lambda char: _ENTITIES.get(char[0], f"\\{char[0]}"), printable(text))


def _table(table: Table) -> str:
    rule = ["--:" if index in table.numeric else "---" for index in range(len(table.header))]
    lines = [map(escaped, table.header), rule, *([escaped(span_of(cell)[0]) for cell in row] for row in table.rows)]
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return f"{text}\n\n{escaped(table.footer)}" if table.footer else text


def _finding(finding: Finding) -> str:
    place = f" ({escaped(findings.location(finding))})" if finding.file else ""
    return f"- **{finding.severity}** `{finding.rule}`{place}: {escaped(finding.message)}. {escaped(finding.hint)}"


def _written(block: Block) -> str:
    match block:
        case Title(text):
            return f"## {escaped(text)}"
        case Heading(text):
            return f"### {escaped(text)}"
        case Paragraph(text):
            return escaped(text)
        case Table():
            return _table(block)
        case Findings(found):
            return "\n".join(map(_finding, found))
        case Charts():
            return ""


def text_of(blocks: Sequence[Block]) -> str:
    return "\n\n".join(filter(None, map(_written, blocks))) + "\n"
