"""Raw rows as fields, each with its step, and marked as a training row or not."""

from dataclasses import dataclass, field

import numpy as np

from runlog.model.step import VALUE_FIELDS
from runlog.records import clocks, counting
from runlog.records.host import LAUNCH_KEY
from runlog.records.keys import IS_STEP_KEY, RESUMES_KEY, STARTS_KEY, is_held_out, says
from runlog.records.log import FILE_KEY, Log
from runlog.records.markers import ABSENT, Array, is_given, is_null, is_number
from runlog.records.series import STEP_KEY
from runlog.records.table import Table
from runlog.timeline import counter, evidence, fillers, scores, trainings, values, writers
from runlog.timeline.columns import FILE, HAS_STEP, LINE, SCORE, STEP_CELL, TRAINING
from runlog.timeline.origin import KeyChoices, Origin
from runlog.timeline.rows import Rows, constant

_PAST_ITS_TOTAL = 1.25
_EPOCHS_OF_A_CURVE = 30
_MOST_ROWS_AN_EPOCH = 8  # with more, the rows say more than their epochs


@dataclass
class Records:
    """`rows` has the fields, and the columns that say where each row came from."""

    rows: Rows
    origins: dict[str, Origin]
    notes: list[str] = field(default_factory=list)
    step_unit: str = "step"  # or "epoch", or "row" where the log has no counter
    total_steps: int | None = None
    total_may_be_an_epoch: bool = False
    has_several_writers: bool = False
    trainings: tuple[Array, list[str]] | None = (
        None  # where there are several: each row's number, and each one's reason
    )


def _training_rows(rows: Rows) -> Array:
    """A training loss, a gradient norm, or two other contract fields."""
    if "train_loss" in rows and (has_loss := is_given(rows["train_loss"])).all():
        return has_loss
    evidence = np.zeros(rows.size, np.int8)
    for name in (name for name in VALUE_FIELDS if name in rows):
        evidence += is_given(rows[name]) * np.int8(2 if name in ("train_loss", "grad_norm") else 1)
    if "train_loss" in rows:  # serde writes a NaN loss as null
        evidence += is_null(rows["train_loss"]) & ~is_given(rows.get("val_loss"))
    return np.asarray(evidence >= 2)


def _repeats(rows: Rows, training: Array, epoch_count: int) -> bool:
    """Tell whether an epoch's rows are one record, which is printed again and again or by each rank."""
    losses, steps = rows.get("train_loss")[training], rows[STEP_CELL][training]
    is_same_loss = np.isfinite(losses).all() and np.count_nonzero(np.diff(losses)) < epoch_count
    return bool(is_same_loss or (steps[0] > 1 and (steps == steps[0]).all()))


def _steps_from_epochs(rows: Rows, training: Array) -> Array | None:
    """Give the epochs as steps, if the log has few training rows for each, or many epochs."""
    epochs = rows.get("epoch")
    own = epochs[training & np.isfinite(epochs)]
    if not len(own) or (own < 0).any() or (own >= 2.0**63).any() or (np.floor(own) != own).any():
        return None
    is_whole = np.isfinite(epochs) & (epochs >= 0) & (np.floor(epochs) == epochs)
    by_rank = own[np.argsort(rows["rank"][training & np.isfinite(epochs)], kind="stable")]
    epoch_count = 1 + int(np.count_nonzero(np.diff(by_rank)))
    has_a_few_each = epoch_count >= evidence.FEWEST_UNCOUNTED and len(own) <= _MOST_ROWS_AN_EPOCH * epoch_count
    has_a_few_each |= epoch_count >= _EPOCHS_OF_A_CURVE or (epoch_count > 1 and _repeats(rows, training, epoch_count))
    return np.where(is_whole, epochs, ABSENT) if has_a_few_each or epoch_count >= 0.75 * len(own) else None


def _numbered(rows: Rows, training: Array) -> Array:
    numbers = np.full(rows.size, ABSENT)
    for rank in np.unique(rows["rank"][training]):
        own = training & (rows["rank"] == rank)
        numbers[own] = np.arange(1, np.count_nonzero(own) + 1)
    return numbers


def _was_never_given(rows: Rows, steps: Array, cells: Array, training: Array) -> bool:
    """Some trackers store step 0 for every value that was logged without one."""
    own = (
        steps[training & np.isfinite(cells) & (rows["rank"] == rows["rank"][training.argmax()])]
        if len(steps)
        else steps
    )
    is_last_of_an_epoch = "epoch" in rows and "total_steps" in rows
    return not is_last_of_an_epoch and evidence.never_moves(own)


