"""The list of file formats, and telling one from a file's head.

Each reader is imported inside a function, so that a command loads only the readers that it uses.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from runlog.model.errors import RunlogError, suggest
from runlog.readers.streams import archives
from runlog.readers.streams.content import Content, Head
from runlog.readers.streams.decoder import Decoder
from runlog.records.log import Log


@dataclass(frozen=True)
class Appending:
    """Reads a format that only appends, in pieces of any size."""

    decoder: Callable[[Head], Decoder]
    detect: Callable[[Head], bool] | None = None


@dataclass(frozen=True)
class Whole:
    """Reads a format that needs the whole file."""

    read: Callable[[Content], Iterable[Log]]
    detect: Callable[[Head], bool] | None = None


Reader = Appending | Whole


@dataclass(frozen=True)
class Format:
    """Describes a format. A file has it if the quick test and the reader's `detect` agree, where they exist."""

    names: tuple[str, ...]  # for --from
    load: Callable[[], Reader]
    quick_test: Callable[[Head], bool] | None = None  # spares most files the import of the reader

    @property
    def appends(self) -> bool:
        return isinstance(self.load(), Appending)

    def detects(self, head: Head) -> bool:
        if self.quick_test and not self.quick_test(head):
            return False
        detect = self.load().detect
        return detect is None or detect(head)

    def decoder(self, head: Head) -> Decoder:
        reader = self.load()
        assert isinstance(reader, Appending)
        return reader.decoder(head)

    def read(self, content: Content) -> Iterable[Log]:
        reader = self.load()
        return reader.read(content) if isinstance(reader, Whole) else reader.decoder(content.head).read(content)


def _starts_with(magic: bytes) -> Callable[[Head], bool]:
    return lambda head: head.data.startswith(magic)


def _holds(word: bytes) -> Callable[[Head], bool]:
    return lambda head: word in head.data[:4096].replace(b"\0", b"")  # the zeros of UTF-16


def _is_event_file(head: Head) -> bool:
    if head.data[4:8] != b"\0\0\0\0":  # the upper half of the first record's length
        return False
    from runlog.readers.trackers import tfrecords

    return b"brain.Event" in head.data[:64] or tfrecords.length_at(head.data, 0) is not None


def _is_notebook(head: Head) -> bool:
    if not head.opening or not head.opening[0].startswith("{"):
        return False
    if re.search(r"\.ipynb(\.gz|\.zst)?$", head.name, re.IGNORECASE):
        return True
    first_key = re.match(r'\{\s*"(cells|nbformat|metadata)"', "".join(head.opening))
    return bool(first_key) and ("nbformat" in head.json_keys or {"cells", "cell_type"} <= head.json_keys)


def _is_trace(head: Head) -> bool:
    """Tell a Chrome trace of any maker, so that one that is not PyTorch's is refused and not taken for steps."""
    start = head.data.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"["):
        return re.match(rb'\[\s*\{(?=.{0,2000}"pid"\s*:).{0,2000}"ph"\s*:\s*"\w"', start, re.DOTALL) is not None
    is_kinetos = re.match(rb'\{\s*"schemaVersion"\s*:\s*1,\s*"(deviceProperties|distributedInfo)"', start)
    return start.startswith(b"{") and (b'"traceEvents"' in start or bool(is_kinetos) or ".pt.trace.json" in head.name)


def _is_snapshot(head: Head) -> bool:
    first_keys = rb"(?s)device_traces|segments.{0,400}total_size|total_size.*segment_type|^.{16}segments.{0,80}$"
    return bool(re.match(rb"\x80[\x02-\x05]", head.data) and re.search(first_keys, head.data[:2048]))


def _snapshot() -> Reader:
    from runlog.readers.snapshot import reading

    return Whole(reading.read)


def _trace() -> Reader:
    from runlog.readers.trace import reading

    return Whole(reading.read)


def _tensorboard() -> Reader:
    from runlog.readers.trackers import tensorboard

    return Appending(tensorboard.TensorBoardDecoder)


def _wandb() -> Reader:
    from runlog.readers.trackers import wandb

    return Appending(wandb.WandbDecoder)


def _sqlite() -> Reader:
    from runlog.readers.trackers import sqlite

    return Whole(sqlite.read)


def _parquet() -> Reader:
    from runlog.readers.tabular import parquet

    return Whole(parquet.read)


def _notebook() -> Reader:
    from runlog.readers.notebook import reading

    return Whole(reading.read)


