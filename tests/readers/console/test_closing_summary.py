"""Hugging Face's records without its bar, whose steps only the closing summary tells."""

import pytest

import runlog
from runlog.render.headlines import verdict
from tests.printed import loss_at
from tests.support import TRACKERS, cli, has, summary, write


def printed(total, every, last=None, first=0, logs_the_first_step=False, decays=True, resumed_at=0):
    """Three planned epochs at two seconds a step. As in the trainer, the rate is of all the planned steps."""
    last = last or total
    steps = [1] * logs_the_first_step + list(range(first + every, last + 1, every))
    records = [
        {"loss": loss_at(n), "learning_rate": 1e-4 * (1 - decays * n / total), "epoch": round(3 * n / total, 2)}
        for n in steps
    ]
    runtime_s = 2.0 * (last - first)
    mean_loss = sum(loss_at(n) for n in steps if n > resumed_at) / len(steps)
    closing = {"train_runtime": runtime_s, "train_steps_per_second": round(total / runtime_s, 3)}
    return "".join(f"{each}\n" for each in [*records, closing | {"train_loss": mean_loss, "epoch": 3 * last / total}])


@pytest.mark.parametrize(
    ("text", "last_step"),
    [
        (printed(900, 1), 900),
        (printed(9000, 50), 9000),
        (printed(9000, 10), 9000),
        (printed(9000, 10, logs_the_first_step=True), 9000),
        (printed(1234, 25), 1225),
        (printed(600, 10, logs_the_first_step=True), 600),
        (printed(300, 10) + printed(600, 20), 600),
    ],
    ids=[
        "every step",
        "every 50",
        "closer than an epoch's digits",
        "and the first step",
        "a remainder",
        "the first step too",
        "two trainings",
    ],
)
def test_the_summary_gives_the_steps_and_their_mean_time(text, last_step):
    report = summary(text)
    has(report, {"steps/last": last_step})
    has(report, {"latency/p50_ms": 2000}, rel=0.002)
    assert "closing summary" in report.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        printed(1250, 10, last=1000),
        printed(900, 10, last=450),
        printed(900, 10, first=450),
        printed(900, 10, last=450, decays=False),
    ],
    ids=["a late early stop", "an early stop", "a resume", "a constant rate, which could hide an early stop"],
)
def test_a_summary_that_may_count_other_steps_gives_none(text):
    has(summary(text), {"steps/last": None, "latency/p50_ms": None})


def test_one_mean_time_shows_no_spread():
    unknown = ("min_ms", "p90_ms", "p99_ms", "max_ms", "slowest_step", "steady_p50_ms")
    has(summary(printed(900, 10)), {f"latency/{name}": None for name in unknown})


def test_one_mean_time_is_held_to_no_budget(tmp_path):
    (path := tmp_path / "train.log").write_text(printed(900, 10))
    report = runlog.validate(runlog.load(path), contract="health", budget_ms=100)
    assert [each.rule for each in report.findings if each.severity == "error"] == ["not-checked"]


def test_a_real_run_agrees_with_its_saved_state():
    keys = ("steps/first", "steps/last", "latency/p50_ms", "loss/val_best_step")
    saved = summary(TRACKERS / "hf_trainer/trainer_state.json").metrics
    has(summary(TRACKERS / "hf_trainer/console_stdout.txt"), {key: saved[key] for key in keys}, rel=0.001)


def test_a_resume_without_a_repeated_record_gives_the_steps_and_no_time():
    has(summary(printed(900, 10, resumed_at=450)), {"steps/last": 900, "latency/p50_ms": None})


def too_short_to_log(mean_loss):
    bar = "".join(f"\r{n}0%|##| {n}/10 [00:{2 * n:02}<00:00,  2.00s/it]" for n in range(11))
    return f"{bar}\n{{'train_runtime': 20.0, 'train_steps_per_second': 0.5, 'train_loss': {mean_loss}, 'epoch': 1.0}}\n"


def test_a_run_without_a_logged_loss_has_its_mean_and_no_tick():
    closing = {"step": 10, "train_runtime": 20.0, "train_steps_per_second": 0.5, "train_loss": 2.5}
    for path in (write(too_short_to_log(2.5), "job.log"), write({"log_history": [closing]}, "trainer_state.json")):
        report = summary(path)
        has(report, {"steps/last": 10, "loss/last": 2.5})
        assert verdict(report) == ("Only a mean loss to judge by", "warning")


def test_a_mean_of_zero_is_no_loss():
    assert summary(too_short_to_log(0.0)).metrics["loss/last"] is None


def test_a_mean_that_is_nan_shows_no_healthy_step():
    screen = cli("summarize", write(too_short_to_log("nan"), "job.log")).stdout
    assert "Not sound" in screen
    assert "had gone bad by step 10, and no healthy loss" in screen


def test_a_summary_of_the_steps_since_a_resume_gives_no_step():
    records = [{"loss": loss_at(n), "learning_rate": 1e-4 * (1 - n / 80), "epoch": n / 20} for n in range(10, 81, 10)]
    mean_loss = sum(loss_at(n) for n in range(50, 81, 10)) / 4
    closing = {"train_runtime": 80.0, "train_steps_per_second": 0.5, "train_loss": mean_loss, "epoch": 4.0}
    has(summary("".join(f"{each}\n" for each in [*records, closing])), {"steps/last": None})


def test_a_summary_alone_is_a_run():
    has(summary(too_short_to_log(2.5).partition("\n")[2]), {"loss/last": 2.5})


def test_each_summary_ends_a_short_training():
    assert len(summary("".join(map(too_short_to_log, (2.5, 2.4, 2.3)))).trainings) == 3


@pytest.mark.parametrize(("samples", "last"), [(400, 1.5), (200, 7.5)], ids=["other data", "the same data"])
def test_an_evaluation_after_the_summary_is_a_test_if_it_has_other_samples(samples, last):
    def evaluation(loss, count, epoch):
        return {"eval_loss": loss, "eval_runtime": 2.0, "eval_samples_per_second": count / 2, "epoch": epoch}

    records = [each for n in (1.0, 2.0, 3.0) for each in ({"loss": 3 / n, "epoch": n}, evaluation(4.5 / n, 200, n))]
    records.append({"train_runtime": 9.0, "train_steps_per_second": 10.0, "train_loss": 1.8, "epoch": 3.0})
    text = "".join(f"{each}\n" for each in (*records, evaluation(7.5, samples, 3.0)))
    has(summary(text), {"loss/val_last": last})
