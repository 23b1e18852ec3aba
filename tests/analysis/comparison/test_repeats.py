"""Several runs on a side, and a candidate that died."""

import math
from pathlib import Path

import pytest

import runlog
from runlog.analysis.comparison.intervals import student_t
from tests.benchmarks import repeats
from tests.support import answer, cli, finding, healthy, write

MEAN = "latency/steady_mean_ms"


def side(folder, *times_ms, count=60):
    for seed, ms in enumerate(times_ms):
        write(healthy(count, seed=seed, ms=ms, noise=0), f"{folder}/seed={seed}.jsonl")
    return runlog.load_all(folder)


def export(name, ms, status="finished", count=60):
    rows = healthy(count, ms=ms, noise=0)
    metrics = {key: [[row["step"], row[key]] for row in rows] for key in ("train_loss", "wall_ms")}
    return write({"run_id": Path(name).stem, "status": status, "metrics": metrics}, name)


def words(*arguments, **options):
    return " ".join(cli("compare", *arguments, **options).stdout.split())


@pytest.mark.parametrize(("freedom", "published"), [(1, 12.706), (6, 2.447), (9, 2.262), (14, 2.145), (60, 2.0)])
def test_students_t(freedom, published):
    assert student_t(freedom) == pytest.approx(published, abs=0.002)


def test_the_interval_comes_from_the_spread_between_runs():
    # Each side deviates by 10% of its mean, so the error is sqrt(2 / 3) / 10, with 4 degrees of freedom.
    change = runlog.compare(side("a", 90, 100, 110), side("b", 108, 120, 132)).metrics[MEAN]
    factor = math.exp(2.776 * math.sqrt(2 / 3) / 10)
    assert (change.base, change.candidate, change.verdict) == (pytest.approx(100), pytest.approx(120), "inconclusive")
    assert (change.low_pct, change.high_pct) == pytest.approx((120 / factor - 100, 120 * factor - 100))
    # 15% from the tolerance: 4 runs give 2.447 * 0.1414 / 2 = 17%, and 5 give 2.306 * 0.1414 / 2.236 = 14.6%.
    assert change.runs_needed == 5
    # Tokens/s fell by 16.7%, which is only 11.7% from the tolerance.
    assert "About 8 runs a side should settle step time, tokens/s" in words("a", "b")


def test_a_change_at_the_tolerance_cannot_be_settled():
    assert runlog.compare(side("a", 90, 100, 110), side("b", 95, 105, 115)).metrics[MEAN].runs_needed is None
    assert "Even 100 runs a side may not settle step time" in words("a", "b")


def test_a_lone_run_is_held_against_the_others_spread():
    # With 2 degrees of freedom the margin is 4.303 * sqrt(1 + 1 / 3) percent.
    change = runlog.compare(side("a", 99, 100, 101), side("b", 120)[0]).metrics[MEAN]
    assert change.low_pct == pytest.approx(120 / math.exp(0.04303 * math.sqrt(4 / 3)) - 100)


def test_a_real_change_within_the_tolerance_is_named():
    side("a", 99.9, 100, 100.1), side("b", 100.5, 100.6, 100.7)
    said = answer("compare", "a", "b")
    assert (said["verdict"], said["metrics"][MEAN]["is_real"]) == ("same", True)
    assert (said["base"]["name"], said["base"]["runs"], said["candidate"]["source"]) == ("a", 3, "b")
    assert "Real, but within the tolerance: step time +0.60%" in words("a", "b", "--format", "markdown")


def test_a_stub_a_copy_and_a_stray_file_are_no_repeats():
    side("a", 100, 101, 102), side("b", 100, 101, 102, 103)
    write(healthy(25, ms=900), "a/stub.jsonl")
    cli("export", "a/seed=0.jsonl", "-o", "a/z.parquet")
    write([{"step": 0, "val_loss": 9}], "a/empty.jsonl")
    said = answer("compare", "a", "b")
    assert (said["base"]["runs"], said["base"]["measured"]) == (6, ["seed=0", "seed=1", "seed=2"])
    assert said["metrics"][MEAN]["base"] == pytest.approx(101)
    left_out = [note.rpartition(" ")[2] for note in said["notes"] if "left out" in note]
    assert left_out == ["empty.", "stub.", "z."]


