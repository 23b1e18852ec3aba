"""Rules about why a run is slow. `metrics/lost_time` does the measuring."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.metrics.lost_time import steady_times, stragglers
from runlog.metrics.quantiles import median
from runlog.model.text import sentence
from runlog.model.units import duration, number
from runlog.rules.checks import trace
from runlog.rules.defect import Defect, Episodes, place_from, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.columns import WARMUP

AT_LEAST = "at least "  # marks a cost that may be higher
_DATA_NOTE, _DATA_WARNING = 0.1, 0.25
_FEWEST_DATA_ROWS, _FEWEST_LIVE_DATA_ROWS = 10, 50
_SLOW_ROWS, _LIVE_SLOW_ROWS = 20, 50
_COSTLY_STALLS = 0.1
_CAUSES = {
    "evaluation": ("at each evaluation", "Evaluate less often, or on less data."),
    "epoch": ("as each epoch begins", "Evaluate and save less often, and keep the loader's workers between epochs."),
    "save": ("at each save", "Save less often, or in the background."),
    "data": ("waiting for data", "The loader's workers cannot keep up. Add workers, or prepare the data beforehand."),
}
_WORK = {
    "data_ms": "to load data",
    "forward_ms": "for the forward pass",
    "compute_ms": "to compute",
    "backward_ms": "for the backward pass",
    "optimizer_ms": "for the optimizer",
    "wall_ms": "for a step",
}


def _pace(context: Context) -> steady_times.SteadyTimes:
    name = context.needs(*steady_times.FIELDS)[0]
    if found := context.measures.steady_times:
        return found
    raise Skipped(f"needs {name} on {steady_times.FEWEST_ROWS} steps after warm-up")


@rule(
    "input-bound",
    finds="Waiting for data that takes a quarter or more of steady step time. From a tenth, it is a note.",
    why="The GPU does nothing while it waits, and a faster GPU would only wait longer.",
    hint="Add data loader workers, decode or tokenize beforehand, and keep the data on a local disk.",
    method="Total data time over total step time after warm-up, so that bursts count in full; over 10 rows or more, "
    "and 50 in watch. Where only every Nth step is logged, each epoch's first row is left out. A wait that is "
    "under a tenth in the later half of the run is a note. In a profiler trace, the GPU must also be idle "
    "in the DataLoader for a tenth of the time.",
    false_alarms="A data timer that includes a copy to the GPU, which waits for the step before; "
    "one that includes evaluation.",
    live="once",
)
def input_bound(context: Context) -> Iterator[Defect]:
    profile = context.measures.profile
    if profile and (context.run.log.is_a_trace or "data_ms" not in context.run.rank_steps):
        yield from trace.waits_for_data(context, profile, _DATA_NOTE, _DATA_WARNING)
        return
    context.needs("data_ms")
    context.needs("wall_ms")
    phases, fewest = context.measures.phases, _FEWEST_LIVE_DATA_ROWS if context.is_live else _FEWEST_DATA_ROWS
    if not phases or "data" not in phases.shares:
        raise Skipped("data_ms is not included in the step time")
    is_timed = np.isfinite(phases.rows["data_ms"]) & ~phases.rows[WARMUP]
    if np.count_nonzero(is_timed) < fewest:
        raise Skipped(f"needs data_ms on {fewest} steps after warm-up")
    if (share := phases.shares["data"]) >= _DATA_NOTE:
        rows, step_ms = phases.rows.where(is_timed), phases.step_ms[is_timed]
        data_ms, half = rows["data_ms"], rows.size // 2
        is_bursty = median(data_ms) < float(data_ms.mean()) / 2
        message = f"{share:.0%} of step time is spent waiting for data"
        if is_bursty:
            message += ", in bursts"
        detail = f"{message}: {duration(data_ms.mean())} of a mean step of {duration(step_ms.mean())}"
        has_passed = data_ms[half:].sum() < _DATA_NOTE * step_ms[half:].sum()
        yield replace(
            single(place_from(context.run, rows, 0, 100 * share, "data_ms"), detail, "data_ms"),
            is_mild=share < _DATA_WARNING or has_passed,
            ending="it has since recovered" if has_passed else "",
        )


@rule(
    "slowdown",
    finds="A steady step time that rose by a fifth or more and stayed there. A gradual drift counts.",
    why="Every later step pays for it. The usual causes are throttling, another job on the node, a slower disk or "
    "fragmented memory.",
    hint="See what changed at that step. With --telemetry, runlog says whether a GPU was throttled.",
    method="The rows after warm-up (30 or more) are split into up to 200 blocks. The block medians before and after "
    "the clearest change are compared, or, for a gradual drift, the first tenth with the last. The rise must be well "
    "beyond the noise between blocks, and last to the end. It is not reported when tokens/s or samples/s held within "
    "8%, or a larger batch or longer sequences explain it. It is a note until it has lasted 20 rows (50 in watch), "
    "if the run was as slow before and came back, or if the steps are an agent's episodes.",
    false_alarms="A planned rise in the work of a step that the log does not show, such as larger images or "
    "unfrozen layers.",
    live="once",
)
def slowdown(context: Context) -> Iterator[Defect]:
    timed, found = _pace(context), context.measures.slowdown
    if not found:
        return
    rows, base, level = timed.rows, found.base, found.level
    when = f"{context.run.step_unit} {int(rows['step'][found.onset]):,}"
    when = f"gradually from {when}" if found.is_drift else f"at {when} and stayed there"
    if timed.field == "wall_ms":
        change, levels = f"step time rose {level / base - 1:.0%}", (duration(base), duration(level))
    else:
        change, levels = f"tokens/s fell {1 - base / level:.0%}", (number(1 / base), number(1 / level))
    place = place_from(context.run, rows, found.onset, level / base)
    defect = single(place, f"{change} {when}; median {levels[0]} before, {levels[1]} after", timed.field)
    is_new = place.count < (_LIVE_SLOW_ROWS if context.is_live else _SLOW_ROWS)
    is_mild = is_new or found.was_as_slow_before or context.run.counts_episodes
    yield replace(defect, is_mild=is_mild, headline=sentence(f"{change} {when}"))


@rule(
    "periodic-stall",
    finds="Slow steps that recur every N steps; N is the finding's value. Scheduled or cheap ones are a note.",
    why="A checkpoint, an evaluation or garbage collection stops the GPUs each time.",
    hint="Find what runs at that interval. Do it less often, or in the background.",
    method="A slow row takes over 1.5 times the local median and is far outside the usual spread, by step time or "
    "else by timestamps. Three or more must recur at one interval, more regularly than chance would give, and cost 1% "
    "of the time. It is a warning if they cost 10% and the log shows no evaluation, save, new epoch or wait for data "
    "with them.",
    false_alarms="An evaluation or a save that leaves no trace in the log, or prints only a score. "
    "A stall on a timer, not a step count, is missed.",
    live="once",
)
def periodic_stall(context: Context) -> Iterator[Defect]:
    context.needs("wall_ms")
    _pace(context)
    if found := context.measures.stalls:
        episodes = Episodes(context.run, found.rows, found.hits, "wall_ms")
        episodes.value_at = lambda _: found.period
        when, hint = _CAUSES[found.cause] if found.cause else (None, None)
        mean_ms = found.lost_ms / found.stall_count
        cost = f"a stall of {duration(mean_ms)} every {found.period:,} {context.run.step_unit}s"
        if when:
            cost += f", {when},"
        cost += f" costs {AT_LEAST if found.is_bound else ''}{100 * found.share:.2g}% of the time"
        message = f"{cost}; {found.stall_count:,} stalls, {duration(found.lost_ms)} in all"
        yield replace(
            episodes.defect(lambda _: message, hint),
            is_mild=bool(found.cause) or found.share < _COSTLY_STALLS,
            is_told_whole=True,
            headline=sentence(cost),
        )


@rule(
    "straggler",
    finds="A rank whose own work takes a quarter longer than the other ranks'.",
    why="Ranks wait for each other, so the slowest sets the pace and whole-step times look equal. Finding the slow "
    "rank takes a timer that leaves out the wait: data, forward, backward, optimizer or compute, or step times that "
    "are not synchronised.",
    hint="Check that rank's GPU for throttling, and its node's disk, CPU and other jobs.",
    method="Each rank's median over 10 steps or more after warm-up, against the median of the others. The rank must "
    "also end that phase a tenth of a step after the others do, so one that only waits in it is not blamed. "
    "In profiler traces, it is the rank with under 0.7 of the others' time in collectives, which includes their wait.",
    false_alarms="Pipeline stages, or a rank 0 with extra duties, that are unequal by design.",
    live="once",
)
def straggler(context: Context) -> Iterator[Defect]:
    run = context.run
    profile = context.measures.profile
    if profile and profile.rank_count > 1 and (run.log.is_a_trace or run.ranks < 2):
        yield from trace.slow_rank(context, profile)
        return
    if run.ranks < 2:
        raise Skipped("only one rank")
    context.needs(*stragglers.FIELDS)
    times = context.measures.rank_times
    if not times or not times.medians_ms or (context.is_live and times.rows[WARMUP].any()):
        raise Skipped(f"needs {stragglers.FEWEST_STEPS} timed steps on two ranks")
    for each in times.stragglers:
        own = times.rows.where(times.rows["rank"] == each.rank)
        message = (
            f"rank {each.rank} takes {duration(each.own_ms)} {_WORK[each.field]}, "
            f"and the other ranks {duration(each.others_ms)}"
        )
        defect = single(place_from(run, own, 0, each.own_ms), message, each.field)
        yield replace(defect, rank=each.rank, headline=sentence(message))
    if list(times.medians_ms) == ["wall_ms"]:
        steps_ms = times.medians_ms["wall_ms"].values()
        if max(steps_ms) < 1.02 * min(steps_ms):
            raise Skipped("the ranks' step times are synchronised; log forward_ms or data_ms on each")
