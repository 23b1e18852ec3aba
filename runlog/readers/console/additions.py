"""What other lines add to the steps: evaluations, peaks of memory, and values on lines of their own."""

import re
from collections.abc import Iterator

import numpy as np

from runlog.readers.console.counters import EPOCH, EPOCHS
from runlog.readers.console.families import STEP, TOTAL_STEPS, Family, aligned
from runlog.readers.console.pairs import MEAN
from runlog.readers.console.sheets import POSITION, Sheet
from runlog.records.keys import is_held_out, is_loss, loss_kind
from runlog.records.markers import Array, is_written

_MOST = 0.8
_PEAK = re.compile(r"peak|max.*(alloc|reserv|us(ed|age)|active|cached)|max_mem|device memory usage", re.IGNORECASE)
_SCORE = re.compile(r"acc|top.?1|iou|map|f1|bleu|wer|psnr|auc|dice", re.IGNORECASE)
_MEGATRONS_PEAKS = {"max allocated(MB)", "max reserved(MB)"}
_NOT_THE_DEVICES = re.compile(r"cpu|host|rss|\bram\b|free|avail|total|capacity|limit", re.IGNORECASE)


def mark_evaluations(families: list[Family]) -> None:
    """A bare loss that always comes right after an evaluation's heading or batches is that evaluation's."""
    evaluating = [each for each in families if each.is_evaluation]
    bare = [
        each
        for each in families
        if each.split is None and each.losses and each.kind.role == "record" and not each.sheet.keys() & {STEP, EPOCH}
    ]
    for family in bare[:20] if evaluating else ():

        def latest(others: list[Family], positions: Array = family.sheet[POSITION]) -> Array:
            found = [
                np.where((at := each.sheet.before(positions)) < 0, -1, each.sheet[POSITION][at]) for each in others
            ]
            return np.asarray(np.max(found, axis=0))

        last = latest(evaluating)
        if np.mean((last == latest(families)) & (last >= 0)) >= 2 / 3:
            family.split = "val"


def _whole_evaluations(family: Family, steps: Sheet) -> Sheet:
    """Where each batch of an evaluation has a line, only the last has a result: the running mean."""
    sheet = family.sheet
    if family.kind.role == "bar":
        return sheet.take(slice(0))
    totals = sheet.column(TOTAL_STEPS)
    has_own_total = np.isfinite(totals).any() and not np.isin(totals, steps.column(TOTAL_STEPS)[[0, -1]]).any()
    runs_together = (
        STEP in sheet
        and np.count_nonzero((np.diff(steps.before(sheet[POSITION])) == 0) & (np.diff(sheet[STEP]) > 0))
        > 0.4 * sheet.size
    )
    if not (has_own_total or runs_together):
        return sheet
    is_last = (sheet[STEP] >= totals - 1) & (np.diff(sheet[STEP], append=-1) < 0)
    kept = [key for key in sheet if key.endswith(MEAN) or re.search("(?i)avg|average|mean", key)]
    return sheet.take(is_last).only([*kept, EPOCH])


def _held_out_losses(family: Family, sheet: Sheet) -> dict[str, Array]:
    losses = {key: sheet[key] for key in sheet.own_keys() if is_loss(key) and not key.endswith(MEAN)}
    losses |= {key.removesuffix(MEAN): sheet[key] for key in sheet if key.endswith(MEAN) and is_loss(key)}
    losses = {key: values for key, values in losses.items() if is_held_out(key) or family.is_evaluation}
    plain = [key for key in losses if loss_kind(key) == "plain"]
    return {
        key if is_held_out(key) else f"{family.split}_loss" if key in plain[:1] else f"{family.split}/{key}": values
        for key, values in losses.items()
    }


def _closing_evaluations(families: list[Family], keys: set[str], after: int) -> Iterator[Sheet]:
    """The last evaluation is often printed in other words than the rest."""
    for family in (each for each in families if each.is_evaluation and each.kind.role == "record"):
        sheet, losses = family.sheet, _held_out_losses(family, family.sheet)
        if sheet.size == 1 and sheet[POSITION][0] > after and STEP not in sheet and set(losses) == keys:
            family.use = "evaluations"
            yield Sheet(sheet.only([]) | losses)


def _scores(families: list[Family], steps: Sheet) -> Iterator[Sheet]:
    """An evaluation that gives no loss still explains a pause. Its last line has its result."""
    for family in (each for each in families if each.is_evaluation and each.kind.role == "record"):
        if key := next(filter(_SCORE.search, family.measures), None):
            at = steps.before(family.sheet[POSITION])
            sheet = family.sheet.take((np.diff(at, append=-2) != 0) & (at >= 0))
            if sheet.size > 1:
                family.use = "evaluations"
                yield Sheet(sheet.only([]) | {key if is_held_out(key) else f"{family.split}/{key}": sheet[key]})
                return


def _are_of_a_test(keys: list[str]) -> bool:
    return all("test" in key.lower() for key in keys)


