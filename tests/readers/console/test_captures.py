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


def test_a_bar_cannot_hold_more_records_than_steps():
    records = "".join(f"{trainer_record(step, 1000)}\n" for step in range(100, 600, 100))
    text = f"{bar(0, 1000, 2.5)}{bar(1, 1000, 2.5)}\n{records}"
    has(summary(text), {"steps/last": None, "loss/first": loss_at(100), "loss/last": loss_at(500)})


def test_a_row_of_all_classes_is_not_named_by_the_header_of_the_epochs():
    header = "  Epoch  GPU_mem  box_loss  cls_loss  dfl_loss  Instances  Size\n"
    epochs = "".join(f"{header}    all  400  900  0.{n}5  0.{n}4  0.{n}3  0.{n}2\n" for n in range(1, 8))
    has(summary(f"{epochs}Speed: 0.1ms preprocess, 0.4ms inference\nKilled\n"), {"loss/last": None})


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


def test_a_last_epoch_that_max_steps_cut_short():
    redraws = (
        bar(count, total, 0.5, f"Epoch {epoch}: ", f", v_num=0, train_loss={loss_at(20 * epoch + count)}")
        for epoch, total in enumerate((20, 20, 20, 10))
        for count in range(total + 1)
    )
    has(summary("".join(redraws) + "\n"), {"steps/last": 70, "steps/resumes": 0})
    last_state = "Epoch 3/-2 \u2501\u2501 10/10 0:00:05 \u2022 0:00:00 2.00it/s train_loss: 0.5\n"
    has(summary(f"`Trainer.fit` stopped: `max_steps=70` reached.\n{last_state}"), {"steps/last": 70})


def epochs_on_a_bar(val_losses, total):
    """`set_postfix` shows an epoch's values before the count moves."""
    text = bar(0, total, 2, "Epochs: ")
    for done, val_loss in enumerate(val_losses):
        values = f", loss={loss_at(10 * done)}, val_loss={val_loss}"
        text += bar(done, total, 2, "Epochs: ", values)
        text += bar(done + 1, total, 2, "Epochs: ", values) * (done + 1 < len(val_losses) or done + 1 == total)
    return f"{text}\n"


def test_values_on_a_bar_of_epochs_belong_to_the_epoch_that_gave_them():
    has(summary(epochs_on_a_bar([0.9, 0.7, 0.5, 0.6, 0.65], 30)), {"steps/last": 5, "loss/val_best_step": 3})


def test_each_bar_of_epochs_is_a_training():
    assert len(summary(epochs_on_a_bar([0.9, 0.7, 0.5], 3) * 3).trainings) == 3


def test_a_bar_that_keeps_pace_with_the_epochs_counts_them_in_each_training():
    lines = (f"{bar(n - 1, 8, 4)}\nEpoch {n}: Train loss: {loss_at(9 * n)}\n" for n in range(1, 9))
    report = summary(("".join(lines) + bar(8, 8, 4) + "\n") * 2)
    assert (report.step_unit, report.total_steps, len(report.trainings)) == ("epoch", 8, 2)


def test_buffered_records_on_a_bar_that_was_resumed():
    def launch(first, last):
        text = bar(0, 200, 2.5)
        for step in range(first + 1, last + 1):
            text += bar(step, 200, 2.5, first=first)
            text += "".join(f"{trainer_record(each, 200)}\n" for each in (step - 10, step)) * (step % 20 == 0)
        return f"{text}\n"

    has(summary(launch(0, 130) + launch(100, 200)), {"steps/last": 200, "steps/resumes": 1, "loss/last": loss_at(200)})


def keras_epochs(count):
    return "".join(f"Epoch {n}/{count}\n20/20 - 2s - 100ms/step - loss: {loss_at(n)}\n" for n in range(1, count + 1))


def evaluate(total, loss):
    redraws = ((1, 0.875, 0.125), (total, 0.75, loss))
    return "".join(f"\r{n}/{total} 0s 8ms/step - accuracy: {acc} - loss: {each}" for n, acc, each in redraws) + "\n"


@pytest.mark.parametrize(
    "of_the_training_set", ["", evaluate(50, 0.01), evaluate(18, 0.01)], ids=["none", "longer", "shorter"]
)
def test_the_last_redraw_of_evaluate_is_its_result(of_the_training_set):
    expected = {"steps/last": 120, "loss/last": loss_at(6), "loss/val_last": 0.5, "score/last": 0.75}
    has(summary(keras_epochs(6) + of_the_training_set + evaluate(5, 0.5)), expected)


def test_evaluate_before_fit_is_no_epoch():
    has(summary(evaluate(50, 9.5) + keras_epochs(6)), {"steps/last": 120, "loss/first": loss_at(1)})


def test_calls_of_fit_without_headings_are_epochs():
    has(summary("".join(f"20/20 - 2s - 100ms/step - loss: {loss_at(9 * n)}\n" for n in range(6))), {"steps/last": 120})


