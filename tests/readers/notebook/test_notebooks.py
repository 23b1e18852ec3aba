import json
from pathlib import Path

import pytest

import runlog
from tests.support import cli, finding, has, summary, write


def stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text.splitlines(True)}


def html(text):
    return {"output_type": "display_data", "data": {"text/html": text.splitlines(True), "text/plain": ["<HTML>"]}}


def error(name, message=""):
    return {"output_type": "error", "ename": name, "evalue": message, "traceback": []}


def notebook(*cells, indent=1):
    cells = [{"cell_type": "code", "outputs": each, "source": ["step 900 loss 0.5\n"] * 3} for each in cells]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=indent)


def steps(last):
    return stream("".join(f"step {step} loss {8 / step:.4f}\n" for step in range(1, last + 1)))


def table(names, rows, first_tag="td"):
    head = "".join(f"<th>{name}</th>\n" for name in names)
    body = "".join(
        f"<tr><{first_tag}>{first}</{first_tag}>" + "".join(f"<td>{each}</td>" for each in others) + "</tr>\n"
        for first, *others in rows
    )
    return f"<table>\n<thead><tr>\n{head}</tr></thead>\n<tbody>\n{body}</tbody></table>"


def line_of(words, text):
    return text[: text.index(words)].count("\n") + 1


@pytest.mark.parametrize("indent", [1, None])
def test_outputs_are_read_and_the_source_is_not(indent):
    report = summary(notebook([steps(20)], indent=indent))
    assert report.format == "notebook"
    has(report, {"steps/last": 20, "loss/last": 0.4})


def test_findings_and_endings_have_the_files_lines():
    text = notebook([stream("hello\n")], [steps(20), stream("step 21 loss nan\n"), error("ValueError", "bad batch")])
    report = summary(text)
    finding(report, "non-finite", line=line_of("loss nan", text))
    assert (report.ending.exception, report.ending.line) == ("ValueError", line_of('"ename"', text))


def test_a_coloured_bar_on_standard_error():
    redraws = (
        f"\r\x1b[32m{n * 5}%|#| {n}/20 [00:{n:02}<00:09, 1.00it/s, loss={8 / n:.2f}]\x1b[0m" for n in range(1, 21)
    )
    has(summary(notebook([stream("".join(redraws), "stderr")])), {"steps/last": 20, "loss/last": 0.4})


def test_hugging_faces_table_takes_its_total_from_the_progress_line():
    rows = [(10, "No log", 2.5), (20, 2.25, 2.125), (30, 1.5, 1.75)]
    shown = "<div><progress></progress>\n[ 34/200 00:17 < 01:23, 2.00 it/s, Epoch 0.33/2]\n</div>\n"
    shown += table(["Step", "Training Loss", "Validation Loss"], rows)
    report = summary(notebook([html(shown), error("KeyboardInterrupt")]))
    has(report, {"steps/last": 34, "loss/first": 2.25, "loss/last": 1.5, "loss/val_last": 1.75})
    assert (report.total_steps, report.ending.cause) == (200, "cancelled")


def test_each_of_fastais_cells_is_a_training():
    names = ["epoch", "train_loss", "valid_loss", "time"]
    first, second = [(0, 0.9, 0.8, "00:16"), (1, 0.7, 0.6, "00:16")], [(0, 0.5, 0.55, "00:20")]
    report = summary(notebook([html(table(names, first))], [html(table(names, second))]))
    assert len(report.trainings) == 2
    has(report, {"loss/last": 0.5, "loss/val_last": 0.55})


def test_a_data_frame_is_read_only_if_no_cell_trains():
    rows = [(0, 1, 3.0, "NaN"), (1, 1, "NaN", 2.5), (2, 2, 2.0, "NaN"), (3, 2, "NaN", 2.25)]
    frame = [html(table(["", "step", "loss", "eval_loss"], rows, "th"))]
    has(summary(notebook(frame)), {"loss/last": 2.0, "loss/val_last": 2.25, "loss/non_finite": 0})
    has(summary(notebook([steps(20)], frame)), {"loss/last": 0.4})


