"""Which save is the newest, which are the run's own, and which no log of the folder has spoilt."""

import math
import os
import time
from pathlib import Path

import pytest

import runlog
from runlog.analysis import loading
from runlog.live.follower import Follower
from runlog.model.settings import ReadOptions
from tests.formats import safetensors, torch_zip
from tests.support import alarms, healthy, summary, write

NOW_S, DAY_S = time.time(), 86400
WEIGHTS = safetensors({"w": [4]})


def state(**top):
    return torch_zip(optimizer={"state": {}, "param_groups": []}, **top)


def printed(first, last, nan_from=math.inf):
    losses = {step: math.nan if step >= nan_from else 4 - step / 5000 for step in range(first, last + 1)}
    return "".join(f"step {step} loss {loss:.4f}\n" for step, loss in losses.items())


def lay(files, gap_s=60, end_s=NOW_S):
    """Writes files under `out`, oldest first. A bare name is a save that stores no step."""
    for age, each in enumerate(reversed(files)):
        name, content = (each, state()) if isinstance(each, str) else each
        os.utime(write(content, f"out/{name}"), (end_s - age * gap_s,) * 2)


def log(last, nan_from=math.inf):
    return "train.log", printed(1, last, nan_from)


def points():
    reports = map(runlog.summarize, runlog.load_all("out"))
    return [(each.metrics["checkpoint/resume_from"], each.metrics["checkpoint/steps_lost"]) for each in reports]


def said():
    return " ".join(summary(Path("out")).diagnosis)


@pytest.mark.parametrize("gap_s", [60, 0, -60], ids=["true times", "flattened", "reversed"])
@pytest.mark.parametrize(
    ("saves", "last", "lost"),
    [
        (["step_500.pt", "step_1k.pt", "step_1.5k.pt"], 1600, 100),
        (["step_900/model.pt", "step_2K/model.pt"], 2100, 100),
        (["ckpt_500.pt", "ckpt_2k.pt"], 2100, 100),
        (["step_900.pt", "step_1_000.pt"], 1020, 20),
        (["step_900.pt", ("step_2k.pt", state(step=2048))], 2100, 52),
        (["epoch_0_step_100.pt", "epoch_1_step_200.pt", "epoch_2_step_300.pt"], 320, 20),
        (["epoch_1_step_100.pt", "epoch_2_step_50.pt"], 380, None),
        (["epoch_1_step_50.pt", "epoch_2_step_100.pt"], 420, None),
        ([("epoch_1_step_100.pt", state(step=250)), ("epoch_2_step_50.pt", state(step=350))], 380, 30),
        ([("epoch_1_step_100.pt", state(step=100)), ("epoch_2_step_50.pt", state(step=50))], 380, None),
        (["ckpt_1_100.pt", "ckpt_2_50.pt"], 380, None),
        (["epoch=1-step=100.ckpt"], 380, 280),
        (["ep0-ba90-rank0.pt", "ep0-ba200-rank0.pt"], 250, 50),
        (["epoch_9.pt", "epoch_10.pt"], 380, None),
        (["model_100_acc_93.pt", "model_200_acc_91.pt"], 250, 50),
        (["model_100_0.93.pt", "model_200_0.91.pt"], 250, 50),
        (["vit_base_step_100.pt", "vit_base_step_200.pt"], 250, 50),
        (["base/step_100.pt", "base/step_200.pt"], 250, 50),
        (["step_200.pt", "step_400.pt"], 390, 0),
    ],
    ids=lambda each: str(each[-1])[:24] if isinstance(each, list) else "",
)
def test_numbers_order_the_saves_whatever_the_file_times(saves, last, lost, gap_s):
    lay([*saves, log(last)], gap_s)
    newest = saves[-1] if isinstance(saves[-1], str) else saves[-1][0]
    assert points() == [(newest.removesuffix("/model.pt"), lost)]


