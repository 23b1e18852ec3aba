"""The figures and defects of a log that grows, at a cost that does not grow with it.

A full pass folds every settled step into the metrics' state. Until the next one, a refresh builds only a window
of the latest rows and folds its new steps into that state. A resume, a new key, a death or a full window
calls for a full pass. Full passes alone would not do: one takes 0.2 s at a million rows, and within the share of a core
that `runlog run` may use, an alarm would then come half a minute late.
"""

import bisect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from runlog.analysis import curves
from runlog.analysis.reports import Curve
from runlog.live.throttle import Throttle
from runlog.metrics import evaluations
from runlog.metrics.gpu import TelemetryTotals
from runlog.metrics.measures import Measures
from runlog.metrics.memory import Peaks, Trend
from runlog.metrics.restarts import Restarts
from runlog.model.settings import ReadOptions, Settings
from runlog.records.log import Log
from runlog.timeline import trainings
from runlog.timeline.build import build
from runlog.timeline.columns import WARMUP
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

Assemble = Callable[[list[Log]], Log]

_OVERLAP_STEPS = 300  # enough of the past for a spike's window
_WINDOW_ROWS = 4096
_WHOLE_RUN_SHARE = 0.005  # of a core
_WHOLE_RUN_EVERY_S = 10  # at the soonest; rules such as `slowdown` need the whole run


class _WindowMeasures(Measures):
    """The whole run's measures, from a window of its latest rows and from what the last full pass found."""

    def __init__(self, window: Run, settings: Settings, folded: "_Folded", past: "_Past") -> None:
        super().__init__(window, settings, past.telemetry)
        self._folded, self._past = folded, past

    @cached_property
    def over_steps(self) -> dict[str, Any]:
        metric, state = self._folded.metric, self._folded.state
        with np.errstate(all="ignore"):
            return metric.get(metric.process(metric.fold(state, self._folded.rest_of(self.run))))

    @cached_property
    def shape(self) -> dict[str, Any]:
        return self._past.shape

    @cached_property
    def restarts(self) -> Restarts:
        return self._past.restarts

    @cached_property
    def device_growth(self) -> tuple[Trend, Rows] | None:
        return (self._past.device_trend, Rows(0, {})) if self._past.device_trend else None

    @cached_property
    def peaks(self) -> Peaks:
        return self._past.peaks.joined(super().peaks)

    @cached_property
    def validation(self) -> dict[str, Any]:
        return evaluations.joined(self.run, self._past.validation, super().validation)


class _Past:
    """The measures of the whole run that a window cannot give. It holds no rows, so that their memory is freed."""

    def __init__(self, whole: Measures) -> None:
        self.telemetry, self.shape, self.restarts = whole.telemetry, whole.shape, whole.restarts
        self.peaks, self.validation = whole.peaks, whole.validation
        self.device_trend = whole.device_growth[0] if whole.device_growth else None


class _Folded:
    """The state of the built-in metrics, with every step below `first_unsettled` folded in."""

    def __init__(self, whole: Measures) -> None:
        from runlog.metrics.over_steps.built_in import BuiltIn

        run, settings = whole.run, whole.settings
        # The last step may still gain keys, and a later one has not yet come from every rank.
        recent = run.rank_steps.take(slice(-_OVERLAP_STEPS * run.ranks, None))
        last_steps = [int(recent["step"][recent["rank"] == rank][-1]) for rank in np.unique(recent["rank"])]
        self.first_unsettled = min(last_steps, default=0)
        self.metric = BuiltIn(whole.restarts)
        self.state = self.metric.fold(self.metric.init(settings), run.surviving.take(slice(self._settled_rows(run))))

    def _settled_rows(self, run: Run) -> int:
        return int(np.searchsorted(run.surviving["step"], np.uint64(self.first_unsettled)))

    def rest_of(self, run: Run) -> Rows:
        """Return the steps that the state does not hold yet."""
        return run.surviving.take(slice(self._settled_rows(run), None))


def _key_count(parts: list[Log]) -> int:
    return sum(len(part.table.numbers) + len(part.table.texts) for part in parts)


def _statuses(parts: list[Log]) -> list[object]:
    return [(part.status, part.ending) for part in parts if part.status or part.ending]


def _resumes_and_repeats(run: Run) -> tuple[int, int]:
    return len(run.attempt_starts), run.all_steps.size - run.surviving.size


