"""Lays out the dead runs of a folder, and says what they have in common."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime

from runlog.analysis import folder
from runlog.analysis.comparison.sides import cause_of, has_died
from runlog.analysis.diagnosis.death import bad_from_step
from runlog.analysis.jobs import Job
from runlog.model.units import duration, excerpt, plural
from runlog.readers.endings.quoting import telling_part
from runlog.render import columns
from runlog.render.canvas import Canvas, Line, Span
from runlog.render.columns import TableColumn

_RETRY: dict[bool | None, Span] = {True: ("yes", "green"), False: ("no", "red"), None: ("maybe", "")}
_MOST_COUNTED = 6
_SUSPECT_SHARE = 0.2  # of the deaths from hardware; among many, some meet on one node by chance
_FEW_ERRORS = 12  # each of which may take a second line
_SHORTEST_QUOTE = 60
_INDENT = "  "


def status_cell(run: Job) -> Span:
    return cause_of(run) or run.status or "", "bold red" if has_died(run) else ""


def reached(run: Job) -> str:
    """Say how far a run came, as in `299/1,000` or `epoch 3/10`."""
    step = run.metrics["steps/last"]
    if step is None and run.ending:
        step = run.ending.step
    if step is None:
        return plural(run.step_count, "row") if run.step_count else "no step"
    total = run.total_steps or (run.ending and run.ending.total_steps)
    text = f"{step:,}/{total:,}" if total else f"{step:,}"
    return f"epoch {text}" if run.step_unit == "epoch" else text


def time_text(seconds: float | None) -> str:
    if not seconds:
        return ""
    return f"{seconds:.0f} s" if 1 <= seconds < 120 else duration(1000 * seconds)


def _when(run: Job) -> str:
    """Write the local time of a death. `~` marks the last sign of life, where the death has no time of its own."""
    stated_s = run.ending and run.ending.time
    if time_s := stated_s or run.last_stamp_s or run.written_s:
        with contextlib.suppress(ValueError, OverflowError, OSError):
            moment = datetime.fromtimestamp(time_s)
            text = f"{moment:%b %d %H:%M}" if 0 <= (date.today() - moment.date()).days < 330 else f"{moment:%Y-%m-%d}"
            return text if stated_s else f"~{text}"
    return ""


def _error_kind(run: Job) -> tuple[str, str, bool]:
    """Give what the runs that died of one error share. Its numbers, such as a job's id, may differ."""
    return status_cell(run)[0], re.sub(r"\d+", "0", run.ending.quotation if run.ending else ""), run.is_doomed


def dead_among(runs: Sequence[Job], keeps_order: bool) -> list[Job]:
    """List the dead runs, with those of one error together unless an order was asked for."""
    dead = list(filter(has_died, runs))
    return dead if keeps_order else sorted(dead, key=_error_kind)


def table(dead: Sequence[Job]) -> list[TableColumn]:
    hosts = [excerpt((run.fate()["host"] or "").partition(".")[0], 24) for run in dead]
    if any(map(str.isdigit, hosts)):  # an address is no name with a domain
        hosts = [excerpt(run.fate()["host"] or "", 24) for run in dead]
    return columns.filled(
        [
            TableColumn("Dead run", [(run.name, "bold") for run in dead], 0),
            TableColumn("Cause", list(map(status_cell, dead)), 0, is_vital=True),
            TableColumn("Reached", [(reached(run), "") for run in dead], 1, is_numeric=True),
            TableColumn("Ran", [(time_text(run.ran_s), "") for run in dead], 3, is_numeric=True),
            TableColumn("When", [(_when(run), "") for run in dead], 4, is_numeric=True, is_vital=True),
            TableColumn("Node", [(host, "") for host in hosts], 2, is_vital=True),
            TableColumn("Retry", [_RETRY[run.retry] for run in dead], 1, is_vital=True),
        ]
    )


def error_text(run: Job, length: int) -> str:
    """Quote the error, and add its place in the user's code if that leaves room for it."""
    if run.ending is None:
        return ""
    frame = re.split(r"[/\\]", run.ending.frame or "")[-1]
    place = f" ({frame})" if frame else ""
    if length - len(place) < min(_SHORTEST_QUOTE, len(run.ending.quotation)):
        place = ""
    return telling_part(run.ending, length - len(place)) + place


