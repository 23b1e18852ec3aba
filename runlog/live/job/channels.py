"""Passing the job's output on, byte for byte, through a pipe or a pseudo-terminal, with a copy for the record."""

import contextlib
import errno
import glob
import os
import select
import stat
import termios
import threading
import time
import tty
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runlog.live.activity import ends_at_prompt
from runlog.live.job.flags import Flags
from runlog.model.errors import reason_of
from runlog.model.units import MIB

Mode = list[Any]  # as termios gives it
_LINGER_S = 1.0  # for a child such as `tee`, which has its last words after the job's
_MODE_EVERY_S = 0.05  # nothing announces that a terminal's mode has changed
_READS_TO_EMPTY = 20  # a terminal holds 68 KiB, and gives 4 KiB at a time


def _with_output_processing(mode: Mode, is_on: bool) -> Mode:
    changed = list(mode)
    changed[tty.OFLAG] = mode[tty.OFLAG] | termios.OPOST if is_on else mode[tty.OFLAG] & ~termios.OPOST
    return changed


def _has_reader(device: str) -> bool:
    """Say whether a pager waits for keys on this device, and not on its input. Only Linux can tell.

    less opens the device again, for reading alone. more reads from its standard error, which only its name shows.
    """
    for link in map(Path, glob.iglob("/proc/[0-9]*/fd/[0-9]")):
        with contextlib.suppress(OSError):
            if os.readlink(link) != device:
                continue
            if not link.lstat().st_mode & stat.S_IWUSR or (link.parents[1] / "exe").readlink().name == "more":
                return True
    return False


class Terminal:
    """Keeps the size and mode of the job's pseudo-terminal like those of the real terminal.

    The job reads from the real one, so Ctrl-C, Ctrl-Z, typing ahead and /dev/tty work without runlog's help.
    But curses asks for single keys through its output, so a mode that is set on either terminal is set on both.
    """

    def __init__(self, real: int) -> None:
        self._real = real
        self.ours, self.theirs = os.openpty()
        self._name = os.ttyname(self.theirs)
        self._first_mode = termios.tcgetattr(real) if self._is_in_foreground() else None
        self._own_mode, self._real_mode = termios.tcgetattr(self.ours), Mode()
        self.takes_keys = False
        self.share_mode()
        self.resize()

    def _is_in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._real) == os.getpgrp()
        except OSError:  # it is not our controlling terminal, so no shell takes turns with us
            return True

    def resize(self) -> bool:
        """Copy the real terminal's size, and say whether it had changed."""
        with contextlib.suppress(termios.error):
            if (size := termios.tcgetwinsize(self._real)) != termios.tcgetwinsize(self.ours):
                termios.tcsetwinsize(self.ours, size)
                return True
        return False

    def share_mode(self) -> None:
        """Copy the mode from the terminal on which it has changed. Only the real one adds carriage returns."""
        with contextlib.suppress(termios.error):
            own, real = termios.tcgetattr(self.ours), termios.tcgetattr(self._real)
            if own != self._own_mode:
                wanted = _with_output_processing(own, bool(real[tty.OFLAG] & termios.OPOST))
                termios.tcsetattr(self._real, termios.TCSANOW, wanted)
                self._own_mode, self._real_mode = own, termios.tcgetattr(self._real)
                self.takes_keys = not own[tty.LFLAG] & termios.ICANON and _has_reader(self._name)
            elif real != self._real_mode:
                termios.tcsetattr(self.ours, termios.TCSANOW, _with_output_processing(real, False))
                self._own_mode, self._real_mode = termios.tcgetattr(self.ours), real

    def pass_keys(self) -> None:
        """Give the job what was typed on the real terminal."""
        try:
            self.takes_keys = bool(os.write(self.ours, os.read(self._real, 1024)))
        except OSError:
            self.takes_keys = False

    def restore(self) -> None:
        """Undo the mode that a dead job has left. A shell does so only for a command that died of a signal itself."""
        if self._first_mode and self._is_in_foreground():
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._real, termios.TCSANOW, self._first_mode)


