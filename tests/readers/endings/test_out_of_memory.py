"""The figures of an out-of-memory message, its reason and its remedy."""

import json
import textwrap

import pytest

import runlog
from runlog.readers.endings.memory import figures_in
from runlog.readers.endings.signatures import Scanner
from runlog.readers.streams.pieces import Pieces

GIB = 2**30
ADVICE = " If that is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid it."


def new(request, free, allocated, unallocated, own=None, others=(), allowed=""):
    listed = "".join(f"Process {pid} has {held:.2f} GiB memory in use. " for pid, held in others)
    if own:
        listed += f"Including non-PyTorch memory, this process has {own:.2f} GiB memory in use. "
    return (
        f"CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU 1 has a total capacity of 40.00 GiB of which "
        f"{free:.2f} GiB is free. {listed}{allowed}Of the allocated memory {allocated:.2f} GiB is allocated "
        f"by PyTorch, and {unallocated:.2f} GiB is reserved by PyTorch but unallocated.{ADVICE}"
    )


def old(allocated, last):
    return (
        "HIP out of memory. Tried to allocate 512.00 MiB (GPU 0; 16.00 GiB total capacity; "
        f"{allocated:.2f} GiB already allocated; 0 bytes free; {last})"
    )


FRAGMENTED = new(2, 1, 28, 10, own=39)
CROWDED = new(2, 1, 8, 0.5, own=9, others=[(77, 30)])
ASYNC = """Allocation on device 0 would exceed allowed memory. (out of memory)
Currently allocated     : 0 bytes
Requested               : 4.00 GiB
Device limit            : 32.00 GiB
Free (according to CUDA): 31.00 GiB
PyTorch limit (set by user-supplied memory fraction)
                        : 3.00 GiB"""
MESSAGES = {
    "fragmented": (FRAGMENTED, "fragmentation", "expandable_segments:True"),
    "2.1": (FRAGMENTED.replace("capacity", "capacty"), "fragmentation", "expandable_segments:True"),
    "crowded": (CROWDED, "other-process", "Process 77 held 30.0 GiB"),
    "container, alone": (new(2, 1, 38, 0.25, others=[(5, 39)]), "full", "batch"),
    "container, crowded": (new(2, 1, 22, 0.25, others=[(5, 23), (6, 16)]), "other-process", "Process 6 held 16.0"),
    "container, unseen neighbour": (new(2, 1, 15, 0.25, others=[(5, 16)]), "other-process", "23.0 GiB of the"),
    "async, capped": (ASYNC, None, "allowed only 3.0 GiB"),
    "own id not listed": (new(2, 1, 8, 0.25, others=[(6, 30)]), "other-process", "Process 6 held 30.0"),
    "unseen neighbour": (new(2, 1, 8, 0.5, own=9), "other-process", "30.0 GiB of the GPU's 40.0 GiB"),
    "small neighbour": (new(2, 1, 37.5, 0.25, own=38.5, others=[(6, 0.5)]), "full", "batch"),
    "too large even alone": (new(64, 1, 8, 0.5, own=9, others=[(77, 30)]), "large-request", "64.0 GiB"),
    "another library": (new(2, 1, 8, 0.5, own=39), None, "30.5 GiB outside PyTorch"),
    "capped": (new(2, 29, 9.5, 0.25, own=11, allowed="10.00 GiB allowed; "), None, "allowed only 10.0 GiB"),
    "windows": (new(2, 0, 44, 0.25, own=2**34), "full", "batch"),
    "1.2": (old(11, "4.00 GiB cached"), "fragmentation", "max_split_size_mb"),
    "1.13": (old(14.75, "15.00 GiB reserved in total by PyTorch"), "full", "batch"),
    "1.13, crowded": (old(2, "2.25 GiB reserved in total by PyTorch"), "other-process", "nvidia-smi"),
    "2.3.0": ("CUDA out of memory. Tried to allocate 2.00 GiB. GPU ", None, "batch"),
    "cut": (new(2, 1, 38, 0.25, others=[(5, 39)])[:160], None, "batch"),
    "exabyte": ("CUDA out of memory. Tried to allocate more than 1EB memory.", "large-request", "shape"),
}


