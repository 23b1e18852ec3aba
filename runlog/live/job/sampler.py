"""Sampling the GPUs and the host into the run folder. It has a thread, since a failing GPU can hang the driver."""

import os
import threading
import time
from typing import Any

import psutil

from runlog.gpu.driver import Driver, NoGpu
from runlog.live.job import processes
from runlog.live.job.host import Host
from runlog.live.job.own_gpus import OwnGpus, owner_of
from runlog.live.job.supervisor import Link
from runlog.live.throttle import Throttle
from runlog.model import strict_json
from runlog.model.telemetry import RECORDING_SCHEMA
from runlog.recording import run_folder
from runlog.recording.appender import LineAppender

_LAST_SAMPLE_S = 2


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
        found = processes.under(self._link.supervisor_pid, but=[os.getpid()])
        return [each for each in found if each.pid != self._link.flags.witness_pid]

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
        for gpu in self.own_gpus.to_record(driver.sample(now_s)) if driver else ():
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