class Channel:
    """Passes on one of the job's outputs. It is a terminal if ours is one, so that bars and colours stay."""

    def __init__(self, targets: list[int], record: Callable[[bytes], None], flags: Flags, say: Callable[[str], None]):
        self.targets, self._record, self._flags, self._say = targets, record, flags, say
        self._sink = targets[0]
        self._terminal = Terminal(self._sink) if os.isatty(self._sink) else None
        self.ours, self.theirs = (self._terminal.ours, self._terminal.theirs) if self._terminal else os.pipe()
        self._is_open, self._has_complained, self._tail = True, False, b""
        self._job_ended, self._tell_job_ended = os.pipe()
        self._thread = threading.Thread(target=self._pump, daemon=True)

    def resize(self) -> bool:
        """Copy a terminal's size, and say whether it had changed."""
        return self._terminal is not None and self._is_open and self._terminal.resize()

    def restore_terminal(self) -> None:
        # If only standard error is the terminal, a pager may be using it.
        if self._terminal and self._sink == 1:
            self._terminal.restore()

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        os.write(self._tell_job_ended, b".")

    def close(self) -> None:
        os.close(self._job_ended)
        os.close(self._tell_job_ended)

    def is_done(self, wait_s: float) -> bool:
        self._thread.join(wait_s)
        return not self._thread.is_alive()

    def _copy(self, data: bytes) -> None:
        """Copy output to the record. Where two outputs share it, half a line waits for its other half.

        A bar's redraw and a debugger's prompt do not wait, since they show that the job does not hang.
        """
        if len(self.targets) == 1:
            data, self._tail = self._tail + data, b""
            end = data.rfind(b"\n") + 1
            unfinished = data[end:]
            if len(unfinished) < MIB and b"\r" not in unfinished and not ends_at_prompt(unfinished):
                data, self._tail = data[:end], unfinished
        if data:
            self._record(data)

    def _pass_on(self, data: bytes) -> bool:
        """Write to our own output, and return False if its reader has gone."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._sink, rest) :]
            except BlockingIOError:
                select.select([], [self._sink], [])
            except OSError as error:
                if error.errno == errno.EPIPE:
                    return False
                if not self._has_complained:
                    self._has_complained = True
                    self._say(f"Cannot pass the job's output on: {reason_of(error)}. It is still being recorded.")
                break
        if 2 in self.targets:
            self._flags.is_mid_line = not data.endswith(b"\n")
        return True

    def _read(self) -> bytes:
        try:
            return os.read(self.ours, MIB)
        except OSError:  # how a terminal says that its last writer has gone
            return b""

    def _forward(self) -> bool:
        """Record and pass on one read. Return False at the end, or if our reader has gone.

        Closing the channel then tells the job, as it would be told without runlog.
        """
        data = self._read()
        if self._terminal:
            self._terminal.share_mode()
        if not data:
            return False
        self._copy(data)
        with self._flags.passing_on(self._sink):
            return self._pass_on(data)

    def _await_output(self) -> bool:
        """Wait for output, and return False if the job ends first."""
        while True:
            watched = [self.ours, self._job_ended]
            if self._terminal and self._terminal.takes_keys:
                watched.append(self._sink)
            ready = select.select(watched, [], [], _MODE_EVERY_S if self._terminal else None)[0]
            if self._terminal and self._sink in ready:
                self._terminal.pass_keys()
            if self._job_ended in ready or self.ours in ready:
                return self._job_ended not in ready
            if self._terminal:
                self._terminal.share_mode()

    def _pump(self) -> None:
        is_open = True
        while is_open and self._await_output():
            is_open = self._forward()
        # However slow our reader is, what the channel held when the job ended gets into the record.
        until_s, reads = time.monotonic() + _LINGER_S, 0
        while is_open:
            is_ready = bool(select.select([self.ours], [], [], 0.05)[0])
            if time.monotonic() > until_s and (not is_ready or reads > _READS_TO_EMPTY):
                self._hand_over()
                break
            if is_ready:
                is_open, reads = self._forward(), reads + 1
        if self._tail:
            self._record(self._tail)
        self._is_open = False
        os.close(self.ours)

    def _hand_over(self) -> None:
        """Leave a `cat` to read the channel, or a process left in the background would die at its next print."""
        moves = [(os.POSIX_SPAWN_DUP2, self.ours, 0), (os.POSIX_SPAWN_DUP2, self._sink, 1), (os.POSIX_SPAWN_CLOSE, 2)]
        with contextlib.suppress(OSError):
            os.posix_spawnp("cat", ["cat"], os.environ, file_actions=moves, setsigmask=())


def channels(record: Callable[[bytes], None], flags: Flags, say: Callable[[str], None]) -> list[Channel]:
    """Make a channel for each output. Outputs that lead to one place share one, which keeps their order."""
    groups = [[1, 2]] if os.path.sameopenfile(1, 2) else [[1], [2]]
    return [Channel(targets, record, flags, say) for targets in groups]
