"""Setting printed records on the steps of a progress bar."""

import numpy as np

from runlog.readers.console.bar_choice import SMALLEST_TELLING_TOTAL
from runlog.readers.console.bars import COUNT, STEP_S, TOTAL
from runlog.readers.console.counters import EPOCH, EPOCHS, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.training_bar import BAR_CLOCK_KEY, BAR_RATE_KEY, FINE_CLOCK, LIFE, Bar
from runlog.records.closing_summary import EPOCH_ERROR
from runlog.records.keys import is_held_out, is_loss
from runlog.records.markers import ABSENT, Array

_MOST = 0.8
_MOST_RECORDS_A_STEP = 70  # one for each rank or micro-batch; with more, the bar counts something else
_MOST_TRIED = 40  # redraws whose distances are tried as the spacing of records
_ROUND_CADENCE = 10
_EPOCH_SHARE_ERROR = 0.01
_SPACING_ERROR = 0.05
_SLACK_MOVES = 2  # a record may be this many of the bar's usual moves away from it
_NEAR_THE_END = 0.9
_FEWEST_ROWS_A_SUMMARY = 3
_FEWEST_EPOCHS = 3
_LEAST_LEAP = 20  # a bar whose first count is higher was resumed
_SCALE_ERROR = 0.1
_SPREAD = "The progress bar was not drawn between some printed losses, so their steps are estimated from their order."
_ESTIMATED = (
    "The losses were not printed in sync with the progress bar, so their steps are estimated from their epochs."
)


def _skips_steps(redraws: LineColumns) -> bool:
    """Tell whether the bar moves several steps at a time, as a fast one does. tqdm draws ten times a second."""
    gaps = np.diff(redraws[COUNT])
    return bool(np.count_nonzero(gaps > 1) > np.count_nonzero(gaps == 1))


def _redraw_at(bar: Bar, records: LineColumns) -> Array:
    """Find the redraw that shows each record's step. After a record, tqdm draws the bar again with the same rate."""
    redraws = bar.redraws
    before = np.maximum(redraws.before(records[POSITION]), 0)
    after = np.minimum(before + 1, redraws.size - 1)
    is_refresh = (redraws[STEP_S][after] == redraws[STEP_S][before]) & (redraws[LIFE][after] == redraws[LIFE][before])
    gaps = redraws[COUNT][after] - redraws[COUNT][before]
    return np.where(is_refresh & (gaps > (0 if _skips_steps(redraws) else 1)), after, before)


def _steps_drawn_again(redraws: LineColumns) -> Array:
    """Find the steps at which a record made the bar be drawn again, at the same count or with the same rate."""
    steps, draws = np.unique(redraws[STEP], return_counts=True)
    again = steps[draws > np.median(draws)]
    is_old_rate = (np.diff(redraws[STEP_S]) == 0) & (np.diff(redraws[STEP]) > (0 if _skips_steps(redraws) else 1))
    return again if is_old_rate.sum() > steps.size / 2 else np.union1d(again, redraws[STEP][1:][is_old_rate])


def _by_redraws(redraws: LineColumns, epochs: Array) -> Array | None:
    """Work out the steps of late records from the spacing at which the bar was drawn again."""
    again, shown = _steps_drawn_again(redraws), redraws[STEP][redraws[STEP] > 0]
    if not len(shown):
        return None
    if (shown[-1] - shown[0]) / 2 + 2 < len(epochs) <= shown[-1] - shown[0] + 1:  # too many for any wider spacing
        return np.asarray(shown[0] + np.arange(len(epochs)))
    first = np.append(0, again[:_MOST_TRIED])
    gaps = np.unique(np.subtract.outer(first, first))
    for cadence in gaps[(gaps > 1) & (gaps * len(again) >= (shown[-1] - shown[0]) / 2)]:
        regular = np.arange(np.ceil(shown[0] / cadence) * cadence, shown[-1] + 1, cadence)
        # One or two steps may fit by chance, but then seldom a round one.
        is_telling = len(regular) > 2 or (len(regular) > 0 and cadence % _ROUND_CADENCE == 0)
        if not is_telling or np.isin(regular, again).mean() < _MOST:
            continue
        readings = [regular, np.append(1, regular)]  # Trainer may also log its first step
        if 1 in again:
            readings.reverse()
        for steps in readings:
            if _fit_the_epochs(steps[: len(epochs)], epochs):  # the last records may never have come
                return np.asarray(steps[: len(epochs)])
    return None


def _fit_the_epochs(steps: Array, epochs: Array) -> bool:
    if len(steps) != len(epochs):
        return False
    return np.allclose(steps / steps[-1] * epochs[-1], epochs, _EPOCH_SHARE_ERROR, EPOCH_ERROR)


