"""Trainings of one file that print different lines, as pretraining and the fine-tuning after it may.

Each stage is cut out with the lines that go with it, so that its steps, bar and evaluations are chosen for it alone.
Trainings that print the same lines are told apart later, by `records/segments`.
"""

import itertools
from dataclasses import replace

import numpy as np

from runlog.readers.console import placing, ranking
from runlog.readers.console.bars import COUNT, IS_RICHS, TOTAL
from runlog.readers.console.counters import EPOCH, STEP
from runlog.readers.console.line_columns import LINE, POSITION
from runlog.readers.console.line_groups import LineGroup, positions_of
from runlog.records.markers import Array
from runlog.records.segments.counts import goes_on

_MOST_STAGES = 100
_FEWEST_LINES = 2
_FEWEST_LINES_WITHOUT_A_LOSS = 20
_MOST_GROUPS_TRIED = 12
_FEWEST_LINES_BETWEEN_TRAININGS = 3
_FEWEST_IN_ORDER = 4  # so many trainings seldom stop in the order of their lengths


def _counter(group: LineGroup) -> Array | None:
    """Give the count that a training begins only once: its epoch, or else its step."""
    return next((group.lines[key] for key in (EPOCH, STEP) if key in group.lines), None)


def _with_epochs(group: LineGroup, groups: list[LineGroup]) -> LineGroup:
    """Give lines without a counter the epochs of their headings, to judge them by."""
    if _counter(group) is not None or not group.training_losses or group.lines.size <= _FEWEST_LINES:
        return group
    return replace(group, lines=placing.with_epochs(group.lines, groups))


def _trains(group: LineGroup) -> bool:
    """Tell a training from a closing test that does not say what it is."""
    counter = _counter(group)
    if counter is None or group.is_evaluation or group.moves < _FEWEST_LINES or not np.diff(counter).any():
        return False
    if not group.training_losses:
        return group.has_optimizer_state and group.moves >= _FEWEST_LINES_WITHOUT_A_LOSS
    return (
        group.has_optimizer_state
        or group.says_training
        or EPOCH in group.lines
        or group.has_falling(group.training_losses[0])
    )


def _lies_apart(group: LineGroup, others: list[LineGroup]) -> bool:
    """Tell whether a group's lines stand only before, after or between the whole trainings of others."""
    for other in others:
        counter = _counter(other)
        at = np.unique(other.lines.before(group.lines[POSITION]))
        inside = at[(at >= 0) & (at < other.lines.size - 1)]
        if len(inside) and (counter is None or (counter[inside + 1] >= counter[inside]).any()):
            return False
        # A summary of each epoch also stands where the count of batches starts again, but has only one line there.
        if group.lines.size < _FEWEST_LINES * len(at):
            return False
    return True


def _goes_on(earlier: LineGroup, later: LineGroup) -> bool:
    """Tell whether one group takes up the count where another left it."""
    ours, theirs = _counter(earlier), _counter(later)
    return ours is not None and theirs is not None and goes_on(ours, theirs)


def _bars_in_turn(groups: list[LineGroup]) -> list[LineGroup]:
    """List the bars that show a training's loss, if each is over before the next begins."""
    bars = [each for each in groups if each.kind.role == "bar" and each.training_losses and each.moves > _FEWEST_LINES]
    bars = [each for each in bars if each.says_training or any(map(each.has_falling, each.training_losses))]
    bars.sort(key=lambda each: each.first_position)
    return bars if all(one.last_position < two.first_position for one, two in itertools.pairwise(bars)) else []


def _step_groups(groups: list[LineGroup]) -> list[LineGroup]:
    ranked = ranking.with_losses(groups)
    if not ranked:
        return _bars_in_turn(groups)
    if ranked[0].is_users or len(groups) == 1:
        return []
    chosen, *others = (_with_epochs(each, groups) for each in ranked[:_MOST_GROUPS_TRIED])
    if chosen.lines.size >= _FEWEST_LINES:  # a lone loss sums up the lines without one
        others += [each for each in groups if each.is_record and not each.losses]
    found = [chosen]
    for group in [each for each in others if _trains(each)][:_MOST_GROUPS_TRIED]:
        if _lies_apart(group, found):
            found.append(group)
    return found


