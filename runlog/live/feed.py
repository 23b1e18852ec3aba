"""What a screen sees of a watch. The watch has a thread of its own, so that no key press waits for a log.

That thread replaces `Feed.snapshot` between rounds, and never changes one. The screen only says what it wants.
"""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from runlog.analysis import curves, plotting
from runlog.analysis.charts import Series
from runlog.analysis.reports import Curve
from runlog.live.activity import lines_of_tail
from runlog.live.events import Event, Found, RunRow, Stepped
from runlog.live.gpus import Gpus
from runlog.live.nodes import Node
from runlog.live.session import Watch
from runlog.live.throttle import Throttle
from runlog.live.watched_run import WatchedRun
from runlog.model.finding import Finding
from runlog.model.telemetry import GpuSample
from runlog.timeline.run import Run

History = dict[tuple[str | None, int], Sequence[GpuSample]]  # by node and index
Metrics = dict[str, tuple[str, Series]]  # by key: the name of the x axis, and every point

_KEPT_FINDINGS = 100
_SNAPSHOT_EVERY_S = 1.0
_CURVES_EVERY_S = 5  # drawing them costs more than all else on the screen
_METRICS_SHARE = 0.1  # of a core
_MOST_TAILS = 2  # a job's two streams, and not each of its ranks


@dataclass(frozen=True)
class RunView:
    run: WatchedRun  # only to tell the feed which one is meant
    row: RunRow
    progress: Stepped | None
    findings: Sequence[Finding]
    is_followed: bool
    is_read: bool
    gpu_indices: Sequence[int]
    gpu_count: int  # that its run folder has samples of


@dataclass(frozen=True)
class Detail:
    """What is gathered only for the run that is open."""

    run: WatchedRun
    gpus: History
    nodes: Sequence[Node]
    since_step_s: float | None
    curves: dict[str, Curve]
    tails: dict[str, list[str]]  # by path
    error: str | None


@dataclass(frozen=True)
class Snapshot:
    time: float
    paths: Sequence[str]
    has_looked: bool = False
    runs: Sequence[RunView] = ()
    gpus: History = field(default_factory=dict)  # this machine's
    found: Sequence[Found] = ()  # the latest of all runs and GPUs
    notice: str = ""
    detail: Detail | None = None
    metrics: dict[WatchedRun, Metrics] = field(default_factory=dict)

    def view_of(self, run: WatchedRun | None) -> RunView | None:
        return next((view for view in self.runs if view.run is run), None)


def _history(gpus: Gpus) -> History:
    return {key: tuple(samples) for key, samples in gpus.history.items()}


def _metrics_of(run: Run) -> Metrics:
    """Take every key's points, in order of x. The losses, the score and step time come first."""
    metrics: Metrics = {}
    shared_x = np.empty(0)
    for key in dict.fromkeys([*plotting.default_keys(run), *plotting.keys_of(run)]):
        for axis in (run.step_unit, "epoch", "time"):
            if (series := plotting.series_of(run, key, axis)) is None:
                continue
            if np.array_equal(series.x, shared_x):  # most keys have the same steps, which halves the memory
                series = replace(series, x=shared_x)
            elif (np.diff(series.x) < 0).any():
                series = series.take(np.argsort(series.x, kind="stable"))
            metrics[key], shared_x = (axis, series), series.x
            break
    return metrics


