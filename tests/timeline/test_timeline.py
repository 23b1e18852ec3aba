from pathlib import Path

import pytest

import runlog
from tests.support import GIB, MIB, alarms, finding, has, healthy, load, summary, validation, write


def rows_of(**columns):
    return [{"step": step} | dict(zip(columns, values)) for step, values in enumerate(zip(*columns.values()))]


@pytest.mark.parametrize(
    ("key", "value", "field", "expected"),
    [
        ("Train/Loss", 2, "train_loss", 2),
        ("trainLoss", 2, "train_loss", 2),
        ("optim/learning rate", 0.1, "lr", 0.1),
        ("step_time", 0.25, "wall_ms", 250),
        ("perf/step_time_ms", 250, "wall_ms", 250),
        ("time(s)", 0.25, "wall_ms", 250),
        ("dt", "250 ms", "wall_ms", 250),
        ("tok/s", 9, "tokens_per_sec", 9),
        ("gpu_util", "95%", "gpu_util_pct", 95),
        ("memory(GiB)", 2, "memory_bytes", 2 * GIB),
        ("rss_mb", 3, "memory_host_bytes", 3 * MIB),
        ("validation/loss", 4, "val_loss", 4),
    ],
)
def test_aliases_and_units(key, value, field, expected):
    run = load(rows_of(grad_norm=[1] * 3, **{key: [value] * 3}))
    assert run.steps[field].to_list() == [expected] * 3 and run.fields[field] == {"key": key, "derived": False}


@pytest.mark.parametrize(
    ("columns", "field"),
    [
        ({"time": [0.5, 0.4, 0.6]}, "wall_ms"),
        ({"time": [1, 2, 3]}, "wall_ms"),
        ({"dt": [250, 240, 260]}, "wall_ms"),
        ({"gpu_mem": [40, 41, 41]}, "memory_bytes"),
        ({"g_loss": [1, 2, 3], "d_loss": [3, 2, 1]}, "train_loss"),
    ],
)
def test_what_cannot_be_told_is_left_empty_with_its_flag(columns, field):
    run = load(rows_of(grad_norm=[1] * 3, **columns))
    assert field not in run.fields and f"--map {field}=" in run.notes[0]


def test_map_settles_it_and_takes_a_unit():
    run = load(rows_of(loss=[3, 2, 1], time=[1, 2, 3]), map={"wall_ms": "TIME:min"})
    assert run.steps["wall_ms"].to_list() == [60_000, 120_000, 180_000] and run.notes == []


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"wal_ms": "dt"}, "Did you mean wall_ms"),
        ({"wall_ms": "dtt"}, "Did you mean dt"),
        ({"wall_ms": "dt:kg"}, "not a unit of wall_ms"),
    ],
)
def test_a_bad_map_says_what_would_do(spec, said):
    with pytest.raises(runlog.RunlogError, match=said):
        load(rows_of(loss=[3], dt=[1]), map=spec)


def test_the_key_with_more_values_wins():
    run = load([*rows_of(loss=[3, 2, 1]), {"step": 2, "train_loss": 99}])
    assert run.steps["train_loss"].to_list() == [3, 2, 1]


def test_evaluation_rows_attach_and_never_overwrite():
    rows = rows_of(loss=[3, 2, 1], lr=[0.1, 0.1, None])
    run = load([{"step": 0, "val_loss": 5, "lr": 9}, *rows, {"val_loss": 4, "accuracy": 0.5}, {"step": 2, "lr": 0.2}])
    assert run.steps.select("lr", "val_loss", "accuracy").rows() == [(0.1, 5, None), (0.1, None, None), (0.2, 4, 0.5)]
    has(runlog.summarize(run), {"steps/count": 3, "steps/superseded": 0})


def test_rows_that_say_they_are_an_evaluation():
    rows = [
        {"step": step, "split": split, "loss": loss}
        for step, split, loss in ((1, "train", 3), (1, "val", 4), (2, "train", 2))
    ]
    has(summary(rows), {"steps/count": 2, "steps/superseded": 0, "loss/val_last": 4})


def test_neighbours_with_different_keys_are_one_step_and_keep_their_lines():
    rows = [
        each
        for step in range(3)
        for each in ({"step": step, "loss": 3 - step}, {"step": step, "grad_norm": "NaN" if step == 1 else 1})
    ]
    report = summary(rows)
    has(report, {"steps/count": 3, "steps/superseded": 0})
    finding(report, "non-finite", line=4, step=1)


@pytest.mark.parametrize(
    ("steps", "kept", "resumes"),
    [([0, 1, 2, 3, 1, 2], [0, 4, 5], 1), ([0, 1, 1, 2], [0, 2, 3], 0), ([5, 6, 2, 3, 4, 3], [2, 5], 2)],
)
def test_a_row_survives_if_its_step_is_below_every_later_one(steps, kept, resumes):
    run = load([{"step": step, "loss": row} for row, step in enumerate(steps)])
    assert run.steps["train_loss"].to_list() == kept
    has(runlog.summarize(run), {"steps/resumes": resumes, "steps/superseded": len(steps) - len(kept)})


