from functools import partial
from typing import Annotated, Literal

import typer

from runlog.cli.options import Dask, Paths, Shared, command
from runlog.cli.output import emit


@command
def validate(
    shared: Shared,
    paths: Paths,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    output: Annotated[
        Literal["text", "json", "github", "junit"],
        typer.Option("--format", metavar="FORMAT", help="text, json, github or junit."),
    ] = "text",
    dask: Dask = None,
) -> int:
    """Hold runs against a contract. Exits 1 on an error finding.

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
    code = 2 if outcome.errors else int(not all(report.ok for report in outcome.reports))
    if output == "json":
        emit(machine.as_json(outcome.reports, outcome.errors, ok=code == 0))
    elif output == "text":
        emit(findings.validation_text(outcome.reports, Canvas.of()))
    else:
        emit((machine.as_github if output == "github" else machine.as_junit)(outcome.reports, outcome.errors))
    return code
