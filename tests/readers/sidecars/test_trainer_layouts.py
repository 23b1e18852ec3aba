"""How particular trainers name, number and mark their saves."""

import json
from pathlib import Path

import pytest

from tests.formats import safetensors, torch_zip
from tests.support import alarms, healthy, summary, write

WEIGHTS, STATE = torch_zip(), torch_zip(optimizer={"state": {}, "param_groups": []})


def resume(files, log=None):
    if log is None:
        write(healthy(26), "run/train.jsonl")  # steps 0 to 25
    else:
        write(log[1], f"run/{log[0]}")
    for name, content in files.items():
        write(content, f"run/{name}")
    report = summary(Path("run"))
    return report.metrics["checkpoint/resume_from"], report.metrics["checkpoint/steps_lost"], alarms(report)


def test_deepspeeds_own_count_may_lag_and_a_lost_rank_is_still_missed():
    names = ["mp_rank_00_model_states.pt", *(f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in (0, 1))]
    files = {f"checkpoint-{step}/global_step{tag}/{name}": STATE for step, tag in ((10, 9), (20, 18)) for name in names}
    assert resume(files) == ("checkpoint-20", 5, set())
    Path("run/checkpoint-20/global_step18", names[-1]).unlink()
    assert resume({}) == ("checkpoint-10", 15, {"shard-missing"})


@pytest.mark.parametrize("parts", [[""], ["-shard0", "-shard1"]])
def test_fairseqs_saves_by_epoch_and_by_update_are_ordered_by_their_stored_count(parts):
    updates = {"_1_5": 5, "1": 8, "_2_15": 15, "2": 16, "_3_20": 20, "_best": 16}
    files = {
        f"checkpoints/checkpoint{name}{part}.pt": torch_zip(optimizer_history=[{"name": "Adam", "num_updates": count}])
        for name, count in updates.items()
        for part in parts
    }
    assert resume(files) == (f"checkpoints/checkpoint_3_20{parts[0]}.pt", 5, set())


def test_names_that_differ_by_a_separator_are_not_held_against_each_other():
    assert resume({f"checkpoint{name}.pt": STATE for name in ("1", "2", "_10", "_20")})[2] == set()


@pytest.mark.parametrize("name", ["ep1-ba{}-rank0.pt", "ep1-ba{}/state.pt"])
def test_composers_batch_is_the_step(name):
    assert resume({name.format(step): STATE for step in (10, 20)})[1:] == (5, set())


@pytest.mark.parametrize(("numbers", "lost"), [((19, 20), None), ((20,), None), ((10, 20), 5)])
def test_accelerates_consecutive_numbers_count_saves(numbers, lost):
    save = {"model.safetensors": safetensors({"w": [4]}), "optimizer.bin": STATE, "random_states_0.pkl": WEIGHTS}
    files = {f"checkpoints/checkpoint_{number}/{name}": each for number in numbers for name, each in save.items()}
    assert resume(files) == ("checkpoints/checkpoint_20", lost, set())


@pytest.mark.parametrize(
    ("older", "newer", "marker"),
    [
        ("global_step_10/actor/optim.pt", "global_step_20/actor/optim.pt", "latest_checkpointed_iteration.txt"),
        ("a--step=10.ckpt", "a--step=20.ckpt", "a--step=20-unfinished"),
        ("a--step=10.ckpt", "a--step=20-EMA.ckpt", "a--step=20-unfinished"),
        ("mp_rank_00/a--step=10.ckpt", "mp_rank_00/a--step=20.ckpt", "a--step=20-unfinished"),
        ("a--step=10/weights/model.pt", "a--step=20/weights/model.pt", "a--step=20-unfinished"),
        ("checkpoint-10/model.pt", "checkpoint-20/model.pt", "checkpoint-20/checkpoint-is-incomplete.txt"),
        ("step_10/model.pt", "step_20.tmp/model.pt", None),
        ("step_10/model/model.pt", "step_20.tmp/model/model.pt", None),
        ("step_10/policy/model.pt", "tmp_step_20/policy/model.pt", None),
        ("step10/model.pt", "step20-tmp/model.pt", None),
    ],
)
def test_a_save_that_is_marked_as_unfinished_is_passed_over(older, newer, marker):
    files = {older: STATE, newer: STATE} | ({marker: "10"} if marker else {})
    assert resume(files)[1:] == (15, {"shard-missing"})


def orbax(name, committed=1):
    metadata = {"item_handlers": {"state": "StandardCheckpointHandler"}, "commit_timestamp_nsecs": committed}
    return {
        f"{name}/_CHECKPOINT_METADATA": json.dumps(metadata),
        f"{name}/state/_METADATA": json.dumps({"tree_metadata": {"('opt_state', 'mu')": {}}}),
        f"{name}/state/manifest.ocdbt": b"\x0c\xdb\x3a\x2a" + (40).to_bytes(8, "little") + bytes(28),
    }


def test_orbax():
    assert resume(orbax("10") | orbax("20")) == ("20", 5, set())
    for name, content in orbax("20").items():
        assert resume(orbax("20") | {name: content[:-1]}) == ("10", 15, {"shard-corrupt"}), name


@pytest.mark.parametrize(
    "unfinished",
    [
        orbax("20.orbax-checkpoint-tmp-7"),
        orbax("20", committed=None),
        dict([*orbax("20").items()][:1]),
    ],
)
def test_orbax_unfinished(unfinished):
    assert resume(orbax("10") | unfinished) == ("10", 15, {"shard-missing"})


def test_orbaxs_saves_without_a_log_are_one_run():
    for name, content in (orbax("10") | orbax("20.orbax-checkpoint-tmp")).items():
        write(content, f"run/{name}")
    assert summary(Path("run")).metrics["checkpoint/resume_from"] == "10"


def lightning(step, batches, stepped):
    loop = {
        "epoch_loop.state_dict": {"_batches_that_stepped": stepped},
        "epoch_loop.batch_progress": {"total": {"ready": batches, "processed": batches}, "current": {"processed": 1}},
    }
    return torch_zip(global_step=step, loops={"fit_loop": loop})


def bar(epochs):
    redraws = (
        f"\rEpoch {epoch}: {2 * done}%|## | {done}/50 [00:{done:02}<00:{50 - done:02}, 1.00it/s, loss=2.{99 - done}]"
        for epoch in range(epochs)
        for done in range(1, 51)
    )
    return "train.out", "".join(redraws)


def test_beside_lightnings_bar_the_steps_lost_are_batches():
    assert resume({"epoch=0-step=10.ckpt": lightning(10, batches=40, stepped=10)}, bar(1))[1] == 10


def test_a_step_that_the_bar_reaches_an_epoch_early_is_unknown():
    assert resume({"epoch=1-step=50.ckpt": STATE}, bar(2))[:2] == ("epoch=1-step=50.ckpt", None)


def test_lightnings_loggers_count_two_optimizers_as_one_step():
    log = "metrics.csv", "step,train_loss\n" + "".join(f"{step},{3 - step / 50}\n" for step in range(26))
    assert resume({"epoch=0-step=40.ckpt": lightning(40, batches=20, stepped=20)}, log)[1] == 5
