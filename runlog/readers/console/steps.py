"""Choosing a log's steps from the evidence of all its lines."""

import re
from dataclasses import dataclass, field

import numpy as np

from runlog.model.units import plural
from runlog.readers.console import additions, joining
from runlog.readers.console.counters import EPOCH, EPOCHS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import STEP, TOTAL_STEPS, LineGroup, aligned, with_epochs
from runlog.readers.console.pairs import MEAN
from runlog.readers.console.prefixes import CLOCK_KEY
from runlog.readers.console.training_bar import Bar, training_bar
from runlog.records.keys import IS_STEP_KEY, is_held_out, is_loss, loss_kind
from runlog.records.markers import Array
from runlog.records.series import TIME_KEY

_WEIGHT_OF_LOSS = {"plain": 1, "named": 0.5, "auxiliary": 0.05, None: 0}
_FEWEST_STEPS_OF_A_STAGE = 20
_TRAINS = re.compile(r"^lrm?$|learning.?rate|grad.?norm|train.*loss", re.IGNORECASE)  # which a last test does not
_TELLS_OF_TRAINING = re.compile(r"^lr|learning|norm|tok|tps|train|step_|samples|mem|reward", re.IGNORECASE)


@dataclass
class Choice:
    """`new_step_lines` and `restart_lines` are where training went on, and where it began again."""

    rows: LineColumns | None = None
    total_steps: int | None = None
    total_may_be_an_epoch: bool = False
    notes: list[str] = field(default_factory=list)
    new_step_lines: Array = field(default_factory=lambda: np.empty(0, int))
    restart_lines: Array = field(default_factory=lambda: np.empty(0, int))


def _is_users(group: LineGroup) -> bool:
    return group.kind.dialect is not None and not group.kind.dialect.is_built_in


def _moves(group: LineGroup) -> int:
    """How many of its lines tell of a new step."""
    lines = group.lines
    return 1 + int(np.count_nonzero(np.diff(lines[STEP]))) if STEP in lines else lines.size


def _merit(group: LineGroup) -> tuple[bool, float, int]:
    weight = max(_WEIGHT_OF_LOSS[loss_kind(key)] for key in group.training_losses)
    weight *= (3 if STEP in group.lines else 1.5 if EPOCH in group.lines else 1) * (2 if group.kind.dialect else 1)
    weight *= 1.5 if any("train" in key.lower() for key in group.training_losses) else 1
    return _is_users(group), round(np.log(weight * _moves(group)), 1), len(group.measures)


def _is_believable(group: LineGroup) -> bool:
    """A loss that has no counter and never changes may be a setting."""
    lines, losses = group.lines, [group.lines[key] for key in group.training_losses]
    return bool(lines.keys() & {STEP, EPOCH}) or lines.size > 20 or any((each != each[0]).any() for each in losses)


def _last_stage(group: LineGroup, groups: list[LineGroup]) -> LineGroup:
    """Training that begins after `group` has ended, and prints other lines, is the log's last run."""
    later = [
        each
        for each in groups
        if each.kind.role == "record" and not each.is_evaluation and each.lines[POSITION][0] > group.lines[POSITION][-1]
        if STEP in each.lines and _moves(each) >= _FEWEST_STEPS_OF_A_STAGE and any(map(_TRAINS.search, each.measures))
    ]
    if not later or _is_users(group):
        return group
    return _last_stage(max(later, key=lambda each: (bool(each.training_losses), _moves(each))), groups)


def _with_losses(groups: list[LineGroup]) -> LineGroup | None:
    candidates = [
        each
        for each in groups
        if each.kind.role == "record" and each.training_losses and each.split != "fact"
        if _is_believable(each)
    ]
    return _last_stage(max(candidates, key=_merit), groups) if candidates else None


def _evaluates_as_it_trains(group: LineGroup) -> bool:
    """Such lines tell how far training came, which the batches of a lone evaluation do not."""
    lines = group.lines
    if not (group.kind.role == "record" and group.is_evaluation and group.losses):
        return False
    if STEP not in lines:
        return EPOCH in lines and bool(np.diff(lines[EPOCH]).any())
    return group.counter in ("#global", "#step") and _moves(group) > 1 and any("train" in key for key in group.measures)


