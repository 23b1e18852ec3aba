"""Every threshold that a rule's explanation states, from both sides.

Noise alternates about the level, so medians are exact and its spread can be worked out by hand.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import pytest

import runlog
from runlog.live.events import Found
from tests.support import GIB, Watched, finding, healthy, load, recording, summary, validation, write

NOTE, WARNING, ERROR = "note", "warning", "error"


class Edge(NamedTuple):
    """A threshold. `make` turns a number into a log, and there is a number for each side of the threshold."""

    make: Callable
    outside: float
    inside: float
    gives: str  # the severity inside
    otherwise: str | None = None  # the severity outside, if there is a finding at all


def log(count=1000, every=1, **columns):
    """A column is a value, or a function of the row's number. The loss is 2, and never quite frozen."""
    columns = {"loss": 2} | columns
    rows = [{key: each(row) if callable(each) else each for key, each in columns.items()} for row in range(count)]
    return [
        {"step": every * index} | row | {"loss": row["loss"] * (1 + 1e-7 * sign(index))}
        for index, row in enumerate(rows)
    ]


def sign(row):
    return 1 if row % 2 else -1


def levels(first, *changes):
    """`levels(2, (400, 3))` is 2 until row 400, and 3 from there."""
    return lambda row: [first, *(value for start, value in changes if row >= start)][-1]


def at(rows, value, usual=2):
    return lambda row: value if row in rows else usual(row) if callable(usual) else usual


def noisy(level, width):
    return lambda row: (level(row) if callable(level) else level) + width * sign(row)


def log_noisy(width):
    return lambda row: math.exp(width * sign(row))


def falling(row):
    return 2 + 8 / (1 + row / 20)


def evaluated(*losses, **columns):
    rows = log(10 * len(losses), loss=falling)
    for index, loss in enumerate(losses):
        rows[10 * index + 9] |= {"val_loss": loss} | {key: each[index] for key, each in columns.items()}
    return rows


def by_epoch(rows):
    return [{"epoch" if key == "step" else key: value for key, value in row.items()} for row in rows]


def two_ranks(count=40, **pairs):
    return [
        row | {"rank": rank} | {key: each[rank] for key, each in pairs.items()} for row in log(count) for rank in (0, 1)
    ]


def exactly(losses, **columns):
    return [{"step": step, "loss": loss} | columns for step, loss in enumerate(losses)]


def moving(count):
    return [3 + step % 7 / 10 + 1e-9 for step in range(count)]


def stalling(period, ms, count=1021, **columns):
    return log(count, wall_ms=lambda row: ms if row > 20 and row % period == 0 else 130, **columns)


def counted(rate):
    return log(20, tokens_seen=lambda row: 1000 * row, timestamp=lambda row: 1.7e9 + row, tps=rate)


def averaged(factor):
    columns = {"num_input_tokens_seen": lambda row: 1000 * row, "train_runtime": lambda row: row}
    return log(20, **columns, train_tokens_per_second=1000 * factor)


