"""Sentences and hints that must fit what happened."""

import pytest

from runlog.render.headlines import not_logged
from tests.printed import OOM, lines, loop, loss_at, traceback
from tests.support import cli, finding, has, healthy, notes, summary, write


def screen(content, name="train.log"):
    return " ".join(cli("summarize", write(content, name), "--no-plot").stdout.split())


@pytest.mark.parametrize(("last", "hint"), [(0.4, "It has recovered"), (3.0, "Resume from an earlier checkpoint")])
def test_the_hint_after_a_validation_loss_doubled(last, hint):
    rows = [{"epoch": n, "loss": 1 / n, "val_loss": each} for n, each in enumerate((0.9, 0.6, 2.5, last), 1)]
    assert finding(summary(rows), "divergence").hint.startswith(hint)


def test_a_loss_that_is_in_doubt_is_not_said_to_be_missing():
    assert "loss" not in not_logged(summary(lines(lambda n: f"step {n} mel loss {1 / n:.4f} pitch loss {2 / n:.4f}")))
    assert "training loss" in not_logged(summary(lines(lambda n: f"epoch {n} val_loss {1 / n:.4f}")))


@pytest.mark.parametrize(("down_s", "advice"), [(90_000, "restart by itself"), (5, "Save more often")])
def test_the_remedy_for_a_restart_fits_where_the_time_went(down_s, advice):
    rows = [*healthy(200), *healthy(100, start=150)]
    stamps = (1.7e9 + place / 4 + down_s * (place >= 200) for place in range(len(rows)))
    assert advice in screen([row | {"timestamp": each} for row, each in zip(rows, stamps)], "log.jsonl")


@pytest.mark.parametrize("last", [50, 40])
def test_a_death_after_the_last_step_does_not_ask_for_another_training(last):
    assert ("had reached its last step" in screen(loop(1, last, 50) + traceback(OOM))) == (last == 50)


@pytest.mark.parametrize("epochs", [3, 30])
def test_a_clock_that_misses_much_of_the_run_says_so(epochs):
    report = summary(lines(lambda n: f"2026-03-04 10:{n:02}:00 epoch {n} loss {loss_at(n)}", epochs))
    assert ("begin at the end of epoch 1" in notes(report)) == (epochs == 3)


@pytest.mark.parametrize("time", ["ms/batch 20.5", "0.31 steps/s"])
def test_a_batchs_time_is_not_an_epochs(time):
    has(summary(lines(lambda n: f"Epoch {n}/6 | loss {loss_at(n)} | {time}")), {"latency/p50_ms": None})


def test_a_total_among_the_settings_shows_that_a_run_stopped_short():
    steps = lines(lambda n: f"iter: {20 * n} loss: {loss_at(n)}")
    assert "Stops at step 120 of 90,000" in screen(f"SOLVER:\n  MAX_ITER: 90000\n{steps}")


def test_two_evaluations_at_one_step_are_not_averaged():
    rows = [*healthy(20), *({"step": 19, "val_acc": acc, "val_auc": auc} for acc, auc in ((0.5, 0.75), (0.25, 0.5)))]
    assert summary(rows).other_scores == {"val_auc": 0.5}


def test_an_evaluation_whose_step_is_the_epoch_goes_with_the_step_above():
    steps = [{"step": n, "epoch": (n + 19) // 20, "loss": loss_at(n)} for n in range(1, 61)]
    rows = [row for n in (1, 2, 3) for row in (*steps[20 * n - 20 : 20 * n], {"step": n, "accuracy/top1": 50.5 + n})]
    has(summary(rows), {"score/best": 53.5, "score/best_step": 60})


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (lambda n: f"[E0{n}] train_mse={loss_at(9 * n)}  val: MAE={n}.5 RMSE=7.5", 6.5),
        (lambda n: f"epoch {n} loss {loss_at(n)}\nDice for class 0: 0.{n}\nDice for class 1: 0.0{n}", None),
        (lambda n: f"Epoch {n} Train: {loss_at(9 * n)}, Val: {loss_at(8 * n)} | PSNR: 3{n}.5", 36.5),
    ],
)
def test_which_value_is_the_score(line, expected):
    has(summary(lines(line)), {"score/last": expected})
