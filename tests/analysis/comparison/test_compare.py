import math
from pathlib import Path

import pytest

import runlog
from tests.support import TRACKERS, answer, cli, finding, healthy, load, taking, write

MEAN, P50, P99 = (f"latency/steady_{name}_ms" for name in ("mean", "p50", "p99"))


def compare(base, candidate, **options):
    return runlog.compare(load(write(base, "base.jsonl")), load(write(candidate, "new.jsonl")), **options)


@pytest.mark.parametrize(
    ("ms", "verdict"), [(250, "same"), (262.5, "inconclusive"), (280, "regressed"), (220, "improved")]
)
def test_verdicts_against_the_tolerance(ms, verdict):
    change = compare(healthy(1000), healthy(1000, seed=1, ms=ms)).metrics["latency/steady_p50_ms"]
    assert change.verdict == verdict and change.low_pct < 100 * (ms / 250 - 1) < change.high_pct


def test_warm_up_and_one_odd_last_row_decide_nothing():
    candidate = healthy(20, ms=9000) + healthy(980, seed=1, start=20)
    candidate[-1]["train_loss"] *= 1.05
    assert compare(healthy(1000), candidate).verdict == "same"


def test_a_worse_tail_regresses_though_the_median_holds():
    candidate = [taking(row, 330) if row["step"] % 31 in (0, 7) else row for row in healthy(2000, seed=1)]
    metrics = compare(healthy(2000), candidate).metrics
    assert (metrics["latency/steady_p50_ms"].verdict, metrics["latency/steady_p99_ms"].verdict) == ("same", "regressed")


def test_a_few_rows_are_inconclusive():
    assert compare(healthy(4), healthy(4, seed=1, ms=400)).verdict == "inconclusive"


def test_loss_is_compared_where_both_runs_have_been():
    change = compare(healthy(2000), healthy(200, seed=1)).metrics["loss/last"]
    assert change.verdict == "same" and change.base == pytest.approx(2 + 7 / math.sqrt(1 + 190 / 40), rel=0.01)
    worse = [row | {"train_loss": 1.1 * row["train_loss"]} for row in healthy(200)[::5]]
    assert compare(healthy(2000), worse).metrics["loss/last"].change_pct == pytest.approx(10)


def test_loss_is_compared_by_tokens_when_batches_differ():
    def run(tokens, steps):
        return [row | {"train_loss": 1e7 / (1e6 + tokens * (row["step"] + 1))} for row in healthy(steps, tokens=tokens)]

    said = compare(run(4096, 400), run(8192, 400))
    assert said.metrics["loss/last"].change_pct == pytest.approx(0, abs=0.01) and "by tokens" in said.notes[0]


def test_only_the_candidates_own_findings_count():
    sick = healthy(300)
    sick[200]["train_loss"] = math.nan
    said = compare(healthy(300), sick)
    assert said.verdict == "regressed"
    finding(said, "non-finite", step=200)
    assert (compare(sick, sick).verdict, compare(sick, sick).findings) == ("same", [])


def test_memory_and_params():
    def export(gib, lr):
        return {
            "run_id": "a",
            "params": {"lr": lr, "seed": "0"},
            "metrics": {"loss": [[0, 2.0]], "memory_gb": [[0, gib]]},
        }

    said = compare(export(40, "0.1"), export(44, "0.2"))
    assert (said.verdict, said.params) == ("regressed", {"lr": ("0.1", "0.2")})
    assert said.metrics["memory/peak_bytes"].change_pct == pytest.approx(10)


def test_a_copy_in_float32_is_the_same_and_reproducible():
    runs = runlog.load(TRACKERS / "truth.jsonl"), runlog.load(TRACKERS / "tensorboard/old_style")
    assert runlog.compare(*runs).verdict == runlog.compare(*runs, reproducible=True).verdict == "same"


def test_reproducibility_names_the_first_step_and_field():
    candidate = healthy(150, ms=900)
    candidate[100]["train_loss"] += 1
    candidate[10]["train_loss"] += 5e-7
    assert compare(healthy(150), candidate, reproducible=True).verdict == "same"
    candidate[60]["train_loss"] += 1
    candidate[42]["lr"] += 1e-12
    said = compare(healthy(150), candidate, reproducible=True)
    assert said.verdict == "regressed"
    finding(said, "not-reproducible", step=42, field="lr", gate="GATE-TRAIN-006", line=43)


def test_nothing_in_common():
    write([{"step": 0, "loss": 2}], "a.jsonl")
    write([{"step": 0, "grad_norm": 1, "wall_ms": 5}], "b.jsonl")
    said = cli("compare", "a.jsonl", "b.jsonl", code=2).stderr
    assert "a.jsonl has steps 0 to 0 with train_loss" in said and "grad_norm, wall_ms" in said


