"""The evaluations that stand on lines of their own."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from runlog.readers.console.counters import BARE, EPOCH, STEP, TOTAL_STEPS
from runlog.readers.console.line_columns import LINE, POSITION, LineColumns
from runlog.readers.console.line_groups import LineGroup
from runlog.readers.console.pairs import MEAN
from runlog.readers.console.stated_places import shows_each_batch
from runlog.records.keys import is_held_out, is_loss, loss_kind, of_line, says, split_of
from runlog.records.markers import Array, is_number, is_written

_BATCHES_KEY = "val_batches"  # shows that a NaN was measured, and is no placeholder
_MOST_SETS = 4
_NEARLY_WHOLE = 0.9
_ANOTHER_SET = 0.1  # losses further apart than this share are not those of ranks, or of one set measured twice


def _count_their_samples(lines: LineColumns, steps: LineColumns) -> bool:
    """Tell an evaluation's batches that have no step, by a count of samples that rises within each evaluation."""
    is_same_pass = (np.diff(steps.before(lines[POSITION])) == 0) & ~(np.abs(np.diff(lines.column(EPOCH))) > 0)
    counts = [lines[key] for key in lines if key == BARE or says(key, "samples")]
    return any(np.count_nonzero(is_same_pass & (np.diff(each) > 0)) > 0.4 * lines.size for each in counts)


def _of_this_run(lines: LineColumns, steps: LineColumns) -> LineColumns:
    """Leave out what a loaded model had reached: it stands above the first step, and names a later epoch."""
    return lines.take(~((lines[POSITION] < steps[POSITION][0]) & (lines.column(EPOCH) > steps.column(EPOCH)[0])))


def _whole_evaluations(group: LineGroup, steps: LineColumns) -> LineColumns:
    """Keep each evaluation's result. Where each batch has a line, that is the running mean on the last."""
    lines = group.lines
    if group.kind.role == "bar":
        return lines.take(slice(0))
    if STEP not in lines:
        return lines.take(slice(0)) if _count_their_samples(lines, steps) else lines
    totals = lines.column(TOTAL_STEPS)
    has_own_total = np.isfinite(totals).any() and not np.isin(totals, steps.column(TOTAL_STEPS)[[0, -1]]).any()
    if not (has_own_total or shows_each_batch(lines, steps)):
        return lines
    gaps = np.diff(lines[STEP], append=-1)
    is_same_pass = (np.diff(steps.before(lines[POSITION])) == 0) & (gaps[:-1] > 0)
    is_whole = (lines[STEP] >= totals - 1) & (gaps <= 0)
    if not is_same_pass.any() and is_whole.all():  # a lone line that shows the whole count is the result itself
        return lines.only(lines.own_keys())
    is_last_print = (gaps <= 0) & (lines[STEP] + gaps.max() >= totals) & (lines[STEP] >= _NEARLY_WHOLE * totals)
    return lines.take(is_whole | is_last_print).only([*(key for key in lines.own_keys() if says(key, "mean")), EPOCH])


def _held_out_losses(group: LineGroup, lines: LineColumns) -> dict[str, Array]:
    losses = {key: lines[key] for key in group.losses if key in lines}
    losses |= {key.removesuffix(MEAN): lines[key] for key in lines if key.endswith(MEAN) and is_loss(key)}
    losses = {key: values for key, values in losses.items() if is_held_out(key) or group.is_evaluation}
    plain = next((key for key in losses if loss_kind(key) == "plain"), None)

    def name_of(key: str) -> str:
        if is_held_out(key):
            return key
        return f"{group.split}_loss" if key == plain else f"{group.split}/{key}"

    return {name_of(key): values for key, values in losses.items()}


