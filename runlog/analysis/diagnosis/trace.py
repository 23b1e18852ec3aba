"""Tells what a profiler trace shows, and what to try first."""

from collections.abc import Iterator

from runlog.analysis.diagnosis.bottleneck import Bottleneck
from runlog.metrics.trace.kernel_names import COLLECTIVE
from runlog.metrics.trace.profile import Profile
from runlog.rules.checks.speed import input_bound, straggler
from runlog.rules.checks.trace import HINTS

IDLE_CAUSES = {
    "loader": "the loader",
    "launch": "slow launches",
    "sync": "synchronisation",
    "first_use": "first launches",
    "queued": "gaps in queued work",
    "unknown": "no recorded cause",
}
_LEAST_SHARE = 0.05
_FUSE = "Fuse them with torch.compile."
_FOR_KERNELS = {
    "matrix": "Use bfloat16 or TF32 if you do not yet, and sizes that are multiples of 64.",
    "attention": "Use a flash backend of scaled_dot_product_attention, and pack sequences in place of padding them.",
    "convolution": "Use mixed precision, channels_last and cudnn.benchmark if you do not yet.",
    "optimizer": "Pass fused=True to the optimizer.",
    **dict.fromkeys(("elementwise", "normalization", "reduction"), _FUSE),
}


def _losses(profile: Profile) -> Iterator[Bottleneck]:
    yield Bottleneck(IDLE_CAUSES["loader"], profile.share("loader"), input_bound.hint)
    for cause in ("launch", "sync", "first_use"):
        yield Bottleneck(IDLE_CAUSES[cause], profile.share(cause), HINTS[cause])
    yield Bottleneck("copies", profile.share("copy"), "Pin host memory, and copy with non_blocking=True on a stream.")
    exposed = profile.share("communication")
    if slow := profile.straggler:
        yield Bottleneck(f"waiting for rank {slow.rank.rank}", slow.share, straggler.hint)
    yield Bottleneck("exposed communication", exposed - (slow.share if slow else 0), HINTS["communication"])


def _largest_kind(profile: Profile) -> Iterator[Bottleneck]:
    kinds_ms = {kind: total_ms for kind, total_ms in profile.kinds_ms.items() if kind != COLLECTIVE and total_ms}
    if kind := next((each for each in kinds_ms if each in _FOR_KERNELS), None):
        share = profile.share("compute") * kinds_ms[kind] / sum(kinds_ms.values())
        yield Bottleneck(f"{kind} kernels", share, _FOR_KERNELS[kind])


def to_try(profile: Profile) -> list[Bottleneck]:
    """List the losses of time, largest first. The costliest kind of kernel comes last, since it is useful work."""
    losses = sorted(_losses(profile), key=lambda each: -(each.share or 0))
    return [each for each in (*losses, *_largest_kind(profile)) if (each.share or 0) >= _LEAST_SHARE]


def sentences(profile: Profile | None) -> Iterator[str]:
    if profile and not profile.ranks:
        yield "The trace holds no GPU work, so only the host's operators are shown."
    elif profile:
        said = f"The GPU computes for {profile.share('compute'):.0%} of the traced time"
        if (exposed := profile.share("communication")) >= _LEAST_SHARE:
            said += f", waits for its peers for {exposed:.0%}"
        idle, cause = profile.share("idle"), max(IDLE_CAUSES, key=profile.share)
        said += f", and is idle for {idle:.0%}"
        if idle >= _LEAST_SHARE and profile.share(cause) > idle / 2 and cause != "unknown":
            said += f", mostly because of {IDLE_CAUSES[cause]}"
        yield f"{said}."
