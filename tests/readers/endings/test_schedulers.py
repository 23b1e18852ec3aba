import pytest

from tests.printed import OOM, loop, traceback
from tests.support import answer, summary, write

STEPS = loop(1, 20)
PEER = traceback("RuntimeError: Connection reset by peer", "[rank0]: ")
CANCELLED = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-02T03:04:05{} ***\n"
THROWN = "terminate called after throwing an instance of 'c10::Error'\n  what():  {}\nAborted (core dumped)\n"
SUMMARY = "{'train_runtime': 18.1, 'train_samples_per_second': 9.5}\n"


def launcher(code):
    return f"E0102 api.py:869] failed (exitcode: {code}) local_rank: 1 (pid: 5) of binary: python\n"


@pytest.mark.parametrize(
    ("text", "cause", "retry"),
    [
        ("srun: error: n2: task 3: Bus error\n" + CANCELLED.format(""), "signal", None),
        (CANCELLED.format(" DUE TO TASK FAILURE") + "srun: error: n1: task 0: Terminated\n", "exception", None),
        (CANCELLED.format("") + "srun: error: n1: task 0: Killed\n", "cancelled", None),
        (CANCELLED.format(" DUE TO PREEMPTION") + SUMMARY, "preempted", True),
        (PEER + launcher(-11), "signal", None),
        (traceback(OOM, "[rank0]: ") + launcher(-9), "gpu-oom", False),
        (THROWN.format("CUDA error: misaligned address"), "gpu-fault", None),
        (traceback("api.exceptions.DeadlineExceeded: 504"), "exception", True),
        (traceback("ray.exceptions.ActorUnavailableError: The actor 1a is unavailable"), "exception", None),
        (traceback("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"), "exception", None),
        (traceback("OSError: [Errno 116] Stale file handle"), "exception", None),
        (traceback("requests.exceptions.HTTPError: 503 Server Error: for url"), "exception", True),
        (traceback("requests.exceptions.HTTPError: 404 Client Error: for url"), "exception", False),
        (traceback("HttpError: 429 Quota exceeded for reads"), "exception", False),
        (traceback("OSError: [Errno 28] No space left on device: '/dev/shm/a'"), "shm-full", False),
        (traceback("torch.distributed.DistNetworkError: failed to recv"), "collective", True),
        (traceback("RuntimeError: Rank 1 failed to pass monitoredBarrier in 9 ms"), "collective", True),
        ("Aborting training due to Inf loss.\n", "non-finite", False),
        (traceback("KeyError: 'a'") + "Training finished.\n", "exception", False),
        ("Early stopping\n" + traceback("KeyError: 'a'"), "exception", False),
    ],
)
def test_the_cause_and_whether_to_try_again(text, cause, retry):
    ending = summary(STEPS + text).ending.to_dict()
    assert (ending["cause"], ending["retry"]) == (cause, retry)


def test_a_scripts_echo_does_not_hide_a_crash_in_standard_error():
    write(loop(1, 95, 100) + "Training finished.\n", "logs/job-7.out")
    write(traceback("KeyError: 'a'") + "cleaning up\n", "logs/job-7.err")
    assert [run["status"] for run in answer("summarize", "logs")["runs"]] == ["failed"]


def test_a_cpp_exception_is_quoted_by_its_message():
    assert summary(STEPS + THROWN.format("bad index")).ending.quotation == "c10::Error: bad index"


def test_torchruns_report_gives_the_rank_and_the_host():
    ending = summary(STEPS + launcher(-9) + "  host      : n4\n  rank      : 25 (local_rank: 1)\n").ending
    assert (ending.rank, ending.host) == (25, "n4")


def test_slurms_line_gives_the_host_and_the_time():
    ending = summary(STEPS + CANCELLED.format("Z")).ending
    assert (ending.host, ending.time) == ("n1", 1767225600 + 86400 + 3 * 3600 + 4 * 60 + 5)


def test_the_frame_is_the_failing_ranks_innermost_own():
    text = (
        "[rank1]: Traceback (most recent call last):\n"
        '[rank1]:   File "net.py", line 7, in forward\n'
        '[rank2]:   File "data.py", line 3, in load\n'
        '[rank1]:   File "/env/site-packages/torch/nn.py", line 5, in call\n'
        "[rank1]: KeyError: 'a'\n"
    )
    assert summary(STEPS + text).ending.frame == "net.py:7"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (STEPS + "Early stopping at epoch 3\n", "finished"),
        (loop(1, 95, 100) + "Training complete!\n", "finished"),
        (loop(1, 100, 100) + "Exception in thread Thread-1:\n" + traceback(OOM), "finished"),
        (STEPS + "Training complete!\n", None),
        (STEPS + "EarlyStopping counter: 2 out of 5\n", None),
        (STEPS + "Early stopping: 2/5\n", None),
        (STEPS + "Early stopping\n" + loop(21, 21), None),
        (STEPS + "Early stopping\nStarting training\n", None),
        (loop(1, 95, 100) + "Epoch 3: training complete\n", None),
        (STEPS + "WARNING: DeadlineExceeded, retrying\n", None),
    ],
)
def test_words_that_end_a_run_and_words_that_do_not(text, status):
    assert summary(text).status == status


AT_SOME_POINT = "slurmstepd: error: Exceeded job memory limit at some point.\n"


def test_a_limit_that_was_touched_at_some_point_is_a_warning_and_no_death():
    report = summary("".join(f"step {n} loss {2 / n:.3f}\n" for n in range(1, 21)) + AT_SOME_POINT)
    assert report.ending is None and [each.rule for each in report.findings] == ["caught-error"]


@pytest.mark.parametrize(
    "above",
    [
        STEPS + "job.sh: line 4: 1234 Killed  python a.py\n",
        STEPS + traceback("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
        "".join(f"step {n}/50 loss {2 / n:.3f}\n" for n in range(1, 11)),
    ],
    ids=["a killed process", "a lost worker", "a training that stops short"],
)
def test_it_explains_another_sign_of_a_death(above):
    assert summary(above + AT_SOME_POINT).ending.cause == "host-oom"


@pytest.mark.parametrize("prefix", ["2026-03-01T10:00:00.123456789Z ", "[1,0]<stderr>:", "(Trainer pid=12) "])
@pytest.mark.parametrize(
    ("last", "status", "cause"),
    [
        ("Killed\n", "killed", "signal"),
        (traceback("AssertionError"), "failed", "exception"),
        ("Training interrupted by user.\n", "killed", "cancelled"),
        ("Training complete!\n", "finished", None),
    ],
    ids=["killed", "a bare assertion", "an interrupt", "a farewell"],
)
def test_an_ending_after_a_launchers_prefix(prefix, last, status, cause):
    text = "".join(f"step {n} loss {2 / n:.3f}\n" for n in range(1, 21)) + last
    report = summary("".join(prefix + line for line in text.splitlines(True)))
    assert (report.status, report.ending and report.ending.cause) == (status, cause)


@pytest.mark.parametrize("last", ["tensorboard-1  | Terminated\n", "Labels:\n0: Survived\n1: Killed\n"])
def test_another_services_end_and_a_numbered_list_are_no_death(last):
    assert summary(STEPS + last).ending is None
