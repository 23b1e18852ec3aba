"""`runlog run` as a process, around real jobs."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import psutil
import pytest

from tests.standin import gpus
from tests.support import COMMAND, disk_full_at, finding, has, load, process, strict_json, summary, write

JOB = Path("job")
LOOP = "for step in range(12):\n    time.sleep(0.03)\n    print('step', step, 'loss', 4 - step / 8)\n"


def command(program, *options):
    program = f"import os, signal, subprocess, sys, time\n{program}"
    return [*COMMAND, "run", "--out", "job", "--interval", "0.1", *options, "--", sys.executable, "-c", program]


def until(is_so):
    deadline_s = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_a_job_passes_through_and_is_recorded():
    environment = {
        key: value for key, value in os.environ.items() if key not in ("PYTHONUNBUFFERED", "OPENBLAS_NUM_THREADS")
    }
    program = f"""{LOOP}
assert "OPENBLAS_NUM_THREADS" not in os.environ and os.path.samefile(os.environ["RUNLOG_DIR"], "job")
sys.stdout.buffer.write(sys.stdin.buffer.read())
subprocess.Popen(["sh", "-c", "sleep 1.3; echo late >&2"], stdout=subprocess.DEVNULL)
sys.exit(3)"""
    done = subprocess.run(
        command(program, "--on-alert", "cat >> alerts"),
        input=b"\xff\0\r\nend",
        capture_output=True,
        env=environment | gpus() | {"TOKEN": "a-secret"},
        timeout=60,
    )
    printed = "".join(f"step {step} loss {4 - step / 8}\n" for step in range(12)).encode()
    assert (done.returncode, done.stdout) == (3, printed + b"\xff\0\r\nend")
    assert b"exited with code 3" in b" ".join(done.stderr.split()) and b"late\n" in done.stderr
    assert "run-status" in [strict_json(line)["rule"] for line in Path("alerts").read_text().splitlines()]
    report = summary(JOB)
    has(report, {"steps/count": 12, "loss/last": 2.625, "gpu/count": 2})
    assert report.status == "failed" and report.metrics["latency/mean_ms"] > 20
    assert not any(b"a-secret" in path.read_bytes() for path in JOB.glob("*/*"))


@pytest.mark.parametrize(("name", "code"), [("no-such-trainer", 127), ("./train.py", 126)])
def test_a_command_that_cannot_start_leaves_no_run(name, code):
    write("", "train.py")
    assert name in process(*COMMAND, "run", "--", name, code=code).stderr and os.listdir() == ["train.py"]


def test_each_signal_reaches_the_job_once_and_a_kill_leaves_nothing():
    program = """
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"1"))
signal.signal(signal.SIGUSR2, lambda *_: os.write(1, b"2"))
signal.signal(signal.SIGHUP, lambda *_: os.write(1, b"H"))
print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
time.sleep(60)"""
    with subprocess.Popen(command(program), stdout=subprocess.PIPE, bufsize=0, start_new_session=True) as job:
        child = int(job.stdout.readline())
        until(lambda: "cat" in [each.name() for each in psutil.Process(job.pid).children()])
        os.killpg(job.pid, signal.SIGUSR1)
        assert job.stdout.read(1) == b"1"
        for number, said in ((signal.SIGUSR2, b"2"), (signal.SIGHUP, b"H")):  # just after one that was sent to all
            job.send_signal(number)
            assert job.stdout.read(1) == said
        job.terminate()
        assert (job.wait(30), job.stdout.read()) == (-signal.SIGTERM, b"")
    assert not is_alive(child) and load(JOB).log.ending.cause == "cancelled"


def test_a_hang_on_one_node_is_explained_and_stops_all():
    """The stand-in for py-spy prints what each job says that it is doing."""
    write('#!/bin/sh\ncat "stack-$4"\n', "bin/py-spy").chmod(0o755)
    program = f"""
signal.signal(signal.SIGTERM, signal.SIG_IGN)
rank = os.environ["RANK"]
open(f"stack-{{os.getpid()}}", "w").write(f'Thread 1 (idle): "MainThread"\\n    work{{rank}} (train.py:7)\\n')
subprocess.run(f"sleep 60 & echo $! > orphan{{rank}}", shell=True, start_new_session=True)
if rank == "0":
    exec({LOOP!r})
time.sleep(60)"""
    nodes = [
        subprocess.Popen(
            command(program, "--stall-after", "1", "--kill-on", "error", "--grace", "0.2"),
            env=os.environ | {"RANK": rank, "PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"},
        )
        for rank in "10"
    ]
    assert [node.wait(50) for node in nodes] == [137, 137]
    assert not any(is_alive(int(Path(f"orphan{rank}").read_text())) for rank in "01")
    report = summary(JOB)
    finding(report, "stall", step=11, severity="error")
    assert report.status == "killed" and any("rank 1 is in work1 (train.py:7)" in note for note in report.notes)


def test_a_full_disk_and_a_dead_monitor_cost_the_job_nothing():
    program = """
import psutil
time.sleep(0.2)
(monitor,) = (each for each in psutil.Process().parent().children() if "--out" in each.cmdline())
monitor.kill()
for _ in range(2000): print("x" * 99)
time.sleep(0.2)"""
    done = process(*command(program), preexec_fn=disk_full_at(50_000), env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.stdout == ("x" * 99 + "\n") * 2000
    assert done.stderr.count("Cannot write") == done.stderr.count("no longer watched") == 1
    assert load(JOB).status == "finished" and any("146.5 KiB of the job's output" in note for note in load(JOB).notes)


def test_a_reader_that_leaves_ends_the_job_as_it_would_without_runlog():
    with subprocess.Popen([*COMMAND, "run", "--", "yes"], stdout=subprocess.PIPE) as job:
        job.stdout.close()
        assert job.wait(50) == 128 + signal.SIGPIPE


def test_on_a_terminal_the_job_has_one_with_its_size_keys_and_ctrl_c():
    program = """
def size(*_): os.write(1, b"width %d\\n" % os.get_terminal_size(1).columns)
signal.signal(signal.SIGWINCH, size)
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
size()
print("typed", input(), os.isatty(2))
sys.stdin.readline()"""
    ours, theirs = pty.openpty()
    shown = bytearray()

    def resize(columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return text in shown

    resize(91)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        command(program), **streams, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    ) as job:
        try:
            until(lambda: shows(b"width 91\r\n"))
            resize(120)
            until(lambda: shows(b"width 120\r\n"))
            os.write(ours, b"hello\n")
            until(lambda: shows(b"typed hello True\r\n"))
            os.write(ours, b"\x03")
            until(lambda: shows(b"interrupted"))
            time.sleep(0.4)  # a second one would have come by now
            os.write(ours, b"\n")
            until(lambda: shows(b"runlog summarize"))
            assert (job.wait(30), shown.count(b"interrupted")) == (0, 1)
        finally:
            job.kill()
