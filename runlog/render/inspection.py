"""How a log was understood, as text."""

from runlog.analysis.inspecting import Inspection
from runlog.model.text import printable
from runlog.model.units import plural
from runlog.records.log import LineKind
from runlog.render import tables
from runlog.render.canvas import Canvas, Line, spaced

_MOST_KINDS = 12
_MOST_UNUSED_KINDS = 3
_MOST_KEYS = 40
_MOST_RIVALS = 5
_MOST_TRAININGS = 12
_UNUSED = ("passed over", "another bar")


def _and_more(count: int, noun: str, canvas: Canvas, indent: str = "  ") -> list[Line]:
    if count <= 0:
        return []
    return canvas.paragraph(f"and {plural(count, f'more {noun}')}; --format json lists them", "dim", indent)


def _kind(kind: LineKind, canvas: Canvas) -> list[Line]:
    about = f": {plural(kind.lines, 'time')} from line {kind.first_line:,}"
    if kind.weight is not None:
        about += f", weight {kind.weight:.1f}"
    if kind.dialect:
        about += f", dialect {kind.dialect}"
    return [
        [(f"  {kind.use}", "yellow" if kind.use in _UNUSED else "green"), (canvas.safe(about), "")],
        [("    " + canvas.clip(" ".join(kind.sample.split()), canvas.width - 4), "dim")],
    ]


def _line_kinds(found: Inspection, canvas: Canvas) -> list[Line]:
    """List the kinds of line that could be the steps, then the others that were used, then the commonest unused."""
    rivals = sorted((each for each in found.lines if each.weight is not None), key=lambda each: -(each.weight or 0))
    others = sorted((each for each in found.lines if each.weight is None), key=lambda each: -each.lines)
    used = [each for each in others if each.use not in _UNUSED]
    unused = [each for each in others if each.use in _UNUSED]
    shown = (rivals[:_MOST_RIVALS] + used)[:_MOST_KINDS] + unused[: _MOST_UNUSED_KINDS if found.rows else _MOST_KINDS]
    lines: list[Line] = [[("Kinds of line", "bold")]] if shown else []
    if rivals:
        about = (
            "Several kinds could be the training steps. The weight is higher with more lines, a step counter, a plain "
            "loss and a learning rate."
        )
        lines += canvas.paragraph(about, "dim", "  ")
    for kind in shown:
        lines += _kind(kind, canvas)
    return lines + _and_more(len(found.lines) - len(shown), "kind", canvas)


def _trainings(found: Inspection, canvas: Canvas) -> list[Line]:
    if len(found.trainings) < 2:
        return []
    lines: list[Line] = [[("Trainings", "bold")]]
    shown = [each for each in found.trainings if each["number"] <= _MOST_TRAININGS or each["chosen"]]
    for each in shown:
        name = f"  {each['number']}" + (f" ({each['label']})" if each["label"] else "")
        about = f": {plural(each['rows'], 'record')}" + (f" from line {each['line']:,}" if each["line"] else "")
        if each["why"]:
            about += f"; {each['why']}"
        if each["chosen"]:
            about += "; the fields below are from this training"
        lines += canvas.wrap([(name.strip(), "green" if each["chosen"] else ""), (about, "")], first="  ", rest="    ")
    return lines + _and_more(len(found.trainings) - len(shown), "training", canvas)


def _weighed(found: Inspection, canvas: Canvas) -> list[Line]:
    """List the keys of each field for which some key was not taken."""
    lines: list[Line] = []
    for name, keys in found.weighed.items():
        if all(each["chosen"] for each in keys):
            continue
        if name in found.fields:
            outcome = found.fields[name]["why"] or ("derived instead" if found.fields[name]["derived"] else "")
        else:
            outcome = "left open" if name in found.doubts else "none was used"
        lines += canvas.paragraph(f"{name}: {outcome}" if outcome else name, "", "  ")
        for each in sorted(keys, key=lambda each: not each["chosen"])[:_MOST_RIVALS]:
            verdict = "chosen" if each["chosen"] else each["why"]
            about = f"{each['key']} ({plural(each['rows'], 'row')})" + (f": {verdict}" if verdict else "")
            lines += canvas.paragraph(about, "green" if each["chosen"] else "dim", "    ")
        lines += _and_more(len(keys) - _MOST_RIVALS, "key", canvas, "    ")
    return [[("Candidate keys", "bold")], *lines] if lines else []


def _scores(found: Inspection, canvas: Canvas) -> list[Line]:
    if not found.scores:
        return []
    lines: list[Line] = [[("Score", "bold")]]
    for each in found.scores[:_MOST_RIVALS]:
        about = f"{each['key']} ({'higher' if each['higher_is_better'] else 'lower'} is better): "
        about += f"chosen; {each['why']}" if each["chosen"] else each["why"]
        lines += canvas.wrap([(about, "green" if each["chosen"] else "dim")], first="  ", rest="    ")
    lines += _and_more(len(found.scores) - _MOST_RIVALS, "key", canvas)
    return lines + canvas.paragraph("--score KEY[:min|max] chooses another.", "dim", "  ")


def _map_lines(found: Inspection) -> list[str]:
    """Write the table that settles the doubts. Each field's other answers are comments, so that it is valid TOML."""
    lines = []
    for doubt in found.doubts.values():
        lines += doubt["map_lines"][:1] + [f"# {each}" for each in doubt["map_lines"][1:_MOST_RIVALS]]
    return ["[map]", *lines] if lines else []


def _fields(found: Inspection, canvas: Canvas) -> list[Line]:
    rows = [
        (
            name,
            each["key"] or "",
            each["unit"] or "",
            each["why"] or ("derived from this key" if each["derived"] else ""),
        )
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
    if _map_lines(found):
        return (
            "To set the fields that were left open, put this in runlog.toml. Check each key and unit; a # marks an "
            "alternative:"
        )
    if found.format == "trace":
        return "`runlog summarize` shows where the time of this trace went."
    advice = "To fill a field from another key, pass --map FIELD=KEY:UNIT."
    if found.format == "console":
        advice += " To have other lines read, describe them in a file and pass --dialect FILE."
    return advice


def text_of(found: Inspection, canvas: Canvas) -> str:
    rows = plural(found.rows, "row" if found.step_unit == "row" else f"{found.step_unit} record")
    opening = canvas.wrap([(found.source, "bold"), (f": {found.format or 'no known format'}, {rows}", "")], rest="  ")
    if len(found.files) > 1:
        opening += canvas.paragraph(f"Read from {', '.join(found.files[:8])}.", "dim", "  ")
    details = [part(found, canvas) for part in (_line_kinds, _trainings, _fields, _weighed, _scores, _remarks)]
    text = canvas.text(spaced([opening, *details, canvas.paragraph(_way_out(found), "dim")]))
    if to_copy := found.dialect.splitlines() if found.dialect else _map_lines(found):  # so it is left unwrapped
        text += "\n" + "".join(f"{printable(line)}\n" for line in to_copy)
    return text
