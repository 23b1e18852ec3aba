import random

import pytest

import runlog
from runlog.readers import formats
from runlog.readers.streams.content import opened
from tests.printed import OOM, bar, loop, loss_at, traceback, trainer, trainer_record
from tests.support import cli, has, summary, write

CLOSING = (
    "\n{'train_runtime': 250.0, 'train_samples_per_second': 3.2, 'train_steps_per_second': 0.4, 'train_loss': 9.9}\n"
)


def other_bar(total, label=""):
    return "".join(bar(count, total, 0.1, label) for count in range(total + 1)) + "\n"


def epochs(count, total, step_s, label, after):
    return "".join(
        "".join(bar(n, total, step_s, label(epoch), after(epoch * total + n)) for n in range(total + 1)) + "\n"
        for epoch in range(count)
    )


def test_trainer_records_take_their_step_and_time_from_the_bar():
    report = summary(other_bar(4, "Loading checkpoint shards: ") + other_bar(300, "Map: ") + trainer(100) + CLOSING)
    has(report, {"steps/last": 100, "loss/first": loss_at(10), "loss/last": loss_at(100), "latency/p50_ms": 2500})
    assert (report.status, report.total_steps) == ("finished", 100)


def test_an_evaluation_bar_without_a_label_is_not_the_training_bar():
    evaluation = other_bar(400) + "{'eval_loss': 2.75, 'eval_runtime': 40.0, 'epoch': 0.5}\n"
    before, _, after = trainer(80).partition(bar(51, 100, 2.5))
    report = summary(f"{before}\n{evaluation}{after}")
    has(report, {"steps/last": 80, "loss/val_last": 2.75, "latency/p50_ms": 2500})
    assert report.status is None and "80 of 100" in " ".join(report.notes)


def test_records_that_a_buffer_held_back_are_placed_by_their_epoch():
    late = "".join(f"{trainer_record(step, 100)}\n" for step in range(10, 101, 10))
    run = runlog.load(write(f"{trainer(100, with_records=False)}\n{late}"))
    assert dict(run.steps.drop_nulls("train_loss").select("step", "train_loss").iter_rows()) == {
        step: pytest.approx(loss_at(step)) for step in range(10, 101, 10)
    }


def test_a_resumed_bar_starts_in_the_middle():
    report = summary(trainer(900, total=1000, first=800, step_s=4.4) + "\n")
    has(report, {"steps/last": 900, "latency/p50_ms": 4400}, rel=0.03)
    assert report.metrics["steps/first"] > 800


def test_a_bar_that_starts_again_in_each_epoch_counts_on():
    text = epochs(3, 40, 0.5, lambda epoch: f"Epoch {epoch}: ", lambda n: f", v_num=0, train_loss={loss_at(n)}")
    has(summary(text), {"steps/last": 120, "steps/resumes": 0, "loss/last": loss_at(120)})
    has(summary(text), {"latency/p50_ms": 500}, rel=0.03)


def test_a_loss_below_each_redraw_is_counted_across_epochs_once():
    text = "".join(
        f"{bar(n, 20, 0.5, f'Epoch {epoch}/3: ')}\ntrain_loss: {loss_at(20 * epoch + n)}\n"
        for epoch in (1, 2, 3)
        for n in range(epoch == 1, 21)
    )
    has(summary(text), {"steps/count": 60, "steps/last": 60, "steps/superseded": 0})


def test_figures_before_the_bar():
    text = "".join(bar(n, 60, 1.5, f"1|{n}|Loss: {loss_at(n)}: ") for n in range(31))
    has(summary(text + "\n"), {"steps/last": 30, "loss/last": loss_at(30)})
    has(summary(text + "\n"), {"latency/p50_ms": 1500}, rel=0.03)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_detectors_table_gives_the_sum_of_its_losses(is_cut):
    header, text = "      Epoch    GPU_mem   box_loss   cls_loss  Instances       Size\n", ""
    for epoch in (1, 2, 3):
        cells = f"       {epoch}/20      2.5G      {3 / epoch:.3f}      {1.5 / epoch:.3f}         12        640: "
        text += header + (f"{cells}1" if is_cut else "".join(bar(n, 8, 0.25, cells) for n in range(1, 9))) + "\n"
    report = summary(text)
    has(report, {"loss/last": 1.5, "memory/peak_bytes": 2.5 * 2**30})
    assert "box_loss + cls_loss" in " ".join(report.notes)