def _closing_evaluations(
    groups: list[LineGroup], keys: set[str], steps: LineColumns, after: int
) -> Iterator[LineColumns]:
    """Find a last evaluation that is printed in other words than the rest, and only at the end of a training."""
    counter = steps.epochs_or_steps()
    training_ends = np.flatnonzero(np.diff(counter) < 0)
    for group in groups:
        if not (group.is_evaluation and group.is_record) or STEP in group.lines or group.last_position <= after:
            continue
        last, earlier = group.lines.take(slice(-1, None)), steps.before(group.lines[POSITION][:-1])
        if np.isin(earlier, training_ends).all() and set(losses := _held_out_losses(group, last)) == keys:
            group.use = "evaluations"
            yield LineColumns(last.only([]) | losses)


def _lag_behind(lines: LineColumns, steps: LineColumns) -> bool:
    """Tell evaluations whose count starts again in each epoch, or only numbers them, where training's goes on."""
    above = steps.before(lines[POSITION])
    is_behind = 2 * lines.column(STEP) < steps[STEP][np.maximum(above, 0)]
    if is_behind.mean() <= 0.5:
        return False
    rises = np.diff(lines[STEP])
    return bool((rises <= 0).any() or ((rises == 1) & (np.diff(above) > 0)).all())


def _are_of_a_test(keys: list[str]) -> bool:
    return all(split_of(key) == "test" for key in keys)


def _merit(lines: LineColumns, keys: list[str], steps: LineColumns) -> tuple[int, ...]:
    """Prefer validation to a test, the loss to a part of it, and a whole pass to its batches or to one of them."""
    is_one_batch = STEP in lines and lines.size > 1 and not np.diff(lines[STEP]).any()
    places = len(np.unique(steps.before(lines[POSITION])))
    is_plain = any(loss_kind(key) == "plain" for key in keys)
    has_running_means = any(key.endswith(MEAN) for key in lines)  # such a mean may lack the last batches
    weight = places if has_running_means else 2 * places
    return not _are_of_a_test(keys), is_plain, not is_one_batch, weight, -lines.size


def _apart_by_set(lines: LineColumns, losses: dict[str, Array], steps: LineColumns) -> LineColumns | None:
    """Name the losses for their first lines, where each evaluation prints the same line for several sets of data."""
    places = np.column_stack([steps.before(lines[POSITION]), *(lines[key] for key in (STEP, EPOCH) if key in lines)])
    starts = np.flatnonzero(np.diff(places, axis=0, prepend=np.nan).any(axis=1))
    sizes = np.diff(starts, append=lines.size)
    count = int(np.median(sizes))
    are_regular = len(starts) > 1 and 1 < count <= _MOST_SETS and np.mean(sizes == count) >= 0.8
    if lines.has_several_ranks() or not are_regular:
        return None
    usual, (key, values) = starts[sizes == count], next(iter(losses.items()))
    if abs(np.median(values[usual] / values[usual + count - 1]) - 1) <= _ANOTHER_SET:
        return None
    apart = lines.take(starts).only([STEP, EPOCH])
    for place in range(count):  # an evaluation that was cut short has only the first sets
        rows = np.flatnonzero(sizes > place)
        apart.put(of_line(key, lines[LINE][usual[0] + place]), rows, values[starts[rows] + place])
    return apart


def _last_pass(batches: LineColumns, steps: LineColumns) -> LineColumns:
    """Keep the batches below the same step as the last one, unless they stand above every step."""
    above = steps.before(batches[POSITION])
    return batches.take((above == above[-1]) & (above >= 0))


