"""A folder's jobs are each counted once, and what gives no run is named."""

import json
import os
import shutil

import pytest

import runlog
from runlog.analysis import loading, many
from runlog.model.settings import ReadOptions
from tests.printed import OOM, loss_at, traceback
from tests.support import write


def steps(first, last, shift=0):
    return "".join(f"step {n}/100 loss {loss_at(n) + shift:.4f}\n" for n in range(first, last + 1))


def rows(last, shift=0):
    return [{"step": n, "loss": loss_at(n) + shift} for n in range(1, last + 1)]


def timed_out(job):
    return f"slurmstepd: error: *** JOB {job} ON n1 CANCELLED AT 2026-03-04T05:06:07 DUE TO TIME LIMIT ***\n"


def causes(path):
    return {run.name: run.ending and run.ending.cause for run in runlog.load_all(path)}


def skipped(path):
    reading = ReadOptions()
    outcome = many.examine_all([path], loading.find([path], reading), reading, runlog.summarize)
    return sorted(each.file for each in outcome.skipped)


def test_a_wandb_run_has_its_console_its_copy_and_the_log_that_announces_it():
    for shift, name in enumerate(("run-20260101_100000-aaa", "run-20260101_110000-bbb")):
        write(rows(30, shift), f"repo/wandb/{name}/files/wandb-history.jsonl")
        write(f"Loading {name[-3:]}\n" + traceback(OOM), f"repo/wandb/{name}/files/output.log")
        write(f"wandb: Run data is saved locally in wandb/{name}\n" + steps(1, 30, shift), f"repo/slurm-{shift}.out")
    shutil.copytree(f"repo/wandb/{name}", "repo/wandb/latest-run")
    assert causes("repo") == {"run-20260101_100000-aaa": "gpu-oom", "run-20260101_110000-bbb": "gpu-oom"}


def test_files_named_for_one_job_are_joined_only_if_they_agree():
    for shift, name in enumerate(("lr0.1", "lr0.2", "lr0.3")):
        write(rows(30, shift), f"flat/metrics_{name}.jsonl")
    write(steps(1, 30) + traceback(OOM), "flat/train_lr0.1.log")
    write(steps(1, 80, 9), "flat/train_lr0.2.log")
    found = causes("flat")
    assert (len(found), found["metrics_lr0.1"]) == (4, "gpu-oom")


@pytest.mark.parametrize(
    "output, error",
    [
        ("{}_output.out", "{}_error.err"),
        ("output/{}.out", "error/{}.err"),
        ("stdout/{}.txt", "stderr/{}.txt"),
        ("a/1234{}.out", "b/1234{}.err"),
    ],
)
def test_two_streams_are_one_job(output, error):
    for job in (7, 8):
        write(steps(1, 30), "logs/" + output.format(job)), write(traceback(OOM), "logs/" + error.format(job))
    assert list(causes("logs").values()) == ["gpu-oom", "gpu-oom"]


def test_jobs_without_steps_stay_beside_those_that_died():
    write("Loading\n" + traceback(OOM), "logs/job-1.out")
    write("Loading\nWrote 3 shards\n", "logs/job-2.out"), write("a warning\n", "logs/job-2.err")
    assert causes("logs") == {"job-1": "gpu-oom", "job-2": None}
    assert skipped("logs") == []


def test_a_job_that_died_before_its_steps_is_counted_among_all_jobs():
    write("Loading\n" + traceback(OOM), "logs/job-1.out")
    write(steps(1, 30), "logs/job-2.out"), write("Wrote 3 shards\n", "logs/job-3.out")
    assert causes("logs") == {"job-1": "gpu-oom", "job-2": None, "job-3": None}


def test_what_looks_like_a_log_is_named_once_and_junk_is_not():
    write(steps(1, 30), "repo/job-1.out"), write("", "repo/job-1.err")
    write("Wrote 3 shards\n", "repo/job-2.out"), write("a warning\n", "repo/job-2.err"), write("", "repo/job-3.out")
    write(steps(1, 30), "repo/tests/sample.log"), write(steps(1, 30), "repo/README.txt")
    write("# Results\n" + steps(1, 30), "repo/notes.md")
    write("method,mae\nten steps,0.5\nexact,0.4\n", "repo/table.csv")
    assert list(causes("repo")) == ["job-1"]
    assert skipped("repo") == ["repo/job-2.err", "repo/job-3.out", "repo/tests"]