def _late_steps(bar: Bar, at: Array, epochs: Array) -> Array:
    """Place records that a buffer held back: exactly if the bar shows where, and else by their epochs."""
    redraws = bar.redraws
    if (exact := _by_redraws(redraws.take(redraws[LIFE] == redraws[LIFE][at[0]]), epochs)) is not None:
        return exact
    if _ESTIMATED not in bar.notes:
        bar.notes.append(_ESTIMATED)
    return _by_epoch(redraws[STEP][at], epochs)


def _by_epoch(latest: Array, epochs: Array) -> Array:
    """Estimate the steps of late records from their epochs. The least late gives the steps in an epoch."""
    if not (usable := (epochs >= 0.5 * np.nanmax(epochs)) & (epochs > 0)).any():
        return latest
    steps = np.nan_to_num(epochs) * np.min(latest[usable] / epochs[usable])
    if len(steps) > 2 and (cadence := round((steps[-1] - steps[0]) / (len(steps) - 1))) > 0:
        # An epoch is rounded, but records usually come at a fixed spacing.
        for each in (cadence, cadence - 1, round(cadence, -1)):
            regular = each * (round(steps[0] / cadence) + np.arange(len(steps)))
            if (
                regular[0] > 0
                and regular[-1] <= latest[-1] < regular[-1] + each
                and np.allclose(regular, steps, rtol=_SPACING_ERROR, atol=cadence)
            ):
                return np.asarray(regular)
    return np.asarray(np.round(steps))


def _own_steps(bar: Bar, records: LineColumns, at: Array) -> Array | None:
    """Give the records' own steps, if they count what the bar counts."""
    redraws, steps = bar.redraws, records[STEP]
    slack = _SLACK_MOVES * max(1, np.median(np.abs(np.diff(bar.rows[COUNT]))) if bar.rows.size > 1 else 1)
    for key in (STEP, COUNT):
        if np.mean(np.abs(steps - redraws[key][at]) <= slack) >= _MOST:
            return np.asarray(steps + (redraws[STEP] - redraws[key])[at])
    is_one_life = redraws[LIFE][0] == redraws[LIFE][-1] and bool((np.diff(steps) > 0).all())
    fits = (
        records.column(TOTAL_STEPS)[-1] == redraws[TOTAL][-1]
        or _NEAR_THE_END * redraws[STEP][-1] <= steps[-1] <= redraws[STEP][-1]
    )
    return steps if is_one_life and fits else None


