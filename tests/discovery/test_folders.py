import math
import os
from pathlib import Path

import pytest

import runlog
from tests.support import (
    GIB,
    Watched,
    alarms,
    answer,
    checkpoint,
    finding,
    has,
    healthy,
    recording,
    result,
    summary,
    validation,
    write,
)


def epochs(*losses):
    write(healthy(30), "run/train.jsonl")
    for epoch, loss in enumerate(losses):
        numbers = dict.fromkeys(
            ("train_loss", "val_loss", "train_ppl", "val_ppl", "wall_seconds", "tokens_seen", "grad_norm_max"), loss
        )
        write(numbers | {"epoch": epoch, "optimizer_state_sha": "ab"}, f"run/ckpt/epoch-{epoch:03}.metadata.json")
        write(b"weights", f"run/ckpt/epoch-{epoch:03}.apr")
    return Path("run")


def test_a_run_folder_is_one_run():
    folder = epochs(3.0, 2.0)
    write({"net.a": {"device_parameter_bytes": GIB}}, "run/memory.json")
    recording([{"time": 0, "memory_used_bytes": 3 * GIB, "memory_total_bytes": 8 * GIB}], "run/gpu.jsonl")
    checkpoint("run/step_20", {"w": ([2], 0, [1, 1])})
    for name, text in (
        ("config.json", '{\n  "lr": 1\n}'),
        ("notes.txt", "hello"),
        ("data.jsonl", '{"text": "a"}\n' * 5),
        ("train.py", "step 1 loss 2.0\n" * 3),
    ):
        write(text, folder / name)
    expected = {
        "steps/count": 30,
        "loss/val_last": 2,
        "memory/total_bytes": GIB,
        "memory/peak_bytes": 3 * GIB,
        "memory/headroom_bytes": 5 * GIB,
    }
    has(summary(folder), expected | {"checkpoint/latest_complete": "step_20"})


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ((3, 2, 2.5, 2.5, 2.5), set()),
        ((3, 2, 2.5, 2.5, 2.5, 2.5), {"no-improvement"}),
        ((3, 6.1), {"divergence"}),
        ((3, math.nan), {"divergence"}),
        ((3, 1), {"placeholder-loss"}),
    ],
)
def test_epoch_metadata_feeds_the_rules(losses, expected):
    assert alarms(validation(epochs(*losses))) == expected


def test_an_epoch_needs_its_checkpoint_and_its_fields():
    folder = epochs(3, 2.5, 2)
    assert result(validation(folder, target_val_loss=2), "target-loss") == "pass"
    Path("run/ckpt/epoch-001.apr").unlink()
    write({"epoch": 2, "val_loss": 2}, "run/ckpt/epoch-002.metadata.json")
    assert "epoch-001.apr" in finding(validation(folder), "epoch-artifacts", count=2).message


def test_evaluations_in_a_file_of_their_own():
    write(healthy(10) + healthy(5, start=5), "run/train.jsonl")
    write([{"step": step, "loss": loss} for step, loss in ((2, 4.0), (8, 1.0), (7, 3.0))], "run/val.jsonl")
    report = summary(Path("run"))
    has(
        report,
        {"steps/count": 10, "steps/resumes": 1, "loss/val_best": 3, "loss/last": healthy(5, start=5)[-1]["train_loss"]},
    )
    assert alarms(report) == set()


@pytest.mark.parametrize("names", [("rank8", "rank16"), ("lora_rank1", "lora_rank2"), ("baseline", "test_lr")])
def test_runs_whose_names_only_look_like_one_job(names):
    for name in names:
        write(healthy(3), f"sweep/{name}.jsonl")
    assert tuple(run.name for run in runlog.load_all("sweep")) == names


def test_a_trainer_folder_gives_its_newest_state_once():
    for step in (90, 100):
        write(
            {"global_step": step, "log_history": [{"step": step, "loss": 2.0}]},
            f"out/checkpoint-{step}/trainer_state.json",
        )
    write({"train_loss": 2.0, "epoch": 1}, "out/all_results.json")
    has(summary(Path("out")), {"steps/last": 100})


def test_names_are_short_unique_and_accepted_by_run():
    for name in ("lr2", "lr10"):
        write(healthy(3), f"sweep/{name}/logs/train.jsonl")
        write({"run_id": "a", "metrics": {"loss": [[0, 1]]}}, f"store/{name}.json")
    assert [run.name for run in runlog.load_all("sweep")] == ["lr2", "lr10"]
    assert [run.name for run in runlog.load_all("store")] == ["a (lr2)", "a (lr10)"]
    assert runlog.load("store", run="a (lr10)").source == "store/lr10.json"
    assert runlog.load("sweep", run="*0").name == "lr10"
    with pytest.raises(runlog.RunlogError, match=r"2 runs \(lr2, lr10\).*run=NAME"):
        runlog.load("sweep")
    with pytest.raises(runlog.RunlogError, match="Did you mean lr10"):
        runlog.load("sweep", run="lr11")


