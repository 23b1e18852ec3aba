"""`torch.save` files, trainers' layouts, and the checkpoint to resume from."""

import json
import math
import os
import pickle
import struct
from pathlib import Path

import pytest

from tests.formats import safetensors, torch_legacy, torch_zip
from tests.support import alarms, finding, has, healthy, summary, validation, write

ADAM = {"optimizer": {"state": {0: {"step": 7}}, "param_groups": []}}
ZIP, WEIGHTS = torch_zip(), safetensors({"w": [4]})
ZERO = [f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in range(3)]
TRAINER = [
    "model.safetensors",
    "optimizer.pt",
    "scheduler.pt",
    "rng_state.pth",
    "training_args.bin",
    "trainer_state.json",
]
# The path of a save, and its files.
LAYOUTS = {
    "trainer": ("checkpoint-{}", [f"checkpoint-{{}}/{name}" for name in TRAINER]),
    "trainer with deepspeed": (
        "checkpoint-{}",
        [
            *(f"checkpoint-{{}}/{name}" for name in ("pytorch_model.bin", "scheduler.pt", *TRAINER[-2:])),
            *(f"checkpoint-{{0}}/global_step{{0}}/{name}" for name in ("mp_rank_00_model_states.pt", *ZERO)),
        ],
    ),
    "deepspeed": ("ds/global_step{}", [f"ds/global_step{{}}/{name}" for name in ("mp_rank_00_model_states.pt", *ZERO)]),
    "megatron": (
        "iter_{:07}",
        [f"iter_{{:07}}/mp_rank_0{rank}/{name}.pt" for rank in (0, 1) for name in ("model_optim_rng", "distrib_optim")],
    ),
    "lightning": ("checkpoints/epoch=0-step={}.ckpt", ["checkpoints/epoch=0-step={}.ckpt"]),
    "a folder a step": ("step_{}", ["step_{}/gpt.pt", "step_{}/optimizer.pt", "step_{}/config.json"]),
    "files side by side": (
        "out/model_{:06}.pt",
        ["out/model_{:06}.pt", "out/optim_{:06}_rank0.pt", "out/optim_{:06}_rank1.pt", "out/meta_{:06}.json"],
    ),
    "one file": ("ckpt/step_{}.pth", ["ckpt/step_{}.pth"]),
}


def run_with(layout, steps=(10, 20), rows=None):
    write(rows or healthy(26), "run/train.jsonl")
    for step in steps:
        for name in LAYOUTS[layout][1]:
            state = json.dumps({"global_step": step}, indent=2)
            content = {"json": state, "safetensors": WEIGHTS}.get(name.rpartition(".")[2], ZIP)
            write(content, f"run/{name.format(step)}")
    return Path("run")


def resume(run):
    report = summary(Path(run))
    return report.metrics["checkpoint/resume_from"], report.metrics["checkpoint/steps_lost"], alarms(report)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_file_cut_or_gone_moves_the_resume_point_back(layout):
    run, (save, names) = run_with(layout), LAYOUTS[layout]
    assert resume(run) == (save.format(20), 5, set())
    for path in (run / name.format(20) for name in names):
        content = path.read_bytes()
        for damaged in () if path.name == "config.json" else (content[:-1], b"", bytes(len(content))):
            write(damaged, path)
            assert resume(run) == (save.format(10), 15, {"shard-corrupt"}), path
        path.unlink()
        assert resume(run) == (save.format(10), 15, {"shard-missing"} if len(names) > 1 else set()), path
        write(content, path)


@pytest.mark.parametrize(
    ("layout", "gone"),
    [
        *(("trainer", f"checkpoint-10/{name}") for name in ("trainer_state.json", *TRAINER[:3])),
        ("deepspeed", f"ds/global_step10/{ZERO[1]}"),
        ("deepspeed", "ds/global_step10/mp_rank_00_model_states.pt"),
    ],
)
def test_what_a_trainer_needs_is_missed_without_a_sibling(layout, gone):
    (run_with(layout, [10]) / gone).unlink()
    assert resume("run") == (None, None, {"shard-missing"})
    finding(validation(Path("run")), "shard-missing", file=f"run/{gone}")


