"""The pseudo-terminal that the job writes to, kept like the real terminal for which it stands."""

import contextlib
import glob
import os
import stat
import termios
import tty
from pathlib import Path
from typing import Any

Mode = list[Any]  # as termios gives it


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