def _spans(chosen: list[LineGroup]) -> list[tuple[LineGroup, int, int]]:
    """List each stage's group of steps, with the positions of its first and last line."""
    positions = np.concatenate([each.lines[POSITION] for each in chosen])
    order = np.argsort(positions)
    owners = np.repeat(np.arange(len(chosen)), [each.lines.size for each in chosen])[order]
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    lasts = np.append(firsts[1:], len(owners)) - 1
    return [
        (chosen[owners[first]], positions[order[first]], positions[order[last]]) for first, last in zip(firsts, lasts)
    ]


def _cuts(group: LineGroup, spans: list[tuple[LineGroup, int, int]]) -> list[int]:
    """Find the row at which each later stage begins in a group.

    Lines between two stages close the earlier one, unless their kind opens a stage or is only the later one's.
    """
    positions = group.lines[POSITION]
    firsts = np.searchsorted(positions, [first for _, first, _ in spans])
    ends = np.searchsorted(positions, [last for _, _, last in spans], "right")
    opens = firsts[0] > 0 and not group.is_evaluation and not group.losses
    is_in = ends > firsts
    return [ends[at - 1] if opens or (is_in[at] and not is_in[at - 1]) else firsts[at] for at in range(1, len(spans))]


def _cut(groups: list[LineGroup], spans: list[tuple[LineGroup, int, int]]) -> list[list[LineGroup]]:
    stages: list[list[LineGroup]] = [[] for _ in spans]
    for group in groups:
        cuts = _cuts(group, spans)
        for stage, start, end in zip(stages, [0, *cuts], [*cuts, group.lines.size]):
            if end > start:
                stage.append(group.part(slice(start, end)))
    return stages


def _are_resumed(bar: LineGroup, groups: list[LineGroup]) -> Array:
    """Mark each redraw but the first that a notice of a resume comes before."""
    notices = positions_of([each for each in groups if each.kind.role == "resume"])
    return np.diff(np.searchsorted(notices, bar.lines[POSITION])) > 0


def _shows_only_last_states(bar: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell Rich's bar in a file, where it is drawn only once for each training, as that ends."""
    lines = bar.lines
    if IS_RICHS not in lines or EPOCH not in lines or bar.is_evaluation or not 1 < lines.size <= _MOST_STAGES:
        return False
    are_apart = (np.diff(lines[LINE]) >= _FEWEST_LINES_BETWEEN_TRAININGS).all()
    gaps = np.diff(lines[EPOCH])
    always_rises = lines.size >= _FEWEST_IN_ORDER and (gaps > 0).all()
    is_kept = always_rises or 2 * np.count_nonzero(gaps == 1) >= lines.size  # at the end of each epoch, or of every few
    have_ended = (lines[COUNT] >= lines[TOTAL])[:-1] | _are_resumed(bar, groups)
    return bool(are_apart and not is_kept and have_ended.all())


def _by_last_states(groups: list[LineGroup], bar: LineGroup) -> list[tuple[list[LineGroup], bool]]:
    goes_on = _are_resumed(bar, groups) & (np.diff(bar.lines[EPOCH]) > 0)
    trainings = np.split(bar.lines[POSITION], np.flatnonzero(~goes_on) + 1)
    return [(each, True) for each in _cut(groups, [(bar, each[0], each[-1]) for each in trainings])]


def stages_of(groups: list[LineGroup]) -> list[tuple[list[LineGroup], bool]]:
    """Cut the groups into stages, each with whether it begins a training or only goes on in other words."""
    bar = next((each for each in groups if _shows_only_last_states(each, groups)), None)
    if bar and not ranking.with_losses(groups):
        return _by_last_states(groups, bar)
    chosen = _step_groups(groups)
    if len(chosen) < 2 or len(spans := _spans(chosen)) > _MOST_STAGES:
        return [(groups, True)]
    steps = [
        group.part(slice(*np.searchsorted(group.lines[POSITION], (first, last + 1)))) for group, first, last in spans
    ]
    return list(zip(_cut(groups, spans), [True, *(not _goes_on(*pair) for pair in itertools.pairwise(steps))]))