@pytest.mark.parametrize(
    ("layout", "marker", "text"),
    [("deepspeed", "ds/latest", "global_step{}"), ("megatron", "latest_checkpointed_iteration.txt", "{}\n")],
)
def test_a_save_that_its_marker_does_not_name_did_not_finish(layout, marker, text):
    write(text.format(20), run_with(layout) / marker)
    assert resume("run")[1:] == (5, set())
    write(text.format(10), f"run/{marker}")
    assert resume("run")[1:] == (15, {"shard-missing"})


def test_a_file_added_to_an_older_save_is_not_missed():
    run_with("trainer", (5, 10, 20))
    write(ZIP, "run/checkpoint-10/converted.pt")
    for step in (5, 10):
        write({}, f"run/checkpoint-{step}/eval_results.json")
    assert resume("run") == ("checkpoint-20", 5, set())


def test_fewer_ranks_in_two_saves_are_a_new_layout_but_no_optimizer_is_not():
    run_with("deepspeed", (5, 10, 20))
    for step in (10, 20):
        os.unlink(f"run/ds/global_step{step}/{ZERO[2]}")
    assert resume("run") == ("ds/global_step20", 5, set())
    for path in Path("run/ds").glob("global_step?0/zero*"):
        path.unlink()
    assert resume("run") == ("ds/global_step5", 20, {"shard-missing"})


@pytest.mark.parametrize("saved", [torch_zip, torch_legacy])
def test_every_cut_of_an_archive_is_seen(saved):
    content = saved(iter_num=20)
    has(summary(write(content, "ckpt.pt")), {"checkpoint/bytes": 80, "checkpoint/latest_complete": "ckpt.pt"})
    for size in range(0, len(content), 23):
        assert alarms(validation(write(content[:size], "ckpt/model.pt").parent)) == {"shard-corrupt"}, size
    assert alarms(validation(write(content[:-1], "ckpt.pt"))) == {"shard-corrupt"}


