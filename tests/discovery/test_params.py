import pytest

import runlog
from runlog.discovery.walking import natural_order
from tests.support import checkpoint, healthy, write


def run_at(path):
    return runlog.load(write(healthy(3), path))


@pytest.mark.parametrize(
    ("path", "params"),
    [
        ("lr=0.01,seed=1/train.jsonl", {"lr": "0.01", "seed": "1"}),
        ("lr=1e-3/seed=2/logs/train.jsonl", {"lr": "1e-3", "seed": "2"}),
        ("weight_decay=0.1_batch_size=32/a.jsonl", {"weight_decay": "0.1", "batch_size": "32"}),
        ("opt=adam-lr=3e-4-size=1.5B.jsonl", {"opt": "adam", "lr": "3e-4", "size": "1.5B"}),
        ("+model.depth=4,data=wiki_text/a.jsonl", {"model.depth": "4", "data": "wiki_text"}),
        ("fit_5d8a1_00003_3_lr=0.0100_2031-01-02_03-04-05/a.jsonl", {"lr": "0.0100"}),
        ("gpt_lr0.003_seed7/a.jsonl", {"lr": "0.003", "seed": "7"}),
        ("lr3/epoch=4/jobs12.jsonl", {}),
    ],
)
def test_params_in_names(path, params):
    assert run_at(path).params == params


@pytest.mark.parametrize("name", ["config.json", "args.json", "config.yaml", "hparams.yaml", ".hydra/config.yaml"])
@pytest.mark.parametrize("log", ["train.jsonl", "logs/train.jsonl"])
def test_a_config_beside_the_log(name, log):
    write({"optim": {"lr": 0.1}, "amp": True, "name": "a"}, f"run/{name}")
    assert run_at(f"run/{log}").params == {"optim/lr": "0.1", "amp": "true", "name": "a"}


def test_the_nearest_place_counts_and_the_log_itself_most():
    write({"lr": 9, "wd": 9}, "config.json")
    write({"lr": 1e-5, "bs": 1, "seed": 0, "dropout": 0}, "lr=0.0000/config.json")
    write({"bs": 2}, "lr=0.0000/args.json")
    log = write({"run_id": "a", "params": {"dropout": "0.5"}, "metrics": {"loss": [[0, 1]]}}, "lr=0.0000/seed=3.json")
    assert runlog.load(log).params == {"lr": "1e-05", "bs": "2", "seed": "3", "dropout": "0.5"}


def test_a_config_that_changed_is_read_again():
    for lr in (1, 22):
        write({"lr": lr}, "config.json")
        assert run_at("train.jsonl").params == {"lr": str(lr)}


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("config.json", '{"lr": 1,\n"wd"', "config.json:2: it is not valid JSON"),
        ("config.json", "[1]", "not a JSON object"),
        ("config.json", b"\x00\xff\x01" * 9, "config.json"),
        ("config.json", "[" * 100_000, "not valid JSON"),
        ("config.json", '{"a":' * 200 + "1" + "}" * 200, "nested too deeply"),
        ("config.json", '{"a": "' + "x" * 2**20 + '"}', "over 1.0 MiB"),
        ("config.yaml", "a: [", "not valid YAML"),
    ],
    ids=range(7),
)
def test_a_bad_config_costs_a_note_and_not_the_run(name, content, reason):
    write(content, f"lr=1/{name}")
    run = run_at("lr=1/train.jsonl")
    assert run.params == {"lr": "1"} and [reason in note for note in run.notes] == [True]


@pytest.mark.parametrize(("labels", "count"), [(200, 200), (201, 1)])
def test_a_large_table_is_not_spelled_out(labels, count):
    write({"id2label": dict.fromkeys(range(labels), "x")}, "config.json")
    assert len(run_at("train.jsonl").params) == count


def test_secrets_are_hidden():
    write({"hub_token": "abc", "wandb": {"api_key": "abc"}, "hf_token": None, "eos_token": "</s>"}, "args.json")
    assert list(run_at("train.jsonl").params.values()) == ["(hidden)", "(hidden)", "null", "</s>"]


def test_a_config_as_wandb_writes_it():
    write(
        "wandb_version: 1\nlr: {desc: null, value: 0.1}\nnet: {value: {depth: 2}}\n_wandb: {value: {a: 1}}",
        "config.yaml",
    )
    assert run_at("train.jsonl").params == {"lr": "0.1", "net/depth": "2"}


def test_a_checkpoints_own_config_is_not_the_runs():
    write(healthy(3), "run/train.jsonl")
    write({"hidden_size": 8}, checkpoint("run/step_2", {"w": ([5], 0, [3, 2])}) / "config.json")
    assert runlog.load("run").params == {}


def test_fractions_in_names_sort_by_their_value():
    names = ["lr=0.001/s2", "lr=0.005/s1", "lr=0.01/s2", "lr=0.01/s10", "v1.9", "v1.10"]
    assert sorted(set(names), key=natural_order) == names
