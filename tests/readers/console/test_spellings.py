"""One training of twelve epochs, whose figures are each spelt in many ways."""

import pytest

import runlog
from tests.printed import bar
from tests.support import alarms, has, summary


def printed(line, count=12):
    def figures(n):
        loss = 0.25 + 3 / n
        return {"n": n, "step": 100 * n, "loss": f"{loss:.4f}", "half": f"{loss / 2:.4f}", "val": f"{loss + 0.25:.4f}"}

    return "".join(line.format(acc=f"{1 - 3 / (n + 3):.4f}", **figures(n)) + "\n" for n in range(1, count + 1))


@pytest.mark.parametrize(
    "line",
    [
        "Epoch:{n} loss:{loss} acc:0.95 val_loss:{val} val_acc:{acc}",
        "Epoch {n}, Train loss: {loss}, Val. loss: {val}, Val. acc: {acc}",
        "Epoch no. {n} loss {loss}\nvalid_set   loss={val}  acc={acc}",
        "Epoch-{n}\nloss {loss}, val loss {val}, Val Acc [%]: {acc}",
        "10:00:{n:02} INFO epoch_{n} loss {loss} val_loss {val} val_kappa {acc}",
        "10:00:{n:02}:INFO:epoch {n} loss_train:{loss}\n10:00:{n:02}:INFO:loss_val:{val} acc_val:{acc}",
        "Epoch {n}: train {{'loss': {loss}}} val {{'loss': {val}, 'acc': {acc}}}",
        "Epoch {n} loss (train, val): ({loss}, {val})\ndev P/R/F1: 0.1/0.2/{acc}",
        "Epoch {n}: loss 9.9000 -> {loss}, val loss {val}, val acc 0.1000 -> {acc}",
        "Epoch {n}: loss = {half} + {half} = {loss}, val loss {val}, val R2 {acc}",
        "Loss after {n} epochs: {loss}\nValidation loss {val}, Hits@10 {acc}",
        "('Epoch:', '{n:03}', 'loss=', '{loss}')\nValidation loss ---- {val}\n\t # psnr: {acc}\tBest: 99.0",
        "Epoch: {n}, Loss(train):\t{loss}, Loss(val):\t{val}, Acc(val):\t{acc}",
        "epoch {n}: loss {loss}, val_loss {val}, train {acc}, test {acc}",
    ],
)
def test_the_losses_and_the_score(line):
    has(summary(printed(line)), {"steps/last": 12, "loss/last": 0.5, "loss/val_last": 0.75, "score/last": 0.8})


@pytest.mark.parametrize(
    "time",
    [
        *("90000 msec", "90000 milliseconds", "90000 [ms]", "[ms]: 90000", "1.5 [min]", "1.5 min/epoch"),
        *(
            "1 minutes, 30 seconds",
            "1 minute and 30 seconds",
            "0 hours 1 min, 30 sec",
            "1.5 \u5206\u949f",
            "1\u520630\u79d2",
        ),
    ],
)
def test_a_time_keeps_its_unit(time):
    has(summary(printed(f"Epoch {{n}} loss {{loss}} time {time}")), {"latency/p50_ms": 90_000})


def test_minutes_with_a_prime_are_no_seconds():
    has(summary(printed("Epoch {n} loss {loss} time 1'30\"")), {"latency/p50_ms": None})


def test_the_time_of_many_steps_is_shared_among_them():
    has(summary(printed("step {step} loss {loss} time per 100 steps: 90.0s")), {"latency/p50_ms": 900})


@pytest.mark.parametrize(("later_s", "expected_ms"), [(5.5, 5500), (55.0, None)])
def test_the_first_epoch_shows_whether_a_time_is_one_epochs(later_s, expected_ms):
    text = "".join(f"Epoch {n} | loss {1 / n:.4f} | {later_s if n > 1 else 5.5}s\n" for n in (1, *range(10, 100, 10)))
    has(summary(text), {"latency/p50_ms": expected_ms})


@pytest.mark.parametrize("line", ["{'loss': [2.5, 2.0, 1.5, 1.0, 0.5]}", "train losses: [2.5 2.0 1.5 1.0 0.5]"])
def test_a_printed_curve_does_not_give_its_first_value(line):
    with pytest.raises(runlog.RunlogError):
        summary(f"Done.\n{line}\n")


def test_a_dictionary_of_losses():
    has(summary(printed("Iteration {n} Losses {{'ner': {loss}}}")), {"steps/last": 12, "loss/last": 0.5})


@pytest.mark.parametrize(("values", "score"), [("train {acc}, val {acc}", 0.8), ("train {half}, val 9{half}", None)])
def test_a_bare_split_is_a_score_only_if_trainings_rises(values, score):
    has(summary(printed(f"epoch {{n}}: loss {{loss}}, {values}")), {"score/last": score})


