"""How fast steps advance: the time since the last one, the time to go, and stalls."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from runlog.live.activity import Activity
from runlog.model.finding import Place
from runlog.model.telemetry import GpuSample
from runlog.model.units import duration
from runlog.rules.defect import Defect, single
from runlog.timeline.columns import FILE, LINE, SPAN
from runlog.timeline.derive import clock_of
from runlog.timeline.gaps import increase
from runlog.timeline.run import Run

_LEAST_LIMIT_S = 60
_GAP_FACTOR = 5
_LOOKS_A_LIMIT = 10  # for other work, while no step comes
_RECENT_ROWS = 300
_BURST_ROWS = 10  # so many new rows at once may have waited in the writer's buffer
_BURSTS_REMEMBERED = 3  # a flush makes one burst short, and a fast job's long start must soon be forgotten
_BURST_FACTOR = 2
_IDLE_PCT, _BUSY_PCT = 5, 90
_LOW_POWER_SHARE = 0.35  # a GPU that spins in a collective draws little more than an idle one


def _gpu_state(samples: Sequence[GpuSample]) -> str:
    own = [each for each in samples if each.util_pct is not None and each.visible is not False]
    if not own:
        return ""
    busy = [each for each in own if (each.util_pct or 0) >= _BUSY_PCT]
    powers_w = [each.power_w for each in busy if each.power_w is not None]
    if all((each.util_pct or 0) <= _IDLE_PCT for each in own):
        return "; the GPUs are idle, so the job has died or is waiting"
    if powers_w and all(each.power_w and each.power_w < _LOW_POWER_SHARE * (each.power_limit_w or 0) for each in busy):
        return f"; the GPUs are busy at low power ({statistics.mean(powers_w):.0f} W), which suggests a hung collective"
    return "; the GPUs are busy" + (f" at {statistics.mean(powers_w):.0f} W" if powers_w else "")


class StepPace:
    def __init__(self, stall_after_s: float | None, began_s: float = 0) -> None:
        self._stall_after_s, self._began_s = stall_after_s, began_s
        self._buffered_s: deque[float] = deque(maxlen=_BURSTS_REMEMBERED)  # the wait for each advance that was a burst
        self._advances: deque[tuple[float, int]] = deque(maxlen=_RECENT_ROWS)  # when a step was first seen
        self._logged_gap_s = 0.0
        self._logged_step_s: float | None = None
        self._age_at_start_s = 0.0
        self._activity = Activity()
        self._looked_s = self._worked_s = -math.inf
        self._place = Place()
        self._training_place = 0
        self.total_steps: int | None = None
        self._is_over = self.is_stalled = self._counts_epochs = False
        self._may_be_over = False  # a script said that it was done, which it also says after each fold

    @property
    def step(self) -> int | None:
        return self._place.step

    def observe(self, run: Run, now_s: float, age_s: float = 0, is_done: bool = False) -> None:
        """Note the run's latest step.

        `age_s` is how long ago the log was last written to. A job that `is_done` may still be saving its model.
        """
        self._may_be_over = run.status == "finished" and run.log.is_status_hearsay
        has_ended = run.status in ("finished", "failed", "killed") and not self._may_be_over
        was_over, self._is_over = self._is_over, is_done or has_ended
        if not run.surviving.size:
            self._is_over |= was_over and run.status is None
            return
        self._counts_epochs = run.step_unit == "epoch"
        rows = run.surviving.take(slice(-_RECENT_ROWS, None))
        step, stated = int(rows["step"][-1]), run.params.get("max_steps", "")
        is_new_training, self._training_place = run.training_place > self._training_place, run.training_place
        if self.step is not None and (step < self.step or is_new_training):  # it may have its own total and pace
            self._forget_advances()
            self.total_steps, self._logged_step_s = None, None
        self.total_steps = run.total_steps or (int(stated) if stated.isdecimal() else None) or self.total_steps
        # A log that has every tenth step ends before its total. An epoch's end may be the run's, unless it runs on.
        if self.total_steps is not None and not (run.total_may_be_an_epoch and run.status == "running"):
            self._is_over |= step <= self.total_steps <= step + (run.cadence or 1)
        self.is_stalled &= not self._is_over
        if was_over and not self._is_over:  # a new attempt, which cannot stall before its first step
            self._forget_advances()
        if step == self.step and not is_new_training:
            return
        self._age_at_start_s = age_s if self.step is None else 0
        since_s, known_step = self._advances[-1] if self._advances else (self._began_s, -1)
        is_burst = rows.size >= _BURST_ROWS and int(rows["step"][-_BURST_ROWS]) > known_step
        self._buffered_s.append(now_s - since_s if is_burst else 0)
        self._advances.append((now_s, step))
        self._activity.forget()
        self._place = Place(run.file_of(int(rows[FILE][-1])), int(rows[LINE][-1]) or None, step, step)
        self.is_stalled = False
        clock = clock_of(rows)
        gaps_s, steps = increase(rows, clock) if clock else (rows.get("wall_ms") * rows[SPAN] / 1000, rows[SPAN])
        if (known := np.isfinite(gaps_s) & (gaps_s > 0)).any():
            self._logged_gap_s = float(gaps_s[known].max())
            self._logged_step_s = float(gaps_s[known].sum() / steps[known].sum())

    def _forget_advances(self) -> None:
        if self._advances:
            self._began_s = self._advances[-1][0]
        self._advances.clear()

    def silence_s(self, now_s: float) -> float | None:
        return now_s - self._advances[-1][0] + self._age_at_start_s if self._advances else None

    def idle_s(self, now_s: float) -> float:
        """Return the time that was watched since the last step or other work."""
        return now_s - max(self._advances[-1][0], self._worked_s) if self._advances else 0

    def look_for_work(self, now_s: float, tails: Callable[[], Mapping[str, bytes]]) -> None:
        """Look for a progress bar that advances while no step comes, which shows that the job does not hang."""
        if not self._advances or self._is_over:
            return
        spacing_s = min(self._limit_s(), _LEAST_LIMIT_S) / _LOOKS_A_LIMIT
        is_last_chance = not self.is_stalled and self.idle_s(now_s) >= self._limit_s()
        if is_last_chance or now_s - max(self._advances[-1][0], self._looked_s) >= spacing_s:
            self._looked_s = now_s
            if self._activity.is_alive(tails(), with_losses=self._counts_epochs):
                self.note_work(now_s)

    def note_work(self, now_s: float) -> None:
        self._worked_s, self.is_stalled = now_s, False

    def remaining_s(self) -> float | None:
        """Estimate the time to go from the log's own recent pace, or else from the pace that was seen."""
        if self.total_steps is None or self.step is None or self.step >= self.total_steps:
            return None
        if self._is_over or self._may_be_over or self.is_stalled:
            return None
        step_s = self._logged_step_s
        if step_s is None and len(self._advances) > 2:
            (first_s, first), (last_s, last) = self._advances[1], self._advances[-1]
            step_s = (last_s - first_s) / (last - first)
        return None if step_s is None else step_s * (self.total_steps - self.step)

    def _longest_gap_s(self) -> float:
        times_s = [time_s for time_s, _ in self._advances]
        return max([self._logged_gap_s, *(after - before for before, after in itertools.pairwise(times_s))])

    def _limit_s(self) -> float:
        """Return how long no step may come. A writer that does not flush gets the time to fill its buffer again."""
        limit_s = self._stall_after_s or max(_LEAST_LIMIT_S, _GAP_FACTOR * self._longest_gap_s())
        return max(limit_s, _BURST_FACTOR * max(self._buffered_s, default=0))

    def is_advancing(self, now_s: float) -> bool:
        """Say whether a step or other work has come lately enough for the run to be called running."""
        silence_s = self.silence_s(now_s)
        if silence_s is None or self._is_over:
            return False
        return min(silence_s, now_s - self._worked_s) < max(_LEAST_LIMIT_S, self._limit_s())

    def excuse(self, seconds: float) -> None:
        """Leave out of the silence a time in which no step could have been seen."""
        self._advances = deque(((time_s + seconds, step) for time_s, step in self._advances), _RECENT_ROWS)

    def stall(self, now_s: float, samples: Sequence[GpuSample], more: str = "") -> Defect | None:
        """Return each stall once. Only time that was watched counts, so an old log does not alarm at once."""
        if not self._advances or self.is_stalled or self._is_over or self.idle_s(now_s) < self._limit_s():
            return None
        self.is_stalled, silence_s = True, self.silence_s(now_s) or 0
        place = Place(self._place.file, self._place.line, self.step, self.step, value=silence_s)
        message = f"no new step for {duration(silence_s * 1000)} after step {self.step}{more}"
        if self._may_be_over:
            return replace(
                single(place, f"{message}; the script printed that a training had finished"), at_most="warning"
            )
        return single(place, message + _gpu_state(samples))
