"""Ways to word a record or an evaluation, which must all give the same figures."""

import pytest

from tests.printed import lines
from tests.support import has, summary


@pytest.mark.parametrize(
    "evaluation",
    [
        "Test set: [ {n}] Average loss: {loss}",
        "Validation {n} | Loss: {loss}",
        "Eval #{n} avg loss {loss}",
        "val({n}): loss {loss}",
        "Validation-{n} loss {loss}",
        "Validation (12 batches) loss: {loss}",
        "Validation took 12.3s, loss {loss}",
        "Evaluation on 1000 samples: loss {loss}",
        "Test (n=500) loss {loss}",
        "valset loss: {loss}",
        "test loss, test acc: [{loss}, 0.87]",
        "Validation loss and acc: {loss} 0.87",
        "Evaluation {n}, epoch {n}, loss: {loss}",
        "Validation on 500 sentences at epoch {n}: loss {loss}",
        "Test on 500 samples, epoch {n}, loss {loss}",
        "Eval time: 1.2s, loss: {loss}, val_acc: 0.87",
    ],
)
def test_an_evaluation(evaluation):
    text = lines(lambda n: f"Epoch {n} loss {2 / n:.4f}\n" + evaluation.format(n=n, loss=f"{3 / n:.4f}"), 10)
    has(summary(text), {"steps/last": 10, "loss/last": 0.2, "loss/val_last": 0.3})


@pytest.mark.parametrize(
    "record",
    [
        "INFO:Epoch:{n}, loss: {loss}",
        "INFO:epoch: {n}\nINFO:train_loss: {loss}",
        "#it:\t{n}\tloss:\t{loss}",
        "## Epoch {n}, loss {loss}",
        "epoch, loss, acc: {n}, {loss}, 0.9",
        "step,loss,lr = {n} {loss} 0.001",
        "training curr batch, loss, lr: {n}, {loss}, 0.001",
        "Epoch {n} (loss, acc) = ({loss}, 0.9)",
        "Epoch {n}: loss: Array({loss}, dtype=float32)",
        "{{'step': {n}, 'loss': Array({loss}, dtype=float32)}}",
        "Epoch {n}: loss: <tf.Tensor: shape=(), dtype=float32, numpy={loss}>",
        "Epoch {n}: loss: metatensor({loss}, device='cuda:0')",
        "Epoch => {n} Loss => {loss}",
        "Epoch -- {n} -- Loss -- {loss}",
        "loss[{n}] = {loss}",
        "loss@{n}: {loss}",
        "Steps 0 to {n}: loss {loss}",
        "Step 0-{n} loss {loss}",
        "Epoch 1-{n} loss {loss}",
        "Epoch 1:{n} loss {loss}",
        "fold, epoch, loss: 1, {n}, {loss}",
        "Epoch {n} loss, recon, kld: {loss}, 0.1, 0.01",
        "epoch [{n}] loss [{loss}] min loss [0.1]",
        "Iteration 0 to {n}: loss {loss}",
        "Epoch {n} results for config: {{'loss': {loss}}}",
        "Test time 2s, train time 9s, epoch {n}, loss {loss}",
    ],
)
def test_a_record(record):
    has(summary(lines(lambda n: record.format(n=n, loss=f"{2 / n:.4f}"), 10)), {"steps/last": 10, "loss/last": 0.2})


def test_two_losses_that_are_listed_before_their_values():
    text = lines(lambda n: f"Epoch {n} train loss, val loss: {2 / n:.4f} {'nan' if n > 9 else 3 / n}", 10)
    report = summary(text)
    assert report.metrics["loss/last"] == 0.2 and "divergence" in {each.rule for each in report.findings}


@pytest.mark.parametrize(
    "record",
    [
        "step {n}, generator, loss: [{loss}, 0.51]",
        "Epoch {n} finished, loss: {loss}, 27",
        "CV 3, Epoch {n}, Loss: {loss}",
        "[Test 3] step {n} loss {loss} lr 0.001",
        "Eval in 90 steps | step {n} | loss {loss}",
        "Validation took 12.3s | epoch {n} | loss {loss} | val_loss 0.89",
        "step {n} l1 {loss} w_perceptual 0.1000",
        "INFO:loss:39 steps, epoch {n} loss {loss}",
        "Epoch 1-{n} loss {loss} global_step {n}/10",
    ],
)
def test_words_that_only_look_like_a_list_or_an_evaluation(record):
    has(summary(lines(lambda n: record.format(n=n, loss=f"{2 / n:.4f}"), 10)), {"steps/last": 10, "loss/last": 0.2})


