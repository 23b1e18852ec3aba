"""Logs that are full of text which never repeats."""

import itertools

import pytest

from runlog.readers.console import planner
from runlog.readers.console.decoder import ConsoleDecoder
from runlog.readers.streams.content import Head

WORDS = "river market letter window garden travel morning paper".split()
SAMPLES = [f"Reply: {' '.join(words)} took 12 of them\n" for words in itertools.permutations(WORDS, 3)]


def read(text, piece_bytes=2**20):
    data = text.encode()
    decoder = ConsoleDecoder(Head("train.log", data))
    for start in range(0, len(data), piece_bytes):
        decoder.feed(data[start : start + piece_bytes])
    decoder.finish()
    return decoder.logs()[0]


def steps(first, last):
    return "".join(f"step {n} loss {4 - n / 100:.2f}\n" for n in range(first, last + 1))


def first_lines(log):
    return sorted(each.first_line for each in log.line_kinds)


@pytest.mark.parametrize("piece_bytes", [200, 2**20])
@pytest.mark.parametrize(
    "line",
    [
        "val acc 91",
        "Accuracy of the network on the 10000 test images: 54 %",
        "At the end the validation loss was 0.41",
        "step 11 with the second half of the data, val loss: 3",
        "wrote /runs/a/9f3c2e1a7b/out.json with f1=0.82",
    ],
)
def test_a_figure_is_read_after_too_much_sample_text(monkeypatch, line, piece_bytes):
    monkeypatch.setattr(planner, "MOST_WORDINGS", 5)
    log = read(steps(1, 10) + "".join(SAMPLES) + line + "\n", piece_bytes)
    assert first_lines(log)[-1] == 10 + len(SAMPLES) + 1
    assert not [number for number in first_lines(log)[:-1] if number > 15]


def test_an_early_wording_is_still_read_with_other_numbers(monkeypatch):
    monkeypatch.setattr(planner, "MOST_WORDINGS", 5)
    text = steps(1, 10) + "The whole last pass time: 3 s\n" + "".join(SAMPLES) + "The whole last pass time: 14.5 s\n"
    assert [each.lines for each in read(text).line_kinds if each.first_line == 11] == [2]


def test_an_address_in_nccls_chatter_is_no_epoch():
    chatter = "n:1:2 [7] NCCL INFO comm 0x7f54fc002fb0 rank 7 nranks 8 cudaDev 7 busId e00000 - Init COMPLETE\n"
    assert first_lines(read(chatter + steps(1, 10))) == [2]
