"""Which progress bar is training's, and its redraws as steps with a clock."""

import re
from dataclasses import dataclass

import numpy as np

from runlog.readers.console.bars import COUNT, ELAPSED_S, STEP_S, TOTAL
from runlog.readers.console.companions import with_epochs
from runlog.readers.console.counters import EPOCH, EPOCHS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import STEP, TOTAL_STEPS, LineGroup
from runlog.records import counting
from runlog.records.keys import is_held_out, loss_kind
from runlog.records.markers import ABSENT, Array, finite_or_absent
from runlog.records.vocabulary import term

LIFE = "@life"  # a bar begins a new one each time that it starts again
BAR_CLOCK_KEY, BAR_RATE_KEY = "_bar_elapsed(s)", "_bar_rate(it/s)"

_NEARLY_DONE = 0.8  # a bar that clears itself may never show its last steps
_CLOCKED_STEP_S = 20  # from here a clock that ticks in seconds times a step better than the bar's smoothed rate


@dataclass
class Bar:
    redraws: LineColumns  # all of them, with their lives and steps
    rows: LineColumns  # one for each step that was shown
    counts_epochs: bool
    total_steps: float | None
    is_whole_run: bool  # or else its total may be one epoch's
    notes: list[str]


def _life_starts(lines: LineColumns) -> Array:
    count, elapsed_s, epochs = lines[COUNT], lines[ELAPSED_S], lines.column(EPOCH)
    is_done, falls = count >= lines[TOTAL], count[1:] < count[:-1]
    if is_done.mean() > 0.9:  # only last redraws were kept
        return np.flatnonzero(np.concatenate(([True], (np.diff(lines[LINE]) > 0) & ~(np.diff(epochs) == 0))))
    begins = falls & ((count[1:] <= count[:-1] / 2) | (elapsed_s[1:] <= elapsed_s[:-1] / 2))
    if np.count_nonzero(falls & ~begins) > 0.02 * lines.size:  # several processes draw one bar each, out of step
        begins &= count[:-1] >= _NEARLY_DONE * lines[TOTAL][:-1]
        starts = np.flatnonzero(np.concatenate(([True], begins)))
        is_long = np.diff(starts, append=lines.size) >= 0.2 * np.diff(starts, append=lines.size).max()
        return np.union1d(starts[is_long], starts[[0, -1]])
    return np.flatnonzero(np.concatenate(([True], begins)))


def _may_be_training(group: LineGroup) -> bool:
    """A label in another language says nothing either way."""
    label = group.kind.label
    is_named = group.split == "train" or term("training_work").is_in(label)
    return is_named or not re.search("[a-z]", label) or _shows_figures(group)


def _shows_figures(group: LineGroup) -> bool:
    """Tell whether a bar shows values that move, as a GAN's or an agent's does without calling one a loss."""
    return any(len(np.unique(group.lines[key][np.isfinite(group.lines[key])])) > 5 for key in group.measures)


def _totals(lines: LineColumns) -> Array:
    """Give each redraw's total. tqdm stops showing it when the count goes beyond."""
    totals = lines[TOTAL]
    latest = totals[np.maximum.accumulate(np.where(np.isfinite(totals), np.arange(lines.size), 0))]
    return np.where(lines[COUNT] > latest, latest, totals)


def _merit(group: LineGroup, lines: LineColumns, losses_at: Array) -> tuple[bool, bool, bool, bool, int, int]:
    starts = _life_starts(lines)
    ends = np.append(starts[1:], lines.size) - 1
    inside = np.searchsorted(losses_at, lines[POSITION][ends]) > np.searchsorted(losses_at, lines[POSITION][starts])
    has_loss = any(np.isfinite(lines[key]).any() or np.isnan(lines[key]).all() for key in group.training_losses)
    is_named = group.split == "train" or term("training_work").is_in(group.kind.label) or _shows_figures(group)
    is_open = not (
        len(losses_at) or has_loss or is_named or lines[COUNT][-1] >= lines[TOTAL][-1]
    )  # as a young run's is
    return (
        has_loss,
        is_named,
        bool(inside.any()),
        is_open,
        round(np.log2(1 + np.nansum(lines[ELAPSED_S][ends])) / 2),
        lines.size,
    )


