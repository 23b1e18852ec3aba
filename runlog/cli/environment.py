"""The environment that runlog was started in, for the commands that it starts. runlog tunes its own."""

import contextlib
import os

GIVEN = dict(os.environ)
# In the C locale, Python has already set LC_CTYPE for itself. Linux remembers whether the caller had.
with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as _first:
    if b"\0LC_CTYPE=" not in b"\0" + _first.read():
        GIVEN.pop("LC_CTYPE", None)
