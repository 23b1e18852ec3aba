"""The general rules for keys, and for counters and clocks that misbehave."""

import math
import time

import pytest

import runlog
from tests.printed import loss_at
from tests.support import GIB, alarms, has, healthy, load, summary, write


def rows(count=30, **columns):
    """Each column is a value, or a function of the row's number."""
    return [{key: each(n) if callable(each) else each for key, each in columns.items()} for n in range(1, count + 1)]


def counted(count=30, **columns):
    return rows(count, step=int, **columns)


@pytest.mark.parametrize("key", ["train_mean_nll", "actor/loss", "Loss/train", "lm loss", "train_cross_entropy"])
def test_what_is_a_loss(key):
    others = {"num_loss_tokens": 512, "loss_scale": 1024, "loss_weight": 0.5, "kl_loss": 0.01, "best_loss": 0.1}
    has(summary(counted(**others, **{key: loss_at})), {"loss/last": loss_at(30)})


@pytest.mark.parametrize(
    ("columns", "train", "validation"),
    [
        ({"cv_loss": 2, "loss": 1}, 1, 2),
        ({"v_loss": 2, "t_loss": 1}, 1, 2),
        ({"v_loss": 2, "loss": 1}, 1, None),
        ({"a_loss": 1.5, "b_loss": 2.25, "all_loss": 3.75}, 3.75, None),
        ({"train/box_loss": 1, "train/cls_loss": 2, "val/box_loss": 3, "val/cls_loss": 4}, 3, 7),
        ({"g_loss": 1.5, "d_loss": 2.5}, None, None),
        ({"g_loss": 1.5, "d_loss": lambda n: math.nan if n > 9 else 2.5}, math.nan, None),
    ],
)
def test_several_losses(columns, train, validation):
    has(summary(counted(**columns)), {"loss/last": train, "loss/val_last": validation})


@pytest.mark.parametrize(
    ("key", "value"),
    [("time/step", 0.4), ("timing_s/step", 0.4), ("batch_cost", 0.4), ("seconds", 0.4), ("ups", 2.5), ("it/s", 2.5)],
)
def test_what_is_a_step_time(key, value):
    has(summary(counted(loss=loss_at, **{key: value})), {"steps/last": 30, "latency/p50_ms": 400})


@pytest.mark.parametrize("key", ["gpu_peak_gib", "perf/max_memory_allocated_gib", "peak_vram_gib"])
def test_what_is_a_peak(key):
    has(summary(counted(loss=loss_at, free_mem_gib=70, **{key: 9})), {"memory/peak_bytes": 9 * GIB})


def test_the_phases_of_a_step_in_any_unit():
    timers = {"forward_time": 0.06, "time/backward": 0.12, "optimizer_ms": 20, "all_reduce_time_ms": 30}
    row = load(counted(loss=loss_at, **timers)).steps.row(0, named=True)
    assert [row[f"{name}_ms"] for name in ("forward", "backward", "optimizer", "communication")] == [60, 120, 20, 30]


def test_a_header_with_a_colon_in_a_name():
    has(summary(write("epoch,loss,mAP_0.5:0.95\n0,2.5,0.1\n1,2.25,0.2\n", "results.csv")), {"loss/last": 2.25})


@pytest.mark.parametrize("placeholder", [0, -1, -4])
def test_a_pipeline_stage_without_a_loss(placeholder):
    stages = zip(counted(rank=0, loss=placeholder), counted(rank=1, loss=loss_at))
    report = summary([row for pair in stages for row in pair])
    has(report, {"loss/last": loss_at(30)})
    assert not alarms(report)


