"""Which of the runs in a folder to follow."""

import contextlib
import os

from runlog.analysis import loading
from runlog.discovery.sources import Source
from runlog.model.settings import ReadOptions
from runlog.readers.folders import KINDS
from runlog.records.log import Log


def paths_of(source: Source) -> list[str]:
    """List the paths of the job's logs. Its checkpoints are left out, since they say nothing about its steps."""
    others = [path for other in source.others for path in paths_of(other)]
    return [*(source.files or [source.path]), *filter(None, [source.other_stream]), *others]


def stamps_of(source: Source) -> list[tuple[int, int]]:
    """List the time of the last write, in nanoseconds, and the size of each of the run's files."""
    paths = paths_of(source)
    files = [os.path.join(folder, name) for path in paths for folder, _, names in os.walk(path) for name in names]
    stamps = []
    for path in (*files, *paths, *(f"{path}-wal" for path in paths)):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            stamps.append((status.st_mtime_ns, status.st_size))
    return stamps


def written_s(source: Source) -> float:
    return max(stamps_of(source), default=(0, 0))[0] / 1e9


def _is_same(one: Source, other: Source) -> bool:
    return one.path == other.path or not set(paths_of(one)).isdisjoint(paths_of(other))


class RunChooser:
    """Finds the newest run in a folder, and later the run that succeeds it."""

    def __init__(self, folder: str, reading: ReadOptions) -> None:
        self._folder, self._reading = folder, reading
        self._runs: list[Source] = []
        self._is_first = True
        self._resting_s: dict[str, float] = {}  # the last write of each run that has not been seen to change
        self._woke_s: dict[str, float] = {}

    @property
    def count(self) -> int:
        return len(self._runs)

    def search(self) -> None:
        found = [
            each
            for each in loading.find([self._folder], self._reading)
            if each.files or (each.kind in KINDS and KINDS[each.kind].is_run)
        ]
        self._runs = [each for each in found if loading.is_chosen(self._reading, Log("", ""), each.label)] or found
        for run in self._runs:
            if self._is_first:
                self._resting_s[run.path] = written_s(run)
            elif run.path not in self._woke_s and self._resting_s.get(run.path) != (last_s := written_s(run)):
                self._woke_s[run.path] = last_s
        self._is_first = False

    def current(self, followed: Source | None) -> Source | None:
        """Return the followed run with the files that it has now, or the newest run if none is followed yet."""
        kept = [each for each in self._runs if followed is None or _is_same(each, followed)]
        return kept[0] if len(kept) == 1 else max(kept, key=written_s, default=followed)

    def successor(self, followed: Source) -> Source | None:
        """Return a run that was first written to after the followed one fell silent, and so did not run beside it."""
        others = [each for each in self._runs if each.path in self._woke_s and not _is_same(each, followed)]
        last_s = written_s(followed) if others else 0
        if chosen := max((each for each in others if self._woke_s[each.path] > last_s), key=written_s, default=None):
            self._resting_s[followed.path] = last_s
            self._woke_s.pop(followed.path, None)
        return chosen
