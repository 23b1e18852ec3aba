"""Spacing out work whose cost grows with the run, so that it takes a bounded share of a core."""

import contextlib
import time
from collections.abc import Callable, Iterator

CHEAP_S = 0.05
_MOST_SAVED_S, _MOST_OWED_S = 0.5, 0.1


class Throttle:
    """Pauses after each turn of some work, so that the work takes at most `share` of a core.

    With `is_strict`, even cheap work is spaced out. With `forgives_once`, one costly turn causes no pause.
    """

    def __init__(self, share: float, least_s: float = 0, is_strict: bool = False, forgives_once: bool = False) -> None:
        self._share, self._least_s, self._is_strict, self._forgives_once = share, least_s, is_strict, forgives_once
        self._due_s = self._cost_s = 0.0
        # Strict work is one thread's, beside another. The rest may run on Polars' threads.
        self._cpu_s = time.thread_time if is_strict else time.process_time

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        began_s = self._cpu_s()
        yield
        before_s, self._cost_s = self._cost_s, self._cpu_s() - began_s
        cost_s = min(before_s, self._cost_s) if self._forgives_once else self._cost_s
        pause_s = cost_s / self._share if self._is_strict or cost_s > CHEAP_S else 0
        self._due_s = time.monotonic() + max(self._least_s, pause_s)


class Allowance:
    """Processor time that several pieces of work share. It grows by `share` of the time that passes."""

    def __init__(self, share: float, cpu_s: Callable[[], float] | None = None) -> None:
        self._share, self._left_s, self._counted_s = share, _MOST_SAVED_S, time.monotonic()
        self._cpu_s = cpu_s or time.process_time

    def is_left(self) -> bool:
        before_s, self._counted_s = self._counted_s, time.monotonic()
        self._left_s = min(_MOST_SAVED_S, self._left_s + self._share * (self._counted_s - before_s))
        return self._left_s > 0

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        began_s = self._cpu_s()
        yield
        # A debt is capped, so that one long log does not keep the other runs waiting.
        self._left_s = max(-_MOST_OWED_S, self._left_s - (self._cpu_s() - began_s))
