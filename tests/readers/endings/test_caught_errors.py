"""Errors that a script caught, and logged without a traceback."""

import pytest

from tests.printed import loss_at
from tests.support import summary


def epochs(first, last):
    return "".join(f"INFO - Epoch {n}/20, Train Loss: {loss_at(n)}\n" for n in range(first, last + 1))


@pytest.mark.parametrize(
    ("last_epoch", "ending", "cause"),
    [
        (8, "ERROR - Error during training: shapes cannot be multiplied\nINFO - Training completed.", "exception"),
        (8, "ERROR:root:An error occurred during training: CUDA out of memory. Tried to allocate 2 GiB", "gpu-oom"),
        (8, "\N{CROSS MARK} Training failed: 'label'", "exception"),
        (8, "训练出错\N{FULLWIDTH COLON}CUDA out of memory", "gpu-oom"),
        (8, "训练被用户中断", "cancelled"),
        (8, "Early stopping due to NaN loss", "non-finite"),
        (8, "An error occurred: list index out of range", "exception"),
        (20, "Error saving model: [Errno 28] No space left on device", "disk-full"),
        (20, "An error occurred: no display to plot on", None),
        (8, "WARNING - Error during training: bad sample, skipping it", None),
        (8, "Error in training batch 31: bad sample", None),
        (8, "Error during training: bad sample\n" + epochs(9, 20), None),
    ],
)
def test_an_error_below_the_last_step(last_epoch, ending, cause):
    report = summary(f"{epochs(1, last_epoch)}{ending}\n")
    assert (report.ending and report.ending.cause) == cause


def test_a_traceback_below_the_message_says_more():
    trace = 'Traceback (most recent call last):\n  File "train.py", line 9, in fit\n    step()\nKeyError: 3\n'
    assert summary(f"{epochs(1, 8)}ERROR - Error during training: 3\n{trace}").ending.exception == "KeyError"
