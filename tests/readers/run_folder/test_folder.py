import os
import time
from pathlib import Path

import pytest

import runlog
from runlog.readers.run_folder import folder
from runlog.recording.run_folder import pid_space
from tests.formats import safetensors
from tests.launches import T0, launch, sampled, steps
from tests.support import GIB, ROOT, alarms, append, finding, has, healthy, jsonl, load, summary, write

JOB = Path("job")


def test_lines_get_the_time_at_which_they_came():
    launch(["loading", *steps(0, 9)], step_s=0.25)
    report = summary(JOB)
    has(report, {"steps/count": 10, "latency/p50_ms": 250, "latency/max_ms": 250, "steps/ranks": 1})
    assert (report.name, report.format, report.status) == ("job", "run", "finished")
    assert report.tags.items() >= {"command": "python 'my train.py'", "host": "host0"}.items()


def test_printed_json_is_read_and_its_own_clock_counts():
    launch(jsonl([{"step": step, "loss": 2, "timestamp": T0 + 3 * step} for step in range(9)]).splitlines())
    has(summary(JOB), {"steps/count": 9, "latency/p50_ms": 3000})


def test_lines_that_came_at_once_give_no_step_time():
    own = launch(steps(0, 99))
    write(f"time,bytes,lines\n{T0}.1,0,50\n{T0}.2,0,100\n", f"{own}/times.csv")
    has(summary(JOB), {"steps/count": 100, "latency/p50_ms": None})


def test_host_and_gpu_figures():
    gpus = [{"util_pct": 80, "uuid": "a"}, {"util_pct": 100, "uuid": "b"}]
    first = sampled(1, gpus, cpu_s=1, memory_bytes=GIB, disk_free_bytes=9 * GIB)
    launch(steps(0, 9), samples=first + sampled(4, gpus, cpu_s=10, memory_bytes=3 * GIB) + sampled(5, cpu_s=10))
    report = summary(JOB)
    has(report, {"host/cpu_mean_pct": 200, "memory/peak_host_bytes": 3 * GIB, "host/disk_free_min_bytes": 9 * GIB})
    has(report, {"gpu/count": 2, "gpu/util_mean_pct": 90, "steps/count": 10})


def test_a_host_leak_is_placed_among_the_steps():
    rounds = [sampled(1.1 + second, memory_bytes=GIB + second * 2**24) for second in range(100)]
    launch(steps(0, 199), samples=[each for events in rounds for each in events])
    assert finding(summary(JOB), "memory-growth", field="memory_host_bytes").value == pytest.approx(2**23)


def test_a_long_jobs_samples_are_thinned_but_no_fault_or_host_peak_is_lost(monkeypatch):
    monkeypatch.setattr(folder, "SAMPLE_BYTES", 3000)
    rounds = [
        sampled(1 + at, [{"util_pct": 90, "xids": [79] * (at == 51)}], cpu_s=2 + 2 * at, peak_bytes=GIB + (at > 6))
        for at in range(102)
    ]
    launch(steps(0, 199), samples=[each for events in rounds for each in events])
    report = summary(JOB)
    assert any("in 8 is read" in note for note in report.notes)
    has(report, {"gpu/samples": 13 + 2, "host/cpu_mean_pct": 200, "memory/peak_host_bytes": GIB + 1})
    finding(report, "gpu-xid", value=79)


def test_records_outrank_printed_steps():
    own = launch(steps(0, 9))
    for rank in (0, 1):
        write(healthy(30, ms=100 * (rank + 1), noise=0), f"{own}/steps-rank{rank}.jsonl")
    has(summary(JOB), {"steps/count": 30, "steps/ranks": 2, "latency/p50_ms": 200})


@pytest.mark.parametrize(("first", "second"), [("0", "0"), ("pod-a", "pod-b")])
def test_running_again_is_a_resume_also_on_another_host(first, second):
    launch(steps(0, 39), first, end=1)
    launch(steps(30, 69), second, number=2, at=100)
    run = load(JOB)
    has(runlog.summarize(run), {"steps/count": 70, "steps/resumes": 1, "steps/superseded": 10, "steps/ranks": 1})
    assert (run.status, run.log.ending, [(each.cause, each.step) for each in run.restarts]) == (
        "finished",
        None,
        [("exception", 39)],
    )


def test_checkpoints_in_the_folder_are_the_runs():
    launch(steps(0, 25), end=-9)
    for step in (10, 20):
        write(safetensors({"w": [4]}), f"job/ckpt/step_{step}/model.safetensors")
    has(summary(JOB), {"checkpoint/resume_from": "ckpt/step_20", "checkpoint/steps_lost": 5})


