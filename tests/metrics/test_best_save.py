"""The checkpoint to ship, and what the screen says of a run's result."""

import json
import math

import pytest

import runlog
from runlog.render import headlines, watch_lines
from tests.formats import torch_zip
from tests.support import checkpoint, summary, write

SPECS = {"w": ([4], 0, [2, 2])}
ACCURACIES = {10: 0.5, 20: 0.81234, 30: 0.7, 40: 0.6}


def folder(*saves, results=ACCURACIES, key="val_acc", more=lambda step: {}, steps=range(1, 41)):
    rows = [{"step": step, "loss": 3 / (step + 1) ** 0.3} | more(step) for step in steps]
    write([row | ({key: results[row["step"]]} if row["step"] in results else {}) for row in rows], "out/log.jsonl")
    for name in saves:
        checkpoint(f"out/{name}", SPECS)


def report(**options):
    return runlog.summarize(runlog.load("out", **options))


def best(**options):
    return report(**options).metrics["checkpoint/best"]


def test_the_best_by_the_score_or_else_by_the_validation_loss():
    folder("step_10", "step_20", "step_40")
    assert (best(), best(score="val_acc:min")) == ("step_20", "step_10")
    assert "The checkpoint to ship is step_20, with val_acc 0.81234." in report().diagnosis
    folder(key="val_loss")
    assert best() == "step_10"


def test_a_save_between_evaluations_is_not_named():
    folder("step_21", "step_35")
    assert best() is None


def test_an_incomplete_save_gives_way_to_the_next_best():
    folder("step_20", "step_30", "step_40")
    write(b"cut", "out/step_20/rank_0.safetensors")
    assert best() == "step_30"
    assert "No usable checkpoint is known to match the best evaluation." in report().diagnosis


def test_a_save_after_a_lasting_nan_is_not_named():
    folder("step_10", "step_20", more=lambda step: {"loss": math.nan} if step > 15 else {})
    assert best() == "step_10"


def test_a_log_that_numbers_its_steps_from_zero():
    folder("step_10", "step_20", "step_30", results={9: 0.5, 19: 0.8, 29: 0.7}, steps=range(30))
    assert best() == "step_20"


@pytest.mark.parametrize(("first", "expected"), [(0, "epoch_1"), (1, "epoch_2")])
def test_saves_named_for_epochs(first, expected):
    folder(*(f"epoch_{first + each}" for each in range(4)), more=lambda step: {"epoch": (step + 9) // 10})
    assert best() == expected


def test_an_evaluation_within_an_epoch_is_not_of_its_save():
    folder("epoch_1", "epoch_2", more=lambda step: {"epoch": (step + 19) // 20}, results={10: 0.9, 20: 0.5, 40: 0.6})
    assert best() == "epoch_2"


def test_the_trainers_record_wins_unless_a_score_is_named():
    history = [{"step": step, "loss": 30 / step, "eval_accuracy": each} for step, each in ACCURACIES.items()]
    state = {"best_model_checkpoint": "/elsewhere/checkpoint-30", "max_steps": 40, "log_history": history}
    write(json.dumps(state), "out/trainer_state.json")
    for step in ACCURACIES:
        checkpoint(f"out/checkpoint-{step}", SPECS)
    assert (best(), best(score="eval_accuracy")) == ("checkpoint-30", "checkpoint-20")
    assert not any("Resume" in each for each in report().diagnosis)


def test_a_save_named_best_is_the_trainers_record():
    folder("step_30", "best")
    assert (best(), best(score="val_acc")) == ("best", "step_30")


def test_the_rows_of_the_screen():
    folder(more=lambda step: {"val_f1": step / 100, "val_loss": abs(step - 30) + 1.0} if step % 10 == 0 else {})
    found = report(score="val_acc")
    rows = dict(headlines.rows(found))
    assert rows["Score"] == ["val_acc best 0.81234 at step 20", "last 0.6"]
    assert rows["Last values"] == ["val_f1 0.4"]
    assert "validation 11.00 (best 1.000 at step 30)" in rows["Loss"]
    assert "score 0.6 (best 0.81234)" in watch_lines.step_items(found.metrics, {})


def test_rewards_alone_are_a_sound_run():
    found = summary("episode,reward\n" + "".join(f"{episode},{episode * 2}\n" for episode in range(1, 60)))
    assert headlines.verdict(found)[0] == "No problems found"


@pytest.mark.parametrize(
    ("monitors", "expected"),
    [({"val_f1": 30}, 30), ({"val_f1": 30, None: 40, "step": 40}, 30), ({None: 40}, 20), ({"a": 30, "b": 40}, 20)],
)
def test_lightnings_record_wins_where_its_callbacks_watch_results_and_agree(monitors, expected):
    folder()
    for step in ACCURACIES:
        callbacks = {
            f"ModelCheckpoint({monitor})": {"monitor": monitor, "best_model_path": f"/far/step={min(step, at)}.ckpt"}
            for monitor, at in monitors.items()
        }
        write(torch_zip(global_step=step, callbacks=callbacks), f"out/checkpoints/step={step}.ckpt")
    assert best().endswith(f"step={expected}.ckpt")
