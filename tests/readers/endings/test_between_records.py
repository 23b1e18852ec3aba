"""Endings that a job printed among the rows of a table, or among JSON Lines."""

import pytest

import runlog
from tests.printed import OOM, traceback
from tests.readers.endings.test_endings import DEATHS
from tests.support import jsonl, summary, write


def printed_records(form, first=1, last=80, run=None, has_header=None):
    named = {"run": run} if run else {}
    rows = [named | {"step": step, "loss": round(2 / step, 4), "lr": 0.001} for step in range(first, last + 1)]
    if form == "jsonl":
        return jsonl(rows)
    header = [rows[0]] if (first == 1 if has_header is None else has_header) else []
    return "".join(form.join(map(str, cells)) + "\n" for cells in (*header, *map(dict.values, rows)))


def statuses(text):
    reports = map(runlog.summarize, runlog.load_all(write(text, "job.log")))
    return {each.name: (each.status, len(each.restarts)) for each in reports}


@pytest.mark.parametrize("form", ["jsonl", ",", "\t", " | ", "  "])
@pytest.mark.parametrize("name", DEATHS)
def test_a_death_below_records_that_the_job_printed(name, form):
    text, (cause, status, _, words) = DEATHS[name]
    text = printed_records(form) + text.rstrip("\n")
    report = summary(text)
    assert (report.ending.cause, report.status, report.ending.step) == (cause, status, 80)
    assert words in text.split("\n")[report.ending.line - 1]


@pytest.mark.parametrize("form", ["jsonl", ","])
def test_an_error_that_records_follow_is_no_death(form):
    report = summary(printed_records(form) + traceback(OOM) + printed_records(form, 81, 90))
    assert (report.ending, report.metrics["steps/last"]) == (None, 90)


def test_an_error_within_a_cell_is_no_death():
    cell = traceback(OOM).replace('"', '""')
    report = summary(printed_records(",").replace(",lr", ",remark") + f'81,0.02,"{cell}"\n')
    assert (report.ending, report.metrics["steps/last"]) == (None, 81)


@pytest.mark.parametrize("form", ["jsonl", ","])
@pytest.mark.parametrize(
    ("between", "below", "expected"),
    [
        ("", traceback(OOM), (None, "failed")),
        (traceback(OOM), "", ("failed", None)),
        ("Training complete\n", traceback(OOM), ("finished", "failed")),
        ("", "Training complete\n", (None, "finished")),
    ],
)
def test_runs_in_turn_each_have_their_own_ending(form, between, below, expected):
    text = printed_records(form, run="a") + between + printed_records(form, run="b", has_header=False) + below
    assert statuses(text) == {"a": (expected[0], 0), "b": (expected[1], 0)}


@pytest.mark.parametrize("form", ["jsonl", ","])
def test_a_death_is_that_of_every_run_that_was_still_logging(form):
    turns = [(step, run) for step in range(1, 41) for run in "abc" if run != "a" or step <= 20]
    text = "".join(printed_records(form, step, step, run, (step, run) == (1, "a")) for step, run in turns)
    assert statuses(text + traceback(OOM)) == {"a": (None, 0), "b": ("failed", 0), "c": ("failed", 0)}


@pytest.mark.parametrize("is_named", [True, False])
def test_a_logged_status_is_that_of_its_own_run(is_named):
    text = ""
    for run, status in (("a", "failed"), ("b", "finished")):
        text += printed_records("jsonl", run=run) + jsonl([{"run_status": status} | ({"run": run} if is_named else {})])
    assert statuses(text) == {"a": ("failed", 0), "b": ("finished", 0)}


def test_a_row_that_names_no_run_goes_with_the_one_above():
    rows = "".join(f"{run if step == 1 else ''},{step},{1 / step}\n" for run in "ab" for step in range(1, 6))
    runs = runlog.load_all(write("run,step,loss\n" + rows, "merged.csv"))
    assert [(run.name, runlog.summarize(run).metrics["steps/count"]) for run in runs] == [("a", 5), ("b", 5)]


def test_an_evaluation_before_a_runs_first_step_is_that_runs():
    text = "".join(
        jsonl([{"step": 0, "val_loss": loss}]) + printed_records("jsonl", run=run) for run, loss in (("a", 3), ("b", 4))
    )
    runs = runlog.load_all(write(text))
    assert [(run.name, runlog.summarize(run).metrics["loss/val_last"]) for run in runs] == [("a", 3), ("b", 4)]


def test_a_row_that_names_none_of_the_runs_that_take_turns_counts_for_none():
    text = "".join(printed_records("jsonl", step, step, run) for step in range(1, 21) for run in "ab")
    reports = list(map(runlog.summarize, runlog.load_all(write(text + jsonl([{"step": 20, "val_loss": 5}])))))
    assert [each.metrics["loss/val_last"] for each in reports] == [None, None]
    assert all("at line 41" in " ".join(each.notes) for each in reports)


def test_a_run_that_lags_by_a_few_rows_dies_with_the_job():
    text = "".join(printed_records("jsonl", step, step, run) for step in range(1, 21) for run in "ab")
    text += printed_records("jsonl", 21, 24, "a") + traceback(OOM)
    assert statuses(text) == {"a": ("failed", 0), "b": ("failed", 0)}
