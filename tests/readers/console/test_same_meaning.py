"""Changes to a log whose effect is known: a prefix or an echo changes no figure, and a ruined loss is always seen."""

import re

import pytest

from tests.printed import bar, lines, loss_at, trainer
from tests.support import alarms, has, summary

COUNT = 12


def keras(n):
    return (
        f"Epoch {n}/{COUNT}\n 7/50 [==>...] - ETA: 1:00:05 - loss: 9.5\n"
        f"50/50 [======] - 4000s 80s/step - loss: {loss_at(n)}"
    )


# Each has its last step.
LAYOUTS = {
    "one line": (lambda n: f"step {n} | loss {loss_at(n)} | lr 0.001", COUNT),
    "a block": (lambda n: f"Update {n}/{COUNT}\nTrain loss: {loss_at(n)}\nlr: 0.001", COUNT),
    "a count without a word": (lambda n: f"[train {n}] loss: {loss_at(n)}", COUNT),
    "batches under a heading": (
        lambda n: f"Epoch {n}\nbatch 50/100 loss 9.5\nbatch 100/100 loss {loss_at(n)}",
        100 * COUNT,
    ),
    "Keras": (keras, 50 * COUNT),
    "a table of pairs": (lambda n: f"| total_timesteps | {64 * n} |\n|    loss    | {loss_at(n)} |", 64 * COUNT),
    "llm.c's file": (lambda n: f"s:{n} trl:{loss_at(n)} lr:0.001", COUNT),
}
CHANGES = {
    "a logger's prefix": lambda line: f"2026-03-04 10:00:01,250 - train - INFO - {line}\n",
    "a rank": lambda line: f"[rank0]: {line}\n",
    "a CI job's time": lambda line: f"2026-03-04T10:00:01.1234567Z {line}\n",
    "Docker Compose": lambda line: f"trainer-1  | {line}\n",
    "two ranks": lambda line: f"[rank0]: {line}\n[rank1]: {line}\n",
    "two handlers": lambda line: f"{line}\n" * 2,
    "three handlers": lambda line: f"{line}\n" * 3,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_prefix_or_an_echo_changes_no_figure(layout, change):
    record, last_step = LAYOUTS[layout]
    text = "".join(map(CHANGES[change], lines(record, COUNT).splitlines()))
    has(summary(text), {"steps/last": last_step, "loss/last": loss_at(COUNT), "steps/resumes": 0})


def test_a_nan_in_the_blocks_of_one_rank_is_seen():
    def blocks(n):
        losses = loss_at(n), "nan" if n > 8 else loss_at(n)
        return f"[rank0]: Update {n}\n[rank1]: Update {n}\n[rank0]: loss: {losses[0]}\n[rank1]: loss: {losses[1]}"

    report = summary(lines(blocks, COUNT))
    has(report, {"steps/count": COUNT, "steps/ranks": 2})
    assert "non-finite" in alarms(report)


def test_a_note_counts_the_echoes():
    text = lines(lambda n: f"step {n} loss {loss_at(n)}\nstep {n} loss {loss_at(n)}", COUNT)
    assert summary(text).notes == ["Records are printed more than once, so 12 copies are left out, from line 2."]


def test_a_frozen_loss_is_no_echo():
    text = lines(lambda n: f"train loss: {loss_at(n) if n < 5 else 0.0}", 40)
    has(summary(text), {"steps/count": 40})


RUINED = {
    "before a key that begins with iter": lambda n, loss: f"Iter={n} train_loss={loss} iter_dt=0.2s",
    "with a mean after a slash": lambda n, loss: f"step {n} loss: {loss}/{loss} (last/avg)",
    "in a sentence": lambda n, loss: f"At Epoch {n}, the loss is {loss} and the rate is 0.5",
    "under a name": lambda n, loss: f"1 {n} / 320 whole_loss = {loss} time = 2026-03-04 10:00:{n:02}",
    "beside a numbered key": lambda n, loss: f"p{n // 7} Block: 8 Iter: {n}. Loss: {loss}",
    "in a bar's label": lambda n, loss: bar(n, COUNT, 2.0, f"loss {loss}: "),
}


@pytest.mark.parametrize("word", ["nan", "inf"])
@pytest.mark.parametrize("first_ruined", [1, 9])
@pytest.mark.parametrize("layout", RUINED)
def test_a_ruined_loss_is_seen(layout, first_ruined, word):
    text = lines(lambda n: RUINED[layout](n, word if n >= first_ruined else f"{loss_at(n):.4f}"), COUNT)
    report = summary(text)
    has(report, {"loss/non_finite": len(re.findall(rf"(?m)^.*\b{word}\b", text))})
    assert "non-finite" in alarms(report)


@pytest.mark.parametrize(("loss", "found"), [("nan", {"non-finite"}), ("inf", {"non-finite"}), ("0.75", set())])
def test_a_closing_test_that_is_not_finite_is_seen(loss, found):
    text = lines(lambda n: f"Epoch {n} train_loss {loss_at(n)} val_loss {loss_at(n - 1)}")
    report = summary(f"{text}Test loss: {loss}, Test accuracy: 0.1\n")
    assert alarms(report) == found
    has(report, {"loss/val_last": loss_at(5)})


def test_losses_that_a_buffer_holds_back_from_a_bar_are_not_taken_for_nan():
    text = trainer(40) + "".join(bar(step, 100, 2.5) for step in range(41, 91))
    assert "lasting-null" not in alarms(summary(text))
