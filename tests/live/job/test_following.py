"""`--follow`: what is copied from the job's own logs, and how the run folder is then read."""

import json
import math
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from runlog.live.job.copier import Copier
from runlog.live.job.evidence import doubt_about
from runlog.live.job.own_logs import Before
from runlog.model.settings import ReadOptions
from runlog.readers.run_folder.folder import RunFolder
from tests.formats import event, event_file, safetensors
from tests.launches import launch, steps
from tests.support import alarms, append, finding, has, summary, write


class Following:
    """Copies in rounds that the test calls for, as if the job began now."""

    def __init__(self, *paths, printed=(), number=1, supervisor_pid=0, processes=()):
        paths = list(map(os.path.abspath, paths))
        self.launch, self.said = Path(launch(printed, number=number, at=100 * number, version=2, follow=paths)), []
        link = SimpleNamespace(
            folder=Path("job"),
            launch=self.launch,
            before=Before.of(paths),
            supervisor_pid=supervisor_pid or -1,
            say=self.said.append,
            job_processes=lambda _: processes,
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


def doubted():
    """Give the name of the file that may not stop the job, if any."""
    folder = RunFolder("job", ReadOptions())
    folder.poll()
    return (doubt := doubt_about(folder)) and os.path.basename(doubt.path)


def warns_of_a_neighbour():
    return "may be another job's" in " ".join(summary(Path("job")).notes)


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
    assert not alarms(report) and doubted() == (None if is_named else name)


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


def test_a_file_that_fell_silent_as_the_job_began_is_no_running_neighbours():
    write(records(1, 5), path := "out/metrics.jsonl")
    os.utime(path, (time.time() - 20,) * 2)
    job = Following("out")
    for step in range(4):
        job.look()
        append(records(step, step), path)
    job.look()
    assert not warns_of_a_neighbour() and summary(Path("job")).metrics["steps/count"] == 4


def test_a_later_attempt_goes_on_in_the_same_file():
    for number, first in ((1, 1), (2, 16)):
        job = Following("out", number=number)
        append(records(first, first + 19), "out/metrics.jsonl")
        job.look()
    has(summary(Path("job")), {"steps/count": 35, "steps/resumes": 1})
    assert not warns_of_a_neighbour()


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
    assert not doubted() and len(job.said) == (0 if is_own else 1)


def test_a_neighbour_that_was_running_stops_nothing_and_gives_way():
    write(records(1, 5), "out/other.jsonl")
    job = Following("out")
    append(records(6, 90, math.nan), "out/other.jsonl")
    job.look()
    assert doubted() == "other.jsonl" and warns_of_a_neighbour()
    write(records(1, 12), "out/own.jsonl")
    job.look()
    has(report := summary(Path("job")), {"steps/count": 12})
    assert not alarms(report) and doubted() == "own.jsonl"


@pytest.mark.parametrize("printed", [steps(1, 12), []])
def test_a_neighbour_that_began_later_tells_another_story(printed):
    job = Following("out", printed=printed)
    write(records(1, 90, math.nan), "out/other.jsonl")
    write(records(1, 12), "out/own.jsonl")
    job.look()
    assert warns_of_a_neighbour() == (not printed)
    assert ("non-finite" in alarms(summary(Path("job")))) == (not printed)


def falling(count, every=1, offset=0):
    return [{"step": step, "loss": 2 + 9 / (step + 30) + offset} for step in range(every, count + 1, every)]


@pytest.mark.parametrize(
    ("printed_to", "offset", "last", "is_known"),
    [(0, 0, 55, False), (40, 0, 55, True), (40, 0.001, 55, False), (40, 0, 90, False), (20, 0, 35, False)],
    ids=["nothing printed", "the same losses", "close losses", "a twin that is far ahead", "too few to tell"],
)
def test_a_file_with_no_writer_in_sight_must_repeat_what_was_printed(printed_to, offset, last, is_known):
    job = Following("out", printed=[f"step {row['step']} loss {row['loss']:.4f}" for row in falling(printed_to, 10)])
    write(falling(last - 12, offset=offset) + records(last - 11, last, math.nan), "out/metrics.jsonl")
    job.look()
    assert "non-finite" in alarms(summary(Path("job")))
    assert doubted() == (None if is_known else "metrics.jsonl")


@pytest.mark.parametrize("host", [socket.gethostname(), "elsewhere"])
def test_an_event_file_names_its_writer(host):
    job, name = Following("out", supervisor_pid=os.getpid()), f"events.out.tfevents.1.{host}.{os.getpid()}.0"
    write(scalars(1, 20), f"out/{name}")
    job.look()
    assert doubted() == (name if host == "elsewhere" else None)


def test_two_jobs_saves_in_one_folder_are_kept_apart():
    job = Following("out")
    for step, loss in ((10, 2), (15, math.nan), (20, 2), (16, math.nan)):
        write(json.dumps({"log_history": records(1, step, loss)}), f"out/checkpoint-{step}/trainer_state.json")
        job.look()
    assert [len(each.read_text().splitlines()) for each in job.copier.copies] == [20, 16]


WRITER = """
import itertools, json, os, sys, time
rows = []
for step in itertools.count(1):
    rows.append({"step": step, "loss": 1 / step})
    if sys.argv[1] == "metrics.jsonl":
        with open("out/metrics.jsonl", "a") as file:
            print(json.dumps(rows[-1]), file=file)
    else:
        os.mkdir(f"out/checkpoint-{step}")
        time.sleep(0.005)
        with open(f"out/checkpoint-{step}/trainer_state.json", "w") as file:
            json.dump({"log_history": rows}, file)
    time.sleep(0.02)
"""
READER = "import time\nwhile True:\n    with open('out/metrics.jsonl'): time.sleep(0.002)"


@pytest.fixture
def start():
    started = []

    def start_python(*words):
        started.append(psutil.Popen([sys.executable, "-c", *words]))
        return started[-1]

    yield start_python
    for each in started:
        each.kill()
        each.wait()


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("name", ["metrics.jsonl", "trainer_state.json"])
def test_a_job_that_closes_its_log_after_each_write_is_seen_at_it(start, name):
    os.mkdir("out")
    job = Following("out", processes=(processes := []))
    processes.append(start(WRITER, name))
    job.copier.start()
    about, until_s = job.launch / "about.jsonl", time.monotonic() + 60
    while not (about.exists() and '"job"' in about.read_text()) and time.monotonic() < until_s:
        time.sleep(0.05)
    job.copier.finish()
    assert json.loads(about.read_text().splitlines()[-1])["owner"] == "job"


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_a_file_that_the_job_only_reads_is_not_its_own(start):
    write("", "out/metrics.jsonl")
    job = Following("out", processes=[start(READER)])
    append(records(1, 1), "out/metrics.jsonl")
    job.look()  # a first look that met this test's own write would rightly leave the file alone, and record nothing
    job.copier.start()
    for step in range(2, 13):
        append(records(step, step), "out/metrics.jsonl")
        time.sleep(0.05)
    job.copier.finish()
    assert '"job"' not in (job.launch / "about.jsonl").read_text()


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