def _place_steps(records: Records, table: Table, choices: KeyChoices, training: Array) -> None:
    rows, origins = records.rows, records.origins
    if origin := origins.get("step"):
        steps, cells, records.total_steps = values.of_step(table, origin.key or "")
        steps, cells = values.fill_steps(table, steps, cells, choices.other_step_keys)
        records.step_unit = "epoch" if origin.key == getattr(origins.get("epoch"), "key", None) else "step"
        if origin.key == STEP_KEY and says(getattr(origins.get("train_loss"), "key", ""), "logged_by_epoch"):
            records.step_unit = "epoch"
    if origin is None or _was_never_given(rows, steps, cells, training):
        rows[STEP_CELL] = cells if origin else np.full(rows.size, ABSENT)
        counted = training if training.any() else ~is_given(rows.get("val_loss"))
        epochs = _steps_from_epochs(rows, counted) if "epoch" in rows else None
        cells = _numbered(rows, training) if epochs is None else epochs
        steps = np.nan_to_num(cells).astype(np.uint64)
        if epochs is not None:
            origins["step"], records.step_unit = origins["epoch"], "epoch"
        elif training.any():
            origins["step"], records.step_unit = Origin(None, derived=True, why="the log has no step counter"), "row"
            lacks = f"`{origin.key}` never changes" if origin else "The log has no step"
            records.notes.append(f"{lacks}, so its rows are numbered from 1. A row may stand for many steps.")
    rows["step"], rows[STEP_CELL], rows[HAS_STEP] = steps, cells, np.isfinite(cells)


def _add_places(rows: Rows, log: Log) -> None:
    rows[LINE] = log.table.lines
    rows[FILE] = np.nan_to_num(log.table.dense(FILE_KEY)).astype(np.int32) if log.files else constant(0, rows.size)
    ranks = rows["rank"] if "rank" in rows else np.empty(0)
    known = np.isfinite(ranks) & (np.abs(ranks) < 2**31)
    lowest = int(ranks[known].min()) if known.any() else 0
    is_one_rank = not known.any() or ranks[known].max() == lowest
    rows["rank"] = constant(lowest, rows.size) if is_one_rank else np.where(known, ranks, lowest).astype(np.int32)


def _were_measured(table: Table, evaluations: Array) -> bool:
    """Tell whether these rows, or those on their lines, hold another figure of an evaluation, such as its accuracy."""
    lines = table.lines[evaluations]
    evaluations = evaluations | np.isin(table.lines, lines[lines > 0])
    others = (column for key, column in table.numbers.items() if is_held_out(key))
    return any((evaluations[each.rows] & np.isfinite(each.values) & (each.values != 0)).any() for each in others)


def _is_a_tests(origin: Origin) -> bool:
    """Tell a test's loss that only stands in for the validation loss, and that the user did not name."""
    return says(origin.key or "", "test") and not origin.is_named


def _set_evaluations_apart(records: Records, table: Table) -> Array | None:
    """The rows that are evaluations. Their loss becomes a validation loss."""
    rows, origins, held_out = records.rows, records.origins, evidence.held_out_rows(table)
    if held_out is not None and "train_loss" in rows:
        moved = held_out & is_given(rows["train_loss"]) & ~is_given(rows.get("val_loss"))
        if moved.any():
            if "val_loss" in origins and _is_a_tests(origins["val_loss"]):
                rows.drop("val_loss")
                del origins["val_loss"]
            rows["val_loss"] = np.where(moved, rows["train_loss"], rows.get("val_loss"))
            origins.setdefault("val_loss", origins["train_loss"])
        rows["train_loss"] = np.where(held_out, ABSENT, rows["train_loss"])
    is_all_nan = "val_loss" in rows and np.isnan(rows["val_loss"]).all() and origins["val_loss"].key not in table.texts
    if is_all_nan and not _were_measured(table, is_number(rows["val_loss"])):
        rows["val_loss"] = np.where(is_number(rows["val_loss"]), ABSENT, rows["val_loss"])  # Keras: no validation set
        records.notes.append(f"`{origins['val_loss'].key}` is NaN on every row, so it is treated as not evaluated.")
        was_held_out = is_number(table.dense(origins.pop("val_loss").key or "")) & ~is_given(rows.get("train_loss"))
        held_out = was_held_out if held_out is None else held_out | was_held_out
    return held_out


