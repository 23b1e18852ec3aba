import gzip
import json
from pathlib import Path

import pytest

import runlog
from runlog.model import limits
from runlog.readers.streams import content
from tests.support import FIXTURES, answer, cli, finding, has, load, summary, validation, write
from tests.traces import call, idle_for, kernel, loading, span, step, text_of, trace

HALF_IDLE = [span("cpu_op", "aten::mm", 0, 1), *idle_for(0.5, range(4, 9))]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("block_bytes", [7, 300, 2**20])
def test_the_size_of_the_pieces_changes_nothing(monkeypatch, indent, block_bytes):
    monkeypatch.setattr(content, "HEAD_BYTES", 64)
    monkeypatch.setattr(content, "BLOCK_BYTES", block_bytes)
    found = summary(write(gzip.compress(text_of(HALF_IDLE, indent=indent).encode()), "trace.json.gz"))
    has(found, {"trace/idle_pct": 50, "steps/count": 5, "latency/p50_ms": 100})
    assert (found.format, found.findings, found.notes) == ("trace", [], [])


def test_the_keys_may_come_in_any_order():
    about = {"deviceProperties": [{"name": "A100"}, {"name": "A100"}], "distributedInfo": {"rank": 3}}
    events = [dict(sorted(each.items())) for each in reversed(HALF_IDLE)]
    found = summary(write({"traceEvents": events, **about}, "trace.json"))
    has(found, {"trace/idle_pct": 50, "steps/count": 5})
    assert (found.profile.ranks[0].rank, found.findings, found.notes) == (3, [], [])


def test_gpu_work_is_told_by_its_category_old_or_new():
    events = [span("Kernel", "sgemm", 0, 10), span("Memcpy", "HtoD", 10, 30), span("gpu_memset", "Memset", 90, 100)]
    events += [span("cpu_op", "triton_poi_0", 30, 90), span("gpu_user_annotation", "ProfilerStep#1", 0, 50)]
    found = summary(trace([*events, span("Operator", "ProfilerStep#1", 0, 100)]))
    has(found, {"trace/compute_pct": 10, "trace/copy_pct": 30, "trace/idle_pct": 60, "latency/p50_ms": 100})
    assert found.kernels == [{"name": "sgemm", "total_ms": 10, "calls": 1}]


@pytest.mark.parametrize(
    "fault", [b'C:\\Users\\x "quoted" gemm', b"two\nlines", b"\x01\xff", b'x", "grid": inf, "y": "'], ids=range(4)
)
def test_an_event_in_faulty_json_is_still_read(fault):
    found = summary(write(text_of(HALF_IDLE).encode().replace(b"sgemm", fault, 1), "trace.json"))
    has(found, {"trace/idle_pct": 50})
    assert not found.findings and "1 event in faulty JSON" in found.notes[0]


def test_faults_around_the_events_cost_nothing():
    text = text_of(HALF_IDLE).replace('"trace"}', '"trace", "INFO": ["a "quote""]}').replace(": 1,", ': 1, "a": ,', 1)
    has(summary(write(text, "trace.json")), {"trace/idle_pct": 50})


def test_two_events_that_ran_together_are_not_taken_for_one():
    text = text_of([kernel(0, 10), kernel(10, 20, "first"), kernel(50, 90, "second"), kernel(90, 100)])
    start, end = text.index('"dur"', text.index("first")), text.index('"name": "second"')
    found = summary(write(text[:start] + "\0" * 30 + text[end:], "trace.json"))
    assert finding(found, "unreadable-line").offset == text.rindex("{", 0, text.index("first"))
    assert found.kernels == [{"name": "sgemm", "total_ms": 20, "calls": 2}]


def test_an_event_without_a_usable_time_stretches_no_window():
    faulty = [kernel(0, 1) | each for each in ({"ts": 0}, {"dur": -5}, {"dur": 2**64})]
    found = summary(trace(HALF_IDLE + faulty))
    has(found, {"trace/idle_pct": 50})
    assert "3 events without a usable time" in found.notes[0]


def test_a_cut_at_any_place_gives_whole_events_or_the_cause():
    text = text_of([kernel(0, 10), kernel(30, 40), kernel(90, 100)])
    for length in range(30, text.index("]"), 5):
        try:
            found = summary(write(text[:length], "cut.pt.trace.json"))
        except runlog.RunlogError as error:
            assert "cut short" in str(error) and text[:length].count("}}") == 0
        else:
            assert finding(found, "torn-tail") and found.kernels[0]["total_ms"] == 10 * text[:length].count("}}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        (text_of([]), "holds no PyTorch kernel"),
        (json.dumps({"traceEvents": [span("fee", "main (a.py:1)", 0, 5)] * 2}), "only PyTorch's traces"),
        (json.dumps([span("", "fusion.3", 0, 5) | {"args": {"step": 1, "loss": 2}}] * 2), "only PyTorch's traces"),
    ],
    ids=["empty", "no events", "viztracer", "a bare list"],
)
def test_what_holds_no_trace_of_pytorch_is_refused_with_the_cause(text, cause):
    assert cause in cli("summarize", write(text, "trace.json"), code=2).stderr


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    with pytest.raises(runlog.RunlogError, match="no event of the trace ends within"):
        load(trace([kernel(0, 1, "k" * 2000)]))


def test_a_list_from_before_kineto_gives_its_operators():
    old = [{"name": "addmm", "ph": "X", "ts": 5, "dur": 2000, "tid": 1, "pid": "CPU functions", "args": {}}]
    assert answer("summarize", write(json.dumps(old), "old.json"))["runs"][0]["operators"] == [
        {"name": "addmm", "total_ms": 2, "calls": 1}
    ]


def test_a_recorded_trace_agrees_with_the_profilers_own_table():
    found = summary(FIXTURES / "traces/cpu.pt.trace.json.gz")
    has(found, {"steps/count": 3, "latency/p50_ms": 6.417027, "trace/idle_pct": None})
    assert found.profile.operators[:2] == [
        ("aten::mm", pytest.approx(5.567073), 9),
        ("aten::addmm", pytest.approx(5.140374), 6),
    ]


@pytest.mark.parametrize(("last", "count"), [([], 2), ([call(200.5, 3)], 3)])
def test_the_last_step_is_left_out_only_if_it_is_empty(last, count):
    events = [step(1, 0, 100), step(2, 100, 200), step(3, 200, 201), call(150, 2), *last]
    has(summary(trace(events)), {"steps/count": count})


def test_loading_counts_once_and_only_on_the_steps_thread():
    events = [step(1, 0, 100), loading(0, 30), loading(5, 25), loading(40, 90, thread=2), step(2, 100, 200)]
    has(summary(trace(events)), {"phase/data_pct": 15})


def test_validate_inspect_and_export_treat_a_trace_as_one():
    path = trace(idle_for(0.5, (3, 4, 20)))
    assert validation(path).ok and not validation(path, budget_ms=50).ok
    assert "no loss to judge by" in cli("validate", path).stdout
    assert "6 x kernel" in answer("inspect", path)["runs"][0]["notes"][0]
    assert "kernels" in cli("export", path, "-o", "steps.csv").stderr
    assert Path("steps.csv").read_text().split() == ["step,wall_ms", "3,100", "4,100", "20,100"]
