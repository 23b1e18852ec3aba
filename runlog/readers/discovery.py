"""Searching folders for runs, and deciding which files belong together."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from runlog.model.errors import RunlogError
from runlog.readers import formats, side_evaluations
from runlog.readers.content import HEAD_BYTES, STDIN, Head, display_name, opened, unreadable
from runlog.readers.series import HELD_OUT
from runlog.readers.sources import RANK_IN_NAME, Source, rank_in, read

_NEVER_A_LOG = re.compile(
    r"\.(py[ci]?|ipynb|sh|sbatch|slurm|md|rst|ya?ml|toml|cfg|ini|html?|js|css|c|cc|cpp|cu|h|rs|lock|png|jpe?g|gif|svg|pdf"
    r"|pt|pth|bin|ckpt|np[yz]|pkl|onnx|gguf|safetensors|distcp|apr|so|zip|tar|arrow|model|tmp)$|-(wal|shm|journal)$"
    r"|^(wandb-(summary|metadata)|(all|train|eval)_results|tokenizer|vocab|config|args)\.json$|^merges\.txt$|^epoch-\d+\.metadata\.json$"
    r"|^debug.*\.log$",
    re.IGNORECASE,
)
_MUST_BE_A_LOG = re.compile(r"\.(jsonl|ndjson|wandb)(\.gz|\.zst)?$", re.IGNORECASE)
_NAMES_A_STEP = re.compile(
    r'(step|iter|epoch|loss)[^",;\t\n]{0,30}("\s*:|[,;\t|"]|$)|"system\.', re.IGNORECASE | re.MULTILINE
)
_CONSOLE_NAME = re.compile(r"log|out|err", re.IGNORECASE)  # worth reading to the end, past a long preamble
_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
_LOG_FOLDERS = re.compile(
    r"logs?|metrics|tb|tensorboard|tb_logs|runs|train|wandb|files|(offline-)?run-\d.*|lightning_logs|version_\d+|dvclive|vis_data",
    re.IGNORECASE,
)
_STORE_MARKS = re.compile(
    r"meta\.yaml|plots|\.?metadata(\.json)?|.*\.(safetensors(\.index\.json)?|distcp|apr|metadata\.json)"
)
_STATE = "trainer_state.json"
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w{0,6})?(\.gz|\.zst)?$")


@dataclass
class _Found:
    logs: list[tuple[Source, str]] = field(default_factory=list)  # with the format's name
    sides: list[Source] = field(default_factory=list)


def _file(path: str, is_guess: bool = False) -> Source:
    return Source(path, (path,), is_guess=is_guess)


def _role(head: Head, found: formats.Format | None, any_keys: bool) -> str | None:
    if found in (formats.RECORDING, formats.NVIDIA_SMI):
        return "side"
    if found is formats.JSON:
        from runlog.readers import documents

        return documents.role(head)
    if found in (formats.JSONL, formats.CSV):  # a data set is not a log
        if head.name.endswith("wandb-events.jsonl"):
            return "side"
        return "log" if any_keys or _NAMES_A_STEP.search(head.text, 0, 65536) else None
    if found is formats.CONSOLE:
        decoder = found.decoder(head)
        decoder.feed(head.data)
        for log in decoder.logs():
            return "log" if log.is_step_log and log.table.size > 1 else "side" if log.components else None
        return "guess" if len(head.data) == HEAD_BYTES and _CONSOLE_NAME.search(os.path.basename(head.name)) else None
    return None if found in (None, formats.CHECKPOINT) else "log"


def _look_at(path: str, found: _Found, any_keys: bool) -> None:
    """A file that is plainly meant as a log is reported when it cannot be read. Any other is passed over."""
    is_meant = _MUST_BE_A_LOG.search(path) is not None
    try:
        with opened(path) as content:
            its_format = formats.detect(content.head)
            role = _role(content.head, its_format, any_keys)
    except RunlogError:
        its_format = role = None
        is_meant |= re.search(r"\.(log|out|csv|json|db)$|tfevents", path) is not None
    if role == "side":
        found.sides.append(_file(path, is_guess=True))
    elif role and its_format:
        found.logs.append((_file(path, is_guess=role == "guess"), its_format.names[0]))
    elif is_meant and its_format in (None, formats.CONSOLE):
        found.logs.append((_file(path), ""))


def _look_at_folder(folder: str, names: list[str], found: _Found) -> bool:
    """Note a folder that is a store or a checkpoint, and say whether to search on inside it."""
    if not any(map(_STORE_MARKS.fullmatch, names)):
        return True
    from runlog.readers import checkpoints, dvclive, epochs, mlflow

    if mlflow.is_run_folder(folder, names):
        found.logs.append((Source(folder, kind="mlflow"), "mlflow"))
        return False
    if dvclive.is_run_folder(folder, names):
        found.logs.append((Source(folder, kind="dvclive"), "dvclive"))
        return False
    if checkpoints.is_folder(folder, names):
        found.sides.append(Source(folder, kind="checkpoint"))
    if any(map(epochs.FILE_NAME.fullmatch, names)):
        found.sides.append(Source(folder, kind="epochs"))
    return True


def natural_order(text: str) -> list[tuple[int, str]]:
    """`step_9` before `step_10`."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", text)
    ]