def _evaluates_as_it_trains(rows: Rows) -> bool:
    """Tell a log of only evaluations that follows a training, by its epochs or by steps that are far apart."""
    if np.count_nonzero(rows[HAS_STEP]) < 2:
        return False
    epochs, steps = rows.get("epoch")[rows[HAS_STEP]], rows[STEP_CELL][rows[HAS_STEP]]
    return bool((np.diff(epochs) > 0).any() or np.median(np.diff(steps)) >= counting.FEWEST_STEPS_BETWEEN_EVALUATIONS)


def _steps_without_figures(rows: Rows, held_out: Array | None) -> Array:
    """Take the counted rows for steps, where none has a training's figure. Evaluations are a last resort."""
    steps = is_given(rows[STEP_CELL]) & ~is_given(rows.get("val_loss"))
    if held_out is not None:
        steps &= ~held_out
    return rows[HAS_STEP] if not steps.any() and _evaluates_as_it_trains(rows) else steps


def _unplace_batch_counts(rows: Rows, held_out: Array) -> None:
    """Let evaluations go with the step above them where their own counts their batches, and so never changes."""
    own = rows["step"][held_out & rows[HAS_STEP]]
    trained_between = np.cumsum(rows[TRAINING])[held_out & rows[HAS_STEP]]
    if len(own) > 1 and (own == own[0]).all() and trained_between[-1] > trained_between[0] + 1:
        rows[HAS_STEP] = rows[HAS_STEP] & ~held_out


def _unplace_epoch_counts(rows: Rows) -> None:
    """Let other rows go with the step above them where their own step is always that one's epoch."""
    others = np.flatnonzero(~rows[TRAINING] & rows[HAS_STEP])
    if len(others) < 2 or "epoch" not in rows:
        return
    above = np.maximum.accumulate(np.where(rows[TRAINING], np.arange(rows.size), 0))[others]
    if ((rows["step"][others] == rows["epoch"][above]) & (rows["step"][others] < rows["step"][above])).all():
        rows[HAS_STEP] = rows[HAS_STEP] & rows[TRAINING]


def _drop_ambiguous_dates(records: Records, table: Table) -> None:
    stamps = table.texts.get(getattr(records.origins.get("timestamp"), "key", ""))
    if stamps and clocks.day_comes_first(stamps.values) is None:
        records.rows.drop("timestamp")
        del records.origins["timestamp"]
        records.notes.append(
            f"The date {stamps.values[0]!r} could put the day or the month first, so times are not used. "
            "Write dates as YYYY-MM-DD."
        )


def _count_across_epochs(records: Records) -> None:
    rows = records.rows
    if "epoch" not in rows or records.step_unit != "step" or (counted := counter.count_across_epochs(rows)) is None:
        return
    per_epoch, is_exact = counted
    note = counting.note(per_epoch, is_exact)
    if np.nanmin(rows["epoch"]) > 1:
        note += " The log does not show its first epoch, which is assumed to be 1."
    _counted_on(records, note, is_lower_bound=not is_exact)


def _counted_on(records: Records, note: str, is_lower_bound: bool = False) -> None:
    logged = records.origins["step"]
    is_lower_bound |= logged.is_lower_bound
    why = "made cumulative where it restarts"
    records.origins["step"] = Origin(logged.key, derived=True, is_lower_bound=is_lower_bound, why=why)
    records.notes.append(note)
    records.total_steps = None


def _untangle(records: Records, table: Table, may_be_several: bool) -> None:
    """Tell apart the trainings and the ranks whose rows would otherwise be taken for repeats and resumes."""
    rows = records.rows
    if may_be_several and (found := trainings.side_by_side(table, rows)):
        records.trainings = found
    elif (turns := writers.turns_of(rows)) and may_be_several and turns.are_of_separate_jobs:
        records.trainings = trainings.written_at_once(rows, turns.rows, turns.jobs)
    elif turns and turns.train_one_model and not trainings.is_relabelled(table):
        records.notes.append(writers.keep_the_leader(rows, turns))
        records.has_several_writers = True
    elif may_be_several:
        records.trainings = trainings.begun_again(table, rows)


