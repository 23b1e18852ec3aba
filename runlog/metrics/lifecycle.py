"""Defines the one lifecycle of every metric: `init`, `update` for each batch, `process`, `get`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runlog.model.settings import Settings

if TYPE_CHECKING:
    import polars as pl


class Metric(ABC):
    """Measures steps in batches. State is immutable: each method returns a new state and leaves the old one usable.

    class Rows(runlog.Metric):
        def init(self, settings): return 0
        def update(self, state, batch): return state + batch.height
        def get(self, state): return {"rows": state}
    """

    @abstractmethod
    def init(self, settings: Settings) -> Any:
        """Return the state before any step."""

    @abstractmethod
    def update(self, state: Any, batch: "pl.DataFrame") -> Any:
        """Return the state after these steps. `batch` is a frame like `run.steps`."""

    def process(self, state: Any) -> Any:
        """Do the work that is needed once, after the last batch."""
        return state

    @abstractmethod
    def get(self, state: Any) -> dict[str, Any]:
        """Return the results by key. None is unknown."""


class MultiMetric(Metric):
    """Fans each call out to its parts, and prefixes their keys with `name/`."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self.metrics = dict(metrics)

    def init(self, settings: Settings) -> dict[str, Any]:
        return {name: metric.init(settings) for name, metric in self.metrics.items()}

    def update(self, state: Mapping[str, Any], batch: "pl.DataFrame") -> dict[str, Any]:
        return {name: metric.update(state[name], batch) for name, metric in self.metrics.items()}

    def process(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {name: metric.process(state[name]) for name, metric in self.metrics.items()}

    def get(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {
            f"{name}/{key}": value
            for name, metric in self.metrics.items()
            for key, value in metric.get(state[name]).items()
        }
