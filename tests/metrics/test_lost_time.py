"""Phases, samples a second, the waits inside steps, and the list of what holds a run back."""

from functools import partial

import pytest

from runlog.analysis.diagnosis.bottleneck import bottlenecks
from runlog.live.events import Stepped
from tests.support import Watched, alarms, append, cli, finding, has, healthy, summary, write


def steps(count=120, every=1, clock=False, **columns):
    """Steps of 200 ms, unless `wall_ms` says otherwise. `clock` may add so many ms between steps."""
    rows, now_s = [], 1.7e9
    for row in healthy(count):
        own = {key: each(row["step"]) if callable(each) else each for key, each in ({"wall_ms": 200} | columns).items()}
        now_s += (own["wall_ms"] + (clock or 0)) / 1000
        rows.append(
            {"step": row["step"], "loss": row["train_loss"]} | own | ({} if clock is False else {"timestamp": now_s})
        )
    return rows[::every]


def held(report):
    return [
        (each.what, each.share and round(each.share, 2), each.speedup and round(each.speedup, 2))
        for each in bottlenecks(report.metrics, report.findings)
    ]


def test_phases_are_shares_of_steady_time():
    data_ms = {0: 5000, 30: 130, 70: 130}
    rows = steps(data_ms=lambda step: data_ms.get(step, 0) + 10, forward_ms=50, backward_ms=100, all_reduce_ms=20)
    shares = {"data": 6.3, "forward": 25, "backward": 50, "optimizer": None, "communication": 10, "other": 8.7}
    has(summary(rows), {f"phase/{name}_pct": pct for name, pct in shares.items()})


@pytest.mark.parametrize(("ms", "other_pct"), [(59, 0), (61, None)])
def test_timers_that_add_up_to_over_105_pct_overlap_and_promise_no_gain(ms, other_pct):
    report = summary(steps(backward_ms=150, communication_ms=ms))
    has(report, {"phase/backward_pct": 75, "phase/other_pct": other_pct})
    assert bool(held(report)) == (other_pct is not None)


def test_a_timer_longer_than_the_step_is_no_share_of_it():
    has(summary(steps(forward_ms=900)), {"phase/forward_pct": None, "phase/other_pct": None})


def test_an_epochs_first_row_stands_for_no_other():
    rows = steps(
        1000,
        every=10,
        epoch=lambda step: step // 100,
        data_ms=lambda step: 2 if step % 100 else 3002,
        wall_ms=lambda step: 200 if step % 100 else 3200,
    )
    report = summary(rows)
    has(report, {"phase/data_pct": 1, "time/data_loading_pct": 1})
    assert alarms(report) == set() and held(report) == [("periodic stalls", 0.12, None)]


def test_goodput_leaves_out_the_wait_for_data():
    report = summary(steps(clock=50, data_ms=150))
    has(report, {"time/data_wait_pct": 75, "time/goodput_pct": 20}, rel=0.01)
    assert held(report) == [("waiting for data", 0.6, 2.51), ("time between steps", 0.2, 1.25)]


def test_a_step_time_that_leaves_out_the_wait_for_data():
    report = summary(steps(clock=600, data_ms=600))
    has(report, {"phase/data_pct": 75, "time/data_wait_pct": None, "time/goodput_pct": 25}, rel=0.01)
    assert alarms(report) == {"input-bound"} and held(report) == [("waiting for data", 0.75, 3.97)]


def test_bursts_of_waiting_are_counted_once():
    report = summary(
        steps(clock=0, data_ms=lambda step: 800 * (step % 4 == 0), wall_ms=lambda step: 200 + 800 * (step % 4 == 0))
    )
    assert "in bursts" in finding(report, "input-bound", value=50).message and alarms(report) == {"input-bound"}
    has(report, {"time/stall_pct": None, "time/goodput_pct": 50}, rel=1e-4)


@pytest.mark.parametrize(("ms", "count"), [(9.8, 0), (10.2, 1)])
def test_a_loss_of_time_is_listed_from_5_pct(ms, count):
    assert len(held(summary(steps(data_ms=ms)))) == count


def test_what_was_not_timed_has_no_gain():
    assert held(summary(steps(gpu_util_pct=20))) == [("a GPU that mostly waits", None, None)]


def test_a_slowdown_costs_the_time_above_the_first_level():
    report = summary(steps(420, wall_ms=lambda step: 200 if step < 220 else 400))
    has(report, {"time/slowdown_pct": 100 / 3})
    assert held(report) == [("the slowdown", 0.33, 1.5)]


@pytest.mark.parametrize(
    ("key", "early", "late"), [("batch_size", 32, 64), ("seq_len", 1000, 1400), ("completions/mean_length", 100, 200)]
)
def test_more_work_in_a_step_is_no_slowdown(key, early, late):
    rows = steps(
        400, wall_ms=lambda step: 200 if step < 200 else 400, **{key: lambda step: early if step < 200 else late}
    )
    assert summary(rows).findings == []


