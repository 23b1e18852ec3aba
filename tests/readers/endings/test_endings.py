import re

import pytest

from runlog.readers.endings.signatures import signature_of, signatures
from tests.printed import OOM, TIME_LIMIT, loop, torchrun_failure, traceback, trainer, trainer_record
from tests.support import alarms, answer, cli, finding, healthy, summary, validation, write

STEPS = loop(1, 20)
WATCHDOG = "[rank0]:[E102 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL\n"
PEER = "RuntimeError: [pair.cc:553] Connection closed by peer [192.0.2.1]:6363."
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
CUT_TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    main()\n'
BANNER = "".join(f"setting {name}\n" for name in range(60))
# The text after the steps, with the cause, the status, the rank, and words of the line that names the cause.
DEATHS = {
    "one rank's error, then its echoes": (
        traceback(OOM, "[rank3]: ") + traceback(PEER, "[rank0]: ") + torchrun_failure(3, 1),
        ("gpu-oom", "failed", 3, "OutOfMemory"),
    ),
    "an echo that was printed first": (
        traceback(PEER, "[rank0]: ") + traceback("KeyError: 'text'", "[rank2]: "),
        ("exception", "failed", 2, "KeyError"),
    ),
    "a timeout with nothing before it": (WATCHDOG + torchrun_failure(0, -6), ("collective", "failed", 0, "Watchdog")),
    "a time limit, after the signal that it sent": (
        "W0102 api.py:700] Received 15 death signal, shutting down workers\n" + TIME_LIMIT,
        ("time-limit", "killed", None, "TIME LIMIT"),
    ),
    "a kill that the scheduler explains": (
        torchrun_failure(1, -9) + "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n",
        ("host-oom", "killed", None, "oom_kill"),
    ),
    "a kill that nothing explains": (torchrun_failure(1, -9), ("signal", "killed", 1, "exitcode")),
    "a crash": ("job.sh: line 9: 4242 Segmentation fault      python train.py\n", ("signal", "failed", None, "Segm")),
    "an exit code alone": (torchrun_failure(2, 3), ("exception", "failed", 2, "exitcode")),
    "Ctrl-C": (traceback("KeyboardInterrupt"), ("cancelled", "killed", None, "Keyboard")),
    "Ctrl-C, with its echo": ("^C" + traceback("KeyboardInterrupt"), ("cancelled", "killed", None, "Keyboard")),
    "Ctrl-C, which the job handles": ("^CSaved to out/last.pt\n", ("cancelled", "killed", None, "^C")),
    "Ctrl-C, in the job's words": ("Training interrupted by user\n", ("cancelled", "killed", None, "by user")),
    "Ctrl-C, and a farewell after it": (
        "Training interrupted by user\nTraining complete.\n",
        ("cancelled", "killed", None, "by user"),
    ),
    "a traceback that is cut short": (CUT_TRACEBACK, ("exception", "failed", None, "Traceback")),
    "an error of an unknown name": (traceback("OutOfPatience: no"), ("exception", "failed", None, "Traceback")),
    "a kill within a traceback": (CUT_TRACEBACK + "Killed\n", ("signal", "killed", None, "Killed")),
    "a full disk behind another error": (
        traceback("OSError: [Errno 28] No space left on device") + CHAIN + traceback("RuntimeError: could not close"),
        ("disk-full", "failed", None, "No space"),
    ),
    "the last of a chain of ordinary errors": (
        traceback("KeyError: 'a'") + CHAIN + traceback("ValueError: no such split"),
        ("exception", "failed", None, "ValueError"),
    ),
    "an assert, and advice that names other faults": (
        traceback("RuntimeError: CUDA error: device-side assert triggered")
        + "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n",
        ("gpu-fault", "failed", None, "triggered"),
    ),
    "a loader's worker that was killed": (
        traceback("RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed. ")
        + traceback("RuntimeError: DataLoader worker (pid(s) 9) exited unexpectedly"),
        ("signal", "killed", None, "Killed"),
    ),
    "an abort that says why": (
        "terminate called after throwing an instance of 'std::bad_alloc'\nAborted (core dumped)\n",
        ("host-oom", "killed", None, "bad_alloc"),
    ),
    "an exception with no word for one": (traceback("_queue.Empty"), ("exception", "failed", None, "Empty")),
    "an optional import before the real failure": (
        traceback("ModuleNotFoundError: No module named 'fused'") + "falling back\n" + traceback(OOM),
        ("gpu-oom", "failed", None, "OutOfMemory"),
    ),
    "a limit after an error that did not end the job": (
        traceback("ValueError: bad image") + TIME_LIMIT,
        ("time-limit", "killed", None, "TIME LIMIT"),
    ),
    "a shell's exit status": ("command terminated with exit code 137\n", ("signal", "killed", None, "137")),
    "a stop on NaN": ("Loss is nan, stopping training\n", ("non-finite", "failed", None, "nan")),
}
HARMLESS = {
    "an error in a finaliser": "Exception ignored in: <function Loader.__del__>\n" + traceback("OSError: bad handle"),
    "an error that steps follow": traceback(OOM) + loop(21, 30),
    "an error in multiprocessing's finaliser": traceback("OSError: [Errno 16] busy").replace(
        "<module>", "_run_finalizers"
    ),
    "the compiler's warning": traceback("RuntimeError: unsupported", "W0102 03:04:05.0 99 torch/_dynamo/frame.py:11] "),
    "a monitor that the job script stopped": "job.sh: line 20: 4243 Terminated              nvidia-smi -l 5\n",
    "advice": "UserWarning: a large batch may cause CUDA out of memory\n",
    "a retry": "WARNING: ConnectionError: timed out, retrying in 5 s\n",
    "sample text": "sample: Killed by a falling piano, he left a RuntimeError of a will\n",
    "a thread's traceback that is cut short": "Exception in thread Thread-3:\n" + CUT_TRACEBACK,
    "a Ctrl-C that the job outlives": "^C\n" + loop(21, 30),
    "a Ctrl-C at the shell's prompt": "user@box:~$ ^C\n",
    "a Ctrl-C once training is over": loop(21, 1000) + "^C\n",
    "an early stop that is called an interruption": "Early stopping: training interrupted.\n",
    "a setting about interrupts": "interrupted by user: False\n",
    "an error in a queue's feeder thread": traceback("BrokenPipeError: [Errno 32] Broken pipe").replace(
        'train.py", line 80, in <module>', 'multiprocessing/queues.py", line 242, in _feed'
    ),
    "advice on Ctrl-C": "Press Ctrl+C to stop. If training is interrupted by the user, it resumes.\n",
    "a power in sample text": "sample: the bound is 2^C, or N^C\n",
    "printed source": "    except KeyboardInterrupt:\n        raise ValueError('x')\n",
}