def _training_redraws(groups: list[LineGroup], losses_at: Array) -> tuple[LineGroup, list[LineColumns], bool] | None:
    """The redraws for each total that is training's, and whether there is more evidence than a lack of rivals."""
    candidates = []
    for group in (each for each in groups if each.kind.role == "bar"):
        group.lines[TOTAL] = _totals(group.lines)
        label, totals = group.kind.label, np.nan_to_num(group.lines[TOTAL])
        is_other = term("other_work").is_in(label) and not (
            group.training_losses or label.startswith(("train", "epoch"))
        )
        group.use = "another bar"
        if not group.is_evaluation and not is_other and (group.training_losses or _may_be_training(group)):
            for total in np.unique(totals[(totals != 1) | bool(label)])[-50:]:
                if (lines := group.lines.take(totals == total))[COUNT].max() > 0 or group.split == "train":
                    candidates.append((_merit(group, lines, losses_at), group, lines))
    if not candidates:
        return None
    merit, best, main = max(candidates, key=lambda each: each[0])
    first, last = main[POSITION][[0, -1]]
    other_runs = [
        lines
        for its_merit, group, lines in candidates
        if group is best
        and its_merit[:3] == merit[:3]
        and any(merit[:3])
        and not (lines[POSITION][0] <= last and first <= lines[POSITION][-1])
    ]
    return best, sorted([main, *other_runs], key=lambda lines: lines[POSITION][0]), any(merit[:3])


def _epochs_of_lives(lines: LineColumns, starts: Array, spans_a_run: bool) -> tuple[Array, float | None]:
    """Count the epochs that precede each life, and those of the whole run."""
    ends = np.append(starts[1:], lines.size) - 1
    # A label may change just before the count starts again, or just after.
    is_within = (lines[COUNT] > 0) & ~(lines[COUNT] >= lines[TOTAL])
    shown, within = (np.where(rows, lines.column(EPOCH), np.nan) for rows in (lines[COUNT] > 0, is_within))
    lowest, highest = np.fmin.reduceat(within, starts), np.fmax.reduceat(within, starts)
    if spans_a_run or np.mean(highest > lowest) > 0.5:
        return np.zeros(len(starts)), 1
    epochs = np.where(np.isfinite(highest), highest, np.fmax.reduceat(shown, starts))
    if np.isfinite(epochs).any() and (epochs[np.isfinite(epochs)] % 1 == 0).all():
        known = np.append(epochs, 0) if any(map(term("counts_epochs_from_zero").is_in, lines)) else epochs
        stated = lines.column(EPOCHS)[ends[-1]]
        before = np.nan_to_num(epochs - counting.first_epoch(known))
        return before, counting.epoch_count(known, stated) if np.isfinite(stated) else None
    follows = np.concatenate(([False], ~(lines[COUNT][ends] < _NEARLY_DONE * lines[TOTAL][ends])[:-1]))
    lives = np.arange(len(starts))
    return lives - np.maximum.accumulate(np.where(follows, 0, lives)), None


def _counted(lines: LineColumns, spans_a_run: bool) -> tuple[LineColumns, float | None]:
    """The redraws that are not behind, with the steps and the time of earlier epochs added."""
    starts = _life_starts(lines)
    life = np.repeat(np.arange(len(starts)), np.diff(starts, append=lines.size))
    before, epoch_count = _epochs_of_lives(lines, starts, spans_a_run)
    reached = np.maximum.reduceat(lines[COUNT], starts)
    per_epoch = np.fmax(lines[TOTAL][0], reached.max())
    spent_s = np.nan_to_num(np.fmax.reduceat(lines[ELAPSED_S], starts))
    lives, total_s = np.arange(len(starts)), np.cumsum(spent_s) - spent_s
    attempt_starts = np.maximum.accumulate(np.where(np.diff(before, prepend=np.inf) > 0, 0, lives))
    lines = LineColumns(lines | {LIFE: life, "@bar step": lines[COUNT] + (before * per_epoch)[life]})
    lines[BAR_CLOCK_KEY] = lines[ELAPSED_S] + (total_s - total_s[attempt_starts])[life]
    order = life * (reached.max() + 1) + lines[COUNT]
    return lines.take(order >= np.maximum.accumulate(order)), epoch_count


def _has_skipped(rows: LineColumns) -> bool:
    """Whether the bar leapt to its first count far faster than it then went on."""
    first = rows.take(rows[LIFE] == rows[LIFE][0])
    count, elapsed_s = first[COUNT], first[ELAPSED_S]
    if first.size < 2 or not count[0] > 20 * max(1, np.median(np.diff(count))):
        return False
    return bool(elapsed_s[0] < 0.1 * count[0] * (elapsed_s[-1] - elapsed_s[0]) / (count[-1] - count[0]))


