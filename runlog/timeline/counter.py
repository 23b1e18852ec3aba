"""Putting right a step counter that starts again without the run's doing so."""

import numpy as np

from runlog.records import counting
from runlog.records.markers import Array
from runlog.timeline.columns import HAS_STEP, RESUMES, TRAINING
from runlog.timeline.rows import Rows, by_rank

_LEVEL_ROWS = 20
_MOST_RESTARTS = 2000


def leading_steps(rows: Rows) -> Array:
    """The places of the training rows of the first rank to log one."""
    counted = rows[TRAINING] & rows[HAS_STEP]
    return np.flatnonzero(counted & (rows["rank"] == rows["rank"][counted.argmax()]))


def _add(rows: Rows, offsets: Array) -> None:
    placed = rows[HAS_STEP] & (offsets >= 0) & (offsets < 2.0**62)
    rows["step"], rows[HAS_STEP] = rows["step"] + np.where(placed, offsets, 0).astype(np.uint64), placed


def count_across_epochs(rows: Rows) -> float | None:
    """A counter that starts again in every epoch is no resume. Returns the steps in an epoch, if it counted on."""
    leading = leading_steps(rows)
    own = rows.take(leading)
    steps, epochs = own["step"].astype(float), own["epoch"]
    rises = epochs[1:] > epochs[:-1]
    # One row for each epoch may always show the same step. Among many rows, a repeat is just the epoch's last again.
    goes_back = np.less_equal if own.size <= 2 * (1 + np.count_nonzero(rises)) else np.less
    restarts = np.count_nonzero(rises & goes_back(steps[1:], steps[:-1]))
    if not restarts or restarts < 0.75 * np.count_nonzero(rises) or not np.isfinite(epochs).all() or (epochs % 1).any():
        return None
    totals = own.get("total_steps")
    if is_stated := bool(
        ((steps <= totals).all() and totals[-1] <= 4 * steps.max() + 4)
        or ((steps == steps[0]).all() and (steps <= totals).all())
    ):
        latest = np.maximum(np.searchsorted(leading, np.arange(rows.size), "right") - 1, 0)
    per_epoch = totals[latest] if is_stated else steps.max() + (steps.min() == 0)
    _add(rows, (rows["epoch"] - counting.first_epoch(epochs)) * per_epoch)
    stated = own.get("total_epochs")[-1]
    rows["total_steps"] = np.full(rows.size, totals[-1] * counting.epoch_count(epochs, stated) if is_stated else np.nan)
    return float(totals[-1] if is_stated else per_epoch)


def _carries_on(losses: Array, first: int, begun: int, again: int, end: int) -> bool | None:
    """Whether the loss after a restart is where it had got to, and not back at its start. None if it is level."""
    width = max(1, min(_LEVEL_ROWS, (again - begun) // 8))
    stretches = (
        losses[first : first + min(width, end - again)],
        losses[again - width : again],
        losses[again:end][:width],
    )
    if again - first < 8 or not all(np.isfinite(each).all() for each in stretches):
        return None
    start, before, after = (float(each.mean()) for each in stretches)
    noise = float(np.nanmedian(np.abs(np.diff(losses[max(begun, again - 50) : again + 1])))) / np.sqrt(
        len(stretches[0])
    )
    if start - before < max(5 * noise, 0.1 * abs(start)):
        return None if abs(after - before) < 5 * noise else False
    return abs(after - before) < min(0.25 * (start - before), 5 * noise + 0.1 * (start - before))


def count_across_restarts(rows: Rows, has_epochs: bool) -> tuple[int, int]:
    """Where the counter goes back to its beginning and the loss does not, the weights were kept.

    Returns how often that began an epoch, and how often it was a resume.
    """
    at = leading_steps(rows)
    steps, losses = rows["step"][at].astype(float), rows["train_loss"][at]
    cadence = max(1, np.median(np.abs(np.diff(steps)))) if len(steps) > 1 else 1
    falls = np.flatnonzero((steps[1:] < steps[:-1]) & (steps[1:] <= max(1, min(steps[0], cadence)))) + 1
    if not 0 < len(falls) <= _MOST_RESTARTS:
        return 0, 0
    edges, reached, totals = [0, *falls.tolist(), len(steps)], steps[falls - 1], rows.get("total_steps")[at][falls - 1]
    is_whole = (reached + 2 * cadence > totals) | (np.count_nonzero(reached == reached[:, None], axis=1) > 1)
    offsets, resumes, first, offset, epochs = np.zeros(rows.size), np.zeros(rows.size, bool), 0, 0.0, 0
    for index, again in enumerate(falls.tolist()):
        carries_on = _carries_on(losses, first, edges[index], again, edges[index + 2])
        if has_epochs and reached[index] + 2 * cadence > totals[index]:  # a finished run, and then the next one
            carries_on = False
        is_epoch = is_whole[index] and not has_epochs and (carries_on or (carries_on is None and len(falls) > 2))
        if is_epoch or carries_on:
            offset += (
                totals[index] if is_epoch and totals[index] >= reached[index] else reached[index] + (steps[again] == 0)
            )
            resumes[at[again]], epochs = not is_epoch, epochs + bool(is_epoch)
        else:
            first, offset = again, 0.0
        offsets[at[again] :] = offset
    if offsets.any():
        _add(rows, offsets)
        rows[RESUMES], rows["total_steps"] = resumes, rows.get("total_steps") + (np.nan if epochs else offsets)
    return epochs, int(np.count_nonzero(resumes))


def count_tokens_on(steps: Rows) -> None:
    """A token counter that starts again on a resume goes on from the step that the run went back to."""
    at = np.flatnonzero(np.isfinite(steps["tokens_seen"]))
    tokens, step = steps["tokens_seen"][at], steps["step"][at]
    for row in (np.flatnonzero(tokens[1:] < tokens[:-1])[:_MOST_RESTARTS] + 1).tolist():
        earlier = np.flatnonzero(step[:row] < step[row])
        if len(earlier) and tokens[row] < tokens[earlier[-1]]:
            end = row + 1 + int(np.append(tokens[row + 1 :] < tokens[row:-1], True).argmax())
            tokens[row:end] += tokens[earlier[-1]]
            steps["tokens_seen"] = steps["tokens_seen"].copy()
            steps["tokens_seen"][at] = tokens


def mark_launches(rows: Rows, launches: Array) -> None:
    """A new start of the job is a resume even where no step goes back."""
    resumes = rows[RESUMES].copy() if RESUMES in rows else np.zeros(rows.size, bool)
    for index in by_rank(rows):
        at = np.arange(rows.size)[index]
        at = at[rows[TRAINING][at] & rows[HAS_STEP][at]]
        resumes[at[1:][(np.diff(launches[at]) > 0) & (rows["step"][at[1:]] > rows["step"][at[:-1]])]] = True
    rows[RESUMES] = resumes
