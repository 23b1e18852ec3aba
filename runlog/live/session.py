"""One watch: rounds of sampling the GPUs and reading the logs, as events."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from runlog.discovery.sources import Source
from runlog.gpu.driver import Driver, NoGpu
from runlog.live import closing, holders
from runlog.live.events import Ended, Event, Found, RunEvent, RunRow, RunsSeen, Sampled, Started
from runlog.live.follower import stamps_of, written_s
from runlog.live.gpus import Gpus
from runlog.live.plan import Clock, WatchPlan
from runlog.live.roster import Roster
from runlog.live.throttle import Allowance, Throttle
from runlog.live.watched_run import Terms, WatchedRun
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions, Settings
from runlog.model.telemetry import GpuSample
from runlog.readers import formats
from runlog.recording.run_folder import holds_launches
from runlog.rules.contract import Contract

_LATE_S = 2
_SHARE_OF_ALL_RUNS, _SHARE_OF_OLD_RUNS, _HOLDERS_SHARE = 0.08, 0.03, 0.005  # of a core
_HOLDERS_EVERY_S = 5
_LARGEST_OLD_BYTES = 50 * 2**20  # reading more, only to list a run, would hold up the alarms


def _is_run_folder(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK) and holds_launches(path, os.listdir(path))


class Watch:
    """Samples the GPUs and reads the logs in rounds, and yields what happens as events.

    `say` takes what is worth telling a person and is no event. `other_tails` gives the output of unwatched nodes.
    """

    def __init__(
        self,
        plan: WatchPlan,
        reading: ReadOptions,
        contract: Contract,
        settings: Settings,
        clock: Clock,
        say: Callable[[str], None],
        other_tails: Callable[[], Mapping[str, bytes]] = dict,
    ) -> None:
        self.plan, self.clock, self._say = plan, clock, say
        self._terms = terms = Terms(plan, reading, contract, settings, clock, say, other_tails, clock.monotonic_s())
        if reading.format:
            formats.named(reading.format)
        self._roster = Roster(() if plan.launch else plan.paths, reading, lambda source: WatchedRun(source, terms))
        self.driver = self._start_driver()
        self.gpus = Gpus()  # this machine's
        self.runs: list[WatchedRun] = []
        self.has_failed = False
        self._turns: dict[WatchedRun, float] = {}  # when each run last had one
        self._reading_time, self._listing_time = Allowance(_SHARE_OF_ALL_RUNS), Allowance(_SHARE_OF_OLD_RUNS)
        self._holders = Throttle(_HOLDERS_SHARE, _HOLDERS_EVERY_S)
        self._told_rows: list[RunRow] = []
        self._said: set[str] = set()
        if plan.launch:
            (path,) = plan.paths
            self.runs = [WatchedRun(Source(path, kind="run", label=os.path.basename(os.path.abspath(path))), terms)]
            self.runs[0].follow()

    @property
    def followed(self) -> list[WatchedRun]:
        return [run for run in self.runs if run.is_followed]

    @property
    def has_several(self) -> bool:
        return len(self.runs) > 1

    @property
    def unchecked(self) -> list[str]:
        """Say of each path without a log, and of each live run that cannot be read, that it was not checked."""
        missing = [
            f"{path}: no log appeared there, so nothing was checked. Check the path." for path in self._roster.missing
        ]
        return missing + [f"{run.name} was not checked: {run.error}" for run in self.followed if run.error]

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)

    def _start_driver(self) -> Driver | None:
        if self.plan.paths and all(map(_is_run_folder, self.plan.paths)):
            return None  # a job's GPUs are in its folder, and may be another machine's
        try:
            return Driver(self.plan.gpu)
        except NoGpu as cause:
            if not self.plan.paths:
                raise RunlogError(f"There is no GPU to watch: {cause}. Give a log to follow it without one.") from None
            self._say(f"No GPU: {cause}. Following the log alone.")
            return None

    def _look(self, is_forced: bool = False) -> None:
        if self.plan.launch:
            return
        self._roster.look(is_forced)
        self.runs = self._roster.shown()
        for path in self._roster.missing:
            if not os.path.exists(path):
                self._say_once(f"Waiting for {path}, which does not exist yet.")
        for run in (followed := self.followed):
            has_the_machine = self.driver and len(followed) == 1 and run.source.kind != "run"
            run.gpus = self.gpus if has_the_machine else run.own_gpus

    def _attribute(self, samples: list[GpuSample]) -> None:
        """Give each run the GPUs on which a process is writing its log."""
        runs = [run for run in self.followed if run.source.kind != "run"]
        if self._holders.is_due():
            with self._holders.turn():
                written = holders.files_by_gpu(samples)
                for run in runs:
                    run.gpu_indices = [index for index, paths in written.items() if paths and run.writes_one_of(paths)]
        for run in runs:
            if own := [each for each in samples if each.index in run.gpu_indices]:
                list(run.own_gpus.take(own))  # for the run's summary; the alarms come from the machine's samples
            else:
                run.own_gpus.history.clear()

    def _owner(self, index: int | None) -> str | None:
        owners = [run.name for run in self.followed if run.gpus is self.gpus or index in run.gpu_indices]
        return owners[0] if len(owners) == 1 else None

    def _sample(self, driver: Driver) -> Iterator[Event]:
        now_s = self.clock.unix_s()
        samples = driver.sample(now_s)
        begun = list(self.gpus.take(samples))
        if self.has_several:
            self._attribute(samples)
        yield from (Sampled(now_s, sample) for sample in samples)
        for name, defect in begun:
            yield from self._terms.found([(name, defect)], self._owner(defect.gpu))

    def _events_of(self, run: WatchedRun, events: Iterator[RunEvent]) -> list[tuple[WatchedRun, RunEvent]]:
        """Collect a run's events. Among several, one that cannot be read must not end the watch of the others."""
        taken: list[tuple[WatchedRun, RunEvent]] = []
        try:
            taken.extend((run, event) for event in events)
        except RunlogError as error:
            if not self.has_several:
                raise
            run.error = str(error)
            self._say_once(run.error)
        return taken

    def _named(self, events: list[tuple[WatchedRun, RunEvent]]) -> list[RunEvent]:
        """Give each event its run's name. That comes last, since reading a log may show what the run is called."""
        if not self.plan.launch:
            self.runs = self._roster.shown()
        return [replace(event, run=run.name) for run, event in events]

    def _read_runs(self) -> list[tuple[WatchedRun, RunEvent]]:
        """Give the followed runs their turns, the longest waiting first, for as long as the allowance lasts."""
        runs, events = self.runs if self.plan.launch else self._roster.runs, []
        waiting = sorted((run for run in runs if run.is_followed), key=lambda run: self._turns.get(run, -math.inf))
        for run in waiting:
            if run not in self._turns:  # so that the first round shows every run
                events += self._events_of(run, run.round())
            elif run is waiting[0] or self._reading_time.is_left():
                with self._reading_time.spending():
                    events += self._events_of(run, run.round())
            else:
                break
            self._turns[run] = time.monotonic()
        return events

    def _read_old_runs(self) -> None:
        """Read a few of the runs that are only listed, each of them once."""
        for run in self.runs:
            if not (run.is_followed or run.is_read) and self._listing_time.is_left():
                with self._listing_time.spending():
                    if sum(size for _, size in stamps_of(run.source)) <= _LARGEST_OLD_BYTES:
                        run.whole_run()

    def _rows(self) -> Iterator[Event]:
        if not (self.has_several or self._told_rows):
            return
        rows = [run.row() for run in self.runs]
        if (unclocked := [replace(row, silent_s=None) for row in rows]) != self._told_rows:
            self._told_rows = unclocked
            yield RunsSeen(self.clock.unix_s(), rows)

    def _round(self) -> Iterator[Event]:
        self._look()
        followed = self.followed
        if self.driver and not (followed and all(run.source.kind == "run" for run in followed)):
            yield from self._sample(self.driver)
        events = self._read_runs()
        self._read_old_runs()
        if self._roster.part():
            self._look(is_forced=True)
            events += self._read_runs()
            self._read_old_runs()
        yield from self._named(events)
        yield from self._rows()

    def _end(self, was_stopped: bool) -> Iterator[Event]:
        """Yield a summary of each followed run. They come after all else, and the newest run's is the last."""
        self._look(is_forced=True)
        runs = sorted(self.followed, key=lambda run: written_s(run.source))
        announces = self.has_several or not self.has_failed
        events = self._named([pair for run in runs for pair in self._events_of(run, run.end(was_stopped, announces))])
        summaries = [event for event in events if isinstance(event, Ended)]
        yield from (event for event in events if not isinstance(event, Ended))
        yield from self._rows()
        if not summaries:
            terms = self._terms
            run_without_steps = closing.empty_run(", ".join(self.plan.paths), terms.reading)
            summary = closing.summary(
                run_without_steps, terms.contract, terms.settings, self.gpus, closing.PastFindings()
            )
            summaries.append(Ended(self.clock.unix_s(), summary))
        yield from summaries

    def _describe_gpus(self) -> list[dict[str, Any]]:
        if (driver := self.driver) is None:
            return []
        gpus = [(device.identity, driver.is_visible(device)) for device in driver.devices]
        return [{"index": gpu.index, "uuid": gpu.uuid, "name": gpu.name, "visible": visible} for gpu, visible in gpus]

    def _has_nothing_to_wait_for(self) -> bool:
        """Say whether every path was a pipe, and has been closed."""
        has_ended = [bool(run.follower and run.follower.has_ended) for run in self.runs]
        return len(has_ended) == len(self.plan.paths) and bool(has_ended) and all(has_ended)

    def _rounds(self) -> Iterator[Event]:
        plan, clock = self.plan, self.clock
        due_s, rounds, was_stopped = clock.monotonic_s(), 0, False
        end_s = due_s + (plan.duration_s or math.inf)
        while not was_stopped:
            yield from self._round()
            rounds, now_s = rounds + 1, clock.monotonic_s()
            if self.has_failed or rounds == plan.count or self._has_nothing_to_wait_for():
                break
            due_s = max(due_s + plan.interval_s, now_s)  # a late round is not made up for
            was_stopped = clock.wait(max(0, min(due_s, end_s) - now_s))
            if due_s > end_s:
                break
            if (late_s := clock.monotonic_s() - due_s) > _LATE_S:  # suspended, and probably the job with it
                for run in self.followed:
                    run.pace.excuse(late_s)
        yield from self._end(was_stopped)

    def events(self) -> Iterator[Event]:
        yield Started(self.clock.unix_s(), self.driver.version if self.driver else None, self._describe_gpus())
        try:
            for event in self._rounds():
                if isinstance(event, Found):
                    self.has_failed |= self.plan.fails_on(event.finding)
                elif isinstance(event, Ended):
                    self.has_failed |= any(map(self.plan.fails_on, event.summary.findings))
                yield event
        finally:
            if self.driver:
                self.driver.close()
            for run in (*self.runs, *self._roster.runs):
                if run.follower:
                    run.follower.close()
