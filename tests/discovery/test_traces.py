from pathlib import Path

import pytest

import runlog
from tests.support import answer, has, healthy, summary, write
from tests.traces import idle_for, span, trace


@pytest.mark.parametrize(
    ("name", "states_rank"),
    [
        ("node{0}_40{0}.17000000000{1}.pt.trace.json", True),
        ("iteration_{1}/rank{0}_trace.json", False),
        ("worker{0}.17000000000{1}.pt.trace.json", False),
        ("rank_{0}/trace_{1}.json", False),
    ],
)
def test_cycles_are_added_and_ranks_are_averaged(name, states_rank):
    cycles = [(0, 0.1, [10]), (0, 0.5, [50, 51, 52]), (1, 0.2, [10]), (1, 0.2, [50, 51, 52])]
    for rank, idle, steps in cycles:
        trace(idle_for(idle, steps), f"t/{name.format(rank, steps[0])}", rank=rank if states_rank else None)
    found = summary(Path("t"))
    has(found, {"trace/idle_pct": (40 + 20) / 2, "steps/ranks": 2, "steps/count": 4, "time/productive_s": 0.4})
    assert (found.name, found.findings, found.notes) == ("t", [], [])


def test_cycles_that_count_afresh_lose_no_step():
    for time in (1700000000, 1700000600):
        trace(idle_for(0.5, [3, 4]), f"t/box_7.{time}.pt.trace.json")
    has(summary(Path("t")), {"steps/count": 4, "steps/ranks": 1})


@pytest.mark.parametrize("ranks", [[None], [0, 1]])
def test_traces_of_two_jobs_stay_apart(ranks):
    for name, share in (("batch16", 0.6), ("batch32", 0.3)):
        for rank in ranks:
            trace(idle_for(share), f"t/{name}_rank{rank}.json", rank=rank)
    assert [runlog.summarize(run).metrics["trace/idle_pct"] for run in runlog.load_all("t")] == [60, 30]


def test_a_trace_beside_a_log_adds_its_figures_and_not_its_steps():
    write(healthy(100, noise=0), "out/log.jsonl")
    trace(idle_for(0.5), "out/profile/a.pt.trace.json")
    found = summary(Path("out"))
    has(found, {"steps/count": 100, "latency/p50_ms": 250, "trace/idle_pct": 50})
    assert (found.format, found.kernels[0]["calls"]) == ("jsonl", 2)


def test_a_trace_among_several_logs_is_given_to_none():
    for name in ("a", "b"):
        write("".join(f"step {step} loss {ord(name) / step}\n" for step in range(1, 9)), f"out/lr_{name}.log")
    trace(idle_for(0.5), "out/a.pt.trace.json")
    assert [each["metrics"]["trace/idle_pct"] for each in answer("summarize", "out")["runs"]] == [None, None, 50]


def test_a_trace_that_holds_nothing_spoils_neither_a_log_nor_another_rank():
    write('{"schemaVersion": 1, "traceEvents": [{"ph": "X", "ca', "out/profile/rank1.pt.trace.json")
    write({"traceEvents": [span("", "fusion.1", 0, 5)]}, "out/profile/jax.trace.json")
    log = write(healthy(30), "out/log.jsonl")
    assert "cut short" in summary(Path("out")).notes[0]
    log.unlink()
    trace(idle_for(0.5), "out/profile/rank0.pt.trace.json")
    said = answer("summarize", "out")
    assert "cut short" in said["runs"][0]["notes"][0] and said["runs"][0]["metrics"]["trace/idle_pct"] == 50
    assert [each["file"] for each in said["skipped"]] == ["out/profile/jax.trace.json"]
