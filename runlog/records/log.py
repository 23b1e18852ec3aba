"""What a reader returns: one run's raw records, and whatever else its source says about it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from runlog.model.ending import Ending
from runlog.model.memory import MemoryStats
from runlog.model.secrets import hide, hide_settings
from runlog.model.shards import Checkpoint
from runlog.model.telemetry import GpuSample
from runlog.records.cells import TooDeep, flatten
from runlog.records.markers import Array
from runlog.records.series import Series
from runlog.records.snapshot import Snapshot
from runlog.records.table import Column, Table
from runlog.records.trace import Trace

# Keys that runlog adds to a table when it joins files.
FILE_KEY, RANK_KEY = "_file", "_rank"

FlawKind = Literal["unreadable-line", "torn-tail", "skipped-line", "wrong-type"]
RemarkKind = Literal["no-cuda", "on-gpu", "out-of-data", "only-nan", "caught-error"]


class Flaw(NamedTuple):
    """A part of a file that is no record."""

    kind: FlawKind
    file: str
    reason: str
    line: int | None = None
    offset: int | None = None
    field: str | None = None


class Remark(NamedTuple):
    """A framework's word that bears on the run, though it is no failure."""

    kind: RemarkKind
    file: str
    line: int
    text: str


class LineKind(NamedTuple):
    """Console lines that one statement printed, and what they were used for."""

    use: str
    lines: int
    first_line: int
    sample: str
    dialect: str | None = None
    weight: float | None = None  # of the evidence that these are the steps, where other lines could be too


@dataclass(frozen=True)
class Epoch:
    """One finished epoch, from a metadata file or a report's validation history."""

    number: int
    file: str
    values: Mapping[str, float]
    lacking: tuple[str, ...] | None = None  # what is missing on disk; None where the source has no files to check


