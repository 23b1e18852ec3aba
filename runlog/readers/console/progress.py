"""Which progress bar is training's, and its redraws as steps with a clock."""

import re
from dataclasses import dataclass

import numpy as np

from runlog.readers.console.bars import COUNT, ELAPSED_S, STEP_S, TOTAL
from runlog.readers.console.counters import EPOCH, EPOCHS
from runlog.readers.console.families import STEP, TOTAL_STEPS, Family, with_epochs
from runlog.readers.console.sheets import LINE, POSITION, Sheet
from runlog.records import counting
from runlog.records.keys import is_held_out, loss_kind
from runlog.records.markers import ABSENT, Array, finite_or_absent

LIFE = "@life"  # a bar begins a new one each time that it starts again
BAR_CLOCK_KEY, BAR_RATE_KEY = "_bar_elapsed(s)", "_bar_rate(it/s)"

_OTHER_WORK = re.compile(
    r"load|shard|\bmap|tokeni|eval|\bval|\btest|predict|sanity|writ|sav(e|ing)|pack|generat|conver|extract|fetch|filter"
    r"|process|infer|scan|cach|resolv|prepar|comput|calculat|build|read|encod|decod|embed|sampling|render|index|pars"
    r"|merg|captur|collect|creat|format|apply|check|\bdev\b|rollout|warm|prompts|features|files"
)
_TRAINING = re.compile(r"train|epoch|\bep\b|step|iter|tuning|sft")
_NEARLY_DONE = 0.8  # a bar that clears itself may never show its last steps
_CLOCKED_STEP_S = 20  # from here a clock that ticks in seconds times a step better than the bar's smoothed rate


@dataclass
class Bar:
    redraws: Sheet  # all of them, with their lives and steps
    rows: Sheet  # one for each step that was shown
    counts_epochs: bool
    total_steps: float | None
    is_whole_run: bool  # or else its total may be one epoch's
    notes: list[str]


def _life_starts(sheet: Sheet) -> Array:
    count, elapsed_s, epochs = sheet[COUNT], sheet[ELAPSED_S], sheet.column(EPOCH)
    is_done, falls = count >= sheet[TOTAL], count[1:] < count[:-1]
    if is_done.mean() > 0.9:  # only last redraws were kept
        return np.flatnonzero(np.concatenate(([True], (np.diff(sheet[LINE]) > 0) & ~(np.diff(epochs) == 0))))
    begins = falls & ((count[1:] <= count[:-1] / 2) | (elapsed_s[1:] <= elapsed_s[:-1] / 2))
    if np.count_nonzero(falls & ~begins) > 0.02 * sheet.size:  # several processes draw one bar each, out of step
        begins &= count[:-1] >= _NEARLY_DONE * sheet[TOTAL][:-1]
        starts = np.flatnonzero(np.concatenate(([True], begins)))
        is_long = np.diff(starts, append=sheet.size) >= 0.2 * np.diff(starts, append=sheet.size).max()
        return np.union1d(starts[is_long], starts[[0, -1]])
    return np.flatnonzero(np.concatenate(([True], begins)))


def _may_be_training(family: Family) -> bool:
    """A label in another language says nothing either way."""
    label = family.kind.label
    return family.split == "train" or not re.search("[a-z]", label) or _TRAINING.search(label) is not None


def _merit(family: Family, sheet: Sheet, losses_at: Array) -> tuple[bool, bool, bool, bool, int, int]:
    starts = _life_starts(sheet)
    ends = np.append(starts[1:], sheet.size) - 1
    inside = np.searchsorted(losses_at, sheet[POSITION][ends]) > np.searchsorted(losses_at, sheet[POSITION][starts])
    has_loss = any(np.isfinite(sheet[key]).any() or np.isnan(sheet[key]).all() for key in family.training_losses)
    is_named = bool(family.split == "train" or _TRAINING.search(family.kind.label))
    is_open = not (
        len(losses_at) or has_loss or is_named or sheet[COUNT][-1] >= sheet[TOTAL][-1]
    )  # as a young run's is
    return (
        has_loss,
        is_named,
        bool(inside.any()),
        is_open,
        round(np.log2(1 + np.nansum(sheet[ELAPSED_S][ends])) / 2),
        sheet.size,
    )


