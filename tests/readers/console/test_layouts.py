"""Home-made layouts of printed lines, each short enough to check by hand."""

import pytest

import runlog
from tests.printed import OOM, traceback
from tests.support import has, load, summary, write


def lines(template, first=1, last=8, top=3.0):
    """Fill a template for each count. The loss falls by 0.25 each time, and `val` lies 0.5 above it."""
    losses = {n: top - 0.25 * n for n in range(first, last + 1)}
    return "".join(
        template.format(n=n, tens=10 * n, loss=f"{loss:.3f}", val=f"{loss + 0.5:.3f}") + "\n"
        for n, loss in losses.items()
    )


def log(text):
    return write(text, "train.log")


def ends(step=8, loss=1.0, val=None):
    return {"steps/last": step, "loss/last": loss, "loss/val_last": val}


LAYOUTS = {
    "a counter between key and value": ("using time 41.2, training loss at epoch {n}: {loss}", ends()),
    "a sum of parts": ("Epoch {n} [41.2s]: train==[{loss}=0.10 + 0.90 + 0.50]", ends()),
    "learn and test": ("{tens}:  learn: {loss}  test: {val}  best: {val} ({n})  total: {n}.5s", ends(80, val=1.5)),
    "a number before its word": ("{n} epoch, LR 0.0008, LOSS {loss}", ends()),
    "a loss and a score with a slash": ("ep0{n}/30 loss={loss}/0.82 val={val}/0.71", {"steps/last": 8, "loss/last": 1}),
    "a bare total": ("[epoch: 1/20, iter: {n}/64] total: {loss}", ends()),
    "an ordinal": ("the {n}-th epoch, loss {loss}", ends()),
    "both counters at once": ("epoch/step: 1/{tens} loss {loss}", ends(80)),
    "a step with commas": ("step {n},000 loss {loss}", ends(8000)),
    "a setting before the step": ("warmup step 1, step {n}, loss {loss}", ends()),
    "a global step beside a batch": ("batch {n} global_step {tens} loss {loss}", ends(80)),
    "a bare fraction": ("[{tens}/500] loss {loss}", ends(80)),
    "two splits in one pair": ("epoch {n} train/val loss: {loss}/{val}", ends(val=1.5)),
    "a label before the second loss": ("Epoch {n} Train Loss {loss} Val Acc 91.0 Loss {val}", ends(val=1.5)),
    "a tensor": ("step {n} loss tensor({loss}, device='cuda:0')", ends()),
    "a group in braces": ("step {n} loss {{total {loss}, box 0.125}}", ends()),
    "a nested dictionary": ("{{'step': {n}, 'train': {{'loss': {loss}}}, 'resume': None}}", ends()),
    "a block under its step": ("== step {tens} ==\nloss: {loss}\nlr: 0.001", ends(80)),
    "a block of cells": ("| total_timesteps | {tens} |\n| loss | {loss} |\n------", ends(80)),
    "an epoch's heading": ("Epoch {n}/8\ntrain loss: {loss}\nval loss: {val}", ends(val=1.5)),
    "validation before a test": ("Epoch {n} Train Loss: {loss} Vali Loss: {val} Test Loss: 9.000", ends(val=1.5)),
    "a test on the line, and validation below": (
        "epoch {n} loss {loss} test_loss 9.000\nvalid loss {val}",
        ends(val=1.5),
    ),
    "a part that is printed more often": (
        "mask_loss 0.125\n" * 3 + "iter {n} loss {loss} lr 0.001",
        ends(),
    ),
    "a total that is never filled in": ("step {n} total_loss 0.000 loss {loss}", ends()),
    "a bare loss below a heading": ("step {n} loss {loss}\nRunning validation\nloss: {val}", ends(val=1.5)),
    "an evaluation's running mean": (
        "Epoch {n} loss {loss}\nTest: [0/3] Loss 7.000 (7.000)\nTest: [1/3] Loss 6.000 (6.500)\n"
        "Test: [2/3] Loss 5.000 ({val})",
        ends(val=1.5),
    ),
    "an evaluation's batches without a mean": (
        "Epoch {n} loss {loss}\nTest: [0/3] Loss 7.000\nTest: [1/3] Loss 6.000\nTest: [2/3] Loss 5.000",
        ends(),
    ),
    "a heading that tells two like lines apart": (
        "Epoch {n}\nloss: {loss}\nloss: {loss}\nValidation\nloss: {val}",
        {"loss/last": 1, "loss/val_last": 1.5},
    ),
    "epochs with figures and no loss": ("Epoch {n} purity {loss}", ends(loss=None)),
    "epochs alone": ("Epoch {n}/8\nval acc {loss}", ends(loss=None)),
    "only evaluations": ("epoch {n} val_loss {val}", ends(loss=None, val=1.5)),
    "steps above their rewards": ("step {tens}\nmean reward: {loss}", ends(80, loss=None)),
    "the time of each epoch": (
        "Epoch {n} [1/2] loss {loss}\nEpoch {n} [2/2] loss {loss}\nEpoch {n} took 0.5s",
        {"steps/last": 16, "latency/p50_ms": 250},
    ),
    "rewards and no loss": ("episode {n} reward {tens}.5", ends(loss=None)),
    "a peak on a line of its own": (
        "step {n} loss {loss}\npeak memory: {tens} MiB",
        {"memory/peak_bytes": 80 * 2**20},
    ),
    "a time on a line of its own": ("step {n} loss {loss}\nstep time: 250 ms", {"latency/p50_ms": 250}),
}


