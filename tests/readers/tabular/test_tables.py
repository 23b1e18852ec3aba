import math

import polars as pl
import pytest

import runlog
from tests.support import alarms, answer, cli, finding, has, healthy, load, summary, write


def test_an_empty_cell_is_absent_and_nan_is_not():
    run = load("loss,step,val_loss\r\n3,0,\r\n,0,2.5\r\nnan,1,\r\n1,2,\r\n")
    assert run.steps["val_loss"].to_list() == [2.5, None, None] and math.isnan(run.steps["train_loss"][1])


def test_a_large_table_is_read_like_a_small_one():
    rows = healthy(4000)
    rows[3000]["lr"], rows[3500]["train_loss"] = "fast", math.nan
    text = pl.DataFrame([{key: str(value) for key, value in row.items()} for row in rows]).write_csv()
    report = summary(text)
    finding(report, "wrong-type", line=3002, value="fast")
    finding(report, "non-finite", line=3502)
    assert report.metrics == summary(rows).metrics


@pytest.mark.parametrize("tail", ["3,1.7", "3,1.7,2", "3,1.7,"])
def test_a_cut_last_row_is_not_read_as_whole(tail):
    report = summary("step,loss,wall_ms\n0,2.0,250.5\n1,1.9,251.5\n2,1.8,252.5\n" + tail)
    has(report, {"steps/count": 3, "latency/min_ms": 250.5})
    finding(report, "torn-tail", line=5)


def test_a_damaged_row_costs_only_itself():
    report = summary('step,loss,note\n0,2.0,a\n1,1.9,"two\nlines"\n2,1.82,1.8,b\n3,1.7,"open\n4,1.6,c\n5,1.5,d\n')
    has(report, {"steps/count": 4, "steps/last": 5})
    finding(report, "unreadable-line", line=5, count=2)


def test_an_append_may_bring_new_columns():
    run = load("step,loss\n0,2.0\n1,1.9\n2,1.85\nloss,lr,step\n1.8,0.1,3\n")
    assert run.steps.select("step", "train_loss", "lr").rows()[-2:] == [(2, 1.85, None), (3, 1.8, 0.1)]


def test_a_wandb_chart_export_holds_runs_side_by_side():
    header = '"Step","a - train/loss","a - train/loss__MIN","b - x - train/loss"'
    first, _ = runlog.load_all(write(f'{header}\n"0","3","3","4"\n"1","2","2",""'))
    assert (first.name, first.format, first.steps["train_loss"].to_list()) == ("a", "wandb-csv", [3, 2])


def test_a_tensorboard_download_takes_its_tag_from_its_name():
    run = load(write("Wall time,Step,Value\n1700000000.0,10,3.0\n1700000006.0,40,2.0\n", "run-a-tag-train_loss.csv"))
    assert run.steps.select("train_loss", "wall_ms").rows() == [(3, None), (2, 200)]


def test_a_table_without_a_header_is_refused():
    with pytest.raises(runlog.RunlogError, match="no header"):
        load("0,2.0,0.1\n1,1.9,0.1\n")


def test_parquet_from_elsewhere():
    frame = pl.DataFrame(
        {"step": [1, 2], "m": [{"loss": 2.0}, {"loss": 1.5}], "time": [1_700_000_000_000, 1_700_000_002_000]}
    )
    frame.with_columns(pl.col("time").cast(pl.Datetime("ms"))).write_parquet("run.parquet")
    report = runlog.summarize(runlog.load("run.parquet"))
    has(report, {"loss/last": 1.5, "latency/p50_ms": 2000})
    assert alarms(report) == set()


def test_a_sentence_as_wide_as_a_table_of_spaces_is_no_row():
    rows = "".join(f"{step} {2 / step:.4f} 0.001\n" for step in range(1, 31))
    report = summary(f"step loss lr\n{rows}Took 12.5 minutes\n")
    assert (report.metrics["steps/count"], alarms(report)) == (30, set())


def test_a_row_of_words_after_its_step_is_still_a_row():
    rows = "".join(f"{step} {2 / step:.4f} 0.001\n" for step in range(1, 31))
    assert "wrong-type" in alarms(summary(f"step loss lr\n{rows}31 ***** *****\n"))


