"""Scores in sweeps and comparisons, and conclusions that copies, rounding or accumulation must not decide."""

import math
import random

import pytest

from tests.support import answer, cli, healthy, write


def scored(path, key, values, seed=0, loss_times=1):
    rows = [row | {"train_loss": row["train_loss"] * loss_times} for row in healthy(10 * len(values), 1, seed=seed)]
    for row, value in zip(rows[9::10], values):
        row[key] = value
    return write(rows, path)


def names(*options):
    return [run["name"] for run in answer("summarize", "sweep", *options)["runs"]]


def lead():
    return answer("summarize", "sweep", "--group-by", "lr")["lead"]


def words(*arguments, **options):
    return " ".join(cli(*arguments, **options).stdout.split())


@pytest.mark.parametrize(("key", "order"), [("val_acc", ["b", "a"]), ("eval_wer", ["a", "b"])])
def test_sorting_by_score_puts_the_best_first(key, order):
    scored("sweep/a/log.jsonl", key, [0.3, 0.6, 0.5])
    scored("sweep/b/log.jsonl", key, [0.4, 0.7, 0.45])
    assert names("--sort", "score") == order
    assert names("--sort", "-score") == order[::-1]


def test_percent_is_ranked_with_fractions_and_another_score_is_not():
    scored("sweep/a/log.jsonl", "val_psnr", [90, 95, 99])
    scored("sweep/b/log.jsonl", "val_acc", [50, 60, 70])
    scored("sweep/c/log.jsonl", "eval/accuracy", [0.5, 0.6, 0.8])
    scored("sweep/d/log.jsonl", "val_acc", [0.5, 0.6, 0.75])
    assert names("--sort", "score") == ["c", "d", "b", "a"]
    assert "Another score, in 1 run, is not ranked" in words("summarize", "sweep", "--no-plot")


def test_a_run_at_chance_in_percent_is_no_fraction():
    scored("sweep/a/log.jsonl", "val_acc", [0.9, 1.0, 0.98], loss_times=3)
    scored("sweep/b/log.jsonl", "val_acc", [50, 60, 70])
    assert names("--sort", "score") == ["b", "a"]


def test_groups_are_ranked_by_the_best_score():
    for seed in range(2):
        scored(f"sweep/lr=1,seed={seed}/log.jsonl", "val_acc", [0.5, 0.6, 0.7 + seed / 500], seed)
        scored(f"sweep/lr=2,seed={seed}/log.jsonl", "val_acc", [0.5, 0.9 + seed / 500, 0.65], seed)
    found = lead()
    assert (found["metric"], found["best"], found["is_real"]) == ("score/best", {"lr": "2"}, True)
    assert found["gap"] == pytest.approx(0.2)


def test_ranks_that_share_their_losses_are_one_seed():
    for lr in (1, 2):
        for rank in range(3):
            rows = [row | {"wall_ms": row["wall_ms"] + rank / 10} for row in healthy(40, seed=lr)]
            write(rows, f"sweep/lr={lr}/{'abc'[rank]}/log.jsonl")
    assert (lead()["is_real"], lead()["margin"]) == (False, None)


@pytest.mark.parametrize(("other", "is_real"), [(2.32, False), (2.35, True)])
def test_a_lead_of_one_last_digit_is_not_real(other, is_real):
    for seed in range(3):
        scored(f"sweep/lr=1,seed={seed}/log.jsonl", "val_loss", [3.17, 2.31], seed)
        scored(f"sweep/lr=2,seed={seed}/log.jsonl", "val_loss", [3.17, other], seed)
    assert lead()["is_real"] == is_real


@pytest.mark.parametrize("lost", [None, math.nan])
def test_a_validation_loss_that_was_lost_comes_last(lost):
    scored("sweep/a/log.jsonl", "val_loss", [3, 1, lost, lost])
    scored("sweep/b/log.jsonl", "val_loss", [3, 2.5, 2.2, 2])
    assert names("--sort", "val_loss") == ["b", "a"]


@pytest.mark.parametrize(
    ("ours", "theirs", "last", "verdict"),
    [
        ("val_acc", "val_acc", 0.5, "regressed"),
        ("eval_wer", "eval_wer", 0.5, "improved"),
        ("val_acc", "eval/accuracy", 80, "same"),
        ("reward", "reward", 0.5, "inconclusive"),
    ],
)
def test_the_last_score_is_compared_in_its_own_direction(ours, theirs, last, verdict):
    sides = scored("a.jsonl", ours, [0.7, 0.8]), scored("b.jsonl", theirs, [0.9 * last, last])
    said = answer("compare", *sides, code=int(verdict == "regressed"))
    assert said["metrics"]["score/last"]["verdict"] == verdict


@pytest.mark.parametrize(("level", "verdict"), [(100, "same"), (70, "regressed")])
def test_many_rewards_are_compared_by_their_mean(level, verdict):
    rng = random.Random(0)
    base = scored("a.jsonl", "reward", [rng.gauss(100, 2) for _ in range(300)])
    candidate = scored("b.jsonl", "reward", [*(rng.gauss(level, 2) for _ in range(299)), level - 15])
    said = answer("compare", base, candidate, code=int(verdict == "regressed"))
    assert said["metrics"]["score/last"]["verdict"] == verdict


@pytest.mark.parametrize("key", ["val_f1", "val_acc_top5", "unrelated"])
def test_a_candidate_without_the_score_fails_strict(key):
    sides = scored("a.jsonl", "val_acc", [0.7, 0.8] * 5), scored("b.jsonl", key, [0.7, 0.8] * 5)
    said = answer("compare", *sides)
    assert "score/last" not in said["metrics"] and "not compared" in " ".join(said["notes"])
    assert "lacks the base's score, val_acc" in words("compare", *sides, "--strict", code=1)


@pytest.mark.parametrize(("times", "verdict"), [(4, "same"), (0.25, "same"), (2, "regressed")])
def test_a_loss_that_scales_with_accumulation_is_scaled_back(times, verdict):
    for name, steps, factor in (("a", 2, 1), ("b", 8, times)):
        write({"grad_accum": steps}, f"{name}/config.json")
        scored(f"{name}/log.jsonl", "val_loss", [3, 2.5, 2], loss_times=factor)
    assert answer("compare", "a", "b", code=int(verdict == "regressed"))["metrics"]["loss/last"]["verdict"] == verdict


@pytest.mark.parametrize(("shift", "code"), [(0, 0), (0.002, 1)])
def test_a_log_with_fewer_digits_is_reproduced_to_those_digits(shift, code):
    rows = healthy(100)
    rounded = [row | {"train_loss": round(row["train_loss"] + shift, 3)} for row in rows]
    said = answer("compare", write(rows, "a.jsonl"), write(rounded, "b.jsonl"), "--reproducible", code=code)
    assert said["ok"] == (code == 0)


def test_a_budget_that_fails_for_rounding_asks_for_digits():
    log = write("".join(f"step {step} loss {3 - step / 99:.4f} time 0.1s\n" for step in range(1, 60)), "train.log")
    assert "more digits" in words("validate", log, "--contract", "health", "--budget-ms", "120", code=1)
