from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from runlog.cli.options import Dask, NoPlot, Paths, Save, Shared, command
from runlog.cli.output import check_page, complain, emit, save_page

if TYPE_CHECKING:
    from runlog.analysis.groups import Sweep
    from runlog.render.canvas import Canvas, Line


@command
def summarize(
    shared: Shared,
    paths: Paths,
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
        list[str] | None, typer.Option(metavar="PARAM", help="Average the runs that share this param's value.")
    ] = None,
    save: Save = None,
    output: Annotated[
        Literal["text", "json", "markdown", "csv"],
        typer.Option("--format", metavar="FORMAT", help="text, json, markdown or csv."),
    ] = "text",
    dask: Dask = None,
) -> int:
    """Show a run's speed, size and problems, or a table of many runs.

    Example: runlog summarize train.jsonl --metric lr
    """
    from runlog.analysis import sweeps
    from runlog.analysis.groups import Sweep
    from runlog.analysis.loading import find
    from runlog.analysis.outputs import named_in
    from runlog.cli.runs import examine
    from runlog.metrics.figures import END_LOSS
    from runlog.render import summary, sweep

    check_page(save)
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
    runs = [replace(run, key_curves={}) for run in outcome.reports] if no_plot else outcome.reports
    table = Sweep.of(runs, sort, ",".join(group_by).split(",") if group_by else [], keys)
    if is_alone := len(runs) == 1 and not group_by:
        del runs[0].metrics[END_LOSS]
    draw = partial(summary.lines_of, runs[0]) if is_alone else partial(sweep.lines_of, table)
    if runs or output == "json":
        emit(_formatted(table, output, is_alone, outcome.errors, draw))
    if runs and save:
        inputs = [path for source in sources for path in source.inputs] + named_in(reading, contract)
        save_page(save, draw, inputs, f"runlog summarize {' '.join(paths)}")
    return 2 if outcome.errors else 0


def _formatted(
    table: "Sweep", output: str, is_alone: bool, errors: list[str], draw: Callable[["Canvas"], list["Line"]]
) -> str:
    from runlog.render import machine, markdown
    from runlog.render.canvas import Canvas

    if output == "text":
        canvas = Canvas.of()
        return canvas.text(draw(canvas))
    if output == "json":
        return machine.groups_as_json(table, errors) if table.groups else machine.as_json(table.runs, errors)
    if output == "csv":
        return machine.groups_as_csv(table) if table.groups else machine.as_csv(table.runs)
    return markdown.of_summary(table.runs[0]) if is_alone else markdown.of_sweep(table)
