"""The rows of a run folder: each node's steps, with the samples of its host among them."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from runlog.readers.console.training_bar import BAR_CLOCK_KEY, BAR_RATE_KEY
from runlog.readers.run_folder.files import number_in
from runlog.readers.run_folder.followed import Candidate
from runlog.readers.run_folder.launch import Launch
from runlog.records import host
from runlog.records.keys import is_loss
from runlog.records.log import RANK_KEY, Log
from runlog.records.markers import ABSENT, Array
from runlog.records.series import TIME_KEY
from runlog.records.table import Column, Table

_DOUBT = (
    "The steps are from {}, which may be another job's, so a problem in them will not stop this job. If it is this "
    "job's log, name the file itself with --follow."
)
_KEYS = {
    "memory_bytes": host.MEMORY_KEY,
    "available_bytes": host.AVAILABLE_KEY,
    "limit_bytes": host.LIMIT_KEY,
    "disk_free_bytes": host.DISK_FREE_KEY,
    "disk_size_bytes": host.DISK_SIZE_KEY,
}


def _table(count: int, columns: dict[str, Array]) -> Table:
    table = Table(np.zeros(count))
    for key, values in columns.items():
        if len(rows := np.flatnonzero(np.isfinite(values))):
            table.numbers[key] = Column(values[rows], rows)
    return table


def _host_rows(launch: Launch) -> tuple[Table, Array]:
    """Return a row for each sample of the host and each stall, and the times of those rows."""
    rounds, stalls = launch.samples.rounds, launch.samples.stalls
    if launch.is_alive is None and not stalls:  # it is not known to be dead, and must not look well
        stalls = [{"time": time.time(), "silence_s": time.time() - launch.last_seen_s}]

    def column(key: str) -> Array:
        return np.array([number_in(each.host, key) for each in rounds], float)

    times_s, columns = column("time"), {key: column(name) for name, key in _KEYS.items()}
    columns[host.CPU_KEY] = cpu_s = np.diff(column("cpu_s"), prepend=0)
    columns[host.INTERVAL_KEY] = np.where(np.isfinite(cpu_s), np.diff(times_s, prepend=launch.started_s), ABSENT)
    table = _table(len(rounds), columns)
    if launch.samples.stride > 1 and rounds:  # the peak may be in a round that was not kept
        table.append(_table(1, {host.MEMORY_KEY: column("peak_bytes")[-1:]}))
        times_s = np.append(times_s, times_s[-1])
    silences_s = np.array([number_in(each, "silence_s") for each in stalls], float)
    table.append(_table(len(stalls), {host.STALL_KEY: silences_s}))
    return table, np.append(times_s, [each["time"] for each in stalls])


def _with_host_rows(logs: Sequence[Candidate], launch: Launch) -> Log:
    """Insert the host's rows among those of the first log, by time. One more says how long start-up took."""
    log, times_s = logs[0].log, logs[0].times_s
    extra, extra_s = _host_rows(launch)
    if (stepped_s := np.fmin.reduce([each.span_s[0] for each in logs])) >= launch.started_s:
        extra.append(_table(1, {host.STARTUP_KEY: np.array([stepped_s - launch.started_s])}))
        extra_s = np.append(extra_s, stepped_s)
    if not extra.size:
        return log
    table = log.table.tail(0)
    rising_s = np.fmax.accumulate(np.nan_to_num(times_s, nan=0)) if table.size else times_s
    places = np.append(np.arange(table.size), np.searchsorted(rising_s, extra_s, "right") - 0.5)
    table.append(extra)
    return replace(log, table=table.take(np.argsort(places, kind="stable")))


def has_records(launches: Sequence[Launch]) -> bool:
    """Say whether a `StepLogger` wrote steps, and not just a status."""
    keys = (key for each in launches for log in each.recorded().values() for key in log.table.numbers)
    return any(key == "wall_ms" or (is_loss(key) and "val" not in key) for key in keys)


def _parts(launch: Launch, from_records: bool, time_key: str, with_followed: bool) -> Iterator[tuple[Log, Array]]:
    """Yield each file's log, with the rank that each of its rows names, if any."""
    if not from_records:
        first, *others = logs = launch.step_logs(time_key, with_followed)
        log = _with_host_rows(logs, launch)
        for other in others:
            log = log.with_facts_of(replace(other.log, notes=[], hints={}, flaws=[], line_kinds=[], last_digits={}))
        log = replace(log, beside=[each.log for each in others if each.log.table.size])
        if first.owner == "doubtful":
            log.notes = [*log.notes, _DOUBT.format(first.path)]
        yield log, log.table.dense(RANK_KEY if RANK_KEY in log.table.numbers else "rank")
        return
    for index, (rank, log) in enumerate(launch.recorded().items() or [(ABSENT, Log(launch.path, "run"))]):
        log = log if index else _with_host_rows([Candidate(log, log.table.dense("timestamp"), "job")], launch)
        yield log, np.full(log.table.size, float(rank))


def _of_attempt(launches: Sequence[Launch], from_records: bool, time_key: str) -> Iterator[Log]:
    """Yield an attempt's logs with a rank on each row. Ranks that nodes share or lack are numbered on."""
    copying = next((each for each in launches if each.about.followed), None)  # on a shared disk, all copy the same
    nodes = [list(_parts(launch, from_records, time_key, launch is copying)) for launch in launches]
    named = [{int(rank) for _, ranks in parts for rank in np.unique(ranks[np.isfinite(ranks)])} for parts in nodes]
    every = set[int]().union(*named)
    are_local = not every or sum(map(len, named)) > len(every)
    for place, (launch, parts, own) in enumerate(zip(launches, nodes, named)):
        node_rank = place if launch.rank is None else launch.rank
        first = node_rank * (max(every, default=0) + 1) if are_local else 0
        for log, ranks in parts:
            table = log.table.tail(0)
            if table.size:
                table.numbers[RANK_KEY] = Column(first + np.where(np.isfinite(ranks), ranks, min(own or every or {0})))
            yield replace(log, table=table, status=None, ending=None, restarts=[])


def by_attempt(attempts: Sequence[Sequence[Launch]], from_records: Sequence[bool]) -> list[list[Log]]:
    time_key = "timestamp" if any(from_records) else TIME_KEY  # one clock for all attempts
    logs = [list(_of_attempt(*pair, time_key)) for pair in zip(attempts, from_records)]
    if len(attempts) == 1:
        return logs
    # A resumed bar has no rate to go by, and then the clock times every attempt's steps.
    printed = [launch.printed().table.numbers for attempt in attempts for launch in attempt]
    lacks_a_rate = any(BAR_CLOCK_KEY in each and BAR_RATE_KEY not in each for each in printed)
    for number, its_logs in enumerate(logs):
        for table in (log.table for log in its_logs if log.table.size):
            if lacks_a_rate:
                table.numbers.pop(BAR_RATE_KEY, None)
            table.numbers[host.LAUNCH_KEY] = Column(np.full(table.size, float(number)))
    return logs
