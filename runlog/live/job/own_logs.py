"""Finding the logs under `--follow`, and where each ended before the job began. The job waits for this."""

import contextlib
import itertools
import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runlog.recording.run_folder import LAUNCH_NAME

TRAINER_STATE = "trainer_state.json"
LOG_NAME = re.compile(r"\.(jsonl|ndjson|[ct]sv|log|out|err|txt)$|tfevents|^(log|trainer_state)\.json$|^log$", re.I)
_MOST_ENTRIES, _MOST_IN_A_FOLDER = 10_000, 2_000  # a data set may lie under the folder
_PROOF_BYTES = 256


def files_under(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the file itself, or the files in a folder that are named like logs, nearest first."""
    waiting, left = deque([path]), _MOST_ENTRIES
    while waiting and left > 0:
        with contextlib.suppress(OSError):
            status = os.stat(each := waiting.popleft())
            if stat.S_ISREG(status.st_mode):
                yield each, status
                continue
            with os.scandir(each) as listing:
                entries = list(itertools.islice(listing, _MOST_IN_A_FOLDER))
            left -= len(entries)
            for entry in entries:
                if entry.name.startswith(".") or LAUNCH_NAME.fullmatch(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                elif entry.is_file(follow_symlinks=False) and LOG_NAME.search(entry.name):
                    waiting.appendleft(entry.path)


@dataclass(frozen=True)
class Mark:
    """A place in a file, with the first bytes and the last before it, which tell if the file is later written anew."""

    offset: int = 0
    proof: bytes = b""

    @classmethod
    def at(cls, descriptor: int, offset: int) -> "Mark":
        count = min(offset, _PROOF_BYTES)
        return cls(offset, os.pread(descriptor, count, 0) + os.pread(descriptor, count, offset - count))


@dataclass(frozen=True)
class Before:
    """The followed paths as they stood when the job began."""

    paths: Sequence[str] = ()
    time_s: float = field(default_factory=time.time)
    files: dict[str, tuple[os.stat_result, Mark]] = field(default_factory=dict)
    outputs: list[os.stat_result] = field(default_factory=list)  # runlog's own, which may go to a followed file
    trainer_states: list[bytes] = field(default_factory=list)  # the newest under each path; a resumed job repeats it

    @classmethod
    def of(cls, paths: Sequence[str]) -> "Before":
        before = cls(paths, outputs=[os.fstat(1), os.fstat(2)])
        for files in (dict(files_under(path)) for path in paths):
            for path, status in files.items():
                with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                    before.files[path] = status, Mark.at(file.fileno(), status.st_size)
            if states := [(status.st_mtime, path) for path, status in files.items() if path.endswith(TRAINER_STATE)]:
                with contextlib.suppress(OSError):
                    before.trainer_states.append(Path(max(states)[1]).read_bytes())
        return before