def test_a_step_in_millions():
    rows = "".join(f"step {step * 10_000} loss {4 - step / 100:.3f}\n" for step in range(1, 111))
    lay(["step_900k.pt", "step_1M.pt", ("train.log", rows)], 0)
    assert points() == [("step_1M.pt", 100_000)]


@pytest.mark.parametrize(
    "saves",
    [["ckpt_b.pt", "ckpt_a.pt"], ["step_300.pt", "epoch_2.pt"], ["model_loss_0.31.pt", "model_loss_0.29.pt"]],
    ids=str,
)
def test_file_times_order_what_names_do_not_unless_they_are_flattened(saves):
    lay([*saves, log(450)])
    assert points() == [(saves[1], None)]
    lay([*saves, log(450)], 0.1)
    assert points() == [(None, None)] and "show the order of" in said()


def test_times_that_contradict_a_series_order_nothing_else():
    lay(["step_200.pt", "step_100.pt", "ckpt.pt", log(450)])
    assert points() == [(None, None)]


def test_a_word_orders_saves_only_where_times_do_not():
    lay(["best.pt", "last.pt", "step_400.pt", log(450)])
    assert points() == [("step_400.pt", 50)]
    lay(["best.pt", "last.pt", "step_400.pt", log(450)], 0)
    assert points() == [("last.pt", None)]


@pytest.mark.parametrize("gap_s", [60, 0])
@pytest.mark.parametrize(
    "other",
    [
        "teacher/step_420.pt",
        "base_model/ckpt_step_440.pt",
        ("init.pt", state(step=449)),
        "old/step_50000.pt",
        "step_600.pt",
        ("last.pt", state(global_step=9000)),
    ],
    ids=lambda each: str(each)[:20],
)
def test_what_the_run_did_not_save_is_passed_over(other, gap_s):
    lay([other, "step_300.pt", "step_400.pt", log(450)], gap_s)
    assert points() == [("step_400.pt", 50)] and "is ignored" in said()


@pytest.mark.parametrize("only", ["teacher/step_400.pt", "step_50000.pt"])
def test_it_is_passed_over_where_there_is_nothing_else(only):
    lay([only, log(450)])
    assert points() == [(None, None)] and "No checkpoint of this run is complete." in said()


@pytest.mark.parametrize(("name", "lost"), [("step_{}.pt", 250), ("model_{}.pt", 250), ("epoch_{}.pt", None)])
def test_a_leftover_within_the_log_is_told_by_its_age(name, lost):
    lay([name.format(400)], end_s=NOW_S - DAY_S)
    lay([name.format(100), name.format(200), log(450)])
    assert points() == [(name.format(200), lost)]


def test_a_save_that_was_fetched_back_later_makes_no_leftover_of_the_others():
    lay(["step_300.pt", "step_400.pt", log(450)], end_s=NOW_S - DAY_S)
    lay(["step_100.pt"])
    assert points() == [("step_400.pt", 50)]


@pytest.mark.parametrize(("first", "expected"), [(0, (None, None)), (21, ("step_20.pt", 19))])
def test_a_save_from_before_the_run_counts_only_if_the_run_went_on_from_it(first, expected):
    lay(["step_20.pt"], end_s=NOW_S - 3 * DAY_S)
    lay([("log.jsonl", [row | {"timestamp": NOW_S - 40 + row["step"]} for row in healthy(40)[first:]])])
    assert points() == [expected]


def test_saves_go_on_after_a_buffered_log_has_fallen_silent():
    lay(["step_100.pt", log(180), "step_200.pt", "step_300.pt"])
    assert points() == [("step_300.pt", 0)]


@pytest.mark.parametrize("gap_s", [60, 0])
def test_every_submission_names_the_same_save_from_before_the_nan(gap_s):
    first, second = ("slurm-7.out", printed(1, 220)), ("slurm-8.out", printed(201, 450, nan_from=351))
    lay(["step_200.pt", first, "step_300.pt", "step_400.pt", "last.pt", second], gap_s)
    assert points() == [("step_300.pt", 150)] * 2
    lay([("slurm-9.out", printed(301, 320))])
    assert [path for path, _ in points()] == ["step_300.pt"] * 3


