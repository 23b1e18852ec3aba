"""Looking after the job: a watch of its own launch, and what is done about the findings."""

import contextlib
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from runlog.analysis import loading
from runlog.analysis.reports import Summary
from runlog.analysis.summarizing import summary_of
from runlog.live.activity import ends_at_prompt, tail_of
from runlog.live.event_sinks import Alerts
from runlog.live.events import Ended, Found
from runlog.live.job import board, restarting, stacks
from runlog.live.job.evidence import Doubt, doubt_about, is_disowned
from runlog.live.job.first_step import FirstStep
from runlog.live.job.recorders import Recorders
from runlog.live.job.supervisor import Link
from runlog.live.plan import Clock, WatchPlan
from runlog.live.session import Watch
from runlog.model.finding import Finding, Place
from runlog.model.settings import ReadOptions, Settings
from runlog.model.text import sentence
from runlog.model.units import duration
from runlog.readers.run_folder.folder import RunFolder
from runlog.recording import run_folder
from runlog.rules.contract import Contract
from runlog.rules.defect import single
from runlog.rules.engine import finding_of
from runlog.rules.registry import RULES
from runlog.timeline.build import build

_STACKS_INDEX = ".stacks.json"
_FRESH_S = 30  # stacks that are younger than this are of the same stall
_LONG_PAUSE_S = 600  # a first evaluation or save can look like a stall, and must not cost the job
_STUCK_S = 1  # a write that takes longer is waiting for a network file system
_DOUBT_S = 60  # how often it is checked whether a followed file is still of unknown origin
_PEERS_S = 3  # how long other nodes are waited for, beyond their next round