def _without_losses(groups: list[LineGroup]) -> LineGroup | None:
    candidates = [
        each
        for each in groups
        if each.kind.role == "record" and not each.is_evaluation and each.split != "fact"
        if _is_users(each)
        or (STEP in each.lines and _moves(each) > 1 and any(map(_TELLS_OF_TRAINING.search, each.measures)))
    ]
    candidates = candidates or list(filter(_evaluates_as_it_trains, groups))
    return max(candidates, key=lambda each: (_is_users(each), _moves(each)), default=None)


def _with_steps_from_above(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """A loss on a line of its own takes the step from the line that goes with it."""
    others = [each for each in groups if STEP in each.lines and each.kind.role != "bar" and not each.is_evaluation]
    for group in sorted(others, key=lambda each: each.counter != "#global") if STEP not in lines else ():
        at = aligned(group.lines, lines)
        is_near = (at >= 0) & (np.abs(group.lines[LINE][at] - lines[LINE]) <= 30)
        if len(np.unique(at[is_near])) >= 0.8 * lines.size and _moves(group) > 1:
            group.use = "gives the step"
            keys = [
                key
                for key in (STEP, TOTAL_STEPS, EPOCH, EPOCHS, TIME_KEY, CLOCK_KEY)
                if key in group.lines and key not in lines
            ]
            return LineColumns(lines | {key: group.lines[key][at] for key in keys}).take(is_near)
    return lines


def _without_inner_passes(lines: LineColumns) -> LineColumns:
    """A test pass may look just like training. It has a smaller total, and follows a whole epoch within that epoch."""
    totals = np.nan_to_num(lines.column(TOTAL_STEPS))
    starts = np.flatnonzero(np.diff(totals, prepend=-1))
    if len(starts) < 2:
        return lines
    ends, epochs = np.append(starts[1:], lines.size) - 1, lines.column(EPOCH)
    sizes, its_totals = ends + 1 - starts, totals[starts]
    follows = (
        (its_totals[1:] < its_totals[:-1]) & (lines[STEP][ends[:-1]] >= 0.5 * its_totals[:-1]) & (its_totals[1:] > 0)
    )
    recurs = np.count_nonzero(follows) > 1
    is_inner = follows & ((epochs[ends[1:]] == epochs[ends[:-1]]) if EPOCH in lines else recurs)
    return lines.take(~np.repeat(np.concatenate(([False], is_inner)), sizes))


def _one_for_each_epoch(lines: LineColumns) -> LineColumns:
    """Its last redraw. A later line that is as far along is an evaluation's, unless it has the validation loss."""
    is_new_epoch = (
        (np.diff(lines.column(EPOCH), prepend=np.nan) != 0)
        if EPOCH in lines
        else np.diff(lines[STEP], prepend=np.inf) <= 0
    )
    is_done = lines[STEP] >= lines[TOTAL_STEPS]
    epoch = np.cumsum(is_new_epoch)
    first_done = np.full(epoch[-1] + 1, np.inf)
    np.minimum.at(first_done, epoch[is_done], lines[LINE][is_done])
    is_own = lines[LINE] <= first_done[epoch]
    return lines.take(is_own).take(np.diff(epoch[is_own], append=-1) != 0)


def _printed(group: LineGroup, groups: list[LineGroup]) -> LineColumns:
    lines = with_epochs(_with_steps_from_above(group.lines, groups), groups)
    if STEP in lines:
        lines = _without_inner_passes(lines)
    if group.kind.dialect and group.kind.dialect.has_one_line_an_epoch and lines.keys() >= {STEP, TOTAL_STEPS}:
        lines = _one_for_each_epoch(lines)
    group.use = "steps"
    return lines


def _as_epochs(rows: LineColumns) -> LineColumns:
    rows = LineColumns(rows)
    rows[EPOCH] = rows.pop(STEP)
    return rows


def _progress(choice: Choice, parts: list[LineColumns]) -> None:
    new, restarts = [], []
    for lines in parts:
        counter = lines[STEP] if STEP in lines else np.arange(lines.size)
        epochs = np.nan_to_num(lines.column(EPOCH))
        changes, epoch_changes = np.diff(counter, prepend=-1), np.diff(epochs, prepend=-1)
        new.append(lines[LINE][(changes > 0) | (epoch_changes > 0) | (changes < -0.1 * counter)])
        restarts.append(lines[LINE][(epoch_changes < 0) if STEP not in lines else (changes < 0) & (epoch_changes <= 0)])
    choice.new_step_lines, choice.restart_lines = (
        max(new, key=lambda lines: (lines[-1], len(lines))),
        np.sort(np.concatenate(restarts)),
    )


def _on_the_bar(choice: Choice, bar: Bar, rows: LineColumns) -> LineColumns:
    choice.total_steps = None if bar.total_steps is None else int(bar.total_steps)
    choice.total_may_be_an_epoch, choice.notes = not bar.is_whole_run and not bar.counts_epochs, bar.notes
    return _as_epochs(rows) if bar.counts_epochs and rows.size else LineColumns(rows)


def _steps(choice: Choice, groups: list[LineGroup]) -> tuple[LineColumns, bool] | None:
    """The rows of the steps, and whether their counter is the one that is printed."""
    records = _with_losses(groups)
    bar = training_bar(groups, records or next(filter(_evaluates_as_it_trains, groups), None))
    if bar is None or not bar.rows.size:
        if records := records or _without_losses(groups):
            _progress(choice, [printed := _printed(records, groups)])
            return LineColumns(printed), True
        if bar:  # it has not moved yet, but it gives the total
            _on_the_bar(choice, bar, bar.rows)
        return None
    if records is None:
        _progress(choice, [bar.rows])
        return _on_the_bar(choice, bar, bar.rows), False
    printed = _printed(records, groups)
    rows = joining.on_the_bar(bar, records, printed)
    # Records without a step of their own may come late out of a buffer, so only the bar shows that a job lives.
    _progress(choice, [bar.rows] if rows and STEP not in printed else [printed, bar.rows])
    if rows or printed.size < 2 < bar.rows.size:
        return _on_the_bar(choice, bar, rows or bar.rows), False
    return joining.with_bar_clock(bar, printed), True


def _passed_over(groups: list[LineGroup]) -> list[str]:
    unused = [
        each for each in groups if each.use == "passed over" and each.training_losses and each.kind.role == "record"
    ]
    if not (count := sum(each.lines.size for each in unused)):
        return []
    first = min(each.lines[LINE][0] for each in unused)
    were = "was" if count == 1 else "were"
    return [f"{plural(count, 'other line')} with a loss {were} passed over, from line {first:,}. See `runlog inspect`."]


def choose(groups: list[LineGroup]) -> Choice:
    choice = Choice()
    additions.mark_evaluations(groups)
    found = _steps(choice, groups)
    steps, is_printed = found or (LineColumns({POSITION: np.empty(0, int), LINE: np.empty(0, int)}), False)
    if found is None:
        return choice
    additions.add_peaks(groups, steps)
    additions.add_companions(groups, steps)
    additions.add_tokens(groups, steps)
    counts_like_steps = is_printed and STEP in steps and not (EPOCH in steps and (np.diff(steps[STEP]) < 0).any())
    others = list(additions.evaluations(groups, steps, counts_like_steps))
    for key in [key for key in steps if key.endswith(MEAN) and not re.search("(?i)time", key)]:
        del steps[key]
    losses = [key for key in steps.own_keys() if is_loss(key) and not is_held_out(key)]
    if others or not any(np.isfinite(steps[key]).all() for key in losses):
        steps[IS_STEP_KEY] = np.ones(steps.size)
        for lines in others:
            lines[IS_STEP_KEY] = np.zeros(lines.size)
    choice.rows, choice.notes = LineColumns.stacked([steps, *others]), choice.notes + _passed_over(groups)
    return choice