def by_eighths(*gib):
    return log(20 + 80, memory_gb=lambda row: gib[max(0, row - 20) // 10])


def leaking(share, count=820, key="memory_gb", **columns):
    """The first and the last eighth's medians are 7/8 of the steady rows apart."""
    steady = count - 20
    return log(count, **{key: lambda row: 40 * (1 + share * (row - 20 - steady / 16) / (steady * 7 / 8))}, **columns)


def sampled(count, every_s=1, **readings):
    base = {"util_pct": 99, "memory_used_bytes": 40 * GIB}
    return recording(
        [
            base
            | {"time": every_s * index}
            | {key: each(index) if callable(each) else each for key, each in readings.items()}
            for index in range(count)
        ]
    )


LATE, SPREAD = range(820, 1000, 30), (100, 300, 500)
EDGES = {
    "loss-spike": {
        # Noise of 0.05 in the logarithm is a sigma of 0.05 / 0.6745.
        "z of 6": Edge(
            lambda z: log(loss=at([400], math.exp(z * 0.0741), log_noisy(0.05))), outside=5.9, inside=6.1, gives=NOTE
        ),
        "128 rows, most of them calm": Edge(
            lambda calm: log(loss=lambda row: 1.5 if row == 300 + calm else log_noisy(0.3 * (row < 300))(row)),
            outside=62,
            inside=66,
            gives=NOTE,
        ),
        "20 rows before": Edge(lambda row: log(loss=at([row], 9)), outside=19, inside=20, gives=NOTE),
        "1.2 times": Edge(lambda loss: log(loss=at([400], loss)), outside=2.39, inside=2.41, gives=NOTE),
        "stays 1.25 times": Edge(
            lambda loss: log(loss=levels(2, (900, loss))), outside=2.49, inside=2.51, gives=WARNING, otherwise=NOTE
        ),
        "3 rows at the end": Edge(
            lambda rows: log(loss=levels(2, (1000 - rows, 9))), outside=2, inside=3, gives=WARNING, otherwise=NOTE
        ),
        "recovers from 2 times": Edge(
            lambda loss: log(loss=at(range(400, 415), loss)), outside=3.98, inside=4.02, gives=WARNING, otherwise=NOTE
        ),
        "recovers after 10 rows": Edge(
            lambda rows: log(600, loss=at(range(400, 400 + rows), 9)),
            outside=9,
            inside=10,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "recovers after 1%": Edge(
            lambda rows: log(2000, loss=at(range(400, 400 + rows), 9)),
            outside=19,
            inside=20,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "undoes a tenth": Edge(
            lambda loss: log(loss=levels(12, (40, 2), (900, loss))),
            outside=2.98,
            inside=3.02,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "5 late": Edge(lambda count: log(loss=at(LATE[:count], 9)), outside=4, inside=5, gives=WARNING, otherwise=NOTE),
        "the last fifth": Edge(
            lambda row: log(loss=at([row, *LATE[:4]], 9)), outside=799, inside=800, gives=WARNING, otherwise=NOTE
        ),
        "half as many before": Edge(
            lambda count: log(loss=at([*SPREAD[:count], *LATE[:5]], 9)),
            outside=3,
            inside=2,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "a restart": Edge(
            lambda rate: log(loss=levels(9, (40, 2), (900, 4)), lr=levels(1, (900, rate))),
            outside=3.1,
            inside=2.9,
            gives=WARNING,
            otherwise=NOTE,
        ),
    },
    "grad-spike": {
        "z of 10": Edge(
            lambda z: log(grad_norm=at([400], math.exp(z * 0.1483), log_noisy(0.1))),
            outside=9.9,
            inside=10.1,
            gives=NOTE,
        ),
        "3 times": Edge(lambda norm: log(grad_norm=at([400], norm, 1)), outside=2.98, inside=3.02, gives=NOTE),
        "stays 5 times": Edge(
            lambda norm: log(grad_norm=levels(1, (900, norm))), outside=4.98, inside=5.02, gives=WARNING, otherwise=NOTE
        ),
        "5 late of 5 times": Edge(
            lambda norm: log(grad_norm=at(LATE[:5], norm, 1)), outside=4.98, inside=5.02, gives=WARNING, otherwise=NOTE
        ),
    },
    "loss-climb": {
        "25%": Edge(lambda loss: log(loss=levels(2, (600, loss))), outside=2.49, inside=2.51, gives=WARNING),
        "undoes a fifth": Edge(
            lambda loss: log(loss=levels(12, (40, 2), (600, loss))), outside=3.98, inside=4.02, gives=WARNING
        ),
        # Rows 0.6 apart are a sigma of 0.629, and a block of 20 has 0.1407.
        "5 standard errors": Edge(
            lambda z: log(loss=noisy(levels(2, (600, 2 + z * 0.1407)), 0.3)), outside=4.9, inside=5.1, gives=WARNING
        ),
        "two blocks of a fiftieth": Edge(
            lambda rows: log(loss=levels(2, (1000 - rows, 2.9))), outside=29, inside=31, gives=WARNING
        ),
        "8 rows": Edge(lambda count: log(count, loss=levels(2, (4, 3.5))), outside=7, inside=8, gives=WARNING),
        "5 rows": Edge(lambda count: log(count, loss=levels(2, (2, 5))), outside=4, inside=5, gives=WARNING),
        "came back twice": Edge(
            lambda times: log(loss=at([*range(100, 140), *range(300, 340)][: 40 * times], 3.1, levels(2, (600, 4)))),
            outside=2,
            inside=1,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "came back from half as far": Edge(
            lambda loss: log(loss=at([*range(100, 140), *range(300, 340)], loss, levels(2, (600, 4)))),
            outside=3.02,
            inside=2.98,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "halfway back": Edge(
            lambda top: log(loss=levels(6, (40, 2), (600, top), (800, 4))),
            outside=6.1,
            inside=5.9,
            gives=WARNING,
            otherwise=NOTE,
        ),
    },
    "no-learning": {
        "200 steps": Edge(lambda count: log(count), outside=200, inside=201, gives=WARNING),
        "20 rows": Edge(lambda count: log(count, every=100), outside=19, inside=20, gives=WARNING),
        "10 epochs": Edge(lambda count: by_epoch(log(count)), outside=9, inside=10, gives=WARNING),
        "a fall of 1%": Edge(lambda loss: log(loss=levels(loss, (3, 2))), outside=2.021, inside=2.019, gives=NOTE),
        "validation falls 1%": Edge(
            lambda loss: log(val_loss=levels(3, (500, loss))), outside=2.969, inside=2.971, gives=WARNING
        ),
        # The first 100 rows against the last 333 have a standard error of 0.114 sigma.
        "noise hides 5%": Edge(
            lambda width: log(loss=noisy(2, width)), outside=0.45, inside=0.42, gives=WARNING, otherwise=NOTE
        ),
        "5% of the total": Edge(
            lambda total: log(total_steps=total), outside=20_000, inside=19_900, gives=WARNING, otherwise=NOTE
        ),
        "a warm-up of 2,000": Edge(
            lambda count: log(count, lr=lambda row: row / 1e6), outside=2000, inside=2001, gives=WARNING
        ),
    },
    "overfit": {
        "5%": Edge(lambda loss: evaluated(3, 2, loss, loss), outside=2.099, inside=2.101, gives=NOTE),
        "20%": Edge(lambda loss: evaluated(3, 2, loss, loss), outside=2.39, inside=2.41, gives=WARNING, otherwise=NOTE),
        "two after the best": Edge(lambda count: evaluated(4, 3, 2, *[3] * count), outside=1, inside=2, gives=WARNING),
        # Noise of 0.1 gives second differences of 0.4, which is a sigma of 0.242.
        "3 sigma": Edge(
            lambda z: evaluated(*(2 + 0.1 * sign(row) + z * 0.2424 * (row > 15) for row in range(21))),
            outside=2.9,
            inside=3.1,
            gives=WARNING,
        ),
        "a score within 1%": Edge(
            lambda score: evaluated(3, 2, 3, 3, val_acc=(50, 80, score, score)),
            outside=79.3,
            inside=79.1,
            gives=WARNING,
            otherwise=NOTE,
        ),
    },
    "lr-zero": {
        "20 steps": Edge(lambda rows: log(lr=levels(0.01, (1000 - rows, 0))), outside=19, inside=20, gives=WARNING),
        "3 rows": Edge(
            lambda rows: log(50, every=100, lr=levels(0.01, (50 - rows, 0))), outside=2, inside=3, gives=WARNING
        ),
        "a decay to 2%": Edge(
            lambda rate: log(lr=levels(1, (500, rate), (970, 0))), outside=0.0199, inside=0.0201, gives=WARNING
        ),
        "5% after a decay": Edge(
            lambda rows: log(lr=levels(1, (500, 0.01), (1000 - rows, 0))), outside=49, inside=50, gives=WARNING
        ),
        "200 steps from the start": Edge(lambda count: log(count, lr=0), outside=199, inside=200, gives=WARNING),
    },
    "loss-scale-collapse": {
        "1,000 times": Edge(
            lambda top: log(loss_scale=levels(top, (500, 8))), outside=7999, inside=8000, gives=WARNING
        ),
        "128 or less": Edge(
            lambda scale: log(loss_scale=levels(2**20, (500, scale))), outside=129, inside=128, gives=WARNING
        ),
        "3 rows": Edge(
            lambda rows: log(loss_scale=levels(2**16, (1000 - rows, 2))), outside=2, inside=3, gives=WARNING
        ),
        "in warm-up, down to 1": Edge(
            lambda scale: log(loss_scale=levels(2**16, (10, scale))), outside=2, inside=1, gives=WARNING
        ),
        "10 skipped": Edge(
            lambda count: log(skipped=lambda row: min(count, max(0, row - 950))), outside=9, inside=10, gives=WARNING
        ),
        "the last 100 steps": Edge(
            lambda row: log(skipped=lambda at: min(10, max(0, at - row))), outside=898, inside=899, gives=WARNING
        ),
        "5% of 5 rows": Edge(
            lambda count: log(20, every=100, skipped=levels(0, (15, count))), outside=24, inside=25, gives=WARNING
        ),
        "the first 50": Edge(
            lambda row: log(100, skipped=lambda at: min(10, max(0, at - row))), outside=48, inside=49, gives=WARNING
        ),
    },
    "dead-loss": {
        "3 zeros": Edge(lambda count: exactly(moving(30) + [0] * count), outside=2, inside=3, gives=ERROR),
        "10 equal": Edge(lambda count: exactly(moving(30) + [2.345678912] * count), outside=9, inside=10, gives=ERROR),
        "came back, 5%": Edge(
            lambda count: exactly(moving(500) + [0] * count + moving(500 - count)),
            outside=49,
            inside=50,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "a policy without a gradient": Edge(
            lambda count: exactly([0.01, -0.02], reward=1, grad_norm=1) + log(2 + count, loss=0, grad_norm=0)[2:],
            outside=19,
            inside=20,
            gives=ERROR,
        ),
    },
    "divergence": {
        "twice": Edge(lambda loss: evaluated(3, 2, loss), outside=4, inside=4.01, gives=WARNING),
        "back under twice": Edge(
            lambda loss: evaluated(3, 2, 5, loss), outside=4, inside=4.01, gives=WARNING, otherwise=NOTE
        ),
        "undoes a tenth": Edge(
            lambda first: evaluated(first, 2, 5), outside=32.1, inside=31.9, gives=WARNING, otherwise=NOTE
        ),
        "two came back": Edge(
            lambda times: evaluated(3, *[3, 7] * times, 2, 5), outside=2, inside=1, gives=WARNING, otherwise=NOTE
        ),
    },
    "non-finite": {
        "2 rows": Edge(
            lambda count: log(50, grad_norm=at(range(30, 30 + count), math.inf)),
            outside=2,
            inside=3,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "2%": Edge(
            lambda count: log(1020, grad_norm=at(range(30, 30 + count), math.inf)),
            outside=20,
            inside=21,
            gives=WARNING,
            otherwise=NOTE,
        ),
    },
    "out-of-range": {
        "100%": Edge(lambda pct: log(9, gpu_util_pct=at([5], pct, 50)), outside=100, inside=100.01, gives=WARNING),
        "0%": Edge(lambda pct: log(9, gpu_util_pct=at([5], pct, 50)), outside=0, inside=-0.01, gives=WARNING),
        "0 ms": Edge(lambda ms: log(9, wall_ms=at([5], ms, 50)), outside=0, inside=-0.01, gives=WARNING),
    },
    "token-mismatch": {
        "1.25 times too high": Edge(counted, outside=1240, inside=1260, gives=WARNING),
        "1.25 times too low": Edge(counted, outside=806, inside=794, gives=WARNING),
        "an average 1.5 times": Edge(averaged, outside=1.49, inside=1.51, gives=WARNING),
    },
    "input-bound": {
        "a tenth": Edge(lambda ms: log(100, wall_ms=1000, data_ms=ms), outside=99, inside=101, gives=NOTE),
        "a quarter": Edge(
            lambda ms: log(100, wall_ms=1000, data_ms=ms), outside=249, inside=251, gives=WARNING, otherwise=NOTE
        ),
        "10 rows": Edge(lambda rows: log(20 + rows, wall_ms=1000, data_ms=500), outside=9, inside=10, gives=WARNING),
        "passed": Edge(
            lambda ms: log(100, wall_ms=1000, data_ms=levels(900, (60, ms))),
            outside=99,
            inside=101,
            gives=WARNING,
            otherwise=NOTE,
        ),
    },
    "slowdown": {
        "a fifth": Edge(lambda ms: log(wall_ms=levels(100, (500, ms))), outside=119.5, inside=120.5, gives=WARNING),
        "30 rows": Edge(lambda rows: log(20 + rows, wall_ms=levels(100, (35, 200))), outside=29, inside=30, gives=NOTE),
        "lasts 20 rows": Edge(
            lambda rows: log(120, wall_ms=levels(100, (120 - rows, 200))),
            outside=19,
            inside=20,
            gives=WARNING,
            otherwise=NOTE,
        ),
        "tokens/s within 8%": Edge(
            lambda rate: log(wall_ms=levels(100, (500, 200)), tokens_per_sec=levels(1000, (500, rate))),
            outside=921,
            inside=919,
            gives=WARNING,
        ),
        "a fifth beyond the batch": Edge(
            lambda ms: log(wall_ms=levels(100, (500, ms)), batch_size=levels(8, (500, 16))),
            outside=239,
            inside=241,
            gives=WARNING,
        ),
    },
    "periodic-stall": {
        "1.5 times": Edge(lambda ms: stalling(10, ms), outside=194, inside=196, gives=NOTE),
        "three": Edge(lambda count: stalling(500, 20_000, count), outside=1500, inside=1501, gives=WARNING),
        # Ten stalls, beside 1,001 steady steps of 130 ms.
        "1%": Edge(lambda ms: stalling(100, 130 + ms), outside=130, inside=133, gives=NOTE),
        "10%": Edge(lambda ms: stalling(100, 130 + ms), outside=1440, inside=1450, gives=WARNING, otherwise=NOTE),
    },
    "straggler": {
        "a quarter": Edge(
            lambda ms: two_ranks(forward_ms=(100, ms), wall_ms=(200, 200)), outside=124.5, inside=125.5, gives=WARNING
        ),
        "a tenth of a step": Edge(
            lambda ms: two_ranks(forward_ms=(10, ms), wall_ms=(200, 200)), outside=29.5, inside=30.5, gives=WARNING
        ),
        "10 steps": Edge(lambda steps: two_ranks(20 + steps, forward_ms=(10, 90)), outside=9, inside=10, gives=WARNING),
    },
    "memory-growth": {
        "1%": Edge(leaking, outside=0.0098, inside=0.0102, gives=NOTE),
        "5%": Edge(leaking, outside=0.049, inside=0.051, gives=WARNING, otherwise=NOTE),
        "10% on the host": Edge(lambda share: leaking(share, key="rss_gb"), outside=0.098, inside=0.102, gives=WARNING),
        "24 rows": Edge(lambda rows: leaking(0.5, 20 + rows), outside=23, inside=24, gives=WARNING),
        "70% of 8 blocks": Edge(
            lambda gib: by_eighths(10, 10, 10, gib, 12, 13, 14, 15), outside=10, inside=11, gives=WARNING
        ),
        "the last three": Edge(
            lambda gib: by_eighths(10, 12, 14, 16, 18, gib, gib, gib), outside=19, inside=21, gives=WARNING
        ),
        "one jump of half": Edge(
            lambda gib: by_eighths(gib, 10, 11, 12, 13, 14, 15, 16), outside=3.9, inside=4.1, gives=WARNING
        ),
        "a batch a tenth larger": Edge(
            lambda size: leaking(0.5, batch_size=levels(100, (400, size))),
            outside=111,
            inside=109,
            gives=WARNING,
            otherwise=NOTE,
        ),
        # It grows by 1.2 GiB in 700 steps, and is at 41.11 GiB at step 819.
        "full in 10 times the steps": Edge(
            lambda gib: leaking(0.03, memory_total_gb=gib), outside=54, inside=53.5, gives=WARNING, otherwise=NOTE
        ),
        "30 s of telemetry": Edge(
            lambda every_s: sampled(24, every_s, memory_used_bytes=lambda index: (40 + index) * GIB),
            outside=1.30,
            inside=1.31,
            gives=WARNING,
        ),
    },
    "memory-headroom": {
        "5%": Edge(
            lambda gib: log(9, max_memory_allocated_gb=gib, memory_total_gb=80),
            outside=75.9,
            inside=76.1,
            gives=WARNING,
        ),
    },
    "gpu-idle": {
        "1%": Edge(lambda pct: sampled(40, util_pct=pct), outside=1.1, inside=1, gives=WARNING),
        "1 GiB": Edge(
            lambda held: sampled(40, util_pct=0, memory_used_bytes=held), outside=GIB - 1, inside=GIB, gives=WARNING
        ),
        "three samples": Edge(lambda count: sampled(count, 30, util_pct=0), outside=2, inside=3, gives=WARNING),
    },
    "gpu-throttled": {
        "two samples": Edge(
            lambda count: sampled(9, throttle=at(range(3, 3 + count), ["hw_slowdown"], [])),
            outside=1,
            inside=2,
            gives=WARNING,
        ),
    },
}
WATCHED_EDGES = {
    "loss-spike": {
        "10 rows": Edge(
            lambda rows: log(loss=levels(2, (1000 - rows, 9))), outside=9, inside=10, gives=WARNING, otherwise=NOTE
        )
    },
    "loss-climb": {
        "50 rows": Edge(lambda count: log(count, loss=levels(2, (20, 9))), outside=49, inside=50, gives=WARNING)
    },
    "no-learning": {"1,000 steps": Edge(lambda count: log(count), outside=1000, inside=1001, gives=WARNING)},
    "overfit": {
        "three after the best": Edge(lambda count: evaluated(4, 3, 2, *[3] * count), outside=2, inside=3, gives=WARNING)
    },
    "divergence": {
        "a second": Edge(
            lambda count: evaluated(3, 2, *[5] * count), outside=1, inside=2, gives=WARNING, otherwise=NOTE
        )
    },
    "input-bound": {
        "50 rows": Edge(lambda rows: log(20 + rows, wall_ms=1000, data_ms=500), outside=49, inside=50, gives=WARNING)
    },
    "slowdown": {
        "50 rows": Edge(
            lambda rows: log(150, wall_ms=levels(100, (150 - rows, 200))),
            outside=49,
            inside=50,
            gives=WARNING,
            otherwise=NOTE,
        )
    },
}


def sides(edges):
    return [
        pytest.param(rule, edge.make, value, severity, id=f"{rule}: {name}: {value}")
        for rule, own in edges.items()
        for name, edge in own.items()
        for value, severity in ((edge.outside, edge.otherwise), (edge.inside, edge.gives))
    ]


def severities(findings, rule):
    return [each.severity for each in findings if each.rule == rule]


@pytest.mark.parametrize(("rule", "make", "value", "severity"), sides(EDGES))
def test_an_edge(rule, make, value, severity):
    assert severities(validation(make(value), "health").findings, rule) == ([severity] if severity else [])


@pytest.mark.parametrize(("rule", "make", "value", "severity"), sides(WATCHED_EDGES))
def test_an_edge_in_a_watch(rule, make, value, severity):
    write(make(value))
    while_it_ran = [event.finding for event in Watched([]).of(Found) if event.time == 0]
    assert severities(while_it_ran, rule) == ([severity] if severity else [])


@pytest.mark.parametrize(("between", "places"), [(5, 1), (6, 2)])
def test_spikes_within_5_rows_are_one_episode(between, places):
    assert len(finding(summary(log(loss=at([400, 401 + between], 9))), "loss-spike").places) == places


@pytest.mark.parametrize(("calm_s", "places"), [(60, 1), (61, 2)])
def test_a_throttle_that_returns_within_a_minute_is_one_episode(calm_s, places):
    report = summary(sampled(70, throttle=at([1, 1 + calm_s], ["hw_thermal"], [])))
    assert len(finding(report, "gpu-throttled").places) == places


@pytest.mark.parametrize(("factor", "found"), [(1.0099, []), (1.0102, [WARNING]), (0.9902, []), (0.9899, [WARNING])])
def test_stated_tokens_are_held_to_1_pct(factor, found):
    assert severities(validation(healthy(9), tokens_per_step=8192 * factor).findings, "token-mismatch") == found


@pytest.mark.parametrize(("ms", "found"), [(499.9, []), (500, [WARNING])])
def test_the_contracts_budget_is_500_ms(ms, found):
    assert severities(validation(healthy(30, ms=ms, noise=0)).findings, "latency-budget") == found


@pytest.mark.parametrize(("loss", "found"), [(10, []), (10.01, [ERROR])])
def test_a_fine_tunes_first_validation_loss_is_capped_at_10(loss, found):
    assert severities(validation(evaluated(loss, 9), finetune=True).findings, "divergence") == found


@pytest.mark.parametrize(("every", "found"), [(1, []), (2, [WARNING])])
def test_steps_may_be_1_apart(every, found):
    assert severities(validation(log(9, every)).findings, "step-gap") == found


@pytest.mark.parametrize(
    ("field", "step", "change", "is_same"),
    [(field, 50, change, change < 1e-6) for field in ("train_loss", "grad_norm") for change in (0.98e-6, 1.02e-6)]
    + [("train_loss", 99, 1, False), ("train_loss", 100, 1, True)],
)
def test_reproducible_is_within_a_millionth_over_100_steps(field, step, change, is_same):
    rows = healthy(120)
    base = load(write(rows, "base.jsonl"))
    rows[step][field] += change
    assert (runlog.compare(base, load(rows), reproducible=True).verdict == "same") == is_same
