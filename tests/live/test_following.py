import gzip
import math
import os
from functools import partial
from pathlib import Path

import pytest

from runlog.live import incremental, throttle
from runlog.live.events import Found, Stepped
from runlog.live.pace import StepPace
from runlog.model.telemetry import GpuSample
from tests.formats import event, event_file, wandb_file, wandb_history
from tests.support import Watched, append, has, healthy, jsonl, load, summary, write

pytestmark = pytest.mark.usefixtures("no_gpu")


@pytest.fixture(autouse=True)
def no_work_is_put_off(monkeypatch):
    monkeypatch.setattr(throttle, "CHEAP_S", math.inf)


def counts(watched):
    return [each.metrics["steps/count"] for each in watched.of(Stepped) if each.metrics["steps/count"]]


def test_a_missing_file_half_a_line_a_nan_and_a_resume():
    rows = healthy(60)
    rows[45]["train_loss"] = rows[46]["train_loss"] = math.nan
    text, cut = jsonl(rows[:46]), len(jsonl(rows[:30])) + 20
    pieces = [text[:5], text[5:cut], text[cut:], rows[46:], healthy(5, start=40)]
    watched = Watched([None, *(partial(append, piece) for piece in pieces)])
    assert counts(watched) == [30, 46, 60, 45]
    assert [(each.rule, each.line) for each in watched.findings] == [("non-finite", 46), ("step-order", 61)]
    assert watched.summary.metrics == summary(Path("log.jsonl")).metrics
    assert watched.said == [
        "No GPU: the NVIDIA driver is not loaded. Following the log alone.",
        "Waiting for log.jsonl, which does not exist yet.",
    ]


def test_each_episode_is_said_once():
    def nan(step):
        return partial(append, [healthy(1, start=step)[0] | {"train_loss": math.nan}])

    write(healthy(5))
    watched = Watched([nan(5), nan(6), partial(append, healthy(3, start=7)), nan(10), None])
    assert [each.step for each in watched.findings] == [5, 10]


def test_a_gradient_overflow_is_an_error_only_once_it_lasts():
    rows = [row | {"grad_norm": math.inf} for row in healthy(12, start=5)]
    write(healthy(5))
    watched = Watched([partial(append, [row]) for row in rows], fail_on="error")
    assert [(each.severity, each.count) for each in watched.findings] == [
        ("warning", 1),
        ("error", 10),
    ] and watched.watch.has_failed


def test_the_budget_waits_for_the_end_of_warm_up():
    write(healthy(15, ms=9000))
    assert Watched([partial(append, healthy(40, start=15))], contract="pretrain").findings == []


@pytest.mark.parametrize(
    "change",
    [
        lambda: write(healthy(7, start=500)),
        lambda: write(healthy(70, start=437)),
        lambda: os.replace(write(healthy(7, start=500), "new"), "log.jsonl"),
    ],
)
def test_truncation_and_replacement(change):
    write(healthy(50))
    watched = Watched([change])
    has(watched.summary, summary(Path("log.jsonl")).metrics | {"steps/last": 506, "steps/resumes": 0})
    assert "read from its start" in watched.said[1]


def test_rank_files_that_appear_in_a_folder():
    actions = [partial(write, healthy(5, ms=100 * (rank + 1), noise=0), f"job/rank{rank}.jsonl") for rank in range(2)]
    has(Watched(actions, "job").of(Stepped)[-1], {"steps/count": 5, "steps/ranks": 2, "latency/p50_ms": 200})


GROWING = {
    "events": lambda count: event_file(*(event("loss", step, 2.0, 1.7e9 + step) for step in range(count))),
    "wandb": lambda count: wandb_file(*(wandb_history(step, loss=2.0) for step in range(count))),
    "csv": lambda count: ("step,loss\n" + "".join(f"{step},2.0\n" for step in range(count))).encode(),
    "console": lambda count: "".join(f"step {step} | loss 2.0\n" for step in range(count)).encode(),
    "utf-16": lambda count: jsonl(healthy(count)).encode("utf-16"),
}


@pytest.mark.parametrize("kind", GROWING)
def test_formats_that_append_are_followed_byte_by_byte(kind):
    data = GROWING[kind](4)
    watched = Watched([partial(append, data[start : start + 3]) for start in range(0, len(data), 3)], interval_s=0.01)
    assert counts(watched) == [1, 2, 3, 4] and watched.findings == []


