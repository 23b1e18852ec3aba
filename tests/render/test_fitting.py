import json
import random

import pytest

import runlog
from runlog.analysis.param_differences import most_telling
from runlog.render import report_charts, summary
from runlog.render.canvas import Canvas
from tests.support import FIXTURES, cli


def log_of(tmp_path, step_ms, **more):
    jitter = random.Random(1)
    rows = [
        {"step": step, "loss": 5 / (1 + step) ** 0.3, "wall_ms": step_ms(step) * jitter.gauss(1, 0.01), **more}
        for step in range(400)
    ]
    path = tmp_path / "train.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("step_ms", "is_plotted"),
    [
        (lambda step: 250, False),
        (lambda step: 900 if step == 0 else 250, False),
        (lambda step: 400 if step == 200 else 250, True),
        (lambda step: 250 + step / 20, True),
    ],
    ids=["jitter", "warm-up", "spike", "drift"],
)
def test_step_time_is_plotted_only_if_it_does_something(tmp_path, step_ms, is_plotted):
    shown = cli("summarize", log_of(tmp_path, step_ms)).stdout
    assert ("Step time histogram" in shown) == is_plotted
    assert ("Step time (not plotted)" in shown) != is_plotted


def test_a_steady_step_time_is_plotted_against_a_budget(tmp_path):
    report = runlog.summarize(runlog.load(log_of(tmp_path, lambda step: 250)))
    report.budget_ms = 300
    assert not report_charts.steady_curves(report)


@pytest.mark.parametrize(("height", "times"), [(None, 1), (200, 1), (12, 2)])
def test_a_short_terminal_ends_with_the_verdict(height, times):
    canvas = Canvas(height=height)
    shown = canvas.text(summary.lines_of(runlog.summarize(runlog.load(FIXTURES / "crashed")), canvas))
    assert shown.count("Failed, exception") == times
    if times == 2:
        assert "IndexError" in "".join(shown.splitlines()[-10:])


def test_fields_are_named_only_where_there_was_a_choice(tmp_path):
    assert "Fields" not in cli("summarize", log_of(tmp_path, lambda step: 250)).stdout
    assert "train_loss from loss" in cli("summarize", log_of(tmp_path, lambda step: 250, aux_loss=0.5)).stdout


def test_a_models_config_gives_way_to_the_settings():
    config = {f"id2label/{number}": "cat" for number in range(100)} | {"max_steps": "-1", "learning_rate": "3e-4"}
    assert most_telling(config, 12) == {"learning_rate": "3e-4"}
    assert most_telling({"depth": "4"}, 12) == {"depth": "4"}
