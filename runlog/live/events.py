"""What a watch reports. `to_dict` is the line of `--format json` and of a recording."""

from dataclasses import asdict, dataclass
from typing import Any

from runlog.analysis.reports import Summary
from runlog.live.nodes import Node
from runlog.model.finding import Finding
from runlog.model.telemetry import RECORDING_SCHEMA, GpuSample

_SUMMARY_KEYS = ("status", "ending", "restarts", "metrics", "findings", "diagnosis", "notes")


@dataclass(frozen=True)
class Started:
    time: float
    driver: str | None
    gpus: list[dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "start", "time": self.time, "schema": RECORDING_SCHEMA} | asdict(self)


@dataclass(frozen=True)
class Sampled:
    time: float
    sample: GpuSample
    node: str | None = None  # of a run folder
    run: str | None = None  # whose folder that is

    def to_dict(self) -> dict[str, Any]:
        origin = {"node": self.node, "run": self.run} if self.node else {}
        return {"type": "gpu", "time": self.time} | self.sample.to_dict() | origin


@dataclass(frozen=True)
class NodesSeen:
    time: float
    nodes: list[Node]
    run: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"type": "nodes", "time": self.time, "run": self.run, "nodes": [asdict(each) for each in self.nodes]}


@dataclass(frozen=True)
class RunRow:
    name: str
    status: str | None  # a run's own, or "running", "stalled", "old" or "unreadable"
    step: int | None
    total_steps: int | None
    silent_s: float | None  # since the log was last written to
    eta_s: float | None


@dataclass(frozen=True)
class RunsSeen:
    time: float
    runs: list[RunRow]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "runs", "time": self.time, "runs": [asdict(each) for each in self.runs]}


@dataclass(frozen=True)
class Stepped:
    time: float
    metrics: dict[str, Any]
    latest: dict[str, float]  # the last step's own values
    run: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"type": "steps", "time": self.time, "run": self.run, "metrics": self.metrics, "latest": self.latest}


@dataclass(frozen=True)
class Found:
    time: float
    finding: Finding
    run: str | None = None  # None for a GPU that is not known to be any one run's
    host: str | None = None  # where the log says so
    cause: str | None = None  # of a death

    def to_dict(self) -> dict[str, Any]:
        return {"type": "finding", "time": self.time, "run": self.run} | self.finding.to_dict()


@dataclass(frozen=True)
class Ended:
    time: float
    summary: Summary
    run: str | None = None

    def to_dict(self) -> dict[str, Any]:
        results = self.summary.to_dict()
        kept = {key: results[key] for key in _SUMMARY_KEYS if key in results}
        return {"type": "summary", "time": self.time, "run": self.run} | kept


RunEvent = Sampled | NodesSeen | Stepped | Found | Ended  # each can name a run
Event = Started | RunsSeen | RunEvent
