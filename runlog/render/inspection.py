"""How a log was understood, as text."""

from runlog.analysis.inspecting import Inspection
from runlog.model.text import printable
from runlog.model.units import plural
from runlog.render import tables
from runlog.render.canvas import Canvas, Line, spaced

_MOST_KINDS = 15
_MOST_KEYS = 40
_UNUSED = ("passed over", "another bar")


def _line_kinds(found: Inspection, canvas: Canvas) -> list[Line]:
    """List the kinds of line: first those that were used, and then the most frequent."""
    kinds = sorted(found.lines, key=lambda each: (each.use in _UNUSED, -each.lines))
    lines: list[Line] = [[("Kinds of line", "bold")]] if kinds else []
    for kind in kinds[:_MOST_KINDS]:
        about = f": {plural(kind.lines, 'time')} from line {kind.first_line:,}"
        if kind.dialect:
            about += f", dialect {kind.dialect}"
        lines.append([(f"  {kind.use}", "yellow" if kind.use in _UNUSED else "green"), (canvas.safe(about), "")])
        lines.append([("    " + canvas.clip(" ".join(kind.sample.split()), canvas.width - 4), "dim")])
    if len(kinds) > _MOST_KINDS:
        rest = f"and {plural(len(kinds) - _MOST_KINDS, 'more kind')}; --format json lists them"
        lines += canvas.paragraph(rest, "dim", "  ")
    return lines


def _fields(found: Inspection, canvas: Canvas) -> list[Line]:
    rows = [
        (name, each["key"] or "", each["unit"] or "", each["why"] or ("worked out from it" if each["derived"] else ""))
        for name, each in found.fields.items()
    ]
    return tables.table(canvas, ("Field", "Key", "Unit", "Why"), rows) if rows else []


def _remarks(found: Inspection, canvas: Canvas) -> list[Line]:
    keys = ", ".join(found.other_keys[:_MOST_KEYS])
    if len(found.other_keys) > _MOST_KEYS:
        keys += f", and {len(found.other_keys) - _MOST_KEYS:,} more"
    flaws = ", ".join(f"{count:,} x {kind}" for kind, count in found.flaws.items())
    remarks = [("Other keys", keys), ("Not read", flaws)]
    if ending := found.ending:
        place = f", line {ending.line:,}" if ending.line else ""
        remarks.append(("Ending", f"{ending.cause}{place}: {ending.evidence}"))
    remarks += [("Note", note) for note in found.notes]
    lines = []
    for label, text in remarks:
        if text:
            lines += canvas.wrap([(f"{label}: ", "bold"), (text, "")], rest="  ")
    return lines


def _way_out(found: Inspection) -> str:
    if found.dialect:
        return "Save this as mine.toml, give each group the name of its field, and pass --dialect mine.toml:"
    advice = "To fill a field from another key, pass --map FIELD=KEY:UNIT."
    if found.format == "console":
        advice += " To have other lines read, describe them in a file and pass --dialect FILE."
    return advice


def text_of(found: Inspection, canvas: Canvas) -> str:
    rows = plural(found.rows, "row" if found.step_unit == "row" else f"{found.step_unit} record")
    opening = canvas.wrap([(found.source, "bold"), (f": {found.format or 'no known format'}, {rows}", "")], rest="  ")
    if len(found.files) > 1:
        opening += canvas.paragraph(f"Read from {', '.join(found.files[:8])}.", "dim", "  ")
    details = _line_kinds(found, canvas), _fields(found, canvas), _remarks(found, canvas)
    text = canvas.text(spaced([opening, *details, canvas.paragraph(_way_out(found), "dim")]))
    if found.dialect:  # it is left unwrapped, so that it can be copied
        text += "\n" + "".join(f"{printable(line)}\n" for line in found.dialect.splitlines())
    return text