def _spread_out(bar: Bar, records: LineColumns, at: Array) -> Array | None:
    """Give each record the step of its redraw, or a step of its own where the bar leapt over many records.

    Records that share a step which the bar did show are of several ranks or micro-batches, and stay together.
    """
    at_redraws = bar.redraws[STEP][at]
    if records.size > _MOST_RECORDS_A_STEP * (1 + np.count_nonzero(np.diff(at_redraws))):
        return None
    if records.size > 2 and at[0] == at[-1] and not records.has_several_ranks() and bar.redraws[LIFE][-1] > 0:
        return None  # the bar was over before the first of them
    shown = np.unique(bar.redraws[STEP])
    steps = bar.redraws[STEP][np.maximum(bar.redraws.before(records[POSITION]), 0)]
    firsts = np.flatnonzero(np.diff(steps, prepend=np.nan))
    sizes = np.diff(firsts, append=records.size)
    places, sharers = np.arange(records.size) - np.repeat(firsts, sizes), np.repeat(sizes, sizes)
    leaps = np.diff(shown, append=np.nan)[np.searchsorted(shown, steps)]
    is_done = bar.redraws[COUNT][at] >= bar.redraws[TOTAL][at]
    is_beyond = np.isnan(leaps) & (places >= sizes[:-1].max(initial=1)) & ~is_done
    if is_beyond.mean() > 1 - _MOST:  # the bar was no longer drawn, and says nothing of these
        return None
    if records.has_several_ranks() or np.mean((places > 0) & (leaps > 1)) <= 1 - _MOST:
        return at_redraws
    bar.notes.append(_SPREAD)
    return np.asarray(steps + places * np.nan_to_num(leaps) // sharers)


def _first_steps(bar: Bar, lives: Array) -> Array:
    """Give the first step that each of these lives shows."""
    return np.asarray(bar.rows[STEP][np.minimum(np.searchsorted(bar.rows[LIFE], lives), bar.rows.size - 1)])


def _lives_of(bar: Bar, at: Array, steps: Array) -> Array:
    """Give the life that each record is from. A late one may be of steps that a resume went on from."""
    redraws = bar.redraws
    # A bar that has begun again, and not yet moved, still stands at the last step of the epoch before.
    lives = redraws[LIFE][at] - ((redraws[COUNT][at] == 0) & (steps > 0) & (steps == redraws[STEP][at]))
    starts = np.flatnonzero(np.diff(bar.rows[LIFE])) + 1
    for start in starts[bar.rows[COUNT][starts] > _LEAST_LEAP][::-1][:_MOST_TRIED]:
        is_from_before = (lives == bar.rows[LIFE][start]) & (steps < min(bar.rows[STEP][start - 1 : start + 1]))
        lives = np.where(is_from_before, bar.rows[LIFE][start - 1], lives)
    return np.asarray(lives)


def _keeps_pace_with_epochs(bar: Bar, records: LineColumns, at: Array) -> bool:
    epochs = records.column(EPOCH)
    is_at_its_epoch = np.abs(epochs - bar.redraws[COUNT][at]) <= 1
    return bool(np.ptp(epochs) >= _FEWEST_EPOCHS and is_at_its_epoch.mean() > _MOST)


def _stood_still(bar: Bar, records: LineColumns) -> bool:
    """Tell a bar that was no longer drawn as the job went on: only once, or for fewer steps than records follow it."""
    if bar.redraws[COUNT][-1] >= bar.redraws[TOTAL][-1]:
        return False
    epochs = records.column(EPOCH)[records[POSITION] > bar.redraws[POSITION][-1]]
    is_outnumbered = len(np.unique(epochs[np.isfinite(epochs)])) > bar.redraws[STEP].max() + 1
    return bool(is_outnumbered) or bar.redraws.size == 1 < records.size


def _steps_of(bar: Bar, group: LineGroup, records: LineColumns, at: Array) -> Array | None:
    """Give each record's step on the bar, or None where the records are better left as they are."""
    if STEP in records:
        return None if records.has_several_ranks() or group.is_timed else _own_steps(bar, records, at)
    steps, epochs = bar.redraws[STEP][at], records.column(EPOCH)
    if _stood_still(bar, records):
        return None
    is_one_bar = bar.redraws[LIFE][0] == bar.redraws[LIFE][-1]
    counts_these_epochs = records.size > 1 and abs(np.nanmax(epochs, initial=-np.inf) - steps[-1]) <= 1
    is_of_epochs = (is_one_bar and counts_these_epochs) or _keeps_pace_with_epochs(bar, records, at)
    if is_of_epochs and not group.kind.is_dictionary:
        return None
    # Each rank may print an epoch's line, while a dictionary's rounded epoch may stay the same for many steps.
    stands_still = (np.diff(steps) == 0) & ((np.diff(epochs) != 0) | group.kind.is_dictionary)
    is_late = np.count_nonzero(stands_still) > (1 - _MOST) * np.count_nonzero(np.diff(epochs) > 0) > 0
    are_all_after = group.kind.is_dictionary and records[POSITION][0] > bar.redraws[POSITION][-1]
    if not (is_late or (are_all_after and np.isfinite(epochs).all())):
        return _spread_out(bar, records, at)
    is_resumed = (np.diff(bar.redraws[LIFE][at]) > 0) & (_first_steps(bar, bar.redraws[LIFE][at[1:]]) > _LEAST_LEAP)
    runs = np.split(np.arange(records.size), np.flatnonzero((np.diff(epochs) < 0) | is_resumed) + 1)
    if not group.kind.is_dictionary or any(np.ptp(bar.redraws[LIFE][at[each]]) for each in runs):
        return None
    return np.concatenate([_late_steps(bar, at[each], epochs[each]) for each in runs])


def _clock_by_epoch(bar: Bar, records: LineColumns) -> Array | None:
    """Time a record for each epoch by a bar that counts the same epochs, wherever a buffer let the records out.

    Each of several trainings must have a bar of its own.
    """
    epochs, counts = records.column(EPOCH), bar.rows[COUNT].astype(int)
    firsts = np.flatnonzero(np.diff(epochs, prepend=np.nan) != 1)
    is_last = np.diff(bar.rows[LIFE], append=np.inf) > 0
    if STEP in records or not np.isin(epochs[firsts], (0, 1)).all() or bar.rows.size < SMALLEST_TELLING_TOTAL:
        return None
    is_later_work = bar.redraws[POSITION][0] > records[POSITION][0]
    if is_later_work or not np.array_equal(np.diff(firsts, append=records.size), counts[is_last]):
        return None
    clock_s = np.full(records.size, ABSENT)
    clock_s[firsts[np.cumsum(is_last) - is_last] + counts - 1] = bar.rows[BAR_CLOCK_KEY]
    return clock_s


def with_bar_clock(bar: Bar, records: LineColumns) -> LineColumns:
    """Add the bar's clock to the records between which it moved."""
    at = _redraw_at(bar, records)
    moved = np.count_nonzero(np.diff(bar.redraws[STEP][at]))
    if STEP not in records and EPOCHS not in records and _keeps_pace_with_epochs(bar, records, at):
        records = LineColumns(records | {EPOCHS: bar.redraws[TOTAL][at]})
    counter = records.column(STEP if STEP in records else EPOCH)
    is_inside = records[POSITION] > bar.redraws[POSITION][0]
    if moved < _MOST * (records.size - 1) and (clock_s := _clock_by_epoch(bar, records)) is not None:
        return LineColumns(records | {BAR_CLOCK_KEY: clock_s})
    if moved < _MOST * np.count_nonzero(np.diff(counter[is_inside])):
        # A bar that counts epochs times the first record of each.
        if STEP not in records or moved < max(_FEWEST_EPOCHS, _MOST * bar.rows.size):
            return records
        is_inside &= np.diff(bar.redraws[STEP][at], prepend=np.nan) > 0
    if not moved:
        return records
    clock = FINE_CLOCK if np.isfinite(bar.redraws[FINE_CLOCK][at]).mean() >= _MOST else BAR_CLOCK_KEY
    return LineColumns(records | {BAR_CLOCK_KEY: np.where(is_inside, bar.redraws[clock][at], ABSENT)})


def _with_steps(rows: LineColumns, lives: Array, steps: Array) -> tuple[LineColumns, Array]:
    """Add a row for each of these steps that has none, and say which rows the steps are."""
    width = max(rows[STEP].max(), steps.max()) + 1
    known, wanted = rows[LIFE] * width + rows[STEP], lives * width + steps
    every = np.union1d(known, wanted)
    if len(every) > len(known):
        near = np.minimum(np.searchsorted(known, every), rows.size - 1)
        is_new = known[near] != every
        rows = rows.take(near)
        for key in rows.own_keys():
            if key not in (BAR_RATE_KEY, EPOCH, TOTAL_STEPS):
                rows[key] = np.where(is_new, ABSENT, rows[key])
        rows[STEP] = every % width
    return rows, np.searchsorted(every, wanted)


def on_the_bar(bar: Bar, group: LineGroup, records: LineColumns) -> LineColumns | None:
    """Put the records' values on the bar's rows. A loss on the bar gives way, unless it is shown far more often."""
    if not bar.rows.size or not (np.diff(bar.rows[LIFE] * (bar.rows[STEP].max() + 1) + bar.rows[STEP]) > 0).all():
        return None
    at = _redraw_at(bar, records)
    if (steps := _steps_of(bar, group, records, at)) is None:
        return None
    is_placed = np.isfinite(steps) & (steps >= 0) & ((records[POSITION] > bar.redraws[POSITION][0]) | (STEP in records))
    if is_placed.mean() < 0.5:
        return None
    records = records.take(is_placed)
    rows, places = _with_steps(LineColumns(bar.rows), _lives_of(bar, at, steps)[is_placed], steps[is_placed])
    on_bar = [key for key in rows.own_keys() if is_loss(key) and not is_held_out(key)]
    if on_bar and STEP not in records and rows.size > _FEWEST_ROWS_A_SUMMARY * records.size:
        return _with_summaries(rows, places, on_bar, records, group.training_losses)
    for key in on_bar:
        del rows[key]
    for key in records.own_keys():
        if key not in (STEP, TOTAL_STEPS) and not is_held_out(key):
            rows.put(key, places, records[key])
    rows[LINE] = rows[LINE].copy()
    rows[LINE][places] = records[LINE]
    return rows


def _with_summaries(
    rows: LineColumns, places: Array, on_bar: list[str], records: LineColumns, printed: list[str]
) -> LineColumns:
    """Put an epoch's mean loss in the place of its last batch's, where the two are of one scale."""
    if len(on_bar) == len(printed) == 1:
        losses, means = rows[on_bar[0]], records[printed[0]]
        if np.isfinite(losses).any() and np.all(
            (means >= (1 - _SCALE_ERROR) * np.nanmin(losses)) & (means <= (1 + _SCALE_ERROR) * np.nanmax(losses))
        ):
            rows.put(on_bar[0], places, means)
    return rows


def disagreements(groups: list[LineGroup]) -> list[str]:
    """Say where the printed records and the training bar count to the same total, but end far apart."""
    by_use = {group.use: group.lines for group in groups}
    records, redraws = by_use.get("steps"), by_use.get("training bar")
    if records is None or redraws is None or STEP not in records or records.size < 2:
        return []
    total, printed, shown = redraws[TOTAL][-1], records[STEP][-1], redraws[COUNT][-1]
    moves = np.concatenate((np.diff(records[STEP]), np.diff(redraws[COUNT])))
    is_one_count = records.column(TOTAL_STEPS)[-1] == total and (moves >= 0).all()
    if not is_one_count or abs(printed - shown) <= _SLACK_MOVES * max(1, moves.max()):
        return []
    return [f"The printed records end at step {printed:,.0f}, but the progress bar at {shown:,.0f} of {total:,.0f}."]