@pytest.mark.parametrize(("nodes", "later_s"), [(("0", "1"), 0.1), (("0", "1"), 500), (("a", "b"), 0.1)])
def test_nodes_are_ranks_and_their_gpus_are_numbered_on(nodes, later_s):
    for node, at in zip(nodes, (0, later_s)):
        gpus = [{"uuid": f"{node}{index}", "lost": node == nodes[1] and index == 1} for index in range(2)]
        launch(steps(0, 9), node, at=at, samples=sampled(2, gpus))
    report = summary(JOB)
    has(report, {"steps/count": 10, "steps/ranks": 2, "steps/resumes": 0, "gpu/count": 4})
    finding(report, "gpu-lost", gpu=3)


def test_launches_on_one_host_count_each_gpu_once():
    for node in "01":
        launch(steps(0, 9), node, host="same", samples=sampled(2, [{"uuid": "a"}, {"uuid": "b"}]))
    has(summary(JOB), {"gpu/count": 2, "gpu/samples": 2})


def test_ranks_that_each_node_counts_from_0_stay_apart():
    for node in "ab":
        own = launch(node=node)
        for rank in (0, 1):
            write(healthy(5), f"{own}/steps-rank{rank}.jsonl")
    has(summary(JOB), {"steps/ranks": 4, "steps/resumes": 0})


def signalled(name, time=5):
    return {"events": [{"type": "signal", "time": time, "name": name}]}


KILL = {"events": [{"type": "kill", "time": 5, "reason": "stall"}]}


@pytest.mark.parametrize(
    ("end", "more", "status", "cause"),
    [
        (0, {}, "finished", None),
        (3, {}, "failed", "exception"),
        (-11, {}, "failed", "signal"),
        (139, {}, "failed", "signal"),
        (-9, {}, "killed", "signal"),
        (-9, {"samples": [{"type": "oom", "time": 5}]}, "killed", "host-oom"),
        (-9, {"samples": [{"type": "oom", "time": 5}], "step_s": 20}, "killed", "signal"),
        (-15, {}, "killed", "cancelled"),
        (1, signalled("SIGINT"), "killed", "cancelled"),
        (1, signalled("SIGINT") | {"step_s": 100}, "failed", "exception"),
        (7, signalled("SIGUSR1"), "failed", "exception"),
        (0, signalled("SIGTERM"), None, None),
        (-15, signalled("SIGTERM") | {"deadline": T0 + 100}, "killed", "time-limit"),
        (-15, signalled("SIGTERM") | {"deadline": T0 + 200}, "killed", "cancelled"),
        (-10, signalled("SIGUSR1") | {"deadline": T0 + 300}, "killed", "time-limit"),
        (-15, {"events": [{"type": "kill", "time": 5, "reason": "non-finite: NaN"}]}, "killed", "non-finite"),
        (-15, {"events": [{"type": "kill", "time": 5, "reason": "overfit: it rose"}]}, "killed", "cancelled"),
        (-9, KILL, "killed", "hang"),
        (0, KILL, "killed", "hang"),
        (None, {}, None, None),
        (None, signalled("SIGTERM"), "killed", "cancelled"),
    ],
)
def test_how_it_ended(end, more, status, cause):
    launch(steps(0, 9), end=end, **more)
    run = load(JOB)
    assert (run.status, run.log.ending and run.log.ending.cause) == (status, cause)


OOM = [
    "Traceback (most recent call last):",
    '  File "t.py", line 3, in <module>',
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
]


@pytest.mark.parametrize(
    ("end", "more", "cause"),
    [
        (1, {}, "gpu-oom"),
        (0, {}, "gpu-oom"),
        (-2, signalled("SIGINT", 60), "gpu-oom"),
        (1, signalled("SIGINT", 6.5), "cancelled"),
    ],
)
def test_the_jobs_own_last_words(end, more, cause):
    launch(steps(0, 9) + OOM, end=end, **more)
    ending = load(JOB).log.ending
    assert (ending and ending.cause) == cause and (cause != "gpu-oom" or ending.line == 13)


def test_the_node_that_failed_first_is_named():
    launch(steps(0, 12), "0", end=-15)
    launch(steps(0, 9), "1", end=-11)
    ending = load(JOB).log.ending
    assert (ending.cause, ending.rank) == ("signal", 1)


