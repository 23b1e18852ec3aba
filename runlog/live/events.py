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

    def to_dict(self) -> dict[str, Any]:
        return {"type": "gpu", "time": self.time} | self.sample.to_dict() | ({"node": self.node} if self.node else {})


@dataclass(frozen=True)
class NodesSeen:
    time: float
    nodes: list[Node]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "nodes", "time": self.time, "nodes": [asdict(each) for each in self.nodes]}


@dataclass(frozen=True)
class Stepped:
    time: float
    metrics: dict[str, Any]
    latest: dict[str, float]  # the last step's own values

    def to_dict(self) -> dict[str, Any]:
        return {"type": "steps", "time": self.time, "metrics": self.metrics, "latest": self.latest}


@dataclass(frozen=True)
class Found:
    time: float
    finding: Finding

    def to_dict(self) -> dict[str, Any]:
        return {"type": "finding", "time": self.time} | self.finding.to_dict()


@dataclass(frozen=True)
class Ended:
    time: float
    summary: Summary

    def to_dict(self) -> dict[str, Any]:
        results = self.summary.to_dict()
        return {"type": "summary", "time": self.time} | {key: results[key] for key in _SUMMARY_KEYS if key in results}


Event = Started | Sampled | NodesSeen | Stepped | Found | Ended
