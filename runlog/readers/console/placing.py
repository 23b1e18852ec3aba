"""Where a step stands, as other lines tell it: its epoch, step, total and label, and the resumes before it."""

from collections.abc import Iterator

import numpy as np

from runlog.readers.console.bars import COUNT, TOTAL
from runlog.readers.console.counters import EPOCH, EPOCHS, LABEL, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.pairs import STEP_TIME_KEY
from runlog.readers.console.prefixes import CLOCK_KEY
from runlog.records.counting import usual_gap
from runlog.records.keys import RESUMES_KEY, loss_kind, normalise
from runlog.records.markers import Array
from runlog.records.segments.turns import turns_in
from runlog.records.series import TIME_KEY
from runlog.records.vocabulary import term

_MOST, _NEARLY_ALL = 0.8, 0.95
_LONGEST_BLOCK_LINES = 60
_MOST_TRAININGS = 5
_FEWEST_HEADED = 0.4  # of the epochs


def aligned(source: LineColumns, rows: LineColumns) -> Array:
    """Find for each of `rows` the line of `source` that goes with it: the one above, unless `source` always follows."""
    above = source.before(rows[POSITION])
    follows = above[0] < 0 and source[POSITION][-1] > rows[POSITION][-1]
    return above + 1 if follows else above


def _fills_the_gaps(other: LineColumns, lines: LineColumns, counter: str) -> bool:
    """Tell lines that stand just where an even count skips, as those of `if epoch % 10 == 0` do."""
    is_between = (other[POSITION] > lines[POSITION][0]) & (other[POSITION] < lines[POSITION][-1])
    gaps = np.diff(LineColumns.stacked([lines.only([counter]), other.only([counter])])[counter])
    rises = gaps[gaps > 0]
    if np.count_nonzero(is_between) < 2 or not gaps.all() or 2 * len(rises) < len(gaps):
        return False
    return bool(np.mean(rises == np.median(rises)) > _NEARLY_ALL)


def _the_plain_loss(group: LineGroup) -> str | None:
    keys = group.training_losses
    return keys[0] if group.is_record and len(keys) == 1 and loss_kind(keys[0]) == "plain" else None


def with_gaps_filled(group: LineGroup, groups: list[LineGroup]) -> LineColumns:
    """Add the steps that print the same loss in other words, as those with an evaluation may."""
    lines, counter = group.lines, STEP if STEP in group.lines else EPOCH
    if (loss := _the_plain_loss(group)) is None or counter not in lines:
        return lines
    for other in groups:
        key = _the_plain_loss(other)
        if not key or other is group or other.counter != group.counter or counter not in other.lines:
            continue
        ratios = other.lines[key] / lines[loss][lines.before(other.lines[POSITION])]
        is_on_its_scale = 2 * np.count_nonzero(np.abs(np.log2(ratios)) > 1) < len(ratios)
        if is_on_its_scale and _fills_the_gaps(other.lines, lines, counter):
            other.use = "goes with the steps"
            shared = other.lines.only(each for each in other.lines if each in lines or each == STEP_TIME_KEY)
            return LineColumns.stacked([lines, LineColumns(shared | {loss: other.lines[key]})])
    return lines


