"""What `validate` and `summarize` share: analysing every run under some paths."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from runlog.analysis import many
from runlog.analysis.reports import Report
from runlog.cli.output import complain, progress_bar
from runlog.discovery.sources import Source
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.timeline.run import Run


def _check_score(reports: Sequence[Report], reading: ReadOptions) -> None:
    """Refuse a `--score` that no run has."""
    if any(each.score for each in reports):
        return
    for report in reports:
        for note in report.notes:
            if note.startswith(f"--score {reading.score}: "):
                raise RunlogError(f"{report.source}: {note}")


def examine(
    paths: Sequence[str],
    sources: Sequence[Source],
    reading: ReadOptions,
    analyse: Callable[[Run], many.ReportType],
    dask: str | None,
) -> many.Outcome[many.ReportType]:
    with many.dask_executor(dask) if dask else contextlib.nullcontext() as executor, progress_bar() as progress:
        lenient = replace(reading, is_score_optional=True)
        outcome = many.examine_all(paths, sources, lenient, analyse, executor, progress)
    _check_score(outcome.reports, reading)
    for error in outcome.errors:
        complain(error)
    return outcome