class _Windows:
    """Builds runs of the latest rows, reading their keys as the last full pass did."""

    def __init__(self, whole: Run, parts: list[Log], folded: _Folded, assemble: Assemble) -> None:
        self.folded, self._assemble, self._reading, self._choices = folded, assemble, whole.reading, whole.choices
        self._is_derived = {name: whole.is_derived(name) for name in whole.origins}
        self.attempts = len(whole.attempt_starts)
        self._tables, self._key_count = [part.table for part in parts], _key_count(parts)
        self._sizes = [table.size for table in self._tables]
        self._first_rows = [
            max(0, size - _OVERLAP_STEPS * math.ceil(size / whole.all_steps.size)) for size in self._sizes
        ]
        self._first_flaws = [max(0, len(part.flaws) - 1) for part in parts]
        self._resumes_and_repeats: tuple[int, int] | None = None  # that the window had at the full pass

    def _build(self, parts: list[Log], as_at_full_pass: bool = False) -> Run:
        tails = []
        for part, size, first_row, first_flaw in zip(parts, self._sizes, self._first_rows, self._first_flaws):
            table = part.table.tail(first_row)
            if as_at_full_pass:
                table = table.take(np.arange(size - first_row))
            tails.append(replace(part, table=table, flaws=part.flaws[first_flaw:], samples=[]))
        return build(self._assemble(tails), self._reading, choices=self._choices)

    def can_hold(self, parts: list[Log]) -> bool:
        """Say whether the parts have only gained rows since the full pass, and few enough."""
        if len(parts) != len(self._tables) or _key_count(parts) != self._key_count:
            return False
        known_rows = sum(self._sizes)
        overlap_rows = known_rows - sum(self._first_rows)
        new_rows = sum(part.table.size for part in parts) - known_rows
        has_only_grown = all(part.table is known for part, known in zip(parts, self._tables))
        return has_only_grown and new_rows <= max(_WINDOW_ROWS, known_rows // 100, overlap_rows // 2)

    def latest(self, parts: list[Log]) -> Run | None:
        """Build the window, or return None if it cannot stand for the whole run, as after a resume."""
        if self._resumes_and_repeats is None:
            self._resumes_and_repeats = _resumes_and_repeats(self._build(parts, as_at_full_pass=True))
        window = self._build(parts)
        if trainings.is_relabelled(window.log.table):
            return None
        is_read_alike = all(window.is_derived(name) == self._is_derived.get(name) for name in window.origins)
        if not is_read_alike or _resumes_and_repeats(window) != self._resumes_and_repeats:
            return None
        has_overlap = window.surviving.size > 0 and window.surviving["step"][0] < self.folded.first_unsettled
        return window if has_overlap and not self.folded.rest_of(window)[WARMUP].any() else None


class LiveRun:
    """After `refresh`, `measures` are the whole run's, and `measures.run` is the whole run or its latest window."""

    def __init__(
        self,
        reading: ReadOptions,
        settings: Settings,
        assemble: Assemble,
        watched: Callable[[], TelemetryTotals],
        share: float,
    ) -> None:
        self._reading, self._settings, self._assemble, self._watched = reading, settings, assemble, watched
        self._needed_pass = Throttle(share, forgives_once=True)
        self._periodic_pass = Throttle(_WHOLE_RUN_SHARE, _WHOLE_RUN_EVERY_S)
        self.measures: Measures | None = None
        self.attempts_before = 0  # that ended before `measures.run` begins
        # What the last full pass left:
        self._statuses: list[object] | None = None
        self._windows: _Windows | None = None
        self._past: _Past | None = None
        self._curves: dict[str, Curve] | None = None

    @property
    def is_whole(self) -> bool:
        return self._past is None

    def _full_pass(self, parts: list[Log]) -> None:
        self.measures = self._windows = self._past = self._curves = None  # so that two runs are never in memory
        run = build(self._assemble(parts), self._reading, is_growing=True)
        self._statuses, self.attempts_before = _statuses(parts), 0
        self.measures = Measures(run, self._settings, None if run.samples else self._watched())
        is_long = run.surviving.size > 0 and sum(part.table.size for part in parts) > _WINDOW_ROWS
        is_narrowed = self._reading.attempt is not None or self._reading.steps is not None
        is_plain = not (is_narrowed or run.trainings)  # a window must not reach into another training
        if is_long and is_plain and not run.is_derived("step") and run.derived.averaged_rows == 1:
            self._windows = _Windows(run, parts, _Folded(self.measures), self._assemble)

    def free_rows(self) -> None:
        """Free the memory of a long run's rows, once the rules have seen them."""
        if self._windows and self.is_whole and self.measures:
            self._curves = self.curves()
            self._past, self.measures = _Past(self.measures), None

    def _refresh_window(self, parts: list[Log]) -> bool:
        self.free_rows()
        if not (self._windows and self._past and self._windows.can_hold(parts)):
            return False
        self.measures = None  # with many ranks, a window is large too
        if (window := self._windows.latest(parts)) is None:
            self._windows = None
            return False
        self.attempts_before = self._windows.attempts - len(window.attempt_starts)
        self.measures = _WindowMeasures(window, self._settings, self._windows.folded, self._past)
        return True

    def refresh(self, parts: list[Log], is_forced: bool = False) -> bool:
        """Bring `measures` up to date, or return False if that was put off. A new status is never put off."""
        is_forced |= _statuses(parts) != self._statuses
        with np.errstate(all="ignore"):
            if not is_forced and not self._periodic_pass.is_due() and self._refresh_window(parts):
                return True
            if is_forced or self._needed_pass.is_due():
                with self._needed_pass.turn(), self._periodic_pass.turn():
                    self._full_pass(parts)
                return True
        return False

    def curves(self) -> dict[str, Curve]:
        """Return the whole run's curves: those of the last full pass, with the window's later points."""
        if self.measures is None:
            return self._curves or {}
        if self._curves is None:
            self._curves = curves.standard(self.measures.run)
        if self.is_whole:
            return self._curves
        joined, recent = {}, curves.standard(self.measures.run)
        for name, past in self._curves.items():
            window = recent.get(name, past)
            first_new = bisect.bisect_right(window.xs, past.xs[-1])
            joined[name] = replace(past, xs=past.xs + window.xs[first_new:], ys=past.ys + window.ys[first_new:])
        return joined
