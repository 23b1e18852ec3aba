"""Sums a run's traces up: the cycles of a rank are added, and the ranks are averaged."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from runlog.metrics.figures import Numbers
from runlog.metrics.trace import idle
from runlog.metrics.trace.intervals import Union, own_times_us
from runlog.metrics.trace.kernel_names import COLLECTIVE, kind_of
from runlog.records.markers import Array
from runlog.records.trace import Trace

PARTS = ("compute", "communication", "copy", "idle")
IDLE_CAUSES = ("loader", "launch", "sync", "first_use", "queued", "unknown")
# Ranks of an even job differ by about a fifth in the time of their collectives.
_STRAGGLERS_RATIO, _STRAGGLERS_SHARE = 0.7, 0.05


class Cost(NamedTuple):
    """All the calls of one kernel or operator."""

    name: str
    total_ms: float
    calls: int


@dataclass(frozen=True)
class RankTime:
    """Where the time of one rank's GPU went. `parts_ms` has `PARTS`, `IDLE_CAUSES` and all time in `collective`s."""

    rank: int
    file: str
    cycles: int
    parts_ms: dict[str, float]

    @property
    def window_ms(self) -> float:
        return sum(self.parts_ms[name] for name in PARTS)

    @property
    def collective_ms(self) -> float:
        """Return the time in collectives in a mean cycle."""
        return self.parts_ms[COLLECTIVE] / self.cycles

    def share(self, part: str) -> float:
        return self.parts_ms[part] / self.window_ms


class Straggler(NamedTuple):
    rank: RankTime
    others_ms: float  # the median of the other ranks' `collective_ms`
    share: float  # of the time, for which they wait for it


@dataclass(frozen=True)
class Profile:
    """What a run's traces show. Kernels and operators are summed over all of them, largest first."""

    files: list[str]
    rank_count: int
    world_size: int | None
    ranks: list[RankTime]  # those with GPU work
    kernels: list[Cost]
    operators: list[Cost]  # by their own time, where there is no GPU work
    kinds_ms: dict[str, float]
    step_count: int  # of all ranks together

    def share(self, part: str) -> float:
        return fmean(rank.share(part) for rank in self.ranks) if self.ranks else 0

    @property
    def overlap(self) -> float | None:
        parts = [each.parts_ms for each in self.ranks if each.parts_ms[COLLECTIVE]]
        return fmean(max(0, 1 - each["communication"] / each[COLLECTIVE]) for each in parts) if parts else None

    @property
    def straggler(self) -> Straggler | None:
        """Find the rank that the others wait for. A collective's time includes the wait, so it has the least."""
        ranks = sorted((each for each in self.ranks if each.collective_ms), key=lambda each: each.collective_ms)
        if len(ranks) < 2:
            return None
        least, others_ms = ranks[0], median(each.collective_ms for each in ranks[1:])
        share = (others_ms - least.collective_ms) / median(each.window_ms / each.cycles for each in ranks[1:])
        share = min(share, median(each.share("communication") for each in ranks[1:]))  # a hidden wait costs nothing
        is_clear = least.collective_ms < _STRAGGLERS_RATIO * others_ms and share >= _STRAGGLERS_SHARE
        return Straggler(least, others_ms, share) if is_clear else None

    def figures(self) -> Numbers:
        if not self.ranks:
            return {}
        shares = {part: self.share(part) for part in PARTS} | {"overlap": self.overlap}
        shares |= {f"idle_{cause}": self.share(cause) for cause in ("loader", "launch", "sync")}
        return {f"trace/{name}_pct": 100 * share for name, share in shares.items() if share is not None}


def _parts_us(trace: Trace, kinds: dict[str, str]) -> dict[str, float]:
    collectives = [place for place, name in enumerate(trace.names) if kinds.get(name) == COLLECTIVE]
    is_collective = np.isin(trace.kernels["name"], collectives)
    busy = Union.of(trace.kernels, trace.copies)
    compute_us, kernels_us = Union.of(trace.kernels[~is_collective]).total_us, Union.of(trace.kernels).total_us
    return idle.causes_us(trace, busy) | {
        "compute": compute_us,
        "communication": max(0, kernels_us - compute_us),
        "copy": max(0, busy.total_us - kernels_us),
        "idle": float((busy.starts_us[1:] - busy.ends_us[:-1]).sum()),
        COLLECTIVE: Union.of(trace.kernels[is_collective]).total_us,
    }


def _rank_time(rank: int, cycles: Sequence[Trace], kinds: dict[str, str]) -> RankTime:
    parts_us = [_parts_us(trace, kinds) for trace in cycles]
    parts_ms = {name: sum(each[name] for each in parts_us) / 1000 for name in parts_us[0]}
    return RankTime(rank, cycles[0].file, len(cycles), parts_ms)


def _costs(timed: Iterable[tuple[Trace, Array, Array]]) -> list[Cost]:
    """Sum times by name, from each trace's spans and the time that each of them counts for."""
    totals_us, calls = defaultdict[str, float](float), Counter[str]()
    for trace, spans, times_us in timed:
        counts, sums_us = np.bincount(spans["name"]), np.bincount(spans["name"], times_us)
        for place in np.flatnonzero(counts):
            totals_us[trace.names[place]] += float(sums_us[place])
            calls[trace.names[place]] += int(counts[place])
    costs = (Cost(name, round(total_us / 1000, 6), calls[name]) for name, total_us in totals_us.items())
    return sorted(costs, key=lambda each: -each.total_ms)


def profile_of(traces: Sequence[Trace]) -> Profile:
    kernels = _costs((trace, trace.kernels, trace.kernels["length_us"]) for trace in traces)
    kinds, kinds_ms = {each.name: kind_of(each.name) for each in kernels}, defaultdict[str, float](float)
    for kernel in kernels:
        kinds_ms[kinds[kernel.name]] += kernel.total_ms
    by_rank: dict[int, list[Trace]] = {}
    for trace in traces:
        if trace.has_gpu_work:
            by_rank.setdefault(trace.rank or 0, []).append(trace)
    ranks = [_rank_time(rank, cycles, kinds) for rank, cycles in sorted(by_rank.items())]
    return Profile(
        files=[trace.file for trace in traces],
        rank_count=len({trace.rank or 0 for trace in traces}),
        world_size=traces[0].world_size,
        ranks=[each for each in ranks if each.window_ms],
        kernels=kernels,
        operators=[] if ranks else _costs((each, each.operators, own_times_us(each.operators)) for each in traces),
        kinds_ms=dict(sorted(kinds_ms.items(), key=lambda item: -item[1])),
        step_count=sum(len(trace.steps) for trace in traces if trace.has_gpu_work or not ranks),
    )
