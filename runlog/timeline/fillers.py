"""Values that a loop writes where it has measured nothing, such as a validation loss of NaN between evaluations."""

from collections.abc import Iterator

import numpy as np

from runlog.model.units import number
from runlog.records.markers import ABSENT, Array, is_number
from runlog.timeline.columns import HAS_STEP, SCORE, TRAINING
from runlog.timeline.rows import Rows

# For each field, the fewest even gaps and the fewest rows in one. A score may well be 0 between two that are not.
_EVIDENCE = {"val_loss": (2, 2), SCORE: (4, 3)}
_FEWEST_GAPS_OF_TWO_ROWS = 4  # evaluations that fail at random often give that rhythm
_FEWEST_ROWS_FOR_A_LEEWAY = 5  # of one row, since an epoch may end between two
_MOST = 0.75


def _commonest_filler(values: Array) -> Array:
    """Mark the commonest of the values that no measure gives again and again: NaN, infinity, 0 and -1."""
    kinds = is_number(values) & np.isnan(values), np.isinf(values), values == 0, values == -1
    return np.asarray(max(kinds, key=np.count_nonzero))


def _between_evaluations(values: Array, fewest_even_gaps: int, fewest_rows: int) -> Array:
    """Mark the fillers between results that come evenly. One that stands where a result was due is that result."""
    if not (is_filler := _commonest_filler(values)).any():
        return is_filler
    results = np.flatnonzero(~is_filler)
    gaps = np.diff(results)
    if not len(gaps) or (usual := np.sort(gaps)[len(gaps) // 2]) < fewest_rows:
        return np.zeros(len(values), bool)
    is_usual = np.abs(gaps - usual) <= (usual >= _FEWEST_ROWS_FOR_A_LEEWAY)
    # The first and the last step are often evaluated too.
    is_even = is_usual.mean() >= _MOST or (len(gaps) > 2 and is_usual[1:-1].all())
    if usual == 2:
        fewest_even_gaps = _FEWEST_GAPS_OF_TWO_ROWS
    if not is_even or np.count_nonzero(is_usual) + (results[0] in (usual - 1, usual)) < fewest_even_gaps:
        return np.zeros(len(values), bool)
    places = np.arange(len(values))
    latest = np.maximum.accumulate(np.where(is_filler, -1, places))
    rows_since = np.where(latest < 0, results[0] - places, places - latest)
    is_due = (rows_since % gaps[is_usual].max() == 0) & (places > 0)
    return np.asarray(is_filler & ~is_due)


def _before_the_first(losses: Array) -> Array:
    """Mark the zeros above a validation loss that is never 0 again."""
    is_zero = losses == 0
    return np.asarray(is_zero & (np.count_nonzero(is_zero) == np.argmax(~is_zero)))


def _beside_an_evaluation(rows: Rows) -> Array:
    """Mark a training loss that only fills the row of each evaluation, whose step has a true one on the row before."""
    losses, steps = rows["train_loss"], rows["step"]
    if not (is_filler := _commonest_filler(losses)).any():
        return is_filler
    is_evaluation = is_number(rows["val_loss"])
    has_a_twin = np.append(False, (steps[1:] == steps[:-1]) & np.isfinite(losses[:-1]) & ~is_filler[:-1])
    is_marked = is_filler & is_evaluation & rows[HAS_STEP]
    is_usual = np.count_nonzero(is_marked & has_a_twin) >= max(2, _MOST * np.count_nonzero(is_evaluation))
    return np.asarray(is_marked & is_usual)


def _leave_out(rows: Rows, name: str, at: Array) -> str:
    filler, values = rows[name][at[0]], rows[name].copy()
    values[at], rows[name] = ABSENT, values
    shown = "The score" if name == SCORE else name
    return f"{shown} is {number(filler)} on {len(at):,} rows that did not measure it, and is left out there."


def drop(rows: Rows) -> Iterator[str]:
    """Leave the fillers out, and yield a note for each field that had some."""
    for name in (name for name in _EVIDENCE if name in rows):
        written = np.flatnonzero(is_number(rows[name]))
        is_filler = _between_evaluations(rows[name][written], *_EVIDENCE[name])
        if name == "val_loss" and len(written) and not is_filler.any():
            is_filler = _before_the_first(rows[name][written])
        if len(at := written[is_filler]):
            yield _leave_out(rows, name, at)
    if "train_loss" in rows and "val_loss" in rows and (is_filler := _beside_an_evaluation(rows)).any():
        rows[TRAINING] = rows[TRAINING] & ~is_filler
        yield _leave_out(rows, "train_loss", np.flatnonzero(is_filler))