@pytest.mark.parametrize("name", ["NameError", "KeyboardInterrupt"])
def test_later_cells_neither_end_the_training_nor_replace_it(name):
    loading = stream("\r 50%|#| 1/2 [00:01<00:01, 1.00it/s]\r100%|#| 2/2 [00:02<00:00, 1.00it/s]\n", "stderr")
    report = summary(notebook([steps(20)], [stream("loss: 0.91\n")], [loading, error(name)]))
    has(report, {"steps/last": 20, "loss/last": 0.4})
    assert report.ending is None and any(name in note for note in report.notes)


def test_an_earlier_trainings_death_stays_its_own():
    report = summary(notebook([steps(10), error("RuntimeError", "CUDA out of memory.")], [steps(20)]))
    assert [each.status for each in report.trainings] == ["failed", None]
    assert report.ending is None


def test_a_cut_notebook_gives_what_it_holds():
    text = notebook([steps(20)])
    report = summary(text[: text.index("step 17") + 13])
    has(report, {"steps/last": 16, "loss/last": 0.5})
    finding(report, "torn-tail", line=line_of("step 17", text))


def test_a_damaged_notebook_is_read_up_to_the_damage():
    text = notebook([steps(20)]).replace('"step 17', '<<<<<<< HEAD\n"step 17')
    report = summary(text)
    has(report, {"steps/last": 16})
    finding(report, "unreadable-line", line=line_of("<<<", text))


def test_a_notebook_without_a_training_is_no_run():
    idle = notebook([stream("3 files\n"), error("NameError")])
    write(idle, "work/plots.ipynb")
    write(notebook([steps(20)]), "work/train.ipynb")
    write(notebook([steps(10)]), "work/.ipynb_checkpoints/train-checkpoint.ipynb")
    assert [Path(run.source).name for run in runlog.load_all("work")] == ["train.ipynb"]
    assert "no cell" in cli("summarize", write(notebook([stream("3 files\n")]), "plots.ipynb"), code=2).output


def test_a_cell_that_counts_on_resumes_the_training_above_it():
    later = stream("".join(f"step {step} loss {8 / step:.4f}\n" for step in range(16, 31)))
    report = summary(notebook([steps(20)], [later]))
    assert not report.trainings
    has(report, {"steps/last": 30, "steps/resumes": 1})


def test_one_validated_epoch_is_a_training_and_a_lone_evaluation_is_not():
    fit, test = "50/50 [====] - 2s 40ms/step - loss: 0.5 - val_loss: 0.7\n", "9/9 [====] - 0s 5ms/step - loss: 0.9\n"
    has(summary(notebook([stream(fit)], [stream(test)])), {"steps/last": 50, "loss/last": 0.5, "loss/val_last": 0.7})


@pytest.mark.parametrize(
    ("counter", "counts", "progress", "expected_ms"),
    [
        ("Step", (10, 20, 30), "[ 34/200 00:17 < 01:23, 2.00 it/s, Epoch 0.33/2]", 500),
        ("Epoch", (1, 2, 3), "[600/600 1:00:00, Epoch 3/3]", 6000),
        ("Epoch", (1, 2), "[500/500 1:00:00, Epoch 2/3]", 1_800_000),  # a limit on the steps hides an epoch's length
        ("Step", (180, 190, 200), "[200/200 00:15, Epoch 2/2]", None),  # resumed at step 170
    ],
)
def test_hugging_faces_progress_line_gives_the_mean_time(counter, counts, progress, expected_ms):
    rows = [(count, 3 / count) for count in counts]
    report = summary(notebook([html(f"<div>{progress}</div>" + table([counter, "Training Loss"], rows))]))
    has(report, {"latency/p50_ms": expected_ms})
    assert any("mean of the whole training" in note for note in report.notes) == bool(expected_ms)


@pytest.mark.parametrize(
    "tested",
    [
        "5/5 [=====] - 6s 1s/step - loss: 0.6006 - acc: 0.8210\n\nTest Set Metrics:\n\tloss: 0.6006\n",
        "Avg Loss: 1.0866\nAvg Loss: 1.2345\n",
    ],
    ids=["Keras' evaluation, printed again", "two tests that do not say so"],
)
def test_a_closing_test_is_no_training(tested):
    report = summary(notebook([steps(20)], [stream(tested)]))
    has(report, {"steps/last": 20, "loss/last": 0.4})
    assert not report.trainings