def test_a_training_whose_output_folder_was_reused_is_named():
    for last, shift in ((10, 1), (20, 0)):
        write(
            json.dumps({"global_step": last, "log_history": rows(last, shift)}, indent=2),
            f"out/checkpoint-{last}/trainer_state.json",
        )
    assert skipped("out") == ["out/checkpoint-10/trainer_state.json"]


def test_a_map_reveals_only_the_tables_with_its_keys():
    write([{"t": n, "j": loss_at(n)} for n in range(1, 30)], "repo/odd.jsonl")
    write(rows(30), "repo/plain.jsonl"), write([{"text": "a job", "label": 1}] * 3, "repo/data.jsonl")
    found = loading.find(["repo"], ReadOptions(map={"step": "t", "train_loss": "j"}))
    assert [each.label for each in found] == ["odd", "plain"]


def test_a_run_is_named_for_its_folder():
    assert runlog.load(write(rows(30), "runs/wide/metrics.jsonl")).name == "wide"


def test_join_orders_attempts_by_step_and_keeps_each_death():
    write(steps(1, 44), "logs/job-9.out"), write(timed_out(9), "logs/job-9.err")
    write("Loading\n" + traceback(OOM), "logs/job-10.out"), write(steps(41, 100), "logs/job-11.out")
    for time_s, name in enumerate(("9.out", "9.err", "10.out", "11.out")):
        os.utime(f"logs/job-{name}", (time_s, time_s))
    run = runlog.load("logs", join=True)
    assert (run.status, run.ending, run.steps["step"].to_list()) == ("finished", None, list(range(1, 101)))
    assert [each.cause for each in run.restarts] == ["time-limit", "gpu-oom"]
    assert run.restarts[0].step == 44


def test_join_refuses_logs_of_different_kinds():
    with pytest.raises(runlog.RunlogError, match="one kind of log"):
        runlog.load_all([write(rows(30), "a.jsonl"), write(steps(31, 60), "b.out")], join=True)


def test_the_last_job_in_a_log_decides():
    run = runlog.load(write(timed_out(1) + timed_out(2).replace(" DUE TO TIME LIMIT", ""), "two.out"))
    assert (run.ending.cause, [each.cause for each in run.restarts]) == ("cancelled", ["time-limit"])
    assert runlog.load(write(steps(1, 30) + timed_out(1) + "wrote a shard\n" * 500, "on.out")).ending is None


@pytest.mark.parametrize(
    "torn, exception, cause",
    [
        ("KeyErrorKeyError: : 'label''label'", "KeyError", "exception"),
        ("KeyError: KeyError: 'label'\n'label'", "KeyError", "exception"),
        ("    return run(batch)ValueError: no such split", "ValueError", "exception"),
        ("RuntimeError    main()\n: CUDA out of memory. Tried to allocate 2.00 GiB", "RuntimeError", "gpu-oom"),
        ("torch.OutOfMemoryErrortorch.OutOfMemoryError: : CUDA out of memory.", "OutOfMemoryError", "gpu-oom"),
    ],
)
def test_ranks_may_tear_an_exceptions_line(torn, exception, cause):
    frames = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
    ending = runlog.load(write(steps(1, 30) + 2 * frames + torn + "\n", "job.out")).ending
    assert (ending.exception, ending.cause) == (exception, cause)


@pytest.mark.parametrize("order", [1, -1])
def test_two_kinds_of_event_make_one_step(order):
    pairs = ([{"step": n, "grad_norm": 0.5}, {"step": n, "loss": loss_at(n), "grad_norm": 0.5}] for n in range(1, 31))
    run = runlog.load(write([row for pair in pairs for row in pair[::order]], "log.jsonl"))
    assert run.all_steps.size == 30
