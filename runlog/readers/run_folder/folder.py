"""The launches in a run folder as one run: those side by side are its nodes, and those in turn its attempts."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from runlog.model.ending import Ending
from runlog.model.settings import ReadOptions
from runlog.model.shards import CHECKPOINT_MARK
from runlog.model.telemetry import GpuSample
from runlog.model.units import duration
from runlog.readers.run_folder import outcome, rows
from runlog.readers.run_folder.launch import Launch
from runlog.readers.streams.content import unreadable
from runlog.recording.run_folder import LAUNCH_NAME, SAMPLES, holds_launches
from runlog.records.host import MEMORY_KEY
from runlog.records.log import Log, concatenate

SAMPLE_BYTES = 16 * 2**20  # about so much of the samples is parsed, however long the job
NOT_RESTARTED = "runlog did not start the job again, since {}."
_CLOCK_SKEW_S = 10


def _overlaps(attempt: Sequence[Launch], later: Launch) -> bool:
    """Say whether a launch of `attempt` was still running when `later` began."""
    for launch in attempt:
        margin_s = _CLOCK_SKEW_S if launch.time_of("end") is None else 0
        if launch.is_alive or later.started_s < launch.last_seen_s + margin_s:
            return True
    return False


def _shares_a_node(some: Sequence[Launch], others: Sequence[Launch]) -> bool:
    return not {each.node for each in some}.isdisjoint(each.node for each in others)


def _attempts(launches: Collection[Launch]) -> list[list[Launch]]:
    """Group launches into attempts by time, as a rerun may get other hosts. Ranks that differ are always one."""
    together: list[list[Launch]] = []
    for launch in sorted(launches, key=lambda each: each.started_s):
        if together and _overlaps(together[-1], launch) and not _shares_a_node(together[-1], [launch]):
            together[-1].append(launch)
        else:
            together.append([launch])
    attempts: list[list[Launch]] = []
    for group in together:
        last = attempts[-1] if attempts else []
        if last and all(each.rank is not None for each in last + group) and not _shares_a_node(last, group):
            last += group
        else:
            attempts.append(group)
    return [sorted(attempt, key=lambda each: (each.rank or 0, each.node)) for attempt in attempts]


def _samples(attempt: Sequence[Launch]) -> tuple[list[GpuSample], list[str]]:
    """Return each GPU's samples once, though several launches on a host may take them, and any note on numbering."""
    owners: dict[tuple[str, str | int], tuple[bool, Launch]] = {}
    for launch in attempt:
        for gpu in (gpu for each in launch.samples.rounds[-2:] for gpu in each.gpus):
            key, is_own = (launch.host, gpu.identity), gpu.visible is not False
            if key not in owners or is_own > owners[key][0]:
                owners[key] = is_own, launch
    own = [
        (launch.host, gpu)
        for launch in attempt
        for each in launch.samples.rounds
        for gpu in each.gpus
        if owners.get((launch.host, gpu.identity), (True, launch))[1] is launch
    ]
    hosts = {host: place for place, host in enumerate(dict.fromkeys(host for host, _ in own))}
    if len(hosts) < 2:
        return [gpu for _, gpu in own], []
    width = 1 + max(gpu.index for _, gpu in own)
    first, second, *_ = hosts
    note = f"GPUs are numbered across nodes: {first} begins at GPU 0, {second} at GPU {width}, and so on."
    samples = [replace(gpu, index=hosts[host] * width + gpu.index) for host, gpu in own]
    return sorted(samples, key=lambda gpu: gpu.time or 0), [note]


def _after_its_steps(death: Ending, parts: Sequence[Log]) -> Ending:
    """Give a death its step, unless the timeline can place it by its line among the steps."""
    if death.line and any(part.source == death.file for part in parts):
        return death
    columns = [part.table.dense("step") for part in parts]
    counters = [each[np.isfinite(each)] for each in columns]
    # A counter that starts again in each epoch is not the run's.
    lasts = [int(each[-1]) for each in counters if len(each) and each[-1] == each.max()]
    return replace(death, step=max(lasts, default=None))


