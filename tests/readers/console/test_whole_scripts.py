"""Scripts that print several kinds of line in each epoch, of which only one holds each result."""

import pytest

from tests.support import has, summary

LOSS, VAL, SCORE = 0.5, 0.75, 0.86  # those of the sixth and last epoch
ALL = {"loss/last": LOSS, "loss/val_last": VAL, "score/last": SCORE}
SCORED = {"loss/last": LOSS, "score/last": SCORE}
HEAD = "Epoch {n}/6\nTrain loss: {loss}\n"

# Each has an epoch's lines, what is printed at the end, and the figures.
SCRIPTS = {
    "a closing test in the validation's words": (
        "Epoch {n}/6\nTraining:\n  Loss: {loss}\nValidation:\n  Loss: {val}\n",
        "Test Results:\n  Loss: 0.9123\n",
        {"loss/last": LOSS, "loss/val_last": VAL},
    ),
    "a test after each validation": (
        "Epoch {n}: loss={loss}\nEvaluating on validation set...\nloss={val} accuracy={score}\n"
        "Evaluating on test set...\nloss=1{val} accuracy={other}\n",
        "",
        ALL,
    ),
    "an F1 on a line of its own": (HEAD + "Validation:\nPrecision: {other}\nF1: {score}\n", "", SCORED),
    "an overall line below the classes": (
        HEAD + "Dev loss: {val}\n  PER: P=0.9 R=0.9 F1={other}\n  Overall: P=0.8 R=0.8 F1={score}\n",
        "",
        ALL,
    ),
    "an average below the tasks": (
        HEAD + "Evaluation:\n  Task 1 accuracy: {other}\n  Task 2 accuracy: 0.5{n}\n  Average accuracy: {score}\n",
        "",
        SCORED,
    ),
    "a class's number is not its score": (
        HEAD,
        "Test Accuracy of     0: 99% (99/100)\nTest Accuracy of     1: 69% (69/100)\nTest Accuracy (Overall): 84%\n",
        {"score/last": 84},
    ),
    "a check on the training data first": (
        HEAD + "Checking accuracy on training data\nGot 9 / 10 with accuracy {other}\n"
        "Checking accuracy on test data\nGot 8 / 10 with accuracy {score}\n",
        "",
        SCORED,
    ),
    "a column for each split": (
        "Epoch {n}/6\nMetric      Train     Val\n-------\nLoss        {loss}    {val}\nAccuracy    {other}   {score}\n",
        "",
        ALL,
    ),
    "a row for each split": (
        "Epoch {n}/6\n| Split | Loss | Acc |\n| Train | {loss} | {other} |\n| Val   | {val} | {score} |\n",
        "",
        ALL,
    ),
    "a split's label after training's loss": ("epoch {n}/6, train: loss={loss}, val: acc={score}\n", "", SCORED),
    "initials for precision, recall and F": (HEAD + "Dev: acc: {other}, p: 0.8, r: 0.8, f: {score}\n", "", SCORED),
    "a baseline's score": (HEAD + "Val loss: {val}\nBicubic PSNR: 26.10 dB\nModel PSNR: {score} dB\n", "", ALL),
    "a bare score beside training's": (
        "At round {n} accuracy: {score}\nAt round {n} training accuracy: {other}\nAt round {n} training loss: {loss}\n",
        "",
        SCORED,
    ),
    "the server, and not its clients": (
        "".join(f"[Client {client}] Train Loss: 1{{loss}} | Val Acc: {{other}}\n" for client in range(1, 21))
        + "[Server] Round {n} | Avg Train Loss: {loss} | Test Loss: {val} | Test Acc: {score}\n",
        "",
        ALL | {"steps/last": 6},
    ),
    "rounds of a few epochs each": (
        "=== Round {n}/6 ===\nEpoch 1/2, Loss: {val}\nEpoch 2/2, Loss: {loss}\n",
        "",
        {"steps/last": 6, "loss/last": LOSS, "steps/resumes": 0},
    ),
    "repeats that each begin anew are no rounds": (
        "=== Iteration {n}/6 ===\nEpoch 1/2, Loss: 9.0{n}\nEpoch 2/2, Loss: {loss}\n",
        "",
        {"steps/last": 2, "loss/last": LOSS},
    ),
    "rounds of clients": (
        "Round {n}/6\nClient 1: loss={val}\nClient 2: loss={loss}\n",
        "",
        {"steps/last": 6},
    ),
    "parts of a validation loss, each on its line": (
        HEAD + "eval/mel_loss = 1{val}\neval/pitch_loss = 1{loss}\n",
        "",
        {"loss/last": LOSS, "loss/val_last": None},
    ),
    "a loss beside its mean": ("Iter {n} | Average Loss {val} | Current Loss {loss}\n", "", {"loss/last": LOSS}),
    "iterations that have steps": (
        "iteration:{n} step:50/100, loss: {val}\niteration:{n} step:100/100, loss: {loss}\n",
        "",
        {"steps/last": 600, "loss/last": LOSS},
    ),
    "iterations that have micro-batches": (
        "iter {n} step 1/2 loss {val}\niter {n} step 2/2 loss {loss}\n",
        "",
        {"steps/last": 6},
    ),
    "a bare score after a validation loss": (
        "Epoch {n}/6, Loss: {loss}, Val Loss: {val}, Acc: {other}, Val Acc: {score}\n",
        "",
        ALL,
    ),
    "a test now and then above the validation": (
        HEAD + "Testing on sample prompts...\nVal loss: {val}\n",
        "",
        {"loss/val_last": VAL},
    ),
    "two validations an epoch": (
        "Epoch {n} loss: 1{loss} lr: 0.01\nRunning validation\nval_loss: 1{val}\n"
        "Epoch {n} loss: {loss} lr: 0.01\nRunning validation\nval_loss: {val}\n",
        "",
        {"loss/last": LOSS, "loss/val_best": VAL},
    ),
    "a closing average of other runs": (HEAD + "Val F1: {score}\n", "Average: Val F1: 0.7000\n", SCORED),
    "a task's number before its score": (HEAD + "Test acc on task {n} is {score}\n", "", SCORED),
    "an index between a score and its value": (HEAD + "Val acc task {n} is {score}\n", "", SCORED),
    "values in braces": ("epoch: {{{n}/6}}, loss : {{{loss}}}\n", "", {"steps/last": 6, "loss/last": LOSS}),
    "arrays of one value in a dictionary": (HEAD + "[TEST]\n{{'ndcg': array([{score}])}}\n", "", SCORED),
    "a named loss beside its mean": (
        "{{'epoch': {n}, 'rec_avg_loss': {val}, 'rec_cur_loss': {loss}}}\n",
        "",
        {"loss/last": LOSS},
    ),
    "a test's bar with running means": (
        "Epoch: {n}\n [== 40/40 ==>]  Step: 59ms | Tot: 2s | Loss: {loss} | Acc: {other}% (9/10)\n"
        " [== 10/10 ==>]  Step: 9ms | Tot: 1s | Loss: {val} | Acc: {score}% (8/10)\n",
        "",
        ALL | {"steps/last": 240},
    ),
    "the time of several steps is not one's": (
        "iter {n}00: loss {loss} | 100 steps took 24.0s\n",
        "",
        {"latency/p50_ms": None},
    ),
    "an iteration's time in words": (
        "Iteration #{n}\nAverage Loss: {loss}\nIteration took: 40.0 secs\n",
        "",
        {"latency/p50_ms": 40_000},
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script(name):
    epoch, closing, expected = SCRIPTS[name]
    text = ""
    for n in range(1, 7):
        figures = {"loss": 3 / n, "val": 3 / n + 0.25, "score": 0.8 + n / 100, "other": 0.9 + n / 100}
        text += epoch.format(n=n, **{key: f"{value:.4f}" for key, value in figures.items()})
    has(summary(text + closing), expected)
