"""Reads the files of one source into logs, counting nothing twice where two of them measure the same thing."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from runlog.discovery import one_after_another, params, resubmitted, side_by_side
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers import folders, formats
from runlog.readers.streams.content import Progress, display_name, opened, unreadable
from runlog.records.log import Log
from runlog.records.table import TooManyKeys

AS_DETECTED = ReadOptions()
TRACES = "traces"  # the kind of a source of profiler traces


@dataclass(frozen=True)
class _Coverage:
    source: str
    first_s: float
    last_s: float
    uuids: set[str | None]
    indices: set[int]

    @classmethod
    def of(cls, log: Log) -> "_Coverage":
        times_s = [sample.time for sample in log.samples if sample.time is not None]
        uuids, indices = {sample.uuid for sample in log.samples}, {sample.index for sample in log.samples}
        return cls(log.source, min(times_s, default=-math.inf), max(times_s, default=math.inf), uuids, indices)

    def may_repeat(self, other: "_Coverage") -> bool:
        """Say whether both may show one GPU at one time. Without UUIDs, an index on two machines looks like one."""
        shared = self.indices & other.indices if None in self.uuids | other.uuids else self.uuids & other.uuids
        return bool(shared) and self.first_s < other.last_s and other.first_s < self.last_s


def with_each_gpu_once(logs: Sequence[Log]) -> list[Log]:
    """Keep only the fullest log's samples, among logs that may show the same GPUs at the same time."""
    logs, kept = list(logs), list[_Coverage]()
    sampled = [(index, log) for index, log in enumerate(logs) if log.samples]
    if len(sampled) < 2:
        return logs
    for index, log in sorted(sampled, key=lambda item: -len(item[1].samples)):
        coverage = _Coverage.of(log)
        if fuller := next(filter(coverage.may_repeat, kept), None):
            note = (
                f"The GPU samples of {log.source} are left out: {fuller.source} may show the same GPUs at the "
                "same time. --telemetry FILE picks one."
            )
            logs[index] = replace(log, samples=[], samples_are_own=False, notes=[*log.notes, note])
        else:
            kept.append(coverage)
    return logs


def with_one_breakdown(logs: Sequence[Log]) -> list[Log]:
    """Keep only the most detailed memory breakdown, or the largest of equals, since each is of a whole device."""

    def weight(log: Log) -> tuple[int, int]:
        return len(log.components), sum(stats.total_bytes for stats in log.components.values())

    def without(log: Log) -> Log:
        note = f"The memory breakdown is that of {kept.source}. Name {log.source} to see its own."
        return replace(log, components={}, notes=[*log.notes, note])

    kept = max(logs, key=weight)
    return [without(log) if log.components and log is not kept else log for log in logs]


NO_STEPS = "it shows no training step and no failure"


class Skipped(NamedTuple):
    """A file that looks like a job's log, and gave no run."""

    file: str
    reason: str


@dataclass(frozen=True)
class Source:
    """Where one run is, or one store of runs. Plain data, so that any executor can carry it."""

    path: str
    files: tuple[str, ...] = ()
    kind: str = "files"  # or "inbox", "nothing", `TRACES`, or one of `folders.KINDS`
    sides: tuple["Source", ...] = ()  # checkpoints, epochs, memory files and telemetry of the same run
    sides_apart: tuple["Source", ...] = ()  # the same as sources of their own, should this one hold several runs
    peers: tuple["Source", ...] = ()  # the logs that have the same checkpoints beside them
    shared: tuple["Source", ...] = ()  # checkpoints that are this run's only if its peers turn out to continue it
    other_stream: str | None = None  # the job's standard error, or its standard output
    is_named_alone: bool = False  # the other stream was not asked for
    others: tuple["Source", ...] = ()  # logs that are likely of the same job
    companions: tuple["Source", ...] = ()  # logs that surely are
    attempts: tuple["Source", ...] = ()  # what --join makes this one of
    home: str | None = None  # the folder that holds them all
    evaluations: str | None = None  # the one of `files` that holds no steps
    run_id: str | None = None  # the one that a watch follows, of a store's runs
    label: str = ""
    notes: tuple[str, ...] = ()
    is_guess: bool = False  # found by searching, so it may turn out to hold no run
    is_a_snapshot: bool = False
    is_a_job: bool = False  # a run, even if its log shows neither a step nor a death
    skipped: tuple[Skipped, ...] = ()  # what the search that found it left out
    error: str | None = None

    def of_several_runs(self) -> "Source":
        """Drop the side files, since what lies beside several runs could be any one's."""
        return replace(self, sides=())

    @property
    def is_a_profile(self) -> bool:
        return self.kind == TRACES or self.is_a_snapshot

    @property
    def inputs(self) -> list[str]:
        """The files that are read, and the folders that are read whole."""
        paths = [self.path] if self.kind in folders.KINDS else list(self.files)
        paths += [
            path for side in (*self.sides, *self.others, *self.companions, *self.attempts) for path in side.inputs
        ]
        if self.other_stream:
            paths.append(self.other_stream)
        return paths