def test_micro_batches_that_share_a_step():
    report = summary(rows(120, step=lambda n: (n + 3) // 4, loss=loss_at))
    has(report, {"steps/count": 30, "steps/resumes": 0, "steps/superseded": 0})
    assert not alarms(report)


def test_values_that_were_logged_with_no_step():
    report = summary(rows(step=0, loss=loss_at))
    has(report, {"steps/count": 30, "steps/last": None, "loss/last": loss_at(30)})


@pytest.mark.parametrize(("loss_offset", "last_step"), [(200, 300), (0, 100)])
def test_a_counter_that_starts_again_counts_on_only_if_the_loss_does(loss_offset, last_step):
    again = counted(100, loss=lambda n: loss_at(n + loss_offset))
    has(summary(counted(200, loss=loss_at) + again), {"steps/last": last_step})


def test_a_token_counter_that_starts_again_on_a_resume():
    log = counted(60, loss=loss_at, tokens_seen=lambda n: 100 * (n if n <= 40 else n - 40))
    has(summary(log), {"throughput/tokens": 6000})


def test_a_rounded_token_counter_gives_no_rate():
    log = counted(60, loss=loss_at, wall_ms=100, tokens_seen=lambda n: float(f"{3e9 + 4e6 * n:.2e}"))
    has(summary(log), {"throughput/tokens_per_sec": None})


def test_a_table_that_is_sorted_newest_first():
    text = "step,loss\n" + "".join(f"{n},{loss_at(n)}\n" for n in range(30, 0, -1))
    has(summary(write(text, "log.csv")), {"steps/count": 30, "steps/resumes": 0, "loss/last": loss_at(30)})


@pytest.mark.parametrize("step_s", [0.13, 4.4])
def test_a_clock_that_ticks_in_seconds(step_s):
    report = summary(counted(900, loss=loss_at, timestamp=lambda n: 1_700_000_000 + int(n * step_s)))
    has(report, {"latency/p50_ms": 1000 * step_s}, rel=0.05)
    assert "too coarse" in " ".join(report.notes)


def test_a_clock_that_hardly_moves_gives_no_step_time():
    has(summary(counted(loss=loss_at, timestamp=lambda n: 1_700_000_000 + n // 20)), {"latency/p50_ms": None})


def test_the_hour_that_comes_twice_at_the_end_of_summer_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        local = [time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(1_792_882_800 + 60 * n)) for n in range(241)]
        report = summary(counted(240, loss=loss_at, timestamp=local.__getitem__))
    time.tzset()
    assert len(set(local)) < 200
    has(report, {"latency/min_ms": 60_000, "latency/max_ms": 60_000})


def test_an_evaluation_of_a_superseded_step_does_not_count():
    log = [*healthy(50), {"step": 49, "val_loss": 0.5}, *healthy(30, start=30), {"step": 59, "val_loss": 3.0}]
    has(runlog.summarize(load(log)), {"loss/val_best": 3})


@pytest.mark.parametrize("ticks", [1, 1e3, 1e6, 1e9])
def test_a_step_time_without_a_unit_is_held_against_a_clock_in_any_unit(ticks):
    rows = [
        {"step": n, "loss": loss_at(n), "step_time": 50.1, "timestamp": (1.7e9 + n / 20) * ticks} for n in range(99)
    ]
    has(summary(rows), {"latency/p50_ms": 50.1})


def test_a_rate_for_one_gpu_stays_so_when_it_is_named():
    rows = [{"step": n, "loss": loss_at(n), "tgs": 1000} for n in range(9)]
    assert load(rows).rate_is_per_gpu and load(rows, map={"tokens_per_sec": "tgs"}).rate_is_per_gpu


def test_a_step_time_far_above_the_clocks_pace_gives_way_to_it():
    report = summary(counted(loss=loss_at, step_time_s=250.3, timestamp=lambda n: 1.7e9 + n / 4))
    has(report, {"latency/p50_ms": 250})
    assert "`step_time_s` gives 4m 10s a step" in report.notes[0]


def test_a_clock_that_was_stamped_afterwards_does_not_overrule_a_step_time():
    report = summary(counted(loss=loss_at, step_time_ms=250.3, timestamp=lambda n: 1.7e9 + n / 1000))
    has(report, {"latency/p50_ms": 250.3, "time/wall_s": None})
    assert "timestamped later" in report.notes[0]


def test_a_rate_that_gives_an_eighth_of_the_counted_tokens_is_pointed_out():
    report = summary(counted(loss=loss_at, wall_ms=250, tokens_per_sec=4000, tokens_seen=lambda n: 8000 * n))
    assert "rises 8 times as fast" in report.notes[0] and not alarms(report)


@pytest.mark.parametrize("line", ["step {n} loss 2.5 tok/s 9_000", "step {n} loss 2.5 9000 tok/s 120 ms"])
def test_a_rate_is_the_key_of_the_number_after_it_only_if_that_has_none(line):
    report = summary("".join(f"{line.format(n=n)}\n" for n in range(9)))
    has(report, {"loss/last": 2.5, "throughput/p50_tokens_per_sec": 9000})


def test_a_step_that_is_a_list_leaves_the_rows_to_be_numbered():
    rows = [{"step": "PARAMETER", "seed": 1}, *({"step": [1, n, 90], "loss": 6 / n} for n in range(1, 7))]
    has(summary(rows), {"steps/last": None, "loss/last": 1})