class Monitor:
    """Watches one launch. `show` gets the warnings and errors that the summary comes too late for."""

    def __init__(
        self,
        link: Link,
        plan: WatchPlan,
        options: tuple[ReadOptions, Contract, Settings],
        recorders: Recorders,
        kill_on: str | None,
        alerts: Alerts | None,
        show: Callable[[Found], None],
        monotonic_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._link, self._options, self._kill_on, self._alerts = link, options, kill_on, alerts
        self._recorders, self._sampler, self._show = recorders, recorders.sampler, show
        self._node = link.launch.name.removeprefix("node-").rpartition("-launch-")[0]
        self._board = board.Board(link.launch, os.environ)
        plan = replace(plan, paths=(str(link.folder),), launch=link.launch.name)
        self._watch = Watch(plan, *options, Clock(self._wait, monotonic_s), link.say, self._other_tails)
        (self._run,) = self._watch.runs
        self._dumped_s, self._stepped_s = -math.inf, 0.0
        self._has_ended = self._has_killed = self._has_told_of_disk = False
        self._failure: str | None = None
        self._stall: Finding | None = None  # the latest
        self._doubted: set[str] = set()  # the files that the user has been told of
        self._doubt_due_s = monotonic_s() + _DOUBT_S
        self._first_step = FirstStep(plan.start_within_s, time.time() - link.before.time_s, monotonic_s())

    @property
    def _folder(self) -> RunFolder:
        assert self._run.follower and self._run.follower.folder
        return self._run.follower.folder

    def _other_tails(self) -> dict[str, bytes]:
        """Read the end of the followed logs, and of the other nodes' output, since one may evaluate while we wait."""
        paths = [*self._recorders.copier.copies, *(each / run_folder.OUTPUT for each in self._board.peers())]
        return {path: tail_of(path) for path in map(str, paths)}

    def _doubt(self) -> Doubt | None:
        """Return the doubt about a followed file, if there is one, and tell of it once."""
        doubt = doubt_about(self._folder)
        if doubt and doubt.path not in self._doubted:
            self._doubted.add(doubt.path)
            self._link.say(doubt.advice)
        return doubt

    def _lasting_faults(self, level: str) -> Iterator[Finding]:
        """Yield the faults that are the job's own and were still going on in the round that has just ended."""
        if faults := [each for each in self._faults_in_logs() if each.reaches(level)]:
            doubt = self._doubt()
            yield from (each for each in faults if not (doubt and doubt.covers(each)))
        if self._stall and self._first_step.is_overdue and self._run.is_up_to_date:
            yield self._stall
        for (name, index), defect in self._run.gpus.lasting.items():
            if index in self._sampler.own_gpus.in_use:
                yield finding_of(RULES[name], defect, self._options[1])

    def _faults_in_logs(self) -> Iterator[Finding]:
        watch, run = self._watch, self._run
        yield from run.lasting
        if (
            self._stall
            and run.pace.is_stalled
            and run.is_up_to_date
            and not is_disowned(self._folder, self._stall.file)
        ):
            idle_s = run.pace.idle_s(watch.clock.monotonic_s())
            if watch.plan.stall_after_s and idle_s >= watch.plan.stall_after_s:
                yield self._stall
            elif not watch.plan.stall_after_s and idle_s >= _LONG_PAUSE_S:
                silence = duration(1000 * self._silence_s())
                yield replace(self._stall, message=f"no new step for {silence} after step {run.pace.step}")

    def _stop_if_due(self, level: str) -> None:
        if self._has_killed or self._link.wait(0):
            return
        if notice := self._board.news("kill"):
            self._kill(f"{notice.get('reason')}, on node {notice.get('node')}")
        elif fault := next((each for each in self._lasting_faults(level) if each.reaches(level)), None):
            reason = f"{fault.rule}: {fault.message}"
            self._board.post("kill", node=self._node, reason=reason)
            self._kill(reason)

    def _await_first_step(self) -> None:
        """Tell of a first step that is long in coming. Often only one node logs steps, so any node's counts."""
        first, run = self._first_step, self._run
        if run.pace.step is not None:
            self._board.post("stepped")
        if run.pace.step is not None or self._board.news("stepped"):
            first.come()
        elif run.is_up_to_date and self._folder.expects_steps():
            if advice := first.advice(followed=bool(self._link.before.paths)):
                self._link.say(advice)
            if stall := first.stall(str(self._link.folder)):
                finding = finding_of(RULES["stall"], stall, self._options[1])
                self._take(Found(time.time(), finding))

    def _note_steps_elsewhere(self) -> None:
        """Take a step in any of the job's logs for a sign of life. The one that gives the steps may be unflushed."""
        stepped_s = max((each.stepped_s for attempt in self._folder.attempts() for each in attempt), default=0)
        if stepped_s > self._stepped_s:
            self._stepped_s = stepped_s
            self._run.pace.note_work(self._watch.clock.monotonic_s())

    def _wait(self, seconds: float) -> bool:
        """Stop the job if that is due, wait for the next round, and say whether the job has ended."""
        self._note_steps_elsewhere()
        if not self._first_step.has_come and not self._link.wait(0):
            self._await_first_step()
        if self._kill_on:
            self._stop_if_due(self._kill_on)
            if (now_s := self._watch.clock.monotonic_s()) >= self._doubt_due_s:
                self._doubt_due_s = now_s + _DOUBT_S
                self._doubt()
        self._has_ended = self._link.wait(seconds)
        if self._has_ended:
            self._recorders.finish()
            return True
        self._excuse_own_trouble(seconds)
        if self._board.news("stall"):
            self._dump_stacks()
        return False

    def _excuse_own_trouble(self, waited_s: float) -> None:
        """Keep time out of a stall while steps are not being recorded, or a pager holds the job up."""
        is_held = self._link.flags.is_holding_job(waited_s + 1)
        if is_held:  # the other nodes wait for this one
            self._board.post("held")
        is_held |= bool(self._board.news("held"))
        is_full = self._link.flags.cannot_write or self._sampler.cannot_write
        is_blind = is_full or self._recorders.copier.has_failed
        is_excused = is_held or is_blind or 0 < self._link.flags.writing_since_s < time.monotonic() - _STUCK_S
        if is_excused:
            self._run.pace.excuse(self._silence_s())
        if not self._first_step.has_come:
            outputs = [tail_of(str(self._link.launch / run_folder.OUTPUT)), *self._other_tails().values()]
            is_excused |= any(map(ends_at_prompt, outputs))
            self._first_step.count(self._watch.clock.monotonic_s(), waited_s, is_excused)
        if is_full:
            self._tell_of_full_disk()

    def _silence_s(self) -> float:
        return self._run.pace.silence_s(self._watch.clock.monotonic_s()) or 0

    def _tell_of_full_disk(self) -> None:
        if self._alerts and not self._has_told_of_disk:
            defect = single(
                Place(str(self._link.folder)), "runlog cannot write here, so it can no longer check the job"
            )
            if (finding := finding_of(RULES["disk-nearly-full"], defect, self._options[1])).reaches("warning"):
                self._alerts.send(Found(time.time(), finding))
        self._has_told_of_disk = True

    def _dump_stacks(self) -> None:
        if time.monotonic() < self._dumped_s + _FRESH_S or not shutil.which("py-spy"):
            return
        dump = stacks.dump(self._sampler.job_processes(), self._node)
        self._dumped_s, self._failure = time.monotonic(), dump.failure
        with contextlib.suppress(OSError), (self._link.launch / run_folder.STACKS).open("a") as file:
            file.write(f"Stacks at {time.strftime('%Y-%m-%d %H:%M:%S')}\n\n{dump.text}\n")
        board.write(self._link.launch / _STACKS_INDEX, {"time": time.time(), "ranks": dump.ranks})

    def _all_stacks(self) -> dict[str, list[str]]:
        launches, since_s = [self._link.launch, *self._board.peers()], time.time() - 2 * _FRESH_S
        until_s = time.monotonic() + min(self._watch.plan.interval_s, _FRESH_S) + _PEERS_S
        while True:
            indexes = [board.read(each / _STACKS_INDEX) for each in launches]
            fresh = [each for each in indexes if each.get("time", 0) > since_s]
            if len(fresh) == len(launches) or time.monotonic() > until_s:
                return {rank: frames for each in fresh for rank, frames in each["ranks"].items()}
            time.sleep(0.1)

    def _with_stacks(self, finding: Finding) -> Finding:
        self._board.post("stall", node=self._node)
        self._dump_stacks()
        clause = None
        if self._dumped_s > -math.inf and (ranks := self._all_stacks()):
            clause = stacks.compared(ranks)
        elif self._failure:
            self._link.say(f"py-spy could not read the job's stacks: {self._failure}")
        path = self._link.launch / run_folder.STACKS
        said = clause and f"{sentence(f'at the stall, {clause}')} The stacks are in {path}."
        self._sampler.write({"type": "stall", "time": time.time(), "silence_s": finding.value, "stacks": said})
        return replace(finding, message=f"{finding.message}; {clause}", hint=f"See {path}.") if clause else finding

    def _kill(self, reason: str) -> None:
        self._has_killed = True
        self._link.say(f"--kill-on is stopping the job for {reason}.")
        with contextlib.suppress(OSError):
            self._link.line.sendall(reason.encode(errors="replace"))

    def _take(self, event: Found) -> None:
        if not (finding := event.finding).reaches("warning"):
            return
        is_over = self._has_ended or finding.rule == "run-status"
        if finding.rule == "stall":
            self._stall = finding
            event = replace(event, finding=self._with_stacks(finding))
        if not is_over:
            self._show(event)
        if self._alerts:
            self._alerts.send(event)

    def _of_whole_folder(self, own: Summary) -> Summary | None:
        """Summarize all the job's nodes if this is the first of them, and return None on the others.

        If another job has since begun in the folder, return this launch's own summary.
        """
        if len(list(self._link.folder.glob("node-*-launch-*"))) < 2:
            return own
        reading, contract, settings = self._options
        reading = replace(reading, is_map_optional=True)
        folder = RunFolder(str(self._link.folder), reading)
        folder.poll_events()
        latest = [os.path.basename(each.path) for each in (folder.attempts() or [[]])[-1]]
        if self._link.launch.name not in latest:
            return own
        if latest[0] != self._link.launch.name:
            for finding in own.findings:
                if finding.rule == "run-status":
                    self._show(Found(time.time(), finding))
            return None
        until_s = time.monotonic() + _PEERS_S
        folder.poll()
        while any(each.is_alive for each in folder.attempts()[-1]) and time.monotonic() < until_s:
            time.sleep(0.1)
            folder.poll()
        log = loading.with_telemetry(folder.whole_log(), reading)
        return summary_of(build(log, reading, own.name, is_growing=True), contract, settings)

    def run(self) -> Summary | None:
        """Watch until the job has ended."""
        for event in self._watch.events():
            if isinstance(event, Found):
                self._take(event)
        assert isinstance(event, Ended)
        whole = self._of_whole_folder(event.summary)
        if not self._link.policy.restarts:
            return whole
        doubt = doubt_about(self._folder)
        return restarting.conclude(self._link, event.summary, whole, bool(self._board.peers()), doubt, self._alerts)
