from functools import partial
from typing import Annotated, Literal

import typer

from runlog.cli.options import Dask, Paths, Shared, flag
from runlog.cli.output import emit


def validate(
    shared: Shared,
    paths: Paths,
    strict: Annotated[bool, flag("--strict", "Fail on warnings too.")] = False,
    output: Annotated[
        Literal["text", "json", "github", "junit"],
        typer.Option("--format", metavar="FORMAT", help="text, json, github or junit."),
    ] = "text",
    dask: Dask = None,
) -> int:
    """Check runs for NaNs, divergence and other faults. Exits 1 on an error.

    Example: runlog validate train.jsonl --budget-ms 300
    """
    from runlog.analysis.loading import find
    from runlog.analysis.validating import validation_of
    from runlog.cli.runs import examine
    from runlog.render import findings, machine
    from runlog.render.canvas import Canvas

    reading, contract, settings = shared.resolved("pretrain")
    analyse = partial(validation_of, contract=contract, settings=settings, strict=strict)
    outcome = examine(paths, find(paths, reading), reading, analyse, dask)
    is_ok = not outcome.errors and all(report.ok for report in outcome.reports)
    if output == "json":
        emit(machine.as_json(outcome.reports, outcome.errors, ok=is_ok))
    elif output == "text":
        emit(findings.validation_text(outcome.reports, Canvas.of()))
    elif output == "github":
        emit(machine.as_github(outcome.reports, outcome.errors))
    else:
        emit(machine.as_junit(outcome.reports, outcome.errors))
    if outcome.errors:
        return 2
    return 0 if is_ok else 1
