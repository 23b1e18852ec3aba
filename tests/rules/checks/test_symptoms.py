"""Runs that go bad with a sound loss, and the near miss on the other side of each threshold."""

import math
import random
from functools import partial

import pytest

from tests.support import Watched, alarms, append, finding, has, healthy, jsonl, summary, write

NO_CUDA = "cuda/__init__.py:128: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\n"
RAN_OUT = "Your input ran out of data; interrupting training.\n"


def evaluated(values, key="val_acc"):
    """Twenty steps before each value."""
    rows = healthy(20 * len(values), start=1)
    for row, value in zip(rows[19::20], values):
        row[key] = value
    return rows


def resumed(loss=1, rate=1, died_at=340):
    again = [row | {"train_loss": row["train_loss"] * loss, "lr": 3e-4 * rate} for row in healthy(60, 300, seed=1)]
    if died_at <= 300:  # nothing is done twice, so only the first attempt's last step comes again
        return [*healthy(300), healthy(1, 301)[0], *again]
    return healthy(died_at) + again


def dead(count, alive=0):
    rng = random.Random(0)
    return healthy(alive) + [
        row | {"grad_norm": 0, "train_loss": rng.gauss(5.7, 0.05)} for row in healthy(count, alive)
    ]


def printed(first, last):
    return "".join(f"step {step} loss {3 - step / 200:.4f}\n" for step in range(first, last + 1))


def epochs(first, last):
    bar = "40/40 [==========] - 2s 50ms/step"
    return "".join(f"Epoch {each}/9\n{bar} - loss: {1 + 1 / each:.4f}\n" for each in range(first, last + 1))


def overflowing(steps, last):
    lines, scale = [], 2**16
    for step in range(1, last + 1):
        if step in steps:
            lines.append(f"OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {scale}, reducing to {scale // 2}\n")
            scale //= 2
        lines.append(printed(step, step))
    return "".join(lines)


def with_aux(nan_steps):
    return [row | {"aux_loss": math.nan if row["step"] in nan_steps else 0.1} for row in healthy(100)]


def classifier(accuracies, first_loss=2.0, val_loss=2.4):
    return [
        {"epoch": epoch, "train_loss": first_loss / epoch**0.1, "val_loss": val_loss + epoch / 1000, "val_acc": each}
        for epoch, each in enumerate(accuracies, 1)
    ]


def by_epoch(losses):
    return [{"epoch": epoch, "train_loss": each} for epoch, each in enumerate(losses, 1)]


