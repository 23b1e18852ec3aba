"""Tells what holds a run back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from runlog.metrics.figures import Figures, Numbers, numbers
from runlog.model.finding import Finding
from runlog.model.units import duration, number, plural
from runlog.rules.checks.speed import AT_LEAST
from runlog.rules.registry import RULES
from runlog.timeline.run import Run

_LEAST_SHARE = 0.05
_LEAST_BETWEEN_STEPS_SHARE = 0.1
_LONGEST_RESTART_S = 7 * 24 * 3600
_ERRATIC = 1.5  # p90 over the median, from which one step says little of the others in its row
_BETWEEN_STEPS = "Evaluation, saving and logging run between steps. Do them less often, or in the background."
_RESTARTS = "Save more often, so that fewer steps are done again, and fix what kills the job."
_DOWNTIME = "Most of it passed between launches. If the job was not stopped on purpose, have it restart by itself."
_COMMUNICATION = "Accumulate gradients over more micro-batches, overlap it with the backward pass, or use fewer nodes."


@dataclass(frozen=True)
class Bottleneck:
    """Holds one loss of time. `share` is of the wall clock, else of step time, and None where no time was measured."""

    what: str
    share: float | None
    remedy: str
    is_least: bool = False  # it may be more, so no gain can be stated

    @property
    def speedup(self) -> float | None:
        """Return the greatest gain: if this took no time at all, and nothing else took its place."""
        return 1 / (1 - self.share) if self.share is not None and self.share < 0.995 and not self.is_least else None


def _remedy(rule: str, found: Mapping[str, Finding]) -> str:
    return found[rule].hint if rule in found else RULES[rule].hint


def _in_steps(metrics: Numbers, found: Mapping[str, Finding], scale: float) -> Iterator[Bottleneck]:
    rank = f"rank {found['straggler'].rank}" if "straggler" in found else "a slow rank"
    parts = [
        ("waiting for data", "time/data_wait_pct", _remedy("input-bound", found)),
        ("periodic stalls", "time/stall_pct", _remedy("periodic-stall", found)),
        (f"waiting for {rank}", "time/straggler_pct", _remedy("straggler", found)),
        ("the slowdown", "time/slowdown_pct", _remedy("slowdown", found)),
    ]
    if metrics["phase/other_pct"] is not None:  # where timers overlap, communication may cost nothing
        parts.append(("communication", "phase/communication_pct", _COMMUNICATION))
    stall = found.get("periodic-stall")
    may_stall_longer = AT_LEAST in stall.message if stall else metrics["steps/cadence"] != 1
    for what, key, remedy in parts:
        if share_pct := metrics[key]:
            yield Bottleneck(what, scale * share_pct / 100, remedy, key == "time/stall_pct" and may_stall_longer)


def _between_steps(
    metrics: Numbers, found: Mapping[str, Finding], between_s: float, wall_s: float
) -> Iterator[Bottleneck]:
    p50_ms, p90_ms = metrics["latency/p50_ms"] or 0, metrics["latency/p90_ms"] or 0
    if metrics["steps/cadence"] != 1 and p90_ms > _ERRATIC * p50_ms:
        return
    if metrics["time/data_wait_pct"] is None and 0 < (data_pct := metrics["phase/data_pct"] or 0) < 100:
        # The step time leaves the wait out, so it is part of the time between steps.
        data_s = min(between_s, (metrics["time/productive_s"] or 0) * data_pct / (100 - data_pct))
        between_s -= data_s
        yield Bottleneck("waiting for data", data_s / wall_s, _remedy("input-bound", found))
    stall = found.get("periodic-stall") if metrics["time/stall_pct"] is None else None
    yield Bottleneck("time between steps", between_s / wall_s, stall.hint if stall else _BETWEEN_STEPS)


def _was_set_aside(metrics: Numbers) -> bool:
    """Tell pauses between launches that are longer than any queue or repair."""
    return (metrics["time/restart_s"] or 0) > _LONGEST_RESTART_S * (metrics["steps/resumes"] or 1)


def _measured(metrics: Numbers, found: Mapping[str, Finding]) -> Iterator[Bottleneck]:
    productive_s = metrics["time/productive_s"] or 0
    replayed_s = (metrics["steps/resumes"] and metrics["time/replayed_s"]) or 0  # a repeated count shows no restart
    between_s, wall_s = metrics["time/between_steps_s"], metrics["time/wall_s"]
    if wall_s and between_s is not None:
        yield from _in_steps(metrics, found, productive_s / wall_s)
        yield from _between_steps(metrics, found, between_s, wall_s)
        down_s = 0 if _was_set_aside(metrics) else metrics["time/restart_s"] or 0
        remedy = _DOWNTIME if down_s > 3 * replayed_s else _RESTARTS
        yield Bottleneck("restarts", (down_s + replayed_s) / wall_s, remedy)
    else:
        replayed = replayed_s / (replayed_s + productive_s) if productive_s else 0
        yield from _in_steps(metrics, found, 1 - replayed)
        yield Bottleneck("steps done again", replayed, _RESTARTS)


def bottlenecks(figures: Figures, findings: Sequence[Finding]) -> list[Bottleneck]:
    """List the largest losses of time first, and then those that no time was measured for."""
    found = {each.rule: each for each in reversed(findings)}
    timed = [each for each in _measured(numbers(figures), found) if (each.share or 0) >= _LEAST_SHARE]
    untimed = {"gpu-unused": "GPUs that do no work", "gpu-throttled": "a throttled GPU"}
    if not timed:
        untimed["gpu-underused"] = "a GPU that mostly waits"
    return sorted(timed, key=lambda each: -(each.share or 0)) + [
        Bottleneck(what, None, found[rule].hint)
        for rule, what in untimed.items()
        if rule in found and found[rule].reaches("warning")
    ]


def _throttling(run: Run, slowdown: Finding) -> Iterator[str]:
    """Say whether the slow stretch is also the throttled one."""
    times_s = run.surviving.get("timestamp")[run.surviving["step"] >= (slowdown.step or 0)]
    samples = [sample for sample in run.samples if sample.time is not None and sample.throttle is not None]
    if not samples or not np.isfinite(times_s).any():
        return
    onset_s = np.nanmin(times_s)
    flags: dict[tuple[int, bool], list[bool]] = {}
    for sample in samples:
        flags.setdefault((sample.index, (sample.time or 0) >= onset_s), []).append(sample.is_throttled)
    during = {gpu: np.mean(each) for (gpu, is_after), each in flags.items() if is_after}
    if not during:
        return
    gpu = max(during, key=during.__getitem__)
    before = np.mean(flags.get((gpu, False), [False]))
    if during[gpu] >= before + 0.3:
        earlier = f"against {before:.0%} before" if (gpu, False) in flags else "and there are no earlier samples"
        yield (
            "The slow stretch coincides with throttling: "
            f"GPU {gpu} was throttled in {during[gpu]:.0%} of its samples, {earlier}."
        )
    else:
        yield "No GPU was newly throttled during the slow stretch."


def finding_sentences(run: Run, findings: Sequence[Finding]) -> Iterator[str]:
    grave = [each for each in findings if each.reaches("warning")]
    has_climbed = any(each.rule == "loss-climb" for each in grave)  # which tells a lasting spike's story too
    for finding in grave:
        if finding.headline and not (has_climbed and finding.rule == "loss-spike"):
            yield finding.headline
            if finding.rule == "slowdown":
                yield from _throttling(run, finding)


def time_sentences(run: Run, figures: Figures) -> Iterator[str]:
    """Say where the wall clock went."""
    metrics = numbers(figures)
    wall_s, productive_s = metrics["time/wall_s"], metrics["time/productive_s"]
    resumes, replayed_s = int(metrics["steps/resumes"] or 0), metrics["time/replayed_s"] or 0
    if resumes and run.format == "run":  # an attempt that logged no step was a restart, but no resume
        resumes = max(resumes, len(run.restarts) - len(run.earlier_deaths))
    if wall_s and productive_s is not None:
        restart_s, between_s = metrics["time/restart_s"] or 0, metrics["time/between_steps_s"] or 0
        if _was_set_aside(metrics):
            yield f"Wall time and goodput include {duration(restart_s * 1000)} between launches, most likely by choice."
        elif resumes and (restart_s + replayed_s) / wall_s >= 0.005:
            yield (
                f"{(restart_s + replayed_s) / wall_s:.0%} of wall time went to {plural(resumes, 'restart')}: "
                f"{duration(restart_s * 1000)} down and {duration(replayed_s * 1000)} on steps done again."
            )
        if between_s / wall_s >= _LEAST_BETWEEN_STEPS_SHARE:
            rate, wall_rate = metrics["throughput/tokens_per_sec"], metrics["throughput/wall_tokens_per_sec"]
            said = f"{between_s / wall_s:.0%} of wall time passed between steps"
            if rate and wall_rate:
                said += f": {number(wall_rate)} tokens/s by the clock, against {number(rate)} within steps"
            yield f"{said}."
    elif resumes and replayed_s and (share := replayed_s / ((productive_s or 0) + replayed_s)) >= 0.005:
        yield (
            f"{share:.0%} of step time went to steps done again after {plural(resumes, 'restart')}. The log has no "
            "timestamps across restarts, so the downtime is unknown."
        )
    if (data_pct := metrics["phase/data_pct"] or 0) >= 100 * _LEAST_SHARE:
        yield f"Data loading takes {data_pct:.0f}% of step time."
