"""A loss that is printed as its sum since the epoch began."""

import itertools

import pytest

from tests.support import has, summary


def printed(batch_losses_by_epoch):
    return "".join(
        f"Epoch {epoch} batch {batch}/100 loss: {total:.4f}\n"
        for epoch, losses in enumerate(batch_losses_by_epoch, 1)
        for batch, total in enumerate(itertools.accumulate(losses), 1)
        if batch % 5 == 0
    )


def alarms(report):
    return {each.rule for each in report.findings if each.severity != "note"}


def test_each_whole_epochs_total_is_its_loss():
    report = summary(printed([[2] * 100, [1] * 100, [0.5] * 100, [0.4] * 30]))
    has(report, {"steps/last": 330, "loss/first": 200, "loss/last": 50, "loss/min": 50})
    assert not alarms(report) and any("running sum" in note for note in report.notes)


def test_a_first_epoch_that_learns_is_no_climb():
    report = summary(printed([[2] * 50 + [1] * 50]))
    assert report.metrics["loss/last"] == 150 and not alarms(report)


@pytest.mark.parametrize(("late", "rule"), [(float("nan"), "non-finite"), (500, "loss-climb")])
def test_a_sum_that_goes_wrong_keeps_every_value(late, rule):
    assert rule in alarms(summary(printed([[2] * 100, [1] * 100, [1] * 20 + [late] * 80])))


@pytest.mark.parametrize("loss_at", [lambda step: 2 + step / 20, lambda step: step / 20], ids=["from 2", "from 0"])
def test_a_loss_that_truly_climbs(loss_at):
    text = "".join(f"step {step} loss {loss_at(step):.4f}\n" for step in range(5, 500, 5))
    assert not any("running sum" in note for note in summary(text).notes)


def test_a_later_training_with_shorter_epochs_keeps_its_totals():
    shorter = printed([[2] * 50, [1] * 50, [0.5] * 50]).replace("/100", "/50")
    has(summary(printed([[2] * 100, [1] * 100, [0.5] * 100]) + shorter), {"loss/first": 100, "loss/last": 25})
