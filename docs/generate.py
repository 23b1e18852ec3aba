"""Writes what follows from the code: completions, the docs' generated tables and the README's pictures.

From the project's root: python -m docs.generate
"""

import ctypes
import os
import re
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pynvml
from typer.completion import get_completion_script
from typer.testing import CliRunner

from docs.screenshots import screenshot
from runlog.cli.app import app
from runlog.live.feed import Feed
from runlog.live.plan import Clock, WatchPlan
from runlog.live.session import Watch
from runlog.model.settings import ReadOptions, Settings
from runlog.render.canvas import Canvas
from runlog.render.screen.run_page import RunPage
from runlog.rules.registry import RULES, built_in
from tests.standin import gpus

ROOT = Path(__file__).resolve().parents[1]
SHELLS = {"bash": "runlog.bash", "zsh": "_runlog", "fish": "runlog.fish", "powershell": "runlog.ps1"}


def printed(*arguments):
    with chdir(ROOT):
        return CliRunner().invoke(app, arguments, env={"COLUMNS": "80"}, catch_exceptions=False).stdout


def with_block(name, block):
    """Return the page, with `block` between its two `generated` comments."""
    return re.sub(
        r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end generated -->)", lambda _: block, (ROOT / name).read_text("utf-8")
    )


def with_screens(name):
    """Return the page, with the first two paragraphs of what it prints under each command of a `console` block."""

    def screen(block):
        paragraphs = printed(*block[2].split()).split("\n\n")
        return block[1] + "\n\n".join(paragraphs[:2]) + "\n```"

    return re.sub(r"(?s)(```console\n\$ runlog (.*?)\n).*?```", screen, (ROOT / name).read_text("utf-8"))


def texts():
    """Return the right content of each generated text file, by its path."""
    rules = "".join(
        f"| `{each.name}` | {each.gate or ''} | {each.finds} | {each.pretrain} | {each.health} |\n"
        for each in RULES.values()
    )
    dialect = (ROOT / "docs/examples/arrows.toml").read_text("utf-8")
    scripts = {
        name: get_completion_script(prog_name="runlog", complete_var="_RUNLOG_COMPLETE", shell=shell)
        for shell, name in SHELLS.items()
    }
    return {f"completions/{name}": f"{script}\n" for name, script in scripts.items()} | {
        "docs/contract.md": with_block(
            "docs/contract.md", f"| Rule | Gate | Finds | pretrain | health |\n|---|---|---|---|---|\n{rules}"
        ),
        "docs/console.md": with_block("docs/console.md", f"```toml\n{dialect}```\n"),
        "README.md": with_screens("README.md"),
    }


def summary_picture():
    with mock.patch.object(Canvas, "of", return_value=Canvas(80, has_colour=True)):
        text = printed("summarize", "fixtures/recorded.jsonl")
    return screenshot(text, 80, "runlog summarize fixtures/recorded.jsonl")


def watch_picture():
    """Draw a watch of the stand-in driver beside a log that diverges, on a clock that does not wait."""
    os.environ |= gpus("throttled", count=4)
    pynvml.nvmlLib = ctypes.CDLL(f"{os.environ['LD_LIBRARY_PATH']}/libnvidia-ml.so.1")
    lines = (ROOT / "fixtures/diverged.jsonl").read_text().replace("}", ', "total_steps": 2000}').splitlines(True)
    canvas, feed, screen, rounds = Canvas(100, has_colour=True), Feed(["train.jsonl"]), RunPage(), []

    def wait(_):
        feed.publish(watch)
        with open("train.jsonl", "a") as log:
            log.writelines(lines[4 * len(rounds) : 4 * len(rounds) + 4])
        rounds.append(None)
        return len(rounds) > 62

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        clock = Clock(wait, lambda: len(rounds), lambda: 1_790_000_000 + len(rounds))
        watch = Watch(
            WatchPlan(("train.jsonl",)), ReadOptions(), built_in("health"), Settings(), clock, feed.said.append
        )
        for event in watch.events():
            feed.take(watch, event)
    shown = screen.lines(feed.snapshot, canvas, height=28)
    while not screen.panels.is_complete:
        shown = screen.lines(feed.snapshot, canvas, height=28)
    return screenshot(canvas.text(shown), canvas.width, "runlog watch train.jsonl")


if __name__ == "__main__":
    for path, text in texts().items():
        (ROOT / path).write_text(text, "utf-8")
    (ROOT / "docs/summary.svg").write_text(summary_picture(), "utf-8")
    (ROOT / "docs/watch.svg").write_text(watch_picture(), "utf-8")
