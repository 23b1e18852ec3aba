"""One run of a watch: its log, its pace, its GPUs, and the events that they give."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from runlog.analysis import loading
from runlog.discovery.sources import Source
from runlog.live import closing
from runlog.live.alarms import Announcer, defects_of
from runlog.live.events import Ended, Found, NodesSeen, RunEvent, RunRow, Sampled, Stepped
from runlog.live.follower import Follower, paths_of, written_s
from runlog.live.gpus import Gpus
from runlog.live.incremental import LiveRun
from runlog.live.nodes import Node, laggards, nodes_of
from runlog.live.pace import StepPace
from runlog.live.plan import Clock, WatchPlan
from runlog.live.throttle import Throttle
from runlog.metrics.measures import Measures
from runlog.model import strict_json
from runlog.model.errors import RunlogError
from runlog.model.finding import Finding
from runlog.model.settings import ReadOptions, Settings
from runlog.model.step import VALUE_FIELDS
from runlog.readers.run_folder.folder import RunFolder
from runlog.records.markers import is_number
from runlog.rules.contract import Contract
from runlog.rules.defect import Defect
from runlog.rules.definition import Context
from runlog.rules.engine import finding_of
from runlog.rules.lasting import is_lasting
from runlog.rules.registry import RULES
from runlog.timeline.build import build
from runlog.timeline.run import Run

# Shares of a core. Beside a job, `runlog run` must take next to nothing, unless a short interval asks for more.
_POLLING_SHARE, _ANALYSIS_SHARE, _SHARE_BESIDE_A_JOB = 0.03, 0.08, 0.008
_LONGEST_UNSEEN_S = 300  # that a job is taken to have run before its buffer first reached its log
_ENDED = ("finished", "failed", "killed")


@dataclass(frozen=True)
class Terms:
    """What all the runs of a watch share."""

    plan: WatchPlan
    reading: ReadOptions
    contract: Contract
    settings: Settings
    clock: Clock
    say: Callable[[str], None]  # takes what is worth telling a person and is no event
    other_tails: Callable[[], Mapping[str, bytes]]  # gives the output of unwatched nodes
    began_s: float  # on the monotonic clock

    def found(
        self, defects: list[tuple[str, Defect]], run: str | None = None, host: str | None = None
    ) -> list[RunEvent]:
        """Turn defects, each with its rule's name, into events."""
        findings = (finding_of(RULES[name], defect, self.contract) for name, defect in defects)
        return [Found(self.clock.unix_s(), finding, run, host) for finding in findings if finding.severity != "off"]


