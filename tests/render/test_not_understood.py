import pytest

from tests.support import cli, healthy, write

NO_STEPS = [{"model": "small"}] * 3
TWO_LOSSES = [{"step": step, "loss_a": 3 / step, "loss_b": 2 / step} for step in range(1, 30)]


def said(*arguments, code=0):
    return " ".join(cli(*arguments, code=code).stdout.split())


@pytest.mark.parametrize("rows", [NO_STEPS, TWO_LOSSES])
@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_summary_says_so_and_gives_the_way_out(rows, form):
    text = said("summarize", write(rows), "--format", form)
    assert "Not understood" in text and "runlog inspect" in text and "--map" in text
    assert "Not sound" not in text


@pytest.mark.parametrize(("rows", "code"), [(NO_STEPS, 1), (TWO_LOSSES, 0)])
def test_validate_keeps_its_exit_code_and_gives_no_tick(rows, code):
    text = said("validate", write(rows), "--contract", "health", code=code)
    assert "not understood" in text and "runlog inspect" in text and "✓" not in text


def test_a_log_without_a_loss_gets_no_tick():
    text = said("validate", write([{"step": step, "lr": 0.1} for step in range(9)]), "--contract", "health")
    assert text.startswith("• PASS") and "no loss to judge by" in text


def test_an_answer_brings_the_tick_back():
    assert "✓ PASS" in said("validate", write(TWO_LOSSES), "--contract", "health", "--map", "train_loss=loss_a")


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_sweep_counts_them_apart_from_errors(form):
    paths = write(healthy(30), "a.jsonl"), write(TWO_LOSSES, "b.jsonl"), write(NO_STEPS, "c.jsonl")
    text = said("summarize", *paths, "--format", form)
    assert text.count("not understood") == 3 and "2 of 3 logs" in text and "0 with errors" in text


def test_a_field_that_several_trainings_lack_is_named_once():
    rows = [{"step": step, "train_loss": 3 / step} for _ in range(2) for step in range(1, 30)]
    text = said("validate", write(rows), code=1)
    assert "2 trainings" in text and text.count("gpu_util_pct") == 1
