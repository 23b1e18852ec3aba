"""Rules about NaN and infinity, and about the null or the gap that some writers leave in their place."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from runlog.model.finding import Place
from runlog.model.units import excerpt, number
from runlog.records.keys import is_held_out, is_loss, score_named, split_of
from runlog.records.log import Remark
from runlog.records.markers import Array, is_given, is_null, is_number, is_unreadable
from runlog.rules.checks.optimizer import SEARCH_STEPS, is_scale_falling
from runlog.rules.checks.record import every_value
from runlog.rules.defect import Defect, Episodes, place_from, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.columns import ATTEMPT, HAS_STEP, IS_PLACED, ROW, SCORE, SURVIVES, TRAINING, WARMUP
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

_OVERFLOW_PATIENCE_ROWS = 10  # fp16 may skip this many steps in a row while it lowers its loss scale
_FEWEST_PASSED_OVERFLOWS = 3  # so many show that the job skips such steps
_RARE_OVERFLOW_SHARE, _UNMEASURED_SHARE = 0.02, 0.1
_FEWEST_STEPS = 3  # fewer may be a closing summary
_LONGEST_GAPS = 3  # a value that is logged now and then is lost after this many of its longest gaps
_FEWEST_OTHER_STEPS, _FEWEST_EVALUATIONS = 5, 2  # a mean over a batch that lacks its class is NaN now and then
_MOST_OTHER_KEYS = 100
_TEST_HINT = "Check the test data for NaN and for empty batches, and the weights that the test loaded."
_OTHER_KEY_HINT = "Check how it is computed: look for a mean over no samples, or the logarithm of 0."
_NOT_YET_MEASURED_HINT = "Nothing to do if no batch had been trained by then."
_TABLES = ("csv", "tsv", "parquet")  # which have an empty cell for null and for absent alike


def _say_non_finite(run: Run, episodes: Episodes, finite: Array, index: int) -> str:
    rows, first, last, unit = episodes.rows, episodes.first[index], episodes.last[index], run.step_unit
    message = f"{episodes.field} is {number(episodes[index].value)} {episodes.when(index)}"
    healthy = np.flatnonzero(finite[:first] & (rows["step"][:first] < rows["step"][first]))
    if len(healthy):
        message += f"; last healthy {unit} {rows['step'][healthy[-1]]}"
    else:
        message += f"; no {unit} was healthy before it"
    if (later := _recovery(episodes, finite, last)) is not None:
        is_resumed = rows[ATTEMPT][later] != rows[ATTEMPT][last]
        return f"{message}; {'resumed from' if is_resumed else 'recovered at'} {unit} {rows['step'][later]}"
    return message


def _recovery(episodes: Episodes, finite: Array, last: int) -> int | None:
    """Find the first healthy row of a later step. Another rank's row of the same step is no recovery."""
    rows = episodes.rows
    moved_on = (rows["step"][last:] != rows["step"][last]) | (rows[ATTEMPT][last:] != rows[ATTEMPT][last])
    later = finite[last:] & moved_on
    return last + int(later.argmax()) if later.any() else None


def _may_be_finding_scale(run: Run, episodes: Episodes) -> bool:
    """Tell whether the last overflow may be fp16's search for a loss scale, which a resume begins again."""
    last = episodes[-1]
    return is_scale_falling(run) or (last.last_step or 0) - (last.step or 0) < SEARCH_STEPS


def _opens_an_attempt(episodes: Episodes, finite: Array) -> bool:
    """Tell whether no finite value comes before the last episode in its attempt."""
    attempts, first = episodes.rows[ATTEMPT], episodes.first[-1]
    return not (finite[:first] & (attempts[:first] == attempts[first])).any()


def _is_like_any_overflow(run: Run, episodes: Episodes) -> bool:
    """Tell a last overflow that is no longer than several that passed, or is one infinite step of a finished run."""
    lengths = episodes.last - episodes.first
    if len(lengths) > _FEWEST_PASSED_OVERFLOWS:
        return bool(lengths[-1] <= min(lengths[:-1].max(), _OVERFLOW_PATIENCE_ROWS * run.ranks - 1))
    return bool(run.status == "finished" and not lengths[-1] and np.isinf(episodes[-1].value))


def _may_recover(context: Context, episodes: Episodes, finite: Array) -> bool:
    """Tell whether an overflow that goes on to the last row is too young to be called an error."""
    run = context.run
    if not context.is_live:
        is_finding_scale = is_scale_falling(run) and _opens_an_attempt(episodes, finite)
        return is_finding_scale or (run.ending is None and _is_like_any_overflow(run, episodes))
    if is_scale_falling(run) or episodes[-1].count < _OVERFLOW_PATIENCE_ROWS * run.ranks:
        return True
    return _opens_an_attempt(episodes, finite) and _may_be_finding_scale(run, episodes)


