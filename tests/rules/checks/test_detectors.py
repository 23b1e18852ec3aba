import random

import pytest

from tests.support import GIB, alarms, finding, has, healthy, recording, result, summary, taking, validation


def changed(rows, field, values):
    return [row | ({field: values[row["step"]]} if row["step"] in values else {}) for row in rows]


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_run_is_silent(seed):
    report = summary(healthy(5000, seed=seed, noise=0.08))
    assert report.findings == [] and report.diagnosis == []


def test_a_large_spike_does_not_hide_a_small_one():
    report = summary(changed(healthy(2000), "train_loss", {900: 30, 902: 50, 960: 6}))
    found = finding(report, "loss-spike", value=50)
    assert [(place.step, place.last_step) for place in found.places] == [(900, 902), (960, 960)]
    assert "recovered by 903" in found.message


def test_a_spike_during_the_steep_start_and_one_that_stays():
    finding(summary(changed(healthy(100), "train_loss", {50: 9.5})), "loss-spike", step=50)
    rows = changed(healthy(600), "train_loss", {step: 9 + step % 7 / 10 for step in range(400, 600)})
    assert "has not recovered" in finding(summary(rows), "loss-spike", step=400).message


def test_a_gradient_spike_needs_more_than_a_loss_spike():
    assert alarms(summary(changed(healthy(500), "grad_norm", {300: 2.2}))) == set()
    finding(summary(changed(healthy(500), "grad_norm", {300: 9})), "grad-spike", step=300)


@pytest.mark.parametrize(
    ("losses", "step"),
    [
        ([3.51, 3.22, 0, 0, 0], 2),
        ([3.51, 3.22, 0, 0, 3.1], None),
        ([3.512, 3.227, 3.146] + [3.0625] * 10, 3),
        ([0.52, 0.51, 0.51, 0.5] + [0.49] * 20, None),
        ([0.0003, 0.0002, 0.0001, 0, 0, 0], None),
        ([0, 0, 0, -0.02, 0.03], None),
    ],
)
def test_dead_loss_allows_for_coarse_printing(losses, step):
    report = summary([{"step": index, "loss": loss} for index, loss in enumerate(losses)])
    assert [each.step for each in report.findings] == ([] if step is None else [step])


def test_a_slowdown_has_an_onset():
    report = summary(healthy(1300, noise=0) + healthy(700, start=1300, ms=340, noise=0))
    finding(report, "slowdown", step=1300)
    assert report.diagnosis == ["Step time rose 36% at step 1,300 and stayed there."]


def test_a_drift_is_a_slowdown():
    rows = [taking(row, row["wall_ms"] * (1 + max(0, row["step"] - 500) / 3000)) for row in healthy(2000)]
    found = finding(summary(rows), "slowdown")
    assert "gradually" in found.message and 500 <= found.step <= 750


@pytest.mark.parametrize(
    "rows",
    [
        healthy(900) + healthy(300, start=900, ms=400) + healthy(900, start=1200),
        healthy(900) + healthy(900, start=900, ms=285),
        healthy(900) + healthy(900, start=900, ms=500, tokens=16384),
        healthy(200, ms=400) + healthy(900, start=200),
    ],
    ids=["it passed", "under a fifth", "the batch doubled", "it sped up"],
)
def test_what_is_no_slowdown(rows):
    assert alarms(summary(rows)) == set()


@pytest.mark.parametrize(
    ("throttled_from", "said"), [(300, "coincides with throttling: GPU 0"), (0, "No GPU was newly throttled")]
)
def test_a_slowdown_is_set_against_throttling(throttled_from, said):
    rows = [row | {"timestamp": 1.7e9 + row["step"]} for row in healthy(300) + healthy(300, start=300, ms=400)]
    gpu = recording(
        [
            {"time": 1.7e9 + second, "throttle": ["sw_thermal"] * (second >= throttled_from)}
            for second in range(0, 600, 5)
        ]
    )
    assert said in summary(rows, {"telemetry": gpu}).diagnosis[1]


def test_a_periodic_stall_among_hiccups():
    slow = {*range(100, 1000, 100), 137, 444, 781}
    report = summary([taking(row, 4250) if row["step"] in slow else row for row in healthy(1000, noise=0)])
    assert (
        "a stall of 4.00 s every 100 steps" in finding(report, "periodic-stall", value=100, step=100, count=9).message
    )


