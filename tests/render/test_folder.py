"""The table of a folder of jobs."""

import csv
import os
import time
from dataclasses import replace

import pytest
from rich.cells import cell_len

from runlog.analysis.groups import Sweep
from runlog.discovery.sources import Skipped
from runlog.model.ending import Ending
from runlog.readers.endings.quoting import telling_part
from runlog.render import machine, names, sweep
from runlog.render.canvas import Canvas
from tests.support import answer, checkpoint, cli, healthy, strict_json, write

RAISED = 'Traceback (most recent call last):\n  File "/src/fit.py", line 12, in <module>\n'


def job(name, steps, end="", loss="{:.3f}"):
    lines = (f"step {step}/80 loss {loss.format(3 - step / 50)} step_time 2.0s\n" for step in range(1, steps + 1))
    return write("".join(lines) + end, f"logs/{name}.out")


def stopped(host, reason):
    return f"slurmstepd: error: *** JOB 5 ON {host} CANCELLED AT 2020-06-01T12:00:00 DUE TO {reason} ***\n"


@pytest.fixture
def night():
    job("whole", 80)
    job("first", 30, stopped("n7", "NODE FAILURE"))
    job("second", 20, stopped("n7", "NODE FAILURE"))
    job("late", 70, stopped("n2", "TIME LIMIT"))
    job("typo", 10, RAISED + "NameError: name 'x' is not defined\n")


def words(*arguments):
    return " ".join(cli("summarize", "logs", *arguments).stdout.split())


def chosen(*arguments):
    return sorted(run["name"] for run in answer("summarize", "logs", *arguments)["runs"])


def test_a_dead_job_has_its_place_its_node_and_its_error(night):
    shown = words()
    assert "late time-limit 70/80 2m 20s 2020-06-01 n2 yes" in shown and "┤" not in shown
    assert "NameError: name 'x' is not defined (fit.py:12)" in shown and shown.count("NODE FAILURE") == 1
    assert "4 of 5 runs died: 2 preempted," in shown and "Exceptions: 1 NameError." in shown
    assert "can help for 3; it will not help for 1" in shown and "Of 2 deaths from hardware, n7 is named in 2" in shown
    assert "NameError" in cli("summarize", "logs", "--format", "markdown").stdout.rpartition("| Dead run")[2]


def test_time_limits_and_asserts_blame_no_node():
    for name in "ab":
        job(name, 20, stopped("n7", "TIME LIMIT"))
        job(
            name * 2,
            20,
            RAISED + "RuntimeError: CUDA error: device-side assert triggered\n" + stopped("n7", "TASK FAILURE"),
        )
    assert "hardware" not in words()


def test_time_is_lost_only_where_something_shows_it(night):
    assert "was lost" not in words() and "4 dead runs had trained for 4m 20s" in words()  # 130 steps of 2 s
    rows = [row | {"train_loss": float("nan")} if row["step"] >= 30 else row for row in healthy(50, ms=1000, noise=0)]
    write(rows, "logs/ruined.jsonl")
    assert "At least 20 s was lost" in words()


def test_a_checkpoint_bounds_the_loss():
    job("a/train", 50, stopped("n1", "TIME LIMIT")), job("b/train", 80)
    checkpoint("logs/a/step_40", {"w": ([2], 0, [2])})
    (run,) = answer("summarize", "logs", "--status", "dead")["runs"]
    assert run["metrics"]["checkpoint/steps_lost"] == 10 and "At least 20 s was lost" in words()


def test_spoilt_weights_are_not_worth_resubmitting():
    job("good", 80)
    job(
        "bad",
        30,
        "".join(f"step {step}/80 loss nan step_time 2.0s\n" for step in range(31, 50)) + stopped("n1", "TIME LIMIT"),
    )
    assert "n1 no " in words() and "had gone bad at step 31" in words()


