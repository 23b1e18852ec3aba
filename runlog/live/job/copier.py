"""Copying what the job adds to its own logs into the run folder, where rules and later commands read it."""

import contextlib
import json
import os
import re
import shutil
import socket
import struct
import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from runlog.live.job.journal import OUTPUT_SHARE
from runlog.live.job.lookout import SAVE_FOLDER, Lookout, writers_of
from runlog.live.job.own_logs import TRAINER_STATE, Mark, files_under
from runlog.live.job.sampler import owner_of
from runlog.live.job.supervisor import Link
from runlog.live.throttle import Throttle
from runlog.model.errors import reason_of
from runlog.model.units import MIB
from runlog.recording import run_folder

_POLL_S, _LAST_COPY_S = 0.25, 20
_SHARE = 0.003  # of a core, for searching and again for copying
_BLOCK_BYTES = 4 * MIB
_BUSY_S = 60  # a file that was written to so shortly before the job began may be a running neighbour's
_LOOKS = 3  # among all processes, for one that holds a file open. The lookout sees the job's brief writes
_BREAK_FACTOR = 4
_SCALAR_BYTES = 4096  # a longer event is an image, a histogram or a graph
_EVENT_FRAME_BYTES = 16
_SHOWS_TRAINING = re.compile(rb"""(loss|reward)[\w/.@"']{0,40}([ :=]+[-\dni]|[,;\t\r\n])""", re.IGNORECASE)
_EVENT_WRITER = re.compile(r"tfevents\.\d+\.(?P<host>.+?)\.(?P<pid>\d+)\.\d+(\.v2)?$")


def _scalar_events(descriptor: int, offset: int, size: int) -> tuple[bytes, int]:
    """Return TensorBoard's short records from `offset` on, and where the last whole record ends."""
    records, until = [], min(size, offset + _BLOCK_BYTES)
    while offset + _EVENT_FRAME_BYTES <= until:
        record_bytes = struct.unpack("<Q", os.pread(descriptor, 8, offset).ljust(8))[0] + _EVENT_FRAME_BYTES
        if offset + record_bytes > size:
            break
        if record_bytes <= _SCALAR_BYTES:
            records.append(os.pread(descriptor, record_bytes, offset))
        offset += record_bytes
    return b"".join(records), offset


