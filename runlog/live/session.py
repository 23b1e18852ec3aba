"""One watch: rounds of sampling the GPUs and reading the log, as events."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from runlog.gpu.driver import Driver, NoGpu
from runlog.live import closing
from runlog.live.alarms import Announcer, defects_of
from runlog.live.events import Ended, Event, Found, NodesSeen, Sampled, Started, Stepped
from runlog.live.follower import Follower
from runlog.live.gpus import Gpus
from runlog.live.incremental import LiveRun
from runlog.live.nodes import Node, laggards, nodes_of
from runlog.live.pace import StepPace
from runlog.live.plan import WatchPlan
from runlog.live.throttle import Throttle
from runlog.metrics.measures import Measures
from runlog.model import strict_json
from runlog.model.errors import RunlogError
from runlog.model.finding import Finding
from runlog.model.settings import ReadOptions, Settings
from runlog.model.step import VALUE_FIELDS
from runlog.readers import formats
from runlog.readers.run_folder.folder import RunFolder
from runlog.readers.run_folder.launch import Launch
from runlog.recording.run_folder import holds_launches
from runlog.records.markers import is_number
from runlog.rules.contract import Contract
from runlog.rules.defect import Defect
from runlog.rules.definition import Context
from runlog.rules.engine import finding_of
from runlog.rules.lasting import is_lasting
from runlog.rules.registry import RULES

# Shares of a core. Beside a job, `runlog run` must take next to nothing, unless a short interval asks for more.
_POLLING_SHARE, _ANALYSIS_SHARE, _SHARE_BESIDE_A_JOB = 0.03, 0.08, 0.008
_LATE_S = 2


@dataclass(frozen=True)
class Clock:
    wait: Callable[[float], bool]  # sleeps for so many seconds, and returns true to stop the watch
    monotonic_s: Callable[[], float] = time.monotonic
    unix_s: Callable[[], float] = time.time


class Watch:
    """Samples the GPUs and reads the log in rounds, and yields what happens as events.

    `say` takes what is worth telling a person and is no event. `other_tails` gives the output of unwatched nodes.
    After each round, `lasting` holds the faults in the log that the round showed to be still going on, and
    `is_up_to_date` says whether the round saw all that the job had written.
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
        self._other_tails = other_tails
        self.lasting: list[Finding] = []
        self.is_up_to_date = False
        self.plan, self.clock, self._say = plan, clock, say
        self._reading, self._contract, self._settings = replace(reading, is_map_optional=True), contract, settings
        if reading.format:
            formats.named(reading.format)
        self.driver = self._start_driver()
        self._follower = Follower(plan.path, reading, say, plan.launch) if plan.path else None
        self._share = _SHARE_BESIDE_A_JOB / min(1, max(0.1, plan.interval_s)) if plan.launch else _ANALYSIS_SHARE
        self._polling = Throttle(_POLLING_SHARE, forgives_once=True)
        self._analysis = Throttle(self._share, is_strict=bool(plan.launch), forgives_once=True)
        self.gpus, self.pace = Gpus(), StepPace(plan.stall_after_s, clock.monotonic_s())
        self.nodes: list[Node] = []
        self._attempt: str | None = None  # the path of the latest attempt's first launch
        self._past_findings = closing.PastFindings()
        self._announcers: dict[str, Announcer] = {}
        self._is_stale = self.has_failed = self.has_found_nothing = False
        self._metrics_line = ""
        self._begin_log()

    def _start_driver(self) -> Driver | None:
        path = self.plan.path
        if path and os.path.isdir(path) and os.access(path, os.R_OK) and holds_launches(path, os.listdir(path)):
            return None  # the job's GPUs are in its folder, and may be another machine's
        try:
            return Driver(self.plan.gpu)
        except NoGpu as cause:
            if path is None:
                raise RunlogError(f"There is no GPU to watch: {cause}. Give a log to follow it without one.") from None
            self._say(f"No GPU: {cause}. Following the log alone.")
            return None

    def _begin_log(self, announcer: Announcer | None = None) -> None:
        self._announcer, follower = announcer or Announcer(self._contract), self._follower
        self.live: LiveRun | None = None
        if follower:
            self.live = LiveRun(self._reading, self._settings, follower.assembled, self.gpus.totals, self._share)

    def _found(self, finding: Finding) -> Iterator[Event]:
        if finding.severity != "off":
            self.has_failed |= self.plan.fails_on(finding)
            yield Found(self.clock.unix_s(), finding)

    def _found_all(self, defects: list[tuple[str, Defect]]) -> Iterator[Event]:
        for name, defect in defects:
            yield from self._found(finding_of(RULES[name], defect, self._contract))

    def _sample(self, driver: Driver) -> Iterator[Event]:
        now_s = self.clock.unix_s()
        samples = driver.sample(now_s)
        begun = list(self.gpus.take(samples))
        yield from (Sampled(now_s, sample) for sample in samples)
        yield from self._found_all(begun)

    def _take_samples(self, folder: RunFolder) -> Iterator[Event]:
        """Judge every new round of samples in a run folder, and show each node's latest."""
        *earlier, launches = folder.attempts() or [[]]
        if launches and self._attempt not in [each.path for each in launches]:
            self._attempt = launches[0].path
            self.gpus.forget()
        for launch in (each for attempt in earlier for each in attempt):
            self.gpus.totals.add(gpu for each in launch.samples.take_fresh() for gpu in each.gpus)
        for launch in launches:
            rounds = launch.samples.take_fresh()
            begun = [pair for each in rounds for pair in self.gpus.take(each.gpus, launch.node, len(launches) > 1)]
            yield from (Sampled(each.time_s, gpu, launch.node) for each in rounds[-1:] for gpu in each.gpus)
            yield from self._found_all(begun)

    def _refresh(self, follower: Follower, live: LiveRun, is_forced: bool) -> list[Event]:
        if not (parts := follower.parts()):
            self._is_stale = False
        if not parts or not live.refresh(parts, is_forced) or live.measures is None:
            return []
        self._is_stale, run, now_s = False, live.measures.run, self.clock.unix_s()
        modified_s = follower.modified_s() if self.pace.step is None else None
        is_done = follower.folder is not None and not follower.folder.expects_steps()
        self.pace.observe(run, self.clock.monotonic_s(), max(0, now_s - modified_s) if modified_s else 0, is_done)
        events: list[Event] = []
        if not self.plan.launch:
            events += self._progress(live.measures, follower.latest_launches())
        kinds = ("episodes", "once") if live.is_whole else ("episodes",)
        context = Context(live.measures, self._contract, is_live=True)
        defects = defects_of(context, kinds)
        self.lasting = [
            finding_of(rule, defect, self._contract, len(defect.places) - 1 if rule.live == "episodes" else None)
            for rule, defect in defects
            if is_lasting(rule, defect, context)
        ]
        news = self._announcer.news(context, defects, live.attempts_before)
        self._past_findings.remember(news)
        return events + [event for finding in news for event in self._found(finding)]

    def _progress(self, measures: Measures, launches: list[Launch]) -> Iterator[Event]:
        metrics, last = measures.figures(), measures.run.surviving.take(slice(-1, None))
        if (line := strict_json.dumps(metrics)) != self._metrics_line:
            self._metrics_line = line
            given = (name for name in VALUE_FIELDS if name in last and is_number(last[name]).any())
            yield Stepped(self.clock.unix_s(), metrics, {name: float(last[name][0]) for name in given})
        if launches and (nodes := nodes_of(measures.run, launches)) != self.nodes:
            self.nodes = nodes
            yield NodesSeen(self.clock.unix_s(), nodes)

    def _refresh_if_due(self, follower: Follower, is_forced: bool = False) -> list[Event]:
        if not (self._is_stale and self.live and (is_forced or self._analysis.is_due())):
            return []
        with self._analysis.turn():
            events = self._refresh(follower, self.live, is_forced)
            self.live.free_rows()
        return events

    def _begin_again(self, follower: Follower) -> None:
        if follower.successor and follower.source:
            self._say(f"Following {follower.successor.path}, which began after {follower.source.path} fell silent.")
            self._announcers[follower.source.path] = self._announcer
            self._begin_log(self._announcers.get(follower.successor.path))
            self._past_findings = closing.PastFindings()
            self.pace = StepPace(self.plan.stall_after_s, self.clock.monotonic_s())
        else:
            self._say(f"{follower.replaced[0]} was truncated or replaced, so it is read from its start.")
            is_one_of_many = len(follower.parts()) > len(follower.replaced)
            self._begin_log(self._announcer if is_one_of_many else None)
            self._past_findings.set_aside(self.pace.step)
        follower.begin_again()

    def _poll(self, follower: Follower, is_last: bool = False) -> Iterator[Event]:
        may_move_on = self.pace.is_quiet(self.clock.monotonic_s())
        with self._polling.turn():
            self._is_stale |= follower.poll(may_move_on, is_last)
        if follower.successor or follower.replaced:
            yield from self._refresh_if_due(follower, is_forced=True)  # its last lines may hold the cause
            self._begin_again(follower)
            self._is_stale = follower.poll(is_last=is_last) or bool(follower.parts())
        if follower.folder:
            yield from self._take_samples(follower.folder)

    def _round(self) -> Iterator[Event]:
        follower = self._follower
        self.lasting, self.gpus.lasting, self.is_up_to_date = [], {}, False
        if self.driver and not (follower and follower.folder):
            yield from self._sample(self.driver)
        if follower is None or not self._polling.is_due():
            return
        yield from self._poll(follower)
        yield from self._refresh_if_due(follower)
        self.pace.look_for_work(self.clock.monotonic_s(), lambda: follower.tails() | dict(self._other_tails()))
        self.is_up_to_date = not self._is_stale
        if not self.is_up_to_date:
            return
        if stall := self.pace.stall(self.clock.monotonic_s(), self.gpus.latest(), laggards(self.nodes)):
            self._past_findings.stalls.append(stall)
            yield from self._found_all([("stall", stall)])

    def _end(self, was_stopped: bool) -> Iterator[Event]:
        if follower := self._follower:
            yield from self._poll(follower, is_last=True)
            self.has_found_nothing = follower.source is None
        self.live = None  # its memory is needed for the last pass
        run = closing.last_run(follower, self.plan, self._reading, has_own_gpus=self.driver is not None)
        summary = closing.summary(run, self._contract, self._settings, self.gpus, self._past_findings)
        # What needs a finished run is no alarm when the watch was stopped early.
        is_over = not was_stopped or run.status in ("finished", "failed", "killed")
        kinds = ("episodes", "once", "end") if is_over else ("episodes", "once")
        left_to_summary = {"stall", "no-steps"}
        if not (follower and follower.has_ended):  # the last line may still be finished
            left_to_summary.add("torn-tail")
        if not self.has_failed:
            measures = Measures(replace(run, samples=[], samples_after=[]), self._settings)
            context = Context(measures, self._contract, is_live=not is_over)
            for finding in self._announcer.news(context, defects_of(context, kinds)):
                if finding.rule not in left_to_summary:
                    yield from self._found(finding)
        self.has_failed |= any(map(self.plan.fails_on, summary.findings))
        yield Ended(self.clock.unix_s(), summary)

    def _describe_gpus(self) -> list[dict[str, Any]]:
        if (driver := self.driver) is None:
            return []
        gpus = [(device.identity, driver.is_visible(device)) for device in driver.devices]
        return [{"index": gpu.index, "uuid": gpu.uuid, "name": gpu.name, "visible": visible} for gpu, visible in gpus]

    def events(self) -> Iterator[Event]:
        plan, clock = self.plan, self.clock
        yield Started(clock.unix_s(), self.driver.version if self.driver else None, self._describe_gpus())
        due_s, rounds, was_stopped = clock.monotonic_s(), 0, False
        end_s = due_s + (plan.duration_s or math.inf)
        try:
            while not was_stopped:
                yield from self._round()
                rounds, now_s = rounds + 1, clock.monotonic_s()
                if self.has_failed or rounds == plan.count or (self._follower and self._follower.has_ended):
                    break
                due_s = max(due_s + plan.interval_s, now_s)  # a late round is not made up for
                was_stopped = clock.wait(max(0, min(due_s, end_s) - now_s))
                if due_s > end_s:
                    break
                if (late_s := clock.monotonic_s() - due_s) > _LATE_S:  # suspended, and probably the job with it
                    self.pace.excuse(late_s)
            yield from self._end(was_stopped)
        finally:
            if self.driver:
                self.driver.close()
            if self._follower:
                self._follower.close()