def _restarts(
    attempts: list[list[Launch]], parts: list[list[Log]], outcomes: list[outcome.Outcome]
) -> Iterator[Ending]:
    for attempt, its_parts, its_outcome in zip(attempts, parts, outcomes):
        yield from attempt[0].printed().restarts  # a launcher may restart its workers
        if its_outcome.ending and attempt is not attempts[-1]:
            yield _after_its_steps(its_outcome.ending, its_parts)


def _beside(parts: Sequence[Log]) -> list[Log]:
    """Join the logs that did not give the steps, each with those of its name in the other attempts."""
    by_name: dict[str, list[Log]] = {}
    for log in (each for part in parts for each in part.beside):
        by_name.setdefault(re.sub(r"(tfevents).*", r"\1", os.path.basename(log.source)), []).append(log)
    return [concatenate(logs[-1].source, logs) for logs in by_name.values()]


def _left_out(launch: Launch) -> Iterator[str]:
    """Yield notes on what the record lacks because the disk had no room to spare."""
    events = launch.events
    if events.output_held_since_s and "end" not in events.first:
        after = duration(1000 * (events.output_held_since_s - launch.started_s))
        yield f"The output in {launch.path} stops after {after}, to leave room on the disk. Later steps are not known."
    if "gap" in events.first:
        yield (
            f"The output in {launch.path} has a gap, since the disk was too full or too slow. "
            "Steps and faults that were printed in the gap are not counted."
        )
    if stopped_s := launch.time_of("no-room-for-samples"):
        after = duration(1000 * (stopped_s - launch.started_s))
        yield f"After {after}, GPU and host samples were left out of {launch.path}, to leave room on the disk."


