"""Finding one job's logs among many jobs' in a folder, by W&B's run id or by what their names share."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from runlog.discovery.grouping import home_of
from runlog.discovery.sources import Source
from runlog.discovery.walking import WANDB_RUN, FoundLog
from runlog.model.errors import RunlogError
from runlog.readers.streams.content import opened

SUFFIXES = re.compile(r"(\.pt\.trace)?(\.[A-Za-z]\w{0,6})?(\.gz|\.zst)?$")
ANY_JOBS_NAME = re.compile(
    r"(train(ing)?|metrics?|logs?|logging|console|out(put)?|std(out|err)|nohup|slurm|history|progress|results?|scalars"
    r"|trainer|state|run|job|main|mlflow|rank|events|tfevents|\d+|[\W_])+",
    re.IGNORECASE,
)
_SAYS_WHAT_IT_HOLDS = re.compile(r"loss(es)?|stats|curves?|steps|err(or)?")
_WANDB_FOLDER_IN_TEXT = re.compile(rb"run-\d{8}_\d{6}-(\w+)")
_GROWS_BY_LINES = ("jsonl", "csv", "tensorboard", "wandb", "console")  # and so is the better one to watch
_MOST_NAMESAKES = 4


def as_one_source(members: Sequence[FoundLog], home: str | None) -> FoundLog:
    """Make one source of logs that may tell of the same steps."""
    first, name = min(members, key=lambda each: (*_GROWS_BY_LINES, each[1]).index(each[1]))
    others = tuple(source for source, _ in members if source is not first)
    return replace(first, others=first.others + others, home=home), name


def _replaced(logs: list[FoundLog], groups: Iterable[tuple[list[int], FoundLog]]) -> list[FoundLog]:
    """Put each group's one log in the place of the logs at its indices."""
    joined: dict[int, FoundLog | None] = {}
    for indices, log in groups:
        joined |= dict.fromkeys(indices)
        joined[indices[0]] = log
    return [found for index, each in enumerate(logs) if (found := joined.get(index, each))]


def _wandb_folder(source: Source) -> re.Match[str] | None:
    return WANDB_RUN.match(source.files[0]) if source.files else None


def _wandb_ids_in(source: Source) -> set[str]:
    """Return the ids of the runs whose folders W&B announced in a console log."""
    ids: set[bytes] = set()
    for path in source.inputs:
        try:
            with opened(path) as content:
                for chunk in content.chunks():
                    ids.update(_WANDB_FOLDER_IN_TEXT.findall(chunk))
        except RunlogError:
            continue  # reading the run will report it
    return {each.decode() for each in ids}


def _as_one_wandb_run(members: Sequence[FoundLog], home: str) -> FoundLog:
    first, name = min(members, key=lambda each: (each[1] != "wandb", each[1] == "console", each[0].is_guess))
    companions = tuple(source for source, _ in members if source is not first)
    return replace(first, companions=companions, home=home), name


def one_for_each_wandb_run(logs: list[FoundLog]) -> list[FoundLog]:
    """Make one source of all that lies in a W&B run's folders, and of the one console log that announces it."""
    runs: dict[str, list[int]] = {}
    homes: dict[str, str] = {}
    for index, (source, _) in enumerate(logs):
        if (folder := _wandb_folder(source)) and not source.error:
            run = os.path.join(os.path.dirname(folder["folder"]), folder["id"])
            runs.setdefault(run, []).append(index)
            homes.setdefault(run, folder["folder"])
    if not runs:
        return logs
    announcing: dict[str, list[int]] = {}
    for index, (source, name) in enumerate(logs):
        if name == "console" and not _wandb_folder(source) and len(ids := _wandb_ids_in(source)) == 1:
            announcing.setdefault(ids.pop(), []).append(index)
    ids_of_runs = [os.path.basename(run) for run in runs]
    for run_id, indices in zip(ids_of_runs, runs.values()):
        if len(consoles := announcing.get(run_id, [])) == 1 and ids_of_runs.count(run_id) == 1:
            indices += consoles
    groups = (
        (indices, _as_one_wandb_run([logs[each] for each in indices], homes[run]))
        for run, indices in runs.items()
        if len(indices) > 1
    )
    return _replaced(logs, groups)


def _is_any_jobs(word: str) -> bool:
    return word.isalpha() and bool(ANY_JOBS_NAME.fullmatch(word) or _SAYS_WHAT_IT_HOLDS.fullmatch(word))


def _own_words(source: Source) -> tuple[str, ...]:
    """Return the words of a name without those that any job's might have, so `metrics_a1` and `train_a1` agree."""
    name = os.path.basename(source.path)
    words = re.findall(r"[^\W_]+", (SUFFIXES.sub("", name, 1) if source.path in source.files else name).lower())
    return tuple(word for word in words if not _is_any_jobs(word))


def with_namesakes_joined(root: str, logs: list[FoundLog]) -> list[FoundLog]:
    """Make one source of logs of different kinds that are named for one job. Reading them shows whether they are."""
    namesakes: dict[tuple[str, tuple[str, ...]], list[int]] = {}
    for index, (source, _) in enumerate(logs):
        if not (source.home or source.error) and (words := _own_words(source)):
            place = replace(source, home=os.path.dirname(source.path))
            namesakes.setdefault((home_of(place, root), words), []).append(index)
    groups = []
    for indices in namesakes.values():
        members = [logs[each] for each in indices]
        kinds = {(name, os.path.splitext(source.path)[1]) for source, name in members}
        if 1 < len(members) <= _MOST_NAMESAKES and len(kinds) == len(members):
            groups.append((indices, as_one_source(members, None)))
    return _replaced(logs, groups)
