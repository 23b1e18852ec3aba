"""What a progress bar shows, held against what was printed beside it."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

import runlog
from runlog.recording import run_folder
from tests.printed import bar, lines, loss_at, trainer, trainer_record
from tests.support import has, notes, summary, write


def rich(epoch, count, total=30, step_s=0.5, last_epoch=2, below=""):
    """One redraw of Lightning's default bar, as a terminal gets it."""
    spent, left = (timedelta(seconds=int(each * step_s)) for each in (count, total - count))
    wrapped = f"\n{' ' * 60}\x1b[3m{below}\x1b[0m" if below else ""
    return (
        f"\r\x1b[2KEpoch {epoch}/{last_epoch} \x1b[35m━━━━━\x1b[0m {count}/{total} \x1b[2m{spent} • {left}\x1b[0m "
        f"\x1b[2;4m{1 / step_s:.2f}it/s\x1b[0m train_loss: {loss_at(epoch * total + count):.3f}{wrapped}"
    )


def losses_by_step(text):
    return dict(runlog.load(write(text)).steps.drop_nulls("train_loss").select("step", "train_loss").iter_rows())


def test_richs_count_and_clock_are_not_a_date_and_its_wrapped_figures_are_read():
    text = "".join(rich(epoch, n, below=f"val_loss: {3 - epoch}.5") for epoch in range(3) for n in range(31))
    report = summary(text + "\n")
    has(report, {"steps/last": 90, "steps/count": 90, "latency/p50_ms": 500, "loss/val_last": 1.5})
    assert report.total_steps == 90


def test_a_last_state_gives_a_step_time_and_no_total_time():
    report = summary(rich(2, 30) + "\n")
    has(report, {"steps/last": 90, "time/productive_s": None, "latency/p50_ms": 500})
    assert report.step_unit == "step" and "bar's last state" in notes(report)


def test_richs_clocks_may_have_days():
    text = "".join(rich(0, n, total=90_000, step_s=2, last_epoch=0) for n in range(1000, 60_001, 1000))
    has(summary(text + "\n"), {"steps/last": 60_000, "steps/count": 60})


def test_a_count_of_three_digits_is_read_and_said_to_be_rounded():
    counts = {10: "10.0", 500: "500", 1010: "1.01k", 12_300: "12.3k"}
    text = "".join(
        f"\r 5%|#  | {shown}/20.0k [00:09<10:00, 4.00it/s, loss={loss_at(n)}]" for n, shown in counts.items()
    )
    assert list(losses_by_step(text + "\n")) == list(counts)
    assert "rounds its count" in notes(summary(text + "\n"))


def test_validation_batches_on_lightning_1s_bar_are_no_steps():
    text = ""
    for epoch in range(3):
        for n in range(51):
            if n > 40:
                text += "\n" + bar(n - 40, 10, 0.5, "Validating: ") + "\n"
            text += bar(n, 50, 0.5, f"Epoch {epoch}: ", f", loss={loss_at(40 * epoch + min(n, 40))}, v_num=0")
    has(summary(text + "\n"), {"steps/last": 120})


def passes(loss_of):
    return "".join(
        "".join(bar(n, 100, 0.5, after=f", loss={loss_of(each, n)}") for n in range(101)) + "\n" for each in range(3)
    )


def test_a_bar_that_starts_again_is_an_epoch_if_the_loss_goes_on_and_else_a_training():
    has(summary(passes(lambda each, n: loss_at(100 * each + n))), {"steps/last": 300})
    run = runlog.load(write(passes(lambda each, n: loss_at(n))))
    assert (len(run.trainings), run.steps["step"][-1]) == (3, 100)


def test_two_bars_that_are_equally_likely_are_both_named():
    text = "".join(
        bar(n, 40, 0.5, label, f", loss={scale * loss_at(n)}") + "\n"
        for n in range(41)
        for label, scale in (("Left: ", 1), ("Right: ", 2))
    )
    report = summary(text)
    has(report, {"steps/last": 40, "loss/last": None})
    assert "from lines 1 and 2 could both be the training loop" in notes(report)
    assert "--map 'train_loss=loss of line 2'" in notes(report)
    has(summary(text, {"map": {"train_loss": "loss of line 2"}}), {"loss/last": 2 * loss_at(40)})


