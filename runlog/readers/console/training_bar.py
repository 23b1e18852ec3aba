"""The redraws of training's progress bar, as steps with a clock."""

import itertools
from dataclasses import dataclass

import numpy as np

from runlog.readers.console import bar_choice, bar_lives, odd_bars
from runlog.readers.console.bars import COUNT, ELAPSED_S, IS_LIGHTNINGS, IS_ROUNDED, STEP_S, TOTAL
from runlog.readers.console.counters import EPOCH, EPOCHS, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.placing import with_epochs
from runlog.records import counting
from runlog.records.keys import is_held_out, is_loss, loss_kind
from runlog.records.markers import ABSENT, Array, finite_or_absent, is_number
from runlog.records.segments.falls import Course, epochs_before_passes

LIFE = "@life"  # a bar begins a new one each time that it starts again
FINE_CLOCK = "@fine clock"  # the clock at the end of each life, with the fractions of a second that it does not show
BAR_CLOCK_KEY, BAR_RATE_KEY = "_bar_elapsed(s)", "_bar_rate(it/s)"

_CARRIED = "@carried steps"  # by which the earlier epochs were longer than this one
_OF_VARYING_EPOCHS = "The step starts again in each epoch, so the earlier epochs' steps are added. Their totals differ."

_LEAP_REDRAWS = 20  # a first count this many usual moves ahead is a leap
_SHORT_LEAP_REDRAWS = 2  # whole seconds cannot show so short a one, but the bar's first rate can
_LEAP_TIME = 0.1  # of the time that its steps would have taken
_CLOCK_ERROR_S = 0.6  # half a tick, and a little
_RATE_ERROR = 0.005  # of a rate with three digits
_NEARLY_ALL = 0.9
_CLOCKED_STEP_S = 20  # from here a clock that ticks in seconds times a step better than the bar's smoothed rate


@dataclass
class Bar:
    redraws: LineColumns  # all of them, with their lives and steps
    rows: LineColumns  # one for each step that was shown
    counts_epochs: bool
    total_steps: float | None
    is_whole_run: bool  # or else its total may be one epoch's
    notes: list[str]
    rival: LineGroup | None = None


def _course(lines: LineColumns, losses: list[str]) -> Course:
    """Gather a bar's evidence for the segmenter. A life's first redraws have no loss yet, and take the next one."""
    loss = lines.column(losses[0] if losses else "")
    shown = np.flatnonzero(is_number(loss))
    loss = np.append(loss[shown], ABSENT)[np.searchsorted(shown, np.arange(lines.size))]
    never = np.zeros(lines.size, bool)
    return Course(
        steps=lines[COUNT],
        logged_steps=lines[COUNT],
        totals=lines[TOTAL],
        epochs=lines.column(EPOCH),
        losses=loss,
        lines=lines[LINE],
        is_relabelled=never,
        is_new_fold=never,
        follows_a_death=never,
        follows_a_notice=never,
        follows_a_start=never,
    )


def _epochs_of_lives(
    lines: LineColumns, starts: Array, spans_a_run: bool, losses: list[str]
) -> tuple[Array, float | None]:
    """Count the epochs that precede each life, and those of the whole run. Where no label says, the segmenter does."""
    # A label may change just before the count starts again, or just after.
    is_within = (lines[COUNT] > 0) & ~(lines[COUNT] >= lines[TOTAL])
    shown, within = (np.where(rows, lines.column(EPOCH), np.nan) for rows in (lines[COUNT] > 0, is_within))
    lowest, highest = np.fmin.reduceat(within, starts), np.fmax.reduceat(within, starts)
    if spans_a_run or np.mean(highest > lowest) > 0.5:
        return np.zeros(len(starts)), 1
    epochs = np.where(np.isfinite(highest), highest, np.fmax.reduceat(shown, starts))
    if not np.isfinite(epochs).any() or (epochs[np.isfinite(epochs)] % 1).any():
        return epochs_before_passes(_course(lines, losses), starts), None
    known = np.append(epochs, 0) if IS_LIGHTNINGS in lines else epochs  # it counts from 0
    before, stated = np.nan_to_num(epochs - counting.first_epoch(known)), lines.column(EPOCHS)[-1]
    if not np.isfinite(stated):
        return before, None
    if IS_LIGHTNINGS in lines and stated >= 0:  # it states the last epoch's number
        return before, stated + 1
    return before, counting.epoch_count(known, stated)


