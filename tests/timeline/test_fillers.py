"""Rows that hold a value which was never measured, and rows that a flag gives to an evaluation."""

import math

import pytest

from tests.support import alarms, has, notes, summary, write

FILLERS = ["nan", "inf", "0.0", "-1"]


def loss_at(step):
    return round(0.3 + 3 / (1 + step / 150), 4)


def table(rows, header="step,train_loss,val_loss"):
    return write("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", "log.csv")


def evaluated_every_hundred(filler, last_step, ruined_from=math.inf):
    for step in range(10, last_step + 1, 10):
        result = loss_at(step) + 0.25 if step < ruined_from else "nan"
        yield step, loss_at(step), filler if step % 100 else result


@pytest.mark.parametrize("filler", FILLERS)
def test_a_filler_between_evaluations_is_no_result(filler):
    report = summary(table(evaluated_every_hundred(filler, 630)))
    has(report, {"steps/last": 630, "loss/val_last": 1.15, "loss/val_best": 1.15})
    assert not alarms(report)
    assert "on 57 rows that did not measure it" in notes(report)


@pytest.mark.parametrize("last_step", [500, 530, 900])
def test_a_nan_where_an_evaluation_was_due_is_its_result(last_step):
    report = summary(table(evaluated_every_hundred("nan", last_step, ruined_from=500)))
    has(report, {"loss/val_last": math.nan})
    assert "divergence" in alarms(report)


def test_evaluations_that_fail_now_and_then_are_no_fillers():
    rows = [(step, loss_at(step), loss_at(step) if step in (1, 2, 5, 9, 10) else "nan") for step in range(1, 12)]
    has(summary(table(rows)), {"loss/val_last": math.nan})


def test_a_score_that_is_seldom_above_zero_keeps_its_zeros():
    rows = [(step, loss_at(step), 0.1 if step in (5, 10) else 0) for step in range(1, 13)]
    has(summary(table(rows, "step,loss,val_acc")), {"score/last": 0})


def test_a_score_has_fillers_too():
    rows = [(step, loss_at(step), 0 if step % 5 else step / 40) for step in range(1, 33)]
    has(summary(table(rows, "step,loss,val_acc")), {"score/last": 0.75})


@pytest.mark.parametrize("filler", FILLERS)
def test_an_evaluations_own_row_has_no_training_loss(filler):
    rows = []
    for step in range(10, 601, 10):
        rows += [(step, loss_at(step), filler)] + [(step, filler, loss_at(step) + 0.25)] * (step % 100 == 0)
    report = summary(table(rows))
    has(report, {"steps/last": 600, "loss/last": 0.9, "loss/val_last": 1.15})
    assert not alarms(report)


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [({"eval": False}, {"eval": True}), ({}, {"is_val": 1}), ({"is_train": True}, {"is_train": False})],
)
def test_a_flag_gives_a_row_to_an_evaluation(training, evaluation):
    rows = []
    for step in range(10, 601, 10):
        rows.append({"step": step, "loss": loss_at(step), **training})
        rows += [{"step": step, "loss": loss_at(step) + 0.25, **evaluation}] * (step % 100 == 0)
    has(summary(rows), {"loss/last": 0.9, "loss/val_last": 1.15})


def test_a_flag_beside_a_validation_loss_leaves_the_step_its_own_loss():
    rows = [{"step": step, "loss": loss_at(step), "eval": False} for step in range(10, 601, 10)]
    rows[-1] |= {"eval": True, "val_loss": 1.15}
    has(summary(rows), {"steps/last": 600, "loss/last": 0.9, "loss/val_last": 1.15})


def test_zeros_before_the_first_evaluation_are_no_best():
    rows = [(step, loss_at(step), 0 if step < 50 else loss_at(step) + 0.25) for step in range(10, 601, 10)]
    has(summary(table(rows)), {"loss/val_best": 1.15})


@pytest.mark.parametrize("flag", [lambda step: {"is_valid": step != 7}, lambda step: {"training": step > 5}])
def test_a_flag_of_something_else(flag):
    rows = [{"step": step, "loss": loss_at(step), **flag(step)} for step in range(1, 51)]
    has(summary(rows), {"steps/count": 50, "loss/val_last": None})