@pytest.mark.parametrize(("template", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout(template, expected):
    has(summary(log(lines(template))), expected)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("epoch  train loss  valid loss  time", "{n}  {loss}  {val}  00:41"),
        ("| Step | Training Loss | Validation Loss | Note |", "| {n} | {loss} | {val} | - |"),
        ("Epoch  acc  acc  GPU_mem  loss  val_loss", "{n}  0.5  0.6  2.5G  {loss}  {val}"),
        ("Epoch   box   total   val_loss", "{n}/8   0.125   {loss}   {val}"),
    ],
)
def test_a_printed_table(header, row):
    chatter = "".join(f"preparing part {name} of the data\n" for name in "abcdefghijkl")
    has(summary(log(f"{chatter}{header}\n{lines(row)}")), ends(val=1.5))


def test_a_setting_in_a_dump_is_no_loss():
    has(summary(log("TEST:\n  SMOOTH_L1_LOSS_BETA: 0.1\n" + lines("iter {n} loss {loss}"))), ends())


def test_a_last_evaluation_in_other_words():
    text = lines("step {n} loss {loss}\nval loss {val}") + "Final result on the validation set | val loss: 1.250\n"
    has(summary(log(text)), ends(val=1.25))


def test_a_lone_epoch_above_earlier_ones_is_their_total():
    has(summary(log("epoch: 200\n" + lines("epoch {n} loss {loss}"))), ends())


def test_test_passes_that_look_like_training_are_left_out():
    epoch = "[1/4] loss {loss}\n[2/4] loss {loss}\n[3/4] loss {loss}\n[4/4] loss {loss}\n[1/2] loss 9.0\n[2/2] loss 9.0"
    has(summary(log(lines("Epoch {n}\n" + epoch))), ends(32))


def test_two_equally_likely_losses_are_left_open():
    run = load(log(lines("step {n} | loss {loss} | a 1\nstep {n}, b 2, loss {val}")))
    assert run.choices.answers["train_loss"] == ["loss of line 1", "loss of line 2"] and "train_loss" not in run.fields


def test_a_loss_with_a_decimal_comma_is_not_read():
    run = load(log(lines("step {n} lr 0.001 loss 1,25")))
    assert "train_loss" not in run.fields and any("has a comma" in each for each in run.notes)


PRETRAINING, TUNING = "pretrain epoch {n} loss {loss} lr 0.1", "Epoch [{n}/20] | Train Loss: {loss}"
TRAININGS = {
    "stages in other words": (lines(PRETRAINING) + lines(TUNING, last=5), [(None, 8), (None, 5)]),
    "a count that goes on in other words": (lines(PRETRAINING, last=4) + lines(TUNING, 5, 8), []),
    "folds that stop early": (
        f"Fold 1\n{lines(TUNING)}Early stopping\nFold 2\n{lines(TUNING, last=5)}",
        [("fold 1", 8), ("fold 2", 5)],
    ),
    "a fold on each line": (
        lines("fold 0 epoch {n} loss {loss}") + lines("fold 1 epoch {n} loss {loss}", last=5),
        [("fold 0", 8), ("fold 1", 5)],
    ),
    "a stage without a step": (
        f"Stage 1\n{lines(TUNING)}Stage 2\nStage 3\n{lines(TUNING, last=5)}",
        [("stage 1", 8), ("stage 3", 5)],
    ),
    "a launch that died before its first step": ("Seed 1\nKilled\nSeed 2\n" + lines(TUNING), []),
    "a training of one line": (lines(TUNING) + lines(TUNING, last=1), [(None, 8), (None, 1)]),
}


@pytest.mark.parametrize(("text", "expected"), TRAININGS.values(), ids=TRAININGS)
def test_the_trainings_of_a_file(text, expected):
    run = load(log(text))
    assert [(each.label, each.run.steps["step"][-1]) for each in run.trainings] == expected
    has(runlog.summarize(run), {"steps/resumes": 0})


def test_each_stage_keeps_its_own_evaluations():
    run = load(log(lines(PRETRAINING + "\nval loss {val}") + lines(TUNING + "\nval loss {val}", last=5)))
    assert [each.run.validation_loss.last for each in run.trainings] == [1.5, 2.25]


def test_a_death_stays_with_its_training():
    run = load(log(lines(TUNING) + traceback(OOM) + lines(TUNING, last=5)))
    assert [each.run.ending and each.run.ending.cause for each in run.trainings] == ["gpu-oom", None]
