"""Many runs at once: one function, mapped over sources by any executor."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from runlog.analysis import loading, workers
from runlog.analysis.reports import Report
from runlog.discovery.sources import Source
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import STDIN, Progress
from runlog.records.log import Log
from runlog.timeline.run import Run

if TYPE_CHECKING:
    from concurrent.futures import Executor

ReportType = TypeVar("ReportType", bound=Report)

_DASK_TIMEOUT_S = 10


@dataclass
class Outcome(Generic[ReportType]):
    reports: list[ReportType]
    errors: list[str]


def _examine(
    source: Source,
    reading: ReadOptions,
    analyse: Callable[[Run], ReportType],
    progress: Progress | None = None,
    turn: contextlib.AbstractContextManager[object] | None = None,
) -> list[ReportType | RunlogError | str]:
    """Analyse a source's runs one by one, keeping only their reports.

    Analysis is many short NumPy calls, and threads that are in it together spend their time passing the GIL.
    So they take `turn`.
    """
    results: list[ReportType | RunlogError | str] = []
    for item in loading.logs_of(source, reading, progress):
        try:
            with turn or contextlib.nullcontext():
                results.append(analyse(loading.run_of(item, source, reading)) if isinstance(item, Log) else item)
        except RunlogError as error:
            results.append(error.with_traceback(None))
    return results


def _examine_from(
    folder: str, source: Source, examine: Callable[[Source], list[ReportType | RunlogError | str]]
) -> list[ReportType | RunlogError | str]:
    """Examine a source from `folder`, since a worker elsewhere has another. A command's tasks all enter the same."""
    try:
        os.chdir(folder)
    except OSError:
        return [
            RunlogError(f"{source.path}: a Dask worker cannot enter {folder}. Workers must share this file system.")
        ]
    return examine(source)


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator["Executor"]:
    try:
        from distributed import Client
    except ImportError:
        raise RunlogError("--dask needs the extra `dask`: in runlog's folder, run pip install '.[dask]'.") from None
    try:
        client = Client(address, timeout=_DASK_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RunlogError(f"--dask {address}: no scheduler answers ({error}). Check the address.") from None
    with client:
        yield client.get_executor(pure=False)


def examine_all(
    paths: Sequence[str],
    sources: Sequence[Source],
    reading: ReadOptions,
    analyse: Callable[[Run], ReportType],
    executor: "Executor | None" = None,
    progress: Progress | None = None,
) -> Outcome[ReportType]:
    """Analyse every source. A broken run costs an error, never the others. `executor` may be on other machines."""
    examine = partial(_examine, reading=reading, analyse=analyse)
    if executor is not None:
        if STDIN in paths:
            raise RunlogError("Standard input cannot be read by a cluster. Leave out --dask, or save it to a file.")
        results = list(executor.map(partial(_examine_from, os.getcwd(), examine=examine), sources))
    elif len(sources) == 1:
        results = [examine(sources[0], progress=progress)]
    else:
        results = []
        for result in workers.mapped(examine, sources):
            results.append(result)
            if progress:
                progress(f"{len(sources):,} runs", len(results), len(sources))

    found = [(item, source.label) for source, items in zip(sources, results) for item in items]
    reports = [(item, label) for item, label in found if not isinstance(item, RunlogError | str)]
    errors = list(dict.fromkeys(str(item) for item, _ in found if isinstance(item, RunlogError)))
    if not reports and not errors:
        errors.append(str(loading.nothing_chosen(paths, reading, [item for item, _ in found if isinstance(item, str)])))
    names = loading.unique_names([(report.name, report.run_id, label) for report, label in reports])
    return Outcome([replace(report, name=name) for (report, _), name in zip(reports, names)], errors)