def _fine_clock_s(lines: LineColumns, life: Array, spent_s: Array, attempt_starts: Array) -> Array:
    """Time each complete life by its closing rate, which is its mean, where that agrees with its whole seconds."""
    by_rate_s, is_done = lines[COUNT] * lines[STEP_S], lines[COUNT] >= lines[TOTAL]
    agrees = is_done & (np.abs(by_rate_s - lines[ELAPSED_S] - 0.5) <= _CLOCK_ERROR_S)
    fine_s = spent_s.copy()
    fine_s[life[agrees]] = by_rate_s[agrees]
    ends_s = np.cumsum(fine_s)
    return np.where(is_done, (ends_s - (ends_s - fine_s)[attempt_starts])[life], ABSENT)


def _counted(lines: LineColumns, spans_a_run: bool, losses: list[str]) -> tuple[LineColumns, float | None]:
    """Add the steps and the time of earlier epochs, and drop the redraws of processes that lag."""
    starts = bar_lives.life_starts(lines)
    life = np.repeat(np.arange(len(starts)), np.diff(starts, append=lines.size))
    before, epoch_count = _epochs_of_lives(lines, starts, spans_a_run, losses)
    reached = np.maximum.reduceat(lines[COUNT], starts)
    totals = lines[TOTAL][starts]
    per_epoch = totals if np.ptp(totals) > 0 else np.full(len(starts), np.fmax(totals[0], reached.max()))
    # An evaluation may draw just the same bar, as the second pass of each epoch.
    is_second_pass = (np.diff(before, prepend=-1) == 0) & np.append(False, (reached >= per_epoch)[:-1])
    if np.ptp(before) > 0 and np.count_nonzero(is_second_pass) >= max(2, np.ptp(before)):
        return _counted(lines.take(~is_second_pass[life]), spans_a_run, losses)
    # Until it moves, Rich's bar still shows the time of the epoch before.
    spent_s = np.nan_to_num(np.fmax.reduceat(np.where(lines[COUNT] > 0, lines[ELAPSED_S], 0), starts))
    lives, total_s = np.arange(len(starts)), np.cumsum(spent_s) - spent_s
    attempt_starts = np.maximum.accumulate(np.where(np.diff(before, prepend=np.inf) > 0, 0, lives))
    carried = counting.carried_steps(before, per_epoch)
    lines = LineColumns(lines | {LIFE: life, "@bar step": lines[COUNT] + (before * per_epoch + carried)[life]})
    if carried.any():
        lines[_CARRIED] = carried[life]
    lines[BAR_CLOCK_KEY] = lines[ELAPSED_S] + (total_s - total_s[attempt_starts])[life]
    lines[FINE_CLOCK] = _fine_clock_s(lines, life, spent_s, attempt_starts)
    # A bar times only its own epoch, so the sum of those that were printed is no clock if many were not.
    if np.maximum(np.diff(before) - 1, 0).sum() > (1 - _NEARLY_ALL) * np.ptp(before):
        lines[BAR_CLOCK_KEY] = lines[FINE_CLOCK] = np.full(lines.size, ABSENT)
    order = life * (reached.max() + 1) + lines[COUNT]
    return lines.take(order >= np.maximum.accumulate(order)), epoch_count


def _has_skipped(rows: LineColumns) -> bool:
    """Tell whether the bar's first or last life leapt to its first count far faster than it then went on."""
    return any(_begins_with_a_leap(rows.take(rows[LIFE] == life)) for life in np.unique(rows[LIFE][[0, -1]]))


def _begins_with_a_leap(life: LineColumns) -> bool:
    count, elapsed_s = life[COUNT], life[ELAPSED_S]
    if life.size < 2:
        return False
    moves = count[0] / max(1, np.median(np.diff(count)))
    leap_step_s = _LEAP_TIME * (elapsed_s[-1] - elapsed_s[0]) / (count[-1] - count[0])
    if moves > _LEAP_REDRAWS:
        return bool(elapsed_s[0] < leap_step_s * count[0])
    return bool(moves > _SHORT_LEAP_REDRAWS and life[STEP_S][0] < leap_step_s)


