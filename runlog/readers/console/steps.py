"""Making a console log's rows from its groups of lines, stage by stage."""

from dataclasses import dataclass, field

import numpy as np

from runlog.model.units import plural
from runlog.readers.console import (
    closing_summary,
    companions,
    evaluations,
    joining,
    placing,
    ranking,
    rounds,
    running_means,
    running_sums,
    scores,
    stated_places,
)
from runlog.readers.console.bars import TOTAL
from runlog.readers.console.counters import EPOCH, EPOCHS, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.pairs import DECIMAL_COMMA, MEAN
from runlog.readers.console.stages import stages_of
from runlog.readers.console.training_bar import Bar, training_bar
from runlog.records.keys import IS_STEP_KEY, TRAINING_KEY, is_held_out, is_loss, of_line, says
from runlog.records.markers import Array

_MOST_TEST_PASSES = 3  # in a row; more are the epochs of another training


@dataclass
class Steps:
    """`new_step_lines` and `restart_lines` are where training went on, and where its counter went back."""

    rows: LineColumns | None = None
    total_steps: int | None = None
    total_may_be_an_epoch: bool = False
    notes: list[str] = field(default_factory=list)
    new_step_lines: Array = field(default_factory=lambda: np.empty(0, int))
    restart_lines: Array = field(default_factory=lambda: np.empty(0, int))
    is_counter_printed: bool = False  # or else it is a bar's
    steps_per_pass: int | None = None


def _in_short_second_passes(lines: LineColumns) -> Array:
    """Mark test passes that state no total, where nearly every epoch has a short pass after a far longer one."""
    is_new_epoch = np.diff(lines.column(EPOCH), prepend=np.nan) > 0
    starts = np.flatnonzero((np.diff(lines[STEP], prepend=np.inf) < 0) | is_new_epoch)
    sizes, epochs = np.diff(starts, append=lines.size), lines.column(EPOCH)[starts]
    is_second = np.append(False, (epochs[1:] == epochs[:-1]) & (2 * sizes[1:] < sizes[:-1]))
    is_usual = np.count_nonzero(is_second) >= max(3, 0.4 * len(starts))
    return np.repeat(is_second, sizes) if is_usual and starts[0] == 0 else np.zeros(lines.size, bool)


def _in_test_passes(lines: LineColumns) -> Array:
    """Mark test passes that look just like training. One has a smaller total, and follows within an epoch."""
    if TOTAL_STEPS not in lines:
        return _in_short_second_passes(lines)
    totals = np.nan_to_num(lines[TOTAL_STEPS])
    starts = np.flatnonzero(np.diff(totals, prepend=-1))
    if len(starts) < 2:
        return np.zeros(lines.size, bool)
    ends, epochs = np.append(starts[1:], lines.size) - 1, lines.column(EPOCH)
    sizes, its_totals = ends + 1 - starts, totals[starts]
    follows = (
        (its_totals[1:] < its_totals[:-1]) & (lines[STEP][ends[:-1]] >= 0.5 * its_totals[:-1]) & (its_totals[1:] > 0)
    )
    is_within_an_epoch = (epochs[starts[1:]] == epochs[ends[:-1]]) & (epochs[ends[1:]] == epochs[ends[:-1]])
    passes = np.cumsum(np.diff(lines[STEP], prepend=0) < 0)
    recurs = (np.count_nonzero(follows) > 1) & (passes[ends] - passes[starts] < _MOST_TEST_PASSES)[1:]
    is_inner = follows & (is_within_an_epoch if EPOCH in lines else recurs)
    return np.repeat(np.append(False, is_inner), sizes)


def _printed(group: LineGroup, groups: list[LineGroup]) -> LineColumns:
    """Give a group's lines their step and epoch, and leave out those that are no training steps."""
    if by_round := rounds.with_rounds(group, groups):
        group.use = "steps"
        return by_round
    lines = placing.with_gaps_filled(group, groups)
    lines = placing.with_epochs(placing.with_steps_from_above(lines, groups, group.is_evaluation), groups)
    if STEP in lines:
        if (is_tested := _in_test_passes(lines)).any():
            group.test_passes = LineGroup(group.kind, lines.take(is_tested), "val", group.counter)
            lines = lines.take(~is_tested)
        lines = placing.with_stated_total(lines, groups)
    if group.kind.dialect and group.kind.dialect.has_one_line_an_epoch and lines.keys() >= {STEP, TOTAL_STEPS}:
        lines = running_means.one_for_each_epoch(lines, group, groups)
    group.use = "steps"
    return LineColumns(lines)