GUESSES = [0.098, 0.103, 0.101, 0.096, 0.1]
FALLING = [5.5312, 4.9127, 4.4409]
CASES = {
    "half the gain": ("score-collapse", *(evaluated([0.1, 0.5, 0.9, now, now]) for now in (0.48, 0.52))),
    "a quarter of the best": ("score-collapse", *(evaluated([0.79, 0.8, 0.8, now, now]) for now in (0.58, 0.62))),
    "an error": ("score-collapse", *(evaluated([0.3, 0.25, 0.2, now, now], "val_wer") for now in (0.31, 0.29))),
    "two down": ("score-collapse", *(evaluated([0.1, 0.5, 0.9, before, 0.1]) for before in (0.1, 0.9))),
    "three zeros": ("zero-score", evaluated([0] * 3), evaluated([0] * 2)),
    "a zero that is best": ("zero-score", evaluated([0] * 9), evaluated([0] * 9, "val_wer")),
    "a sparse reward": ("zero-score", evaluated([0] * 30, "reward"), evaluated([0] * 29, "reward")),
    "five guesses": ("chance-score", classifier(GUESSES), classifier(GUESSES[:4])),
    "percentages": ("chance-score", *(classifier([50.4, 49.2, top, 50.1, 49.8], 0.69) for top in (52.9, 53.5))),
    "a slow gain": ("chance-score", *(classifier([0.095, 0.098, 0.1, 0.102, last]) for last in (0.103, 0.107))),
    "more classes": ("chance-score", *(classifier(GUESSES, first_loss) for first_loss in (2.7, 3.1))),
    "a better loss": ("chance-score", *(classifier(GUESSES, val_loss=each) for each in (2.3, 2.2))),
    "ever faster": ("loss-runaway", *(by_epoch([-9 * n**power for n in range(1, 200)]) for power in (1.2, 0.8))),
    "far below": ("loss-runaway", *(by_epoch([0.5, -4, -20, -50, last]) for last in (-110, -95))),
    "from the start": ("loss-runaway", *(by_epoch([first - n**2 for n in range(30)]) for first in (-80, -100))),
    "three losses": ("frozen-eval", *(evaluated(FALLING + [4.1234] * count, "val_loss") for count in (3, 2))),
    "digits": ("frozen-eval", evaluated([4.123] * 6, "val_loss"), evaluated([4.12] * 6, "val_loss")),
    "repeats": ("frozen-eval", *(evaluated([5.5312] * 2 + [4.1234] * count, "val_loss") for count in (6, 5))),
    "five scores": ("frozen-eval", evaluated([0.5013] * 5), evaluated([0.5013] * 4)),
    "a perfect score": ("frozen-eval", evaluated([0.5] * 6), evaluated([1] * 6)),
    "a small set": (
        "frozen-eval",
        evaluated([0.31234, 0.61234] + [0.91237] * 6),
        evaluated([25 / 30, 27 / 30] + [29 / 30] * 6),
    ),
    "a higher loss": ("resume-mismatch", resumed(loss=1.07), resumed(loss=1.03)),
    "a lower loss": ("resume-mismatch", resumed(loss=0.93), resumed(loss=0.97)),
    "no replay": ("resume-mismatch", resumed(loss=1.15, died_at=300), resumed(loss=1.08, died_at=300)),
    "another rate": ("resume-mismatch", resumed(rate=1.3), resumed(rate=1.2)),
    "twenty steps": ("dead-gradient", dead(20, alive=100), dead(19, alive=100)),
    "learning": ("dead-gradient", dead(100), [row | {"grad_norm": 0} for row in healthy(100)]),
    "a GPU after all": ("cpu-fallback", NO_CUDA + printed(1, 30), NO_CUDA + "Using device: cuda\n" + printed(1, 30)),
    "a worker": ("cpu-fallback", NO_CUDA + printed(1, 30), printed(1, 10) + NO_CUDA + printed(11, 30)),
    "going on": ("data-exhausted", epochs(1, 4) + RAN_OUT, epochs(1, 4) + RAN_OUT + epochs(5, 6)),
    "the last epoch": ("data-exhausted", epochs(1, 8) + RAN_OUT, epochs(1, 9) + RAN_OUT),
    "five NaNs": ("non-finite", with_aux(range(95, 100)), with_aux(range(96, 100))),
    "NaNs before": ("non-finite", *(with_aux([*range(10, 10 + count), *range(91, 100)]) for count in (3, 4))),
    "overflows": ("loss-scale-collapse", overflowing(range(60, 75), 75), overflowing(range(60, 75), 120)),
}


def report_of(content):
    return summary(write(content, "train.log" if isinstance(content, str) else "log.jsonl"))


@pytest.mark.parametrize(("rule", "sick", "near_miss"), CASES.values(), ids=CASES)
def test_each_side_of_a_threshold(rule, sick, near_miss):
    assert rule in alarms(report_of(sick))
    assert rule not in alarms(report_of(near_miss))


@pytest.mark.parametrize(
    ("rule", "content"),
    [
        ("score-collapse", evaluated([0.1, 0.5, 0.9, 0.9, 0.1, 0.1, 0.1])),
        ("zero-score", evaluated([0] * 10)),
        ("loss-runaway", by_epoch([-9 * n**2 for n in range(1, 12)])),
        ("frozen-eval", evaluated(FALLING + [4.1234] * 4, "val_loss")),
        ("resume-mismatch", resumed(loss=1.1)),
        ("dead-gradient", dead(120)),
        ("non-finite", with_aux(range(80, 100))),
        ("cpu-fallback", NO_CUDA + printed(1, 30)),
        ("data-exhausted", epochs(1, 4) + RAN_OUT),
    ],
    ids=lambda each: each if len(each) < 20 else "",
)
def test_a_watch_warns_once(rule, content):
    name = "train.log" if isinstance(content, str) else "log.jsonl"
    lines = (content if isinstance(content, str) else jsonl(content)).splitlines(keepends=True)
    write("".join(lines[:2]), name)
    parts = lines[2:-3], lines[-3:-1], lines[-1:]
    watched = Watched([*(partial(append, "".join(part), name) for part in parts), *[None] * 5], name)
    assert [each.severity for each in watched.findings if each.rule == rule] == ["warning"]


