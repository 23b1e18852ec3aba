"""Deciding which files in a folder belong to one run."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from runlog.discovery.one_after_another import RANK_IN_NAME, rank_in
from runlog.discovery.sources import TRACES, Source
from runlog.discovery.walking import FoundLog, natural_order
from runlog.readers.streams.content import opened
from runlog.records.keys import is_held_out

_LOG_FOLDERS = re.compile(
    r"logs?|metrics|tb|tensorboard|tb_logs|runs|train|wandb|files|(offline-)?run-\d.*|lightning_logs|version_\d+|dvclive|vis_data",
    re.IGNORECASE,
)
_ROTATED = re.compile(r"(.+\.[a-z]+)\.(\d{1,3}|\d{4}-\d\d-\d\d[-_\d]*)(?:\.gz|\.zst)?")
_EVALUATIONS = re.compile(r"(val|valid|validation|eval|evaluation)([-_](logs?|metrics|results))?\.", re.IGNORECASE)
_SAVE_FOLDER = re.compile(r"(step|iter|checkpoint|ckpt|epoch)\D{0,6}\d|^\d+($|\.orbax-)|^(final|last|best)$")
_STATE = "trainer_state.json"
_REWRITTEN_AFTER_S = 10  # file times closer than this are those of one copy


def _job_of(path: str, format_name: str, event_folders: set[str]) -> tuple[str, str]:
    """Return a key that the files of one run share: their folder, and the common part of their names."""
    folder, name = os.path.split(path)
    parent, folder_name = os.path.split(folder)
    if format_name == "tensorboard":
        is_series = re.search(r"^(train|\d{10}\.\d+)$|_(train|training)$", folder_name) or is_held_out(folder_name)
        is_part = is_series and (parent in event_folders or re.fullmatch("[a-z]+", folder_name))
        return parent if is_part or RANK_IN_NAME.fullmatch(folder_name) else folder, format_name
    if format_name == "trackio-jsonl":
        return parent, format_name
    if format_name == "wandb":  # a resumed run keeps its id, in a new folder
        return parent, name
    if RANK_IN_NAME.fullmatch(folder_name):
        return parent, name
    if (rotated := _ROTATED.fullmatch(name)) and os.path.isfile(current := os.path.join(folder, rotated[1])):
        return _job_of(current, format_name, event_folders)
    return folder, RANK_IN_NAME.sub("rank*", name) if rank_in(name) is not None else path


def _age_order(path: str) -> tuple[int, str]:
    """Sort rotated logs oldest first: `log.2` before `log.1`, dated copies by date, and the file itself last."""
    rotated = _ROTATED.fullmatch(os.path.basename(path))
    if not rotated or (rank_in(path) is not None and "workerlog" in path):
        return 1, ""
    return (-int(rotated[2]), "") if rotated[2].isdigit() else (0, rotated[2])


def _as_one(members: Sequence[FoundLog], folder: str, has_ranks: bool) -> FoundLog:
    first, name = members[0]
    if len(members) == 1 and name not in ("tensorboard", "trackio-jsonl"):
        return first, name
    files = sorted((path for source, _ in members for path in source.files), key=_age_order)
    path = folder or "."
    if name == "tensorboard":  # a file's name holds the time at which it was begun
        files.sort(key=lambda path: natural_order(os.path.basename(path)))
    elif not has_ranks and any(_ROTATED.fullmatch(os.path.basename(each)) for each in files):
        path = files[-1]
    kind = "inbox" if name == "trackio-jsonl" else first.kind
    is_guess = all(source.is_guess for source, _ in members)
    return replace(first, path=path, files=tuple(files), kind=kind, is_guess=is_guess), name


def grouped_by_job(logs: Sequence[FoundLog]) -> list[FoundLog]:
    """Make one source of the files that are read one after another, such as ranks and rotated logs."""
    event_folders = {os.path.dirname(source.path) for source, name in logs if name == "tensorboard"}
    jobs: dict[tuple[str, str], list[FoundLog]] = {}
    for source, name in logs:
        is_file = source.kind == "files" and source.files
        job = _job_of(source.path, name, event_folders) if is_file else (source.path, "")
        jobs.setdefault(job, []).append((source, name))
    grouped = []
    for (folder, _), members in jobs.items():
        ranks = {rank for source, _ in members if (rank := rank_in(source.path)) is not None}
        is_a_sweep = ranks and 0 not in ranks and max(ranks) - min(ranks) >= len(ranks)  # as LoRA's rank8 and rank16
        grouped += members if is_a_sweep else [_as_one(members, folder, bool(ranks))]
    return _with_evaluations(grouped)


def _holds_evaluations(source: Source) -> bool:
    return len(source.files) == 1 and _EVALUATIONS.match(os.path.basename(source.path)) is not None


def _with_evaluations(logs: list[FoundLog]) -> list[FoundLog]:
    """Add a file such as `eval.jsonl` to the one other JSON Lines log in its folder."""
    by_folder: dict[str, list[Source]] = {}
    for source, name in logs:
        if name == "jsonl":
            by_folder.setdefault(folder_of(source), []).append(source)
    merged: dict[Source, Source | None] = {}
    for sources in by_folder.values():
        if len(sources) != 2:
            continue
        main, held_out = sorted(sources, key=_holds_evaluations)
        if _holds_evaluations(held_out) and not _holds_evaluations(main):
            merged[main] = replace(main, files=main.files + held_out.files, evaluations=held_out.path)
            merged[held_out] = None
    return [(kept, name) for source, name in logs if (kept := merged.get(source, source))]


def folder_of(source: Source) -> str:
    return os.path.dirname(source.path) if source.path in source.files else source.path


def _is_trainers_own(source: Source, folder: str) -> bool:
    inside = tuple(os.path.join(folder, name, "") for name in ("runs", "wandb"))
    is_beside = folder_of(source) == folder and source.path.endswith(("trainer_log.jsonl", "logging.jsonl"))
    return is_beside or os.path.join(source.path, "").startswith(inside)


def one_for_each_trainer(logs: list[FoundLog]) -> list[FoundLog]:
    """Make one source of a Hugging Face output folder, whose checkpoints and other logs repeat its history."""
    states: dict[str, list[Source]] = {}
    for source, _ in logs:
        folder, name = os.path.split(source.path)
        if name == _STATE:
            parent, folder_name = os.path.split(folder)
            states.setdefault(parent if re.fullmatch(r"checkpoint-\d+", folder_name) else folder, []).append(source)
    for folder, its_states in states.items():
        copies = tuple(source for source, _ in logs if _is_trainers_own(source, folder))
        newest = _newest_state(its_states, folder)
        chosen = replace(newest, path=folder or ".", others=copies, is_guess=False)
        logs = [
            (chosen if source is newest else source, name)
            for source, name in logs
            if source is newest or source not in (*copies, *its_states)
        ]
    return logs


def _newest_state(states: Sequence[Source], folder: str) -> Source:
    """Pick the undamaged state that reaches furthest. One whose history a later state contradicts is an old run's."""
    ordered = sorted(states, key=lambda each: (_global_step(each.path), folder_of(each) == folder), reverse=True)
    latest = max(ordered, key=lambda each: os.path.getmtime(each.path))
    long_before_s = os.path.getmtime(latest.path) - _REWRITTEN_AFTER_S
    for state in ordered:
        if (history := _history(state.path)) is None:
            continue
        last_entry = (_history(latest.path) or [])[-1:] if os.path.getmtime(state.path) < long_before_s else []
        if set(last_entry) <= set(history):
            return state
    return ordered[0]


