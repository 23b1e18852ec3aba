"""Lays out many runs as a table with a row for each run or each group, what it shows, and their curves."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from runlog.analysis import param_differences
from runlog.analysis.comparison.intervals import MOST_RUNS
from runlog.analysis.comparison.sides import has_died
from runlog.analysis.groups import Group, Lead, Spread, Sweep
from runlog.analysis.jobs import Job
from runlog.analysis.reports import Summary
from runlog.analysis.sweeps import BEST_SCORE, LOGGED, SCORE_KEYS, Entry, Order, usual_score
from runlog.discovery.paths import WAY_INTO_ARCHIVES
from runlog.metrics.figures import END_LOSS, FIGURES, Figure, in_a_sentence
from runlog.model import provenance
from runlog.model.units import excerpt, number, plural
from runlog.render import columns, deaths, names, plots, report_charts
from runlog.render.canvas import SEVERITY_STYLES, Canvas, Line, Span, spaced
from runlog.render.columns import TableColumn

# How soon a column gives way on a narrow screen. `Figure.column` is on the same scale.
_ASKED, _FATE, _PARAM, _FINDING, _REACHED, _LEAST = 0, 1, 2, 3, 4, 10
_MOST_PARAMS = 6
_LONGEST_CELL = 24
_MOST_NAMED = 3
_LONGEST_QUOTE = 200
_PLOT_HEIGHT = 12


def _figure(key: str) -> Figure:
    """Return the declared figure, or one for a logged key, whose unit is read from its name."""
    for suffix in ("ms", "bytes"):
        if key not in FIGURES and key.endswith(f"_{suffix}"):
            return Figure(key, key.removeprefix(LOGGED), suffix)
    return FIGURES.get(key) or Figure(key, key.removeprefix(LOGGED))


def _title(key: str) -> str:
    return _figure(key).heading or _figure(key).label


def _label(key: str) -> str:
    """Name a figure within a sentence. A logged key keeps its case."""
    return in_a_sentence(_title(key)) if key in FIGURES else _title(key)


def _writer(key: str) -> Callable[[float], str]:
    """Choose how a figure is written. Plain numbers are shortened in the columns that every sweep has."""
    figure = _figure(key)
    return plots.short if figure.column and figure.unit == "number" and key != BEST_SCORE else figure.text


def _figure_columns(sweep: Sweep, cells: Callable[[str], list[str]]) -> Iterator[TableColumn]:
    ranks = {key: figure.column for key, figure in FIGURES.items() if figure.column}
    if not sweep.groups:
        del ranks["steps/count"]  # a run's row says how far it came
    if not sweep.is_comparable:
        hidden = ("throughput/",) if any(run.format == "snapshot" for run in sweep.runs) else ("throughput/", "memory/")
        ranks = {key: rank for key, rank in ranks.items() if not key.startswith(hidden)}
        if not (sweep.merit and sweep.merit.key == BEST_SCORE):  # most of the jobs have another score, or none
            del ranks[BEST_SCORE]
    ranks |= dict.fromkeys(sweep.columns, _ASKED)
    if sweep.order and sweep.order.key in sweep.runs[0].metrics:
        ranks[sweep.order.key] = _ASKED
    for key, rank in ranks.items():
        is_named = _figure(key).column or _figure(key).heading  # any other is headed as the user typed it
        heading = _title(key) if is_named else key.removeprefix(LOGGED)
        spans = [(text, "") for text in cells(key)]
        yield TableColumn(excerpt(heading, _LONGEST_CELL), spans, rank, is_numeric=True, is_minor=rank != _ASKED)


def _figure_cell(run: Entry, key: str) -> str:
    value: float | str | None = run.figures.get(key)
    return _writer(key)(value) if isinstance(value, int | float) else value or ""


def _differing_params(sweep: Sweep) -> list[str]:
    """List the params that differ, starting with the one that the runs are sorted by. Unrelated jobs differ in all."""
    keys = param_differences.differing([run.params for run in sweep.runs])
    asked = [key for key in keys if sweep.order and key == sweep.order.key]
    return list(dict.fromkeys(asked + keys)) if sweep.is_comparable else asked


def _param_columns(sweep: Sweep, runs: Sequence[Entry], canvas: Canvas) -> Iterator[TableColumn]:
    keys = _differing_params(sweep)[:_MOST_PARAMS]
    short_names = [param_differences.short_name(key) for key in keys]
    for index, (key, short) in enumerate(zip(keys, short_names)):
        values = [excerpt(run.params.get(key, ""), _LONGEST_QUOTE) for run in runs]
        distinct = list(dict.fromkeys(values))
        shown = dict(zip(distinct, names.shortened(distinct, _LONGEST_CELL, canvas)))
        heading = excerpt(short if short_names.count(short) == 1 else key, _LONGEST_CELL)
        if sweep.order and key == sweep.order.key:
            rank = _ASKED
        elif param_differences.is_idle(key, [run.params for run in runs]):
            rank = _LEAST
        else:
            rank = _PARAM if index < 3 else _REACHED + 1
        yield TableColumn(
            heading,
            [(shown[each], "cyan") for each in values],
            rank,
            is_ornament=rank == _LEAST,
            is_minor=rank != _ASKED,
        )


def _differing_tags(sweep: Sweep) -> list[str]:
    tags = [run.tags for run in sweep.runs] if sweep.is_comparable else []
    return [key for key in provenance.TAGS if len(provenance.values_of(key, tags)) > 1]


def _provenance_columns(sweep: Sweep, runs: Sequence[Entry]) -> Iterator[TableColumn]:
    for key in _differing_tags(sweep):
        cells = [(excerpt(provenance.shortened(run.tags.get(key, "")), _LONGEST_CELL), "cyan") for run in runs]
        yield TableColumn(
            key.removeprefix("git_"), cells, _PARAM if key == "git_commit" else _REACHED + 1, is_minor=True
        )


def _finding_cell(run: Summary) -> Span:
    if run.not_understood:
        return "not understood", SEVERITY_STYLES["warning"]
    worst = next((each for each in run.findings if each.rule != "run-status"), None)
    return (worst.rule, SEVERITY_STYLES[worst.severity]) if worst else ("", "")


def _run_columns(sweep: Sweep, runs: Sequence[Entry], canvas: Canvas) -> Iterator[TableColumn]:
    yield TableColumn("Run", [(run.name, "bold") for run in runs], _ASKED)
    yield from _param_columns(sweep, runs, canvas)
    yield from _provenance_columns(sweep, runs)
    is_news = any(map(has_died, runs)) or not sweep.is_comparable
    yield TableColumn("Status", list(map(deaths.status_cell, runs)), _FATE if is_news else _LEAST, is_minor=not is_news)
    reached = [("" if run.step_count is None else deaths.reached(run), "") for run in runs]
    yield TableColumn("Reached", reached, _REACHED if sweep.is_comparable else _FATE, is_numeric=True, is_minor=True)
    if not sweep.is_comparable:
        ran = [(deaths.time_text(run.ran_s), "") for run in runs]
        yield TableColumn("Ran", ran, _REACHED + 1, is_numeric=True, is_minor=True)
    yield from _figure_columns(sweep, lambda key: [_figure_cell(run, key) for run in runs])
    yield TableColumn(
        "Loss curve", [(canvas.sparkline(run.loss_trend), "cyan") for run in runs], _ASKED, is_ornament=True
    )
    rank = _FATE if any(run.not_understood for run in runs) else _FINDING
    yield TableColumn("Finding", [_finding_cell(run) for run in runs], rank)


def _spread_text(spread: Spread | None, write: Callable[[float], str], canvas: Canvas) -> str:
    """Write a mean with its deviation, which has the mean's decimals or is a share of a mean that has a unit."""
    if spread is None or not spread.std or not math.isfinite(spread.std):
        return write(spread.mean) if spread else ""
    mean = write(spread.mean)
    if plain := re.fullmatch(r"-?\d+\.(\d+)", mean):
        std = f"{spread.std:.{len(plain[1])}f}"
    else:
        std = f"{spread.std / abs(spread.mean):.1%}" if mean[-1].isalpha() and spread.mean else number(spread.std, 2)
    return f"{mean} {'±' if canvas.has_unicode else '+-'} {std}"


