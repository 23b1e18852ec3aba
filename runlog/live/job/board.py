"""How the nodes of one job find each other in a folder that other jobs may share, and tell of a stall or a kill.

A notice is a small file in the folder of the launch that it is for, so no later attempt can take it for its own.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runlog.model import strict_json
from runlog.model.settings import ReadOptions
from runlog.readers.run_folder.folder import RunFolder
from runlog.readers.run_folder.launch import Launch

_JOB = ".job"
# What every node of a job has alike. The first that is set decides.
_JOB_VARIABLES = (
    ("SLURM_JOB_ID", "SLURM_RESTART_COUNT"),
    ("PBS_JOBID",),
    ("LSB_JOBID", "LSB_JOBINDEX"),
    ("JOB_ID", "SGE_TASK_ID"),
    ("MASTER_PORT", "TORCHELASTIC_RUN_ID"),  # not MASTER_ADDR, which the first node may know as localhost
)
_NODE_NUMBER = re.compile(r"(?:(?:node|machine)[-_]|--)rank[= ]\d+", re.IGNORECASE)


def read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def write(path: Path, content: dict[str, Any]) -> None:
    """Write the file whole or not at all, since appending is not safe on a network file system."""
    temporary = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    with contextlib.suppress(OSError):
        try:
            temporary.write_text(strict_json.dumps(content))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def job_key(environment: Mapping[str, str]) -> str:
    """Return a digest of what the scheduler or the launcher calls the job, or "" if neither names it."""
    names: tuple[str, ...] = next((each for each in _JOB_VARIABLES if environment.get(each[0])), ())
    if not names:
        return ""
    if not environment.get("RANK"):  # then Slurm numbers the nodes, and each step of an allocation has its own
        names += ("SLURM_STEP_ID",)
    return hashlib.sha256(repr([environment.get(name) for name in names]).encode()).hexdigest()[:16]


def _counterpart(launch: Launch, node: str, launches: list[Launch]) -> Launch | None:
    """Find the launch of that node which began nearest in time to this one, and had not ended by then."""
    candidates = [
        each for each in launches if each.node == node and (each.is_alive or each.last_seen_s >= launch.started_s)
    ]
    return min(candidates, key=lambda each: abs(each.started_s - launch.started_s), default=None)


class Board:
    def __init__(self, launch: Path, environment: Mapping[str, str]) -> None:
        self._launch, self._key = launch, job_key(environment)
        self._folder = RunFolder(str(launch.parent), ReadOptions())
        self._known: dict[str, dict[str, Any]] = {}
        write(launch / _JOB, {"key": self._key})

    def _may_be_same_job(self, own: Launch, other: Launch) -> bool:
        """Say whether `other` may be of this job. One without a key yet may, since it checks each notice's key."""
        if read(Path(other.path, _JOB)).get("key", self._key) != self._key:
            return False
        if self._key or (own.rank is not None and other.rank is not None):
            return True
        return _NODE_NUMBER.sub("", own.command) == _NODE_NUMBER.sub("", other.command)

    def peers(self) -> list[Path]:
        """List the launches of this job's other nodes, in this attempt."""
        self._folder.poll_events()
        launches = [each for attempt in self._folder.attempts() for each in attempt]
        own = next((each for each in launches if os.path.basename(each.path) == self._launch.name), None)
        if own is None:
            return []
        launches = [each for each in launches if self._may_be_same_job(own, each)]
        nearest = [_counterpart(own, node, launches) for node in sorted({each.node for each in launches} - {own.node})]
        return [Path(each.path) for each in nearest if each and _counterpart(each, own.node, launches) is own]

    def post(self, topic: str, **content: Any) -> None:
        for peer in self.peers():
            write(peer / f".{topic}{self._key}", content | {"id": os.urandom(8).hex()})

    def news(self, topic: str) -> dict[str, Any]:
        """Return what another node of this job has posted since the last call, which may be nothing."""
        notice = read(self._launch / f".{topic}{self._key}")
        if not notice or notice == self._known.get(topic):
            return {}
        self._known[topic] = notice
        return notice
