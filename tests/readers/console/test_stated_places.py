"""Evaluations that state a step at which training logged nothing."""

import pytest

from tests.printed import bar
from tests.support import has, summary

FORMS = {
    "a score": "step {step} val_acc {score:.3f}",
    "one line": "[eval] step={step} loss={loss:.4f} acc={score:.3f}",
    "two lines": "step {step} val_loss {loss:.4f}\nstep {step} val_acc {score:.3f}",
    "a heading": "Evaluating at step {step}\nval_loss {loss:.4f} val_acc {score:.3f}",
}


def evaluation(form, step):
    """The best is at step 750."""
    return form.format(step=step, loss=2 + abs(step - 750) / 1000, score=0.9 - abs(step - 750) / 2000) + "\n"


def is_best_at_750(report, form):
    has(report, {"score/best": 0.9, "score/best_step": 750, "score/last": 0.775})
    has(report, {"loss/val_best_step": 750 if "loss" in form else None})


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("logs_every", "evaluates_every"), [(1, 250), (100, 250), (300, 250), (100, 50)])
def test_the_best_step_is_the_stated_one(form, logs_every, evaluates_every):
    text = ""
    for step in range(1, 1001):
        text += evaluation(form, step) if step % evaluates_every == 0 else ""
        text += f"step {step} loss {9 / step**0.3:.4f}\n" if step % logs_every == 0 else ""
    is_best_at_750(summary(text), form)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_beside_a_bar_that_is_seldom_drawn(form):
    text = ""
    for step in range(1, 1001):
        if step % 40 == 0:
            text += bar(step, 1000, 0.1, "Training: ", f", loss={9 / step**0.3:.4f}")
        text += "\n" + evaluation(form, step) if step % 250 == 0 else ""
    is_best_at_750(summary(text), form)


def test_a_step_within_an_epoch():
    text = ""
    for epoch in (1, 2, 3):
        for step in range(50, 501, 50):
            text += f"Epoch {epoch} step {step}/500 loss {9 / (500 * epoch + step):.4f}\n" if step % 100 == 0 else ""
            text += f"step {step} val_acc {0.9 if (epoch, step) == (2, 250) else 0.5}\n" if step % 250 == 0 else ""
    has(summary(text), {"score/best_step": 750})


def test_an_evaluations_own_batches_are_no_steps_of_training():
    text = ""
    for step in range(100, 501, 100):
        text += f"step {step} loss {90 / step:.4f}\n"
        text += "".join(f"[eval] step={n} loss={n / 10:.4f} acc=0.{n}\n" for n in range(1, 6))
    has(summary(text), {"loss/val_last": None, "score/last": None})


@pytest.mark.parametrize("evaluated_at", [[0], [0, 100, 200]], ids=["once", "each time"])
def test_batches_whose_count_lies_between_trainings_steps(evaluated_at):
    text = ""
    for step in (0, 100, 200, 300):
        text += f"step {step} loss {300 / (step + 100):.4f}\n"
        if step in evaluated_at:
            text += "".join(f"eval step {step + n} loss 0.{n}000 acc 0.{n + 4}\n" for n in range(1, 5))
            text += f"Validation loss {0.25 + step / 1000:.4f} acc 0.6500\n"
    has(summary(text), {"loss/val_best": 0.25, "score/best": 0.65})


def test_a_late_evaluations_score_stands_with_its_loss():
    text = ""
    for step in range(10, 1031, 10):
        text += f"step {step} loss {9 / step**0.3:.4f}\n"
        text += evaluation(FORMS["one line"], step - 30) if step % 250 == 30 < step else ""
    is_best_at_750(summary(text), FORMS["one line"])