def test_a_table_with_coloured_cells():
    rows = "".join(f"      {n}  \x1b[36m{loss_at(n)}\x1b[0m  \x1b[35m{n}.5\x1b[0m\n" for n in range(1, 5))
    has(summary(f"  epoch    train_loss    valid_loss\n{rows}"), {"loss/last": loss_at(4), "loss/val_last": 4.5})


def test_the_best_round_that_is_printed_again_is_no_resume():
    rounds = [f"[{n}]\ttraining's binary_logloss: {loss_at(n)}\n" for n in range(10, 200, 10)]
    report = summary("".join([*rounds, "Early stopping, best iteration is:\n", rounds[-3]]))
    has(report, {"steps/last": 190, "steps/resumes": 0})
    assert report.status == "finished"


def test_an_evaluations_progress_does_not_hide_its_score():
    lines = (
        f"Epoch(train) [{n}][20/20]  lr: 2.0e-03  time: 0.5  data_time: 0.1  loss: {loss_at(n)}\n"
        f"Epoch(val) [{n}][3/6]  eta: 0:00:01  time: 0.2  data_time: 0.1\n"
        f"Epoch(val) [{n}][6/6]  eta: 0:00:00  time: 0.2  data_time: 0.1\n"
        f"Epoch(val) [{n}][6/6]  accuracy/top1: {70 + n}.5  data_time: 0.1  time: 0.2\n"
        for n in range(1, 7)
    )
    has(summary("".join(lines)), {"score/last": 76.5})


def test_an_agents_blocks_count_its_timesteps_with_a_loss_or_without():
    def block(n):
        cells = {"ep_rew_mean": 20.5 + n, "time_elapsed": 30 * n, "total_timesteps": 500 * n}
        cells |= {"n_updates": 100 * n, "policy_loss": loss_at(n)} if n % 3 != 1 else {}
        return "".join(f"|    {key:20} | {value:<8} |\n" for key, value in cells.items()) + "-" * 36 + "\n"

    has(summary("".join(map(block, range(1, 10)))), {"steps/count": 9, "steps/last": 4500, "score/last": 29.5})


def test_a_bar_that_is_called_epoch_may_count_its_batches():
    def epoch(n):
        return f"Epoch {n}/10\n" + "".join(
            bar(k, 50, 0.5, "Epoch: ", f", loss={loss_at(50 * n + k)}") for k in range(51)
        )

    report = summary(f"{epoch(1)}\n{epoch(2)}\n")
    assert (report.metrics["steps/last"], report.total_steps, report.status) == (100, 500, None)


@pytest.mark.parametrize("line", ["Stopping training because the disk is full", "optimization finished, #iter = 2570"])
def test_words_that_do_not_finish_a_run(line):
    assert summary("".join(f"Epoch {n}/99 loss {loss_at(n)}\n" for n in range(1, 9)) + f"{line}\n").status is None


def test_a_rank_that_lags_into_the_next_epoch_is_no_resume():
    def redraws(epoch, counts):
        return "".join(bar(n, 20, 0.5, f"Epoch {epoch}/4: ", f", loss={loss_at(20 * epoch + n)}") for n in counts)

    def result(epoch):
        return f"\nEpoch {epoch}/4 | Train Loss: {loss_at(20 * epoch)}\n"

    epochs = (
        redraws(n, range(21)) + result(n) + redraws(n + 1, [0] * (n < 4)) + redraws(n, (18, 20)) + result(n)
        for n in range(1, 5)
    )
    has(summary("".join(epochs)), {"steps/last": 80, "steps/resumes": 0})


def test_columns_in_brackets_are_named_for_their_group():
    header = "  Class  Images  Instances  Box(P  R  mAP50  mAP50-95)  Mask(P  R  mAP50  mAP50-95)\n"
    epochs = (
        f"Epoch {n} loss {loss_at(n)}\n{header}  all  9  20  0.5  0.5  0.9  0.{n}5  0.5  0.5  0.8  0.{n}1\n"
        for n in range(1, 7)
    )
    report = summary("".join(epochs))
    assert (report.score.key, report.metrics["score/last"]) == ("val/mAP50-95(B)", 0.65)


@pytest.mark.parametrize(
    "line",
    [
        "  Train time/epoch: {0}",
        "[NeMo I 2026-03-04 10:00:00 wer:318] reference:a cat",
        "Epoch {0}, global step {0}0: 'val_acc' reached 0.5 (best 0.5)",
    ],
)
def test_a_number_that_is_no_time_and_no_score(line):
    text = "".join(f"epoch {n} loss {loss_at(n)}\n{line.format(n)}\n" for n in range(1, 12))
    has(summary(text), {"steps/count": 11, "latency/p50_ms": None, "score/last": None})
