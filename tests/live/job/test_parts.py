"""The parts of `runlog run` that need no job."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from runlog.live.job import sampler, stacks
from runlog.live.job.channels import Channel
from runlog.live.job.flags import Flags
from tests.support import COMMAND, GIB, MIB, process, write


@pytest.mark.parametrize(
    "options", ["--grace -1", "--interval 0", "--contract no.yaml", "--from x", "--map x=y", "--out file"]
)
def test_a_bad_option_starts_nothing(options):
    write("", "file")
    # In a process of its own, since `run` takes over the signals of the one that it is in.
    assert process(*COMMAND, "run", *options.split(), "--", "touch", "started", code=2).stderr
    assert os.listdir() == ["file"]


def test_two_outputs_never_cut_each_others_lines_in_the_record():
    recorded, sinks = [], [os.open(name, os.O_WRONLY | os.O_CREAT) for name in ("out", "err")]
    out, err = (Channel([sink], recorded.append, Flags.shared(), print) for sink in sinks)
    for channel, data in ((out, b"a\nloss 3."), (err, b"warn\n"), (out, b"25\n"), (err, b"\r10%")):
        os.write(channel.theirs, data)
        assert channel._forward()
    assert b"".join(recorded) == b"a\nwarn\nloss 3.25\n\r10%" and Path("out").read_bytes() == b"a\nloss 3.25\n"


def test_a_debuggers_prompt_is_recorded_at_once_where_the_outputs_are_apart():
    recorded = []
    channel = Channel([os.open("out", os.O_WRONLY | os.O_CREAT)], recorded.append, Flags.shared(), print)
    os.write(channel.theirs, b"-> loss.backward()\n(Pdb) ")
    assert channel._forward()
    assert b"".join(recorded) == b"-> loss.backward()\n(Pdb) "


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
    monkeypatch.setattr(sampler, "CGROUPS", Path.cwd())
    for name, value in files.items():
        folder = write(f"{value}\n", name).parent
        cache = "".join(f"{prefix}{kind}active_file {3 * MIB}\n" for prefix in ("", "total_") for kind in ("", "in"))
        write(cache, folder / "memory.stat")
        for events in ("memory.events", "memory.oom_control"):
            write("oom_kill 2\n", folder / events)
    memory = sampler.HostMemory(membership)
    assert (memory.left(), memory.oom_kills()) == ((30 * MIB, GIB), 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs the proportional set size")
def test_pages_that_workers_share_count_once():
    program = "import os, sys\nheld = b'x' * 100 * 2**20\nos.fork(), os.fork()\nos.write(1, b'.')\nsys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.read(4)
        tree = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        assert 100 * MIB < sampler.Host(os.getpid(), ".").sample(tree)["memory_bytes"] < 150 * MIB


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


def test_ranks_that_are_not_named_are_counted():
    said = stacks.compared({str(rank): [f"f{min(rank, 4)} (t.py:1)"] for rank in range(64)})
    assert said.endswith("while 60 more are elsewhere")
