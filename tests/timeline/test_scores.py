"""Which key is a run's score, in tables and in printed lines."""

import pytest

import runlog
from tests.support import answer, cli, has, load, summary, write


def rows(count=40, every=10, **keys):
    return [{"step": step, "loss": 3 / step**0.3} | (keys if step % every == 0 else {}) for step in range(1, count + 1)]


def chosen(content, **options):
    score = load(content, **options).choices.score
    return score and score.option


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"val_acc": 0.5, "train_acc": 0.9}, "val_acc:max"),
        ({"eval_wer": 0.5}, "eval_wer:min"),
        ({"test_acc": 0.5, "val_acc": 0.5}, "val_acc:max"),
        ({"val_top5": 0.9, "val_top1": 0.5}, "val_top1:max"),
        ({"val_acc_cat": 0.9, "val_acc": 0.5}, "val_acc:max"),
        ({"reward_format": 1, "reward": 2}, "reward:max"),
        ({"reward": 1, "val_acc": 0.5}, "val_acc:max"),
        ({"mAP": 0.3}, "mAP:max"),
        ({"acc": 0.9}, None),
        ({"train_acc": 0.9}, None),
        ({"val_acc": None}, None),
        ({"val_zork": 0.9}, None),
    ],
)
def test_the_key_that_is_chosen(keys, expected):
    assert chosen(rows(**keys)) == expected


def test_a_curve_beats_one_closing_test():
    assert chosen([*rows(test_f1=0.5), {"step": 40, "val_acc": 0.7}]) == "test_f1:max"


def test_a_bare_accuracy_on_rows_of_its_own_is_a_result():
    assert chosen([*rows(), {"step": 40, "acc": 0.7}]) == "acc:max"


def marked():
    return [
        each
        for row in rows()
        for each in [row | {"mode": "train", "acc": 1.0}]
        + ([{"step": row["step"], "mode": "val", "acc": row["step"] / 100}] if row["step"] % 10 == 0 else [])
    ]


@pytest.mark.parametrize("options", [[], ["--score", "acc"]])
def test_only_the_evaluations_rows_count_for_a_shared_key(options):
    (run,) = answer("summarize", write(marked()), "--metric", "acc", "--metric", "train/acc", *options)["runs"]
    assert [run["metrics"][key] for key in ("score/best", "last/acc", "last/train/acc")] == [0.4, 0.4, 1]


@pytest.mark.parametrize(
    ("option", "expected"),
    [("a:b:MIN", "a:b:min"), ("val_acc", "val_acc:max"), ("val_acc:min", "val_acc:min"), ("aux_loss", "aux_loss:min")],
)
def test_a_named_score(option, expected):
    assert chosen(rows(val_acc=0.5, aux_loss=1, **{"a:b": 1}), score=option) == expected


@pytest.mark.parametrize(("option", "message"), [("zork", "zork:max or zork:min"), ("zorc:max", "no key zorc")])
def test_a_score_that_cannot_be_used_is_refused(option, message):
    with pytest.raises(runlog.RunlogError, match=message):
        load(rows(zork=1), score=option)


def test_a_comparison_refuses_a_score_that_neither_side_has():
    cli("compare", write(rows(val_acc=0.5)), write(rows(val_acc=0.5), "other.jsonl"), "--score", "f1", code=2)


def test_an_option_beats_a_project_which_beats_a_contract():
    def key(*options):
        return answer("summarize", "log.jsonl", "--contract", "mine.yaml", *options)["runs"][0]["score"]["key"]

    write(rows(val_acc=0.5, a=1, b=2, c=3))
    write("extends: health\nscore: a:max\n", "mine.yaml")
    assert key() == runlog.summarize(runlog.load("log.jsonl"), contract="mine.yaml").score.key == "a"
    write('score = "b:min"\n', "runlog.toml")
    assert (key(), key("--score", "c:max")) == ("b", "c")


def test_a_projects_score_may_be_absent():
    write('score = "bleu"\n', "runlog.toml")
    (run,) = answer("summarize", write(rows(val_acc=0.5)))["runs"]
    assert run["score"] == {"key": "val_acc", "higher_is_better": True}
    assert any("bleu of runlog.toml was not used" in note for note in run["notes"])


@pytest.mark.parametrize(("option", "key"), [("zork:min", "zork"), ("eval_loss", "val_loss")])
def test_a_named_score_survives_parquet(option, key):
    run = load(rows(val_acc=0.5, zork=3, eval_loss=3), score=option)
    runlog.export(run, "out.parquet")
    assert runlog.load("out.parquet").choices.score.option == f"{key}:min"
    assert "which metric is the score" in runlog.export(run, "out.csv")


