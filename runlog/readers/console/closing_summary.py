"""The steps and their time, where only Hugging Face's last record tells of them: its bar was off, or went elsewhere."""

import numpy as np

from runlog.readers.console.counters import EPOCH, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.records.closing_summary import EPOCH_ERROR, LOSS, MEAN_LOSS, RATE, RUNTIME_S, is_of_one_launch
from runlog.records.keys import MEAN_TIME_KEY, is_held_out, is_loss, says
from runlog.records.markers import Array

NOTE = "The step is not printed, so it is worked out from the closing summary."

_RATE_ERROR = 0.00051  # it has three decimals
_SHARE_ERROR = 0.001  # or else each figure has four digits
_LAST_MEAN_ERROR = 0.03
_CADENCES = np.unique(np.outer([1, 2, 2.5, 3, 4, 5], 10 ** np.arange(5)).astype(int))  # those that people choose
# Shares of its peak. Below the first a learning rate is at its end, and above the second it is not.
_SURELY_DECAYED, _NOT_YET_DECAYED = 0.002, 0.15


def _ran_its_schedule(records: LineColumns) -> bool:
    """Rule out an early stop. The summary's rate is then of all the steps that were planned."""
    rates = next((records[key] for key in records.own_keys() if says(key, "learning_rate")), None)
    if rates is None or len(rates) < 2:
        return False
    last_fall, peak = rates[-2] - rates[-1], rates.max()
    return bool(rates[-1] <= np.clip(last_fall, _SURELY_DECAYED * peak, _NOT_YET_DECAYED * peak))


def _is_of_a_last_launch(records: LineColumns, summary: LineColumns) -> bool:
    """Tell a summary that counts only the steps since a resume, as newer ones do. Its mean is of the last losses."""
    losses, mean_loss = records.column(LOSS), summary.column(MEAN_LOSS)[0]
    means_of_the_last = np.cumsum(losses[::-1]) / np.arange(1, records.size + 1)
    fits = np.isclose(means_of_the_last, mean_loss, rtol=_LAST_MEAN_ERROR)
    is_of_all = fits[-2:].any() or is_of_one_launch(mean_loss, losses)  # step 1 may have a record too
    return bool(fits.any() and not is_of_all)


def _steps(records: LineColumns, summary: LineColumns) -> Array | None:
    """Find the one spacing of the records that gives both their epochs and the summary's count of steps."""
    runtime_s, rate, last_epoch = (summary[key][0] for key in (RUNTIME_S, RATE, EPOCH))
    error = max(_RATE_ERROR, _SHARE_ERROR * rate)
    fewest, most = (rate - error) * runtime_s, (rate + error) * runtime_s
    fits = []
    for cadence in _CADENCES:
        regular = cadence * np.arange(1.0, records.size + 1)
        readings = [regular] if cadence == 1 else [regular, np.append(1, regular[:-1])]  # step 1 may be logged too
        for steps in readings:
            total = np.clip(steps[-1] * last_epoch / records[EPOCH][-1], fewest, most)
            errors = np.abs(steps / total * last_epoch - records[EPOCH])
            ends_in_time = steps[-1] <= most and fewest < steps[-1] + cadence
            if ends_in_time and (errors <= EPOCH_ERROR + 2 * _SHARE_ERROR * records[EPOCH]).all():
                fits.append((errors.mean(), cadence, steps))
    if len({cadence for _, cadence, _ in fits}) != 1:
        return None
    return min(fits, key=lambda fit: fit[0])[2]


def with_steps(rows: LineColumns, groups: list[LineGroup]) -> LineColumns | None:
    """Give records that have only an epoch their step, if each training in them ends in a summary that settles it."""
    closing = next((each for each in groups if each.lines.keys() >= {RUNTIME_S, RATE, EPOCH}), None)
    if closing is None or STEP in rows or EPOCH not in rows or closing.last_position < rows[POSITION][-1]:
        return None
    owners, parts = closing.lines.before(rows[POSITION]) + 1, []
    for owner in np.unique(owners):
        records, summary = rows.take(owners == owner), closing.lines.take(slice(owner, owner + 1))
        if _is_of_a_last_launch(records, summary):
            return None
        if not _ran_its_schedule(records) or (steps := _steps(records, summary)) is None:
            return None
        records[STEP] = steps
        has_a_clock = RUNTIME_S in records
        if not has_a_clock and LOSS in records and is_of_one_launch(summary.column(MEAN_LOSS)[0], records[LOSS]):
            count = max(steps[-1], summary[RATE][0] * summary[RUNTIME_S][0])
            records[MEAN_TIME_KEY] = np.full(records.size, 1000 * summary[RUNTIME_S][0] / count)
        parts.append(records)
    closing.use = "gives the step"
    return LineColumns.stacked(parts)


def add_mean_loss(groups: list[LineGroup], steps: LineColumns) -> None:
    """Put each summary's loss on the step above it, where the steps have none. A lone one may stand above its bar."""
    if any(is_loss(key) and not is_held_out(key) for key in steps.own_keys()):
        return
    for group in (each for each in groups if each.lines.keys() >= {RATE, MEAN_LOSS}):
        at = steps.before(group.lines[POSITION])
        if group.lines.size == 1 and at[0] < 0 and (steps.column(STEP) == steps.column(TOTAL_STEPS)).all():
            at = np.array([steps.size - 1])
        for key in (RATE, MEAN_LOSS, EPOCH):
            steps.put(key, at[at >= 0], group.lines.column(key)[at >= 0])
        group.use = "goes with the steps"
