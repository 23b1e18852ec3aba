"""Memory snapshots, generated here, with answers worked out from their few events."""

import gzip
import json
import pickle

import pytest
from typer.testing import CliRunner

import runlog
from runlog.cli.app import app
from runlog.model import limits
from runlog.render import summary as screen
from runlog.render.canvas import Canvas

GIB = 2**30


def frame(file, line, name):
    return {"filename": file, "line": line, "name": name}


LINEAR = frame("/env/site-packages/torch/nn/modules/linear.py", 9, "forward")
ADAM = frame("/env/site-packages/torch/optim/adam.py", 9, "step")
FORWARD = [
    frame("??", 0, "at::empty"),
    LINEAR,
    frame("/code/net.py", 12, "forward"),
    frame("/code/train.py", 30, "main"),
]
BACKWARD = [frame("??", 0, "torch::autograd::Engine::evaluate_function")]
OPTIMIZER = [ADAM, frame("/code/train.py", 33, "main")]


def alloc(address, gib, frames=()):
    return {"action": "alloc", "addr": address * GIB, "size": gib * GIB, "frames": list(frames)}


def event(action, address, gib):
    return {"action": action, "addr": address * GIB, "size": gib * GIB}


def segment(*blocks, device=0, **more):
    """Make a segment at address 0. A block is its GiB, and its frames or None if it is free."""
    made, address = [], 0
    for gib, frames in blocks:
        state = "inactive" if frames is None else "active_allocated"
        made.append({"address": address, "size": gib * GIB, "requested_size": gib * GIB, "state": state})
        made[-1]["frames"], address = frames or [], address + gib * GIB
    return {"device": device, "address": 0, "total_size": address, "blocks": made} | more


# 2 GiB of weights are older than the history. The peak of 2 + 5 + 1 + 3 comes before the activations go.
HISTORY = [
    event("segment_alloc", 20, 4),
    alloc(5, 5, FORWARD),
    alloc(20, 1, BACKWARD),
    alloc(2, 3, OPTIMIZER),
    event("free_requested", 5, 5),
    event("free_completed", 5, 5),
    event("free_requested", 20, 1),
    event("free_completed", 20, 1),
    event("segment_free", 20, 4),
]
SEGMENT = segment((2, []), (3, OPTIMIZER), (6, None))
WHOLE = {"segments": [SEGMENT], "device_traces": [HISTORY]}


@pytest.fixture
def summarize(tmp_path):
    def of(document):
        (path := tmp_path / "snap.pickle").write_bytes(document if type(document) is bytes else pickle.dumps(document))
        return runlog.summarize(runlog.load(path))

    return of


@pytest.mark.parametrize(
    "packed", [pickle.dumps(WHOLE, 2), pickle.dumps(WHOLE, 5), gzip.compress(pickle.dumps(WHOLE))], ids=len
)
def test_the_peak_is_replayed(summarize, packed):
    run = summarize(packed).to_dict()
    keys = "peak_bytes", "peak_reserved_bytes", "unused_at_peak_bytes", "fragmented_bytes"
    assert [run["metrics"][f"memory/{key}"] / GIB for key in keys] == [11, 15, 4, 6]
    assert run["peak_by_phase"] == {
        "forward": 5 * GIB,
        "backward": GIB,
        "optimizer": 3 * GIB,
        "before recording": 2 * GIB,
    }
    lines = [(each["where"], each["bytes"] / GIB) for each in run["allocations"]]
    assert lines == [("/code/net.py:12", 5), ("/code/train.py:33", 3)]


def test_a_history_that_wrapped_keeps_what_the_dump_shows(summarize):
    run = summarize(WHOLE | {"device_traces": [HISTORY[4:]]}).to_dict()
    assert run["peak_by_phase"] == {"optimizer": 3 * GIB, "before recording": 8 * GIB}


def test_a_block_is_held_until_its_free_is_completed(summarize):
    history = [alloc(0, 1), event("free_requested", 0, 1), alloc(1, 2), event("free_completed", 0, 1)]
    run = summarize({"segments": [segment((1, None), (2, []))], "device_traces": [history]}).to_dict()
    assert run["peak_by_phase"] == {"no frames": 3 * GIB}


def test_a_closure_is_not_the_optimizers_work(summarize):
    closure = [frame("/code/lit.py", 5, "training_step"), ADAM]
    run = summarize({"segments": [segment((1, [LINEAR, *closure]), (2, closure))]}).to_dict()
    assert run["peak_by_phase"] == {"forward": GIB, "other": 2 * GIB}


def test_the_fullest_device_is_not_the_fullest_at_the_dump(summarize):
    summary = summarize({"segments": [segment((9, [])), SEGMENT | {"device": 1}], "device_traces": [[], HISTORY]})
    assert summary.metrics["memory/peak_bytes"] == 11 * GIB
    assert "GPU 0 9.0 GiB, GPU 1 11.0 GiB" in summary.notes[0]


