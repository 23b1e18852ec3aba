"""Which files the processes on a GPU are writing. That is the evidence that a GPU is a run's."""

import contextlib
import os
import stat
from collections.abc import Sequence

from runlog.model.telemetry import GpuSample


def _written_by(pid: int) -> set[str]:
    """List the files that a process has open for writing. Only Linux tells, and only of one's own processes."""
    paths = set()
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    paths.add(os.readlink(descriptor.path))
    return paths


def files_by_gpu(samples: Sequence[GpuSample]) -> dict[int, set[str]]:
    """Return the real paths that each GPU's processes are writing, by the GPU's index."""
    pids = {gpu.index: [process["pid"] for process in gpu.processes or ()] for gpu in samples}
    written = {pid: _written_by(pid) for pid in set().union(*pids.values())}
    return {index: set().union(*(written[pid] for pid in own)) for index, own in pids.items()}