def test_a_hole_in_an_archive_is_seen_and_its_pickle_is_never_run():
    class Writes:
        def __reduce__(self):
            return open, ("ran.txt", "w")

    content = torch_zip(trap=Writes())
    assert alarms(validation(write(content, "ckpt/last.pt").parent)) == set() and not Path("ran.txt").exists()
    last = content.rindex(b"PK\3\4")
    for damaged in (content[:last] + bytes(30) + content[last + 30 :], content[:100] + content[104:]):
        assert alarms(validation(write(damaged, "ckpt/last.pt").parent)) == {"shard-corrupt"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.bin", struct.pack("<4H", 640, 2, 0, 9) * 99),
        ("model_00000010.bin", struct.pack("<2i", 20240326, 3) * 99),
        ("train-00001-of-00002.bin", bytes(99)),
        ("tokens.pt", ZIP[:-9]),
        ("samples_step_20.pt", ZIP),
        ("samples/step_20/grid.pt", ZIP),
        ("resnet50.pth", ZIP),
        ("data/graph_1.pt", torch_zip(**ADAM)),
        ("pretrained_model.pt", ZIP),
        ("training_args.bin", ZIP),
        ("easy-install.pth", b"/usr/lib/python3\n"),
        ("events.out.tfevents.1.host.pt", bytes(99)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_no_checkpoint(name, content):
    write(healthy(26), "run/train.jsonl")
    write(content, f"run/{name}")
    assert summary(Path("run")).checkpoints == []


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"ckpt.pt": torch_zip(**ADAM, iter_num=200)}, ("ckpt.pt", 49)),
        ({"ckpt.pt": torch_legacy(**ADAM, step=200)}, ("ckpt.pt", 49)),
        ({"ckpt.pt": torch_zip(**ADAM, config={"step": 9})}, ("ckpt.pt", None)),
        ({"last.ckpt": torch_zip(global_step=240), "step=200.ckpt": ZIP}, ("last.ckpt", 9)),
        ({"last.ckpt": torch_zip(global_step=200), "step=200.ckpt": ZIP}, ("step=200.ckpt", 49)),
        ({"best.pt": ZIP, "last.pt": ZIP, "model.pt": ZIP}, ("last.pt", None)),
        ({"gpt_100.pt": ZIP, "gpt_200.pt": ZIP}, ("gpt_200.pt", 49)),
        ({"model_49.pt": ZIP, "model_50.pt": ZIP}, ("model_50.pt", None)),
        ({"model_100.pt": ZIP}, ("model_100.pt", 149)),
        ({"model_50.pt": torch_zip(epoch=50)}, ("model_50.pt", None)),
        ({"epoch=9-loss=0.31.ckpt": ZIP, "epoch=10-loss=0.29.ckpt": ZIP}, ("epoch=10-loss=0.29.ckpt", None)),
        ({"epoch_2.pt": torch_zip(epoch=2, global_step=200)}, ("epoch_2.pt", 49)),
        ({"step_200.pt": torch_zip(**ADAM), "best_step_240.pt": ZIP}, ("step_200.pt", 49)),
        ({"a_step_100.pt": ZIP, "b_step_100.pt": ZIP, "a_step_200.pt": ZIP}, ("a_step_200.pt", 49)),
        ({"7/model_100.pt": ZIP, "7/model_200.pt": ZIP}, ("7/model_200.pt", 49)),
        ({"step_200.safetensors": WEIGHTS, "step_100.pt": pickle.dumps({})}, ("step_200.safetensors", 49)),
        ({"model.safetensors": WEIGHTS}, (".", None)),
    ],
)
def test_a_step_comes_from_the_name_or_from_the_pickles_opcodes(files, expected):
    write(healthy(250), "run/train.jsonl")
    for name, content in files.items():
        write(content, f"run/{name}")
    assert resume("run") == (*expected, set())


@pytest.mark.parametrize(("first_nan", "cadence", "saved"), [(21, 1, 20), (20, 1, 10), (24, 6, 10), (10, 1, None)])
def test_a_save_that_may_be_after_a_lasting_nan_is_passed_over(first_nan, cadence, saved):
    rows = [row | {"train_loss": math.nan} if row["step"] >= first_nan else row for row in healthy(61)]
    write(ZIP, run_with("one file", (10, 20, 30), rows[::cadence]) / "ckpt/last.pth")
    expected = {"resume_from": saved and f"ckpt/step_{saved}.pth", "steps_lost": saved and 60 - saved}
    has(summary(Path("run")), {f"checkpoint/{key}": value for key, value in expected.items()})
    has(summary(Path("run")), {"checkpoint/latest_complete": "last.pth"})


def test_so_is_one_left_by_an_attempt_that_was_taken_back():
    spoilt = [row | {"train_loss": math.nan} if row["step"] >= 25 else row for row in healthy(35)]
    assert resume(run_with("one file", (10, 20, 30), spoilt + spoilt[21:24]))[:2] == ("ckpt/step_20.pth", 3)
    assert resume(run_with("one file", (), healthy(35) + spoilt[21:24]))[:2] == ("ckpt/step_30.pth", 0)


