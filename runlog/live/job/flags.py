"""What the supervisor tells the monitor, in memory that both see. Times are those of `time.monotonic`."""

import contextlib
import ctypes
import mmap
import time
from collections.abc import Iterator

_HELD_S = 0.25  # a reader that takes longer over one write is keeping the job waiting


class Flags(ctypes.Structure):
    _fields_ = (
        ("is_mid_line", ctypes.c_bool),  # the job's last line is unfinished, as a progress bar's is
        ("cannot_write", ctypes.c_bool),  # the output is not being recorded
        ("has_no_room_for_samples", ctypes.c_bool),
        ("writing_since_s", ctypes.c_double),  # 0 between writes
        ("witness_pid", ctypes.c_int),
        ("_is_suspended", ctypes.c_bool),
        ("_passing_since_s", ctypes.c_double * 2),  # for each output; 0 between writes
        ("_last_held_s", ctypes.c_double),
    )

    @classmethod
    def shared(cls) -> "Flags":
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))

    @contextlib.contextmanager
    def passing_on(self, sink: int) -> Iterator[None]:
        """Time a write to standard output or standard error."""
        index = 0 if sink == 1 else 1
        self._passing_since_s[index] = began_s = time.monotonic()
        try:
            yield
        finally:
            if time.monotonic() > began_s + _HELD_S:
                self._last_held_s = time.monotonic()
            self._passing_since_s[index] = 0

    def suspend(self, is_suspended: bool) -> None:
        self._last_held_s, self._is_suspended = time.monotonic(), is_suspended

    def is_holding_job(self, within_s: float) -> bool:
        """Say whether the job is suspended or kept waiting by the reader of its output, or was so that recently."""
        now_s = time.monotonic()
        is_blocked = any(0 < since_s < now_s - _HELD_S for since_s in self._passing_since_s)
        return bool(is_blocked or self._is_suspended or 0 < self._last_held_s > now_s - within_s)
