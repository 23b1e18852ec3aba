"""Seeing, from outside the job, which files it writes. Some are open for only a tenth of a millisecond at a time.

Linux's inotify tells at once that a file is being opened, but not by whom. A process always gets its lowest free
descriptor, so one look at that in /proc often comes before the file is closed. A miss proves nothing.
"""

import contextlib
import ctypes
import itertools
import os
import re
import select
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import psutil

from runlog.live.job.own_logs import LOG_NAME, TRAINER_STATE
from runlog.live.throttle import Allowance, Throttle

SAVE_FOLDER = re.compile(r"/checkpoint-\d+$")
_OPENED, _CREATED, _ONLY_FOLDER, _ONCE = 0x20, 0x100, 0x1000000, 0x80000000  # from inotify(7)
_EVENT = struct.Struct("iIII")  # the watch, the kind, a cookie, and the length of the name that follows
_LOOK_S, _WAIT_S = 0.0005, 0.25
_SHARE = 0.002  # of a core, for looking and again for listing the job's descriptors


def _open_for_writing(link: str) -> str | None:
    """Return the file that a link in /proc/PID/fd leads to, if it is open for writing."""
    with contextlib.suppress(OSError):
        path = os.readlink(link)
        if os.lstat(link).st_mode & 0o200 and os.readlink(link) == path:  # the descriptor is soon used again
            return path
    return None


def writers_of(path: str) -> Iterator[int]:
    """Yield the processes that have a file open for writing, as far as Linux shows them."""
    real_path = os.path.realpath(path)
    for pid in psutil.pids():
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
            if any(_open_for_writing(link.path) == real_path for link in links):
                yield pid


class Lookout:
    """Looks at the job's processes whenever a watched file is opened, or something is made in a watched folder."""

    def __init__(self, job_processes: Callable[[], Sequence[psutil.Process]]) -> None:
        self._job_processes = job_processes
        self._libc, self._inotify = ctypes.CDLL(None), -1
        self._folders: dict[int, str] = {}  # by watch
        self._next_links: list[str] = []  # where each process will have the next file that it opens
        self._seen: set[str] = set()

    def start(self, is_over: threading.Event) -> None:
        if sys.platform == "linux":
            self._inotify = self._libc.inotify_init1(os.O_CLOEXEC)
        if self._inotify >= 0:
            threading.Thread(target=self._run, args=(is_over,), daemon=True).start()

    def _watch(self, path: str, events: int) -> int:
        if self._inotify < 0:
            return -1
        return int(self._libc.inotify_add_watch(self._inotify, os.fsencode(path), ctypes.c_uint32(events)))

    def watch_folder(self, path: str) -> None:
        self._folders[self._watch(path, _CREATED | _ONLY_FOLDER)] = path

    def watch_next_opening(self, path: str) -> None:
        self._watch(path, _OPENED | _ONCE)

    def has_seen(self, path: str) -> bool:
        """Say whether the job was seen to write a file since this was last asked."""
        if (real_path := os.path.realpath(path)) not in self._seen:
            return False
        self._seen.remove(real_path)
        return True

    def _look_at(self, link: str) -> None:
        if path := _open_for_writing(link):
            if LOG_NAME.search(os.path.basename(path)):
                self._seen.add(path)
            if SAVE_FOLDER.search(folder := os.path.dirname(path)):  # the weights are open for much longer
                self._seen.add(os.path.join(folder, TRAINER_STATE))

    def _list_descriptors(self) -> None:
        self._next_links = []
        for process in self._job_processes():
            with contextlib.suppress(OSError):
                used = set(os.listdir(folder := f"/proc/{process.pid}/fd"))
                self._next_links.append(f"{folder}/{next(n for n in itertools.count() if str(n) not in used)}")
                for name in used:
                    self._look_at(f"{folder}/{name}")

    def _look(self) -> None:
        until_s = time.monotonic() + _LOOK_S  # the news comes a moment before the descriptor does
        while time.monotonic() < until_s:
            for link in self._next_links:
                self._look_at(link)

    def _watch_new_saves(self, events: bytes) -> None:
        offset = 0
        while offset < len(events):
            watch, _, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            if watch in self._folders and SAVE_FOLDER.search(path := os.path.join(self._folders[watch], name)):
                self.watch_folder(path)

    def _run(self, is_over: threading.Event) -> None:
        looking, listing = Allowance(_SHARE, time.thread_time), Throttle(_SHARE, is_strict=True)
        poller = select.poll()
        poller.register(self._inotify, select.POLLIN)
        while not is_over.is_set():
            if listing.is_due():
                with listing.turn():
                    self._list_descriptors()
            if not looking.is_left():
                is_over.wait(_WAIT_S)
            elif poller.poll():
                with looking.spending():
                    self._look()
                    self._watch_new_saves(os.read(self._inotify, 65536))
