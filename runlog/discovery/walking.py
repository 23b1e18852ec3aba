"""Walking a folder, and telling its logs and side files from everything else."""

import contextlib
import os
import re
from dataclasses import dataclass, field

from runlog.discovery.sources import Source
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers import folders, formats
from runlog.readers.streams import archives
from runlog.readers.streams.content import HEAD_BYTES, Content, Head, is_compressed, opened, unreadable
from runlog.records.keys import are_of_training
from runlog.records.vocabulary import term

_NEVER_A_LOG = re.compile(
    r"\.(py[ci]?|sh|sbatch|slurm|md|rst|ya?ml|toml|cfg|ini|html?|js|css|c|cc|cpp|cu|h|rs|lock|png|jpe?g|gif|svg|pdf"
    r"|pt|pth|bin|ckpt|np[yz]|pkl|onnx|gguf|safetensors|distcp|apr|so|arrow|model|tmp)$|-(wal|shm|journal)$"
    r"|^(wandb-(summary|metadata)|(all|train|eval|test|predict)_results|tokenizer|vocab|(\w+_)?(config|args|params|hparams))\.json$|^merges\.txt$|^epoch-\d+\.metadata\.json$"
    r"|^debug.*\.log$",
    re.IGNORECASE,
)
_ARCHIVE_NAME = re.compile(r"\.(zip|tar|7z|rar|cpio|xz|lzma|bz2|lz4|t[gxl]z|tbz2?|tzst|tar\.\w+)$", re.IGNORECASE)
_SAVE_NAME = re.compile(r"\.(pth?|ckpt)\.tar(\.\w+)?$", re.IGNORECASE)
_MUST_BE_A_LOG = re.compile(r"\.(jsonl|ndjson|wandb)(\.gz|\.zst)?$", re.IGNORECASE)
_NAMES_A_STEP = re.compile(
    term("training_stem").pattern + r'[^",;\t\n]{0,30}("\s*:|[,;\t|"]|$)|"system\.', re.IGNORECASE | re.MULTILINE
)
_CONSOLE_NAME = re.compile(r"log|out|err|\.[oe]\d+$", re.IGNORECASE)  # worth reading to the end, past a long preamble
_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}

FoundLog = tuple[Source, str]  # a source, and its format's name


@dataclass
class FolderContents:
    logs: list[FoundLog] = field(default_factory=list)
    sides: list[Source] = field(default_factory=list)
    archives: list[str] = field(default_factory=list)


def file_source(path: str, is_guess: bool = False) -> Source:
    return Source(path, (path,), is_guess=is_guess)


def _names_training(head: Head) -> bool:
    """Tell a table or JSON Lines of a training from a data set, by the names in it."""
    first_line = head.text.lstrip().partition("\n")[0][:4096]
    names = head.json_keys if first_line.startswith("{") else re.split(r'[",;\t|]', first_line)
    return _NAMES_A_STEP.search(head.text, 0, 65536) is not None or are_of_training(names)


def _role_of_text(head: Head) -> str | None:
    decoder = formats.CONSOLE.decoder(head)
    decoder.feed(head.data)
    logs = decoder.logs()
    for log in logs:
        if log.is_step_log and log.table.size > 1:
            return "log"
        if log.components:
            return "side"
    may_hold_more = len(head.data) == HEAD_BYTES or any(log.ending or log.table.size for log in logs)
    return "guess" if may_hold_more and _CONSOLE_NAME.search(os.path.basename(head.name)) else None


def _role(content: Content, found: formats.Format | None, reading: ReadOptions) -> str | None:
    """Say what a file is: a `log`, a `side` file, a `guess` that may prove to be a log, or None."""
    head = content.head
    if found is formats.NOTEBOOK:
        from runlog.readers.notebook import cells

        return "log" if cells.holds_a_training(content) else None
    if found in (formats.RECORDING, formats.NVIDIA_SMI):
        return "side"
    if found is formats.JSON:
        from runlog.readers.json import documents

        return documents.role(head)
    if found in (formats.JSONL, formats.CSV):  # a data set is not a log
        if head.name.endswith("wandb-events.jsonl"):
            return "side"
        return "log" if reading.map or reading.declared or _names_training(head) else None
    if found is formats.CONSOLE:
        return _role_of_text(head)
    return None if found in (None, formats.CHECKPOINT) else "log"


def _is_an_archive(path: str) -> bool:
    """Tell an archive by its first bytes alone, since a data set may be thousands of tar files."""
    if _SAVE_NAME.search(path):
        return False
    with open(path, "rb") as file:
        start = file.read(archives.START_BYTES)
    return is_compressed(start) or archives.packing_of(path, start) is not None


def _look_at(path: str, found: FolderContents, reading: ReadOptions) -> None:
    """Add a file to `found` by its role. An unreadable one is passed over, unless it is plainly meant as a log."""
    if _ARCHIVE_NAME.search(path):
        with contextlib.suppress(OSError):
            if _is_an_archive(path):
                found.archives.append(path)
        return
    is_meant = _MUST_BE_A_LOG.search(path) is not None
    try:
        with opened(path, dialects=reading.dialects) as content:
            its_format = formats.choose(content.head, None)
            role = _role(content, its_format, reading)
    except RunlogError:
        its_format = role = None
        is_meant |= re.search(r"\.(log|out|csv|json|db)$|tfevents", path) is not None
    if role == "side":
        found.sides.append(file_source(path, is_guess=True))
    elif role and its_format:
        found.logs.append((file_source(path, is_guess=role == "guess"), its_format.names[0]))
    elif is_meant and its_format in (None, formats.CONSOLE):
        found.logs.append((file_source(path), ""))


def _look_at_folder(folder: str, names: list[str], found: FolderContents) -> bool:
    """Note a folder that is a store or a checkpoint, and say whether to search on inside it."""
    for kind in folders.kinds_of(folder, names):
        if folders.KINDS[kind].is_run:
            found.logs.append((Source(folder, kind=kind), kind))
            return False
        found.sides.append(Source(folder, kind=kind))
    return True


def natural_order(text: str) -> list[tuple[int, str]]:
    """Return a sort key that puts `step_9` before `step_10`."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", text)
    ]


def walk(root: str, found: FolderContents, reading: ReadOptions) -> None:
    """Search `root` and fill `found`. Links come last and nothing is visited twice, so `latest-run` adds nothing."""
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
                _look_at(path, found, reading)
            elif os.path.isdir(path) and _look_at_folder(path, names := os.listdir(path), found):
                for name in sorted(names, key=natural_order, reverse=True):
                    inner = os.path.join(path, name)
                    is_passed_over = _NEVER_A_LOG.search(name) and "tfevents" not in name and not os.path.isdir(inner)
                    if not (name.startswith(".") or name in _SKIPPED_FOLDERS or is_passed_over):
                        (links if os.path.islink(inner) else waiting).append(inner)
        except OSError as error:
            if not os.path.islink(path) or _MUST_BE_A_LOG.search(path):
                found.logs.append((Source(path, error=str(unreadable(path, error))), ""))
