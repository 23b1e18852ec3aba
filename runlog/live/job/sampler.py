"""Sampling the host and the job's GPUs into the run folder, from a thread, since a failing GPU can hang the driver."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import psutil

from runlog.gpu.driver import Driver, NoGpu
from runlog.live.job.supervisor import Link
from runlog.live.throttle import Throttle
from runlog.model import strict_json
from runlog.model.telemetry import RECORDING_SCHEMA, GpuSample
from runlog.recording import run_folder
from runlog.recording.appender import LineAppender

CGROUPS = Path("/sys/fs/cgroup")
# Versions 2 and 1: the folder, the files of the limit, the use and the kills, and the prefix of the page cache's keys.
_LAYOUTS = {
    "": ("memory.max", "memory.current", "memory.events", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", "total_"),
}
_LAST_SAMPLE_S = 2

Owner = Literal["job", "other", "unknown"]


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


def owner_of(pid: int, supervisor_pid: int) -> Owner:
    """Say whose process this is. The driver gives the host's process ids, which mean nothing in a container."""
    try:
        lineage = [pid, *(each.pid for each in psutil.Process(pid).parents())]
    except (psutil.Error, ValueError, OverflowError):
        return "unknown"
    return "job" if supervisor_pid in lineage else "other"


class OwnGpus:
    """Works out which of a machine's GPUs are the job's. `are_named` says that `--gpu` chose those sampled."""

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


class Sampler:
    def __init__(self, link: Link, gpu: str | None, interval_s: float) -> None:
        self._link, self._gpu, self._interval_s = link, gpu, interval_s
        self._host = Host(link.supervisor_pid, str(link.launch))
        self._oom_kills = self._host.memory.oom_kills()
        self._appender: LineAppender | None = None
        self._processes: list[psutil.Process] = []
        self._search = Throttle(0.003, is_strict=True, forgives_once=True)  # it reads every process of the machine
        self.own_gpus = OwnGpus(lambda pid: owner_of(pid, link.supervisor_pid), are_named=gpu is not None)
        self._is_over = threading.Event()
        self.cannot_write = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def job_processes(self) -> list[psutil.Process]:
        return self._link.job_processes(os.getpid())

    def write(self, *events: dict[str, Any]) -> None:
        try:
            self._appender = self._appender or LineAppender(self._link.launch / run_folder.SAMPLES)
            self._appender.append("\n".join(map(strict_json.dumps, events)))
            self.cannot_write = False
        except OSError:
            self.cannot_write = True

    def _round(self, driver: Driver | None) -> None:
        if self._search.is_due():
            with self._search.turn():
                self._processes = self.job_processes()
        now_s = time.time()
        events = [{"type": "host", "time": now_s} | self._host.sample(self._processes)]
        samples = self.own_gpus.to_record(driver.sample(now_s)) if driver else []
        for gpu in samples:
            readings = {key: value for key, value in gpu.to_dict().items() if value is not None and key != "processes"}
            events.append({"type": "gpu", "time": now_s} | readings)
        if self._link.flags.has_no_room_for_samples:  # the output is still recorded, so a hang can still be seen
            events = []
        if (kills := self._host.memory.oom_kills()) > self._oom_kills:
            self._oom_kills = kills
            events.append({"type": "oom", "time": now_s})
        if events:
            self.write(*events)

    def _start_driver(self) -> Driver | None:
        try:
            return Driver(self._gpu)
        except NoGpu as cause:
            if cause.unexpected:
                self._link.say(f"The GPUs are not sampled: {cause}.")
            return None

    def _run(self) -> None:
        driver, has_complained, is_last = self._start_driver(), False, False
        self.write(
            {"type": "start", "time": time.time(), "schema": RECORDING_SCHEMA, "driver": driver and driver.version}
        )
        while True:
            began_s = time.monotonic()
            try:
                self._round(driver)
            except Exception as error:
                if not has_complained:
                    self._link.say(f"A sample of the GPUs and the host failed: {error!r}.")
                has_complained = True
            if is_last:
                return
            is_last = self._is_over.wait(max(0, began_s + self._interval_s - time.monotonic()))

    def finish(self) -> None:
        """Take a last sample, in which a fault that ended the job may show."""
        self._is_over.set()
        self._thread.join(_LAST_SAMPLE_S)
