"""Choosing which of a launch's logs gives its steps: what it printed, or the copy of a log that it wrote."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from runlog.records.columns import STEP_KEYS, find_key
from runlog.records.keys import is_held_out, is_loss, says
from runlog.records.log import Log
from runlog.records.markers import Array, is_number
from runlog.records.series import STEP_KEY

_ALIKE = 0.25  # one log may hold a rank's loss or a running mean, and the other a batch's
_PRINTED_WEIGHT = 2  # printed steps come without delay and are timed exactly, so a file must say much more


@dataclass(frozen=True, eq=False)
class Candidate:
    log: Log
    times_s: Array  # when each row came
    owner: str  # as in `run_folder.Owner`
    path: str | None = None  # of the file that was followed

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """Each row's step, and its training loss, or its reward where that stands for the loss."""
        table = self.log.table
        keys = [key for key in table.numbers if (is_loss(key) or says(key, "reward")) and not is_held_out(key)]
        values = table.dense(max(keys, key=lambda key: (is_loss(key), table.count(key), -len(key)), default=""))
        return table.dense(find_key(table, *STEP_KEYS, STEP_KEY) or ""), values

    def losses(self) -> tuple[Array, Array]:
        """Return the steps that have a loss, and those losses."""
        steps, values = self._columns
        return steps[is_number(values)], values[is_number(values)]

    @cached_property
    def span_s(self) -> tuple[float, float]:
        """When the first step and the last were seen, or NaN. A bar that stands at 0 shows no step."""
        steps, values = self._columns
        rows = np.flatnonzero((is_number(values) | (steps > 0)) & np.isfinite(self.times_s))
        times_s = self.times_s[rows[np.diff(steps[rows], prepend=np.nan) != 0]]  # a hung job may repeat its step
        return (float(times_s[0]), float(times_s[-1])) if len(times_s) else (np.nan, np.nan)


def _disagree(one: Candidate, other: Candidate) -> bool:
    """Say whether two logs have other losses at the same steps, or no steps in common, as two jobs' would."""
    (steps, losses), (all_steps, all_losses) = sorted((one.losses(), other.losses()), key=lambda each: len(each[0]))
    if not (np.isfinite(steps).any() and np.isfinite(all_steps).any()):
        return False
    order = np.argsort(all_steps)
    is_shared = (steps >= np.nanmin(all_steps) - 1) & (steps <= np.nanmax(all_steps) + 1)
    nearest = order[np.minimum(np.searchsorted(all_steps[order], steps[is_shared]), len(order) - 1)]
    are_alike = np.isclose(all_losses[nearest], losses[is_shared], rtol=_ALIKE, equal_nan=True)
    return bool(2 * np.count_nonzero(are_alike) <= len(are_alike))


def _goes_on_from(earlier: Candidate, later: Candidate) -> bool:
    """Say whether a log takes over from one that has fallen silent, as after a rotation or a restart of workers."""
    if later.path == earlier.path:
        return True
    (steps, _), (later_steps, _) = earlier.losses(), later.losses()
    if not (len(steps) and len(later_steps) and earlier.span_s[1] <= later.span_s[0]) or later.owner != earlier.owner:
        return False
    return bool(later_steps[0] > steps[0] and later_steps[-1] > steps[-1])


def chained(copies: Sequence[Candidate]) -> list[Candidate]:
    """Join each copy to the one that it goes on from. One that begins as that did was rewritten, and replaces it."""
    chains: list[Candidate] = []
    for later in copies:
        if earlier := next((each for each in chains if _goes_on_from(each, later)), None):
            chains.remove(earlier)
            if not np.array_equal(np.stack(earlier.losses())[:, :1], np.stack(later.losses())[:, :1], equal_nan=True):
                table = earlier.log.table.tail(0)
                table.append(later.log.table)
                later = replace(
                    later, log=replace(later.log, table=table), times_s=np.append(earlier.times_s, later.times_s)
                )
        chains.append(later)
    return chains


def _merit(each: Candidate) -> tuple[bool, bool, int, int]:
    count, weight = len(each.losses()[1]), 1 if each.path else _PRINTED_WEIGHT
    return count > 0, each.owner != "doubtful", weight * count, weight * each.log.table.size


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Put the log that gives the steps first, and leave out those that may be a neighbour's and tell another story.

    If it stays open whose the first one is, its owner is `doubtful`.
    """
    if len(candidates) == 1:
        return list(candidates)
    sure = [each for each in candidates if each.owner == "job"]
    unsure = [each for each in candidates if each.owner != "job" and not any(_disagree(each, own) for own in sure)]
    first, *others = sorted(sure + unsure, key=_merit, reverse=True)
    likely = [each for each in unsure if each.owner == "likely"]
    if first.owner == "likely" and any(itertools.starmap(_disagree, itertools.combinations(likely[:8], 2))):
        first = replace(first, owner="doubtful")
    return [first, *(each for each in others if each.owner != "doubtful" and not _disagree(each, first))]
