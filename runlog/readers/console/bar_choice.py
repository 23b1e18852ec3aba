"""Which of a log's progress bars is training's."""

import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runlog.readers.console.bar_lives import are_of_training, in_order, life_starts
from runlog.readers.console.bar_totals import totals_of
from runlog.readers.console.bars import COUNT, ELAPSED_S, STEP_S, TOTAL
from runlog.readers.console.counters import EPOCH, EPOCHS, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns, latest_above
from runlog.readers.console.line_groups import LineGroup, positions_of
from runlog.readers.console.odd_bars import stand_at_the_epoch_before
from runlog.readers.console.placing import with_epochs
from runlog.records.counting import goes_wrong
from runlog.records.markers import Array, is_number
from runlog.records.vocabulary import term

SMALLEST_TELLING_TOTAL = 12  # a bar of other work may count to 5 or 10 by chance

_FEWEST_MOVING_VALUES = 6
_MOST_TOTALS = 200
_NEAR_TOTAL = 0.3  # a share
_FEWEST_EPOCHS = 3
_QUICKER = 0.6  # of a training step's time, since a test has no backward pass
_NEARLY_ALWAYS = 0.8  # an evaluation may also close the job
_TIME_FACTOR = 4  # bars whose running times differ by less may count as equally long
_CLOSE_REDRAWS = 0.5  # a rival with this share of the winner's redraws is as likely


class _Merit(NamedTuple):
    """What speaks for a bar, weightiest first. Merits compare as tuples do."""

    has_loss: bool
    is_named: bool
    has_losses_printed_inside: bool
    is_unfinished: bool  # as a young run's bar is, before any loss
    time_class: int
    redraws: int

    @property
    def evidence(self) -> tuple[bool, bool, bool]:
        return self.has_loss, self.is_named, self.has_losses_printed_inside

    def is_close_to(self, best: "_Merit") -> bool:
        return self._replace(redraws=best.redraws) == best and self.redraws >= _CLOSE_REDRAWS * best.redraws


@dataclass(eq=False)
class _Candidate:
    """The redraws of one group that have one total."""

    merit: _Merit
    group: LineGroup
    lines: LineColumns

    def as_group(self) -> LineGroup:
        return LineGroup(self.group.kind, self.lines, self.group.split)

    def shows_another_loss_than(self, other: "_Candidate") -> bool:
        losses = self.group.training_losses
        if not losses or losses != other.group.training_losses:
            return False
        return not np.isclose(self.lines[losses[0]][-1], other.lines[losses[0]][-1], rtol=0.01, equal_nan=True)

    def is_finished_around(self, other: "_Candidate") -> bool:
        own, its = self.lines[POSITION], other.lines[POSITION]
        last_began = own[life_starts(self.lines)[-1]]
        return bool(last_began < its[-1] < own[-1] and self.lines[COUNT][-1] >= self.lines[TOTAL][-1])

    def is_like(self, other: "_Candidate") -> bool:
        """Tell the same bar with another total, for which there is the same evidence."""
        return self.group is other.group and self.merit.evidence == other.merit.evidence and any(self.merit.evidence)

    def overlaps(self, other: "_Candidate") -> bool:
        own, its = self.lines[POSITION], other.lines[POSITION]
        return bool(own[0] <= its[-1] and its[0] <= own[-1])


@dataclass
class Choice:
    group: LineGroup
    passes: list[LineColumns]  # the redraws for each total that is training's, in order
    is_evident: bool  # there is more evidence than a lack of rivals
    notes: list[str]
    rival: LineGroup | None  # a bar that is as likely, and shows a loss under the same name


def _is_named(group: LineGroup) -> bool:
    """Tell whether a bar is labelled as training, or shows values that move, as a GAN's or an agent's does."""
    if group.split == "train" or term("training_work").is_in(group.kind.label):
        return True
    columns = (group.lines[key] for key in group.measures)
    return any(len(np.unique(values[np.isfinite(values)])) >= _FEWEST_MOVING_VALUES for values in columns)