def test_the_bar_of_rich():
    text = "".join(
        f"Epoch 0/1 {'━' * 20} {n}/50 0:00:{n:02} • 0:00:{50 - n:02} 1.00it/s v_num: 0.000\n"
        f"{' ' * 50}train_loss: {loss_at(n)}\n"
        for n in range(1, 31)
    )
    has(summary(text), {"steps/last": 30, "loss/last": loss_at(30), "latency/p50_ms": 1000})


def test_the_bar_of_rich_on_a_narrow_terminal():
    text = "".join(
        f"\rEpoch 0/1 {'━' * 9} {n}/50 0:00:{n:02} •        1.00it/s v_num: 0.000\n"
        f"{' ' * 30}0:00:{50 - n:02}{' ' * 20}train_loss: {loss_at(n)}"
        for n in range(1, 31)
    )
    has(summary(text + "\n"), {"steps/count": 30, "loss/last": loss_at(30), "latency/max_ms": 1000})


def test_bars_of_other_work_are_no_run():
    with pytest.raises(runlog.RunlogError, match="no training steps"):
        summary(other_bar(50, "Downloading shards: ") + other_bar(20, "Generating train split: "))


def test_many_records_are_not_set_on_the_few_steps_of_another_bar():
    text = bar(1, 3, 2.0) + "\n" + "".join(f"loss={loss_at(n)}\n" for n in range(300)) + bar(2, 3, 2.0) + "\n"
    has(summary(text), {"steps/count": 300, "steps/last": None, "latency/p50_ms": None})


def test_a_day_of_bars_is_not_one_overlong_line():
    report = summary("".join(bar(n, 30_000, 0.1, "Training: ") for n in range(30_001)) + "\n")
    has(report, {"steps/last": 30_000, "latency/p50_ms": 100})
    assert not report.findings


@pytest.mark.parametrize(
    "text",
    [
        other_bar(4, "Loading: ") + trainer(45) + traceback(OOM),
        epochs(2, 20, 0.5, lambda epoch: f"Epoch {epoch}: ", lambda n: f", loss={loss_at(n)}"),
        loop(1, 30, prefix="\x1b[32m[rank0]:\x1b[0m ") + traceback(OOM) + loop(21, 40),
    ],
    ids=["trainer", "epochs", "restart"],
)
def test_pieces_of_any_size_read_as_the_whole(text):
    def read(sizes):
        with opened(str(write(text))) as content:
            decoder, data = formats.CONSOLE.decoder(content.head), text.encode()
        while data:
            decoder.feed(data[: (size := sizes())])
            data = data[size:]
        decoder.finish()
        (log,) = decoder.logs()
        cells = {key: log.table.dense(key).tobytes() for key in log.table.numbers}
        return cells, log.table.lines.tolist(), log.ending, log.restarts, log.total_steps

    rng, whole = random.Random(0), read(lambda: 2**30)
    assert read(lambda: rng.randint(1, 90)) == whole == read(lambda: rng.randint(500, 900))


def test_validate_says_in_two_sentences_that_only_contract_fields_are_lacking():
    shown = " ".join(cli("validate", write(trainer(100) + CLOSING), code=1).stdout.split())
    assert "has no tokens_per_sec, gpu_util_pct, and has train_loss, grad_norm, lr on only some steps" in shown
    assert "Nothing else failed. To check only what is there, pass --contract health." in shown


def test_a_rate_that_counts_the_steps_which_a_resume_skipped_is_not_used():
    text = "".join(
        f"\r 50%|#| {50 + n}/100 [00:{2 * n:02}<00:01, {26 / n:.2f}it/s, loss={loss_at(n)}]" for n in range(1, 9)
    )
    has(summary(text + "\n"), {"latency/p50_ms": 2000})


def test_a_part_of_the_loss_may_repeat_while_the_others_move():
    text = "".join(bar(n, 30, 0.5, "Training: ", f", box_loss={loss_at(n)}, cls_loss=0.5") for n in range(1, 31))
    has(summary(text + "\n"), {"loss/last": loss_at(30) + 0.5})


def test_a_young_runs_bar_is_chosen_over_a_finished_one():
    has(summary(other_bar(300) + trainer(5)), {"steps/last": 5})


def test_the_number_of_epochs_among_the_settings_is_no_heading():
    text = "batch size: 64, epoch: 5.\n"
    for epoch in range(5):
        text += "".join(bar(count, 40, 0.25) for count in range(41)) + f"\nEpoch {epoch} | loss: {loss_at(epoch)}\n"
    has(summary(text), {"steps/last": 200, "steps/resumes": 0, "latency/p50_ms": 250, "loss/last": loss_at(4)})
