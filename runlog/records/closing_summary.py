"""Hugging Face's last record, whose figures are those of a whole training."""

import numpy as np

from runlog.records.markers import Array, is_number
from runlog.records.table import Column, Table

RUNTIME_S, RATE, MEAN_LOSS = "train_runtime", "train_steps_per_second", "train_loss"
LOSS = "loss"  # of the records before it
EPOCH_ERROR = 0.011  # Trainer prints an epoch with as few as two decimals

_MEAN_ERROR = 0.02


def is_of_one_launch(mean_loss: float, losses: Array) -> bool:
    """Tell whether a summary covers all these losses, and so the time of all their steps.

    After a resume, the trainer divides the losses since then by all the steps, so its mean is too low.
    """
    losses = losses[is_number(losses)]
    if not len(losses) or not np.isfinite(losses).all():
        return False
    error = _MEAN_ERROR + 0.5 / len(losses)  # the steps after the last record are in the summary's mean too
    return bool(abs(mean_loss - losses.mean()) <= error * abs(losses.mean()))


def mean_step_ms(table: Table, step_key: str) -> float | None:
    """Give the mean step time, if one summary closes all the records and names its step."""
    columns = table.numbers
    if not columns.keys() >= {RUNTIME_S, RATE, MEAN_LOSS, LOSS} or columns[RUNTIME_S].size != 1:
        return None
    row = columns[RUNTIME_S].rows[0]
    runtime_s, steps, mean_loss = (table.dense(key)[row] for key in (RUNTIME_S, step_key, MEAN_LOSS))
    is_whole = columns[LOSS].rows[-1] < row and is_of_one_launch(mean_loss, columns[LOSS].values)
    return float(1000 * runtime_s / steps) if is_whole and steps > 0 and runtime_s > 0 else None


def mean_losses(table: Table) -> Column | None:
    """Give each summary's loss. It is 0 where every loss was NaN, and where a resume had no step left."""
    if not table.numbers.keys() >= {RATE, MEAN_LOSS}:
        return None
    rows, losses = table.numbers[RATE].rows, table.dense(MEAN_LOSS)
    rows = rows[is_number(losses[rows]) & (losses[rows] != 0)]
    return Column(losses[rows], rows) if len(rows) else None