@pytest.mark.parametrize("grow, shrink", [("segment_map", "segment_unmap"), ("segment_alloc", "segment_free")])
def test_expandable_segments_are_advised_only_where_they_are_off(summarize, grow, shrink):
    history = [event(grow, 0, 8), alloc(0, 1), event(shrink, 2, 6)]
    is_on = grow == "segment_map"
    summary = summarize({"segments": [segment((1, []), (1, None), is_expandable=is_on)], "device_traces": [history]})
    assert summary.metrics["memory/peak_reserved_bytes"] == 8 * GIB
    assert summary.metrics["memory/fragmented_bytes"] == (0 if is_on else GIB)
    assert "expandable_segments" not in " ".join(summary.diagnosis)  # all of it could be given back
    summary = summarize(
        {"segments": [segment((1, []), (7, None), is_expandable=is_on)], "device_traces": [history[:2]]}
    )
    assert ("expandable_segments" in " ".join(summary.diagnosis)) is not is_on


def test_without_a_history_the_dump_is_not_called_the_peak(summarize):
    old = {"size": 2 * GIB, "state": "active_allocated", "history": [{"addr": 0, "real_size": GIB, "frames": FORWARD}]}
    summary = summarize({"segments": [{"address": 0, "total_size": 2 * GIB, "blocks": [old]}], "device_traces": [[]]})
    assert summary.diagnosis[0] == "When the snapshot was dumped, tensors on GPU 0 held 1.0 GiB."
    assert "the true peak may be far higher" in summary.notes[0]
    assert summary.allocations[0]["where"] == "/code/net.py:12"


def test_a_failed_request_is_a_finding(summarize):
    failure = {"action": "oom", "size": 9 * GIB, "device_free": GIB, "frames": FORWARD}
    (finding,) = summarize(WHOLE | {"device_traces": [[*HISTORY[:2], failure, *HISTORY[2:]]]}).findings
    assert finding.message == (
        "a request for 9.0 GiB at /code/net.py:12 ran out of memory, "
        "with 7.0 GiB in tensors, 8.0 GiB reserved and unused, and 1.0 GiB free"
    )


def test_a_cut_history_leaves_the_dump(summarize):
    data = pickle.dumps(WHOLE | {"device_traces": [[dict(each) for each in HISTORY * 2000]]})
    summary = summarize(data[: len(data) // 2])
    assert [each.rule for each in summary.findings] == ["torn-tail"]
    assert summary.diagnosis[0] == "When the snapshot was dumped, tensors on GPU 0 held 5.0 GiB."


@pytest.mark.parametrize(
    "document, words",
    [
        (pickle.dumps(WHOLE)[:150], "cut short"),
        (pickle.dumps(WHOLE)[:30], "cut short"),
        ({"segments": [], "device_traces": [[]]}, "is empty"),
        ({"segments": [{"total_size": 1}], "device_traces": []}, "lacks 'address'"),
        (WHOLE | {"device_traces": [[alloc(0, 1) | {"size": "large"}]]}, "wrong kind"),
        (WHOLE | {"device_traces": [[range(3)]]}, "names builtins.range"),
    ],
    ids=["cut", "cut early", "empty", "incomplete", "text for a size", "a class"],
)
def test_a_bad_snapshot_is_refused_with_its_cause(summarize, document, words):
    with pytest.raises(runlog.RunlogError, match=words):
        summarize(document)


def test_the_limit_of_size_names_a_way_out(summarize, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 100)
    with pytest.raises(runlog.RunlogError, match="max_entries"):
        summarize(WHOLE)


def test_snapshots_beside_a_log_join_its_run_and_a_bad_one_is_noted(tmp_path):
    (tmp_path / "log.jsonl").write_text("".join(json.dumps({"step": n, "loss": 9 - n}) + "\n" for n in range(5)))
    (tmp_path / "memory_0.pkl").write_bytes(pickle.dumps({"segments": [segment((1, []))]}))
    (tmp_path / "memory_1.pkl").write_bytes(pickle.dumps(WHOLE))
    (tmp_path / "memory_2.pkl").write_bytes(pickle.dumps(WHOLE)[:150])
    summary = runlog.summarize(runlog.load(tmp_path))
    assert (summary.metrics["steps/count"], summary.metrics["memory/peak_bytes"]) == (5, 11 * GIB)
    assert any("memory_2.pkl" in note for note in summary.notes)
    assert "memory snapshot" in " ".join(runlog.export(runlog.load(tmp_path), tmp_path / "run.parquet"))


def test_a_folder_of_snapshots_lists_their_peaks(tmp_path):
    for gib in (1, 2, 3):
        (tmp_path / f"batch_{gib}.pickle").write_bytes(pickle.dumps({"segments": [segment((gib, []))]}))
    assert "3.0 GiB" in CliRunner().invoke(app, ["summarize", str(tmp_path)]).output


def test_a_dump_is_not_compared_with_a_peak(tmp_path):
    (tmp_path / "dump.pickle").write_bytes(pickle.dumps({"segments": [SEGMENT]}))
    (tmp_path / "whole.pickle").write_bytes(pickle.dumps(WHOLE))
    assert "egressed" not in CliRunner().invoke(app, ["compare", "dump.pickle", "whole.pickle"]).output


def test_the_screen_shows_phases_curve_and_lines(summarize):
    text = "\n".join("".join(span for span, _ in line) for line in screen.lines_of(summarize(WHOLE), Canvas(80)))
    for words in ("forward 45.5%", "Memory by event", "/code/net.py:12"):
        assert words in text