def test_runs_are_chosen_by_status_and_age(night):
    job("quiet", 40)
    assert (chosen("--status", "finished"), chosen("--status", "unknown")) == (["whole"], ["quiet"])
    os.utime("logs/late.out", (time.time() - 7300,) * 2)
    assert chosen("--status", "dead", "--since", "2h") == ["first", "second", "typo"]
    assert "4 runs died:" in words("--status", "dead") and "4 of 6 runs chosen" in words("--status", "dead")
    assert words("--status", "running") == "0 of 6 runs chosen by --status or --since."
    assert "such as 30m" in cli("summarize", "logs", "--since", "12", code=2).stderr


def test_groups_by_cause_and_host_name_no_winner(night):
    said = answer("summarize", "logs", "--group-by", "cause,host")
    assert said["groups"][0]["params"] == {"cause": "preempted", "host": "n7"} and said["lead"] is None
    assert "n7 2 2 100 s first, second" in words("--group-by", "host") and "lowest" not in words("--group-by", "host")


def test_csv_ends_with_the_ending(night):
    header, *rows = csv.reader(cli("summarize", "logs", "--format", "csv").stdout.splitlines())
    assert header[:4] + header[-4:] == "name source format status cause exception host retry".split()
    endings = {row[0]: row[-4:] for row in rows}
    assert endings["typo"] == ["exception", "NameError", "", "false"] and endings["whole"] == [""] * 4
    assert endings["late"] == ["time-limit", "", "n2", "true"]


def test_skipped_logs_are_counted():
    table = replace(Sweep.of([], None, [], []), skipped=[Skipped(f"{n}.out", "no step") for n in range(5)])
    assert sweep.omissions(table)[0].startswith("5 more logs gave no run: 0.out, 1.out, 2.out and 2 more (no step).")
    assert strict_json(machine.sweep_as_json(table, []))["skipped"][4] == {"file": "4.out", "reason": "no step"}


def test_unrelated_jobs_have_no_overlay_and_no_winner():
    write(healthy(40), "logs/lr=1/log.jsonl")
    write([{"epoch": epoch, "loss": 90 - epoch, "kl": 1} for epoch in range(40)], "logs/lr=2/log.jsonl")
    assert "┤" not in words() and "lowest" not in words() and "┤" in words("--metric", "kl")


def test_a_long_table_has_one_line_a_run_and_idle_params_give_way(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for index in range(14):
        write(healthy(20, seed=index), f"logs/transformer_baseline_trial{index}_long_context_run/log.jsonl")
        config = {"transformers_version": f"4.{index}.0.dev0", "lr": index, "optimizer_name": f"adafactor{index % 2}"}
        write(config, f"logs/transformer_baseline_trial{index}_long_context_run/config.json")
    header, *rows = cli("summarize", "logs", "--no-plot").stdout.splitlines()[:15]
    assert header.split()[:3] == ["Run", "lr", "optimizer_name"] and "version" not in header
    assert all(f"trial{index}" in row and cell_len(row) <= 80 for index, row in enumerate(rows))


@pytest.mark.parametrize("has_unicode", [True, False])
def test_short_names_stay_apart(has_unicode):
    whole = [
        f"resnet_imagenet_{opt}_cosine_schedule_lr{lr}_final" for opt in ("sgd", "adam") for lr in ("1e-3", "3e-4")
    ]
    short = names.shortened(whole, 22, Canvas(has_unicode=has_unicode))
    assert len(set(short)) == 4 and max(map(len, short)) <= 22 and "adam" in short[3] and "lr3e-4" in short[3]


@pytest.mark.parametrize("after", ["", " and so on" * 20])
def test_a_quotation_keeps_its_evidence(after):
    ending = Ending("disk-full", "while writing /a" + "/deep" * 30 + ": No space left on device" + after, "OSError")
    assert "No space left on device" in telling_part(ending, 50) and len(telling_part(ending, 50)) <= 50


def test_a_loss_that_is_absent_is_not_drawn_as_nan(monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    for name in "ab":
        rows = [
            row if row["step"] % 20 == 0 else {"step": row["step"], "lr": 0.1, "wall_ms": 250} for row in healthy(300)
        ]
        write(rows, f"logs/{name}.jsonl")
    assert "Loss curve" in words() and "!" not in words()
