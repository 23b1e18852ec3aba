import math

import polars as pl
import pytest

from tests.support import Watched, alarms, append, finding, healthy, validation, write


def losing(name, value, since=21, keys=None):
    rows = [{key: row[key] for key in keys or row} for row in healthy(100)]
    for row in rows[since:]:
        row.pop(name)
        row |= {} if value == "absent" else {name: value}
    return rows


def saved(rows, suffix):
    if suffix == "jsonl":
        return write(rows)
    path = write("", f"log.{suffix}")
    getattr(pl.DataFrame(rows), f"write_{suffix}")(path)
    return path


@pytest.mark.parametrize("keys", [None, ("step", "train_loss"), ("step", "train_loss", "lr")])
@pytest.mark.parametrize(
    ("value", "suffix"),
    [(None, "jsonl"), ("absent", "jsonl"), ("", "jsonl"), (None, "csv"), (None, "parquet"), (None, "json")],
)
def test_a_loss_that_is_lost_for_good_fails_a_strict_gate(keys, value, suffix):
    report = validation(saved(losing("train_loss", value, keys=keys), suffix), "health", strict=True)
    finding(report, "lasting-null", field="train_loss", severity="warning", step=21, last_step=99, count=79)
    assert not report.ok


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_so_does_a_gradient_norm(suffix):
    finding(validation(saved(losing("grad_norm", None), suffix), "health"), "lasting-null", field="grad_norm", step=21)


def test_without_a_counter_the_rows_are_numbered_on():
    finding(validation(losing("train_loss", None, keys=["train_loss"]), "health"), "lasting-null", step=22, count=79)


def test_a_score_on_every_row_does_not_make_them_evaluations():
    rows = [row | {"val_acc": 0.1} for row in losing("train_loss", None, keys=["step", "train_loss"])]
    finding(validation(saved(rows, "csv"), "health"), "lasting-null", step=21)


def test_and_a_last_evaluation():
    evaluations = {30: 5.0, 60: 4.0, 90: None}
    rows = [row | {"val_loss": evaluations[row["step"]]} if row["step"] in evaluations else row for row in healthy(100)]
    finding(validation(rows, "health"), "lasting-null", field="val_loss", step=90)


SOUND = {
    "logged now and then": [row | {"train_loss": None} if row["step"] % 25 else row for row in healthy(100)],
    "no evaluation on most rows": [row | {"val_loss": None if row["step"] % 40 else 3.0} for row in healthy(100)],
    "never evaluated": [row | {"val_loss": None, "grad_norm": None} for row in healthy(100)],
    "a closing summary": [*healthy(100), {"step": 100, "train_loss": None, "runtime": 25}],
    "a test pass": healthy(100) + [{"step": step, "accuracy": 0.9} for step in range(100, 150)],
    "evaluations": healthy(100) + [{"step": step, "train_loss": None, "val_loss": 3.0} for step in range(100, 150)],
    "another stage": healthy(100)
    + [{"step": n, "gan_loss": 1 / n, "lr": 0.1, "wall_ms": 250} for n in range(100, 150)],
    "a resume from before it": losing("train_loss", None) + healthy(100, start=20),
}


@pytest.mark.parametrize("rows", SOUND.values(), ids=SOUND)
def test_gaps_that_are_no_fault(rows):
    assert "lasting-null" not in alarms(validation(rows, "health"))


def test_a_nan_is_not_also_a_null():
    assert alarms(validation(losing("train_loss", math.nan), "health")) == {"non-finite"}


def test_watch_says_it_once():
    rows = losing("train_loss", None)
    write(rows[:20])
    watched = Watched([lambda: append(rows[20:50]), lambda: append(rows[50:])])
    assert [each.step for each in watched.findings if each.rule == "lasting-null"] == [21]
