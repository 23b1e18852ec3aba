"""How counters, keys and clocks are judged, on rows that are few enough to check by hand."""

import math

import numpy as np
import pytest

from runlog.records.segments.counts import starts_again_in_each_epoch
from runlog.records.segments.writers import of_lagging_writers, of_retried_steps
from runlog.records.table import Table
from runlog.timeline import evidence
from runlog.timeline.gaps import cadence_of
from tests.support import has, load, summary


def descent(first=1, last=20, top=4.0, **constants):
    """A loss that falls by 0.1 a step, from `top` at step 0."""
    return [{"step": n, "loss": round(top - 0.1 * n, 3), **constants} for n in range(first, last + 1)]


def with_keys(count=12, every=1, **keys):
    return [
        {"step": n * every} | {key: value(n) if callable(value) else value for key, value in keys.items()}
        for n in range(1, count + 1)
    ]


def falling(n):
    return round(3 - 0.1 * n, 3)


def last_steps(run):
    return [each.run.steps["step"][-1] for each in run.trainings] or [run.steps["step"][-1]]


FALLS = {
    "a step on the way is a resume": (descent() + descent(11, 30), [30], 1),
    "the counter and the loss start again": (descent() + descent(last=7), [20, 7], 0),
    "the loss goes on under a new count": (descent() + descent(last=7, top=2.0), [27], 1),
    "a training of one row": (descent(last=1, top=5) + descent(), [1, 20], 0),
    "a new fold under a count that goes on": (descent(fold=0) + descent(21, 30, fold=1), [20, 30], 0),
    "a new seed, whatever the loss": (descent(seed=1) + descent(last=7, top=2.0, seed=2), [20, 7], 0),
    "a seed that changes on a resume": (descent(seed=1) + descent(11, 30, seed=2), [30], 1),
    "the total was reached": (descent(max_steps=20) + descent(last=7, max_steps=20), [20, 7], 0),
    "passes that the loss goes on across": (
        [row for top in (9, 7, 5) for row in descent(top=top, max_steps=20)],
        [60],
        0,
    ),
    "the epoch and the loss start again": (
        [row | {"epoch": (row["step"] - 1) % 20 // 5} for row in descent() + descent(21, 40, top=6)],
        [20, 40],
        0,
    ),
    "an inner loop of epochs": ([row | {"epoch": (row["step"] - 1) % 20 // 5} for row in descent(last=39)], [39], 0),
    "steps past 2**53": (with_keys(every=2**56, loss=falling), [12 * 2**56], 0),
}


@pytest.mark.parametrize(("rows", "ends", "resumes"), FALLS.values(), ids=FALLS)
def test_what_a_fall_of_the_counter_means(rows, ends, resumes):
    assert last_steps(load(rows)) == ends
    has(summary(rows), {"steps/resumes": resumes})


def test_trainings_are_named_by_the_keys_that_differ():
    run = load(descent(fold="a", seed=7) + descent(fold="b", seed=7))
    assert [(each.label, each.line) for each in run.trainings] == [("fold a", 1), ("fold b", 21)]


def test_trainings_that_stand_side_by_side():
    run = load([row for pair in zip(descent(seed=1), descent(top=6, seed=2)) for row in pair])
    assert [(each.label, each.run.steps["train_loss"][-1]) for each in run.trainings] == [("seed 1", 2), ("seed 2", 4)]


def test_an_evaluation_before_the_first_step_goes_with_its_training():
    run = load([{"step": 0, "val_loss": 5.0}, *descent(), {"step": 0, "val_loss": 6.0}, *descent()])
    assert [each.run.validation_loss.last for each in run.trainings] == [5, 6]


def test_every_rank_is_cut_into_the_same_trainings():
    run = load([row | {"rank": rank} for row in descent() + descent(last=7) for rank in range(64)])
    assert last_steps(run) == [20, 7] and run.ranks == 64


def test_a_rank_that_missed_a_training_goes_by_the_rows_around_it():
    first = [row | {"rank": 0} for row in descent()]
    run = load(first + [row | {"rank": rank} for row in descent(last=7) for rank in (0, 1)])
    assert [each.run.ranks for each in run.trainings] == [1, 2]


def test_many_short_trainings():
    run = load([row for trial in range(60) for row in descent(last=3, trial=trial)])
    assert len(run.trainings) == 60 and run.trainings[-1].label == "trial 59"


@pytest.mark.parametrize(
    ("epochs", "batches", "stated", "last_step"),
    [
        ((1, 2, 3), (1, 2, 3, 4), {}, 12),
        ((0, 1, 2), (0, 1, 2, 3), {}, 11),
        ((1, 2, 3), (10, 20, 30), {"max_steps": 35}, 100),
    ],
)
def test_a_count_within_epochs_is_made_one_count(epochs, batches, stated, last_step):
    rows = [{"epoch": e, "step": n, "loss": 9 - e - n / 50, **stated} for e in epochs for n in batches]
    assert last_steps(load(rows)) == [last_step]


@pytest.mark.parametrize("epoch", [math.nan, math.inf, -1, 1e300, None])
def test_an_odd_epoch_loses_no_step(epoch):
    rows = [row | {"epoch": epoch if row["step"] == 9 else row["step"] // 5} for row in descent()]
    assert load(rows).steps["step"].to_list() == list(range(1, 21))


@pytest.mark.parametrize(
    ("steps", "epochs", "expected"),
    [
        ([1, 2, 3, 1, 2, 3], [1, 1, 1, 2, 2, 2], True),
        ([1, 2, 3, 4, 5, 6], [1, 1, 1, 2, 2, 2], False),
        ([50, 50, 50], [1, 2, 3], True),
        ([1, 2, 3, 3, 4, 5], [1, 1, 1, 2, 2, 2], False),
        ([1, 2, 1, 2], [0.5, 1, 1.5, 2], False),
    ],
)
def test_whether_a_counter_starts_again_in_each_epoch(steps, epochs, expected):
    assert starts_again_in_each_epoch(np.array(steps, float), np.array(epochs, float)) is expected


@pytest.mark.parametrize(("pause_s", "retried"), [(1, [2, 3]), (60, None)])
def test_a_step_is_retried_only_if_the_clock_shows_no_restart(pause_s, retried):
    steps = np.array([50, 51, 52, 53, 52, 53, 54], float)
    marks = of_retried_steps(steps, np.cumsum([0, 1, 1, 1, pause_s, 1, 1]))
    assert (marks if marks is None else np.flatnonzero(marks).tolist()) == retried


def test_a_writer_that_lags_is_told_from_resumes():
    lagging = np.array([each for n in range(20, 40) for each in (n, n - 5)], float)
    assert of_lagging_writers(lagging).tolist() == [False, True] * 20
    resumed = np.concatenate([np.arange(start, start + 15.0) for start in range(10, 70, 10)])
    assert of_lagging_writers(resumed) is None


@pytest.mark.parametrize(
    ("keys", "field", "key"),
    [
        ({"total_loss": 0, "loss": falling}, "train_loss", "loss"),
        ({"a_loss": falling, "b_loss": 0.5, "c_loss": lambda n: falling(n) + 0.5}, "train_loss", "c_loss"),
        ({"box_loss": falling, "cls_loss": 0.5}, "train_loss", "box_loss + cls_loss"),
        ({"a_loss": falling, "b_loss": lambda n: 0.5 if n < 12 else math.nan}, "train_loss", "b_loss"),
        ({"a_loss": falling, "b_loss": 0.5}, "train_loss", None),
        ({"cost": falling}, "train_loss", "cost"),
        ({"cost": lambda n: n / 3}, "train_loss", None),
        ({"packet_loss": lambda n: 100 - n}, "train_loss", None),
        ({"loss": falling, "test_loss": 1.5, "vali_loss": 2.5}, "val_loss", "vali_loss"),
        ({"loss": falling, "val_a_loss": 2.5, "val_b_loss": 0.01}, "val_loss", "val_a_loss"),
        ({"loss": falling, "time": lambda n: 1.7e9 + n}, "timestamp", "time"),
        ({"loss": falling, "time": lambda n: 1.25 * n}, "elapsed_s", "time"),
        ({"loss": falling, "time": lambda n: 2048 * n}, "elapsed_s", None),
        ({"loss": falling, "tokens": lambda n: 512 * n}, "tokens_seen", "tokens"),
        ({"loss": falling, "tokens": lambda n: 512 + n % 2}, "step_tokens", "tokens"),
        ({"loss": falling, "memory": 2**30}, "memory_bytes", "memory"),
        ({"loss": falling, "memory": 900}, "memory_bytes", None),
    ],
)
def test_values_settle_which_key_fills_a_field(keys, field, key):
    assert load(with_keys(**keys)).fields.get(field, {}).get("key") == key


@pytest.mark.parametrize(
    ("every", "keys", "step_ms"),
    [
        (1, {"step_time": 0.25}, 250),
        (1, {"step_time": 250.5}, None),
        (1, {"step_time": 250, "elapsed": lambda n: n / 4}, 250),
        (10, {"step_time": 2.5, "elapsed": lambda n: 2.5 * n}, 250),
        (1, {"step_time_ms": 1, "elapsed": lambda n: n / 4}, 250),
        (1, {"it/s": 4}, 250),
        (1, {"time": 0.25}, 250),
        (10, {"time": 2.5}, None),
        (10, {"time": 0.25, "data_time": 0.01}, 250),
        (1, {"time": 7.5, "elapsed": lambda n: n / 4}, 250),
        (1, {"epoch_time": 30.5}, None),
        (1, {"step_avg_ms": 900, "elapsed": lambda n: n / 4}, 250),
        (10, {"timestamp": lambda n: 1.7e12 + 2500 * n}, 250),
    ],
)
def test_a_step_time_is_held_against_the_clock(every, keys, step_ms):
    steps = load(with_keys(every=every, loss=falling, **keys)).steps
    assert (steps["wall_ms"][-1] if "wall_ms" in steps else None) == pytest.approx(step_ms)


def test_a_rate_since_the_start_gives_way_to_the_count_of_tokens():
    def clock_s(n):
        return min(n, 6) + 4 * max(n - 6, 0)

    rows = with_keys(elapsed=clock_s, tokens_seen=lambda n: 800 * n, tokens_per_sec=lambda n: 800 * n / clock_s(n))
    assert load(rows).steps["tokens_per_sec"].to_list()[5:7] == [800, 200]


@pytest.mark.parametrize(("steps", "cadence"), [([1, 2, 3], 1), ([0, 10, 20, 25], 10), ([5], None), ([5, 5], None)])
def test_the_usual_distance_between_steps(steps, cadence):
    assert cadence_of(np.array(steps, np.uint64)) == cadence


def test_evidence_comes_from_both_ends_of_a_long_log():
    table = Table.of(list(enumerate(with_keys(count=3000, every=5, clock=lambda n: 10.0 * n), 1)))
    values = evidence.sample(table, "clock")
    assert (len(values), values[0], values[-1]) == (2000, 10, 30_000)
    assert (evidence.spacing(table, "step", "clock"), evidence.pace(table, "step", "clock")) == (5, 2)


@pytest.mark.parametrize(
    ("values", "expected"), [([1, 2, 3], True), ([3, 2, 3, 2], False), ([*range(10)] * 3, True), ([5, 6] * 15, False)]
)
def test_what_accumulates(values, expected):
    assert evidence.accumulates(np.array(values, float)) is expected
