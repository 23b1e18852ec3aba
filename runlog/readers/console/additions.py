"""What other lines add to the steps: evaluations, peaks of memory, and values on lines of their own."""

import re
from collections.abc import Iterator

import numpy as np

from runlog.readers.console.counters import EPOCH, EPOCHS
from runlog.readers.console.line_columns import POSITION, LineColumns
from runlog.readers.console.line_groups import STEP, TOTAL_STEPS, LineGroup, aligned
from runlog.readers.console.pairs import MEAN
from runlog.records.keys import is_held_out, is_loss, loss_kind
from runlog.records.markers import Array, is_written

_MOST = 0.8
_PEAK = re.compile(r"peak|max.*(alloc|reserv|us(ed|age)|active|cached)|max_mem|device memory usage", re.IGNORECASE)
_SCORE = re.compile(r"acc|top.?1|iou|map|f1|bleu|wer|psnr|auc|dice", re.IGNORECASE)
_MEGATRONS_PEAKS = {"max allocated(MB)", "max reserved(MB)"}
_NOT_THE_DEVICES = re.compile(r"cpu|host|rss|\bram\b|free|avail|total|capacity|limit", re.IGNORECASE)


def mark_evaluations(groups: list[LineGroup]) -> None:
    """A bare loss that always comes right after an evaluation's heading or batches is that evaluation's."""
    evaluating = [each for each in groups if each.is_evaluation]
    bare = [
        each
        for each in groups
        if each.split is None and each.losses and each.kind.role == "record" and not each.lines.keys() & {STEP, EPOCH}
    ]
    for group in bare[:20] if evaluating else ():

        def latest(others: list[LineGroup], positions: Array = group.lines[POSITION]) -> Array:
            found = [
                np.where((at := each.lines.before(positions)) < 0, -1, each.lines[POSITION][at]) for each in others
            ]
            return np.asarray(np.max(found, axis=0))

        last = latest(evaluating)
        if np.mean((last == latest(groups)) & (last >= 0)) >= 2 / 3:
            group.split = "val"


def _whole_evaluations(group: LineGroup, steps: LineColumns) -> LineColumns:
    """Where each batch of an evaluation has a line, only the last has a result: the running mean."""
    lines = group.lines
    if group.kind.role == "bar":
        return lines.take(slice(0))
    totals = lines.column(TOTAL_STEPS)
    has_own_total = np.isfinite(totals).any() and not np.isin(totals, steps.column(TOTAL_STEPS)[[0, -1]]).any()
    runs_together = (
        STEP in lines
        and np.count_nonzero((np.diff(steps.before(lines[POSITION])) == 0) & (np.diff(lines[STEP]) > 0))
        > 0.4 * lines.size
    )
    if not (has_own_total or runs_together):
        return lines
    is_last = (lines[STEP] >= totals - 1) & (np.diff(lines[STEP], append=-1) < 0)
    kept = [key for key in lines if key.endswith(MEAN) or re.search("(?i)avg|average|mean", key)]
    return lines.take(is_last).only([*kept, EPOCH])


def _held_out_losses(group: LineGroup, lines: LineColumns) -> dict[str, Array]:
    losses = {key: lines[key] for key in lines.own_keys() if is_loss(key) and not key.endswith(MEAN)}
    losses |= {key.removesuffix(MEAN): lines[key] for key in lines if key.endswith(MEAN) and is_loss(key)}
    losses = {key: values for key, values in losses.items() if is_held_out(key) or group.is_evaluation}
    plain = [key for key in losses if loss_kind(key) == "plain"]
    return {
        key if is_held_out(key) else f"{group.split}_loss" if key in plain[:1] else f"{group.split}/{key}": values
        for key, values in losses.items()
    }


def _closing_evaluations(groups: list[LineGroup], keys: set[str], after: int) -> Iterator[LineColumns]:
    """The last evaluation is often printed in other words than the rest."""
    for group in (each for each in groups if each.is_evaluation and each.kind.role == "record"):
        lines, losses = group.lines, _held_out_losses(group, group.lines)
        if lines.size == 1 and lines[POSITION][0] > after and STEP not in lines and set(losses) == keys:
            group.use = "evaluations"
            yield LineColumns(lines.only([]) | losses)


def _scores(groups: list[LineGroup], steps: LineColumns) -> Iterator[LineColumns]:
    """An evaluation that gives no loss still explains a pause. Its last line has its result."""
    for group in (each for each in groups if each.is_evaluation and each.kind.role == "record"):
        if key := next(filter(_SCORE.search, group.measures), None):
            at = steps.before(group.lines[POSITION])
            lines = group.lines.take((np.diff(at, append=-2) != 0) & (at >= 0))
            if lines.size > 1:
                group.use = "evaluations"
                yield LineColumns(lines.only([]) | {key if is_held_out(key) else f"{group.split}/{key}": lines[key]})
                return


def _are_of_a_test(keys: list[str]) -> bool:
    return all("test" in key.lower() for key in keys)