def _training_redraws(families: list[Family], losses_at: Array) -> tuple[Family, list[Sheet], bool] | None:
    """The redraws for each total that is training's, and whether there is more evidence than a lack of rivals."""
    candidates = []
    for family in (each for each in families if each.kind.role == "bar"):
        label, totals = family.kind.label, np.nan_to_num(family.sheet[TOTAL])
        is_other = _OTHER_WORK.search(label) and not (family.training_losses or label.startswith(("train", "epoch")))
        family.use = "another bar"
        if not family.is_evaluation and not is_other and (family.training_losses or _may_be_training(family)):
            for total in np.unique(totals[(totals != 1) | bool(label)])[-50:]:
                if (sheet := family.sheet.take(totals == total))[COUNT].max() > 0 or family.split == "train":
                    candidates.append((_merit(family, sheet, losses_at), family, sheet))
    if not candidates:
        return None
    merit, best, main = max(candidates, key=lambda each: each[0])
    first, last = main[POSITION][[0, -1]]
    other_runs = [
        sheet
        for its_merit, family, sheet in candidates
        if family is best
        and its_merit[:3] == merit[:3]
        and any(merit[:3])
        and not (sheet[POSITION][0] <= last and first <= sheet[POSITION][-1])
    ]
    return best, sorted([main, *other_runs], key=lambda sheet: sheet[POSITION][0]), any(merit[:3])


def _epochs_of_lives(sheet: Sheet, starts: Array, spans_a_run: bool) -> tuple[Array, float | None]:
    """How many epochs precede each life, and how many the run has."""
    ends, shown = np.append(starts[1:], sheet.size) - 1, sheet[COUNT] > 0
    epochs = np.where(shown, sheet.column(EPOCH), np.nan)
    lowest, highest = np.fmin.reduceat(epochs, starts), np.fmax.reduceat(epochs, starts)
    if spans_a_run or np.mean(highest > lowest) > 0.5:
        return np.zeros(len(starts)), 1
    if np.isfinite(highest).any() and (highest[np.isfinite(highest)] % 1 == 0).all():
        known = np.append(highest, 0) if "v_num" in sheet else highest  # Lightning counts from 0
        stated = sheet.column(EPOCHS)[ends[-1]]
        before = np.nan_to_num(highest - counting.first_epoch(known))
        return before, counting.epoch_count(known, stated) if np.isfinite(stated) else None
    follows = np.concatenate(([False], ~(sheet[COUNT][ends] < _NEARLY_DONE * sheet[TOTAL][ends])[:-1]))
    lives = np.arange(len(starts))
    return lives - np.maximum.accumulate(np.where(follows, 0, lives)), None


def _counted(sheet: Sheet, spans_a_run: bool) -> tuple[Sheet, float | None]:
    """The redraws that are not behind, with the steps and the time of earlier epochs added."""
    starts = _life_starts(sheet)
    life = np.repeat(np.arange(len(starts)), np.diff(starts, append=sheet.size))
    before, epoch_count = _epochs_of_lives(sheet, starts, spans_a_run)
    reached = np.maximum.reduceat(sheet[COUNT], starts)
    per_epoch = sheet[TOTAL][0] if np.isfinite(sheet[TOTAL][0]) else reached.max()
    spent_s = np.nan_to_num(np.fmax.reduceat(sheet[ELAPSED_S], starts))
    lives, total_s = np.arange(len(starts)), np.cumsum(spent_s) - spent_s
    attempt_starts = np.maximum.accumulate(np.where(np.diff(before, prepend=np.inf) > 0, 0, lives))
    sheet = Sheet(sheet | {LIFE: life, "@bar step": sheet[COUNT] + (before * per_epoch)[life]})
    sheet[BAR_CLOCK_KEY] = sheet[ELAPSED_S] + (total_s - total_s[attempt_starts])[life]
    order = life * (reached.max() + 1) + sheet[COUNT]
    return sheet.take(order >= np.maximum.accumulate(order)), epoch_count