@pytest.mark.skipif(not pid_space(), reason="needs /proc")
@pytest.mark.parametrize(("pid", "status"), [(os.getpid(), "running"), (2**22 + 1, "killed")], ids=["alive", "gone"])
def test_on_the_same_machine_the_process_tells_whether_it_runs(pid, status):
    launch(steps(0, 9) + OOM * (status == "running"), at=time.time() - T0, end=None, pid=pid, pid_space=pid_space())
    assert load(JOB).status == status


@pytest.mark.parametrize(("silent_s", "status"), [(50, "running"), (70, None)])
def test_on_another_machine_its_samples_do(silent_s, status):
    launch(steps(0, 9), at=time.time() - T0 - silent_s - 9, end=None, samples=sampled(9))
    assert (load(JOB).status, alarms(summary(JOB))) == (status, set() if status else {"stall"})


def test_damage_costs_only_itself():
    own = launch(steps(0, 9), samples=sampled(2, [{"util_pct": "x"}], cpu_s="x"))
    append('{"type": "sig\n{"type": "kill"}\n', f"{own}/job.jsonl")
    append("junk\n17", f"{own}/times.csv")
    report = summary(JOB)
    has(report, {"steps/count": 10, "latency/p50_ms": 500, "host/cpu_mean_pct": None})
    assert report.status == "finished" and [each.line for each in finding(report, "unreadable-line").places] == [3, 12]


def test_a_newer_version_is_refused():
    launch(version=3)
    with pytest.raises(runlog.RunlogError, match=r"job\.jsonl:1: .*version 3.*Upgrade"):
        load(JOB)


def test_version_1_keeps_opening():
    """Two nodes on the stand-in driver, of which one died; then one that resumed with a `StepLogger`."""
    run = load(ROOT / "tests/frozen/run-folder-v1")
    report = runlog.summarize(run)
    has(report, {"steps/count": 8, "steps/resumes": 1, "steps/superseded": 2, "loss/last": 3.3, "gpu/count": 1})
    assert (run.status, [(each.cause, each.rank) for each in run.log.restarts]) == ("finished", [("signal", 1)])
    assert report.metrics["time/restart_s"] > 0.5
    assert report.metrics["memory/peak_host_bytes"] > 2**20 and 200 < report.metrics["latency/p50_ms"] < 400


def test_a_resume_that_repeats_no_step_is_downtime_and_not_one_long_step():
    launch(steps(0, 39), end=-15)
    launch(steps(40, 79), number=2, at=1000)
    has(summary(JOB), {"steps/count": 80, "steps/resumes": 1, "latency/max_ms": 500, "time/restart_s": 980})


def test_an_exit_code_that_was_not_recorded_is_not_zero():
    append(
        [{"type": "end", "time": T0 + 9, "code": None, "signal": None}], f"{launch(steps(0, 9), end=None)}/job.jsonl"
    )
    assert load(JOB).ending.evidence == "The command exited with a code that was not recorded"


RAISED = [*OOM[:2], "ValueError: bad batch"]
SHELL = ["sh", "-c", "python train.py | tee log"]


@pytest.mark.parametrize(
    ("total", "last_lines", "command", "status"),
    [
        ("", RAISED, SHELL, "failed"),
        ("", [*RAISED, "wandb: ", "wandb: Find logs at: wandb/run-1/logs"], SHELL, "failed"),
        ("", [*OOM, "Done"], SHELL, "failed"),
        ("/1000", [*RAISED, "Done"], SHELL, "failed"),
        ("", ["job.sh: line 3: 42 Killed   python train.py", "Done"], SHELL, "killed"),
        ("", [*RAISED, "The upload failed. Done"], SHELL, "finished"),
        ("", [*RAISED, "The upload failed. Done", "wandb: Find logs at: wandb/run-1/logs"], SHELL, "finished"),
        ("/20", [*OOM, "Skipped the test. Done"], SHELL, "finished"),
        ("", [*OOM, "Skipped the test. Done"], ["/bin/python3", "train.py"], "finished"),
    ],
)
def test_exit_code_0_does_not_hide_a_fatal_error(total, last_lines, command, status):
    launch([f"step {step}{total} loss {4 - step / 50:.3f}" for step in range(1, 21)] + last_lines, command=command)
    assert load(JOB).status == status


def test_a_signal_that_the_job_outlived_is_not_the_cause_of_its_crash():
    launch(steps(0, 40) + RAISED, end=1, **signalled("SIGHUP", 5))
    assert load(JOB).ending.exception == "ValueError"