def overwritten_states(logs: Sequence[FoundLog], sources: Sequence[Source]) -> list[str]:
    """List a Trainer state for each training whose output folder a later one took over."""
    read = {path for source in sources for path in source.inputs}
    states = [source.path for source, _ in logs if os.path.basename(source.path) == _STATE]
    if read.issuperset(states):
        return []
    beginnings = {path: history[0] for path in states if (history := _history(path))}
    told = {first for path, first in beginnings.items() if path in read}
    return list({first: path for path, first in beginnings.items() if first not in told}.values())


def _history(path: str) -> list[str] | None:
    """Return a Trainer state's training entries as text, so that a NaN equals itself, or None if it is damaged."""
    try:
        with open(path, encoding="utf-8") as file:
            return [repr(each) for each in json.load(file)["log_history"] if "loss" in each]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _global_step(path: str) -> int:
    with opened(path) as content:
        step = re.search(r'"global_step":\s*(\d{1,20})', content.head.text)
    return int(step[1]) if step else -1


def ancestors(folder: str, root: str) -> Iterator[str]:
    while True:
        yield folder
        if len(folder) <= len(root) or folder == (parent := os.path.dirname(folder)):
            return
        folder = parent


def _homes(source: Source, root: str) -> Iterator[str]:
    """Yield the log's folder, and those above it for as long as they only hold logs."""
    for folder in ancestors(source.home or folder_of(source), root):
        yield folder
        if not _LOG_FOLDERS.fullmatch(os.path.basename(folder)):
            return


