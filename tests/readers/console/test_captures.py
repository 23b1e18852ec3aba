"""What is left of a trainer's output in a redirected stream, or in W&B's copy of the screen."""

import pytest

from tests.printed import bar, loss_at, trainer_record
from tests.support import has, summary


def rich_fit(last_epoch, loss):
    opening = "GPU available: True (cuda), used: True\nTPU available: False\n"
    return f"{opening}Epoch {last_epoch}/99 \u2501\u2501 20/20 0:00:05 \u2022 0:00:00 4.00it/s train_loss: {loss}\n"


@pytest.mark.parametrize("last_epochs", [(99, 99, 99), (30, 41, 22), (30, 41)])
def test_each_last_state_of_richs_bar_is_a_training(last_epochs):
    report = summary("".join(rich_fit(epoch, 0.5 + place / 100) for place, epoch in enumerate(last_epochs)))
    assert len(report.trainings) == len(last_epochs)
    has(report, {"steps/last": 20 * (last_epochs[-1] + 1), "steps/resumes": 0})


@pytest.mark.parametrize(
    "text",
    [
        rich_fit(30, 0.5) + "Restored all states from the checkpoint at last.ckpt\n" + rich_fit(99, 0.3),
        "".join(rich_fit(epoch, loss_at(epoch)) for epoch in range(100)),
    ],
    ids=["a resume", "a bar that keeps each epoch"],
)
def test_other_states_of_richs_bar_are_one_training(text):
    report = summary(text)
    assert not report.trainings
    has(report, {"steps/last": 2000})


def sampled(places):
    """A bar of three batches an epoch, of which a copy of the screen caught these epochs and counts."""
    redraws = (
        bar(count, 3, 0.2 + epoch / 1000, f"Epoch {epoch}: ", f", loss={loss_at(epoch)}") for epoch, count in places
    )
    return "".join(f"{each[1:]}\n" for each in redraws)


CAUGHT = [(1, 3), (4, 1), (7, 1), (10, 2), (13, 2), (16, 1), (19, 2), (22, 3)]


@pytest.mark.parametrize("places", [CAUGHT, [*CAUGHT[:3], (5, 3), (6, 3), *CAUGHT[2:]]], ids=["in order", "one early"])
def test_a_bar_that_was_caught_now_and_then(places):
    has(summary(sampled(places)), {"steps/last": 66, "steps/resumes": 0, "loss/last": loss_at(22)})


def test_a_heading_for_every_few_epochs_does_not_name_the_others():
    def epoch(number):
        redraws = "".join(bar(count, 20, 0.5) for count in (0, 10, 20))
        return f"Epoch {number} started\n" * (number % 5 == 0) + f"{redraws}\ntraining loss = {loss_at(number)}\n"

    has(summary("".join(map(epoch, range(18)))), {"steps/last": 360, "steps/resumes": 0, "loss/last": loss_at(17)})


def test_a_bar_that_stood_still_gives_no_step():
    records = "".join(f"{trainer_record(step, 10_000)}\n" for step in range(100, 600, 100))
    has(summary(f"{bar(31, 10_000, 2.5)}\n{records}"), {"steps/last": None, "loss/last": loss_at(500)})


def test_a_row_of_all_classes_is_not_named_by_the_header_of_the_epochs():
    header = "  Epoch  GPU_mem  box_loss  cls_loss  dfl_loss  Instances  Size\n"
    epochs = "".join(f"{header}    all  400  900  0.{n}5  0.{n}4  0.{n}3  0.{n}2\n" for n in range(1, 8))
    has(summary(f"{epochs}Speed: 0.1ms preprocess, 0.4ms inference\nKilled\n"), {"loss/last": None})


def test_a_unix_time_in_brackets_is_a_clock():
    lines = "".join(f"[{1_700_000_000 + 30 * n}] Step {n}/50: loss={loss_at(n)}\n" for n in range(1, 51))
    has(summary(lines), {"steps/last": 50, "latency/p50_ms": 30_000})


def test_an_epochs_time_among_a_bars_redraws_is_not_a_steps():
    def epoch(number):
        redraws = "".join(bar(count, 40, 0.5) for count in range(41))
        return f"{redraws}\nEpoch {number}/6 train_loss={loss_at(number)} (2{number % 2}.5s)\n"

    has(summary("".join(map(epoch, range(1, 7)))), {"steps/last": 240, "latency/p50_ms": 500})


def test_a_bar_with_any_label_times_the_epochs_that_it_counts():
    lines = (f"{bar(n - 1, 30, 4, 'ResNet: ')}\nEpoch {n}/30 loss {loss_at(n)}\n" for n in range(1, 31))
    has(summary("".join(lines)), {"steps/last": 30, "latency/p50_ms": 4000})


def test_a_callbacks_count_from_zero_does_not_name_an_epoch():
    def epoch(n):
        return (
            f"Epoch {n}/9\n" + f"Epoch {n - 1:05}: val_loss did not improve\n" * (n > 3) + f"7s - loss: {loss_at(n)}\n"
        )

    has(summary("".join(map(epoch, range(1, 10)))), {"steps/last": 9, "steps/superseded": 0})


def test_several_scores_an_epoch_are_no_lost_time():
    lines = (f"2026-03-04 10:{n:02}:{k}0 epoch: {n}, dice: 0.{50 + n + k}\n" for n in range(1, 21) for k in range(3))
    has(summary("".join(lines)), {"steps/superseded": 0, "time/replayed_s": 0, "latency/p50_ms": 60_000})
