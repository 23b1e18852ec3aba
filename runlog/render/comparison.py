"""Lays out a comparison as text."""

from collections.abc import Iterator
from typing import get_args

from runlog.analysis.comparison import speed
from runlog.analysis.comparison.changes import TOO_ROUND, Change
from runlog.analysis.comparison.comparing import Comparison
from runlog.analysis.comparison.intervals import MOST_RUNS
from runlog.analysis.comparison.sides import Side, cause_of
from runlog.metrics.figures import FIGURES, Method, compared_by, in_a_sentence
from runlog.model import provenance
from runlog.model.units import excerpt, number, plural
from runlog.render import findings, plots, report_charts, tables, trace
from runlog.render.canvas import Canvas, Line, Span, spaced

HEADER = ("", "Base", "Candidate", "Change", "95% interval", "Verdict")
_LOOKS = {
    "regressed": ("✗", "bold red"),
    "improved": ("✓", "bold green"),
    "inconclusive": ("•", "bold yellow"),
    "same": ("✓", "green"),
}
_MOST_PARAMS = 20
_LEAST_SHARE_PCT = 0.5


def _percent(value: float | None, largest: float = 0) -> str:
    """Write a change. `largest` is the largest of those beside it, so that all have the same decimals."""
    if value is None:
        return ""
    if abs(value) >= 1000:
        return f"{value:+,.0f}%" if abs(value) < 1e6 else f"{value:+.3g}%"
    text = f"{value:+.{2 if max(abs(value), largest) < 2 else 1}f}%"
    return text.replace("-0.00", "+0.00")


def _interval(change: Change) -> str:
    if change.low_pct is None or change.high_pct is None:
        return ""
    low, high = (_percent(each, max(-change.low_pct, change.high_pct)) for each in (change.low_pct, change.high_pct))
    return "" if low == high else f"{low[:-1]} to {high}"


def metric_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for key, change in comparison.metrics.items():
        values = FIGURES[key].text(change.base), FIGURES[key].text(change.candidate)
        if FIGURES[key].group != "trace":
            rows.append((FIGURES[key].label, *values, _percent(change.change_pct), _interval(change), change.verdict))
        elif max(change.base, change.candidate) >= _LEAST_SHARE_PCT:
            rows.append((FIGURES[key].label, *values, f"{change.candidate - change.base:+.1f} pt", "", change.verdict))
    return rows


def styled_rows(comparison: Comparison) -> list[list[str | Span]]:
    return [[*row[:-1], (row[-1], _LOOKS[row[-1]][1])] for row in metric_rows(comparison)]


def param_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    """List the commits and versions that differ, and then the params."""
    rows = [
        tuple(excerpt("(none)" if each is None else each) for each in (key, *pair))
        for key, pair in comparison.params.items()
    ]
    if len(rows) > _MOST_PARAMS:
        rows[_MOST_PARAMS:] = [(f"and {len(rows) - _MOST_PARAMS:,} more", "", "")]
    tags = [(key, *(excerpt(provenance.shortened(each)) for each in pair)) for key, pair in comparison.tags.items()]
    return [*tags, *rows]


def _label(key: str) -> str:
    return in_a_sentence(FIGURES[key].label)


def _with_verdict(comparison: Comparison, verdict: str) -> dict[str, Change]:
    """Find the deciding figures with this verdict. The mean speaks for the quantiles that agree with it."""
    found = {key: change for key, change in comparison.deciding.items() if change.verdict == verdict}
    return {key: found[key] for key in found if speed.MEAN not in found or key not in speed.QUANTILES}


def _death(side: Side) -> str:
    causes = ", ".join(dict.fromkeys(cause_of(each) or each.status or "" for each in side.dead))
    if len(side.summaries) == 1:
        return f"the candidate died ({causes})"
    return f"{len(side.dead):,} of {len(side.summaries):,} candidate runs died ({causes})"