class RunFolder:
    """A run folder that may still be growing. `only` names the one launch to read."""

    def __init__(self, path: str, reading: ReadOptions, only: str | None = None) -> None:
        self.path, self._reading, self._only = path, reading, only
        self._launches: dict[str, Launch] = {}
        self._stride = 1

    def _find_launches(self) -> bool:
        try:
            names = [self._only] if self._only else os.listdir(self.path)
        except FileNotFoundError:
            return False
        except OSError as error:
            raise unreadable(self.path, error) from error
        known, sample_bytes = self._launches, 0
        self._launches = {}
        for named in filter(None, map(LAUNCH_NAME.fullmatch, names)):
            if (name := named[0]) in known or holds_launches(self.path, [name]):
                path = os.path.join(self.path, name)
                self._launches[name] = known.get(name) or Launch(path, named["node"], self._reading)
                with contextlib.suppress(OSError):
                    sample_bytes += os.path.getsize(os.path.join(path, SAMPLES))
        self._stride = 1 << (sample_bytes // SAMPLE_BYTES).bit_length()
        return known.keys() != self._launches.keys()

    def poll(self) -> bool:
        """Read what is new, and say whether there was any."""
        has_changed = self._find_launches()
        for launch in self._launches.values():
            launch.samples.stride = self._stride
            has_changed |= launch.poll()
        return has_changed

    def poll_events(self) -> None:
        """Read the events alone, which is enough for `attempts`."""
        self._find_launches()
        for launch in self._launches.values():
            launch.poll_events()

    def attempts(self) -> list[list[Launch]]:
        return _attempts([each for each in self._launches.values() if each.started_s])

    def expects_steps(self) -> bool:
        """Say whether more steps should come: not if they cannot be read, or if the job says that it is done."""
        launches = (self.attempts() or [[]])[-1]
        return not any(launch.is_unreadable or outcome.own_words(launch)[1] for launch in launches)

    def _notes(self, attempts: list[list[Launch]], from_records: list[bool]) -> Iterator[str]:
        if gave_up := attempts[-1][0].events.first.get("no-restart"):
            yield NOT_RESTARTED.format(gave_up.get("reason"))
        if self._stride > 1:
            yield f"One round of samples in {self._stride} is read, so a brief peak on a GPU may be missed."
        printing = [any(each.printed().table.size for each in attempt) for attempt in attempts]
        last = attempts[-1][0]
        if (
            last.followed_paths
            and last.is_alive is False
            and not (last.about.followed or printing[-1] or from_records[-1])
        ):
            yield f"No log that runlog can read was written to {' or '.join(last.followed_paths)}."
        if any(from_records) and any(prints and not records for prints, records in zip(printing, from_records)):
            yield "Some attempts recorded their steps and others only printed them, so their keys may differ."
        for launch in itertools.chain(*attempts):
            yield from _left_out(launch)
        for before, after in itertools.pairwise(attempts):
            if _shares_a_node(before, after) and all(each.last_seen_s > after[0].started_s + 1 for each in before):
                yield "Two commands ran at once as the same node. Give each its own $RANK, or its own --out."

    def _checkpoints(self) -> Iterator[Log]:
        """Yield the checkpoints in the followed folders, and in this one, where a job may save by $RUNLOG_DIR."""
        followed = sorted({path for launch in self._launches.values() for path in launch.followed_paths})
        seen = set()
        for folder, inner, names in itertools.chain(*map(os.walk, (self.path, *followed))):
            if os.path.realpath(folder) in seen:
                inner.clear()
                continue
            seen.add(os.path.realpath(folder))
            inner[:] = sorted(name for name in inner if not LAUNCH_NAME.fullmatch(name) and not name.startswith("."))
            if any(re.fullmatch(CHECKPOINT_MARK, name) for name in [*inner, *names]):
                from runlog.readers.sidecars import checkpoints

                if checkpoints.is_folder(folder, [*inner, *names]):
                    yield from checkpoints.read_folder(folder, self._reading)

    def whole_log(self) -> Log:
        log = self.log(with_samples=True)
        for side in self._checkpoints():
            log = log.with_facts_of(replace(side, name=None))
        return log

    def log(self, with_samples: bool = False) -> Log:
        """Join the launches one after another. A watch takes the GPUs' samples itself, and needs none here."""
        if not (attempts := self.attempts()):
            return Log(self.path, "run")
        from_records = [rows.has_records(attempt) for attempt in attempts]
        by_attempt = rows.by_attempt(attempts, from_records)
        parts = [part for its_parts in by_attempt for part in its_parts]
        log = replace(concatenate(self.path, parts), format="run", samples=[], samples_are_own=True)
        outcomes = [outcome.of_attempt(attempt) for attempt in attempts]
        log.restarts = list(_restarts(attempts, by_attempt, outcomes))
        for launch in itertools.chain(*attempts):
            log = log.with_facts_of(launch.facts())
        if with_samples:
            for samples, notes in map(_samples, attempts):
                log.samples += [replace(each, after_gap=True) for each in samples[:1]] + samples[1:]
                log.notes += notes
        last, told = attempts[-1], outcomes[-1]
        log.remarks = [remark for launch in last for remark in launch.printed().remarks]
        latest = next((part for part in reversed(parts) if part.total_steps), log)
        return replace(
            log,
            status=told.status,
            status_detail=told.ending.evidence if told.ending else None,
            ending=told.ending,
            total_steps=latest.total_steps,
            total_may_be_an_epoch=latest.total_may_be_an_epoch,
            notes=list(dict.fromkeys([*log.notes, *self._notes(attempts, from_records), *filter(None, [told.note])])),
            params=last[0].params | log.params,
            beside=_beside(parts),
            tags=log.tags
            | last[0].tags
            | {"command": last[0].command, "host": ",".join(dict.fromkeys(each.host for each in last))},
            hints=log.hints | ({"memory_host_bytes": MEMORY_KEY} if MEMORY_KEY in log.table.numbers else {}),
        )


is_folder = holds_launches


def read_folder(folder: str, reading: ReadOptions) -> list[Log]:
    run_folder = RunFolder(folder, reading)
    run_folder.poll()
    return [run_folder.whole_log()]
