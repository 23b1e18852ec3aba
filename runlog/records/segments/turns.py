"""Processes that take turns in one log, each going on where it left off: the ranks of a job, or separate jobs."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runlog.records.markers import Array

_MOST_ROWS = 1_000_000  # they are followed row by row
_MOST_WRITERS = 500
_MOST_STRAY_ROWS, _MOST_STRAY_SHARE = 500, 0.05
_LONGEST_SILENCE_ROWS = 50
_FEWEST_RETURNS = 4
_FEWEST_FAR_TURNS, _LEAST_FAR_SHARE = 8, 0.2
_MOST = 0.8


def _next_to_write(waiting: list[list[int]], row: int, losses: Array) -> list[int]:
    """Choose among the writers that are due at a row: the latest, or one beside it whose loss is nearer."""
    latest = waiting[-1]
    beside = (each for each in reversed(waiting) if each[-1] >= max(latest[0], row - _LONGEST_SILENCE_ROWS))
    return min(beside, key=lambda each: abs(losses[each[-1]] - losses[row]), default=latest)


def _followed(places: Array, losses: Array) -> list[list[int]] | None:
    """List each writer's rows, where one begins at the first place and takes every next. None if they do not fit."""
    writers: list[list[int]] = []
    due: defaultdict[int, list[list[int]]] = defaultdict(list)
    stray_rows, most_stray_rows = 0, min(_MOST_STRAY_ROWS, _MOST_STRAY_SHARE * len(places))
    for row, place in enumerate(places.tolist()):
        if place == 0 or not writers:
            writers.append(own := [])
        else:
            nearest = place
            if place not in due:  # a line is lost, or a job resumes
                nearest = min(due, key=lambda each: abs(each - place))
                stray_rows += 1
            due[nearest].remove(own := _next_to_write(due[nearest], row, losses))
            if not due[nearest]:
                del due[nearest]
        if len(writers) > _MOST_WRITERS or stray_rows > most_stray_rows:
            return None
        own.append(row)
        due[place + 1].append(own)
    return writers


@dataclass(frozen=True)
class Turns:
    """Each row's place in the training, counted from 0, and its writer. The last to write has the highest number."""

    places: Array
    numbers: Array
    spans: Array  # each writer's first and last row

    @cached_property
    def _front(self) -> Array:
        """The furthest place that a writer of each row's launch had reached before that row, or -1."""
        firsts, lasts = self.spans[self.spans[:, 0].argsort()].T
        launches = np.split(self.places, firsts[1:][firsts[1:] > np.maximum.accumulate(lasts)[:-1]])
        return np.concatenate([np.maximum.accumulate(np.append(-1, each[:-1])) for each in launches])

    @property
    def is_behind(self) -> Array:
        return np.asarray(self.places <= self._front)

    @property
    def are_of_separate_jobs(self) -> bool:
        """Whether one joined late, and they stay further apart than a buffer explains.

        Turns of unlike lengths are no evidence, since one job may have two loops with a counter each.
        """
        starts = np.flatnonzero(np.diff(self.numbers, prepend=-1))
        lengths, turns = np.diff(starts, append=len(self.numbers)), starts[1:]
        lags = self._front[turns] - self.places[turns]
        joins_late = (self.places[turns] == 0) & (lags >= 2 * lengths[1:])
        shorter, longer = np.sort([lengths[:-1], lengths[1:]], axis=0)
        far_turns = np.count_nonzero((lags >= shorter + longer) & (longer <= 2 * shorter))
        return bool(joins_late.any() and far_turns >= max(_FEWEST_FAR_TURNS, _LEAST_FAR_SHARE * len(turns)))


def turns_in(steps: Array, epochs: Array, losses: Array) -> Turns | None:
    """Find the writers of these rows, if the count goes back to just where an earlier stretch had broken off."""
    ordered = epochs * (steps.max(initial=0) + 1) + steps if np.isfinite(epochs).all() else steps
    if len(steps) > _MOST_ROWS or not (np.diff(ordered) < 0).any():
        return None
    places = np.unique(ordered, return_inverse=True)[1]
    moves = np.diff(places)
    goes_back_to = places[1:][(moves < 0) & (places[1:] > 0)]
    follows_a_break = np.isin(goes_back_to - 1, places[:-1][moves != 1])
    if follows_a_break.sum() <= _MOST * len(goes_back_to) or len(writers := _followed(places, losses) or []) < 2:
        return None
    writers.sort(key=lambda each: each[-1])
    numbers, spans = np.zeros(len(steps), int), np.array([(each[0], each[-1]) for each in writers])
    for number, rows in enumerate(writers):
        numbers[rows] = number
    returns = np.count_nonzero(np.diff(numbers)) - (len(writers) - 1)
    are_explained = 2 * sum(np.count_nonzero(np.diff(places[rows]) != 1) for rows in writers) <= returns
    are_enough = returns >= _FEWEST_RETURNS or not np.ptp(places[spans[:, 1]])  # or else they end at one place
    return Turns(places, numbers, spans) if are_explained and are_enough else None
