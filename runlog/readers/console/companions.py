"""What other lines add to the steps: peaks of memory, a clock, and values of their own."""

import re

import numpy as np

from runlog.readers.console.counters import EPOCH, EPOCHS, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.pairs import STEP_TIME_KEY
from runlog.readers.console.placing import aligned
from runlog.readers.console.prefixes import CLOCK_KEY
from runlog.readers.console.stated_places import state_trainings_step
from runlog.records.keys import (
    is_held_out,
    is_loss,
    is_some_time,
    loss_kind,
    normalise,
    says,
    score_named,
    without_idle_words,
)
from runlog.records.markers import Array, is_number, is_written
from runlog.records.series import TIME_KEY
from runlog.records.vocabulary import FIELD_WORDS, term

_MOST = 0.8
_MOST_BLOCKS = 0.7  # those of evaluations may lack a line
_FEWEST_ROWS_BETWEEN_STAMPS = 20  # a stamp may be a row later than its step
_FEWEST_TICKS = 5  # of a coarse clock, which repeats between them
_MOST_TIMES_A_PLACE = 2  # one for training, and one for its evaluation
_BETWEEN_LINES = "Times come from lines like line {line:,}, and include everything that the job did between them."
_SIZE_UNIT = re.compile(r"\((MiB|MB|GB)\)$")


def _is_the_devices_size(key: str) -> bool:
    is_anothers = any(says(key, each) for each in ("host_memory", "memory_capacity", "free_memory"))
    return _SIZE_UNIT.search(key) is not None and not is_anothers


def _is_a_peak(key: str) -> bool:
    return term("memory_peak").is_in(key) or says(key, "true_peak")


def add_peaks(groups: list[LineGroup], steps: LineColumns) -> None:
    """Add the peaks of memory. A figure from before the first step is the model's size or the card's, and no peak."""
    for group in groups:
        keys = list(filter(_is_the_devices_size, group.measures))
        if group.use == "steps" or not group.is_record or not any(map(_is_a_peak, keys)):
            continue
        at = steps.before(group.lines[POSITION])
        if any(map(term("peak_of_the_next_step").is_in, keys)):
            at = np.maximum(at, 0)
        for key in keys:
            is_reserved = says(key, "reserved_memory")
            values = group.lines[key] * (1024 if key.endswith("(GB)") else 1)
            if (_is_a_peak(key) or is_reserved) and len(rows := np.flatnonzero((at >= 0) & np.isfinite(values))):
                name = f"peak_memory_{'reserved' if is_reserved else 'allocated'}(MiB)"
                peaks = steps.column(name).copy()
                np.fmax.at(peaks, at[rows], values[rows])
                steps[name], group.use = peaks, "peak memory"


def _nearer(steps: LineColumns, lines: LineColumns) -> Array:
    """Find each line's step, which is the one below where the lines plainly stand in that one's block."""
    below = np.minimum(steps.before(lines[POSITION]) + 1, steps.size - 1)
    at = aligned(steps, lines)
    down, up = (np.median(np.abs(steps[LINE][rows].astype(float) - lines[LINE])) for rows in (below, at))
    return below if 2 * down < up else at


def _rows_of(group: LineGroup, steps: LineColumns) -> Array | None:
    """Find the step that each of the group's lines belongs to, or -1. None unless most steps have such a line."""
    lines = group.lines
    counter = STEP if STEP in steps else EPOCH
    if counter in lines and counter in steps:
        above = steps.before(lines[POSITION])
        near = np.clip(above, 0, steps.size - 1), np.minimum(above + 1, steps.size - 1)
        at = np.select([steps[counter][rows] == lines[counter] for rows in near], near, -1)
        is_finer = counter == EPOCH and lines.size > 2 * steps.size
        if np.mean(at >= 0) >= 0.5 and not is_finer and len(np.unique(at)) >= 0.3 * steps.size:
            return np.asarray(at)
    if STEP in lines or not _MOST * steps.size <= lines.size <= 1.2 * steps.size:
        return None
    at = _nearer(steps, lines)
    return at if len(np.unique(at)) >= _MOST_BLOCKS * steps.size > 2 else None


