"""A job under `runlog run` meets the same signals, files and terminal as without it."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import termios
import time
import tty
from pathlib import Path

import psutil
import pytest

from tests.support import COMMAND, load, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and real-time signals")
RUN = [*COMMAND, "run", "--out", "job", "--"]


def python(program):
    return [sys.executable, "-c", f"import os, signal, subprocess, sys, time\n{program}"]


def until(is_so):
    deadline_s = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


@contextlib.contextmanager
def started(command, **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0} | options
    with subprocess.Popen(command, **options) as job:
        try:
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def await_witness(job):
    def is_reading(each):
        with contextlib.suppress(psutil.Error):
            return each.name() == "cat" and each.status() == psutil.STATUS_SLEEPING

    until(lambda: any(map(is_reading, psutil.Process(job.pid).children())))


def test_any_signal_that_the_job_handles_reaches_it_once_and_ends_nothing():
    to_all = [signal.SIGXCPU, signal.SIGSEGV, signal.SIGRTMIN + 3, signal.SIGTSTP]
    to_runlog = [signal.SIGALRM, signal.SIGBUS, signal.SIGPIPE, signal.SIGRTMAX]
    program = f"""
for number in {list(map(int, to_all + to_runlog))}:
    signal.signal(number, lambda number, _: os.write(1, bytes([number])))
import select
print()
while not select.select([0], [], [], 0.05)[0]:  # a signal just before a blocking read would wait for its handler
    pass"""
    with started(RUN + python(program), process_group=0) as job:
        job.stdout.readline()
        for number in to_all + to_runlog:
            await_witness(job)
            (os.killpg if number in to_all else os.kill)(job.pid, number)
            assert job.stdout.read(1) == bytes([number])
        assert job.communicate(timeout=30)[0] == b"" and job.returncode == 0
    assert load(Path("job")).status == "finished"


def test_a_suspended_job_takes_runlog_with_it_and_ctrl_c_ends_both():
    program = "signal.signal(signal.SIGINT, signal.SIG_DFL)\nprint(os.getpid())\ntime.sleep(60)"
    with started(RUN + python(program), process_group=0, stderr=subprocess.PIPE) as job:
        both = [psutil.Process(job.pid), psutil.Process(int(job.stdout.readline()))]
        for send in (os.kill, os.killpg):
            await_witness(job)
            send(job.pid, signal.SIGTSTP)
            until(lambda: all(each.status() == psutil.STATUS_STOPPED for each in both))
            send(job.pid, signal.SIGCONT)
            until(lambda: all(each.status() != psutil.STATUS_STOPPED for each in both))
            time.sleep(0.3)  # or the two would be taken for one
        os.killpg(job.pid, signal.SIGINT)
        assert b"runlog summarize" in job.communicate(timeout=30)[1] and job.returncode == -signal.SIGINT


def test_the_job_gets_its_arguments_byte_for_byte_and_none_of_our_settings(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    command = ["sh", "-c", 'printf "%s|" "$OPENBLAS_NUM_THREADS" "$@"', "sh", b"\xff", "", "--", "--help", " a "]
    assert subprocess.check_output(RUN + command) == b"|\xff||--|--help| a |"


def test_the_job_inherits_what_is_ignored_and_blocked():
    def as_nohup_in_the_background():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    command = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
    bare, wrapped = (
        subprocess.check_output(each, preexec_fn=as_nohup_in_the_background) for each in (command, RUN + command)
    )
    assert wrapped == bare


def test_the_job_alone_holds_its_files_and_an_ignored_hang_up_is_no_stop():
    ours, theirs = os.pipe()
    program = f"os.write({theirs}, b'ready')\nos.close({theirs})\nsys.stdin.read()"
    with started(["nohup", *RUN, *python(program)], pass_fds=[theirs], process_group=0) as job:
        os.close(theirs)
        with open(ours, "rb") as file:
            assert file.read() == b"ready"
        os.killpg(job.pid, signal.SIGHUP)
        job.communicate(timeout=30)
    assert (job.returncode, load(Path("job")).status) == (0, "finished")


def test_ranks_write_whole_lines_at_once_and_keep_their_own_python_path():
    write("import builtins\nbuiltins.OWN = 'own'\n", "site/sitecustomize.py")
    rank = python("for step in range(2000): print('step', step, OWN)\nsys.stdin.read()")
    program = f"""
assert not sys.stdout.isatty() and not any("startup" in each for each in sys.path)
[each.wait() for each in [subprocess.Popen({rank!r}) for _ in range(3)]]"""
    environment = os.environ | {"PYTHONPATH": os.path.abspath("site"), "PYTHONUNBUFFERED": ""}
    with started(RUN + python(program), env=environment, process_group=0, bufsize=-1) as job:
        lines = [job.stdout.readline() for _ in range(6000)]  # while the ranks still live
        assert sorted(lines) == sorted(3 * [b"step %d own\n" % step for step in range(2000)])


def test_single_keys_arrive_wherever_the_mode_is_set_and_a_crash_leaves_no_mode_behind():
    """curses sets the mode of its output and reads its input. less does both on its output's device."""
    program = """
import termios, tty
first = termios.tcgetattr(1)
print("got", sys.stdin.readline().strip())
for source in (0, None):
    source = os.open(os.ttyname(2), os.O_RDONLY) if source is None else source
    tty.setcbreak(1)
    print("key?", source > 0)
    key = os.read(source, 1).decode()
    termios.tcsetattr(1, termios.TCSANOW, first)
    print("got", key)
    sys.stdin.readline()
tty.setraw(0)
os.kill(os.getpid(), signal.SIGKILL)"""
    ours, theirs = os.openpty()
    first, shown = termios.tcgetattr(theirs), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return text in shown

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    own_terminal = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with started(RUN + python(program), **streams, **own_terminal) as job:
        os.write(ours, b"ahead\n")
        for prompt, key in ((b"got ahead\r\nkey? False\r\n", b"a"), (b"key? True\r\n", b"b")):
            until(lambda prompt=prompt: shows(prompt))
            assert not termios.tcgetattr(theirs)[tty.LFLAG] & (termios.ICANON | termios.ECHO)
            os.write(ours, key)
            until(lambda key=key: shows(b"got " + key + b"\r\n"))
            os.write(ours, b"\n")
        until(lambda: shows(b"with plots.\r\n"))
        assert job.wait(30) == 137 and termios.tcgetattr(theirs) == first


def test_the_environment_gains_only_what_is_documented():
    printed = subprocess.check_output([*RUN, "/usr/bin/env"], env={}, text=True)
    assert {line.partition("=")[0] for line in printed.splitlines()} == {
        "RUNLOG_DIR",
        "RUNLOG_LAUNCH",
        "RUNLOG_ATTEMPT",
        "PYTHONPATH",
    }