def _was_not_yet_measured(episodes: Episodes, finite: Array) -> bool:
    """Tell a loss that is NaN only before its first value, as a mean over no batches is, and then stays sound."""
    rows, end = episodes.rows, episodes.last[0] + 1
    is_leading = len(episodes) == 1 and not finite[:end].any() and rows[ATTEMPT][0] == rows[ATTEMPT][-1]
    goes_on = rows.size - end >= _FEWEST_STEPS and rows["step"][-1] > rows["step"][end - 1]
    return bool(is_leading and goes_on and end <= max(1, _UNMEASURED_SHARE * rows.size))


def _is_routine_overflow(context: Context) -> bool:
    """Tell whether overflow is rare and looks like fp16. A NaN in mid-run, with no loss scale, may be anything."""
    rows = context.run.all_steps
    norms = rows["grad_norm"][~rows[WARMUP] & is_number(rows["grad_norm"])]
    is_fp16 = "loss_scale" in rows or (not context.is_live and not np.isnan(norms).any())
    return is_fp16 and int(np.count_nonzero(~np.isfinite(norms))) <= max(2, _RARE_OVERFLOW_SHARE * len(norms))


def _was_evaluated(run: Run, rows: Rows) -> bool:
    """Tell whether a score's rows are of real evaluations. A NaN on every row may only fill an unused column."""
    return run.validation_loss.finite.size > 0 or 2 * len(np.unique(rows["step"])) <= run.surviving.size


def _is_of_a_closing_test(run: Run, key: str, rows: Rows) -> bool:
    """Tell a test's loss that is logged only once a training of several steps is over."""
    if split_of(key) != "test" or not is_loss(key) or not rows.size or run.surviving.size < _FEWEST_STEPS:
        return False
    return bool(rows["step"].min() >= run.surviving["step"][-1])


def _lost_for_good(run: Run, key: str) -> Defect | None:
    """Find where a key turned NaN, if that has lasted far longer than it ever did before."""
    cells = run.log.table.dense(key)[run.records[ROW]]
    is_logged = is_number(cells) & run.records[SURVIVES] & run.records[IS_PLACED]
    rows, values = run.records.where(is_logged), cells[is_logged]
    finite = np.flatnonzero(np.isfinite(values))
    if not len(finite) and _is_of_a_closing_test(run, key, rows):
        place = place_from(run, rows, 0, float(values[0]))
        message = f"{key} is {number(place.value)} after the last {run.step_unit}"
        return replace(single(place, message, key, _TEST_HINT), at_most="warning", may_pass=True)
    if not len(finite) and not (key == run.key_of(SCORE) and _was_evaluated(run, rows)):
        return None
    first, longest_rows = int(finite.max(initial=-1)) + 1, int(np.diff(finite, prepend=-1).max(initial=1)) - 1
    fewest = _FEWEST_EVALUATIONS if is_held_out(key) else _FEWEST_OTHER_STEPS
    if len(np.unique(rows["step"][first:])) < fewest or rows.size - first < _LONGEST_GAPS * longest_rows:
        return None
    place = place_from(run, rows, first, float(values[first]))
    message = f"{key} is {number(place.value)} from {run.step_unit} {place.step} on"
    return replace(single(place, message, key, _OTHER_KEY_HINT), at_most="warning", may_pass=True)


def _other_keys_lost(run: Run) -> list[Defect]:
    """Judge the losses and scores that fill no field, the earliest fault first."""
    taken = {key for origin in run.origins.values() for key in (origin.key, *origin.parts)}
    score_key = run.key_of(SCORE)
    has_diverged = not np.isfinite(run.validation_loss.last or 0)  # which `divergence` tells
    keys = (
        key
        for key, column in run.log.table.numbers.items()
        if column.size and not np.isfinite(column.values[-1]) and key not in taken
        if (is_loss(key) or score_named(key) or key == score_key) and not (has_diverged and is_held_out(key))
    )
    found = filter(None, (_lost_for_good(run, key) for key in islice(keys, _MOST_OTHER_KEYS)))
    return sorted(found, key=lambda each: each.places[0].step or 0)


def _judged(context: Context, episodes: Episodes, finite: Array) -> tuple[Defect, bool]:
    """Make a field's defect, and tell whether it has passed or may yet pass."""
    run, name = context.run, episodes.field
    defect = episodes.defect(partial(_say_non_finite, run, episodes, finite))
    defect.bad_from_step = episodes.lasting_from_step()
    has_recovered = _recovery(episodes, finite, episodes.last[-1]) is not None
    if not has_recovered and not context.is_live:
        defect.ending = "never recovered"
        if len(episodes) > 1:
            defect.ending += f" after {run.step_unit} {episodes[-1].step}"
    defect.may_pass = name == "grad_norm" and _may_be_finding_scale(run, episodes)
    if name == "train_loss" and context.contract.forgives_overflow and _was_not_yet_measured(episodes, finite):
        defect.at_most, defect.is_mild, defect.hint = "warning", True, _NOT_YET_MEASURED_HINT
    return defect, has_recovered or _may_recover(context, episodes, finite)