def _merit(sheet: Sheet, keys: list[str]) -> tuple[bool, bool, bool, int]:
    is_one_batch = STEP in sheet and sheet.size > 1 and not np.diff(sheet[STEP]).any()  # the same of each pass
    return not _are_of_a_test(keys), any(loss_kind(key) == "plain" for key in keys), not is_one_batch, sheet.size


def evaluations(families: list[Family], steps: Sheet, counts_like_steps: bool) -> Iterator[Sheet]:
    """The lines of the one family that best gives a validation loss, unless the steps have their own."""
    own = [key for key in steps.own_keys() if is_loss(key) and is_held_out(key)]
    found = []
    for family in (each for each in families if each.losses):
        sheet = _whole_evaluations(family, steps) if family.is_evaluation else family.sheet
        if sheet.size and (losses := _held_out_losses(family, sheet)) and family.use != "training bar":
            found.append((_merit(sheet, list(losses)), family, sheet, losses))
    if found:
        (is_validation, *_), family, sheet, losses = max(found, key=lambda each: each[0])
        if not own or (_are_of_a_test(own) and is_validation):
            family.use = family.use if family.use == "steps" else "evaluations"
            places = [EPOCH] * (EPOCH in steps) + [STEP] * counts_like_steps
            yield Sheet(sheet.only([*places, "rank"] if "rank" in steps else places) | losses)
            yield from _closing_evaluations(families, set(losses), max(sheet[POSITION][-1], steps[POSITION][-1]))
    elif not own:
        yield from _scores(families, steps)


def add_peaks(families: list[Family], steps: Sheet) -> None:
    """A figure from before the first step is the model's size or the card's, and no peak of the run."""
    for family in (each for each in families if each.use != "steps" and each.kind.role == "record"):
        at = steps.before(family.sheet[POSITION])
        if family.sheet.keys() >= _MEGATRONS_PEAKS:  # printed after the first step, but above its line
            at = np.maximum(at, 0)
        keys = [
            key for key in family.measures if re.search(r"\((MiB|MB|GB)\)$", key) and not _NOT_THE_DEVICES.search(key)
        ]
        has_peak = any(map(_PEAK.search, keys))
        for key in keys if has_peak and at[-1] >= 0 else ():
            is_reserved = re.search("(?i)reserv|cached", key) is not None
            if _PEAK.search(key) or is_reserved:
                name = f"peak_memory_{'reserved' if is_reserved else 'allocated'}(MiB)"
                peaks, values = steps.column(name).copy(), family.sheet[key] * (1024 if key.endswith("(GB)") else 1)
                rows = np.flatnonzero((at >= 0) & np.isfinite(values))
                np.fmax.at(peaks, at[rows], values[rows])
                steps[name], family.use = peaks, "peak memory"


def _rows_of(family: Family, steps: Sheet) -> Array | None:
    """The step that each of the family's lines belongs to, or -1, if most steps have such a line."""
    sheet = family.sheet
    above = steps.before(sheet[POSITION])
    counter = STEP if STEP in steps else EPOCH
    if counter in sheet and counter in steps:
        near = np.clip(above, 0, steps.size - 1), np.minimum(above + 1, steps.size - 1)
        at = np.select([steps[counter][rows] == sheet[counter] for rows in near], near, -1)
        is_finer = counter == EPOCH and sheet.size > 2 * steps.size
        return at if np.mean(at >= 0) >= 0.5 and not is_finer and len(np.unique(at)) >= 0.3 * steps.size else None
    if STEP in sheet or not _MOST * steps.size <= sheet.size <= 1.2 * steps.size:
        return None
    at = aligned(steps, sheet)
    return at if len(np.unique(at)) >= _MOST * steps.size > 2 else None


def add_companions(families: list[Family], steps: Sheet) -> None:
    """Keys that the steps lack, from lines that come with each of them."""
    for family in families:
        is_unused = family.use in ("passed over", "peak memory") and family.kind.role == "record"
        if is_unused and not family.is_evaluation and (at := _rows_of(family, steps)) is not None:
            places = (STEP, TOTAL_STEPS, EPOCH, EPOCHS, "rank")
            keys = [key for key in family.sheet.own_keys() if key not in places and not is_loss(key)]
            is_timed = any(re.search(r"(?i)time|^dt", key) for key in steps.own_keys() if key[0] != "_")
            for key in (
                key
                for key in keys
                if key in steps or not (is_timed and re.search(r"(?i)time|/s", key) and key[0] != "_")
            ):
                is_free = (at >= 0) & ~is_written(steps.column(key))[at]
                steps.put(key, at[is_free], family.sheet[key][is_free])
            family.use = "goes with the steps"


def add_tokens(families: list[Family], steps: Sheet) -> None:
    """Megatron states its sequence length once, and counts samples."""
    stated = [each for each in families if each.split == "fact" and "seq_length" in each.sheet]
    if stated and "consumed samples" in steps and "consumed tokens" not in steps:
        steps["consumed tokens"] = steps["consumed samples"] * stated[0].sheet["seq_length"][-1]
        stated[0].use = "sequence length"
