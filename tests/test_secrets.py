"""Secrets are planted in each kind of input, and looked for in every output."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import psutil
import pytest
from typer.testing import CliRunner

import runlog
from runlog.cli.app import app
from runlog.live.job import stacks
from tests.launches import launch, steps
from tests.support import healthy, write

MARK = "Zq81"  # every planted secret repeats it, so that a part of one is found too
SECRET = f"{MARK}x{MARK}y{MARK}"
SETTINGS = {"lr": 0.1, "hf_token": SECRET, "wandb": {"key": SECRET}, "uri": f"https://me:{SECRET}@host.invalid"}
COMMAND = ["python", "train.py", "--hf_token", SECRET, f"--api-key={SECRET}", f"a.b.token={SECRET}"]
DEATH = [
    "Traceback (most recent call last):",
    '  File "launch.py", line 9, in main',
    f"RuntimeError: {'.' * 270} https://me:{SECRET * 3}@host.invalid",  # cut in the middle of the secret
]


def console():
    lines = [f"{line} uri=https://me:{SECRET}@host.invalid" for line in steps(1, 30)]
    return write("\n".join([f"Namespace(seed=1, hub_token='{SECRET}')", *lines, *DEATH, ""]), "train.log")


def launcher():
    died = f"subprocess.CalledProcessError: Command '{COMMAND}' died with <Signals.SIGKILL: 9>."
    return write("\n".join([*steps(1, 30), *DEATH[:2], died, ""]), "train.log")


def records():
    rows = [row | {"api_key": SECRET, "note": f"HF_TOKEN={SECRET}"} for row in healthy(30)]
    rows[5]["lr"] = f"password={SECRET}"
    rows.append({"run_status": "failed", "run_exception": "OSError", "run_message": f"Bearer {SECRET} was refused"})
    return write(f"+ wandb login {SECRET * 4}\n" + "".join(f"{json.dumps(row)}\n" for row in rows))


def config():
    write(healthy(30), "out/log.jsonl")
    write(json.dumps(SETTINGS | {"argv": COMMAND}), "out/config.json")
    return "out"


def folder_names():
    for seed in (1, 2):
        write(healthy(30, seed=seed), f"sweep/hf_token={SECRET}{seed},seed={seed}/log.jsonl")
    return f"sweep/hf_token={SECRET}1,seed=1"


def mlflow():
    run = f"mlruns/0/{'1' * 32}"
    write("experiment_id: '0'\nname: Default\n", "mlruns/0/meta.yaml")
    write(f"run_id: '{'1' * 32}'\nrun_name: first\nexperiment_id: '0'\nstatus: 3\n", f"{run}/meta.yaml")
    write("".join(f"{1700000000000 + step} {3 - step / 99} {step}\n" for step in range(30)), f"{run}/metrics/loss")
    write(SECRET, f"{run}/params/hf_token")
    write(f"https://me:{SECRET}@host.invalid/a.git", f"{run}/tags/mlflow.source.git.repoURL")
    return run


def earlier_run_folder():
    launch(steps(1, 30), command=COMMAND)
    return "job"


def earlier_parquet():
    runlog.export(runlog.load(write(healthy(30))), "old.parquet")
    about = json.loads(pl.read_parquet_metadata("old.parquet")["runlog"])
    about |= {
        "params": {"hf_token": SECRET},
        "tags": {"command": " ".join(COMMAND)},
        "status": "failed",
        "ending": {"cause": "exception", "evidence": f"Command '{COMMAND}' died"},
        "flaws": [["skipped-line", "log.jsonl", f"'HF_TOKEN={SECRET}'", 1, None, None]],
    }
    pl.read_parquet("old.parquet").write_parquet("old.parquet", metadata={"runlog": json.dumps(about)})
    return "old.parquet"


def printed(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code in (0, 1), done.output
    return done.stdout + done.stderr


def outputs_of(path):
    other = write(healthy(30), "other/other.jsonl")
    for command, formats in {
        ("summarize", path): "text json markdown csv",
        ("summarize", path, other): "text markdown",
        ("validate", path): "text json github junit",
        ("compare", other, path): "text json markdown",
        ("inspect", path): "text json",
    }.items():
        for name in formats.split():
            yield f"{command[0]} as {name}", printed(*command, "--format", name)
    for name in ("page.html", "page.svg"):
        printed("summarize", path, "--save", name)
        yield name, Path(name).read_text()
    for name in ("to.jsonl", "to.csv", "to.json"):
        yield name, printed("export", path, "-o", name) + Path(name).read_text()
    printed("export", path, "-o", "to.parquet")
    yield "to.parquet", pl.read_parquet("to.parquet").write_csv() + pl.read_parquet_metadata("to.parquet")["runlog"]
    run = runlog.load(path)
    yield "the library", repr((run.name, run.params, run.tags, run.ending, run.restarts, run.notes, run.steps.columns))
    yield "findings", repr([(each.message, each.value) for each in runlog.validate(run).findings])


@pytest.mark.parametrize(
    "plant", [console, launcher, records, config, folder_names, mlflow, earlier_run_folder, earlier_parquet]
)
def test_no_output_holds_a_secret(plant, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    outputs = list(outputs_of(str(plant())))
    assert [(name, line) for name, text in outputs for line in text.splitlines() if MARK in line] == []
    assert any("(hidden)" in text for _, text in outputs)


def test_a_sweeps_names_hold_no_secret():
    folder_names()
    assert MARK not in printed("summarize", "sweep") + printed("summarize", "sweep", "--group-by", "hf_token")


def test_a_starter_dialect_holds_no_secret():
    shown = printed("inspect", write("".join(f"{row} ~ 2.{row} --token {SECRET}\n" for row in range(30)), "a.log"))
    assert "Zq" not in shown
    dialect = write(shown[shown.index("[mine]") :], "mine.toml")
    assert runlog.load("a.log", dialects=[dialect]).steps["step"].to_list() == list(range(30))


def test_an_error_holds_no_secret():
    with pytest.raises(runlog.RunlogError, match=r"me:\(hidden\)@"):
        runlog.load(f"postgresql://me:{SECRET}@host.invalid/runs")


def test_what_a_training_loop_records_holds_no_secret():
    with runlog.StepLogger("log.jsonl") as log:
        log.end(OSError(f"cannot reach https://me:{SECRET}@host.invalid"))
    assert json.loads(Path("log.jsonl").read_text())["run_message"] == "cannot reach https://me:(hidden)@host.invalid"
    tracker = runlog.InMemoryTracker()
    tracker.start_run("first")
    tracker.log_param("hf_token", SECRET)
    assert json.loads(tracker.export_to_json())["params"] == {"hf_token": "(hidden)"}


def test_a_watch_holds_no_secret(no_gpu):
    shown = printed(
        "watch", launcher(), "--count", 1, "--format", "json", "--record", "seen", "--on-alert", "cat >>sent"
    )
    for text in (shown, Path("seen").read_text(), Path("sent").read_text()):
        assert "(hidden)" in text and MARK not in text


def test_a_job_gets_its_secret_and_only_its_own_output_keeps_it():
    job = [sys.executable, "-c", "import sys; raise OSError(sys.argv)", "--hf_token", SECRET]
    wrapper = [sys.executable, "-m", "runlog", "run", "--out", "job", "--on-alert", "cat >>job/sent", "--"]
    done = subprocess.run([*wrapper, *job], capture_output=True, text=True, timeout=60, umask=0, check=False)
    assert [line for line in done.stderr.splitlines() if MARK in line] == [f"OSError: {['-c', '--hf_token', SECRET]}"]
    (holder,) = (each for each in Path("job").rglob("*") if each.is_file() and MARK in each.read_text())
    assert (holder.name, os.stat(holder).st_mode & 0o777) == ("output.log", 0o660)


def test_a_stack_dump_holds_no_secret(monkeypatch):
    """py-spy begins with the command line of the process."""
    os.chmod(write(f"#!/bin/sh\necho 'Process 7: {' '.join(COMMAND[:4])}'\n", "bin/py-spy"), 0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"))
    assert stacks.dump([psutil.Process()], "0").text.endswith("python train.py --hf_token (hidden)\n")
