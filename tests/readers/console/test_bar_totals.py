"""Bars without a total, and which of two bars that take turns is training's."""

import pytest

from tests.printed import bar, clock, loss_at
from tests.support import alarms, has, summary

BATCHES, HELD_OUT = 104, 23


def one_pass(last, step_s, total=None, shows=None, keeps_all=True):
    """The redraws of a pass. `shows` gives the text after the rate, from the count."""
    redraws = []
    for count in range(last + 1) if keeps_all else [last]:
        after = shows(count) if shows and count else ""
        rate = f"{1 / step_s:.2f}it/s" if count else "?it/s"
        without_a_total = f"\r{count}it [{clock(count * step_s)}, {rate}{after}]"
        redraws.append(bar(count, total, step_s, after=after) if total else without_a_total)
    return "".join(redraws) + "\n"


def training(epoch, last=BATCHES, **options):
    return one_pass(last, 0.5, shows=lambda count: f", loss={loss_at(epoch * BATCHES + count)}", **options)


def evaluation(last=HELD_OUT, step_s=0.1, **options):
    return one_pass(last, step_s, shows=lambda count: f", loss={3 + count / 100}", **options)


def gives_the_step(text, step):
    report = summary(text)
    has(report, {"steps/last": step, "steps/resumes": 0, "loss/last": loss_at(step), "latency/p50_ms": 500}, rel=0.001)
    assert not report.trainings and not alarms(report)


@pytest.mark.parametrize("keeps_all", [True, False])
@pytest.mark.parametrize("held_out_total", [None, HELD_OUT])
def test_an_evaluation_is_no_epoch_of_a_bar_without_a_total(keeps_all, held_out_total):
    tested = evaluation(total=held_out_total, keeps_all=keeps_all)
    gives_the_step("".join(training(epoch, keeps_all=keeps_all) + tested for epoch in range(4)), 416)


@pytest.mark.parametrize(
    ("ending", "step"),
    [(training(3, 12), 324), (training(3) + evaluation(12), 416), (training(3) + evaluation() + evaluation(31), 416)],
    ids=["within an epoch", "within an evaluation", "after a test"],
)
def test_a_pass_that_ends_elsewhere_goes_by_its_speed(ending, step):
    gives_the_step("".join(training(epoch) + evaluation() for epoch in range(3)) + ending, step)


def test_a_bar_without_a_total_does_not_take_that_of_the_bar_around_it():
    gives_the_step("".join(bar(epoch, 4, 52) + "\n" + training(epoch) for epoch in range(4)), 416)


@pytest.mark.parametrize("total", [None, BATCHES])
def test_the_last_redraws_of_a_job_that_stopped_within_an_epoch(total):
    text = "".join(training(epoch, total=total, keeps_all=False) for epoch in range(4))
    gives_the_step(text + training(4, 60, total=total, keeps_all=False), 476)


def test_an_evaluation_with_more_batches_than_its_epoch():
    long = evaluation(500, 0.02, total=500)
    gives_the_step("".join(training(epoch, total=BATCHES) + long for epoch in range(6)), 624)


def test_two_bars_for_each_evaluation_and_one_after_the_last_result():
    tested = one_pass(30, 6, 30)
    epochs = (
        f"{one_pass(BATCHES, 0.5, BATCHES)}Epoch {n}: train loss {loss_at(n * BATCHES)}\n"
        f"{tested}{tested}Epoch {n}: dev loss {5 - n / 10}\n"
        for n in range(1, 7)
    )
    gives_the_step("".join(epochs) + tested, 624)


def test_headings_that_a_buffer_let_out_after_all_the_bars():
    bars = "".join(training(epoch, total=BATCHES) for epoch in range(4))
    gives_the_step(bars + "".join(f"Epoch {n}/4\n" for n in range(1, 5)), 416)


def test_a_bars_total_is_the_length_of_an_epoch_whose_printed_batches_stop_short():
    text = ""
    for epoch in range(4):
        text += "".join(f"Epoch {epoch} batch {n} loss: {loss_at(epoch * BATCHES + n)}\n" for n in (24, 48, 72, 96))
        text += one_pass(BATCHES, 0.5, BATCHES, keeps_all=False)
    report = summary(text)
    has(report, {"steps/last": 3 * BATCHES + 96})
    assert "lower_bound" not in report.fields["step"]


@pytest.mark.parametrize(("above", "loss"), [("Epoch 1/4\n", 2.5), ("", float("nan")), ("", 1350)])
def test_a_last_quick_pass_is_no_test_below_a_heading_or_with_a_ruined_loss(above, loss):
    epochs = "".join(f"Epoch {epoch + 1}/4\n" + training(epoch, total=BATCHES) for epoch in range(4))
    report = summary(epochs + above + one_pass(31, 0.1, 31, shows=lambda _: f", loss={loss}"))
    has(report, {"loss/last": loss})


def test_shards_of_different_lengths_at_one_speed_are_all_trainings():
    text, step = "", 0
    for length in (50, 30, 12) * 3:
        text += one_pass(length, 0.5, shows=lambda count, first=step: f", loss={loss_at(first + count)}")
        step += length
    has(summary(text), {"steps/count": 276, "loss/last": loss_at(276)})


def test_a_bar_that_is_drawn_only_once_gives_no_epochs_length():
    rows = (
        f"Epoch {epoch} batch {n} loss: {loss_at(epoch * 100 + n)}\n" for epoch in range(4) for n in (24, 48, 72, 96)
    )
    assert summary(one_pass(110, 0.01, 110) + "".join(rows)).fields["step"]["lower_bound"]


def test_a_pass_that_has_just_reached_an_evaluations_length_is_still_trainings():
    gives_the_step("".join(training(epoch) + evaluation() for epoch in range(3)) + training(3, HELD_OUT), 335)


def test_a_slow_evaluation_without_a_total_does_not_become_the_training():
    tested = one_pass(HELD_OUT, 20)
    epochs = (f"{one_pass(BATCHES, 0.5)}{tested}Epoch {n}: loss {loss_at(n * BATCHES)}\n" for n in range(1, 7))
    gives_the_step("".join(epochs), 624)


def test_a_last_quick_pass_is_set_aside_with_a_note():
    epochs = "".join(training(epoch, total=BATCHES) for epoch in range(4))
    report = summary(epochs + one_pass(31, 0.1, 31, shows=lambda _: ", loss=2.5"))
    has(report, {"steps/last": 4 * BATCHES})
    assert f"pass from line {epochs.count(chr(10)) + 1} is taken for a test" in " ".join(report.notes)
