"""The board: a row for each run."""

import math
from collections import Counter

from rich.cells import cell_len

from runlog.live.feed import RunView, Snapshot
from runlog.live.watched_run import WatchedRun
from runlog.metrics.figures import loss_text, score_text
from runlog.model.finding import SEVERITY_RANK, Finding
from runlog.render import names
from runlog.render.canvas import SEVERITY_STYLES, Canvas, Line, Span
from runlog.render.screen import hardware, parts
from runlog.render.watch_lines import UNKNOWN, known

_SHORTEST_NAME, _SHORTEST_FINDING = 10, 11
_NUMERIC = ("Step", "Silent", "ETA", "Loss", "Score")
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def _brief(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    unit, length_s = next((each for each in _TIME_UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds / length_s:.0f}{unit}"


def _gravest(view: RunView) -> Finding | None:
    """Return the newest finding, unless that would hide a graver one."""
    return max(reversed(view.findings), key=lambda each: SEVERITY_RANK[each.severity], default=None)


def _gpu_text(view: RunView) -> str:
    indices = list(view.gpu_indices)
    if len(indices) > 2 and indices == list(range(indices[0], indices[-1] + 1)):
        return f"{indices[0]}-{indices[-1]}"
    return ",".join(map(str, indices)) or (f"x{view.gpu_count}" if view.gpu_count else UNKNOWN)


def _cells(view: RunView) -> dict[str, Span]:
    row = view.row
    metrics, latest = (view.progress.metrics, view.progress.latest) if view.progress else ({}, {})
    loss, score = latest.get("train_loss", metrics.get("loss/last")), metrics.get("score/last")
    total = f"/{row.total_steps:,}" if row.total_steps and row.step is not None else ""
    return {
        "Status": (row.status, parts.STATUS_STYLES.get(row.status, "bold red")) if row.status else (UNKNOWN, ""),
        "Step": (known(row.step, "{:,}") + total, ""),
        "Silent": (_brief(row.silent_s), ""),
        "ETA": (_brief(row.eta_s), ""),
        "Loss": (UNKNOWN, "") if loss is None else (loss_text(loss), "" if math.isfinite(loss) else "bold red"),
        "Score": (UNKNOWN if score is None else score_text(score), ""),
        "GPUs": (_gpu_text(view), ""),
    }


def _finding_cell(view: RunView, width: int, canvas: Canvas) -> Span:
    if (finding := _gravest(view)) is None:
        return ("" if view.is_read else canvas.clip("not read", width), "dim")
    text = f"{finding.rule}: {finding.message}" if width > len(finding.rule) + 12 else finding.rule
    return canvas.clip(text, width), SEVERITY_STYLES[finding.severity]


def _padded(text: str, width: int, is_numeric: bool = False) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if is_numeric else text + padding


def in_order(snapshot: Snapshot) -> list[RunView]:
    """Put the live runs with an error first and the old runs last, so that no trouble is below the screen's edge."""

    def rank(view: RunView) -> tuple[bool, bool]:
        is_old = not view.is_followed
        return is_old, is_old or not any(each.severity == "error" for each in view.findings)

    return sorted(snapshot.runs, key=rank)


class Board:
    def __init__(self) -> None:
        self.selected: WatchedRun | None = None  # until a key moves it, the first row is
        self.chosen: list[WatchedRun] = []  # to be overlaid
        self._top = 0

    def current(self, snapshot: Snapshot) -> WatchedRun | None:
        view = snapshot.view_of(self.selected) or next(iter(in_order(snapshot)), None)
        return view.run if view else None

    def move(self, snapshot: Snapshot, rows: int) -> None:
        if current := self.current(snapshot):
            runs = [view.run for view in in_order(snapshot)]
            self.selected = runs[min(len(runs) - 1, max(0, runs.index(current) + rows))]

    def toggle(self, snapshot: Snapshot) -> None:
        self.selected = self.current(snapshot)
        if self.selected in self.chosen:
            self.chosen.remove(self.selected)
        elif self.selected:
            self.chosen.append(self.selected)

    def _table(self, views: list[RunView], current: WatchedRun | None, canvas: Canvas) -> list[Line]:
        rows = [_cells(view) for view in views]
        widths = {key: max(len(key), *(len(row[key][0]) for row in rows)) for key in rows[0]}
        gap = " " if canvas.width < 100 else "  "

        def spare() -> int:
            return canvas.width - 2 - len(gap) - sum(width + len(gap) for width in widths.values())

        for key in sorted(("GPUs", "Score", "ETA"), key=lambda key: any(row[key][0] != UNKNOWN for row in rows)):
            if spare() < _SHORTEST_NAME + _SHORTEST_FINDING:
                del widths[key]
        longest = max(3, *(cell_len(canvas.safe(view.row.name)) for view in views))
        name_width = min(longest, max(_SHORTEST_NAME, min(spare() - _SHORTEST_FINDING, canvas.width // 4)))

        def line(name: Span, cells: dict[str, Span], finding: Span) -> Line:
            middle = [(gap + _padded(cells[key][0], widths[key], key in _NUMERIC), cells[key][1]) for key in widths]
            return [name, *middle, (gap, ""), finding]

        lines = [
            line(
                (_padded("  Run", 2 + name_width), "bold"), {key: (key, "bold") for key in widths}, ("Finding", "bold")
            )
        ]
        for view, row, name in zip(views, rows, names.shortened([each.row.name for each in views], name_width, canvas)):
            marks = (">" if view.run is current else " ") + ("*" if view.run in self.chosen else " ")
            style = "reverse" if view.run is current else "" if view.is_followed else "dim"
            name = _padded(canvas.clip(name, name_width, keep_end=True), name_width)
            lines.append(line((marks + name, style), row, _finding_cell(view, spare() - name_width, canvas)))
        return lines

    def lines(self, snapshot: Snapshot, canvas: Canvas, height: int) -> list[Line]:
        views, current = in_order(snapshot), self.current(snapshot)
        statuses = Counter(view.row.status or "unknown" for view in views)
        tally = ", ".join(f"{count} {status}" for status, count in statuses.items())
        lines = [parts.heading(snapshot, " ".join(snapshot.paths), [tally], canvas)]
        found = [(f"{parts.clock_text(each.time)} {each.run or 'GPU'} ", each.finding) for each in snapshot.found]
        bottom = parts.finding_lines(
            found, snapshot.notice, canvas, max(height // 6, height - len(views) - len(snapshot.gpus) - 6)
        )
        if views:
            room = max(1, height - len(bottom) - 3)
            place = [view.run for view in views].index(current) if current else 0
            self._top = max(0, place - room + 1, min(self._top, place, len(views) - room))
            shown = views[self._top : self._top + room]
            lines += self._table(shown, current, canvas)
            extent = f"  rows {self._top + 1} to {self._top + len(shown)} of {len(views)}"
            lines.append([(extent, "dim")] if len(shown) < len(views) else [])
        if snapshot.gpus and height - len(lines) - len(bottom) >= len(snapshot.gpus) + 2:
            lines += [*hardware.lines(snapshot.gpus, (), canvas, len(snapshot.gpus)), []]
        return lines + bottom
