"""Which of a machine's GPUs are the job's."""

from collections.abc import Callable
from typing import Literal

import psutil

from runlog.model.telemetry import GpuSample

Owner = Literal["job", "other", "unknown"]


def owner_of(pid: int, supervisor_pid: int) -> Owner:
    """The driver gives the host's process ids, which mean nothing in a container."""
    try:
        lineage = [pid, *(each.pid for each in psutil.Process(pid).parents())]
    except (psutil.Error, ValueError, OverflowError):
        return "unknown"
    return "job" if supervisor_pid in lineage else "other"


class OwnGpus:
    """`are_named` says that `--gpu` chose the GPUs that are sampled."""

    def __init__(self, owner_of: Callable[[int], Owner], are_named: bool) -> None:
        self._owner_of, self._are_named = owner_of, are_named
        self._owners: dict[int, Owner] = {}  # by process id
        self._users: dict[int, set[Owner]] = {}  # by index. A lost GPU lists no processes, so its last list stands
        self._ever_used: set[int] = set()
        self._ecc: dict[int, int | None] = {}
        self.in_use: frozenset[int] = frozenset()  # by the job, beyond doubt

    def _see_processes(self, samples: list[GpuSample]) -> None:
        pids = {each["pid"] for gpu in samples for each in gpu.processes or ()}
        self._owners = {pid: self._owners.get(pid) or self._owner_of(pid) for pid in pids}
        for gpu in samples:
            if gpu.processes or (gpu.processes is not None and not gpu.lost):
                self._users[gpu.index] = {self._owners[each["pid"]] for each in gpu.processes}
        self._ever_used |= {index for index, users in self._users.items() if "job" in users}
        self.in_use = frozenset(gpu.index for gpu in samples if self._is_in_use(gpu))

    def _is_in_use(self, gpu: GpuSample) -> bool:
        users, was_given = self._users.get(gpu.index, set()), gpu.visible or self._are_named
        return "job" in users or bool(was_given and "unknown" in users and not self._ever_used)

    def _has_fault(self, gpu: GpuSample) -> bool:
        before, self._ecc[gpu.index] = self._ecc.get(gpu.index), gpu.ecc_uncorrected
        return bool(gpu.lost or gpu.xids or (before is not None and (gpu.ecc_uncorrected or 0) > before))

    def to_record(self, samples: list[GpuSample]) -> list[GpuSample]:
        """Leave out the GPUs that only others use, once the job shows on some GPU. In a container it never shows.

        A fault of a GPU that was neither given to the job nor used by it is kept, and marked as not the job's.
        """
        self._see_processes(samples)
        kept = []
        for gpu in samples:
            users, has_fault = self._users.get(gpu.index), self._has_fault(gpu)
            if gpu.visible is False:
                continue
            if gpu.visible or self._are_named or gpu.index in self._ever_used:
                kept.append(gpu)
            elif has_fault and (self._ever_used or users == {"other"}):
                gpu.visible = False
                kept.append(gpu)
            elif not (self._ever_used and users):
                kept.append(gpu)
        return kept