@pytest.mark.parametrize(("count", "measured"), [(51, 3), (50, 2)])
def test_a_run_under_half_the_usual_length_is_left_out(count, measured):
    side("a", 100, 101, count=101), side("b", 100, 101)
    write(healthy(count, seed=9), "a/short.jsonl")
    assert len(answer("compare", "a", "b")["base"]["measured"]) == measured


def test_a_side_that_mixes_settings_is_pointed_out():
    side("a/lr=0.1", 100, 101), side("a/lr=0.2", 102), side("b/lr=1e-1", 100, 101)
    said = answer("compare", "a", "b")
    assert said["notes"] == ["Base: its runs are treated as repeats, though they differ in lr."]
    assert said["params"] == {"lr": ["0.1, 0.2", "1e-1"]}
    assert answer("compare", "a/lr=0.1", "b")["params"] == {}


def test_an_error_in_any_repeat_regresses_and_is_told_once():
    base = side("a", 100, 101)
    for seed in (1, 2):
        write([row | {"grad_norm": math.nan} for row in healthy(60, seed=seed + 5, ms=100)], f"b/sick{seed}.jsonl")
    said = runlog.compare(base, side("b", 100))
    assert said.verdict == "regressed"
    finding(said, "non-finite", field="grad_norm")


def test_a_side_needs_a_run():
    with pytest.raises(runlog.RunlogError, match="candidate has no runs"):
        runlog.compare(side("a", 100), [])


@pytest.mark.parametrize("status", ["failed", "killed"])
@pytest.mark.parametrize("base_status", ["finished", "failed"])
def test_a_candidate_that_died_regresses_and_improves_nothing(status, base_status):
    files = export("a.json", 250, base_status), export("b.json", 100, status)
    shown = words(*files, code=1)
    assert shown.startswith(f"✗ Regressed: the candidate died ({status})") and "mproved" not in shown
    assert answer("compare", *files, "--reproducible", code=1)["candidate"]["died"] == ["b"]
    assert answer("compare", *files, "--ignore", "run-status")["verdict"] == "improved"


def test_a_candidate_that_died_before_its_first_step():
    files = (
        export("a.json", 250),
        write({"run_id": "b", "status": "failed", "metrics": {"val_loss": [[0, 9]]}}, "b.json"),
    )
    assert "Regressed: the candidate died" in words(*files, code=1)
    assert answer("compare", *files, "--reproducible", code=1)["verdict"] == "regressed"


def test_one_dead_repeat_regresses_and_does_not_shorten_the_others():
    side("a", 100, 101), side("b", 100, 101), export("b/dead.json", 100, "killed", count=40)
    shown = words("a", "b", code=1)
    assert "1 of 3 candidate runs died (killed)" in shown and "over steps 20 to 59" in shown
    assert answer("compare", "b", "a")["verdict"] == "same"


def test_the_score_on_a_folder_of_repeats():
    side("job/old", *(100 + index / 100 for index in range(16)), count=30)
    side("job/new", *range(100, 180, 10), count=30)  # each is 6% to 10% slower than the one before
    scores, misses = repeats.score("job")
    assert scores["same-code pairs"] == {"same": 7, "regressed": 7} and len(misses) == 7
    assert scores["10% slower pairs"] == {"regressed": 14} and scores["8 a side, 0.6% slower"] == {"resolved": 5}
    assert scores["8 a side, two variants"] == {"wider": 1}


@pytest.mark.parametrize("known", [1, 2])
def test_a_repeat_without_memory_hides_no_regression(known):
    for seed in range(3):
        memory = {"max_memory_allocated": 2**30} if seed < known else {}
        write([row | memory for row in healthy(200, seed=seed)], f"a/{seed}.jsonl")
        write([row | {"max_memory_allocated": 2**32} for row in healthy(200, seed=seed + 3)], f"b/{seed}.jsonl")
    result = answer("compare", "a", "b", code=1)
    assert result["metrics"]["memory/peak_bytes"]["change_pct"] == pytest.approx(300)
    assert f"Base: peak memory is known for only {known} of 3 runs." in result["notes"]
