"""A file of several trainings, through rules, screens, exports and a watch."""

import math
import os
import sys
from functools import partial
from pathlib import Path

import pytest

import runlog
from runlog.live import throttle
from tests.support import (
    Watched,
    alarms,
    answer,
    append,
    checkpoint,
    cli,
    finding,
    has,
    load,
    process,
    summary,
    validation,
    write,
)

pytestmark = pytest.mark.usefixtures("no_gpu")


def fold(number, count=40, nan_from=math.inf, key="fold", **more):
    losses = {step: math.nan if step >= nan_from else 1 + number / 10 + 4 / step for step in range(1, count + 1)}
    return [{"step": step, "loss": loss, key: number} | more for step, loss in losses.items()]


def printed(count, total=40):
    return "".join(f"step {step}/{total} loss {1 + 4 / step:.4f}\n" for step in range(1, count + 1))


def tuned(count):
    return "".join(f"[tune] iter={step} lr=1e-05 train_loss={0.5 + 4 / step:.4f}\n" for step in range(1, count + 1))


def results(report):
    return [(each.label, each.metrics["steps/last"], each.metrics["loss/last"]) for each in report.trainings]


def test_a_fault_names_its_training_and_is_not_the_last_ones():
    rows = fold(1) + fold(2, nan_from=21) + fold(3, nan_from=11) + fold(4)
    found = finding(summary(rows), "non-finite", step=21, line=61, training=2, count=50, bad_from_step=None)
    assert found.message.startswith("in training 2 (fold 2), ") and found.message.endswith("also in training 3")
    assert alarms(summary(rows, {"training": 4})) == set()


def test_a_new_training_breaks_the_order_of_steps_only_under_pretrain():
    finding(validation(fold(1) + fold(2), "pretrain"), "step-order", line=41, severity="error")
    assert validation(fold(1) + fold(2), "health").findings == []


@pytest.mark.parametrize(("saved_s", "expected"), [(1000, "step_10"), (3000, "step_30")])
def test_a_save_from_after_an_earlier_nan_is_not_offered(saved_s, expected):
    start_s = 1_700_000_000
    rows = fold(1, nan_from=21) + fold(2)
    rows = [row | {"timestamp": start_s + 40 * place} for place, row in enumerate(rows)]
    os.utime(write(rows, "job/log.jsonl"), (start_s + 3160,) * 2)
    for name, time_s in (("step_10", 400), ("step_30", saved_s)):
        checkpoint(f"job/{name}", {"w": ([4], 0, [2, 2])})
        for path in (*Path("job", name).rglob("*"), Path("job", name)):
            os.utime(path, (start_s + time_s,) * 2)
    assert summary(Path("job")).metrics["checkpoint/resume_from"] == expected


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_repeats_have_a_mean_and_stages_have_none(form):
    def said(key):
        log = write([row for number in (1, 2, 3) for row in fold(number, key=key)])
        return cli("summarize", log, *(["--format", form] if form != "text" else [])).stdout

    assert "mean 1.3" in said("fold") and "deviation 0.1" in said("fold") and "restart" not in said("fold")
    assert "stage 2" in said("stage") and "deviation" not in said("stage")


def test_a_long_table_keeps_the_training_that_diverged():
    rows = [row for number in range(1, 31) for row in fold(number, 5, 3 if number == 9 else math.inf)]
    said = cli("summarize", write(rows)).stdout
    assert "12 of 30 trainings" in said and "over 29 of 30" in said and "fold 8" not in said


def test_an_earlier_training_is_finished_or_dead_and_costs_nothing():
    crash = 'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\nRuntimeError: CUDA out of memory\n'
    report = summary(write(printed(40) + printed(25) + crash + printed(40), "train.log"))
    assert [each.status for each in report.trainings] == ["finished", "failed", "finished"]
    assert [(each.cause, each.step) for each in report.restarts] == [("gpu-oom", 25)]
    assert report.restart_costs_s == [None] and report.metrics["steps/superseded"] == 0
    assert any("died once before" in each for each in report.diagnosis)