def _group_cell(group: Group, key: str, canvas: Canvas) -> str:
    text, count = _spread_text(group.metrics.get(key), _writer(key), canvas), len(group.values(key))
    return f"{text} ({count} of {len(group.runs)})" if 0 < count < len(group.runs) else text


def _some(items: Sequence[str], most: int = _MOST_NAMED) -> str:
    rest = len(items) - most
    return ", ".join(items[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def _members(sweep: Sweep, canvas: Canvas) -> TableColumn:
    """Name a few runs of each group, in about half of the screen."""
    whole = [run.name for run in sweep.runs]
    short = dict(zip(whole, names.shortened(whole, _LONGEST_CELL, canvas)))
    most = max(1, canvas.width // 2 // (max(map(len, short.values())) + len(", ")) - 1)
    cells = [(_some([short[run.name] for run in each.runs], most), "") for each in sweep.groups]
    return TableColumn("Names", cells, _LEAST, is_minor=True)


def _group_columns(sweep: Sweep, canvas: Canvas) -> Iterator[TableColumn]:
    groups = sweep.groups
    for key in groups[0].params:
        values = ("(none)" if (value := each.params[key]) is None else value for each in groups)
        yield TableColumn(
            excerpt(key, _LONGEST_CELL), [(excerpt(each, _LONGEST_CELL), "bold") for each in values], _ASKED
        )
    yield TableColumn("Runs", [(f"{len(each.runs):,}", "") for each in groups], _FATE, is_numeric=True)
    yield TableColumn(
        "Died", [(f"{each.deaths:,}" if each.deaths else "", "red") for each in groups], _FATE, is_numeric=True
    )
    if sweep.is_by_fate:
        ran_s = (sum(run.ran_s or 0 for run in each.runs) for each in groups)
        yield TableColumn("Ran", [(deaths.time_text(each), "") for each in ran_s], _REACHED, is_numeric=True)
        yield _members(sweep, canvas)
    if not sweep.is_by_fate or sweep.order or sweep.columns:
        yield from _figure_columns(sweep, lambda key: [_group_cell(each, key, canvas) for each in groups])


def _dead(sweep: Sweep) -> list[Job]:
    return [] if sweep.groups else deaths.dead_among(sweep.runs, keeps_order=sweep.order is not None)


def _results(sweep: Sweep, canvas: Canvas) -> list[TableColumn]:
    """Make the table of figures. The dead have a table of their own, and are here too if figures are compared."""
    if sweep.groups:
        return columns.filled(list(_group_columns(sweep, canvas)))
    is_compared = sweep.is_comparable or sweep.order or sweep.columns
    runs = [run for run in sweep.runs if not has_died(run) or (is_compared and run.step_count)]
    return columns.filled(list(_run_columns(sweep, runs, canvas))) if runs else []


def whole_tables(sweep: Sweep) -> list[list[TableColumn]]:
    """Make the tables for a page that has no width to fit."""
    tables = [_results(sweep, Canvas())]
    if dead := _dead(sweep):
        errors = [(deaths.error_text(run, _LONGEST_QUOTE), "") for run in dead]
        tables.append(columns.filled([*deaths.table(dead), TableColumn("Error", errors, _FATE)]))
    return list(filter(None, tables))


def _name(group: Group) -> str:
    return excerpt(group.name or group.runs[0].name)


def _standing(order: Order, best: Group, second: Group) -> str:
    ours, theirs = (_writer(order.key)(each.metrics[order.key].mean) for each in (best, second))
    extreme = "highest" if order.is_reversed else "lowest"
    return f"{_name(best)} has the {extreme} {_label(order.key)}, {ours}, and next is {_name(second)} with {theirs}."


def _lead_text(lead: Lead) -> str:
    if lead.unsound:
        return f"That is inconclusive, since {lead.unsound:,} of their runs died, diverged or did not log it."
    if lead.margin is None and lead.copies:
        return "That may be chance, since the runs of each are copies of one run: repeat them with other seeds."
    if lead.margin is None:
        return "With one run of each, that may be chance: repeat them with other seeds."
    is_fine = _figure(lead.order.key).unit == "loss" or lead.order.key in SCORE_KEYS
    write = partial(number, digits=2) if is_fine else _writer(lead.order.key)
    gap, margin = write(lead.gap), write(lead.margin)
    if lead.is_real:
        return f"It is really ahead: the gap is {gap}, and chance would explain up to {margin}."
    if lead.is_within_rounding and lead.gap >= lead.margin:
        return f"It is not clearly ahead: the gap is {gap}, which rounding would explain. Log more digits."
    way = f"About {lead.runs_needed} runs of each should" if lead.runs_needed else f"Even {MOST_RUNS} runs may not"
    return f"It is not clearly ahead: the gap is {gap}, and chance would explain up to {margin}. {way} tell them apart."


def _unequal_lengths(groups: Sequence[Group]) -> Iterator[str]:
    lasts = [step for each in groups for step in each.values("steps/last")]
    if lasts and min(lasts) < 0.9 * max(lasts):
        yield f"Note that these runs end at different steps, from {min(lasts):,} to {max(lasts):,}."


def _best_run(sweep: Sweep, merit: Order) -> Iterator[str]:
    sound = (each for each in sweep.ranked if not each.unsound(merit.key))
    valued = (each for each in sound if math.isfinite(each.values(merit.key)[0]))
    params = [run.params for run in sweep.runs]
    settings = param_differences.settings(params)
    if len(top := list(itertools.islice(valued, 2))) == 2 and (settings or sweep.order):
        yield _standing(merit, *top)
        if top[0] is not sweep.ranked[0]:
            yield "That leaves out the runs that died or diverged."
        yield from _unequal_lengths(top)
        if settings and len(set(param_differences.values_of(settings[0], params))) < len(params):
            yield f"--group-by {excerpt(settings[0])} shows whether a setting is ahead by more than chance."


def conclusions(sweep: Sweep) -> list[str]:
    """Say what the table shows, as paragraphs."""
    said = deaths.conclusions(sweep.runs, is_of_all=not sweep.left_out)
    if lead := sweep.lead:
        pair = lead.best, lead.next
        said.append(" ".join([_standing(lead.order, *pair), _lead_text(lead), *_unequal_lengths(pair)]))
    elif sweep.merit and not sweep.groups and (sweep.is_comparable or sweep.order):
        said.append(" ".join(_best_run(sweep, sweep.merit)))
    if unread := sum(bool(run.not_understood) for run in sweep.runs):
        said.append(
            f"{unread:,} of {plural(len(sweep.runs), 'log')} {'was' if unread == 1 else 'were'} not understood. "
            "`runlog inspect` shows how a log was read, --map FIELD=KEY says which key to use, and --dialect FILE "
            "describes printed lines."
        )
    if sweep.is_comparable and (mixed := sweep.mixed_settings):
        said.append(f"Within a group, runs also differ in {excerpt(', '.join(mixed))}, which adds to the spread.")
    return list(filter(None, said))


def omissions(sweep: Sweep) -> list[str]:
    """Say what was found and is not shown, as paragraphs."""
    said = []
    if sweep.left_out:
        chosen = len(sweep.runs)
        said.append(f"{chosen:,} of {plural(chosen + sweep.left_out, 'run')} chosen by --status or --since.")
    by_reason: dict[str, list[str]] = {}
    for each in sweep.skipped:
        by_reason.setdefault(each.reason, []).append(os.path.basename(each.file))
    if by_reason:
        listed = "; ".join(f"{_some(files)} ({reason})" for reason, files in list(by_reason.items())[:_MOST_NAMED])
        rest = " --format json lists them all." if len(sweep.skipped) > _MOST_NAMED else ""
        said.append(f"{plural(len(sweep.skipped), 'more log')} gave no run: {listed}.{rest}")
    return said


def footnote(sweep: Sweep) -> str:
    if not (runs := sweep.runs):
        return ""
    unsound = sum(any(each.severity == "error" and each.rule != "no-steps" for each in run.findings) for run in runs)
    said = [f"{plural(len(runs), 'run')}, {unsound:,} with errors."]
    headings = [each.heading for each in _results(sweep, Canvas())]
    if sweep.groups and sweep.is_comparable:
        said.append("Each figure is a mean with its standard deviation.")
    elif hidden := _differing_params(sweep)[_MOST_PARAMS:]:
        said.append(f"{plural(len(hidden), 'more param')} in --format csv.")
    if tags := _differing_tags(sweep):
        said.append(f"The runs differ in {', '.join(tags)}.")
    if (score := usual_score(runs)) and _title(BEST_SCORE) in headings:
        said.append(f"The score is {excerpt(score.key)}.")
        if others := sum(run.score_kind not in (None, score) for run in runs):
            said.append(f"Another score, in {plural(others, 'run')}, is not ranked against it.")
    if sweep.lead and sweep.lead.copies:
        said.append("Copies of one run count once.")
    said += deaths.legend(_dead(sweep))
    if _title(END_LOSS) in headings:
        said.append("End loss is the mean over the last 5% of a run.")
    if several := [run for run in runs if run.trainings and run.training_place == len(run.trainings) - 1]:
        said.append(f"Where a log has several trainings, the last is used ({plural(len(several), 'run')}).")
    said += [note for run in runs for note in run.notes if note.endswith(WAY_INTO_ARCHIVES)]
    return " ".join(said)


def choice_of_curves(sweep: Sweep, shown: int) -> list[str]:
    """Say which curves are drawn, in one remark, or in none if all are."""
    choice = f"best {shown} by {_label(sweep.merit.key)}" if sweep.merit else f"first {shown}"
    count = len(report_charts.with_curves(sweep))
    return [f"the {choice}, of {count:,}"] if count > shown else []


def _drawn(sweep: Sweep, canvas: Canvas) -> list[Line]:
    """Plot the best few, with one legend for all the plots."""
    if not (charts := report_charts.of_sweep(sweep)):
        return []
    shown = [each.name for each in charts[0].series]
    return plots.grid(charts, canvas, _PLOT_HEIGHT) + plots.legend(shown, canvas, choice_of_curves(sweep, len(shown)))


def paragraphs(texts: Sequence[str], canvas: Canvas) -> list[Line]:
    return [line for each in texts for line in canvas.paragraph(each)]


def lines_of(sweep: Sweep, canvas: Canvas) -> list[Line]:
    said = paragraphs([*conclusions(sweep), *omissions(sweep)], canvas)
    if not sweep.runs:
        return said
    results = _results(sweep, canvas)
    closing = f"{footnote(sweep)} --run NAME shows one run in full, and --sort KEY orders the rows."
    tables = [columns.lines_of(results, canvas) if results else [], deaths.lines_of(_dead(sweep), canvas)]
    remarks, drawn = said + canvas.paragraph(closing, "dim"), _drawn(sweep, canvas)
    lines = spaced([*tables, remarks, drawn])
    if canvas.height and len(lines) >= canvas.height:  # a terminal keeps the end in view, so the answer comes last
        return spaced([drawn, *tables, remarks])
    return lines
