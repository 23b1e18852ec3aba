"""Gathers all that holds one run back, for rules and figures alike."""

from functools import cached_property

from runlog.metrics.figures import Numbers
from runlog.metrics.lost_time.phases import Phases, phases_of
from runlog.metrics.lost_time.slowdown import Slowdown, slowdown_of
from runlog.metrics.lost_time.stalls import Stalls, stalls_of
from runlog.metrics.lost_time.steady_times import SteadyTimes, steady_times_of
from runlog.metrics.lost_time.stragglers import RankTimes, rank_times_of
from runlog.timeline.run import Run


class LostTime:
    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def steady_times(self) -> SteadyTimes | None:
        return steady_times_of(self._run)

    @cached_property
    def phases(self) -> Phases | None:
        return phases_of(self._run)

    @cached_property
    def slowdown(self) -> Slowdown | None:
        return slowdown_of(self._run, self.steady_times) if self.steady_times else None

    @cached_property
    def stalls(self) -> Stalls | None:
        return stalls_of(self._run, self.steady_times) if self.steady_times else None

    @cached_property
    def rank_times(self) -> RankTimes | None:
        return rank_times_of(self._run)

    def _waits(self) -> Numbers:
        """Return the shares of step time in which the run waited. No wait is in two of them."""
        phases, stalls, data = self.phases, self.stalls, None
        if phases and not phases.is_data_between_steps:
            data = phases.shares.get("data")
        # The phases leave out an epoch's first row where the log is sampled, so its wait counts as a stall.
        is_data = stalls and stalls.is_data_wait and not (stalls.is_bound and stalls.cause in ("epoch", "evaluation"))
        return {
            "data_wait": data,
            "stall": stalls.share if stalls and not stalls.is_between_steps and not is_data else None,
            "straggler": self.rank_times.share if self.rank_times else None,
        }

    def figures(self) -> Numbers:
        shares = {f"time/{name}": share for name, share in self._waits().items()}
        shares["time/slowdown"] = self.slowdown.share if self.slowdown else None
        shares |= {f"phase/{name}": share for name, share in (self.phases.shares if self.phases else {}).items()}
        figures: Numbers = {f"{key}_pct": 100 * share for key, share in shares.items() if share is not None}
        if (self._run.cadence or 1) > 1 and "epoch" in self._run.steady:  # or else each epoch's first row swells it
            figures["time/data_loading_pct"] = figures.get("phase/data_pct")
        return figures


def goodput_pct(in_steps_pct: float | None, figures: Numbers) -> float | None:
    """Return the share of the clock that surviving steps took, less the waits inside them."""
    waiting_pct = sum(figures.get(f"time/{name}_pct") or 0 for name in ("data_wait", "stall", "straggler"))
    return in_steps_pct and float(in_steps_pct * max(0, 1 - waiting_pct / 100))