def _history(state: bytes) -> list[str]:
    """Return a line of JSON for each row of a trainer_state.json but the closing one. Half a file has none."""
    try:
        return [
            json.dumps(row, sort_keys=True) for row in json.loads(state)["log_history"] if "train_runtime" not in row
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


def _followed_in(folder: Path) -> set[str]:
    """List the files that earlier attempts took for the job's."""
    events: list[dict[str, str]] = []
    for path in folder.glob(f"*/{run_folder.ABOUT}"):
        with contextlib.suppress(OSError, ValueError):
            events += map(json.loads, path.read_text().splitlines())
    return {each["path"] for each in events if each.get("owner") in ("job", "likely")}


class _Copy:
    """What was added to one file, and when."""

    def __init__(self, path: Path) -> None:
        self.path, self._bytes, self._lines = path, 0, 0
        path.parent.mkdir(parents=True, exist_ok=True)
        run_folder.times_of(path).write_bytes(run_folder.TIMES_HEADER)

    def add(self, data: bytes, time_s: float) -> None:
        self._bytes, self._lines = self._bytes + len(data), self._lines + data.count(b"\n")
        row = run_folder.TIMES_ROW % (time_s, self._bytes, self._lines)
        for path, content in ((run_folder.times_of(self.path), row), (self.path, data)):
            with open(run_folder.open_to_append(path), "ab") as file:
                file.write(content)


class _File:
    """A followed file. Its copy begins at `start`, once the bytes up to `read` have shown that it is a log."""

    def __init__(self, path: str, status: os.stat_result | None, mark: Mark, owner: run_folder.Owner) -> None:
        self.path, self.status, self.start, self.read, self.owner = path, status, mark, mark, owner
        self.copy: _Copy | None = None
        self.looks = 0
        self.quiet_s = self.longest_gap_s = 0.0  # between writes: around the job's start, and after it


class Copier:
    """Copies from a thread that begins with the job, so that it sees a log being emptied and written anew."""

    def __init__(self, link: Link, note: Callable[..., None]) -> None:
        self._link, self._before, self._note = link, link.before, note
        self._followed_earlier = _followed_in(link.folder) if self._before.paths else set()
        self._files = {path: self._meet(path, None) for path in self._before.files}
        self._states: dict[str, _File] = {}  # the first save of each history, by the history's latest row
        self._lookout = Lookout(lambda: link.job_processes(os.getpid()))
        self._search, self._copying = Throttle(_SHARE, 1, is_strict=True), Throttle(_SHARE, forgives_once=True)
        self._used_bytes = 0
        self.copies: list[Path] = []
        self.has_failed = False
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        if self._before.paths:
            self._lookout.start(self._is_over)
            self._thread.start()

    @cached_property
    def _history(self) -> set[str]:
        """The rows of trainer_state.json that have been seen."""
        return {row for state in self._before.trainer_states for row in _history(state)}

    def _meet(self, path: str, status: os.stat_result | None) -> _File:
        owner: run_folder.Owner = "job" if path in self._before.paths else "likely"
        if path in self._before.files:
            status, mark = self._before.files[path]
            if (
                owner != "job"
                and status.st_mtime > self._before.time_s - _BUSY_S
                and path not in self._followed_earlier
            ):
                owner = "doubtful"
            return _File(path, status, mark, owner)
        if status and any(self._is_renamed(path, status, each) for each in self._files.values()):
            owner = "other"
        return _File(path, None, Mark(), owner)

    def _is_renamed(self, path: str, status: os.stat_result, known: _File) -> bool:
        """Say whether a new name is that of a known file, as after a rotation. Inodes alone are soon used again."""
        if not (known.status and os.path.samestat(status, known.status) and known.read.offset):
            return False
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            return Mark.at(file.fileno(), known.read.offset) == known.read
        return False

    def _look_for_writer(self, file: _File) -> None:
        file.looks += 1
        if named := _EVENT_WRITER.search(file.path):
            is_here = named["host"] == socket.gethostname()
            owners = {owner_of(int(named["pid"]), self._link.supervisor_pid) if is_here else "unknown"}
        else:
            owners = {owner_of(pid, self._link.supervisor_pid) for pid in writers_of(file.path)}
        if "job" in owners:
            file.owner = "job"
        elif "other" in owners:
            file.owner = "other"
        elif file.looks == _LOOKS and file.quiet_s > _BREAK_FACTOR * file.longest_gap_s:
            file.owner = "likely"  # its earlier writer had stopped

    def _tell(self, file: _File) -> None:
        if file.copy:
            name = str(file.copy.path.relative_to(self._link.launch))
            self._note("followed", copy=name, path=file.path, owner=file.owner)
        if file.owner == "other":
            self._link.say(
                f"{file.path} is not followed: a process outside the job writes it. Pass --follow FILE to follow it "
                "anyway."
            )

    def _await_writer(self, file: _File, path: str) -> None:
        """Take a file for the job's if that has been seen to write `path`, and else look out for the next write."""
        if self._lookout.has_seen(path) and file.owner != "job":
            file.owner = "job"
            self._tell(file)
        elif file.owner != "job":
            self._lookout.watch_next_opening(path)

    def _new_copy(self, name: str) -> _Copy:
        self.copies.append(self._link.launch / run_folder.FOLLOWED / str(len(self.copies) + 1) / name)
        return _Copy(self.copies[-1])

    def _add(self, copy: _Copy, data: bytes, time_s: float) -> None:
        self._used_bytes += len(data)
        disk = shutil.disk_usage(self._link.launch)
        if disk.total and self._used_bytes > OUTPUT_SHARE * (disk.free + self._used_bytes):
            raise OSError("the remaining disk space is kept for the job")
        if data:
            copy.add(data, time_s)

    def _copy_state(self, file: _File, state: bytes, time_s: float) -> None:
        """Copy the rows that no earlier trainer_state.json had.

        Each save holds the whole history again, which tells one job's saves from another's in the same folder.
        """
        history = _history(state)
        if not (rows := [row for row in history if row not in self._history]):
            return
        self._history.update(rows)
        first = next((self._states.pop(row) for row in reversed(history) if row in self._states), None)
        first = self._states[rows[-1]] = first or _File(file.path, None, Mark(), file.owner)
        if not first.copy:
            first.copy = self._new_copy("trainer_state.jsonl")
            self._tell(first)
        self._await_writer(first, file.path)
        self._lookout.watch_folder(SAVE_FOLDER.sub("", os.path.dirname(file.path)))
        self._add(first.copy, "".join(f"{row}\n" for row in rows).encode(), time_s)

    def _copy_bytes(self, file: _File, descriptor: int, status: os.stat_result) -> None:
        is_events = "tfevents" in os.path.basename(file.path)
        while (offset := file.read.offset) < status.st_size and file.owner != "other":
            if is_events:
                data, end = _scalar_events(descriptor, offset, status.st_size)
            else:
                data = os.pread(descriptor, min(_BLOCK_BYTES, status.st_size - offset), offset)
                end = offset + len(data)
            if end == offset:
                return
            if file.copy:
                self._add(file.copy, data, status.st_mtime)
            elif self._begin_copy(file, descriptor, data, is_events):
                continue
            file.read = Mark.at(descriptor, end)

    def _begin_copy(self, file: _File, descriptor: int, data: bytes, is_events: bool) -> bool:
        """Go back to the file's start and begin to copy, if `data` shows that it is a log and no set of samples."""
        header = b""
        if file.start.offset and file.path.lower().endswith((".csv", ".tsv")):
            header = os.pread(descriptor, min(file.start.offset, MIB), 0).partition(b"\n")[0] + b"\n"
        if not (is_events or file.path in self._before.paths or _SHOWS_TRAINING.search(header + data)):
            return False
        if file.owner != "job":
            self._look_for_writer(file)
        if file.owner != "other":
            file.copy, file.read = self._new_copy(os.path.basename(file.path)), file.start
            self._add(file.copy, b"" if data.startswith(header) else header, self._before.time_s)
        self._tell(file)
        return True

    def _check_again(self, file: _File, descriptor: int) -> None:
        """Begin again if the file was written anew, and look once more for its writer if that is still unknown."""
        if Mark.at(descriptor, file.read.offset) != file.read:
            file.start, file.read, file.copy = Mark(), Mark(), None
            file.owner = "job" if file.path in self._before.paths else "likely"  # a later job may use the same name
        if file.copy and file.owner != "job" and file.looks < _LOOKS:
            owner = file.owner
            self._look_for_writer(file)
            if file.owner != owner:
                self._tell(file)

    def _poll(self, file: _File) -> None:
        try:
            status, known = os.stat(file.path), file.status
            if known and (status.st_mtime_ns, status.st_size) == (known.st_mtime_ns, known.st_size):
                if not file.copy:
                    file.quiet_s = time.time() - known.st_mtime
                return
            source = open(file.path, "rb", buffering=0)  # noqa: SIM115
        except OSError:  # not there yet, or no longer
            return
        file.status = status
        if known and file.copy:
            file.longest_gap_s = max(file.longest_gap_s, status.st_mtime - known.st_mtime, _POLL_S)
        with source:
            if any(os.path.samestat(status, each) for each in self._before.outputs):
                file.owner = "other"  # what the job prints is read anyway
            elif status.st_mtime < self._before.time_s - _BUSY_S:  # an old file that was moved here
                file.start = file.read = Mark.at(source.fileno(), status.st_size)
            elif file.path.endswith(TRAINER_STATE):
                self._copy_state(file, source.read(), status.st_mtime)
            else:
                self._check_again(file, source.fileno())
                self._copy_bytes(file, source.fileno(), status)

    def copy(self, is_last: bool) -> None:
        """Copy what is new, as far as the share of a core allows. The last time, it allows all."""
        for path in self._before.paths:  # which may only just have been made
            self._lookout.watch_folder(path)
        if is_last or self._search.is_due():
            with self._search.turn():
                found = [each for path in self._before.paths for each in files_under(path)]
            for path, status in sorted(found, key=lambda each: each[1].st_mtime):
                if path not in self._files:
                    self._files[path] = self._meet(path, status)
        if is_last or self._copying.is_due():
            with self._copying.turn():
                for file in self._files.values():
                    if file.owner != "other":
                        self._poll(file)
                    if file.copy and file.owner != "other":
                        self._await_writer(file, file.path)

    def _run(self) -> None:
        try:
            self.copy(is_last=False)
            while not self._is_over.wait(_POLL_S):
                self.copy(is_last=False)
            self.copy(is_last=True)
        except Exception as error:
            self.has_failed = True  # so that the silence is taken for no stall
            reason = reason_of(error) if isinstance(error, OSError) else repr(error)
            self._note("not-followed", reason=reason)
            self._link.say(f"The job's own logs are no longer followed: {reason}. The job goes on.")

    def finish(self) -> None:
        """Copy the job's last lines."""
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join(_LAST_COPY_S)
