"""Logs that several jobs or ranks wrote at once, and launches that ended before their counter moved."""

import math
import random

import pytest

from tests.support import alarms, has, notes, summary

OPENING = "Using device: cuda\nBuilding the model\nParameters: 1200000\n"


def epochs(count, scale):
    return [f"Epoch {n} loss {scale / n:.5f} val_loss {2 * scale / n:.5f}\n" for n in range(1, count + 1)]


def batches(count, scale):
    return [f"epoch {n // 10 + 1} batch {n % 10 * 10 + 10}/100 loss {scale / (n + 1):.5f}\n" for n in range(10 * count)]


def at_once(*jobs):
    """Each job is its texts, the time of its first, and the time between two."""
    timed = [(start + gap * n, text) for texts, start, gap in jobs for n, text in enumerate(texts)]
    return "".join(text for _, text in sorted(timed, key=lambda each: each[0]))


def in_buffers(lines, size):
    return ["".join(lines[first : first + size]) for first in range(0, len(lines), size)]


def results(report):
    return [(each.metrics["steps/last"], each.metrics["loss/last"]) for each in report.trainings]


def test_a_job_that_starts_beside_another_is_a_training_of_its_own():
    report = summary(at_once((epochs(40, 2), 0, 1), (epochs(50, 5), 10.5, 1)))
    assert results(report) == [(40, 0.05), (50, 0.1)] and not alarms(report)
    has(report, {"loss/first": 5, "loss/val_last": 0.2, "steps/resumes": 0})


def test_the_job_that_wrote_last_is_the_last_training():
    assert results(summary(at_once((epochs(100, 2), 0, 1), (epochs(20, 5), 30.5, 1)))) == [(20, 0.25), (100, 0.02)]


def test_jobs_that_count_batches_within_epochs():
    assert results(summary(at_once((batches(8, 2), 0, 1), (batches(8, 4), 25.5, 1)))) == [(800, 0.025), (800, 0.05)]


def test_a_job_that_overtakes_another_keeps_its_own_losses():
    text = at_once((epochs(100, 2), 0, 1.5), (epochs(200, 50), 30.2, 1))
    first, second = (summary(text, {"training": n}).curves["train_loss"].ys for n in (1, 2))
    assert first == pytest.approx([2 / n for n in range(1, 101)], abs=1e-5)
    assert second == pytest.approx([50 / n for n in range(1, 201)], abs=1e-5)


def test_an_evaluation_on_a_line_of_its_own_goes_with_the_job_at_its_epoch():
    def job(count, scale):
        lines = ("Epoch {} train loss {:.5f}\n", "Epoch {} val loss {:.5f}\n")
        return [line.format(n, scale / n) for n in range(1, count + 1) for line in lines]

    report = summary(at_once((job(40, 2), 0, 1), (job(40, 8), 20.5, 1)))
    assert [each.metrics["loss/val_last"] for each in report.trainings] == [0.05, 0.2]


def test_a_nan_in_the_other_job_is_found():
    ruined = epochs(20, 2) + epochs(40, math.nan)[20:]
    assert "non-finite" in alarms(summary(at_once((ruined, 0, 1), (epochs(50, 5), 10.5, 1))))


@pytest.mark.parametrize("buffer_lines", [1, 7, 25])
def test_ranks_that_only_a_buffer_parts_are_one_training(buffer_lines):
    ranks = [(in_buffers(batches(30, scale), buffer_lines), scale / 10, 1) for scale in (3, 3.3)]
    report = summary(at_once(*ranks))
    assert not report.trainings
    has(report, {"steps/last": 3000, "steps/resumes": 0})


def test_two_loops_of_one_job_are_one_training():
    def loop(size, epoch):
        return [{"step": size * epoch + n, "loss": 9 / (1 + epoch + n / size)} for n in range(size)]

    report = summary([row for epoch in range(30) for size in (50, 10) for row in loop(size, epoch)])
    assert not report.trainings and "Several processes" in notes(report)
    has(report, {"steps/last": 1499})


def lines_of_epochs(count, scale):
    return "".join(f"Epoch {n} loss {scale / (n + part / 4):.5f}\n" for n in range(1, count + 1) for part in range(5))


def test_a_launch_that_ended_within_its_first_epoch():
    report = summary(OPENING + lines_of_epochs(1, 3) + OPENING + lines_of_epochs(9, 4))
    assert [each.metrics["loss/last"] for each in report.trainings] == [1.5, 0.4]


