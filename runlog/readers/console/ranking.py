"""Which group of lines gives a log's steps. Each piece of evidence has a weight, and a close call is left open."""

import math

import numpy as np

from runlog.readers.console.counters import BARE, EPOCH, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.tables import COLUMN
from runlog.records.closing_summary import MEAN_LOSS
from runlog.records.counting import FEWEST_STEPS_BETWEEN_EVALUATIONS, falls_like_a_loss, goes_wrong
from runlog.records.keys import (
    higher_is_better,
    is_a_reward,
    is_held_out,
    is_loss,
    loss_kind,
    normalise,
    says,
    split_of,
)
from runlog.records.vocabulary import term

# A weight of 1 counts as much as having twice the lines.
_WEIGHT_OF_LOSS = {"plain": 0, "named": -2, None: -3, "auxiliary": -5}  # None is a key that only falls like a loss
_HAS_A_STEP, _HAS_AN_EPOCH = 2.5, 1.5
_HAS_THE_OPTIMIZERS_STATE = 2  # the trainer prints the learning rate beside its total, and a model's own code does not
_SHOWS_ONE_BATCH = -0.5  # of each epoch, where another line may have the epoch's mean
_SAYS_TRAINING, _SAYS_ONLY_TRAINING = 0.6, 1.1  # without a counter, the word is all the evidence there is
_IS_A_DIALECTS = 1
_CLOSE = 0.3
_FEWEST_WITHOUT_A_SIGN = 5
_FEWEST_UNCOUNTED = 50
_FEWEST_UNCOUNTED_RESULTS = 10
_FEWEST_BARE_ITERATIONS = 200
_LOOP_LINES_A_REMARK = 1000
_LEAP = 3  # times the last summary, which a batch below it must show
_COARSEST_CADENCE = 0.3  # of an epoch's last printed batch; so many more may have followed it


def _weight_of_loss(key: str) -> float:
    return 0 if says(key, "total") else _WEIGHT_OF_LOSS[loss_kind(key)]


def weight(group: LineGroup) -> float:
    """Weigh the evidence that these lines with a loss are the training steps."""
    total = math.log2(group.moves / group.client_count) + max(map(_weight_of_loss, group.training_losses))
    if STEP in group.lines:
        total += _HAS_A_STEP
    elif EPOCH in group.lines:
        total += _HAS_AN_EPOCH
    if group.counter is None and "#batch" in group.lines:
        total += _SHOWS_ONE_BATCH
    if group.has_optimizer_state:
        total += _HAS_THE_OPTIMIZERS_STATE
    if group.says_training:
        total += _SAYS_TRAINING if group.lines.keys() & {STEP, EPOCH} else _SAYS_ONLY_TRAINING
    if group.kind.dialect:
        total += _IS_A_DIALECTS
    return total


def _is_a_remark(group: LineGroup, loop_lines: int) -> bool:
    """Tell a line such as `Loss is nan`, or one part of the loss in a closing report, beside a long counted loop."""
    if not loop_lines or group.lines.keys() & {STEP, EPOCH}:
        return False
    is_a_part = set(map(loss_kind, group.training_losses)) == {"auxiliary"}
    return group.lines.size == 1 or (is_a_part and group.lines.size * _LOOP_LINES_A_REMARK <= loop_lines)


def _has_only_parts_of(whole: LineGroup, group: LineGroup) -> bool:
    """Tell lines with parts of a loss, one of which other counted lines give beside the total."""
    if "plain" in map(loss_kind, group.training_losses) or "plain" not in map(loss_kind, whole.training_losses):
        return False
    shares_a_part = not set(map(normalise, group.training_losses)).isdisjoint(map(normalise, whole.training_losses))
    return shares_a_part and whole.moves >= _FEWEST_WITHOUT_A_SIGN and bool(whole.lines.keys() & {STEP, EPOCH})


def _is_vaguer_than(group: LineGroup, other: LineGroup) -> bool:
    """Tell lines with neither a count nor a named loss, beside lines that have both."""
    is_vague = not (group.lines.keys() & {STEP, EPOCH} or any(map(is_loss, group.training_losses)))
    return is_vague and bool(other.lines.keys() & {STEP, EPOCH}) and any(map(is_loss, other.training_losses))