@dataclass
class Log:
    source: str
    format: str
    table: Table = field(default_factory=Table)
    series: dict[str, Series] = field(default_factory=dict)  # points of a tracker, until they are pivoted to `table`
    files: list[str] = field(default_factory=list)  # indexed by FILE_KEY, where the run has several
    beside: list["Log"] = field(default_factory=list)  # other logs of the same steps, which give the fields it lacks
    inputs: list[str] = field(default_factory=list)  # every path that was read
    is_step_log: bool = True
    name: str | None = None
    run_id: str | None = None
    status: str | None = None
    status_detail: str | None = None
    is_status_hearsay: bool = False  # only a script's words say `finished`, as they may after a crash
    ending: Ending | None = None  # why the last attempt died
    restarts: list[Ending] = field(default_factory=list)  # why earlier ones did
    remarks: list[Remark] = field(default_factory=list)  # of the last attempt
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    artifacts: list[str] = field(default_factory=list)
    score: str | None = None  # the `--score` that an export was made with
    hints: dict[str, str] = field(default_factory=dict)  # field -> key, where the format settles it
    total_steps: int | None = None
    total_may_be_an_epoch: bool = False  # so reaching it is not finishing
    steps_per_pass: int | None = None  # of a progress bar that starts again, as it may for each epoch
    line_kinds: list[LineKind] = field(default_factory=list)
    row_bytes: Array | None = None  # of console text: the byte at which each row was printed
    last_digits: dict[str, float] = field(default_factory=dict)  # key -> the worth of the last digit that was printed
    flaws: list[Flaw] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    samples: list[GpuSample] = field(default_factory=list)
    samples_are_own: bool = False  # taken by the run's tracker, so all of them belong to the run
    components: dict[str, MemoryStats] = field(default_factory=dict)
    epochs: list[Epoch] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    best_checkpoint: str | None = None  # the name of the save that the trainer calls its best

    @property
    def snapshot(self) -> Snapshot | None:
        """Return the memory snapshot with the highest peak."""
        return max(self.snapshots, key=lambda each: each.peak_bytes, default=None)

    @property
    def is_a_trace(self) -> bool:
        """Tell whether the rows are only the steps that a profiler recorded."""
        return self.format == "trace"

    def with_facts_of(self, other: "Log") -> "Log":
        """Return this log with everything but the records of `other` added."""
        merged: dict[str, Any] = {}
        for name in ("flaws", "samples", "checkpoints", "epochs", "artifacts", "restarts", "remarks", "line_kinds"):
            merged[name] = getattr(self, name) + getattr(other, name)
        merged["snapshots"] = self.snapshots + other.snapshots
        merged["traces"] = self.traces + other.traces
        for name in ("params", "tags", "components", "hints", "last_digits"):
            merged[name] = getattr(other, name) | getattr(self, name)
        for name in ("name", "run_id", "status", "status_detail", "total_steps", "samples_are_own"):
            merged[name] = getattr(self, name) or getattr(other, name)
        merged["score"] = self.score or other.score
        merged["best_checkpoint"] = other.best_checkpoint or self.best_checkpoint  # the later state knows more
        if deaths := [each for each in (self.ending, other.ending) if each]:
            merged["ending"] = Ending.root_of(deaths)
            merged["status"] = merged["ending"].status
        merged["total_may_be_an_epoch"] = (self if self.total_steps else other).total_may_be_an_epoch
        return replace(self, notes=list(dict.fromkeys(self.notes + other.notes)), **merged)

    def remark(self, kind: RemarkKind) -> Remark | None:
        return next((each for each in self.remarks if each.kind == kind), None)

    def add_sample(self, sample: GpuSample) -> None:
        """Add a GPU sample without its driver's placeholders, and note each reading that is left out."""
        for name in sample.drop_placeholders():
            note = f"{self.source} has {name} impossible readings, which are placeholders from the driver."
            note += " They are left out."
            if note not in self.notes:
                self.notes.append(note)
        self.samples.append(sample)

    def without_secrets(self) -> "Log":
        """Hide the secrets in all that this log says about the run. Its records and paths are unchanged."""
        return replace(
            self,
            name=self.name and hide(self.name),
            status_detail=self.status_detail and hide(self.status_detail),
            ending=self.ending and self.ending.without_secrets(),
            restarts=[each.without_secrets() for each in self.restarts],
            remarks=[each._replace(text=hide(each.text)) for each in self.remarks],
            params=hide_settings(self.params),
            tags=hide_settings(self.tags),
            artifacts=list(map(hide, self.artifacts)),
            notes=list(map(hide, self.notes)),
            line_kinds=[each._replace(sample=hide(each.sample)) for each in self.line_kinds],
        )


def concatenate(source: str, logs: Sequence[Log], ranks: Sequence[int | None] = ()) -> Log:
    """Put the rows of `logs` one after another. Each row keeps its file, and the rank that `ranks` gives that file."""
    joined = Log(source, logs[0].format, files=[log.source for log in logs])
    for index, (log, rank) in enumerate(zip_longest(logs, ranks)):
        part = log.table.tail(0)
        for key, value in ((FILE_KEY, index), (RANK_KEY, rank)):
            if value is not None:
                part.numbers[key] = Column(np.full(part.size, float(value)))
        joined = joined.with_facts_of(log)
        joined.table.append(part)
    return joined


def as_params(config: Any) -> dict[str, str]:
    """Flatten a configuration to keys and text values."""
    try:
        flat = flatten(config) if isinstance(config, dict) else {}
        return {key: value if isinstance(value, str) else _as_text(value) for key, value in flat.items()}
    except (TooDeep, RecursionError):
        return {}


def _as_text(value: Any) -> str:
    # YAML aliases can make a small file expand without bound, so only flat lists are spelled out.
    if isinstance(value, list) and any(isinstance(each, list | dict) for each in value):
        return "[...]"
    return json.dumps(value, default=str)


def status_named(text: Any) -> str | None:
    spellings = {
        "running": "running scheduled",
        "finished": "finished ok early_stop completed success",
        "failed": "failed aborted crashed error",
        "killed": "killed",
    }
    word = text.strip().lower() if isinstance(text, str) else ""
    return next((status for status, words in spellings.items() if word in words.split()), None)