def test_a_stall_between_timed_steps_is_found_by_the_clock():
    rows = [row | {"timestamp": 1.7e9 + row["step"] / 4 + 9 * (row["step"] // 50)} for row in healthy(400, noise=0)]
    finding(summary(rows), "periodic-stall", value=50)


def ranked(**own):
    rng = random.Random(0)
    return [
        row | {"rank": rank} | {key: rng.gauss(ms[rank], 1) for key, ms in own.items()}
        for row in healthy(60)
        for rank in range(4)
    ]


def test_a_straggler_is_named_only_from_a_time_that_differs():
    finding(summary(ranked(compute_ms=(150, 150, 230, 150))), "straggler", rank=2, field="compute_ms")
    finding(summary(ranked(data_ms=(10, 90, 10, 10))), "straggler", rank=1)
    finding(summary(ranked(wall_ms=(400, 250, 250, 250))), "straggler", rank=0)
    assert alarms(summary(ranked(data_ms=(5, 15, 5, 5)))) == set()
    assert result(validation(ranked(), "health"), "straggler") == "skipped"


def test_a_leak_says_when_the_device_is_full():
    report = summary([row | {"memory_gb": 40 + row["step"] / 100, "memory_total_gb": 80} for row in healthy(1000)])
    has(report, {"memory/growth_bytes_per_step": GIB / 100})
    assert "near step 4,000" in finding(report, "memory-growth").message


@pytest.mark.parametrize(
    "gib",
    [lambda step: 40 + 6 * (step > 300), lambda step: 40 + min(step, 400) / 100, lambda step: 40 + step % 50 / 10],
)
def test_a_plateau_or_a_sawtooth_is_no_leak(gib):
    assert alarms(summary([row | {"memory_gb": gib(row["step"])} for row in healthy(1000)])) == set()


def telemetry(seconds, **readings):
    base = {"util_pct": 99, "memory_used_bytes": 40 * GIB, "memory_total_bytes": 80 * GIB}
    return summary(
        recording(
            [base | {"time": second} | {key: at(second) for key, at in readings.items()} for second in range(seconds)]
        )
    )


@pytest.mark.parametrize(
    ("seconds", "held_gib", "expected"), [(30, 40, set()), (31, 40, {"gpu-idle"}), (99, 0.5, set())]
)
def test_an_idle_gpu_holds_memory_for_thirty_seconds(seconds, held_gib, expected):
    assert alarms(telemetry(seconds, util_pct=lambda _: 0, memory_used_bytes=lambda _: int(held_gib * GIB))) == expected


@pytest.mark.parametrize(
    ("reasons", "severities"),
    [
        (lambda _: ["power_cap"], ["note"]),
        (lambda t: ["hw_slowdown"] * (t == 3), []),
        (lambda t: ["power_cap"] + ["hw_thermal"] * (t % 4 == 1), ["warning"]),
    ],
)
def test_throttling(reasons, severities):
    findings = telemetry(20, throttle=reasons).findings
    assert [each.severity for each in findings] == severities and all(len(each.places) == 1 for each in findings)


def test_only_new_ecc_errors_count():
    finding(telemetry(9, ecc_uncorrected=lambda second: 5 + 2 * (second > 4)), "gpu-ecc", value=2, count=1, gpu=0)


def test_a_leak_in_telemetry():
    assert (
        "1.0 GiB a minute"
        in finding(
            telemetry(90, memory_used_bytes=lambda second: 40 * GIB + second * GIB // 60), "memory-growth"
        ).message
    )


def test_a_leak_after_a_resume():
    first, second = healthy(600), healthy(300, start=590)
    rows = [row | {"memory_gb": 10} for row in first] + [row | {"memory_gb": row["step"] / 50} for row in second]
    finding(summary(rows), "memory-growth", value=pytest.approx(GIB / 50))


def test_ranks_are_compared_on_the_same_steps():
    rows = healthy(70, ms=100) + healthy(51, start=70, ms=200)
    assert "straggler" not in alarms(
        summary([row | {"rank": rank} for row in rows for rank in (0, 1) if not rank or row["step"] < 110])
    )


def test_no_share_of_throttling_is_given_for_a_time_without_samples():
    rows = [row | {"timestamp": 1.7e9 + row["step"]} for row in healthy(300) + healthy(300, start=300, ms=400)]
    samples = recording([{"time": 1.7e9 + at, "throttle": ["hw_slowdown"]} for at in range(400, 600)])
    said = " ".join(summary(rows, {"telemetry": samples}).diagnosis)
    assert "in 100% of its samples, and there are no earlier samples" in said
