"""The record of a job, on a disk that has little room."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given, seed
from hypothesis import strategies as st

from runlog.live.job import journal
from runlog.live.job.flags import Flags
from runlog.live.job.journal import Backlog
from tests.support import load

LAUNCH = Path("job/node-0-launch-1")
LINES = [f"step {step} loss {4 - step / 1000:.4f} {'.' * 80}\n".encode() for step in range(1000)]


@pytest.fixture
def record(monkeypatch):
    """A journal on a disk of `size_bytes`, which holds nothing else."""
    LAUNCH.mkdir(parents=True)
    record = SimpleNamespace(size_bytes=100_000, flags=Flags.shared(), said=[])

    def usage(_):
        return SimpleNamespace(total=1, free=record.size_bytes - sum(each.stat().st_size for each in LAUNCH.iterdir()))

    def prints(lines):
        for line in lines:
            record.journal.output(line)
            record.journal.catch_up()
        record.journal.catch_up()

    def ends():
        record.journal.start()
        record.journal.end(code=0)

    monkeypatch.setattr(journal.shutil, "disk_usage", usage)
    record.journal, record.prints, record.ends = journal.Journal(LAUNCH, record.flags, record.said.append), prints, ends
    record.journal.event("start", version=1)
    return record


def test_a_long_output_keeps_its_start_and_its_end_and_says_so(record, monkeypatch):
    monkeypatch.setattr(journal, "LAST_WORDS_BYTES", 3000)
    record.prints(LINES)
    assert 9000 < sum((LAUNCH / name).stat().st_size for name in ("output.log", "times.csv")) <= 10_000
    assert record.flags.cannot_write and len(record.said) == 1
    assert any("Later steps are not known" in note for note in load(Path("job")).notes)
    record.ends()
    kept = (LAUNCH / "output.log").read_bytes().splitlines(keepends=True)
    assert set(kept) < set(LINES) and (kept[0], kept[-1]) == (LINES[0], LINES[-1]) and len(kept) < 110
    assert (LAUNCH / "times.csv").read_text().endswith(f",{sum(map(len, kept))},{len(kept)}\n")
    notes = " ".join(load(Path("job")).notes)
    lost_bytes = sum(map(len, LINES)) - sum(map(len, kept))
    assert "has a gap" in notes and f"{lost_bytes / 1024:.1f} KiB" in notes and "Later steps" not in notes


def test_nothing_is_lost_if_room_is_made(record):
    record.prints(LINES[:200])
    record.size_bytes = 10**7
    record.prints(LINES[200:300])
    assert (LAUNCH / "output.log").read_bytes() == b"".join(LINES[:300]) and not record.flags.cannot_write
    assert not any("disk" in note for note in load(Path("job")).notes)


def test_a_write_that_fails_is_tried_again(record, monkeypatch):
    real_write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda _, data: real_write(-1, data))
        record.prints(LINES[:3])
        assert record.flags.cannot_write
    record.ends()
    assert (LAUNCH / "output.log").read_bytes() == b"".join(LINES[:3])


@pytest.mark.parametrize(("sample_bytes", "must_stop"), [(1900, False), (2100, True)])
def test_samples_get_a_fiftieth_of_the_room(record, sample_bytes, must_stop):
    (LAUNCH / "samples.jsonl").write_text("\n" * sample_bytes)
    record.prints(LINES[:3])
    assert record.flags.has_no_room_for_samples == must_stop
    assert any("samples were left out" in note for note in load(Path("job")).notes) == must_stop


def test_a_line_without_end_is_not_held_without_limit():
    backlog = Backlog()
    backlog.add(0, b"x")
    backlog.take(1000)
    for _ in range(1000):
        backlog.add(0, b"x" * 1000)
        backlog.shrink_to(0)
    assert sum(len(data) for _, data in backlog.take(10**9)) < 100_000


@seed(1)
@example([(1, 0, 151), (1, 151, 0), (99, 151, 0)])
@given(st.lists(st.tuples(st.integers(1, 400), st.integers(0, 900), st.integers(0, 900)), max_size=30))
def test_a_gap_never_joins_or_invents_a_line(turns):
    printed, backlog, kept, offset = b"".join(LINES), Backlog(), [], 0
    for count, room_bytes, most_bytes in turns:
        backlog.add(0, printed[offset : offset + count])
        offset += count
        kept += backlog.take(room_bytes)
        backlog.shrink_to(most_bytes)
    lines = b"".join(data for _, data in kept + backlog.take(10**9)).splitlines()
    assert all(line + b"\n" in LINES for line in lines[:-1])


def test_a_reader_that_holds_the_output_back_is_known_then_and_shortly_after(monkeypatch):
    flags, clock = Flags.shared(), [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with flags.passing_on(1):
        assert not flags.is_holding_job(2)
        clock[0] += 30
        with flags.passing_on(2):
            pass
        assert flags.is_holding_job(2)
    clock[0] += 1
    assert flags.is_holding_job(2)
    clock[0] += 2
    assert not flags.is_holding_job(2)