def _reproduction(comparison: Comparison) -> str:
    if comparison.verdict == "inconclusive":
        return "Inconclusive: the steps that both runs have agree, but one run lacks some of the first 100"
    return "Reproducible" if comparison.verdict == "same" else f"Not reproducible: {comparison.findings[0].message}"


def _faults(comparison: Comparison) -> Iterator[str]:
    """Describe the findings that make the candidate a regression."""
    known = {each.rule for summary in comparison.sides[0].summaries for each in summary.findings}
    if ruins := dict.fromkeys(each.rule for each in comparison.ruins):
        yield f"the candidate went bad and never recovered ({', '.join(ruins)})"
    for rule in dict.fromkeys(each.rule for each in comparison.findings if each.severity == "error"):
        if rule != "run-status" and rule not in ruins:
            yield f"{'worse' if rule in known else 'new'} {rule}"


def headline(comparison: Comparison) -> str:
    """Give the verdict with its reason."""
    if comparison.reproducible and not (comparison.has_died or comparison.ruins):
        return _reproduction(comparison)
    causes, tolerance = _with_verdict(comparison, comparison.verdict), f"{comparison.tolerance_pct:g}%"
    unknown = "" if comparison.is_speed_compared or comparison.has_died else "; speed was not compared"
    for lack in filter(None, (comparison.loss_of_score, comparison.shortfall)):
        unknown = f"; {lack}{unknown}"
    if comparison.verdict == "same":
        agreed = f"Same, within {tolerance}"
        if not comparison.is_speed_compared:
            agreed = f"Within {tolerance} in {', '.join(map(_label, causes))}"
        return agreed + (f", but only over {comparison.stretch}" if comparison.is_partial else "") + unknown
    if comparison.verdict == "inconclusive" and not causes:
        return f"Inconclusive: nothing that decides the verdict could be compared{unknown}"
    if comparison.verdict == "inconclusive":
        return f"Inconclusive: too little evidence on {', '.join(map(_label, causes))}{unknown}"
    reasons = [_death(comparison.sides[1])] if comparison.has_died else []
    reasons += [
        f"{_label(key)} {_percent(change.change_pct) or f'is {number(change.candidate)}'}"
        for key, change in causes.items()
    ]
    reasons += _faults(comparison)
    return f"{comparison.verdict.capitalize()}: {', '.join(reasons)}{unknown}"


def _way_to_settle(comparison: Comparison) -> Iterator[str]:
    open_ = _with_verdict(comparison, "inconclusive")
    estimated = {key: change.runs_needed for key, change in open_.items() if change.low_pct is not None}
    if too_round := [key for key in estimated if TOO_ROUND in (open_[key].note or "")]:
        yield f"Log more digits to settle {', '.join(map(_label, too_round))}."
        estimated = {key: runs for key, runs in estimated.items() if key not in too_round}
    if needed := {key: runs for key, runs in estimated.items() if runs}:
        least = "At least" if all(side.measured == 1 for side in comparison.sides) else "About"
        yield f"{least} {max(needed.values())} runs a side should settle {', '.join(map(_label, needed))}."
    if hopeless := [key for key in estimated if key not in needed]:
        yield (
            f"Even {MOST_RUNS} runs a side may not settle {', '.join(map(_label, hopeless))}: "
            "the change is too near the tolerance for its noise."
        )


def conclusions(comparison: Comparison) -> list[str]:
    """Say what the headline leaves out, and what to do next."""
    said = []
    if (idle := comparison.metrics.get("trace/idle_pct")) and idle.verdict != "same":
        said.append(f"The GPU is idle for {idle.candidate:.0f}% of the traced time, against {idle.base:.0f}%.")
    if not (comparison.reproducible or comparison.has_died or comparison.ruins):
        same = {
            key: change for key, change in comparison.metrics.items() if change.verdict == "same" and change.is_real
        }
        shown = [key for key in same if key not in speed.QUANTILES or speed.MEAN not in same]
        if real := ", ".join(f"{_label(key)} {_percent(same[key].change_pct)}" for key in shown):
            said.append(f"Real, but within the tolerance: {real}.")
        if comparison.verdict != "regressed":
            said += _way_to_settle(comparison)
    if not comparison.ok and comparison.verdict != "regressed":
        said.append("--strict fails this, since a regression could not be ruled out.")
    return said


