"""Deciding which profiler traces are of one run."""

import os
import re
from collections.abc import Iterable, Sequence

from runlog.discovery.one_after_another import RANK_IN_NAME, rank_of_trace
from runlog.discovery.sources import TRACES, Source
from runlog.readers.streams.content import opened

# What differs between the cycles of one process: the time that tensorboard_trace_handler adds, or a step's number.
_CYCLE = re.compile(
    r"\d{9,}|[A-Z][a-z]{2}(_\d\d){4}|(?:(?<![a-z])(?:step|iter|iteration|cycle|epoch)|^trace)[-_=]?\d+", re.IGNORECASE
)


def _folder_of(path: str) -> str:
    """Return the folder above those that hold one rank or one cycle."""
    folder = os.path.dirname(path)
    while any(each.fullmatch(os.path.basename(folder)) for each in (RANK_IN_NAME, _CYCLE)):
        folder = os.path.dirname(folder)
    return folder


def _rank_of(path: str) -> int | None:
    from runlog.readers.trace.reading import distributed

    with opened(path) as content:
        stated = distributed(content.head.data, "rank")
    return rank_of_trace(path) if stated is None else stated


def _runs_in(paths: Sequence[str]) -> Iterable[list[str]]:
    """Group one folder's traces. Where a rank comes twice there are several jobs, which only names tell apart."""
    processes: dict[tuple[str, int | None], list[str]] = {}
    for path in paths:
        name = RANK_IN_NAME.sub("", _CYCLE.sub("", os.path.basename(path))).removesuffix(".gz")
        processes.setdefault((name, _rank_of(path)), []).append(path)
    ranks = [rank for _, rank in processes if rank is not None]
    runs: dict[str | None, list[str]] = {}
    for (name, rank), files in processes.items():
        runs.setdefault(None if rank is not None and len(set(ranks)) == len(ranks) else name, []).extend(files)
    return runs.values()


def sources_of(paths: Sequence[str], root: str) -> list[Source]:
    """Make one source of each job's ranks and cycles. A folder's only job goes by the folder's name."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(max(_folder_of(path), root, key=len), []).append(path)
    sources = []
    for folder, its_paths in by_folder.items():
        runs = list(_runs_in(its_paths))
        sources += [Source(folder if len(runs) == 1 else files[0], tuple(files), TRACES) for files in runs]
    return sources
