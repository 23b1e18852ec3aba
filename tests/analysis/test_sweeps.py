import csv
import io
import math
import re
import shlex

import polars as pl
import pytest
from rich.cells import cell_len

import runlog
from tests.support import COMMAND, FIXTURES, ROOT, answer, cli, healthy, process, write

EXAMPLES = re.findall(r"```sh\nrunlog (.*)\n```\n\n```text\n([^`]*)```", (ROOT / "docs/compare.md").read_text("utf-8"))


def trial(name, val_loss, ms=250, **more):
    rows = [row | more for row in healthy(40, ms=ms, noise=0)]
    return write([*rows, {"step": 39, "val_loss": val_loss}], f"sweep/{name}/train.jsonl")


def setting(params, *val_losses, **more):
    for seed, val_loss in enumerate(val_losses):
        trial(f"{params},seed={seed}", val_loss, **more)


def export(name, val_loss, status="finished", **params):
    metrics = {"loss": [[0, 3], [1, 2]], "val_loss": [[0, 9], [1, val_loss]]}
    write({"run_id": name, "status": status, "params": params, "metrics": metrics}, f"sweep/{name}.json")


def words(*arguments, **options):
    return " ".join(cli("summarize", "sweep", *arguments, **options).stdout.split())


def grouped(*arguments):
    return answer("summarize", "sweep", "--group-by", *arguments)


def test_groups_have_a_mean_and_a_spread_and_the_best_comes_first():
    setting("lr=0.1", 3.0, 3.1, 3.2), setting("lr=0.01", 2.0, 2.1, 2.2), setting("lr=1", 4.0)
    said = grouped("lr")
    assert [group["params"] for group in said["groups"]] == [{"lr": "0.01"}, {"lr": "0.1"}, {"lr": "1"}]
    assert said["groups"][0]["runs"] == [f"lr=0.01,seed={seed}" for seed in range(3)] and len(said["runs"]) == 7
    spreads = [group["metrics"]["loss/val_last"] for group in said["groups"]]
    assert spreads[0] == pytest.approx({"mean": 2.1, "std": 0.1, "min": 2.0, "max": 2.2}) and spreads[2]["std"] is None
    assert said["lead"]["is_real"] and said["lead"]["margin"] == pytest.approx(2.776 * 0.1 * math.sqrt(2 / 3))
    shown = words("--group-by", "lr")
    assert "2.100 ± 0.100" in shown and "lr=0.01 has the lowest val loss, 2.100" in shown and "really ahead" in shown
    assert [group["params"]["lr"] for group in grouped("lr", "--sort", "-lr")["groups"]] == ["1", "0.1", "0.01"]
    rows = list(csv.DictReader(io.StringIO(cli("summarize", "sweep", "--group-by", "lr", "--format", "csv").stdout)))
    assert [(row["params/lr"], row["runs"], row["loss/val_last/max"]) for row in rows[:1]] == [("0.01", "3", "2.2")]


@pytest.mark.parametrize(("gap", "is_real"), [(0.23, True), (0.22, False)])
def test_a_lead_is_real_only_beyond_the_margin(gap, is_real):
    setting("lr=1", 2.0, 2.1, 2.2), setting("lr=2", 2.0 + gap, 2.1 + gap, 2.2 + gap)
    lead = grouped("lr")["lead"]
    assert (lead["is_real"], lead["runs_needed"]) == (is_real, None if is_real else 4)


def test_one_run_of_each_settles_nothing():
    setting("lr=1", 2.0), setting("lr=2", 3.0)
    assert "may be chance" in words("--group-by", "lr") and not grouped("lr")["lead"]["is_real"]


def test_a_seed_that_diverged_or_died_does_not_hide():
    export("u", 1.0, lr="1"), export("v", "NaN", lr="1"), setting("lr=2", 3.0, 3.01)
    export("x", 2.0, lr="3"), export("y", 2.01, "killed", lr="3")
    said = grouped("lr")
    assert [(group["params"]["lr"], group["died"]) for group in said["groups"]] == [("3", ["y"]), ("2", []), ("1", [])]
    assert said["groups"][2]["metrics"]["loss/val_last"]["mean"] == "NaN" and not said["lead"]["is_real"]
    assert "inconclusive, since 1 of their runs died" in words("--group-by", "lr")


