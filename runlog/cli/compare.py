from dataclasses import replace
from typing import Annotated, Literal

import typer

from runlog.cli.options import NoPlot, Save, Shared, flag
from runlog.cli.output import check_page, emit, progress_bar, save_page
from runlog.model.errors import RunlogError


def compare(
    shared: Shared,
    base: Annotated[str, typer.Argument(metavar="BASE", help="The run, or a folder of repeats, to compare against.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The run or repeats to judge.")],
    tolerance_pct: Annotated[
        float, typer.Option(metavar="PCT", help="Treat a change within this percentage as no change.")
    ] = 5,
    strict: Annotated[
        bool, flag("--strict", "Also fail if a figure is inconclusive, or speed was not compared.")
    ] = False,
    reproducible: Annotated[bool, flag("--reproducible", "Check only that the first 100 steps match.")] = False,
    base_run: Annotated[str | None, typer.Option(metavar="NAME", help="Like --run, for BASE alone.")] = None,
    candidate_run: Annotated[str | None, typer.Option(metavar="NAME", help="Like --run, for CANDIDATE alone.")] = None,
    no_plot: NoPlot = False,
    save: Save = None,
    output: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--format", metavar="FORMAT", help="text, json or markdown.")
    ] = "text",
) -> int:
    """Say whether a run is slower or worse than another. Exits 1 if it is.

    Example: runlog compare main.jsonl branch.jsonl --format markdown
    """
    from runlog.analysis.comparison.comparing import comparison_of
    from runlog.analysis.loading import load_sides
    from runlog.analysis.outputs import named_in
    from runlog.model import strict_json
    from runlog.render import comparison, documents, markdown
    from runlog.render.canvas import Canvas

    if base == candidate == "-":
        raise RunlogError("Only one side can come from standard input. Save the other to a file.")
    check_page(save)
    reading, contract, settings = shared.resolved("health")
    sides = [
        (path, replace(reading, run=run or reading.run)) for path, run in ((base, base_run), (candidate, candidate_run))
    ]
    with progress_bar() as progress:
        runs = load_sides(sides, progress)
    result = comparison_of(*runs, contract, settings, tolerance_pct, reproducible, strict)
    result = replace(result, overlays={}) if no_plot else result
    if output == "text":
        canvas = Canvas.of()
        emit(canvas.text(comparison.lines_of(result, canvas)))
    elif output == "markdown":
        emit(markdown.text_of(documents.of_comparison(result)))
    else:
        emit(strict_json.dumps(result.to_dict(), indent=2) + "\n")
    if save:
        inputs = [path for side in runs for run in side for path in run.log.inputs] + named_in(reading, contract)
        save_page(save, documents.of_comparison(result), inputs)
    return 0 if result.ok else 1
