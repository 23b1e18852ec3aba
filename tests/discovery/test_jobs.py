"""One job is one run, and separate runs stay separate."""

import json
import re

import pytest

import runlog
from tests.printed import OOM, TIME_LIMIT, bar, loop, loss_at, traceback, trainer, trainer_record
from tests.support import cli, has, write


def rows(last, scale=1):
    return [{"step": n, "loss": scale * loss_at(n), "grad_norm": 0.5} for n in range(1, last + 1)]


def only(path):
    (run,) = runlog.load_all(path)
    return runlog.summarize(run)


def write_apart(text, flushed=None):
    """The records on standard output, of which a kill may leave only the first, and the rest on standard error."""
    write("".join(re.findall(r"\{.*\n", text)[:flushed]), "job/slurm-7.out")
    write(re.sub(r"\{.*\n", "", text), "job/slurm-7.err")


def test_standard_error_belongs_to_its_output():
    write(loop(1, 30), "logs/gpt-7.out"), write(traceback(OOM), "logs/gpt-7.err")
    write(loop(1, 50, 50), "logs/gpt-8.out"), write("a warning\n", "logs/gpt-8.err")
    assert [(run.name, run.status) for run in runlog.load_all("logs")] == [("gpt-7", "failed"), ("gpt-8", "finished")]
    ending = only("logs/gpt-7.out").ending
    assert (ending.file, ending.line, ending.step) == ("logs/gpt-7.err", 4, 30)


def test_a_bar_on_one_stream_and_records_on_the_other():
    write(trainer(60, with_records=False) + TIME_LIMIT, "job/slurm-7.err")
    write("".join(f"{trainer_record(step, 100)}\n" for step in range(10, 61, 10)), "job/slurm-7.out")
    report = only("job")
    has(report, {"steps/last": 60, "loss/last": loss_at(60), "latency/p50_ms": 2500})
    assert report.ending.cause == "time-limit"


@pytest.mark.parametrize(("last", "count"), [(60, 6), (67, 7)])
def test_output_that_is_named_alone_keeps_its_own_rows(last, count):
    write_apart(trainer(last) + TIME_LIMIT)
    report = only("job/slurm-7.out")
    has(report, {"steps/count": count, "steps/first": 10, "steps/last": last, "latency/p50_ms": 2500})
    assert (report.ending.cause, report.ending.step) == ("time-limit", last)
    both = cli("summarize", "job/slurm-7.out", "job/slurm-7.err", "--format", "json").stdout
    assert [run["metrics"]["steps/count"] for run in json.loads(both)["runs"]] == [last]


def steps_with_a_loss():
    return runlog.load("job").steps.drop_nulls("train_loss")["step"].to_list()


@pytest.mark.parametrize(
    ("last", "every", "flushed", "steps"),
    [
        (1650, 500, None, [500, 1000, 1500]),
        (1400, 500, None, [500, 1000]),
        (900, 500, None, [500]),
        (99, 25, None, [25, 50, 75]),
        (9, 1, None, list(range(1, 10))),
        (7, 1, None, list(range(1, 8))),  # every epoch is printed as 0.0
        (1200, 100, 4, [100, 200, 300, 400]),
    ],
)
def test_records_on_another_stream_stand_where_the_bar_was_drawn_again(last, every, flushed, steps):
    write_apart(trainer(last, 1650, every), flushed)
    assert steps_with_a_loss() == steps


@pytest.mark.parametrize("save", [write_apart, lambda text: write(text, "job/train.log")], ids=["apart", "together"])
def test_a_fast_bar_is_drawn_again_with_its_old_rate(save):
    text = bar(0, 1650, 0.01)
    for step in range(1, 1650, 6):  # 499 is among them
        step_s = 0.01 + step % 11 / 1e4
        text += bar(step, 1650, step_s)
        if step % 500 > 500 - 6:
            logged = step + 500 - step % 500
            text += f"\r{trainer_record(logged, 1650)}\n{bar(logged, 1650, step_s)}"
    save(text)
    assert steps_with_a_loss() == [500, 1000, 1500]


