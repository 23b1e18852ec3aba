import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlog.metrics.trace.kernel_names import kind_of, short_name
from tests.support import has, summary
from tests.traces import NCCL, call, kernel, loading, span, trace

STRETCHES = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9), st.sampled_from("kkcm")), min_size=1, max_size=12)


@given(STRETCHES)
def test_the_shares_agree_with_a_count_of_milliseconds(stretches):
    kinds = {"k": ("kernel", "sgemm"), "c": ("kernel", NCCL), "m": ("gpu_memcpy", "HtoD")}
    events = [span(*kinds[kind], start, start + length) for start, length, kind in stretches]
    compute, collective, copy = (
        {ms for start, length, own in stretches if own == kind for ms in range(start, start + length)} for kind in "kcm"
    )
    busy = compute | collective | copy
    window = max(busy) + 1 - min(busy)
    expected = {
        "trace/compute_pct": 100 * len(compute) / window,
        "trace/communication_pct": 100 * len(collective - compute) / window,
        "trace/copy_pct": 100 * len(copy - compute - collective) / window,
        "trace/idle_pct": 100 - 100 * len(busy) / window,
        "trace/overlap_pct": 100 * len(collective & compute) / len(collective) if collective else None,
    }
    has(summary(trace(events)), expected)


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ([call(89, 2)], {"launch": 80}),
        ([call(89, 2), loading(0, 70)], {"loader": 60, "launch": 20}),
        ([call(89, 2), call(1, 9, "hipStreamSynchronize", 9.1)], {"sync": 80}),
        ([call(11, 2, length_ms=78)], {"first_use": 80}),
        ([call(2, 2), loading(3, 95)], {"queued": 80}),
        ([call(89, 2), call(5, 9, "cudaGraphLaunch")], {"unknown": 80}),
        ([], {"unknown": 80}),
    ],
)
def test_why_the_gpu_was_idle(host, expected):
    profile = summary(trace([call(-1, 1), kernel(0, 10, link=1), kernel(90, 100, link=2), *host])).profile
    causes = ("loader", "launch", "sync", "first_use", "queued", "unknown")
    assert {cause: pct for cause in causes if (pct := round(100 * profile.share(cause), 6))} == expected


def test_an_operators_own_time_leaves_out_those_within_it():
    nested = [("linear", 0, 10), ("addmm", 0, 6), ("copy", 1, 2), ("t", 6, 8), ("addmm", 10, 13)]
    events = [*(span("cpu_op", *each) for each in nested), span("cpu_op", "other thread", 2, 6, thread=2)]
    assert summary(trace(events)).profile.operators == [
        ("addmm", 8, 2),
        ("other thread", 4, 1),
        ("linear", 2, 1),
        ("t", 2, 1),
        ("copy", 1, 1),
    ]


@pytest.mark.parametrize(
    ("name", "short", "kind"),
    [
        ("void cudnn::detail::dgrad_engine<float, 5>(int, float const*)", "dgrad_engine", "convolution"),
        (NCCL, "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "collective"),
        ("triton_poi_fused_all_reduce_0", "triton_poi_fused_all_reduce_0", "elementwise"),
        ("void flash::flash_fwd_kernel<Traits<64, cutlass::half_t> >(Params)", "flash_fwd_kernel", "attention"),
        ("void cutlass::Kernel2<cutlass_80_s16816gemm_tn>(Params)", "cutlass_80_s16816gemm_tn", "matrix"),
        ("Cijk_Alik_Bljk_BBS_BH_Bias_MT256x32x64_MI16x16x1_SN", "Cijk_Alik_Bljk_BBS_MT256x32x64", "matrix"),
        ("_ZN5aiter14rmsnorm_kernelIDF16bLi256EEEvPT_", "rmsnorm_kernel", "normalization"),
        ("void fbgemm_gpu::(anonymous namespace)::bounds_check<int>(int)", "bounds_check", "other"),
        (
            "void at::native::vectorized_elementwise_kernel<4, BinaryFunctor<float, MulFunctor<float> > >(int)",
            "elementwise MulFunctor",
            "elementwise",
        ),
    ],
)
def test_a_kernels_short_name_and_kind(name, short, kind):
    assert (short_name(name), kind_of(name)) == (short, kind)
