"""Joining files whose rows all belong in one log: rotations, ranks, event files, evaluations and output streams."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from runlog.model.ending import Ending
from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import display_name, opened
from runlog.records.columns import STEP_KEYS, find_key
from runlog.records.keys import is_held_out, is_loss
from runlog.records.log import FILE_KEY, Log, concatenate
from runlog.records.markers import Array
from runlog.records.series import Series, attempt_starts, attempts_among, pivot
from runlog.records.table import Column, Table
from runlog.records.vocabulary import term

RANK_IN_NAME = re.compile(r"(?<![a-z])(?<!lora[-_])(?:rank[-_.=]?|workerlog\.)(\d{1,6})(?!\d)", re.IGNORECASE)
_WORKER_IN_NAME = re.compile(r"worker[-_]?(\d{1,6})\.")


def rank_in(path: str) -> int | None:
    """Return the rank that the file's name gives, or else its folder's."""
    folder, name = os.path.split(path)
    match = RANK_IN_NAME.search(name) or RANK_IN_NAME.fullmatch(os.path.basename(folder))
    return int(match[1]) if match else None


def rank_of_trace(path: str) -> int | None:
    """Return the rank in a trace's name. The profiler's own examples call it a worker."""
    worker = _WORKER_IN_NAME.match(os.path.basename(path))
    return int(worker[1]) if worker else rank_in(path)


def join(path: str, logs: Sequence[Log], evaluations: str | None) -> Log:
    """Make one log of the rows of `logs`. `evaluations` names the file that holds evaluations and no steps."""
    if logs[0].format == "tensorboard":
        return _from_event_files(path, logs)
    if all(log.is_a_trace for log in logs):
        return _from_traces(path, logs)
    if len(logs) == 1 and logs[0].source != evaluations:
        return logs[0]
    logs = [_as_evaluations(log) if log.source == evaluations else log for log in logs]
    ranks = [rank_in(log.source) for log in logs]
    joined = concatenate(path, logs, ranks)
    if len(logs) == 2 and logs[1].source == evaluations:
        return replace(joined, table=_sorted_by_attempt_and_step(joined.table))
    if len(set(ranks)) == 1:  # each file continues the one before, so only the last says how the job ended
        earlier = [each for log in logs[:-1] for each in (*log.restarts, log.ending) if each]
        joined.remarks = logs[-1].remarks
        return replace(joined, status=logs[-1].status, ending=logs[-1].ending, restarts=earlier + logs[-1].restarts)
    deaths = [replace(log.ending, rank=rank) for log, rank in zip(logs, ranks) if log.ending]
    restarts = max((log.restarts for log in logs), key=len)  # every rank tells of the same ones
    return replace(joined, ending=Ending.root_of(deaths) if deaths else None, restarts=restarts)


def _from_traces(path: str, logs: Sequence[Log]) -> Log:
    """Join ranks and profiling cycles. A trace that states no rank has the one in its name."""
    from runlog.readers.trace.reading import with_traces

    joined = reduce(Log.with_facts_of, logs, Log(display_name(path), "trace"))
    ranked = [each if each.rank is not None else replace(each, rank=rank_of_trace(each.file)) for each in joined.traces]
    return with_traces(joined, ranked)


def _series_key(tag: str, folder: str) -> str:
    """Name a series by its tag and its folder, by which `add_scalars` and Keras tell series of one tag apart."""
    own = folder.removeprefix(tag.replace("/", "_") + "_")
    if own != folder:
        return f"{tag}/{own}"
    return f"val/{tag}" if term("held_out").regex.fullmatch(folder) and not is_held_out(tag) else tag


def _from_series(path: str, logs: Sequence[Log]) -> Log:
    """Continue each series from one event file to the next, and turn the series into rows."""
    parts: dict[str, list[Series]] = {}
    run = Log(path, logs[0].format)
    is_split = len({os.path.dirname(log.source) for log in logs}) > 1
    for log in logs:
        folder = os.path.basename(os.path.dirname(log.source)) if is_split else ""
        for tag, series in log.series.items():
            parts.setdefault(_series_key(tag, folder), []).append(series)
        run = run.with_facts_of(log)
    return replace(run, table=pivot({key: Series.joined(each) for key, each in parts.items()}))


def _from_event_files(path: str, logs: Sequence[Log]) -> Log:
    by_rank: dict[int | None, list[Log]] = {}
    for log in logs:
        by_rank.setdefault(rank_in(log.source), []).append(log)
    if len(by_rank) == 1:
        return _from_series(path, logs)
    parts = [_from_series(os.path.dirname(each[0].source), each) for each in by_rank.values()]
    return concatenate(path, parts, list(by_rank))


def _as_evaluations(log: Log) -> Log:
    """Mark every row as an evaluation, and its `loss` as a validation loss."""
    table = log.table.tail(0)
    table.numbers = {
        f"val/{key}" if is_loss(key) and not is_held_out(key) else key: column for key, column in table.numbers.items()
    }
    table.texts["_split"] = Column(np.full(table.size, "val", object))
    return replace(log, table=table)


def _sorted_by_attempt_and_step(table: Table) -> Table:
    """Move each row of the second file, an evaluation, into the attempt that it was made in."""
    step_key, time_key = find_key(table, *STEP_KEYS), find_key(table, "timestamp", "_timestamp", "ts")
    steps, is_evaluation = table.dense(step_key or ""), table.dense(FILE_KEY) == 1
    if not np.isfinite(steps).all() or is_evaluation.all() or not is_evaluation.any() or "rank" in table.numbers:
        return table
    times_s = table.dense(time_key or "")
    training, evaluations = (
        Series(steps[own], steps[own], times_s[own] if np.isfinite(times_s).all() else None)
        for own in (~is_evaluation, is_evaluation)
    )
    starts = attempt_starts(training.steps)
    attempts = np.concatenate([attempts_among(each, training, starts) for each in (training, evaluations)])
    return table.take(np.lexsort((steps, attempts)))


def _has_loss(log: Log) -> bool:
    return any(map(is_loss, log.table.numbers))


def _records_only(table: Table, is_record: Array) -> Table:
    """Keep the printed records, and the bar's last step in each attempt, which says how far the job came."""
    is_kept, steps = is_record.copy(), table.dense("step")
    on_bar = np.flatnonzero(np.isfinite(steps))
    is_kept[on_bar[np.diff(steps[on_bar], append=-1) <= 0]] = True
    return table.take(np.flatnonzero(is_kept))


