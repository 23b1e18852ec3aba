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


def by_epoch(losses, first=1, **series):
    rows = [{"epoch": n, "loss": loss} for n, loss in enumerate(losses, first)]
    return [row | {key: values[place] for key, values in series.items()} for place, row in enumerate(rows)]


@pytest.mark.parametrize(
    "losses", [[1.734, 1.735, 1.733, 1.734, 1.736], [0.7, 0.9], [0.7, 0.9, 1.3], [0.93, 0.72, 0.68, 0.7, 0.69]]
)
def test_a_short_log_whose_loss_has_not_fallen_gets_no_tick(losses):
    path = write(by_epoch(losses))
    assert said("summarize", path).startswith("• log: Too short to judge")
    assert said("validate", path, "--contract", "health", "--strict").startswith("• PASS log: too short to judge")
    assert "looks sound" not in said("validate", path, code=1)


@pytest.mark.parametrize(
    "rows",
    [
        by_epoch([2.0, 1.9]),
        by_epoch([3.9, 2.8, 2.31, 2.27, 2.3]),
        by_epoch([0.9, 0.8, 0.71, 0.69, 0.68]),
        by_epoch([0.01, 2.0, 1.5, 1.2, 1.0, 0.9]),
        by_epoch([0.3, 0.31, 0.3], first=40),
        by_epoch([0.7, 0.7, 0.71], val_loss=[0.9, 0.8, 0.7]),
        by_epoch([0.7, 0.7, 0.71], val_acc=[0.6, 0.7, 0.8]),
        by_epoch([0.7, 0.8, 0.9], approx_kl=[0.1, 0.1, 0.1]),
    ],
    ids=[
        "a fall",
        "from far above",
        "a fall past a guess's",
        "a partial sum first",
        "a late start",
        "validation improves",
        "the score improves",
        "a policy",
    ],
)
def test_a_short_log_that_keeps_its_tick(rows):
    assert said("summarize", write(rows)).startswith("✓")
