"""Finding the logs that may tell of one job: its console output, its two streams, and its trackers' files."""

import os
import re
from dataclasses import replace

from runlog.discovery.grouping import ancestors, folder_of, home_of
from runlog.discovery.sources import Source
from runlog.discovery.walking import FoundLog

_STREAMS = (("out", "err"), ("stdout", "stderr"), ("log", "err"), ("output", "error"), ("o", "e"))
_ANY_JOBS_NAME = re.compile(
    r"(train(ing)?|metrics?|logs?|logging|console|out(put)?|std(out|err)|nohup|slurm|history|progress|results?|scalars"
    r"|trainer|state|run|job|main|mlflow|rank|events|tfevents|\d+|[\W_])+",
    re.IGNORECASE,
)
_STANDARD_ERROR = re.compile(r"err|\.e\d+$", re.IGNORECASE)
_MOST_LOGS = 200  # a folder with more is a sweep
_GROWS_BY_LINES = ("jsonl", "csv", "tensorboard", "wandb", "console")  # and so is the better one to watch


def other_stream(path: str) -> str | None:
    """Return `train-7.err` for `train-7.out`, and the reverse, if that file exists."""
    folder, name = os.path.split(path)
    for this, other in (*_STREAMS, *(pair[::-1] for pair in _STREAMS)):
        if len(this) == 1:
            word = rf"(?<=\.){this}(?=\d+$)"
        else:  # its last occurrence as a word
            word = rf"(?<![a-z]){this}(?![a-z])(?!.*(?<![a-z]){this}(?![a-z]))"
        twin_name = re.sub(word, other, name)
        twins = [os.path.join(folder, twin_name)]
        if os.path.basename(folder) == this:  # as in `out/7.out`, `err/7.err`
            twins.append(os.path.join(os.path.dirname(folder), other, twin_name))
        for twin in twins:
            if twin != path and os.path.isfile(twin) and os.path.getsize(twin):
                return twin
    return None


def with_streams_paired(logs: list[FoundLog]) -> list[FoundLog]:
    """Make one source of each standard output and the standard error that has its name."""
    paired, taken = [], set[str]()
    errors_last = sorted(logs, key=lambda each: bool(_STANDARD_ERROR.search(os.path.basename(each[0].path))))
    for source, name in errors_last:
        if source.path in taken:
            continue
        may_be_a_stream = source.files == (source.path,) and name in ("console", "jsonl", "")
        twin = other_stream(source.path) if may_be_a_stream else None
        if twin and twin not in taken:
            taken |= {twin, source.path}
            source = replace(source, other_stream=twin)
        paired.append((source, name))
    order = {source.path: place for place, (source, _) in enumerate(logs)}
    return sorted(paired, key=lambda each: order[each[0].path])


def _stem(source: Source) -> str:
    return os.path.basename(source.path).partition(".")[0]


def _is_unnamed(source: Source) -> bool:
    return source.path not in source.files or _ANY_JOBS_NAME.fullmatch(_stem(source)) is not None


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
            first = min(indices, key=lambda each: (*_GROWS_BY_LINES, logs[each][1]).index(logs[each][1]))
            source, name = logs[first]
            others = tuple(logs[each][0] for each in indices if each != first)
            joined |= dict.fromkeys(indices)
            joined[first] = replace(source, others=source.others + others, home=home), name
    return [found for index, each in enumerate(logs) if (found := joined.get(index, each))]