def _is_a_worse_time(key: str, own_times: list[str]) -> bool:
    """Tell another line's time from one that adds something, as it does where the steps' own is a bare `time`."""
    if not own_times or key.startswith("_") or not (says(key, "time") or "/s" in key):
        return False
    return is_some_time(key) or not all(map(is_some_time, own_times))


def _has_only_held_out_scores(group: LineGroup) -> bool:
    kinds = {key: score_named(key) for key in group.scores}
    are_held_out = (is_held_out(key) or (kind and kind.measured_on == "held-out data") for key, kind in kinds.items())
    return bool(kinds) and not group.training_losses and all(are_held_out)


def add_values(groups: list[LineGroup], steps: LineColumns) -> None:
    """Add the keys that the steps lack, from lines that come with each of them."""
    # Where the steps have only a part of the loss, the other parts must be weighed with it.
    lacks_a_total = not any(loss_kind(key) == "plain" and not is_held_out(key) for key in steps.own_keys())
    own_times = [key for key in steps.own_keys() if says(key, "time") and not key.startswith("_")]
    for group in groups:
        is_unused = group.use in ("passed over", "peak memory", "gives the step") and group.is_record
        if not is_unused or group.is_evaluation or (at := _rows_of(group, steps)) is None:
            continue
        if (at < 0).any() and _has_only_held_out_scores(group) and state_trainings_step(group.lines, steps):
            continue  # some fall between the logged steps, so they need rows of their own
        for key in group.lines.own_keys():
            is_a_place = key in (STEP, TOTAL_STEPS, EPOCH, EPOCHS, "rank")
            is_a_rival = (is_loss(key) and not lacks_a_total) or (key not in steps and _is_a_worse_time(key, own_times))
            if not is_a_place and not is_a_rival and not (is_loss(key) and is_held_out(key)):
                is_free = (at >= 0) & ~is_written(steps.column(key))[at]
                steps.put(key, at[is_free], group.lines[key][is_free])
        group.use = "goes with the steps"


def add_closing_nan(groups: list[LineGroup], steps: LineColumns) -> None:
    """Give the last step a NaN or infinity that another line reports as training's loss after it."""
    own = [key for key in steps.own_keys() if is_loss(key) and not is_held_out(key)]
    targets = [key for key in own if loss_kind(key) == "plain"] or own[:1]
    for group in groups:
        if group.use != "passed over" or not group.is_record or group.last_position < steps[POSITION][-1]:
            continue
        for key in group.training_losses:
            last = group.lines[key][-1:]
            if loss_kind(key) == "plain" and is_number(last)[0] and not np.isfinite(last[0]):
                for target in targets or [key]:
                    steps.put(target, np.array([steps.size - 1]), last)
                steps[LINE], group.use = np.append(steps[LINE][:-1], group.lines[LINE][-1]), "goes with the steps"


def _clock_s(key: str, values: Array, is_once_an_epoch: bool) -> Array | None:
    """Read a key as a clock: one that runs, or the sum of the times that each epoch took."""
    if key in (TIME_KEY, CLOCK_KEY):
        return values
    if not is_some_time(key) or not np.isfinite(values).all():
        return None
    seconds = values / 1000 if key.endswith("(ms)") else values
    rises = np.diff(seconds)
    runs = np.mean(rises >= 0) >= 0.9 and np.count_nonzero(rises > 0) >= min(_FEWEST_TICKS, _MOST * len(rises))
    if runs and seconds.max() > 0.5 * min(10, len(seconds)) * seconds.min():
        return seconds
    return np.cumsum(seconds) if is_once_an_epoch else None


