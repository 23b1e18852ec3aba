import json

import pytest

from tests.support import TRACKERS, alarms, finding, has, healthy, load, summary, validation


def report_text(rows, **about):
    return "GPU: a card\n" + json.dumps(
        {"status": "OK", "val_loss_history": [3.0], **about, "per_step_metrics": rows}, indent=2
    )


def test_an_aprender_report():
    rows = healthy(5)
    rows[1]["lr"] = None
    report = validation(report_text(rows, status="ABORTED", detail="out of patience"))
    assert (report.format, report.status) == ("aprender", "failed")
    assert "out of patience" in finding(report, "run-status").message
    assert "serde" in finding(report, "missing-field", field="lr", line=18).hint


def test_a_cut_report_gives_what_it_holds():
    report = summary(report_text(healthy(5))[:-60])
    has(report, {"steps/count": 4, "loss/val_last": 3})
    assert [each.rule for each in report.findings] == ["torn-tail"] and report.status == "finished"


def test_damage_in_a_report_costs_one_step():
    report = summary(report_text(healthy(5)).replace('"step": 2,', '"step": 2,,'))
    has(report, {"steps/count": 4, "steps/last": 4})
    finding(report, "unreadable-line", line=27)


def test_an_export_as_the_rust_tracker_writes_it():
    text = '{"metrics":{"flops":[[1,1000000000000000000000]],"loss":[[0,3],[1,2],[2,9],[1,1.5]]},'
    text += '"params":{"a":"x\x01y"},"status":null,"run_id":null}'
    run = load(text)
    assert run.steps.select("step", "train_loss", "flops").rows() == [(0, 3, None), (1, 1.5, 1e21)]
    assert (run.format, run.name, run.params) == ("tracker", "log", {"a": "x\x01y"})


def test_a_cut_export_keeps_whole_pairs_only():
    report = summary('{"run_id": "a", "status": "running", "metrics": {"loss": [[0, 3.0], [1, 2.5], [2, 2')
    has(report, {"steps/count": 2, "loss/last": 2.5})
    finding(report, "torn-tail")


