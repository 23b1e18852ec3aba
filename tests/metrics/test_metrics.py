import numpy as np
import pytest

import runlog
from runlog.metrics.figures import KEYS
from runlog.metrics.mfu import peak_tflops
from runlog.metrics.over_steps.built_in import BuiltIn
from runlog.metrics.quantiles import Quantiles
from runlog.metrics.restarts import restarts_of
from tests.support import GIB, has, healthy, load, recording, summary, taking, write


def test_figures_worked_by_hand():
    rows = [taking(row, ms, tokens=1000) for row, ms in zip(healthy(5), (100, 200, 300, 1400, 1))]
    rows[4] |= {"wall_ms": -1, "tokens_per_sec": "NaN", "gpu_util_pct": 101}
    expected = {
        "latency/mean_ms": 500,
        "latency/p50_ms": 250,
        "latency/p90_ms": 300 + 0.7 * 1100,
        "latency/slowest_step": 3,
        "throughput/tokens_per_sec": 2000,
        "throughput/steps_per_sec": 2,
        "gpu/util_mean_pct": 95,
    }
    has(summary(rows), expected)


def test_rates_alone_give_their_harmonic_mean():
    has(
        summary([{"step": step, "loss": 1, "tps": rate} for step, rate in enumerate((100, 300))]),
        {"throughput/tokens_per_sec": 150, "throughput/tokens": None},
    )


def test_a_row_for_ten_steps_counts_ten_times_in_totals_and_once_in_quantiles():
    rows = [taking({"step": step, "loss": 1}, ms, tokens=10) for step, ms in ((1, 1000), (11, 100), (21, 200))]
    has(
        summary(rows),
        {"latency/p50_ms": 200, "latency/mean_ms": 4000 / 21, "throughput/tokens": 210, "time/productive_s": 4},
    )


def test_a_slow_sample_that_dominates_the_totals_is_pointed_out():
    rows = [{"step": 10 * n, "loss": 9 - n / 9, "wall_ms": 3000 if n == 5 else 30} for n in range(10)]
    assert "single slow steps" in summary(rows).notes[0]


def test_what_was_not_logged_is_unknown():
    known = {key for key, value in summary([{"step": 0, "loss": 2}]).metrics.items() if value is not None}
    assert {key.partition("/")[0] for key in known} == {"steps", "loss"}


def test_a_growing_sample_has_numpys_quantiles():
    values, sample = np.random.default_rng(0).integers(0, 300, 1500).astype(float), Quantiles()
    for end in range(10, 1501, 10):
        sample = sample.plus(values[end - 10 : end])
        assert [sample.quantile(q) for q in (0, 0.5, 0.99, 1)] == pytest.approx(
            np.quantile(values[:end], [0, 0.5, 0.99, 1])
        )


def test_batches_give_the_figures_of_the_whole_and_states_are_not_changed():
    run = load([row | {"timestamp": 1.7e9 + row["step"]} for row in healthy(100)])
    metric = BuiltIn(restarts_of(run))
    half = metric.fold(metric.init(runlog.Settings()), run.surviving.take(slice(40)))
    before = metric.get(half)
    whole = metric.get(metric.process(metric.fold(half, run.surviving.take(slice(40, None)))))
    has(runlog.summarize(run), whole)
    assert metric.get(half) == before


def test_a_users_metric_sees_every_key_and_the_settings():
    class OverBudget(runlog.Metric):
        def init(self, settings):
            return settings.budget_ms, 0

        def update(self, state, batch):
            return state[0], state[1] + batch.filter(batch["wall_ms"] > state[0])["kl"].sum()

        def process(self, state):
            return 2 * state[1]

        def get(self, state):
            return {"kl": state}

    rows = [taking(row, ms) | {"kl": ms / 100} for row, ms in zip(healthy(3), (100, 200, 300))]
    has(
        summary(rows, metrics={"mine": runlog.MultiMetric({"slow": OverBudget()})}, budget_ms=150), {"mine/slow/kl": 10}
    )


def resumed_rows(**dropped):
    first = [row | {"timestamp": 1.7e9 + 1 + 1.5 * row["step"]} for row in healthy(10, ms=1000, noise=0, tokens=1000)]
    second = [
        row | {"timestamp": 1.7e9 + 14.5 + 30 + row["step"] - 5}
        for row in healthy(9, start=6, ms=1000, noise=0, tokens=1000)
    ]
    return [{key: value for key, value in row.items() if key not in dropped} for row in first + second]


