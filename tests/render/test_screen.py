"""The live screen, through Textual's pilot. The watch takes its turns in the test's own thread."""

import asyncio
import math
import os
import time

import pytest
from rich.cells import cell_len

from runlog.live import throttle
from runlog.live.activity import TAIL_BYTES, lines_of_tail
from runlog.live.feed import Feed
from runlog.live.plan import Clock, WatchPlan
from runlog.live.session import Watch
from runlog.model.settings import ReadOptions, Settings
from runlog.render.canvas import Canvas
from runlog.render.screen import panels
from runlog.render.screen.app import WatchApp
from runlog.rules.registry import built_in
from tests.support import write

pytestmark = pytest.mark.usefixtures("no_gpu")


@pytest.fixture(autouse=True)
def no_work_is_put_off(monkeypatch):
    monkeypatch.setattr(throttle, "CHEAP_S", math.inf)
    monkeypatch.setattr(throttle, "_MOST_SAVED_S", math.inf)
    monkeypatch.setattr(panels, "_FRAME_S", math.inf)


def shown(path, *moves, size=(80, 24), has_unicode=True):
    """Return the screen's text after a watch's first round, and after each move, which is some keys."""
    feed, texts = Feed([path]), []

    async def drive():
        app = WatchApp(feed, Canvas(has_unicode=has_unicode), lambda: False)
        async with app.run_test(size=size) as pilot:
            for move in ("", *moves):
                await pilot.press(*move.split())
                await pilot.pause(0)
                feed.publish(watch)
                app.screen.redraw()
                lines = [app.screen.sheet.render_line(y).text for y in range(app.screen.sheet.size.height)]
                assert all(cell_len(line) == size[0] for line in lines) and app.return_value is None
                texts.append("\n".join(line.rstrip() for line in lines))

    def wait(_):
        feed.publish(watch)
        asyncio.run(drive())
        return True

    watch = Watch(WatchPlan((path,)), ReadOptions(), built_in("health"), Settings(), Clock(wait), print)
    for event in watch.events():
        feed.take(watch, event)
    return texts


def line_of(steps, slope=1):
    """A run whose `height` is `slope` times the step, and whose `depth` falls below zero."""
    return [
        {"step": n, "max_steps": 900, "loss": 900 / (n + 100), "height": slope * n, "depth": 9 - n}
        for n in range(steps)
    ]


def row(text, name):
    return next(line for line in text.splitlines() if name in line).split()


def test_the_board_opens_runs_and_overlays_the_chosen():
    write(line_of(401), "logs/fine.jsonl")
    write([*line_of(200, slope=3), {"step": 200, "loss": math.nan}], "logs/ruined.jsonl")
    os.utime(write([*line_of(50), {"step": 50, "loss": math.nan}], "logs/past.jsonl"), (time.time() - 3 * 86400,) * 2)
    board, opened, old, overlaid = shown(
        "logs", "enter", "escape end enter", "escape home space down space m / h enter"
    )
    assert [line[2:].split()[0] for line in board.splitlines()[2:5]] == ["ruined", "fine", "past"]
    assert row(board, "fine")[1:3] == ["running", "400/900"] and "1.800" in row(board, "fine")
    assert row(board, "past")[1:4] == ["old", "50/900", "3d"] and "q quit" in board.splitlines()[-1]
    assert "error non-finite" in opened and '{"step": 200, "loss": NaN}' in opened
    assert "step 50 of 900" in old and "error non-finite" in old
    assert "1: ruined · 2: fine" in overlaid and "1: 597  2: 400" in overlaid and "train_loss" not in overlaid


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_the_grid_reads_zooms_smooths_and_filters(size):
    moves = "m", "left left left", "plus", "s s l", "0 / d * h enter", "/ z", "escape", "escape"
    run, grid, read, zoomed, smoothed, filtered, nothing, cleared, back = shown(
        str(write(line_of(401))), *moves, size=size
    )
    assert "step 400 of 900" in run and "all runs" not in run and "step 400 of 900" in back
    assert "metrics 1 to 3 of 3" in grid and "last  1.8" in grid and "last  -391" in grid
    assert "at 380  380" in read and "at 380  1.875" in read  # two stops of 400 / 40 steps from the end
    assert "steps 200 to 400" in zoomed and "at 380  380" in zoomed
    assert "smoothing 0.9" in smoothed and "train_loss  log scale" in smoothed and "at 380  380" in smoothed
    assert "of 1" in filtered and "depth" in filtered and "cursor 380" not in filtered
    assert "No metric matches" in nothing and "of 3" in cleared


def test_many_metrics_and_many_runs_scroll():
    for index in range(30):
        write([each | {f"k{key}": key for key in range(9)} for each in line_of(3 + index)], f"logs/r{index}.jsonl")
    first, last, grid, lower = shown("logs", "end", "home m", "down")
    assert "rows 1 to" in first and "r29" not in first and "to 30 of 30" in last and row(last, ">")[1] == "r29"
    assert "metrics 1 to 4 of 12" in grid and "metrics 5 to 8 of 12" in lower


def test_a_logs_text_is_inert_and_an_ascii_terminal_gets_ascii():
    printed = "".join(f"step {n} | loss {9 / n:.3f}\n" for n in range(1, 9))
    path = write(
        f"{printed}[bold]x[/] \x1b[31mred\x1b[0m \x1b]0;t\x07 caf\xe9\n10%\r20%\nHF_TOKEN=hf_{'aB3' * 12}\n",
        "[red]a.log",
    )
    texts = shown(str(path), "t", "m s", has_unicode=False)
    assert "[bold]x[/] red \\x1b]0;t\\x07 caf\\xe9\n20%\nHF_TOKEN=(hidden)" in texts[1] and "[red]a.log" in texts[0]
    assert all(text.isascii() for text in texts)


def test_half_a_secret_at_the_start_of_a_tail_is_left_out():
    assert lines_of_tail(b"aB3aB3\n" + b"x" * TAIL_BYTES) == ["x" * TAIL_BYTES]
