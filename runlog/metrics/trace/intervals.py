"""Arithmetic on stretches of time."""

from typing import NamedTuple

import numpy as np

from runlog.records.markers import Array
from runlog.records.trace import ends_us


class Union(NamedTuple):
    """Holds the time in which any of some spans runs, as stretches that are in order and apart."""

    starts_us: Array
    ends_us: Array

    @classmethod
    def of(cls, *arrays: Array) -> "Union":
        spans = np.concatenate(arrays)
        order = np.argsort(spans["start_us"], kind="stable")
        starts_us, reached_us = spans["start_us"][order], np.maximum.accumulate(ends_us(spans)[order])
        is_first = starts_us > np.append(-np.inf, reached_us)[:-1]
        return cls(starts_us[is_first], reached_us[np.roll(is_first, -1)])

    @property
    def total_us(self) -> float:
        return float((self.ends_us - self.starts_us).sum())

    def within(self, starts_us: Array, stops_us: Array) -> Array:
        """Return how much of each of these stretches is covered."""
        if not len(self.starts_us):
            return np.zeros(len(starts_us))
        edges_us = np.column_stack(self).ravel()
        covered_us = np.repeat(np.append(0, np.cumsum(self.ends_us - self.starts_us)), 2)[1:-1]
        return np.asarray(np.interp(stops_us, edges_us, covered_us) - np.interp(starts_us, edges_us, covered_us))


def holds_any(starts_us: Array, stops_us: Array, times_us: Array) -> Array:
    """Tell for each stretch whether one of the times lies in it."""
    times_us = np.sort(times_us)
    return np.asarray(np.searchsorted(times_us, stops_us, "right") > np.searchsorted(times_us, starts_us))


def own_times_us(spans: Array) -> Array:
    """Return each span's length less that of the spans directly within it on its thread. They must be in order."""
    own_us = spans["length_us"].copy()
    for thread in np.unique(spans["link"]):
        places = np.flatnonzero((spans["link"] == thread) & (spans["length_us"] > 0))
        starts_us, stops_us = spans["start_us"][places].round(3), ends_us(spans[places]).round(3)
        depths = np.arange(len(places)) - np.searchsorted(np.sort(stops_us), starts_us, "right")
        for depth in range(1, depths.max(initial=0) + 1):
            outer, inner = np.flatnonzero(depths == depth - 1), np.flatnonzero(depths == depth)
            parents = outer[np.searchsorted(outer, inner) - 1]
            inside_us = np.minimum(stops_us[inner], stops_us[parents]) - starts_us[inner]
            np.subtract.at(own_us, places[parents], inside_us.clip(0))
    return np.asarray(own_us.clip(0))
