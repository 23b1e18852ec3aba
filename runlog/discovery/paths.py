"""Turns paths into sources, each with a short name and with the logs that may tell of the same job."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from runlog.discovery import stepless
from runlog.discovery.grouping import (
    ancestors,
    folder_of,
    grouped_by_job,
    home_of,
    one_for_each_trainer,
    with_side_files,
)
from runlog.discovery.related import (
    ANY_JOBS_NAME,
    SUFFIXES,
    as_one_source,
    one_for_each_wandb_run,
    with_namesakes_joined,
)
from runlog.discovery.sources import Source, read
from runlog.discovery.walking import (
    WANDB_RUN,
    FolderContents,
    FoundLog,
    file_source,
    looks_like_a_jobs_log,
    natural_order,
    walk,
)
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import STDIN, display_name

_STREAMS = (
    ("out", "err"),
    ("stdout", "stderr"),
    ("log", "err"),
    ("output", "error"),
    ("outputs", "errors"),
    ("o", "e"),
)
_STANDARD_ERROR = re.compile(r"err|\.e\d+$", re.IGNORECASE)
_MOST_LOGS = 200  # a folder with more is a sweep
WAY_INTO_ARCHIVES = "To read runs in an archive, unpack it."  # ends the note on those that were passed over
_NO_NAME = re.compile(r"console|out|output|stdout|stderr|err|nohup")
_SAYS_ONLY_WHAT_IT_IS = re.compile(r"metrics|scalars|history|progress|results|log|logging|trainer_(log|state)")


def _swapped(name: str) -> Iterator[str]:
    """Yield the name with each of its words for a stream turned into the other stream's."""
    for this, other in (*_STREAMS, *(pair[::-1] for pair in _STREAMS)):
        if len(this) == 1:
            word = rf"(?<=\.){this}(?=\d+$)"
        else:  # its last occurrence as a word
            word = rf"(?<![a-z]){this}(?![a-z])(?!.*(?<![a-z]){this}(?![a-z]))"
        if this in name and (twin := re.sub(word, other, name)) != name:
            yield twin


def other_stream(path: str, elsewhere: Mapping[str, str] | None = None) -> str | None:
    """Return `train-7.err` for `train-7.out`, and the reverse, if that file exists.

    The stream may also be named twice, as in `7_output.out`, or by the folder, as in `output/7.out`.
    `elsewhere` gives the paths of files in other folders, by name.
    """
    folder, name = os.path.split(path)
    parent, folder_name = os.path.split(folder)
    stem, suffix = os.path.splitext(name)
    names = [*_swapped(name), *(each + other for each in _swapped(stem) for other in _swapped(suffix))]
    twins = [os.path.join(folder, each) for each in names]
    twins += [os.path.join(parent, other, each) for other in _swapped(folder_name) for each in (*names, name)]
    if elsewhere and name in elsewhere:
        twins += [elsewhere[each] for each in names if each in elsewhere]
    return next((twin for twin in twins if os.path.isfile(twin) and os.path.getsize(twin)), None)


def _is_standard_error(path: str) -> bool:
    folder, name = os.path.split(path)
    return bool(_STANDARD_ERROR.search(name) or re.fullmatch("(std)?err(ors?)?", os.path.basename(folder)))


def _by_job_id(found: FolderContents) -> dict[str, str]:
    """Give the path of each name that holds a job's id and occurs once, so that its folder does not matter."""
    paths = [*(source.path for source, _ in found.logs), *found.silent]
    counts = Counter(map(os.path.basename, paths))
    return {
        name: path for path in paths if counts[name := os.path.basename(path)] == 1 and stepless.JOB_ID.search(name)
    }


def with_streams_paired(logs: list[FoundLog], elsewhere: Mapping[str, str] | None = None) -> list[FoundLog]:
    """Make one source of each standard output and the standard error that has its name."""
    paired, taken = [], set[str]()
    errors_last = sorted(logs, key=lambda each: _is_standard_error(each[0].path))
    for source, name in errors_last:
        if source.path in taken:
            continue
        may_be_a_stream = source.files == (source.path,) and name in ("console", "jsonl", "")
        twin = other_stream(source.path, elsewhere) if may_be_a_stream else None
        if twin and twin not in taken:
            taken |= {twin, source.path}
            source = replace(source, other_stream=twin)
        paired.append((source, name))
    order = {source.path: place for place, (source, _) in enumerate(logs)}
    return sorted(paired, key=lambda each: order[each[0].path])


def _stem(source: Source) -> str:
    return os.path.basename(source.path).partition(".")[0]


def _is_unnamed(source: Source) -> bool:
    return source.path not in source.files or ANY_JOBS_NAME.fullmatch(_stem(source)) is not None


