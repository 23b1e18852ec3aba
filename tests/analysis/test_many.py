import csv
import io
import json
import os
import sys

import pytest

from tests.support import answer, cli, healthy, process, write


@pytest.fixture
def sweep():
    for name, lr, ms, loss in (("a", "0.01", 300, 2.0), ("b", "1e-3", 100, "NaN"), ("c", "0.1", 200, 1.0)):
        metrics = {"loss": [[0, 3.0], [1, loss]], "wall_ms": [[0, ms], [1, ms]]}
        write(
            {"run_id": name, "status": "finished", "params": {"lr": lr, "seed": "0"}, "metrics": metrics},
            f"sweep/{name}/export.json",
        )
    return "sweep"


def test_one_row_for_each_run_with_the_params_that_vary(sweep):
    header, *rows = (line.split() for line in cli("summarize", sweep).stdout.splitlines()[:4])
    assert " ".join(header) == "Run lr Status Reached End loss Step time Loss curve Finding"
    assert " ".join(rows[1]) == "b 1e-3 finished 1 NaN 100.0 ms ▄! non-finite"


@pytest.mark.parametrize(
    ("key", "names"),
    [("loss", "cab"), ("-loss", "acb"), ("step-time", "bca"), ("lr", "bac"), ("finding", "bac"), ("-name", "cba")],
)
def test_sorting(sweep, key, names):
    rows = csv.DictReader(io.StringIO(cli("summarize", sweep, "--sort", key, "--format", "csv").stdout))
    assert "".join(row["name"] for row in rows) == names


def test_the_worst_code_wins_and_every_readable_run_is_reported(sweep):
    assert "2 passed, 1 failed" in cli("validate", sweep, "--contract", "health", code=1).stdout
    done = cli("validate", sweep, "gone.jsonl", "--contract", "health", code=2)
    assert done.stdout.count("PASS") == 2 and "gone.jsonl: no such file" in done.stderr


def test_rank_files_named_one_by_one_are_one_run():
    files = [write(healthy(3), f"rank{rank}.jsonl") for rank in range(2)]
    assert [run["metrics"]["steps/ranks"] for run in answer("summarize", *files)["runs"]] == [2]


def test_a_dask_cluster_gives_the_same_output(sweep):
    distributed = pytest.importorskip("distributed")
    write(b"\x01\x02\x03\x04" * 9, "sweep/d/train.jsonl")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, worker_dashboard_address=None
    ) as cluster:
        for command in ("summarize", "validate"):
            local = answer(command, sweep, code=2)
            assert (
                answer(command, sweep, "--dask", cluster.scheduler_address, code=2) == local and len(local["runs"]) == 3
            )
        assert cluster.scheduler.n_tasks == 8


# The command, with a worker for each two sources, and with `ACTION` done in whichever process reads run7.
FORKING = """
import os, signal, sys
from runlog.analysis import loading, many
from runlog.cli.main import main

many._SOURCES_A_PROCESS, os.sched_getaffinity, command, build = 2, lambda _: {0, 1}, os.getpid(), loading.build

def built(log, *more):
    if "run7" in log.source:
        ACTION
    return build(log, *more)

loading.build = built
main()
"""


@pytest.fixture
def forking():
    if sys.platform != "linux":
        pytest.skip("workers are forked on Linux only")
    for index in range(8):
        write(healthy(30, seed=index), f"sweep/run{index}/train.jsonl")
    return lambda action, code: process(
        sys.executable, "-c", FORKING.replace("ACTION", action), "summarize", "sweep", "--format", "json", code=code
    )


def test_forked_workers_give_the_same_output(forking):
    write(b"\x01\x02\x03\x04" * 9, "sweep/broken/train.jsonl")
    done = forking("print('in a worker:', os.getpid() != command, file=sys.stderr)", code=2)
    assert "in a worker: True" in done.stderr and json.loads(done.stdout) == answer("summarize", "sweep", code=2)


def test_no_process_is_forked_once_polars_is_loaded(forking, monkeypatch):
    import polars  # noqa: F401

    monkeypatch.setattr("runlog.analysis.many._SOURCES_A_PROCESS", 2)
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked"))
    assert len(answer("summarize", "sweep")["runs"]) == 8


def test_a_killed_worker_is_an_error_and_no_worker_outlives_the_command(forking):
    assert "worker process was killed" in forking("os.kill(os.getpid(), signal.SIGKILL)", code=2).stderr
    # A worker that lived on would hold the pipes open, and this would time out.
    assert forking("os.kill(command, signal.SIGKILL); signal.pause()", code=-9).stdout == ""