def test_a_slow_ranks_opening_lines_are_no_launch():
    first, *others = in_buffers(lines_of_epochs(9, 4).splitlines(True), 5)
    assert not summary(2 * (OPENING + first) + "".join(2 * each for each in others)).trainings


def test_launches_that_each_logged_one_step():
    lines = [f"iter {n} loss {50 / n:.3f}\n" for n in range(10, 210, 10)]
    text = "".join(f"iter 10 loss 5.{n}00\n" + "a remark\n" * 9 for n in (1, 2, 3)) + "".join(lines)
    assert results(summary(text)) == [(10, 5.1), (10, 5.2), (10, 5.3), (200, 0.25)]


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("count", [60, 400], ids=["two buffers", "many"])
def test_buffered_ranks_of_each_launch(ranks, count):
    def launch(scale):
        lines = [f"step {n} loss {scale / n:.5f}\n" for n in range(1, count + 1)]
        return at_once(*((in_buffers(lines, 40 + rank % 2), rank / 10, 1) for rank in range(ranks)))

    report = summary(launch(12) + launch(24))
    assert results(report) == [(count, 12 / count), (count, 24 / count)] and not alarms(report)
    has(report, {"steps/count": count, "steps/resumes": 0})


def test_resumes_are_no_writers():
    lines = epochs(100, 2)
    report = summary("".join(lines[:10] + [each for at in range(0, 100, 20) for each in lines[at : at + 25]]))
    assert len(report.trainings) == 2
    has(report, {"steps/last": 100, "steps/resumes": 4})


def counted(first, last, loss=lambda n: 12 / n):
    return [f"step {n} loss {loss(n):.5f}\n" for n in range(first, last + 1)]


def of_two_ranks(texts):
    return at_once((texts, 0, 1), (texts, 0.5, 1))


def test_buffered_ranks_that_resume_from_before_a_nan():
    ruined = counted(1, 300, lambda n: 12 / n if n < 250 else math.nan)
    report = summary(of_two_ranks(in_buffers(ruined, 45)) + of_two_ranks(in_buffers(counted(201, 400), 45)))
    has(report, {"steps/count": 400, "steps/resumes": 1, "loss/last": 0.03})


def test_each_ranks_opening_lines_are_no_resume():
    has(summary(of_two_ranks(in_buffers([OPENING, *counted(1, 400)], 45))), {"steps/resumes": 0, "steps/last": 400})


@pytest.mark.parametrize("size", [1000, 1003, 1024, 1111])
def test_buffers_that_end_within_a_line(size):
    report = summary(of_two_ranks(in_buffers("".join(counted(1, 400)), size)))
    assert not report.trainings
    has(report, {"steps/resumes": 0, "steps/last": 400})


@pytest.mark.parametrize("buffer_lines", [37, 50, 64])
def test_buffered_ranks_whose_epochs_are_headings(buffer_lines):
    lines = []
    for epoch in range(1, 31):
        lines += [f"Epoch {epoch}/30\n", *(f"batch {n}0/100 loss {9 / (10 * epoch + n):.5f}\n" for n in range(1, 11))]
    report = summary(of_two_ranks(in_buffers(lines, buffer_lines)))
    assert not report.trainings and not alarms(report)
    has(report, {"steps/count": 300, "steps/last": 3000, "steps/resumes": 0})


def test_one_resume_of_ranks_that_keep_in_step():
    report = summary(of_two_ranks(counted(1, 150)) + of_two_ranks(counted(101, 200)))
    has(report, {"steps/resumes": 1, "steps/count": 200, "steps/superseded": 50})


def in_two_passes(label):
    def row(seed, epoch):
        return {"epoch": epoch, "loss": 2.3026 if seed == 2 else (2 + seed / 10) / epoch} | (label and {label: seed})

    return [row(seed, epoch) for first in (1, 21) for seed in range(3) for epoch in range(first, first + 20)]


def test_seeds_that_are_each_trained_further_later_on():
    assert results(summary(in_two_passes("seed"))) == [(40, 0.05), (40, pytest.approx(0.0525)), (40, 2.3026)]


def test_writers_on_other_levels_are_no_ranks():
    report = summary(in_two_passes({}))
    assert "dead-loss" in alarms(report) and "Several processes" not in notes(report)


def test_ranks_whose_lines_are_a_few_steps_out_of_order():
    rng = random.Random(0)
    lines = [(n + rng.gauss(0, 2), line) for _ in range(8) for n, line in enumerate(counted(1, 300))]
    report = summary("".join(line for _, line in sorted(lines)))
    assert not report.trainings
    has(report, {"steps/last": 300})
