import json
import math
import os
import signal
import stat
import sys
from dataclasses import fields
from pathlib import Path

import polars as pl
import pytest

import runlog
from runlog.model.ending import Ending
from tests.formats import torch_zip
from tests.support import (
    COMMAND,
    FIXTURES,
    TRACKERS,
    checkpoint,
    cli,
    disk_full_at,
    has,
    healthy,
    load,
    process,
    recording,
    strict_json,
    write,
)

SOURCES = [
    "resumed.jsonl",
    "diverged.jsonl",
    "tracker-export.json",
    "trackers/wandb",
    "trackers/tb_resumed",
    "trackers/hf_trainer",
    "trackers/hf_trainer/console_stdout.txt",
]


def exported(run, suffix):
    runlog.export(run, f"out.{suffix}", force=True)
    return runlog.load(f"out.{suffix}")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv", "json"])
def test_an_export_reads_back_to_the_same_figures(source, suffix):
    run = runlog.load(FIXTURES / source)
    expected = runlog.summarize(run).metrics
    if suffix == "json" and run.step_unit == "row":  # which makes steps of the rows' numbers
        expected = {key: value for key, value in expected.items() if key.startswith(("steps/count", "loss"))}
    has(runlog.summarize(exported(run, suffix)), expected)


def test_parquet_keeps_a_whole_run_folder():
    for rank in range(2):
        rows = [row | {"note": "é", "timestamp": 1.7e9 + row["step"]} for row in healthy(30, seed=rank)]
        rows[3]["lr"], rows[4]["grad_norm"], rows[5]["train_loss"], rows[6]["step"] = "fast", None, math.nan, 6.5
        write(["a banner", *rows], f"run/rank{rank}.jsonl")
    checkpoint("run/step_4", {"w": ([2], 0, [1, 1])})
    write({"net": {"host_state_bytes": 5}}, "run/memory.json")
    recording(
        [{"time": 1.7e9 + second, "power_w": 100, "throttle": ["hw_thermal"]} for second in range(9)], "run/gpu.jsonl"
    )
    run = runlog.load("run")
    copy = exported(run, "parquet")
    before, after = runlog.summarize(run), runlog.summarize(copy)
    has(after, before.metrics)
    assert after.diagnosis == before.diagnosis and runlog.validate(copy).checks == runlog.validate(run).checks
    assert [(each.file, each.line, each.message) for each in after.findings] == [
        (each.file, each.line, each.message) for each in before.findings
    ]


def test_parquet_opens_in_plain_polars_under_contract_names():
    runlog.export(load([{"iter": step, "loss": 2.0, "dt": 0.25, "kl": step} for step in (0, 1, 1)]), "out.parquet")
    frame = pl.read_parquet("out.parquet")
    assert frame.filter("_survives").select("step", "train_loss", "wall_ms", "kl").rows() == [
        (0, 2, 250, 0),
        (1, 2, 250, 1),
    ]
    assert strict_json(pl.read_parquet_metadata("out.parquet")["runlog"])["version"] == 2


def test_jsonl_is_strict_and_keeps_a_choice_of_key():
    run = load(
        [{"step": 0, "nll": "NaN", "loss": 9, "tps": 5}, {"step": 1, "nll": 2.5, "loss": 9}],
        map={"train_loss": "nll"},
        steps=(0, 0),
    )
    runlog.export(run, "out.jsonl")
    assert strict_json(Path("out.jsonl").read_text()) == {
        "step": 0,
        "train_loss": "NaN",
        "tokens_per_sec": 5,
        "original/loss": 9,
    }


def test_what_a_format_cannot_hold_is_said():
    assert "params" in cli("export", TRACKERS / "wandb", "-o", "out.csv").stderr
    assert cli("export", TRACKERS / "wandb", "-o", "out.parquet").stderr == ""