def _remarks(alike: Sequence[Job], quote_length: int, canvas: Canvas) -> list[Line]:
    last, label = alike[-1], ""
    if len(alike) > 1:
        are_same = len({run.ending and (run.ending.quotation, run.ending.frame) for run in alike}) == 1
        label = f"all {len(alike):,} above: " if are_same else f"the {len(alike):,} above, e.g. "
    text = error_text(last, quote_length - len(_INDENT + label))
    lines = canvas.paragraph(label + text, "dim", _INDENT) if text else []
    if last.is_doomed:
        bad_from = bad_from_step(last.findings)
        fault = "Memory was leaking" if bad_from is None else "Training had gone bad"
        since = f" at {last.step_unit} {bad_from:,}" if bad_from is not None and len(alike) == 1 else ""
        lines += canvas.paragraph(f"{fault}{since} before that.", "yellow", _INDENT)
    return lines


def lines_of(dead: Sequence[Job], canvas: Canvas) -> list[Line]:
    """Lay out a row for each dead run. An error is quoted once, under the rows that share it."""
    bunches = [list(alike) for _, alike in itertools.groupby(dead, _error_kind)]
    quote_length = canvas.width * 3 // 2 if len(bunches) <= _FEW_ERRORS else canvas.width
    remarks, row = {}, -1
    for alike in bunches:
        row += len(alike)
        remarks[row] = _remarks(alike, quote_length, canvas)
    return columns.lines_of(table(dead), canvas, remarks) if dead else []


def legend(dead: Sequence[Job]) -> list[str]:
    is_marked = any(_when(run).startswith("~") for run in dead)
    return (
        ["A time with ~ is estimated from the last step, or else from the last write to the log."] if is_marked else []
    )


def _counted(counts: Counter[str], most: int | None = None) -> str:
    named = counts.most_common(most)
    parts = [f"{count:,} {excerpt(name)}" for name, count in named]
    if rest := counts.total() - sum(count for _, count in named):
        parts.append(plural(rest, "other"))
    return ", ".join(parts)


def _toll(runs: Sequence[Job], is_of_all: bool) -> Iterator[str]:
    if not (dead := list(filter(has_died, runs))):
        return
    who = f"{len(dead):,} of {plural(len(runs), 'run')}" if is_of_all else plural(len(dead), "run")
    yield f"{who} died: {_counted(Counter(cause_of(run) or 'of unknown cause' for run in dead))}."
    if exceptions := Counter(filter(None, (run.fate()["exception"] for run in dead))):
        yield f"Exceptions: {_counted(exceptions, _MOST_COUNTED)}."
    advice = Counter(run.retry for run in dead)
    verbs = {True: "can help", None: "may help", False: "will not help"}
    parts = [f"{verb} for {advice[retry]:,}" for retry, verb in verbs.items() if advice[retry]]
    yield f"Resubmitting as is {'; it '.join(parts)}."


def _bad_nodes(runs: Sequence[Job]) -> Iterator[str]:
    deaths = folder.hardware_deaths(runs)
    least = max(2, deaths.total() * _SUSPECT_SHARE)
    if suspects := {excerpt(host): count for host, count in deaths.most_common() if host and count >= least}:
        shares = ", ".join(f"{host} is named in {count:,}" for host, count in suspects.items())
        yield f"Of {deaths.total():,} deaths from hardware, {shares}."
        yield f"Have {'it' if len(suspects) == 1 else 'them'} checked, and resubmit elsewhere."


def _lost_time(runs: Sequence[Job]) -> Iterator[str]:
    lost = folder.LostTime.of(runs)
    kinds = {
        "after the checkpoint to resume from or after the run went bad": lost.discarded_s,
        "that were done again": lost.replayed_s,
    }
    if parts := {kind: time_s for kind, time_s in kinds.items() if time_s}:
        if len(parts) == 1:
            where = f", in steps {min(parts)}"
        else:
            where = ": " + ", and ".join(f"{time_text(time_s)} in steps {kind}" for kind, time_s in parts.items())
        yield f"At least {time_text(sum(parts.values()))} was lost{where}."
    if lost.runs_in_doubt:
        yield (
            f"{plural(lost.runs_in_doubt, 'dead run')} had trained for {time_text(lost.in_doubt_s)}, "
            "and no checkpoint was found to show how much of that is kept."
        )


def conclusions(runs: Sequence[Job], is_of_all: bool) -> list[str]:
    """Count the deaths, the bad nodes and the lost time, as paragraphs. `is_of_all` is false for a chosen few."""
    return list(filter(None, map(" ".join, (_toll(runs, is_of_all), _bad_nodes(runs), _lost_time(runs)))))