def home_of(source: Source, root: str) -> str:
    return list(_homes(source, root))[-1]


def with_side_files(root: str, logs: list[FoundLog], sides: list[Source]) -> list[Source]:
    """Give each side file to the nearest run around it. Among several runs it stands alone, as it could be any's."""
    homes: dict[str, list[int]] = {}
    for index, (source, _) in enumerate(logs):
        for folder in _homes(source, root):
            homes.setdefault(folder, []).append(index)
    owned: dict[int, list[Source]] = {}
    unowned = []
    sharing: dict[Source, list[int]] = {}  # the logs around each folder of checkpoints
    for side in sides:
        owners = next((homes[each] for each in ancestors(folder_of(side), root) if each in homes), [])
        if side.kind == "checkpoint" and len(owners) > 1:
            sharing[side] = owners
        counts = Counter(logs[index][1] for index in owners if logs[index][1] != "console")
        if any(count > 1 for count in counts.values()) or (side.is_a_profile and len(owners) > 1):
            owners = []
        for index in owners:
            owned.setdefault(index, []).append(side)
        if not owners:
            unowned.append(side)
    sources = [source for source, _ in logs]
    for index, own in owned.items():
        alone = _standing_alone(root, own)
        apart = tuple(replace(each, label=os.path.basename(os.path.abspath(each.path))) for each in alone)
        sources[index] = replace(sources[index], sides=tuple(own), sides_apart=apart)
    return _with_peers(sources + _standing_alone(root, unowned), sharing, logs)


def _with_peers(sources: list[Source], sharing: dict[Source, list[int]], logs: list[FoundLog]) -> list[Source]:
    """Tell each source with shared checkpoints which logs share them. `sources` begins with those of `logs`."""
    around: dict[int, list[Source]] = {}
    for side, owners in sharing.items():
        for index in owners:
            around.setdefault(index, []).append(side)
    told = []
    for index, source in enumerate(sources):
        own = (source, *source.sides)
        shared = around.get(index) or [side for side in own if side in sharing]
        owners = sorted({owner for side in shared for owner in sharing[side]})
        not_owned = tuple(side for side in shared if side not in own)
        told.append(replace(source, peers=tuple(logs[owner][0] for owner in owners), shared=not_owned))
    return told


def _standing_alone(root: str, sides: list[Source]) -> list[Source]:
    alone: dict[str, list[Source]] = {}
    sources = []
    for side in sides:
        if side.kind == TRACES:  # it has steps of its own
            sources.append(side)
        else:
            alone.setdefault(_series_folder(side, root), []).append(side)
    for folder, group in alone.items():
        files = [side for side in group if side.kind == "files"]
        if len(files) == len(group) and len(files) > 2:
            sources += files
        else:
            sources.append(group[0] if len(group) == 1 else Source(folder, kind="nothing", sides=tuple(group)))
    return sources


def _series_folder(side: Source, root: str) -> str:
    """Return the folder that groups a side file. Numbered checkpoints of one run share the folder above them."""
    folder = folder_of(side)
    if side.kind == "checkpoint":
        for each in list(ancestors(folder, root))[:2]:
            if each != root and _SAVE_FOLDER.search(os.path.basename(each)):
                return os.path.dirname(each)
    return folder
