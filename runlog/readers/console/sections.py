"""Lines that do not say whose they are, and that a heading above them gives to an evaluation."""

from dataclasses import replace

import numpy as np

from runlog.readers.console.bars import COUNT, TOTAL
from runlog.readers.console.counters import EPOCH, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, latest_above
from runlog.readers.console.line_groups import LineGroup, positions_of
from runlog.records.keys import is_a_reward, is_held_out, split_of
from runlog.records.markers import Array
from runlog.records.vocabulary import term

_MOST_GROUPS_TRIED = 20
_MOST = 0.8
_LONGEST_TEST = 0.2  # of the episodes of training
_FEWEST_LEVELS, _ANOTHER_LEVEL = 6, 1.5  # a factor
_LEAST_TIME_S, _LEAST_RATE = 0.01, 0.1  # smaller ones have too few digits
_OTHER_SIZE = 1.02  # a factor, beyond what the rounding of a time and a rate explains


def _is_an_evaluations_heading(group: LineGroup) -> bool:
    return group.is_evaluation and not group.losses and not group.scores


def _follow_a_heading(line_numbers: Array, groups: list[LineGroup]) -> Array:
    """Mark the lines that stand right below an evaluation's heading."""
    headings = [each.lines[LINE] for each in groups if _is_an_evaluations_heading(each)]
    return np.isin(line_numbers - 1, np.concatenate([[], *headings]))


def _ends_a_section(group: LineGroup) -> bool:
    """Tell an evaluation's result, and the lines by which training shows that it goes on."""
    if group.is_evaluation:
        return not _is_an_evaluations_heading(group)
    return EPOCH in group.lines or group.split == "train"


