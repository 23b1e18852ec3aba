"""What other lines add to the steps: their epoch, step and label, peaks of memory, and values of their own."""

import re

import numpy as np

from runlog.readers.console.counters import EPOCH, EPOCHS, LABEL, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.prefixes import CLOCK_KEY
from runlog.records.keys import RESUMES_KEY, is_held_out, is_loss, is_some_time, loss_kind, normalise, says
from runlog.records.markers import Array, is_number, is_written
from runlog.records.series import TIME_KEY
from runlog.records.vocabulary import term

_MOST = 0.8
_MOST_BLOCKS = 0.7  # those of evaluations may lack a line
_LONGEST_BLOCK_LINES = 60
_BETWEEN_LINES = "Step times come from lines like line {line:,}, and include everything that the job did between them."
_SIZE_UNIT = re.compile(r"\((MiB|MB|GB)\)$")


def aligned(source: LineColumns, rows: LineColumns) -> Array:
    """Find for each of `rows` the line of `source` that goes with it: the one above, unless `source` always follows."""
    above = source.before(rows[POSITION])
    follows = above[0] < 0 and source[POSITION][-1] > rows[POSITION][-1]
    return above + 1 if follows else above


def _states_the_total(heading: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell a lone `epoch: 200` above the lines of earlier epochs, which says how many there will be."""
    return heading.lines.size == 1 and any(
        each.first_position > heading.first_position and each.lines[EPOCH][0] < heading.lines[EPOCH][0] - 1
        for each in groups
        if EPOCH in each.lines and each.losses
    )


def _epoch_source(lines: LineColumns, groups: list[LineGroup]) -> LineGroup | None:
    """Find the lines that name each epoch: its heading, or else its summary."""
    named = [
        each
        for each in groups
        if EPOCH in each.lines and each.kind.role != "bar" and not _states_the_total(each, groups)
    ]
    headings = [each for each in named if not each.losses and not each.is_evaluation]
    summaries = [
        each
        for each in named
        if 1 < each.lines.size <= lines.size and STEP not in each.lines and not (each.lines[EPOCH] % 1).any()
        if each.first_position < lines[POSITION][-1] and each.last_position > lines[POSITION][0]
    ]

    def merit(group: LineGroup) -> tuple[int, bool, bool]:
        epochs = group.lines[EPOCH][np.unique(group.lines.before(lines[POSITION]))]
        return int(np.count_nonzero(np.diff(epochs))), group.kind.role == "heading", EPOCHS in group.lines

    return max(headings or summaries, key=merit, default=None)


def with_epochs(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Give lines without an epoch that of the heading above them, or of the summary below them."""
    if EPOCH in lines or (source := _epoch_source(lines, groups)) is None:
        return lines
    if source.use == "passed over" and source.kind.role == "heading":
        source.use = "epoch heading"
    at = aligned(source.lines, lines)
    if at[0] < 0 and source.measures:  # summaries, of a log that ends within an epoch
        at = at + 1
    lines = LineColumns(lines)
    for key in sorted(source.lines.keys() & {EPOCH, EPOCHS}):
        values, step = source.lines[key], int(key == EPOCH)
        lines[key] = np.concatenate(([max(0, values[0] - step)], values, [values[-1] + step]))[at + 1]
    return lines


def _last_block(counter: LineGroup, used: Array, groups: list[LineGroup], keys: set[str]) -> list[LineColumns]:
    """Find a last block that has its counter and other values but no loss, as an agent's may."""
    line = counter.lines[LINE][-1]
    has_values = any(
        each.is_record and each.lines[LINE][-1] == line - 1 and each.lines.size > 0.5 * len(used) for each in groups
    )
    is_new = used.max() < counter.lines.size - 1 and counter.lines[STEP][-1] > counter.lines[STEP][used.max()]
    return (
        [counter.lines.take(slice(-1, None)).only(keys)]
        if has_values and is_new and counter.counter == "#global"
        else []
    )


def _sums_up(at: Array, batches: LineGroup) -> bool:
    """Tell lines that stand only where a count of batches ends, and so are of whole epochs."""
    is_last = np.diff(batches.lines[STEP], append=-1) <= 0
    return batches.counter != "#global" and 1 < len(at) < batches.lines.size and bool(is_last[at].mean() > _MOST)


def with_steps_from_above(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Give values on lines of their own the step of the line that heads or closes their block."""
    if STEP in lines:
        return lines
    others = [each for each in groups if STEP in each.lines and each.kind.role != "bar" and not each.is_evaluation]
    for group in sorted(others, key=lambda each: each.counter != "#global"):
        at = aligned(group.lines, lines)
        is_near = (at >= 0) & (np.abs(group.lines[LINE][at] - lines[LINE]) <= _LONGEST_BLOCK_LINES)
        if len(np.unique(at[is_near])) >= _MOST * lines.size and group.moves > 1 and not _sums_up(at, group):
            group.use = "gives the step"
            keys = group.lines.keys() & {STEP, TOTAL_STEPS, EPOCH, EPOCHS, TIME_KEY, CLOCK_KEY} - lines.keys()
            placed = LineColumns(lines | {key: group.lines[key][at] for key in sorted(keys)}).take(is_near)
            return LineColumns.stacked([placed, *_last_block(group, at, groups, keys)])
    return lines


def with_stated_total(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Give a count that starts again in each epoch its total, where each epoch's summary has it: `Steps: 264`."""
    if TOTAL_STEPS in lines or STEP not in lines or not (np.diff(lines[STEP]) < 0).any():
        return lines
    reached, cadence = np.nanmax(lines[STEP]), np.nanmax(np.diff(lines[STEP]))
    for group in groups:
        counts = group.lines.column(STEP)
        is_a_summary = group.lines.size > 1 and EPOCH in group.lines and not group.is_evaluation
        if is_a_summary and (counts == counts[0]).all() and reached <= counts[0] <= reached + cadence:
            return LineColumns(lines | {TOTAL_STEPS: np.full(lines.size, counts[0])})
    return lines


def add_labels(groups: list[LineGroup], steps: LineColumns) -> None:
    """Give each step the number of the fold, seed or stage that it stands under."""
    counter = next((steps[key] for key in (EPOCH, STEP) if key in steps), None)
    # A word such as `fold` may also come up within a training, so it is read only where the counter starts again.
    is_start = np.ones(steps.size, bool) if counter is None else np.diff(counter, prepend=np.inf) < 0
    starts = np.maximum.accumulate(np.where(is_start, np.arange(steps.size), 0))
    for label in sorted({key for group in groups for key in group.lines if key.startswith(LABEL)}):
        name = label.removeprefix(LABEL)
        found = LineColumns.stacked([each.lines.only([label]) for each in groups if label in each.lines])
        found = found.take(np.isfinite(found[label]))
        if label not in steps and found.size:
            at = found.before(steps[POSITION][starts])
            values = np.append(found[label], np.nan)[at + 1 if at[0] < 0 else at]
        else:
            values = steps.column(label)
        if len(np.unique(values[np.isfinite(values)])) > 1:
            for key in [key for key in steps.own_keys() if normalise(key) == name]:
                del steps[key]
            steps[name] = values


def add_resumes(groups: list[LineGroup], steps: LineColumns) -> None:
    """Count, at each step, the resumes that the job has told of. Its counter need not go back at one."""
    for group in [each for each in groups if each.kind.role == "resume"][:1]:
        told = group.lines.before(steps[POSITION]).astype(float)
        gaps = np.diff(np.flatnonzero(np.diff(told)))
        is_routine = len(gaps) > 1 and np.mean(gaps == np.median(gaps)) > _MOST  # as after each evaluation
        if told[-1] > told[0] and not is_routine:
            steps[RESUMES_KEY], group.use = told - told[0], "resumes"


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


def add_values(groups: list[LineGroup], steps: LineColumns) -> None:
    """Add the keys that the steps lack, from lines that come with each of them."""
    # Where the steps have only a part of the loss, the other parts must be weighed with it.
    lacks_a_total = not any(loss_kind(key) == "plain" and not is_held_out(key) for key in steps.own_keys())
    own_times = [key for key in steps.own_keys() if says(key, "time") and not key.startswith("_")]
    for group in groups:
        is_unused = group.use in ("passed over", "peak memory", "gives the step") and group.is_record
        if not is_unused or group.is_evaluation or (at := _rows_of(group, steps)) is None:
            continue
        for key in group.lines.own_keys():
            is_a_place = key in (STEP, TOTAL_STEPS, EPOCH, EPOCHS, "rank")
            is_a_rival = (is_loss(key) and not lacks_a_total) or (key not in steps and _is_a_worse_time(key, own_times))
            if not is_a_place and not is_a_rival and not (is_loss(key) and is_held_out(key)):
                is_free = (at >= 0) & ~is_written(steps.column(key))[at]
                steps.put(key, at[is_free], group.lines[key][is_free])
        group.use = "goes with the steps"


def add_closing_nan(groups: list[LineGroup], steps: LineColumns) -> None:
    """Give the last step a NaN that another line reports as training's loss after it."""
    own = [key for key in steps.own_keys() if is_loss(key) and not is_held_out(key)]
    targets = [key for key in own if loss_kind(key) == "plain"] or own[:1]
    for group in groups:
        if group.use != "passed over" or not group.is_record or group.last_position < steps[POSITION][-1]:
            continue
        for key in group.training_losses:
            last = group.lines[key][-1:]
            if loss_kind(key) == "plain" and is_number(last)[0] and np.isnan(last[0]):
                for target in targets or [key]:
                    steps.put(target, np.array([steps.size - 1]), last)
                steps[LINE], group.use = np.append(steps[LINE][:-1], group.lines[LINE][-1]), "goes with the steps"


def _clock_s(group: LineGroup, key: str, is_once_an_epoch: bool) -> Array | None:
    """Read a key as a clock: one that runs, or the sum of the times that each epoch took."""
    if key in (TIME_KEY, CLOCK_KEY):
        return group.lines[key]
    if not is_some_time(key) or not np.isfinite(values := group.lines[key]).all():
        return None
    seconds = values / 1000 if key.endswith("(ms)") else values
    if np.mean(np.diff(seconds) > 0) >= 0.9 and seconds.max() > 0.5 * min(10, len(seconds)) * seconds.min():
        return seconds
    return np.cumsum(seconds) if is_once_an_epoch else None


def add_clock(groups: list[LineGroup], steps: LineColumns) -> str | None:
    """Give the steps a clock from lines that come less often, such as each epoch's last. Returns a note."""
    if any(key.startswith("_") or key == "step_time(ms)" for key in steps.own_keys()):
        return None
    is_timed = any(says(key, "timing") for key in steps.own_keys())  # the clock then serves to check that time
    epoch_ends = np.flatnonzero(np.diff(steps.column(EPOCH), append=np.inf) != 0) if EPOCH in steps else np.empty(0)
    for group in groups:
        at = steps.before(group.lines[POSITION])
        if group.kind.role == "bar" or group.use == "steps" or len(np.unique(at[at >= 0])) < max(2, _MOST * len(at)):
            continue
        is_once_an_epoch = bool(np.isin(at, epoch_ends).mean() > _MOST and np.isin(epoch_ends[:-1], at).all())
        # An evaluation's own time is no part of the training's, but a running clock on its line is as good as any.
        for key in group.lines.own_keys():
            is_usable = is_once_an_epoch or key not in (TIME_KEY, CLOCK_KEY)
            if (
                is_usable
                and (clock_s := _clock_s(group, key, is_once_an_epoch and not group.is_evaluation)) is not None
            ):
                steps.put(TIME_KEY if key == TIME_KEY else CLOCK_KEY, at[at >= 0], clock_s[at >= 0])
                group.use = "gives the time" if group.use == "passed over" else group.use
                return None if is_timed else _BETWEEN_LINES.format(line=group.lines[LINE][0])
    return None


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
