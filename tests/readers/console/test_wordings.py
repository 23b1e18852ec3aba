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
        "Test time 2s, train time 9s, epoch {n}, loss {loss}",
    ],
)
def test_a_record(record):
    has(summary(lines(lambda n: record.format(n=n, loss=f"{2 / n:.4f}"), 10)), {"steps/last": 10, "loss/last": 0.2})


def test_two_losses_that_are_listed_before_their_values():
    text = lines(lambda n: f"Epoch {n} train loss, val loss: {2 / n:.4f} {'nan' if n > 9 else 3 / n}", 10)
    report = summary(text)
    assert report.metrics["loss/last"] == 0.2 and "divergence" in {each.rule for each in report.findings}
