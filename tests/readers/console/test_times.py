"""Step times that a log states only in a roundabout way."""

import pytest

from tests.printed import bar, lines, loss_at
from tests.support import has, summary


def epochs(closing):
    """Six epochs of 100 steps, each followed by a line of its own."""

    def epoch(n):
        return lines(lambda b: f"epoch {n} step {20 * b}/100 loss {loss_at(100 * n + 20 * b)}", 5) + closing(n)

    return lines(epoch)


def every_hundredth(rest):
    return lines(lambda n: f"iter {100 * n}/5000 loss {loss_at(n)} {rest(n)}", 12)


def loop_without_times(first, count):
    return lines(lambda n: f"iter {first + n} epoch {(first + n) / 30:.2f} loss {loss_at(first + n)}", count)


def loop_without_epochs(first, count):
    return lines(lambda n: f"iteration {first + n} : loss : {loss_at(first + n)}", count)


def left(seconds):
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


TIMES_MS = {
    "an epoch's time in other words": (epochs(lambda n: f"Training time takes about: 2.{n % 2}1 minutes"), 1206),
    "a unit in brackets": (epochs(lambda n: "time consumption: 0.50(min)"), 300),
    "the first and larger of two times is training's": (
        epochs(lambda n: "Elapsed time for epoch: 40.5\nTime for epoch: 3.5"),
        405,
    ),
    "a line of both splits is no evaluation's": (epochs(lambda n: f"Epoch {n} train: 0.5 val: 0.6 (70s)"), 700),
    "a clock in each of two blocks": (
        lines(lambda n: f"time: {left(30 * n)}\nepoch {n} loss {loss_at(n)}\ntime: {left(30 * n + 4)}", 12),
        30_000,
    ),
    "the time left shows a hundred steps' seconds": (
        every_hundredth(lambda n: f"eta: {left(120 * (50 - n))} time: {120 + n % 3 - 1}.5"),
        1205,
    ),
    "the time left shows one step's milliseconds": (
        every_hundredth(lambda n: f"eta: {left(12 * (50 - n))} time: {120 + n % 3 - 1}.5"),
        120.5,
    ),
    "nothing shows which": (every_hundredth(lambda n: f"time: {120 + n % 3 - 1}.5"), None),
    "too long for one step": (every_hundredth(lambda n: f"spent {300 + n % 3 - 1}.5 s"), 3005),
    "far shorter after one step": (
        lines(
            lambda n: "\n".join(
                f"epoch {n} iter {b} loss {loss_at(200 * n + b)} took {20.5 if b else 0.3} s" for b in range(0, 201, 50)
            )
        ),
        410,
    ),
    "a row for each epoch is not one step": (
        lines(lambda n: f"Epoch {n} [391/391] Tot: 4{n % 2}.5s | Loss: {loss_at(n)}"),
        None,
    ),
    "a colon between the date and the time": (
        lines(lambda n: f"[2021-12-16:17:{10 + n}:29:INFO] step {100 * n} loss {loss_at(n)}"),
        600,
    ),
    "stamps on rare lines": (
        lines(lambda n: f"Epoch {n} starts @ 2020-07-29 1{n}:00:00\n" + loop_without_times(30 * n, 30)),
        120_000,
    ),
    "an estimate of the time left that a slow start raised": (
        every_hundredth(lambda n: f"eta: {left(220 * (50 - n))} time: {120 + n % 3 - 1}.5"),
        1205,
    ),
    "whole seconds, with a pause after each seventh row": (
        lines(lambda n: f"10:{left(int(1.2 * n) + 5 * (n // 7))[2:]} step {10 * n} loss {loss_at(n)}", 200),
        120,
    ),
    "a named step time is not held against the time left": (
        every_hundredth(lambda n: f"eta: {left(2 * (50 - n))} step_time: 2.0s"),
        2000,
    ),
    "a time since the epoch began is no interval": (
        lines(lambda n: lines(lambda b: f"epoch {n} iter {100 * b} loss {loss_at(3 * n + b)} took {70 * b}.5 s", 3)),
        None,
    ),
    "whole seconds that repeat are no running clock": (epochs(lambda n: f"Epoch time: {50 if n > 1 else 9}s"), 500),
    "a bare count under a clock's word": (lines(lambda n: f"step {n} loss {loss_at(n)} tot {32 * n}", 20), None),
    "an epoch's time under a step's name, by the clock": (
        lines(lambda n: f"10:{n:02}:00 Epoch[{n}] Iteration[100/100] Loss: {loss_at(n)} Time per batch: 59.5"),
        595,
    ),
    "a bar of epochs over printed steps": (
        "".join(bar(n, 9, 30.0) + "\n" + loop_without_epochs(25 * n, 25) for n in range(9)),
        1200,
    ),
    "a slow evaluation's time after the epoch's": (epochs(lambda n: "Time taken: 20s\nTime taken: 90s"), None),
    "a clock that stands still": (epochs(lambda n: "time: 0.0"), None),
}


@pytest.mark.parametrize("name", TIMES_MS)
def test_the_step_time(name):
    text, expected_ms = TIMES_MS[name]
    has(summary(text), {"latency/p50_ms": expected_ms}, rel=0.05)


def test_a_mean_since_the_start_gives_no_percentiles():
    times_s = [3.3, *(0.3 + 0.02 * (-1) ** n for n in range(199))]
    report = summary(lines(lambda n: f"step {n} loss {loss_at(n)} avg_step_time {sum(times_s[:n]) / n:.4f}s", 200))
    has(report, {"latency/mean_ms": 1000 * sum(times_s) / 200, "latency/p99_ms": None}, rel=0.001)


def test_a_mean_of_each_window_keeps_its_percentiles():
    report = summary(lines(lambda n: f"step {10 * n} loss {loss_at(n)} avg_step_time {0.3 + n % 2 / 10:.4f}s", 200))
    has(report, {"latency/p99_ms": 400})


def test_a_mean_that_leaps_is_none_since_the_start():
    def time_s(n):
        return 0.1 + n % 2 / 50 if n < 60 else 0.25

    has(summary(lines(lambda n: f"step {n} loss 1.5 avg_step_time {time_s(n):.4f}s", 200)), {"latency/p99_ms": 250})