def test_the_edges_of_a_progress_bar_part_no_cells():
    bars = "".join(
        f"Epoch 1/3: {count // 5:3}%|{count // 5 or '':<10}| {count}/500 [00:{count:02}<08:00,  1.00s/it]\n"
        for count in range(31)
    )
    run = load(bars)
    assert (run.format, run.steps["step"][-1]) == ("console", 30)


def test_lines_that_part_groups_of_columns_part_no_cells():
    rows = "".join(f"{epoch}  0.001 | {2 / epoch:.3f}  0.750 | 12.5\n" for epoch in range(1, 21))
    report = summary(f"epoch  lr | loss  acc | time\n{rows}")
    assert (report.metrics["loss/last"], alarms(report)) == (0.1, set())


@pytest.mark.parametrize(
    "cell",
    [
        "tensor({})",
        "\"tensor({}, device='cuda:0', grad_fn=<NllLossBackward0>)\"",
        "np.float32({})",
        '"tf.Tensor({}, shape=(), dtype=float32)"',
    ],
)
def test_a_number_that_was_written_as_a_tensor(cell):
    text = "step,loss\n" + "".join(f"{step},{cell.format(loss)}\n" for step, loss in enumerate((2.5, 1.5, 1.25, "nan")))
    has(summary(text), {"loss/first": 2.5, "loss/min": 1.25, "loss/non_finite": 1})


def test_a_table_of_classes_among_printed_losses_is_not_the_log():
    matrix = "bos\tcat\tdog\n" + "cat\t0\t0\n" * 3 + "dog\t4\t51\n" * 3
    report = summary("".join(f"Epoch: {epoch} Loss: {1 / epoch:.4f}\n{matrix}" for epoch in range(1, 9)))
    assert (report.format, report.metrics["loss/last"]) == ("console", 0.125)


def rows_of(form, count=100):
    return [form.format(step=step, loss=4 - step / 10_000) + "\n" for step in range(1, count + 1)]


def test_stray_quotes_far_apart_cost_only_their_own_rows():
    rows = rows_of("2026-03-04,{step},{loss},the")
    rows[54], rows[79] = rows[54].replace("the", '"hm'), rows[79].replace("the", '"so')
    has(summary("day,step,loss,sample\n" + "".join(rows)), {"steps/count": 98})


@pytest.mark.parametrize("message", ["Saving model, optimizer, step", "Now tracking: step and, loss"])
def test_a_message_that_shares_a_word_with_the_header_is_none(message):
    rows = rows_of("{step},{loss}")
    has(summary("".join(["step,loss\n", *rows[:50], message + "\n", *rows[50:]])), {"steps/count": 100})


def test_a_loss_with_a_point_shows_that_commas_group_thousands():
    text = "step;loss;tokens\n" + "".join(f"{n};{4 - n / 100:.3f};{4096 * n:,}\n" for n in range(1, 101))
    has(summary(text), {"loss/last": 3, "throughput/tokens": 409_600})


@pytest.mark.parametrize("count", [100, 6000])
def test_an_error_with_as_many_commas_as_a_row_is_a_death(count):
    text = "".join(
        ["step,loss,lr\n", *rows_of("{step},{loss},0.001", count), "RuntimeError: CUDA out of memory, 0, 1\n"]
    )
    assert summary(text).ending.cause == "gpu-oom"


def test_an_empty_first_cell_between_bars():
    has(summary("".join(["|epoch|step|loss|\n|1|0|4|\n", *rows_of("||{step}|{loss}|")])), {"steps/last": 100})


def test_a_long_table_below_a_few_printed_losses():
    text = "".join(["Best loss 0.312\nFinal loss 0.350\nt,nll_a,foo\n", *rows_of("{step},{loss},1")])
    has(summary(text), {"loss/last": 3.99})


def test_a_tensor_of_one_value_in_a_cell():
    has(summary("".join(["step,loss\n", *rows_of("{step},tensor([{loss}])")])), {"loss/last": 3.99})


def test_a_tensor_of_two_values_is_no_number():
    report = summary("".join(["step,loss\n", *rows_of('{step},"tensor([{loss}, nan])"')]))
    assert report.metrics["loss/last"] is None


def test_a_first_cell_with_a_space_below_numbers_is_still_a_row():
    text = "".join(["trial,step,loss\n", *rows_of("1,{step},{loss}", 20), *rows_of("high lr,{step},nan", 20)])
    assert "non-finite" in {each.rule for each in summary(text).findings}


