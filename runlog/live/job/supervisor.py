"""Starting the job and staying with it to its end. Nothing here reads what it prints, or imports anything heavy."""

import contextlib
import math
import os
import re
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runlog.live.job import processes, signals
from runlog.live.job.channels import channels
from runlog.live.job.flags import Flags
from runlog.live.job.journal import Journal
from runlog.live.job.signals import RELAYED, STOPS, Inbox, Witness
from runlog.model.errors import RunlogError, reason_of
from runlog.model.text import printable
from runlog.recording import run_folder

if TYPE_CHECKING:
    import psutil

_POLL_S = 0.05
_UNKILLABLE_S = 10  # a process that is stuck in the driver outlives SIGKILL
_SUMMARY_S = 60
_LAST_WORDS_S = 0.1  # for what a job prints as it is suspended, such as the codes that leave a full screen
_SUSPENDING_S = 5  # a job that handles Ctrl-Z has stopped itself by then, or goes on
_FLOOD_BYTES, _ADDED_SHARE = 64 * 2**20, 0.03


@dataclass(frozen=True)
class Job:
    command: list[str]
    environment: Mapping[str, str]
    out: str | None
    grace_s: float
    interval_s: float
    has_alerts: bool


@dataclass(frozen=True)
class Link:
    """Connects the monitor to the supervisor. `line` carries a reason to stop the job, and closes at the job's end."""

    folder: Path
    launch: Path
    supervisor_pid: int
    line: socket.socket
    flags: Flags

    def wait(self, seconds: float | None) -> bool:
        """Wait so long at most, and say whether the job or the supervisor has ended."""
        return bool(select.select([self.line], [], [], seconds)[0])

    def end_line(self) -> None:
        """End the job's unfinished line, so that runlog's words do not run on from a progress bar."""
        if self.flags.is_mid_line:
            self.flags.is_mid_line = False
            with contextlib.suppress(OSError):
                os.write(2, b"\n")

    def say(self, message: str) -> None:
        self.end_line()
        with contextlib.suppress(OSError):
            os.write(2, f"runlog: {printable(message)}\n".encode())


class NotStarted(RunlogError):
    """The command itself cannot be run. `code` is the one that a shell would give."""

    def __init__(self, name: str, error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError) and not os.path.exists(name)
        way_out = "Check its name and PATH" if is_missing else "Name its interpreter first, as in `python train.py`"
        super().__init__(f"{name}: {'no such command' if is_missing else reason_of(error)}. {way_out}.")
        self.code = 127 if isinstance(error, FileNotFoundError) else 126


def _node_name() -> str:
    rank = run_folder.launcher_rank()
    return re.sub(r"[^\w.-]", "_", socket.gethostname()) if rank is None else str(rank)


