import math

import numpy as np
import pytest
from rich.cells import cell_len

from runlog.analysis.charts import Chart, Series, moving_average
from runlog.render import plots
from runlog.render.canvas import Canvas
from tests.support import FIXTURES, answer, cli, recording, write


def log(name="log.jsonl", **columns):
    rows = [{"step": step, **dict(zip(columns, values))} for step, values in enumerate(zip(*columns.values()))]
    return write([{"loss": 3 - row["step"] / 100} | row for row in rows], name)


def curves(*arguments):
    return {plot["key"]: plot["series"] for plot in answer("plot", *arguments)["plots"]}


def only(*arguments):
    ((series,),) = curves(*arguments).values()
    return series


def line(values, name="a"):
    return Series(name, np.arange(len(values), dtype=float), np.array(values, float))


def drawn(chart, canvas=None, **more):
    canvas = canvas or Canvas()
    return canvas.text(plots.panel(chart, canvas, 60, 12, **more))


@pytest.mark.parametrize("weight", [1e-9, 0.6, 0.999])
def test_smoothing_agrees_with_the_plain_loop(weight):
    values = np.random.default_rng(0).normal(5, 1, 3000)
    values[[7, 2000]] = math.nan, math.inf
    expected, total, count = [], 0, 0
    for value in values:
        if math.isfinite(value):
            total, count = weight * total + (1 - weight) * value, count + 1
        expected.append(total / (1 - weight**count) if math.isfinite(value) else value)
    assert moving_average(values, weight) == pytest.approx(expected, nan_ok=True)


def test_thinning_keeps_spikes_and_gaps_also_under_smoothing():
    values = np.ones(100_003)
    values[[500, 501, 502, 100_001]] = 9, math.nan, -4, 7
    thin = line(values).smoothed(0.9).thinned(50)
    assert {0, 500, 501, 502, 100_001, 100_002} <= set(thin.x) and len(thin.x) < 250


def test_a_gap_is_not_bridged():
    rows = drawn(Chart("t", [line([1] * 10 + [math.nan] * 20 + [1] * 10)]), Canvas(has_unicode=False)).splitlines()
    (row,) = (each for each in rows if "*" in each)
    assert " " * 20 in row[row.index("*") : row.rindex("*")]


@pytest.mark.parametrize("values", [[0, -1], [1e308, 5e-324], [math.nan], [3], [math.inf, 1, 0, 2], []])
def test_no_value_breaks_a_log_scale(values):
    assert len(drawn(Chart("t", [line(values).smoothed(0.5)], log_y=True)).splitlines()) == 12


def test_a_log_scale_says_what_it_hides():
    text = drawn(Chart("t", [line([1, 0, -1, 100, 10_000])], log_y=True))
    assert "hides 2 <= 0" in text and "100┤" in text


def test_zoom_and_cursor():
    chart = Chart("t", [line(range(2_000_000))]).zoomed(1_000_000, 1_000_040)
    text = drawn(chart, Canvas(has_unicode=False), cursor=1_000_030)
    assert "1,000,020" in text.splitlines()[-1] and text.count("|") > 8


def test_runs_differ_without_colour_or_unicode():
    text = drawn(Chart("t", [line([0.5] * 9, name) for name in "abc"]), Canvas(has_unicode=False))
    assert text.isascii() and any({"1", "2", "3"} <= set(row) for row in text.splitlines())


def test_the_list_has_figures_under_both_names():
    path = log(step_time_s=[2, 1, 3], kl=[4, 2, math.nan])
    keys = answer("plot", path, "--list")["runs"][0]["keys"]
    assert keys["kl"] == {"count": 3, "first": 4, "last": "NaN", "min": 2, "max": 4}
    assert (keys["step_time_s"]["max"], keys["wall_ms"]["max"]) == (3, 3000)
    assert "train_loss (loss)" in cli("plot", path, "--list").stdout


def test_globs_and_natural_order():
    path = log(**{key: [1, 2] for key in ("h10", "h2", "h[2]")})
    assert list(curves(path, "--metric", "h?", "--metric", "h1*")) == ["h2", "h10"]
    assert list(curves(path, "--metric", "h[2]")) == ["h[2]"]
    assert list(curves(path, "--metric", "*loss")) == ["train_loss"]


