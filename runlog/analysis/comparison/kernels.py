"""Finds the kernels, or on a CPU the operators, whose time changed most between two sides' traces."""

from collections import defaultdict
from dataclasses import dataclass

from runlog.analysis.comparison.sides import Side
from runlog.metrics.trace.profile import Profile


@dataclass(frozen=True)
class KernelChange:
    """Holds one rank's time in a kernel: in a step if `per_step`, and else in all that was traced."""

    name: str
    base_ms: float
    candidate_ms: float
    per_step: bool


def _mean_ms(profiles: list[Profile], per_step: bool) -> dict[str, float]:
    means_ms = defaultdict[str, float](float)
    for profile in profiles:
        count = len(profiles) * (profile.step_count if per_step else profile.rank_count)
        for each in profile.kernels or profile.operators:
            means_ms[each.name] += each.total_ms / count
    return means_ms


def changes_between(sides: tuple[Side, Side]) -> list[KernelChange]:
    base, candidate = ([each.profile for each in side.summaries[: side.measured] if each.profile] for side in sides)
    if not (base and candidate) or len({bool(each.kernels) for each in base + candidate}) > 1:
        return []
    per_step = all(each.step_count for each in base + candidate)
    before, after = _mean_ms(base, per_step), _mean_ms(candidate, per_step)
    changes = [KernelChange(name, before[name], after[name], per_step) for name in {**before, **after}]
    return sorted(changes, key=lambda each: -abs(each.candidate_ms - each.base_ms))