def _walk(root: str, found: _Found, any_keys: bool) -> None:
    """Links are followed last and nothing is visited twice, so a loop or `latest-run` adds nothing."""
    seen: set[tuple[int, int]] = set()
    waiting, links = [root], list[str]()
    while waiting or links:
        path = waiting.pop() if waiting else links.pop(0)
        try:
            status = os.stat(path)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if os.path.isfile(path):
                _look_at(path, found, any_keys)
            elif os.path.isdir(path) and _look_at_folder(path, names := os.listdir(path), found):
                for name in sorted(names, key=natural_order, reverse=True):
                    inner = os.path.join(path, name)
                    is_passed_over = _NEVER_A_LOG.search(name) and not os.path.isdir(inner)
                    if not (name.startswith(".") or name in _SKIPPED_FOLDERS or is_passed_over):
                        (links if os.path.islink(inner) else waiting).append(inner)
        except OSError as error:
            if not os.path.islink(path) or _MUST_BE_A_LOG.search(path):
                found.logs.append((Source(path, error=str(unreadable(path, error))), ""))


def _job_of(path: str, format_name: str, event_folders: set[str]) -> tuple[str, str]:
    """Files with the same answer are one run: its folder, and what they share."""
    folder, name = os.path.split(path)
    parent, folder_name = os.path.split(folder)
    if format_name == "tensorboard":
        is_series = re.search(r"^(train|\d{10}\.\d+)$|_(train|training)$", folder_name) or HELD_OUT.search(folder_name)
        is_part = is_series and (parent in event_folders or re.fullmatch("[a-z]+", folder_name))
        return parent if is_part or RANK_IN_NAME.fullmatch(folder_name) else folder, format_name
    if format_name == "trackio-jsonl":
        return parent, format_name
    if format_name == "wandb":  # a resumed run keeps its id, in a new folder
        return parent, name
    if RANK_IN_NAME.fullmatch(folder_name):
        return parent, name
    return folder, RANK_IN_NAME.sub("rank*", name) if rank_in(name) is not None else path


def _grouped(logs: Sequence[tuple[Source, str]]) -> list[tuple[Source, str]]:
    event_folders = {os.path.dirname(source.path) for source, name in logs if name == "tensorboard"}
    jobs: dict[tuple[str, str], list[tuple[Source, str]]] = {}
    for source, name in logs:
        is_file = source.kind == "files" and source.files
        jobs.setdefault(_job_of(source.path, name, event_folders) if is_file else (source.path, ""), []).append(
            (source, name)
        )
    grouped = []
    for (folder, _), members in jobs.items():
        first, name = members[0]
        ranks = {rank for source, _ in members if (rank := rank_in(source.path)) is not None}
        if ranks and 0 not in ranks and max(ranks) - min(ranks) >= len(ranks):  # rank8 and rank16 are a LoRA sweep
            grouped += members
            continue
        files = [path for source, _ in members for path in source.files]
        if name == "tensorboard":  # a file's name holds the time at which it was begun
            files.sort(key=lambda path: natural_order(os.path.basename(path)))
        if len(members) > 1 or name in ("tensorboard", "trackio-jsonl"):
            kind = "inbox" if name == "trackio-jsonl" else first.kind
            is_guess = all(source.is_guess for source, _ in members)
            first = replace(first, path=folder or ".", files=tuple(files), kind=kind, is_guess=is_guess)
        grouped.append((first, name))
    return _with_evaluations(grouped)


def _with_evaluations(logs: list[tuple[Source, str]]) -> list[tuple[Source, str]]:
    """`eval.jsonl` beside one other JSONL log is that run's evaluations."""
    by_folder: dict[str, list[Source]] = {}
    for source, name in logs:
        if name == "jsonl":
            by_folder.setdefault(_folder_of(source), []).append(source)
    merged: dict[Source, Source | None] = {}
    for sources in by_folder.values():
        held_out = [each for each in sources if side_evaluations.is_named(each.path) and len(each.files) == 1]
        if len(sources) == 2 and len(held_out) == 1:
            (main,) = (each for each in sources if each not in held_out)
            merged |= {
                held_out[0]: None,
                main: replace(main, files=main.files + held_out[0].files, evaluations=held_out[0].path),
            }
    return [(kept, name) for source, name in logs if (kept := merged.get(source, source))]


def _folder_of(source: Source) -> str:
    return os.path.dirname(source.path) if source.path in source.files else source.path


