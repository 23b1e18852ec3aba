"""Turning paths into sources, each with a short name."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from runlog.discovery.grouping import grouped_by_job, one_for_each_trainer, with_side_files
from runlog.discovery.jobs import with_jobs_joined, with_streams_paired
from runlog.discovery.sources import Source, read
from runlog.discovery.walking import FolderContents, file_source, walk
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import STDIN, display_name

WAY_INTO_ARCHIVES = "To read runs in an archive, unpack it."  # ends the note on those that were passed over
_NO_NAME = re.compile(r"console|out|output|stdout|stderr|err|nohup")
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w{0,6})?(\.gz|\.zst)?$")


def _holds_a_run(source: Source) -> bool:
    try:
        return any(True for _ in read(source))
    except RunlogError:
        return True


def _search(root: str, reading: ReadOptions) -> list[Source]:
    found = FolderContents()
    walk(root, found, reading)
    logs = one_for_each_trainer(grouped_by_job(found.logs))
    logs = with_jobs_joined(root, with_streams_paired(logs))
    if found.sides:  # a guess is settled now only where a side file depends on it
        logs = [
            (replace(source, is_guess=False), name)
            for source, name in logs
            if not source.is_guess or source.others or _holds_a_run(source)
        ]
    sources = with_side_files(root, logs, found.sides)
    if not found.archives:
        return sources or [Source(root, error=str(no_runs(root)))]
    note = _unread(root, found.archives)
    if not sources:
        return [Source(root, error=f"{root}: no run was found here. {note}")]
    told = min(sources, key=lambda source: source.is_guess or bool(source.error))  # once is enough for a sweep
    return [replace(source, notes=(*source.notes, note)) if source is told else source for source in sources]


def _unread(root: str, archives: list[str]) -> str:
    first = os.path.relpath(archives[0], root)
    if len(archives) == 1:
        return f"The archive {first} was not searched. {WAY_INTO_ARCHIVES}"
    return f"{len(archives):,} archives, such as {first}, were not searched. {WAY_INTO_ARCHIVES}"


def no_runs(path: str) -> RunlogError:
    return RunlogError(f"{path}: no run was found here. Name a log file to learn why it was passed over.")


def _job_path(source: Source) -> str:
    """Return a source's path without its suffix, and without the last parts that any job's log might have."""
    path = source.home or (_SUFFIXES.sub("", source.path, 1) if source.path in source.files else source.path)
    folder, name = os.path.split(os.path.abspath(path))
    while (_NO_NAME.fullmatch(name) or (name == "logs" and path not in source.files)) and os.path.basename(folder):
        folder, name = os.path.split(folder)
    return os.path.join(folder, name)


def _labelled(sources: list[Source]) -> list[Source]:
    """Give the sources the shortest names that tell them apart: their paths less what all of them share."""
    paths = list(map(_job_path, sources))
    parts = [os.path.abspath(path).split(os.sep) for path in paths]
    if len({tuple(each) for each in parts}) < len(parts):
        parts = [os.path.abspath(source.path).split(os.sep) for source in sources]
    if len(sources) == 1:
        parts = [parts[0][-1:]]
    for end in (0, -1):
        while min(map(len, parts)) > 1 and len({each[end] for each in parts}) == 1:
            parts = [each[1:] if end == 0 else each[:-1] for each in parts]
    return [
        replace(source, label=display_name(STDIN) if source.path == STDIN else "/".join(each))
        for source, each in zip(sources, parts)
    ]


def sources_in(paths: Sequence[str], reading: ReadOptions) -> list[Source]:
    """Find the sources in these files and folders."""
    sources, files = [], []
    for path in dict.fromkeys(paths):
        if path != STDIN and os.path.isdir(path):
            sources += _search(os.path.normpath(path), reading)
        else:
            is_event_file = "tfevents" in os.path.basename(path) and len(paths) > 1
            files.append((file_source(path), "tensorboard" if is_event_file else ""))
    for source, _ in with_streams_paired(grouped_by_job(files)):
        sources.append(replace(source, is_named_alone=True) if source.other_stream not in (None, *paths) else source)
    return _labelled(sources)
