import pytest

from tests.support import alarms, finding, summary
from tests.traces import NCCL, call, kernel, loading, span, step, trace


def severities(events):
    return {each.rule: each.severity for each in summary(trace(events)).findings}


@pytest.mark.parametrize(
    ("gap_ms", "expected"), [(14, {}), (29, {"host-bound": "note"}), (31, {"host-bound": "warning"})]
)
def test_late_launches(gap_ms, expected):
    assert severities([kernel(0, 10), call(9.9 + gap_ms, 2), kernel(10 + gap_ms, 100, link=2)]) == expected


def test_a_gap_that_no_late_launch_explains_is_not_blamed_on_the_host():
    assert severities([kernel(0, 10), kernel(90, 100)]) == {}
    assert severities([kernel(0, 10), call(1, 2), kernel(90, 100, link=2)]) == {}


def test_a_synchronisation_gets_its_own_hint():
    events = [kernel(0, 10), call(1, 9, "cudaStreamSynchronize", 9.1), call(89, 2), kernel(90, 100, link=2)]
    assert ".item()" in finding(summary(trace(events)), "host-bound", value=pytest.approx(80)).hint


@pytest.mark.parametrize(("compute_ms", "severity"), [(91, None), (81, "note"), (79, "warning")])
def test_only_exposed_communication_counts(compute_ms, severity):
    assert severities([kernel(0, compute_ms), kernel(20, 100, NCCL)]).get("communication-bound") == severity


def test_loading_counts_only_while_the_gpu_waits_for_it():
    host = [step(1, 0, 100), loading(10, 60), call(60, 2)]
    assert severities([*host, kernel(0, 10), kernel(61, 100, link=2)]) == {"input-bound": "warning"}
    assert severities([*host, kernel(0, 61), kernel(61, 100, link=2)]) == {}
    assert severities([*host[:2], span("cpu_op", "aten::mm", 60, 100)]) == {"input-bound": "warning"}


@pytest.mark.parametrize(("own_ms", "is_found"), [(10, True), (32, False)])
def test_the_rank_with_far_the_least_time_in_collectives_is_the_straggler(own_ms, is_found):
    for rank, waits_ms in enumerate((40, own_ms, 42)):
        folder = trace(
            [kernel(0, 100 - waits_ms), kernel(100 - waits_ms, 100, NCCL)], f"t/{rank}.json", rank=rank
        ).parent
    found = summary(folder)
    assert ("straggler" in alarms(found)) == is_found
    assert not is_found or finding(found, "straggler", rank=1, value=pytest.approx(31))