def _rate_is_better(rows: LineColumns) -> bool:
    """Tell whether the bar's rate times a step better than its clock.

    It does not where it is the mean since the start, or counts the steps that a resume skipped.
    """
    step_s, elapsed_s, count = rows[STEP_S], rows[ELAPSED_S], rows[COUNT]
    if not (known := np.isfinite(step_s)).any() or _has_skipped(rows):
        return False
    is_one_a_life = np.count_nonzero(np.diff(rows[LIFE]) == 0) < 0.5 * rows.size
    if is_one_a_life or not np.nanmax(elapsed_s, initial=0) >= _CLOCKED_STEP_S:
        return True
    late = known & (elapsed_s >= _CLOCKED_STEP_S / 2)
    agrees = np.abs(step_s * count - elapsed_s - 0.5)[late] <= _CLOCK_ERROR_S + _RATE_ERROR * elapsed_s[late]
    return bool(np.median(step_s[known]) < _CLOCKED_STEP_S and not (late.any() and agrees.mean() > _NEARLY_ALL))


def _drop_stale_values(rows: LineColumns, keys: list[str]) -> None:
    """Blank each value that only stayed on the bar until the next came. The parts of a loss come together."""
    is_stale = {key: np.diff(rows[key], prepend=np.nan) == 0 for key in keys}  # never NaN or infinity
    parts = [key for key in keys if loss_kind(key) == "named" and not is_held_out(key)]
    for key in keys:
        stale = np.all([is_stale[each] for each in parts], axis=0) if key in parts else is_stale[key] & (rows[key] != 0)
        stale[-1] &= not is_loss(key) or is_held_out(key)  # or a loss that stands still would seem to have vanished
        rows[key] = np.where(stale, ABSENT, rows[key])


def _rows(redraws: LineColumns, measures: list[str]) -> LineColumns:
    """Make a row for each step, with the time of its first redraw and the values of its last."""
    redraws = redraws.take(redraws[COUNT] > 0)
    is_new = (np.diff(redraws[COUNT], prepend=-1) != 0) | (np.diff(redraws[LIFE], prepend=-1) != 0)
    rows, row_of = redraws.take(is_new), np.cumsum(is_new) - 1
    if not rows.size:
        return rows
    for key in (*measures, EPOCH):
        if key in redraws:
            rows.put(key, row_of, redraws[key])
    _drop_stale_values(rows, [key for key in measures if key in rows])
    if _rate_is_better(rows):
        with np.errstate(divide="ignore"):
            rows[BAR_RATE_KEY] = np.where(np.isfinite(rows[STEP_S]), 1 / rows[STEP_S], ABSENT)
    rows[BAR_CLOCK_KEY] = finite_or_absent(rows[BAR_CLOCK_KEY])
    return rows


def _counts_epochs(group: LineGroup, passes: list[LineColumns]) -> bool:
    """Tell a bar of epochs. One that starts again is of batches, unless it shows each fold's held-out results."""
    if group.kind.label not in ("epoch", "epochs") or EPOCH in group.lines:
        return False
    has_one_life = len(passes) == len(bar_lives.life_starts(passes[0])) == 1
    if has_one_life or any(EPOCH in each for each in passes) or not any(map(is_held_out, group.measures)):
        return has_one_life
    return len(passes) > 1 or odd_bars.loss_starts_afresh(passes[0], group.training_losses)