def test_a_collapse_names_the_score_and_its_onset():
    found = finding(summary(evaluated([0.1, 0.5, 0.9, 0.1, 0.1])), "score-collapse", field="val_acc", step=80)
    assert found.message == "val_acc fell from 0.9 to 0.1, beginning at step 80"


def test_going_back_from_a_blow_up_is_no_mismatch():
    rows = healthy(300) + [row | {"train_loss": 9} for row in healthy(40, 300)] + healthy(60, 300, seed=1)
    assert "resume-mismatch" not in alarms(summary(rows))


@pytest.mark.parametrize(("device", "expected"), [("", {"cpu-fallback"}), ("Using device: cuda\n", set())])
def test_a_fallback_in_the_jobs_other_file(device, expected):
    write(NO_CUDA, "slurm-5.err")
    assert alarms(summary(write(device + printed(1, 30), "slurm-5.out"))) == expected


def test_wins_and_losses_by_chance_are_no_collapse():
    assert alarms(summary(evaluated([1, 1, 1, 0, 1, 1, 1, 1, 0, 0, 0, 0], "reward"))) == set()


def test_only_the_last_attempts_fallback_counts():
    died = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
    assert "cpu-fallback" not in alarms(report_of(NO_CUDA + printed(1, 30) + died + printed(20, 60)))


@pytest.mark.parametrize(("rule", "value"), [("wrong-type", "high"), ("lasting-null", None)])
def test_a_flawed_score_goes_by_its_key(rule, value):
    assert finding(summary(evaluated([0.1, 0.5, 0.6, value])), rule, field="val_acc").message.startswith("val_acc is")


def test_nan_evaluations_count_if_they_took_time():
    rows = evaluated([math.nan] * 4, "eval_loss")
    assert alarms(summary(rows)) == set()
    assert alarms(summary([row | {"eval_runtime": 3} if "eval_loss" in row else row for row in rows])) == {"divergence"}


@pytest.mark.parametrize("ticks_a_second", [1, 1000])
def test_mlflow_times_in_seconds_or_milliseconds(ticks_a_second):
    points = (f"{(1_750_000_000 + 3 * step) * ticks_a_second} {3 - step / 50} {step}\n" for step in range(1, 40))
    write("".join(points), "run/metrics/loss")
    has(summary(write("run_id: a\nstatus: 3\n", "run/meta.yaml").parent), {"latency/p50_ms": 3000})


def test_silence_after_an_early_stop_is_a_warning_since_a_fold_may_follow():
    watched = Watched([None] * 20, str(write(printed(1, 9) + "Early stopping\n", "train.log")), stall_after_s=3)
    assert [each.severity for each in watched.findings if each.rule == "stall"] == ["warning"]


def test_a_steady_gain_is_not_taken_for_noise_that_would_explain_a_collapse():
    accuracies = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.1, 0.1, 0.1, 0.1]
    rows = [{"step": step, "loss": 3 / step**0.3, "val_acc": each} for step, each in enumerate(accuracies, 1)]
    assert [each.step for each in summary(rows).findings if each.rule == "score-collapse"] == [7]


def test_a_fall_at_the_last_evaluation_alone_is_a_note():
    accuracies = [0.5, 0.7, 0.8, 0.85, 0.86, 0.87, 0.88, 0.88, 0.1]
    rows = [{"step": step, "loss": 3 / step**0.3, "val_acc": each} for step, each in enumerate(accuracies, 1)]
    assert [(each.severity, each.step) for each in summary(rows).findings if each.rule == "score-collapse"] == [
        ("note", 9)
    ]


@pytest.mark.parametrize(
    ("every", "beside", "steps"), [(10, {}, [10]), (1, {"val_loss": 1.0}, [1]), (1, {}, []), (40, {}, [])]
)
def test_a_score_that_was_never_finite_counts_where_evaluations_ran(every, beside, steps):
    rows = [{"step": step, "loss": 3 / step**0.3} for step in range(1, 51)]
    for row in rows[every - 1 :: every]:
        row |= {"val_acc": math.nan} | beside
    assert [each.step for each in summary(rows).findings if each.rule == "non-finite"] == steps