def read_streams(logs: list[Log], reading: ReadOptions, named: str | None) -> list[Log]:
    """Read a job's two streams as one text, if only the bar on one has steps and only the other has a loss.

    If the records' file was `named` alone, its rows stay the run's, and the bar only gives them steps and a clock.
    """
    bars, records = sorted(logs, key=_has_loss)
    is_split = _has_loss(records) and not _has_loss(bars) and "step" not in records.table.numbers
    if {bars.format, records.format} != {"console"} or not is_split:
        return logs
    from runlog.readers.console.decoder import ConsoleDecoder

    with opened(bars.source, dialects=reading.dialects) as first, opened(records.source) as second:
        decoder = ConsoleDecoder(first.head)
        for chunk in itertools.chain(first.chunks(), [b"\n"]):
            decoder.feed(chunk)
        lines_before = decoder.next_line - 1
        (both,) = decoder.read(second)
    if "step" not in both.table.numbers:
        return logs
    table, is_second = both.table, both.table.lines > lines_before
    table.lines[is_second] -= lines_before
    table.numbers[FILE_KEY] = Column(is_second.astype(np.float64))
    if named == records.source and (own := _records_only(table, is_second)).size < table.size:
        table = own
        both.notes.append(f"The progress bar in {bars.source} shows more steps. Name both files to count them all.")
    joined = replace(records, table=table, files=[bars.source, records.source], notes=both.notes)
    return [replace(joined, total_steps=both.total_steps, total_may_be_an_epoch=both.total_may_be_an_epoch), bars]
