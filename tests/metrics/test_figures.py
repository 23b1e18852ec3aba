"""One declaration carries a figure to the summary, sweeps and compare."""

from dataclasses import replace

import pytest

import runlog
from runlog.metrics.figures import FIGURES, Compared, Figure
from runlog.metrics.measures import Measures
from tests.support import cli, load, write

SAMPLES = "throughput/samples_per_sec"


def rows(wall_ms=100, **columns):
    return [
        {"step": step, "loss": 3 - step / 100, "wall_ms": wall_ms}
        | {key: value(step) if callable(value) else value for key, value in columns.items()}
        for step in range(100)
    ]


def compare(base, candidate):
    return runlog.compare(load(write(base, "base.jsonl")), load(write(candidate, "new.jsonl")))


def screen(*arguments, code=0):
    return " ".join(cli(*arguments, code=code).stdout.split())


@pytest.mark.parametrize(
    ("base", "candidate"),
    [
        ({"samples_per_sec": 320}, {"samples_per_sec": 240}),
        ({"samples_seen": lambda step: 32 * step}, {"samples_seen": lambda step: 24 * step}),
        ({"batch_size": 32}, {"batch_size": 24}),
        ({"batch_size": 32, "samples_per_sec": 2560}, {"batch_size": 24}),
    ],
)
def test_fewer_samples_a_second_regress(base, candidate):
    change = compare(rows(**base), rows(**candidate)).metrics[SAMPLES]
    assert (change.base, change.candidate, change.change_pct) == pytest.approx((320, 240, -25))
    assert "Regressed: samples/s -25.0%" in screen("compare", "base.jsonl", "new.jsonl", code=1)


def test_more_samples_a_second_improve_and_warm_up_is_left_out():
    candidate = rows(wall_ms=80, batch_size=32)
    candidate[0]["wall_ms"] = 60_000
    change = compare(rows(batch_size=32), candidate).metrics[SAMPLES]
    assert (change.verdict, change.candidate) == ("improved", pytest.approx(400))


def test_samples_that_may_be_counted_differently_are_not_compared():
    assert SAMPLES not in compare(rows(samples_per_sec=2560), rows(batch_size=32)).metrics
    assert "samples/s" in screen("compare", "base.jsonl", "new.jsonl").partition("Not compared")[2]


def test_a_rate_for_one_gpu_is_not_set_against_the_whole_jobs():
    said = compare(rows(samples_per_sec=2560), rows(samples_per_sec_per_gpu=320))
    assert said.ok and (SAMPLES not in said.metrics or said.metrics[SAMPLES].change_pct is None)


def test_samples_go_unmentioned_where_no_run_has_them():
    compare(rows(), rows())
    assert "samples" not in screen("compare", "base.jsonl", "new.jsonl").lower()


@pytest.fixture
def idle(monkeypatch):
    """A new figure, in a new group: 10% for base.jsonl and 20% for new.jsonl."""
    figure = Figure("made/idle_pct", "Idle", "pct", "lower", "idle {}", "idle", 2, compared=Compared("whole_run"))
    monkeypatch.setitem(FIGURES, figure.key, figure)
    figures = Measures.figures
    monkeypatch.setattr(
        Measures,
        "figures",
        lambda self, *rest: figures(self, *rest) | {figure.key: self.run.surviving["wall_ms"][0] / 10},
    )
    write(rows(100), "base.jsonl")
    write(rows(200), "new.jsonl")
    return figure


def test_a_new_figure_needs_only_its_declaration(idle):
    assert "Made idle 10.0%" in screen("summarize", "base.jsonl")
    assert "base has the lowest idle, 10.0%" in screen("summarize", "base.jsonl", "new.jsonl", "--sort", "-idle")
    assert "made/idle_pct" in screen("summarize", "base.jsonl", "new.jsonl", "--format", "csv")
    assert "Idle 10.0% 20.0% +100.0% regressed" in screen("compare", "base.jsonl", "new.jsonl", code=1)


def test_a_figure_may_be_shown_without_deciding(idle, monkeypatch):
    monkeypatch.setitem(FIGURES, idle.key, replace(idle, compared=Compared("whole_run", decides=False)))
    said = compare(rows(100), rows(200))
    assert idle.key in said.metrics and idle.key not in said.deciding


def test_every_compared_figure_has_a_direction_or_takes_its_series():
    assert all(figure.better for figure in FIGURES.values() if figure.compared and figure.compared.method != "score")