def _with_progress(steps: Steps, sources: list[LineColumns]) -> Steps:
    """Add the lines at which these sources show the job going on, which tell a death from an error that it outlived."""
    new, restarts = [], []
    for lines in sources:
        counter = lines[STEP] if STEP in lines else np.arange(lines.size)
        changes, epoch_changes = np.diff(counter, prepend=-1), np.diff(np.nan_to_num(lines.column(EPOCH)), prepend=-1)
        new.append(lines[LINE][(changes > 0) | (epoch_changes > 0) | (changes < -0.1 * counter)])
        restarts.append(lines[LINE][(changes < 0) & (epoch_changes <= 0) if STEP in lines else epoch_changes < 0])
    steps.new_step_lines = max(new, key=lambda lines: (lines[-1:].sum(), len(lines)))
    steps.restart_lines = np.sort(np.concatenate(restarts))
    return steps


def _on_the_bar(bar: Bar, rows: LineColumns) -> Steps:
    rows = LineColumns(rows)
    if bar.counts_epochs and rows.size:
        rows[EPOCH], rows[EPOCHS] = rows.pop(STEP), rows.pop(TOTAL_STEPS, rows[TOTAL])
    total_steps = None if bar.total_steps is None else int(bar.total_steps)
    steps = Steps(rows if rows.size else None, total_steps, not bar.is_whole_run and not bar.counts_epochs, bar.notes)
    totals = bar.redraws[TOTAL]
    if len(totals) and np.isfinite(totals).all() and np.ptp(totals) == 0:
        steps.steps_per_pass = int(totals[0])
    return steps


def _training_rows(groups: list[LineGroup], records: LineGroup | None) -> Steps:
    """Take the steps from the printed records, from the training bar, or from both."""
    bar = training_bar(groups, records or next(filter(ranking.evaluates_as_it_trains, groups), None))
    if bar is None or not bar.rows.size:
        if records := records or ranking.without_losses(groups):
            printed = _printed(records, groups)
            return _with_progress(Steps(printed, is_counter_printed=True), [printed])
        return _on_the_bar(bar, bar.rows) if bar else Steps()  # a bar that has not moved yet still gives the total
    if records is None:
        if bar.rival:
            _leave_the_loss_open(bar.rows, bar.redraws[LINE][0], bar.rival)
        return _with_progress(_on_the_bar(bar, bar.rows), [bar.rows])
    printed = _printed(records, groups)
    companions.add_values([each for each in groups if each.training_losses], printed)  # the rest of a block
    rows = joining.on_the_bar(bar, records, printed)
    if rows or printed.size < 2 < bar.rows.size:
        steps = _on_the_bar(bar, rows or bar.rows)
    else:
        steps = Steps(LineColumns(joining.with_bar_clock(bar, printed)), is_counter_printed=True)
    # Records without a step of their own may come late out of a buffer, so only the bar shows that a job lives.
    return _with_progress(steps, [bar.rows] if rows and STEP not in printed else [printed, bar.rows])


def _leave_the_loss_open(rows: LineColumns, first_line: int, rival: LineGroup) -> None:
    """Name two equally likely losses for their first lines. The timeline then takes neither, and offers both."""
    key = rival.training_losses[0]
    at = placing.aligned(rows, rival.lines)
    if key in rows:
        rows[of_line(key, first_line)] = rows.pop(key)
        rows.put(of_line(key, rival.lines[LINE][0]), at[at >= 0], rival.lines[key][at >= 0])
        rival.use = "may be the steps"


def _left_out(passes: LineGroup) -> str:
    count, first = plural(passes.lines.size, "line"), passes.lines[LINE][0]
    return f"Short passes that look like tests are not counted as steps: {count}, from line {first:,}."