def _is_a_metric_of_a_bar(group: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell lines with a key that only falls like a loss, which begin while a bar shows the loss itself."""
    bars = (each for each in groups if each.kind.role == "bar" and "plain" in map(loss_kind, each.training_losses))
    is_within = any(each.first_position < group.first_position < each.last_position for each in bars)
    return is_within and not any(map(is_loss, group.training_losses))


def _are_a_bars_cut_redraws(group: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell a table's rows that are what a narrow terminal left of a bar, which is whole further down."""
    bars = (each for each in groups if each.kind.role == "bar" and each.kind.label == COLUMN)
    return any(each.measures == group.measures and each.last_position > group.last_position for each in bars)


def _shows_little_of_each_epoch(group: LineGroup, summary: LineGroup) -> bool:
    """Tell a few batches an epoch, which leave its length far from known, where other lines sum up each epoch."""
    if STEP not in group.lines or TOTAL_STEPS in group.lines or STEP in summary.lines or EPOCH not in summary.lines:
        return False
    gaps = np.diff(group.lines[STEP])
    later_epochs, cadence = np.count_nonzero(gaps < 0), gaps.max(initial=0)
    is_coarse = cadence > max(1, _COARSEST_CADENCE * np.nanmax(group.lines[STEP]))
    mean_key = next((key for key in summary.training_losses if loss_kind(key) == "plain"), None)
    if not (is_coarse and mean_key and 0 < later_epochs <= summary.lines.size):
        return False
    since = group.lines[group.training_losses[0]][group.lines[POSITION] > summary.last_position]
    return not (since[-1:] > _LEAP * abs(summary.lines[mean_key][-1])).any()


def with_losses(groups: list[LineGroup]) -> list[LineGroup]:
    """List the groups that may be the training steps, the likeliest first."""
    counted = [each for each in groups if each.counter and each.moves >= _FEWEST_UNCOUNTED and not each.is_evaluation]
    loops = [each for each in counted if _tells_of_training(each) or _heads_blocks(each, groups)]
    loop_lines = max((each.moves for each in loops), default=0)
    candidates = [each for each in groups if each.is_record and each.training_losses and not each.is_a_setting]
    candidates = [each for each in candidates if not _is_a_remark(each, loop_lines)]
    lesser = [
        each
        for each in candidates
        if any(_has_only_parts_of(other, each) or _shows_little_of_each_epoch(each, other) for other in candidates)
        or any(_is_vaguer_than(each, other) for other in candidates)
        or _is_a_metric_of_a_bar(each, groups)
        or _are_a_bars_cut_redraws(each, groups)
    ]
    # Lines that show a NaN or a blow-up are always weighed, since the others may not show it.
    candidates = [
        each for each in candidates if each not in lesser or any(goes_wrong(each.lines[key]) for key in each.losses)
    ]
    return sorted(
        candidates, key=lambda each: (each.is_users, round(weight(each), 1), len(each.measures)), reverse=True
    )


def close_rival(ranked: list[LineGroup]) -> LineGroup | None:
    """Find other lines that are as likely to hold the loss under the same name, and that give another one."""
    if len(ranked) < 2 or ranked[0].is_users:
        return None
    best, other = ranked[:2]
    if best.training_losses != other.training_losses or weight(best) - weight(other) > _CLOSE:
        return None
    if not (best.last_position > other.first_position and other.last_position > best.first_position):
        return None
    ours, theirs = (each.lines[best.training_losses[0]][-1] for each in (best, other))
    return other if abs(ours - theirs) > 0.01 * abs(ours) else None


def _improves(group: LineGroup, key: str) -> bool:
    values = group.lines[key][np.isfinite(group.lines[key])]
    return falls_like_a_loss(-values if higher_is_better(key) else values)


def _shows_learning(group: LineGroup) -> bool:
    """Tell uncounted results that get better, and that have other output between them, unlike one pass's batches."""
    if group.lines.size < _FEWEST_UNCOUNTED_RESULTS or np.median(np.diff(group.lines[LINE])) < 2:
        return False
    return _improves(group, (group.losses or group.scores)[0])


def evaluates_as_it_trains(group: LineGroup) -> bool:
    """Tell evaluations that show how far training came from the batches of a lone evaluation."""
    lines = group.lines
    if not (group.has_held_out_results or (group.is_record and any(map(is_held_out, group.scores)))):
        return False
    if STEP not in lines:
        return bool(np.diff(lines[EPOCH]).any()) if EPOCH in lines else _shows_learning(group)
    if group.counter == BARE and TOTAL_STEPS not in lines:  # as in `Test 7: loss 0.3`
        is_learning = any(map(group.has_falling, group.losses)) or any(_improves(group, key) for key in group.scores)
        return group.moves >= _FEWEST_WITHOUT_A_SIGN and is_learning
    if group.counter not in ("#global", "#step", "#iter") or group.moves < 2:
        return False
    # An evaluation's own batches have a total, or come close together.
    is_far_apart = TOTAL_STEPS not in lines and np.median(np.diff(lines[STEP])) >= FEWEST_STEPS_BETWEEN_EVALUATIONS
    has_learnt = any(lines[key][-1] < 0.5 * lines[key][0] for key in group.losses)
    return bool(is_far_apart and (group.counter == "#global" or has_learnt)) or (
        group.counter != "#iter" and "train" in map(split_of, group.measures)
    )


def _tells_of_training(group: LineGroup) -> bool:
    """Tell whether lines without a loss are a training's, by a key or by what they count."""
    if not group.is_record or group.moves < 2:
        return False
    if not group.lines.keys() & {STEP, EPOCH}:  # as an agent's are, with a line for each episode
        return group.moves >= _FEWEST_UNCOUNTED and any(says(key, "reward") for key in group.scores)
    if any(map(term("sign_of_training").is_in, group.measures)):
        return True
    has_figures = any((group.lines[key] % 1 > 0).any() and not says(key, "timing") for key in group.measures)
    signs = (EPOCH in group.lines) + (group.counter in ("#global", "#step", "#iter"))
    return has_figures and (signs > 1 or (signs > 0 and group.moves >= _FEWEST_WITHOUT_A_SIGN))


def _counts_epochs(group: LineGroup) -> bool:
    rises = np.count_nonzero(np.diff(group.lines.column(EPOCH)) > 0)
    return group.kind.role != "bar" and bool(rises >= _FEWEST_WITHOUT_A_SIGN)


def _scores_episodes(group: LineGroup) -> bool:
    is_counted = group.counter == "#iter" or says(group.counter or "", "episode")
    return is_counted and group.moves >= _FEWEST_UNCOUNTED_RESULTS and any(map(is_a_reward, group.scores))


def _is_a_trainers_count(group: LineGroup) -> bool:
    return group.kind.dialect is not None and group.split == "train" and STEP in group.lines


def _heads_blocks(group: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell a line that only counts, and is all that shows training's progress: epochs, or steps beside a reward."""
    if group.kind.role == "bar":
        return False
    if _counts_epochs(group):
        return True
    beside = [each for each in groups if each.is_record and 0.8 < each.lines.size / group.lines.size < 1.2]
    has_a_sign = any(term("sign_of_training").is_in(key) for each in beside for key in each.measures)
    fewest = _FEWEST_WITHOUT_A_SIGN if has_a_sign or group.counter == "#global" else _FEWEST_BARE_ITERATIONS
    return group.moves >= fewest and STEP in group.lines and (has_a_sign or group.counter in ("#global", "#iter"))


def _has_a_heading_with_the_step(group: LineGroup, groups: list[LineGroup]) -> bool:
    """Tell results that each stand below a line such as `Evaluating at step 500`."""
    return group.has_held_out_results and any(
        each.heads_evaluations and 0 <= each.lines.size - group.lines.size <= 1 for each in groups
    )


def without_losses(groups: list[LineGroup]) -> LineGroup | None:
    """Find the steps of a log that prints no training loss. At the least, it may say which epoch it has reached."""

    def merit(group: LineGroup) -> tuple[bool, bool, int, float, int]:
        is_counted = bool(group.lines.keys() & {STEP, EPOCH})
        if STEP in group.lines or EPOCH not in group.lines:
            return group.is_users, is_counted, group.moves, 1, len(group.measures)
        epoch_count = int(np.count_nonzero(np.diff(group.lines[EPOCH]))) + 1
        return group.is_users, is_counted, epoch_count, epoch_count / group.lines.size, len(group.measures)

    training = [each for each in groups if not each.is_evaluation]
    candidates = [each for each in training if (each.is_record and each.is_users) or _tells_of_training(each)]
    candidates = candidates or [each for each in groups if _has_a_heading_with_the_step(each, groups)]
    if not candidates:
        candidates = list(filter(evaluates_as_it_trains, groups))
        candidates += [each for each in training if _heads_blocks(each, groups)]
    candidates = candidates or [each for each in groups if _counts_epochs(each) or _is_a_trainers_count(each)]
    candidates = candidates or list(filter(_scores_episodes, training))
    summaries = (each for each in training if each.is_a_closing_summary and each.losses == [MEAN_LOSS])
    return max(candidates, key=merit, default=next(summaries, None))