def _repair(records: Records, log: Log, may_be_several: bool) -> None:
    """Make the training rows one rising count, so far as the run itself went forward."""
    rows, steps = records.rows, records.rows["step"]
    records.notes += fillers.drop(rows)
    for name in ("train_loss", "val_loss"):
        if name in rows:
            records.notes += writers.drop_placeholders(rows, name)
    if (steps[1:] > steps[:-1]).all():
        epochs = rows["epoch"] if "epoch" in rows else steps[:0]
        may_start_again = STARTS_KEY in log.table.numbers or trainings.label_keys(log.table)
        if not (epochs[1:] < epochs[:-1]).any() and not may_start_again:
            return
    else:
        _untangle(records, log.table, may_be_several)
    if records.trainings:
        return
    _count_across_epochs(records)
    records.notes += writers.keep_one_row_a_step(rows, records.step_unit, is_printed=bool(log.line_kinds))
    by_rank = trainings.boundaries_by_rank(log, rows, records.step_unit)
    if may_be_several and (found := trainings.numbered(rows, by_rank)):
        records.trainings = found
    elif records.step_unit != "row" and (
        kinds := {each.kind for _, own in by_rank for each in own if each.added_steps}
    ):
        counter.count_across(rows, by_rank)
        when = "on a resume" if "resume" in kinds else "in each pass"
        _counted_on(
            records,
            f"The {records.step_unit} starts again {when} while the loss continues, so the count is made cumulative.",
        )


def _find_total(records: Records, log: Log) -> None:
    rows = records.rows
    totals = (
        rows.get("total_epochs" if records.step_unit == "epoch" else "total_steps")
        if "total_epochs" in rows or "total_steps" in rows
        else np.empty(0)
    )
    totals = totals[np.isfinite(totals) & rows[TRAINING]] if len(totals) else totals
    stated = int(totals[-1]) if len(totals) and 0 < totals[-1] < 2**63 else None
    if stated and records.step_unit == "epoch":
        stated = int(counting.epoch_count(rows["step"][rows[HAS_STEP]], stated))
    records.total_steps = records.total_steps or stated or log.total_steps
    last_step = rows["step"][rows[TRAINING] & rows[HAS_STEP]][-1:]
    if records.total_steps and (last_step > _PAST_ITS_TOTAL * records.total_steps + 1).any():
        records.total_steps = None  # it counts something else, such as one epoch's batches
    records.total_may_be_an_epoch = log.total_may_be_an_epoch
    if stated and "epoch" in rows and records.step_unit == "step" and not records.origins["step"].derived:
        epochs = rows["epoch"][np.isfinite(rows["epoch"])]
        is_one_of_one = rows.get("total_epochs")[rows[TRAINING]][-1] == 1
        records.total_may_be_an_epoch = len(epochs) > 0 and epochs.min() == epochs.max() and not is_one_of_one


def extract(log: Log, choices: KeyChoices, may_be_several: bool = True) -> Records:
    """Read a log's rows as fields. If it turns out to hold several trainings, only `trainings` is of use."""
    table, origins = log.table, dict(choices.origins)
    rows = Rows(
        table.size, {name: values.of_field(table, name, each) for name, each in origins.items() if name != "step"}
    )
    records = Records(rows, origins)
    if choices.score:
        rows[SCORE] = scores.values_of(table, choices.score)
    _add_places(rows, log)
    held_out = _set_evaluations_apart(records, table)
    _drop_ambiguous_dates(records, table)
    if "nan_steps" in rows and "train_loss" in rows:  # Megatron prints no loss where every step's was NaN
        rows["train_loss"] = np.where(
            (rows["nan_steps"] > 0) & ~is_given(rows["train_loss"]), np.nan, rows["train_loss"]
        )
    training = _training_rows(rows)
    if IS_STEP_KEY in table.numbers:
        training = training | (table.dense(IS_STEP_KEY) == 1)
    if not training.any() and (rivals := choices.answers.get("train_loss")):  # one of them is the loss
        training = np.any([is_given(table.dense(key)) for key in rivals], axis=0)
    if held_out is not None:
        training &= ~held_out
    _place_steps(records, table, choices, training)
    rows[TRAINING] = training = training if training.any() else _steps_without_figures(rows, held_out)
    if held_out is not None:
        _unplace_batch_counts(rows, held_out)
    _unplace_epoch_counts(rows)
    if (training & rows[HAS_STEP]).any():
        _repair(records, log, may_be_several)
    # Each writer prints its own opening lines. Where nothing counts the steps, a loop may print them in each pass.
    launch_keys = {LAUNCH_KEY, RESUMES_KEY}
    if records.step_unit != "row" and not records.has_several_writers:
        launch_keys.add(STARTS_KEY)
    for key in sorted(table.numbers.keys() & launch_keys):
        counter.mark_launches(rows, table.dense(key))
    _find_total(records, log)
    return records
