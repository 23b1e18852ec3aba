"""Whether a counter that goes back begins an epoch, a resume or a new training."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from runlog.records.counting import usual_gap
from runlog.records.markers import Array, is_number

Kind = Literal["epoch", "resume", "training"]

NEARLY_DONE = 0.8  # a bar that clears itself may never show its last steps

_MOST_BOUNDARIES = 5000  # more are no trainings or resumes, but a counter that means something else
_LEVEL_ROWS = 20
_JITTER = 1.1  # an agent logs at the end of the episode that passes a round step
_MOST_REPEATED_TRAININGS = 25
_SEVERAL_TIMES, _LEAP = 3, 1.5
_MOSTLY_BACK = 0.7
_TRAININGS_PER_DOUBTFUL_RESTART = 3
_FEWEST_PASSES = 3
_MOST_UNLEARNT = 0.5  # of the fall so far; a separate training loses it all
_MOST_ROUNDS = 0.8
_RARE_REPEATS = 0.05


@dataclass(frozen=True)
class Boundary:
    """`added_steps` is what the counter lacks from here on, where it started again though the training went on."""

    row: int
    kind: Kind
    why: str
    added_steps: float = 0


@dataclass
class Course:
    """One rank's training rows in the order logged, as columns. What the log lacks is NaN."""

    steps: Array  # with earlier epochs added, where the log names its epochs
    logged_steps: Array
    totals: Array
    epochs: Array
    losses: Array
    lines: Array
    is_relabelled: Array  # a key such as `seed` or `stage` has changed
    is_new_fold: Array
    follows_a_death: Array  # under `runlog run`, which saw the job die and start again
    follows_a_notice: Array  # in which the job says that it resumes
    follows_a_start: Array  # the job has printed its opening lines again

    @cached_property
    def noise(self) -> float:
        """The spread of a loss about its trend. Second differences leave the trend out."""
        bends = np.abs(np.diff(self.losses[:5000], 2))
        return float(np.median(bends[np.isfinite(bends)])) / 1.65 if np.isfinite(bends).any() else 0.0

    @cached_property
    def has_epochs(self) -> bool:
        return bool(np.isfinite(self.epochs).any())


def keeps_what_it_learnt(losses: Array, starts: Array) -> bool:
    """Tell whether one model goes on through most of the rounds that begin at these rows."""
    before, after = losses[starts - 1], losses[starts]
    keeps_it = after - before < np.minimum(_MOST_UNLEARNT * (losses[0] - before), np.abs(before))
    return bool(keeps_it.mean() >= _MOST_ROUNDS)


def _level(losses: Array) -> float:
    """Give the mean of the losses that were logged. It is NaN if one of them is."""
    logged = losses[is_number(losses)]
    return float(logged.mean()) if len(logged) else np.nan


