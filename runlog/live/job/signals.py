"""Hearing every signal that would end runlog, and telling one that was meant for runlog alone from one sent to all."""

import contextlib
import math
import os
import resource
import signal
import socket
import threading
import time

from runlog.live.job.flags import Flags

STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_OWN = {signal.SIGCHLD, signal.SIGCONT, signal.SIGWINCH}
# The terminal sends these to the whole group, which then stops as one.
_LEFT_ALONE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTTIN, signal.SIGTTOU}
RELAYED = signal.valid_signals() - _OWN - _LEFT_ALONE - {signal.SIGURG}
# runlog's own faults and failed writes raise these too, but in one thread. So they are blocked, and a thread that
# waits for them hears only what was sent from outside.
_AWAITED = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPIPE, signal.SIGXFSZ}
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
_SHUTDOWN_S = 600  # a job that lives this long after a signal such as SIGUSR1 did not take it for a stop
_SPREAD_S = 0.15  # a scheduler signals a job's processes one after the other


def name_of(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def take_default_action(number: int) -> None:
    """Die or stop as a process without a handler does. This returns after a stop, and in a container's process 1."""
    if number != signal.SIGTSTP:  # a core of runlog could overwrite the job's
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    handler = signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    signal.signal(number, handler)


class Inbox:
    """Catches signals, and gives their numbers to a loop that waits in `select`."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        caught = RELAYED | _OWN
        self.ignored = {each for each in caught - _IGNORED_BY_PYTHON if signal.getsignal(each) == signal.SIG_IGN}
        self.received_s: dict[int, float] = {}  # when each signal that is relayed last came
        self._waiter = threading.Thread(target=self._await_blocked, daemon=True)
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        for number in caught - _AWAITED:
            signal.signal(number, lambda *_: None)

    def fileno(self) -> int:
        return self._reader.fileno()

    def take(self) -> bytes:
        numbers = self._reader.recv(4096)
        self.received_s |= dict.fromkeys(RELAYED.intersection(numbers), time.monotonic())
        return numbers

    def has_had(self, number: int) -> bool:
        return number in self.received_s

    def stop(self) -> int | None:
        """Return a signal that told runlog to stop, if one has. Ctrl-Z is none, nor is a signal that is ignored."""
        heard = (each for each in self.received_s if each not in self.ignored and each != signal.SIGTSTP)
        lately_s = time.monotonic() - _SHUTDOWN_S
        return next((each for each in heard if each in STOPS or self.received_s[each] > lately_s), None)

    def start(self) -> None:
        if not self._waiter.is_alive():
            self._waiter.start()

    def _await_blocked(self) -> None:
        while True:
            with contextlib.suppress(BlockingIOError):
                self._writer.send(bytes([signal.sigwait(_AWAITED)]))

    def leave_to_parent(self) -> None:
        """Stop reporting signals in the monitor's process, which must still outlive those that the job outlives."""
        signal.set_wakeup_fd(-1)
        for number in _OWN:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _IGNORED_BY_PYTHON)  # an alert's command would inherit the block

    def restore(self) -> None:
        """Ignore and block just what runlog's caller did, such as nohup. Call this in the job's process."""
        for number in RELAYED | _OWN:
            signal.signal(number, signal.SIG_IGN if number in self.ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)


class Witness:
    """Tells a signal that was sent to all from one that was sent to runlog alone.

    Ctrl-C goes to a whole process group, and Slurm signals every process of a step. `kill PID` does neither.
    So an idle `cat` stands beside the job. If the signal kills or stops it, the job has had that signal too.
    """

    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self.pid: int | None = None
        self._input_fd = -1  # `cat` waits on this pipe, and so ends when runlog does
        self._seen_s: dict[int, float] = {}  # by signal

    def start(self) -> None:
        # Only `cat` may have these unblocked. One that reached runlog unblocked, even for a moment, would end it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ()) - _AWAITED
        with contextlib.suppress(OSError, AttributeError):  # only Linux has prlimit
            self.pid = self._flags.witness_pid = self._spawn(mask)
            resource.prlimit(self.pid, resource.RLIMIT_CORE, (0, 0))

    def _spawn(self, mask: set[int]) -> int:
        read_fd, self._input_fd = os.pipe()
        silenced = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        actions = [(os.POSIX_SPAWN_DUP2, read_fd, 0), *silenced]
        try:
            return os.posix_spawnp(
                "cat", ["cat"], os.environ, file_actions=actions, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON
            )
        finally:
            os.close(read_fd)

    def _forget(self) -> None:
        if self._input_fd >= 0:
            os.close(self._input_fd)
        self.pid, self._input_fd = None, -1

    def changed(self, status: int) -> None:
        """Take what `waitpid` said of the witness, and make it ready for the next signal."""
        if self.pid is None or os.WIFCONTINUED(status):
            return
        if os.WIFSTOPPED(status):
            self._seen_s[os.WSTOPSIG(status)] = time.monotonic()
            os.kill(self.pid, signal.SIGCONT)
            return
        self._forget()
        if os.WIFSIGNALED(status):
            self._seen_s[os.WTERMSIG(status)] = time.monotonic()
            self.start()

    def has_seen(self, number: int, received_s: float) -> bool | None:
        """Say whether the signal that came at this time was sent to all, or return None while it is too early."""
        if abs(self._seen_s.get(number, -math.inf) - received_s) < 2 * _SPREAD_S:
            return True
        return None if time.monotonic() < received_s + _SPREAD_S else False

    def close(self) -> None:
        if self.pid is not None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)
        self._forget()