def test_a_held_out_error_is_a_score_that_should_fall():
    has(summary(printed("epoch {n} loss {loss} val_loss {val} test error {half}")), {"score/best": 0.25})


def test_a_mean_of_the_first_batch_is_not_the_result():
    text = printed("Epoch {n} loss {loss}\nTest: [0/30] acc1: 0.9900 (0.9900)\n * Acc@1 {acc}")
    has(summary(text), {"score/best": 0.8})


def test_the_first_of_a_cells_list_is_the_score():
    text = "| Epoch | Loss | ndcg |\n" + printed("| {n} | {loss} | [{acc} 0.95 0.99] |")
    has(summary(text, {"format": "console"}), {"score/last": 0.8})


def test_a_bare_bar_between_the_loss_and_the_validation_is_not_trainings():
    drawn = (bar(0, 30, 0.2) + bar(30, 30, 0.2)).replace("{", "{{")
    report = summary(printed(f"Epoch {{n}}: train loss {{loss}}\n{drawn}\nVal loss {{val}}"))
    has(report, {"steps/last": 12, "loss/val_last": 0.75})


def test_a_bare_bar_above_the_loss_is_trainings():
    drawn = bar(0, 30, 0.2) + bar(30, 30, 0.2)
    has(summary(printed(f"{drawn}\nVal loss {{val}}\nEpoch {{n}}: train loss {{loss}}")), {"steps/last": 360})


@pytest.mark.parametrize(("batches", "last"), [((0, 100), 12), ((20, 40, 60, 80, 100), 1200)])
def test_a_few_batches_an_epoch_give_way_to_its_summary(batches, last):
    lines = "".join(f"Epoch {{n}} batch {each} loss {{loss}}\n" for each in batches)
    has(summary(printed(lines + "Epoch {n} mean loss {loss}")), {"steps/last": last})


def test_evaluations_under_headings_with_the_step():
    report = summary(printed("Evaluating at step {step}...\nDev NLL: {val}, F1: {acc}", 3))
    has(report, {"steps/last": 300, "loss/val_last": 1.5, "score/last": 0.5})


def test_two_counters_show_a_short_training():
    has(summary(printed("(epoch: 1, iters: {step}) D_A: {loss} G_A: {val}", 3)), {"steps/last": 300})


@pytest.mark.parametrize(
    "result",
    [
        "val coco/AP: {acc}  coco/AP .5: 0.9900  coco/AP .75: 0.9500",
        "mAP(0.50, 11point) = {acc}",
        "Validation PSNR : {acc}dB",
        "valid (NDCG@10: {acc}, HR@10: 0.9), test (NDCG@10: 0.1{n}, HR@10: 0.2)",
        "val dice: [0.7, nan, 0.9]",
        "val dice [np.float32(0.7), np.float32(0.9)]",
        "val dice: [{acc} \u00b1 0.03]",
        "val hits: {step}, val recall: {acc}",
    ],
)
def test_a_score_among_other_numbers(result):
    has(summary(printed(f"Epoch {{n}} loss {{loss}}\n{result}")), {"score/last": 0.8})


@pytest.mark.parametrize(
    "line",
    [
        "Epoch {n} loss {loss} --> 12.7 sec",
        "Epoch {n} loss {loss} --> 88.92 ppl",
        "Loss at {n}: {loss}",
        "step {n} loss after 98.3M tokens: {loss}",
        "step {n} loss {loss}\nstep {n} loss {val} (val)",
        "loss in epoch 1 iteration {n}: {loss}",
        "step {n} g_loss = [{loss}, 0.1, 0.2, 0.3, 0.4]",
    ],
)
def test_a_loss_among_other_numbers(line):
    has(summary(printed(line)), {"steps/last": 12, "loss/last": 0.5})


def test_a_mean_over_many_steps_is_not_shared_again():
    has(summary(printed("step {step} loss {loss} average time over 100 steps: 0.25s")), {"latency/p50_ms": 250})


def test_a_count_that_moves_by_a_batch_is_of_samples():
    lines = "\n".join(f"Epoch: {{n}} [{128 * each}/6400] Loss: {{loss}}" for each in range(1, 51))
    has(summary(printed(lines)), {"steps/last": 12})


def test_a_leap_below_the_last_summary_keeps_the_batches():
    text = printed("Epoch {n} batch 0 loss {loss}\nEpoch {n} batch 100 loss {loss}\nEpoch {n} mean loss {loss}")
    has(summary(f"{text}Epoch 13 batch 0 loss 2.3\n"), {"loss/last": 2.3})


def test_a_bar_without_a_total_is_not_the_rest_of_one_far_shorter():
    text = printed(f"Epoch {{n}}\n{bar(50, 50, 2)}\nTrain loss {{loss}}\n900000it [00:00, 4000000.00it/s]")
    assert summary(text).metrics["steps/last"] in (12, 600)


