"""Writing logs, running runlog on them, and reading its answers."""

import json
import math
import os
import random
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import runlog
from runlog.cli.app import app
from runlog.live.events import Ended, Found
from runlog.live.plan import Clock, WatchPlan
from runlog.live.session import Watch
from runlog.model.settings import ReadOptions, Settings
from runlog.rules.registry import built_in
from tests.formats import safetensors

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "fixtures"
TRACKERS = FIXTURES / "trackers"
COMMAND = [sys.executable, "-m", "runlog"]
MIB, GIB = 2**20, 2**30


def healthy(count, start=0, ms=250.0, noise=0.02, seed=0, tokens=8192):
    rng, rows = random.Random(seed), []
    for step in range(start, start + count):
        loss = (2 + 7 / math.sqrt(1 + step / 40)) * rng.gauss(1, 0.01)
        row = {
            "step": step,
            "train_loss": loss,
            "grad_norm": rng.lognormvariate(0, 0.1),
            "lr": 3e-4,
            "gpu_util_pct": 95,
        }
        rows.append(taking(row, ms * rng.gauss(1, noise), tokens))
    return rows


def taking(row, ms, tokens=8192):
    return row | {"wall_ms": ms, "tokens_per_sec": tokens * 1000 / ms}


def jsonl(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


def write(content, name="log.jsonl", mode="wb"):
    """Rows (a list), one JSON document (a dict), text or bytes."""
    if isinstance(content, list | dict):
        content = jsonl(content) if isinstance(content, list) else json.dumps(content)
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return path


def append(content, name="log.jsonl"):
    return write(content, name, "ab")


def load(content, **options):
    return runlog.load(content if isinstance(content, Path) else write(content), **options)


def summary(content, reading=None, **settings):
    return runlog.summarize(load(content, **reading or {}), **settings)


def validation(content, *contract, **settings):
    return runlog.validate(load(content), *contract, **settings)


def has(report, expected, rel=1e-9):
    wanted = {
        key: pytest.approx(value, rel=rel, nan_ok=True) if isinstance(value, int | float) else value
        for key, value in expected.items()
    }
    assert {key: report.metrics[key] for key in expected} == wanted


def notes(report):
    return " ".join(report.notes)


def alarms(report):
    return {each.rule for each in report.findings if each.severity != "note"}


def finding(report, rule, **expected):
    """The one finding of this rule, which must have these attributes."""
    (found,) = (
        each for each in report.findings if each.rule == rule and each.field == expected.get("field", each.field)
    )
    assert {key: getattr(found, key) for key in expected} == expected
    return found


def result(report, rule):
    return next(check.result for check in report.checks if check.rule == rule)


def cli(*arguments, code=0, stdin=None):
    """Runs a command in this process."""
    done = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"bare {word} in JSON"))


def answer(*arguments, **options):
    return strict_json(cli(*arguments, "--format", "json", **options).stdout)


def process(*command, env=None, code=0, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=60, env=os.environ | (env or {}), **options
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout[-800:] + done.stderr[-800:]
    return done


def disk_full_at(size_bytes):
    """A `preexec_fn` after which no file can grow past this size. Python ignores the signal, and gets an error."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))


def checkpoint(folder, specs):
    """A sound rank folder, from {tensor: (full_shape, shard_dim, shard_sizes)}."""
    ranks = len(next(iter(specs.values()))[2])
    described = {name: dict(zip(("full_shape", "shard_dim", "shard_sizes"), spec)) for name, spec in specs.items()}
    write({"num_ranks": ranks, "tensor_specs": described}, f"{folder}/metadata.json")
    for rank in range(ranks):
        shapes = {name: [*shape[:dim], sizes[rank], *shape[dim + 1 :]] for name, (shape, dim, sizes) in specs.items()}
        write(safetensors(shapes), f"{folder}/rank_{rank}.safetensors")
    return Path(folder)


def recording(samples, name="gpu.jsonl"):
    """From dictionaries with a time and readings."""
    start = {"type": "start", "time": samples[0]["time"], "schema": 1}
    return append([start, *({"type": "gpu", "index": 0} | each for each in samples)], name)


class Watched:
    """A watch on a clock of our own: each action runs in one wait, and the watch stops after the last."""

    def __init__(self, actions, path="log.jsonl", contract="health", run=None, **plan):
        paths = (path,) if isinstance(path, str | os.PathLike) else tuple(path or ())
        self.now_s, self.said, pending = 0.0, [], list(actions)

        def wait(seconds):
            self.now_s += seconds
            if not pending:
                return True
            if action := pending.pop(0):
                action()
            return False

        clock = Clock(wait, lambda: self.now_s, lambda: self.now_s)
        self.watch = Watch(
            WatchPlan(paths, **plan), ReadOptions(run=run), built_in(contract), Settings(), clock, self.said.append
        )
        self.events = list(self.watch.events())
        self.findings = [event.finding for event in self.of(Found)]
        self.summary = self.of(Ended)[-1].summary

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]