def _could_be_one(members: list[FoundLog], root: str) -> bool:
    """Say whether logs may be one job's: at most one of each format, and none named for another run."""
    if len(members) < 2 or any(source.error for source, _ in members):
        return False
    stores = [(source, name) for source, name in members if name != "console"]
    if not stores:  # a logger's own file may repeat the scheduler's, as `train.log` and `slurm-7.out` do
        sources = [source for source, _ in members]
        is_a_pair = len(sources) == len({re.sub(r"\d", "", _stem(each)) for each in sources}) == 2
        return is_a_pair and all(map(_is_unnamed, sources)) and len({home_of(each, root) for each in sources}) == 1
    names = {_stem(source) for source, _ in stores if not _is_unnamed(source)}
    homes = {home_of(source, root) for source, _ in stores}
    return len({name for _, name in stores}) == len(stores) and len(names) <= 1 and len(homes) == 1


def with_jobs_joined(root: str, logs: list[FoundLog]) -> list[FoundLog]:
    """Make one source of the logs under a folder. Reading them shows whether they really are one job's."""
    below: dict[str, list[int]] = {}
    for index, (source, _) in enumerate(logs):
        for folder in ancestors(folder_of(source), root):
            below.setdefault(folder, []).append(index)
    joined: dict[int, FoundLog | None] = {}
    for home in sorted({home_of(source, root) for source, _ in logs}, key=len):
        indices = below[home]
        is_free = joined.keys().isdisjoint(indices) and len(indices) < _MOST_LOGS
        if is_free and _could_be_one([logs[each] for each in indices], root):
            joined |= dict.fromkeys(indices)
            joined[indices[0]] = as_one_source([logs[each] for each in indices], home)
    return [found for index, each in enumerate(logs) if (found := joined.get(index, each))]


def _holds_a_run(source: Source) -> bool:
    try:
        return any(True for _ in read(source))
    except RunlogError:
        return True


def _grouped_with_empty_events(found: FolderContents) -> list[FoundLog]:
    """Group the logs by job. An event file without scalars still marks the root of a run that `add_scalars` wrote."""
    roots = {os.path.dirname(os.path.dirname(source.path)) for source, name in found.logs if name == "tensorboard"}
    skipped = [each.file for each in found.skipped if "tfevents" in os.path.basename(each.file)]
    empty = {path for path in skipped if os.path.dirname(path) in roots}
    jobs = grouped_by_job([*found.logs, *((file_source(path), "tensorboard") for path in sorted(empty))])
    return [(source, name) for source, name in jobs if not (source.files and empty.issuperset(source.files))]


def _sources_among(root: str, found: FolderContents) -> list[Source]:
    elsewhere = _by_job_id(found)
    logs = with_streams_paired(one_for_each_trainer(_grouped_with_empty_events(found)), elsewhere)
    logs = with_namesakes_joined(root, with_jobs_joined(root, one_for_each_wandb_run(logs)))
    if found.stepless_deaths:
        silent = grouped_by_job([(file_source(each, is_guess=True), "console") for each in found.silent])
        silent = with_streams_paired(silent, elsewhere)
        logs = stepless.with_surviving_jobs(logs, silent, found)
        if any(source.is_a_job for source, _ in logs):
            logs.sort(key=lambda each: natural_order(each[0].path))
    sides = list(found.sides)
    if found.traces:
        from runlog.discovery import traces

        sides += traces.sources_of(found.traces, root)
    if sides:  # a guess is settled now only where a side file depends on it
        empty = [source for source, _ in logs if source.is_guess and not source.others and not _holds_a_run(source)]
        found.silent += [source.path for source in empty if looks_like_a_jobs_log(source.path)]
        logs = [(replace(source, is_guess=source.is_a_job), name) for source, name in logs if source not in empty]
    return with_side_files(root, logs, sides)


def _search(root: str, reading: ReadOptions) -> list[Source]:
    found = FolderContents()
    walk(root, found, reading)
    sources = _sources_among(root, found)
    first, *others = _with_archives_noted(root, sources, found)
    return [replace(first, skipped=stepless.left_out(found, sources)), *others]


def _with_archives_noted(root: str, sources: list[Source], found: FolderContents) -> list[Source]:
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
    return RunlogError(f"{path}: no run was found here. Name a log file to learn why it was skipped.")


def _job_path(source: Source) -> str:
    """Return a source's path without its suffix, and without the last parts that any job's log might have."""
    own = source.other_stream if source.other_stream and _is_standard_error(source.path) else source.path
    path = source.home or (SUFFIXES.sub("", own, 1) if source.path in source.files else own)
    folder, name = os.path.split(os.path.abspath(path))
    while _SAYS_ONLY_WHAT_IT_IS.fullmatch(name) and os.path.dirname(path) and not source.home:
        path = os.path.dirname(path)
        folder, name = os.path.split(os.path.abspath(path))
    while (_NO_NAME.fullmatch(name) or (name == "logs" and path not in source.files)) and os.path.basename(folder):
        folder, name = os.path.split(folder)
    if name == "files" and WANDB_RUN.fullmatch(os.path.join(folder, "")):
        return folder
    return os.path.join(folder, name)


def labelled(sources: list[Source]) -> list[Source]:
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
    sources = labelled(sources)
    if not reading.join or len(sources) == 1:
        return sources
    first = min(sources, key=lambda each: natural_order(each.path))
    skipped = tuple(each for source in sources for each in source.skipped)
    return [Source(first.path, label=first.label, attempts=tuple(sources), skipped=skipped)]
