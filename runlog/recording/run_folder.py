"""Where things are in the folder of `runlog run`. A launch is one start of the command on one node."""

import itertools
import os
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

VERSION = 2  # each launch states its own
FOLDER_VARIABLE, LAUNCH_VARIABLE = "RUNLOG_DIR", "RUNLOG_LAUNCH"
ATTEMPT_VARIABLE, RESUME_VARIABLE = "RUNLOG_ATTEMPT", "RUNLOG_RESUME_FROM"

# In a launch's folder.
LAUNCH_NAME = re.compile(r"node-(?P<node>.+)-launch-(?P<number>\d{1,9})")
EVENTS, OUTPUT, TIMES, SAMPLES, STACKS = "job.jsonl", "output.log", "times.csv", "samples.jsonl", "stacks.txt"
STEPS, ABOUT, FOLLOWED = "steps-rank{rank}.jsonl", "about.jsonl", "followed"
TIMES_HEADER, TIMES_ROW = b"time,bytes,lines\n", b"%.6f,%d,%d\n"

# Whose a followed file is. It is `likely` the job's if it lies in a followed folder and no writer was seen,
# and `doubtful` if it was also being written to just before the job began. Neither is enough to stop the job.
Owner = Literal["job", "likely", "doubtful", "other"]


def times_of(copy: Path) -> Path:
    """Return the file that says when each line of a followed log's copy was written."""
    return copy.parent.with_suffix(f".{TIMES}")


def holds_launches(folder: str, names: Iterable[str]) -> bool:
    return any(LAUNCH_NAME.fullmatch(name) and os.path.isfile(os.path.join(folder, name, EVENTS)) for name in names)


def launcher_rank() -> int | None:
    # Under mpirun, every rank inherits the batch script's SLURM_PROCID.
    said = os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("SLURM_PROCID") or ""
    return int(said) if said.isdecimal() else None


def pid_space() -> str | None:
    """Name this boot and this container, within which a process id has its meaning. A host's name says neither."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def _first_new(parent: Path, names: Iterable[str]) -> Path:
    """Make the first of these folders that is new. That is atomic, also on a network file system."""
    parent.mkdir(parents=True, exist_ok=True)
    for name in names:
        try:
            (parent / name).mkdir()
        except FileExistsError:
            continue
        break
    return parent / name


def new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    return _first_new(Path("runlogs"), itertools.chain([stamp], (f"{stamp}-{each}" for each in itertools.count(2))))


def new_launch(folder: Path, node: str) -> Path:
    return _first_new(folder, (f"node-{node}-launch-{each}" for each in itertools.count(1)))


def open_to_append(path: Path) -> int:
    """Open a launch's file, and return its descriptor.

    The job's output is kept as it was printed, secrets and all, so no umask opens it to users outside the group.
    """
    is_output = path.name == OUTPUT or path.parent.parent.name == FOLLOWED
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o660 if is_output else 0o666)


def discard(launch: Path) -> None:
    """Remove the launch of a command that never started, since that is no attempt."""
    shutil.rmtree(launch, ignore_errors=True)


def steps_folder() -> Path | None:
    """Find the folder for the job's own records under `runlog run`. A container may know only the run's folder."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return None
    if launch := os.environ.get(LAUNCH_VARIABLE):
        return Path(folder, launch)
    return max(Path(folder).glob("node-*-launch-*"), key=os.path.getmtime, default=Path(folder))