def test_a_wider_header_that_keeps_the_earlier_names():
    later = [f"5.0,{step},0.1,nan\n" for step in range(21, 41)]
    text = "".join(["step,loss\n", *rows_of("{step},{loss}", 20), "wall time,step,learning rate,loss\n", *later])
    has(summary(text), {"steps/last": 40, "loss/non_finite": 20})


def test_a_quoted_cell_whose_inner_line_has_a_number():
    rows = rows_of('{step},{loss},"once\nin the year, 1984, there was\na king"', 30)
    report = summary("".join(["step,loss,sample\n", *rows]))
    assert report.metrics["steps/count"] == 30 and not report.findings


def test_a_header_between_double_bars():
    has(summary("".join(["|| step || loss ||\n", *rows_of("| {step} | {loss} |")])), {"steps/last": 100})


def test_a_loggers_milliseconds_make_no_table():
    with pytest.raises(runlog.RunlogError, match="no training steps"):
        summary("2026-03-04 10:00:01,250 - INFO - starting the worker\n" * 9)


def test_a_footer_in_the_column_of_epochs_is_no_row():
    text = "".join(["epoch,loss,val_loss\n", *rows_of("{step},{loss},{loss}"), "Std dev,0.21,0.20\n"])
    has(summary(text), {"loss/last": 3.99, "loss/val_best": 3.99})


def test_an_empty_middle_cell_between_bars():
    text = "".join(["step|loss|val_loss\n", *rows_of("{step}|{loss}|4.5"), "101||1.5\n"])
    has(summary(text), {"loss/last": 3.99, "loss/val_last": 1.5})


@pytest.mark.parametrize(
    ("header", "row", "last"),
    [
        ("epoch,loss,val_loss", "{n}/3,{loss},{val}", 3),
        ("epoch,loss,val_loss", "Epoch {n},{loss},{val}", 3),
        ("epoch\tloss\tacc\tval_loss", "{n}\t{loss}\t\t_\t{val}", 3),
        ("set   epoch   loss", "train   {n}   {loss}\nval   {n}   {val}", 3),
    ],
)
def test_a_table_as_people_write_it(header, row, last):
    rows = (row.format(n=n, loss=1.5 / n, val=3 / n) for n in (1, 2, 3))
    has(summary("\n".join([header, *rows, ""])), {"steps/last": last, "loss/last": 0.5, "loss/val_last": 1})


@pytest.mark.parametrize("word", ["Total", "Average"])
def test_a_row_that_sums_up_is_no_evaluation(word):
    has(summary(f"epoch,loss,val_loss\n1,2.5,2.0\n2,1.5,1.75\n{word},4.0,3.75\n"), {"loss/val_last": 1.75})


@pytest.mark.parametrize("text", ["loss\n2.5\n1.5\n0.5\n", '"loss"\n"2.5"\n"1.5"\n"n/a"\n"0.5"\n'])
def test_one_column_of_losses(text):
    has(summary(text), {"steps/count": 3, "loss/last": 0.5})


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("loss.txt", "2.5\n1.5\n0.5\n", {"steps/count": 3, "loss/last": 0.5}),
        ("train_losses.csv", "10,2.5\n20,1.5\n30,0.5\n", {"steps/last": 30, "loss/last": 0.5}),
        ("loss_log.txt", "1 2.5\n2 1.5\n3 nan\n", {"steps/last": 3, "loss/non_finite": 1}),
    ],
)
def test_bare_values_are_named_by_their_file(name, text, expected):
    has(summary(write(text, name)), expected)


@pytest.mark.parametrize(
    ("name", "text"),
    [("log.txt", "2.5\n1.5\n0.5\n"), ("loss.txt", "2.5,2.75\n1.5,1.75\n"), ("high_loss.txt", "7\n12\n")],
)
def test_bare_values_that_may_be_anything_are_refused(name, text):
    with pytest.raises(runlog.RunlogError):
        runlog.load(write(text, name))


def test_times_of_day_without_a_date():
    rows = "".join(f"{n},10:{5 * n:02}:00,{1 / n}\n" for n in range(1, 9))
    has(summary(f"epoch,timestamp,loss\n{rows}"), {"latency/p50_ms": 300_000})


@pytest.mark.parametrize(("epochs", "steps", "last"), [((0, 1, 2), (9, 19, 29), 29), ((0, 0, 0), (0, 1, 2), None)])
def test_a_table_of_evaluations_gives_steps_if_it_follows_a_training(epochs, steps, last):
    rows = "".join(f"{2 - epoch / 2},{epoch},{step}\n" for epoch, step in zip(epochs, steps))
    has(summary(f"val_loss,epoch,step\n{rows}"), {"steps/last": last})


