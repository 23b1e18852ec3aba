"""When `--restart` starts a job again, what the next attempt finds, and what the summary says of it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from runlog.live.job.retry import GiveUp, Policy, Restart, decide, is_one_of_several
from runlog.model.ending import Ending
from tests.launches import T0, launch, steps
from tests.support import COMMAND, finding, strict_json, summary, validation, write

JOB = Path("job")
PRELUDE = """
import os, signal, subprocess, sys, time
attempt = int(os.environ["RUNLOG_ATTEMPT"])
print(attempt, os.environ.get("RUNLOG_RESUME_FROM"), file=open("starts", "a"), flush=True)
def train(first, last):
    for step in range(first, last + 1):
        print("step", step, "loss", 4 - step / 50, flush=True)
"""


def command(program, *options):
    own = ["--out", "job", "--interval", "0.1", "--restart", "2", "--backoff", "0", *options]
    return [*COMMAND, "run", *own, "--", sys.executable, "-c", PRELUDE + program]


def run(words, **more):
    done = subprocess.run(words, capture_output=True, text=True, timeout=60, **more)
    return done.returncode, " ".join(done.stderr.split())


def starts():
    return Path("starts").read_text().splitlines()


@pytest.mark.parametrize(
    ("earlier", "cause", "step", "expected"),
    [
        *[([], cause, None, 10) for cause in ("hang", "collective", "gpu-fault", "signal")],
        *[([], cause, 0, 10) for cause in ("exception", "gpu-oom", "host-oom")],
        *[([], cause, None, "before it logged a step") for cause in ("exception", "gpu-oom", "host-oom")],
        ([], "cancelled", 50, "on purpose"),
        ([], "time-limit", 50, "time limit"),
        ([], "preempted", 50, "scheduler"),
        ([], "non-finite", 50, "NaN"),
        ([], "disk-full", 50, "disk"),
        ([], "shm-full", 50, "shared memory"),
        ([(50, 10)], "exception", 51, 10),
        ([(50, 10)], "exception", 50, "without getting further"),
        ([(50, 10), (20, 20)], "exception", 30, "without getting further"),
        ([(None, 10)], "exception", 1, 10),
        ([(50, 10)], "hang", 50, 20),
        ([(50, 10), (None, 20)], "signal", None, 40),
        ([(50, 10), (50, 20)], "hang", 60, 10),
        ([(50, 3000)], "hang", 50, 3600),
        ([(10, 10), (20, 10), (30, 10)], "hang", 40, "--restart 3 is used up"),
    ],
)
def test_the_policy(earlier, cause, step, expected):
    decision = decide(Policy(3, 10), [Restart(*each) for each in earlier], Ending(cause), step)
    if isinstance(expected, str):
        assert isinstance(decision, GiveUp) and expected in decision.reason
    else:
        assert decision == Restart(step, expected)


@pytest.mark.parametrize(
    ("last_words", "kill", "is_restarted"),
    [
        ([], None, True),
        (["slurmstepd: error: *** STEP 7.0 ON node1 CANCELLED AT 2025-01-01T00:00:00 ***"], None, False),
        ([], "dead-loss: the loss is 0", False),
        ([], "gpu-lost: GPU 0 is lost", True),
    ],
)
def test_who_sent_the_sigterm_decides(last_words, kill, is_restarted):
    events = [{"type": "kill", "time": 10.9, "reason": kill}] if kill else []
    launch(steps(1, 20) + last_words, end=-15, events=events)
    assert isinstance(decide(Policy(1), [], summary(JOB).ending, 20), Restart) is is_restarted


@pytest.mark.parametrize(
    ("rank", "environment", "expected"),
    [
        (None, {}, False),
        (0, {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, False),  # a batch script, whose command may be srun
        (0, {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, False),
        (0, {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, True),
        (0, {"RANK": "0", "WORLD_SIZE": "1"}, False),
        (0, {"RANK": "0"}, True),
        (1, {"SLURM_PROCID": "1"}, True),
    ],
)
def test_which_launches_are_one_of_several(rank, environment, expected):
    assert is_one_of_several(rank, environment) is expected


def test_several_nodes_are_refused_before_the_job_starts():
    code, said = run(command(""), env=os.environ | {"RANK": "0", "WORLD_SIZE": "2"})
    assert code == 2 and "requeue" in said and not os.listdir()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets runlog adopt orphans")
def test_the_next_attempt_finds_its_checkpoint_and_its_files_and_no_old_worker():
    write("1234", "input")
    program = """
