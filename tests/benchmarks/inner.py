"""Costs that are measured inside one process: python -m tests.benchmarks.inner WHAT PATH"""

import asyncio
import json
import shutil
import statistics
import sys
import time

import runlog

REFRESHES = 200
LOGGED_STEPS = 50_000


def refresh_ms(path):
    """The mean CPU time of a round that finds five new steps."""
    from runlog.live.events import Stepped
    from runlog.live.plan import Clock, WatchPlan
    from runlog.live.session import Watch
    from runlog.model.settings import ReadOptions, Settings
    from runlog.rules.registry import built_in
    from tests.benchmarks import data

    copy = shutil.copy(path, f"{path}.growing")
    with open(copy, "rb") as file:
        first = sum(1 for _ in file)
    lines = data.as_python_writes(data.steps(first, 5 * REFRESHES)).splitlines(keepends=True)
    costs_s, began_s, counts = [], [], []

    def append_steps(_):
        costs_s.extend(time.process_time() - each for each in began_s[-1:])
        with open(copy, "a") as file:
            file.writelines(lines[5 * len(began_s) : 5 * len(began_s) + 5])
        began_s.append(time.process_time())
        return len(began_s) > REFRESHES

    watch = Watch(
        WatchPlan((copy,)), ReadOptions(), built_in("health"), Settings(), Clock(append_steps), lambda _: None
    )
    counts += [each.metrics["steps/count"] for each in watch.events() if isinstance(each, Stepped)]
    assert counts == list(range(first, first + 5 * REFRESHES + 1, 5)), "a refresh was put off"
    return 1000 * statistics.mean(costs_s)


def key_ms(path):
    """The CPU time from each key of the grid at 160x50 to its first frame, and to the one with every chart redrawn."""
    from runlog.live.feed import Feed
    from runlog.live.plan import Clock, WatchPlan
    from runlog.live.session import Watch
    from runlog.model.settings import ReadOptions, Settings
    from runlog.render.canvas import Canvas
    from runlog.render.screen.app import WatchApp
    from runlog.rules.registry import built_in

    feed, frames_s, costs_ms = Feed([path]), [], {}

    class Timed(WatchApp):
        def post_display_hook(self):
            frames_s.append(time.process_time())

    async def settle(pilot):
        await pilot.pause(0.05)
        while not pilot.app.screen.grid.panels.is_complete:
            await pilot.pause(0.05)
        await pilot.pause(0.05)

    async def press_keys():
        async with Timed(feed, Canvas(has_colour=True), lambda: False).run_test(size=(160, 50)) as pilot:
            await pilot.press("m")
            feed.publish(watch)
            await pilot.pause(0.2)
            await settle(pilot)
            for key in ("left", "left", "l", "l", "plus", "minus", "s", "s", "left", "l", "plus", "0"):
                began_s, frames_s[:] = time.process_time(), []
                await pilot.press(key)
                await settle(pilot)
                costs_ms[f"{len(costs_ms)} {key}"] = [1000 * (frames_s[at] - began_s) for at in (0, -1)]

    def wait(_):
        feed.publish(watch)
        asyncio.run(press_keys())
        return True

    watch = Watch(WatchPlan((path,)), ReadOptions(), built_in("health"), Settings(), Clock(wait), lambda _: None)
    list(watch.events())
    return costs_ms


def logger_us(path):
    with runlog.StepLogger(path) as log:
        began_s = time.perf_counter()
        for step in range(LOGGED_STEPS):
            with log.step(step, tokens=8192) as record:
                record(train_loss=2.5, grad_norm=1.0, lr=3e-4)
        cost_us = 1e6 * (time.perf_counter() - began_s) / LOGGED_STEPS
    assert "polars" not in sys.modules
    assert runlog.validate(runlog.load(path)).ok, "the log does not meet the contract"
    return cost_us


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