def test_a_checkpoint_among_several_runs_is_given_to_none():
    for name in "ab":
        write(healthy(3), f"sweep/{name}.jsonl")
    checkpoint("sweep/step_1", {"w": ([2], 0, [1, 1])})
    assert [bool(run.log.checkpoints) for run in runlog.load_all("sweep")] == [False, False, True]


def test_links_add_no_run_and_a_loop_ends():
    write(healthy(3), "runs/a/train.jsonl")
    for target, link in (("a", "runs/latest"), ("..", "runs/a/up"), ("self", "runs/self")):
        os.symlink(target, link)
    assert [run.source for run in runlog.load_all("runs")] == ["runs/a/train.jsonl"]


def test_a_broken_log_in_a_sweep_is_reported_and_the_others_are_read():
    write(healthy(3), "sweep/a/train.jsonl")
    write(bytes(range(256)), "sweep/b/train.jsonl")
    write(b"", "sweep/c/train.jsonl")
    said = answer("validate", "sweep", code=2)
    assert [run["name"] for run in said["runs"]] == ["a"] and not said["ok"]
    assert [error.split(":")[0] for error in said["errors"]] == ["sweep/b/train.jsonl", "sweep/c/train.jsonl"]


def test_memory_files():
    parts = {
        "net.a": {"device_parameter_bytes": 100, "host_state_bytes": "7"},
        "net.b": {"device_state_bytes": 1.5, "host_state_bytes": 1},
    }
    report = summary(parts)
    has(report, {"memory/total_device_bytes": 100, "memory/total_host_bytes": 8})
    finding(report, "wrong-type", field="device_state_bytes")
    rows = [
        "Memory Statistics",
        "| Parameters | 1.50 GB | 2.00 KB |",
        "| State | 512.00 MB | 0 B |",
        "| Gradients | 0 B | 0 B |",
    ]
    has(summary(rows), {"memory/total_device_bytes": 2 * GIB, "memory/host_parameter_bytes": 2048, "steps/count": None})


@pytest.mark.usefixtures("no_gpu")
def test_what_lies_beside_one_file_of_several_runs_is_credited_to_none():
    write([row | {"run": name} for name in "ab" for row in healthy(3)], "job/runs.jsonl")
    recording([{"time": 5, "memory_used_bytes": 1024}], "job/gpu.jsonl")
    for step in (1, 2):
        checkpoint(f"job/ckpt/step_{step}", {"w": ([2], 0, [2])})
    keys = ("steps/count", "memory/peak_bytes", "checkpoint/latest_complete")
    assert {run["name"]: tuple(map(run["metrics"].get, keys)) for run in answer("summarize", "job")["runs"]} == {
        "a": (3, None, None),
        "b": (3, None, None),
        "gpu.jsonl": (None, 1024, None),
        "ckpt": (None, None, "step_2"),
    }
    has(Watched([], "job").summary, {"steps/count": 3, "checkpoint/latest_complete": None})


def test_checkpoints_that_stand_apart_are_named_by_their_folder():
    write([row | {"run": name} for name in "ab" for row in healthy(3)], "job/runs.jsonl")
    for step in (1, 2):
        checkpoint(f"job/step_{step}", {"w": ([2], 0, [2])})
    assert [run.name for run in runlog.load_all("job")] == ["a", "b", "job"]


@pytest.mark.parametrize("is_an_option", [False, True])
@pytest.mark.parametrize(
    ("gpu", "start_s", "energy_j", "gpus"),
    [
        ({"uuid": "GPU-a"}, 1, 1000, 1),
        ({"index": 0}, 1, 1000, 1),
        ({"uuid": "GPU-b"}, 1, 1500, 2),
        ({"index": 1}, 1, 1500, 2),
        ({"uuid": "GPU-a"}, 9000, 1500, 1),
    ],
)
def test_two_telemetry_files_count_no_gpu_twice(gpu, start_s, energy_j, gpus, is_an_option):
    recording([{"time": time, "uuid": "GPU-a", "power_w": 100} for time in range(11)], "run/gpus/a.jsonl")
    recording([{"time": start_s + time, "power_w": 100} | gpu for time in range(6)], "run/gpus/b.jsonl")
    log = write(healthy(3), "run/train.jsonl")
    report = summary(log, reading={"telemetry": "run/gpus"}) if is_an_option else summary(Path("run"))
    has(report, {"gpu/energy_j": energy_j, "gpu/count": gpus})
    assert any("b.jsonl are left out" in note for note in report.notes) == (energy_j == 1000)


def test_memory_breakdowns_are_never_blended():
    write(healthy(3), "run/train.jsonl")
    for rank, sizes in enumerate([{"a": 1, "b": 2}, {"a": 10, "b": 20}, {"whole": 99}]):
        write({name: {"device_parameter_bytes": size} for name, size in sizes.items()}, f"run/memory_{rank}.json")
    report = summary(Path("run"))
    has(report, {"memory/total_bytes": 30})
    assert sum("breakdown is that of run/memory_1.json" in note for note in report.notes) == 2
