"""What the other logs in a folder say about the checkpoints that they share with a run."""

import os
from dataclasses import replace

from runlog.analysis.diagnosis.death import bad_from_step
from runlog.discovery import sources
from runlog.discovery.sources import Source
from runlog.metrics import stretches
from runlog.metrics.measures import Measures
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions, Settings
from runlog.model.shards import Stretch
from runlog.records.log import Log
from runlog.rules.contract_loading import contract_named
from runlog.rules.definition import Context
from runlog.rules.engine import evaluate
from runlog.timeline.build import build

_MOST_REMEMBERED = 4096
_remembered: dict[object, list[tuple[str, Stretch]]] = {}  # or else each of N logs would read all N


def _read(peer: Source, reading: ReadOptions) -> list[tuple[str, Stretch]]:
    found, settings = [], Settings()
    try:
        for log in sources.read(peer, reading):
            run = build(log, reading)
            findings, _ = evaluate(Context(Measures(run, settings), contract_named("health", settings, ())))
            ended_s = sources.ended_s(Source(log.source, tuple(log.files or [log.source])))
            found += [(log.source, each) for each in stretches.of_run(run, bad_from_step(findings), ended_s)]
    except RunlogError:
        pass  # the peer is a run too, and is reported as unreadable in its own place
    return found


def _stretches_of(peer: Source, reading: ReadOptions) -> list[tuple[str, Stretch]]:
    """Return each stretch of steps that a source shows, with the path of its log."""
    files = [path for path in peer.inputs if os.path.isfile(path)]
    if not files:  # a folder's time does not show that a file in it has grown
        return _read(peer, reading)
    states = tuple((os.path.abspath(path), os.path.getmtime(path), os.path.getsize(path)) for path in files)
    if (key := (peer, states, repr(reading))) not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = _read(peer, reading)
    return _remembered[key]


def with_other_logs(log: Log, source: Source, reading: ReadOptions) -> Log:
    """Note the steps and faults of the other submissions on each checkpoint of `log`."""
    peers = source.peers
    if not peers and source.others and log.name == sources.name_beside_others(log):  # they were not one job's
        peers = (replace(source, sides=(), sides_apart=()),)
    if not peers or not (log.checkpoints or source.shared):
        return log
    whole = replace(reading, run=None, attempt=None, steps=None, is_map_optional=True)
    shown = [each for peer in peers for each in _stretches_of(peer, whole)]
    if any(each.first > 2 * each.cadence for _, each in shown):  # one was resumed, so they are no sweep
        saves = [each for side in source.shared for part in sources.read(side) for each in part.checkpoints]
        saves = [replace(each, log_ended_s=sources.ended_s(source)) for each in saves]
        log = replace(log, checkpoints=log.checkpoints + saves)
    others = [each for path, each in shown if path != log.source]
    return replace(log, checkpoints=[replace(each, other_logs=others) for each in log.checkpoints])