def test_each_figure_comes_from_the_file_that_has_it():
    write(rows(40), "sft-run/metrics.jsonl"), write(loop(1, 40) + traceback(OOM), "sft-run/console.log")
    report = only("sft-run")
    has(report, {"steps/count": 40, "grad_norm/max": 0.5, "latency/p50_ms": 250})
    assert (report.name, report.ending.cause) == ("sft-run", "gpu-oom")


def test_logs_with_other_losses_are_other_runs():
    write(rows(40, scale=3), "job/metrics.jsonl"), write(loop(1, 40), "job/console.log")
    assert len(runlog.load_all("job")) == 2


def test_a_death_that_the_metrics_outlive_was_an_earlier_attempts():
    write(rows(90), "job/metrics.jsonl"), write(loop(1, 40) + TIME_LIMIT, "job/slurm-7.out")
    report = only("job")
    assert (report.ending, [each.cause for each in report.restarts]) == (None, ["time-limit"])


def test_rotated_logs_are_read_oldest_first():
    for name, first in (("train.log.2", 1), ("train.log.1", 21), ("train.log", 41)):
        write(loop(first, first + 19), f"job/{name}")
    has(only("job"), {"steps/count": 60, "steps/resumes": 0, "loss/last": loss_at(60)})


def test_the_rank_whose_log_holds_the_root_cause_is_named():
    errors = ["RuntimeError: NCCL communicator was aborted on rank 0.", OOM]
    for rank, error in enumerate(errors):
        write(loop(1, 20) + traceback(error), f"job/rank{rank}.log")
    ending = only("job").ending
    assert (ending.cause, ending.rank, ending.file) == ("gpu-oom", 1, "job/rank1.log")


def test_a_file_of_results_by_name_is_no_run():
    write(rows(40), "job/metrics.jsonl")
    write(json.dumps({name: {"steps": 9, "last_loss": 1.5} for name in "abc"}, indent=1), "job/results.json")
    assert only("job").format == "jsonl"


def test_a_bar_that_ran_to_its_end_still_gives_the_steps():
    write(trainer(100, with_records=False) + "\n", "err/7.err")
    write("".join(f"{trainer_record(step, 100)}\n" for step in range(10, 101, 10)), "out/7.out")
    report = only("out/7.out")
    has(report, {"steps/last": 100, "latency/p50_ms": 2500})
    assert report.status == "finished"


@pytest.mark.parametrize(("resumed_at", "cause"), [("04:00", None), ("03:00", "time-limit")])
def test_a_death_on_standard_error_is_placed_by_its_time(resumed_at, cause):
    write(loop(1, 40, prefix="2026-01-02 02:00:00 ") + loop(31, 70, prefix=f"2026-01-02 {resumed_at}:00 "), "j.out")
    write(TIME_LIMIT, "j.err")
    assert getattr(only("j.out").ending, "cause", None) == cause


def test_an_error_that_a_finished_job_outlived():
    (
        write(loop(1, 50, 50), "j.out"),
        write(traceback("ImportError: no fused kernels") + "using the slow ones\n", "j.err"),
    )
    assert only("j.out").status == "finished"


@pytest.mark.parametrize("copy", [loop(1, 40), ""], ids=["repeated", "quiet"])
def test_a_loggers_file_beside_the_schedulers(copy):
    write(loop(1, 40), "job/train.log"), write(copy + TIME_LIMIT, "job/slurm-7.out")
    assert (only("job").ending.cause, only("job").ending.step) == ("time-limit", 40)


def test_the_denser_log_gives_the_steps():
    write(rows(200)[19::20], "job/metrics.jsonl")
    lines = (f"{n},{loss_at(n)},{900 if n == 77 else 1}\n" for n in range(1, 201))
    write("step,loss,grad_norm\n" + "".join(lines), "job/metrics.csv")
    has(only("job"), {"steps/count": 200, "grad_norm/max": 900})


def test_a_nan_in_a_borrowed_field_is_kept_and_thinning_is_said():
    write([{"step": n, "loss": loss_at(n)} for n in range(10, 101, 10)], "job/metrics.jsonl")
    lines = (f"step {n} | loss {loss_at(n)} | grad_norm {'nan' if n == 77 else 0.5}\n" for n in range(1, 101))
    write("".join(lines), "job/console.log")
    report = only("job")
    has(report, {"grad_norm/non_finite": 1})
    assert any(note.startswith("Only 10 of the 100 values of grad_norm") for note in report.notes)


