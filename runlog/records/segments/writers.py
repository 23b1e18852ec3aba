"""Counters that go back because of the way that rows were written: by several processes, torn, or twice."""

import numpy as np

from runlog.records.markers import Array

_MOST_RETRIES = 5000

_FEWEST_FALLS_OF_WRITERS = 4
_MOST_RETRIED_STEPS = 3
_MOST_RESUMES = 100
_MOST_STARTS = 500


def of_lagging_writers(steps: Array) -> Array | None:
    """Mark the rows of writers that lag, if steps go back again and again and then return to the front."""
    falls = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    if len(falls) < _FEWEST_FALLS_OF_WRITERS:
        return None
    cadence = np.median(np.diff(np.unique(steps)))
    starts = [0]
    to_the_start = falls[steps[falls] <= max(steps.min(), 0.01 * steps.max())]
    for fall in to_the_start[:_MOST_STARTS].tolist():  # a new beginning, unless the front soon moves on
        its_front = steps[starts[-1] : fall].max()
        passes = np.flatnonzero(steps[fall:] > its_front)
        climbs_back = not len(passes) or steps[fall + passes[0] - 1] >= min(its_front - cadence, 0.95 * its_front)
        if its_front > steps.min() + 2 * cadence and climbs_back:
            starts.append(fall)
    front = np.concatenate([np.maximum.accumulate(part) for part in np.split(steps, starts[1:])])
    returns = np.count_nonzero((steps[1:] >= front[:-1]) & (np.diff(steps) > 1.5 * cadence) & (steps[:-1] < front[:-1]))
    is_jitter = np.mean(front[falls] - steps[falls] <= cadence) > 0.8 and len(np.unique(steps)) < 0.6 * len(steps)
    is_jitter &= np.mean(steps[falls] == steps.min()) < 0.5  # or else they are launches that soon ended
    never_settles = np.count_nonzero(steps[falls] > steps.min() + cadence) > max(_MOST_RESUMES, 0.05 * len(steps))
    are_writers = returns >= max(8, 0.3 * len(falls)) or is_jitter or never_settles
    return steps < front if are_writers and (steps < front).any() else None


def of_torn_counts(steps: Array) -> Array:
    """Mark each lone row whose count is far behind, as when another line was written over it."""
    before, own, after = steps[:-2], steps[1:-1], steps[2:]
    is_torn = (own < 0.7 * before) & (before >= 10) & (own > steps.min()) & (after >= before) & (after <= 1.5 * before)
    return np.concatenate(([False], is_torn, [False]))[: len(steps)]


def of_retried_steps(steps: Array, clock_s: Array) -> Array | None:
    """Mark the rows of steps that were tried again at once, as after an overflow. A restart would show on the clock."""
    backs, gaps_s = steps[:-1] - steps[1:], np.diff(clock_s)
    if not (is_timed := (backs < 0) & np.isfinite(gaps_s)).any():
        return None
    is_at_once = (gaps_s >= 0) & (gaps_s <= 2 * np.median(gaps_s[is_timed])) & (np.median(gaps_s[is_timed]) > 0)
    is_near = (backs > 0) & (backs <= _MOST_RETRIED_STEPS) & (steps[1:] > 10 * backs)
    retried = np.zeros(len(steps), bool)
    for row in (np.flatnonzero(is_at_once & is_near) + 1)[:_MOST_RETRIES].tolist():
        earlier = slice(max(0, row - _MOST_RETRIED_STEPS - 1), row)
        retried[earlier] |= steps[earlier] >= steps[row]
    return retried if retried.any() else None
