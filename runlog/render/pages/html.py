"""A report as HTML: one file that loads nothing, or a fragment with no script for a notebook."""

import base64
import hashlib
import html
import json
from collections.abc import Callable, Sequence
from importlib import resources

import vl_convert

from runlog import __version__
from runlog.model.finding import Finding
from runlog.model.text import printable
from runlog.render import findings
from runlog.render.blocks import Block, Charts, Findings, Heading, Paragraph, Table, Title, span_of
from runlog.render.canvas import SEVERITY_STYLES
from runlog.render.pages import picture, vega

_HOW_TO = "Point at a chart for values. Scroll to zoom, drag to move, and double-click to go back."
_LONGEST_UNWRAPPED = 28


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _element(tag: str, text: str, classes: str = "") -> str:
    opening = f'{tag} class="{classes.strip()}"' if classes.strip() else tag
    return f"<{opening}>{html.escape(printable(text))}</{tag}>"


def _table(table: Table) -> str:
    def cell(tag: str, index: int, text: str, style: str = "") -> str:
        if index in table.numeric:
            return _element(tag, text, f"number {style}")
        return _element(tag, text, f"long {style}" if len(text) > _LONGEST_UNWRAPPED else style)

    header = "".join(cell("th", index, text) for index, text in enumerate(table.header))
    rows = ("".join(cell("td", index, *span_of(each)) for index, each in enumerate(row)) for row in table.rows)
    footer = _element("p", table.footer, "dim") if table.footer else ""
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="table"><table><thead><tr>{header}</tr></thead><tbody>\n{body}</tbody></table></div>{footer}'


def _finding(group: Sequence[Finding]) -> str:
    """Write the findings that share a rule and a hint."""
    first, style = group[0], SEVERITY_STYLES[group[0].severity]
    parts = [_element("strong", f"{first.severity} {first.rule}", style)]
    for each in group[: findings.MOST_OF_A_RULE]:
        parts.append(f"<p>{_element('span', each.message)} {_element('small', findings.location(each), 'dim')}</p>")
    parts += [_element("p", text, "dim") for text in (findings.more_like_it(group), first.hint) if text]
    return f'<div class="finding {first.severity}">{"".join(parts)}</div>'


def _legend(names: Sequence[str]) -> str:
    boxes = (
        f'<label><input type="checkbox" checked autocomplete="off" value="{html.escape(name)}" '
        f'style="accent-color: {vega.colour(index)}">{html.escape(name)}</label>'
        for index, name in enumerate(names)
    )
    return f'<div class="legend">{"".join(boxes)}</div>' if len(names) > 1 else ""


def _live_charts(block: Charts) -> str:
    is_shared, figures = vega.have_one_legend(block.charts), []
    for chart in vega.thinned(block.charts):
        spec = vega.spec_of(chart, is_interactive=True) | {"config": vega.CONFIG}
        # With no `<` in it, the data can neither end its element nor open a comment.
        data = json.dumps(spec, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
        legend = "" if is_shared else _legend(vega.names_of(chart))
        figures.append(
            f'<figure><figcaption>{_element("strong", chart.title)}{legend}</figcaption><div class="chart"></div>'
            f'<script type="application/json">{data}</script></figure>'
        )
    legend = _legend(vega.names_of(block.charts[0])) if is_shared else ""
    caption = _element("p", f"{block.caption} {_HOW_TO}", "dim")
    return f'{legend}<div class="charts">{"".join(figures)}</div>{caption}'


def _still_charts(block: Charts) -> str:
    """Draw the charts as an image, since a notebook may not run scripts, and inline SVGs would share their ids."""
    svg = base64.b64encode(picture.svg_of(picture.grid(block.charts))).decode()
    return f'<img alt="Charts" src="data:image/svg+xml;base64,{svg}">{_element("p", block.caption, "dim")}'


def _written(block: Block, draw: Callable[[Charts], str]) -> str:
    match block:
        case Title(text, style):
            return _element("h1", text, style)
        case Heading(text):
            return _element("h2", text)
        case Paragraph(text, is_aside):
            return _element("p", text, "dim" if is_aside else "")
        case Table():
            return _table(block)
        case Findings(found):
            return "\n".join(map(_finding, findings.grouped(found)))
        case Charts():
            return draw(block)


def _report(blocks: Sequence[Block], draw: Callable[[Charts], str]) -> str:
    body = "\n".join(_written(each, draw) for each in blocks)
    return f'<style>{_asset("report.css")}</style>\n<div class="runlog">\n{body}\n</div>'


def fragment(blocks: Sequence[Block]) -> str:
    return _report(blocks, _still_charts)


def page(blocks: Sequence[Block]) -> str:
    """Write a whole page. Its policy forbids every request, and every script but its own."""
    has_charts = any(isinstance(each, Charts) for each in blocks)
    scripts = [vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;"), _asset("report.js")] if has_charts else []
    digests = [f"'sha256-{base64.b64encode(hashlib.sha256(each.encode()).digest()).decode()}'" for each in scripts]
    allowed = " ".join(digests) or "'none'"
    policy = f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'unsafe-inline'; script-src {allowed}"
    title = next((each.text for each in blocks if isinstance(each, Title)), "runlog")
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _element("title", title),
        '</head>\n<body style="margin: 0 auto; max-width: 1200px">',
        _report([*blocks, Paragraph(f"Made by runlog {__version__}.", is_aside=True)], _live_charts),
        *(f"<script>{each}</script>" for each in scripts),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)
