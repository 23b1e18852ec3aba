import pytest

from tests.support import FIXTURES, answer, cli
from tests.traces import NCCL, call, idle_for, kernel, span, trace

RANKS = FIXTURES / "traces/ranks"


def test_one_screen_names_the_kernels_the_straggler_and_the_gain():
    lines = cli("summarize", RANKS).stdout.splitlines()
    assert max(map(len, lines)) <= 80 and len(lines) <= 45
    starts = ("GPU time", "flash_fwd_kernel  ", "2, likely straggler", "Try first   1. ")
    assert all(any(line.startswith(start) for line in lines) for start in starts)
    assert "| 2, likely straggler |" in cli("summarize", RANKS, "--format", "markdown").stdout


def test_the_gain_is_that_of_removing_the_largest_loss():
    text = cli("summarize", trace([kernel(0, 10), call(84, 2), kernel(85, 100, link=2)])).stdout
    assert "1. slow launches: 75% of the time · gain at most 4.00x" in text and text.count("Launch fewer") == 1


def test_of_many_ranks_the_extremes_are_shown():
    for rank in range(40):
        trace([kernel(0, 50), kernel(50, 60 + (rank + 20) % 40, NCCL)], f"t/{rank}.json", rank=rank)
    text = cli("summarize", "t").stdout
    assert "\n20, likely straggler" in text and "\n19 " in text and "\n24 others" in text


def test_a_kernels_name_stays_text():
    text = cli("summarize", trace([kernel(0, 10, "\x1b[2J[bold]" + "k" * 300)])).stdout
    assert "\\x1b[2J[bold]k" in text and max(map(len, text.splitlines())) <= 80


def test_the_shares_never_decide_a_comparison_and_kernels_are_compared_by_step():
    base, candidate = trace(idle_for(0.1, range(12)), "a.json"), trace(idle_for(0.6, range(24)), "b.json")
    said = answer("compare", base, candidate)
    idle = said["metrics"]["trace/idle_pct"]
    assert (said["verdict"], idle["verdict"], idle["candidate"]) == ("same", "regressed", pytest.approx(60))
    assert said["kernels"] == [{"name": "sgemm", "base_ms": 90, "candidate_ms": 40, "per_step": True}]
    assert "+50.0 pt" in (text := cli("compare", base, candidate).stdout) and "-50.000 ms" in text


def test_traces_without_steps_or_a_gpu_are_compared_by_their_operators():
    sides = (trace([span("cpu_op", "aten::mm", 0, ms)], f"{ms}.json") for ms in (5, 8))
    text = cli("compare", *sides).stdout
    assert "nothing that decides" in text and "in the whole trace" in text and "+3.000 ms" in text


def test_a_trace_of_earlier_steps_does_not_stop_short():
    said = answer("compare", trace(idle_for(0.1, range(500, 512)), "a.json"), trace(idle_for(0.1, range(12)), "b.json"))
    assert (said["verdict"], said["shortfall"]) == ("same", None)
