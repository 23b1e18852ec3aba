"""Choosing among a run's files that measure the same thing, so that nothing is counted twice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from runlog.records.log import Log


@dataclass(frozen=True)
class _Coverage:
    source: str
    first_s: float
    last_s: float
    uuids: set[str | None]
    indices: set[int]

    @classmethod
    def of(cls, log: Log) -> "_Coverage":
        times_s = [sample.time for sample in log.samples if sample.time is not None]
        uuids, indices = {sample.uuid for sample in log.samples}, {sample.index for sample in log.samples}
        return cls(log.source, min(times_s, default=-math.inf), max(times_s, default=math.inf), uuids, indices)

    def may_repeat(self, other: "_Coverage") -> bool:
        """Say whether both may show one GPU at one time. Without UUIDs, an index on two machines looks like one."""
        shared = self.indices & other.indices if None in self.uuids | other.uuids else self.uuids & other.uuids
        return bool(shared) and self.first_s < other.last_s and other.first_s < self.last_s


def with_each_gpu_once(logs: Sequence[Log]) -> list[Log]:
    """Keep only the fullest log's samples, among logs that may show the same GPUs at the same time."""
    logs, kept = list(logs), list[_Coverage]()
    sampled = [(index, log) for index, log in enumerate(logs) if log.samples]
    if len(sampled) < 2:
        return logs
    for index, log in sorted(sampled, key=lambda item: -len(item[1].samples)):
        coverage = _Coverage.of(log)
        if fuller := next(filter(coverage.may_repeat, kept), None):
            note = (
                f"The GPU samples of {log.source} are left out: {fuller.source} may show the same GPUs at the "
                "same time. --telemetry FILE picks one."
            )
            logs[index] = replace(log, samples=[], samples_are_own=False, notes=[*log.notes, note])
        else:
            kept.append(coverage)
    return logs


def with_one_breakdown(logs: Sequence[Log]) -> list[Log]:
    """Keep only the most detailed memory breakdown, or the largest of equals, since each is of a whole device."""

    def weight(log: Log) -> tuple[int, int]:
        return len(log.components), sum(stats.total_bytes for stats in log.components.values())

    def without(log: Log) -> Log:
        note = f"The memory breakdown is that of {kept.source}. Name {log.source} to see its own."
        return replace(log, components={}, notes=[*log.notes, note])

    kept = max(logs, key=weight)
    return [without(log) if log.components and log is not kept else log for log in logs]
