"""Processes that take turns in one log, each going on where it left off: the ranks of a job, or separate jobs."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runlog.records.markers import Array

_MOST_ROWS = 1_000_000  # they are followed row by row
_MOST_WRITERS = 500
_MOST_LOST_LINES = 2  # at a turn, where a buffer ends within a line
_FEWEST_FOLLOWED = 0.95  # of the rows; the others are torn lines
_LONGEST_SILENCE_ROWS = 50
_MOST_FALLS = 0.6  # a share
_FEWEST_RETURNS = 4
_MOST_RESUMES = 5
_FEWEST_ROWS_OF_A_RESUME = 3
_FEWEST_ROWS_OF_A_BUFFER = 30
_FEWEST_FAR_TURNS, _LEAST_FAR_SHARE = 8, 0.2
_MOST_REPEATS = 0.25  # of the rows; more are micro-batches, or ranks that keep in step
_OTHER_LEVEL = 0.15  # the difference of two losses over their sum

_Due = defaultdict[int, list[list[int]]]  # for each place, the rows of the writers whose next it is


def _next_to_write(waiting: list[list[int]], row: int, losses: Array) -> list[int]:
    """Choose among the writers that are due at a row: the latest, or one beside it whose loss is nearer."""
    latest = waiting[-1]
    beside = (each for each in reversed(waiting) if each[-1] >= max(latest[0], row - _LONGEST_SILENCE_ROWS))
    return min(beside, key=lambda each: abs(losses[each[-1]] - losses[row]), default=latest)


def _end_the_launch_before(writer: list[int], due: _Due, places: Array) -> None:
    """Wait for no other writer once this one has resumed behind them all."""
    first = places[writer[0]]
    others = (place for place, waiting in due.items() for each in waiting if places[each[0]] != first)
    if _MOST_LOST_LINES < first < min(others, default=0):
        for waiting in due.values():
            waiting[:] = [each for each in waiting if places[each[0]] == first]


def _followed(places: Array, losses: Array) -> list[list[int]] | None:
    """List each writer's rows. A row that no writer is due at begins another. None if there are too many."""
    writers: list[list[int]] = []
    due: _Due = defaultdict(list)
    for row, place in enumerate(places.tolist()):
        for lost in (*range(_MOST_LOST_LINES + 1), -1) if place else ():  # -1 is a repeated line
            if waiting := due.get(place - lost):
                waiting.remove(own := _next_to_write(waiting, row, losses))
                if not waiting:
                    del due[place - lost]
                break
        else:
            writers.append(own := [])
        if len(writers) > _MOST_WRITERS:
            return None
        own.append(row)
        if len(own) == _FEWEST_ROWS_OF_A_RESUME:
            _end_the_launch_before(own, due, places)
        due[place + 1].append(own)
    return writers


