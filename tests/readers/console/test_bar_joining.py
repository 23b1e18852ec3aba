"""The rarer ways in which printed records and a progress bar meet."""

import numpy as np
import pytest

import runlog
from runlog.readers.console import joining
from tests.printed import bar, loss_at, trainer_record
from tests.support import has, summary, write


def steps_with_a_loss(text):
    return runlog.load(write(text)).steps.drop_nulls("train_loss")["step"].to_list()


def with_records(record, last=60, total=100, label="Training: ", after=lambda n: ""):
    return "".join(bar(n, total, 2.5, label, after(n)) + record(n) for n in range(last + 1)) + "\n"


def test_records_keep_their_own_steps_where_the_bar_agrees():
    text = with_records(lambda n: f"\nstep {n} loss {loss_at(n)}\n" if n and n % 10 == 0 else "")
    assert steps_with_a_loss(text) == [10, 20, 30, 40, 50, 60]
    has(summary(text), {"steps/count": 60, "latency/p50_ms": 2500})


def test_late_records_with_the_bars_total_keep_their_own_steps():
    text = with_records(lambda n: "") + "".join(f"step {n}/100 loss {loss_at(n)}\n" for n in range(10, 51, 10))
    assert steps_with_a_loss(text) == [10, 20, 30, 40, 50]
    has(summary(text), {"steps/last": 60})


def test_records_that_count_something_else_keep_their_count():
    text = with_records(lambda n: f"\nstep {1000 * n} loss {loss_at(n)}\n" if n and n % 10 == 0 else "")
    has(summary(text), {"steps/last": 60_000, "steps/count": 6})


def test_a_printed_loss_wins_over_the_bars_and_a_validation_loss_stays_apart():
    text = with_records(
        lambda n: f"\nstep {n} loss {loss_at(n)} val_loss 7.5\n" if n and n % 10 == 0 else "",
        after=lambda n: f", loss={9 + n / 100}",
    )
    has(summary(text), {"loss/first": loss_at(10), "loss/last": loss_at(60), "loss/val_last": 7.5})


@pytest.mark.parametrize("summary_line", ["mean loss: {}00.5", "loss_a: {}.5 loss_b: 1.5"])
def test_a_summary_of_another_scale_or_of_parts_leaves_the_bars_loss(summary_line):
    text = "".join(
        with_records(lambda n: "", 20, 20, f"Epoch {epoch}: ", lambda n, at=20 * epoch: f", loss={loss_at(at + n)}")
        + summary_line.format(9 - epoch)
        + "\n"
        for epoch in range(4)
    )
    has(summary(text), {"loss/last": loss_at(80)})


def test_a_bar_of_epochs_does_not_renumber_records_that_name_them():
    text = with_records(lambda n: f"\nepoch {n} loss {loss_at(n)}\n" if n else "", label="")
    assert summary(text).step_unit == "epoch"
    assert steps_with_a_loss(text) == list(range(1, 61))


def test_late_epoch_summaries_are_not_piled_on_the_last_step():
    text = with_records(lambda n: "") + "".join(f"epoch {n} loss {loss_at(n)}\n" for n in range(1, 6))
    assert len(steps_with_a_loss(text)) == 5


def test_a_late_record_for_every_step_gets_every_step():
    text = with_records(lambda n: "", 20) + "".join(f"{trainer_record(n, 100)}\n" for n in range(1, 21))
    assert steps_with_a_loss(text) == list(range(1, 21))


def test_a_spacing_of_redraws_that_the_epochs_refute_is_not_taken():
    drawn = "".join(bar(n, 100, 2.5) * (2 if n in (20, 40, 60) else 1) for n in range(61))
    late = "".join(f"{trainer_record(step, 100)}\n" for step in (5, 6, 30, 31, 60))
    assert steps_with_a_loss(f"{drawn}\n{late}") == [5, 6, 30, 31, 60]


def test_records_from_before_the_bar_are_kept():
    text = "".join(f"loss: {loss_at(n)}\n" for n in range(20)) + with_records(lambda n: "", 3, after=lambda n: "")
    assert len(steps_with_a_loss(text)) == 20


def test_late_records_without_a_positive_epoch_stay_where_they_came():
    assert joining._by_epoch(np.array([7.0, 7.0]), np.zeros(2)).tolist() == [7, 7]


def test_a_resume_that_skips_batches_is_timed_by_the_clock():
    """The bar leaps to 500 in a second, which spoils its rate. The clock then moves 3 s a step."""
    text = "".join(
        f"\r 50%|#  | {500 + n}/1000 [00:{1 + 3 * n:02}<00:09, {(500 + n) / (1 + 3 * n):.2f}it/s, loss={loss_at(n)}]"
        for n in range(19)
    )
    has(summary(text + "\n"), {"latency/p50_ms": 3000})


def test_a_bar_with_a_step_of_its_own_is_counted_by_it():
    text = with_records(lambda n: "", after=lambda n: f", loss={loss_at(n)}, global_step={n // 4}")
    has(summary(text), {"steps/last": 15, "latency/p50_ms": 10_000})


def test_a_validation_bar_after_the_epoch_takes_no_steps_off():
    text = bar(1, 2, 0.5, "Validating: ") + "\n"
    for epoch in range(2):
        text += with_records(lambda n: "", 20, 20, f"Epoch {epoch}: ", lambda n: f", loss={loss_at(n)}")
        text += with_records(lambda n: "", 5, 5, "Testing: ")
    has(summary(text), {"steps/last": 40})


def test_two_late_records_are_placed_by_their_epochs_alone():
    assert joining._by_epoch(np.array([40.0, 40.0]), np.array([0.5, 2])).tolist() == [10, 40]


def test_a_bar_that_has_not_moved_leaves_the_records_alone():
    text = bar(0, 100, 2.5, "Training: ") + "\n" + "".join(f"loss: {loss_at(n)}\n" for n in range(5))
    assert len(steps_with_a_loss(text)) == 5
