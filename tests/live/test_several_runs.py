"""A watch of several runs: which are followed, and what is said of each."""

import math
import os
import sys
import time
from functools import partial

import pytest

from runlog.live import holders, roster, throttle
from runlog.live.events import Ended, Found, RunsSeen, Stepped
from runlog.model.telemetry import GpuSample
from tests.standin import gpus
from tests.support import COMMAND, Watched, append, healthy, process, strict_json, write

pytestmark = pytest.mark.usefixtures("no_gpu")

NAN = [healthy(1, start=30)[0] | {"train_loss": math.nan}]


@pytest.fixture(autouse=True)
def no_work_is_put_off(monkeypatch):
    monkeypatch.setattr(throttle, "CHEAP_S", math.inf)
    monkeypatch.setattr(throttle, "_MOST_SAVED_S", math.inf)


def old(rows, name, days=7):
    os.utime(write(rows, name), (time.time() - days * 86400,) * 2)


def said(watched):
    return [(each.run, each.finding.rule) for each in watched.of(Found)]


def rows(watched):
    return {row.name: (row.status, row.step) for row in watched.of(RunsSeen)[-1].runs}


def test_each_live_run_has_its_own_alarms_and_summary():
    def advance(step):
        append(healthy(1, start=step), "logs/good.jsonl")
        append([NAN[0] | {"step": step}], "logs/nan.jsonl")

    for seed, name in enumerate(("good", "nan", "hung")):
        write(healthy(30, seed=seed), f"logs/{name}.jsonl")
    watched = Watched([partial(advance, step) for step in range(30, 38)], "logs", stall_after_s=5)
    assert said(watched) == [("nan", "non-finite"), ("hung", "stall")]
    assert rows(watched) == {"good": ("running", 37), "nan": ("running", 37), "hung": ("stalled", 29)}
    assert {each.run: each.summary.metrics["steps/last"] for each in watched.events[-3:]} == {
        "good": 37,
        "nan": 37,
        "hung": 29,
    }


def test_an_old_run_is_listed_and_raises_no_alarm_until_it_grows():
    old(healthy(30) + NAN, "logs/old.jsonl")
    write(healthy(9, seed=1), "logs/new.jsonl")
    quiet = Watched([None, None], "logs", fail_on="error")
    assert rows(quiet) == {"old": ("old", 30), "new": ("running", 8)} and not quiet.watch.has_failed
    assert len(quiet.of(RunsSeen)) == 1 and [each.run for each in quiet.of(Ended)] == ["new"]
    woken = Watched([partial(append, [NAN[0] | {"step": 31}], "logs/old.jsonl"), None], "logs", fail_on="error")
    assert said(woken) == [("old", "non-finite")] and woken.watch.has_failed


def test_the_newest_old_run_is_followed_only_until_a_live_one_appears():
    old(healthy(5), "logs/older.jsonl", days=9)
    old(healthy(7, seed=1), "logs/old.jsonl")
    steps = [partial(append, healthy(1, start=step), "logs/new.jsonl") for step in range(8)]
    watched = Watched(steps, "logs", stall_after_s=4)
    assert list(dict.fromkeys(each.run for each in watched.of(Stepped))) == ["old", "new"] and said(watched) == []


def test_run_narrows_the_choice():
    for seed, name in enumerate(("lr1", "lr2", "other")):
        write(healthy(30, seed=seed) + NAN, f"logs/{name}.jsonl")
    assert said(Watched([], "logs", run="lr*")) == [("lr1", "non-finite"), ("lr2", "non-finite")]


def test_named_files_are_followed_however_old_and_a_missing_one_is_not_called_checked():
    old(healthy(30) + NAN, "a.jsonl")
    watched = Watched([partial(write, healthy(5), "b.jsonl")], ["a.jsonl", "b.jsonl", "c.jsonl"])
    assert said(watched) == [("a", "non-finite")] and set(rows(watched)) == {"a", "b"}
    assert [message.partition(":")[0] for message in watched.watch.unchecked] == ["c.jsonl"]


def test_a_log_that_cannot_be_read_does_not_end_the_watch_of_the_others():
    def spoil():
        os.unlink("a.jsonl")
        os.symlink("a.jsonl", "a.jsonl")

    write(healthy(5), "a.jsonl"), write(healthy(30), "b.jsonl")
    watched = Watched([spoil, partial(append, NAN, "b.jsonl")], ["a.jsonl", "b.jsonl"])
    assert said(watched) == [("b", "non-finite")] and rows(watched)["a"] == ("unreadable", 4)
    assert watched.watch.unchecked[0].startswith("a was not checked")


def test_runs_take_turns_when_time_is_short(monkeypatch):
    def advance():
        for name in "abc":
            append(NAN, f"{name}.jsonl")

    monkeypatch.setattr(throttle.Allowance, "is_left", lambda _: False)
    watched = Watched([advance, None, None], [str(write(healthy(30), f"{name}.jsonl")) for name in "abc"])
    assert [(each.time, each.run) for each in watched.of(Found)] == [(1, "a"), (2, "b"), (3, "c")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_gpu_is_a_runs_only_if_its_process_writes_the_log():
    paths = [write(healthy(30, seed=seed), f"{name}.jsonl") for seed, name in enumerate(("written", "read"))]
    env = gpus("throttled") | {"NVML_STANDIN_PID": str(os.getpid())}
    with open(paths[0], "a"), open(paths[1]):
        printed = process(*COMMAND, "watch", *paths, "--count", 4, "--interval", 0.05, "--format", "json", env=env)
    events = [strict_json(line) for line in printed.stdout.splitlines()]
    assert [each["run"] for each in events if each.get("rule") == "gpu-throttled"] == ["written"]
    assert {each["run"]: each["metrics"].get("gpu/count") or 0 for each in events[-2:]} == {"written": 2, "read": 0}
    assert holders.files_by_gpu([GpuSample(0)]) == {0: set()}


def test_plain_lines_name_the_run():
    paths = write(healthy(30) + NAN, "a.jsonl"), write(healthy(5), "b.jsonl")
    printed = process(*COMMAND, "watch", *paths, "--fail-on", "error", env=gpus("no-driver"), code=1).stdout
    assert "[b] step 4" in printed and "[a] running  step 30" in printed
    assert any("[a]" in line and "non-finite" in line for line in printed.splitlines())


def test_logs_of_different_formats_that_only_seemed_one_job_are_each_watched():
    old(healthy(30) + NAN, "logs/table.jsonl")
    for scale, name in enumerate(("a", "b"), 1):
        write("".join(f"step {step} | loss {scale * 90 / step:.3f}\n" for step in range(1, 9)), f"logs/{name}.log")
    watched = Watched([partial(append, "step 9 | loss nan\n", "logs/b.log"), None], "logs")
    assert said(watched) == [("b", "non-finite")]
    assert rows(watched) == {"table": ("old", 30), "a": ("running", 8), "b": ("running", 9)}


def test_its_own_output_in_the_folder_is_no_run(monkeypatch):
    write(healthy(30), "logs/job.jsonl")
    status = os.stat(write("", "logs/nohup.out"))
    monkeypatch.setattr(roster, "_fresh_output", lambda: status)
    lines = "".join(f"12:00:0{step} [other] step {step}  loss {90 / step:.3f}\n" for step in range(1, 9))
    watched = Watched([partial(append, lines, "logs/nohup.out"), None, None], "logs")
    assert [each.summary.metrics["steps/last"] for each in watched.of(Ended)] == [29]
