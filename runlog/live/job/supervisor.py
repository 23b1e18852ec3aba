"""Starting one attempt and staying with it to its end. Nothing here reads its output, or imports anything heavy."""

import contextlib
import json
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
from runlog.live.job.own_logs import Before
from runlog.live.job.retry import Policy, Restart
from runlog.live.job.signals import RELAYED, STOPS, Inbox, Witness
from runlog.model.errors import RunlogError, reason_of
from runlog.model.text import printable
from runlog.recording import run_folder

if TYPE_CHECKING:
    import psutil

_POLL_S = 0.05
_UNKILLABLE_S = 10  # a process that is stuck in the driver outlives SIGKILL
_SUMMARY_S = 60
_VERDICT_S = 900  # a restart depends on the summary, so that is worth a longer wait
_LAST_WORDS_S = 0.1  # for what a job prints as it is suspended, such as the codes that leave a full screen
_SUSPENDING_S = 5  # a job that handles Ctrl-Z has stopped itself by then, or goes on
_FLOOD_BYTES, _ADDED_SHARE = 64 * 2**20, 0.03
_MESSAGE_BYTES = 65536


def _receive(line: socket.socket, most_bytes: int) -> bytes:
    try:
        return line.recv(most_bytes)
    except ConnectionResetError:  # the other end has closed with something unread
        return b""


@dataclass(frozen=True)
class Job:
    command: list[str]
    environment: Mapping[str, str]
    out: str | None
    grace_s: float
    interval_s: float
    has_alerts: bool
    policy: Policy
    follow: tuple[str, ...] = ()  # absolute paths
    earlier: tuple[Restart, ...] = ()  # the restarts that led to this attempt