def test_a_run_that_was_as_slow_before_is_only_noted():
    rows = steps(2000, wall_ms=lambda step: 400 if 300 <= step < 450 or step >= 1800 else 200)
    finding(summary(rows), "slowdown", severity="note", step=1800)


def stalled(period=50, **options):
    return steps(1000, wall_ms=lambda step: 200 if step % period else 4200, **options)


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (lambda step: {} if step % 50 else {"val_loss": 9 - step / 500}, "at each evaluation"),
        (lambda step: {} if step % 50 else {"test_accuracy": step}, "at each evaluation"),
        (lambda step: {"epoch": step / 50}, "as each epoch begins"),
    ],
)
def test_a_scheduled_stall_is_a_note_and_still_holds_the_run_back(extra, said):
    report = summary([row | extra(row["step"]) for row in stalled()])
    assert said in finding(report, "periodic-stall", severity="note", value=50).message
    assert held(report) == [("periodic stalls", 0.28, 1.39)]


def test_an_evaluation_at_another_spacing_explains_no_stall():
    rows = [row | ({} if row["step"] % 330 else {"val_loss": 9 - row["step"] / 500}) for row in stalled()]
    assert alarms(summary(rows)) == {"periodic-stall"}


def test_rare_long_stalls_are_not_hidden_by_frequent_short_ones():
    rows = steps(1000, wall_ms=lambda step: 20_000 if step % 170 == 3 else 200 if step % 10 else 500)
    finding(summary(rows), "periodic-stall", value=170, severity="warning")


def test_a_spacing_that_is_no_multiple_of_the_cadence():
    rows = [{"step": step, "timestamp": 1.7e9 + step / 7 + 30 * (step // 391)} for step in range(0, 8000, 50)]
    assert finding(
        summary([row | {"loss": 9 - row["step"] / 1000} for row in rows]), "periodic-stall"
    ).value == pytest.approx(391, abs=3)


def test_the_ticks_of_a_clock_are_no_stall():
    assert summary(steps(400, wall_ms=lambda step: 1000 if step % 4 else 2000)).findings == []


def ranked(**pairs):
    return [
        row | {"rank": rank} | {key: each[rank] for key, each in pairs.items()}
        for row in steps(clock=0)
        for rank in (0, 1)
    ]


def test_the_rank_that_waits_in_a_later_phase_is_not_the_straggler():
    report = summary(ranked(forward_ms=(40, 140), backward_ms=(150, 50)))
    finding(report, "straggler", rank=1, field="forward_ms")
    assert len(report.findings) == 1 and held(report) == [("waiting for rank 1", 0.5, 2)]
    has(report, {"phase/forward_pct": 70, "phase/backward_pct": 25, "time/goodput_pct": 50}, rel=1e-4)
    (only,) = (
        each for each in summary(ranked(data_ms=(100, 0), forward_ms=(40, 140))).findings if each.rule == "straggler"
    )
    assert only.rank == 0


@pytest.mark.parametrize("field", ["backward_ms", "optimizer_ms"])
def test_a_straggler_in_a_later_phase(field):
    finding(summary(ranked(forward_ms=(40, 40), **{field: (140, 60)})), "straggler", rank=0, field=field)


@pytest.mark.parametrize(
    ("columns", "rate"),
    [
        ({"batch_size": lambda step: 10 if step < 60 else 30}, 100),
        ({"samples_seen": lambda step: 64 * step, "batch_size": 8}, 320),
        ({"samples_seen": lambda step: 64 * (step % 70)}, None),
        (
            {"samples_per_sec": lambda step: 100 if step % 2 else 25, "wall_ms": lambda step: 100 if step % 2 else 400},
            40,
        ),
        ({}, None),
    ],
)
def test_samples_a_second(columns, rate):
    has(summary(steps(**columns)), {"throughput/samples_per_sec": rate})


def test_the_screen_shows_the_phases_and_the_largest_loss_first():
    write(steps(clock=50, data_ms=150, forward_ms=30))
    text = " ".join(cli("summarize", "log.jsonl", "--no-plot").stdout.split())
    assert "data 75.0%" in text and "forward 15.0%" in text and "other 10.0%" in text
    assert "productive 20.0%" in text and "waiting in steps 60.1%" in text
    assert (
        text.index("1. waiting for data: 60% of the time")
        < text.index("gain at most 2.51x")
        < text.index("2. time between")
    )


def test_a_watch_keeps_the_whole_runs_phases_between_full_passes():
    rows = steps(5030, data_ms=lambda step: 100 * (step < 2520))
    write(rows[:5020])
    events = Watched([partial(append, rows[5020:])]).of(Stepped)
    assert [event.metrics["phase/data_pct"] for event in events[:2]] == [25, 25]