def _recording() -> Reader:
    from runlog.readers.telemetry import watch_recording

    return Appending(watch_recording.RecordingDecoder, watch_recording.detect)


def _inbox() -> Reader:
    from runlog.readers.trackers import trackio

    return Appending(trackio.InboxDecoder, trackio.detect_inbox)


def _jsonl() -> Reader:
    from runlog.readers.json import lines

    return Appending(lines.JsonlDecoder, lines.detect)


def _checkpoint() -> Reader:
    from runlog.readers.sidecars import checkpoints

    return Whole(checkpoints.read_file, checkpoints.detect_file)


def _json() -> Reader:
    from runlog.readers.json import documents

    return Whole(documents.read, documents.detect)


def _nvidia_smi() -> Reader:
    from runlog.readers.telemetry import nvidia_smi

    return Appending(nvidia_smi.NvidiaSmiDecoder, nvidia_smi.detect)


def _csv() -> Reader:
    from runlog.readers.tabular import delimited

    return Appending(delimited.DelimitedDecoder, delimited.detect)


def _console() -> Reader:
    from runlog.readers.console import decoder

    return Appending(decoder.ConsoleDecoder, decoder.detect)


TENSORBOARD = Format(("tensorboard",), _tensorboard, _is_event_file)
WANDB = Format(("wandb",), _wandb, _starts_with(b":W&B"))
SQLITE = Format(("sqlite", "mlflow", "trackio"), _sqlite, _starts_with(b"SQLite format 3\0"))
PARQUET = Format(("parquet",), _parquet, _starts_with(b"PAR1"))
NOTEBOOK = Format(("notebook",), _notebook, _is_notebook)
SNAPSHOT = Format(("snapshot",), _snapshot, _is_snapshot)
TRACE = Format(("trace",), _trace, _is_trace)
RECORDING = Format(("recording",), _recording, _holds(b'"type"'))
INBOX = Format(("trackio-jsonl",), _inbox, _holds(b'"kind"'))
JSONL = Format(("jsonl",), _jsonl)
CHECKPOINT = Format(("checkpoint",), _checkpoint)
JSON = Format(("json", "aprender", "tracker", "hf-trainer", "memory"), _json)
NVIDIA_SMI = Format(("nvidia-smi",), _nvidia_smi)
CSV = Format(("csv", "tsv"), _csv)
CONSOLE = Format(("console",), _console)

# In the order tried: the surest signs first.
FORMATS = (
    TENSORBOARD,
    WANDB,
    SQLITE,
    PARQUET,
    NOTEBOOK,
    SNAPSHOT,
    TRACE,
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


def choose(head: Head, name: str | None) -> Format | None:
    """Return the format that the user named, or else the one that the head shows. Refuse an archive."""
    archives.refuse(head)
    if name and head.data:
        return named(name)
    return next((each for each in FORMATS if each.detects(head)), None)


class NoRecords(RunlogError):
    """The file was read, and nothing in it was a record."""


def _lack_of_a_header(head: Head) -> RunlogError | None:
    from runlog.readers.tabular import layouts

    is_a_table = layouts.lacks_header(head)
    if layouts.numbered_columns(head):
        example = "--from csv --map step=column_1 --map train_loss=column_2"
        way_out = f"add one, or name them by their places, as in {example}"
    elif is_a_table:
        way_out = "log again without `noheader`" if re.search(r"\d (MiB|%|W)\b", head.text) else "add one"
    else:
        return None
    kind = RunlogError if is_a_table else NoRecords
    return kind(f"{head.name}: this table has no header row, so its columns cannot be known: {way_out}.")


def unknown(head: Head) -> RunlogError:
    if not head.data.strip(b" \t\r\n\0"):
        return RunlogError(f"{head.name}: the file is empty. If the run has just begun, `runlog watch` waits for it.")
    if error := _lack_of_a_header(head):
        return error
    if head.text and "\0" not in head.text[:100]:
        return NoRecords(
            f"{head.name}: no training steps, telemetry or failure were found in this text. `runlog inspect` prints a "
            "dialect (regexes for your lines) to start from, and --from FORMAT overrides the detection."
        )
    return RunlogError(
        f"{head.name}: this is no format that runlog knows ({', '.join(FORMAT_NAMES)}; also DVCLive and MLflow "
        "folders). --from FORMAT overrides the detection. Text must be UTF-8, or UTF-16 with a byte-order mark."
    )
