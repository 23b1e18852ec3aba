"""Sleeping between rounds until a signal or the end of our reader."""

import contextlib
import os
import select
import signal
import socket
import stat
import time
from collections.abc import Callable, Iterator

from runlog.cli.output import complain

_BLOCKED_S = 2.0  # once told to stop, a reader that takes nothing is waited for this long


class Stops:
    """The requests to stop. The first ends the watch in good order, and a second cuts its waiting short."""

    def __init__(self) -> None:
        self._times_s: list[float] = []
        self._was_blocked = False

    def __bool__(self) -> bool:
        return bool(self._times_s)

    def add(self, number: int = 0, _: object = None) -> None:
        if self and number == signal.SIGINT:  # a second Ctrl-C does not wait for the summary
            raise KeyboardInterrupt
        self._times_s.append(time.monotonic())
        if len(self._times_s) == 1:
            signal.setitimer(signal.ITIMER_REAL, _BLOCKED_S / 2, _BLOCKED_S / 2)

    def is_out_of_time(self, patience_s: float) -> bool:
        """Say whether to wait no longer. Even a second request leaves a moment, as `timeout` sends two at once."""
        return any(time.monotonic() > at_s + wait_s for at_s, wait_s in zip(self._times_s, (patience_s, 1)))

    def unblock(self, *_: object) -> None:
        """Point an output that stays blocked at the null device, where the interrupted write is then tried again."""
        blocked = {1, 2} - set(select.select([], [1, 2], [], 0)[1])
        if blocked and self._was_blocked:
            for descriptor in blocked:
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            complain("Standard output is not being read, so the rest of it is left out.")
        self._was_blocked = bool(blocked)


@contextlib.contextmanager
def _signals(stops: Stops) -> Iterator[socket.socket]:
    """Yield a socket that each signal makes readable."""
    handlers: dict[int, Callable[..., None]] = {signal.SIGALRM: stops.unblock}
    handlers |= dict.fromkeys((signal.SIGINT, signal.SIGTERM), stops.add)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup a hang-up stays ignored
        handlers[signal.SIGHUP] = stops.add
    with contextlib.ExitStack() as stack:
        woken, waker = map(stack.enter_context, socket.socketpair())
        waker.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False))
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        yield woken


@contextlib.contextmanager
def waiter(stops: Stops) -> Iterator[Callable[[float], bool]]:
    """Yield `wait(seconds)`, which returns true once the watch should stop."""
    with _signals(stops) as woken:
        watched = select.poll()
        watched.register(woken, select.POLLIN)
        if stat.S_ISFIFO(mode := os.fstat(1).st_mode) or stat.S_ISSOCK(mode):
            watched.register(1, 0)  # this still tells when the reader has gone

        def wait(seconds: float) -> bool:
            until_s = time.monotonic() + seconds
            while not stops:
                ready = dict(watched.poll(1000 * min(max(0, until_s - time.monotonic()), 3600)))
                if woken.fileno() in ready:
                    woken.recv(4096)
                if 1 in ready:
                    stops.add()
                if time.monotonic() >= until_s:
                    break
            return bool(stops)

        yield wait
