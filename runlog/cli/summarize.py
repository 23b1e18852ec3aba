from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from runlog.cli.options import Dask, NoPlot, Save, Shared
from runlog.cli.output import check_page, complain, emit, save_page

if TYPE_CHECKING:
    from runlog.analysis.groups import Sweep
    from runlog.render.canvas import Canvas, Line


def summarize(
    shared: Shared,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Files, folders, or - for standard input. By default, this folder."),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Plot this logged key too. For many runs, also a column.")
    ] = None,
    no_plot: NoPlot = False,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="Order many runs by val_loss, end_loss, loss, steps, step-time, tokens, memory, name, status, "
            "finding, a metric or a param. -KEY reverses.",
        ),
    ] = None,
    group_by: Annotated[
        list[str] | None, typer.Option(metavar="PARAM", help="Group the runs by this param, or by cause or host.")
    ] = None,
    status: Annotated[
        Literal["dead", "finished", "running", "unknown"] | None,
        typer.Option("--status", metavar="STATUS", help="Only the runs that are dead, finished, running or unknown."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only the runs written to within this time, such as 12h.")
    ] = None,
    save: Save = None,
    output: Annotated[
        Literal["text", "json", "markdown", "csv"],
        typer.Option("--format", metavar="FORMAT", help="text, json, markdown or csv."),
    ] = "text",
    dask: Dask = None,
) -> int:
    """Show how a run went and what it reached, or a table of many runs.

    Example: runlog summarize logs/ --status dead --since 12h
    """
    from runlog.analysis import sweeps
    from runlog.analysis.folder import Choice
    from runlog.analysis.groups import Sweep
    from runlog.analysis.loading import find
    from runlog.analysis.outputs import named_in
    from runlog.cli.runs import examine
    from runlog.metrics.figures import END_LOSS

    paths = paths or ["."]
    check_page(save)
    choice = Choice.of(status, since)
    reading, contract, settings = shared.resolved("health")
    sources, keys = find(paths, reading), metric or []
    may_be_drawn = not no_plot and (output == "text" or bool(save))
    analyse = partial(
        sweeps.entry_of,
        contract=contract,
        settings=settings,
        keys=keys,
        with_curves=may_be_drawn and (len(sources) <= 2 or reading.run is not None),
        with_trends=may_be_drawn,
    )
    outcome = examine(paths, sources, reading, analyse, dask)
    for error in sweeps.unknown_keys(outcome.reports, keys):
        complain(error)
        outcome.errors.append(error)
    runs = [replace(run, key_curves={}) if no_plot else run for run in outcome.reports if choice.takes(run)]
    table = Sweep.of(runs, sort, ",".join(group_by).split(",") if group_by else [], keys)
    table = replace(table, skipped=choice.recent(outcome.skipped), left_out=len(outcome.reports) - len(runs))
    if is_alone := len(runs) == 1 and not group_by:
        del runs[0].metrics[END_LOSS]
    if outcome.reports or output == "json":
        emit(_formatted(table, output, is_alone, outcome.errors))
    if outcome.reports and save:
        from runlog.render import documents

        inputs = [path for source in sources for path in source.inputs] + named_in(reading, contract)
        save_page(save, documents.of_sweep(table, is_alone), inputs)
    return 2 if outcome.errors else 0


def _lines_of_one(table: "Sweep", canvas: "Canvas") -> list["Line"]:
    from runlog.render import summary, sweep
    from runlog.render.canvas import spaced

    return spaced([summary.lines_of(table.runs[0], canvas), sweep.paragraphs(sweep.omissions(table), canvas)])


def _formatted(table: "Sweep", output: str, is_alone: bool, errors: list[str]) -> str:
    from runlog.render import machine, sweep
    from runlog.render.canvas import Canvas

    if output == "text":
        canvas = Canvas.of()
        return canvas.text(_lines_of_one(table, canvas) if is_alone else sweep.lines_of(table, canvas))
    if output == "json":
        return machine.sweep_as_json(table, errors)
    if output == "csv":
        return machine.groups_as_csv(table) if table.groups else machine.as_csv(table.runs)
    from runlog.render import documents, markdown

    return markdown.text_of(documents.of_sweep(table, is_alone))
