"""Following one run: by new bytes where its files only append, else by reading it again."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace

from runlog.analysis import loading, submissions
from runlog.discovery import sources
from runlog.discovery.sources import Source
from runlog.live.activity import tail_of
from runlog.live.growing import GrowingFile, GrowingPipe
from runlog.live.store import Store
from runlog.live.throttle import Throttle
from runlog.model.errors import RunlogError
from runlog.model.settings import ReadOptions
from runlog.readers.run_folder.folder import RunFolder
from runlog.readers.run_folder.launch import Launch
from runlog.readers.streams.content import STDIN
from runlog.recording.run_folder import OUTPUT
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


class Follower:
    """Reads what is new in one run. `launch` names the one launch of a run folder to follow."""

    def __init__(
        self, source: Source, reading: ReadOptions, say: Callable[[str], None], launch: str | None = None
    ) -> None:
        self.source, self._reading, self._say = source, reading, say
        self.folder = RunFolder(source.path, reading, launch) if source.kind == "run" else None
        self._reread = Throttle(0.1, forgives_once=True)
        self.apart: set[str] = set()  # the logs among `source.others` that reading has shown to be other runs
        self.store = Store()
        self._said: set[str] = set()
        self._files: dict[str, GrowingFile | GrowingPipe] = {}
        self._parts: list[Log] | None = []
        self._stamps: list[tuple[int, int]] = []
        self._is_one_of_many = False

    def close(self) -> None:
        for file in self._files.values():
            if isinstance(file, GrowingFile):
                file.close()

    def free_rows(self) -> None:
        """Close the files that were followed one by one, and free their rows."""
        self.close()
        self._files = {path: file for path, file in self._files.items() if isinstance(file, GrowingPipe)}
        self._parts = []

    @property
    def has_ended(self) -> bool:
        return any(each.has_ended for each in self._files.values())

    @property
    def replaced(self) -> list[str]:
        return [path for path, file in self._files.items() if file.is_replaced]

    def begin_again(self) -> None:
        """Move on to the files that have taken the place of `replaced`."""
        self._read_anew()
        self._parts = None

    def _read_anew(self) -> None:
        for file in self._files.values():
            if isinstance(file, GrowingFile) and file.is_replaced:
                file.begin()

    def modified_s(self) -> float | None:
        """Return when the log was last written to, in Unix seconds."""
        if self.folder:  # its samples go on while the job hangs
            launches = [each for attempt in self.folder.attempts() for each in attempt]
            paths = [log.source for each in launches for log in each.recorded().values()]
            times_s = [each.times.last_s for each in launches] + [*map(os.path.getmtime, filter(os.path.exists, paths))]
            return max(filter(None, times_s), default=None)
        return written_s(self.source) if self.source.path != STDIN else None

    def latest_launches(self) -> list[Launch]:
        """List the launches of a run folder's latest attempt. Any other log has none."""
        attempts = self.folder.attempts() if self.folder else []
        return attempts[-1] if attempts else []

    def tails(self) -> dict[str, bytes]:
        """Return the last bytes of each file that the job may draw a progress bar in."""
        if self.folder:
            paths = [os.path.join(each.path, OUTPUT) for each in self.latest_launches()]
        else:
            paths = paths_of(self.source)
        pipes = {path: file.tail for path, file in self._files.items() if isinstance(file, GrowingPipe)}
        return {path: tail_of(path) for path in paths} | pipes

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)

    def _chosen(self, logs: list[Log], is_a_store: bool = False) -> list[Log]:
        self._is_one_of_many |= len(logs) > 1
        logs = [log for log in logs if loading.is_chosen(self._reading, log, self.source.label)]
        if is_a_store:
            self.store.note(logs)
        if self.source.run_id:
            return [log for log in logs if log.run_id == self.source.run_id]
        own = [log for log in logs if log.run_id in self.store.followed[:1]] or logs
        if len(logs) > 1 and len(self.store.followed) < 2:
            self._say_once(f"Following {own[-1].name}, the latest of {len(logs)} runs. --run picks another.")
        return own[-1:]

    def _read_again(self, source: Source, is_last: bool) -> bool:
        stamps = stamps_of(source)
        if stamps == self._stamps or not (is_last or self._reread.is_due()):
            return False
        self._stamps = stamps
        with self._reread.turn():
            try:
                is_job = bool(source.others or source.other_stream)  # which may not have printed a step yet
                whole = replace(source, sides=(), notes=(), is_guess=is_job, is_named_alone=False)
                logs = list(sources.read(whole, self._reading))
                if source.others:
                    logs, self.apart = logs[:1], {log.source for log in logs[1:]}
                self._parts = self._chosen(logs, is_a_store=not is_job)
            except RunlogError as error:  # perhaps caught in mid-write, so it is tried again at its next change
                self._say_once(str(error))
        return True

    def _poll_files(self, source: Source, is_last: bool) -> bool:
        for path in source.files:
            if path not in self._files:
                reader = GrowingFile if path != STDIN and os.path.isfile(path) else GrowingPipe
                self._files[path] = reader(path, self._reading)
        files = [self._files[path] for path in source.files]
        has_changed = any([file.poll() for file in files])  # noqa: C419 - each must be polled
        if not all(file.stream.appends or isinstance(file, GrowingPipe) for file in files):
            self._read_anew()  # a document is rewritten as a matter of course
            self._parts = self._parts or []
            return self._read_again(source, is_last)
        if is_last:
            for file in files:
                file.stream.finish()
        if has_changed or is_last:
            self._parts = None
        return has_changed

    def poll(self, is_last: bool = False) -> bool:
        """Read what is new, and say whether there was any. This also updates `replaced`."""
        source = self.source
        if self.folder:
            if has_changed := self.folder.poll():
                self._parts = None
            return has_changed
        if source.kind == "files" and not (source.others or source.other_stream):
            return self._poll_files(source, is_last)
        if self._files:  # a job with several logs is read as a whole, since each says what the others lack
            self.free_rows()
        return self._read_again(source, is_last)

    def parts(self) -> list[Log]:
        """Return a log for each file. Making them can cost time in proportion to the rows so far."""
        if self._parts is None and self.folder:
            self._parts = [self.folder.log()]
        elif self._parts is None:
            streams = [self._files[path].stream for path in self.source.files]
            self._parts = [log for stream in streams for log in self._chosen(stream.logs())]
        return self._parts

    def whole_log(self) -> Log:
        """Return the run's log, with the checkpoints and other files that belong to it."""
        source = self.source.of_several_runs() if self._is_one_of_many else self.source
        log = self.folder.whole_log() if self.folder else self.assembled(self.parts())
        return submissions.with_other_logs(sources.with_sides(source, log), source, self._reading)

    def assembled(self, parts: list[Log]) -> Log:
        return sources.assemble(self.source, parts) if self._files else parts[0]