def test_the_time_budget_adds_up():
    report = summary(resumed_rows())
    parts = {
        "wall_s": 53.5,
        "productive_s": 15,
        "replayed_s": 4,
        "restart_s": 30,
        "between_steps_s": 4.5,
        "goodput_pct": 1500 / 53.5,
    }
    has(
        report,
        {f"time/{key}": value for key, value in parts.items()} | {"throughput/wall_tokens_per_sec": 15_000 / 53.5},
    )
    assert report.diagnosis == ["64% of wall time went to 1 restart: 30.0 s down and 4.00 s on steps done again."]


def test_without_a_clock_only_the_replayed_share_is_known():
    report = summary(resumed_rows(timestamp=True))
    has(
        report,
        {
            "time/wall_s": None,
            "time/restart_s": None,
            "time/goodput_pct": None,
            "time/productive_s": 15,
            "time/replayed_s": 4,
        },
    )
    assert "21% of step time" in report.diagnosis[0] and "unknown" in report.diagnosis[0]


def test_derived_step_time_gives_no_goodput_without_a_resume():
    has(summary(resumed_rows(wall_ms=True)[:10]), {"time/wall_s": 13.5, "time/goodput_pct": None})


def test_a_sampled_step_time_is_capped_by_the_clock():
    rows = [
        {"step": 10 * n, "loss": 1, "wall_ms": 5000 if n == 2 else 100, "timestamp": 1.7e9 + time_s}
        for n, time_s in enumerate((0.1, 1.1, 7.0, 8.0))
    ]
    has(summary(rows), {"time/wall_s": 8, "time/productive_s": 8, "throughput/steps_per_sec": 31 / 8}, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H20", 148),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA H200 NVL", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
    ],
)
def test_a_gpu_must_be_named_exactly(name, peak):
    assert peak_tflops(name) == peak


def test_mfu():
    rows = healthy(5, ms=1000, noise=0, tokens=10_000)
    assert "pass --peak-tflops" in summary(rows, model_params=1e9).diagnosis[0]
    has(summary(rows, model_params=1e9, peak_tflops=100, num_gpus=2), {"throughput/mfu_pct": 30})
    assert "impossible" in summary(rows, flops_per_token=2e10, peak_tflops=100).diagnosis[0]
    gpu = recording(
        [{"time": 0, "index": index, "name": "NVIDIA A10", "util_pct": 99 * (index < 2)} for index in range(4)]
    )
    has(summary(rows, {"telemetry": gpu}, model_params=1e9), {"throughput/mfu_pct": 24})


def test_headroom_is_set_by_the_fullest_reading():
    rows = [row | {"memory_allocated_gb": 10, "memory_reserved_gb": 30, "memory_total_gb": 80} for row in healthy(3)]
    has(summary(rows), {"memory/peak_bytes": 10 * GIB, "memory/headroom_bytes": 50 * GIB})


def test_the_clock_does_not_make_an_invalid_step_time_valid():
    rows = [taking({"step": 10 * n, "loss": 9 - n, "timestamp": 1.7e9 + n}, 100, tokens=10) for n in range(1, 4)]
    rows[1]["wall_ms"] = "Infinity"
    has(summary(rows), {"throughput/tokens": 300, "throughput/tokens_per_sec": 100})


def test_every_key_that_a_run_fills_is_declared():
    rows = [row | {"timestamp": 1.7e9 + row["step"], "memory_gb": 3, "data_time": 0.01} for row in healthy(60)]
    assert tuple(summary(rows).metrics) == KEYS


@pytest.mark.parametrize("name", ["row_ms", "covered_ms", "span", "warmup", "attempt", "line", "survives", "training"])
def test_a_users_key_may_have_the_name_of_an_inner_column(name):
    rows = [{"step": step, "loss": 2.0, "wall_ms": 100, "tokens_per_sec": 1000, name: 5} for step in range(30)]
    contract = write(f"extends: health\nfields:\n  {name}: {{min: 0}}\n", "contract.yaml")
    expected = {"throughput/tokens_per_sec": 1000, "throughput/tokens": 3000, "latency/mean_ms": 100, "steps/count": 30}
    has(summary(rows, contract=contract), expected)
    steps = load(rows).steps
    assert steps["span"].to_list() == [1] * 30
    assert steps[f"original/{name}" if name in ("span", "warmup", "attempt") else name].to_list() == [5] * 30


def test_a_gap_in_telemetry_is_no_time_without_power():
    rows = [
        {"step": n, "loss": 3, "wall_ms": 1000, "tokens_per_sec": 1000, "timestamp": 1.7e9 + n} for n in range(4001)
    ]
    samples = recording([{"time": 1.7e9 + at, "power_w": 300} for at in [*range(0, 500, 5), *range(3500, 4001, 5)]])
    has(summary(rows, {"telemetry": samples}), {"gpu/energy_j_per_million_tokens": 300_000}, rel=1e-3)
