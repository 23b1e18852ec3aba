"""A watch through rotations, newer runs, deaths and the nodes of a run folder."""

import math
import os
import shutil
import time
from functools import partial
from pathlib import Path

import pytest

from runlog.live import throttle
from runlog.live.event_sinks import EventSinks
from runlog.live.events import Found, NodesSeen, Sampled
from runlog.live.pace import StepPace
from runlog.model.errors import RunlogError
from runlog.render.canvas import Canvas
from runlog.render.screen import hardware
from tests.launches import T0, launch, sampled, steps
from tests.support import Watched, alarms, append, finding, has, healthy, load, summary, write

pytestmark = pytest.mark.usefixtures("no_gpu")

NAN = [healthy(1, start=30)[0] | {"train_loss": math.nan}]


@pytest.fixture(autouse=True)
def no_work_is_put_off(monkeypatch):
    monkeypatch.setattr(throttle, "CHEAP_S", math.inf)


def rules(watched):
    return [each.rule for each in watched.findings]


@pytest.mark.parametrize("move", [os.rename, shutil.copy, lambda old, _: os.unlink(old)])
def test_the_last_lines_before_a_rotation_are_checked_and_stay_in_the_summary(move):
    def rotate():
        move(append(NAN), "log.jsonl.1")
        write(healthy(9, start=31))

    write(healthy(30))
    watched = Watched([rotate])
    assert rules(watched) == ["non-finite"] and alarms(watched.summary) == {"non-finite"}
    assert "cover only the steps since" in watched.summary.notes[-1]
    has(watched.summary, {"steps/last": 39})


def test_a_renamed_log_is_followed_while_it_has_no_successor():
    write(healthy(30))
    assert rules(Watched([partial(os.rename, "log.jsonl", "other"), partial(append, NAN, "other")])) == ["non-finite"]


def test_a_run_that_begins_anew_is_not_blamed_for_the_one_before():
    write(healthy(30) + NAN)
    watched = Watched([partial(write, healthy(5, seed=1))])
    assert alarms(watched.summary) == set() and "non-finite" in watched.summary.notes[-1]


def test_a_job_that_dies_as_its_log_is_truncated_still_stalls():
    write(healthy(30))
    assert rules(Watched([partial(write, ""), *[None] * 6], stall_after_s=5)) == ["stall"]


def written(rows, name, at_s):
    os.utime(append(rows, name), (at_s, at_s))


def test_it_moves_on_to_a_run_that_begins_later():
    written(healthy(30), "out/a/log.jsonl", 1)
    watched = Watched([partial(written, healthy(30) + NAN, "out/b/log.jsonl", 2), *[None] * 4], "out")
    assert [each.file for each in watched.findings] == ["out/b/log.jsonl"]


def test_it_stays_with_a_run_that_hangs_beside_a_live_one():
    def both(step):
        written(healthy(1, start=step), "out/b/log.jsonl", step)
        if step < 33:
            written(healthy(1, start=step), "out/a/log.jsonl", step + 0.5)

    written(healthy(30), "out/a/log.jsonl", 1)
    watched = Watched([partial(both, step) for step in range(30, 45)], "out", stall_after_s=8)
    assert [(each.rule, each.file) for each in watched.findings] == [("stall", "out/a/log.jsonl")]


def test_fail_on_counts_what_the_last_reading_finds():
    write(healthy(30))
    watched = Watched([partial(append, NAN)], fail_on="error", duration_s=0.5)
    assert watched.watch.has_failed and rules(watched) == ["non-finite"]


@pytest.mark.parametrize(("exists", "has_found_nothing"), [(False, True), (True, False)])
def test_a_log_without_a_step_is_not_called_fine(exists, has_found_nothing):
    if exists:
        write("")
    watched = Watched([], fail_on="error")
    assert alarms(watched.summary) == {"no-steps"} and watched.watch.has_failed
    assert bool(watched.watch.unchecked) == has_found_nothing


@pytest.mark.parametrize(("last", "stalls"), [(980, True), (990, False)])
def test_a_sparse_log_that_has_reached_its_total_cannot_stall(last, stalls):
    write([row | {"max_steps": 1000} for row in healthy(last + 1)[::10]])
    assert ("stall" in rules(Watched([None] * 3, stall_after_s=2))) == stalls


def test_time_in_which_the_watch_was_suspended_is_no_stall():
    pace = StepPace(stall_after_s=5)
    pace.observe(load(healthy(4)), now_s=0)
    pace.excuse(100)
    assert pace.stall(104, []) is None and pace.stall(105, [])


@pytest.mark.parametrize("target", ["out/log.jsonl", "out/empty.jsonl", "base.yaml", "link", "job/node-0-launch-1/x"])
def test_a_recording_never_goes_into_another_file(target):
    os.link(write(healthy(3), "out/log.jsonl"), "link")
    write("", "out/empty.jsonl"), write("extends: health\n", "base.yaml"), launch()
    with pytest.raises(RunlogError, match="Choose another name"):
        EventSinks(target, None, ["out"], print)


