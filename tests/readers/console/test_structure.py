"""Logs whose lines are plain, and whose meaning lies in how those lines belong together."""

import json

import pytest

from tests.printed import bar, lines, loss_at
from tests.support import alarms, cli, has, summary, write


def each_batch(line, batches, epochs=range(1, 7), opening="", closing=""):
    """Print epochs of 100 steps. `line` takes the epoch, the batch and the loss, and the others take the epoch."""
    return "".join(
        opening.format(epoch)
        + "".join(f"{line(epoch, batch, loss_at(100 * epoch + batch))}\n" for batch in batches)
        + closing.format(epoch)
        for epoch in epochs
    )


def nested_bars(epoch, batch, loss):
    return f"{bar(batch, 100, 2.0, 'train: ')}\n{bar(epoch - 1, 6, 200.0, 'epochs: ', f', loss={loss}')}"


def keras_fit(first, count):
    record = "50/50 [=====] - 25s 500ms/step - loss: {}"
    return lines(lambda n: f"Epoch {n}/100\n{record.format(loss_at(first + n))}", count)


def like_training(n):
    line = "Epoch: [{}][{}/{}] lr 0.01 Loss {}"
    tests = (line.format(n, batch, 300, 9.5) for batch in (0, 100, 200))
    return "\n".join([line.format(n, 5, 10, 3.5), line.format(n, 10, 10, loss_at(n)), "== testing ==", *tests])