def test_a_score_before_it_does_not_stand_for_the_first_validation_loss():
    log = rows(every=5, val_acc=0.5)
    log[19]["val_loss"] = log[39]["val_loss"] = 2.0
    assert load(log, steps=(10, None)).has_first_evaluation
    assert not load(log, steps=(25, None)).has_first_evaluation


def test_inspect_says_why():
    (run,) = answer("inspect", write(rows(test_acc=0.5, val_acc=0.5)))["runs"]
    assert [(each["key"], each["chosen"], each["why"]) for each in run["scores"]] == [
        ("val_acc", True, "its name says that it is held out"),
        ("test_acc", False, "it is from the test set"),
    ]


def printed(evaluation, on_steps=" Acc 99.0", before=""):
    """Five epochs, each followed by `evaluation`, in which `{score}` is 70 to 74."""
    return before + "".join(
        "".join(
            f"Epoch: [{epoch}][{batch}/80] Loss {3 / (1 + epoch + batch / 80):.4f}{on_steps}\n"
            for batch in range(0, 80, 10)
        )
        + evaluation.format(score=(70.0, 71.5, 73.2, 73.6, 74.0)[epoch], epoch=epoch)
        for epoch in range(5)
    )


BATCHES = "".join(f"Test: [{batch}/9] Loss 0.5000 Acc 95.0\n" for batch in range(9))


@pytest.mark.parametrize(
    "evaluation",
    [
        "Validation accuracy: {score}\n",
        "epoch {epoch} val_acc {score} train_acc 99.0\n",
        BATCHES + " * Acc {score}\n",
        "Test: [0/2] Acc 95.0 (95.0)\nTest: [1/2] Acc 12.0 (60.0)\nTest: [2/2] Acc 12.0 ({score})\n",
        "Accuracy: {score}\n",
        "Validation accuracy: {score}\nValidation accuracy: 11.0\n",
        "Validation accuracy: 11.0\n" * 8 + "Validation accuracy: {score}\n",
        "Validation accuracy: {score}\nF1: 0.99\n",
    ],
    ids=["says so", "beside train", "after batches", "running mean", "bare", "two sets", "uncounted", "less sure"],
)
def test_a_printed_result(evaluation):
    has(summary(printed(evaluation)), {"score/best": 74, "score/last": 74})


@pytest.mark.parametrize(
    "text",
    [
        printed(""),
        printed(BATCHES),
        printed("Train accuracy: {score}\n"),
        printed("", before="Validation accuracy: 12.0\n"),
        printed("", on_steps="\nAccuracy: 99.0"),
    ],
    ids=["on steps", "batches alone", "training's", "above the first step", "at every step"],
)
def test_printed_figures_that_are_no_result(text):
    assert summary(text).metrics["score/best"] is None


def test_a_result_on_the_steps_own_line():
    text = "".join(f"epoch {epoch} loss {3 / epoch:.3f} acc 0.99 val_acc 0.{epoch}\n" for epoch in range(1, 8))
    has(summary(text), {"score/best": 0.7, "score/best_step": 7})


def test_a_printed_name_means_the_evaluations_figure():
    log = write(printed(BATCHES + " * Acc {score}\n"), "train.log")
    (run,) = answer("summarize", log, "--metric", "Acc", "--metric", "train/Acc", "--score", "Acc:min")["runs"]
    assert [run["metrics"][key] for key in ("score/best", "last/Acc", "last/train/Acc")] == [70, 74, 99]


def test_trainings_reward_is_not_listed_beside_the_evaluations():
    assert load(rows(**{"eval/reward": 1, "reward": 2})).choices.other_scores == []


def test_folds_are_averaged_over_the_same_score_only():
    results = [{"val_acc": 0.5}, {"val_wer": 30}, {"val_acc": 0.7}]
    log = write([row | {"fold": fold} for fold, keys in enumerate(results) for row in rows(**keys)])
    screen = " ".join(cli("summarize", log, "--format", "markdown").stdout.split())
    assert "val_wer 30" in screen
    assert "Best score over 2 of 3: mean 0.6, standard deviation 0.14, from 0.5 to 0.7." in screen


