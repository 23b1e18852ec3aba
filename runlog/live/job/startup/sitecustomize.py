"""Make a Python job write each line to a pipe when it is complete, as it would to a terminal.

`runlog run` puts this folder on the job's PYTHONPATH, so any version of Python may run this file. PYTHONUNBUFFERED
would write a line in pieces, between which another rank's can land. A pseudo-terminal would bring colours and pagers.
"""

import os
import stat
import sys

try:
    if stat.S_ISFIFO(os.fstat(1).st_mode):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
except (AttributeError, OSError):
    pass

# Give way to the job's own sitecustomize. Python expects the ImportError if there is none.
if sys.version_info[0] >= 3:  # noqa: UP036, as Python 2 would empty this module once it is no longer listed
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    del sys.modules[__name__]
    __import__(__name__)