@pytest.mark.parametrize(
    ("name", "content", "is_sound"),
    [
        ("model.safetensors", safetensors({"a": [0], "b": [0]}), False),
        ("model.safetensors", safetensors({"a.weight": [0], "a.bias": [4], "norm.weight": [4]}), False),
        ("adapter_model.safetensors", safetensors({}), False),
        ("pytorch_model.bin", torch_zip((0, 0)), False),
        ("model.pt", torch_legacy((0, 0)), False),
        ("model.safetensors", safetensors({"a._extra_state": [0], "b._extra_state": [0], "a.weight": [4]}), True),
        ("mp_rank_00_model_states.pt", torch_zip((0, 0)), True),
    ],
    ids=range(7),
)
def test_weights_that_were_not_gathered(name, content, is_sound):
    assert alarms(validation(write(content, f"ckpt/{name}").parent)) == (set() if is_sound else {"shard-missing"})


def sharded(shard, index, content=None):
    names = {f"layer{number}": shard.format(number) for number in (1, 2)}
    write({"weight_map": names}, f"model/{index}")
    return [write(content or safetensors({tensor: [4]}), f"model/{name}") for tensor, name in names.items()]


@pytest.mark.parametrize(
    ("shard", "index", "content"),
    [
        ("model.fp16-{:05}-of-00002.safetensors", "model.safetensors.index.fp16.json", None),
        ("unet-{:05}-of-00002.fp16.safetensors", "unet.safetensors.index.fp16.json", None),
        ("model.safetensors-{:05}-of-00002.safetensors", "model.safetensors.index.json", None),
        ("pytorch_model-{:05}-of-00002.bin", "pytorch_model.bin.index.json", torch_zip((4,))),
    ],
    ids=range(4),
)
def test_the_index_that_counts_is_the_one_whose_shards_are_there(shard, index, content):
    write({"weight_map": {"w": "other-00001-of-00001.bin"}}, "model/other.bin.index.fp32.json")
    shards = sharded(shard, index, content)
    has(summary(Path("model")), {"checkpoint/latest_complete": "model", "checkpoint/bytes": 32})
    shards[1].unlink()
    finding(validation(Path("model")), "shard-missing", file=str(shards[1]))
    write(WEIGHTS, "model/model.safetensors")
    has(summary(Path("model")), {"checkpoint/latest_complete": "model", "checkpoint/bytes": 16})


def test_rank_shards_need_no_index_and_are_not_counted_twice():
    for rank in (1, 2):
        write(safetensors({"w": [2]}), f"run/step-9/sharded/shard-0000{rank}-model-00001-of-00001.safetensors")
    write(WEIGHTS, "run/step-9/model.safetensors")
    has(summary(Path("run")), {"checkpoint/latest_complete": "step-9", "checkpoint/bytes": 16})


def test_metadata_for_each_rank():
    for rank in (0, 1):
        place = {"relative_path": f"__{rank}_0.distcp", "offset": 0, "length": 64}
        metadata = pickle.dumps({"state_dict_metadata": {}, "storage_data": {"KEY": place}}, 0)
        write(metadata.replace(b"VKEY\n", b"cx\nIndex\n)R(dVfqn\nVw\nsb"), f"step-10/__{rank}.metadata")
        write(bytes(64), f"step-10/__{rank}_0.distcp")
    has(summary(Path("step-10")), {"checkpoint/latest_complete": "step-10", "checkpoint/num_ranks": 2})
    os.truncate("step-10/__1_0.distcp", 63)
    finding(validation(Path("step-10")), "shard-corrupt", rank=1)
    os.unlink("step-10/__1.metadata")
    finding(validation(Path("step-10")), "shard-missing", file="step-10/__1.metadata")


@pytest.mark.parametrize("spans", [[[16, 32], [16, 32]], [[0, 16], [8, 24]], [[0, 16], [32, 48]]])
def test_tensors_must_tile_their_file(spans):
    tensors = {name: {"dtype": "F32", "shape": [4], "data_offsets": span} for name, span in zip("ab", spans)}
    header = json.dumps(tensors).encode()
    write(struct.pack("<Q", len(header)) + header + bytes(spans[1][1]), "model/model.safetensors")
    assert "overlap or leave a hole" in finding(validation(Path("model")), "shard-corrupt").message