def _bar_of(group: LineGroup, passes: list[LineColumns], spans_a_run: bool) -> Bar:
    """Count a bar's steps. `passes` are the redraws of each run in the log."""
    counts_epochs = _counts_epochs(group, passes)
    if counts_epochs:
        passes = [odd_bars.with_values_at_their_epochs(each, group.training_losses) for each in passes]
    passes, spans_a_run = odd_bars.joined_where_epochs_go_on(passes), spans_a_run or counts_epochs
    counted = [_counted(lines, spans_a_run, group.training_losses) for lines in passes]
    for index, (part, _) in enumerate(counted):
        part[LIFE] = part[LIFE] + index * group.lines.size
    redraws, epoch_count = LineColumns.stacked([part for part, _ in counted]), counted[-1][1]
    total, notes, total_steps = redraws[TOTAL][-1], [], None
    redraws.pop(TOTAL_STEPS, None)
    if group.counter != "#global" or not (np.diff(redraws[STEP]) > 0).any():  # it shows no step of its own
        redraws[STEP] = redraws["@bar step"]
        is_one_bar_a_stage = len(passes) > 1 and len(np.unique(redraws[LIFE])) == len(passes) and EPOCH not in redraws
        if spans_a_run or is_one_bar_a_stage:
            redraws[TOTAL_STEPS] = redraws[TOTAL]
        if (redraws[STEP] != redraws[COUNT]).any():
            per_epoch = total if np.isfinite(total) else redraws[COUNT].max()
            notes.append(_OF_VARYING_EPOCHS if _CARRIED in redraws else counting.note(per_epoch))
        if np.isfinite(total) and (epoch_count is not None or redraws[STEP][-1] == redraws[COUNT][-1]):
            total_steps = total * (epoch_count or 1) + np.nan_to_num(redraws.get(_CARRIED, [0])[-1])
    if np.isfinite(redraws.column(IS_ROUNDED)).any():
        notes.append("The progress bar rounds its count to three digits, so step numbers are approximate.")
    rows = _rows(redraws, group.measures)
    if not np.array_equal(np.diff(rows[STEP]), np.diff(rows["@bar step"])):
        rows.pop(BAR_RATE_KEY, None)
    if rows.size == 1 and rows[STEP][0] > 1 and BAR_RATE_KEY in rows:
        notes.append(
            "The log has only the progress bar's last state, so every figure is that moment's, even a best or a "
            "median. A tqdm bar would log every update."
        )
    return Bar(redraws, rows, counts_epochs, total_steps, epoch_count is not None, notes)


def _with_their_epochs(passes: list[LineColumns], groups: list[LineGroup]) -> list[LineColumns]:
    """Give all passes their epochs at once. A later one alone would take the summary above it for its heading."""
    every = with_epochs(LineColumns.stacked(passes), groups)
    edges = np.cumsum([0, *(lines.size for lines in passes)])
    return [every.take(slice(*each)) for each in itertools.pairwise(edges)]


def _stop_at_the_limit(bar: Bar, groups: list[LineGroup]) -> None:
    """Give a lone redraw the step at which the trainer says that it stopped. Its epoch may have been cut short."""
    told = next((each for each in groups if each.split == "fact" and "steps_reached" in each.lines), None)
    if told is None or bar.redraws.size != 1 or not bar.rows.size:
        return
    # A search for the learning rate stops at a limit too, but the training after it counts to its epochs.
    if not bar.rows.column(EPOCHS)[0] >= 0 and told.lines["steps_reached"][-1] > bar.rows[STEP][0]:
        bar.rows[STEP] = bar.redraws[STEP] = told.lines["steps_reached"][-1:]
        bar.notes = [each for each in bar.notes if each != counting.note(bar.rows[TOTAL][0])]
        told.use = "gives the step"


def _could_be_anything(bare: LineColumns, groups: list[LineGroup]) -> bool:
    """Tell a bare bar that ran to its end, or that has no end in a log with no other sign of training."""
    if np.isfinite(bare[TOTAL][-1]):
        return bool(bare[COUNT].max() >= bare[TOTAL][-1])
    return not any(EPOCH in each.lines or each.scores or each.losses for each in groups)


def training_bar(groups: list[LineGroup], records: LineGroup | None) -> Bar | None:
    """Find training's bar and count its steps. `records` are the lines with a loss that training prints."""
    # Hugging Face's Trainer has one bar for the whole run.
    spans_a_run = any(each.kind.is_dictionary and EPOCH in each.lines and STEP not in each.lines for each in groups)
    if (choice := bar_choice.choose(groups, records.lines[POSITION] if records else np.empty(0), spans_a_run)) is None:
        return None
    group, passes = choice.group, choice.passes
    is_bare = not (choice.is_evident or spans_a_run or records)
    if is_bare and _could_be_anything(passes[-1], groups):
        return None
    passes = [odd_bars.without_validation(odd_bars.without_late_redraws(lines), groups) for lines in passes]
    bar = _bar_of(group, passes if spans_a_run else _with_their_epochs(passes, groups), spans_a_run)
    _stop_at_the_limit(bar, groups)
    bar.notes += choice.notes
    bar.rival = choice.rival
    if is_bare:
        bar.notes.append("No loss is printed, so a progress bar without a label was assumed to be the training loop.")
    group.use = "training bar"
    return bar