@pytest.mark.parametrize(
    "last_row", [{"step": 40, "train_loss": math.nan, "val_loss": 1.0}, {"step": 40, "train_loss": 1}]
)
def test_a_run_that_diverged_or_was_never_evaluated_settles_nothing(last_row):
    setting("lr=1", 1.0, 1.01), setting("lr=2", 3.0, 3.01)
    assert grouped("lr")["lead"]["is_real"]
    write([*healthy(40), last_row], "sweep/lr=1,seed=9/train.jsonl")
    assert not grouped("lr")["lead"]["is_real"]


def test_the_best_run_is_a_live_one():
    export("a", 1.0, "failed", lr="1"), export("b", 2.0, lr="2"), export("c", 3.0, lr="3")
    assert "b has the lowest val loss, 2.000, and next is c with 3.000. That leaves out" in words()


def test_higher_is_better_for_throughput_and_where_the_sort_is_reversed():
    setting("lr=1", 2, 2, ms=100, accuracy=0.5), setting("lr=2", 2, 2, ms=200, accuracy=0.9)
    assert grouped("lr", "--sort", "tokens")["lead"]["best"] == {"lr": "1"}
    assert grouped("lr", "--metric", "accuracy", "--sort", "-accuracy")["lead"]["best"] == {"lr": "2"}


def test_grouping_by_several_nested_and_absent_params():
    export("a", 1, **{"optim/lr": "1e-3", "bs": "8", "wd": "0"})
    export("b", 2, **{"optim/lr": "0.001", "bs": "8", "wd": "1"})
    export("c", 3, **{"optim/lr": "0.001", "wd": "0"})
    groups = [(group["params"], group["runs"]) for group in grouped("lr,bs")["groups"]]
    assert groups == [({"lr": "1e-3", "bs": "8"}, ["a", "b"]), ({"lr": "0.001", "bs": None}, ["c"])]
    assert "runs also differ in wd" in words("--group-by", "optim.lr", "--group-by", "bs")


def test_a_param_that_is_unknown_or_ambiguous():
    trial("a", 1), trial("b", 1)
    assert "config.json" in cli("summarize", "sweep", "--group-by", "lr", code=2).stderr
    for index, name in enumerate("ab"):
        write({"head": {"rate": index}, "body": {"rate": 2 * index}}, f"sweep/{name}/config.json")
    assert "head/rate or body/rate" in cli("summarize", "sweep", "--group-by", "rate", code=2).stderr
    assert "Did you mean head/rate?" in cli("summarize", "sweep", "--group-by", "head/rat", code=2).stderr


def test_the_winner_is_not_the_run_with_the_luckiest_last_batch():
    write([{"step": step, "loss": 1.0 if step == 99 else 3.0} for step in range(100)], "sweep/lr=1.jsonl")
    write([{"step": step, "loss": 2.0} for step in range(100)], "sweep/lr=2.jsonl")
    runs = answer("summarize", "sweep", "--sort", "end_loss")["runs"]
    assert [(run["name"], run["metrics"]["loss/end_mean"]) for run in runs] == [
        ("lr=2", pytest.approx(2)),
        ("lr=1", pytest.approx((4 * 3 + 1) / 5)),
    ]
    assert "lr=2 has the lowest end loss" in words("--sort", "loss")


def test_the_params_that_differ_are_columns_but_labels_are_not():
    for name, size in (("a", "small"), ("b", "large")):
        trial(name, 2)
        config = {"seed": len(size + name * (name == "a")), "model_name": size, "output_dir": name, "optim": {"wd": 0}}
        write(config, f"sweep/{name}/config.json")
    assert words().startswith("Run model_name seed Reached End loss Val loss")