def test_superseded_steps_are_left_out():
    rows = [{"step": step, "loss": 3.0, "kl": kl} for kl, steps in ((1, range(6)), (2, range(3, 8))) for step in steps]
    assert only(write(rows), "--metric", "kl")["y"] == [1, 1, 1, 2, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("axis", "columns", "expected"),
    [
        ("time", {"timestamp": [1.7e9, 1.7e9 + 2, 1.7e9 + 7]}, [0, 2, 7]),
        ("time", {"elapsed_s": [5, 6, 9]}, [5, 6, 9]),
        ("time", {"wall_ms": [500, 1000, 250]}, [0.5, 1.5, 1.75]),
        ("tokens", {"tokens_seen": [10, 20, 40]}, [10, 20, 40]),
        ("tokens", {"wall_ms": [500] * 3, "tokens_per_sec": [20] * 3}, [10, 20, 30]),
        ("epoch", {"epoch": [0, 0.5, 1]}, [0, 0.5, 1]),
        ("beta", {"beta": [3, 1, 2]}, [3, 1, 2]),
    ],
)
def test_axes(axis, columns, expected):
    assert only(log(**columns), "--metric", "loss", "--x", axis)["x"] == pytest.approx(expected)


def test_an_evaluation_after_the_last_logged_step_has_a_time():
    rows = [{"step": step, "loss": 3.0, "elapsed_s": 2 * step} for step in (10, 20, 30)]
    path = write([*rows, {"step": 35, "val_loss": 2.5}])
    assert only(path, "--metric", "val_loss", "--x", "time")["x"] == [70]


def test_a_gpus_readings_go_by_step():
    path = log(timestamp=[1.7e9, 1.7e9 + 10, 1.7e9 + 20])
    gpu = recording([{"time": 1.7e9 + at, "index": 0, "power_w": 100 + at} for at in (5, 15)])
    assert only(path, "--telemetry", gpu, "--metric", "gpu0/*") == {"run": "log", "x": [0.5, 1.5], "y": [105, 115]}
    assert only(gpu, "--metric", "gpu0/*")["x"] == [0, 10]


def test_a_group_shows_its_dead_and_diverged_runs():
    for seed, kl in enumerate(([1, 1, 1, 1], [3, 3, 3, math.nan], [8, 8])):
        log(f"sweep/lr=1,seed={seed}/log.jsonl", kl=kl)
    arguments = "sweep", "--metric", "kl", "--group-by", "lr"
    series = only(*arguments)
    assert (series["y"], series["high"]) == ([4, 4, 2, "NaN"], [8, 8, 3, "NaN"])
    ended, diverged = answer("plot", *arguments)["notes"]
    assert "without lr=1,seed=2" in ended and diverged.startswith("lr=1,seed=1") and "step 3" in diverged


def test_groups_are_in_the_order_of_their_values():
    series = curves(FIXTURES / "sweep", "--metric", "val_loss", "--group-by", "lr")["val_loss"]
    assert [each["run"] for each in series] == ["lr=0.001", "lr=0.003", "lr=0.01"]


def test_a_run_that_lacks_a_key_keeps_its_number():
    text = cli("plot", log("a.jsonl", other=[1, 2]), log("b.jsonl", kl=[7, 9]), "--metric", "kl").stdout
    assert "2: b" in text and "No kl in a." in text


def test_many_runs_fit_the_screen():
    paths = [log(f"run{index}.jsonl", kl=[index, 2 * index]) for index in range(12)]
    lines = cli("plot", *paths, "--metric", "*").stdout.splitlines()
    assert max(map(cell_len, lines)) <= 80 and "3 more" in " ".join(lines)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--metric", "entorpy"), "Did you mean entropy?"),
        (("--metric", "z*", "--list"), "--metric z*"),
        (("--x", "tokens"), "--x tokens"),
        (("--x", "tiem"), "Did you mean time?"),
        (("--smooth", "1"), "below 1"),
        (("--smooth", "nan"), "below 1"),
        (("--y", "3"), "LOW:HIGH"),
        (("--y", "3:1"), "below the second"),
        (("--y", "0:1", "--log-y"), "above 0"),
        (("--group-by", "lr"), "no params"),
        (("--list", "--save", "a.svg"), "draws nothing"),
    ],
)
def test_nonsense_is_refused(arguments, said):
    assert said in cli("plot", log(entropy=[1, 2]), *arguments, code=2).stderr


@pytest.mark.parametrize("options", [[], ["--list"]])
def test_what_a_plot_leaves_out_is_said(options):
    rows = [f'{{"fold": {fold}, "step": {step}, "loss": {3 / step}}}\n' for fold in (1, 2) for step in range(1, 21)]
    rows[30] = '{"fold": 2, "step": 11, "lo\n'
    path = write("".join(rows))
    notes = " ".join(answer("plot", path, *options)["notes"])
    assert "1 line could not be read" in notes and "the last of 2 trainings" in notes
    assert "could not be read" in " ".join(cli("plot", path, *options).stdout.split())
