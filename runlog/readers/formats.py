"""The list of file formats, and telling one from a file's head."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from runlog.model.errors import RunlogError, suggest
from runlog.readers.json import lines
from runlog.readers.streams import archives
from runlog.readers.streams.content import Content, Head
from runlog.readers.streams.decoder import Decoder
from runlog.records.log import Log


def _load(reference: str) -> Any:
    module, name = reference.split(":")
    return getattr(import_module(f"runlog.readers.{module}"), name)


@dataclass(frozen=True)
class Format:
    """Functions are named as `module:name`, so that a command imports only the readers that it uses."""

    names: tuple[str, ...]  # for --from
    detector: str | Callable[[Head], bool]
    reader: str  # a `Decoder` where the format only appends, else a function of `Content`
    appends: bool = True

    def detects(self, head: Head) -> bool:
        return bool((_load(self.detector) if isinstance(self.detector, str) else self.detector)(head))

    def decoder(self, head: Head) -> Decoder:
        decoder: Decoder = _load(self.reader)(head)
        return decoder

    def read(self, content: Content) -> Iterable[Log]:
        logs: Iterable[Log] = self.decoder(content.head).read(content) if self.appends else _load(self.reader)(content)
        return logs


def _starts(magic: bytes) -> Callable[[Head], bool]:
    return lambda head: head.data.startswith(magic)


def _is_event_file(head: Head) -> bool:
    return head.data[4:8] == b"\0\0\0\0" and (
        b"brain.Event" in head.data[:64] or _load("trackers.tfrecords:length_at")(head.data, 0) is not None
    )


def _if_holds(hint: bytes, detector: str) -> Callable[[Head], bool]:
    """Spares the import, and the test, where a word that the format must have is absent. Zeros allow for UTF-16."""
    return lambda head: hint in head.data[:4096].replace(b"\0", b"") and _load(detector)(head)


TENSORBOARD = Format(("tensorboard",), _is_event_file, "trackers.tensorboard:TensorBoardDecoder")
WANDB = Format(("wandb",), _starts(b":W&B"), "trackers.wandb:WandbDecoder")
CHECKPOINT = Format(
    ("checkpoint",), "sidecars.checkpoints:detect_file", "sidecars.checkpoints:read_file", appends=False
)
RECORDING = Format(
    ("recording",),
    _if_holds(b'"type"', "telemetry.watch_recording:detect"),
    "telemetry.watch_recording:RecordingDecoder",
)
INBOX = Format(
    ("trackio-jsonl",), _if_holds(b'"kind"', "trackers.trackio:detect_inbox"), "trackers.trackio:InboxDecoder"
)
JSONL = Format(("jsonl",), lines.detect, "json.lines:JsonlDecoder")
JSON = Format(
    ("json", "aprender", "tracker", "hf-trainer", "memory"),
    "json.documents:detect",
    "json.documents:read",
    appends=False,
)
NVIDIA_SMI = Format(("nvidia-smi",), "telemetry.nvidia_smi:detect", "telemetry.nvidia_smi:NvidiaSmiDecoder")
CSV = Format(("csv", "tsv"), "tabular.delimited:detect", "tabular.delimited:DelimitedDecoder")
CONSOLE = Format(("console",), "console.decoder:detect", "console.decoder:ConsoleDecoder")

# In the order tried: the surest signs first.
FORMATS = (
    TENSORBOARD,
    WANDB,
    Format(("sqlite", "mlflow", "trackio"), _starts(b"SQLite format 3\0"), "trackers.sqlite:read", appends=False),
    Format(("parquet",), _starts(b"PAR1"), "tabular.parquet:read", appends=False),
    RECORDING,
    INBOX,
    JSONL,
    CHECKPOINT,
    JSON,
    NVIDIA_SMI,
    CSV,
    CONSOLE,
)
FORMAT_NAMES = [name for each in FORMATS for name in each.names]


def named(name: str) -> Format:
    for each in FORMATS:
        if name.lower() in each.names:
            return each
    raise RunlogError(f"--from {name} is not a format. {suggest(name, FORMAT_NAMES)}")


def detect(head: Head) -> Format | None:
    return next((each for each in FORMATS if each.detects(head)), None)


def choose(head: Head, name: str | None) -> Format | None:
    """The format that the user named, or else the one that the head shows. An archive is refused."""
    archives.refuse(head)
    return named(name) if name and head.data else detect(head)


class NoRecords(RunlogError):
    """The file was read, and nothing in it was a record."""


def unknown(head: Head) -> RunlogError:
    if not head.data.strip(b" \t\r\n\0"):
        return RunlogError(f"{head.name}: the file is empty. If the run has just begun, `runlog watch` waits for it.")
    if _load("tabular.delimited:lacks_header")(head):
        way_out = "log again without `noheader`" if re.search(r"\d (MiB|%|W)\b", head.text) else "add one"
        return RunlogError(f"{head.name}: this table has no header row, so its columns cannot be known: {way_out}.")
    if head.text and "\0" not in head.text[:100]:
        return NoRecords(
            f"{head.name}: no training steps, telemetry or failure were found in this text. "
            "`runlog inspect` prints a dialect to start from, and --from FORMAT overrules the detection."
        )
    return RunlogError(
        f"{head.name}: this is no format that runlog knows "
        f"({', '.join(FORMAT_NAMES)}; also DVCLive and MLflow folders). "
        "--from FORMAT overrules the detection. Text must be UTF-8, or UTF-16 with a byte-order mark."
    )