def test_any_field_comes_from_another_file_and_is_exported():
    write(rows(40), "job/metrics.jsonl")
    write("".join(f"step {n} | loss {loss_at(n)} | samples_per_sec {n + 100}\n" for n in range(1, 41)), "job/out.log")
    run = runlog.load("job")
    assert run.fields["samples_per_sec"]["key"] == "out.log: samples_per_sec"
    assert run.log.table.key_names() == ["step", "loss", "grad_norm"]
    runlog.export(run, "job.parquet")
    for each in (run, runlog.load("job.parquet")):
        assert each.steps["samples_per_sec"].to_list() == list(range(101, 141))
    assert runlog.load("job", steps=(39, 40)).steps["samples_per_sec"].to_list() == [139, 140]


@pytest.mark.parametrize(("first", "tokens"), [(1, [100 * n for n in range(1, 41)]), (21, None)])
def test_a_running_total_is_taken_only_if_every_step_has_it(first, tokens):
    write(rows(40), "job/metrics.jsonl")
    lines = (f"step {n} | loss {loss_at(n)} | tokens_seen {100 * n}\n" for n in range(first, 41))
    write("".join(lines), "job/out.log")
    assert runlog.load("job").steps.to_dict(as_series=False).get("tokens_seen") == tokens


def test_a_files_name_does_not_make_its_rate_one_gpus():
    write(rows(40), "job/metrics.jsonl")
    write("".join(f"step {n} | loss {loss_at(n)} | tokens/s 1000\n" for n in range(1, 41)), "job/run_8gpu.log")
    run = runlog.load("job")
    assert "tokens_per_sec" in run.origins and not run.rate_is_per_gpu


@pytest.mark.parametrize("is_drawn_again", [True, False])
def test_estimated_steps_are_called_so(is_drawn_again):
    write_apart(trainer(60))
    if not is_drawn_again:
        write(trainer(60, with_records=False), "job/slurm-7.err")
    assert any("estimated from their epochs" in note for note in only("job").notes) != is_drawn_again


def test_a_table_without_a_counter_does_not_displace_the_jobs_output():
    write("".join(f"Epoch {n} loss {3 / n:.4f}\n" for n in range(1, 9)) + "Epoch 9 loss nan\n", "job/train.log")
    write("loss,acc\n0.3,0.9\n0.2,0.95\n", "job/results.csv")
    report = runlog.summarize("job")
    assert report.metrics["steps/last"] == 9 and "non-finite" in {each.rule for each in report.findings}


def test_a_table_without_a_counter_that_ends_in_nan_gives_the_steps():
    write("".join(f"Epoch {n} loss {3 / n:.4f}\n" for n in range(1, 9)), "job/train.log")
    write("loss,acc\n3.0,0.5\n1.5,0.6\nnan,0.1\n", "job/history.csv")
    assert "non-finite" in {each.rule for each in runlog.summarize("job").findings}


def bars_and_epochs(label, folds=1):
    """A loop whose bar goes to one stream, and whose line for each epoch goes to the other."""
    epochs = list(range(1, 6)) * folds
    redraws = (
        bar(count, 20, 0.5, label(n), f", loss={loss_at(20 * n + count)}") for n in epochs for count in range(21)
    )
    write("".join(redraws) + "\n", "job/slurm-7.err")
    results = (f"Epoch {n}/5 | Train Loss: {loss_at(20 * n)} | Val Loss: {2 + abs(n - 3) / 10}\n" for n in epochs)
    write("".join(results), "job/slurm-7.out")


def test_each_epochs_results_are_set_on_the_other_streams_bar():
    bars_and_epochs(lambda epoch: f"Epoch {epoch}/5: ")
    has(only("job"), {"steps/last": 100, "loss/val_last": 2.2, "loss/val_best_step": 60, "latency/p50_ms": 500})