def _in_sections(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark the lines under an evaluation's heading, where training printed the same lines just above it."""
    positions = group.lines[POSITION]
    opens = positions_of(list(filter(_is_an_evaluations_heading, groups)))
    closes = positions_of([each for each in groups if each is not group and _ends_a_section(each)])
    is_new_epoch = np.abs(np.diff(group.lines.column(EPOCH), prepend=np.nan)) > 0
    closes = np.union1d(closes, positions[is_new_epoch] - 1)
    opened, closed = latest_above(opens, positions), latest_above(closes, positions)
    is_inside = opened > closed
    epoch_headings = positions_of(
        [each for each in groups if EPOCH in each.lines and not each.measures and not each.is_evaluation]
    )
    is_turn = (np.diff(is_inside.astype(int)) > 0) & (np.diff(latest_above(epoch_headings, positions)) == 0)
    if STEP in group.lines:  # an evaluation counts its own batches
        is_turn &= np.diff(group.lines[STEP]) <= 0
    is_usual = np.count_nonzero(is_turn) >= max(2, _MOST * len(np.unique(latest_above(closes, opens))))
    return np.asarray(is_inside & np.isin(closed, closed[1:][is_turn]) & is_usual)


def _passes_of_another_length(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark the lines under an evaluation's heading, if none of them has a total that the other lines have."""
    if TOTAL_STEPS not in group.lines:
        return np.zeros(group.lines.size, bool)
    is_inside, totals = _in_sections(group, groups), group.lines[TOTAL_STEPS]
    return np.asarray(is_inside & (not np.isin(totals[is_inside], totals[~is_inside]).any()))


def _second_passes(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark the rest of each epoch from where it is printed again, if an evaluation's heading stands just there."""
    lines = group.lines
    is_same_epoch = np.diff(lines.column(EPOCH), prepend=np.nan) == 0
    opened = latest_above(positions_of(list(filter(_is_an_evaluations_heading, groups))), lines[POSITION])
    results = [each for each in groups if each.has_held_out_results or any(map(is_held_out, each.scores))]
    closed = latest_above(positions_of(results), lines[POSITION])
    is_turn = is_same_epoch & (np.diff(opened, prepend=opened[0]) > 0) & (opened > closed)
    if STEP in lines:
        is_turn &= np.diff(lines[STEP], prepend=np.nan) < 0
    else:  # so many lines may be batches, between which it evaluates
        is_turn &= ~np.roll(is_same_epoch, 1) & ~np.roll(is_same_epoch, -1)
    chances = np.count_nonzero(~is_same_epoch)
    follows_an_epochs_end = np.roll(lines.column(STEP), 1) == lines.column(STEP).max()
    # An evaluation may skip epochs. Resumes seldom come three times at an epoch's very end.
    if follows_an_epochs_end[is_turn].all() and np.count_nonzero(is_turn) > 2:
        chances = min(chances, np.count_nonzero(np.diff(opened)))
    is_usual = np.count_nonzero(is_turn) >= max(2, _MOST * chances)
    latest_change = np.maximum.accumulate(np.where(is_turn | ~is_same_epoch, np.arange(lines.size), 0))
    return np.asarray(is_turn[latest_change] & is_usual)


def _right_below_headings(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark the lines on the line after an evaluation's heading. A counted one must repeat the count before it.

    Where only epochs are counted, training's lines repeat that too. So it must also be the last of its epoch, or
    be on another level than the line before it.
    """
    lines, is_below = group.lines, _follow_a_heading(group.lines[LINE], groups)
    for key in lines.keys() & {STEP, EPOCH}:
        is_below &= np.diff(lines[key], prepend=np.nan) == 0
    goes_on = (np.diff(lines.column(EPOCH), append=np.nan) == 0) & ~np.append(is_below[1:], False)
    is_within_epochs = STEP not in lines and 2 * np.count_nonzero(is_below & goes_on) > np.count_nonzero(is_below)
    losses = lines[group.losses[0]]
    ratios = (losses / np.roll(losses, 1))[is_below]
    is_on_another_level = len(ratios) >= _FEWEST_LEVELS and not 1 / _ANOTHER_LEVEL < np.median(ratios) < _ANOTHER_LEVEL
    return is_below & (not is_within_epochs or is_on_another_level)


def _always_follows_an_evaluation(group: LineGroup, groups: list[LineGroup]) -> bool:
    positions = group.lines[POSITION]
    trains = (each for each in groups if each is not group and (each.losses or (each.counter and each.moves > 2)))
    if not any(each.first_position < positions[-1] for each in trains):
        return False  # before any training, as a setting is
    last = latest_above(positions_of([each for each in groups if each.is_evaluation]), positions)
    others = [each for each in groups if each.is_evaluation or each.losses or each.counter or not each.scores]
    return bool(np.mean((last == latest_above(positions_of(others), positions)) & (last >= 0)) >= 2 / 3)


def _opens_with_a_held_out_score(group: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell `Validation accuracy: 0.9. Loss: 0.3` by training's line, which opens alike or has the only counter."""

    def opening_split(each: LineGroup) -> str | None:
        return split_of(each.measures[0]) if each.measures[0] in each.scores else None

    def is_trainings(each: LineGroup) -> bool:
        if opening_split(each) == "train" or (each.says_training and STEP not in each.lines):
            return True
        return group.lines.keys().isdisjoint((STEP, EPOCH)) and not each.lines.keys().isdisjoint((STEP, EPOCH))

    others = (each for each in groups if each is not group and each.training_losses)
    return opening_split(group) in ("val", "test") and any(map(is_trainings, others))


def _under_headings(bar: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark the redraws of each total whose bar always begins right below an evaluation's heading."""
    lines, is_marked = bar.lines, np.zeros(bar.lines.size, bool)
    starts = np.flatnonzero((lines[COUNT] == 0) & (np.diff(lines[COUNT], prepend=1) != 0))
    is_below = _follow_a_heading(lines[LINE][starts], [each for each in groups if each.kind.role != "bar"])
    for total in np.unique(lines[TOTAL][starts[is_below]])[:_MOST_GROUPS_TRIED]:
        own = is_below[lines[TOTAL][starts] == total]
        if len(own) > 1 and own.mean() > _MOST:
            is_marked |= lines[TOTAL] == total
    is_all_there_is = bar.losses or not any(each.is_record and each.training_losses for each in groups)
    return is_marked & (not (is_marked.all() and is_all_there_is))


def _held_out_lines(group: LineGroup, groups: list[LineGroup]) -> Array:
    if group.kind.role == "bar":
        return _under_headings(group, groups)
    if (is_second := _second_passes(group, groups)).any():
        return is_second
    if group.has_optimizer_state:
        return _passes_of_another_length(group, groups)
    is_uncounted = not group.lines.keys() & {STEP, EPOCH}
    if (is_uncounted and _always_follows_an_evaluation(group, groups)) or _opens_with_a_held_out_score(group, groups):
        return np.ones(group.lines.size, bool)
    is_marked = _right_below_headings(group, groups)
    is_marked |= _passes_of_another_length(group, groups) if EPOCH in group.lines else _in_sections(group, groups)
    return is_marked & (1 < np.count_nonzero(is_marked) < group.lines.size)


def _names_no_split(group: LineGroup) -> bool:
    """Tell lines with a bare loss, and bars without a label, which may be training's or an evaluation's."""
    if group.split or any(map(is_held_out, group.losses)):
        return False
    if group.kind.role == "bar":
        return not (group.kind.label or group.has_optimizer_state)
    return group.is_record and bool(group.losses)


def _has_only_bare_scores(group: LineGroup) -> bool:
    is_placed = group.split or group.lines.keys() & {STEP, EPOCH} or any(map(split_of, group.scores))
    return bool(group.is_record and group.scores and not group.losses and not is_placed)


def _second_scores(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark the held-out half of a score's lines, where training and evaluation each print it below their own words."""
    positions = group.lines[POSITION]
    opens = positions_of([each for each in groups if each.is_evaluation])
    trains = (each for each in groups if each.training_losses or (EPOCH in each.lines and not each.is_evaluation))
    opened, trained = latest_above(opens, positions), latest_above(positions_of(list(trains)), positions)
    is_marked, stand_below = opened > trained, max(opened[0], trained[0]) >= 0
    take_turns = group.lines.size > 2 and np.mean(np.diff(is_marked.astype(int)) != 0) > _MOST
    return np.asarray(is_marked & take_turns & stand_below)


def _has_only_rewards(group: LineGroup) -> bool:
    is_an_agents = STEP in group.lines and group.scores and all(map(is_a_reward, group.scores))
    return bool(is_an_agents and group.is_record and not (group.losses or group.split))


def _in_an_agents_test(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark a few last episodes that count anew below an evaluation's heading, and earn what a trained agent does."""
    lines, rewards = group.lines, group.lines[group.scores[0]]
    start = int(np.flatnonzero(np.diff(lines[STEP], prepend=np.inf) < 0).max(initial=0))
    count = lines.size - start
    opened = latest_above(positions_of(list(filter(_is_an_evaluations_heading, groups))), lines[POSITION])
    if count > _LONGEST_TEST * start or opened[start] == opened[start - 1]:
        return np.zeros(lines.size, bool)
    first, last, tested = (np.median(rewards[at : at + count]) for at in (0, start - count, start))
    return np.asarray((np.arange(lines.size) >= start) & (abs(tested - last) < abs(tested - first)))


def _tests_heading_above(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Give the position of the test's heading that each line stands under, or -1."""
    positions, headings = group.lines[POSITION], list(filter(_is_an_evaluations_heading, groups))
    tests = [each for each in headings if each.split == "test"]
    others = [each for each in groups if each.training_losses or (each in headings and each not in tests)]
    tested = latest_above(positions_of(tests), positions)
    closed = latest_above(positions_of([each for each in others if each is not group]), positions)
    return np.where(tested > closed, tested, -1)


def _is_a_test_beside_validation(group: LineGroup, groups: list[LineGroup]) -> bool:
    others = (each for each in groups if each.is_record and each.lines.size > group.lines.size)
    has_validation = any("val" in (each.split, *map(split_of, each.losses)) and each.losses for each in others)
    return has_validation and bool((_tests_heading_above(group, groups) >= 0).all())


def _under_a_tests_heading(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark the lines of an evaluation that are a test's, where one function prints both."""
    tested = _tests_heading_above(group, groups)
    is_marked = np.diff(tested, prepend=-1) > 0
    count = int(np.count_nonzero(is_marked))
    is_closing = is_marked[-1] and (tested[:-1] < 0).all()
    if group.kind.split and not is_closing:  # its own word counts for more than a heading that comes now and then
        return np.zeros(group.lines.size, bool)
    return np.asarray(is_marked & (group.lines.size - count >= max(2, count - 1)))


def _on_other_data(group: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark Hugging Face's evaluations after its closing summary that are of another number of samples than before."""
    ends = positions_of([each for each in groups if each.is_a_closing_summary])
    if not len(ends) or any(each.training_losses and each.last_position > ends[-1] for each in groups):
        return np.zeros(group.lines.size, bool)
    keys = (next(filter(term(each).is_in, group.measures), "") for each in ("evaluation_time", "evaluation_rate"))
    times_s, rates = map(group.lines.column, keys)
    samples = np.where((times_s >= _LEAST_TIME_S) & (rates >= _LEAST_RATE), times_s * rates, np.nan)
    is_after = group.lines[POSITION] > ends[-1]
    before = samples[~is_after & np.isfinite(samples)]
    if not len(before):
        return np.zeros(group.lines.size, bool)
    return np.asarray(is_after & ((samples < before.min() / _OTHER_SIZE) | (samples > before.max() * _OTHER_SIZE)))


def _cut_in_two(groups: list[LineGroup], group: LineGroup, is_marked: Array, splits: tuple[str | None, str]) -> None:
    """Give a group's unmarked lines and its marked ones these splits. Where there are both, it is replaced by two."""
    if is_marked.all():
        group.split = splits[1]
    elif is_marked.any():
        parts = zip((~is_marked, is_marked), splits)
        unmarked, marked = (replace(group.part(rows), split=split, whole=None) for rows, split in parts)
        groups[groups.index(group)] = unmarked
        groups.append(marked)


def marked_by_heading(groups: list[LineGroup]) -> list[LineGroup]:
    """Give an evaluation the bars and the bare results that stand under its heading, or after its batches.

    Where training prints the same line, the group is split in two.
    """
    if not any(each.is_evaluation or any(map(is_held_out, each.scores)) for each in groups):
        return groups
    marked = list(groups)
    for group in list(filter(_names_no_split, groups))[:_MOST_GROUPS_TRIED]:
        split = "test" if _is_a_test_beside_validation(group, groups) else "val"
        _cut_in_two(marked, group, _held_out_lines(group, groups), (None, split))
    for group in list(filter(_has_only_bare_scores, marked))[:_MOST_GROUPS_TRIED]:
        _cut_in_two(marked, group, _second_scores(group, marked), ("train", "val"))
    for group in list(filter(_has_only_rewards, marked))[:_MOST_GROUPS_TRIED]:
        _cut_in_two(marked, group, _in_an_agents_test(group, marked), (None, "test"))
    for group in [each for each in marked if each.is_record and each.split == "val"][:_MOST_GROUPS_TRIED]:
        is_marked = _under_a_tests_heading(group, marked) | _on_other_data(group, marked)
        _cut_in_two(marked, group, is_marked, ("val", "test"))
    return marked
