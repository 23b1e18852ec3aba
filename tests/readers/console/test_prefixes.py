"""What follows a launcher's or a logger's prefix is read as it would be on a line of its own."""

import pytest

from tests.printed import bar, lines, loss_at
from tests.support import has, summary


def wrapped(form, text):
    return "".join(f"{form.format(line)}\n" for line in text.split("\n") if line)


@pytest.mark.parametrize("word", ["val", "eval", "Test", "TEST"])
def test_a_split_after_a_stamp_is_no_time_zone(word):
    text = lines(lambda n: f"Mar 04 10:0{n}:00 step {n} loss {loss_at(n)}\nMar 04 10:0{n}:30 {word} loss {n}.5")
    has(summary(text), {"loss/last": loss_at(6), "loss/val_last": 6.5})


def test_a_time_zone_before_the_year():
    text = lines(lambda n: f"Wed Mar  4 10:0{n}:00 CEST 2026 step {n} loss {loss_at(n)}")
    has(summary(text), {"steps/last": 6, "latency/p50_ms": 60_000})


def test_a_split_in_the_place_of_a_loggers_name():
    text = lines(lambda n: f"INFO - trainer - step {n} loss {loss_at(n)}\nINFO - valid - step {n} loss {n}.5")
    has(summary(text), {"loss/last": loss_at(6), "loss/val_last": 6.5})


@pytest.mark.parametrize("form", ["0: {}", "trainer-1  | {}", "INFO:root:{}", "Mar 04 10:00:00 {}"])
def test_a_table_of_pairs_behind_a_prefix_is_no_csv(form):
    def block(n):
        return f"| rollout/        |     |\n|    total_timesteps | {64 * n} |\n|    loss | {loss_at(n)} |"

    has(summary(wrapped(form, lines(block))), {"steps/last": 384, "loss/last": loss_at(6)})


@pytest.mark.parametrize("form", ["0: {}", "[rank0]: {}", "2026-03-04 10:00:00,000 - __main__ - INFO - {}"])
def test_a_table_behind_a_prefix(form):
    text = "epoch  train_loss  val_loss\n" + lines(lambda n: f"{n}      {loss_at(n)}      {n}.5")
    has(summary(wrapped(form, text)), {"steps/last": 6, "loss/last": loss_at(6), "loss/val_last": 6.5})


def test_a_record_after_a_redraw_has_no_label_and_still_counts():
    def epoch(n):
        return f"{'0: ' if n < 6 else bar(1, 1, 2, 'Evaluating: ') + chr(13)}Average loss: {loss_at(n)}"

    has(summary(lines(lambda n: f"0: Epoch {n}\n{epoch(n)}")), {"steps/last": 6, "loss/last": loss_at(6)})


def test_a_number_that_rises_before_a_colon_is_the_step():
    has(summary(lines(lambda n: f"{10 * n}: loss {loss_at(n)}")), {"steps/last": 60, "steps/ranks": 1})


def test_a_batchs_time_is_no_epochs_under_one_ranks_label():
    text = "".join(f"0: epoch {n // 40 + 1} loss {loss_at(n)} time: 2.5 s\n" for n in range(40 * 30))
    has(summary(text), {"steps/last": 30, "latency/p50_ms": None})


def test_a_logged_message_may_open_like_a_comment():
    text = lines(lambda n: f"[2026-03-04 10:0{n}:00,000][INFO] ## mean loss {loss_at(n)} at epoch {n}")
    has(summary(text), {"steps/last": 6, "loss/last": loss_at(6)})


@pytest.mark.parametrize("count", [10, 12_000], ids=["searched by Python", "searched by Polars"])
def test_a_coloured_heading_in_a_log_of_any_size(count):
    has(summary(lines(lambda n: f"\x1b[1mEpoch {n}\x1b[0m\nloss: {2 / n:.6f}", count)), {"steps/last": count})


@pytest.mark.parametrize("message", ["epoch: {} | loss {} | acc 0.5", "epoch - {} loss {}", "{}: loss {}"])
def test_a_counter_after_a_loggers_prefix_is_no_name_and_no_rank(message):
    text = lines(lambda n: f"2026-03-04 10:0{n}:00,000 - INFO - {message.format(n, loss_at(n))}")
    has(summary(text), {"steps/last": 6, "steps/ranks": 1, "loss/last": loss_at(6)})


@pytest.mark.parametrize(("header", "cell"), [("Model Name", "Model A"), ("INFO:root:run", "INFO:root:a")])
def test_a_csv_whose_lines_all_open_alike(header, cell):
    has(summary(f"{header},step,loss\n" + lines(lambda n: f"{cell},{n},{loss_at(n)}")), {"steps/last": 6})


@pytest.mark.parametrize("separator", ["   ", " | "])
@pytest.mark.parametrize(
    "prefix",
    [
        "INFO:root:",
        "[NeMo I 2026-03-04 10:00:00 nemo_logging:393] ",
        "Wed Mar 04 10:00:00 CET 2026 ",
        "2026-03-04 10:00:00 [INFO] Trainer: ",
        "[2026-03-04 10:00:00,000] [INFO] [logging.py:96:log_dist] [Rank 0] ",
    ],
)
def test_a_table_behind_each_loggers_prefix(prefix, separator):
    rows = [("Epoch", "Loss", "Acc"), *((str(n), str(loss_at(n)), f"0.{n}") for n in range(1, 7))]
    text = "".join(f"{prefix}{separator.join(row)}\n" for row in rows)
    has(summary(text), {"steps/last": 6, "loss/last": loss_at(6)})
