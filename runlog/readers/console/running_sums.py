"""A loss that is printed as its sum since the epoch began. Read as a curve, it would climb in every epoch."""

import numpy as np

from runlog.readers.console.counters import STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LineColumns
from runlog.records.keys import is_held_out, is_loss
from runlog.records.markers import ABSENT, Array

_FEWEST_ROWS = 5  # of one pass
_NEARLY_WHOLE = 0.9
_FIRST_RISE_FACTOR = 2  # the first value is one more rise, from 0, and so is about as large as the next
_BLOW_UP_FACTOR = 5
_FALLEN_TO = 0.9


def _is_a_sum(values: Array, counts: Array, starts: Array) -> bool:
    """Tell values that rise from 0 in each pass, in step with the count. Ones that speed up have blown up."""
    rises, gaps = np.diff(values, prepend=0), np.diff(counts, prepend=0)
    rises[starts], gaps[starts] = values[starts], counts[starts]
    if not ((rises > 0) & (gaps > 0)).all():
        return False
    slopes = rises / gaps
    firsts = starts[np.diff(starts, append=len(values)) > 1]
    is_from_zero = np.median(slopes[firsts] / slopes[firsts + 1]) < _FIRST_RISE_FACTOR
    # The passes need not repeat to show a sum, but then the loss of a step must have fallen.
    is_evident = len(starts) > 1 or np.median(slopes[-3:]) < _FALLEN_TO * np.median(slopes[:3])
    return bool(is_from_zero and is_evident and slopes.max() < _BLOW_UP_FACTOR * slopes[:2].max())


def keep_totals(rows: LineColumns) -> list[str]:
    """Keep only each whole pass's last value of such a loss, and give a note for it."""
    if STEP not in rows:
        return []
    counts = rows[STEP] + (rows[STEP].min() == 0)
    starts = np.flatnonzero(np.diff(counts, prepend=np.inf) < 0)
    if np.diff(starts, append=rows.size).max(initial=0) < _FEWEST_ROWS:
        return []
    ends, notes = np.append(starts[1:], rows.size) - 1, []
    lengths = np.fmin(rows.column(TOTAL_STEPS)[ends], counts.max())  # another training may have shorter epochs
    whole = ends[counts[ends] >= _NEARLY_WHOLE * lengths]
    for key in rows.own_keys():
        if is_loss(key) and not is_held_out(key) and _is_a_sum(rows[key], counts, starts):
            totals = np.full(rows.size, ABSENT)
            totals[whole] = rows[key][whole]
            rows[key] = totals
            notes.append(f"`{key}` is a running sum, so only its total at the end of each epoch counts as a loss.")
    return notes
