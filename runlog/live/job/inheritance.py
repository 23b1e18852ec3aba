"""What the job inherits from runlog's caller: open files, and the environment."""

import contextlib
import os
from collections.abc import Iterable

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def descriptors() -> list[int]:
    """Those that the caller left open, beyond the standard three. Python marks its own as not to be inherited."""
    found = []
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):  # one was the listing's own
                if descriptor > 2 and os.get_inheritable(descriptor):
                    found.append(descriptor)
    return found


def let_go(inherited: Iterable[int]) -> None:
    """Close our copies and our input, so that a pipe ends or a lock is freed when the job closes its own."""
    for descriptor in inherited:
        os.close(descriptor)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)


def ask_for_whole_lines(environment: dict[str, str]) -> None:
    """Have every Python of the job run `startup/sitecustomize.py`, so that its lines come when they are printed."""
    given = environment.get("PYTHONPATH")
    environment["PYTHONPATH"] = f"{_STARTUP}{os.pathsep}{given}" if given else _STARTUP
