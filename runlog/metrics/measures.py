"""Gathers all that is measured of one run. Each part is worked out once, when a rule or a summary first asks."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from runlog.metrics import checkpoint, earlier_saves, evaluations, host, memory, mfu, saves
from runlog.metrics.figures import KEYS, Figures, Numbers
from runlog.metrics.gpu import TelemetryTotals
from runlog.metrics.lost_time.slowdown import Slowdown, slowdown_of
from runlog.metrics.lost_time.stalls import Stalls, stalls_of
from runlog.metrics.lost_time.steady_times import Phases, SteadyTimes, phases_of, steady_times_of
from runlog.metrics.lost_time.stragglers import RankTimes, rank_times_of
from runlog.metrics.restarts import Restarts, costs_s, restarts_of
from runlog.model.settings import Settings
from runlog.model.shards import Checkpoint
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

if TYPE_CHECKING:
    from runlog.metrics.trace.profile import Profile

# The mean stands in for the median, and says nothing of the others.
_SPREAD_OF_STEP_TIMES = {key for key in KEYS if key.startswith("latency/")} - {"latency/mean_ms", "latency/p50_ms"}


def goodput_pct(in_steps_pct: float | None, figures: Numbers) -> float | None:
    """Return the share of the clock that surviving steps took, less the waits inside them."""
    waiting_pct = sum(figures.get(f"time/{name}_pct") or 0 for name in ("data_wait", "stall", "straggler"))
    return in_steps_pct and float(in_steps_pct * max(0, 1 - waiting_pct / 100))


class Measures:
    """Measures one run. `telemetry` stands in for the run's own samples."""

    def __init__(self, run: Run, settings: Settings, telemetry: TelemetryTotals | None = None) -> None:
        self.run, self.settings, self._telemetry = run, settings, telemetry

    @cached_property
    def telemetry(self) -> TelemetryTotals:
        return self._telemetry or TelemetryTotals(self.run.samples)

    @cached_property
    def restarts(self) -> Restarts:
        return restarts_of(self.run)

    @cached_property
    def restart_costs_s(self) -> list[float | None]:
        return costs_s(self.run, self.restarts)

    @cached_property
    def saves(self) -> list[Checkpoint]:
        return earlier_saves.with_spoilt_marked(
            self.run, checkpoint.placed(self.run, saves.whole(self.run.log.checkpoints))
        )

    @cached_property
    def over_steps(self) -> Numbers:
        """Run the built-in metrics. They need Polars, which is slow to import, so most rules do without."""
        if not self.run.surviving.size:
            return {"steps/count": 0} if self.run.log.is_step_log else {}
        from runlog.metrics.over_steps.built_in import BuiltIn

        metric = BuiltIn(self.restarts)
        figures: Numbers = metric.get(metric.process(metric.fold(metric.init(self.settings), self.run.surviving)))
        unknown = _SPREAD_OF_STEP_TIMES if self.run.has_only_a_mean_time else ()
        return {key: value for key, value in figures.items() if key not in unknown}

    @cached_property
    def shape(self) -> Numbers:
        """Return the figures that need the whole run at once. A watch carries them over to its windows."""
        run = self.run
        counts: Numbers = {
            "steps/cadence": run.cadence,
            "steps/resumes": max(0, len(run.attempt_starts) - 1),
            "steps/superseded": run.all_steps.size - run.surviving.size,
            "steps/ranks": run.ranks,
        }
        with np.errstate(all="ignore"):
            if run.log.is_a_trace and self.profile:
                data = self.phases.shares.get("data") if self.phases else None
                return {"steps/ranks": self.profile.rank_count, "phase/data_pct": data and 100 * data}
            return counts | self._lost_time() if run.log.is_step_log else {}

    @cached_property
    def validation(self) -> Numbers:
        return evaluations.figures(self.run)

    @cached_property
    def steady_times(self) -> SteadyTimes | None:
        return steady_times_of(self.run)

    @cached_property
    def phases(self) -> Phases | None:
        return phases_of(self.run)

    @cached_property
    def slowdown(self) -> Slowdown | None:
        return slowdown_of(self.run, self.steady_times) if self.steady_times else None

    @cached_property
    def stalls(self) -> Stalls | None:
        return stalls_of(self.run, self.steady_times) if self.steady_times else None

    @cached_property
    def rank_times(self) -> RankTimes | None:
        return rank_times_of(self.run)

    @cached_property
    def profile(self) -> "Profile | None":
        if not self.run.log.traces:
            return None
        from runlog.metrics.trace.profile import profile_of

        return profile_of(self.run.log.traces)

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

    def _lost_time(self) -> Numbers:
        shares = {f"time/{name}": share for name, share in self._waits().items()}
        shares["time/slowdown"] = self.slowdown.share if self.slowdown else None
        shares |= {f"phase/{name}": share for name, share in (self.phases.shares if self.phases else {}).items()}
        figures: Numbers = {f"{key}_pct": 100 * share for key, share in shares.items() if share is not None}
        if (self.run.cadence or 1) > 1 and "epoch" in self.run.steady:  # or else each epoch's first row swells it
            figures["time/data_loading_pct"] = figures.get("phase/data_pct")
        return figures

    @cached_property
    def peaks(self) -> memory.Peaks:
        return memory.Peaks.of(self.run)

    @cached_property
    def device_growth(self) -> tuple[memory.Trend, Rows] | None:
        return memory.growth(self.run)

    @cached_property
    def host_growth(self) -> tuple[memory.Trend, Rows] | None:
        return memory.growth(self.run, on_host=True)

    @property
    def capacity_bytes(self) -> int | None:
        return self.peaks.capacity_bytes or self.telemetry.capacity_bytes

    @cached_property
    def mfu(self) -> mfu.Mfu | None:
        return mfu.estimate(self.run, self.settings, self.over_steps.get("throughput/tokens_per_sec"), self.telemetry)

    def _wall_tokens_per_sec(self) -> float | None:
        keys = "throughput/tokens_per_sec", "time/productive_s", "time/wall_s"
        rate, productive_s, wall_s = map(self.over_steps.get, keys)
        return rate * productive_s / wall_s if rate and productive_s and wall_s else None

    def _gpu(self) -> Numbers:
        """Give the GPU figures. Energy a token is mean power over the wall-clock rate, so telemetry may be partial."""
        run, figures, wall_rate = self.run, self.telemetry.figures(), self._wall_tokens_per_sec()
        power_w = self.telemetry.mean_power_w if run.samples else None
        if power_w and wall_rate and run.ranks == 1 and not run.rate_is_per_gpu:
            figures["gpu/energy_j_per_million_tokens"] = 1e6 * power_w / wall_rate
        return figures

    def figures(self, bad_from_step: int | None = None) -> Figures:
        """Give every built-in figure. Of two sources for one, the first that knows it counts."""
        with np.errstate(all="ignore"):
            sources: tuple[Figures | Numbers, ...] = (
                {"time/goodput_pct": goodput_pct(self.over_steps.get("time/goodput_pct"), self.shape)},
                self.shape,
                self.over_steps,
                self.validation,
                self._gpu(),
                self.profile.figures() if self.profile else {},
                memory.figures(self.peaks, memory.breakdown(self.run), self.telemetry),
                memory.of_snapshot(self.run.log.snapshot),
                host.figures(self.run),
                checkpoint.figures(self.run, self.saves, bad_from_step),
                {
                    "memory/growth_bytes_per_step": self.device_growth[0].slope if self.device_growth else None,
                    "throughput/wall_tokens_per_sec": self._wall_tokens_per_sec(),
                    "throughput/mfu_pct": self.mfu.pct if self.mfu else None,
                },
            )
        known = {key: value for source in reversed(sources) for key, value in source.items() if value is not None}
        return dict.fromkeys(KEYS) | known
