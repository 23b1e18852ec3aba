"""Loading runs from paths."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

from runlog.analysis.arguments import naming_arguments
from runlog.analysis.submissions import with_other_logs
from runlog.discovery import sources
from runlog.discovery.paths import no_runs, sources_in
from runlog.discovery.sources import Source
from runlog.model.errors import RunlogError, suggest
from runlog.model.settings import WARMUP_STEPS, ReadOptions
from runlog.readers import formats
from runlog.readers.streams.content import Progress
from runlog.records.log import Log
from runlog.timeline.build import build
from runlog.timeline.mapping import resolve, unused_project_fields
from runlog.timeline.run import Run

PathText = str | os.PathLike[str]

_ID_LENGTH = 8


class LoadOptions(TypedDict, total=False):
    format: str | None  # overrules detection
    map: Mapping[str, str]  # field -> "key" or "key:unit"
    score: str | None  # "key", "key:min" or "key:max"
    run: str | None  # a name, an id or a glob
    training: int | None  # from 1, of several in one file
    attempt: int | None  # from 1
    steps: tuple[int | None, int | None] | None  # inclusive
    warmup: int
    telemetry: PathText | None
    dialects: Sequence[PathText]  # files that describe console lines
    join: bool  # read the logs as the attempts of one run


def find(paths: Sequence[str], reading: ReadOptions) -> list[Source]:
    if reading.format:
        formats.named(reading.format)
    return sources_in(paths, reading)


def is_chosen(reading: ReadOptions, log: Log, label: str) -> bool:
    """Say whether `--run` matches a log's name, id or label, or the name that a table of runs shows."""
    names = [name for name in (log.name, log.run_id, label) if name]
    names += [f"{log.name} ({suffix})" for suffix in (label, (log.run_id or "")[:_ID_LENGTH])]
    return reading.run is None or any(name == reading.run or fnmatchcase(name, reading.run) for name in names)


def with_telemetry(log: Log, reading: ReadOptions) -> Log:
    if reading.telemetry is None:
        return log
    found = find([reading.telemetry], ReadOptions())
    logs = sources.with_each_gpu_once([each for source in found for each in sources.read(source)])
    samples = [sample for each in logs for sample in each.samples]
    if not samples:
        raise RunlogError(
            f"--telemetry {reading.telemetry}: it holds no GPU samples. "
            "Give a file from `runlog watch --record` or from nvidia-smi."
        )
    notes = log.notes + [note for each in logs for note in each.notes if note not in log.notes]
    return replace(log, samples=samples, samples_are_own=False, notes=notes, inputs=[*log.inputs, reading.telemetry])


def logs_of(
    source: Source, reading: ReadOptions, progress: Progress | None = None
) -> Iterator[Log | RunlogError | str]:
    """Yield each chosen run's log, the name of each run that `--run` passes over, and why reading stopped."""
    try:
        for log in sources.read(source, reading, progress):
            yield log if is_chosen(reading, log, source.label) else log.name or source.label
    except RunlogError as error:
        yield error.with_traceback(None)


def run_of(log: Log, source: Source, reading: ReadOptions) -> Run:
    log = with_other_logs(with_telemetry(log, reading), source, reading)
    if (project := reading.project) is None:
        return build(log, reading, source.label)
    unused = unused_project_fields(log, reading)
    used = {name: spec for name, spec in reading.map.items() if name not in unused}
    run = build(log, replace(reading, map=used), source.label)
    run.notes.append(project.note)
    for name in unused:
        run.notes.append(f'map.{name} = "{reading.map[name]}" was not used: the log has no such key.')
    return run


class NothingChosen(RunlogError):
    run_count = 0


def nothing_chosen(paths: Sequence[str], reading: ReadOptions, others: list[str]) -> RunlogError:
    if reading.run is None or not others:
        return no_runs(", ".join(paths))
    error = NothingChosen(f"{', '.join(paths)}: no run matches --run {reading.run}. {suggest(reading.run, others)}")
    error.run_count = len(others)
    return error


def unique_names(runs: Sequence[tuple[str, str | None, str]]) -> list[str]:
    """Name runs from triples of name, id and source's label. Only names that clash grow."""
    names = [name for name, _, _ in runs]
    suffixes = (
        [label if label != name and len(label) <= 2 * _ID_LENGTH else None for name, _, label in runs],
        [run_id and run_id[:_ID_LENGTH] for _, run_id, _ in runs],
        [label if label != name else None for name, _, label in runs],
        [str(index + 1) for index in range(len(runs))],
    )
    for suffix in suffixes:
        clashing: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            clashing.setdefault(name, []).append(index)
        for indices in clashing.values():
            if len({suffix[index] for index in indices}) > 1:
                for index in filter(suffix.__getitem__, indices):
                    names[index] += f" ({suffix[index]})"
    return names