def test_bars_of_two_stages_are_two_trainings():
    text = "".join(
        "".join(bar(n, total, 0.5, label, f", loss={loss_at(n)}") for n in range(total + 1)) + "\n"
        for label, total in (("Pretraining: ", 90), ("Tuning: ", 30))
    )
    report = summary(text)
    has(report, {"steps/last": 30, "loss/last": loss_at(30)})
    assert [each.metrics["steps/last"] for each in report.trainings] == [90, 30]


def test_a_bar_that_shows_no_loss_at_first_still_begins_a_training():
    one = bar(0, 100, 0.5) + "".join(bar(n, 100, 0.5, after=f", loss={loss_at(n)}") for n in range(1, 101)) + "\n"
    assert len(summary(3 * one).trainings) == 3


def test_a_bar_of_preparation_is_not_the_training_loop():
    clustering = "".join(bar(n, 30, 0.5, "kmeans: ", f", shift={30 - n}.5") for n in range(31))
    epochs = "".join(f"Epoch {n} done, lr 0.01\n" for n in range(1, 7))
    has(summary(f"{clustering}\n{epochs}"), {"steps/last": 6, "latency/p50_ms": None})


def test_a_bar_below_an_evaluations_heading_gives_no_clock():
    evaluation = "Testing\n" + "".join(bar(n, 20, 2) for n in range(21)) + "\n"
    text = "".join(f"Epoch {n} loss {loss_at(n)}\n{evaluation}" for n in range(1, 7))
    has(summary(text), {"steps/last": 6, "latency/p50_ms": None})


def test_losses_between_rare_redraws_each_keep_a_step():
    text = ""
    for n in range(61):
        if n % 30 == 0:
            text += bar(n, 100, 0.5, "Training: ") + "\n"
        if 0 < n < 60:
            text += f"loss: {loss_at(n)}\n"
    assert list(losses_by_step(text).values()) == [loss_at(n) for n in range(1, 60)]
    assert "estimated from their order" in notes(summary(text))


def test_losses_after_the_last_redraw_are_kept():
    text = "".join(bar(n, 100, 0.5, "Training: ") + f"\nloss: {loss_at(n)}\n" for n in range(1, 4))
    text += "".join(f"loss: {loss_at(n)}\n" for n in range(4, 50))
    assert len(losses_by_step(text)) == 49


def test_records_that_end_far_from_the_bar_get_a_note():
    def log(last_record):
        records = {n: f"\nstep {n}/100 loss {loss_at(n)} step_time 0.5\n" for n in range(5, last_record + 1, 5)}
        return "".join(bar(n, 100, 0.5, "Training: ") + records.get(n, "") for n in range(91)) + "\n"

    assert "end at step 30, but the progress bar at 90 of 100" in notes(summary(log(30)))
    assert "progress bar at" not in notes(summary(log(90)))


def test_an_epoch_is_timed_by_its_bars_closing_rate_and_not_its_whole_seconds():
    text = "".join(
        "".join(bar(n, 4, 1.4) for n in range(5))
        + f"\nEpoch {epoch} step {epoch} loss {loss_at(epoch)} rank 0 dt_data 1\n"
        for epoch in range(1, 31)
    )
    has(summary(text), {"latency/p50_ms": 5600})


@pytest.mark.parametrize(("cut", "last"), [(0, 9), (2, 8)])
def test_only_the_last_of_many_glued_records_can_be_cut(cut, last):
    text = "".join(f"epoch: {n}/50, train_loss: {loss_at(n):.4f}" for n in range(1, 10))
    has(summary("starting\n" + text[: len(text) - cut]), {"steps/last": last, "loss/last": loss_at(last)})


def test_records_in_a_buffer_are_placed_where_the_bar_was_drawn_again():
    drawn = "".join(bar(n, 100, 2.5) * (2 if n in (1, 20, 40, 60) else 1) for n in range(68))
    late = "".join(f"{trainer_record(step, 100)}\n" for step in (1, 20, 40, 60))
    assert list(losses_by_step(f"{drawn}\n{late}")) == [1, 20, 40, 60]


