"""`--follow`: what is copied from the job's own logs, and how the run folder is then read."""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from runlog.live.job.copier import Copier
from runlog.live.job.own_logs import Before
from runlog.model.settings import ReadOptions
from runlog.readers.run_folder.folder import RunFolder
from tests.formats import event, event_file, safetensors
from tests.launches import launch, steps
from tests.support import alarms, append, finding, has, summary, write


class Following:
    """Copies in rounds that the test calls for, as if the job began now."""

    def __init__(self, *paths, printed=(), number=1, supervisor_pid=0):
        paths = list(map(os.path.abspath, paths))
        self.launch, self.said = Path(launch(printed, number=number, at=100 * number, version=2, follow=paths)), []
        link = SimpleNamespace(
            folder=Path("job"),
            launch=self.launch,
            before=Before.of(paths),
            supervisor_pid=supervisor_pid or -1,
            say=self.said.append,
        )
        self.copier = Copier(link, lambda kind, **facts: append([{"type": kind} | facts], self.launch / "about.jsonl"))

    def look(self):
        self.copier.copy(is_last=True)


def text(lines):
    return "".join(f"{line}\n" for line in lines)


def records(first, last, loss=None):
    return [{"step": step, "loss": loss or 4 - step / 100} for step in range(first, last + 1)]


def table(first, last, loss=None):
    return text(f"{row['step']},{row['loss']}" for row in records(first, last, loss))


def scalars(first, last, loss=None):
    return event_file(*(event("train/loss", row["step"], row["loss"]) for row in records(first, last, loss)))


def is_in_doubt():
    folder = RunFolder("job", ReadOptions())
    folder.poll()
    return folder.may_be_another_jobs()


LOGS = {
    "train.log": ("", lambda *rows: text(steps(*rows))),
    "metrics.jsonl": ("", records),
    "metrics.csv": ("step,loss\n", table),
    "events.out.tfevents.1.host": ("", scalars),
}


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("name", LOGS)
def test_only_what_is_added_is_kept(name, is_named):
    (header, rows), path = LOGS[name], Path("out", name)
    write(header, path)
    append(rows(1, 50, math.nan), path)
    write(text(steps(1, 90, math.nan)), "out/yesterday.log")
    os.utime(path, (0, 0))
    job = Following(path if is_named else "out")
    for first in (11, 21, 31):
        append(rows(first, first + 9), path)
        job.look()
    path.unlink()
    report = summary(Path("job"))
    has(report, {"steps/count": 30, "steps/first": 11, "loss/last": 3.6}, rel=1e-6)
    assert not alarms(report) and not is_in_doubt()


def test_a_state_gives_only_its_new_rows():
    def save(step, rows):
        write(json.dumps({"log_history": rows}), f"out/checkpoint-{step}/trainer_state.json")

    old = records(1, 9) + records(10, 10, math.nan)
    save(10, old)
    job = Following("out")
    for step in (20, 30):
        save(step, old + records(11, step))
        job.look()
    report = summary(Path("job"))
    has(report, {"steps/count": 20, "steps/first": 11, "steps/resumes": 0})
    assert "non-finite" not in alarms(report)


def test_steps_that_are_also_printed_count_once_and_gain_the_files_fields():
    job = Following("out", printed=steps(1, 30))
    write([row | {"grad_norm": 2} for row in records(1, 30)], "out/metrics.jsonl")
    job.look()
    has(summary(Path("job")), {"steps/count": 30, "grad_norm/max": 2, "latency/mean_ms": 500, "time/startup_s": 1})


def test_a_file_that_says_more_than_the_output_gives_the_steps():
    job = Following("metrics.jsonl", printed=steps(10, 10) + steps(20, 20))
    write(records(1, 20) + records(21, 25, math.nan), "metrics.jsonl")
    job.look()
    finding(summary(Path("job")), "non-finite", step=21, count=5)


@pytest.mark.parametrize(
    ("rewritten", "count"),
    [("step,loss,lr\n" + table(1, 30).replace("\n", ",0.1\n"), 30), ("step,loss\n" + table(21, 25), 25)],
    ids=["with another header", "rotated"],
)
def test_a_log_that_is_written_anew(rewritten, count):
    job = Following("out")
    write("step,loss\n" + table(1, 20), "out/metrics.csv")
    job.look()
    os.rename("out/metrics.csv", "out/metrics.1.csv")
    write(rewritten, "out/metrics.csv")
    job.look()
    has(summary(Path("job")), {"steps/count": count, "steps/resumes": 0})


def test_a_file_that_takes_over_continues_the_steps():
    job = Following("out")
    write(scalars(1, 40), "out/events.out.tfevents.1.host")
    job.look()
    write(
        event_file(*(event("train/loss", step, math.nan, 1.8e9) for step in range(41, 46))),
        "out/events.out.tfevents.2.host",
    )
    job.look()
    has(report := summary(Path("job")), {"steps/count": 45})
    finding(report, "non-finite", step=41)


def test_a_file_that_fell_silent_as_the_job_began_is_the_jobs():
    write(records(1, 5), path := "out/metrics.jsonl")
    os.utime(path, (time.time() - 20,) * 2)
    job = Following("out")
    for step in range(4):
        job.look()
        append(records(step, step), path)
    job.look()
    assert not is_in_doubt() and summary(Path("job")).metrics["steps/count"] == 4


def test_a_later_attempt_goes_on_in_the_same_file():
    for number, first in ((1, 1), (2, 16)):
        job = Following("out", number=number)
        append(records(first, first + 19), "out/metrics.jsonl")
        job.look()
    has(summary(Path("job")), {"steps/count": 35, "steps/resumes": 1})
    assert not is_in_doubt()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("is_own", [True, False])
def test_a_file_is_its_writers(is_own):
    write("", "out/train.log")
    job = Following("out", supervisor_pid=is_own and os.getpid())
    with open("out/train.log", "a") as file:
        writer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    append(text(steps(1, 20)), "out/train.log")
    job.look()
    writer.communicate()
    has(summary(Path("job")), {"steps/count": 20 if is_own else 0})
    assert not is_in_doubt() and len(job.said) == (0 if is_own else 1)


def test_a_neighbour_that_was_running_stops_nothing_and_gives_way():
    write(records(1, 5), "out/other.jsonl")
    job = Following("out")
    append(records(6, 90, math.nan), "out/other.jsonl")
    job.look()
    assert is_in_doubt() and "may be another job's" in " ".join(summary(Path("job")).notes)
    write(records(1, 12), "out/own.jsonl")
    job.look()
    has(report := summary(Path("job")), {"steps/count": 12})
    assert not alarms(report) and not is_in_doubt()


@pytest.mark.parametrize("printed", [steps(1, 12), []])
def test_a_neighbour_that_began_later_tells_another_story(printed):
    job = Following("out", printed=printed)
    write(records(1, 90, math.nan), "out/other.jsonl")
    write(records(1, 12), "out/own.jsonl")
    job.look()
    assert is_in_doubt() == (not printed)
    assert ("non-finite" in alarms(summary(Path("job")))) == (not printed)


def test_samples_of_text_are_not_copied():
    job = Following("out")
    write([{"step": 1, "text": "a loss of words"}], "out/samples.jsonl")
    job.look()
    assert not (job.launch / "followed").exists()


def test_the_folders_checkpoints_give_the_resume_point():
    Following("out", "out/step_20", printed=steps(1, 30))
    write(safetensors({"w": [2]}), "out/step_20/model.safetensors")
    report = summary(Path("job"))
    assert report.resume_path == os.path.abspath("out/step_20") and len(report.checkpoints) == 1