def test_watch_holds_the_saves_against_the_other_submissions():
    lay([("slurm-7.out", printed(1, 450, 351)), "step_300.pt", "step_400.pt", ("slurm-8.out", printed(301, 320))])
    follower = Follower(loading.find(["out"], ReadOptions())[-1], ReadOptions(), say=print)
    follower.poll(is_last=True)
    saves = follower.whole_log().checkpoints
    follower.close()
    assert [[other.first for other in save.other_logs] for save in saves] == [[1], [1]]


def test_a_save_is_safe_once_a_sound_submission_has_written_over_it():
    lay(["step_300.pt", ("slurm-7.out", printed(1, 450, 351)), "step_400.pt", ("slurm-8.out", printed(301, 420))])
    assert [path for path, _ in points()] == ["step_400.pt"] * 2
    lay(["step_300.pt", "step_400.pt", ("slurm-7.out", printed(1, 450, 351)), ("slurm-8.out", printed(301, 420))])
    assert [path for path, _ in points()] == ["step_300.pt"] * 2


def test_submissions_that_log_json_share_their_saves_too():
    rows = [row | {"train_loss": math.nan} if row["step"] >= 35 else row for row in healthy(45)]
    lay(["step_20.pt", ("job-7.jsonl", rows[:23]), "step_30.pt", "step_40.pt", ("job-8.jsonl", rows[21:])])
    assert {path for path, _ in points()} == {"step_30.pt"}


def test_a_loggers_file_and_a_later_schedulers_are_held_against_each_other():
    lay(["step_200.pt", log(220), "step_300.pt", "step_400.pt", ("slurm-8.out", printed(221, 450, nan_from=351))])
    assert {path for path, _ in points()} == {"step_300.pt"}


def test_an_export_keeps_what_the_other_logs_showed():
    lay([("slurm-7.out", printed(1, 420)), "step_300.pt", "step_400.pt", ("slurm-8.out", printed(201, 450, 351))])
    runlog.export(runlog.load_all("out")[0], "first.parquet")
    assert summary(Path("first.parquet")).metrics["checkpoint/resume_from"] == "step_300.pt"


@pytest.mark.parametrize(
    ("save", "gained", "gap_s"),
    [
        ("step_{}/model.pt", "step_{}/hf/model.safetensors", 0),
        ("step_{}/model.pt", "step_{}/model.safetensors", 0),
        ("step_{}/model.pt", "step_{}/scores.json", 0),
        ("step_{}.pt", "step_{}.safetensors", 0),
        ("step_{}/model.pt", "step_{}/mmlu.json", 60),
        ("step_{}/model.pt", "step_{}/served/model.safetensors", 60),
    ],
)
def test_what_older_saves_gained_later_is_not_missed(save, gained, gap_s):
    content = {"mmlu": 0.3} if gained.endswith("json") else WEIGHTS
    saves, added = [save.format(step) for step in (200, 300, 400)], [gained.format(step) for step in (200, 300)]
    lay([*saves, log(450), *((name, content) for name in added)], gap_s)
    assert points() == [(saves[-1].removesuffix("/model.pt"), 50)] and not alarms(summary(Path("out")))


@pytest.mark.parametrize(("saved_ago_s", "expected"), [(5000, "step_20.pt"), (5, "step_30.pt")])
def test_the_logs_clock_tells_which_attempt_made_a_save(saved_ago_s, expected):
    spoilt = [row | {"train_loss": math.nan} if row["step"] >= 25 else row for row in healthy(35)]
    rows = [row | {"timestamp": NOW_S - 5030 + row["step"]} for row in spoilt]
    rows += [row | {"timestamp": NOW_S - 35 + row["step"]} for row in healthy(36)[21:]]
    lay(["step_20.pt"], end_s=NOW_S - 5010)
    lay(["step_30.pt"], end_s=NOW_S - saved_ago_s)
    lay([("log.jsonl", rows)])
    assert points()[0][0] == expected