def test_an_epochs_printed_mean_takes_the_place_of_its_last_batch():
    text = "".join(
        "".join(bar(n, 20, 0.5, f"Epoch {epoch}: ", f", loss={loss_at(20 * epoch + n)}") for n in range(21))
        + f"\nmean loss: {loss_at(20 * epoch + 10)}\n"
        for epoch in range(4)
    )
    has(summary(text), {"steps/last": 80, "loss/last": loss_at(70)})


def test_under_runlog_run_each_redraw_has_the_time_at_which_it_came():
    """Two epochs of 30 steps of 0.12 s, on one line, with 2 s between them that the bar's own clock leaves out."""
    launch = Path("job/node-a-launch-1")
    launch.mkdir(parents=True)
    start_s, output, times = 1.75e9, b"", "time,bytes,lines\n"
    for step in range(1, 61):
        epoch, done = divmod(step - 1, 30)
        output += bar(done + 1, 30, 0.12, f"Epoch {epoch}: ", f", loss={loss_at(step)}").encode()
        times += f"{start_s + 0.12 * step + 2 * epoch:.6f},{len(output)},0\n"
    (launch / run_folder.OUTPUT).write_bytes(output + b"\n")
    (launch / run_folder.TIMES).write_text(times + f"{start_s + 10:.6f},{len(output) + 1},1\n")
    events = [{"event": "start", "time": start_s}, {"event": "end", "time": start_s + 10, "exit_code": 0}]
    (launch / run_folder.EVENTS).write_text("".join(json.dumps(each) + "\n" for each in events))
    assert runlog.summarize(runlog.load("job")).metrics["time/wall_s"] == pytest.approx(9.2, abs=0.01)


def test_a_loss_that_stands_still_on_a_bar_has_not_vanished():
    text = "".join(bar(n, 60, 0.5, "Training: ", f", loss={loss_at(min(n, 20))}") for n in range(1, 61))
    assert "lasting-null" not in {each.rule for each in summary(text + "\n").findings}


def test_a_second_pass_in_each_epoch_is_no_resume():
    passes = "".join(bar(n, 20, 0.5) for n in range(21)) + "\n"
    text = "".join(f"{passes}{passes}epoch {epoch} loss {loss_at(epoch)}\n" for epoch in range(1, 7))
    has(summary(text), {"steps/last": 120, "steps/resumes": 0, "loss/last": loss_at(6)})


LOOPS = {
    "in its label": lambda epoch: ("", f"Epoch {epoch}: "),
    "in a heading": lambda epoch: (f"Epoch {epoch}\n", "Training: "),
    "nowhere": lambda _: ("", ""),
}


def epochs_of(totals, loop):
    text, done = "", 0
    for epoch, total in enumerate(totals, 1):
        heading, label = LOOPS[loop](epoch)
        text += heading + "".join(bar(n, total, 2, label, f", loss={loss_at(done + n)}") for n in range(total + 1))
        text, done = f"{text}\n", done + total
    return text


@pytest.mark.parametrize("loop", LOOPS)
def test_epochs_whose_lengths_differ_a_little_are_one_training(loop):
    report = summary(epochs_of([50, 51, 50, 49, 51, 50, 52, 49], loop))
    has(report, {"steps/last": 402, "steps/count": 402, "loss/last": loss_at(402), "steps/resumes": 0})
    assert any("Their totals differ" in note for note in report.notes)
    assert not report.trainings


@pytest.mark.parametrize("loop", LOOPS)
def test_folds_whose_lengths_differ_a_little_are_all_kept(loop):
    report = summary("".join(epochs_of([total] * 4, loop) for total in (50, 51, 51, 51, 50)))
    has(report, {"steps/last": 200, "loss/last": loss_at(200)})
    assert len(report.trainings) == 5


def test_trials_that_come_back_to_a_batch_size_are_all_kept():
    labelled, headed = (
        "".join(epochs_of([total] * 3, loop) for total in (80, 40, 80, 20)) for loop in ("in its label", "in a heading")
    )
    of_a_trainer = "".join(f"{trainer(total, total)}\n" for total in (240, 120, 240, 60))
    for report in map(summary, (labelled, headed, of_a_trainer)):
        has(report, {"steps/last": 60, "loss/last": loss_at(60)})
        assert len(report.trainings) == 4


