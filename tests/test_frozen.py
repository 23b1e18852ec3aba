"""Files that a release wrote must open in every later one. Add a sample for each new version, and change none."""

import pytest

import runlog
from tests.support import MIB, ROOT, alarms, answer, finding, has, summary, validation, write

FROZEN = ROOT / "tests/frozen"
STEPS = {"steps/count": 4, "steps/superseded": 1, "loss/last": 2, "loss/val_last": 2.25, "throughput/tokens": 400}


@pytest.mark.parametrize(
    "name", ["step-log-v1.jsonl", "export-v1.jsonl", "export-v1.csv", "export-v1.json", "export-v1.parquet"]
)
def test_logs_and_exports(name):
    report = summary(FROZEN / name)
    has(report, STEPS | {"gpu/util_mean_pct": 90, "memory/peak_bytes": 40960 * MIB})
    finding(report, "non-finite", step=2)
    assert runlog.load(FROZEN / name).steps["kl"].to_list() == [0, 0.25, 0.5, 0.75]


def test_parquet_keeps_the_rest_of_the_run():
    report = summary(FROZEN / "export-v1.parquet")
    has(report, {"checkpoint/latest_complete": "step_2", "memory/total_bytes": 20, "gpu/power_max_w": 700})
    assert alarms(report) == {"non-finite", "gpu-throttled", "epoch-artifacts"}
    finding(report, "non-finite", file="run/train.jsonl", line=3)


def test_parquet_keeps_the_ending_and_the_resume_point():
    run = runlog.load(FROZEN / "export-v2.parquet")
    assert (run.log.ending.cause, run.log.ending.line, run.log.restarts[0].cause) == ("gpu-oom", 7, "preempted")
    report = runlog.summarize(run)
    has(report, {"steps/count": 4, "checkpoint/resume_from": "ckpt/step_1", "checkpoint/steps_lost": 2})
    finding(report, "shard-missing", file="run/ckpt/step_2/optimizer.pt")


def test_a_recording():
    report = summary(FROZEN / "recording-v1.jsonl")
    has(report, {"gpu/samples": 8, "gpu/util_mean_pct": 90.5, "gpu/power_max_w": 700, "memory/peak_bytes": 41472 * MIB})
    finding(report, "gpu-throttled", gpu=1)


def test_a_contract():
    report = validation(FROZEN / "step-log-v1.jsonl", FROZEN / "contract-v1.yaml")
    assert alarms(report) == {"out-of-range", "latency-budget", "target-loss", "step-order"}


def test_a_project_file():
    write((FROZEN / "project-v1.toml").read_text(), "runlog.toml")
    (run,) = answer("summarize", FROZEN / "step-log-v1.jsonl")["runs"]
    assert run["metrics"]["loss/last"] == 0.75
    assert (
        "Options from runlog.toml: contract, ignore, warmup, budget-ms, tokens-per-step, map.train_loss."
        in run["notes"]
    )


def test_a_run_folder_with_a_followed_log():
    report = summary(FROZEN / "run-folder-v2")
    has(report, {"steps/count": 4, "loss/last": 0.75, "time/startup_s": 2})
    assert (report.status, report.params) == ("finished", {"lr": "0.1"})
    assert report.tags.items() >= {"git_commit": "0123456789" * 4, "torch": "2.6.0", "driver": "570.86.15"}.items()