def test_an_empty_cell_is_not_closed_up_for_an_extra_one():
    has(summary("epoch,loss,val_loss\n1,2.5,2.0\n2,1.5,1.75\n3,1.0,,0.001\n"), {"loss/val_last": 1.75})


def test_ultralytics_time_is_a_clock_that_starts_again_on_a_resume():
    rows = "".join(f"{n},{3.5 * ((n - 1) % 4 + 1)},{1 / n},0.01\n" for n in range(1, 9))
    has(summary(f"epoch,time,train/box_loss,lr/pg0\n{rows}"), {"latency/p50_ms": 3500})


@pytest.mark.parametrize("separator", [",", ", ", "\t", "   "])
@pytest.mark.parametrize("above", ["", "# written by savetxt\n"])
def test_bare_numbers_are_read_by_the_places_that_the_error_offers(separator, above):
    rows = (separator.join([f"{100 * n:.4e}", f"{6 / n:.3f}", "0.5"]) for n in range(1, 7))
    path = write(above + "\n".join(rows) + "\n", "fit.dat")
    offered = cli("summarize", path, code=2).stderr.partition("as in ")[2].strip(".\n").split()
    metrics = answer("summarize", path, *offered)["runs"][0]["metrics"]
    assert (metrics["steps/last"], metrics["loss/last"]) == (600, 1)


@pytest.mark.parametrize("separator", [" | ", "   "])
@pytest.mark.parametrize("remark", ["  (11.4s)", " *", "  <-- best", "  ✓ saved", " | best", " ← new best 0.91"])
@pytest.mark.parametrize("every", [1, 2, 10])
def test_a_remark_after_a_printed_row_costs_no_value(separator, remark, every):
    text = "Using cuda\n" + separator.join(["Epoch", "Train_Loss", "Val_Loss", "Val_Acc"]) + "\n"
    for n in range(1, 21):
        text += separator.join([f"{n:5}", f"{2 / n:.4f}", f"{3 / n:.4f}", f"{85 - 30 / n:.2f}%"])
        text += f"{remark}\n" if n % every == 0 else "\n"
    has(summary(text), {"steps/count": 20, "loss/last": 0.1, "loss/val_last": 0.15, "score/best": 83.5})


def test_columns_parted_by_spaces_with_a_time_and_a_header_for_each_launch():
    header = " Episode   Step   MeanReward   MeanLoss                 Time\n"
    rows = [f"{n:8}{100 * n:7}{10.5 * n:13.3f}{1 / n:11.3f}  2026-03-01T10:{n:02}:00\n" for n in range(1, 6)]
    report = summary(header + rows[0] + header + "".join(rows) + header)
    has(report, {"steps/last": 500, "loss/last": 0.2, "score/last": 52.5, "latency/p50_ms": 600})


@pytest.mark.parametrize("count", [5, 5000])
def test_a_score_with_a_percent_sign(count):
    rows = [{"epoch": n, "loss": 1 / n, "val_acc": f"{90 * n / count:.2f}%"} for n in range(1, count + 1)]
    table = "epoch,loss,val_acc\n" + "".join(",".join(map(str, row.values())) + "\n" for row in rows)
    for content in (rows, table):
        has(summary(content), {"score/last": 90, "score/best_step": count})


@pytest.mark.parametrize("form", ["Array({}, dtype=float32)", "array({})", "metatensor({})"])
def test_a_loss_as_a_framework_prints_it(form):
    has(summary([{"step": n, "loss": form.format(6 / n)} for n in range(1, 4)]), {"loss/last": 2})


@pytest.mark.parametrize("count", [5, 200], ids=["printed", "a table"])
@pytest.mark.parametrize("below", ["3 0.5000 0.6000 (restored)", "8000 0.008 60.100 {built-in method sum}"])
def test_a_line_with_a_remark_that_does_not_go_on_with_the_count_is_no_row(count, below):
    rows = "".join(f"{n} {2 / n:.4f} {3 / n:.4f}\n" for n in range(1, count + 1))
    report = summary(f"Epoch Train_Loss Val_Loss\n{rows}Afterwards\n{below}\n")
    has(report, {"steps/last": count, "steps/resumes": 0, "loss/val_last": 3 / count})