class WatchedRun:
    """Follows one run, or while it rests, only remembers where it stood.

    After each round, `lasting` holds the faults in the log that the round showed to be still going on, and
    `is_up_to_date` says whether the round saw all that the job had written.
    """

    def __init__(self, source: Source, terms: Terms) -> None:
        self.source, self.name, self._terms = source, source.label, terms
        self._reading, self._clock, plan = replace(terms.reading, is_map_optional=True), terms.clock, terms.plan
        self._share = _SHARE_BESIDE_A_JOB / min(1, max(0.1, plan.interval_s)) if plan.launch else _ANALYSIS_SHARE
        self._polling = Throttle(_POLLING_SHARE, forgives_once=True)
        self._analysis = Throttle(self._share, is_strict=bool(plan.launch), forgives_once=True)
        self.follower: Follower | None = None
        self.live: LiveRun | None = None
        self.pace = StepPace(plan.stall_after_s, self._clock.monotonic_s())
        self.gpus = self.own_gpus = Gpus()  # a run that is followed alone has the machine's as its `gpus`
        self.gpu_indices: list[int] = []  # of this machine's GPUs that were seen to be the run's
        self.nodes: list[Node] = []
        self.lasting: list[Finding] = []
        self.resting_findings: list[Finding] = []  # which are shown, and raise no alarm
        self.progress: Stepped | None = None
        self.own_name: str | None = None  # that the log gives
        self.run_id: str | None = None
        self.apart: set[str] = set()  # logs that were taken for this run's, until the roster parts them from it
        self.error: str | None = None  # why it cannot be read
        self.is_named = self.is_read = self.holds_nothing = self.is_up_to_date = self._is_stale = False
        self.changes = 0  # counts the times that the log was seen to change
        self._resting_tails: dict[str, bytes] = {}
        self._status: str | None = None
        self._host: str | None = None
        self._written_s: float | None = None
        self._attempt: str | None = None  # the path of the latest attempt's first launch
        self._past_findings = closing.PastFindings()
        self._metrics_line = ""

    @property
    def is_followed(self) -> bool:
        return self.follower is not None

    def update(self, source: Source) -> None:
        """Take note of the files that the run has now."""
        is_another_kind, self.source = source.kind != self.source.kind, source
        if self.follower and is_another_kind:
            self.rest()
            self.follow()
        elif self.follower:
            self.follower.source = source

    def follow(self) -> None:
        if self.follower is None:
            self.follower = self._new_follower()
            began_s = self._terms.began_s
            if not self.is_named:  # it may have begun at any time since the watch did
                began_s = max(began_s, self._clock.monotonic_s() - _LONGEST_UNSEEN_S)
            self.pace = StepPace(self._terms.plan.stall_after_s, began_s)
            self._written_s, self._metrics_line = None, ""
            self._begin_log(self.follower)

    def rest(self) -> None:
        """Stop following, and free the files and the rows."""
        if self.follower:
            self.follower.close()
        self.follower = self.live = None
        self.is_read = False

    def _new_follower(self) -> Follower:
        return Follower(self.source, self._terms.reading, self._terms.say, self._terms.plan.launch)

    def _begin_log(self, follower: Follower, announcer: Announcer | None = None) -> None:
        self._announcer = announcer or Announcer(self._terms.contract)
        self.live = LiveRun(
            self._reading, self._terms.settings, follower.assembled, lambda: self.gpus.totals, self._share
        )

    def _note_at_rest(self, run: Run, follower: Follower) -> None:
        self._written_s, self._resting_tails = follower.modified_s(), follower.tails()
        self._observe(run, follower)
        context = Context(Measures(run, self._terms.settings), self._terms.contract)
        self.progress = self._stepped(context.measures)
        found = Announcer(self._terms.contract).news(context, defects_of(context, ("episodes", "once", "end")))
        self.resting_findings = [each for each in found if each.severity != "off"]

    def tails(self) -> dict[str, bytes]:
        return self.follower.tails() if self.follower else self._resting_tails

    def whole_run(self) -> Run | None:
        """Build the run from all its rows. One that rests is read again, and its row is brought up to date."""
        follower = self.follower or self._new_follower()
        try:
            if not self.follower:
                follower.poll(is_last=True)
                self.is_read, self.holds_nothing = True, not follower.parts()
                self.apart = follower.apart
            if not follower.parts():
                return None
            log = loading.with_telemetry(follower.assembled(follower.parts()), self._reading)
            run = build(log, self._reading, self.name, is_growing=True)
            if not self.follower:
                self._note_at_rest(run, follower)
            return run
        except RunlogError as error:
            self.is_read, self.error = True, str(error)
            return None
        finally:
            if not self.follower:
                follower.close()

    def row(self) -> RunRow:
        status, pace = self._status, self.pace
        if self.error:
            status = "unreadable"
        elif status not in _ENDED and not self.is_followed:
            status = "old"
        elif pace.is_stalled:
            status = "stalled"
        elif status is None and pace.is_advancing(self._clock.monotonic_s()):
            status = "running"
        if self._written_s is None and not self.is_followed:
            self._written_s = written_s(self.source)
        silent_s = None if self._written_s is None else max(0.0, self._clock.unix_s() - self._written_s)
        eta_s = pace.remaining_s() if status == "running" else None
        return RunRow(self.name, status, pace.step, pace.total_steps, silent_s, eta_s)

    def writes_one_of(self, real_paths: set[str]) -> bool:
        own = [os.path.realpath(path) for path in paths_of(self.source)]
        folders = tuple(os.path.join(path, "") for path in own)
        return any(path in own or path.startswith(folders) for path in real_paths)

    def _announced(self, findings: list[Finding], run: Run) -> Iterator[RunEvent]:
        for finding in (each for each in findings if each.severity != "off"):
            death = run.ending if finding.rule == "run-status" else None
            host = (death.host if death else None) or self._host
            yield Found(self._clock.unix_s(), finding, host=host, cause=death.cause if death else None)

    def _take_samples(self, folder: RunFolder) -> Iterator[RunEvent]:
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
            yield from self._terms.found(begun, host=launch.host)

    def _observe(self, run: Run, follower: Follower) -> None:
        self._status, self.own_name, self.run_id = run.status, run.log.name, run.log.run_id
        self._host = run.tags.get("host")
        modified_s = follower.modified_s() if self.pace.step is None else None
        age_s = max(0, self._clock.unix_s() - modified_s) if modified_s else 0
        is_done = follower.folder is not None and not follower.folder.expects_steps()
        self.pace.observe(run, self._clock.monotonic_s(), age_s, is_done)

    def _stepped(self, measures: Measures) -> Stepped:
        last = measures.run.surviving.take(slice(-1, None))
        latest = {name: float(last[name][0]) for name in VALUE_FIELDS if name in last and is_number(last[name]).any()}
        return Stepped(self._clock.unix_s(), measures.figures(), latest)

    def _progress(self, measures: Measures, follower: Follower) -> Iterator[RunEvent]:
        self.progress = self._stepped(measures)
        if (line := strict_json.dumps(self.progress.metrics)) != self._metrics_line:
            self._metrics_line = line
            yield self.progress
        if (launches := follower.latest_launches()) and (nodes := nodes_of(measures.run, launches)) != self.nodes:
            self.nodes = nodes
            yield NodesSeen(self._clock.unix_s(), nodes)

    def _refresh(self, follower: Follower, live: LiveRun, is_forced: bool) -> list[RunEvent]:
        if not (parts := follower.parts()):
            self._is_stale = False
        if not parts or not live.refresh(parts, is_forced) or live.measures is None:
            return []
        self._is_stale, contract = False, self._terms.contract
        self._observe(live.measures.run, follower)
        events = [] if self._terms.plan.launch else list(self._progress(live.measures, follower))
        kinds = ("episodes", "once") if live.is_whole else ("episodes",)
        context = Context(live.measures, contract, is_live=True)
        defects = defects_of(context, kinds)
        self.lasting = [
            finding_of(rule, defect, contract, len(defect.places) - 1 if rule.live == "episodes" else None)
            for rule, defect in defects
            if is_lasting(rule, defect, context)
        ]
        news = self._announcer.news(context, defects, live.attempts_before)
        self._past_findings.remember(news)
        return [*events, *self._announced(news, context.run)]

    def _refresh_if_due(self, follower: Follower, is_forced: bool = False) -> list[RunEvent]:
        if not (self._is_stale and self.live and (is_forced or self._analysis.is_due())):
            return []
        with self._analysis.turn():
            events = self._refresh(follower, self.live, is_forced)
            self.live.free_rows()
        return events

    def _poll(self, follower: Follower, is_last: bool = False) -> Iterator[RunEvent]:
        with self._polling.turn():
            has_changed = follower.poll(is_last)
        self._is_stale |= has_changed
        if follower.replaced:
            yield from self._refresh_if_due(follower, is_forced=True)  # its last lines may hold the cause
            self._terms.say(f"{follower.replaced[0]} was truncated or replaced, so it is read from its start.")
            is_one_of_many = len(follower.parts()) > len(follower.replaced)
            self._begin_log(follower, self._announcer if is_one_of_many else None)
            self._past_findings.set_aside(self.pace.step)
            follower.begin_again()
            self._is_stale = has_changed = follower.poll(is_last) or bool(follower.parts())
        if has_changed:
            self.changes += 1
            # After the first look, our own clock is used, since a file server's may differ.
            modified_s = follower.modified_s() if self._written_s is None or follower.folder else None
            self._written_s = modified_s or self._clock.unix_s()
        if follower.folder:
            yield from self._take_samples(follower.folder)

    def round(self) -> Iterator[RunEvent]:
        follower = self.follower
        self.lasting, self.own_gpus.lasting, self.is_up_to_date = [], {}, False
        if follower is None or not self._polling.is_due():
            return
        yield from self._poll(follower)
        self.apart, follower.apart = follower.apart, set()
        if self.apart and not self.is_read:  # it may have been taken for live for another log's sake
            return
        yield from self._refresh_if_due(follower)
        now_s = self._clock.monotonic_s()
        self.pace.look_for_work(now_s, lambda: follower.tails() | dict(self._terms.other_tails()))
        self.is_read, self.error, self.is_up_to_date = True, None, not self._is_stale
        if not self.is_up_to_date:
            return
        self.holds_nothing = self.progress is None and not follower.parts()
        if stall := self.pace.stall(now_s, self.gpus.latest(), laggards(self.nodes)):
            self._past_findings.stalls.append(stall)
            yield from self._terms.found([("stall", stall)], host=self._host)

    def end(self, was_stopped: bool, announces: bool) -> Iterator[RunEvent]:
        """Read the rest, and yield the run's summary. With `announces`, new findings come before it."""
        assert self.follower is not None
        follower, contract, settings = self.follower, self._terms.contract, self._terms.settings
        yield from self._poll(follower, is_last=True)
        self.live = None  # its memory is needed for the last pass
        run = closing.last_run(follower, self._reading, has_machines_gpus=self.gpus is not self.own_gpus)
        self._observe(run, follower)
        summary = closing.summary(run, contract, settings, self.gpus, self._past_findings)
        # What needs a finished run is no alarm when the watch was stopped early.
        is_over = not was_stopped or run.status in _ENDED
        kinds = ("episodes", "once", "end") if is_over else ("episodes", "once")
        left_to_summary = {"stall", "no-steps"}
        if not follower.has_ended:  # the last line may still be finished
            left_to_summary.add("torn-tail")
        if announces:
            measures = Measures(replace(run, samples=[], samples_after=[]), settings)
            context = Context(measures, contract, is_live=not is_over)
            news = self._announcer.news(context, defects_of(context, kinds))
            yield from self._announced([each for each in news if each.rule not in left_to_summary], run)
        yield Ended(self._clock.unix_s(), summary)