def _of_stage(groups: list[LineGroup]) -> Steps:
    ranked = ranking.with_losses(groups)
    steps = _training_rows(groups, ranked[0] if ranked else None)
    if (rows := steps.rows) is None:
        return steps
    if counted := closing_summary.with_steps(rows, groups):
        rows, steps.is_counter_printed = counted, False
        steps.notes.append(closing_summary.NOTE)
    if rival := ranking.close_rival(ranked):
        _leave_the_loss_open(rows, ranked[0].lines[LINE][0], rival)
    steps.notes += running_sums.keep_totals(rows)
    companions.add_peaks(groups, rows)
    companions.add_values(groups, rows)
    test_passes = [each.test_passes for each in groups if each.test_passes]
    steps.notes += map(_left_out, test_passes)
    closing_summary.add_mean_loss(groups, rows)
    companions.add_closing_nan(groups, rows)
    if note := companions.add_clock(groups, rows):
        steps.notes.append(note)
    if STEP in rows:
        companions.add_step_times(groups, rows)
    companions.add_tokens(groups, rows)
    companions.add_loss_scale(groups, rows)
    steps.total_steps = steps.total_steps or placing.planned_steps(groups, rows)
    placing.add_labels(groups, rows)
    placing.add_resumes(groups, rows)
    counts_within_epochs = EPOCH in rows and STEP in rows and (np.diff(rows[STEP]) < 0).any()
    counts_like_steps = steps.is_counter_printed and STEP in rows and not counts_within_epochs
    groups = [*groups, *test_passes]
    others = list(evaluations.rows_of(groups, rows, counts_like_steps))
    others += evaluations.ruined_last_pass(groups, rows, others)
    others += evaluations.ruined_test(groups, rows)
    others += scores.rows_of(groups, rows)
    if not counts_like_steps:
        stated_places.place_by_epoch(others, groups, rows)
    stated_places.place_by_step(others, groups, rows)
    for key in [key for key in rows if key.endswith(MEAN) and not says(key, "time")]:
        del rows[key]
    losses = [key for key in rows.own_keys() if is_loss(key) and not is_held_out(key)]
    if others or len(losses) > 1 or not any(np.isfinite(rows[key]).all() for key in losses):
        rows[IS_STEP_KEY] = np.ones(rows.size)
        for lines in others:
            lines[IS_STEP_KEY] = np.zeros(lines.size)
    steps.rows = LineColumns.stacked([rows, *others])
    return steps


def _one_after_another(stages: list[tuple[Steps, bool]]) -> Steps:
    """Join the stages' rows. The total and the notes are the last one's."""
    last = stages[-1][0]
    numbers = np.cumsum([begins_a_training for _, begins_a_training in stages])
    rows = [
        LineColumns(steps.rows | {TRAINING_KEY: np.full(steps.rows.size, float(number))})
        for (steps, _), number in zip(stages, numbers)
        if steps.rows
    ]
    restart_lines = [steps.restart_lines for steps, _ in stages] + [steps.new_step_lines[:1] for steps, _ in stages[1:]]
    last.rows = LineColumns.stacked(rows) if rows else None
    last.new_step_lines = np.concatenate([steps.new_step_lines for steps, _ in stages])
    last.restart_lines = np.sort(np.concatenate(restart_lines))
    return last


def _not_read(groups: list[LineGroup]) -> list[str]:
    """Say which lines with a loss gave no figure."""
    notes = []
    if unused := [each for each in groups if each.use == "passed over" and each.training_losses and each.is_record]:
        count, first = sum(each.lines.size for each in unused), min(each.lines[LINE][0] for each in unused)
        were = "was" if count == 1 else "were"
        notes.append(
            f"{plural(count, 'other line')} with a loss {were} passed over, from line {first:,}. See `runlog inspect`."
        )
    if echoed := [each for each in groups if each.echoes and each.use in ("steps", "evaluations")]:
        count, first = sum(each.echoes for each in echoed), min(each.lines[LINE][0] for each in echoed)
        notes.append(f"Records are printed more than once, so {count:,} copies are left out, from line {first + 1:,}.")
    if commas := [each.lines[LINE][0] for each in groups if DECIMAL_COMMA in each.lines]:
        notes.append(
            f"The loss has a comma, from line {min(commas):,}, and is not read. Print it with a decimal point."
        )
    return notes


def steps_of(groups: list[LineGroup]) -> Steps:
    stages = [(_of_stage(its_groups), begins_a_training) for its_groups, begins_a_training in stages_of(groups)]
    steps = stages[0][0] if len(stages) == 1 else _one_after_another(stages)
    if steps.rows:
        steps.notes += _not_read(groups)
    return steps
