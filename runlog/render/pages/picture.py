"""A report as one picture: its verdict over its charts."""

import textwrap
from collections.abc import Iterator, Sequence

import vl_convert

from runlog.analysis.charts import Chart
from runlog.model.text import printable
from runlog.render.blocks import Block, Charts, Findings, Paragraph, Table, Title, span_of
from runlog.render.pages import vega

_WIDTH_PX = 920
_MOST_ROWS = 40
_LINE_LENGTH, _TITLE_LENGTH = 150, 90


def grid(charts: Sequence[Chart]) -> vega.Spec:
    columns = 1 if len(charts) == 1 else 2
    size = {"width": _WIDTH_PX // columns, "height": 440 // columns}
    panels = [
        vega.spec_of(each) | size | {"title": {"text": printable(each.title), "limit": size["width"]}}
        for each in vega.thinned(charts)
    ]
    resolve = {"scale": {"color": "shared" if vega.have_one_legend(charts) else "independent"}}
    return {"concat": panels, "columns": columns, "resolve": resolve, "padding": 16, "config": vega.CONFIG}


def svg_of(spec: vega.Spec) -> bytes:
    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()


def png_of(spec: vega.Spec) -> bytes:
    return vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])


def _said(blocks: Sequence[Block]) -> Iterator[str]:
    """Choose the text under the title. What follows the charts is detail, and is left out."""
    for block in blocks:
        match block:
            case Paragraph(text):
                yield text
            case Findings(found):
                yield from {each.rule: f"{each.severity} {each.rule}: {each.message}" for each in found}.values()
            case Table(header, rows) if len(header) == 2:
                yield from (": ".join(span_of(cell)[0] for cell in row) for row in rows)
            case Table(header, rows):
                yield from (" · ".join(span_of(cell)[0] or "-" for cell in row) for row in (header, *rows[:_MOST_ROWS]))
                yield f"and {len(rows) - _MOST_ROWS:,} more" if len(rows) > _MOST_ROWS else ""
            case Charts(_, caption):
                yield caption
                return


def spec_of(blocks: Sequence[Block]) -> vega.Spec:
    charts = [chart for each in blocks if isinstance(each, Charts) for chart in each.charts]
    titles = [each.text for each in blocks if isinstance(each, Title)]
    said = _said(blocks)
    title = {
        "text": textwrap.wrap(printable(" ".join(titles)), _TITLE_LENGTH),
        "subtitle": [line for text in said for line in textwrap.wrap(printable(text), _LINE_LENGTH)],
    }
    look = {"fontSize": 18, "subtitleFontSize": 12, "subtitleLineHeight": 17, "subtitlePadding": 8, "offset": 20}
    return grid(charts) | {"title": title | look}