@pytest.mark.parametrize("signature", signatures(), ids=lambda each: f"{each.role}-{each.cause}")
def test_each_sample_is_claimed_by_its_own_signature(signature):
    assert signature.samples and all(signature_of(line) is signature for line in signature.samples)


@pytest.mark.parametrize("steps", [STEPS, ""], ids=["after steps", "alone"])
@pytest.mark.parametrize("name", DEATHS)
def test_the_first_failure_is_the_cause(name, steps):
    text, (cause, status, rank, words) = DEATHS[name]
    report, lines = summary(steps + text), (steps + text).split("\n")
    ending = report.ending
    assert (ending.cause, report.status, ending.rank) == (cause, status, rank)
    assert words in lines[ending.line - 1]
    assert (ending.step, ending.total_steps) == ((20, 1000) if steps else (None, None))
    finding(report, "run-status", severity="error")


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_no_evidence_of_a_death(name):
    report = summary(STEPS + HARMLESS[name])
    assert (report.ending, report.restarts, alarms(report)) == (None, [], set())


def test_lines_are_counted_by_line_feeds_alone():
    ending = summary(trainer(25) + traceback(OOM)).ending
    assert (ending.line, ending.step, ending.total_steps, ending.exception) == (6, 25, 100, "OutOfMemoryError")


def test_earlier_deaths_are_the_causes_of_restarts():
    text = loop(1, 40, 100) + TIME_LIMIT + loop(31, 70, 100) + traceback(OOM) + loop(61, 100, 100)
    (run,) = answer("summarize", write(text, "train.log"))["runs"]
    assert (run["status"], run["ending"]) == ("finished", None)
    assert [(each["cause"], each["step"], each["cost_s"]) for each in run["restarts"]] == [
        ("time-limit", 40, 2.5),
        ("gpu-oom", 70, 2.5),
    ]


def test_the_last_of_several_attempts_that_never_began_is_the_ending():
    assert summary(f"{BANNER}Killed\n{BANNER}Killed\n").ending.line == 122


@pytest.mark.parametrize(
    "text",
    [
        traceback(OOM).replace("<module>", "_run_module_as_main") + STEPS,
        traceback(OOM) + STEPS + "srun: error: n1: task 0: Exited with exit code 1\n",
        trainer(60, with_records=False)
        + traceback(OOM)
        + "".join(f"{trainer_record(n, 100)}\n" for n in range(10, 61, 10)),
    ],
    ids=["python -m", "with an echo", "after a bar"],
)
def test_steps_that_a_buffer_held_until_after_the_traceback(text):
    assert summary(text).ending.cause == "gpu-oom"


@pytest.mark.parametrize(("between", "last", "status"), [("", 44, "killed"), (BANNER, 44, None), ("", 80, None)])
def test_a_few_steps_at_once_after_the_schedulers_signal_are_no_restart(between, last, status):
    assert summary(loop(1, 40) + TIME_LIMIT + between + loop(41, last)).status == status


def test_an_attempt_that_dies_while_it_resumes():
    report = summary(STEPS + TIME_LIMIT + "Resuming from step 20\n" + traceback("KeyError: 'optimizer'"))
    assert (report.ending.exception, [each.cause for each in report.restarts]) == ("KeyError", ["time-limit"])


