"""The parts of a report that has no width to fit. Their text is raw: whoever writes them out makes it inert."""

from collections.abc import Sequence
from typing import NamedTuple

from runlog.analysis.charts import Chart
from runlog.model.finding import Finding
from runlog.render.canvas import Span


class Title(NamedTuple):
    text: str
    style: str = ""  # as in a terminal


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str
    is_aside: bool = False


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str | Span]]
    numeric: Sequence[int] = ()
    footer: str = ""


class Findings(NamedTuple):
    found: Sequence[Finding]


class Charts(NamedTuple):
    charts: Sequence[Chart]
    caption: str = ""


Block = Title | Heading | Paragraph | Table | Findings | Charts


def span_of(cell: str | Span) -> Span:
    return (cell, "") if isinstance(cell, str) else cell


def filled(*blocks: Block) -> list[Block]:
    """Leave out the blocks with nothing in them."""
    return [each for each in blocks if (each.rows if isinstance(each, Table) else each[0])]
