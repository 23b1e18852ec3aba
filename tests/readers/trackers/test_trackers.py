import json
import math
import shutil
import sqlite3
import struct
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import runlog
from runlog.readers.trackers.tfrecords import checksum
from tests.formats import event, event_file, field, tfrecord, wandb_file, wandb_history, wandb_stats
from tests.support import GIB, TRACKERS, alarms, answer, finding, has, load, summary, write

TRUTH = [json.loads(line) for line in (TRACKERS / "truth.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    "source",
    [
        "truth.jsonl",
        "wandb",
        "tensorboard/old_style",
        "tensorboard/new_style",
        "mlflow_file",
        "trackio",
        "dvclive",
        "lightning",
    ],
)
def test_one_run_gives_one_answer_from_every_tracker(source):
    times_ms, report = [row["wall_ms"] for row in TRUTH], summary(TRACKERS / source)
    expected = {
        "steps/count": 120,
        "loss/last": TRUTH[-1]["train_loss"],
        "loss/val_last": TRUTH[-1]["eval_loss"],
        "latency/p99_ms": np.quantile(times_ms, 0.99),
        "throughput/tokens_per_sec": 1024 * 120 * 1000 / sum(times_ms),
    }
    has(report, expected, rel=1e-6)
    finding(report, "non-finite", field="grad_norm", step=57, count=1)
    assert source.startswith(("truth", "tensorboard")) or report.params["batch_size"] == "16"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("tb_resumed", {"steps/count": 120, "steps/resumes": 1, "steps/superseded": 20}),
        ("wandb_nostep", {"steps/first": 10, "steps/last": 120, "steps/count": 12}),
        ("wandb_typed", {"steps/count": 6, "grad_norm/non_finite": 1}),
    ],
)
def test_awkward_tracker_files(source, expected):
    has(summary(TRACKERS / source), expected)


@pytest.mark.parametrize("style", ["simple", "floats", "doubles", "raw"])
def test_events_in_bulk_and_one_by_one(style):
    """Steps of one, two and three bytes; two tags of one length; a long record between them."""
    steps = [0, *range(100, 200), *range(16_300, 16_500)]
    events = [
        event(tag, step, step / 4 + sign, style=style) for step in steps for tag, sign in (("loss", 1), ("gain", -1))
    ]
    events.insert(150, field(1, 1.7e9) + field(5, field(1, field(1, "image") + field(4, bytes(3000)))))
    assert load(event_file(*events)).steps.select("step", "train_loss", "gain").rows() == [
        (n, n / 4 + 1, n / 4 - 1) for n in steps
    ]


@pytest.mark.parametrize("where", [0, 20], ids=["header", "payload"])
def test_damage_in_an_event_file_is_placed_and_costs_one_record(where):
    events = [event("loss", step, 5 - step / 100) for step in range(1, 101)]
    data, offset = bytearray(event_file(*events)), len(event_file(*events[:50]))
    data[offset + where] ^= 1
    report = summary(bytes(data) + tfrecord(events[0])[:-3])
    has(report, {"steps/count": 99})
    finding(report, "unreadable-line", offset=offset, count=1)
    finding(report, "torn-tail", offset=len(data))


def test_a_resumed_event_folder_supersedes_sparse_series_too():
    def attempt(steps, start_s, evaluated):
        losses = [event("loss", step, 2.0, start_s + step) for step in steps]
        return event_file(*losses, *(event("val_loss", step, value, start_s + step) for step, value in evaluated))

    write(attempt(range(1, 9), 1.7e9, [(4, 3.0), (8, 0.5)]), "tb/events.out.tfevents.1700000000.a")
    write(attempt(range(5, 11), 1.7e9 + 100, [(10, 2.5)]), "tb/events.out.tfevents.1700000100.a")
    has(summary(Path("tb")), {"steps/count": 10, "steps/superseded": 4, "loss/val_best": 2.5})


@pytest.mark.parametrize(
    ("tag", "folders"), [("epoch_loss", ("train", "validation")), ("loss", ("loss_train", "loss_val"))]
)
def test_series_in_subfolders_are_one_run(tag, folders):
    write(event_file(), "tb/events.out.tfevents.1")
    for folder, level in zip(folders, (2.0, 3.0)):
        write(event_file(*(event(tag, step, level) for step in range(3))), f"tb/{folder}/events.out.tfevents.2")
    has(summary(Path("tb")), {"steps/count": 3, "loss/last": 2, "loss/val_last": 3})
    assert answer("summarize", "tb")["skipped"] == []


