"""Lines whose values are running means over an epoch, as Keras prints them. Only each epoch's last is a step."""

import numpy as np

from runlog.readers.console.counters import EPOCH, EPOCHS, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.pairs import STEP_TIME_KEY
from runlog.records.counting import SMALLEST_BATCH, falls_like_a_loss
from runlog.records.keys import is_held_out, is_loss, score_named
from runlog.records.markers import Array, is_number

_PASS_MS, _SAMPLE_MS = "pass_time(ms)", "ms/sample"
_FEWEST_CALLS = 5  # so many separate models seldom come in the order of their losses
_MOST_OPENING_REDRAWS = 2
_OTHER_DATA = 1.5  # times the shortest pass; folds differ by less
_FASTEST_STEP_MS = 0.3
_MOST_USUAL_BATCHES = 10_000
_LAST_BATCH_SHARE = 0.02  # of a running mean


def _follows_a_first_epochs_heading(lines: LineColumns, groups: list[LineGroup]) -> Array:
    """Mark the lines with which another call of `fit` begins, though the epoch may stay at 1."""
    headings = next((each.lines for each in groups if each.use == "epoch heading"), None)
    if headings is None:
        return np.zeros(lines.size, bool)
    is_below_another = np.diff(headings.before(lines[POSITION]), prepend=np.inf) > 0
    follows_an_end = np.append(False, (lines[STEP] >= lines[TOTAL_STEPS])[:-1])
    return np.asarray(is_below_another & follows_an_end & (lines[EPOCH] <= 1))


def _with_calls_as_epochs(lines: LineColumns) -> LineColumns:
    """Number the epochs of a loop that calls `fit` for one at a time, which shows in a loss that goes on falling."""
    losses = lines.column("loss")[np.isfinite(lines.column("loss"))]
    firsts_fall = len(losses) >= _FEWEST_CALLS and (np.diff(losses[:_FEWEST_CALLS]) < 0).all()
    are_single = (lines.column(EPOCHS) == 1).all() or EPOCH not in lines
    if are_single and firsts_fall and falls_like_a_loss(losses):
        lines[EPOCH] = np.arange(1.0, lines.size + 1)
        lines.pop(EPOCHS, None)
    return lines