def test_a_file_is_replaced_only_by_force_and_an_input_never():
    text = write(healthy(3), "run/train.jsonl").read_text()
    write("mine", "out.csv")
    assert "--force" in cli("export", "run", "-o", "out.csv", code=2).stderr and Path("out.csv").read_text() == "mine"
    os.link("run/train.jsonl", "link.jsonl")
    for target in ("run/train.jsonl", "run/../run/train.jsonl", "link.jsonl"):
        assert "is an input" in cli("export", "run", "-o", target, "--force", code=2).stderr
    assert Path("run/train.jsonl").read_text() == text


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(suffix):
    write("old", f"out.{suffix}")
    done = process(
        *COMMAND,
        "export",
        FIXTURES / "healthy.jsonl",
        "-o",
        f"out.{suffix}",
        "--force",
        code=2,
        preexec_fn=disk_full_at(2000),
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert "cannot write" in done.stderr and [(path.name, path.read_text()) for path in Path().iterdir()] == [
        (f"out.{suffix}", "old")
    ]


def test_parquet_keeps_every_fact_of_a_log():
    write(healthy(30), "run/logs/train.jsonl")
    for name in ("step_10/model.pt", "step_10/optimizer.pt", "step_20/model.pt"):
        write(torch_zip(), f"run/ckpt/{name}")
    run = runlog.load("run")
    run.log.ending = Ending("gpu-oom", "CUDA out of memory \udc80", "OutOfMemoryError", 3, "a.err", 8, 29, 90)
    run.log.restarts = [Ending("signal", is_sigkill=True)]
    copy = exported(run, "parquet")
    apart = {"source", "format", "table", "inputs", "files", "hints", "checkpoints"}
    assert [
        each.name
        for each in fields(run.log)
        if each.name not in apart and vars(copy.log)[each.name] != vars(run.log)[each.name]
    ] == []
    has(runlog.summarize(copy), {"checkpoint/resume_from": "ckpt/step_10", "checkpoint/steps_lost": 19})
    assert "why the job died" in runlog.export(run, "out.csv")


@pytest.mark.parametrize(("change", "said"), [({"version": 3}, "Upgrade"), ({"ending": {"cause": 5}}, "damaged")])
def test_metadata_that_is_newer_or_damaged_is_refused(change, said):
    runlog.export(load(healthy(3)), "out.parquet")
    about = json.loads(pl.read_parquet_metadata("out.parquet")["runlog"]) | change
    pl.read_parquet("out.parquet").write_parquet("new.parquet", metadata={"runlog": json.dumps(about)})
    assert said in cli("summarize", "new.parquet", code=2).stderr


@pytest.mark.parametrize("target", ["contract.json", "gpu.jsonl", "sweep/b.jsonl", "sweep/config.json"])
def test_nothing_that_is_read_is_written_into(target):
    write(healthy(3), "sweep/a.jsonl"), write(healthy(3), "sweep/b.jsonl"), write({"lr": 1}, "sweep/config.json")
    write({"extends": "health"}, "contract.json"), recording([{"time": 0, "util_pct": 9}])
    before, options = Path(target).read_text(), ("--contract", "contract.json", "--telemetry", "gpu.jsonl")
    assert "is an input" in cli("export", "sweep", "--run", "a", *options, "-o", target, "--force", code=2).stderr
    assert Path(target).read_text() == before


def test_a_dialect_file_is_an_input():
    dialect = write("", "mine.toml")
    os.symlink(dialect, "out.csv")
    with pytest.raises(runlog.RunlogError, match="is an input"):
        runlog.export(load(healthy(3), dialects=[dialect]), "out.csv", force=True)


def test_a_page_is_saved_again_beside_checkpoints():
    write(healthy(3), "run/train.jsonl"), write(torch_zip(), "run/step_2.pt"), write("old", "run/page.html")
    cli("summarize", "run", "--no-plot", "--save", "run/page.html")
    assert "step_2.pt" in Path("run/page.html").read_text()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(mode):
    write("old", "out.csv").chmod(mode)
    runlog.export(load(healthy(3)), "out.csv", force=True)
    assert stat.S_IMODE(os.stat("out.csv").st_mode) == mode and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_old_file_and_nothing_else(number):
    program = f"""
import os, signal
from runlog.analysis.outputs import replacing
signal.signal({number:d}, signal.SIG_DFL)
with replacing("out.csv", [], force=True) as file:
    assert os.fstat(file.fileno()).st_mode & 0o077 == 0
    os.kill(os.getpid(), {number:d})
"""
    write("old", "out.csv")
    process(sys.executable, "-c", program, code=-number)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.csv", "old")]


def printed(line, count=12):
    return "".join(f"{line(n)}\n" for n in range(1, count + 1))


def test_epochs_beside_a_step_that_never_moves_stay_epochs():
    runlog.export(load(printed(lambda n: f"epoch: {(n + 7) // 8} step: 2502, loss is {5 / n:.4f}", 16)), "out.parquet")
    report = runlog.summarize(runlog.load("out.parquet"))
    assert (report.step_unit, report.metrics["steps/last"]) == ("epoch", 2)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (printed(lambda n: f"iter {100 * n} loss {5 / n:.4f} interval_runtime 30.0s"), {"latency/p50_ms": 300}),
        (printed(lambda n: f"epoch {n} loss {5 / n:.4f} val_loss {6 / n:.4f} val_mae {9 / n}"), {"score/best": 0.75}),
    ],
    ids=["the time of several steps", "a score that could be a loss"],
)
def test_a_figure_is_the_same_in_an_export(text, expected, suffix):
    runlog.export(load(text), f"out.{suffix}")
    has(runlog.summarize(runlog.load(f"out.{suffix}")), expected)