def test_a_logged_key_as_a_column_also_where_a_run_lacks_it():
    trial("a", 2, kl=0.25), trial("b", 2), trial("c", 2, kl=0.125)
    runs = answer("summarize", "sweep", "--metric", "kl", "--sort", "kl")["runs"]
    assert [(run["name"], run["metrics"]["last/kl"]) for run in runs] == [("c", 0.125), ("a", 0.25), ("b", None)]
    assert re.search(r"kl latency/p99_ms .* 0\.25 250\.0 ms", words("--metric", "kl", "--metric", "latency/p99_ms"))
    assert "no such numeric key" in cli("summarize", "sweep", "--metric", "entropy", code=2).stderr
    assert "add --metric kl" in cli("summarize", "sweep", "--sort", "kl", code=2).stderr


def test_curves_that_coincide_can_all_be_seen():
    for index in range(8):
        trial(f"run{index}", 10 - index)
    shown = cli("summarize", "sweep").stdout
    plot = "".join(line.partition("┤")[2] or line.partition("│")[2] for line in shown.splitlines())
    assert set("123456") <= set(plot) and "1: run7 · 2: run6" in shown and "best 6 by val loss, of 8" in shown
    assert "┤" not in words("--no-plot")


@pytest.mark.parametrize("width", [40, 80])
@pytest.mark.parametrize("options", [(), ("--group-by", "lr,seed", "--metric", "accuracy")])
def test_a_narrow_screen_loses_no_figure(width, options, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    shown = cli("summarize", FIXTURES / "sweep", *options).stdout
    assert max(map(cell_len, shown.splitlines())) <= width and len(re.findall(r"2[45]\d\.\d ms", shown)) == 9


def test_groups_in_ascii():
    shown = process(*COMMAND, "summarize", FIXTURES / "sweep", "--group-by", "lr", env={"PYTHONIOENCODING": "ascii"})
    assert "+-" in shown.stdout and "\\" not in shown.stdout


def test_many_runs_as_frames():
    paths = trial("lr=0.1,bs=8,amp=True,opt=sgd", 2.0, kl=0.5, run=7), trial("lr=1,bs=16,amp=False,opt=2", 3.0)
    runs = runlog.load_all(paths)
    steps, table = runlog.steps_frame(runs), runlog.summary_frame(runs)
    assert steps.columns[:2] == ["run", "step"] and steps["original/run"].sum() == 7 * 40
    assert steps.group_by("run", maintain_order=True).agg(pl.col("kl").count())["kl"].to_list() == [40, 0]
    assert "run" in runs[0].steps and "run" not in runs[1].steps
    assert table.select("^params/.*$", "loss/val_last").rows() == [(0.1, 8, True, "sgd", 2.0), (1, 16, False, "2", 3.0)]
    assert table["run"].to_list() == steps["run"].unique(maintain_order=True).to_list()
    assert table.schema["params/bs"] == pl.Int64 and table.schema["memory/peak_bytes"] == pl.Float64


def test_frames_of_namesakes_and_of_nothing():
    runs = [runlog.load(trial(name, 2)) for name in "ab"]
    assert runlog.steps_frame(runs)["run"].n_unique() == runlog.summary_frame(runs).height == 2
    assert runlog.steps_frame([]).height == runlog.summary_frame([]).height == 0
    with pytest.raises(runlog.RunlogError, match="no paths"):
        runlog.load_all([])


@pytest.mark.parametrize(("command", "shown"), EXAMPLES)
def test_the_manual_shows_what_is_printed(command, shown, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(command)).stdout.startswith(shown)


def test_a_mean_of_only_some_runs_says_so():
    for seed in range(3):
        memory = {} if seed else {"max_memory_allocated": 2**30}
        write([row | memory for row in healthy(30, seed=seed)], f"sweep/lr=1,seed={seed}/log.jsonl")
    assert "GiB (1 of 3)" in cli("summarize", "sweep", "--group-by", "lr", "--no-plot").stdout


@pytest.mark.parametrize("logged", [0.0, None])
def test_what_stands_for_a_nan_is_not_the_lowest_loss(logged):
    write(healthy(40), "sweep/a.jsonl"), write(healthy(60), "sweep/b.jsonl")
    write([row | {"train_loss": logged} if row["step"] > 90 else row for row in healthy(120)], "sweep/c.jsonl")
    runs = answer("summarize", "sweep", "--sort", "end_loss")["runs"]
    assert [run["name"] for run in runs] == ["b", "a", "c"] and runs[2]["metrics"]["loss/end_mean"] is None