def test_a_death_after_the_last_step_is_still_a_death():
    assert summary(loop(1, 20, 20) + traceback("OSError: [Errno 122] Disk quota exceeded")).status == "failed"


def test_a_tracker_that_failed_before_its_first_value():
    assert summary({"run_id": "a", "status": "failed", "metrics": {"loss": []}}).status == "failed"


def test_the_first_screen_leads_with_the_death():
    log = write(STEPS + traceback(OOM, "[rank3]: "), "slurm-12.out")
    top = " ".join(" ".join(cli("summarize", log).stdout.splitlines()[:10]).split())
    for words in ("Failed, out of GPU memory", "Rank 3", "step 20 of 1,000", "slurm-12.out:24", "will fail again"):
        assert words in top
    cli("validate", log, "--contract", "health", code=1)


def test_a_log_that_just_stops_has_no_status_and_says_where():
    log = write(loop(1, 40), "train.log")
    assert summary(log).status is None
    assert "40 of 1,000" in cli("summarize", log).stdout.split("\n\n")[0]


@pytest.mark.parametrize("gate", [{"budget_ms": 1}, {"target_val_loss": 2}])
def test_a_gate_that_cannot_be_checked_fails(gate):
    rows = [{"step": row["step"], "loss": row["train_loss"]} for row in healthy(30)]
    assert validation(rows, "health").ok
    finding(validation(rows, "health", **gate), "not-checked", severity="error")


@pytest.mark.parametrize("signature", signatures(), ids=lambda each: f"{each.role}-{each.cause}")
def test_each_sample_passes_the_quick_filter_of_its_signature(signature):
    words = "|".join(each.words for each in signatures()) if signature.role == "advice" else signature.words
    assert all(re.search(words, re.sub(r"\d", "0", line)) for line in signature.samples)


@pytest.mark.parametrize(
    ("last", "status"), [("sample 9 has no answer in it: b", None), ("the model is gone", "failed")]
)
def test_an_error_that_the_job_has_outlived_before(last, status):
    caught = traceback("ValueError: sample 12 has no answer in it: a") + "sampling\n"
    report = summary(loop(1, 5) + caught + loop(6, 20) + traceback(f"ValueError: {last}") + "sampling\n")
    assert (report.status, list(report.restarts)) == (status, [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("Process finished with exit code 1", "exception"),
        ("Process finished with exit code 139 (interrupted by signal 11: SIGSEGV)", "signal"),
        ("Command terminated by signal 15", "cancelled"),
        ("[1]    4242 killed     python train.py", "signal"),
        ("ERROR Training failed: size mismatch", "exception"),
        ("train.sh: line 9: syntax error near unexpected token `fi'", "exception"),
        ("worker received signal SIGTERM!", "cancelled"),
        ("Process finished with exit code 0", None),
        ("[2]+  Killed                  nvidia-smi -l 5", None),
        ("trainer - ERROR - Training failed!", "exception"),
        ("Training failed: False", None),
        ("[WARNING] Training failed: no memory, retrying with a smaller batch", None),
        ("sh: 1: Syntax error: end of file unexpected", None),
        ("llm-training-tensorboard-1 exited with code 1", None),
        ("[2]+  Exit 1                  tail -f train.log", None),
        ("Received signal 15, ignoring", None),
    ],
)
def test_what_ran_the_job_tells_its_end(line, cause):
    ending = summary(f"{STEPS}{line}\n").ending
    assert (ending and ending.cause) == cause


@pytest.mark.parametrize(("between", "status"), [("", "finished"), ("Beginning training.\n", "killed")])
def test_an_interrupt_after_a_new_start_is_a_death(between, status):
    assert summary(f"{loop(1, 20, 20)}{between}Training interrupted by the user.\n").status == status


def test_an_interrupt_long_after_a_caught_error_is_the_cause():
    text = traceback("KeyError: 3") + "fitting another model\n" * 200 + "Received signal 15, exiting\n"
    assert summary(text).ending.cause == "cancelled"


BAR = "".join(f"\r{10 * n:3}%|#| {n}/10 [00:{2 * n:02}<00:00,  2.00s/it]" for n in range(11)) + "\n"
BUFFERED = "{'loss': 2.14, 'epoch': 2.0}\n{'train_runtime': 20.0, 'train_samples_per_second': 0.5, 'epoch': 2.0}\n"


@pytest.mark.parametrize(("function", "status"), [("<module>", "failed"), ("on_train_end", "finished")])
def test_a_closing_summary_below_an_uncaught_error_came_out_of_a_buffer(function, status):
    error = f'Traceback (most recent call last):\n  File "run.py", line 9, in {function}\n    save()\nKeyError: 3\n'
    assert summary(BAR + error + BUFFERED).status == status


def test_an_error_with_figures_is_whole_without_its_line_end():
    error = "RuntimeError: MPS backend out of memory (MPS allocated: 7.12 GB, max allowed: 18.13 GB). Tried again."
    text = BAR + f'Traceback (most recent call last):\n  File "run.py", line 9, in <module>\n    fit()\n{error}'
    assert summary(text).ending.cause == "gpu-oom"
