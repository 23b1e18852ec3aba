"""What a key's values say about it, judged on a sample from the whole log."""

import numpy as np

from runlog.records import clocks
from runlog.records.counting import usual_gap
from runlog.records.keys import IS_STEP_KEY, is_a_result, is_held_out, says
from runlog.records.markers import Array, is_given, is_number
from runlog.records.table import Table
from runlog.records.vocabulary import term

FEWEST_UNCOUNTED = 5

# Stretches and not single rows, since most evidence is in how neighbours differ.
_STRETCHES, _STRETCH_ROWS = 4, 500
_FEWEST_STEPS_AN_EPOCH = 20
_TRUTHS = {"true": 1, "false": 0}
_TEXT_STRETCH_ROWS = 125  # a date takes far longer to read than a number


def _spread(size: int, stretch_rows: int) -> Array:
    """Choose the places of a few evenly spaced stretches, the first and the last row among them."""
    if size <= _STRETCHES * stretch_rows:
        return np.arange(size)
    starts = np.linspace(0, size - stretch_rows, _STRETCHES).astype(int)
    return np.ravel(starts[:, None] + np.arange(stretch_rows))


def rows_and_values(table: Table, key: str) -> tuple[Array, Array]:
    """Sample a key's finite values, with their rows. Text is read as a duration, or else as a time."""
    rows, values = np.empty(0, int), np.empty(0)
    if column := table.numbers.get(key):
        places = _spread(column.size, _STRETCH_ROWS)
        rows, values = column.rows_at(places), column.values[places]
    if (texts := table.texts.get(key)) and not np.isfinite(values).any():
        read = clocks.timestamp_s if clocks.duration_s(texts.values[0]) is None else clocks.duration_s
        places = _spread(texts.size, _TEXT_STRETCH_ROWS)
        rows, values = texts.rows_at(places), np.array([read(text) for text in texts.values[places]], float)
    return rows[np.isfinite(values)], values[np.isfinite(values)]


def sample(table: Table, key: str) -> Array:
    return rows_and_values(table, key)[1]


def rising_share(values: Array, lag: int = 1) -> float:
    changes = values[lag:] - values[:-lag]
    return int(np.count_nonzero(changes > 0)) / (int(np.count_nonzero(changes)) or 1)


