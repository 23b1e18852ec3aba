"""The job's processes: finding and signalling them, and the open files and environment that they inherit."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_SET_CHILD_SUBREAPER = 36
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def adopt_orphans() -> None:
    """Make a worker whose parent has died our child and not init's, so that it can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def under(root: int, but: Collection[int | None]) -> "list[psutil.Process]":
    """List the descendants of `root`, parents first. Those in `but` are left out, with all that is under them."""
    import psutil

    found: list[psutil.Process] = []
    left_out = set(but)
    with contextlib.suppress(psutil.Error):
        for each in psutil.Process(root).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if each.pid in left_out or each.ppid() in left_out:
                    left_out.add(each.pid)
                else:
                    found.append(each)
    return found


def already_under_us() -> "list[psutil.Process]":
    """List our descendants before a job starts, such as a shell's `>(tee log)` or what an alert left running."""
    try:
        if sys.platform == "linux":  # most often there is none, and the job need not wait for psutil
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    return under(os.getpid(), but=())


def send(processes: "list[psutil.Process]", *numbers: int) -> None:
    import psutil

    for number in numbers:
        for each in processes:
            with contextlib.suppress(psutil.Error):
                each.send_signal(number)


def inherited_descriptors() -> list[int]:
    """List the descriptors above 2 that the caller left open. Python marks its own as not to be inherited."""
    found = []
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # one was the listing's own
                if descriptor > 2 and os.get_inheritable(descriptor):
                    found.append(descriptor)
    return found


def close_inherited(inherited: Iterable[int]) -> None:
    """Close our copies and our input, so that a pipe ends or a lock is freed when the job closes its own."""
    for descriptor in inherited:
        os.close(descriptor)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)


def ask_for_whole_lines(environment: dict[str, str]) -> None:
    """Have every Python of the job run `startup/sitecustomize.py`, so that its lines come when they are printed."""
    given = environment.get("PYTHONPATH")
    environment["PYTHONPATH"] = f"{_STARTUP}{os.pathsep}{given}" if given else _STARTUP
