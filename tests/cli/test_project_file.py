"""`runlog.toml`, and the evidence that `inspect` gives for what to put in it."""

import pytest

import runlog
from tests.support import answer, cli, healthy, write

ODD = [{"step": step, "aim": 50 - step, "other": 90 - step, "lap": 0.25} for step in range(30)]


def run_of(*arguments, command="summarize"):
    return answer(command, *arguments)["runs"][0]


def test_the_command_line_overrules_it_field_by_field(monkeypatch):
    write(ODD, "runs/log.jsonl")
    write('warmup = 3\nfinetune = true\n[map]\ntrain_loss = "aim"\nwall_ms = "lap:s"\n', "runlog.toml")
    monkeypatch.chdir("runs")
    assert run_of("log.jsonl")["metrics"]["loss/last"] == 21
    run = run_of("log.jsonl", "--map", "train_loss=other", "--warmup", 20, "--vocab-size", 100)
    assert (run["metrics"]["loss/last"], run["metrics"]["latency/p50_ms"]) == (61, 250)
    assert "Options from ../runlog.toml: map.wall_ms." in run["notes"]


def test_a_log_without_a_mapped_key_is_read_as_usual():
    write('[map]\ntrain_loss = "aim"\nlr = "opt:rate"\n', "runlog.toml")
    run = run_of(write([{"step": step, "loss": 9 - step} for step in range(5)]))
    assert run["metrics"]["loss/last"] == 5
    assert 'map.train_loss = "aim" was not used: the log has no such key.' in run["notes"]


def test_its_map_makes_no_log_of_a_data_set():
    write('[map]\nstep = "tick"\ntrain_loss = "aim"\n', "runlog.toml")
    write(ODD, "runs/log.jsonl")
    write([{"text": "hello", "label": 1}], "runs/data.jsonl")
    assert len(answer("summarize", "runs")["runs"]) == 1
    write([{"tick": tick, "aim": 9 - tick} for tick in range(5)], "odd/log.jsonl")
    assert run_of("odd")["metrics"]["loss/last"] == 5


def test_paths_are_relative_to_the_file(monkeypatch):
    write(cli("contract", "health").stdout.replace("name: health", "name: ours"), "ci/ours.yaml")
    write('contract = "ci/ours.yaml"\n', "runlog.toml")
    write(healthy(30), "runs/log.jsonl")
    monkeypatch.chdir("runs")
    assert "ours" in run_of("log.jsonl", command="validate")["contract"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('on-alert = "touch ran"', "on-alert is not an option that this file can set"),
        ('dask = "host"', "dask is not an option"),
        ('project = "x"', "project is not an option"),
        ("warmpu = 3", "Did you mean warmup?"),
        ('warmup = "3"', "warmup should be a whole number"),
        ("budget-ms = true", "budget-ms should be a number"),
        ("warmup = -1", "warmup: --warmup is a number of steps"),
        ("ignore = [1]", "ignore should be a list"),
        ("map = 1", "map should be a table"),
        ('[map]\nlos = "aim"', "map.los: there is no such field"),
        ('[map]\nwall_ms = "lap:kg"', "kg is not a unit"),
        ("version = 2", "version 2"),
        ("contract = health", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(text, said):
    write(text, "runlog.toml")
    message = " ".join(cli("summarize", write(ODD), code=2).stderr.split())
    assert "runlog.toml: " in message and said in message


def test_python_functions_do_not_read_it():
    write("nonsense = 1", "runlog.toml")
    assert len(runlog.load(write(healthy(3))).steps) == 3


def test_the_lines_that_inspect_prints_settle_a_doubt():
    log = write([{"step": step, 'a "x" loss': 9.5 - step / 10, "b_loss": 4.5 - step / 20} for step in range(11)])
    assert run_of(log)["metrics"]["loss/last"] is None
    screen = cli("inspect", log).stdout
    write(screen[screen.index("[map]") :], "runlog.toml")
    assert run_of(log)["metrics"]["loss/last"] == 8.5


def test_inspect_shows_weights_trainings_and_rival_keys():
    epoch = "".join(f"step {step} loss {3 - step / 20:.3f} lr 0.01\n" for step in range(1, 33))
    log = write(f"Fold 1\n{epoch}mean loss 2.1\nFold 2\n{epoch}mean loss 2.2\n", "train.log")
    found = run_of(log, command="inspect")
    assert [(each["line"], bool(each["why"])) for each in found["trainings"]] == [(2, False), (36, True)]
    assert [each["weight"] for each in found["lines"] if each["use"] == "steps"] == [10.5]  # log2(64) + 2.5 + 2
    assert "weight 10.5" in cli("inspect", log).stdout
    rows = write([{"step": step, "loss": 3 - step / 9, "val_loss": 3.5, "test_loss": 4.5} for step in range(9)])
    assert "test_loss (9 rows): its name is a weaker match" in cli("inspect", rows).stdout
