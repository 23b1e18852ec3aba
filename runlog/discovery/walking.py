"""Walking a folder, and telling its logs and side files from everything else."""

import contextlib
import filecmp
import glob
import os
import re
from dataclasses import dataclass, field

from runlog.discovery.sources import NO_STEPS, Skipped, Source
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers import folders, formats
from runlog.readers.streams import archives
from runlog.readers.streams.content import HEAD_BYTES, Content, Head, is_compressed, opened, unreadable
from runlog.records.keys import are_of_training
from runlog.records.log import Log
from runlog.records.vocabulary import term

_NEVER_A_LOG = re.compile(
    r"\.(py[ci]?|sh|sbatch|slurm|rst|ya?ml|toml|cfg|ini|html?|js|css|c|cc|cpp|cu|h|rs|lock|png|jpe?g|gif|svg|pdf"
    r"|pt|pth|bin|ckpt|np[yz]|onnx|gguf|safetensors|distcp|apr|so|arrow|model|tmp)$|-(wal|shm|journal)$"
    r"|^(wandb-(summary|metadata)|(all|train|eval|test|predict)_results|tokenizer|vocab|(\w+_)?(config|args|params|hparams))\.json$|^merges\.txt$|^epoch-\d+\.metadata\.json$"
    r"|\.(java|go|tsx?|jsx|lua|hpp|cuh|pyx|tex|bib|patch|diff|proto|prototxt|xml|bat|ps1|mdx)$"
    r"|^(readme|licen[cs]e|change(log|s)|contributing|requirements|cmakelists)\b|^(golden|expected)[-_].*\.json$"
    r"|^(?!.*(snap|mem|oom)).*\.pkl$|^debug.*\.log$",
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
_JOBS_LOG = re.compile(
    r"\.(log\d*|out|err|stdout|stderr|[oe]\d+)(\.gz|\.zst)?$|^(std)?(log|out|err)(put|or)?\.txt$", re.I
)
_TEST_DATA = re.compile(r"tests|(unit|functional|integration)_tests|test[-_]?data|fixtures")
_MARKDOWN = re.compile(r"^(#{1,6} \w|```)", re.MULTILINE)
WANDB_RUN = re.compile(r"(?P<folder>(?:.*/)?(?:offline-|dry)?run-\d{8}_\d{6}-(?P<id>[^/]+))/")
_NO_LOGS_OF_WANDB = re.compile(WANDB_RUN.pattern + "(tmp|files/(code|media))")
_FIRST_LOOK_BYTES = 16 * 2**10  # most logs show their steps this early, which spares reading the rest twice

FoundLog = tuple[Source, str]  # a source, and its format's name


@dataclass
class FolderContents:
    logs: list[FoundLog] = field(default_factory=list)
    sides: list[Source] = field(default_factory=list)
    traces: list[str] = field(default_factory=list)
    archives: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    silent: list[str] = field(default_factory=list)  # named like a job's output, with neither a step nor a death
    stepless_deaths: set[str] = field(default_factory=set)
    test_data: list[str] = field(default_factory=list)  # folders that were not searched


def file_source(path: str, is_guess: bool = False) -> Source:
    return Source(path, (path,), is_guess=is_guess)


def _names_training(head: Head, found: formats.Format) -> bool:
    """Tell a table or JSON Lines of a training from a data set, by the names in it."""
    first_line = head.text.lstrip().partition("\n")[0][:4096]
    if found is formats.JSONL:
        if _NAMES_A_STEP.search(head.text, 0, 65536):
            return True
        return first_line.startswith("{") and are_of_training(head.json_keys)
    from runlog.readers.tabular import layouts

    layout = layouts.find_layout(head)
    header = head.lines[layout.header_line - 1] if layout else first_line
    return are_of_training(re.split(r'[",;\t|]', header))


def looks_like_a_jobs_log(path: str) -> bool:
    return _JOBS_LOG.search(os.path.basename(path)) is not None


def _shows_steps(logs: list[Log]) -> bool:
    return any(log.is_step_log and log.table.size > 1 for log in logs)


def _role_of_text(head: Head) -> str | None:
    if head.name.lower().endswith(".md") and _MARKDOWN.search(head.text):
        return None
    decoder = formats.CONSOLE.decoder(head)
    start = head.data[:_FIRST_LOOK_BYTES]
    if b"loss" not in start.lower() and b"%|" not in start:  # a look of its own would most likely be wasted
        start = head.data
    decoder.feed(start)
    logs = decoder.logs()
    if not _shows_steps(logs) and (rest := head.data[len(start) :]):
        decoder.feed(rest)
        logs = decoder.logs()
    if _shows_steps(logs):
        return "log"
    if any(log.components for log in logs):
        return "side"
    if not _CONSOLE_NAME.search(os.path.basename(head.name)):
        return None
    if any(log.ending for log in logs):
        return "death"
    may_hold_more = len(head.data) == HEAD_BYTES or any(log.table.size for log in logs)
    return "guess" if may_hold_more else "silent"


def _has_no_scalars(head: Head) -> bool:
    """Tell an event file that was only opened."""
    if len(head.data) > _FIRST_LOOK_BYTES:
        return False
    decoder = formats.TENSORBOARD.decoder(head)
    decoder.feed(head.data)
    return not any(log.series or log.params or log.flaws for log in decoder.logs())


def _has_a_mapped_key(head: Head, reading: ReadOptions) -> bool:
    keys = (spec.partition(":")[0] for spec in (*reading.map.values(), *reading.declared.values()))
    names = head.json_keys | {name.strip() for line in head.opening for name in re.split(r'[",;\t|]', line)}
    return any(key in names or key.rpartition("/")[2] in names for key in keys)  # a nested key is spelled in parts


def _role(content: Content, found: formats.Format | None, reading: ReadOptions) -> str | None:
    """Say what a file is: a `log`, a `side` file, a `trace`, a `snapshot`, a `guess` that may be a log, or None.

    A job's output without steps is a `death` or `silent`, and an event file without scalars is `empty`.
    """
    head = content.head
    if found is formats.NOTEBOOK:
        from runlog.readers.notebook.reading import holds_a_training

        return "log" if holds_a_training(content) else None
    if found is formats.SNAPSHOT:
        return "snapshot"
    if found is formats.TRACE:
        from runlog.readers.trace.reading import is_pytorchs

        return "trace" if is_pytorchs(head) else None
    if found in (formats.RECORDING, formats.NVIDIA_SMI):
        return "side"
    if found is formats.JSON:
        from runlog.readers.json import documents

        return documents.role(head)
    if found in (formats.JSONL, formats.CSV):  # a data set is not a log
        if head.name.endswith("wandb-events.jsonl"):
            return "side"
        return "log" if _names_training(head, found) or _has_a_mapped_key(head, reading) else None
    if found is formats.CONSOLE:
        return _role_of_text(head)
    if found is formats.TENSORBOARD and _has_no_scalars(head):
        return "empty"
    return None if found in (None, formats.CHECKPOINT) else "log"


def _is_an_archive(path: str) -> bool:
    """Tell an archive by its first bytes alone, since a data set may be thousands of tar files."""
    if _SAVE_NAME.search(path):
        return False
    with open(path, "rb") as file:
        start = file.read(archives.START_BYTES)
    return is_compressed(start) or archives.packing_of(path, start) is not None


def _add(path: str, role: str | None, its_format: formats.Format | None, found: FolderContents) -> None:
    if role == "side":
        found.sides.append(file_source(path, is_guess=True))
    elif role == "snapshot":
        found.sides.append(Source(path, (path,), is_a_snapshot=True))
    elif role == "trace":
        found.traces.append(path)
    elif role == "empty":
        found.skipped.append(Skipped(path, "the event file holds no scalars"))
    elif role in ("log", "guess", "death") and its_format:
        found.logs.append((file_source(path, is_guess=role != "log"), its_format.names[0]))
        if role == "death":
            found.stepless_deaths.add(path)
    elif role == "silent" and looks_like_a_jobs_log(path):
        found.silent.append(path)
    elif its_format is formats.TRACE:
        found.skipped.append(Skipped(path, "it is a Chrome trace that is not PyTorch's"))
    elif looks_like_a_jobs_log(path) or ".pt.trace.json" in path:
        found.skipped.append(Skipped(path, NO_STEPS if os.path.getsize(path) else "the file is empty"))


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
    if role in (None, "silent") and is_meant and its_format in (None, formats.CONSOLE):
        found.logs.append((file_source(path), ""))
    else:
        _add(path, role, its_format, found)


def _is_wandbs_copy(folder: str) -> bool:
    """Tell whether a `latest-run` repeats a run beside it, as it does once a copy has followed the link."""
    runs = glob.glob(os.path.join(glob.escape(os.path.dirname(folder)), "*run-*"))
    if stores := glob.glob("*.wandb", root_dir=folder):
        return any(os.path.isfile(os.path.join(run, stores[0])) for run in runs)
    own, *others = (os.path.join(each, "files", "output.log") for each in (folder, *runs))
    return os.path.isfile(own) and any(os.path.isfile(each) and filecmp.cmp(own, each) for each in others)


def _is_passed_over(path: str, found: FolderContents) -> bool:
    """Tell by its name whether a file or a folder holds no run. A folder of test data is noted."""
    name = os.path.basename(path)
    if name.startswith(".") or name in _SKIPPED_FOLDERS:
        return True
    if not os.path.isdir(path):
        return _NEVER_A_LOG.search(name) is not None and "tfevents" not in name
    if _TEST_DATA.fullmatch(name):
        found.test_data.append(path)
        return True
    return _NO_LOGS_OF_WANDB.fullmatch(path) is not None or (name == "latest-run" and _is_wandbs_copy(path))


def _look_at_folder(folder: str, names: list[str], found: FolderContents) -> bool:
    """Note a folder that is a store or a checkpoint, and say whether to search on inside it."""
    for kind in folders.kinds_of(folder, names):
        if folders.KINDS[kind].is_run:
            found.logs.append((Source(folder, kind=kind), kind))
            return False
        found.sides.append(Source(folder, kind=kind))
    return True


def natural_order(text: str) -> list[tuple[int, str]]:
    """Return a sort key that puts `step_9` before `step_10`, and `lr=0.005` before `lr=0.01`."""
    parts = re.split(r"(?<!\d)(?<!(?<![\d.])0\.)(\d+)", text)  # the digits of a fraction sort as text
    return [(len(part.lstrip("0")), part.lstrip("0")) if part.isdigit() else (0, part) for part in parts]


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
                    if not _is_passed_over(inner, found):
                        (links if os.path.islink(inner) else waiting).append(inner)
        except OSError as error:
            if not os.path.islink(path) or _MUST_BE_A_LOG.search(path):
                found.logs.append((Source(path, error=str(unreadable(path, error))), ""))