class Feed:
    def __init__(self, paths: Sequence[str]) -> None:
        self.snapshot = Snapshot(time.time(), paths)
        self.on_snapshot: Callable[[], object] = lambda: None  # called in the watch's thread
        self.said: list[str] = []
        self._opened: WatchedRun | None = None
        self._charted: Sequence[WatchedRun] = ()
        self._wanted = threading.Event()
        self._is_stopped = False
        self._found: deque[Found] = deque(maxlen=_KEPT_FINDINGS)
        self._findings: dict[WatchedRun, deque[Finding]] = defaultdict(lambda: deque(maxlen=_KEPT_FINDINGS))
        # The state of the log from which each of these was last made:
        self._tails_of = 0
        self._curves_of: Stepped | None = None
        self._metrics_of: dict[WatchedRun, int] = {}
        self._curves_s = -math.inf
        self._charting = Throttle(_METRICS_SHARE)

    def want(self, opened: WatchedRun | None = None, charted: Sequence[WatchedRun] = ()) -> None:
        """Ask for one run's detail, and for all the metrics of some."""
        if (opened, charted) != (self._opened, self._charted):
            self._opened, self._charted = opened, charted
            self._wanted.set()

    def stop(self) -> None:
        self._is_stopped = True
        self._wanted.set()

    def take(self, watch: Watch, event: Event) -> None:
        if isinstance(event, Found):
            self._found.append(event)
            for run in watch.runs:
                if run.name == event.run:
                    self._findings[run].append(event.finding)

    def wait(self, watch: Watch, seconds: float) -> bool:
        """Serve the screen until the next round is due, and say whether the watch should stop."""
        until_s = time.monotonic() + seconds
        while not self._is_stopped:
            self._wanted.clear()
            self.publish(watch)
            remaining_s = until_s - time.monotonic()
            if remaining_s <= 0 or self._is_stopped:
                break
            if not self._wanted.wait(min(remaining_s, _SNAPSHOT_EVERY_S)) and remaining_s <= _SNAPSHOT_EVERY_S:
                break
        return self._is_stopped

    def _view(self, run: WatchedRun) -> RunView:
        findings = self._findings[run] if run.is_followed else run.resting_findings
        gpu_count = len(run.own_gpus.history)
        return RunView(
            run, run.row(), run.progress, tuple(findings), run.is_followed, run.is_read, run.gpu_indices, gpu_count
        )

    def _detail(self, run: WatchedRun, now_s: float) -> Detail:
        before = self.snapshot.detail if self.snapshot.detail and self.snapshot.detail.run is run else None
        drawn, tails = (before.curves, before.tails) if before else ({}, {})
        if not before and not run.is_followed:
            whole = run.whole_run()
            drawn = curves.standard(whole) if whole else {}
        is_due = not drawn or now_s >= self._curves_s + _CURVES_EVERY_S
        if run.live and (not before or (is_due and self._curves_of is not run.progress)):
            drawn, self._curves_of, self._curves_s = run.live.curves(), run.progress, now_s
        if not before or self._tails_of != run.changes:
            texts = [(path, tail) for path, tail in run.tails().items() if tail and b"\0" not in tail]
            tails, self._tails_of = {path: lines_of_tail(tail) for path, tail in texts[:_MOST_TAILS]}, run.changes
        since_step_s = run.pace.silence_s(now_s) if run.is_followed else None
        return Detail(run, _history(run.gpus), run.nodes, since_step_s, drawn, tails, run.error)

    def _metrics(self, runs: Sequence[WatchedRun]) -> dict[WatchedRun, Metrics]:
        known = self.snapshot.metrics
        metrics = {run: known[run] for run in runs if run in known}
        is_due = self._charting.is_due()
        if stale := [run for run in runs if run not in known or (is_due and self._metrics_of[run] != run.changes)]:
            with self._charting.turn():
                for run in stale:
                    whole = run.whole_run()
                    metrics[run], self._metrics_of[run] = _metrics_of(whole) if whole else {}, run.changes
        return metrics

    def publish(self, watch: Watch) -> None:
        opened = self._opened or (watch.runs[0] if len(watch.runs) == 1 else None)
        detail = self._detail(opened, watch.clock.monotonic_s()) if opened else None
        metrics = self._metrics(self._charted)
        self.snapshot = Snapshot(
            watch.clock.unix_s(),
            watch.plan.paths,
            has_looked=True,
            runs=[self._view(run) for run in watch.runs],
            gpus=_history(watch.gpus),
            found=tuple(self._found),
            notice=self.said[-1] if self.said else "",
            detail=detail,
            metrics=metrics,
        )
        if not self._is_stopped:
            self.on_snapshot()