def test_trainer_state_takes_differences_and_passes_over_the_closing_summary():
    history = json.loads((TRACKERS / "hf_trainer/trainer_state.json").read_text())["log_history"]
    first, *_, last = (row for row in history if "loss" in row)
    rate = (last["num_input_tokens_seen"] - first["num_input_tokens_seen"]) / (
        last["train_runtime"] - first["train_runtime"]
    )
    report = summary(TRACKERS / "hf_trainer")
    has(
        report,
        {
            "steps/count": 12,
            "steps/cadence": 5,
            "loss/last": last["loss"],
            "throughput/tokens_per_sec": rate,
            "throughput/tokens": 30720,
        },
    )
    assert report.status == "finished" and alarms(report) == set()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(
            [
                {"current_steps": 10, "total_steps": 30, "loss": 2.0, "elapsed_time": "23:59:50"},
                {"current_steps": 10, "total_steps": 30, "eval_loss": 1.9, "elapsed_time": "23:59:55"},
                {"current_steps": 20, "total_steps": 30, "loss": 1.5, "elapsed_time": "1 day, 0:00:20"},
                {"current_steps": 20, "total_steps": 30, "elapsed_time": "1 day, 0:00:21"},
            ],
            {"steps/count": 2, "steps/superseded": 0, "latency/p50_ms": 3000, "loss/val_last": 1.9},
            id="LLaMA-Factory",
        ),
        pytest.param(
            [
                {"loss": 2.0, "memory(GiB)": 1.5, "global_step/max_steps": "5/438", "elapsed_time": "58s"},
                {"loss": 1.8, "memory(GiB)": 2.0, "global_step/max_steps": "10/438", "elapsed_time": "1m 8s"},
                {
                    "train_runtime": 70.0,
                    "train_steps_per_second": 0.1,
                    "train_loss": 1.9,
                    "global_step/max_steps": "10/438",
                },
                {
                    "model_parameter_info": "x",
                    "log_history": [{"loss": 2.0, "step": 5}],
                    "memory": 2.0,
                    "global_step": 10,
                },
            ],
            {"steps/count": 2, "steps/last": 10, "loss/last": 1.8, "latency/p50_ms": 2000, "memory/peak_bytes": 2**31},
            id="ms-swift",
        ),
        pytest.param(
            [
                {
                    "base_lr": 9,
                    "lr": 0.1,
                    "data_time": 0.1,
                    "loss": 2.0,
                    "loss_cls": 1.0,
                    "time": 0.5,
                    "iter": 50,
                    "memory": 1024,
                    "step": 50,
                },
                {"coco/bbox_mAP": 0.3, "data_time": 0.9, "time": 7.0, "step": 1},
                {
                    "base_lr": 9,
                    "lr": 0.1,
                    "data_time": 0.1,
                    "loss": 1.0,
                    "loss_cls": 0.5,
                    "time": 0.5,
                    "iter": 100,
                    "memory": 2048,
                    "step": 100,
                },
            ],
            {
                "steps/count": 2,
                "steps/resumes": 0,
                "latency/max_ms": 500,
                "memory/peak_bytes": 2**31,
                "time/data_loading_pct": 20,
            },
            id="mmengine",
        ),
        pytest.param(
            [
                {"iteration": 19 + 20 * n, "total_loss": 2.0 - n / 4, "loss_cls": 1.0, "time": 0.25, "data_time": 0.05}
                for n in range(3)
            ],
            {"steps/cadence": 20, "loss/last": 1.5, "latency/p50_ms": 250, "time/productive_s": 15},
            id="detectron2",
        ),
        pytest.param(
            [{"epoch": n, "train_lr": 0.1, "train_loss": 3.0 - n, "test_loss": 4.0 - n} for n in range(3)],
            {"steps/last": 2, "loss/last": 1, "loss/val_last": 2},
            id="DeiT",
        ),
        pytest.param(
            [
                {"_step": n, "_timestamp": 1.7e9 + n, "train/global_step": 10 * n, "train/loss": 2.0 - n / 4}
                for n in range(3)
            ],
            {"steps/last": 20, "latency/p50_ms": 100},
            id="wandb-history",
        ),
        pytest.param(
            [
                {
                    "_timestamp": 1.7e9 + 10 * n,
                    "system.gpu.0.gpu": 50 + 10 * n,
                    "system.gpu.0.memory": 99,
                    "system.gpu.0.powerWatts": 100,
                }
                for n in range(3)
            ],
            {"steps/count": None, "gpu/util_mean_pct": 60, "gpu/energy_j": 2000},
            id="wandb-events",
        ),
    ],
)
def test_trainers_that_write_json_lines(rows, expected):
    report = summary(rows)
    has(report, expected)
    assert alarms(report) == set()


def test_a_shorter_list_is_named_when_it_is_left_out():
    report = summary('{"loss": [3, 2.5, 2, 1.5], "val_loss": [2.6, 9.9], "unused": []}')
    has(report, {"steps/count": 4, "loss/last": 1.5, "loss/val_last": None})
    assert "val_loss is left out: its 2 values cannot be matched to the 4 rows." in report.notes
    assert not any("unused" in note for note in report.notes)


@pytest.mark.parametrize("suffix", ["history", "list", "curve"])
def test_curves_whose_names_say_so_beside_settings(suffix):
    document = {"args": {"epochs": 9}, f"train_loss_{suffix}": [3.0, 2.0, 1.0], f"val_loss_{suffix}": [3.5, 2.5, 1.5]}
    has(summary(document), {"steps/count": 3, "loss/last": 1, "loss/val_last": 1.5})


def test_lists_of_uncounted_records_are_joined_by_their_order():
    history = {"train": [{"loss": 0.5}, {"loss": 0.25}], "valid": [{"loss": 0.75, "f1": 0.5}, {"loss": 0.5, "f1": 0.6}]}
    has(summary(history), {"steps/count": 2, "loss/last": 0.25, "loss/val_last": 0.5, "score/last": 0.6})