def test_a_later_training_of_another_length_with_a_summary_below_each_epoch():
    def training(total):
        def epoch(number):
            losses = (f", loss={loss_at(total * (number - 1) + n)}" for n in range(total + 1))
            return "".join(bar(n, total, 2, after=loss) for n, loss in enumerate(losses))

        return lines(lambda number: f"{epoch(number)}\nEpoch {number}: val_loss={loss_at(number)}")

    has(summary(training(100) + training(60)), {"steps/last": 360, "steps/resumes": 0})


def test_folds_on_a_bare_bar_whose_first_redraw_has_no_loss():
    def epoch(done):
        return bar(0, 100, 2) + "".join(bar(n, 100, 2, after=f", loss={loss_at(done + n)}") for n in (20, 60, 100))

    report = summary(lines(lambda n: epoch(100 * ((n - 1) % 6)), 18))
    has(report, {"steps/last": 600})
    assert len(report.trainings) == 3


@pytest.mark.parametrize("resumed_at", [3, 4])
def test_an_epoch_that_died_before_its_summary_is_not_the_next_launchs(resumed_at):
    def epoch(number, last=100):
        redraws = "".join(bar(n, 100, 2, after=f", loss={loss_at(100 * number + n)}") for n in range(0, last + 1, 20))
        return f"{redraws}\n" + (f"Epoch {number}: val_loss={loss_at(100 * number)}\n" if last == 100 else "")

    text = "".join([*map(epoch, range(1, 5)), epoch(5, last=60), *map(epoch, range(resumed_at, 7))])
    has(summary(text), {"steps/last": 600, "steps/resumes": 1})


def held_out_pass(total):
    return "".join(bar(n, total, 2, after=", loss=9.5") for n in range(total + 1)) + "\n"


def bare_epoch(number):
    return "".join(bar(n, 100, 2, after=f", loss={loss_at(100 * (number - 1) + n)}") for n in range(101)) + "\n"


@pytest.mark.parametrize("heading", ["", "Epoch {}\n"])
def test_a_validation_of_nearly_an_epochs_length_is_no_epoch(heading):
    text = lines(lambda n: heading.format(n) + bare_epoch(n) + ("" if n % 2 else held_out_pass(95)))
    has(summary(text), {"steps/last": 600, "steps/resumes": 0})


def test_a_test_after_each_fold_is_no_training():
    fold = lines(lambda n: f"Epoch {n}\n{bare_epoch(n)}", 3) + held_out_pass(25)
    report = summary(3 * fold)
    assert (len(report.trainings), report.metrics["steps/last"]) == (3, 300)


def test_a_bare_bar_without_a_total_is_no_training():
    reading = "".join(f"\r{n}it [00:{n // 100:02}, 100.00it/s]" for n in range(0, 900, 50))
    error = '\nTraceback (most recent call last):\n  File "train.py", line 9, in <module>\nKeyError: 7\n'
    has(summary(reading + error), {"steps/last": None})


@pytest.mark.parametrize("loop", ["in its label", "in a heading"])
@pytest.mark.parametrize("totals", [[200, 230, 195, 170, 205, 240, 199], [20, 20, 40, 40, 40]])
def test_each_epoch_counts_with_its_own_length(totals, loop):
    has(summary(epochs_of(totals, loop)), {"steps/last": sum(totals), "loss/last": loss_at(sum(totals))})


def test_a_validation_on_any_schedule_is_no_epoch():
    has(summary(lines(lambda n: bare_epoch(n) + (held_out_pass(95) if n in (3, 5, 6) else ""))), {"steps/last": 600})


def test_a_bare_bar_without_a_total_counts_where_epochs_are_printed():
    one_pass = "".join(f"\r{n}it [00:{n // 5:02}, 5.00it/s]" for n in range(0, 101, 10))
    has(summary(lines(lambda n: f"{one_pass}\nEpoch {n} val_acc: 0.{n}", 4)), {"steps/last": 400})


def test_richs_last_state_at_the_start_of_an_epoch_shows_the_epochs_before():
    has(summary(rich(2, 0) + "\n"), {"steps/last": 60, "loss/last": round(loss_at(60), 3)})


def test_a_closing_summary_that_came_out_above_its_bar():
    closing = {"train_runtime": 250.0, "train_steps_per_second": 0.4, "train_loss": 2.59, "epoch": 3.0}
    has(summary(f"{closing}\n{bar(100, 100, 2.5)}\n"), {"steps/last": 100, "loss/last": 2.59})