def remarks(comparison: Comparison) -> list[str]:
    metrics, declared = comparison.metrics, compared_by(*get_args(Method))
    said = [*comparison.notes]
    if comparison.is_speed_compared:
        when = "of the profiled steps" if comparison.base.format == "trace" else "after warm-up"
        said.append(f"Speed is {when}{f', over {comparison.stretch}' if comparison.stretch else ''}.")
    said.append(f"The tolerance is {comparison.tolerance_pct:g}%.")
    by_note: dict[str, list[str]] = {}
    for key, change in metrics.items():
        if change.note:
            by_note.setdefault(change.note, []).append(_label(key))
    said += [f"{', '.join(labels).capitalize()}: {note}." for note, labels in by_note.items()]
    if noisy := ", ".join(_label(key) for key in metrics if declared[key].decides and key not in comparison.deciding):
        said.append(f"Left out of the verdict (too noisy to judge, with no sign of a change): {noisy}.")
    if any(FIGURES[key].group == "trace" for key in metrics):
        said.append(
            "Changes in the GPU's shares of traced time are in percentage points, and do not affect the verdict."
        )
    summaries = [each for side in comparison.sides for each in side.summaries]
    wanted = [key for key, how in declared.items() if how.is_expected or any(run.metrics.get(key) for run in summaries)]
    unremarked = speed.MEDIAN, *compared_by("score")  # the score has notes of its own
    unremarked += tuple(key for key in declared if FIGURES[key].group == "trace" and key != "trace/idle_pct")
    if lacking := [_label(key) for key in wanted if key not in metrics and key not in unremarked]:
        said.append(f"Not compared, for lack of data: {', '.join(lacking)}.")
    return said


def description(side: Side) -> list[str]:
    first = side.summaries[0]
    if len(side.summaries) == 1:
        return [*([first.name] if first.run_id or side.chosen_by else []), *findings.description(first)]
    chosen = f" like {side.chosen_by}" if side.chosen_by else ""
    return [plural(len(side.summaries), "run") + chosen, *([f"{len(side.dead):,} died"] if side.dead else [])]


def look_of(comparison: Comparison) -> Span:
    is_doubtful = comparison.verdict != "regressed" and comparison.lacks_evidence
    return _LOOKS["inconclusive" if is_doubtful else comparison.verdict]


def lines_of(comparison: Comparison, canvas: Canvas) -> list[Line]:
    glyph, style = look_of(comparison)
    opening = canvas.wrap([(f"{canvas.glyph(glyph)} {headline(comparison)}", f"bold {style.split()[-1]}")], rest="  ")
    opening += [line for sentence in conclusions(comparison) for line in canvas.paragraph(sentence, indent="  ")]
    recap = list(opening)
    for label, side in zip(("base", "candidate"), comparison.sides):
        about = [canvas.clip(side.source, canvas.width - 13, keep_end=True), *description(side)]
        opening += canvas.joined([(each, "dim") for each in about], f"  {label:<11}", " " * 13)
    rows = styled_rows(comparison)
    new = findings.finding_lines(comparison.findings, canvas)
    table = tables.table(canvas, HEADER, rows, (1, 2, 3, 4)) if rows else []
    blocks = [
        opening,
        table + canvas.paragraph(" ".join(remarks(comparison)), "dim"),
        trace.drawn(trace.change_table(comparison.kernels), canvas),
        [[("New or worse in the candidate", "bold")], *new] if new else [],
        tables.table(canvas, ("Param", "Base", "Candidate"), changed) if (changed := param_rows(comparison)) else [],
        plots.grid(report_charts.of_comparison(comparison), canvas, 10),
    ]
    return canvas.with_recap(spaced(blocks), recap)