def test_choosing_runs_and_keys_for_each_side():
    write(healthy(200), "sweep/a.jsonl")
    write(healthy(200, ms=400), "sweep/b.jsonl")
    write(
        [{"step": row["step"], "loss": row["train_loss"], "took": row["wall_ms"]} for row in healthy(200)],
        "other.jsonl",
    )
    assert "--base-run" in cli("compare", "sweep", "other.jsonl", "--reproducible", code=2).stderr
    assert (
        answer("compare", "sweep", "sweep", "--base-run", "a", "--candidate-run", "b", code=1)["verdict"] == "regressed"
    )
    said = answer("compare", "sweep", "other.jsonl", "--run", "b", "--map", "wall_ms=took")
    assert said["metrics"]["latency/steady_p50_ms"]["change_pct"] == pytest.approx(-37.5)
    assert "no key tok" in cli("compare", "other.jsonl", "other.jsonl", "--map", "wall_ms=tok", code=2).stderr


def test_what_was_not_compared_is_not_reproducible():
    nulled = [row | ({"train_loss": None} if row["step"] >= 10 else {}) for row in healthy(100)]
    finding(compare(healthy(100), nulled, reproducible=True), "not-reproducible", step=10)
    assert compare(healthy(100), healthy(5), reproducible=True).verdict == "inconclusive"