def test_each_pass_of_a_bar_that_names_no_epoch_is_one():
    bars_and_epochs(lambda _: "")
    has(only("job"), {"steps/last": 100, "loss/val_last": 2.2, "loss/val_best_step": 60, "latency/p50_ms": 500})


def test_folds_on_a_bar_that_names_no_epoch():
    bars_and_epochs(lambda _: "", folds=3)
    assert (len(only("job").trainings), only("job").metrics["loss/val_last"]) == (3, 2.2)


def test_results_that_a_buffer_holds_back_are_no_lost_loss():
    write("".join(bar(count, 20, 0.5, f"Epoch {n}/9: ", "") for n in range(1, 9) for count in range(21)), "job/7.err")
    write("".join(f"Epoch {n}/9 | Train Loss: {1 / n:.3f}\n" for n in (1, 2)), "job/7.out")
    has(only("job"), {"steps/last": 160, "loss/last": 0.5})
    assert not [each for each in only("job").findings if each.reaches("warning")]


def test_a_finished_fold_does_not_finish_the_next():
    bars_and_epochs(lambda epoch: f"Epoch {epoch}/5: ")
    redraws = (bar(count, 20, 0.5, "Epoch 1/5: ", f", loss={loss_at(count)}") for count in range(13))
    write("".join(redraws), "job/slurm-7.err", "ab")
    assert (only("job").status, only("job").metrics["steps/last"]) == (None, 12)


def test_joining_files_keeps_the_earlier_trainings():
    bars_and_epochs(lambda epoch: f"Epoch {epoch}/5: ", folds=3)
    assert len(only("job").trainings) == 3
    write(loop(1, 50, 50) * 2, "a/1.log"), write(loop(1, 30, 50), "a/2.log")
    assert len(runlog.load_all(["a/1.log", "a/2.log"], join=True)[0].trainings) == 3


def test_evaluations_on_the_other_stream_are_placed_by_their_epochs():
    write(trainer(90, with_records=False) + TIME_LIMIT, "job/slurm-7.err")
    records = {step: trainer_record(step, 100) for step in range(10, 91, 10)}
    records |= {step + 0.5: {"eval_loss": 2 + abs(step - 50) / 100, "epoch": step / 100} for step in (25, 50, 75)}
    write("".join(f"{records[step]}\n" for step in sorted(records)), "job/slurm-7.out")
    has(only("job"), {"loss/val_best_step": 50, "loss/val_last": 2.25})


def test_results_that_lag_do_not_hide_a_nan_on_the_bar():
    bars_and_epochs(lambda _: "")
    write("".join(bar(count, 20, 0.5, "", ", loss=nan") for count in range(21)) + "\n", "job/slurm-7.err", "ab")
    assert "non-finite" in {each.rule for each in only("job").findings}


def trainer_state(last, total=100, **more):
    history = [{"step": n, "loss": loss_at(n), "epoch": round(n / total, 2)} for n in range(10, last + 1, 10)]
    return {"global_step": last, "max_steps": total, "log_history": history, **more}


def test_a_console_log_that_went_further_than_the_saved_state_gives_the_steps():
    write(trainer(53) + "\n" + traceback(OOM), "job/train.log")
    write(trainer_state(40), "job/out/checkpoint-40/trainer_state.json")
    has(only("job"), {"steps/last": 53, "loss/last": loss_at(50)})


def test_a_ruined_earlier_fold_is_not_hidden_by_the_last_folds_file():
    write(
        loop(1, 20, 30) + "".join(f"step {n}/30 | loss nan | dt 250.0ms\n" for n in range(21, 31)) + loop(1, 30, 30),
        "job/train.log",
    )
    write(rows(30), "job/metrics.jsonl")
    assert "non-finite" in {each.rule for each in only("job").findings}


@pytest.mark.parametrize(("waited", "status"), [(2, "finished"), (1, None)])
def test_a_saved_state_tells_of_an_early_stop(waited, status):
    callback = {"args": {"early_stopping_patience": 2}, "attributes": {"early_stopping_patience_counter": waited}}
    write(trainer_state(60, stateful_callbacks={"EarlyStoppingCallback": callback}), "job/trainer_state.json")
    assert only("job").status == status
