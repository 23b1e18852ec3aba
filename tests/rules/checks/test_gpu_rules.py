"""Unused and underused GPUs, and whose fault an Xid is."""

import pytest

from runlog.live import session
from runlog.metrics.gpu import Load
from runlog.model.telemetry import GpuSample
from tests.support import GIB, Watched, alarms, append, finding, healthy, recording, summary, write

T0 = 1.7e9


def gpu(index, seconds, util_pct, used_bytes=30 * GIB, **more):
    """A sample a second. `util_pct` may be a function of the second."""
    at = util_pct if callable(util_pct) else lambda _: util_pct
    common = {"index": index, "memory_used_bytes": used_bytes, **more}
    return [{"time": T0 + second, "util_pct": at(second), **common} for second in range(seconds + 1)]


def machine(*gpus):
    return recording(sorted((sample for each in gpus for sample in each), key=lambda sample: sample["time"]))


def found(report, rule):
    return [each.gpu for each in report.findings if each.rule == rule]


@pytest.mark.parametrize(
    ("busy", "other", "is_unused"),
    [
        (gpu(1, 31, 95), gpu(0, 31, 0, 0), True),
        (gpu(1, 29, 95), gpu(0, 29, 0, 0), False),
        (gpu(1, 99, 95), gpu(0, 99, 5, GIB - 1), True),
        (gpu(1, 99, 95), gpu(0, 99, 6, 0), False),
        (gpu(1, 99, 95), gpu(0, 99, 0, GIB), False),
        (gpu(1, 99, 0, 0), gpu(0, 99, 0, 0), False),
        (gpu(1, 99, lambda second: 95 * (second % 45 == 0)), gpu(0, 99, 0, 0), False),
        (gpu(1, 99, 95), gpu(0, 99, lambda second: 95 * (second > 90), 0), False),
        (gpu(1, 99, 95), gpu(0, 99, 0, 0, visible=False), False),
        (gpu(1, 99, 95, visible=False), gpu(0, 99, 0, 0), False),
        (gpu(1, 99, 95), gpu(0, 99, None, 0), False),
    ],
    ids=range(11),
)
def test_a_gpu_that_never_worked(busy, other, is_unused):
    assert found(summary(machine(busy, other)), "gpu-unused") == [0] * is_unused


@pytest.mark.parametrize(
    ("steps", "ms", "util_pct", "is_underused"),
    [
        (100, 250, 49, True),
        (100, 250, 50, False),
        (40, 1000, 20, True),
        (39, 1000, 20, False),
        (120, 101, 20, True),
        (120, 99, 20, False),
        (100, 250, 0.95, False),
        (100, 250, 0, False),
    ],
)
def test_underused_by_the_logs_own_figure(steps, ms, util_pct, is_underused):
    rows = [row | {"gpu_util_pct": util_pct * (row["step"] >= 20)} for row in healthy(steps, ms=ms, noise=0)]
    assert alarms(summary(rows)) == ({"gpu-underused"} if is_underused else set())


@pytest.mark.parametrize(
    ("samples", "is_underused"),
    [
        (gpu(0, 60, 49), True),
        (gpu(0, 59, 49), False),
        (gpu(0, 200, 50), False),
        (gpu(0, 200, lambda second: 100 * (second % 4 == 0)), True),
        (gpu(0, 400, lambda second: 95 * (second % 300 < 50)), False),
        (gpu(0, 200, 20, GIB - 1), False),
    ],
    ids=range(6),
)
def test_underused_by_telemetry(samples, is_underused):
    report = summary(machine(samples))
    assert found(report, "gpu-underused") == [0] * is_underused and "gpu-underused" not in alarms(report)


@pytest.mark.parametrize("has_clock", [True, False])
def test_only_telemetry_during_steps_counts(has_clock):
    rows = [
        row | {"gpu_util_pct": None, "timestamp": T0 + 501 + row["step"] if has_clock else None}
        for row in healthy(100, ms=1000, noise=0)
    ]
    compiling = gpu(0, 600, lambda second: 10 if second < 500 else 95)
    telemetry = machine(compiling, gpu(1, 600, 30), gpu(2, 600, 40))
    message = "2 GPUs (1, 2) work 35% of the time during steps"
    finding(summary(rows, {"telemetry": telemetry}), "gpu-underused", message=message, severity="warning")


def test_days_of_samples_take_little_room_and_keep_their_mean():
    load = Load(0)
    for second in range(20_000):
        load.add(second, 20 if second < 10_000 else 80)
    assert len(load._marks) <= 512
    assert [load.between(*span)[0] for span in ((0, 9_999), (10_000, 20_000))] == [20, 80]


def test_both_are_said_once_in_a_watch(monkeypatch):
    class TwoGpus(session.Driver):
        def __init__(self, *_):
            self.devices, self.version, self._xid_sets = [], None, {}

        def sample(self, now):
            return [GpuSample(0, now, util_pct=20, memory_used_bytes=9 * GIB), GpuSample(1, now, util_pct=0)]

        def close(self):
            pass

    monkeypatch.setattr(session, "Driver", TwoGpus)
    rows = [row | {"gpu_util_pct": None} for row in healthy(150, ms=1000)]
    write(rows[:5])
    actions = [(lambda at=at: append(rows[at : at + 5])) for at in range(5, 150, 5)]
    watched = Watched(actions, interval_s=5)
    for findings in watched.findings, watched.summary.findings:
        assert sorted((each.rule, each.gpu) for each in findings) == [("gpu-underused", 0), ("gpu-unused", 1)]


@pytest.mark.parametrize(
    ("xids", "value", "is_applications"),
    [
        *(([[xid]], xid, True) for xid in (13, 31, 43, 45, 68, 109)),
        ([[79]], 79, False),
        ([[13], [], [48]], 48, False),
        ([[48], [], [45]], 48, False),
        ([[45, 94]], 94, False),
    ],
)
def test_whose_fault_an_xid_is(xids, value, is_applications):
    report = summary(recording([{"time": second, "xids": each} for second, each in enumerate(xids)]))
    assert ("application error" in finding(report, "gpu-xid", value=value).hint) == is_applications
