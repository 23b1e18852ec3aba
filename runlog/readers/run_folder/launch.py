"""One start of the command on one node."""

import contextlib
import os
import re
import shlex
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from runlog.model import provenance
from runlog.model.errors import RunlogError
from runlog.model.secrets import HIDDEN, hide_command
from runlog.model.settings import ReadOptions
from runlog.model.units import size
from runlog.readers import formats
from runlog.readers.console.training_bar import BAR_CLOCK_KEY
from runlog.readers.growing import Stream
from runlog.readers.run_folder import arguments, followed
from runlog.readers.run_folder.files import About, Events, LineTimes, Samples, Tail, number_in
from runlog.readers.run_folder.followed import Candidate
from runlog.readers.streams.content import Head
from runlog.recording import run_folder
from runlog.records.log import Log
from runlog.records.markers import Array
from runlog.records.series import TIME_KEY, pivot
from runlog.records.table import Column

_STEPS_NAME = re.compile(run_folder.STEPS.replace(".", r"\.").format(rank=r"(\d{1,9})"))
_SILENT_S = 60  # a node that has written nothing for this long, and for three intervals, may be gone
_BURST_S = 2
_NEARLY_ALL = 0.9
_PID_SPACE = run_folder.pid_space()


def _printed_format(head: Head, name: str | None) -> formats.Format:
    """Choose the format of a job's output, which is text even if it looks like a document or a table of GPUs."""
    chosen = formats.choose(head, name)
    return chosen if chosen and chosen in (formats.JSONL, formats.CSV, formats.TENSORBOARD) else formats.CONSOLE


def _as_typed(words: list[str]) -> str:
    """Quote a command for a shell. The brackets of `(hidden)` were never typed, so they are no reason to quote."""
    bare = (word.replace(HIDDEN, "_") for word in words)
    return " ".join(word if shlex.quote(typed) == typed else shlex.quote(word) for word, typed in zip(words, bare))


class _Decoded:
    """A file that the job filled. If it cannot be read, the rest of the folder still can."""

    def __init__(self, path: str, reading: ReadOptions) -> None:
        self._stream, self._notes = Stream(path, reading, _printed_format), list[str]()
        self._log: Log | None = None
        self.tail = Tail(path, self._feed)

    def _feed(self, data: bytes) -> None:
        self._log = None
        try:
            if not self._notes:
                self._stream.feed(data)
        except RunlogError as error:
            self._notes = [f"{error} Nothing after that was read."]

    @property
    def has_failed(self) -> bool:
        return bool(self._notes)

    def finish(self) -> None:
        self._log = None
        if not self._notes:
            self._stream.finish()

    def log(self) -> Log:
        if self._log is None:
            *others, log = self._stream.logs() or [Log(self.tail.path, "console")]
            notes = [f"{log.source} holds {len(others) + 1} runs, and only the last is read."] if others else []
            table = pivot(log.series) if log.series else log.table
            notes = log.notes + notes + self._notes
            self._log = replace(log, table=table, series={}, notes=notes, name=None, run_id=None)
        return self._log


class _Copy:
    """The copy of a followed log. The monitor may add the last lines after the supervisor has recorded the end."""

    def __init__(self, path: Path, reading: ReadOptions) -> None:
        self._path, self._reading = path, replace(reading, format=None)
        self.decoded, self._finished_bytes = _Decoded(str(path), self._reading), -1
        self.times = LineTimes(str(run_folder.times_of(path)))
        self._times_tail = Tail(self.times.log.source, self.times.feed)

    def poll(self, is_over: bool) -> bool:
        has_grown = self.decoded.tail.poll()
        if has_grown and self._finished_bytes >= 0:
            self.decoded = _Decoded(str(self._path), self._reading)
            self.decoded.tail.poll()
        if is_over and self._finished_bytes != self.decoded.tail.offset:
            self.decoded.finish()
            self._finished_bytes = self.decoded.tail.offset
        return self._times_tail.poll() or has_grown

    def timed(self, key: str) -> tuple[Log, Array]:
        """Return the rows, and when each was seen. Of those that were copied together, only the last has a clock."""
        log = self.decoded.log()
        if log.format == "tensorboard":
            table = log.table.tail(0)
            if TIME_KEY in table.numbers:
                table.numbers[key] = table.numbers.pop(TIME_KEY)
            return replace(log, table=table), table.dense(key)
        return _timed(log, self.times, key, is_copy=True)