LOGS = {
    "the loss on the bar of epochs, around a bar of batches": (
        each_batch(nested_bars, range(1, 101)),
        {"steps/last": 600, "loss/last": loss_at(700), "latency/p50_ms": 2000},
    ),
    "a setting that looks like an epoch, above bars": (
        "LOSS_WEIGHTS: [1, 1]\nLOSS_WEIGHTS: [32, 64]\n"
        + each_batch(lambda _, batch, loss: bar(batch, 100, 2.0, "train: ", f", loss={loss}"), range(1, 101)),
        {"steps/last": 600},
    ),
    "the shapes of tensors, above the steps": (
        "Grouping 4 params of shape torch.Size([1280, 5120]), dtype float32\nweights of shape [5120, 1280] at step 0\n"
        + lines(lambda n: f"step {n}/20 | loss: {loss_at(n)}", 20),
        {"steps/last": 20, "steps/last_epoch": None},
    ),
    "a bar of epochs, above records that a buffer held": (
        lines(lambda n: bar(n, 20, 180.0), 20) + lines(lambda n: f"Epoch: {n - 1}, Average Loss: {loss_at(n)}", 20),
        {"steps/last": 19, "latency/p50_ms": 180_000},
    ),
    "a metric beside a bar's loss": (
        lines(lambda n: f"{bar(50 * n, 300, 2.0, 'Training: ', f', Loss={loss_at(n)}')}\n[ITER {50 * n}] L1 {9 - n}.5"),
        {"steps/last": 300, "loss/last": loss_at(6)},
    ),
    "epoch 0 below its steps, in a log that ends within an epoch": (
        each_batch(lambda _, batch, loss: f"step: {batch}, loss {loss}", range(10), range(4), closing="epoch: {}\n")
        + "step: 0, loss 1.5\nstep: 1, loss 1.5\n",
        {"steps/last": 41, "steps/resumes": 0},
    ),
    "epochs within each federated round": (
        each_batch(lambda outer, inner, loss: f"round {outer} epoch {inner} loss {loss}", range(1, 6)),
        {"steps/last": 6, "loss/last": loss_at(605), "steps/resumes": 0},
    ),
    "a longer test pass in training's words": (
        lines(like_training),
        {"steps/last": 60, "loss/last": loss_at(6)},
    ),
    "a closing test in validation's words": (
        lines(lambda n: f"Epoch {n} Train Loss: {loss_at(n)}\nVal Loss: {n}.5")
        + "Evaluating on test set\nVal Loss: 9.5\n",
        {"loss/val_last": 6.5},
    ),
    "both losses on one line, printed once": (
        lines(lambda n: f"batch {n} loss {loss_at(n)}") + "train loss: 4.25, val_loss: 4.5\n",
        {"loss/val_last": 4.5},
    ),
    "the total, and not a part that is printed more often": (
        each_batch(
            lambda _, batch, loss: f"Step {batch}/5: rank_loss = 0.25",
            range(1, 6),
            closing="Epoch {0}: Loss = {0}.5, rank_loss = 0.25\n",
        ),
        {"loss/last": 6.5},
    ),
    "parts of a loss between slashes": (
        lines(lambda n: f"Step {n} | Loss(P/V/E): 0.{n}/1.5/2.5"),
        {"steps/last": 6, "loss/last": None},
    ),
    "a total before its parts, between slashes": (
        lines(lambda n: f"Step {n} | Loss(total/cls/box): {loss_at(n)}/1.5/0.5"),
        {"loss/last": loss_at(6)},
    ),
    "an error that rises in training, and falls in validation": (
        lines(
            lambda n: f"Epoch {n} train_mae: 1.{n}, val_mae: {9 - n}.5\nVal loss decrease from {10 - n}.5 to {9 - n}.5"
        ),
        {"loss/last": 1.6, "loss/val_last": 3.5},
    ),
    "a clock that starts again in each epoch": (
        each_batch(
            lambda e, b, loss: f"Epoch: [{e}][{b}/100] Data 0.1 (0.1) Elapsed {b * 7 // 10}s Loss: {loss}({loss})",
            (0, 100),
            closing="Epoch {} - time: 70s\n",
        ),
        {"latency/p50_ms": 700},
    ),
    "an epoch's time beside a count without a word": (
        lines(lambda n: f"[{n}/6] - Training loss: {loss_at(n)}\n[{n}/6] - Epoch took 53.5 seconds"),
        {"latency/p50_ms": 53_500},
    ),
    "the time of this epoch": (
        lines(lambda n: f"Epoch={n}, loss={loss_at(n)}, this epoch 12.5", 12),
        {"latency/p50_ms": 12_500},
    ),
    "a time that is too coarse to be more than 0": (
        lines(lambda n: f"Epoch {n} | Time: 0 min | Loss: {loss_at(n)}"),
        {"latency/p50_ms": None},
    ),
    "a long count of old Keras, which may be of samples": (
        lines(lambda n: f"Epoch {n}/6\n70000/70000 [=====] - 1050s 15ms/step - loss: {loss_at(n)} - acc: 0.5"),
        {"steps/last": 6, "latency/p50_ms": 1_050_000},
    ),
    "a printed tensor of TensorFlow": (
        lines(lambda n: f"step {n} loss: tf.Tensor({loss_at(n)}, shape=(), dtype=float32)"),
        {"loss/last": loss_at(6)},
    ),
    "the Estimator's last loss, below its evaluation": (
        lines(lambda n: f"loss = {loss_at(n)}, step = {100 * n}")
        + "Saving dict for global step 640: global_step = 640, loss = 4.5\nLoss for final step: 3.25.\n",
        {"loss/val_last": 4.5},
    ),
    "a dictionary that ends before another begins": (
        lines(lambda n: f"step {n} loss {loss_at(n)}") + "[0, 1]], dtype=int32)]}, {'fc.weight': [tensor([[0, 1, 0],\n",
        {"loss/last": loss_at(6)},
    ),
    "a logger's comma is no table's": (
        "2026-03-04 10:00:00,417 loaded the checkpoint of an epoch\n"
        + lines(lambda n: f"2026-03-04 10:00:{10 + n},000 step {n} loss {loss_at(n)}\n2026-03-04 10:00:{10 + n},500"),
        {"steps/last": 6},
    ),
    "a score after both losses of a summary": (
        each_batch(
            lambda _, batch, loss: f"Batch {batch}/100 | Loss: {loss}",
            (50, 100),
            closing="Train Loss: 2.{0} | Val Loss: 3.{0} | Mean Dice: 0.{0}\n",
        ),
        {"score/last": 0.6},
    ),
    "a score for each class, and none for all": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)}")
        + "".join(f"test acc for {name} is 61.5%\n" for name in ("cats", "dogs", "frogs", "cars", "ships", "deer")),
        {"score/last": None},
    ),
    "the longest n-grams of BLEU": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)} val_BLEU_1 0.5{n} val_BLEU_4 0.1{n}"),
        {"score/last": 0.16},
    ),
    "Keras 3 with a checkpoint's message before each closing line": (
        lines(
            lambda n: (
                f"Epoch {n}/6\n50/50 ━━━━ 0s 480ms/step - loss: {loss_at(n)}\nEpoch {n}: saving model to best.keras\n"
                f"50/50 ━━━━ 25s 500ms/step - loss: {loss_at(n)} - val_loss: {n}.5"
            )
        ),
        {"steps/last": 300, "loss/val_last": 6.5, "latency/p50_ms": 500},
    ),
    "a second bar with another total, whose loss goes on": (
        "".join(bar(n, 30, 2.0, "Training: ", f", loss={loss_at(n)}") for n in range(1, 31))
        + "\n"
        + "".join(bar(n, 90, 2.0, "Training: ", f", loss={loss_at(30 + n)}") for n in range(1, 91)),
        {"steps/last": 90, "steps/resumes": 0},
    ),
    "two times of an evaluation are no clock": (
        lines(lambda n: f"Train: Epoch {10 * n} Loss {loss_at(n)}\nEval: Epoch {10 * n} Time: 1.{n}s Loss 4.{n}", 2),
        {"latency/p50_ms": None},
    ),
    "a step's time in each epoch's summary": (
        each_batch(
            lambda epoch, batch, loss: f"epoch: {epoch} step: {batch}, loss is {loss}",
            range(20, 101, 20),
            closing="Train epoch time: 50000.0 ms, per step time: 500.0 ms\n",
        ),
        {"latency/p50_ms": 500},
    ),
    "the length of an episode is no counter": (
        lines(
            lambda n: f"Iter {n} | Loss: {loss_at(n)}\nLoss: {loss_at(n)} | Steps: {n * n * 7 % 53 + 9} | lr 0.1", 20
        ),
        {"steps/last": 20, "steps/resumes": 0},
    ),
    "a count within each episode is not the step": (
        lines(
            lambda n: f"Iteration {n}000\nAt timestep: 50\nAt timestep: 100\nAt timestep: 150\nLoss : {loss_at(n)}", 9
        ),
        {"steps/last": 9000, "steps/resumes": 0},
    ),
    "a fold in brackets is no step": (
        lines(lambda n: f"fold[1/5] epoch[{n}/6] loss: {loss_at(n)}"),
        {"steps/last": 6},
    ),
    "a list of two after a key is no epoch and step": (
        lines(lambda n: f"loss {loss_at(n)} score: [{n % 3}, {n % 2}]"),
        {"steps/count": 6, "steps/last": None},
    ),
    "a total that adds up the losses so far": (
        lines(lambda n: f"step {n}, loss: {loss_at(n)}, total loss: {sum(map(loss_at, range(1, n + 1))):.4f}", 20),
        {"loss/last": loss_at(20)},
    ),
    "counted returns, and not a more frequent remark": (
        lines(lambda n: f"Reward mean: 0.{n}\n" * 2 + f"Reward mean: 1.{n}\nNum steps: {n}000 Return: {n}.5", 30),
        {"steps/last": 30_000},
    ),
    "a printed list is no header": (
        "['a funny film', 'a step too far', 'dull']\n"
        + "[1, 0, 1]\n" * 30
        + lines(lambda n: f"step {n} loss {loss_at(n)}"),
        {"steps/last": 6},
    ),
    "a sentence that begins like a loop": (lines(lambda n: f"for step {n}, loss is: {loss_at(n)}"), {"steps/last": 6}),
    "a number without its 0, as Lightning prints one": (
        lines(lambda n: bar(n, 6, 2.0, "Epoch 0: ", f", loss={'0.25' if n < 3 else f'-.{n}25'}")),
        {"loss/last": -0.625},
    ),
    "a line of code that a warning quotes": (
        lines(lambda n: "  loss = (1 - p) * weights\n" * 30 + f"Ep: {n} focal loss: {loss_at(n)}"),
        {"loss/last": loss_at(6)},
    ),
    "a message in a few epochs is not their heading": (
        each_batch(
            lambda _, batch, loss: f"iter {batch}/100 loss: {loss}",
            (50, 100),
            range(1, 13),
            closing="epoch {} done, loss: 1.5\n",
        ).replace("epoch 5 done, loss: 1.5\n", "epoch 5 done, loss: 1.5\nEpoch 5: lowering the rate\n"),
        {"steps/last": 1200, "steps/resumes": 0},
    ),
    "a count of samples that begins at one batch": (
        each_batch(lambda e, b, loss: f"Epoch {e} loss: {loss} [{b}/66045]", range(50, 66000, 10000)),
        {"steps/last": 6},
    ),
    "steps that are printed early once, and then at round counts": (
        each_batch(lambda e, b, loss: f"Epoch {e} loss: {loss} [{b}/500]", (10, 100, 200, 300, 400, 500)),
        {"steps/last": 3000},
    ),
    "an episode's length beside each epoch": (
        lines(lambda n: f"Epoch {n}, steps: {n * n * 7 % 53 + 9}, loss {loss_at(n)}", 20),
        {"steps/last": 20, "steps/resumes": 0},
    ),
    "parts that blow up after the last total": (
        each_batch(
            lambda _, b, loss: f"Step {b}/5: rank_loss = {loss}",
            range(1, 6),
            closing="Epoch {0}: Loss = 1.{0}, rank_loss = 0.25\n",
        )
        + "Step 1/5: rank_loss = 950.5\n",
        {"loss/last": 950.5},
    ),
    "Lightning counts epochs from 0, in a log that begins late": (
        lines(lambda n: bar(5, 5, 2.0, f"Epoch {10 * n - 1}: ", f", v_num=ab{n}c, loss={loss_at(n)}")),
        {"steps/last": 300},
    ),
    "one heading above several passes": (
        "Epoch 1/20\n" + each_batch(lambda _, b, loss: bar(b, 100, 2.0, "", f", loss={loss}"), range(101), range(1, 4)),
        {"steps/last": 300},
    ),
    "a loss for each batch, named with a slash": (
        lines(lambda n: f"step {n} loss/batch: {loss_at(n)}"),
        {"loss/last": loss_at(6)},
    ),
    "the best epoch so far, within a record": (
        lines(lambda n: f"Epoch: {n}, Best epoch: 1, Loss: {loss_at(n)}"),
        {"steps/last": 6, "loss/last": loss_at(6)},
    ),
    "nanoGPT's long steps, printed now and then": (
        lines(lambda n: f"iter {n}0: loss {loss_at(n)}, time 1450.25ms, mfu 22.09%"),
        {"latency/p50_ms": 1450.25},
    ),
    "the mean over the classes, beside each of them": (
        lines(
            lambda n: (
                f"Epoch {n} loss {loss_at(n)} "
                + " ".join(f"val_f1_{each} 0.9" for each in "abcdef")
                + " val_f1_macro 0.7"
            )
        ),
        {"score/last": 0.7},
    ),
    "a printed matrix is no table": (
        "loading\n" * 12 + "  :\t:\n" + "  (4, 7)\t1.0\n" * 30 + lines(lambda n: f"step {n} loss {loss_at(n)}"),
        {"steps/last": 6},
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_the_figures_of(name):
    text, figures = LOGS[name]
    has(summary(text), figures, rel=0.001)


RUINED = {
    "a total that explodes beside a part": lines(
        lambda n: f"step {n} total loss {1.5**n if n < 28 else 'nan'} loss {loss_at(n)}", 30
    ),
    "parts that turn NaN after the last total": each_batch(
        lambda _, batch, loss: f"Step {batch}/5: rank_loss = {loss}",
        range(1, 6),
        closing="Epoch {0}: Loss = 1.{0}, rank_loss = 0.25\n",
    )
    + "Step 1/5: rank_loss = nan\nStep 2/5: rank_loss = nan\n",
    "batches that turn NaN after the last summary": each_batch(
        lambda epoch, _, loss: f"Epoch {epoch} Loss: {loss}", range(20), closing="Epoch {0} Average loss: 1.{0}\n"
    )
    + "Epoch 7 Loss: nan\n" * 3,
    "an error that turns NaN, after another stage's bar": lines(lambda n: bar(n, 6, 2.0, "Pretrain: ", f", loss=5.{n}"))
    + lines(lambda n: f"iter {n} mse {loss_at(n) if n < 55 else 'nan'}", 60),
}


@pytest.mark.parametrize("name", RUINED)
def test_no_choice_of_lines_hides(name):
    assert "non-finite" in alarms(summary(RUINED[name]))


@pytest.mark.parametrize("notice", ["", "Resuming from checkpoint last.h5\n"], ids=["a second fit", "a resume"])
def test_epochs_that_begin_again_while_the_loss_goes_on(notice):
    report = summary(keras_fit(0, 13) + notice + keras_fit(13, 9))
    has(report, {"steps/last": 1100, "steps/resumes": 1} if notice else {"steps/last": 450, "steps/resumes": 0})


def test_rows_without_a_step_still_tell_the_last_epoch():
    text = each_batch(lambda epoch, _, loss: f"Epoch {epoch} loss {loss}", range(20), range(1, 4))
    has(summary(text), {"steps/last": None, "steps/last_epoch": 3})
    assert "up to epoch 3" in cli("summarize", write(text, "train.log")).stdout


@pytest.mark.parametrize(("resumed_at", "step_ms"), [(0, 2000), (150, None)], ids=["one launch", "resumed"])
def test_a_closing_summary_times_the_steps_of_json_lines(resumed_at, step_ms):
    records = [{"step": step, "loss": loss_at(step)} for step in range(10, 301, 10)]
    mean_loss = sum(each["loss"] for each in records if each["step"] > resumed_at) / len(records)
    runtime_s = 2.0 * (300 - resumed_at)
    records.append({"step": 300, "train_runtime": runtime_s, "train_steps_per_second": 300 / runtime_s})
    records[-1]["train_loss"] = mean_loss
    has(
        summary("".join(f"{json.dumps(each)}\n" for each in records)),
        {"latency/p50_ms": step_ms, "latency/p99_ms": None},
    )


def test_a_row_with_any_of_several_losses_is_a_step():
    rows = ({"step": n, "critic_a_loss": 0.5} if n % 5 == 0 else {"step": n} for n in range(30))
    text = "".join(json.dumps(row | {"critic_b_loss": 0.25}) + "\n" for row in rows)
    has(summary(text), {"steps/last": 29, "loss/last": None})


def test_epochs_that_become_shorter_keep_their_own_lengths():
    lengths = {1: 98, 2: 98, 3: 50, 4: 50}
    text = "".join(
        f"Epoch {epoch}/4 iter {batch}/{length} loss {loss_at(100 * epoch + batch)}\n"
        for epoch, length in lengths.items()
        for batch in (*range(10, length, 10), length)
    )
    report = summary(text)
    assert (report.metrics["steps/last"], report.total_steps) == (296, 296)


def test_steps_count_before_episodes():
    row = "| episodes | {} |\n| mean 100 episode reward | {}.5 |\n| steps | {} |\n-----\n"
    has(summary(lines(lambda n: row.format(100 * n, n, 1130 * n + n * n), 60)), {"steps/last": 71_400})


def test_each_of_several_trainings_is_timed_by_its_own_bar_of_epochs():
    def training(epoch_s):
        records = lines(lambda n: f"epoch: {n - 1}, loss: {loss_at(n)}", 20)
        return lines(lambda n: bar(n, 20, epoch_s), 20) + records

    has(summary(training(180.0) + training(40.0)), {"steps/last": 19, "latency/p50_ms": 40_000})


def test_evaluations_within_an_epoch_are_told_apart_by_their_headings():
    block = "Evaluating at step {}...\nDev NLL: 3.10, F1: {}.50\n"
    text = lines(
        lambda n: f"Starting epoch {n}...\n" + block.format(100 * n, 10 * n) + block.format(100 * n + 50, 10 * n + 5), 8
    )
    has(summary(text), {"score/last": 85.5})


def test_a_score_beside_the_losses_of_an_epoch_that_has_a_bar():
    closing = "Epoch [{0}/6], Training Loss: 1.2000, Validation Loss: 1.3000, Accuracy: {0}0.50%\n"
    text = each_batch(
        lambda epoch, batch, loss: bar(batch, 100, 2.0, f"Epoch {epoch}/6: ", f", loss={loss}"),
        range(1, 101),
        closing=closing,
    )
    has(summary(text), {"score/last": 60.5, "steps/last": 600})


def test_a_bar_that_is_cleared_before_its_end_counts_no_validation_batches():
    def epoch(n):
        training = (
            bar(batch, 32, 2.0, f"Epoch {n}: ", f", loss={loss_at(32 * n + batch)}") for batch in range(1, 30 + n % 3)
        )
        return "\n".join([*training, *(bar(batch, 4, 2.0, "Validating: ") for batch in range(1, 5))])

    has(summary(lines(epoch, 6)), {"steps/last": 5 * 32 + 29})


def test_a_mean_length_of_the_samples_is_no_count_of_tokens():
    has(summary(lines(lambda n: f"step {n} loss {loss_at(n)} num_tokens 29.49", 20)), {"throughput/tokens": None})


def test_a_loss_without_a_name_that_falls_mostly_in_its_first_epoch():
    text = lines(lambda n: f"Epoch {n}: train==[{9.8 + 1 / n**2 + 0.1 / n:.5f}=0.3 + 9.5]", 100)
    has(summary(text), {"loss/last": 9.8011})


def test_numbered_tests_show_how_far_training_came():
    report = summary(lines(lambda n: f"Test set: [{n:3}] Average loss: {2 / n:.4f}", 20))
    has(report, {"steps/last": 20, "loss/last": None, "loss/val_last": 0.1})


def test_results_that_get_better_are_a_run_though_nothing_counts_them():
    report = summary(lines(lambda n: f"sampling\nvalid: recall {0.3 - 0.2 / n:.4f}", 20))
    has(report, {"score/last": 0.29, "steps/last": None})


def test_evaluations_take_the_steps_of_their_headings():
    text = lines(lambda n: f"Evaluating at step {500 * n}...\nDev NLL: {3 + 2 / n:.2f}, F1: 52.19", 20)
    has(summary(text), {"steps/last": 10_000, "loss/val_last": 3.1, "loss/last": None})


def test_an_inner_bar_that_clears_itself_is_no_young_training():
    def drawn(count, total, seconds):
        return f"{100 * count // total}%|#| {count}/{total} [{seconds // 60:02}:{seconds % 60:02}<00:00, 1.00it/s]\n"

    inner = "".join(drawn(count, 13, count) for count in range(13))
    text = drawn(0, 600, 0) + "".join(inner + drawn(count, 600, count) for count in range(100, 601, 100))
    text += "{'train_runtime': 600.0, 'train_steps_per_second': 1.0, 'train_loss': 0.7, 'epoch': 3.0}\n"
    has(summary(text), {"steps/last": 600})


def test_an_evaluation_that_shows_only_its_batch_0_is_not_the_result():
    def epoch(n):
        return (
            f"epoch {n} train step:0 loss: {3 / n:.4f}\nepoch {n} train step:100 loss: {2.9 / n:.4f}\n"
            f"epoch {n} val step:0 loss: 1.5 top1: 0.9{n}\nEND epoch:{n} val loss_avg: 1.4 top1_avg: 0.{n}1\n"
        )

    has(summary("".join(map(epoch, range(1, 7)))), {"score/best": 0.61})