def _counts_what_is_printed(bar: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell a bar that runs while other lines count steps or epochs, and has the total that they state or reach."""
    if not (total := bar.lines[TOTAL][-1]) >= SMALLEST_TELLING_TOTAL:
        return False
    for group in (
        each for each in groups if each.kind.role != "bar" and not each.is_evaluation and each.lines.size > 1
    ):
        ends = [group.lines[key][-1] for key in (STEP, TOTAL_STEPS, EPOCH, EPOCHS) if key in group.lines]
        if bar.first_position < group.first_position and (total in ends or total - 1 in ends):
            return True
    return False


def _may_be_training(group: LineGroup, groups: list[LineGroup]) -> bool:
    """Rule out the bars of evaluations and of other work. A label in another script says nothing either way."""
    label = group.kind.label
    if group.is_evaluation:
        return False
    if group.training_losses:
        return True
    if term("other_work").is_in(label) and not label.startswith(("train", "epoch")):
        return False
    return _is_named(group) or not re.search("[a-z]", label) or _counts_what_is_printed(group, groups)


def _merit(group: LineGroup, lines: LineColumns, losses_at: Array) -> _Merit:
    starts = life_starts(lines)
    ends = np.append(starts[1:], lines.size) - 1
    # What the loop before it printed may come out just after a bar is first drawn.
    moved = np.minimum(starts + (lines[COUNT][starts] == 0), ends)
    inside = np.searchsorted(losses_at, lines[POSITION][ends]) > np.searchsorted(losses_at, lines[POSITION][moved])
    has_loss = any(is_number(lines[key]).any() for key in group.training_losses)
    is_named, is_done = _is_named(group), lines[COUNT][-1] >= lines[TOTAL][-1]
    return _Merit(
        has_loss=has_loss,
        is_named=is_named,
        has_losses_printed_inside=bool(inside.any()),
        is_unfinished=not (len(losses_at) or has_loss or is_named or is_done),
        time_class=round(np.log(1 + np.nansum(lines[ELAPSED_S][ends])) / np.log(_TIME_FACTOR)),
        redraws=lines.size,
    )


def _candidates(group: LineGroup, losses_at: Array) -> list[_Candidate]:
    """Split a group by its totals, without the bars that never moved."""
    totals, found = np.nan_to_num(group.lines[TOTAL]), []
    distinct = np.unique(totals)
    if not group.kind.label:  # a bare bar of one step wraps a single call
        distinct = distinct[distinct != 1]
    for total in distinct[-_MOST_TOTALS:]:
        lines = group.lines.take(totals == total)
        if lines[COUNT].max() > 0 or group.split == "train":
            found.append(_Candidate(_merit(group, lines, losses_at), group, lines))
    return found


def _with_near_totals(best: _Candidate, candidates: list[_Candidate], groups: list[LineGroup]) -> list[_Candidate]:
    """Give the best bar the lives whose totals differ only somewhat, as with batches by length or uneven folds."""
    total = best.lines[TOTAL][0]
    alike = (each for each in candidates if each is not best and each.is_like(best))
    near = [each for each in alike if abs(each.lines[TOTAL][0] - total) <= max(1, _NEAR_TOTAL * total)]
    if near:
        near = list(itertools.compress(near, are_of_training(best.lines, [each.lines for each in near], groups)))
        best.lines = LineColumns.stacked([each.lines for each in (best, *near)])
    return [each for each in candidates if each not in near]


def _is_a_closing_test(each: _Candidate, best: _Candidate, groups: list[LineGroup]) -> bool:
    """Tell one short, quick and sound pass after several epochs, for which nothing names an epoch of its own."""
    lines, last_drawn = each.lines, best.lines[POSITION][-1]
    is_one_after_several = len(life_starts(lines)) == 1 and len(life_starts(best.lines)) >= _FEWEST_EPOCHS
    is_quick = lines[STEP_S][-1] < _QUICKER * best.lines[STEP_S][-1]
    is_short_and_whole = not lines[COUNT][-1] < lines[TOTAL][-1] and lines[COUNT][-1] < best.lines[TOTAL][-1]
    if not (is_one_after_several and is_quick and is_short_and_whole and lines[POSITION][0] > last_drawn):
        return False
    headings = (other for other in groups if EPOCH in other.lines and other.kind.role == "heading")
    is_headed = any(other.last_position > last_drawn for other in headings) or np.isfinite(lines.column(EPOCH)).any()
    losses = (np.append(best.lines[key], lines[key]) for key in each.group.training_losses)
    return not is_headed and not any(map(goes_wrong, losses))


def _is_another_run(each: _Candidate, best: _Candidate, groups: list[LineGroup], spans_a_run: bool) -> bool:
    """Tell whether the same bar ran with another total before, after or between the best one's trainings."""
    if not each.overlaps(best):
        return True
    if spans_a_run:
        firsts = life_starts(best.lines)
    elif (np.diff(with_epochs(each.lines, groups).column(EPOCH)) > 0).any():  # and so is no test after each fold
        firsts = np.flatnonzero(np.diff(with_epochs(best.lines, groups).column(EPOCH)) < 0) + 1
    else:
        return False
    return bool(np.isin(best.lines.before(each.lines[POSITION]) + 1, [0, *firsts, best.lines.size]).all())


def _is_over_before_the_epochs(bar: _Candidate, groups: list[LineGroup]) -> bool:
    """Tell a bar of some preparation, which shows no loss and is not drawn while other lines count the epochs."""
    if bar.merit.has_loss or bar.group.split == "train" or EPOCH in bar.lines:
        return False
    for group in groups:
        if EPOCH in group.lines and np.count_nonzero(np.diff(group.lines[EPOCH]) > 0) >= _FEWEST_EPOCHS:
            places = np.unique(group.lines.before(bar.group.lines[POSITION]))
            starts = np.flatnonzero(np.diff(group.lines[EPOCH], prepend=np.inf) < 0)
            return bool(np.isin(places + 1, starts).all())
    return False


def _belongs_to_an_evaluation(bar: _Candidate, losses_at: Array, results_at: Array) -> bool:
    """Tell a bare bar that nearly always runs between a training's printed loss and an evaluation's result."""
    if any(bar.merit.evidence) or not len(losses_at) or not len(results_at):
        return False
    starts = bar.lines[POSITION][life_starts(bar.lines)]

    def first_below(positions: Array) -> Array:
        return np.append(positions, np.inf)[np.searchsorted(positions, starts)]

    follows_a_loss = latest_above(losses_at, starts) > latest_above(results_at, starts)
    is_between = follows_a_loss & (first_below(results_at) <= first_below(losses_at))
    return bool(is_between[0] and is_between.mean() > _NEARLY_ALWAYS)


def _finish_inner_bars(candidates: list[_Candidate]) -> None:
    """Count a bar as finished if it ran within one that is, since an inner bar clears itself short of its total."""
    for each in candidates:
        if each.merit.is_unfinished and any(other.is_finished_around(each) for other in candidates):
            each.merit = each.merit._replace(is_unfinished=False)


def _choice(best: _Candidate, candidates: list[_Candidate], groups: list[LineGroup], spans_a_run: bool) -> Choice:
    """Give the best bar its other runs, and name its closing test and its rival."""
    passes, rivals, notes = [], [], []
    for each in candidates:
        is_alike = each is not best and each.is_like(best)
        if is_alike and not spans_a_run and _is_a_closing_test(each, best, groups):
            notes.append(f"The short, quick pass from line {each.lines[LINE][0]:,} is taken for a test.")
        elif each is best or (is_alike and _is_another_run(each, best, groups, spans_a_run)):
            passes.append(each.lines)
        elif each.merit.is_close_to(best.merit):
            rivals.append(each)
    rival = next((each.as_group() for each in rivals if each.shows_another_loss_than(best)), None)
    if rivals:
        notes.append(
            f"The progress bars from lines {best.lines[LINE][0]:,} and {rivals[0].lines[LINE][0]:,} could both be the "
            "training loop. Steps and step times come from the first."
        )
    return Choice(best.group, in_order(passes) if len(passes) > 1 else passes, any(best.merit.evidence), notes, rival)


def choose(groups: list[LineGroup], losses_at: Array, spans_a_run: bool) -> Choice | None:
    """Weigh the bars.

    `losses_at` are the positions of the printed losses. With `spans_a_run`, each life of a bar is a whole training.
    """
    candidates = []
    for group in groups:
        if group.kind.role != "bar":
            continue
        group.use = "another bar"
        group.lines[COUNT] = np.round(group.lines[COUNT])  # 1.01k is not quite 1010 in binary
        group.lines[TOTAL] = totals_of(group.lines)
        stand_at_the_epoch_before(group.lines)
        if _may_be_training(group, groups):
            candidates += _candidates(group, losses_at)
    results_at = positions_of([each for each in groups if each.has_held_out_results])
    candidates = [each for each in candidates if not _belongs_to_an_evaluation(each, losses_at, results_at)]
    if not candidates:
        return None
    _finish_inner_bars(candidates)
    best = max(candidates, key=lambda each: each.merit)
    if not len(losses_at) and _is_over_before_the_epochs(best, groups):
        return None
    if not spans_a_run:
        candidates = _with_near_totals(best, candidates, groups)
    return _choice(best, candidates, groups, spans_a_run)