@pytest.mark.parametrize(
    "document",
    [
        lambda count: {"global_step": count, "log_history": healthy(count)},
        lambda count: gzip.compress(jsonl(healthy(count)).encode()),
    ],
    ids=["trainer state", "gzip"],
)
def test_other_formats_are_read_again(document):
    assert counts(Watched([partial(write, document(count)) for count in (3, 6)])) == [3, 6]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_long_log_is_refreshed_through_a_window_with_the_whole_runs_figures(monkeypatch, ranks):
    rows = [
        row | {"timestamp": 1.7e9 + row["step"], "val_loss": 9 - row["step"] / 1000, "memory_gb": 4}
        for row in healthy(5060)
    ]
    rows[10]["memory_gb"], rows[5030]["train_loss"], rows[5041]["wall_ms"] = 9, math.nan, 900
    rows = [row | {"rank": rank} for row in rows for rank in range(ranks)]
    rows += [row | {"timestamp": row["timestamp"] + 99} for row in rows[-9 * ranks :]]
    passes, expected, original = [], [], incremental.LiveRun._full_pass
    monkeypatch.setattr(incremental.LiveRun, "_full_pass", lambda self, parts: passes.append(original(self, parts)))
    monkeypatch.setattr(incremental, "_WHOLE_RUN_EVERY_S", 1e9)

    def grow(piece):
        expected.append(summary(append(piece)).metrics)

    write(rows[: 5000 * ranks])
    watched = Watched([partial(grow, rows[start : start + 23]) for start in range(5000 * ranks, len(rows), 23)])
    for stepped, metrics in zip(watched.of(Stepped)[1:], expected, strict=True):
        has(stepped, metrics)
    assert len(passes) <= 3  # at the start, and for the resume
    assert [(each.rule, each.step) for each in watched.findings] == [("non-finite", 5030), ("step-order", 5051)]


def test_a_stall_is_about_steps_not_bytes():
    write(healthy(30))
    chatter = [partial(append, "still alive\n")] * 70
    watched = Watched([*chatter, partial(append, healthy(1, start=30)), *[None] * 400])
    stalls = [
        (event.time, event.finding.step)
        for event in watched.events
        if getattr(event, "finding", None) and event.finding.rule == "stall"
    ]
    assert stalls == [(60, 29), (71 + 5 * 71, 30)]
    assert [each.count for each in watched.summary.findings if each.rule == "stall"] == [2]


@pytest.mark.parametrize(
    ("rows", "stall_s"),
    [(healthy(30, ms=40_000, noise=0), [200]), ([row | {"max_steps": 30} for row in healthy(30)], []), ([], [])],
)
def test_the_limit_follows_the_pace_and_a_finished_run_cannot_stall(rows, stall_s):
    write(rows)
    assert [each.value for each in Watched([None] * 250).findings] == stall_s


@pytest.mark.parametrize(
    ("util_pct", "power_w", "said"), [(0, 60, "idle"), (100, 90, "hung collective"), (100, 600, "busy at 600 W")]
)
def test_a_stall_says_what_the_gpus_are_doing(util_pct, power_w, said):
    pace = StepPace(stall_after_s=5)
    pace.observe(load([row | {"max_steps": 103} for row in healthy(4, noise=0)]), now_s=0)
    assert pace.remaining_s() == 25
    others = GpuSample(1, util_pct=100, power_w=700, visible=False)
    assert said in pace.stall(5, [GpuSample(0, util_pct=util_pct, power_w=power_w, power_limit_w=700), others]).say(0)


@pytest.mark.parametrize(("stall_after_s", "stall_s"), [(None, 300 + 5 * 100), (30, 300 + 2 * 100)])
def test_the_wait_for_a_buffer_to_fill_is_no_stall(stall_after_s, stall_s):
    actions = [None] * 850
    for burst in range(3):
        actions[100 * burst + 99] = partial(append, healthy(40, start=40 * burst))
    watched = Watched(actions, stall_after_s=stall_after_s)
    assert [(each.time, each.finding.step) for each in watched.of(Found)] == [(stall_s, 119)]


def test_a_fast_job_that_was_slow_to_start_keeps_its_limit():
    actions = [None] * 100 + [partial(append, healthy(40, start=40 * each)) for each in range(4)] + [None] * 40
    assert [each.value for each in Watched(actions, stall_after_s=30).findings] == [30]


@pytest.mark.parametrize(("counter", "stalls"), [("Epoch", 0), ("step", 1)])
def test_the_batches_of_a_long_epoch_are_no_stall(counter, stalls):
    write("".join(f"{counter} {n} Loss: {2 + 1 / n:.4f}\n" for n in range(1, 41)))
    batches = [partial(append, f"{counter} 40 Loss: 2.{n:03}\n") for n in range(100)]
    watched = Watched(batches, stall_after_s=20)
    assert [each.rule for each in watched.findings].count("stall") == stalls
