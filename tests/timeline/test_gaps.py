"""Logs that show only some of their steps."""

import datetime

import pytest

import runlog
from tests.support import cli, finding, has, load, result, summary, validation

START = datetime.datetime(2026, 3, 1)


def epochs(batches, shown, ms, *, first_ms=None, pause_s=0, count=20, is_timed=True, has_total=False):
    """A loop that prints some batches of each epoch, with a clock. `pause_s` passes after each epoch."""
    lines, clock_s = [], 0
    for epoch in range(count):
        for batch in range(batches):
            step_ms = first_ms if first_ms and not batch else ms
            clock_s += step_ms / 1000
            if batch in shown:
                stamp = (START + datetime.timedelta(seconds=clock_s)).isoformat(" ", "milliseconds")
                place = f"epoch {epoch} batch {batch}/{batches}" if has_total else f"epoch {epoch} batch {batch}"
                time = f" batch_time {step_ms / 1000:.3f}s" if is_timed else ""
                lines.append(f"{stamp} {place} loss {5 / (1 + len(lines)) ** 0.5:.4f}{time}\n")
        clock_s += pause_s
    return "".join(lines)


def test_a_slow_first_batch_counts_only_for_its_share_of_the_steps():
    text = epochs(36, (0, 35), 400, first_ms=2000, count=70, has_total=True)
    has(summary(text), {"latency/p50_ms": 400, "latency/p90_ms": 400, "latency/p99_ms": 2000, "latency/max_ms": 2000})
    assert result(validation(text, "health", budget_ms=500), "latency-budget") == "pass"


def test_first_batches_count_in_full_where_nothing_else_is_timed():
    rows = [
        {"epoch": epoch, "step": 50 * epoch + batch, "loss": 1 / (1 + epoch)} | ({} if batch else {"wall_ms": 900})
        for epoch in range(1, 9)
        for batch in (0, 24, 49)
    ]
    has(summary(rows), {"latency/p50_ms": 900})


@pytest.mark.parametrize("is_timed", [True, False])
def test_the_unseen_end_of_an_epoch_is_no_lost_time(is_timed):
    report = summary(epochs(190, (0, 50, 100, 150), 500, is_timed=is_timed))
    has(report, {"latency/max_ms": 500, "throughput/steps_per_sec": 2}, rel=1e-3)
    assert (report.findings, report.diagnosis) == ([], [])
    assert report.metrics["time/between_steps_s"] < 0.01 * report.metrics["time/wall_s"]


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_pause_beyond_the_unseen_steps_is_a_stall_of_at_least_the_rest(is_timed):
    # The last 39 batches and the pause take 79.5 s, of which up to 49 unseen batches could explain 24.5.
    stall = finding(summary(epochs(190, (0, 50, 100, 150), 500, pause_s=60, is_timed=is_timed)), "periodic-stall")
    assert "a stall of 55.0 s" in stall.message and "at least" in stall.message


@pytest.mark.parametrize(("has_total", "words"), [(False, "0 to at least 3,019"), (True, "0 to 3,760")])
def test_a_count_without_the_length_of_an_epoch_is_a_lower_bound(has_total, words):
    run = load(epochs(190, (0, 50, 100, 150), 500, has_total=has_total))
    assert run.fields["step"].get("lower_bound", False) is not has_total
    assert f"80 logged · {words}" in cli("summarize", run.source).stdout


def timed(step, clock_s):
    return {"step": step, "loss": 9 / step**0.1, "wall_ms": 1000, "timestamp": 1.8e9 + clock_s}


def test_steps_that_ran_while_nothing_was_logged_are_no_time_between_steps():
    report = summary([timed(step, step) for step in (*range(1, 41), *range(500, 541))])
    has(report, {"time/productive_s": 540, "time/between_steps_s": 0})


def test_steps_that_cannot_have_run_in_the_time_get_none_of_it():
    report = summary([timed(step, step) for step in range(1, 41)] + [timed(step, step - 4900) for step in (5001, 5002)])
    has(report, {"time/productive_s": 42, "time/between_steps_s": 60})


def test_a_few_timed_steps_give_no_total_time():
    rows = [{"step": step, "loss": 1 / step} | ({"wall_ms": 800} if step > 97 else {}) for step in range(1, 101)]
    has(summary(rows), {"latency/p50_ms": 800, "time/productive_s": None})


def test_the_bars_of_some_epochs_are_no_clock_for_the_others():
    bars = "".join(
        f"Epoch {epoch}: 100%|██████████| 5/5 [00:02<00:00,  2.00it/s, v_num=0, train_loss={1 / epoch:.4f}]\n"
        for epoch in range(9, 300, 10)
    )
    has(summary(bars), {"steps/last": 1500, "throughput/steps_per_sec": 2, "time/productive_s": 750})


def test_a_rate_that_the_job_never_set_is_no_step_time():
    lines = (
        f"Iteration {step} ({2 if step else 1.5e-31} iter/s), loss = {9 - step / 50}\n" for step in range(0, 200, 10)
    )
    has(summary("".join(lines)), {"latency/max_ms": 500, "throughput/steps_per_sec": 2})


@pytest.mark.parametrize(("last", "total"), [(1000, 1000), (6000, None)])
def test_a_total_that_the_count_runs_far_past_is_not_the_runs(last, total):
    lines = (f"step {step}/1000 loss {50 / step:.4f}\n" for step in range(100, last + 1, 100))
    assert runlog.summarize(load("".join(lines))).total_steps == total


def test_updates_that_share_a_count_are_no_time_between_steps():
    rows = [{"step": 1 + row // 3, "loss": 5 / (1 + row), "timestamp": 1.8e9 + 1.5 * row} for row in range(90)]
    has(summary(rows), {"time/between_steps_s": 0})


@pytest.mark.parametrize(("has_total", "goodput_pct"), [(False, None), (True, 100 * 404.2 / (404.2 + 171))])
def test_goodput_is_unknown_where_a_pause_may_as_well_be_unseen_steps(has_total, goodput_pct):
    text = epochs(101, (0, 50, 100), 200, pause_s=9, has_total=has_total)
    has(summary(text), {"time/goodput_pct": goodput_pct}, rel=0.01)


def test_a_gap_far_longer_than_its_missing_steps_does_not_show_that_they_ran():
    report = summary([timed(step, step) for step in range(1, 41)] + [timed(step, step + 9000) for step in (501, 502)])
    has(report, {"time/productive_s": 42})


def test_a_slow_first_batch_is_no_half_of_the_steps_where_each_epoch_prints_two():
    text = epochs(432, (0, 300), 40, first_ms=200, has_total=True)
    has(summary(text), {"latency/p50_ms": 40, "latency/max_ms": 200})


def test_the_clock_is_held_against_all_of_an_epochs_steps():
    rows = [
        {"epoch": epoch, "step": batch, "loss": 5 / epoch, "it/s": 8, "elapsed": 30 * epoch + late_s}
        for epoch in range(1, 21)
        for batch, late_s in ((182, 23), (183, 30))
    ]
    has(summary(rows), {"latency/p50_ms": 125})
