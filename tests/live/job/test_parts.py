"""The parts of `runlog run` that need no job."""

import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from runlog.cli.run_start import plain_options
from runlog.live.job import host, stacks
from runlog.live.job.board import Notice
from runlog.live.job.channels import Channel
from runlog.live.job.flags import Flags
from runlog.live.job.monitor import Monitor
from runlog.live.job.sampler import Sampler
from runlog.live.plan import Plan
from runlog.model.settings import ReadOptions, Settings
from runlog.model.telemetry import GpuSample
from runlog.recording.run_folder import pid_space
from runlog.rules.registry import built_in
from tests.launches import T0, launch, steps
from tests.support import GIB, MIB, cli, write


def test_only_the_plain_form_is_parsed_without_typer():
    given = plain_options(["run", "--kill-on", "error", "--stall-after", "9", "--", "a", "--", "--out"])
    assert given == {"kill_on": "error", "stall_after": 9, "words": ["a", "--", "--out"]}
    for other in ("run a", "run --", "run --grace x -- a", "run --kill-on x -- a", "run --gpu 0 -- a", "run -h -- a"):
        assert plain_options(other.split()) is None


@pytest.mark.parametrize(
    "options", ["--grace -1", "--interval 0", "--contract no.yaml", "--from x", "--map x=y", "--out file"]
)
def test_a_bad_option_starts_nothing(options):
    write("", "file")
    assert cli("run", *options.split(), "--", "touch", "started", code=2).stderr
    assert os.listdir() == ["file"]


def test_two_outputs_never_cut_each_others_lines_in_the_record():
    recorded, sinks = [], [os.open(name, os.O_WRONLY | os.O_CREAT) for name in ("out", "err")]
    out, err = (Channel([sink], recorded.append, Flags.shared(), print) for sink in sinks)
    for channel, data in ((out, b"a\nloss 3."), (err, b"warn\n"), (out, b"25\n"), (err, b"\r10%")):
        os.write(channel.theirs, data)
        assert channel._forward()
    assert b"".join(recorded) == b"a\nwarn\nloss 3.25\n\r10%" and Path("out").read_bytes() == b"a\nloss 3.25\n"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": GIB, "job/memory.current": 1000 * MIB, "job/step/memory.max": "max"}),
        (
            "4:memory:/job\n3:cpu:/",
            {"memory/job/memory.limit_in_bytes": GIB, "memory/job/memory.usage_in_bytes": 1000 * MIB},
        ),
    ],
)
def test_a_control_groups_limit_counts_and_its_cache_is_available(monkeypatch, membership, files):
    monkeypatch.setattr(host, "CGROUPS", Path.cwd())
    for name, value in files.items():
        folder = write(f"{value}\n", name).parent
        cache = "".join(f"{prefix}{kind}active_file {3 * MIB}\n" for prefix in ("", "total_") for kind in ("", "in"))
        write(cache, folder / "memory.stat")
        for events in ("memory.events", "memory.oom_control"):
            write("oom_kill 2\n", folder / events)
    memory = host.Memory(membership)
    assert (memory.left(), memory.oom_kills()) == ((30 * MIB, GIB), 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs the proportional set size")
def test_pages_that_workers_share_count_once():
    program = "import os, sys\nheld = b'x' * 100 * 2**20\nos.fork(), os.fork()\nos.write(1, b'.')\nsys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.read(4)
        tree = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        assert 100 * MIB < host.Host(os.getpid(), ".").sample(tree)["memory_bytes"] < 150 * MIB


def test_a_gpu_that_only_others_use_is_not_the_jobs():
    def kept(job_pid):
        sampler = SimpleNamespace(_processes=[SimpleNamespace(pid=job_pid)], _own_gpus=set(), _gpu=None)
        gpus = [GpuSample(index, processes=[{"pid": pid} for pid in pids]) for index, pids in enumerate([[7], [8], []])]
        return [gpu.index for gpu in Sampler._of_the_job(sampler, [*gpus, GpuSample(3, visible=False)])]

    assert (kept(7), kept(99)) == ([0, 2], [0, 1, 2])


DUMP = """Process 5: python train.py
Python v3.11.7 (/usr/bin/python3.11)

Thread 9 (idle): "Thread-1"
    wait (threading.py:331)
Thread 5 (idle): "MainThread"
    wait (threading.py:327)
    {} (train.py:12)
    <module> (train.py:40)
"""


def test_stacks_say_which_ranks_differ():
    loading, reducing = (stacks.main_thread(DUMP.format(name)) for name in ("load", "reduce"))
    said = stacks.compared({"0": reducing, "10": reducing, "2": reducing, "1": loading})
    assert said == "the ranks differ: rank 1 is in load (train.py:12), while ranks 0, 2, 10 are in reduce (train.py:12)"
    assert stacks.compared({"0": loading, "1": loading}) == "all 2 ranks are in wait (threading.py:327)"


def test_a_notice_of_an_earlier_attempt_is_no_news():
    Notice(Path("notice")).post(reason="old")
    ours, theirs = Notice(Path("notice")), Notice(Path("notice"))
    assert ours.news() == {}
    theirs.post(reason="old")
    assert (ours.news()["reason"], ours.news(), theirs.news()) == ("old", {}, {})


@pytest.mark.skipif(not pid_space(), reason="needs /proc")
@pytest.mark.parametrize(
    ("stall_after_s", "trouble", "killed_at_s"),
    [
        (100, None, 100),
        (None, None, 600),
        (100, "full", None),
        (100, "stuck", None),
        (100, "unreadable", None),
        (100, "done", None),
    ],
)
def test_when_a_stall_kills(monkeypatch, stall_after_s, trouble, killed_at_s):
    """An adaptive limit waits ten minutes. Neither runlog's own trouble nor a last save is a stall."""
    own = launch(steps(0, 9), at=time.time() - T0 - 5.5, end=None, pid=os.getpid(), pid_space=pid_space())
    monkeypatch.setattr("runlog.model.limits.LINE_BYTES", 1000)
    write(
        {"done": [{"run_status": "finished"}], "unreadable": '{"step": ' + "1" * 2000}.get(trouble, ""),
        f"{own}/steps-rank0.jsonl",
    )
    clock, kills = [0], []

    def wait(_):
        clock[0] += 50
        return clock[0] > 700

    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("runlog.live.throttle.Throttle.is_due", lambda _: True)
    line = SimpleNamespace(sendall=lambda _: kills.append(clock[0]))
    flags = SimpleNamespace(cannot_write=trouble == "full", writing_since_s=1e-9 * (trouble == "stuck"))
    link = SimpleNamespace(folder=Path("job"), launch=Path(own), wait=wait, say=print, line=line, flags=flags)
    sampler = SimpleNamespace(cannot_write=False, write=print, finish=print)
    plan, options = Plan(interval_s=50, stall_after_s=stall_after_s), (ReadOptions(), built_in("health"), Settings())
    Monitor(link, plan, options, sampler, "error", None, lambda: clock[0]).run(print)
    assert kills == ([killed_at_s] if killed_at_s else [])


def test_ranks_that_are_not_named_are_counted():
    said = stacks.compared({str(rank): [f"f{min(rank, 4)} (t.py:1)"] for rank in range(64)})
    assert said.endswith("while 60 more are elsewhere")
