import pytest

import runlog
from tests.support import load, write

STEPS = range(1, 41)


def figures(row):
    return runlog.summarize(load(write([row(step) for step in STEPS]))).metrics


def test_deepspeeds_monitor_has_no_step_time():
    times = {f"Train/Samples/elapsed_time_ms_{phase}": 90.5 for phase in ("forward", "backward", "step")}
    found = figures(lambda n: {"_step": 64 * n, "_timestamp": 1.7e9 + n, "Train/Samples/train_loss": 9 / n, **times})
    assert found["latency/p50_ms"] is None


def test_maxtexts_norm_is_the_one_before_clipping():
    norms = {"learning/grad_norm": 1.0, "learning/raw_grad_norm": 7.0, "perf/per_device_tokens_per_sec": 900.0}
    found = figures(lambda n: {"step": n, "learning/loss": 9 / n, **norms})
    assert (found["grad_norm/p50"], found["throughput/tokens_per_sec"]) == pytest.approx((7, 900))


def test_composers_hours_and_decimal_gigabytes():
    memory = {"memory/peak_allocated_mem": 12.5, "memory/alloc_retries": 0}
    found = figures(
        lambda n: {"_step": n, "loss/train/total": 9 / n, "time/train": n / 1200, "time/total": n / 1200, **memory}
    )
    assert (found["latency/p50_ms"], found["memory/peak_bytes"]) == pytest.approx((3000, 12.5e9))


def test_composers_clock_may_be_set_to_seconds():
    rate = {"throughput/batches_per_sec": 0.25}
    found = figures(lambda n: {"_step": n, "loss/train/total": 9 / n, "time/total": 4.0 * n, **rate})
    assert found["latency/p50_ms"] == pytest.approx(4000) and found["time/wall_s"] == pytest.approx(160, abs=4)


def test_verls_long_steps_are_in_seconds():
    found = figures(lambda n: {"step": n, "actor/pg_loss": 1 / n, "timing_s/gen": 99.5, "perf/time_per_step": 240.5})
    assert found["latency/p50_ms"] == pytest.approx(240_500)


def test_lightnings_rate_of_all_devices_is_no_rate_of_steps():
    rates = {"train/batches_per_sec": 4.0, "train/device/batches_per_sec": 0.5}
    assert figures(lambda n: {"step": n, "train_loss": 9 / n, **rates})["latency/p50_ms"] == pytest.approx(2000)