def read_file(
    path: str, reading: ReadOptions, progress: Progress | None = None, is_guess: bool = False
) -> Iterator[Log]:
    with opened(path, progress, reading.dialects) as content:
        head, found = content.head, False
        chosen = formats.choose(head, reading.format)
        try:
            logs = chosen.read(content) if chosen else ()
            for log in logs:
                found = True
                # Whatever ended the bytes early explains the torn record before it.
                own = [flaw for flaw in log.flaws if not (content.flaws and flaw.kind == "torn-tail")]
                yield replace(log, flaws=own + content.flaws)
        except TooManyKeys as error:
            raise RunlogError(f"{content.name}: {error}") from None
        if not found and not is_guess:
            if content.flaws:
                raise RunlogError(f"{content.name}: {content.flaws[0].reason} before any record. Copy it again.")
            raise formats.unknown(head)


def assemble(source: Source, logs: Sequence[Log]) -> Log:
    """Join the logs of a source's files."""
    return one_after_another.join(source.path, logs, source.evaluations)


def _read_inbox(source: Source) -> list[Log]:
    decoder = None
    for path in source.files:
        with opened(path) as content:
            decoder = decoder or formats.INBOX.decoder(content.head)
            decoder.read(content)
    return [replace(log, source=source.path) for log in decoder.logs()] if decoder else []


def _read_traces(source: Source, progress: Progress | None) -> list[Log]:
    """Read the traces of one job. One that holds nothing is noted, and spoils no other."""
    logs, errors = list[Log](), []
    for path in source.files:
        try:
            logs += read_file(path, AS_DETECTED, progress)
        except RunlogError as error:
            errors.append(error)
    if not logs:
        raise errors[0]
    return [assemble(source, logs).with_facts_of(Log("", "", notes=list(map(str, errors))))]


def _read_main(source: Source, reading: ReadOptions, progress: Progress | None) -> Iterable[Log]:
    if source.kind == "files" and len(source.files) == 1:
        return (assemble(source, [log]) for log in read_file(source.files[0], reading, progress, source.is_guess))
    if source.kind == "files":
        logs = [log for path in source.files for log in read_file(path, reading, progress, is_guess=True)]
        if not logs and not source.is_guess:
            logs = list(read_file(source.files[0], reading))
        heard = {log.source for log in logs}
        silent = [path for path in source.files if path not in heard]
        notes = [f"{path} holds no records." for path in silent if one_after_another.rank_in(path) is not None]
        return [assemble(source, logs).with_facts_of(Log("", "", notes=notes))] if logs else []
    if source.kind == TRACES:
        return _read_traces(source, progress)
    if source.kind == "inbox":
        return _read_inbox(source)
    if source.kind == "nothing":
        return [Log(source.path, "", is_step_log=False)]
    return folders.KINDS[source.kind].read(source.path, reading)


