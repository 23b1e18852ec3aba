"""Jobs that were started again in the same file, and that show it only by their opening lines."""

import datetime

import pytest

from tests.printed import bar, loss_at, trainer_record
from tests.support import has, summary

OPENING = "Using device: cuda\nBuilding the model\nParameters: 1200000\n"


def steps(first, last, start_s=0):
    def stamp(step):
        return datetime.datetime(2026, 3, 1) + datetime.timedelta(seconds=start_s + step - first)

    return "".join(f"{stamp(step)} step {step} loss {9 / step**0.1:.4f} time 1.0s\n" for step in range(first, last + 1))


def epochs(numbers, between=""):
    return "".join(f"{between}Epoch {n} loss {9 / n**0.1:.4f}\n" for n in numbers)


@pytest.mark.parametrize("resumed_at", [101, 100, 91], ids=["goes on", "repeats a step", "goes back"])
def test_a_launch_is_one_resume_and_its_downtime_is_no_time_between_steps(resumed_at):
    report = summary(OPENING + steps(1, 100) + OPENING + steps(resumed_at, 200, start_s=5000))
    has(report, {"steps/resumes": 1, "steps/last": 200, "time/restart_s": 4900, "time/between_steps_s": 0})


def test_launches_that_made_no_step_are_no_resumes():
    has(summary(OPENING * 2 + epochs(range(1, 9)) + OPENING * 3 + epochs(range(9, 20)) + OPENING), {"steps/resumes": 1})


def test_one_long_line_of_settings_is_enough():
    settings = "Configs: " + ", ".join(f"option_{letter}: none" for letter in "abcdefghijklmnopqrst") + "\n"
    has(summary(settings + epochs(range(1, 9)) + settings + epochs(range(9, 20))), {"steps/resumes": 1})


@pytest.mark.parametrize(
    "text",
    [
        epochs(range(1, 20), between=OPENING),
        epochs(range(1, 3), between=OPENING),
        "".join(OPENING + steps(first, first + 49, first) for first in range(1, 300, 50)),
        OPENING + epochs(range(1, 9)) + "Using device: cuda\n" + epochs(range(9, 20)),
        "".join(
            "a.py:3: UserWarning: old\nb.py:4: FutureWarning: new\n" + epochs(each)
            for each in (range(1, 4), range(4, 20))
        ),
    ],
    ids=["workers in each epoch", "of two epochs", "at each evaluation", "one line alone", "warnings"],
)
def test_opening_lines_that_come_again_within_one_launch(text):
    has(summary(text), {"steps/resumes": 0})


def test_losses_without_a_counter_start_again_with_a_launch():
    launch = OPENING + "".join(f"loss {5 / n**0.5:.4f}\n" for n in range(1, 200))
    report = summary(launch + launch[: len(launch) // 2].rpartition("\n")[0] + "\n")
    assert len(report.trainings) == 2


def test_many_short_trainings_are_no_outer_loop_across_launches():
    def launch(number):
        opening = OPENING if number in (1, 8, 20) else ""  # as a buffer may have lost the others'
        return opening + "".join(f"Epoch {n} loss {1 / (number + n / 100):.5f}\n" for n in range(1, 6))

    assert len(summary("".join(map(launch, range(1, 31))) + "Done\n").trainings) == 30


LOADING = "Opening the annotations\nCreating the index\nThe index is ready\n"


def passes(losses_of, count=3):
    return "".join(
        LOADING + "".join(f"[{batch}/200] loss {losses_of(200 * done + batch):.4f}\n" for batch in range(10, 201, 10))
        for done in range(count)
    )


@pytest.mark.parametrize(
    "text",
    [
        LOADING + steps(1, 70) + LOADING + "val loss 2.5\n" + steps(71, 200, start_s=300),
        OPENING + steps(1, 1) + OPENING + steps(2, 200, start_s=1),
        OPENING + LOADING + steps(1, 70) + LOADING + steps(71, 200, start_s=70),
        "".join(f"tensor([{name} 0.5, 0.25], device='cuda')\n" for name in ("", "1.0,", "1.0, 2.0,")).join(
            ["", steps(1, 70), steps(71, 200, start_s=70)]
        ),
    ],
    ids=["an evaluation loads its data", "a slow rank", "half of the lines", "printed tensors"],
)
def test_opening_lines_that_are_no_launch(text):
    has(summary(text), {"steps/resumes": 0, "steps/last": 200})


def test_a_loader_that_speaks_in_each_pass_begins_no_training():
    report = summary(passes(lambda step: 9 / step**0.3))
    has(report, {"steps/resumes": 0, "steps/last": 600})


def test_a_blow_up_below_the_opening_lines_is_no_new_training():
    def losses(level):
        return LOADING + "".join(f"loss {level(n):.4f}\n" for n in range(1, 200))

    report = summary(losses(lambda n: 1 + 2 / n**0.5) + losses(lambda n: 9 + n % 3))
    assert not report.trainings and "loss-climb" in {each.rule for each in report.findings}


def test_launches_from_scratch_after_one_that_died_at_step_0():
    launch = "".join(f"iter: {step} total_loss: {7 - step / 40:.3f} lr: 0.01\n" for step in range(19, 100, 20))
    report = summary("iter: 0 lr: 0.01 max_mem: 1241M\n" + launch * 3)
    has(report, {"steps/resumes": 0, "steps/last": 99})
    assert len(report.trainings) == 3


@pytest.mark.parametrize(("later_epochs", "status"), [(1, "failed"), (2, "finished")])
def test_two_more_epochs_show_that_a_job_went_on_after_its_error(later_epochs, status):
    def epochs(first, last):
        return "".join(f"Epoch {n}/6 loss {loss_at(n)}\n" for n in range(first, last + 1))

    error = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\nValueError: bad batch\n'
    assert summary(epochs(1, 4) + error + epochs(5, 4 + later_epochs)).to_dict()["status"] == status


def test_seeds_under_a_bare_heading_are_trainings():
    rounds = "".join(f"[{n}]\ttrain-logloss:{loss_at(n)}\n" for n in range(3))
    assert len(summary("".join(f"seed {seed}\n{rounds}" for seed in range(30))).trainings) == 30


def test_trainings_with_shorter_epochs_are_no_test_passes():
    def training(total):
        steps = range(20, 6 * total + 1, 20)
        return "".join(f"batch {(step - 1) % total + 1}/{total} loss: {loss_at(step)}\n" for step in steps)

    report = summary("".join(map(training, (200, 100, 200, 60))))
    assert (len(report.trainings), report.metrics["loss/last"]) == (4, loss_at(360))


def test_records_that_come_late_after_a_relaunch_are_one_resume():
    opening = "Reading the training data\nBuilding the small model\nUsing the first device\n"

    def launch(first, last):
        return opening + "".join(bar(n, 200, 2.5) for n in range(first, last + 1)) + "\n"

    records = "".join(f"{trainer_record(n, 20)}\n" for n in range(10, 201, 10))
    assert summary(launch(0, 150) + launch(151, 200) + records).metrics["steps/resumes"] == 1


@pytest.mark.parametrize(("days", "is_blamed"), [(2, True), (30, False)])
def test_a_job_that_was_set_aside_for_weeks_lost_no_time_to_restarts(days, is_blamed):
    report = summary(steps(1, 100) + steps(91, 200, start_s=days * 86400))
    assert ("went to 1 restart" in " ".join(report.diagnosis)) == is_blamed
    assert ("by choice" in " ".join(report.diagnosis)) != is_blamed
