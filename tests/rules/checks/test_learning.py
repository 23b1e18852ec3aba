"""The course of a run, and the healthy runs that look like a sick one."""

import math
import random
from functools import partial

import pytest

from runlog.rules.detectors.loss_curve import kind_of
from tests.support import Watched, alarms, append, finding, has, healthy, result, summary, validation, write


def changed(rows, **columns):
    return [row | {key: value(row) for key, value in columns.items()} for row in rows]


def flat(count, **columns):
    rng = random.Random(0)
    return changed(healthy(count), train_loss=lambda _: rng.gauss(10.82, 0.02), **columns)


def climbing(count, onset, slope=0.02):
    return changed(healthy(count), train_loss=lambda row: row["train_loss"] + max(0, row["step"] - onset) * slope)


def test_a_climb_names_its_onset_and_spoils_the_run():
    report = summary(climbing(1000, 600))
    assert 600 <= finding(report, "loss-climb", severity="warning").step <= 630
    assert "never recovered" in report.diagnosis[0] and "Loss climbed from 3.8 to 11" in report.diagnosis[1]


def test_a_jump_in_a_long_run_is_placed_exactly_and_told_once():
    report = summary(changed(healthy(20_000), train_loss=lambda row: row["train_loss"] + 9 * (row["step"] >= 19_003)))
    finding(report, "loss-climb", step=19_003)
    assert alarms(report) == {"loss-climb", "loss-spike"} and "spiked" not in " ".join(report.diagnosis)


def test_a_loss_below_zero_can_climb():
    rows = changed(climbing(1000, 600), train_loss=lambda row: row["train_loss"] - 20)
    assert "loss-climb" in alarms(summary(rows))


def test_a_run_that_blew_up_at_once_has_learnt_nothing_by_falling_back():
    losses = {1: 4000, 2: 5000, 3: 4000, 4: 900} | dict.fromkeys(range(150, 180), 40)
    rows = changed(healthy(300), train_loss=lambda row: row["train_loss"] + losses.get(row["step"], 0))
    assert alarms(summary(rows)) == {"loss-spike"}


def test_a_long_rise_in_a_noisy_loss_is_found_though_no_row_stands_out():
    rng = random.Random(0)
    rows = changed(healthy(1000), train_loss=lambda row: rng.lognormvariate(1.1 * (500 <= row["step"] < 560), 0.3))
    assert 495 <= finding(summary(rows), "loss-spike", severity="warning").step <= 505


def test_a_brief_spike_is_left_out_beside_a_grave_one():
    rows = changed(
        healthy(1000), train_loss=lambda row: row["train_loss"] + 9 * (row["step"] == 300 or row["step"] > 900)
    )
    assert finding(summary(rows), "loss-spike", step=901).message.endswith("has not recovered; 1 lesser spike besides")


def test_no_learning_needs_the_runs_start():
    finding(summary(flat(1000)), "no-learning", severity="warning", step=0, last_step=999)
    assert result(validation(flat(1000)[300:], "health"), "no-learning") == "skipped"


@pytest.mark.parametrize(
    ("loss_key", "others", "kind"),
    [
        ("loss", ["lr", "accuracy", "kl", "rewind", "organ_loss", "distill_loss", "loss_dice"], "supervised"),
        ("actor/pg_loss", [], "policy"),
        ("loss", ["reward", "kl"], "policy"),
        ("train/loss", ["rollout/ep_rew_mean"], "policy"),
        ("g_loss", ["d_loss"], "adversarial"),
        ("loss", ["rewards/chosen", "rewards/margins"], "preference"),
        ("dpo_loss", ["reward"], "preference"),
    ],
)
def test_the_kind_of_a_loss(loss_key, others, kind):
    assert kind_of(loss_key, others) == kind


@pytest.mark.parametrize("key", ["reward", "d_loss"])
def test_a_loss_against_a_moving_target_may_stay_or_climb(key):
    for rows in (flat(1000), climbing(1000, 600)):
        assert summary([row | {key: 1} for row in rows]).findings == []


def test_a_preference_loss_may_stay_or_reach_zero_but_not_climb():
    def dpo(rows):
        return alarms(summary([row | {"rewards/margins": 1} for row in rows]))

    assert (
        dpo(flat(1000))
        == dpo(changed(healthy(300), train_loss=lambda row: row["train_loss"] * (row["step"] < 99)))
        == set()
    )
    assert "loss-climb" in dpo(climbing(1000, 600))


