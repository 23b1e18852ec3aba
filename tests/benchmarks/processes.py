"""Timing whole processes. This one stays small, since a child's peak memory starts from its parent's."""

import contextlib
import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import tempfile
import termios
import time
from dataclasses import dataclass


@dataclass
class Measured:
    wall_s: float
    cpu_s: float
    peak_mib: float
    output: str = ""


def _reap(process, began_s):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Measured(time.perf_counter() - began_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def run(command, env=None):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began_s = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=os.environ | (env or {}))
        measured = _reap(process, began_s)
        output.seek(0)
        errors.seek(0)
        measured.output, complaint = output.read(), errors.read()
    if process.returncode not in (0, 1) or "Traceback" in complaint:
        raise SystemExit(f"{command} failed: {complaint[-2000:]}")
    measured.output = measured.output or complaint
    return measured


def in_turn(commands, rounds):
    """Each command's medians. They take turns, so that a noisy minute costs them all alike."""
    results = [[run(command) for command in commands] for _ in range(rounds)]
    return [
        Measured(
            *(statistics.median(getattr(each, key) for each in own) for key in ("wall_s", "cpu_s", "peak_mib")),
            own[0].output,
        )
        for own in zip(*results)
    ]


def on_a_terminal(command, env, seconds):
    """Runs a full-screen program at 120x40, and quits it with `q`."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    began_s, env = time.perf_counter(), os.environ | env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    process = subprocess.Popen(
        list(map(str, command)), stdin=theirs, stdout=theirs, stderr=theirs, env=env, start_new_session=True
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # the terminal closes with the program
        while True:
            if time.perf_counter() - began_s > seconds:
                os.write(ours, b"q")
            if select.select([ours], [], [], 0.2)[0]:
                shown += os.read(ours, 65536)
    measured = _reap(process, began_s)
    os.close(ours)
    measured.output = shown.decode(errors="replace")
    return measured
