"""Mapping a function over sources on this machine's cores."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from runlog.discovery.sources import Source
from runlog.model.errors import RunlogError
from runlog.readers.streams.content import STDIN

Result = TypeVar("Result")

_THREADS = 2  # one parses while the other analyses; more only queue for the GIL
_MOST_PROCESSES = 8
_SOURCES_A_PROCESS = 16  # fewer do not repay its importing Polars
_LARGE_FILE_BYTES = 16 * 2**20
_CHUNKS_A_PROCESS = 20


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
            "A worker process was killed, most likely for want of memory. Name fewer runs at a time."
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