assert os.read(0, 1) == os.read(7, 1) == str(attempt).encode()
if attempt == 1:
    train(1, 20)
    os.makedirs("job/step_20")
    header = b'{"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
    with open("job/step_20/model.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header + b"0")
    train(21, 25)
    worker = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 60"], start_new_session=True)
    print(worker.pid, file=open("worker", "w"), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
assert not os.path.exists(f"/proc/{int(open('worker').read())}")
train(21, 40)
sys.exit(attempt)"""
    leave = "sleep 60 </dev/null >/dev/null 2>&1 & echo $! >> bystanders"
    words = command(program, "--grace", "0.2", "--on-alert", f"cat >> alerts; {leave}")
    shell = ["sh", "-c", f'{leave}; exec "$@" <input 7<input', "sh"]
    code, said = run([*shell, *words], env=os.environ | {"RUNLOG_RESUME_FROM": "stale"})
    bystanders = [psutil.Process(int(pid)) for pid in Path("bystanders").read_text().split()]
    states = {each.status() for each in bystanders}
    for each in bystanders:
        each.kill()
    assert psutil.STATUS_ZOMBIE not in states
    checkpoint = os.path.abspath("job/step_20")
    assert (code, starts()) == (3, ["1 None", f"2 {checkpoint}", f"3 {checkpoint}"])
    alerts = map(strict_json, Path("alerts").read_text().splitlines())
    restarts = [(each["attempt"], each["cause"], each["step"]) for each in alerts if each["rule"] == "restart"]
    assert restarts == [(1, "signal", 25), (2, "exception", 40)]
    assert said.count("It died 2 times before") == 1 and "since it failed without getting further" in said
    assert any("without getting further" in each for each in summary(JOB).notes)


def test_a_job_that_answers_a_signal_to_runlog_with_a_crash_stays_stopped():
    program = """
signal.signal(signal.SIGUSR1, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
train(1, 20)
os.kill(os.getppid(), signal.SIGUSR1)
time.sleep(30)"""
    code, said = run(command(program))
    assert (code, len(starts())) == (137, 1) and "since runlog was sent SIGUSR1" in said


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 5), (signal.SIGINT, -signal.SIGINT)])
def test_a_signal_during_the_backoff_calls_the_restart_off(number, code):
    words = command("train(1, 20)\nsys.exit(5)", "--backoff", "40")
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert "Restart 1 of 2 follows in 40 s" in process.stderr.readline()
        process.send_signal(number)
        said = " ".join(process.stderr.read().split())
    assert (process.returncode, len(starts())) == (code, 1) and f"since runlog was sent {number.name}" in said


def test_each_death_has_its_own_cost():
    # A step takes 0.5 s. The attempts' last steps come at 10.5 s and 45.5 s, and the third's first at 31 s.
    launch(steps(1, 20), end=-9)
    launch(number=2, at=15, end=-11)
    launch(steps(11, 40), number=3, at=30, end=-9)
    launch(steps(36, 40), number=4, at=50, end=-9)
    launch(steps(41, 60), number=5, at=60)
    report = summary(JOB)
    assert [each.step for each in report.restarts] == [20, None, 40, 40]
    # 20 s down and 10 steps again, of which the second attempt took 1 s; 5 s and 5 steps; 7.5 s and none.
    assert report.restart_costs_s == pytest.approx([24, 1, 7.5, 7.5])
    said = " ".join(report.diagnosis)
    assert (
        "died 4 times" in said and "to 4 restarts" in said and "Death 3: signal after step 40, which cost 7.5" in said
    )


def test_a_death_before_any_step_costs_the_time_that_the_attempt_lived():
    launch(["waiting for the rendezvous"] * 18, end=-9)
    launch(steps(1, 20), number=2, at=15)
    assert summary(JOB).restart_costs_s == [10]


def test_a_resumed_bar_is_not_timed_by_its_rate():
    def bar(counts, rate):
        lines = []
        for row, count in enumerate(counts):
            lines.append(f" 10%|#    | {count}/400 [00:{row:02}<00:30, {rate:.2f}it/s]")
            lines.append(f"{{'loss': {4 - count / 100}, 'epoch': {count / 400}}}")
        return lines

    # Ten steps take a second. After the resume, tqdm counts the 50 that were skipped into its rate.
    launch(bar(range(10, 81, 10), 10), end=-9)
    launch(bar(range(60, 401, 10), 280), number=2, at=20)
    assert summary(JOB).metrics["latency/p50_ms"] == pytest.approx(100, rel=0.1)  # its clock ticks in seconds


def test_the_time_down_is_known_where_a_later_attempt_logs_no_step_time():
    rows = [{"step": step, "loss": 4 - step / 100, "timestamp": T0 + step, "wall_ms": 1000} for step in range(1, 31)]
    rows += [{"step": step, "loss": 4 - step / 100, "timestamp": T0 + 50 + step} for step in range(21, 41)]
    assert summary(rows).metrics["time/restart_s"] == pytest.approx(40)  # from 30 s until step 21 began, at 70 s


@pytest.mark.parametrize(("stalled", "severity"), [(1, "note"), (2, "warning")])
def test_a_stall_that_a_restart_cured_is_a_note(stalled, severity):
    stall = {stalled: [{"type": "stall", "time": 10.9, "silence_s": 60}]}
    kill = {"type": "kill", "time": 10.9, "reason": "stall: no new step"}
    launch(steps(1, 20), end=-15, events=[kill], samples=stall.get(1, ()))
    launch(steps(21, 60), number=2, at=20, samples=stall.get(2, ()))
    assert finding(summary(JOB), "stall").severity == severity
    assert finding(validation(JOB, contract="health"), "stall").severity == severity


def test_a_neighbours_steps_are_no_reason_to_restart():
    write([{"step": step, "loss": 4 - step / 50} for step in range(30)], "other.jsonl")
    os.mkdir("out")
    code, said = run(command("os.rename('other.jsonl', 'out/other.jsonl')\nraise KeyError('label')", "--follow", "out"))
    assert code == 1 and len(starts()) == 1 and "which may be another job's. Name its own log" in said