def _rate_is_better(rows: LineColumns) -> bool:
    """A rate is no use where it is the mean since the start, or counts the steps that a resume skipped."""
    step_s, elapsed_s, count = rows[STEP_S], rows[ELAPSED_S], rows[COUNT]
    if not (known := np.isfinite(step_s)).any() or _has_skipped(rows):
        return False
    is_one_a_life = np.count_nonzero(np.diff(rows[LIFE]) == 0) < 0.5 * rows.size
    if is_one_a_life or not np.nanmax(elapsed_s, initial=0) >= _CLOCKED_STEP_S:
        return True
    late = known & (elapsed_s >= _CLOCKED_STEP_S / 2)
    agrees = np.abs(step_s * count - elapsed_s - 0.5)[late] <= 0.6 + 0.005 * elapsed_s[late]
    return bool(np.median(step_s[known]) < _CLOCKED_STEP_S and not (late.any() and agrees.mean() > 0.9))


def _drop_stale_values(rows: LineColumns, keys: list[str]) -> None:
    """A value stays on the bar until the next one comes. The parts of a loss come together."""
    is_stale = {key: np.concatenate(([False], rows[key][1:] == rows[key][:-1])) for key in keys}
    parts = [key for key in keys if loss_kind(key) == "named" and not is_held_out(key)]
    for key in keys:
        stale = np.all([is_stale[each] for each in parts], axis=0) if key in parts else is_stale[key] & (rows[key] != 0)
        rows[key] = np.where(stale, ABSENT, rows[key])


def _rows(redraws: LineColumns, measures: list[str]) -> LineColumns:
    """A step's time is that of its first redraw, and its values are those of its last."""
    redraws = redraws.take(redraws[COUNT] > 0)
    is_new = (np.diff(redraws[COUNT], prepend=-1) != 0) | (np.diff(redraws[LIFE], prepend=-1) != 0)
    rows, row_of = redraws.take(is_new), np.cumsum(is_new) - 1
    for key in (key for key in (*measures, EPOCH) if key in redraws and 0 < rows.size < redraws.size):
        rows.put(key, row_of, redraws[key])
    _drop_stale_values(rows, [key for key in measures if key in rows and rows.size])
    if rows.size and _rate_is_better(rows):
        with np.errstate(divide="ignore"):
            rows[BAR_RATE_KEY] = np.where(np.isfinite(rows[STEP_S]), 1 / rows[STEP_S], ABSENT)
    rows[BAR_CLOCK_KEY] = finite_or_absent(rows[BAR_CLOCK_KEY])
    return rows


def _bar_of(group: LineGroup, passes: list[LineColumns], spans_a_run: bool) -> Bar:
    """`passes` are the redraws of each run in the log."""
    counted = [_counted(lines, spans_a_run) for lines in passes]
    for index, (part, _) in enumerate(counted):
        part[LIFE] = part[LIFE] + index * group.lines.size
    redraws, epoch_count = LineColumns.stacked([part for part, _ in counted]), counted[-1][1]
    total, notes, total_steps = redraws[TOTAL][-1], [], None
    redraws.pop(TOTAL_STEPS, None)
    if group.counter != "#global" or not (np.diff(redraws[STEP]) > 0).any():  # it shows no step of its own
        redraws[STEP] = redraws["@bar step"]
        redraws |= {TOTAL_STEPS: redraws[TOTAL]} if spans_a_run else {}
        if (redraws[STEP] != redraws[COUNT]).any():
            notes.append(counting.note(total if np.isfinite(total) else redraws[COUNT].max()))
        if np.isfinite(total) and (epoch_count is not None or redraws[STEP][-1] == redraws[COUNT][-1]):
            total_steps = total * (epoch_count or 1)
    rows = _rows(redraws, group.measures)
    if not np.array_equal(np.diff(rows[STEP]), np.diff(rows["@bar step"])):
        rows.pop(BAR_RATE_KEY, None)
    counts_epochs = group.kind.label in ("epoch", "epochs") and EPOCH not in group.lines and not redraws[LIFE].any()
    return Bar(redraws, rows, counts_epochs, total_steps, epoch_count is not None, notes)


def training_bar(groups: list[LineGroup], records: LineGroup | None) -> Bar | None:
    """`records` are the lines with a loss that training prints."""
    if (found := _training_redraws(groups, records.lines[POSITION] if records else np.empty(0))) is None:
        return None
    group, passes, is_evident = found
    # Hugging Face's Trainer has one bar for the whole run.
    spans_a_run = any(each.kind.is_dictionary and EPOCH in each.lines and STEP not in each.lines for each in groups)
    is_bare = not (is_evident or spans_a_run or records)
    if is_bare and passes[-1][COUNT].max() >= passes[-1][TOTAL][-1]:  # one that ran to its end could be anything
        return None
    bar = _bar_of(group, [with_epochs(lines, groups) for lines in passes], spans_a_run)
    if is_bare:
        bar.notes.append("No loss is printed, so a progress bar without a label was taken for training's.")
    group.use = "training bar"
    return bar
