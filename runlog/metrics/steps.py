"""`steps/`: how far the run got."""

from typing import TYPE_CHECKING, Any, NamedTuple

from runlog.metrics.lifecycle import Metric
from runlog.model.settings import Settings
from runlog.timeline.run import Run

if TYPE_CHECKING:
    import polars as pl


class _State(NamedTuple):
    rows: int = 0
    first: int | None = None
    last: int | None = None


class Steps(Metric):
    def __init__(self, run: Run) -> None:
        self._is_step_log = run.log.is_step_log
        self._known = {
            "cadence": run.cadence,
            "resumes": max(0, len(run.attempt_starts) - 1),
            "superseded": run.timeline.size - run.kept.size,
            "ranks": run.ranks,
        }

    def init(self, settings: Settings) -> _State:
        return _State()

    def update(self, state: _State, batch: "pl.DataFrame") -> _State:
        if not batch.height:
            return state
        steps = batch.get_column("step")
        return _State(state.rows + batch.height, steps[0] if state.first is None else state.first, steps[-1])

    def get(self, state: _State) -> dict[str, Any]:
        figures = {"count": state.rows, "first": state.first, "last": state.last, **self._known}
        return figures if self._is_step_log else dict.fromkeys(figures)