def _only_nan_since(remark: Remark) -> Defect:
    message = f"the job keeps reporting NaN, and has logged no step since: {excerpt(remark.text, 100)}"
    return replace(single(Place(remark.file, remark.line), message), at_most="warning", may_pass=True)


@rule(
    "non-finite",
    pretrain="error",
    health="error",
    gate="GATE-TRAIN-007",
    finds="NaN or infinity in train_loss, grad_norm or lr. Any other loss or score that turns NaN and stays NaN is a "
    "warning, and so is a closing test whose loss is NaN.",
    why="A NaN that reaches the weights never leaves them. Under `health`, a NaN gradient norm alone that recovered "
    "is only a warning, because fp16 training skips such steps by design.",
    method="A non-finite gradient norm that recovered is a note if it affects at most 2 rows or 2% of the rows after "
    "warm-up, and either the log has a loss scale, or the values are infinite rather than NaN and you are not in "
    "watch. In watch, it is an error after 10 consecutive rows, unless a logged loss scale is still falling, or those "
    "rows began an attempt under 50 steps ago. An attempt that ends while fp16 is still finding its first loss scale "
    "gives a warning, and so does a run that did not die and ends in an overflow like three earlier ones. "
    "Under `health`, a loss that is NaN only on its first row or tenth of rows is a note. Any other key must be "
    "NaN on its last 5 steps (2 for a validation metric), and for 3 times as "
    "long as any earlier stretch. Twenty messages such as `NaN loss, skipping` below the last step are a warning.",
    hint="Resume from a checkpoint at or before the last healthy step, with a lower learning rate or clipping.",
    sees_every_training=True,
)
def non_finite(context: Context) -> Iterator[Defect]:
    """Check every row, superseded ones too."""
    run, defects = context.run, []
    others = _other_keys_lost(run)
    for name in context.contract.finite if others else context.needs(*context.contract.finite):
        if name not in run.rank_steps:
            continue
        rows = every_value(run, name)
        if (finite := np.isfinite(rows[name])).all() or not (hits := is_number(rows[name]) & ~finite).any():
            continue
        episodes = Episodes(run, rows, hits, name, seen=finite)
        defects.append(_judged(context, episodes, finite))
    for defect, is_passing in defects:
        if defect.field == "grad_norm" and is_passing and len(defects) == 1 and context.contract.forgives_overflow:
            defect.at_most, defect.hint = "warning", "In fp16 this is a skipped step, and harmless if it is rare."
            defect.is_mild = _is_routine_overflow(context)
        yield defect
    if (remark := run.log.remark("only-nan")) and not defects:
        yield _only_nan_since(remark)
    if others and all(is_passing for _, is_passing in defects):  # or else they only follow from the fields
        first, *rest = others
        also = f"so {'is' if len(rest) == 1 else 'are'} {excerpt(', '.join(str(each.field) for each in rest), 80)}"
        yield replace(first, say=lambda index: f"{first.say(index)}; {also}") if rest else first


def _standing_rows(run: Run) -> Rows:
    """Select the records that no resume superseded. Where rows stand for steps, number those after the last too."""
    records = run.records
    if run.step_unit != "row" or not records[HAS_STEP].any():
        return records.where(records[HAS_STEP] & records[SURVIVES])
    beyond = np.maximum(0, np.arange(records.size) - np.flatnonzero(records[HAS_STEP])[-1]).astype(np.uint64)
    rows = records.take(slice(None))
    rows["step"] = records["step"] + beyond
    return rows


def _like_steps(run: Run, later: Rows, last_row: int, loss_count: int) -> Array:
    """Mark the later rows that are steps that should have had the loss, going by the keys that they hold.

    A row with a key that came seldom or never before belongs to something else, such as a test or another stage.
    """
    table, key = run.log.table, run.origins["train_loss"].key
    is_foreign, has_a_loss = np.zeros(table.size, bool), np.zeros(table.size, bool)
    for name, column in table.numbers.items():
        rows = column.rows[is_number(column.values)]
        is_unusual = 2 * np.count_nonzero(rows <= last_row) < loss_count
        is_a_loss, is_an_evaluations = "loss" in name.lower(), is_held_out(name)
        if is_unusual or (is_a_loss and is_an_evaluations):
            is_foreign[rows] = True
        if name == key or (is_unusual and is_a_loss and not is_an_evaluations):
            has_a_loss[rows] = True
    return np.asarray((later[TRAINING] | ~is_foreign[later[ROW]]) & ~has_a_loss[later[ROW]])


