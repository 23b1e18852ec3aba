import json

import pytest

import runlog
from tests.support import finding, has, notes, summary

LOSSES, HELD_OUT = [2.5, 1.5, 1.25, 0.75], [2.75, 2.0, 1.5, 1.75]
ROWS = [{"epoch": n + 1, "loss": LOSSES[n], "val_loss": HELD_OUT[n]} for n in range(4)]


def by_epoch(losses):
    return [{"epoch": n, "loss": each} for n, each in enumerate(losses, 1)]


def points(losses):
    return [[10 * n, each] for n, each in enumerate(losses, 1)]


# Each document, with its last step.
SHAPES = {
    "beside results": ({"train_loss": LOSSES, "val_loss": HELD_OUT, "best_epoch": 3, "sizes": [8, 16]}, None),
    "in a wrapper": ({"lr": 0.1, "history": {"epoch": [1, 2, 3, 4], "loss": LOSSES, "val_loss": HELD_OUT}}, 4),
    "as text": ({"seed": 1, "loss": list(map(str, LOSSES)), "val_loss": list(map(str, HELD_OUT))}, 4),
    "by split": ({"train": {"loss": LOSSES}, "val": {"loss": HELD_OUT}}, None),
    "by quantity": ({"loss": {"train": LOSSES, "val": HELD_OUT}}, None),
    "from pandas": ({"loss": dict(enumerate(LOSSES)), "val_loss": dict(enumerate(HELD_OUT))}, 4),
    "under numbered keys": ({f"epoch_{n}": {"loss": LOSSES[n], "val_loss": HELD_OUT[n]} for n in (3, 0, 1, 2)}, 3),
    "a list for each split": ({"train": by_epoch(LOSSES), "val": by_epoch(HELD_OUT)}, 4),
    "beside another list": ({"classes": [{"name": "cat"}], "history": ROWS}, 4),
    "points": ({"train_loss": points(LOSSES), "val_loss": points(HELD_OUT)}, 40),
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", SHAPES)
def test_a_history_in_any_shape(name, indent):
    document, last = SHAPES[name]
    report = summary(json.dumps(document, indent=indent))
    has(report, {"steps/last": last, "loss/first": 2.5, "loss/last": 0.75, "loss/val_last": 1.75})
    assert "left out" not in notes(report)


def test_a_curve_of_another_length_is_named():
    report = summary(json.dumps({"loss": LOSSES, "val_loss": HELD_OUT[:2], "seed": 1}, indent=2))
    has(report, {"loss/last": 0.75, "loss/val_last": None})
    assert "val_loss is left out" in notes(report)


def test_lists_of_two_models_are_not_spliced():
    with pytest.raises(runlog.RunlogError):
        summary(json.dumps({"small": by_epoch(LOSSES), "large": by_epoch(HELD_OUT)}, indent=2))


def test_one_steps_list_is_no_curve():
    has(summary(json.dumps({"step": 7, "loss": 0.5, "layer_losses": LOSSES}, indent=2)), {"loss/last": 0.5})


def test_a_list_of_classes_is_no_curve():
    has(summary(json.dumps({"loss": 0.5, "per_class_loss": LOSSES}, indent=2)), {"loss/last": 0.5})


def test_the_settings_of_a_loss_are_no_curve():
    has(summary(json.dumps({"loss": {"name": "ce", "class_weights": LOSSES}}, indent=2)), {"loss/last": None})


def test_indented_records_with_lists_are_all_read():
    records = ({"round": n, "loss": 1 / n, "client": {"losses": LOSSES}} for n in range(1, 9))
    has(summary("\n".join(json.dumps(each, indent=2) for each in records)), {"steps/last": 8, "loss/last": 0.125})


def test_a_nan_in_a_curve_that_is_left_out_raises_a_warning():
    report = summary(json.dumps({"loss": LOSSES, "val_loss": [2.0, float("nan")], "seed": 1}, indent=2))
    assert "the last is NaN" in finding(report, "unreadable-line").message