@pytest.mark.parametrize(
    "block",
    [
        "Training:\n  Loss: {loss}\n  Accuracy: 0.99{n}\nValidation:\n  Loss: {val}\n  Accuracy: {acc}",
        "Train Loss: {loss}\nAccuracy: 0.99{n}\nVal Loss: {val}\nAccuracy: {acc}",
    ],
)
def test_of_two_bare_scores_the_one_below_the_validation_counts(block):
    has(summary(printed(f"Epoch {{n}}/12\n{block}")), {"score/best": 0.8, "loss/last": 0.5, "loss/val_last": 0.75})


@pytest.mark.parametrize(
    "memory", ["mem: 4GB (peak 12GB)", "GPU mem: 4096MB, Peak: 12288MB", "VRAM 12GB | CPU mem 20GB (peak: 31GB)"]
)
def test_a_peak_beside_the_memory_in_use(memory):
    has(summary(printed(f"step {{step}} loss {{loss}} {memory}")), {"memory/peak_bytes": 12 * 2**30})


@pytest.mark.parametrize("time", ["time for last 100 steps: 60.0s", "time {n}.0/90.0 min"])
def test_a_minute_for_a_hundred_steps(time):
    has(summary(printed(f"step {{step}} loss {{loss}} {time}")), {"latency/p50_ms": 600})


def test_a_count_of_tokens_is_no_step():
    has(summary(printed("tokens {step}000/1200000 | loss {loss}")), {"steps/last": None, "loss/last": 0.5})


@pytest.mark.parametrize(("before", "after", "is_found"), [(0, 20, True), (0, 19, False), (10, 25, False)])
def test_messages_about_a_nan_in_place_of_the_steps(before, after, is_found):
    message = "NaN loss detected, skipping the batch\n"
    report = summary(printed(before * message + "step {step} loss {loss}") + after * message)
    assert ("non-finite" in alarms(report)) == is_found


def fitted(loss):
    return f"Epoch 1/1\n100/100 [====] - 5s 50ms/step - loss: {loss} - val_loss: 0.9\n"


def test_a_loop_that_fits_one_epoch_at_a_time():
    has(summary("".join(map(fitted, (2.0, 1.5, 1.0, 0.75, 0.5)))), {"steps/last": 500, "loss/last": 0.5})


def test_a_fit_of_one_epoch_above_a_longer_one_is_a_training():
    longer = "".join(fitted(2 / n).replace("1/1\n", f"{n}/5\n") for n in range(1, 6))
    report = summary(f"{fitted(2.25)}Building the model\n{longer}")
    assert len(report.trainings) == 2
    has(report, {"steps/last": 500, "loss/first": 2})


@pytest.mark.parametrize(
    "tail",
    [
        "".join(f"[rank{n}]: NaN loss detected, skipping\n" for n in range(32)),
        32 * "no NaN detected\n",
        "Training complete.\n" + 32 * "NaN detected in a sample\n",
    ],
)
def test_other_messages_about_a_nan_raise_no_alarm(tail):
    assert not alarms(summary(printed("step {step} loss {loss}") + tail))


def test_a_split_in_brackets_may_belong_to_the_next_key():
    has(summary(printed("Epoch {n} (train) loss: {loss} (val) loss: {val}")), {"loss/last": 0.5})


def test_keras_redraws_that_lost_their_backspaces():
    line = "Epoch {n}/12\n50/50 [=====] - ETA: 2s - loss: 9.876 - ETA: 1s - loss: 5.432 - 2s 40ms/step - loss: {loss}"
    has(summary(printed(line)), {"steps/last": 600, "loss/last": 0.5, "latency/p50_ms": 40})


def test_bars_that_each_stop_one_short():
    line = "Epoch {n}: 100%|#########| 599/600 [01:00<00:00, 10.00it/s, loss={loss}]"
    has(summary(printed(line)), {"steps/last": 11 * 600 + 599})


def test_a_time_on_each_epochs_last_batch_is_not_one_steps():
    text = "Epoch:0 Batch:1998/2000 Loss:4.0 Time:30.0s\n" + printed(
        "Epoch:{n} Batch:1999/2000 Loss:{loss} Time:30.0s", 30
    )
    assert summary(text).metrics["latency/p50_ms"] in (None, pytest.approx(15, rel=0.01))


@pytest.mark.parametrize("rates", ["tok/s/gpu 1000 | tok/s 8000", "8000 tok/s | 1000 tok/s/gpu"])
def test_of_two_rates_the_whole_jobs_counts(rates):
    text = "".join(f"step {step} | loss {3 / step:.4f} | {rates}\n" for step in range(1, 31))
    has(summary(text), {"throughput/p50_tokens_per_sec": 8000})