def test_a_recording_may_go_on_in_the_watched_folder():
    write('{"type": "start", "time": 1, "schema": 1}\n', "out/gpu.jsonl")
    sinks = EventSinks("out/gpu.jsonl", None, ["out"], print)
    sinks.take(NodesSeen(2, []))
    assert len(Path("out/gpu.jsonl").read_text().splitlines()) == 2


def test_a_run_folder_shows_each_nodes_gpus_and_who_is_behind():
    now = {"at": time.time() - T0 - 20, "end": None}
    for node, last in (("0", 29), ("1", 19)):
        gpus = [{"uuid": f"{node}{index}", "util_pct": 90 + index, "xids": [79] * int(node)} for index in range(2)]
        launch(steps(0, last), node, samples=sampled(1, gpus[:1]) + sampled(2, gpus), **now)
    watched = Watched([None] * 3, "job", stall_after_s=2)
    assert watched.said == [] and [(each.node, each.sample.index) for each in watched.of(Sampled)] == [
        (node, index) for node in "01" for index in (0, 1)
    ]
    assert [(each.step, each.behind_steps, each.status) for each in watched.of(NodesSeen)[0].nodes] == [
        (29, 0, "running"),
        (19, 10, "running"),
    ]
    assert watched.findings[0].message.startswith("on node 1, GPU 0 raised Xid 79")
    assert "node 1 is behind, at step 19" in finding(watched.summary, "stall").message
    assert watched.summary.metrics == summary(Path("job")).metrics
    (run,) = watched.watch.runs
    shown = Canvas().text(hardware.lines(run.gpus.history, run.nodes, Canvas(), 24)).splitlines()
    assert ["1", "running", "19", "10", "90", "91", "-", "host1", "-"] in [line.split() for line in shown]


def test_each_death_in_a_run_folder_is_told_and_a_new_attempt_has_time_to_start():
    def again(end, lines=()):
        launch(lines, number=2, at=time.time() - T0, end=end)

    launch(steps(0, 9), end=1)
    died = partial(append, [{"type": "end", "time": time.time() + 9, "signal": 11}], "job/node-0-launch-2/job.jsonl")
    watched = Watched([*[None] * 3, partial(again, None), *[None] * 3, died], "job", stall_after_s=2)
    assert [(each.time, each.finding.rule) for each in watched.of(Found)] == [(0, "run-status"), (8, "run-status")]


OOM = "Traceback (most recent call last):\ntorch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def deaths(watched):
    return [
        (each.time, "out of GPU memory" in each.finding.message)
        for each in watched.of(Found)
        if each.finding.rule == "run-status"
    ]


@pytest.mark.parametrize(
    ("watched", "log", "errors"),
    [
        ("a.out", "a.out", "a.out"),
        ("a.out", "a.out", "a.err"),
        ("job", "job/a.out", "job/a.err"),
        ("job", "job/train.jsonl", "job/slurm-1.out"),
    ],
)
def test_a_death_is_told_at_once_wherever_the_job_printed_it(watched, log, errors):
    write(healthy(40) if log.endswith("jsonl") else steps(0, 39), log)
    seen = Watched([None, partial(append, OOM, errors), *[None] * 6], watched, stall_after_s=4)
    assert deaths(seen) == [(2, True)] and rules(seen) == ["run-status"]
    assert seen.summary.metrics == summary(Path(watched)).metrics


def test_a_death_before_the_first_step_and_another_after_a_restart():
    write("loading\n")
    restart = partial(append, steps(0, 9))
    assert deaths(Watched([partial(append, OOM), None, restart, partial(append, OOM)])) == [(1, True), (4, True)]


def test_a_death_in_a_long_log_does_not_wait_for_the_next_full_pass():
    write(healthy(5000))
    assert deaths(Watched([partial(append, healthy(1, start=5000)), partial(append, OOM), None])) == [(2, True)]


def test_another_run_in_the_same_file_has_its_own_total():
    write([row | {"total_steps": 1000} for row in healthy(30)])
    pace = Watched([lambda: write([{"step": n, "loss": 3.5 - n} for n in range(3)]), None, None]).watch.runs[0].pace
    assert (pace.step, pace.total_steps, pace.remaining_s()) == (2, None, None)


def test_every_stall_is_counted():
    write(healthy(5))
    actions = [each for n in range(5, 20) for each in (lambda n=n: append(healthy(1, start=n)), *[None] * 5)]
    finding(Watched(actions, stall_after_s=3).summary, "stall", count=15)


def test_the_age_of_a_job_that_prints_nothing_is_that_of_its_steps():
    os.utime(write(healthy(5), f"{launch(end=None)}/steps-rank0.jsonl"), (T0 + 5, T0 + 5))
    assert Watched([None], "job").watch.runs[0].follower.modified_s() == T0 + 5
