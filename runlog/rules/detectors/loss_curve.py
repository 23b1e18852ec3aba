"""A run's training loss: what kind of loss it is, its shape as a few levels, its noise and its rounding."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from runlog.metrics.quantiles import block_medians, median
from runlog.records.keys import normalise
from runlog.records.markers import Array
from runlog.records.vocabulary import term
from runlog.timeline.run import Run

Kind = Literal["supervised", "preference", "policy", "adversarial"]

_BLOCKS = 50
_FEWEST_BLOCK_ROWS = 3
_MOST_ROWS = 8192  # a longer curve is sampled
_RESTART_FACTOR = 3
MAD_PER_SIGMA = 0.6745
# The terms that give a kind away, in any key of the log. Preference comes first, since DPO logs rewards too.
_TERMS: dict[Kind, str] = {
    "preference": "preference_training",
    "policy": "policy_training",
    "adversarial": "adversarial_training",
}


@lru_cache(maxsize=256)
def _kind_among(keys: tuple[str, ...]) -> Kind:
    # A comma keeps the end of one key and the start of the next from making a phrase.
    names = ",".join(map(normalise, keys))
    signs = (kind for kind, name in _TERMS.items() if term(name).is_in(names))
    return next(signs, "supervised")


def kind_of(loss_key: str, keys: Iterable[str]) -> Kind:
    """Tell the kind of a loss by its own key, or else by the keys beside it."""
    own = _kind_among((loss_key,))
    return _kind_among(tuple(keys)) if own == "supervised" else own


def noise_of(values: Array) -> float:
    """Estimate the standard deviation of a value about its neighbours' level."""
    return median(np.abs(np.diff(values))) / MAD_PER_SIGMA / 2**0.5


def resolution_of(values: Array, most_digits: int = 6) -> float:
    """Find the worth of the last decimal that these values use, or 0 if they have more than `most_digits`."""
    exact = (digits for digits in range(most_digits + 1) if np.allclose(values, values.round(digits), 1e-7, 0))
    return next((10.0**-digits for digits in exact), 0)


def spacing_of(values: Array) -> float:
    """Find the spacing of a grid that these values keep returning to, as a loss in bfloat16 does, or else 0."""
    gaps = np.diff(np.unique(values))
    is_grid = 1 < len(gaps) < len(values) / 2 and np.allclose(gaps / gaps.min(), np.round(gaps / gaps.min()), atol=0.02)
    return float(gaps.min()) if is_grid else 0


class LossCurve:
    """The surviving rows with a usable loss. NaN and zero have their own rules."""

    def __init__(self, run: Run) -> None:
        losses = run.surviving.get("train_loss")
        self._run, self.rows = run, run.surviving.where(np.isfinite(losses) & (losses != 0))
        self.values = self.rows.get("train_loss")
        self.stride = -(-self.rows.size // _MOST_ROWS) or 1
        self.sampled = self.values[:: self.stride]
        self.block_rows = max(_FEWEST_BLOCK_ROWS, min(len(self.sampled) // 20, 10), len(self.sampled) // _BLOCKS)

    @cached_property
    def kind(self) -> Kind:
        origin, params = self._run.origins.get("train_loss"), self._run.params
        stated = [params[name] for name in ("stage", "algo", "algorithm", "loss_type") if name in params]
        key = origin.key if origin else None
        kind = kind_of(key or "", [*self._run.log.table.numbers, *stated])
        return "policy" if kind == "supervised" and self._run.counts_episodes else kind

    @property
    def should_fall(self) -> bool:
        """Whether its level means anything. A policy's loss and an adversary's are set against a target that moves."""
        return self.kind in ("supervised", "preference")

    @cached_property
    def start(self) -> float:
        level, first = median(self.sampled[: max(_FEWEST_BLOCK_ROWS, len(self.sampled) // _BLOCKS)]), self.values[0]
        # A run that blows up at once has not learnt what it then wins back. A tiny first loss is only a partial sum.
        return min(level, 2 * float(first)) if first > abs(self.levels.min()) / 2 else level

    @cached_property
    def levels(self) -> Array:
        return block_medians(self.sampled, self.block_rows)

    def first_row_of(self, block: int) -> int:
        return (len(self.sampled) % self.block_rows + block * self.block_rows) * self.stride

    def level_at(self, step: int) -> float:
        """Take the median of a block of rows that ends at this step."""
        end = max(1, int(np.searchsorted(self.rows["step"], np.uint64(step), "right")))
        return median(self.values[max(0, end - self.block_rows * self.stride) : end : self.stride])

    def is_restarted_at(self, row: int) -> bool:
        """Tell whether the learning rate leapt within a block of this row, as it does at a warm restart."""
        reach = self.block_rows * self.stride
        rates = self.rows["lr"][max(1, row - reach) : row + reach] if "lr" in self.rows else np.empty(0)
        return bool(row > reach and (rates[1:] > _RESTART_FACTOR * rates[:-1]).any())