def test_zero_from_the_start_is_dead_only_without_a_gradient():
    rows = changed(healthy(50), train_loss=lambda _: 0.0)
    assert alarms(summary(rows)) == set()
    assert alarms(summary(changed(rows, grad_norm=lambda _: 0.0))) == {"dead-loss"}


def test_a_loss_that_a_progress_bar_repeats_is_not_frozen():
    rows = healthy(200)
    assert alarms(summary(changed(rows, train_loss=lambda row: rows[row["step"] // 25 * 25]["train_loss"]))) == set()


def test_overfitting_names_the_best_step():
    rows = [
        row | ({} if row["step"] % 50 else {"val_loss": 4.6 + abs(row["step"] - 300) / 500}) for row in healthy(1000)
    ]
    report = summary(rows)
    finding(report, "overfit", severity="warning", step=300, value=4.6)
    has(report, {"loss/val_best_step": 300})
    assert "overfit" not in alarms(summary(changed(rows, train_loss=lambda row: 3 + row["step"] / 1e4)))


@pytest.mark.parametrize(
    ("rate", "digits", "severities"),
    [
        (lambda step: 3e-4 * (step < 100), 12, ["warning"]),
        (lambda step: 1e-6 * (step < 100), 4, ["warning"]),
        (lambda step: round(1e-4 if step < 100 else 1e-5, 4), 4, ["note"]),
        (lambda step: 3e-4 * (1 - step / 399), 12, []),
        (lambda step: 3e-4 * (step > 30), 12, []),
        (lambda step: 0.0, 4, []),
    ],
    ids=["stuck", "stuck and tiny", "decayed out of sight", "ends at 0", "begins at 0", "too small to print"],
)
def test_a_learning_rate_of_zero(rate, digits, severities):
    rows = changed(
        healthy(400), lr=lambda row: rate(row["step"]), train_loss=lambda row: round(row["train_loss"], digits)
    )
    assert [(each.rule, each.severity, each.step) for each in summary(rows).findings] == [
        ("lr-zero", severity, 100) for severity in severities
    ]


def test_a_loss_scale_may_hunt_and_search():
    for scale in (lambda row: 2.0 ** (15 + row["step"] // 50 % 2), lambda row: 2.0 ** max(6, 20 - row["step"])):
        assert summary(changed(healthy(600), loss_scale=scale)).findings == []


@pytest.mark.parametrize(("key", "count"), [("number of skipped iterations", 100), ("skipped", None)])
def test_skipped_steps_are_counted_since_the_last_row_or_since_the_start(key, count):
    rows = [row | {key: 10 * (row["step"] > 300)} for row in healthy(600)[::10]]
    assert [each.value for each in summary(rows).findings] == ([count] if count else [])


@pytest.mark.parametrize(
    ("key", "found"), [("peak_memory_gb", ["warning"]), ("memory_gb", ["note"]), ("memory_used_gb", [])]
)
def test_only_allocated_memory_leaves_no_headroom(key, found):
    rows = [row | {key: 79, "memory_total_gb": 80} for row in healthy(9)]
    assert [each.severity for each in summary(rows).findings] == found


def watched(rows, rows_a_round):
    write(rows[:1])
    parts = [rows[first : first + rows_a_round] for first in range(1, len(rows), rows_a_round)]
    return Watched([partial(append, part) for part in parts]).findings


def test_a_run_that_has_only_begun_is_left_in_peace():
    rows = changed(
        flat(60),
        lr=lambda row: 1e-6 * max(0, row["step"] - 25),
        loss_scale=lambda row: 2.0 ** max(10, 32 - row["step"]),
        skipped=lambda row: min(22, row["step"]),
        grad_norm=lambda row: math.inf if row["step"] < 8 else 1,
        data_ms=lambda row: 200 if row["step"] < 30 else 1,
    )
    assert [each.message for each in watched(rows, 3) if each.severity != "note"] == []


def test_a_watch_says_each_fault_once():
    rows = changed(
        climbing(1000, 400),
        lr=lambda row: 0.01 * (row["step"] < 600),
        loss_scale=lambda row: max(1, 2.0 ** (16 - row["step"] // 20)),
        data_ms=lambda _: 100,
        max_memory_allocated_gb=lambda _: 79,
        memory_total_gb=lambda _: 80,
    )
    said = [each.rule for each in watched(rows, 100) if each.severity != "note" and each.rule != "loss-spike"]
    assert sorted(said) == ["input-bound", "loss-climb", "loss-scale-collapse", "lr-zero", "memory-headroom"]


@pytest.mark.parametrize(("last", "rules"), [(4.2, set()), (3.0, {"dead-loss"})])
def test_a_loss_in_bfloat16_may_rest_on_its_grid(last, rules):
    losses = [round(5.2 - 0.025 * (step // 3), 3) for step in range(120)] + [last] * 15
    rows = [{"step": step, "loss": loss} for step, loss in enumerate(losses)]
    assert alarms(summary(rows)) & {"dead-loss"} == rules


def settling(level, noise=0.001, last=None):
    """A loss that falls from above to a level in 100 steps, and stays there for 500."""
    rng = random.Random(0)
    losses = [level * (1.4 - step / 300) for step in range(100)] + [level * rng.gauss(1, noise) for _ in range(500)]
    return [{"step": step, "loss": loss} for step, loss in enumerate(losses + (last or []))]


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_a_loss_that_falls_only_to_that_of_a_guess(classes):
    found = finding(summary(settling(math.log(classes))), "no-learning", severity="warning", step=100)
    assert f"a guess among {classes:,} classes" in found.message


@pytest.mark.parametrize(
    "rows",
    [
        settling(2.32),
        settling(math.log(10), noise=0.05),
        settling(math.log(10), last=[2.2, 2.0, 1.7]),
        [row | {"loss": round(row["loss"], 1)} for row in settling(math.log(10))],
        [row | {"d_loss": 0.7, "g_loss": 0.7} for row in settling(math.log(2))],
    ],
    ids=["another level", "passing through", "learning at last", "too few digits", "an adversary"],
)
def test_a_loss_that_only_looks_like_that_of_a_guess(rows):
    assert "no-learning" not in alarms(summary(rows))


def test_ten_flat_epochs_are_enough_where_their_steps_are_counted():
    rows = [{"epoch": epoch, "step": 900 * epoch, "loss": 1.0872 - 1e-5 * epoch} for epoch in range(1, 11)]
    assert finding(summary(rows), "no-learning").severity == "warning"


@pytest.mark.parametrize(("end", "is_dead"), [(0.9, False), (0.6, True), (0.0, True)])
def test_a_loss_with_one_decimal_may_settle_but_not_leap_and_freeze(end, is_dead):
    losses = [2.0, 1.6, 1.4, 1.3, 1.2, 1.2] + [1.1] * 5 + [1.0] * 6 + [end] * 60
    report = summary([{"step": 100 * (1 + row), "loss": loss} for row, loss in enumerate(losses)])
    assert ("dead-loss" in alarms(report)) is is_dead


@pytest.mark.parametrize(
    "loss_at",
    [
        lambda step: {"loss": 2.295 + 80 / (step + 9)},
        lambda step: {"loss": math.log(10) + 8 * 0.99**step},
        lambda step: {"loss": math.log(10) + 0.5 * 0.99**step, "val_loss": 1.9},
    ],
    ids=["still falling", "from far above", "better on held-out data"],
)
def test_a_model_that_learnt_its_way_to_the_loss_of_a_guess(loss_at):
    assert "no-learning" not in alarms(summary([{"step": step} | loss_at(step) for step in range(1, 15_000, 10)]))


@pytest.mark.parametrize(("val_losses", "is_dead"), [((0.01, 0.02, 0.03), False), ((2.31, 2.3, 2.32), True)])
def test_a_loss_that_is_too_small_for_its_digits(val_losses, is_dead):
    rows = [{"epoch": epoch, "loss": 0.0, "val_loss": val_losses[epoch % 3]} for epoch in range(1, 13)]
    assert ("dead-loss" in alarms(summary(rows))) is is_dead


@pytest.mark.parametrize(("peak", "count"), [(0.002, 0), (0.009, 1)])
def test_a_rise_of_the_last_digit_is_no_spike(peak, count):
    rows = [{"step": step, "loss": peak if step == 150 else max(0.001, round(0.9**step, 3))} for step in range(200)]
    assert [each.rule for each in summary(rows).findings].count("loss-spike") == count


def test_a_loss_that_drops_from_far_above_to_that_of_a_guess_at_once():
    rows = [{"step": step, "loss": math.log(10) + 4 * 0.6**step} for step in range(1000)]
    rows[2]["val_loss"] = 1.5  # from before it settled
    assert finding(summary(rows), "no-learning").severity == "warning"


@pytest.mark.parametrize(("second", "climbs"), [(0.68, True), (2.6, False)], ids=["a start", "a partial sum"])
def test_a_loss_that_leaps_at_once_and_never_comes_near_its_start(second, climbs):
    losses = [0.69, second, *(2.5 + 3 / (1 + n / 100) for n in range(700))]
    report = summary([{"step": step, "loss": loss} for step, loss in enumerate(losses)])
    assert ("loss-climb" in alarms(report)) is climbs


def test_two_lucky_first_batches_are_no_start_to_climb_from():
    losses = [0.012, 0.014, *(0.01 if n % 9 == 0 else 0.1 for n in range(700))]
    assert "loss-climb" not in alarms(summary([{"step": step, "loss": loss} for step, loss in enumerate(losses)]))


def ending_in(lasts, count, first=2.0):
    """A loss that falls to a third of its first value, and then ends in these."""
    falling = [first * (1 - 2 * n / count / 3) for n in range(count - len(lasts))]
    return [{"step": 100 * (n + 1), "loss": loss} for n, loss in enumerate([*falling, *lasts])]


@pytest.mark.parametrize(
    ("lasts", "count", "first", "is_told"),
    [
        ([6.1], 8, 2.0, True),
        ([5.9], 8, 2.0, False),
        ([0.5], 8, 0.1, False),
        ([0.5, 0.4], 100, 0.1, False),
        ([0.5, 1.05], 100, 0.1, True),
        ([6.1, 6.2], 100, 2.0, True),
        ([19.9], 100, 2.0, False),
        ([20.1], 100, 2.0, True),
        ([20.1, 0.7], 8, 2.0, False),
    ],
)
def test_a_loss_that_fell_and_ends_far_above_its_first(lasts, count, first, is_told):
    assert ("loss-climb" in alarms(summary(ending_in(lasts, count, first)))) == is_told


@pytest.mark.parametrize("form", ['{{"epoch": {}, "train_mse": {}}}', "epoch {} train_mse {}"])
def test_an_error_that_fell_and_blew_up_is_still_the_loss(form):
    report = summary("".join(form.format(n, mse) + "\n" for n, mse in enumerate([2.5, 1.5, 1.25, 1.1, 40.5, 45.5])))
    has(report, {"loss/last": 45.5})
    assert "loss-climb" in alarms(report)


def by_epoch(losses):
    return [{"epoch": n, "loss": loss} for n, loss in enumerate(losses, 1)]


@pytest.mark.parametrize(
    ("losses", "epoch"),
    [
        ([0.7, 0.9, 1.3, 1.9], 2),
        ([2.3, 1.2, 0.8, 0.6, 2.301, 2.303, 2.302], 5),
        ([2.3, 1.2, 0.8, 0.6, 0.5, 0.45, 0.42, 0.4, 2.301, 2.303, 2.302, 2.304], 9),
    ],
)
def test_a_short_log_whose_loss_turned_and_ends_at_its_start_or_above(losses, epoch):
    finding(summary(by_epoch(losses)), "loss-climb", severity="warning", step=epoch)


@pytest.mark.parametrize(
    "losses",
    [
        [0.7, 0.9, 1.3],
        [0.7, 0.8, 0.9, 1.0],
        [2.3, 1.2, 0.6, 1.5, 1.6],
        [0.5, 0.1, 0.4, 0.2, 0.5, 0.6],
        [2.3, 1.2, 0.6, 2.3],
    ],
    ids=["three epochs", "a small rise", "half of the fall", "noise", "one epoch"],
)
def test_a_short_log_that_shows_no_lasting_climb(losses):
    assert "loss-climb" not in alarms(summary(by_epoch(losses)))


def test_a_loss_that_runs_away_below_0_only_after_it_had_settled():
    assert "loss-runaway" in alarms(summary(by_epoch([2.3, 1.2, 0.8, 0.6, 0.5, 0.45, 0.4, -1e3, -1e4, -1e5])))


@pytest.mark.parametrize(("key", "is_told"), [("mask_loss", True), ("policy_loss", False)])
def test_one_of_several_losses_without_a_total_that_blew_up(key, is_told):
    rows = [{"epoch": n, key: 2 / n, "depth_loss": 5e4 if n > 6 else 1 / n} for n in range(1, 9)]
    assert ("loss-climb" in alarms(summary(rows))) == is_told


def test_a_large_rise_needs_only_three_epochs_or_five_rows():
    finding(summary(by_epoch([0.7, 1.9, 4.2])), "loss-climb", severity="warning", step=2)
    rows = [{"step": 100 * n, "loss": loss} for n, loss in enumerate([2.3, 2.9, 3.8, 5.1, 6.6], 1)]
    finding(summary(rows), "loss-climb", severity="warning", step=200)
    assert "loss-climb" not in alarms(summary(rows[:1] + rows[2:]))
    assert "loss-climb" not in alarms(summary(by_epoch([0.02, 1.5, 1.52])))  # the first is a partial sum