@dataclass(frozen=True)
class Turns:
    """The rows that have a writer, each with its place in the training, its loss and that writer's number.

    Places count from 0. The last to write has the highest number.
    """

    rows: Array
    places: Array
    losses: Array
    numbers: Array
    spans: Array  # where each writer's first and last row are among these

    @cached_property
    def _launch_starts(self) -> Array:
        """Where a writer begins after all earlier ones have ended."""
        firsts, lasts = self.spans[self.spans[:, 0].argsort()].T
        return np.asarray(firsts[1:][firsts[1:] > np.maximum.accumulate(lasts)[:-1]])

    @cached_property
    def _front(self) -> Array:
        """The furthest place that a writer of each row's launch had reached before that row, or -1."""
        launches = np.split(self.places, self._launch_starts)
        return np.concatenate([np.maximum.accumulate(np.append(-1, each[:-1])) for each in launches])

    @property
    def leading_rows(self) -> Array:
        """The rows that are the first of their launch to reach their place."""
        return np.asarray(self.rows[self.places > self._front])

    @property
    def jobs(self) -> Array:
        """Each row's job. A writer that begins midway resumes the one that ended before it, unless it opens the log."""
        begins = (self.places[self.spans[:, 0]] == 0) | (self.spans[:, 0] == 0)
        return np.asarray(np.maximum(np.cumsum(begins) - 1, 0)[self.numbers])

    @property
    def are_evident(self) -> bool:
        """Whether writers come back more often than they stray: several times, unless all begin and end alike."""
        turn_count, ends = np.count_nonzero(np.diff(self.numbers)) + 1, self.places[self.spans]
        returns, strays = turn_count - len(self.spans), int(np.count_nonzero(ends[:, 0]))
        if len(self.rows) < _FEWEST_ROWS_OF_A_BUFFER * turn_count:  # so no torn line explains a lost one
            by_writer = np.argsort(self.numbers, kind="stable")
            skips = (np.diff(self.places[by_writer]) != 1) & (np.diff(self.numbers[by_writer]) == 0)
            strays += int(skips.sum())
        if len(np.unique(ends[:, 0])) > _MOST_RESUMES + np.count_nonzero(ends[:, 0] == 0):
            return False  # a few writers' rows, out of order, have been taken for many
        fewest = 1 if (ends == ends[0]).all() else _FEWEST_RETURNS
        return bool(returns >= max(fewest, 2 * strays))

    @property
    def train_one_model(self) -> bool:
        """Whether each writer's later losses are on the level of the first to be logged at their places."""
        launches = np.searchsorted(self._launch_starts, np.arange(len(self.rows)), "right")
        _, firsts, at = np.unique(launches * len(self.rows) + self.places, return_index=True, return_inverse=True)
        leading = self.losses[firsts[at]]
        gaps = (self.losses - leading) / (np.abs(self.losses) + np.abs(leading))
        is_usable = np.isfinite(gaps) & (self.places <= self._front)
        for number in np.unique(self.numbers[is_usable]):
            late = np.array_split(gaps[is_usable & (self.numbers == number)][::-1], 4)[0]
            if abs(np.median(late)) > _OTHER_LEVEL + 2 * late.std() / np.sqrt(len(late)):
                return False
        return True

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
        return bool(
            self.jobs.any() and joins_late.any() and far_turns >= max(_FEWEST_FAR_TURNS, _LEAST_FAR_SHARE * len(turns))
        )


def _goes_back_to_breaks(places: Array) -> bool:
    """Tell whether the count mostly goes back to just where an earlier stretch had broken off."""
    moves = np.diff(places)
    goes_back_to, breaks = places[1:][(moves < 0) & (places[1:] > 0)], places[:-1][moves != 1]
    nearby = breaks[:, None] + np.arange(1, _MOST_LOST_LINES + 2)
    return bool(np.count_nonzero(np.isin(goes_back_to, nearby)) > _MOST_FALLS * len(goes_back_to))


def turns_in(steps: Array, epochs: Array, losses: Array) -> Turns | None:
    """Find the writers of these rows, if they take more turns than resumes from a checkpoint would by chance."""
    ordered = epochs * (steps.max(initial=0) + 1) + steps if np.isfinite(epochs).all() else steps
    if len(steps) > _MOST_ROWS or (np.diff(steps) > 0).all() or not (np.diff(ordered) < 0).any():
        return None
    if np.mean(np.diff(ordered) == 0) > _MOST_REPEATS:
        return None
    places = np.unique(ordered, return_inverse=True)[1]
    if not _goes_back_to_breaks(places) or not (found := _followed(places, losses)):
        return None
    writers = sorted((each for each in found if len(each) > 1 or not places[each[0]]), key=lambda each: each[-1])
    rows = np.sort(np.concatenate([[], *writers])).astype(int)
    if len(writers) < 2 or len(rows) < _FEWEST_FOLLOWED * len(steps):
        return None
    numbers = np.zeros(len(steps), int)
    for number, own in enumerate(writers):
        numbers[own] = number
    spans = np.searchsorted(rows, [(each[0], each[-1]) for each in writers])
    turns = Turns(rows, places[rows], losses[rows], numbers[rows], spans)
    return turns if turns.are_evident else None
