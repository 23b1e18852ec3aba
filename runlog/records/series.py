"""Trackers store a series for each key. This turns them into rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from runlog.records.keys import is_held_out, is_loss, says
from runlog.records.markers import ABSENT, Array
from runlog.records.table import Column, Table, check_key_count

STEP_KEY, TIME_KEY = "_step", "_timestamp"

_MOST = 0.7
_FEWER = 0.9  # a series with about as many points as the loss is logged with it, and not once an epoch
_FEWEST_STEPS_AN_EPOCH = 3


@dataclass(frozen=True)
class Series:
    """One key's points, in the order logged."""

    steps: Array
    values: Array
    times_s: Array | None = None
    places: Array | None = None  # in a file that holds all keys in the order logged

    @classmethod
    def of(cls, points: Iterable[tuple[float, float, float]]) -> "Series":
        """From triples of step, value and Unix time."""
        steps, values, times_s = np.array(list(points), float).reshape(-1, 3).T
        return cls(steps, values, times_s)

    @classmethod
    def joined(cls, parts: Sequence["Series"]) -> "Series":
        if len(parts) == 1:
            return parts[0]
        times = [np.full(len(part.steps), ABSENT) if part.times_s is None else part.times_s for part in parts]
        steps, values = np.concatenate([p.steps for p in parts]), np.concatenate([p.values for p in parts])
        return cls(steps, values, np.concatenate(times))


def attempts_of(steps: Array) -> Array:
    """Each row's attempt, from 0. A step that is lower than the one before begins the next."""
    return np.concatenate(([0], np.cumsum(steps[1:] < steps[:-1])))


def attempt_starts(steps: Array) -> Array:
    return np.flatnonzero(np.diff(attempts_of(steps), prepend=-1))


def attempts_among(series: Series, anchor: Series, starts: Array) -> Array:
    """Which of the anchor's attempts each point belongs to. A sparse series may never see its own step go back."""
    if len(starts) == 1:
        return np.zeros(len(series.steps), int)
    if series.places is not None and anchor.places is not None:
        return np.searchsorted(anchor.places[starts[1:]], series.places, "right")
    own = attempts_of(series.steps)
    if own[-1] == len(starts) - 1:
        return own
    if series.times_s is not None and anchor.times_s is not None:
        midway_s = (anchor.times_s[starts[1:] - 1] + anchor.times_s[starts[1:]]) / 2
        return np.searchsorted(midway_s, series.times_s)
    lowest_from_here = np.minimum.accumulate(anchor.steps[starts][::-1])[::-1]
    latest = np.maximum(np.searchsorted(lowest_from_here, series.steps, "right") - 1, 0)
    return np.asarray(np.minimum(own, latest) if own[-1] else latest)


def _row_keys(attempts: Array, steps: Array) -> Array:
    """Attempt, step, and how often that step came before: one row for each."""
    order = np.lexsort((steps, attempts))
    index = np.arange(len(order))
    begins = np.concatenate(([True], (np.diff(steps[order]) != 0) | (np.diff(attempts[order]) != 0)))
    repeats = np.empty(len(order))
    repeats[order] = index - np.maximum.accumulate(np.where(begins, index, 0))
    return np.stack((attempts, steps, repeats))


def _on_the_anchors_steps(series: Series, anchor: Series) -> Series:
    """Move a series that counts epochs, where the anchor counts steps, to the steps at which it was logged."""
    if series.times_s is None or anchor.times_s is None or not 1 < len(series.steps) < _FEWER * len(anchor.steps):
        return series
    gaps = np.diff(series.steps)
    if not (gaps == 1).any() or (gaps > 1).any() or not (np.diff(anchor.times_s) >= 0).all():
        return series
    above = np.searchsorted(anchor.times_s, series.times_s, "right") - 1
    steps = anchor.steps[np.maximum(above, 0)]
    is_among_them = np.mean(np.diff(above) > 0) > _MOST
    is_far_behind = np.mean(steps > _FEWEST_STEPS_AN_EPOCH * series.steps) > _MOST
    return replace(series, steps=steps) if is_among_them and is_far_behind else series


def pivot(all_series: Mapping[str, Series]) -> Table:
    """One row for each step of each attempt. The training loss, or else the longest series, says where runs resume."""
    check_key_count(len(all_series))
    series = {
        key: each for key, each in all_series.items() if len(each.steps) and not says(key, "against_another_count")
    }
    if not series:
        return Table()

    def weight(key: str) -> tuple[bool, bool, int]:
        return not is_held_out(key), is_loss(key), len(series[key].steps)

    anchor = series[max(series, key=weight)]
    series = {key: _on_the_anchors_steps(each, anchor) for key, each in series.items()}
    starts = attempt_starts(anchor.steps)
    others = {key: each for key, each in series.items() if not np.array_equal(each.steps, anchor.steps)}
    members = [anchor, *others.values()]
    keys = np.concatenate([_row_keys(attempts_among(each, anchor, starts), each.steps) for each in members], axis=1)
    order = np.lexsort(keys[::-1])
    begins = np.concatenate(([True], (np.diff(keys[:, order]) != 0).any(axis=0)))
    row_of_point = np.empty(len(order), int)
    row_of_point[order] = np.cumsum(begins) - 1
    rows = np.split(row_of_point, np.cumsum([len(each.steps) for each in members])[:-1])

    table = Table(np.zeros(int(begins.sum()), np.uint32))
    table.numbers[STEP_KEY] = Column(keys[1, order[begins]])
    if any(each.times_s is not None for each in members):
        times_s = np.full(table.size, ABSENT)
        for each, its_rows in reversed(list(zip(members, rows))):  # the anchor's time is written last, and wins
            if each.times_s is not None:
                times_s[its_rows] = each.times_s
        table.numbers[TIME_KEY] = Column(times_s)
    rows_of_key = dict(zip(others, rows[1:]))
    for key, each in series.items():
        its_rows = rows_of_key.get(key, rows[0])
        rising = np.argsort(its_rows, kind="stable")
        table.numbers[key] = Column(each.values[rising], its_rows[rising])
    return table