def _outlasts_its_gaps(logged: Array, lost: Array) -> bool:
    """Tell whether the stretch without a value is far longer than any before it, in steps or in seconds."""
    logged, lost = np.unique(logged[np.isfinite(logged)]), lost[np.isfinite(lost)]
    if len(logged) < 2 or not len(lost):
        return True
    return bool(lost.max() - logged[-1] >= _LONGEST_GAPS * np.diff(logged).max())


def _may_be_in_a_buffer(run: Run, later: Rows) -> bool:
    """Tell whether the last losses may not be written yet: they go to another file, or only a bar is still drawn."""
    if run.origins["train_loss"].is_from_another_file:
        return True
    has_a_bar = {"steps", "training bar"} <= {each.use for each in run.log.line_kinds}
    is_silent = not any(is_number(later.get(name)).any() for name in ("lr", "grad_norm", "tokens_per_sec"))
    return has_a_bar and is_silent and run.status != "finished"


def _lost_rows(context: Context, rows: Rows, name: str) -> Array | None:
    run, cells, steps = context.run, rows[name], rows["step"]
    is_logged = is_number(cells)
    is_later = steps > steps[is_logged].max() if is_logged.any() else np.ones(rows.size, bool)
    if not is_later.any() or (context.is_live and np.count_nonzero(is_logged) < _FEWEST_STEPS):
        return None
    is_blank = is_null(cells) | is_unreadable(cells)
    if name not in run.series:
        is_blank &= rows[TRAINING] | ~is_given(rows.get("val_loss"))
    lost: Array = is_later & is_blank
    if not is_logged.any():  # a column that is kept for a value which this run does not have
        return lost if name == "train_loss" and len(np.unique(steps[lost])) >= _FEWEST_STEPS else None
    if name in run.series and lost.any() and not (is_blank & ~is_later).any() and lost.sum() < is_later.sum():
        return lost  # only evaluations have the key, so each null stands for one
    if name == "train_loss" and not _may_be_in_a_buffer(run, later := rows.where(is_later)):
        last_row, count = int(rows[ROW][is_logged].max()), int(np.count_nonzero(is_logged))
        lost[is_later] |= _like_steps(run, later, last_row, count)
    elif run.format in _TABLES:
        lost = is_later & rows[TRAINING]
    if len(np.unique(steps[lost])) < _FEWEST_STEPS or (name != "train_loss" and np.count_nonzero(is_logged) < 2):
        return None
    places = [steps.astype(float)]
    if not is_blank[lost].any():  # a tracker's other series may count their steps on another scale
        places.append(rows.get("timestamp"))
    return lost if all(_outlasts_its_gaps(each[is_logged], each[lost]) for each in places) else None


@rule(
    "lasting-null",
    finds="A loss, validation loss, score or gradient norm that turns null or empty and stays so while training "
    "continues.",
    why="orjson, serde, Polars and pandas write a NaN as null or as an empty cell, and some loggers leave it out.",
    hint="It is most likely a NaN. Resume from a checkpoint before it, and log NaN as it is.",
    method="The value must be missing on the last 3 steps or more, and for 3 times as long as it ever was before. A "
    "training loss also counts if its key is absent, unless those rows are evaluations, have another loss, or are a "
    "progress bar's in an unfinished job, whose printed losses a buffer may hold back. Where "
    "only evaluations have the key of the validation loss or the score, one null at the end is enough.",
    false_alarms="A program that stops logging the value on purpose.",
    sees_every_training=True,
)
def lasting_null(context: Context) -> Iterator[Defect]:
    run = context.run
    logged = {*run.origins, SCORE}
    names = [name for name in ("train_loss", "grad_norm", *run.series) if name in run.records and name in logged]
    if not names:
        raise Skipped("no train_loss, grad_norm or val_loss in the log")
    if not (names := [name for name in names if not is_number(run.records[name]).all()]):
        return
    rows = _standing_rows(run)
    for name in names:
        if (lost := _lost_rows(context, rows, name)) is None:
            continue
        episodes = Episodes(run, rows, lost, name, seen=lost)
        state = "empty" if run.format in _TABLES else "missing"
        if is_null(rows[name][lost]).any():
            state = "null"
        place = replace(episodes[0], last_step=episodes[-1].last_step, count=episodes.row_count, value=None)
        yield replace(
            single(place, f"{run.key_of(name)} is {state} {episodes.when(0)}", run.key_of(name)),
            ending="" if context.is_live else "it never came back",
            bad_from_step=None if name in run.series else place.step,
        )