def test_several_runs_in_one_file_and_choosing_one():
    rows = healthy(5, ms=100, noise=0) + healthy(3, ms=200, noise=0)
    assert "--training" in summary(rows).notes[0]
    has(summary(rows, {"attempt": 1, "steps": (1, 3)}), {"steps/count": 3, "steps/first": 1, "latency/max_ms": 100})
    with pytest.raises(runlog.RunlogError, match="has 2 attempts"):
        load(rows, attempt=3)
    with pytest.raises(runlog.RunlogError, match="selects nothing"):
        load(rows, steps=(50, None))


def test_peaks_and_value_rules_see_superseded_rows():
    rows = [
        {"step": 0, "loss": 3, "memory_gb": 1},
        {"step": 1, "loss": "NaN", "memory_gb": 9},
        {"step": 1, "loss": 2, "memory_gb": 1},
    ]
    report = summary(rows)
    has(report, {"loss/non_finite": 0, "memory/peak_bytes": 9 * GIB})
    finding(report, "non-finite", line=2)


def test_ranks_take_the_largest_time_and_the_mean_loss_and_sum_no_rate():
    for rank, ms in enumerate((100, 200)):
        first, second = healthy(4, ms=ms, noise=0, tokens=1000), healthy(3, start=2, ms=ms, noise=0, tokens=1000)
        write([row | {"train_loss": 2.0 + rank} for row in first + second], f"job/log.rank{rank}.jsonl")
    report = summary(Path("job"))
    has(
        report,
        {
            "steps/count": 5,
            "steps/ranks": 2,
            "steps/resumes": 1,
            "loss/last": 2.5,
            "latency/p50_ms": 200,
            "throughput/tokens_per_sec": 5000,
        },
    )


def test_a_nan_on_one_rank_shows_and_names_its_file():
    for rank in range(2):
        write(
            [row | ({"train_loss": "NaN"} if rank and row["step"] >= 2 else {}) for row in healthy(4)],
            f"job/rank_{rank}/log.jsonl",
        )
    report = summary(Path("job"))
    assert finding(report, "non-finite", file="job/rank_1/log.jsonl", line=3, count=2).message.endswith(
        "last healthy step 1; never recovered"
    )
    has(report, {"loss/non_finite": 2})


def test_step_time_and_tokens_are_derived_within_an_attempt():
    points = ((10, 5.0, 100), (20, 7.0, 300), (30, 0.5, 500), (40, 4.5, 700), (20, 90.0, 300), (50, 93.0, 900))
    run = load(
        [{"step": step, "loss": 2, "elapsed": elapsed, "tokens_seen": tokens} for step, elapsed, tokens in points],
        attempt=1,
    )
    assert run.steps.select("wall_ms", "tokens_per_sec").rows() == [(None, None), (200, 100), (None, None), (400, 50)]
    assert run.fields["wall_ms"] == {"key": "elapsed", "derived": True}


def test_a_derived_value_satisfies_required():
    rows = [
        {
            "step": n,
            "loss": 3 - n / 9,
            "grad_norm": 1,
            "lr": 1,
            "gpu_util_pct": 9,
            "timestamp": 1.7e9 + n / 4,
            "tokens": 64,
        }
        for n in range(5)
    ]
    assert alarms(validation(rows)) == set()
    has(summary(rows), {"throughput/tokens_per_sec": 256, "throughput/tokens": 320})


def test_a_clock_in_whole_seconds_is_averaged_rather_than_read_as_zero():
    report = summary(
        [{"step": step, "loss": 9 - step / 100, "timestamp": 1_700_000_000 + int(step * 0.3)} for step in range(600)]
    )
    has(report, {"latency/p50_ms": 300, "latency/min_ms": 300}, rel=0.06)
    assert "too coarse" in report.notes[0]


def test_warm_up_is_of_each_attempt_unless_that_leaves_nothing():
    attempts = [
        healthy(3, start=first, ms=900, noise=0) + healthy(9, start=first + 3, ms=100, noise=0) for first in (0, 10)
    ]
    has(summary(attempts[0] + attempts[1], {"warmup": 3}), {"latency/steady_p99_ms": 100, "latency/max_ms": 900})
    has(summary(attempts[0]), {"latency/steady_p99_ms": 900})


def test_a_rank_that_does_not_come_back_is_superseded_with_the_job():
    write(healthy(100) + healthy(20, start=50), "job/rank0.jsonl")
    write(healthy(100), "job/rank1.jsonl")
    report = summary(Path("job"))
    has(report, {"steps/count": 70, "steps/last": 69, "steps/superseded": 50})


def test_a_rank_that_falls_silent_is_pointed_out():
    for rank, count in enumerate((100, 10)):
        write(healthy(count), f"job/rank{rank}.jsonl")
    assert summary(Path("job")).notes == ["Rank 1 stops at step 9 while others go on to 99."]


def test_a_range_of_steps_across_a_resume_has_no_wall_time():
    rows = [row | {"timestamp": 1.7e9 + index} for index, row in enumerate(healthy(10) + healthy(8, start=2))]
    has(summary(rows, {"steps": (4, 6)}), {"time/wall_s": None, "steps/count": 3})


def test_a_loss_that_ends_in_null_is_pointed_out():
    assert (
        "null on 2 rows"
        in summary([*healthy(3), *(row | {"train_loss": None} for row in healthy(2, start=3))]).notes[0]
    )