def _states_the_total(heading: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell a lone `epoch: 200` above the lines of earlier epochs, which says how many there will be."""
    return heading.lines.size == 1 and any(
        each.first_position > heading.first_position and each.lines[EPOCH][0] < heading.lines[EPOCH][0] - 1
        for each in groups
        if EPOCH in each.lines and each.losses
    )


def _restarts(lines: LineColumns) -> Array:
    """Mark each line but the first at which the count goes back."""
    return np.diff(lines.column(COUNT if COUNT in lines else STEP)) < 0


def _restart_count(lines: LineColumns) -> int:
    return int(np.count_nonzero(_restarts(lines)))


def _skips_most_passes(group: LineGroup, lines: LineColumns) -> bool:
    """Tell lines that name only every few epochs, and so not that of the passes between them."""
    is_rare = 1 < group.lines.size < _FEWEST_HEADED * _restart_count(lines)
    return is_rare and bool(np.median(np.diff(group.lines[EPOCH])) > 1)


def _names_no_pass(headings: LineGroup, lines: LineColumns) -> bool:
    """Tell headings that cannot name the epochs of these passes, since all of them stand above or below the passes.

    Below, they came out of a buffer. Above, one is a lone first heading, or their numbers are too large to count them.
    """
    is_above, is_below = headings.last_position < lines[POSITION][0], headings.first_position > lines[POSITION][-1]
    is_lone_first = headings.lines.size == 1 and headings.lines.column(EPOCHS)[0] > 1
    are_too_large = headings.lines[EPOCH].max() > headings.lines.size
    return bool(_restart_count(lines) and (is_below or (is_above and (is_lone_first or are_too_large))))


def _epoch_source(lines: LineColumns, groups: list[LineGroup]) -> LineGroup | None:
    """Find the lines that name each epoch: its heading, or else its summary."""
    named = [
        each
        for each in groups
        if EPOCH in each.lines and each.kind.role != "bar" and not _states_the_total(each, groups)
        if not _skips_most_passes(each, lines)
    ]
    headings = [each for each in named if not each.losses and not each.is_evaluation]
    headings = [each for each in headings if not _names_no_pass(each, lines)]
    summaries = [
        each
        for each in named
        if 1 < each.lines.size <= lines.size and STEP not in each.lines and not (each.lines[EPOCH] % 1).any()
        if each.first_position < lines[POSITION][-1] and each.last_position > lines[POSITION][0]
    ]

    def merit(group: LineGroup) -> tuple[int, bool, bool]:
        epochs = group.lines[EPOCH][np.unique(np.maximum(group.lines.before(lines[POSITION]), 0))]
        return int(np.count_nonzero(np.diff(epochs))), group.kind.role == "heading", EPOCHS in group.lines

    heading, summary = (max(each, key=merit, default=None) for each in (headings, summaries))
    # A message that comes in a few epochs, as when the learning rate is lowered, heads none of them.
    is_rare = heading and summary and merit(heading)[0] < _FEWEST_HEADED * merit(summary)[0]
    return summary if is_rare else heading or summary


def _is_below_its_block(source: LineColumns, at: Array) -> bool:
    """Tell whether as many lines stand above the line of epoch 0 as between it and the next."""
    return bool(source[EPOCH][0] == 0 and np.count_nonzero(at < 0) == np.count_nonzero(at == 0) > 1)


def _in_epochs_cut_short(lines: LineColumns, summaries: LineColumns, at: Array) -> Array:
    """Mark the lines of an epoch that never got its summary. The one below them is a later launch's, and goes back."""
    goes_back = np.concatenate(([False], np.diff(summaries[EPOCH]) <= 0, [False]))
    if not goes_back.any():
        return np.zeros(lines.size, bool)
    passes = np.cumsum(np.append(False, _restarts(lines)))
    is_earlier_pass = passes < passes[np.searchsorted(at, at, "right") - 1]
    is_below = np.append(summaries[POSITION], 0)[at] > lines[POSITION]
    return np.asarray(is_earlier_pass & goes_back[at] & is_below)


def _of_the_next_headings_writer(lines: LineColumns, headings: LineColumns, at: Array) -> Array:
    """Mark the rest of an epoch that another process had begun, above its next heading, which is out of turn."""
    steps, epochs, unknown = lines.column(STEP), headings[EPOCH], np.full(headings.size, np.nan)
    gap = usual_gap(steps) if turns_in(epochs, unknown, unknown) else None
    if gap is None or np.mean(np.diff(steps) == gap) < _MOST:
        return np.zeros(lines.size, bool)
    is_out_of_turn = np.append((np.diff(epochs) != 1) & (epochs[1:] > epochs.min()), False)
    is_first = np.diff(at, prepend=-2) != 0
    breaks = np.where(is_first, steps > steps.min() + gap, np.diff(steps, prepend=np.nan) != gap)
    stretches = np.cumsum(breaks | is_first)
    follows_a_break = breaks[np.searchsorted(stretches, stretches)]
    is_last = stretches == stretches[np.searchsorted(at, at, "right") - 1]
    return np.asarray(follows_a_break & is_last & is_out_of_turn[at])


def with_epochs(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Give lines without an epoch that of the heading above them, or of the summary below them."""
    if EPOCH in lines or (source := _epoch_source(lines, groups)) is None:
        return lines
    if source.use == "passed over" and source.kind.role == "heading":
        source.use = "epoch heading"
    at = aligned(source.lines, lines)
    # Summaries, of a log that ends within an epoch.
    if at[0] < 0 and (source.measures or _is_below_its_block(source.lines, at)):
        at = at + 1
    lines, is_cut_short = LineColumns(lines), _in_epochs_cut_short(lines, source.lines, at)
    for key in sorted(source.lines.keys() & {EPOCH, EPOCHS}):
        values, step = source.lines[key], int(key == EPOCH)
        values = np.concatenate(([max(0, values[0] - step)], values, [values[-1] + step]))
        lines[key] = np.where(is_cut_short, values[at] + step, values[at + 1])
    if not source.measures and (is_anothers := _of_the_next_headings_writer(lines, source.lines, at)).any():
        lines[EPOCH][is_anothers] = source.lines[EPOCH][at[is_anothers] + 1] - 1
    return lines


def _blocks_without_them(counter: LineGroup, used: Array, groups: list[LineGroup]) -> Array:
    """Mark the counter's other blocks that have values, as an agent's have before and after its losses."""
    frequent = [each.lines[LINE] for each in groups if each.is_record and 2 * each.lines.size > len(used)]
    has_values = np.isin(counter.lines[LINE] - 1, np.concatenate([[], *frequent]))
    is_new = ~np.isin(counter.lines[STEP], counter.lines[STEP][used])
    return np.asarray(has_values & is_new & (counter.counter == "#global"))


def _sums_up(at: Array, batches: LineGroup) -> bool:
    """Tell lines that stand only where a count of batches ends, and so are of whole epochs."""
    is_last = np.diff(batches.lines[STEP], append=-1) <= 0
    return batches.counter != "#global" and 1 < len(at) < batches.lines.size and bool(is_last[at].mean() > _MOST)


def _starts_again(group: LineGroup) -> bool:
    """Tell a count that begins anew many times, as one within an episode does."""
    steps = group.lines[STEP]
    return EPOCH not in group.lines and int(np.count_nonzero(2 * steps[1:] < steps[:-1])) > _MOST_TRAININGS


def with_steps_from_above(lines: LineColumns, groups: list[LineGroup], are_evaluations: bool) -> LineColumns:
    """Give values on lines of their own the step of the line that heads or closes their block."""
    if STEP in lines:
        return lines
    others = [each for each in groups if STEP in each.lines and each.kind.role != "bar"]
    others = [each for each in others if not each.is_evaluation or (are_evaluations and each.heads_evaluations)]

    def preference(each: LineGroup) -> tuple[float, ...]:
        # Any counter stands near enough to a lone line, so the nearest is taken.
        doubt = np.abs(each.lines[LINE] - float(lines[LINE][0])).min() if lines.size == 1 else _starts_again(each)
        return each.counter != "#global", doubt, each.counter != "#step"

    for group in sorted(others, key=preference):
        at = aligned(group.lines, lines)
        is_near = (at >= 0) & (np.abs(group.lines[LINE][at] - lines[LINE]) <= _LONGEST_BLOCK_LINES)
        if len(np.unique(at[is_near])) >= _MOST * lines.size and group.moves > 1 and not _sums_up(at, group):
            group.use = "gives the step"
            keys = group.lines.keys() & {STEP, TOTAL_STEPS, EPOCH, EPOCHS, TIME_KEY, CLOCK_KEY} - lines.keys()
            placed = LineColumns(lines | {key: group.lines[key][at] for key in sorted(keys)}).take(is_near)
            blocks = group.lines.take(_blocks_without_them(group, at, groups)).only(keys)
            return LineColumns.stacked([placed, blocks])
    return lines


def _epoch_lengths(lines: LineColumns, groups: list[LineGroup]) -> Iterator[float]:
    """Yield what may be the steps of an epoch: a count in each epoch's summary, or the total of each epoch's bar."""
    for group in (each for each in groups if each.lines.size > 1 and not each.is_evaluation):
        counts = group.lines.column(STEP)
        if group.kind.role == "bar" and not term("other_work").is_in(group.kind.label):
            drawn = np.unique(np.column_stack((group.lines[TOTAL], lines.before(group.lines[POSITION]))), axis=0)
            totals, place_counts = np.unique(drawn[:, 0], return_counts=True)
            yield from totals[place_counts >= max(2, _restart_count(lines))]
        elif EPOCH in group.lines and (counts == counts[0]).all():
            yield counts[0]


def with_stated_total(lines: LineColumns, groups: list[LineGroup]) -> LineColumns:
    """Give a count that starts again in each epoch its total, where another line has one that fits its last rows."""
    if TOTAL_STEPS in lines or STEP not in lines or not (np.diff(lines[STEP]) < 0).any():
        return lines
    reached, cadence = np.nanmax(lines[STEP]), np.nanmax(np.diff(lines[STEP]))
    fitting = (each for each in _epoch_lengths(lines, groups) if reached <= each <= reached + cadence)
    total = next(fitting, None)
    return lines if total is None else LineColumns(lines | {TOTAL_STEPS: np.full(lines.size, total)})


def add_labels(groups: list[LineGroup], steps: LineColumns) -> None:
    """Give each step the number of the fold, seed or stage that it stands under."""
    counter = steps.epochs_or_steps()
    # A word such as `fold` may also come up within a training, so it is read only where the counter starts again.
    never_moves = not (np.abs(np.diff(counter)) > 0).any() and not (np.diff(steps.column(STEP)) > 0).any()
    is_start = np.ones(steps.size, bool) if never_moves else np.diff(counter, prepend=np.inf) < 0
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
    notices = next((each for each in groups if each.kind.role == "resume"), None)
    if notices is None:
        return
    told = notices.lines.before(steps[POSITION]).astype(float)
    gaps = np.diff(np.flatnonzero(np.diff(told)))
    is_routine = len(gaps) > 1 and np.mean(gaps == np.median(gaps)) > _MOST  # as after each evaluation
    if told[-1] > told[0] and not is_routine:
        steps[RESUMES_KEY], notices.use = told - told[0], "resumes"


def planned_steps(groups: list[LineGroup], steps: LineColumns) -> int | None:
    """Find the total among the settings above the last step, where the steps are counted through the whole run."""
    stated = next((each for each in groups if each.split == "fact" and "planned_steps" in each.lines), None)
    if stated is None or STEP not in steps or EPOCH in steps:
        return None
    if (at := stated.lines.before(steps[POSITION][-1:])[0]) < 0:
        return None
    stated.use = "gives the total"
    return int(stated.lines["planned_steps"][at])