def _with_other_stream(source: Source, reading: ReadOptions, progress: Progress | None) -> Iterable[Log]:
    if source.other_stream is None:
        return _read_main(source, reading, progress)
    logs = list(_read_main(replace(source, is_guess=True), reading, progress))
    logs += [log for log in read_file(source.other_stream, reading, progress, is_guess=True) if log.is_step_log]
    named = source.path if source.is_named_alone else None
    if len(logs) == 1 and logs[0].format == "console":  # a bar that ran to its end says nothing by itself
        silent = Log(source.path if logs[0].source == source.other_stream else source.other_stream, "console")
        return one_after_another.read_streams([logs[0], silent], reading, named)[:1]
    if len(logs) != 2:
        return logs or _read_main(source, reading, progress)
    job, _ = side_by_side.join(one_after_another.read_streams(logs, reading, named), reading, are_one_job=True)
    return [job]


def _with_companions(source: Source, reading: ReadOptions, progress: Progress | None) -> Iterable[Log]:
    if not source.companions:
        return _with_other_stream(source, reading, progress)
    logs = [log for each in (source, *source.companions) for log in _with_other_stream(each, reading, progress)]
    return [side_by_side.join(logs, reading, are_one_job=True)[0]] if len(logs) > 1 else logs


def _with_other_logs(source: Source, reading: ReadOptions, progress: Progress | None) -> Iterable[Log]:
    """Return the job that the source's logs tell of together, and then each log that is a run of its own."""
    logs = [
        log
        for each in (source, *source.others)
        for log in _with_companions(replace(each, others=()), reading, progress)
    ]
    if len(logs) > 1 and len({log.source for log in logs}) == len(logs):  # a store of several runs is no one job's
        job, apart = side_by_side.join(logs, reading)
        logs = [job, *apart]
    if len(logs) <= 1:
        return logs
    return [replace(log, name=log.name or name_beside_others(log)) for log in logs]


def name_beside_others(log: Log) -> str:
    return os.path.basename(os.path.abspath(log.source))


def ended_s(source: Source) -> float | None:
    """Return when the source's log files were last written to."""
    return max((os.path.getmtime(path) for path in source.files if os.path.isfile(path)), default=None)


def _read_side(side: Source) -> list[Log]:
    """Read what a side file adds to a run. A trace's steps are not the run's, and a bad profile stops nothing."""
    if not side.is_a_profile:
        return list(read(side))
    try:
        return [replace(log, hints={}, params={}) for log in read(side)]
    except RunlogError as error:
        return [Log(side.path, "", notes=[str(error)])]


def with_sides(source: Source, log: Log) -> Log:
    """Add to `log` the side files and params that lie in its run's folder."""
    log = replace(log, notes=log.notes + list(source.notes), inputs=source.inputs)
    logs = [log, *(each for part in source.sides for each in _read_side(part))]
    log, *sides = with_one_breakdown(with_each_gpu_once(logs))
    for side in sides:
        log = log.with_facts_of(replace(side, name=None))
        log.format = log.format or side.format
    log.checkpoints = [replace(each, log_ended_s=each.log_ended_s or ended_s(source)) for each in log.checkpoints]
    log.params = params.beside(source.files or (source.path,), log.notes) | log.params
    return log


def _read_attempts(source: Source, reading: ReadOptions, progress: Progress | None) -> list[Log]:
    logs = with_each_gpu_once([log for each in source.attempts for log in read(each, reading, progress)])
    return [resubmitted.join(logs, reading)] if len(logs) > 1 else logs


def read(source: Source, reading: ReadOptions = AS_DETECTED, progress: Progress | None = None) -> Iterator[Log]:
    """Yield the log of each run in a source."""
    if source.error:
        raise RunlogError(source.error)
    if source.attempts:
        yield from _read_attempts(source, reading, progress)
        return
    try:
        read_logs = _with_other_logs if source.others else _with_companions
        logs = iter(read_logs(source, reading, progress))
        ahead, apart = list(itertools.islice(logs, 2 if source.sides else 0)), tuple[Source, ...]()
        if len(ahead) > 1 and ahead[0].source == ahead[1].source:
            source, apart = source.of_several_runs(), source.sides_apart
        is_silent = True
        for log in itertools.chain(ahead, logs):
            is_silent = False
            yield with_sides(source, log)
        if is_silent and source.is_a_job:
            yield with_sides(source, Log(source.path, "console"))
        for side in apart:
            yield from (replace(log, name=side.label) for log in read(side))
    except OSError as error:
        raise unreadable(error.filename or display_name(source.path), error) from error
