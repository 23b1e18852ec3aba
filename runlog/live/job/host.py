"""Measuring the job's processes, and what is left of the host's memory and disk."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from runlog.live.throttle import Throttle

CGROUPS = Path("/sys/fs/cgroup")
# Versions 2 and 1: the folder, the files of the limit, the use and the kills, and the prefix of the page cache's keys.
_LAYOUTS = {
    "": ("memory.max", "memory.current", "memory.events", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", "total_"),
}


def _counters(path: Path) -> dict[str, int]:
    return {key: int(value) for key, value in map(str.split, path.read_text().splitlines())}


class HostMemory:
    """Reads the host's memory, and that of the control groups through which Slurm and containers limit a job."""

    def __init__(self, membership: str) -> None:
        self._groups: list[tuple[Path, tuple[str, str, str, str]]] = []  # the innermost first
        for line in membership.splitlines():
            _, controller, name = line.split(":", 2)
            if layout := _LAYOUTS.get(controller):
                own = CGROUPS / controller / name.lstrip("/")
                folders = [each for each in (own, *own.parents) if each.is_relative_to(CGROUPS)]
                self._groups += [(each, layout) for each in folders if (each / layout[0]).exists()]

    def _limits(self, machine_bytes: int) -> Iterator[tuple[int, int]]:
        for folder, (limit_name, use_name, _, prefix) in self._groups:
            with contextlib.suppress(OSError, ValueError, KeyError):  # no limit is spelt "max"
                if (limit := int((folder / limit_name).read_text())) < machine_bytes:
                    stats = _counters(folder / "memory.stat")
                    cached = stats[f"{prefix}active_file"] + stats[f"{prefix}inactive_file"]
                    yield max(0, limit - int((folder / use_name).read_text()) + cached), limit

    def left(self) -> tuple[int, int]:
        """Return the available bytes and the limit, for the limit that leaves the fewest."""
        machine = psutil.virtual_memory()
        return min([(machine.available, machine.total), *self._limits(machine.total)])

    def oom_kills(self) -> int:
        if self._groups:
            folder, (_, _, events_name, _) = self._groups[0]
            with contextlib.suppress(OSError, ValueError):
                return _counters(folder / events_name).get("oom_kill", 0)
        return 0


def _tightest_disk(folders: list[str]) -> tuple[int, int] | None:
    usages = []
    for folder in folders:
        with contextlib.suppress(OSError):
            usages.append(shutil.disk_usage(folder))
    return min(((each.free, each.total) for each in usages if each.total), default=None)


class Host:
    def __init__(self, supervisor_pid: int, folder: str) -> None:
        self._supervisor = psutil.Process(supervisor_pid)
        # The working directory of a container may be one that nothing can be written to.
        self._folders = [folder, "."] if os.access(".", os.W_OK) else [folder]
        membership = Path("/proc/self/cgroup")
        self.memory = HostMemory(membership.read_text() if membership.exists() else "")
        self._cpu_s, self._peak_bytes = 0.0, 0
        self._walking = Throttle(0.005, is_strict=True)

    def _cpu(self, processes: list[psutil.Process]) -> float:
        """Return the job's CPU time so far. An ended process is in the total of the parent that waited for it."""
        total_s = 0.0
        for each in (self._supervisor, *processes):
            with contextlib.suppress(psutil.Error):
                times = each.cpu_times()
                total_s += times.children_user + times.children_system
                if each is not self._supervisor:
                    total_s += times.user + times.system
        self._cpu_s = max(self._cpu_s, round(total_s, 3))
        return self._cpu_s

    def _held_bytes(self, processes: list[psutil.Process]) -> int | None:
        """Measure the job's memory, counting shared pages once. That is slow, so it often returns None instead."""
        if len(processes) > 1 and not self._walking.is_due():
            return None
        total = 0
        with self._walking.turn():
            for each in processes:
                with contextlib.suppress(psutil.Error):
                    memory = each.memory_full_info() if len(processes) > 1 else each.memory_info()
                    total += getattr(memory, "pss", memory.rss)
        self._peak_bytes = max(self._peak_bytes, total)
        return total or None

    def sample(self, processes: list[psutil.Process]) -> dict[str, Any]:
        available_bytes, limit_bytes = self.memory.left()
        free_bytes, size_bytes = _tightest_disk(self._folders) or (None, None)
        return {
            "cpu_s": self._cpu(processes),
            "memory_bytes": self._held_bytes(processes),
            "peak_bytes": self._peak_bytes or None,
            "available_bytes": available_bytes,
            "limit_bytes": limit_bytes,
            "disk_free_bytes": free_bytes,
            "disk_size_bytes": size_bytes,
        }
