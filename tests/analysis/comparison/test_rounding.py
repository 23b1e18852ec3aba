import pytest

import runlog
from tests.support import load, write

MEAN = "latency/steady_mean_ms"


def printed(line, name):
    return load(write("".join(f"step {step} {line}\n" for step in range(1, 201)), name))


def compared(base, candidate):
    return runlog.compare(printed(base, "base.out"), printed(candidate, "new.out"))


def clock(seconds):
    return f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"


@pytest.mark.parametrize(
    ("base", "candidate", "key", "verdict"),
    [
        ("loss 2.5000 step_time 0.1s", "loss 2.5000 step_time 0.1s", MEAN, "inconclusive"),
        ("loss 2.5000 step_time 0.1s", "loss 2.5000 step_time 0.2s", MEAN, "inconclusive"),
        ("loss 2.5000 step_time 0.1s", "loss 2.5000 step_time 0.3s", MEAN, "regressed"),
        ("loss 2.5000 step_time 0.100s", "loss 2.5000 step_time 0.100s", MEAN, "same"),
        ("loss 2.5000 step_time 0.100s", "loss 2.5000 step_time 0.110s", MEAN, "regressed"),
        ("loss 2.5000 5k tok/s", "loss 2.5000 4k tok/s", "throughput/tokens_per_sec", "inconclusive"),
        ("loss 2.5000 max_mem 7GB", "loss 2.5000 max_mem 8GB", "memory/peak_bytes", "inconclusive"),
        ("loss 2.5000 max_mem 7.0GB", "loss 2.5000 max_mem 8.0GB", "memory/peak_bytes", "regressed"),
        ("loss 0.001", "loss 0.002", "loss/last", "inconclusive"),
        ("loss 0.00100", "loss 0.00200", "loss/last", "regressed"),
    ],
)
def test_the_printed_digits_limit_a_verdict(base, candidate, key, verdict):
    assert compared(base, candidate).metrics[key].verdict == verdict


def test_the_interval_spans_what_the_digits_allow():
    change = compared("loss 2.5000 step_time 0.1s", "loss 2.5000 step_time 0.2s").metrics[MEAN]
    assert (change.low_pct, change.high_pct) == pytest.approx((0, 400), abs=1e-6)  # 0.15 / 0.15, and 0.25 / 0.05
    assert "too few digits" in change.note


def test_a_finer_clock_wins():
    def run(step_s, name):
        lines = (f"step {step} loss 2.5000 step_time 1s elapsed {step * step_s:.2f}s\n" for step in range(1, 201))
        return load(write("".join(lines), name))

    change = runlog.compare(run(1.05, "base.out"), run(1.45, "new.out")).metrics[MEAN]
    assert (change.base, change.candidate, change.verdict) == (pytest.approx(1050), pytest.approx(1450), "regressed")


@pytest.mark.parametrize("step_s", [1, 2, 18.1])
def test_one_percent_on_a_bar_is_no_regression(step_s):
    def run(step_s, name):
        lines = (
            f"\rEpoch 0: 50%|##   | {done}/400 [{clock(done * step_s)}<00:00, {1 / step_s:.2f}it/s, "
            f"train_loss={2 + 9 / done:.4f}]"
            for done in range(1, 190)
        )
        return load(write("".join(lines) + "\n", name))

    assert runlog.compare(run(step_s, "base.out"), run(step_s * 1.015, "new.out")).verdict == "same"


@pytest.mark.parametrize(("steps", "base_s", "new_s", "each"), [(100, 100, 140, "1s"), (10_000, 46, 54, "5ms")])
def test_keras_is_timed_by_its_epochs_seconds(steps, base_s, new_s, each):
    def run(epoch_s, name):
        lines = (f"Epoch {n}/30\n{steps}/{steps} - {epoch_s}s - {each}/step - loss: 0.5000\n" for n in range(1, 31))
        return load(write("".join(lines), name))

    assert runlog.compare(run(base_s, "base.out"), run(new_s, "new.out")).metrics[MEAN].verdict == "regressed"


@pytest.mark.parametrize(
    ("budget_ms", "is_open", "is_over"), [(400, False, True), (1200, True, False), (1600, False, False)]
)
def test_a_budget_within_the_rounding_is_left_open(budget_ms, is_open, is_over):
    report = runlog.validate(printed("loss 2.5000 step_time 1s", "job.out"), budget_ms=budget_ms)
    assert ("too few digits" in str(report.to_dict())) == is_open
    assert any(each.rule == "latency-budget" for each in report.findings) == is_over
