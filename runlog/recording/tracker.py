"""The experiment-tracker protocol, and a tracker that keeps its run in memory."""

import json
import math
import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, get_args, runtime_checkable

from runlog.model.errors import AlreadyStarted, InvalidValue, NoActiveRun, TrackingIOError, reason_of
from runlog.model.secrets import hide, hide_settings

Status = Literal["running", "finished", "failed", "killed"]
PathText = str | os.PathLike[str]


@runtime_checkable
class ExperimentTracker(Protocol):
    """Tracks one run at a time. Every error is a `TrackingError`."""

    def start_run(self, name: str) -> str: ...
    def log_metric(self, key: str, value: float, step: int) -> None: ...
    def log_param(self, key: str, value: object) -> None: ...
    def log_artifact(self, local_path: PathText, artifact_path: str | None = None) -> None: ...
    def set_tags(self, tags: Mapping[str, str]) -> None: ...
    def end_run(self, status: Status = "finished") -> None: ...
    def get_run_id(self) -> str | None: ...


@dataclass(frozen=True)
class TrackerSummary:
    run_id: str | None
    total_metrics: int
    total_params: int
    total_artifacts: int
    status: str


class InMemoryTracker:
    """Keeps a run in memory. An ended run stays readable until the next `start_run`, which begins afresh."""

    def __init__(self) -> None:
        self._begin(None)

    def _begin(self, run_id: str | None) -> None:
        self._run_id = run_id
        self._active = run_id is not None
        self._status: Status | None = "running" if self._active else None
        self._metrics: dict[str, list[tuple[int, float]]] = {}
        self._params: dict[str, str] = {}
        self._tags: dict[str, str] = {}
        self._artifacts: list[str] = []

    def start_run(self, name: str) -> str:
        if self._active:
            raise AlreadyStarted(f"{self._run_id} is still active. Call end_run() first.")
        run_id = "run_" + _filled(name, "run name").replace(" ", "_")
        self._begin(run_id)
        return run_id

    def log_metric(self, key: str, value: float, step: int) -> None:
        self._require_run()
        try:
            point = operator.index(step), float(value)
        except (TypeError, ValueError, OverflowError):
            raise InvalidValue(f"{key} needs a number and a whole step, not {value!r} at {step!r}.") from None
        if not math.isfinite(point[1]) or point[0] < 0:
            raise InvalidValue(f"{key} is {value} at step {step}. A metric is finite, and its step 0 or more.")
        self._metrics.setdefault(_filled(key, "metric key"), []).append(point)

    def log_param(self, key: str, value: object) -> None:
        self._require_run()
        self._params[_filled(key, "param key")] = str(value)

    def log_artifact(self, local_path: PathText, artifact_path: str | None = None) -> None:
        """Note the local path. Nothing is copied, so `artifact_path`, its place in a store, is unused."""
        self._require_run()
        self._artifacts.append(_filled(os.fspath(local_path), "local path"))

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._require_run()
        self._tags |= {_filled(key, "tag key"): str(value) for key, value in tags.items()}

    def end_run(self, status: Status = "finished") -> None:
        self._require_run()
        if status not in get_args(Status):
            raise InvalidValue(f"The status {status!r} is not one of {', '.join(get_args(Status))}.")
        self._status, self._active = status, False

    def get_run_id(self) -> str | None:
        return self._run_id

    def get_metric_history(self, key: str) -> list[tuple[int, float]]:
        """Return pairs of step and value, in the order logged."""
        return list(self._metrics.get(key, []))

    def get_param(self, key: str) -> str | None:
        return self._params.get(key)

    def metric_count(self) -> int:
        """Count the distinct keys that were logged."""
        return len(self._metrics)

    def artifacts(self) -> list[str]:
        return list(self._artifacts)

    def tags(self) -> dict[str, str]:
        return dict(self._tags)

    def to_summary(self) -> TrackerSummary:
        status = self._status or "none"
        return TrackerSummary(self._run_id, self.metric_count(), len(self._params), len(self._artifacts), status)

    def export_to_json(self, path: PathText | None = None) -> str:
        """Return the run as JSON that `runlog.load` reads, with secrets hidden. With `path`, write it there too."""
        params, tags = hide_settings(self._params), hide_settings(self._tags)
        about = {"run_id": self._run_id, "status": self._status, "params": params, "tags": tags}
        text = json.dumps(about | {"artifacts": list(map(hide, self._artifacts)), "metrics": self._metrics})
        if path is not None:
            try:
                Path(path).write_text(text + "\n", encoding="utf-8")
            except OSError as error:
                raise TrackingIOError(os.fspath(path), reason_of(error)) from error
        return text

    def _require_run(self) -> None:
        if not self._active:
            raise NoActiveRun("No run is active. Call start_run() first.")


def _filled(text: str, what: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InvalidValue(f"A {what} must be text that is not empty.")
    return text