def died(tmp_path, lines, opening=""):
    path = tmp_path / "train.log"
    path.write_text(
        f'{opening}step 1 loss 3.0\nTraceback (most recent call last):\n  File "net.py", line 4, in f\n{lines}\n'
    )
    return runlog.summarize(runlog.load(path))


@pytest.mark.parametrize("name", MESSAGES)
def test_the_remedy_follows_from_the_figures(name):
    message, reason, words = MESSAGES[name]
    memory = figures_in(message)
    assert memory.reason == reason
    assert words in memory.remedy


@pytest.mark.parametrize("width", [47, 80, 1000])
@pytest.mark.parametrize("prefix", ["", "[rank3]: "])
def test_a_message_is_read_however_it_is_wrapped(tmp_path, width, prefix):
    text = f"torch.OutOfMemoryError: {CROWDED}"
    lines = "\n".join(prefix + text[start : start + width] for start in range(0, len(text), width))
    ending = died(tmp_path, lines).to_dict()["ending"]
    assert ending["retry"] is None
    assert ending["memory"] == {
        "requested_bytes": 2 * GIB,
        "gpu": 1,
        "capacity_bytes": 40 * GIB,
        "free_bytes": GIB,
        "allocated_bytes": 8 * GIB,
        "unallocated_bytes": GIB // 2,
        "allowed_bytes": None,
        "process_bytes": 9 * GIB,
        "other_processes": [{"pid": 77, "bytes": 30 * GIB}],
        "reason": "other-process",
    }


def test_a_wrapped_message_may_arrive_line_by_line():
    scanner = Scanner()
    for number, line in enumerate(textwrap.wrap(f"RuntimeError: {CROWDED}", 60), 1):
        scanner.take(Pieces(f"{line}\n".encode(), number))
    assert figures_in(scanner.events[0].text, scanner.events[0].next_lines) == figures_in(CROWDED)


def test_the_next_message_lends_no_figures():
    assert figures_in(MESSAGES["2.3.0"][0], [CROWDED]).capacity_bytes is None


def test_jax_gives_its_request():
    assert figures_in("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4096 bytes.").requested_bytes == 4096


def test_a_setting_that_the_job_shows_is_not_advised(tmp_path):
    error, setting = f"torch.OutOfMemoryError: {FRAGMENTED}", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
    assert setting in died(tmp_path, error).findings[0].hint
    assert "expandable_segments" not in died(tmp_path, error, f"+ export {setting}\n").findings[0].hint


def test_a_status_row_gives_the_figures(tmp_path):
    rows = [
        {"step": 1, "loss": 2},
        {"run_status": "failed", "run_exception": "OutOfMemoryError", "run_message": CROWDED},
    ]
    (path := tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert runlog.load(path).ending.memory.other_processes == ((77, 30 * GIB),)


def test_the_quotation_keeps_a_cause_that_comes_late(tmp_path):
    summary = died(tmp_path, f"RuntimeError: {'while compiling the graph, ' * 20}CUDA error: out of memory")
    assert "out of memory" in summary.ending.evidence
    assert "out of memory" in summary.diagnosis[1]


@pytest.mark.parametrize("late_loss, retry", [(None, True), ("nan", False)])
def test_spoilt_weights_are_not_retried(tmp_path, late_loss, retry):
    steps = "".join(
        f"step {step} loss {late_loss if late_loss and step > 30 else 3 - step / 20}\n" for step in range(40)
    )
    limit = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***\n"
    (path := tmp_path / "train.log").write_text(steps + limit)
    run = runlog.load(path)
    assert runlog.summarize(run).to_dict()["ending"]["retry"] is retry
    assert runlog.validate(run).to_dict()["ending"]["retry"] is retry
