import csv
import io

import pytest

from tests.support import answer, cli, healthy, write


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
    assert header == ["Run", "Status", "Steps", "Loss", "Step", "time", "Loss", "curve", "Finding", "Params"]
    assert rows[1] == ["b", "finished", "2", "NaN", "100.0", "ms", "▄!", "non-finite", "lr=1e-3"]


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
