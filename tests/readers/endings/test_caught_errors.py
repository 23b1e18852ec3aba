"""Errors that a script caught, and logged without a traceback."""

import pytest

from tests.printed import loss_at
from tests.support import alarms, summary


def epochs(first, last):
    return "".join(f"INFO - Epoch {n}/20, Train Loss: {loss_at(n)}\n" for n in range(first, last + 1))


@pytest.mark.parametrize(
    ("last_epoch", "ending", "is_warned_of"),
    [
        (8, "ERROR - Error during training: shapes cannot be multiplied\nINFO - Training completed.", True),
        (8, "ERROR:root:An error occurred during training: CUDA out of memory. Tried to allocate 2 GiB", True),
        (8, "训练出错\N{FULLWIDTH COLON}CUDA out of memory", True),
        (8, "An error occurred: list index out of range", True),
        (20, "Error saving model: [Errno 28] No space left on device", True),
        (20, "An error occurred: no display to plot on", False),
        (8, "Early stopping triggered\nAn error occurred: no display to plot on", False),
        (8, "WARNING - Error during training: bad sample, skipping it", False),
        (8, "wandb: ERROR Unexpected error: Bad Gateway", False),
        (20, "Error in training: 0.6890", False),
        (20, "Error in training: 12 out of 500", False),
        (8, "Error during training: 401 Client Error", True),
        (8, "Error during training: 0D or 1D target tensor expected", True),
        (8, "Error in batch 7: index out of range\n" * 20 + "Training complete", True),
        (8, "Error in batch 7: CUDA out of memory. Tried to allocate 2 GiB\n" * 20, True),
        (8, "| WARNING: ran out of memory, skipping batch\n" * 20, True),
        (8, "Skipping batch 7 due to error: 'label'\n" * 20, True),
        (8, "Error in batch 7: index out of range\n" * 19, False),
        (8, "".join(f"Error in batch {n}: bad image\n" for n in range(30)), True),
        (8, "".join(f"Error in batch {40 * n}: bad image\n" for n in range(30)), False),
        (
            8,
            "".join("Error in batch 7: bad image\n" * 30 + epochs(n, n) for n in (9, 10))
            + "Error in batch 7: bad image\n" * 30,
            False,
        ),
        (8, "Error during training: bad sample\n" + epochs(9, 20), False),
    ],
)
def test_an_error_below_the_last_step_is_a_warning_and_no_death(last_epoch, ending, is_warned_of):
    report = summary(f"{epochs(1, last_epoch)}{ending}\n")
    assert (report.ending, alarms(report)) == (None, {"caught-error"} if is_warned_of else set())


def test_a_farewell_after_an_error_does_not_finish_a_run_that_stopped_short():
    assert summary(f"{epochs(1, 8)}Error during training: 'label'\nTraining completed.\n").status is None


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("\N{CROSS MARK} Training failed: 'label'", "exception"),
        ("训练被用户中断", "cancelled"),
        ("上次训练被用户中断, 从检查点恢复", None),
        ("Early stopping due to NaN loss", "non-finite"),
        ("Early stopping due to NaN: False", None),
        ("Training diverged, aborting.", "non-finite"),
        ("Training diverged, stopping LR finder", None),
    ],
)
def test_a_scripts_word_that_it_stops(ending, cause):
    report = summary(f"{epochs(1, 8)}{ending}\n")
    assert (report.ending and report.ending.cause) == cause


def test_a_traceback_below_the_message_says_more():
    trace = 'Traceback (most recent call last):\n  File "train.py", line 9, in fit\n    step()\nKeyError: 3\n'
    assert summary(f"{epochs(1, 8)}ERROR - Error during training: 3\n{trace}").ending.exception == "KeyError"


@pytest.mark.parametrize(("last_line", "cause"), [("KeyError: 'label'\n", "exception"), ("", None)])
def test_frames_without_a_heading_are_a_death_only_above_an_error(last_line, cause):
    frames = '  File "train.py", line 9, in <module>\n    main()\n  File "train.py", line 5, in main\n    fit()\n'
    ending = summary(epochs(1, 8) + frames + last_line).ending
    assert (ending and ending.cause) == cause


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("Monitored metric val_loss did not improve in the last 2 records. Signaling Trainer to stop.", "finished"),
        (
            "Monitored metric val_loss did not improve in the last 2 records. Signaling Trainer to stop.\n"
            "Trainer was signaled to stop but the required `min_epochs=20` has not been met. Training will continue...",
            None,
        ),
        ("Divergence threshold reached: val_loss = 57.3 > 10.0. Signaling Trainer to stop.", None),
        ("No improvement. Early stopping at 3/10", None),
        ("Training loss did not improve more than tol=0.0001 for 10 consecutive epochs. Stopping.", None),
    ],
)
def test_only_the_trainings_own_early_stop_finishes_it(ending, status):
    steps = "".join(f"step {n}/500 | loss {loss_at(n)}\n" for n in range(1, 51))
    assert summary(f"{steps}{ending}\n").status == status


def test_a_nan_that_is_told_every_few_batches_is_lasting():
    messages = "".join(f"WARNING: NaN loss detected at batch {10 * n}, skipping\n" for n in range(30))
    assert "non-finite" in alarms(summary(epochs(1, 8) + messages))