def test_torchtitan_events():
    tags = {
        "loss_metrics/global_avg_loss": 2,
        "loss_metrics/global_max_loss": 9,
        "time_metrics/end_to_end(s)": 0.5,
        "throughput(tps)": 100,
        "memory/max_active(GiB)": 2,
        "memory/max_reserved(GiB)": 3,
    }
    report = summary(
        event_file(*(event(tag, step, value, 1.7e9 + step) for step in (1, 2) for tag, value in tags.items()))
    )
    has(report, {"loss/last": 2, "latency/p50_ms": 500, "throughput/tokens_per_sec": 100, "memory/peak_bytes": 2 * GIB})
    assert report.fields["tokens_per_sec"]["per_gpu"]


def test_wandb_records_across_blocks_with_gpu_statistics():
    history = [wandb_history(step, loss=3.0 - step, text="x" * 70_000) for step in range(3)]
    readings = {
        "gpu.0.gpu": 80,
        "gpu.0.memory": 5,
        "gpu.process.0.gpu": 1,
        "gpu.0.memoryAllocatedBytes": GIB,
        "gpu.0.powerWatts": 300,
    }
    data = wandb_file(*history, wandb_stats(1_700_000_000, readings), field(18, field(1, 3)))
    report = summary(data)
    has(
        report,
        {"steps/count": 3, "gpu/util_mean_pct": 80, "gpu/samples": 1, "memory/peak_bytes": GIB, "gpu/power_max_w": 300},
    )
    assert "exit code 3" in finding(report, "run-status").message
    live = summary(data[: 3 * 32768])
    assert (live.metrics["steps/count"], live.status, [each.rule for each in live.findings]) == (1, None, ["torn-tail"])


def test_damage_in_a_wandb_file_costs_the_rest_of_its_block():
    data = bytearray(wandb_file(*(wandb_history(step, loss=5 - step / 1000, text="x" * 80) for step in range(1000))))
    data[20] ^= 1
    report = summary(bytes(data))
    finding(report, "unreadable-line", offset=7, count=1)
    assert report.metrics["steps/last"] == 999 and 700 < report.metrics["steps/count"] < 800


def mlflow_database(path):
    database = sqlite3.connect(path)
    database.executescript("""
        pragma journal_mode = wal; pragma wal_autocheckpoint = 0;
        create table runs (run_uuid, name, status, start_time, lifecycle_stage);
        create table metrics (key, value, timestamp, run_uuid, step, is_nan);
        create table params (key, value, run_uuid); create table tags (key, value, run_uuid);
        insert into runs values ('1', 'a', 'KILLED', 1, 'active'), ('2', 'gone', 'FINISHED', 2, 'deleted');
        insert into params values ('lr', '0.1', '1');
    """)
    points = [
        ("loss", 2.0, 0, 0),
        ("loss", 0.0, 1, 1),
        ("loss", sys.float_info.max, 2, 0),
        ("system/gpu_0_utilization_percentage", 70.0, 50, 0),
        ("system/gpu_0_memory_usage_megabytes", 5.0, 50, 0),
    ]
    database.executemany("insert into metrics values (?, ?, 1700000000000 + ?3 * 1000, '1', ?3, ?4)", points)
    database.commit()
    return database


def test_mlflow_rows_in_a_live_write_ahead_log_are_read_and_nothing_is_touched():
    Path("store").mkdir()
    writer = mlflow_database("store/mlflow.db")
    before = {path: path.read_bytes() for path in Path("store").iterdir()}
    run = runlog.load("store")
    assert {path: path.read_bytes() for path in Path("store").iterdir()} == before
    assert str(run.steps["train_loss"].to_list()) == str([2.0, math.nan, math.inf])
    assert (run.name, run.status, run.params) == ("a", "killed", {"lr": "0.1"})
    has(runlog.summarize(run), {"gpu/util_mean_pct": 70, "memory/peak_bytes": 5e6})
    writer.close()
    runlog.load("store")
    assert [path.name for path in Path("store").iterdir()] == ["mlflow.db"]


def test_a_damaged_database_is_named():
    with pytest.raises(runlog.RunlogError, match=r"log\.jsonl: the database cannot be read"):
        load((TRACKERS / "trackio/tinylm.db").read_bytes()[:5000])


