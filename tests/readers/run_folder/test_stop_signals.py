"""A signal that the job handled is not what ended it."""

import pytest

from runlog.model.settings import ReadOptions
from runlog.readers.run_folder import outcome
from runlog.readers.run_folder.launch import Launch
from tests.launches import launch, steps


def error(message):
    return ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', message]


@pytest.mark.parametrize(
    ("last_words", "end", "sent_s", "left"),
    [
        (error("ValueError: bad batch"), 1, 3, []),
        ([], -11, 3, []),
        (error("RuntimeError: told to stop"), 1, 11.9, ["SIGHUP", "SIGTERM"]),  # its last line comes at 12 s
        (error("RuntimeError: NCCL communicator was aborted on rank 0"), 1, 3, ["SIGHUP", "SIGTERM"]),
        ([], -9, 3, ["SIGHUP", "SIGTERM"]),
        ([], -15, 3, ["SIGTERM"]),
    ],
)
def test_signals_that_may_have_ended_the_job(last_words, end, sent_s, left):
    events = [{"type": "signal", "time": sent_s, "name": name} for name in ("SIGHUP", "SIGTERM")]
    own = Launch(launch(steps(1, 20) + last_words, end=end, events=events), "0", ReadOptions())
    own.poll()
    assert [name for _, name in outcome.unhandled_signals(own, outcome.own_words(own)[0])] == left
