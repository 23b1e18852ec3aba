"""Which runs the watched paths hold, and which of them are followed."""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from runlog.analysis import loading
from runlog.discovery.paths import labelled, other_stream
from runlog.discovery.sources import Source
from runlog.live.follower import paths_of, written_s
from runlog.live.store import LIVE_S
from runlog.live.throttle import Throttle
from runlog.live.watched_run import WatchedRun
from runlog.model.secrets import hide
from runlog.model.settings import ReadOptions
from runlog.readers.folders import KINDS
from runlog.readers.streams.content import STDIN
from runlog.records.log import Log

_LOOKING_SHARE, _SEARCH_SHARE = 0.01, 0.02  # of a core


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(os.path.abspath(path), "").startswith(os.path.join(os.path.abspath(folder), ""))


def _fresh_output() -> os.stat_result | None:
    """Describe standard output if it is an empty file. Lines that a watch writes there would look like a run."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.fstat(1)).st_mode) and not status.st_size:
            return status
    return None


def _listing(folder: str, known: set[str]) -> Iterator[object]:
    """Yield what changes when a search of the folder might find something new. A known log's growth is not that."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry.path
            if entry.path in known or entry.name.startswith("."):
                continue
            if entry.is_symlink():  # it may lead in a circle, so only a search follows it
                yield time.monotonic()
            elif entry.is_dir():
                yield from _listing(entry.path, known)
            else:
                yield entry.stat().st_size


def _parted(source: Source, apart: set[str]) -> list[Source]:
    """Make a source of its own of each log that only seemed to be of this job."""
    members = [replace(source, others=()), *source.others]
    alone = [each for each in members if not apart.isdisjoint([each.path, *paths_of(each)])]
    if not (source.others and alone):
        return [source]
    together = [each for each in members if each not in alone]
    job = [replace(first, others=(*first.others, *together[1:])) for first in together[:1]]
    return [replace(each, home=None) for each in (*job, *alone)]


class Roster:
    """Keeps a `WatchedRun` for each run in the paths.

    A run is followed if it was named or has been live. In a folder with no such run, the newest is followed.
    """

    def __init__(self, paths: Sequence[str], reading: ReadOptions, begin: Callable[[Source], WatchedRun]) -> None:
        self._paths, self._reading, self._begin = paths, reading, begin
        self.runs: list[WatchedRun] = []
        self.missing = list(paths)  # the paths in which no run has been seen
        self._looking, self._searching = Throttle(_LOOKING_SHARE), Throttle(_SEARCH_SHARE, forgives_once=True)
        self._searched: list[object] | None = None
        self._folders: list[str] = []
        self._apart: set[str] = set()
        self._stored: dict[str, Sequence[str | None]] = {}  # the ids that are followed in each store of several
        self._output = _fresh_output()
        self._resting_s: dict[WatchedRun, float] = {}  # the last write of each run that has not been live

    def _state(self) -> list[object]:
        known = {path for run in self.runs for path in paths_of(run.source)}
        return [
            set(_listing(os.path.normpath(path), known) if os.path.normpath(path) not in known else ())
            if os.path.isdir(path)
            else (os.path.exists(path), other_stream(path))
            for path in self._paths
        ]

    def _is_own_output(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            return self._output is not None and os.path.samestat(os.stat(path), self._output)
        return False

    def _sources(self) -> list[Source]:
        present = [path for path in self._paths if path == STDIN or os.path.exists(path)]
        self._folders = [path for path in present if os.path.isdir(path)]
        found = loading.find(present, self._reading) if present else []
        found = [each for each in found if each.files or (each.kind in KINDS and KINDS[each.kind].is_run)]
        if len(parted := [part for each in found for part in _parted(each, self._apart)]) > len(found):
            found = labelled(parted)
        found = [each for each in found if not self._is_own_output(each.path)]
        found = list({os.path.abspath(each.path): each for each in found}.values())  # the paths may overlap
        found = [replace(each, run_id=run_id) for each in found for run_id in self._stored.get(each.path, [None])]
        # Where no label matches `--run`, a name inside a log may.
        return [each for each in found if loading.is_chosen(self._reading, Log("", ""), each.label)] or found

    def _search(self) -> None:
        owners = {(path, run.source.run_id): run for run in self.runs for path in paths_of(run.source)}
        runs: dict[WatchedRun, None] = {}
        for source in self._sources():
            known = (owners.get((path, source.run_id)) for path in paths_of(source))
            run = next((each for each in known if each and each not in runs), None)
            if run:
                run.update(source)
            else:
                run = self._begin(source)
                run.is_named = any(path in self._paths for path in paths_of(source))
                if not run.is_named:
                    self._resting_s[run] = written_s(source)
            runs[run] = None
        for run in self.runs:
            if run.is_followed and not all(map(os.path.exists, paths_of(run.source))):
                runs[run] = None  # its writer may hold it open under another name
            elif run not in runs:  # it has proved to be a part of another
                run.rest()
                self._resting_s.pop(run, None)
        self.runs = list(runs)
        found = [path for run in self.runs for path in paths_of(run.source)]
        self.missing = [path for path in self.missing if not any(_is_within(each, path) for each in found)]

    def _choose(self) -> None:
        for run, last_s in list(self._resting_s.items()):
            if time.time() - last_s < LIVE_S or written_s(run.source) != last_s:
                del self._resting_s[run]
        chosen = {run for run in self.runs if run not in self._resting_s}
        for folder in self._folders if self._resting_s else ():
            own = [run for run in self.runs if _is_within(run.source.path, folder) and not run.holds_nothing]
            if own and all(run in self._resting_s for run in own):
                chosen.add(max(own, key=self._resting_s.__getitem__))
        for run in self.runs:
            if run in chosen:
                run.follow()
            elif run.is_followed:
                run.rest()

    def look(self, is_forced: bool = False) -> None:
        """Find the runs that have appeared, and follow those that have come to life."""
        if not (is_forced or self._looking.is_due()):
            return
        with self._looking.turn():
            state = self._state()
            self._choose()
        if state != self._searched and (is_forced or self._searching.is_due()):
            with self._searching.turn():
                self._search()
                self._choose()
            self._searched = state

    def _open_stores(self) -> bool:
        """Note the live runs that reading has shown in a tracker's database, and say whether any is new."""
        has_grown = False
        for run in self.runs:
            ids = run.follower.store.followed if run.follower else []
            known = self._stored.get(run.source.path, ids[:1])
            if new := [each for each in ids if each not in known]:
                run.update(replace(run.source, run_id=run.source.run_id or ids[0]))
                self._stored[run.source.path], has_grown = [*known, *new], True
        return has_grown

    def part(self) -> bool:
        """Part what reading has shown to be different jobs, and say whether there were any."""
        has_grown = self._open_stores()
        mixed = [run for run in self.runs if run.apart - self._apart]
        for run in mixed:
            self._apart |= run.apart
            if not (run.is_read and run.is_followed):  # each part is then judged anew, as live or old
                run.rest()
                self.runs.remove(run)
                self._resting_s.pop(run, None)
        if mixed or has_grown:
            self._searched = None
        return bool(mixed) or has_grown

    def shown(self) -> list[WatchedRun]:
        """List the runs under names that tell them apart, without the files that have so far held no run."""
        runs = [run for run in self.runs if not run.holds_nothing or (run.is_named and not self._reading.run)]
        runs = runs or [run for run in self.runs if run.is_followed][-1:]
        known = [(run.own_name or hide(run.source.label), run.run_id, hide(run.source.label)) for run in runs]
        for run, name in zip(runs, loading.unique_names(known)):
            run.name = name
        return runs