def ruined_last_pass(groups: list[LineGroup], steps: LineColumns, results: list[LineColumns]) -> list[LineColumns]:
    """Give a last evaluation without a result the loss of its first batch that is not finite, as their mean would be.

    `results` are the evaluations that are known.
    """
    known = [(key, lines) for lines in (steps, *results) for key in lines if is_loss(key) and is_held_out(key)]
    last_result = max((lines[POSITION][is_written(lines[key])].max(initial=0) for key, lines in known), default=0)
    for group in groups:
        key = next((key for key in group.losses if loss_kind(key) == "plain"), None)
        if key and group.is_evaluation and STEP in group.lines and group.last_position > last_result:
            batches = _last_pass(group.lines, steps)
            first = batches.take(is_number(batches[key]) & ~np.isfinite(batches[key])).take(slice(1))
            if first.size:
                alike = (each for each, _ in known if split_of(each) == group.split and loss_kind(each) == "plain")
                name = next(alike, f"{group.split}_loss")
                return [LineColumns(first.only([]) | {name: first[key], _BATCHES_KEY: np.full(1, batches.size)})]
    return []


def ruined_test(groups: list[LineGroup], steps: LineColumns) -> list[LineColumns]:
    """Keep a test's loss below the last step if it is not finite, though other lines give the validation loss."""
    for group in groups:
        if group.is_record and group.use == "passed over" and group.last_position > steps[POSITION][-1]:
            last = _whole_evaluations(group, steps).take(slice(-1, None))
            for key, values in _held_out_losses(group, last).items():
                if split_of(key) == "test" and is_number(values).any() and not np.isfinite(values).any():
                    return [LineColumns(last.only([]) | {key: values})]
    return []


class _Losses(NamedTuple):
    """The held-out losses that a group's lines give."""

    merit: tuple[int, ...]
    group: LineGroup
    lines: LineColumns
    by_key: dict[str, Array]


def _candidates(groups: list[LineGroup], steps: LineColumns) -> Iterator[_Losses]:
    for group in groups:
        if group.losses and not group.is_a_setting and group.use != "training bar":
            lines = _whole_evaluations(group, steps) if group.is_evaluation else group.lines
            lines = _of_this_run(lines, steps)
            if group.kind.dialect and group.is_evaluation:  # its lines are one group whatever their keys
                lines = lines.take(np.any([is_written(lines.column(key)) for key in group.losses], axis=0))
            if lines.size and (losses := _held_out_losses(group, lines)):
                yield _Losses(_merit(lines, list(losses), steps), group, lines, losses)


def _other_parts(best: _Losses, found: list[_Losses]) -> list[_Losses]:
    """Find the parts of a loss that are as likely as the best one, so that the timeline weighs them together."""
    if "plain" in map(loss_kind, best.by_key):
        return []
    alike = (each for each in found if each.merit == best.merit and each.group.use == "passed over")
    return [each for each in alike if each.by_key.keys().isdisjoint(best.by_key)]


def rows_of(groups: list[LineGroup], steps: LineColumns, counts_like_steps: bool) -> Iterator[LineColumns]:
    """Yield the lines of the one group that best gives a validation loss, unless the steps have their own."""
    own = [key for key in steps.own_keys() if is_loss(key) and is_held_out(key) and is_written(steps[key]).any()]
    if not (found := list(_candidates(groups, steps))):
        return
    (is_validation, *_), group, lines, losses = best = max(found, key=lambda each: each.merit)
    is_on_the_steps = not own and group.use == "steps" and losses.keys() <= steps.keys()
    if is_on_the_steps or (own and not (_are_of_a_test(own) and is_validation)):
        return
    if group.use != "steps":
        group.use = "evaluations"
    places = [key for key in (EPOCH, "rank") if key in steps]
    if counts_like_steps and not _lag_behind(lines, steps):
        places.append(STEP)
    if group.is_evaluation and (apart := _apart_by_set(lines, losses, steps)):
        yield apart.only([*places, *filter(is_loss, apart)])
        return
    yield LineColumns(lines.only(places) | losses)
    for part in _other_parts(best, found):
        part.group.use = "evaluations"
        yield LineColumns(part.lines.only(places) | part.by_key)
    of_its_data = [each for each in groups if each.split != "test" or group.split == "test"]
    yield from _closing_evaluations(of_its_data, set(losses), steps, max(lines[POSITION][-1], steps[POSITION][-1]))