def _one_for_each_trainer(logs: list[tuple[Source, str]]) -> list[tuple[Source, str]]:
    """A Hugging Face output folder repeats its history in each checkpoint, and often in other logs too."""
    states: dict[str, list[Source]] = {}
    for source, _ in logs:
        folder, name = os.path.split(source.path)
        if name == _STATE:
            parent, folder_name = os.path.split(folder)
            states.setdefault(parent if re.fullmatch(r"checkpoint-\d+", folder_name) else folder, []).append(source)
    for folder, its_states in states.items():
        inside = tuple(os.path.join(folder, name, "") for name in ("runs", "wandb"))
        copies = [
            source
            for source, name in logs
            if source in its_states
            or (
                _folder_of(source) == folder
                and (name == "console" or source.path.endswith(("trainer_log.jsonl", "logging.jsonl")))
            )
            or os.path.join(source.path, "").startswith(inside)
        ]
        newest = max(its_states, key=lambda each: (_global_step(each.path), _folder_of(each) == folder))
        others = [os.path.relpath(each.path, folder or ".") for each in copies if each not in its_states]
        note = f"Read {newest.path}. Name another copy of this run to read it instead: {', '.join(others[:5])}."
        chosen = replace(newest, path=folder or ".", notes=(note,) if others else (), is_guess=False)
        logs = [
            (chosen if source is newest else source, name)
            for source, name in logs
            if source is newest or source not in copies
        ]
    return logs


def _global_step(path: str) -> int:
    with opened(path) as content:
        step = re.search(r'"global_step":\s*(\d{1,20})', content.head.text)
    return int(step[1]) if step else -1


def _ancestors(folder: str, root: str) -> Iterator[str]:
    while True:
        yield folder
        if len(folder) <= len(root) or folder == (parent := os.path.dirname(folder)):
            return
        folder = parent


def _with_sides(root: str, logs: list[tuple[Source, str]], sides: list[Source]) -> list[Source]:
    """A side file belongs to the nearest run around it. Among several runs it stands alone, since it could be any's."""
    homes: dict[str, list[int]] = {}
    for index, (source, _) in enumerate(logs):
        for folder in _ancestors(_folder_of(source), root):
            homes.setdefault(folder, []).append(index)
            if not _LOG_FOLDERS.fullmatch(os.path.basename(folder)):
                break
    owned: dict[int, list[Source]] = {}
    alone: dict[str, list[Source]] = {}
    for side in sides:
        owners = next((homes[each] for each in _ancestors(_folder_of(side), root) if each in homes), [])
        counts = Counter(logs[index][1] for index in owners if logs[index][1] != "console")
        if any(count > 1 for count in counts.values()):
            owners = []
        for index in owners:
            owned.setdefault(index, []).append(side)
        if not owners:
            alone.setdefault(_series_folder(side, root), []).append(side)
    sources = [replace(source, sides=tuple(owned.get(index, ()))) for index, (source, _) in enumerate(logs)]
    for folder, group in alone.items():
        files = [side for side in group if side.kind == "files"]
        if len(files) == len(group) and len(files) > 2:
            sources += files
        else:
            sources.append(group[0] if len(group) == 1 else Source(folder, kind="nothing", sides=tuple(group)))
    return sources


def _series_folder(side: Source, root: str) -> str:
    """Numbered checkpoints of one run share the folder above them."""
    folder = _folder_of(side)
    if side.kind == "checkpoint":
        for each in list(_ancestors(folder, root))[:2]:
            if each != root and re.search(
                r"(step|iter|checkpoint|ckpt|epoch)\D{0,6}\d|^\d+$|^(final|last|best)$", os.path.basename(each)
            ):
                return os.path.dirname(each)
    return folder


def _holds_a_run(source: Source) -> bool:
    try:
        return any(True for _ in read(source))
    except RunlogError:
        return True


def _search(root: str, any_keys: bool) -> list[Source]:
    found = _Found()
    _walk(root, found, any_keys)
    logs = _one_for_each_trainer(_grouped(found.logs))
    if found.sides:  # a guess is settled now only where a side file depends on it
        logs = [
            (replace(source, is_guess=False), name)
            for source, name in logs
            if not source.is_guess or _holds_a_run(source)
        ]
    return _with_sides(root, logs, found.sides) or [Source(root, error=str(no_runs(root)))]


def no_runs(path: str) -> RunlogError:
    return RunlogError(f"{path}: no run was found here. Name a log file to learn why it was passed over.")


def _labelled(sources: list[Source]) -> list[Source]:
    """The shortest names that tell the sources apart: their paths less what all of them share."""
    paths = [_SUFFIXES.sub("", source.path, 1) if source.path in source.files else source.path for source in sources]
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


def find(paths: Sequence[str], any_keys: bool = False) -> list[Source]:
    """The sources in these files and folders. With `any_keys`, a table counts as a log whatever its keys."""
    sources, files = [], []
    for path in dict.fromkeys(paths):
        if path != STDIN and os.path.isdir(path):
            sources += _search(os.path.normpath(path), any_keys)
        else:
            files.append(
                (_file(path), "tensorboard" if "tfevents" in os.path.basename(path) and len(paths) > 1 else "")
            )
    return _labelled(sources + [source for source, _ in _grouped(files)])
