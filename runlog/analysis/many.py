"""Analyses many runs at once, on this machine's cores or by any executor."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from runlog.analysis import loading
from runlog.analysis.reports import Report
from runlog.discovery.sources import NO_STEPS, Skipped, Source
from runlog.discovery.walking import looks_like_a_jobs_log
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import STDIN, Progress
from runlog.records.log import Log
from runlog.timeline.run import Run

Result = TypeVar("Result")

_THREADS = 2  # one parses while the other analyses; more only queue for the GIL
_MOST_PROCESSES = 8
_SOURCES_A_PROCESS = 16  # fewer do not repay its importing Polars
_LARGE_FILE_BYTES = 16 * 2**20
_CHUNKS_A_PROCESS = 20
if TYPE_CHECKING:
    from concurrent.futures import Executor

ReportType = TypeVar("ReportType", bound=Report)

_DASK_TIMEOUT_S = 10


def _process_count(sources: Sequence[Source]) -> int:
    """Choose how many workers to fork. A spawned one would import everything again, the user's program too.

    A fork copies no threads and so may hang on their locks. Polars has threads, so it must not be loaded yet.
    """
    is_safe = sys.platform == "linux" and "polars" not in sys.modules and threading.active_count() == 1
    if not is_safe or any(source.path == STDIN for source in sources):
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, len(sources) // _SOURCES_A_PROCESS)


def _begin_work() -> None:
    import multiprocessing

    def end_with_the_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    os.environ["POLARS_MAX_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches them all, and the parent alone reports it
    threading.Thread(target=end_with_the_parent, daemon=True).start()


def _in_processes(work: Callable[[Source], Result], sources: Sequence[Source], count: int) -> Iterator[Result]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    gc.freeze()  # or each worker's collector would touch, and so copy, every page
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin_work)
    try:
        yield from pool.map(work, sources, chunksize=1 + len(sources) // (count * _CHUNKS_A_PROCESS))
        pool.shutdown()
    except BrokenProcessPool:
        raise RunlogError(
            "A worker process was killed, most likely because memory ran out. Name fewer runs at a time."
        ) from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _in_threads(work: Callable[..., Result], sources: Sequence[Source], count: int) -> Iterator[Result]:
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(count)
    try:
        yield from pool.map(partial(work, turn=threading.Lock()), sources)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def mapped(work: Callable[..., Result], sources: Sequence[Source]) -> Iterator[Result]:
    """Yield `work` of each source in order. On threads it gets a lock as `turn`, to hold while it needs the GIL."""
    sizes = (os.path.getsize(path) for source in sources for path in source.files if os.path.isfile(path))
    # A large file is read on every core already, and one at a time keeps memory to that of the largest run.
    if max(sizes, default=0) > _LARGE_FILE_BYTES:
        return _in_threads(work, sources, 1)
    count = _process_count(sources)
    return _in_processes(work, sources, count) if count > 1 else _in_threads(work, sources, _THREADS)


@dataclass
class Outcome(Generic[ReportType]):
    reports: list[ReportType]
    errors: list[str]
    skipped: list[Skipped] = field(default_factory=list)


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
        for result in mapped(examine, sources):
            results.append(result)
            if progress:
                progress(f"{len(sources):,} runs", len(results), len(sources))

    found = [(item, source.label) for source, items in zip(sources, results) for item in items]
    reports = [(item, label) for item, label in found if not isinstance(item, RunlogError | str)]
    errors = list(dict.fromkeys(str(item) for item, _ in found if isinstance(item, RunlogError)))
    if not reports and not errors:
        errors.append(str(loading.nothing_chosen(paths, reading, [item for item, _ in found if isinstance(item, str)])))
    names = loading.unique_names([(report.name, report.run_id, label) for report, label in reports])
    skipped = [each for source in sources for each in source.skipped]
    empty = (source.path for source, items in zip(sources, results) if not items)
    skipped += [Skipped(path, NO_STEPS) for path in empty if looks_like_a_jobs_log(path)]
    return Outcome([replace(report, name=name) for (report, _), name in zip(reports, names)], errors, skipped)
