"""Hand-written loops, and the words of trainers that need no dialect."""

import pytest

import runlog
from tests.printed import lines, loop, loss_at
from tests.support import GIB, MIB, alarms, has, summary


def stamp(seconds):
    return f"2026-03-04 10:{seconds // 60:02}:{seconds % 60:02},000"


LOGS = {
    "a date is no step": (
        lines(
            lambda n: (
                f"[03/14 10:00:{n:02}] app INFO: iter: {20 * n}  total_loss: {6 / n}  time: 0.05  data_time: 0.001"
            )
        )
        + "[03/14 10:00:09] app INFO: Total training time: 0:00:15\n",
        {"steps/last": 120, "loss/last": 1, "latency/p50_ms": 50},
    ),
    "a global counter beside the epoch's": (
        lines(lambda n: f"Train: 2/9 [{10 * n}/500]  Loss: {6 / n} (0.8)  Acc_iter {500 + 10 * n}"),
        {"steps/last": 560, "loss/last": 1},
    ),
    "a rate of steps": (
        lines(lambda n: f"Iter {10 * n}: Train loss {6 / n}, It/sec 2.500, Tokens/sec 900.0, Peak mem 4.000 GB"),
        {"steps/last": 60, "latency/p50_ms": 400, "throughput/tokens_per_sec": 900, "memory/peak_bytes": 4 * GIB},
    ),
    "the clock of a logger": (
        lines(lambda n: f"{stamp(30 * n)} - INFO - step {10 * n} loss {6 / n}"),
        {"latency/p50_ms": 3000, "time/wall_s": pytest.approx(165, abs=15)},
    ),
    "a bare time on each step": (
        lines(lambda n: f"Iteration {n}, loss {6 / n}, time 16.5", 12),
        {"latency/p50_ms": 16_500},
    ),
    "a bare time that could be in milliseconds": (
        lines(lambda n: f"Iteration {n}, loss {6 / n}, time 165.5", 12),
        {"latency/p50_ms": None},
    ),
    "a card's capacity is no peak": (
        "GPU: A100. Max memory: 80.0 GB.\nPeak memory after loading: 9.0 GB\n" + loop(1, 5),
        {"memory/peak_bytes": None},
    ),
    "a peak after the steps": (
        loop(1, 5) + "MaxMemAllocated=9.5GB\n",
        {"memory/peak_bytes": 9.5 * GIB},
    ),
    "memory in M": (
        lines(lambda n: f"eta: 0:10:00  iter: {n}  total_loss: {6 / n}  lr: 0.1  max_mem: 3000M"),
        {"memory/peak_bytes": 3000 * MIB},
    ),
    "steps without a loss": (
        lines(lambda n: f"[INFO] [logging.py:96:log_dist] [Rank 0] step={10 * n}, skipped=0, lr=[0.001], mom=[0.9]"),
        {"steps/last": 60, "loss/last": None},
    ),
    "validation in prose": (loop(1, 5) + "the val loss is 0.4\n", {"loss/last": loss_at(5), "loss/val_last": 0.4}),
    "a loss below an evaluation's heading": (
        lines(lambda n: f"{loop(5 * n - 4, 5 * n)}Evaluation Results:\n   Loss: {n}.5", 3),
        {"steps/count": 15, "loss/val_last": 3.5},
    ),
    "losses in braces": (
        lines(lambda n: f"[it {100 * n}] loss {{total {6 / n}, nll_pos {4 / n}, nll_neg {2 / n}}}"),
        {"loss/last": 1},
    ),
    "a loss that is called training's beats a bare one": (
        lines(lambda n: f"train loss = {6 / n}\nloss: {12 / n}, patience 3, waited {n}"),
        {"loss/last": 1},
    ),
    "a test pass that looks like training": (
        lines(
            lambda epoch: (
                lines(lambda n: f"Epoch {epoch} [{10 * n}/60] loss {1 / epoch}")
                + f"Epoch {epoch} [10/20] loss 7.0\nEpoch {epoch} [20/20] loss 7.0"
            ),
            2,
        ),
        {"steps/last": 120, "loss/last": 0.5},
    ),
    "evaluations alone, with training's clock": (
        lines(lambda n: f"step:{50 * n}/300 val_loss:{6 / n} train_time:{100 * n}.0s"),
        {"steps/last": 300, "loss/last": None, "loss/val_last": 1, "latency/p50_ms": 2000},
    ),
    "iterations that are parts of a step": (
        lines(lambda n: f"iter {n} step {n // 4} | loss {12 / n} | iter time: 100.0 ms", 12),
        {"steps/last": 3, "latency/p50_ms": 400},
    ),
    "a closing evaluation in other words": (
        f"{loop(1, 5)}step 5: val loss 2.5, took 3.0s\n{loop(6, 9)}step 9: val loss 2.0, took 3.0s\n{loop(10, 11)}"
        "Final evaluation | val loss: 1.5\n",
        {"loss/val_last": 1.5},
    ),
    "a printed configuration": (
        "INFO TrainConfig(eval=True, loss=0.5, val_loss_multiplier=0.0001, epoch=0)\n" + loop(1, 5),
        {"loss/first": loss_at(1), "loss/val_last": None},
    ),
    "printed tensors are no table": (
        "names, values\n" + "tensor([1, 2, 3]), 4, 5, 6\n" * 3 + lines(lambda n: f"step {n} loss {6 / n}"),
        {"loss/last": 1},
    ),
    "a warning is no table's header": (
        "The loader will start more workers than this machine has cores to run on, which may slow each step\n"
        + lines(lambda n: f"step {n} loss {6 / n} shape, {n}"),
        {"loss/last": 1},
    ),
    "a table under a header": (
        "Step | Loss | Peak memory\n" + lines(lambda n: f"{n} | {6 / n} | 2G") + "done\n" * 9,
        {"steps/last": 6, "loss/last": 1, "memory/peak_bytes": 2 * GIB},
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_figures(name):
    text, expected = LOGS[name]
    has(summary(text), expected)


def test_the_last_of_several_runs_gives_the_figures():
    text = loop(1, 200) + "".join(f"step {n}/1000 | loss {loss_at(n)} | dt 100.0ms\n" for n in range(1, 51))
    report = summary(text)
    has(report, {"steps/last": 50, "latency/p50_ms": 100})
    assert "2 trainings" in " ".join(report.notes)
    has(summary(text, {"attempt": 1}), {"steps/last": 200, "latency/p50_ms": 250})


def test_two_writers_that_drift_apart_are_no_restarts():
    ahead, behind = loop(1, 200).splitlines(True), loop(1, 100).splitlines(True)
    report = summary("".join(ahead[2 * n] + ahead[2 * n + 1] + behind[n] for n in range(100)))
    has(report, {"steps/last": 200, "steps/resumes": 0, "loss/last": loss_at(200)})
    assert not alarms(report)


def test_numbered_rows_are_never_multiplied_as_steps():
    report = summary(lines(lambda n: str({"loss": 6 / n, "epoch": n / 8})), tokens_per_step=512)
    has(report, {"steps/count": 6, "steps/last": None, "throughput/tokens": None})


def test_lines_that_were_passed_over_are_counted():
    report = summary(loop(1, 15) + "epoch 1 mean loss: 2.5\n" + loop(16, 30) + "epoch 2 mean loss: 2.25\n")
    assert any("lines with a loss were passed over" in note for note in report.notes)


def test_the_batches_of_a_lone_evaluation_are_no_run():
    with pytest.raises(runlog.RunlogError, match="no training steps"):
        summary(lines(lambda n: f"Test: [{n}/6]  Loss {6 / n} (2.0)"))


def test_an_agents_last_block_counts_without_a_loss():
    def block(n):
        return f"| ep_rew_mean | {n}.5 |\n| total_timesteps | {2048 * n} |\n"

    text = "".join(f"{block(n)}| loss | {loss_at(n)} |\n" for n in range(1, 10)) + block(10)
    has(summary(text), {"steps/last": 20_480, "loss/last": loss_at(9)})


def test_a_score_that_is_a_count_of_right_answers_is_a_percentage():
    text = lines(lambda n: f"{loop(5 * n - 4, 5 * n)}Test set: Average loss: 0.5, Accuracy: {150 + 10 * n}/250 (80%)")
    has(summary(text), {"score/best": 84, "score/last": 84})


def test_a_bare_score_beside_a_validation_loss_has_no_direction():
    has(summary(lines(lambda n: f"epoch {n} loss {6 / n} val loss {7 / n} val score {1 / n}")), {"score/best": None})


def test_a_count_right_after_the_epoch_is_the_step():
    has(summary(lines(lambda n: f"main.py - fit - epoch:1 {10 * n}/90 loss:{6 / n}")), {"steps/last": 60})


def test_a_running_clock_on_the_evaluations_line_times_the_epochs():
    text = lines(lambda n: f"epoch {n} loss {6 / n}\nVal accuracy: 0.{n}, Time: {40 * n}s", 10)
    has(summary(text), {"latency/p50_ms": 40_000})


def test_keras_on_data_whose_length_its_first_epoch_does_not_know():
    first = "".join(f"\r{n:7}/Unknown - {n // 2}s 500ms/step - loss: {3 - n / 100:.4f}" for n in range(1, 41))
    has(summary(f"Epoch 1/3\n{first}\n"), {"steps/last": 40, "loss/last": 2.6, "latency/p50_ms": 500})
    ends = (f"40/40 [======] - 20s 500ms/step - loss: {loss}\n" for loss in ("2.6000", "2.1000"))
    report = summary(f"Epoch 1/3\n{first}\r{next(ends)}Epoch 2/3\n{next(ends)}")
    has(report, {"steps/last": 80, "steps/count": 2, "loss/last": 2.1, "latency/p50_ms": 500})


def test_the_time_of_a_sample_is_no_step_time_where_keras_prints_no_epoch():
    has(summary("60000/60000 [======] - 18s 300us/sample - loss: 0.2500\n"), {"latency/p50_ms": 18000})


def test_a_steps_time_is_no_epochs_where_the_step_never_moves():
    report = summary("".join(f"Epoch {n}, step 100, loss {3 / n:.4f}, step time 0.5s\n" for n in range(1, 7)))
    has(report, {"steps/last": 6, "latency/p50_ms": None})


def test_boosting_rounds_that_print_only_a_held_out_score():
    report = summary("".join(f"[{n}]\tvalid_0's auc: {0.9 - 3 / n:.4f}\n" for n in range(10, 101, 10)))
    has(report, {"steps/last": 100, "score/last": 0.87, "loss/last": None})


def epochs_of(text, count=8):
    """Fill in each epoch's figures. The last validation loss is 1.25, and the accuracy ends 0.75, 0.7."""
    accuracies = [0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.7]
    return "".join(
        text.format(n=n, loss=f"{8 / n:.4f}", val=f"{10 / n:.4f}", acc=accuracies[n - 1], best=max(accuracies[:n]))
        for n in range(1, count + 1)
    )


def test_a_bare_loss_below_a_tests_heading_is_not_the_last_validation_loss():
    text = epochs_of("Epoch {n} loss: {loss}\nValidation: loss={val} acc={acc}\n")
    report = summary(text + "Evaluating on test set\nloss: 3.9876 acc: 0.5432\n")
    has(report, {"loss/val_last": 1.25, "score/last": 0.7})
    assert not alarms(report)


def test_a_line_that_is_labelled_as_the_best_gives_no_score():
    text = "Epoch {n} loss: {loss}\nTest set: loss {val}, accuracy {acc}\nCurrent best: val_acc={best}, val_loss=1.1\n"
    has(summary(epochs_of(text)), {"loss/val_last": 1.25, "score/last": 0.7, "score/best": 0.75})


def test_an_evaluation_in_trainings_words_after_every_second_epoch():
    text = ""
    for n in range(1, 9):
        text += "".join(f"Epoch {n} iter {batch} loss {loss_at(60 * n + batch)}\n" for batch in range(1, 61))
        if n % 2 == 0:
            text += "Validating\n" + "".join(f"Epoch {n} iter {batch} loss 7.{batch}\n" for batch in range(1, 9))
    has(summary(text), {"steps/last": 480, "steps/resumes": 0, "loss/last": loss_at(540)})


def test_a_unix_time_before_each_line_is_its_clock():
    text = lines(lambda n: f"[{1773686000 + 5 * n}] Step {10 * n}/600: training loss={loss_at(n)}", 12)
    has(summary(text), {"steps/last": 120, "latency/p50_ms": 500})


def test_a_unit_of_time_before_its_own_number_is_not_the_losss():
    text = lines(lambda n: f"step {n} loss {loss_at(n)} ms/step 500 lr 0.001", 12)
    has(summary(text), {"loss/last": loss_at(12), "latency/p50_ms": 500})


def test_losses_that_are_named_only_by_their_splits_on_lines_of_their_own():
    has(summary(epochs_of("Epoch {n}\nTrain: {loss}\nValidation: {val}\n")), {"loss/last": 1, "loss/val_last": 1.25})
    has(summary(epochs_of("step {n}00 loss {loss}\n  val {val}\n")), {"loss/last": 1, "loss/val_last": 1.25})


def test_a_bare_split_whose_values_rise_is_no_loss():
    has(summary(epochs_of("step {n}00 loss {loss}\nValidation: {acc}123\n")), {"loss/last": 1, "loss/val_last": None})


def test_a_unit_of_time_stays_with_its_time_where_a_number_without_a_key_follows():
    has(summary(lines(lambda n: f"step {n} loss {loss_at(n)} 120.5 ms/step 41.2 TFLOPS")), {"latency/p50_ms": 120.5})


def test_the_best_models_test_is_a_result():
    report = summary(epochs_of("Epoch {n} loss: {loss}\n") + "Best model: test_acc=0.91, test_loss=0.35\n")
    has(report, {"score/last": 0.91})


def test_two_resumes_within_an_epoch_are_no_evaluations_though_each_launch_names_one():
    def rows(epoch, last):
        return "".join(f"Epoch {epoch} iter {n} loss {loss_at(60 * epoch + n)}\n" for n in range(1, last + 1))

    launch = "Validation samples: 5000\n"
    text = "".join((rows(n, 40) + launch if n in (3, 8) else "") + rows(n, 60) for n in range(1, 9))
    has(summary(launch + text), {"steps/last": 480, "steps/resumes": 2})


def test_bare_losses_give_way_to_counted_lines_that_name_theirs():
    has(summary(epochs_of("train {val}\n" * 30 + "Epoch {n} loss {loss}\n")), {"steps/last": 8, "loss/last": 1})


@pytest.mark.parametrize("rule", ["--", "----------", "___"])
def test_a_heading_that_touches_its_rule(rule):
    text = "".join(f"{rule}Epoch {n}{rule}\ntrain loss: {2 / n:.4f}\n" for n in range(1, 21))
    has(summary(text), {"steps/last": 20, "loss/last": 0.1})


@pytest.mark.parametrize("remark", ["| no improvement (3/10)", "(best: 0.1 @ epoch 3)", "| Best Acc: 0.99 (Epoch 3)"])
def test_a_count_in_a_remark_does_not_part_an_evaluation_from_the_others(remark):
    form = "Epoch {}\nTrain loss: {:.4f}\nVal loss: {:.4f} {}\n"
    text = "".join(form.format(n, 2 / n, 3 / n, "" if n % 4 else remark) for n in range(1, 21))
    has(summary(text), {"steps/last": 20, "loss/val_last": 0.15})


@pytest.mark.parametrize(("heading", "rule"), [("┃", "│"), ("│", "│"), ("║", "║")])
@pytest.mark.parametrize("lacking", ["", "-"])
def test_a_drawn_table_that_lacks_some_evaluations(heading, rule, lacking):
    def row(bar, *cells):
        return bar + "".join(f" {cell:>10} {bar}" for cell in cells) + "\n"

    rows = (row(rule, n, f"{2 / n:.4f}", lacking if n % 2 else f"{3 / n:.4f}") for n in range(1, 21))
    text = row(heading, "Epoch", "Train Loss", "Val Loss") + "".join(rows)
    has(summary(text), {"steps/count": 20, "loss/last": 0.1, "loss/val_last": 0.15})


@pytest.mark.parametrize(
    "form",
    [
        "Epoch {}\n{{'train_loss': {:.4f},\n 'val_acc': 0.5,\n 'val_loss': {:.4f}}}\n",
        "Epoch {} train_loss {:.4f}±0.012 val_loss {:.4f}+/-0.013 val_acc 0.5\n",
    ],
    ids=["pprint", "a spread"],
)
def test_what_stands_beside_a_value_hides_no_key(form):
    text = "Device: cuda\n" + "".join(form.format(n, 2 / n, 3 / n) for n in range(1, 21))
    has(summary(text), {"steps/last": 20, "loss/last": 0.1, "loss/val_last": 0.15, "score/last": 0.5})


def test_two_underscores_within_a_key_are_no_rule():
    text = "".join(f"step {n} task1__loss 0.25 loss {6 / n:.3f}\n" for n in range(1, 21))
    has(summary(text), {"loss/last": 0.3})


def test_a_nan_after_bare_numbers_is_no_remark():
    text = "".join(f"{n} {10 * n} 0.001 [train] loss: {6 / n if n < 15 else 'nan'}\n" for n in range(1, 21))
    assert "non-finite" in alarms(summary(text))


def test_a_dialects_evaluation_with_its_loss_and_its_score_on_lines_of_their_own():
    text = ""
    for step in range(101):
        if step % 25 == 0:
            text += f"{step} val {9 - step / 20:.4f}\n{step} hella {0.25 + step / 1000:.4f}\n"
        text += f"{step} train {9 - step / 20:.6f}\n"
    report = summary(text)
    has(report, {"loss/val_last": 4, "score/last": 0.35, "score/best_step": 100})
    assert report.fields["val_loss"]["key"] == "val_loss"


def test_a_total_of_samples_beside_a_count_of_batches_is_no_length_of_an_epoch():
    form = "Epoch [{}/3] Step [{}/400] Loss {:.4f}\n"
    text = "".join(form.format(epoch, step, 9 / (100 * epoch + step)) for epoch in (1, 2, 3) for step in range(1, 101))
    has(summary(text), {"steps/last": 300})


def test_calls_of_fit_for_one_epoch_below_a_loops_own_heading():
    form = "~~~ epoch:{} ~~~\nEpoch 1/1\n80/80 [======] - 4s 50ms/step - loss: {:.4f}\n"
    has(summary("".join(form.format(n, 2 / n) for n in range(1, 6))), {"steps/last": 400, "loss/last": 0.4})


def test_headings_that_state_a_total_in_only_some_epochs():
    headings = [f"Epoch {n}/5" for n in range(1, 6)] + [f"Extra epoch {n}" for n in range(6, 11)]
    text = "".join(f"{heading}\ntrain loss {2 / n:.4f}\n" for n, heading in enumerate(headings, 1))
    has(summary(text), {"steps/count": 10, "steps/last": 10})


def test_the_epoch_of_a_save_may_be_a_lines_only_count():
    text = "".join(f"Train loss: {20 / n:.4f}. Model saved at epoch {n}\n" for n in range(10, 101, 10))
    has(summary(text), {"steps/last": 100})
