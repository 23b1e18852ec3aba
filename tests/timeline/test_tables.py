"""Tables and JSON Lines whose counters and splits are in the user's own words."""

import csv
import io
from pathlib import Path

import pytest

from tests.support import alarms, cli, has, jsonl, notes, summary, write


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.fixture(params=[as_csv, jsonl])
def report_of(request):
    return lambda rows, **reading: summary(request.param(rows), reading)


def by_split(splits, count=8):
    """Each epoch's rows. The last has the losses 1, 1.25 and 4, and the accuracies 0.9, 0.8 and 0.4."""
    figures = {"train": (8, 0.9), "val": (10, 0.8), "test": (32, 0.4)}
    return [
        {"epoch": n, "split": split, "loss": figures[split][0] / n, "acc": figures[split][1] * n / 8}
        for n in range(1, count + 1)
        for split in splits
    ]


@pytest.mark.parametrize("key", ["i", "Frame", "timestep", "n_iter", "Step Number", "generation"])
def test_a_column_that_counts_evenly_is_the_step(report_of, key):
    rows = [{key: 100 * n, "loss": 8 / n, "elapsed_s": 50 * n} for n in range(1, 9)]
    has(report_of(rows), {"steps/last": 800, "latency/p50_ms": 500})


def test_such_a_count_may_start_again_in_each_epoch(report_of):
    rows = [{"epoch": 1 + n // 10, "batch_num": 1 + n % 10, "loss": 8 / (n + 1)} for n in range(30)]
    has(report_of(rows), {"steps/last": 30, "steps/resumes": 0})


@pytest.mark.parametrize("key", ["id", "Unnamed: 0", "index", "samples", "minute"])
def test_a_rows_own_number_and_a_count_of_something_else_are_no_steps(report_of, key):
    has(report_of([{key: n, "loss": 8 / n} for n in range(1, 9)]), {"steps/last": None})


def test_a_count_that_moves_once_an_epoch_leaves_the_epochs_as_the_steps(report_of):
    has(report_of([{"epoch": n, "shown": 500 * n, "loss": 8 / n} for n in range(1, 9)]), {"steps/last": 8})


def test_a_keras_history_has_a_row_for_each_epoch(report_of):
    report = report_of([{"loss": 8 / n, "val_loss": 10 / n} for n in range(1, 9)])
    has(report, {"steps/last": 8, "loss/val_best_step": 8})
    assert report.step_unit == "epoch" and "each row is an epoch" in notes(report)


@pytest.mark.parametrize(("key", "every"), [("train_loss", 1), ("loss", 4)])
def test_other_histories_have_only_rows(report_of, key, every):
    has(report_of([{key: 8 / n, "val_loss": 10 / (1 + n // every)} for n in range(1, 13)]), {"steps/last": None})


@pytest.mark.parametrize(
    "rows",
    [by_split(["train", "val", "test"]), by_split(["train", "val"]) + by_split(["test"])[-1:]],
    ids=["in each epoch", "at the end"],
)
def test_a_tests_rows_are_not_validations(report_of, rows):
    report = report_of(rows)
    has(report, {"loss/last": 1, "loss/val_last": 1.25, "score/last": 0.8})
    assert not alarms(report)
    has(report_of(rows, score="test/acc"), {"score/last": 0.4})


def test_a_tests_rows_stand_in_where_there_is_no_validation(report_of):
    has(report_of(by_split(["train", "test"])), {"loss/val_last": 4, "score/last": 0.4})


def test_a_closing_tests_row_with_nan_is_told(report_of):
    rows = [*by_split(["train", "val"]), {"epoch": 8, "split": "test", "loss": float("nan"), "acc": 0.1}]
    assert alarms(report_of(rows)) == {"non-finite"}


def test_the_twin_of_an_implied_loss_comes_before_a_tests_loss(report_of):
    rows = [{"epoch": n, "train_mse": 8 / n, "val_mse": 10 / n} for n in range(1, 9)]
    has(report_of([*rows, {"epoch": 8, "test_loss": 4}]), {"loss/last": 1, "loss/val_last": 1.25})


def test_a_long_table_keeps_its_epochs_and_folds(report_of):
    rows = [
        {"fold": fold, "epoch": 1 + n // 10, "step": 1 + n % 10, "metric": key, "value": value}
        for fold in (1, 2)
        for n in range(30)
        for key, value in (("loss", fold * 30 / (n + 1)), ("lr", 0.001))
    ]
    report = report_of(rows)
    has(report, {"steps/last": 30, "steps/resumes": 0, "loss/last": 2})
    assert len(report.trainings) == 2


def test_a_long_table_whose_tags_are_splits(report_of):
    kinds = (("train", 8), ("val", 10))
    rows = [{"step": n, "type": kind, "value": first / n, "lr": 0.001} for n in range(1, 9) for kind, first in kinds]
    has(report_of(rows), {"steps/last": 8, "loss/last": 1, "loss/val_last": 1.25})


def test_a_type_and_one_value_do_not_make_a_wide_log_long(report_of):
    rows = [{"type": "train", "step": n, "loss": 8 / n} for n in range(1, 9)]
    has(report_of([*rows, {"type": "total_time", "value": 512.3}]), {"steps/last": 8, "loss/last": 1})


@pytest.mark.parametrize("cells", [lambda n: {"chunk": n // 4}, lambda n: {"t": 1_700_000_000 + 10 * n}])
def test_a_count_that_many_rows_share_and_a_unix_time_are_no_steps(report_of, cells):
    has(report_of([cells(n) | {"loss": 8 / n} for n in range(1, 41)]), {"steps/last": None, "steps/count": 40})


def test_one_opening_evaluation_does_not_displace_a_tests_curve(report_of):
    has(report_of(by_split(["val"])[:1] + by_split(["train", "test"])), {"loss/val_last": 4})


def test_a_historys_epochs_are_exported():
    write(as_csv([{"loss": 8 / n, "val_loss": 10 / n} for n in range(1, 9)]), "history.csv")
    cli("export", "history.csv", "-o", "out.parquet")
    has(summary(Path("out.parquet")), {"steps/last": 8, "loss/last": 1})


def test_a_history_with_an_empty_loss_has_only_rows(report_of):
    rows = [{"loss": 8 / n, "val_loss": 10 / n} for n in range(1, 9)]
    has(report_of([*rows[:3], {"val_loss": 2.6}, *rows[3:]]), {"steps/last": None})


@pytest.mark.parametrize("key", ["num_layers", "hidden"])
def test_a_setting_that_a_sweep_raises_evenly_is_no_step(key):
    assert summary([{key: 4 * n, "loss": 1 / n} for n in range(1, 9)]).step_unit == "row"
