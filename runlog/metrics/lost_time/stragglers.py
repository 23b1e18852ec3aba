"""Finds ranks whose own work takes longer than the others'."""

from typing import NamedTuple

import numpy as np

from runlog.metrics.quantiles import median
from runlog.timeline.columns import ATTEMPT, WARMUP
from runlog.timeline.rows import Rows, starts_of_runs
from runlog.timeline.run import Run
from runlog.timeline.validity import is_valid

FEWEST_STEPS = 10
_STRAGGLING = 1.25
_LEAST_SHARE = 0.1
# Each time that may name a rank, with the phases that come before it in a step.
FIELDS = {
    "data_ms": (),
    "forward_ms": ("data_ms",),
    "compute_ms": ("data_ms",),
    "backward_ms": ("data_ms", "forward_ms"),
    "optimizer_ms": ("data_ms", "forward_ms", "backward_ms"),
    "wall_ms": (),
}


class Straggler(NamedTuple):
    rank: int
    field: str
    own_ms: float
    others_ms: float


class RankTimes(NamedTuple):
    rows: Rows
    medians_ms: dict[str, dict[int, float]]  # by field and rank, where two ranks have the field
    stragglers: list[Straggler]
    share: float | None  # of a step, for which the other ranks wait, other than for data


def _rank_medians(rows: Rows, name: str) -> dict[int, float]:
    """Take each rank's median over the steps that every rank timed, since a run's pace may change."""
    rows = rows.where(is_valid("wall_ms", rows[name]))
    group = np.cumsum(starts_of_runs(rows[ATTEMPT], rows["step"]))
    ranks_of_step = np.bincount(group)[group]
    rows = rows.where(ranks_of_step == ranks_of_step.max(initial=0))
    order = np.argsort(rows["rank"], kind="stable")
    ranks, starts = np.unique(rows["rank"][order], return_index=True)
    groups = zip(ranks.tolist(), np.split(rows[name][order], starts[1:]))
    return {rank: median(values) for rank, values in groups if len(values) >= FEWEST_STEPS}


def _of_others(by_rank: dict[int, float], rank: int) -> float:
    return median(np.array([each for other, each in by_rank.items() if other != rank]))


def rank_times_of(run: Run) -> RankTimes | None:
    if run.ranks < 2 or not run.rank_steps.size:
        return None
    rows = run.rank_steps if run.rank_steps[WARMUP].all() else run.rank_steps.where(~run.rank_steps[WARMUP])
    medians = {name: by_rank for name in FIELDS if name in rows and len(by_rank := _rank_medians(rows, name)) > 1}
    step_ms = max(medians.get("wall_ms", {}).values(), default=0)
    found: dict[int, Straggler] = {}
    for name, by_rank in medians.items():
        # A rank that is early waits for the others inside a later phase. Only one that ends the phase late is slow.
        ends_ms = {
            rank: own_ms + sum(medians.get(earlier, {}).get(rank, 0) for earlier in FIELDS[name])
            for rank, own_ms in by_rank.items()
        }
        for rank, own_ms in by_rank.items():
            others_ms, latest_ms = _of_others(by_rank, rank), _of_others(ends_ms, rank)
            late_ms = min(own_ms - others_ms, ends_ms[rank] - latest_ms)
            if own_ms >= _STRAGGLING * others_ms and late_ms > _LEAST_SHARE * (step_ms or ends_ms[rank]):
                found.setdefault(rank, Straggler(rank, name, own_ms, others_ms))
    waits_ms = [each.own_ms - each.others_ms for each in found.values() if each.field != "data_ms"]
    share = max(waits_ms) / step_ms if waits_ms and max(waits_ms) < step_ms else None
    return RankTimes(rows, medians, list(found.values()), share)