@dataclass(frozen=True)
class Link:
    """Connects the monitor to the supervisor.

    `line` carries a reason to stop the job. The supervisor sends an empty line at the job's end. The monitor may then
    ask for a restart, and gets two answers, at once and after the backoff. Each is a line with any reason against it.
    """

    folder: Path
    launch: Path
    supervisor_pid: int
    line: socket.socket
    flags: Flags
    policy: Policy
    earlier: tuple[Restart, ...]
    bystanders: "list[psutil.Process]"  # under runlog from before this attempt, so not the job's
    before: Before

    def job_processes(self, monitor_pid: int) -> "list[psutil.Process]":
        others = [each.pid for each in self.bystanders if each.is_running()]
        return processes.under(self.supervisor_pid, but=[monitor_pid, self.flags.witness_pid, *others])

    def _answer(self) -> str:
        answer = b""
        while not answer.endswith(b"\n"):
            answer += _receive(self.line, 1) or b"runlog was killed\n"
        return answer.decode().strip()

    def ask(self, restart: Restart) -> str:
        """Ask for a restart once the job has ended, and return the reason against it, or "" if the backoff begins."""
        if gone := self._answer():
            return gone
        self.line.sendall(json.dumps(restart).encode())
        return self._answer()

    def await_backoff(self) -> str:
        """Wait until the restart is due, and return the reason against it, if one has come up."""
        return self._answer()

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
    """Runs one attempt. After `run`, `code` says how it ended, and `restart` whether another is due."""

    def __init__(self, job: Job, inbox: Inbox, inherited: list[int]) -> None:
        self._job, self._inbox, self._inherited = job, inbox, inherited
        self._is_last = len(job.earlier) == job.policy.restarts
        self.restart: Restart | None = None
        self.was_backoff_interrupted = False
        self._codes: dict[int, int] = {}
        self._unrelayed: list[tuple[int, float]] = []
        self._relayed: set[int] = set()
        self._stopped_by: int | None = None
        self._kill_at_s = math.inf
        self._is_impatient = self.has_killed = False
        self._pid = self._monitor_pid = 0
        self._began_s, self._ended_s = time.monotonic(), 0.0
        self._line, theirs = socket.socketpair()
        self._is_line_open = True
        launch = None
        try:
            folder = Path(job.out) if job.out else run_folder.new_folder()
            launch = run_folder.new_launch(folder, _node_name())
            bystanders, before = processes.already_under_us(), Before.of(job.follow)
            link = Link(
                folder, launch, os.getpid(), theirs, Flags.shared(), job.policy, job.earlier, bystanders, before
            )
            self.link = link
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
        self._witness = Witness(link.flags)

    def _about(self) -> dict[str, Any]:
        return {
            "version": run_folder.VERSION,
            "command": self._job.command,
            "host": socket.gethostname(),
            "rank": run_folder.launcher_rank(),
            "pid": os.getpid(),
            "pid_space": run_folder.pid_space(),
            "interval_s": self._job.interval_s,
            "follow": self._job.follow,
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
        environment[run_folder.FOLDER_VARIABLE] = os.path.abspath(self.link.folder)
        environment[run_folder.LAUNCH_VARIABLE] = self.link.launch.name
        environment[run_folder.ATTEMPT_VARIABLE] = str(len(self._job.earlier) + 1)
        environment.pop(run_folder.RESUME_VARIABLE, None)  # an inherited one is another job's
        if self._job.earlier and (checkpoint := self._job.earlier[-1].resume_from):
            environment[run_folder.RESUME_VARIABLE] = checkpoint
        if not os.isatty(1):
            processes.ask_for_whole_lines(environment)
        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=self._prepare_job)
        except OSError as error:
            run_folder.discard(self.link.launch)
            if not self._job.out:
                with contextlib.suppress(OSError):
                    os.removedirs(self.link.folder)
            raise NotStarted(command[0], error) from error
        self._pid = self._process.pid
        for each in self._channels:
            os.close(each.theirs)
        if self._is_last:  # a later attempt must inherit them too
            processes.close_inherited(self._inherited)

    def _fork(self, monitor: Callable[[Link], None]) -> None:
        try:
            self._monitor_pid = os.fork()
        except OSError as error:
            self.link.say(f"Cannot watch the job: {reason_of(error)}. It goes on, and its output is recorded.")
        else:
            if not self._monitor_pid:
                try:
                    self._inbox.leave_to_parent()
                    for descriptor in (self._line.detach(), *(each.ours for each in self._channels)):
                        os.close(descriptor)
                    if not self._is_last:
                        processes.close_inherited(self._inherited)
                    self._journal.leave_to_parent()
                    monitor(self.link)
                    os._exit(0)
                finally:
                    os._exit(1)
        self.link.line.close()

    def _processes(self) -> "list[psutil.Process]":
        return self.link.job_processes(self._monitor_pid)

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
                        self.link.flags.suspend(self._stopped_by is not None)
                elif pid in (self._pid, self._monitor_pid):
                    self._codes[pid] = os.waitstatus_to_exitcode(status)
                    if pid == self._pid:
                        self._ended_s = time.time()
                    elif not self._has_ended:
                        self.link.say("The job is no longer watched. It goes on, and its output is recorded.")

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
        asked_s = self._inbox.received_s.get(signal.SIGTSTP)
        if asked_s is None or self._stopped_by is None or self._unrelayed or self._has_ended:
            return
        del self._inbox.received_s[signal.SIGTSTP]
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
            message = _receive(self._line, _MESSAGE_BYTES).decode(errors="replace")
            self._is_line_open = bool(message)
            if message.startswith("["):
                self.restart = Restart(*json.loads(message))
            elif message and not self._has_ended and self._kill_at_s == math.inf:
                self._journal.event("kill", reason=message)
                self.has_killed = True
                self._terminate()
        self._relay()
        self._follow_suspension()
        if time.monotonic() >= self._kill_at_s:
            processes.send(self._processes(), signal.SIGKILL)

    @property
    def _has_ended(self) -> bool:
        return self._pid in self._codes

    @property
    def code(self) -> int:
        """The job's exit code, or minus the number of the signal that it died of."""
        return self._codes[self._pid]

    def _await_termination(self) -> str:
        """Wait for the processes that were told to end, and say what is left if SIGKILL does not end them all."""
        trouble = ""
        while not trouble and self._kill_at_s < math.inf and (left := self._processes()):
            if time.monotonic() > self._kill_at_s + _UNKILLABLE_S:
                trouble = f"SIGKILL did not end process {', '.join(str(each.pid) for each in left)}"
            if self._is_impatient:
                self._kill_at_s = min(self._kill_at_s, time.monotonic())
            self._wait(_POLL_S)
        self._kill_at_s, self._is_impatient = math.inf, False
        return trouble

    def _clear_up(self) -> None:
        # A shell script dies of the signal, and leaves its children running.
        if any(self.code in (-number, 128 + number) for number in self._relayed.intersection(STOPS)):
            self._terminate()
        if trouble := self._await_termination():
            self.link.say(f"{trouble}.")
        self._witness.close()
        for each in self._channels:
            each.finish()
        while not all(each.is_done(_POLL_S) for each in self._channels) and not self._is_impatient:
            self._wait(0)
        if self.code:
            for each in self._channels:
                each.restore_terminal()
        # Workers that go on saving would change the resume point. Their last words are left out of the record,
        # where they would read as the cause.
        if self.code and not self._is_last and not self._inbox.stop():
            self._terminate()
            self._await_termination()

    def _tell(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self._line.sendall(f"{line}\n".encode())

    def _await_monitor(self, wait_s: float, is_enough: Callable[[], object] = bool) -> None:
        """Wait until the monitor has ended or `is_enough`, and kill it if that takes too long."""
        until_s = time.monotonic() + wait_s
        while self._monitor_pid and self._monitor_pid not in self._codes and not is_enough():
            if self._is_impatient or time.monotonic() >= until_s:
                os.kill(self._monitor_pid, signal.SIGKILL)
                self._codes[self._monitor_pid] = os.waitstatus_to_exitcode(os.waitpid(self._monitor_pid, 0)[1])
            else:
                self._wait(max(0, until_s - time.monotonic()))

    def _why_stopped(self) -> str:
        self._wait(0)
        return f"runlog was sent {signals.name_of(number)}" if (number := self._inbox.stop()) else ""

    def _back_off(self, wait_s: float) -> str:
        """End what is left of the attempt, wait, and return the reason against the restart, if there is one."""
        if not (refusal := self._why_stopped()):
            self._terminate()
            refusal = self._await_termination()
        if refusal:
            return refusal
        self._tell("")
        until_s = time.monotonic() + wait_s
        while not (refusal := self._why_stopped()) and time.monotonic() < until_s:
            if self._inbox.received_s.pop(signal.SIGTSTP, None):
                signals.take_default_action(signal.SIGTSTP)
            self._wait(_POLL_S)
        return refusal

    def _conclude(self) -> None:
        """Wait for the monitor, which either prints the summary or asks for a restart."""
        self._tell("")
        # Reading a flood of output can take longer than the job that printed it.
        is_flood = self._journal.output_bytes > _FLOOD_BYTES and not self._job.has_alerts
        wait_s = min(_SUMMARY_S, _ADDED_SHARE * (time.monotonic() - self._began_s)) if is_flood else _SUMMARY_S
        may_restart = not self._is_last and (self.code or self.has_killed) and not self._inbox.stop()
        self._await_monitor(_VERDICT_S if may_restart else wait_s, lambda: self.restart)
        refusal = ""
        if self.restart:
            refusal = self._back_off(self.restart.wait_s)
            self._is_impatient = False  # a first signal only calls the restart off, and the summary follows
            self._tell(refusal)
            self._await_monitor(_SUMMARY_S)
            if not refusal and not self._why_stopped():
                return
            self.restart, self.was_backoff_interrupted = None, True
        if self._codes.get(self._monitor_pid) != 0 or (self.was_backoff_interrupted and not refusal):
            if may_restart:
                self.link.say(f"The job is not started again, since {self._why_stopped() or 'it was not watched'}.")
            self.link.say(f"For the summary: runlog summarize {self.link.folder}")

    def run(self, monitor: Callable[[Link], None]) -> None:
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
        code = self.code
        self._journal.end(time=self._ended_s, code=code if code >= 0 else None, signal=-code if code < 0 else None)
        self._conclude()
        self._line.close()
        if self.restart:
            for each in self._channels:
                each.close()
