"""Validate, summarize and compare machine-learning training runs from their logs.

Names load on first use, so a training loop that imports `StepLogger` pays for nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from runlog.analysis.comparison.comparing import Comparison as Comparison
    from runlog.analysis.comparison.comparing import compare as compare
    from runlog.analysis.export.writers import export as export
    from runlog.analysis.frames import steps_frame as steps_frame
    from runlog.analysis.frames import summary_frame as summary_frame
    from runlog.analysis.loading import load as load
    from runlog.analysis.loading import load_all as load_all
    from runlog.analysis.reports import Summary as Summary
    from runlog.analysis.reports import Validation as Validation
    from runlog.analysis.summarizing import summarize as summarize
    from runlog.analysis.validating import validate as validate
    from runlog.metrics.lifecycle import Metric as Metric
    from runlog.metrics.lifecycle import MultiMetric as MultiMetric
    from runlog.model.errors import AlreadyStarted as AlreadyStarted
    from runlog.model.errors import InvalidValue as InvalidValue
    from runlog.model.errors import NoActiveRun as NoActiveRun
    from runlog.model.errors import NumericalInstability as NumericalInstability
    from runlog.model.errors import RunlogError as RunlogError
    from runlog.model.errors import ThroughputOutOfRange as ThroughputOutOfRange
    from runlog.model.errors import TrackingError as TrackingError
    from runlog.model.errors import TrackingIOError as TrackingIOError
    from runlog.model.finding import Finding as Finding
    from runlog.model.memory import MemoryStats as MemoryStats
    from runlog.model.settings import Settings as Settings
    from runlog.model.shards import ShardMetadata as ShardMetadata
    from runlog.model.shards import TensorShardSpec as TensorShardSpec
    from runlog.model.step import StepMetrics as StepMetrics
    from runlog.recording.step_logger import StepLogger as StepLogger
    from runlog.recording.tracker import ExperimentTracker as ExperimentTracker
    from runlog.recording.tracker import InMemoryTracker as InMemoryTracker
    from runlog.timeline.run import Run as Run

_HOMES = {
    "analysis.comparison.comparing": "Comparison compare",
    "analysis.export.writers": "export",
    "analysis.frames": "steps_frame summary_frame",
    "analysis.loading": "load load_all",
    "analysis.reports": "Summary Validation",
    "analysis.summarizing": "summarize",
    "analysis.validating": "validate",
    "metrics.lifecycle": "Metric MultiMetric",
    "model.errors": "AlreadyStarted InvalidValue NoActiveRun NumericalInstability RunlogError "
    "ThroughputOutOfRange TrackingError TrackingIOError",
    "model.finding": "Finding",
    "model.memory": "MemoryStats",
    "model.settings": "Settings",
    "model.shards": "ShardMetadata TensorShardSpec",
    "model.step": "StepMetrics",
    "recording.step_logger": "StepLogger",
    "recording.tracker": "ExperimentTracker InMemoryTracker",
    "timeline.run": "Run",
}

if not TYPE_CHECKING:  # hidden from type checkers, so that they still catch a misspelt name
    __all__ = sorted(name for names in _HOMES.values() for name in names.split())

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"runlog.{module}"), name)
        raise AttributeError(f"module 'runlog' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
