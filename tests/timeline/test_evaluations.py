"""A series of evaluations, in either direction, from a step log and from epoch metadata."""

import math
from dataclasses import replace
from pathlib import Path

import pytest

import runlog
from tests.support import finding, has, healthy, load, result, summary, validation, write


def steps_with(losses_by_step):
    rows = healthy(40)
    for step, loss in losses_by_step.items():
        rows[step]["val_loss"] = loss
    return rows


def with_epochs(losses, folder="run", rows=None):
    write(rows or healthy(40), f"{folder}/train.jsonl")
    for epoch, loss in enumerate(losses):
        write(b"weights", f"{folder}/ckpt/epoch-{epoch:03}.apr")
        metadata = {"epoch": epoch, "val_loss": loss, "optimizer_state_sha": "ab"}
        write(metadata, f"{folder}/ckpt/epoch-{epoch:03}.metadata.json")
    return Path(folder)


@pytest.mark.parametrize(("higher_is_better", "best", "best_step"), [(False, 1, 19), (True, 4, 29)])
def test_the_best_follows_the_direction(higher_is_better, best, best_step):
    run = load(steps_with({5: math.inf, 9: 2, 19: 1, 29: 4, 39: 3}))
    series = replace(run.validation_loss, higher_is_better=higher_is_better)
    assert (series.best, series.best_step, series.last) == (best, best_step, 3)
    assert series.is_better(2, 1) == higher_is_better


def test_a_run_without_evaluations_has_an_empty_series():
    series = load(healthy(5)).validation_loss
    assert (series.best, series.best_step, series.last) == (None, None, None)
    assert [len(each) for each in series.by_step()] == [0, 0]


def test_epochs_give_the_result_and_the_step_log_its_step():
    folder = with_epochs([3, 2, 2.5], rows=steps_with({9: 3, 19: 2, 25: 1.9}))
    has(summary(folder), {"loss/val_last": 2.5, "loss/val_best": 2, "loss/val_best_step": 19})


def test_an_epoch_is_not_taken_for_a_step():
    folder = with_epochs([3, 2, 5, 11])
    assert summary(folder).metrics["loss/val_best_step"] is None
    found = finding(validation(folder), "divergence", step=None, line=None, count=2, value=5)
    assert found.message == "validation loss is 5 from epoch 2 (2 epochs), over twice the 2 before it"
    assert found.file.endswith("epoch-002.metadata.json")


def test_a_divergence_between_epochs_is_still_found():
    folder = with_epochs([3, 2], rows=steps_with({9: 3, 15: 9, 19: 2}))
    finding(validation(folder), "divergence", step=15)


def test_an_epoch_in_a_report_and_in_its_metadata_counts_once():
    report = {"status": "OK", "val_loss_history": [9, 5, 3], "per_step_metrics": healthy(40)}
    write(report, "run/report.json")
    for epoch, loss in enumerate([9, 5, 3]):
        write({"epoch": epoch, "val_loss": loss, "optimizer_state_sha": "ab"}, f"run/epoch-{epoch:03}.metadata.json")
    checked = validation(Path("run"))
    assert result(checked, "epoch-artifacts") == "fail"  # so the metadata was read
    assert result(checked, "divergence") == "pass"


def test_runs_are_compared_at_their_last_shared_epoch():
    base, candidate = load(with_epochs([3, 2, 1.5], "base")), load(with_epochs([3, 2.5], "candidate"))
    change = runlog.compare(base, candidate).metrics["loss/val_last"]
    assert (change.base, change.candidate, change.note) == (2, 2.5, "at epoch 1")
