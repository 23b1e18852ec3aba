"""Records that were laid out for a screen."""

import io
import logging
import re

import pytest
from rich.console import Console
from rich.logging import RichHandler

from runlog.readers import formats
from runlog.readers.console.unwrapping import unwrapped
from runlog.readers.streams.content import opened
from tests.support import has, summary, write

WORDINGS = [
    "Epoch {epoch}: step {step}, some words that fill the line, training loss {loss}, accuracy 0.81",
    "{{'loss': {loss}, 'grad_norm': 1.234567, 'learning_rate': 0.0001, 'epoch': {epoch}, 'step': {step}}}",
]


def through_rich(messages, width=80, **options):
    output = io.StringIO()
    handler = RichHandler(console=Console(file=output, width=width), **options)
    for message in messages:
        handler.emit(logging.LogRecord("train", logging.INFO, "train.py", 147, message, None, None))
    return output.getvalue()


def training(wording):
    for step in range(20, 601, 20):
        loss = round(0.3 + 3 / (1 + step / 150), 4)
        yield wording.format(epoch=1 + (step - 1) // 100, step=step, loss=loss)
        if step % 100 == 0:
            yield f"The epoch is finished. Validation accuracy: {0.8 + step / 6000:.4f}, validation loss: {loss + 0.25}"


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("width", [70, 80, 100])
@pytest.mark.parametrize("show_path", [True, False])
def test_a_message_that_rich_wrapped_is_one_record(wording, width, show_path):
    report = summary(through_rich(training(wording), width, show_path=show_path))
    has(report, {"steps/last": 600, "loss/last": 0.9, "loss/val_last": 1.15, "score/last": 0.9})


def test_a_message_keeps_its_own_line_breaks_and_later_lines_their_places():
    block = through_rich(["Results:\nloss 0.5", "word " * 30, "the end"]).encode()
    lines = [each.strip() for each in unwrapped(block).decode().split("\n")]
    assert (len(unwrapped(block)), len(lines)) == (len(block), block.count(b"\n") + 1)
    assert lines[1] == "loss 0.5"
    assert lines[2].count("word") == 30


def test_a_message_is_whole_when_reads_end_within_its_lines():
    data = through_rich(training(WORDINGS[1])).encode()
    with opened(str(write(data))) as content:
        decoder = formats.CONSOLE.decoder(content.head)
    for piece in re.split(rb"(?<=\n.{5})", data):
        decoder.feed(piece)
    (log,) = decoder.logs()  # as a watch sees it, before the file has ended
    assert (log.table.count("loss"), log.table.count("validation loss")) == (30, 6)


def test_backspaces_that_place_a_count_within_its_bar():
    text = ""
    for epoch in range(3):
        text += f"Epoch: {epoch}\n"
        for total, loss in ((40, 1 / (epoch + 2)), (10, 0.75)):
            bar = f" [==>.]  Step: 59ms | Tot: 2s456ms | Loss: {loss:.3f} | Acc: 75.000% (96/128)   " + "\b" * 30
            text += "\r".join(f"{bar} {count}/{total} " for count in range(1, total + 1)) + "\n"
    has(summary(text), {"steps/last": 120, "loss/last": 0.25})


def test_a_last_message_without_its_line_end():
    has(summary(through_rich(training(WORDINGS[0])).rstrip("\n")), {"loss/val_last": 1.15})
