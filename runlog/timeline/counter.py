"""Making the step one rising count, as `segments` says that its falls are to be read."""

import numpy as np

from runlog.records import counting
from runlog.records.markers import Array
from runlog.records.segments.counts import starts_again_in_each_epoch
from runlog.records.segments.falls import Boundary
from runlog.timeline.columns import HAS_STEP, RESUMES, TRAINING
from runlog.timeline.rows import Rows, by_rank

_MOST_TOKEN_RESETS = 2000
_MOST_EPOCHS = 10**6


def leading_steps(rows: Rows) -> Array:
    """Find the training rows of the first rank to log one."""
    counted = rows[TRAINING] & rows[HAS_STEP]
    return np.flatnonzero(counted & (rows["rank"] == rows["rank"][counted.argmax()]))


def _add(rows: Rows, offsets: Array) -> None:
    placed = rows[HAS_STEP] & (offsets >= 0) & (offsets < 2.0**62)
    rows["step"], rows[HAS_STEP] = rows["step"] + np.where(placed, offsets, 0).astype(np.uint64), placed


def _has_every_step(steps: Array) -> bool:
    return bool(np.mean(np.diff(steps) == 1) > 0.5 or (steps == steps[0]).all())


def _counts_from_zero(steps: Array) -> bool:
    """Tell a count that has a 0, or that shows every fiftieth step as 49, 99 and so on."""
    first = steps.min()
    return bool(first == 0 or (first % 5 == 4 and steps.max() > first and not ((steps + 1) % (first + 1)).any()))


def _epoch_lengths(steps: Array, epochs: Array) -> Array:
    """Estimate the steps of each epoch, counted from 0. Only a log of every step shows that they differ."""
    lengths = np.full(int(min(epochs.max(), _MOST_EPOCHS)) + 1, steps.max())
    if _has_every_step(steps) and epochs.max() < _MOST_EPOCHS and steps.any():
        reached = np.zeros(len(lengths))
        np.maximum.at(reached, epochs.astype(int), steps)
        lengths = np.where(reached > 0, reached, np.median(reached[reached > 0]))
    return np.asarray(lengths + _counts_from_zero(steps))


def count_across_epochs(rows: Rows) -> tuple[float, bool] | None:
    """Add the earlier epochs to a counter that starts again in each. Return their length, and whether it is exact."""
    leading = leading_steps(rows)
    own = rows.take(leading)
    steps, epochs, totals = own["step"].astype(float), own["epoch"], own.get("total_steps")
    if not starts_again_in_each_epoch(steps, epochs):
        return None
    # A total far beyond where every epoch ends counts something else, such as samples.
    is_within_reach = totals[-1] <= 2 * (steps.max() + (counting.usual_gap(steps) or steps.max()) + 1)
    is_stated = bool((steps <= totals).all() and (is_within_reach or (steps == steps[0]).all()))
    first_epoch = counting.first_epoch(epochs)
    if is_stated:
        latest = np.maximum(np.searchsorted(leading, np.arange(rows.size), "right") - 1, 0)
        per_epoch = totals[latest]
        carried = counting.carried_steps(epochs - first_epoch, totals)[latest]
        _add(rows, (rows["epoch"] - first_epoch) * per_epoch + carried)
    else:
        lengths = _epoch_lengths(steps, epochs - first_epoch)
        per_epoch = np.full(rows.size, np.median(lengths))
        _add(rows, np.interp(rows["epoch"] - first_epoch, np.arange(len(lengths) + 1), np.cumsum([0, *lengths])))
    epoch_counts = counting.epoch_count(epochs, rows.get("total_epochs"))
    rows["total_steps"] = per_epoch * epoch_counts + carried if is_stated else np.full(rows.size, np.nan)
    return per_epoch[-1], is_stated or _has_every_step(steps)


def count_across(rows: Rows, boundaries_by_rank: list[tuple[Array, list[Boundary]]]) -> None:
    """Add what the counter lacks after each boundary. A boundary's `row` is one of `rows` here."""
    offsets, resumes, has_epochs = np.zeros(rows.size), np.zeros(rows.size, bool), False
    for own_rows, boundaries in boundaries_by_rank:
        offset = 0.0
        for each, end in zip(boundaries, [*(each.row for each in boundaries[1:]), rows.size]):
            offset = 0.0 if each.kind == "training" else offset + each.added_steps
            offsets[own_rows[slice(*np.searchsorted(own_rows, (each.row, end)))]] = offset
            resumes[each.row] = each.kind == "resume" and each.added_steps > 0
            has_epochs |= each.kind == "epoch"
    _add(rows, offsets)
    rows[RESUMES], rows["total_steps"] = resumes, rows.get("total_steps") + (np.nan if has_epochs else offsets)
    if "total_epochs" in rows and has_epochs:
        rows.drop("total_epochs")


def count_tokens_on(steps: Rows) -> None:
    """Let a token counter that starts again on a resume go on from the step that the run went back to."""
    at = np.flatnonzero(np.isfinite(steps["tokens_seen"]))
    tokens, step = steps["tokens_seen"][at], steps["step"][at]
    for row in (np.flatnonzero(tokens[1:] < tokens[:-1])[:_MOST_TOKEN_RESETS] + 1).tolist():
        earlier = np.flatnonzero(step[:row] < step[row])
        if len(earlier) and tokens[row] < tokens[earlier[-1]]:
            end = row + 1 + int(np.append(tokens[row + 1 :] < tokens[row:-1], True).argmax())
            tokens[row:end] += tokens[earlier[-1]]
            steps["tokens_seen"] = steps["tokens_seen"].copy()
            steps["tokens_seen"][at] = tokens


def mark_launches(rows: Rows, launches: Array) -> None:
    """Mark each new start of the job as a resume, even where no step goes back."""
    resumes = rows[RESUMES].copy() if RESUMES in rows else np.zeros(rows.size, bool)
    for index in by_rank(rows):
        at = np.arange(rows.size)[index]
        at = at[rows[TRAINING][at] & rows[HAS_STEP][at]]
        resumes[at[1:][(np.diff(launches[at]) > 0) & (rows["step"][at[1:]] >= rows["step"][at[:-1]])]] = True
    rows[RESUMES] = resumes