def _merit(lines: LineColumns, keys: list[str]) -> tuple[bool, bool, bool, int]:
    is_one_batch = STEP in lines and lines.size > 1 and not np.diff(lines[STEP]).any()  # the same of each pass
    return not _are_of_a_test(keys), any(loss_kind(key) == "plain" for key in keys), not is_one_batch, lines.size


def evaluations(groups: list[LineGroup], steps: LineColumns, counts_like_steps: bool) -> Iterator[LineColumns]:
    """The lines of the one group that best gives a validation loss, unless the steps have their own."""
    own = [key for key in steps.own_keys() if is_loss(key) and is_held_out(key)]
    found = []
    for group in (each for each in groups if each.losses):
        lines = _whole_evaluations(group, steps) if group.is_evaluation else group.lines
        if lines.size and (losses := _held_out_losses(group, lines)) and group.use != "training bar":
            found.append((_merit(lines, list(losses)), group, lines, losses))
    if found:
        (is_validation, *_), group, lines, losses = max(found, key=lambda each: each[0])
        if not own or (_are_of_a_test(own) and is_validation):
            group.use = group.use if group.use == "steps" else "evaluations"
            places = [EPOCH] * (EPOCH in steps) + [STEP] * counts_like_steps
            yield LineColumns(lines.only([*places, "rank"] if "rank" in steps else places) | losses)
            yield from _closing_evaluations(groups, set(losses), max(lines[POSITION][-1], steps[POSITION][-1]))
    elif not own:
        yield from _scores(groups, steps)


def add_peaks(groups: list[LineGroup], steps: LineColumns) -> None:
    """A figure from before the first step is the model's size or the card's, and no peak of the run."""
    for group in (each for each in groups if each.use != "steps" and each.kind.role == "record"):
        at = steps.before(group.lines[POSITION])
        if group.lines.keys() >= _MEGATRONS_PEAKS:  # printed after the first step, but above its line
            at = np.maximum(at, 0)
        keys = [
            key for key in group.measures if re.search(r"\((MiB|MB|GB)\)$", key) and not _NOT_THE_DEVICES.search(key)
        ]
        has_peak = any(map(_PEAK.search, keys))
        for key in keys if has_peak and at[-1] >= 0 else ():
            is_reserved = re.search("(?i)reserv|cached", key) is not None
            if _PEAK.search(key) or is_reserved:
                name = f"peak_memory_{'reserved' if is_reserved else 'allocated'}(MiB)"
                peaks, values = steps.column(name).copy(), group.lines[key] * (1024 if key.endswith("(GB)") else 1)
                rows = np.flatnonzero((at >= 0) & np.isfinite(values))
                np.fmax.at(peaks, at[rows], values[rows])
                steps[name], group.use = peaks, "peak memory"


def _rows_of(group: LineGroup, steps: LineColumns) -> Array | None:
    """The step that each of the group's lines belongs to, or -1, if most steps have such a line."""
    lines = group.lines
    above = steps.before(lines[POSITION])
    counter = STEP if STEP in steps else EPOCH
    if counter in lines and counter in steps:
        near = np.clip(above, 0, steps.size - 1), np.minimum(above + 1, steps.size - 1)
        at = np.select([steps[counter][rows] == lines[counter] for rows in near], near, -1)
        is_finer = counter == EPOCH and lines.size > 2 * steps.size
        return at if np.mean(at >= 0) >= 0.5 and not is_finer and len(np.unique(at)) >= 0.3 * steps.size else None
    if STEP in lines or not _MOST * steps.size <= lines.size <= 1.2 * steps.size:
        return None
    at = aligned(steps, lines)
    return at if len(np.unique(at)) >= _MOST * steps.size > 2 else None


def add_companions(groups: list[LineGroup], steps: LineColumns) -> None:
    """Keys that the steps lack, from lines that come with each of them."""
    for group in groups:
        is_unused = group.use in ("passed over", "peak memory") and group.kind.role == "record"
        if is_unused and not group.is_evaluation and (at := _rows_of(group, steps)) is not None:
            places = (STEP, TOTAL_STEPS, EPOCH, EPOCHS, "rank")
            keys = [key for key in group.lines.own_keys() if key not in places and not is_loss(key)]
            is_timed = any(re.search(r"(?i)time|^dt", key) for key in steps.own_keys() if key[0] != "_")
            for key in (
                key
                for key in keys
                if key in steps or not (is_timed and re.search(r"(?i)time|/s", key) and key[0] != "_")
            ):
                is_free = (at >= 0) & ~is_written(steps.column(key))[at]
                steps.put(key, at[is_free], group.lines[key][is_free])
            group.use = "goes with the steps"


def add_tokens(groups: list[LineGroup], steps: LineColumns) -> None:
    """Megatron states its sequence length once, and counts samples."""
    stated = [each for each in groups if each.split == "fact" and "seq_length" in each.lines]
    if stated and "consumed samples" in steps and "consumed tokens" not in steps:
        steps["consumed tokens"] = steps["consumed samples"] * stated[0].lines["seq_length"][-1]
        stated[0].use = "sequence length"