def _has_skipped(rows: Sheet) -> bool:
    """Whether the bar leapt to its first count far faster than it then went on."""
    first = rows.take(rows[LIFE] == rows[LIFE][0])
    count, elapsed_s = first[COUNT], first[ELAPSED_S]
    if first.size < 2 or not count[0] > 20 * max(1, np.median(np.diff(count))):
        return False
    return bool(elapsed_s[0] < 0.1 * count[0] * (elapsed_s[-1] - elapsed_s[0]) / (count[-1] - count[0]))


def _rate_is_better(rows: Sheet) -> bool:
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


def _drop_stale_values(rows: Sheet, keys: list[str]) -> None:
    """A value stays on the bar until the next one comes. The parts of a loss come together."""
    is_stale = {key: np.concatenate(([False], rows[key][1:] == rows[key][:-1])) for key in keys}
    parts = [key for key in keys if loss_kind(key) == "named" and not is_held_out(key)]
    for key in keys:
        stale = np.all([is_stale[each] for each in parts], axis=0) if key in parts else is_stale[key] & (rows[key] != 0)
        rows[key] = np.where(stale, ABSENT, rows[key])


def _rows(redraws: Sheet, measures: list[str]) -> Sheet:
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


def _bar_of(family: Family, sheets: list[Sheet], spans_a_run: bool) -> Bar:
    """`sheets` are the redraws of each run in the log."""
    parts = [_counted(sheet, spans_a_run) for sheet in sheets]
    for index, (part, _) in enumerate(parts):
        part[LIFE] = part[LIFE] + index * family.sheet.size
    redraws, epoch_count = Sheet.stacked([part for part, _ in parts]), parts[-1][1]
    total, notes, total_steps = redraws[TOTAL][-1], [], None
    redraws.pop(TOTAL_STEPS, None)
    if family.counter != "#global" or not (np.diff(redraws[STEP]) > 0).any():  # it shows no step of its own
        redraws[STEP] = redraws["@bar step"]
        redraws |= {TOTAL_STEPS: redraws[TOTAL]} if spans_a_run else {}
        if (redraws[STEP] != redraws[COUNT]).any():
            notes.append(counting.note(total if np.isfinite(total) else redraws[COUNT].max()))
        if np.isfinite(total) and (epoch_count is not None or redraws[STEP][-1] == redraws[COUNT][-1]):
            total_steps = total * (epoch_count or 1)
    rows = _rows(redraws, family.measures)
    if not np.array_equal(np.diff(rows[STEP]), np.diff(rows["@bar step"])):
        rows.pop(BAR_RATE_KEY, None)
    counts_epochs = family.kind.label in ("epoch", "epochs") and EPOCH not in family.sheet and not redraws[LIFE].any()
    return Bar(redraws, rows, counts_epochs, total_steps, epoch_count is not None, notes)


def training_bar(families: list[Family], records: Family | None) -> Bar | None:
    """`records` are the lines with a loss that training prints."""
    if (found := _training_redraws(families, records.sheet[POSITION] if records else np.empty(0))) is None:
        return None
    family, sheets, is_evident = found
    # Hugging Face's Trainer has one bar for the whole run.
    spans_a_run = any(each.kind.is_dictionary and EPOCH in each.sheet and STEP not in each.sheet for each in families)
    is_bare = not (is_evident or spans_a_run or records)
    if is_bare and sheets[-1][COUNT].max() >= sheets[-1][TOTAL][-1]:  # one that ran to its end could be anything
        return None
    bar = _bar_of(family, [with_epochs(sheet, families) for sheet in sheets], spans_a_run)
    bar.notes += ["No loss is printed, so a progress bar without a label was taken for training's."] * is_bare
    family.use = "training bar"
    return bar