def test_a_short_later_cell_counts_if_it_went_wrong():
    finding(summary(notebook([steps(20)], [stream("loss: 0.41\nloss: nan\nloss: nan\n")])), "non-finite")
    died = [stream("loss: 0.41\nloss: 0.39\n"), error("OutOfMemoryError", "CUDA out of memory")]
    assert summary(notebook([steps(20)], died)).ending.cause == "gpu-oom"


def test_an_agents_short_test_is_not_its_training():
    def episodes(count, key="Reward"):
        return stream("".join(f"Episode {n} {key}: {n}.5\n" for n in range(1, count + 1)))

    has(summary(notebook([episodes(100, "Average Reward")], [episodes(10)])), {"steps/last": 100})
    has(summary(notebook([episodes(100)], [episodes(10)])), {"steps/last": 10})


def test_each_table_of_the_trainer_in_one_cell_is_a_training():
    def trained(level):
        rows = [(step, level - step / 1000) for step in (100, 200, 300)]
        return html("[300/300 02:30, Epoch 1/1]\n" + table(["Step", "Training Loss"], rows))

    report = summary(notebook([trained(2.0), trained(1.75), trained(1.5)]))
    has(report, {"steps/last": 300, "loss/last": 1.2})
    assert len(report.trainings) == 3


def test_a_test_that_prints_its_loss_again_with_more_digits():
    tested = stream("27/27 [======] - 0s 6ms/step - loss: 0.4871 - accuracy: 0.8877\ntest loss: 0.48710784\n")
    has(summary(notebook([steps(20)], [tested])), {"steps/last": 20})


def test_a_later_table_of_one_row_keeps_its_nan_and_its_death():
    def trained(*rows):
        return html("[ 600/3000 02:30 < 10:00, Epoch 0.2/1]\n" + table(["Step", "Training Loss"], rows))

    cell = [trained((500, 2.0), (1000, 1.5)), trained((500, "nan")), error("OutOfMemoryError", "CUDA out of memory.")]
    report = summary(notebook(cell))
    assert report.ending.cause == "gpu-oom" and finding(report, "non-finite")


def test_a_notebook_that_failed_before_it_trained_is_a_dead_run():
    report = summary(notebook([error("OSError", "gated")]))
    assert (report.status, report.ending.exception, report.metrics["steps/last"]) == ("failed", "OSError", None)


@pytest.mark.parametrize(
    ("progress", "last", "best"),
    [
        ("[600/600 10:00, Epoch 3/3]", 600, 400),
        ("[651/1000 10:50 < 05:49, 1.00 it/s, Epoch 3.25/5]", 651, 400),
        ("[601/1000 10:00 < 06:39, 1.00 it/s, Epoch 3/5]", 600, 400),  # the bar shows the step that is under way
        ("[690/690 10:00, Epoch 3/4]", 3, 2),
    ],
)
def test_a_trainers_epochs_get_their_steps_from_its_bar(progress, last, best):
    rows = [(1, 2.5, 2.0), (2, 1.5, 1.25), (3, 0.5, 1.75)]
    report = summary(
        notebook([html(f"<div>{progress}</div>" + table(["Epoch", "Training Loss", "Validation Loss"], rows))])
    )
    has(report, {"steps/last": last, "loss/last": 0.5, "loss/val_last": 1.75, "loss/val_best_step": best})


FIT = "".join(f"Epoch {n}/4\n50/50 [====] - 2s 40ms/step - loss: {2 / n:.4f} - val_loss: 0.9\n" for n in range(1, 5))