def scheduled(count, seed, factor=1.0, **more):
    """The batch grows twice, at a third and at two thirds of the run."""
    rows = healthy(count, seed=seed)
    return [
        taking(row, factor * row["wall_ms"] * (size := 1 + 3 * row["step"] // count), 8192 * size) | more
        for row in rows
    ]


def test_a_schedule_that_both_runs_follow_cancels():
    same, slower = (compare(scheduled(900, 0), scheduled(900, 1, factor)) for factor in (1, 1.1))
    assert same.verdict == "same" and -0.5 < same.metrics[MEAN].low_pct < same.metrics[MEAN].high_pct < 0.5
    assert slower.verdict == "regressed" and slower.metrics[MEAN].change_pct == pytest.approx(10, abs=0.3)
    assert slower.metrics["throughput/tokens_per_sec"].change_pct == pytest.approx(100 / 1.1 - 100, abs=0.3)


def test_a_short_run_is_set_against_the_same_steps_of_a_long_one():
    long, short = scheduled(900, 0), scheduled(900, 1)[:250]
    said = compare(long, short)
    assert said.verdict == "same" and said.metrics[MEAN].base == pytest.approx(250, rel=0.01)
    assert "Only 26% of the base has matching steps" in said.notes[0]
    shown = cli("compare", "new.jsonl", "base.jsonl").stdout
    assert "Same, within 5%, but only over steps 20 to 249" in shown


def test_a_clock_read_every_ten_steps_pairs_with_a_time_for_each():
    now_s, sparse = 0, []
    for row in scheduled(900, 1):
        now_s += row["wall_ms"] / 1000
        sparse += [{"step": row["step"], "loss": row["train_loss"], "elapsed_s": now_s}] * (row["step"] % 10 == 9)
    said = compare(scheduled(900, 0), sparse)
    assert said.metrics[MEAN].change_pct == pytest.approx(0, abs=0.3) and P99 not in said.metrics


@pytest.mark.parametrize(("count", "is_by_share"), [(800, True), (790, False)])
def test_finished_runs_of_nearly_one_length_are_paired_by_share(count, is_by_share):
    base, candidate = (
        [{"step": row["step"] + 1, "wall_ms": row["wall_ms"], "total_steps": total} for row in scheduled(total, total)]
        for total in (1000, count)
    )
    said = compare(base, candidate)
    assert ("same percentage" in " ".join(said.notes), said.metrics[MEAN].verdict == "same") == (
        is_by_share,
        is_by_share,
    )


def test_runs_without_a_step_in_common_are_compared_whole():
    said = compare(healthy(300), healthy(300, start=5000, seed=1, ms=300))
    assert said.metrics[MEAN].verdict == "regressed" and "too few steps to be paired" in said.notes[0]


@pytest.mark.parametrize("slow", [range(600, 900), range(300, 600), range(20, 320)])
def test_a_change_in_a_third_of_the_run_counts_and_is_placed(slow):
    candidate = [taking(row, 1.2 * row["wall_ms"]) if row["step"] in slow else row for row in healthy(900, seed=1)]
    change = compare(healthy(900), candidate).metrics[MEAN]
    assert change.verdict == "regressed" and change.change_pct == pytest.approx(20 * 300 / 880, abs=0.3)
    words = change.note.split()
    assert float(words[0][:-1]) == pytest.approx(20, abs=1)
    assert (int(words[-3]), int(words[-1])) == pytest.approx((slow.start, slow.stop), abs=15)


def test_one_stall_is_chance():
    candidate = healthy(900, seed=1)
    candidate[500] = taking(candidate[500], 20_000)
    change = compare(healthy(900), candidate).metrics[MEAN]
    assert change.change_pct > 8 and change.verdict == "inconclusive"


def test_a_loss_that_jumps_near_the_end_regresses():
    late = [
        row | {"train_loss": row["train_loss"] * (1.5 if row["step"] >= 960 else 1)} for row in healthy(1000, seed=1)
    ]
    assert compare(healthy(1000), late).metrics["loss/last"].verdict == "regressed"


def test_whole_milliseconds_do_not_turn_a_hair_into_a_regression():
    def rounded(ms, seed):
        return [{"step": row["step"], "wall_ms": round(row["wall_ms"])} for row in healthy(2000, ms=ms, seed=seed)]

    said = compare(rounded(10.45, 0), rounded(10.55, 1))
    assert said.metrics[P50].change_pct == pytest.approx(10) and said.metrics[P50].verdict == "inconclusive"
    assert said.metrics[MEAN].verdict == "same" and said.verdict != "regressed"


def test_a_noisy_quantile_with_no_sign_of_a_change_does_not_decide():
    def halves(seed):  # the median lies in the gap between two phases
        return [taking(row, row["wall_ms"] * (1 if row["step"] < 310 else 2)) for row in healthy(600, seed=seed)]

    said = compare(halves(0), halves(1), strict=True)
    assert (said.metrics[P50].verdict, said.verdict, said.ok) == ("inconclusive", "same", True)


@pytest.mark.parametrize(("ms", "is_real"), [(251.5, False), (254, True)])
def test_one_pair_shows_a_real_change_only_beyond_what_repeats_differ_by(ms, is_real):
    change = compare(healthy(3000), healthy(3000, seed=1, ms=ms)).metrics[MEAN]
    assert (change.verdict, change.low_pct > 0, change.is_real) == ("same", True, is_real)


def evaluated(losses, count=400, every=100):
    rows = [
        row | {"val_loss": losses[row["step"] // every]} if row["step"] % every == every - 1 else row
        for row in healthy(count)
    ]
    return [{"step": 0, "val_loss": 9.0}, *rows]


def test_validation_loss_is_compared_at_the_last_evaluation_that_both_made():
    change = compare(evaluated([5, 4, 3, 2]), evaluated([5, 4, 3.3], 300)).metrics["loss/val_last"]
    assert (change.base, change.candidate, change.verdict, change.note) == (3, 3.3, "regressed", "at step 299")
    assert "loss/val_last" not in compare(evaluated([5, 4, 3, 2]), evaluated([5, 4, 3], every=130)).metrics
    diverged = compare(evaluated([5, 4, 3, 2]), evaluated([5, 4, 3, math.nan]))
    assert diverged.metrics["loss/val_last"].verdict == "regressed"


def test_a_noisy_validation_loss_is_inconclusive():
    noisy = [2.2 if index % 2 else 1.8 for index in range(10)]
    assert (
        compare(evaluated([2] * 10, every=40), evaluated(noisy, every=40)).metrics["loss/val_last"].verdict
        == "inconclusive"
    )


def test_same_is_never_said_of_speed_that_was_not_compared():
    write([{"step": step, "loss": 3 - step / 50} for step in range(50)])
    shown = cli("compare", "log.jsonl", "log.jsonl").stdout
    assert shown.startswith("• Within 5% in loss; speed was not compared") and "Same" not in shown
    said = answer("compare", "log.jsonl", "log.jsonl", "--strict", code=1)
    assert (said["ok"], said["speed_compared"]) == (False, False)
    cli("compare", "log.jsonl", "log.jsonl", "--strict", "--reproducible")


def test_strict_fails_unless_a_regression_is_ruled_out():
    assert compare(healthy(300), healthy(300, seed=1), strict=True).ok
    assert compare(healthy(4), healthy(4, seed=1)).ok and not compare(healthy(4), healthy(4, seed=1), strict=True).ok
    smaller = compare(*([row | {"memory_gb": gib} for row in healthy(4, seed=gib)] for gib in (40, 20)), strict=True)
    assert (smaller.verdict, smaller.ok) == ("improved", False)


def test_both_sides_stay_visible_and_the_screen_is_saved():
    write(healthy(300, noise=0), "a.jsonl")
    shown = cli("compare", "a.jsonl", "a.jsonl", "--save", "page.svg").stdout
    (row,) = (line for line in shown.splitlines() if line.startswith("250.0 ms┤"))
    cells = row.partition("┤")[2].partition("│")[0]
    assert "1" in cells and "2" in cells and sum("\u2800" < each <= "\u28ff" for each in cells) > 10
    assert "Change in step time by step" in shown and "candidate" in Path("page.svg").read_text()
    assert "┤" not in cli("compare", "a.jsonl", "a.jsonl", "--no-plot").stdout
    assert ".svg or .png" in cli("compare", "a.jsonl", "a.jsonl", "--save", "a.pdf", code=2).stderr
    write(healthy(30), "log.html")
    assert "is an input" in cli("compare", "a.jsonl", "log.html", "--save", "log.html", code=2).stderr