@pytest.mark.parametrize("again", [printed(40), tuned(40)], ids=["same lines", "other lines"])
def test_a_launch_from_scratch_under_run_is_lost_time(again):
    for text, code in ((printed(25), 1), (again, 0)):
        script = f"import time\nfor line in {text.splitlines()!r}: print(line, flush=True); time.sleep(0.004)\n"
        script += f"raise SystemExit({code})"
        process(sys.executable, "-m", "runlog", "run", "--out", "job", "--", sys.executable, "-c", script, code=code)
    report = summary(Path("job"))
    assert report.trainings == [] and len(report.restarts) == 1 and report.restart_costs_s[0] > 0
    assert (report.metrics["steps/last"], report.metrics["steps/superseded"]) == (40, 25)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv", "json"])
@pytest.mark.parametrize(
    "content", [fold(1) + fold(2, 30) + fold(3), printed(60, 60) + tuned(40)], ids=["folds", "stages"]
)
def test_an_export_reads_back_as_the_same_trainings(suffix, content):
    log = write(content, "train.log" if isinstance(content, str) else "log.jsonl")
    expected = results(summary(log))
    runlog.export(load(log), f"all.{suffix}")
    assert results(summary(Path(f"all.{suffix}"))) == expected and len(expected) > 1
    runlog.export(load(log, training=1), f"one.{suffix}")
    one = summary(Path(f"one.{suffix}"))
    assert one.trainings == [] and one.metrics["steps/last"] == expected[0][1]


def test_an_export_of_some_steps_says_that_it_leaves_trainings_out():
    assert "earlier trainings" in runlog.export(load(fold(1) + fold(2), steps=(5, 9)), "some.parquet")[0]


def test_attempts_count_through_the_file():
    rows = fold(1) + fold(1)[30:] + fold(2)
    assert set(load(rows).steps["attempt"]) == {3} and set(load(rows, attempt=2).steps["attempt"]) == {2}


def test_a_contract_that_names_keys_still_sees_every_training():
    write("version: 1\nextends: health\nfields: {train_loss: {from: loss}}\n", "own.yaml")
    finding(validation(fold(1, nan_from=21) + fold(2), "own.yaml"), "non-finite", training=1)


def test_a_watch_alarms_once_for_each_training(monkeypatch):
    monkeypatch.setattr(throttle, "CHEAP_S", math.inf)
    write(fold(1, nan_from=21))
    second = fold(2, nan_from=21)
    watched = Watched([partial(append, rows) for rows in (second[:1], second[1:10], second[10:], fold(3))])
    assert [(each.rule, each.line) for each in watched.findings] == [("non-finite", 21), ("non-finite", 61)]


def test_an_earlier_nan_stops_no_job():
    write(fold(1, nan_from=11) + fold(2), "rows.jsonl")
    options = ["--out", "job", "--interval", "0.1", "--kill-on", "error"]
    process(sys.executable, "-m", "runlog", "run", *options, "--", "sh", "-c", "cat rows.jsonl; sleep 2")
    assert alarms(summary(Path("job"))) == {"non-finite"}


def test_a_sweep_and_a_comparison_say_that_they_use_the_last_training():
    logs = [write(fold(1) + fold(2), name) for name in ("a.jsonl", "b.jsonl")]
    assert "the last is used" in " ".join(cli("summarize", *logs).stdout.split())
    assert any("last one's" in note for note in answer("compare", *logs)["notes"])


def test_the_pause_after_a_whole_fold_is_no_stall_but_one_in_the_next_is(monkeypatch):
    monkeypatch.setattr(throttle, "CHEAP_S", math.inf)
    write(printed(40), "train.log")
    pause = [None] * 8
    watched = Watched([*pause, partial(append, printed(7), "train.log"), *pause], "train.log", stall_after_s=3)
    assert [(each.rule, each.step) for each in watched.findings] == [("stall", 7)]
    assert watched.summary.status != "finished"


def test_a_short_training_keeps_the_clock_of_the_one_before():
    def launch(epochs):
        return "".join(f"epoch {n} loss {2 / n:.4f} time {30 * n + 4} min\n" for n in range(1, epochs + 1))

    has(summary(launch(12) + launch(2)), {"latency/p50_ms": 30 * 60_000})
