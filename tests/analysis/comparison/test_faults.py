import math

import pytest

import runlog
from tests.support import cli, healthy, load, write


def run_with(name=None, value=math.nan, steps=(), count=200, seed=0, **more):
    rows = [row | more for row in healthy(count, seed=seed)]
    for row in rows[19::20]:
        row["val_loss"] = row["train_loss"]
    return [row | {name: value} if row["step"] in steps and name in row else row for row in rows]


def compared(base, candidate, **options):
    sides = (
        [load(write(rows, f"{side}/{n}.jsonl")) for n, rows in enumerate(runs)]
        for side, runs in zip("ab", (base, candidate))
    )
    return runlog.compare(*sides, **options)


@pytest.mark.parametrize("name", ["train_loss", "val_loss", "grad_norm"])
@pytest.mark.parametrize("value", [math.nan, math.inf, None])
@pytest.mark.parametrize("in_base", [[39], range(100, 200)], ids=["once", "lasting"])
def test_a_lasting_nan_regresses_whatever_the_base_had(name, value, in_base):
    said = compared([run_with(name, value, in_base)], [run_with(name, value, range(100, 200), seed=1)])
    assert said.verdict == "regressed" and name in [each.field for each in said.findings]


def test_one_ruined_repeat_is_enough_and_is_the_one_that_is_named():
    base = [run_with("train_loss", steps=[50], seed=seed) for seed in range(3)]
    candidate = [run_with("train_loss", steps=steps, seed=5 + n) for n, steps in enumerate([[50], range(198, 200), []])]
    said = compared(base, candidate)
    assert said.verdict == "regressed" and [each.step for each in said.findings] == [198]


@pytest.mark.parametrize(("steps", "verdict"), [([70], "same"), ([70, 90], "same"), (range(30, 150, 4), "regressed")])
def test_a_passing_fault_regresses_when_it_is_far_more_frequent(steps, verdict):
    assert compared([run_with("train_loss", steps=[50])], [run_with("train_loss", steps=steps)]).verdict == verdict


def test_a_placeholder_loss_is_no_improvement():
    spent = [row | {"train_loss": 1.0, "grad_norm": 1.0} if row["step"] > 99 else row for row in healthy(200)]
    said = compared([healthy(200)], [spent])
    assert (said.verdict, said.metrics["loss/last"].verdict) == ("regressed", "inconclusive")


@pytest.mark.parametrize(
    ("counts", "total", "shortfall"),
    [
        ([60], 200, "the candidate stops at step 59 of 200"),
        ([60], None, "the candidate stops at step 59, 30% of the base's length"),
        ([200, 200, 60], 200, "the candidate's run 2 stops at step 59 of 200"),
        ([200, 200, 60], None, "the candidate's run 2 stops at step 59, 30% of the base's length"),
        ([100], 100, None),
        ([190], None, None),
    ],
)
def test_strict_fails_a_candidate_that_stops_far_short(counts, total, shortfall):
    stated = {"total_steps": total} if total else {}
    candidate = [run_with(count=count, seed=n, **stated) for n, count in enumerate(counts)]
    said = compared([run_with()], candidate, strict=True, tolerance_pct=20)
    assert (said.to_dict()["shortfall"], said.ok) == (shortfall, shortfall is None)


def test_the_headline_says_so_without_a_tick():
    screen = cli("compare", write(healthy(200), "a.jsonl"), write(healthy(60), "b.jsonl")).stdout
    assert screen.startswith("•") and "stops at step 59" in screen.splitlines()[0]