@dataclass
class _Fall:
    """The evidence at one place where the counter goes back. Rows are those of the course."""

    course: Course
    first: int  # where the training began
    begun: int  # where the counter last went back
    row: int
    end: int  # where it next goes back

    @cached_property
    def cadence(self) -> float:
        """The usual distance between logged steps, after the fall if that shows it."""
        after, before = slice(self.row, min(self.end, self.row + 50)), slice(max(self.begun, self.row - 50), self.row)
        for rows in (after, before, slice(self.row, self.row + 500)):
            if gap := usual_gap(self.course.steps[rows]):
                return gap
        return 1.0

    @cached_property
    def _first_loss(self) -> int:
        """The training's first row with a loss. A launch that died at once may have left a step without one."""
        losses = self.course.losses[self.first : min(self.row, self.first + _LEVEL_ROWS)]
        return self.first + int(is_number(losses).argmax())

    @property
    def reached(self) -> float:
        return float(self.course.steps[self.row - 1])

    @property
    def is_at_the_beginning(self) -> bool:
        course, row = self.course, self.row
        step, first_step = course.steps[row], course.steps[self._first_loss]
        # A short way back to the second step may be a resume from the first.
        is_far_back = self.reached >= 10 * step
        if step <= self.cadence * _JITTER:
            return bool(step <= first_step * _JITTER or is_far_back or course.totals[row] != course.totals[row - 1] > 0)
        if course.epochs[row] <= 1 <= course.epochs[row - 1] - 2 and course.logged_steps[row] <= self.cadence:
            return True  # one training counts its epochs from 0, and the next from 1
        return bool(step <= first_step and (is_far_back or step == first_step <= 3 * self.cadence))

    @property
    def reached_its_total(self) -> bool:
        total = self.course.totals[self.row - 1]
        before = self.course.steps[max(self.begun, self.row - 2) : self.row]
        return bool(self.reached + max(1, before[-1] - before[0]) >= total > 0)

    @property
    def ends_a_round_epoch(self) -> bool:
        """Whether it stopped after 10, 20 or 50 epochs, as a plan does and a crash seldom does."""
        epochs = self.course.epochs[self.begun : self.row]
        count = epochs[-1] + (epochs[0] == 0)
        return bool(
            count % 10 == 0 < count
            and np.count_nonzero(epochs == epochs[-1]) >= np.count_nonzero(epochs == epochs[-1] - 1)
        )

    @property
    def ends_an_epoch(self) -> bool:
        """Whether it stopped just at the end of an epoch's batches, and then counts its epochs anew."""
        course, rows = self.course, slice(self.begun, self.row)
        batches, epochs = course.logged_steps[rows], course.epochs[rows]
        counts_within_epochs, is_last_batch = self.reached > batches[-1], batches[-1] == batches.max()
        return bool(counts_within_epochs and is_last_batch and course.epochs[self.row] < epochs[-1])

    @property
    def changes_the_epochs_length(self) -> bool:
        """Whether epochs have other numbers of steps before and after, as with other data or another batch size."""
        course, rows = self.course, [self.row - 1, self.end - 1]
        earlier_epochs = course.epochs[rows] - course.epochs[[self.first, self.row]]
        before, after = (course.steps[rows] - course.logged_steps[rows]) / earlier_epochs
        return bool(earlier_epochs.min() > 0 and abs(after - before) > 0.05 * before > 0)

    @cached_property
    def _level_rows(self) -> int:
        return max(1, min(_LEVEL_ROWS, (self.row - self.begun) // 8, self.end - self.row))

    @cached_property
    def _levels(self) -> list[float]:
        """The loss at the training's start, before the fall, and after it."""
        width = self._level_rows
        return [_level(self.course.losses[at : at + width]) for at in (self._first_loss, self.row - width, self.row)]

    @property
    def loss_has_multiplied(self) -> bool:
        """Whether it is several times what it was, which a start that was far higher would hide."""
        _, before, after = self._levels
        return after > _SEVERAL_TIMES * before > 0 and after - before > 3 * self.course.noise

    @property
    def loss_leaps(self) -> bool:
        """Whether the first losses after the fall are far above the last ones, which a quick descent would hide."""
        before, firsts = self._levels[1], self.course.losses[self.row : min(self.row + 2, self.end)]
        return bool(firsts[0] > _LEAP * before > 0 and firsts.min() - before > 6 * self.course.noise)

    @property
    def unlearns_many_passes(self) -> bool:
        """Whether the loss is back at its start after several passes, in which it had fallen far."""
        start, before, _ = self._levels
        follows_many = self.row - self.first >= _FEWEST_PASSES * (self.row - self.begun)
        has_learnt = start - before > max(0.3 * start, 3 * self.course.noise) and before > 0
        # A blow-up comes within a pass, or goes far beyond the start.
        opens_high = bool((self.course.losses[self.row : self.row + 2] > (start + before) / 2).all())
        return follows_many and has_learnt and opens_high and 0.8 < (self.loss_is_back_by or 0) < 1.3

    @property
    def begins_anew(self) -> bool:
        """Whether the loss shows a new training, where no step goes back."""
        back_by, (start, _, after) = self.loss_is_back_by, self._levels
        if np.isfinite(self.course.epochs[self.row]):
            return bool(self.course.follows_a_start[self.row]) if back_by is None else back_by >= _MOSTLY_BACK
        # With no counter at all, a loss far beyond its start may be a blow-up.
        return (back_by or 0) >= _MOSTLY_BACK and after < _LEAP * start

    @cached_property
    def loss_is_back_by(self) -> float | None:
        """How far the loss went back up, where 1 is all the way to its start. None if the curve cannot tell."""
        start, before, after = self._levels
        noise = 3 * self.course.noise / np.sqrt(self._level_rows)
        if not np.isfinite([start, before, after]).all():
            return None
        if start - before < max(noise, 0.05 * abs(start)) or start == before:  # it had not learnt much to lose
            return 1.0 if after - before > max(2 * noise, 0.1 * abs(before)) else None
        return (
            0.0
            if abs(after - before) < noise and start - after > 2 * noise
            else float((after - before) / (start - before))
        )


def _start_again(fall: _Fall, passes_alike: int, passes_go_on: bool | None) -> Boundary:
    """Judge a counter that is back at its beginning.

    `passes_alike` is how many stretches of the log end at the same count as this one, and `passes_go_on` whether the
    loss goes on across most of their ends.
    """
    course, row, back_by = fall.course, fall.row, fall.loss_is_back_by
    added = fall.reached + (course.steps[row] == 0)
    is_whole = fall.reached_its_total or (passes_alike > 1 and row - fall.begun > 1)
    has_same_total = not abs(course.totals[row] - course.totals[row - 1]) > 0
    if is_whole and has_same_total and not fall.unlearns_many_passes:
        # Where the log names its epochs, only an outer loop, such as federated rounds, repeats them many times.
        is_an_outer_loop = passes_alike > _MOST_REPEATED_TRAININGS and passes_go_on
        may_be_a_loop = (not course.has_epochs or is_an_outer_loop) and not course.follows_a_start[row]
        has_evidence = fall.reached_its_total or is_number(course.losses[fall.begun : row]).any()
        if may_be_a_loop and (passes_go_on or (passes_go_on is None and passes_alike > 2 and has_evidence)):
            return Boundary(
                row,
                "epoch",
                "the step counter reached its total, and the loss continues",
                max(added, np.nan_to_num(course.totals[row - 1])),
            )
    if is_whole or fall.ends_a_round_epoch or (fall.ends_an_epoch and not course.follows_a_notice[row]):
        return Boundary(row, "training", "the previous training ran to its end")
    if fall.changes_the_epochs_length:
        return Boundary(row, "training", "the epoch starts again, and has another length")
    if back_by is not None and abs(back_by) < 0.2 and not fall.loss_has_multiplied and not fall.loss_leaps:
        return Boundary(row, "resume", "the step counter restarts, but the loss continues", added)
    return Boundary(row, "training", "the step counter and the loss start again")


def _candidate_rows(course: Course) -> Array:
    """Find the rows at which something goes back, or a new fold begins."""
    steps, epochs = course.steps, course.epochs
    is_candidate = (steps[1:] < steps[:-1]) | course.is_new_fold[1:] | ((epochs[1:] < epochs[:-1]) & (epochs[1:] <= 1))
    is_candidate |= (course.follows_a_start & ~np.isfinite(course.logged_steps) & ~np.isfinite(epochs))[1:]
    is_repeat, rises = steps[1:] == steps[:-1], steps[1:] > steps[:-1]
    is_first_step = steps[1:] == steps.min()
    if is_repeat.any() and rises.any() and np.mean(is_repeat & ~is_first_step) < _RARE_REPEATS:
        # A training of one row repeats the first step. A step 0 may be a trial pass, unless a launch follows.
        gaps = np.diff(course.lines.astype(float))
        is_apart = (gaps > 3 * np.median(gaps[rises])) | course.is_relabelled[1:]
        is_counted = (steps[1:] > 0) | (steps[1:] == epochs[1:])
        is_another = (course.losses[1:] != course.losses[:-1]) | (gaps > 2)  # a seed repeats its loss
        is_apart &= is_number(course.losses[1:])  # a report of progress may come before the first step is done
        is_another &= (gaps > 0) | (course.lines[1:] == 0)  # and no redraw of one line
        is_candidate |= is_repeat & is_first_step & is_another & (is_apart | is_counted)
    return np.flatnonzero(is_candidate) + 1


def _go_on_across_passes(falls: list[_Fall]) -> dict[float, bool | None]:
    """Vote, for each count at which stretches end, on whether the loss goes on. One noisy end cannot decide alone."""
    backs: dict[float, list[float]] = {}
    for fall in falls:
        if fall.is_at_the_beginning and fall.loss_is_back_by is not None:
            backs.setdefault(fall.reached, []).append(1 if fall.loss_has_multiplied else fall.loss_is_back_by)
    return {reached: bool(np.median(each) < 0.5) for reached, each in backs.items()}


def _as_the_other_starts(found: list[Boundary], course: Course) -> list[Boundary]:
    """Take a count from the start whose loss seems to go on for a new training, where nearly all the others are."""
    doubtful = {each.row for each in found if each.added_steps}
    doubtful -= set(np.flatnonzero(course.follows_a_death).tolist())
    if sum(each.kind == "training" for each in found) < _TRAININGS_PER_DOUBTFUL_RESTART * len(doubtful):
        return found
    why = "the step counter starts again, as it does for the other trainings"
    return [Boundary(each.row, "training", why) if each.row in doubtful else each for each in found]


def boundaries(course: Course) -> list[Boundary]:
    """Label each place where the counter goes back, or where a key says that another training begins."""
    rows = _candidate_rows(course).tolist()
    if len(rows) > _MOST_BOUNDARIES:
        return []
    edges = list(zip([0, *rows], rows, [*rows[1:], len(course.steps)]))
    go_on = _go_on_across_passes([_Fall(course, 0, *each) for each in edges])
    ends = dict(zip(*np.unique(course.steps[[row - 1 for row in rows] + [-1]], return_counts=True)))
    found, first = [], 0
    for begun, row, end in edges:
        fall = _Fall(course, first, begun, row, end)
        goes_back = course.steps[row] <= fall.reached
        if course.is_new_fold[row] or (course.is_relabelled[row] and (fall.is_at_the_beginning or not goes_back)):
            boundary = Boundary(row, "training", "a logged label, such as the fold, changes")
        elif not goes_back:
            if not fall.begins_anew:
                continue  # an inner loop of epochs, or a resume
            why = "the job is started again" if course.follows_a_start[row] else "the epoch and the loss start again"
            boundary = Boundary(row, "training", why)
        elif fall.is_at_the_beginning:
            boundary = _start_again(fall, ends[fall.reached], go_on.get(fall.reached))
        else:
            boundary = Boundary(row, "resume", "the step counter goes back to an earlier step")
        if boundary.kind == "training" and course.follows_a_death[row]:
            boundary = Boundary(row, "resume", "the job died, and was started again from scratch")
        first = row if boundary.kind == "training" else first
        found.append(boundary)
    return _as_the_other_starts(found, course)


def epochs_before_passes(course: Course, starts: Array) -> Array:
    """Count the epochs before each pass of a progress bar that names none. `starts` are the passes' first rows.

    A pass is the next epoch if the one before was nearly complete, unless the loss starts again after most such passes.
    Any other counts from 0 again, and `boundaries` later says whether it is a resume or a new training.
    """
    edges = [*starts.tolist(), len(course.steps)]
    falls = [_Fall(course, 0, *each) for each in zip(edges, edges[1:], edges[2:])]
    go_on = _go_on_across_passes(falls[:_MOST_BOUNDARIES])
    before = np.zeros(len(starts))
    for index, fall in enumerate(falls):
        was_cut_short = fall.reached < NEARLY_DONE * course.totals[fall.row - 1]
        in_its_training = replace(fall, first=edges[index - int(before[index])])
        if not was_cut_short and go_on.get(fall.reached, True) and not in_its_training.unlearns_many_passes:
            before[index + 1] = before[index] + 1
    return before


def after_false_starts(counts: Array, launches: Array) -> Array:
    """Find the first row of each launch that follows one which never got past the first count, and begins there too.

    A slow rank also prints its opening lines late, but then the first count has fewer rows below them than the next.
    """
    firsts = np.flatnonzero(np.diff(launches, prepend=np.nan) != 0)[:_MOST_BOUNDARIES]
    parts, found = np.split(counts, firsts[1:]), []
    for row, before, own in zip(firsts[1:], parts, parts[1:]):
        rows_of_each = np.unique(own, return_counts=True)[1]
        if before.max() == own[0] == counts.min() and rows_of_each[0] == rows_of_each[:2].max():
            found.append(row)
    return np.array(found, int)
