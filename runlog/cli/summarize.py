import os
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import typer

from runlog.cli.options import Dask, NoPlot, Paths, Shared, command
from runlog.cli.output import emit
from runlog.model.errors import RunlogError


@command
def summarize(
    shared: Shared,
    paths: Paths,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Plot this logged key too.", show_default=False)
    ] = None,
    no_plot: NoPlot = False,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="Order many runs by name, status, steps, loss, step-time, tokens, memory, finding, "
            "a metric or a param. -KEY reverses.",
        ),
    ] = None,
    save: Annotated[str | None, typer.Option(metavar="FILE", help="Also save the screen as .html or .svg.")] = None,
    output: Annotated[
        Literal["text", "json", "markdown", "csv"],
        typer.Option("--format", metavar="FORMAT", help="text, json, markdown or csv."),
    ] = "text",
    dask: Dask = None,
) -> int:
    """Show a run's speed, size and problems, or a table of many runs.

    Example: runlog summarize train.jsonl --metric lr
    """
    from runlog.analysis.loading import find
    from runlog.analysis.outputs import replacing
    from runlog.analysis.summarizing import summary_of
    from runlog.cli.runs import examine
    from runlog.render import machine, markdown, summary, sweep
    from runlog.render.canvas import Canvas

    suffix = os.path.splitext(save or "")[1].lower()
    if save and suffix not in (".html", ".svg"):
        raise RunlogError(f"--save {save}: the name must end in .html or .svg.")
    reading, contract, settings = shared.resolved("health")
    sources = find(paths, reading)
    may_be_drawn = not no_plot and (output == "text" or bool(save))
    with_curves = may_be_drawn and (len(sources) <= 2 or reading.run is not None)
    analyse = partial(summary_of, contract=contract, settings=settings, keys=metric or (), with_curves=with_curves)
    outcome = examine(paths, sources, reading, analyse, dask)
    runs, canvas = sweep.ordered(outcome.reports, sort), Canvas.of()
    runs = runs if may_be_drawn else [replace(run, key_curves={}) for run in runs]
    draw = partial(summary.lines_of, runs[0]) if len(runs) == 1 else partial(sweep.lines_of, runs)
    if output == "json":
        emit(machine.as_json(runs, outcome.errors))
    elif runs and output == "markdown":
        emit(markdown.of_summary(runs[0]) if len(runs) == 1 else markdown.of_sweep(runs, canvas))
    elif runs:
        emit(machine.as_csv(runs) if output == "csv" else canvas.text(draw(canvas)))
    if runs and save:
        from runlog.render.tables import page

        inputs = [path for source in sources for path in source.inputs] + [*filter(None, [reading.telemetry])]
        coloured = Canvas(canvas.width, has_colour=True)
        with replacing(save, inputs, force=True) as file:
            file.write(page(draw(coloured), coloured, suffix, f"runlog summarize {' '.join(paths)}").encode())
    return 2 if outcome.errors else 0