def _timed(log: Log, times: LineTimes, key: str, is_copy: bool = False) -> tuple[Log, Array]:
    """Return the rows, and when each came. That is their clock, unless they have as good a one."""
    lines, table = log.table.lines, log.table.tail(0)
    places, times_s = lines, times.of(lines)
    if log.row_bytes is not None and BAR_CLOCK_KEY in table.numbers:  # a bar draws many rows on one line
        places = log.row_bytes
        times_s = np.fmin(times_s, times.of_bytes(places))
    if is_copy:
        places = times_s
    # Rows that share a place came together, at the time of the last.
    rows = np.flatnonzero(np.isfinite(times_s) & np.append(places[1:] != places[:-1], True)[: len(places)])
    own_s = times_s[rows]
    came_at_once = len(rows) and len(np.unique(own_s)) <= len(rows) / 10 and np.ptp(own_s) < _BURST_S
    if len(rows) and not came_at_once and key not in table.key_names():
        table.numbers[key] = Column(own_s, rows)
        if len(rows) >= _NEARLY_ALL * table.size:  # a bar's own clock ticks only in seconds
            table.numbers.pop(BAR_CLOCK_KEY, None)
    return replace(log, table=table), times_s


class Launch:
    def __init__(self, path: str, node: str, reading: ReadOptions) -> None:
        self.path, self.node, self._reading = path, node, reading
        self.about = About(os.path.join(path, run_folder.ABOUT))
        self._about_tail = Tail(self.about.log.source, self.about.feed)
        self._copies: dict[str, _Copy] = {}
        self.stepped_s = 0.0  # with followed logs: when any log last showed a step, as of the last `step_logs`
        self.events = Events(os.path.join(path, run_folder.EVENTS))
        self.times = LineTimes(os.path.join(path, run_folder.TIMES))
        self.samples = Samples(os.path.join(path, run_folder.SAMPLES))
        self._events_tail = Tail(self.events.log.source, self.events.feed)
        self._tails = [Tail(each.log.source, each.feed) for each in (self.times, self.samples)]
        self._output = _Decoded(os.path.join(path, run_folder.OUTPUT), reading)
        self._steps: dict[int, _Decoded] = {}
        self._is_read = self._is_finished = False
        self.is_alive: bool | None = True  # None where it cannot be told

    @property
    def rank(self) -> int | None:
        rank = number_in(self.events.first.get("start"), "rank")
        return None if rank is None else int(rank)

    @property
    def host(self) -> str:
        return str(self.events.first.get("start", {}).get("host", self.node))

    def _listed(self, key: str) -> list[str]:
        words = self.events.first.get("start", {}).get(key)
        return list(map(str, words)) if isinstance(words, list) else []

    @property
    def command(self) -> str:
        return _as_typed(hide_command(self._listed("command")))

    @cached_property
    def params(self) -> dict[str, str]:
        return arguments.params_of(hide_command(self._listed("command")))

    @property
    def tags(self) -> dict[str, str]:
        found = {key: value for tags in self.about.tags.values() for key, value in tags.items()} | self.samples.log.tags
        return {key: found[key] for key in provenance.TAGS if key in found}

    @property
    def followed_paths(self) -> list[str]:
        return self._listed("follow")

    def time_of(self, kind: str) -> float | None:
        return number_in(self.events.first.get(kind), "time")

    @property
    def started_s(self) -> float:
        return self.time_of("start") or self.last_seen_s

    @property
    def last_seen_s(self) -> float:
        latest = self.samples.latest
        times_s = (self.time_of("start"), self.times.last_s, latest.time_s if latest else None)
        return self.time_of("end") or max(filter(None, times_s), default=0)

    def _written_s(self) -> float:
        """Return when the launch last wrote. A copy has new file times, so once it is read its content counts."""
        if self._is_read:
            return self.last_seen_s
        return max((os.path.getmtime(each.path) for each in self._tails if os.path.exists(each.path)), default=0)

    def _is_alive(self) -> bool | None:
        start = self.events.first.get("start", {})
        if "end" in self.events.first:
            return False
        is_heard = time.time() - self._written_s() < max(_SILENT_S, 3 * (number_in(start, "interval_s") or 0))
        if not _PID_SPACE or start.get("pid_space") != _PID_SPACE:
            return is_heard or None
        import psutil

        with contextlib.suppress(psutil.Error, ValueError, OverflowError):
            process = psutil.Process(int(number_in(start, "pid") or 0))
            # One that began later has only been given the same number.
            return process.status() != psutil.STATUS_ZOMBIE and (is_heard or process.create_time() < self.started_s + 1)
        return False

    def poll_events(self) -> bool:
        has_changed, was_alive = self._events_tail.poll(), self.is_alive
        self.is_alive = self._is_alive()
        if was_alive and not self.is_alive:  # it may have recorded its end a moment ago
            self._events_tail.poll()
            self.events.finish()
            self.is_alive = self._is_alive()
        return has_changed or self.is_alive != was_alive

    def poll(self) -> bool:
        """Read what is new, and say whether there was any. Events come first, so no end precedes the last line."""
        (times, samples), self._is_read = self._tails, True
        changes = [samples.poll(), self.poll_events(), self._about_tail.poll()]
        for name in self.about.followed.keys() - self._copies.keys():
            self._copies[name] = _Copy(Path(self.path, name), self._reading)
        changes += [each.poll(self.is_alive is False) for each in self._copies.values()]
        with contextlib.suppress(FileNotFoundError):
            for named in filter(None, map(_STEPS_NAME.fullmatch, os.listdir(self.path))):
                if int(named[1]) not in self._steps:
                    self._steps[int(named[1])] = _Decoded(os.path.join(self.path, named[0]), ReadOptions())
        decoded = (*self._steps.values(), self._output)
        changes += [tail.poll() for tail in (*(each.tail for each in decoded), times)]
        if self.is_alive is False and not self._is_finished:
            self._is_finished = True
            for each in decoded:
                each.finish()
        return any(changes)

    @property
    def is_unreadable(self) -> bool:
        copies = (each.decoded for each in self._copies.values())
        return any(each.has_failed for each in (self._output, *self._steps.values(), *copies))

    def recorded(self) -> dict[int, Log]:
        """Return what `StepLogger` wrote, by rank."""
        return {rank: each.log() for rank, each in sorted(self._steps.items())}

    def printed(self) -> Log:
        return self._output.log()

    def written(self) -> list[Log]:
        """Return the followed logs that are surely the job's own."""
        own = (name for name, event in self.about.followed.items() if event.get("owner") == "job")
        return [self._copies[name].decoded.log() for name in own]

    def step_logs(self, key: str, with_followed: bool = True) -> list[Candidate]:
        """Rank what the job printed and the logs that it wrote, each with its clock under `key`."""
        copies = [
            Candidate(*self._copies[name].timed(key), str(event.get("owner")), str(event.get("path")))
            for name, event in self.about.followed.items()
            if with_followed and event.get("owner") != "other"
        ]
        logs = [Candidate(*_timed(self.printed(), self.times, key), "job"), *followed.chained(copies)]
        if copies:
            self.stepped_s = float(np.fmax.reduce([0, *(each.span_s[1] for each in logs if each.owner != "doubtful")]))
        return followed.ranked(logs)

    def facts(self) -> Log:
        """Return a log with the launch's flaws and notes, and neither its rows nor its ending."""
        log = Log(self.path, "run")
        for each in (self.events, self.times, self.samples, self.about):
            log.flaws, log.notes = log.flaws + each.log.flaws, log.notes + each.log.notes
        output = self._output.tail
        if lost_bytes := number_in(self.events.first.get("end"), "lost_bytes"):
            log.notes.append(f"{size(lost_bytes)} of the job's output could not be written to {output.path}.")
        elif self.times.last_s and self.is_alive is False and not output.offset:
            log.notes.append(f"{output.path} is missing or empty, so what the job printed is not known.")
        if self.samples.stalls and (stacks := self.samples.stalls[-1].get("stacks")):
            log.notes.append(str(stacks))
        return log
