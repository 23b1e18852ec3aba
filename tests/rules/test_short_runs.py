"""Runs that are too short for a trend, and values at either end of a run."""

import math

import pytest

from tests.support import alarms, finding, has, summary, validation


def printed(losses, total=None):
    return "".join(f"Epoch {n}/{total or len(losses)}, Loss: {loss:07.4f}\n" for n, loss in enumerate(losses, 1))


def falling(count):
    return [0.3 + 2 / n for n in range(1, count + 1)]


@pytest.mark.parametrize(
    ("losses", "step"),
    [([*falling(19), 8e7], 20), ([100, 1e6, 1e12], 2), ([2.3, *(1e9 / n for n in range(1, 20))], 2)],
)
def test_a_loss_that_blows_up(losses, step):
    report = summary(printed(losses))
    assert finding(report, "loss-climb", step=step).severity == "warning"
    assert "no-learning" not in {each.rule for each in report.findings}


def test_a_tiny_first_loss_is_no_measure_of_a_blow_up():
    assert not alarms(summary(printed([0.002, 2.1, 1.5, 1.2])))


@pytest.mark.parametrize(
    ("losses", "total", "rules"),
    [
        ([2.3051, 2.3029, 2.3024], 3, {"no-learning"}),
        ([2.3051, 2.3029, 2.3024], 30, set()),
        ([1.9, 0.9, 0.6931], 3, set()),
    ],
)
def test_a_few_epochs_of_guessing(losses, total, rules):
    assert alarms(summary(printed(losses, total))) == rules


def test_a_nan_before_the_first_loss_is_a_note_unless_the_contract_is_strict():
    text = printed([math.nan, *falling(9)])
    assert finding(summary(text), "non-finite").severity == "note"
    assert finding(validation(text, "pretrain"), "non-finite").severity == "error"


def test_a_long_opening_stretch_of_nan_is_an_error():
    assert finding(summary(printed([math.nan] * 9 + falling(11))), "non-finite").severity == "error"


def test_a_nan_that_is_padded_with_zeros():
    report = summary(printed([*falling(5), math.nan]))
    has(report, {"steps/last": 6, "loss/last": math.nan})


@pytest.mark.parametrize(
    ("overflows", "severity"),
    [({5, 12, 20, 30}, "warning"), ({5, 12, 20, 28, 29, 30}, "error"), ({30}, "error")],
)
def test_a_last_overflow_like_the_earlier_ones(overflows, severity):
    rows = [{"step": n, "loss": 3 / n, "grad_norm": math.nan if n in overflows else 1.5} for n in range(1, 31)]
    assert finding(summary(rows), "non-finite").severity == severity