class Supervisor:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._codes: dict[int, int] = {}
        self._unrelayed: list[tuple[int, float]] = []
        self._received_s: dict[int, float] = {}  # when each signal last came
        self._relayed: set[int] = set()
        self._stopped_by: int | None = None
        self._kill_at_s = math.inf
        self._is_impatient = self._has_killed = False
        self._inherited = processes.inherited_descriptors()
        self._pid = self._monitor_pid = 0
        self._began_s, self._ended_s = time.monotonic(), 0.0
        self._line, theirs = socket.socketpair()
        self._is_line_open = True
        launch = None
        try:
            folder = Path(job.out) if job.out else run_folder.new_folder()
            launch = run_folder.new_launch(folder, _node_name())
            self._link = link = Link(folder, launch, os.getpid(), theirs, Flags.shared())
            self._journal = Journal(launch, link.flags, link.say)
            self._journal.event("start", **self._about())
            if failure := self._journal.write():
                raise failure
            self._channels = channels(self._journal.output, link.flags, link.say)
        except OSError as error:
            if launch:
                run_folder.discard(launch)
            reason = "it is not a folder" if isinstance(error, FileExistsError) else reason_of(error)
            raise RunlogError(
                f"Cannot record in {job.out or 'runlogs'}: {reason}. The command was not started; choose another --out."
            ) from error
        self._inbox, self._witness = Inbox(), Witness(link.flags)

    def _about(self) -> dict[str, Any]:
        return {
            "version": run_folder.VERSION,
            "command": self._job.command,
            "host": socket.gethostname(),
            "rank": run_folder.launcher_rank(),
            "pid": os.getpid(),
            "pid_space": run_folder.pid_space(),
            "interval_s": self._job.interval_s,
            "deadline": int(end) if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal() else None,
        }

    def _prepare_job(self) -> None:
        """Set up the outputs and signals in the job's process, before its command runs."""
        for each in self._channels:
            for target in each.targets:
                os.dup2(each.theirs, target)
        self._inbox.restore()

    def _spawn(self) -> None:
        command, environment = self._job.command, dict(self._job.environment)
        environment[run_folder.FOLDER_VARIABLE] = os.path.abspath(self._link.folder)
        environment[run_folder.LAUNCH_VARIABLE] = self._link.launch.name
        if not os.isatty(1):
            processes.ask_for_whole_lines(environment)
        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=self._prepare_job)
        except OSError as error:
            run_folder.discard(self._link.launch)
            if not self._job.out:
                with contextlib.suppress(OSError):
                    os.removedirs(self._link.folder)
            raise NotStarted(command[0], error) from error
        self._pid = self._process.pid
        for each in self._channels:
            os.close(each.theirs)
        processes.close_inherited(self._inherited)

    def _fork(self, monitor: Callable[[Link], None]) -> None:
        try:
            self._monitor_pid = os.fork()
        except OSError as error:
            self._link.say(f"Cannot watch the job: {reason_of(error)}. It goes on, and its output is recorded.")
        else:
            if not self._monitor_pid:
                try:
                    self._inbox.leave_to_parent()
                    for descriptor in (self._line.detach(), *(each.ours for each in self._channels)):
                        os.close(descriptor)
                    self._journal.leave_to_parent()
                    monitor(self._link)
                    os._exit(0)
                finally:
                    os._exit(1)
        self._link.line.close()

    def _processes(self) -> "list[psutil.Process]":
        return processes.under(os.getpid(), but=(self._monitor_pid, self._link.flags.witness_pid))

    def _terminate(self) -> None:
        if self._kill_at_s == math.inf:
            self._kill_at_s = time.monotonic() + self._job.grace_s
            processes.send(self._processes(), signal.SIGTERM, signal.SIGCONT)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = change
                if pid == self._witness.pid:
                    self._witness.changed(status)
                elif os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    if pid == self._pid:
                        self._stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else None
                        self._link.flags.suspend(self._stopped_by is not None)
                elif pid in (self._pid, self._monitor_pid):
                    self._codes[pid] = os.waitstatus_to_exitcode(status)
                    if pid == self._pid:
                        self._ended_s = time.time()
                    elif not self._has_ended:
                        self._link.say("The job is no longer watched. It goes on, and its output is recorded.")

    def _resize(self) -> None:
        # The job hears of the new size as early as we do, and may have asked too soon.
        if sum(each.resize() for each in self._channels) and not self._has_ended:
            processes.send(self._processes(), signal.SIGWINCH)

    def _on_signal(self, number: int) -> None:
        if number in (signal.SIGWINCH, signal.SIGCONT):  # nobody is told of a new size while suspended
            self._resize()
        if number == signal.SIGCONT:
            self._resume()
        if number not in RELAYED:
            return
        is_ignored = number in self._inbox.ignored
        self._received_s[number] = time.monotonic()
        if not self._has_ended:
            self._journal.event("signal", name=signals.name_of(number), is_ignored=is_ignored)
            self._unrelayed.append((number, time.monotonic()))  # the job may have set a handler even if it is ignored
        elif number in STOPS and not is_ignored:
            self._is_impatient = True

    def _relay(self) -> None:
        while self._unrelayed and not self._has_ended:
            number, received_s = self._unrelayed[0]
            was_sent_to_all = self._witness.has_seen(number, received_s)
            if was_sent_to_all is None:
                return
            del self._unrelayed[0]
            with contextlib.suppress(OSError):
                if not was_sent_to_all or os.getpgid(self._pid) != os.getpgrp():
                    os.kill(self._pid, number)
                    self._relayed.add(number)
        self._unrelayed.clear()

    def _follow_suspension(self) -> None:
        """Stop after Ctrl-Z, once the job has. If only the job was told to stop, nobody would wake runlog again."""
        asked_s = self._received_s.get(signal.SIGTSTP)
        if asked_s is None or self._stopped_by is None or self._unrelayed or self._has_ended:
            return
        del self._received_s[signal.SIGTSTP]
        if self._stopped_by == signal.SIGTSTP or time.monotonic() < asked_s + _SUSPENDING_S:
            time.sleep(_LAST_WORDS_S)
            self._reap()
            if self._stopped_by is not None:
                signals.take_default_action(signal.SIGTSTP)

    def _resume(self) -> None:
        self._unrelayed = [each for each in self._unrelayed if each[0] != signal.SIGTSTP]
        self._reap()
        if self._stopped_by is not None and not self._has_ended:
            os.kill(self._pid, signal.SIGCONT)

    def _wait(self, longest_s: float | None) -> None:
        """Wait until a signal or a word from the monitor comes, and deal with it."""
        watched: list[Inbox | socket.socket] = [self._inbox, self._line] if self._is_line_open else [self._inbox]
        ready = select.select(watched, [], [], longest_s)[0]
        if self._inbox in ready:
            for number in self._inbox.take():
                self._on_signal(number)
        self._reap()
        if self._line in ready:
            reason = self._line.recv(65536).decode(errors="replace")
            self._is_line_open = bool(reason)
            if reason and not self._has_ended and self._kill_at_s == math.inf:
                self._journal.event("kill", reason=reason)
                self._has_killed = True
                self._terminate()
        self._relay()
        self._follow_suspension()
        if time.monotonic() >= self._kill_at_s:
            processes.send(self._processes(), signal.SIGKILL)

    @property
    def _has_ended(self) -> bool:
        return self._pid in self._codes

    def _clear_up(self) -> None:
        code = self._codes[self._pid]
        # A shell script dies of the signal, and leaves its children running.
        if any(code in (-number, 128 + number) for number in self._relayed.intersection(STOPS)):
            self._terminate()
        while self._kill_at_s < math.inf and (left := self._processes()):
            if time.monotonic() > self._kill_at_s + _UNKILLABLE_S:
                self._link.say(f"SIGKILL did not end process {', '.join(str(each.pid) for each in left)}.")
                break
            if self._is_impatient:
                self._kill_at_s = min(self._kill_at_s, time.monotonic())
            self._wait(_POLL_S)
        self._kill_at_s, self._is_impatient = math.inf, False
        self._witness.close()
        for each in self._channels:
            each.finish()
        while not all(each.is_done(_POLL_S) for each in self._channels) and not self._is_impatient:
            self._wait(0)
        if code:
            for each in self._channels:
                each.restore_terminal()

    def _await_summary(self) -> None:
        self._line.shutdown(socket.SHUT_WR)
        # Reading a flood of output can take longer than the job that printed it.
        is_flood = self._journal.output_bytes > _FLOOD_BYTES and not self._job.has_alerts
        wait_s = min(_SUMMARY_S, _ADDED_SHARE * (time.monotonic() - self._began_s)) if is_flood else _SUMMARY_S
        until_s = time.monotonic() + wait_s
        while self._monitor_pid and self._monitor_pid not in self._codes:
            if self._is_impatient or time.monotonic() >= until_s:
                os.kill(self._monitor_pid, signal.SIGKILL)
                break
            self._wait(max(0, until_s - time.monotonic()))
        if self._codes.get(self._monitor_pid) != 0:
            self._link.say(f"For the summary: runlog summarize {self._link.folder}")

    def run(self, monitor: Callable[[Link], None]) -> int:
        """Run the job, and return its exit code, or 128 + N after signal N.

        If it died of a signal that runlog received, runlog dies of that too. Only so does Ctrl-C end a shell's loop.
        """
        processes.adopt_orphans()
        self._spawn()
        self._witness.start()
        self._fork(monitor)
        self._inbox.start()
        self._journal.start()
        for each in self._channels:
            each.start()
        while not self._has_ended:
            self._wait(_POLL_S if self._unrelayed or self._kill_at_s < math.inf else None)
        self._clear_up()
        code = self._codes[self._pid]
        self._journal.end(time=self._ended_s, code=code if code >= 0 else None, signal=-code if code < 0 else None)
        self._await_summary()
        if -code in self._received_s and not self._has_killed:
            signals.take_default_action(-code)
        return code if code >= 0 else 128 - code
