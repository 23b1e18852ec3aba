"""What a check yields: a defect, and the episodes of neighbouring rows in which it shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from runlog.model.finding import Place, Severity
from runlog.model.units import plural
from runlog.records.markers import Array
from runlog.timeline.columns import ATTEMPT, FILE, HAS_STEP, IS_PLACED, LINE, line_of
from runlog.timeline.evaluations import EPOCH_FILE, EPOCH_NUMBER
from runlog.timeline.rows import Rows, starts_of_runs
from runlog.timeline.run import Run


@dataclass
class Defect:
    """Every episode of one fault in one field. `say` gives the message for the episode of an index."""

    places: Sequence[Place]
    say: Callable[[int], str]
    field: str | None = None
    hint: str | None = None  # in place of the rule's own
    count: int | None = None  # of all rows, where summing the places would be slow
    at_most: Severity = "error"
    is_mild: bool = False  # nobody need act on it, so a rule that only warns makes it a note
    may_pass: bool = False  # its last episode is of a kind that ends by itself, so it stops no job
    ending: str = ""  # what to add when the episodes are told as one
    is_told_whole: bool = False  # the message already covers every episode
    headline: str | None = None  # a sentence for the top of a summary
    bad_from_step: int | None = None  # the fault spoils the weights from this step to the end
    gpu: int | None = None
    rank: int | None = None
    tensor: str | None = None
    earlier_training: int | None = None  # its place in the file, if the defect is not the present training's


def single(place: Place, message: str, field: str | None = None, hint: str | None = None) -> Defect:
    """Make a defect of one episode."""
    return Defect([place], lambda _: message, field, hint)


class Episodes(Sequence[Place]):
    """The places of the rows in `hits`. Each is made only when asked for, since there may be a million.

    An episode goes on until more than `bridge` steps are sound. A row outside `seen` says nothing either way.
    """

    def __init__(
        self, run: Run, rows: Rows, hits: Array, field: str | None = None, *, seen: Array | None = None, bridge: int = 0
    ) -> None:
        self._run, self.rows, self.field = run, rows, field
        self.value_at: Callable[[int], Any] = lambda row: float(rows[field][row]) if field and field in rows else None
        hit_rows = np.flatnonzero(hits)
        is_new_step = starts_of_runs(rows[ATTEMPT], rows["step"]) if run.ranks > 1 else None
        if seen is None and is_new_step is None:
            position = hit_rows
        elif is_new_step is None:
            position = np.cumsum(seen | hits)[hit_rows]
        else:
            step_numbers = np.cumsum(is_new_step)
            position = step_numbers[hit_rows]
            if seen is not None:
                position = np.searchsorted(np.unique(step_numbers[seen | hits]), position)
        is_apart = (np.diff(position) > 1 + bridge) | (np.diff(rows[ATTEMPT][hit_rows]) != 0)
        begins = np.flatnonzero(np.concatenate(([True], is_apart)))
        self.first, self.last = hit_rows[begins], hit_rows[np.append(begins[1:], len(hit_rows)) - 1]
        self._counts, self.row_count = np.diff(begins, append=len(hit_rows)), len(hit_rows)

    def __len__(self) -> int:
        return len(self.first)

    @overload
    def __getitem__(self, index: int) -> Place: ...
    @overload
    def __getitem__(self, index: slice) -> list[Place]: ...
    def __getitem__(self, index: int | slice) -> Place | list[Place]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        first, last = int(self.first[index]), int(self.last[index])
        return place_of(self._run, self.rows, first, last, int(self._counts[index]), self.value_at(first), self.field)

    def when(self, index: int) -> str:
        """Say when an episode was, such as `at step 57`, or `from step 57 (3 steps)`."""
        place, unit = self[index], self._run.step_unit
        if EPOCH_NUMBER in self.rows:
            epoch = self.rows[EPOCH_NUMBER][self.first[index]]
            return f"from epoch {epoch} ({place.count:,} epochs)" if place.count > 1 else f"at epoch {epoch}"
        is_a_step_a_row = self._run.ranks == 1 and self._run.cadence in (1, None)
        rows = f" ({plural(place.count, unit if is_a_step_a_row else 'row')})" if place.count > 1 else ""
        if place.step is None:
            return f"on a row without a step{rows}"
        return f"{'at' if place.step == place.last_step else 'from'} {unit} {place.step}{rows}"

    def lasting_from_step(self) -> int | None:
        """Return the step at which the last episode began, if it goes on to the run's last step."""
        last, steps = self[-1], self._run.surviving
        is_at_the_end = steps.size and last.last_step == steps["step"][-1] and last.attempt == steps[ATTEMPT][-1]
        return last.step if is_at_the_end else None

    def defect(self, say: Callable[[int], str], hint: str | None = None) -> Defect:
        return Defect(self, say, self.field, hint, self.row_count)


def place_of(run: Run, rows: Rows, first: int, last: int, count: int, value: Any, field: str | None = None) -> Place:
    def step(row: int) -> int | None:
        return int(rows["step"][row]) if rows[IS_PLACED if IS_PLACED in rows else HAS_STEP][row] else None

    line = int(rows[line_of(field) if field and line_of(field) in rows else LINE][first])
    file = rows[EPOCH_FILE][first] if EPOCH_FILE in rows else run.file_of(int(rows[FILE][first]))
    return Place(file, line or None, step(first), step(last), count, value, int(rows[ATTEMPT][first]))


def place_from(run: Run, rows: Rows, first: int, value: Any, field: str | None = None) -> Place:
    """Make the place of a fault that goes on from the row `first` to the last."""
    return place_of(run, rows, first, rows.size - 1, rows.size - first, value, field)