def accumulates(values: Array) -> bool:
    """Tell a running total, past the jitter between ranks and the resets of resumes and epochs."""
    if len(values) <= 10:
        return len(values) < 2 or rising_share(values) >= 0.6
    # A duration may drift upwards too, but not from next to nothing.
    grows = values.max() > 5 * values.min() or rising_share(values, len(values) // 10) > 0.97
    return rising_share(values) >= 0.78 or (rising_share(values, max(1, len(values) // 20)) >= 0.7 and bool(grows))


def is_the_running_sum(sums: Array, values: Array) -> bool:
    """Tell finite sums that rise on nearly every row, evenly, and by one of the values or more."""
    is_both = is_number(sums) & is_number(values)
    sums, values = sums[is_both], values[is_both]
    if len(sums) <= 10 or not np.isfinite(sums).all() or rising_share(sums) <= 0.95:
        return False
    low, high = np.quantile(np.diff(sums), (0.25, 0.75))
    return bool(low > 0.5 * np.median(values) > 0 and high < 3 * low)


def counts_down(values: Array) -> bool:
    """Tell values that fall at a steady pace to a small part of where they began."""
    if len(values) <= 5 or rising_share(values) >= 0.1:
        return False
    return bool(np.median(values) > 2 * values[-1] and np.median(values) > 0.4 * values[0])


def are_whole(values: Array) -> bool:
    return bool(np.count_nonzero(values % 1) <= 0.1 * len(values))


def counts_up(values: Array) -> bool:
    return len(values) > 1 and are_whole(values) and rising_share(values) >= 0.5


def never_moves(steps: Array) -> bool:
    return len(steps) >= FEWEST_UNCOUNTED and steps[0] == steps[-1] and bool((steps == steps[0]).all())


def counts_within_epochs(table: Table, key: str) -> bool:
    """Tell a count that rises evenly, and starts again just where the epoch changes."""
    epoch_key = next((each for each in table.numbers if term("epoch_counter").regex.fullmatch(each)), None)
    if epoch_key is None:
        return False
    epochs, values = _with_steps(table, epoch_key, key)
    gaps = np.diff(values)
    is_even = counts_up(values) and np.mean(gaps == np.median(gaps)) > 0.6
    return bool(is_even and (gaps < 0).any() and np.array_equal(gaps < 0, np.diff(epochs) != 0))


def _with_steps(table: Table, step_key: str, key: str) -> tuple[Array, Array]:
    """Sample a key on the rows that also have a step. Returns the steps and the values."""
    rows, values = rows_and_values(table, key)
    steps = table.dense(step_key)[rows]
    return steps[np.isfinite(steps)], values[np.isfinite(steps)]


def spacing(table: Table, step_key: str, key: str) -> float | None:
    """Find the usual number of steps between the rows that hold `key`. One that never moves is each epoch's last."""
    steps = _with_steps(table, step_key, key)[0]
    hardly_moves = len(steps) >= _FEWEST_STEPS_AN_EPOCH and np.ptp(steps) == 1 < steps[0]
    if not hardly_moves and (gap := usual_gap(steps)):
        return gap
    return float(steps[0]) if len(steps) > 1 else None


def after_one_step(table: Table, step_key: str, key: str) -> Array:
    """Sample a key on the rows that stand for one step: an epoch's first, or one right after the row before."""
    steps, values = _with_steps(table, step_key, key)
    return np.asarray(values[(steps <= 1) | (np.diff(steps, prepend=-1) == 1)])


def pace(table: Table, step_key: str, clock_key: str) -> float | None:
    """Find how far a clock usually moves in a step. Long stretches are used, since it may tick more slowly."""
    steps, clock = _with_steps(table, step_key, clock_key)
    if len(steps) and (steps == steps[0]).all() and steps[0] >= _FEWEST_STEPS_AN_EPOCH:  # one row for each epoch
        steps = np.cumsum(steps)
    gaps, rises = np.diff(steps), np.diff(clock)
    if 3 * np.count_nonzero(gaps < 0) > len(gaps):  # each epoch has so few rows that most steps lie before its first
        gaps = np.where(gaps < 0, steps[1:], gaps)
    follows = (gaps > 0) & (rises >= 0)
    if np.count_nonzero(follows) < 2:
        return None
    # Between two stretches of the sample, a counter may have started again unseen.
    follows &= gaps <= 20 * np.quantile(gaps[follows], 0.75)
    parts = np.array_split(np.flatnonzero(follows), min(9, int(follows.sum())))
    return float(np.median([rises[each].sum() / gaps[each].sum() for each in parts])) or None


def rises_with_the_step(table: Table, step_key: str, key: str) -> bool:
    """Tell a time since the run or its epoch began from one that stays level."""
    steps, values = _with_steps(table, step_key, key)
    steps, values = steps[steps > 1], values[steps > 1]
    return len(steps) > 1 and bool(np.corrcoef(steps, values)[0, 1] > 0.8)


def follows_the_gaps(table: Table, step_key: str, key: str) -> bool:
    """Tell a time that is longer wherever more steps lie between two rows, as an episode's is."""
    steps, values = _with_steps(table, step_key, key)
    gaps = np.diff(steps)
    gaps, values = gaps[gaps > 0], values[1:][gaps > 0]
    varies = len(np.unique(gaps)) > _FEWEST_STEPS_AN_EPOCH and np.ptp(values) > 0
    return bool(varies and np.corrcoef(gaps.argsort().argsort(), values.argsort().argsort())[0, 1] > 0.9)


def grows_as_the_step(table: Table, step_key: str, key: str) -> bool:
    """Tell a clock that starts again with the step: next to nothing at an epoch's first, and most at its last."""
    steps, values = _with_steps(table, step_key, key)
    is_first, is_late = steps <= 1, steps > max(_FEWEST_STEPS_AN_EPOCH, steps.max(initial=0) / 2)
    if not (is_first.any() and is_late.any()) or np.corrcoef(steps, values)[0, 1] < 0.95:
        return False
    return bool(values[is_first].max() < 0.2 * np.median(values[is_late]) and (np.diff(steps) < 0).any())


def pace_to_the_end(table: Table, step_key: str, total_key: str, time_left_key: str) -> float | None:
    """Divide the time that is left by the steps that are left, if both count down to the same end."""
    rows, times_left = rows_and_values(table, time_left_key)
    steps_left = (table.dense(total_key) - table.dense(step_key))[rows]
    is_usable = (steps_left > 0) & (times_left > 0)
    if not is_usable.any() or (np.diff(steps_left[is_usable]) > 0).any():
        return None
    low, usual, high = np.quantile(times_left[is_usable] / steps_left[is_usable], (0.25, 0.5, 0.75))
    return float(usual) if high < 2 * low else None


def _truths(table: Table, key: str) -> Array | None:
    """Read a key as 1 for true and 0 for false, if it holds nothing else."""
    values = table.dense(key).copy()
    if texts := table.texts.get(key):
        values[texts.rows] = [_TRUTHS.get(text.lower(), -1) for text in texts.values]
    return values if np.isin(values[is_given(values)], (0, 1)).all() else None


def _flagged_rows(table: Table) -> Array | None:
    """Mark the rows that a flag such as `"eval": true` or `is_train` gives to an evaluation.

    Where an evaluation's results have keys of their own, the flag only says that a step also has those.
    """
    keys = table.key_names()
    flags = [key for key in keys if says(key, "split_flag")]
    if not flags or any(is_held_out(key) and is_a_result(key) for key in keys):
        return None
    for key in flags:
        if (truths := _truths(table, key)) is not None and (mask := truths == is_held_out(key)).any():
            # Evaluations come among the steps, and have no learning rate.
            rates = (table.dense(each)[mask] for each in keys if says(each, "learning_rate"))
            is_among_steps = mask.mean() <= 0.5 and mask[np.argmin(mask) :].any()
            return np.asarray(mask) if is_among_steps and not any(np.isfinite(each).all() for each in rates) else None
    return None


def beside_a_loss(table: Table, key: str, loss_key: str) -> Array:
    """Sample a key on the rows with this training loss, or on all its rows if it is on none of those."""
    rows, values = rows_and_values(table, key)
    is_trained, held_out = is_given(table.dense(loss_key)[rows]), held_out_rows(table)
    if held_out is not None:
        is_trained &= ~held_out[rows]
    return values[is_trained] if is_trained.any() else values


def held_out_rows(table: Table) -> Array | None:
    """Mark the rows that say they are an evaluation, as `"split": "val"` does."""
    mask = table.dense(IS_STEP_KEY) == 0 if IS_STEP_KEY in table.numbers else _flagged_rows(table)
    for column in (column for key, column in table.texts.items() if says(key, "split_key")):
        if words := {text for text in set(column.values) if says(text[:40], "evaluation_heading")}:
            mask = np.zeros(table.size, bool) if mask is None else mask
            mask[column.rows[[text in words for text in column.values]]] = True
    return mask