def test_an_mlflow_folder_with_step_and_value_swapped():
    write("run_id: abc\nstatus: 4\n", "mlruns/0/abc/meta.yaml")
    write("1700000000000 0 2.5\n1700000001000 1 2.25\n17000000", "mlruns/0/abc/metrics/train/loss")
    run = runlog.load("mlruns")
    assert run.steps.select("step", "train_loss").rows() == [(0, 2.5), (1, 2.25)] and run.status == "failed"
    finding(runlog.summarize(run), "torn-tail", line=3)


def test_an_mlflow_line_without_a_step_is_damaged_unless_none_has_one():
    write("run_id: abc\n", "mlruns/0/abc/meta.yaml")
    write("1700000000000 3.5 1\n1700000001000 2.\n1700000002000 2.25 3\n", "mlruns/0/abc/metrics/loss")
    report = summary(Path("mlruns"))
    has(report, {"steps/count": 2, "steps/first": 1, "steps/resumes": 0})
    finding(report, "unreadable-line", line=2)
    write("1700000000000 3.5\n1700000001000 2.5\n", "mlruns/0/abc/metrics/loss")
    report = summary(Path("mlruns"))
    has(report, {"loss/last": 2.5})
    assert alarms(report) == set()


def test_a_trackio_inbox_drops_a_record_that_was_sent_twice():
    def line(step):
        about = {"v": 1, "kind": "metric", "run": "a", "run_id": "1", "log_id": f"id{step}", "step": step}
        return about | {
            "metrics": {"loss": "NaN" if step == 2 else 2.0},
            "timestamp": f"2026-01-01T00:00:0{step}+00:00",
            "config": {"lr": 1},
        }

    write([line(0), line(1)], "inbox/writer/00000000.jsonl")
    write([line(1), line(2)], "inbox/writer/00000001.jsonl")
    report = summary(Path("inbox"))
    has(report, {"steps/count": 3, "steps/superseded": 0, "loss/non_finite": 1})
    assert (report.name, report.params) == ("a", {"lr": "1"})


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (Path.unlink, "empty or missing"),
        (partial(write, ""), "empty or missing"),
        (partial(write, "a: ["), "not valid"),
    ],
)
def test_an_mlflow_run_outlives_its_meta_file(damage, said):
    shutil.copytree(TRACKERS / "mlflow_file", "store")
    whole, folder = runlog.load("store"), next(Path("store").rglob("params")).parent
    damage(folder / "meta.yaml")
    run = runlog.load("store")
    assert (run.steps.height, run.name, run.params, run.status) == (120, whole.name, whole.params, None)
    assert any("meta.yaml" in note and said in note for note in run.notes)


@pytest.mark.parametrize(("tracker", "name"), [("lightning", "hparams.yaml"), ("dvclive", "params.yaml")])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("lr: 1\n b: 2\n", ":2: it is not valid YAML"),
        ("- 1\n", ": it is not a YAML mapping"),
        ("a: &a 1\nb: [" + "*a, " * 21 + "]", ": it has over 20 YAML aliases"),
        ("#" * 2**21, ": it is over 1.0 MiB"),
    ],
    ids=["damaged", "list", "aliases", "large"],
)
def test_params_that_cannot_be_read_are_said_to_be_left_out(tracker, name, text, said):
    shutil.copytree(TRACKERS / tracker, "run")
    write(text, next(Path("run").rglob(name)))
    run = runlog.load("run")
    assert (run.steps.height, run.params) == (120, {}) and any(name + said in note for note in run.notes)


def test_dvclive_system_metrics_are_no_steps():
    shutil.copytree(TRACKERS / "dvclive", "dvclive")
    write("timestamp\tstep\t0\n1798166566921\t900\t75.0\n", "dvclive/plots/metrics/system/vram/usage (GB)/0.tsv")
    report = summary(Path("dvclive"))
    has(report, {"steps/last": 120, "memory/peak_bytes": 75 * 2**30})
    assert alarms(report) == {"non-finite"}


def test_an_event_that_claims_a_huge_length_is_not_waited_for_in_memory():
    header = struct.pack("<Q", 2**40)

    report = summary(event_file(event("loss", 1, 2.0)) + header + struct.pack("<I", checksum(header)) + bytes(100))
    has(report, {"steps/count": 1})
    finding(report, "torn-tail")