def _each_run(paths: Sequence[str], reading: ReadOptions, progress: Progress | None) -> Iterator[tuple[Run, str]]:
    others, found = [], False
    for source in find(paths, reading):
        for item in logs_of(source, reading, progress):
            if isinstance(item, RunlogError):
                if reading.run is None or fnmatchcase(source.label, reading.run):
                    raise item
            elif isinstance(item, str):
                others.append(item)
            else:
                found = True
                yield run_of(item, source, reading), source.label
    if not found:
        raise nothing_chosen(paths, reading, others)


def only_run(path: str, reading: ReadOptions, progress: Progress | None = None) -> Run:
    runs = _each_run([path], reading, progress)
    first, _ = next(runs)
    if others := [run.name for run, _ in runs]:
        shown = ", ".join([first.name, *others][:8]) + (", ..." if len(others) > 7 else "")
        raise RunlogError(f"{path} holds {len(others) + 1} runs ({shown}). Pick one with --run NAME, or name its file.")
    return first


def _all_runs(paths: Sequence[str], reading: ReadOptions, progress: Progress | None = None) -> list[Run]:
    found = list(_each_run(paths, reading, progress))
    for (run, _), name in zip(found, unique_names([(run.name, run.log.run_id, label) for run, label in found])):
        run.name = name
    return [run for run, _ in found]


def load_sides(
    sides: Sequence[tuple[str, ReadOptions]], progress: Progress | None = None
) -> tuple[list[Run], list[Run]]:
    """Load the runs of two sides, of any formats. `--run` and `--map` need apply to only one of them."""
    found = []
    for path, reading in sides:
        lenient = replace(reading, is_map_optional=True)
        try:
            found.append(_all_runs([path], lenient, progress))
        except NothingChosen as error:
            if error.run_count != 1 or reading.run != sides[0][1].run or reading.run != sides[1][1].run:
                raise
            found.append(_all_runs([path], replace(lenient, run=None), progress))
    base, candidate = found
    for name in reading.map:
        if all(name in run.choices.unmatched for run in base + candidate):
            resolve(base[0].log, replace(reading, map={name: reading.map[name]}))  # raises, naming the key
    if reading.score is not None and not any(run.choices.score for run in base + candidate):
        resolve(base[0].log, replace(reading, map={}))  # likewise
    return base, candidate


def _reading(options: LoadOptions) -> ReadOptions:
    if unknown := options.keys() - LoadOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    telemetry, dialects = options.get("telemetry"), options.get("dialects", ())
    return ReadOptions(
        options.get("format"),
        options.get("map") or {},
        options.get("run"),
        options.get("training"),
        options.get("attempt"),
        options.get("steps"),
        options.get("warmup", WARMUP_STEPS),
        None if telemetry is None else os.fspath(telemetry),
        tuple(map(str, [dialects] if isinstance(dialects, str | os.PathLike) else dialects)),
        options.get("score"),
        join=options.get("join", False),
    )


def as_run(run: Run | PathText) -> Run:
    return run if isinstance(run, Run) else only_run(os.fspath(run), ReadOptions())


def as_runs(runs: Run | PathText | Iterable[Run | PathText]) -> list[Run]:
    """Load the paths among `runs`. A path may hold several."""
    if isinstance(runs, str | os.PathLike):
        return _all_runs([os.fspath(runs)], ReadOptions())
    return [runs] if isinstance(runs, Run) else [run for each in runs for run in as_runs(each)]


@naming_arguments
def load(path: PathText, **options: Unpack[LoadOptions]) -> Run:
    """Load the one run in a file or folder, or on standard input (`-`). Raises `RunlogError`."""
    return only_run(os.fspath(path), _reading(options))


@naming_arguments
def load_all(path: PathText | Iterable[PathText], **options: Unpack[LoadOptions]) -> list[Run]:
    """Load every run in a sweep's folder or a tracker's store, or in several paths. Raises `RunlogError`."""
    paths = [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not paths:
        raise RunlogError("load_all was given no paths. If they come from a glob, it matched nothing.")
    return _all_runs(paths, _reading(options))