@pytest.mark.parametrize(("old_loss", "expected"), [(2.5, "checkpoint-200"), (3.0, "checkpoint-900")])
def test_a_trainers_leftover_is_told_from_an_early_save_that_was_fetched_back(old_loss, expected):
    for step, loss, end_s in ((900, old_loss, NOW_S - DAY_S), (100, 3.0, NOW_S - 60), (200, 3.0, NOW_S)):
        history = [{"step": each, "loss": loss - each / 1000} for each in range(10, step + 1, 10)]
        files = {"model.safetensors": WEIGHTS, "trainer_state.json": {"global_step": step, "log_history": history}}
        lay([(f"checkpoint-{step}/{name}", content) for name, content in files.items()], 0, end_s)
    assert points() == [(expected, 0)]


def by_epoch(steps_each, first_epoch, nan_from_epoch):
    """Ten epochs, with a step of their own if `steps_each` is above 1."""
    rows = []
    for index in range(10 * steps_each):
        epoch = first_epoch + index // steps_each
        row = {"epoch": epoch, "loss": math.nan if epoch >= nan_from_epoch else 4 - index / 5000}
        rows.append(row | {"step": index + 1} if steps_each > 1 else row)
    return "log.jsonl", rows


@pytest.mark.parametrize(
    ("steps_each", "first_logged", "saved", "expected"),
    [
        (1, 1, range(1, 11), 7),
        (1, 1, range(10), 6),
        (1, 1, range(5, 10), 6),
        (1, 1, range(5, 11), 7),
        (1, 0, range(10), 7),
        (20, 0, range(10), 6),  # epoch 7 is not known to be over at its last sound row
        (20, 1, range(10), 5),
    ],
)
def test_saves_named_for_epochs_are_held_against_the_logs_epochs(steps_each, first_logged, saved, expected):
    lay([*(f"epoch_{epoch}.pt" for epoch in saved), by_epoch(steps_each, first_logged, nan_from_epoch=8)])
    assert points()[0][0] == f"epoch_{expected}.pt"


def test_steps_that_count_updates_are_not_held_against_a_log_of_batches():
    lay(["epoch=3-step=20.ckpt", "epoch=9-step=50.ckpt", by_epoch(20, 0, nan_from_epoch=8)])
    assert points() == [("epoch=3-step=20.ckpt", None)]


def test_a_submission_that_died_before_its_first_step_names_the_same_save():
    died = 'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\nKeyError: 1\n'
    saves = ["old/step_9000.pt", "model_200.pt", "model_300.pt", "model_400.pt"]
    lay([("slurm-6.out", died), *saves, ("slurm-7.out", printed(1, 450, nan_from=351))], 0)
    assert points() == [("model_300.pt", None), ("model_300.pt", 150)]


@pytest.mark.parametrize(("stored", "lost"), [(4, 0), (2, 2), (-1, None)])
def test_the_epoch_that_ultralytics_stores(stored, lost):
    write("epoch,train/box_loss\n" + "".join(f"{n},{1 / n}\n" for n in range(1, 6)), "run/results.csv")
    write(state(epoch=stored, docs="https://docs.ultralytics.com"), "run/weights/last.pt")
    assert summary(Path("run")).metrics["checkpoint/steps_lost"] == lost


def test_speechbrains_text_files_are_not_corrupt():
    write(printed(1, 50), "run/train.log")
    for name, content in {"CKPT.yaml": "loss: 0.5", "counter.ckpt": "7", "model.ckpt": state()}.items():
        write(content, f"run/save/CKPT+2026-03-04+10-00-00+00/{name}")
    assert not alarms(summary(Path("run")))
    write(state()[:200], "run/save/CKPT+2026-03-04+10-00-00+00/model.ckpt")
    assert alarms(summary(Path("run"))) == {"shard-corrupt"}
