"""`loss/` and `grad_norm/`."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from runlog.metrics.columns import logged, valid
from runlog.metrics.lifecycle import Metric
from runlog.metrics.quantiles import Sample
from runlog.model.settings import Settings

if TYPE_CHECKING:
    import polars as pl


class _LossState(NamedTuple):
    first: float | None = None
    last: float | None = None
    lowest: float = np.inf
    non_finite: int = 0


class Loss(Metric):
    """First and last are as logged, so a diverged run ends in NaN."""

    def init(self, settings: Settings) -> _LossState:
        return _LossState()

    def update(self, state: _LossState, batch: "pl.DataFrame") -> _LossState:
        if not len(losses := logged(batch, "train_loss")):
            return state
        finite = valid("train_loss", losses)
        return _LossState(
            first=float(losses[0]) if state.first is None else state.first,
            last=float(losses[-1]),
            lowest=float(finite.min(initial=state.lowest)),
            non_finite=state.non_finite + len(losses) - len(finite),
        )

    def get(self, state: _LossState) -> dict[str, Any]:
        return {
            "first": state.first,
            "last": state.last,
            "min": None if state.lowest == np.inf else state.lowest,
            "non_finite": None if state.first is None else state.non_finite,
        }


class _NormState(NamedTuple):
    finite: Sample
    non_finite: int = 0


class GradNorm(Metric):
    def init(self, settings: Settings) -> _NormState:
        return _NormState(Sample())

    def update(self, state: _NormState, batch: "pl.DataFrame") -> _NormState:
        norms = logged(batch, "grad_norm")
        finite = valid("grad_norm", norms)
        return _NormState(state.finite.plus(finite), state.non_finite + len(norms) - len(finite))

    def get(self, state: _NormState) -> dict[str, Any]:
        return {
            "p50": state.finite.quantile(0.5),
            "max": state.finite.quantile(1),
            "non_finite": state.non_finite if state.non_finite or len(state.finite) else None,
        }