@pytest.mark.parametrize(
    ("later", "count"),
    [
        ("9/9 [====] - 0s 4ms/step - loss: 0.55\n9/9 [====] - 0s 4ms/step - loss: 0.77\n", 0),
        ("50/50 [====] - 2s 40ms/step - loss: 8.3 - val_loss: 8.1\n", 2),
        ("".join(f"Step {n}/8, Loss: 2.30{n}\n" for n in range(1, 9)), 2),
        ("".join(f"Checkpoint epoch {n}: Test Loss: 0.7{n}\n" for n in (2, 3, 4)), 0),
        ("".join(f"Epoch {n}: loss = {2 / n:.4f}\n" for n in range(1, 5)), 0),
        ("".join(f"Batch {n}/8, Loss: {3 / n:.3f}\n" for n in range(1, 9)), 2),
        ("".join(f"Batch {n}/8, Loss: nan\n" for n in range(1, 9)), 2),
        (FIT, 2),
    ],
)
def test_a_later_cell_is_a_training_only_if_it_may_learn(later, count):
    assert len(summary(notebook([stream(FIT)], [stream(later)])).trainings) == count


def test_a_trainers_score_stands_without_a_training_loss():
    rows = [(1, "No log", 1.5, 0.5), (2, "No log", 1.25, 0.75)]
    shown = table(["Epoch", "Training Loss", "Validation Loss", "Accuracy"], rows)
    has(summary(notebook([html(f"<div>[200/200 01:00, Epoch 2/2]</div>{shown}")])), {"score/best": 0.75})


def test_a_trainer_that_resumes_in_a_later_cell_counts_on():
    def cell(progress, rows):
        return [html(f"<div>{progress}</div>" + table(["Epoch", "Training Loss"], rows))]

    first = cell("[200/200 01:00, Epoch 2/2]", [(1, 2.5), (2, 1.5)])
    second = cell("[400/400 01:00, Epoch 4/4]", [(3, 1.0), (4, 0.5)])
    has(summary(notebook(first, second)), {"steps/last": 400, "loss/last": 0.5})


def test_a_trainer_that_has_logged_nothing_yet_gives_its_step():
    shown = "<div>[ 40/200 01:20 < 05:20, 0.50 it/s, Epoch 0.39/2]</div>" + table(["Step", "Training Loss"], [])
    report = summary(notebook([html(shown), error("KeyboardInterrupt")]))
    has(report, {"steps/last": 40, "loss/last": None, "latency/p50_ms": 2000})
    assert report.status == "killed"


def test_a_trainer_that_logged_only_one_evaluation():
    shown = table(["Epoch", "Training Loss", "Validation Loss"], [(1, "No log", 1.5)])
    report = summary(notebook([html(f"<div>[14/14 09:16, Epoch 1/2]</div>{shown}")]))
    has(report, {"steps/last": 14, "loss/last": None, "loss/val_last": 1.5})


def batches(level):
    return stream("".join(f"Batch {n}/30 loss: {level + n % 3 / 10:.4f}\n" for n in range(1, 31)))


def test_a_cell_that_prints_a_tests_batches_is_no_training():
    text = notebook([steps(20)], [batches(0.5)])
    report = summary(text)
    has(report, {"steps/last": 20, "loss/last": 0.4})
    assert f"from line {line_of('Batch 1/', text)} stay level" in " ".join(report.notes)


@pytest.mark.parametrize("level", [9, float("nan")])
def test_such_a_cell_is_judged_if_its_loss_is_no_trained_models(level):
    has(summary(notebook([steps(20)], [batches(level)])), {"steps/last": 30, "loss/last": level})


def test_a_training_that_logs_less_often_does_not_resume_a_short_trial_above_it():
    later = stream("".join(f"step {step} loss {160 / step:.4f}\n" for step in range(20, 201, 20)))
    report = summary(notebook([steps(5)], [later]))
    has(report, {"steps/first": 20, "steps/last": 200, "steps/resumes": 0})
    assert len(report.trainings) == 2


def test_a_trainer_that_was_stopped_before_its_bar_had_a_time():
    shown = html("<div>[   2/4000 : < :, Epoch 0.00/2]</div>\n" + table(["Step", "Training Loss"], []))
    report = summary(notebook([shown, error("KeyboardInterrupt")]))
    has(report, {"steps/last": 2, "latency/p50_ms": None})
    assert report.status == "killed"
