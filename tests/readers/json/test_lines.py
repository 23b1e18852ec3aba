import gzip
import json
import math
import sys

import pytest

import runlog
from tests.printed import OOM, traceback
from tests.support import alarms, answer, finding, has, healthy, jsonl, load, summary, validation, write

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@pytest.mark.parametrize("count", [20, 2000], ids=["in Python", "through Polars"])
def test_lines_are_those_that_an_editor_shows(count):
    rows = healthy(count)
    rows[15]["train_loss"] = math.nan
    report = validation(["", "starting up", *rows[:10], "   ", *rows[10:]])
    finding(report, "non-finite", line=19, step=15, count=1)
    finding(report, "skipped-line", line=2, count=1)


def test_a_crash_in_mid_line_loses_no_whole_record():
    rows = healthy(6)
    torn = '{"step": 3, "memory": {"device_state_bytes": 1}, "train_lo'
    report = validation(jsonl(rows[:3]) + torn + jsonl(rows[3:]) + '{"step": 6, "tr')
    assert report.step_count == 6 and alarms(report) == {"unreadable-line", "torn-tail"}
    finding(report, "unreadable-line", line=4)
    finding(report, "torn-tail", line=7)


def test_a_record_torn_just_after_a_key_does_not_swallow_the_next():
    rows = healthy(4)
    assert load(jsonl(rows[:2]) + '{"step": 2, "lr": ' + jsonl(rows[2:])).steps["step"].to_list() == [0, 1, 2, 3]


def test_zero_bytes_never_join_two_halves_into_a_record():
    run = load(jsonl(healthy(3)) + '{"step": 3, "train_loss": 2.' + "\0" * 500 + '5, "lr": 1}\n')
    assert run.steps.height == 3
    finding(runlog.validate(run), "unreadable-line", line=4)


def test_a_lost_line_is_not_also_a_gap():
    rows = healthy(9)
    assert alarms(validation([*rows[:4], '{"step": 4, oops}', *rows[5:]])) == {"unreadable-line"}


def test_late_and_nested_keys_are_kept():
    rows = healthy(3000)
    rows[-2] |= {"eval": {"loss": 2.75, "top": {"k": 5}}}
    run = load(rows)
    assert run.steps["eval/top/k"].drop_nulls().to_list() == [5]
    has(runlog.summarize(run), {"loss/val_last": 2.75})


def test_nan_inside_text_or_a_key_is_not_a_number():
    run = load([row | {"note": "loss: NaN", "NaN_count": 0, "x": None} for row in healthy(1000)])
    assert run.steps["NaN_count"].sum() == 0 and set(run.log.table.texts["note"].values) == {"loss: NaN"}


def test_steps_up_to_u64_are_exact():
    assert load(healthy(1000, start=2**64 - 1000)).steps["step"].to_list() == list(range(2**64 - 1000, 2**64))


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_compressed_files_whole_in_parts_and_cut(compress):
    text = jsonl(healthy(5000)).encode()
    expected = summary(text).metrics
    assert summary(compress(text[:70_001]) + compress(text[70_001:])).metrics == expected
    assert answer("summarize", "-", stdin=compress(text))["runs"][0]["metrics"] == expected
    cut = summary(compress(text)[:-2000])
    assert 4000 < cut.metrics["steps/count"] < 5000
    finding(cut, "torn-tail")


def test_a_name_is_never_a_pattern():
    write(healthy(3), "r1.jsonl")
    assert load(write(healthy(5), "r[1].jsonl")).steps.height == 5


def test_a_run_column_splits_runs_but_not_a_resume():
    write([row | {"run": name} for name in "ab" for row in healthy(4)])
    assert [run.name for run in runlog.load_all("log.jsonl")] == ["a", "b"]
    assert load([row | {"run_id": f"job{row['step'] // 3}"} for row in healthy(6)]).steps.height == 6


def test_an_indented_config_above_the_steps():
    assert load([json.dumps({"lr": 0.1, "layers": 4}, indent=2), *healthy(5)]).steps.height == 5


def test_half_a_surrogate_pair_in_a_key():
    assert load('{"step": 0, "loss": 2, "a\\ud800": 1}\n').steps["a?"].to_list() == [1]


@pytest.mark.parametrize("count", [100, 3000, 30_000])
def test_an_earlier_death_is_found_however_long_the_log_goes_on(count):
    died = traceback(OOM) + "srun: error: n1: task 0: Exited with exit code 1\n"
    report = summary(jsonl(healthy(100)) + died + jsonl(healthy(count, start=80)))
    assert [(each.cause, each.step) for each in report.restarts] == [("gpu-oom", 99)]