def _last_of_each_epoch(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Keep the last redraw of each epoch. A later line that is as far along is an evaluation's."""
    if EPOCH in lines:
        is_new_epoch = np.diff(lines[EPOCH], prepend=np.nan) != 0
        is_new_epoch |= _follows_a_first_epochs_heading(lines, groups)
    else:
        is_new_epoch = np.diff(lines[STEP], prepend=np.inf) <= 0
    is_done = lines[STEP] >= lines[TOTAL_STEPS]
    epoch = np.cumsum(is_new_epoch)
    # A callback's message may stand between an epoch's last redraw and its closing line, which repeats it with a time.
    losses, pass_ms = lines.column("loss"), lines.column(_PASS_MS)
    is_timed, is_validated = np.isfinite(pass_ms), is_number(lines.column("val_loss"))
    is_repeated = np.isclose(losses[:-1], losses[1:], rtol=_LAST_BATCH_SHARE) | ~np.isfinite(losses[1:])
    closes = is_timed[1:] & (is_repeated | is_validated[1:]) & (np.diff(epoch) == 0)
    # Keras 3 shows the 0s that are left where the closing line shows the time that was taken.
    shows_time_left = (pass_ms[:-1] == 0) & ((pass_ms[1:] > 0) | (is_validated[1:] & ~is_validated[:-1]))
    is_done[:-1] &= (is_timed[:-1] & ~shows_time_left) | ~closes
    first_done = np.full(epoch[-1] + 1, np.inf)
    np.minimum.at(first_done, epoch[is_done], lines[LINE][is_done])
    is_own = lines[LINE] <= first_done[epoch]
    return lines.take(is_own).take(np.diff(epoch[is_own], append=-1) != 0)


def _may_count_samples(redraws: LineColumns, groups: list[LineGroup]) -> bool:
    """Tell a count that may be of samples: a line says so, it moves by whole batches, or no step is that quick.

    A long count is in doubt too if the accuracy is called `acc`, as it was when Keras counted samples.
    """
    is_told = _SAMPLE_MS in redraws or any(
        each.split == "fact" and each.kind.dialect is not None and each.kind.dialect.name == "keras-samples"
        for each in groups
    )
    within = redraws[STEP][redraws[STEP] < redraws[TOTAL_STEPS]].astype(int)
    if len(within) > 2:
        return bool(np.gcd.reduce(within) >= SMALLEST_BATCH)
    step_ms = redraws.column(STEP_TIME_KEY)
    is_too_quick = np.isfinite(step_ms).any() and np.nanmedian(step_ms) < _FASTEST_STEP_MS
    has_old_names = "acc" in redraws and redraws[TOTAL_STEPS].max() > _MOST_USUAL_BATCHES
    return bool(is_told or is_too_quick or has_old_names)


def _as_epochs(lines: LineColumns) -> LineColumns:
    """Drop the count, so that the epochs are the steps. Many samples time an epoch better than its whole seconds."""
    is_whole = lines[STEP] >= lines[TOTAL_STEPS]
    each_ms = np.fmax(lines.column(STEP_TIME_KEY), lines.column(_SAMPLE_MS))
    pass_ms = lines.column(_PASS_MS)
    is_finer = pass_ms / 1000 < np.select([each_ms < 1, each_ms < 1000], [each_ms * 1000, each_ms], 0)
    epoch_ms = np.where(is_finer, each_ms * lines[STEP], pass_ms)
    is_timed = is_whole & (epoch_ms > 0)
    lines.put("epoch_time(ms)", np.flatnonzero(is_timed), epoch_ms[is_timed])
    return lines.only(set(lines.own_keys()) - {STEP, TOTAL_STEPS, STEP_TIME_KEY, _PASS_MS, _SAMPLE_MS})


def _with_the_finer_time(lines: LineColumns, group: LineGroup) -> LineColumns:
    """Time a step by its epoch's whole seconds, where those have more digits than its own time, as in `17s 2s/step`."""
    step_ms, epoch_ms = lines.column(STEP_TIME_KEY), lines.column(_PASS_MS)
    is_in_seconds = (step_ms % 1000 == 0) & (epoch_ms > step_ms)
    # `54s 5ms/step` is finer too, unless its epoch holds more than the steps.
    is_in_few_ms = (lines[STEP] > 1000) & (step_ms < 20) & (np.abs(epoch_ms / lines[STEP] - step_ms) <= 0.5)
    is_finer = (is_in_seconds | is_in_few_ms) & (lines[STEP] == lines[TOTAL_STEPS])
    is_only = ~np.isfinite(step_ms) & (np.nanmedian(np.append(epoch_ms, 0)) >= 2000)
    lines.put(STEP_TIME_KEY, np.flatnonzero(is_finer | is_only), (epoch_ms / lines[STEP])[is_finer | is_only])
    if np.mean(is_finer | is_only) > 0.5:
        group.last_digits[STEP_TIME_KEY] = 1000 / max(1.0, lines[STEP].max())
    lines.pop(_PASS_MS, None)
    return lines


def _before_the_first_epoch(lines: LineColumns, groups: list[LineGroup]) -> Array:
    """Mark the lines of `evaluate` above the heading of epoch 1. They have no validation of their own."""
    headings = next((each.lines for each in groups if each.use == "epoch heading"), None)
    if headings is None or headings[EPOCH][0] != 1 or EPOCHS not in headings:
        return np.zeros(lines.size, bool)
    is_above = lines[POSITION] < headings[POSITION][0]
    is_one_pass = np.count_nonzero(is_above & (lines[STEP] >= lines[TOTAL_STEPS])) <= _MOST_OPENING_REDRAWS
    return np.asarray(is_above & (is_one_pass and not is_number(lines.column("val_loss"))[is_above].any()))


def _tests_among(every: LineColumns, epochs: LineColumns, group: LineGroup) -> LineGroup | None:
    """Gather the results of `evaluate` on other data, whose passes are the shortest, and shorter than an epoch.

    It has a batch size of its own, so a longer pass may well be over the training set.
    """
    above = epochs.before(every[POSITION] + 1)
    totals = every[TOTAL_STEPS]
    is_a_result = (above >= 0) & (every[STEP] >= totals) & (totals < epochs[TOTAL_STEPS][above])
    is_a_result &= totals < _OTHER_DATA * totals[is_a_result].min(initial=np.inf)
    results = every.take(is_a_result & is_number(every.column("loss")))
    results = results.take(np.diff(results[LINE].astype(float), append=-1) != 0)
    keys = (key for key in group.measures if is_loss(key) or score_named(key))
    own = results.only(key for key in keys if not is_held_out(key))
    return LineGroup(group.kind, own, "val") if own.size else None


def one_for_each_epoch(redraws: LineColumns, group: LineGroup, groups: list[LineGroup]) -> LineColumns:
    """Keep each epoch's result, and make those of `evaluate` the group's test passes."""
    if not (is_early := _before_the_first_epoch(redraws, groups)).all():
        redraws = redraws.take(~is_early)
    lines = _with_calls_as_epochs(_last_of_each_epoch(redraws, groups))
    group.test_passes = _tests_among(group.lines, lines, group)
    if _may_count_samples(redraws, groups):
        if EPOCH not in lines:  # a call for one epoch prints no heading
            lines[EPOCH] = lines[EPOCHS] = np.ones(lines.size)
        return _as_epochs(lines)
    return _with_the_finer_time(lines, group)
