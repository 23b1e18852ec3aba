"""Where and when a failure came: its rank, its host, its time, and its place in the user's code."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from runlog.model.ending import Ending

# A launcher puts its own tag, which has the local rank, before the process's.
_RANK = re.compile(r"(?:\[(?:rank|default)\d+\]: ?)*\[(?:rank|default) ?(\d+)\]|^ *(\d+): ", re.IGNORECASE)
_HOST = re.compile(r"(?:(?:JOB|STEP) \S+ ON|srun: error:(?= \S+ task)|Node failure on|PID \d+ on node) (\w[\w.-]*)")
_STAMP = r"\d{4}-\d\d-\d\d[T _]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME = re.compile(rf"(?:^\W*|\]:? ?\[?|(?:CANCELLED|FAILED) AT |time +: )({_STAMP})")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_LIBRARY = re.compile(
    r"(?:site|dist)-packages|[/\\]lib(?:64)?[/\\]python\d|\\[Ll]ib\\|^<(?!ipython-input)|/bin/[\w-]+$|torchinductor_"
    r"|(?:^|/)torch/(?:nn|optim|autograd|cuda|amp|distributed|utils|fx|functional|_\w+)[/.]"  # built from source
)
_REPORTED = re.compile(r"host +: (?P<host>\S+)|rank +: (?P<rank>\d+) \(local_rank: (?P<local_rank>\d+)\)")


def rank_in(text: str) -> int | None:
    return int(found[1] or found[2]) if (found := _RANK.search(text)) else None


def host_in(text: str) -> str | None:
    return found[1] if (found := _HOST.search(text)) else None


def time_in(text: str) -> float | None:
    """Return a line's own stamp in Unix seconds. A time without a zone is local."""
    if (found := _TIME.search(text)) is None:
        return None
    try:
        return datetime.fromisoformat(found[1]).timestamp()
    except (ValueError, OverflowError):
        return None


def is_a_library(file: str) -> bool:
    return _LIBRARY.search(file) is not None


def own_frame_in(text: str) -> str | None:
    """Return the `file:line` of a traceback's frame, unless it is a library's."""
    found = _FRAME.search(text)
    return f"{found[1]}:{found[2]}" if found and not is_a_library(found[1]) else None


@dataclass(frozen=True)
class _Worker:
    line: int
    rank: int
    local_rank: int
    host: str | None
    time: float | None


class LauncherReports:
    """Reads torchrun's closing reports, the only place where it gives a worker's rank within the job."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        self._host: str | None = None
        self._time: float | None = None

    def take(self, line: int, text: str) -> None:
        if (found := _REPORTED.search(text)) is None:
            self._time = time_in(text)
        elif found["host"]:
            self._host = found["host"]
        else:
            self._workers.append(_Worker(line, int(found["rank"]), int(found["local_rank"]), self._host, self._time))
            self._host = self._time = None

    def completed(self, ending: Ending, until_line: int) -> Ending:
        """Add what a report between the ending and `until_line` says of its worker."""
        workers = [each for each in self._workers if (ending.line or 0) < each.line <= until_line]
        worker = next((each for each in workers if each.rank == ending.rank), None)
        if "local_rank: " in (ending.evidence or ""):
            worker = next((each for each in workers if each.local_rank == ending.rank), None)
        if worker is None:
            return ending
        return replace(ending, rank=worker.rank, host=ending.host or worker.host, time=ending.time or worker.time)
