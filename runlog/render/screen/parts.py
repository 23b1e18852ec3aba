"""What several pages have: the heading and the latest findings."""

import time
from collections.abc import Sequence

from rich.cells import cell_len

from runlog.live.feed import Snapshot
from runlog.model.finding import Finding
from runlog.render import findings
from runlog.render.canvas import SEVERITY_STYLES, Canvas, Line, line_width

STATUS_STYLES = {"running": "green", "old": "dim", "finished": ""}  # any other is trouble
_TITLE = "runlog watch  "


def clock_text(unix_s: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(unix_s))


def heading(snapshot: Snapshot, subject: str, remarks: Sequence[str], canvas: Canvas) -> Line:
    clock = clock_text(snapshot.time)
    room = canvas.width - len(_TITLE) - len(clock)
    parts = canvas.clip(subject, canvas.width // 3, keep_end=True), *remarks
    text = canvas.clip(canvas.dot.join(filter(None, parts)), room - 1)
    return [(_TITLE, "bold"), (text, ""), (clock.rjust(len(clock) + room - cell_len(text)), "dim")]


def finding_lines(found: Sequence[tuple[str, Finding]], notice: str, canvas: Canvas, room: int) -> list[Line]:
    """Show a title and the newest findings that fit, each after its prefix. The latest error keeps its place."""
    newest = list(reversed(range(len(found))))
    errors = [index for index in newest if found[index][1].severity == "error"]
    shown: dict[int, list[Line]] = {}
    for index in dict.fromkeys(errors[:1] + newest):
        prefix, finding = found[index]
        rule = (f"{finding.severity} {finding.rule}: ", SEVERITY_STYLES[finding.severity])
        own = canvas.wrap([(prefix, "dim"), rule, (finding.message, "")], rest="  ")
        if shown and sum(map(len, shown.values())) + len(own) > room:
            break
        shown[index] = own
    counts = findings.tally([finding for _, finding in found])
    title: Line = [("Findings  ", "bold"), (counts or "none", "")]
    if notice:
        title.append((canvas.clip(canvas.dot + notice, canvas.width - line_width(title)), "dim"))
    return [title, *[line for index in sorted(shown) for line in shown[index]][:room]]