@pytest.mark.parametrize("scores", ["| precision, recall: 0.81, 0.92", "train acc, val acc: 0.81, 0.92"])
def test_a_nan_before_a_list_of_scores(scores):
    report = summary(lines(lambda n: f"Epoch {n} loss: {'nan' if n > 6 else round(2 / n, 4)} {scores}", 10))
    has(report, {"steps/last": 10, "loss/non_finite": 4})


def test_the_number_of_an_evaluation_is_not_its_step():
    def printed(n):
        return f"step {10 * n} loss {2 / n:.4f}" + ("" if n % 20 else f"\nEval #{n // 20} loss {3 / n:.4f}")

    has(summary(lines(printed, 200)), {"loss/val_best": 0.015, "loss/val_best_step": 2000})


def test_a_record_in_braces_is_no_quoted_code():
    has(summary(lines(lambda n: f"{{train:epoch1,step{n},train_loss: {2 / n:.4f}}}", 10)), {"loss/last": 0.2})


def test_a_unit_after_the_bracket_of_its_value():
    has(
        summary(lines(lambda n: f"epoch:[{n}/10], loss:[{2 / n:.4f}], time:[1.50] min", 10)), {"latency/p50_ms": 90_000}
    )


def test_an_ordinal_epoch_with_its_total_in_chinese():
    report = summary(lines(lambda n: f"INFO - \u7b2c {n}/50 \u8f6e\u8bad\u7ec3\ntrain_loss: {2 / n:.4f}", 10))
    assert (report.metrics["steps/last"], report.total_steps) == (10, 50)


def test_a_fraction_in_a_sentence_counts_no_steps():
    def printed(n):
        result = f"Eval num_timesteps={1000 * n}, episode_reward={n}.5"
        return f"{result}\nLearning might be stagnating: {n % 5 + 1}/5 checks with minimal improvement"

    has(summary(lines(printed, 12)), {"steps/last": 12_000})


def test_a_dictionary_of_settings_is_no_step():
    def launch(planned):
        settings = f"Training parameters: {{'learning_rate': 0.0003, 'total_timesteps': {planned}}}\n"
        return settings + lines(lambda n: f"Eval num_timesteps={1000 * n}, episode_reward={n}.5", 12)

    has(summary("".join(map(launch, (50_000, 80_000, 90_000)))), {"steps/last": 12_000})


def test_a_loss_beside_a_dictionary_of_settings():
    text = lines(lambda n: f"step {n} loss {2 / n:.4f} params: {{'lr': 0.1, 'step': 900}}", 10)
    has(summary(text), {"steps/last": 10, "loss/last": 0.2})


@pytest.mark.parametrize("epoch", ["\u042d\u043f\u043e\u0445\u0430", "\u00c9poque", "\u8f6e"])
@pytest.mark.parametrize("count", [10, 12_000], ids=["searched by Python", "searched by Polars"])
def test_a_heading_beyond_ascii_in_a_log_of_any_size(epoch, count):
    text = lines(lambda n: f"INFO - {epoch} {n}\ntrain_loss: {2 / n:.6f}", count)
    has(summary(text), {"steps/last": count})


def test_a_nan_in_the_unnamed_list_of_vits():
    def printed(n):
        losses = f"2.5, {'nan' if n > 8 else 2 + n / 100}, 7.5, {30 - n}.5, 1.5, 1.75"
        return f"2026-03-04 10:{n:02}:00,250\tbase\tINFO\t[{losses}, {200 * n}, 0.0002]"

    report = summary(lines(printed, 10))
    assert report.metrics["steps/last"] == 2000 and "non-finite" in {each.rule for each in report.findings}


def test_a_loop_that_says_it_exits_early_was_interrupted():
    text = lines(lambda n: f"epoch {n} loss {2 / n:.4f}", 5) + "Exiting from training early\nSaving model ...\n"
    assert summary(text).ending.cause == "cancelled"