def test_a_run_that_died_before_its_first_evaluation_stays_in_a_sweep():
    write(rows(val_f1=0.5), "sweep/a/log.jsonl")
    write(rows(5), "sweep/b/log.jsonl")
    runs = answer("summarize", "sweep", "--score", "val_f1")["runs"]
    assert {each["name"]: each["metrics"]["score/best"] for each in runs} == {"a": 0.5, "b": None}
    assert "Did you mean val_f1?" in cli("summarize", "sweep", "--score", "val_f2:max", code=2).stderr


def test_the_only_batch_that_is_printed_is_not_the_result():
    has(summary(printed("Test: [0/5] Loss 0.5000 Acc 95.0\n * Acc {score}\n")), {"score/best": 74})


def test_a_printed_score_that_rises_evenly_is_no_counter():
    has(summary(printed("Validation accuracy: 7{epoch}.0\n")), {"score/best": 74})


def test_printed_evaluations_between_two_steps_each_count():
    evaluation = "Validation accuracy: 90.5\nsaving\n" + "Validation accuracy: {score}\nsaving\n" * 7
    has(summary(printed(evaluation)), {"score/best": 90.5, "score/last": 74})


def test_of_two_lines_with_one_score_the_one_that_says_so_counts():
    has(summary(printed("Accuracy: 99.5\nValidation accuracy: {score}\n")), {"score/best": 74})


def test_a_printed_reward_that_goes_with_the_steps_is_not_called_held_out():
    text = "".join(f"step {step} loss {3 / step:.3f}\nstep {step} reward {step**0.5:.2f}\n" for step in range(1, 26))
    assert chosen(text) == "reward:max"


def test_a_score_is_named_across_the_size_of_its_test_set():
    has(summary(printed("Accuracy of the network on the 10000 test images: {score} %\n")), {"score/best": 74})


@pytest.mark.parametrize("line", ["Test accuracy of 3 : 57 %\n", "Test accuracy of (3, 'cat'): 57 %\n"])
def test_the_number_of_a_class_is_no_score(line):
    assert summary(printed(line)).metrics["score/best"] is None


def test_a_share_cannot_be_in_the_thousands():
    assert chosen(rows(val_ap=3095)) is None
    assert chosen(rows(val_ppl=3095)) == "val_ppl:min"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("train_loss,valid_loss,accuracy", "accuracy:max"),
        ("train_loss,accuracy,valid_loss", None),
        ("loss,valid_loss,accuracy", None),
    ],
)
def test_a_bare_score_after_both_named_losses_is_the_validations(header, expected):
    table = "".join(f"{epoch},{1 / epoch:.3f},{0.9 / epoch:.3f},{0.8 / epoch:.3f}\n" for epoch in range(1, 9))
    assert chosen(f"epoch,{header}\n{table}") == expected


def job_with_its_score_in_the_console(evaluated_every):
    losses = {step: round(3 / step**0.3, 4) for step in range(1, 201)}
    write("step,loss\n" + "".join(f"{step},{losses[step]}\n" for step in range(10, 201, 10)), "job/metrics.csv")
    lines = []
    for step, loss in losses.items():
        lines.append(f"step {step} loss {loss}\n")
        if step % evaluated_every == 0:
            lines.append(f"step {step} val_acc {0.9 - abs(step - 160) / 400:.3f}\n")
    write("".join(lines), "job/train.log")


def test_a_score_in_another_of_the_jobs_logs_is_shown_plotted_and_exported():
    job_with_its_score_in_the_console(evaluated_every=40)
    cli("export", "job", "-o", "job.csv")
    for path in ("job", "job.csv"):
        metrics = runlog.summarize(path).metrics
        assert [metrics[f"score/{each}"] for each in ("best", "best_step", "last")] == [0.9, 160, 0.8]
    (plot,) = answer("plot", "job", "--metric", "val_acc")["plots"]
    assert plot["series"][0]["x"] == [40, 80, 120, 160, 200]


def test_another_logs_score_is_not_moved_to_other_steps():
    job_with_its_score_in_the_console(evaluated_every=33)
    run = runlog.load("job")
    assert run.choices.score is None
    assert any("train.log has a score, val_acc" in note for note in run.notes)


def test_a_models_samples_give_no_score():
    subjects = ["darts", "archery", "the forecast", "my watch", "spelling", "this map"]
    text = "".join(
        f"step {step} loss {3 / step:.3f}\n" + (f"In {subjects.pop()} accuracy is {step}\n" if step % 10 == 0 else "")
        for step in range(1, 65)
    )
    assert chosen(text) is None


def test_a_score_given_to_summarize_points_to_load():
    with pytest.raises(TypeError, match=r"load\(path, score="):
        runlog.summarize(write(rows(val_f1=0.5)), score="val_f1")