def add_clock(groups: list[LineGroup], steps: LineColumns) -> str | None:
    """Give the steps a clock from lines that come less often, such as each epoch's last. Returns a note."""
    if any(key.startswith("_") or key == STEP_TIME_KEY for key in steps.own_keys()):
        return None
    is_timed = any(says(key, "timing") for key in steps.own_keys())  # the clock then serves to check that time
    epoch_changes = np.diff(steps.column(EPOCH), append=np.inf)
    epoch_ends, whole_epoch_ends = np.flatnonzero(np.abs(epoch_changes) > 0), np.flatnonzero(epoch_changes[:-1] > 0)
    for group in groups:
        if group.kind.role == "bar" or group.use == "steps" or group.is_a_closing_summary:
            continue
        above = steps.before(group.lines[POSITION])
        firsts = np.flatnonzero(np.diff(above, prepend=-1) > 0)
        at = above[firsts]
        fewest = 3 if group.is_evaluation else 2  # of two evaluations, the second may just have taken longer
        if len(at) < max(fewest, _MOST * len(above) / _MOST_TIMES_A_PLACE):
            continue
        is_once_an_epoch = bool(np.isin(at, epoch_ends).mean() > _MOST and np.isin(whole_epoch_ends, at).all())
        is_far_apart = len(at) > 2 and np.median(np.diff(at)) >= _FEWEST_ROWS_BETWEEN_STAMPS
        # An evaluation's own time is no part of the training's, but a running clock on its line is as good as any.
        for key in group.lines.own_keys():
            if key in (TIME_KEY, CLOCK_KEY) and not (is_once_an_epoch or is_far_apart):
                continue
            # Of two times, only one that is both the first and the larger is surely the epoch's.
            values = group.lines[key][firsts]
            is_the_epochs = np.mean(values >= np.fmax.reduceat(group.lines[key], firsts)) > _MOST
            is_of_an_epoch = is_once_an_epoch or (EPOCH not in steps and says(key, "epoch_counter"))
            clock_s = _clock_s(key, values, bool(is_of_an_epoch and is_the_epochs and not group.is_evaluation))
            if clock_s is not None and clock_s[-1] != clock_s[0]:
                steps.put(TIME_KEY if key == TIME_KEY else CLOCK_KEY, at, clock_s)
                group.use = "gives the time" if group.use == "passed over" else group.use
                return None if is_timed else _BETWEEN_LINES.format(line=group.lines[LINE][0])
    return None


def _is_a_step_time(key: str) -> bool:
    return key.endswith("(ms)") and FIELD_WORDS["wall_ms"].is_in(without_idle_words(normalise(key[: -len("(ms)")])))


def add_step_times(groups: list[LineGroup], steps: LineColumns) -> None:
    """Time steps that nothing else does by each epoch's summary, where that states the time of one."""
    if any(key.startswith("_") or says(key, "timing") or key.endswith(("(ms)", "/s")) for key in steps.own_keys()):
        return
    for group in groups:
        key = next(filter(_is_a_step_time, group.measures), None)
        is_trainings = EPOCH in group.lines or any(says(each, "epoch_counter") for each in group.measures)
        if key and is_trainings and group.use == "passed over" and not group.is_evaluation and group.lines.size > 1:
            at = steps.before(group.lines[POSITION])
            steps.put(STEP_TIME_KEY, at[at >= 0], group.lines[key][at >= 0])
            group.use = "gives the time"
            return


def add_tokens(groups: list[LineGroup], steps: LineColumns) -> None:
    """Work out the tokens from a count of samples, where a dialect has read the sequence length."""
    stated = [each for each in groups if each.split == "fact" and "seq_length" in each.lines]
    if stated and "consumed samples" in steps and "consumed tokens" not in steps:
        steps["consumed tokens"] = steps["consumed samples"] * stated[0].lines["seq_length"][-1]
        stated[0].use = "sequence length"


def add_loss_scale(groups: list[LineGroup], steps: LineColumns) -> None:
    """Give the step after each overflow the scale that it left. The others get none, as a scale rises untold."""
    overflows = [each for each in groups if each.split == "fact" and "loss_scale" in each.lines]
    if not overflows or any(says(key, "scale") for key in steps.own_keys()):
        return
    lines = LineColumns.stacked([each.lines.only(["loss_scale"]) for each in overflows])
    steps.put("loss_scale", np.minimum(steps.before(lines[POSITION]) + 1, steps.size - 1), lines["loss_scale"])
    for group in overflows:
        group.use = "loss scale"
