"""Rules about the values of a step record. They see every row, superseded ones too."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.model.finding import Place
from runlog.model.memory import MEMORY_COUNTS
from runlog.model.step import F32_MAX, VALUE_FIELDS, describe_range
from runlog.model.units import excerpt, number
from runlog.records.keys import IS_STEP_KEY
from runlog.records.markers import Array, is_given, is_null, is_number, is_unreadable
from runlog.records.vocabulary import FIELD_WORDS
from runlog.rules.checks.reading import flaw_defects
from runlog.rules.defect import Defect, Episodes
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.attempts import order_key
from runlog.timeline.columns import ATTEMPT, FILE, HAS_STEP, LINE, ROW, STEP_CELL, TRAINING, line_of
from runlog.timeline.origin import map_option
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run


def every_value(run: Run, name: str) -> Rows:
    """Gather the steps, and the other rows whose value for this field is in no step."""
    unused = run.unused.get(name)
    if unused is None or not unused.size:
        return run.rank_steps

    def part(rows: Rows, line: str) -> Rows:
        places = {key: rows[key] for key in ("step", ATTEMPT, HAS_STEP, FILE)}
        return Rows(rows.size, places | {name: rows.get(name), LINE: rows[line]})

    own_line = line_of(name) if line_of(name) in run.rank_steps else LINE
    rows = Rows.stacked([part(run.rank_steps, own_line), part(unused, LINE)])
    if run.ranks == 1 and rows[LINE].all():
        return rows.take(np.lexsort((rows[LINE], rows[ATTEMPT])))
    return rows.take(np.argsort(order_key(rows[ATTEMPT], rows["step"]), kind="stable"))


def _is_worth_offering(key: str, name: str) -> bool:
    words = FIELD_WORDS.get(name)
    return words.is_worth_offering(key) if words and words.offer else name.lower() in key.lower()


def _hint_for_absent(run: Run, name: str) -> str:
    used = {origin.key for origin in run.origins.values()} | {IS_STEP_KEY}
    table, rows = run.log.table, run.rank_steps.size
    keys = (key for key in list(table.numbers)[:500] if key not in used and 2 * table.numbers[key].size >= rows)
    likeliest = next((key for key in keys if _is_worth_offering(key, name)), None)
    offer = f"If the key `{likeliest}` holds it, pass {map_option(name, likeliest)}. " if likeliest else ""
    return f"{offer}To check only what is there, pass --contract health."


def _missing(run: Run, name: str) -> Iterator[Defect]:
    rows = run.records if name == "step" else run.rank_steps
    if name == "step":
        hits = rows[TRAINING] & (~is_given(rows[STEP_CELL]) | (run.step_unit == "row"))
    elif run.is_derived(name) or (name in rows and not np.isnan(rows[name]).any()):
        return
    else:
        hits = ~is_given(rows.get(name))
    if not hits.any():
        return
    episodes = Episodes(run, rows, hits, name)
    episodes.value_at = lambda _: None
    nulls = is_null(rows[STEP_CELL] if name == "step" else rows.get(name))
    hint = "Rust's serde and Polars write a NaN as null, so this may be a NaN." if nulls.any() else None
    if episodes.row_count >= run.rank_steps.size and not nulls.any():
        defect = episodes.defect(lambda _: f"{name} is absent from the whole log", _hint_for_absent(run, name))
        yield replace(defect, is_told_whole=True)
    else:
        yield episodes.defect(
            lambda i: f"{name} is {'null' if nulls[episodes.first[i]] else 'absent'} {episodes.when(i)}", hint
        )


@rule(
    "missing-field",
    pretrain="error",
    health="off",
    gate="GATE-TRAIN-001",
    finds="A required field that is absent or null on a training step. A derived value counts as present.",
    why="A step that leaves out a field cannot be checked for it.",
    hint="Log the field on every step. runlog.StepLogger writes all seven.",
    live="once",
    sees_every_training=True,
)
def missing_field(context: Context) -> Iterator[Defect]:
    if not context.run.records[TRAINING].any():
        raise Skipped("no training steps")
    if context.run.log.is_a_trace:
        raise Skipped("a trace holds only times")
    for name in context.contract.required:
        yield from _missing(context.run, name)


def _unreadable(run: Run, name: str) -> Iterator[Defect]:
    rows = run.records
    cells = rows[STEP_CELL if name == "step" else name]
    if not np.isnan(cells).any():
        return
    # A line of settings, such as {"lr": "cosine"}, is no step record.
    hits = is_unreadable(cells) & (rows[TRAINING] | is_given(rows[STEP_CELL]) | (name in run.series))
    if not hits.any():
        return
    episodes = Episodes(run, rows, hits, name, seen=is_given(cells))
    label = episodes.field = run.key_of(name)
    key = getattr(run.origins.get(name), "key", None) or label
    episodes.value_at = lambda row: run.log.table.cell(key, int(rows[ROW][row]))

    def say(index: int) -> str:
        value = episodes[index].value
        if isinstance(value, str):
            shown = f"{excerpt(value, 40)!r}, "
        else:
            shown = "" if math.isnan(value) else f"{value:.10g}, "
        if name == "step":
            return f"step is {shown}not a whole number from 0 to 2^64-1"
        if name in MEMORY_COUNTS:
            return f"{name} is {shown}not a whole number of bytes, {episodes.when(index)}"
        is_large = isinstance(value, float) and abs(value) > F32_MAX / 1e7
        return f"{label} is {shown}{'beyond a 32-bit float' if is_large else 'not a number'}, {episodes.when(index)}"

    value = episodes[0].value
    has_comma = isinstance(value, str) and "," in value and value.replace(",", "").replace(".", "").isdigit()
    yield episodes.defect(say, "The comma could mark decimals or thousands. Write 1234.5." if has_comma else None)


@rule(
    "wrong-type",
    pretrain="error",
    gate="GATE-TRAIN-001",
    finds="A value that is not a number or is too large for float32, a step that is not a whole number from 0 to "
    "2^64-1, or a byte count that is not whole.",
    why='The value is left out of every figure. Spelling is free: "2.5" for 2.5 and 3.0 for step 3 are fine.',
    hint="Log a plain number, such as loss.item().",
    sees_every_training=True,
)
def wrong_type(context: Context) -> Iterator[Defect]:
    yield from flaw_defects(context, "wrong-type")
    for name in dict.fromkeys(("step", *VALUE_FIELDS, *context.run.series, *MEMORY_COUNTS, *context.contract.declared)):
        if name in context.run.records:
            yield from _unreadable(context.run, name)


@rule(
    "out-of-range",
    pretrain="error",
    gate="GATE-TRAIN-008",
    finds="tokens_per_sec or wall_ms that is negative or not finite, or gpu_util_pct outside 0 to 100.",
    why="The measurement is broken, so the value is left out of every figure. A contract file can add bounds.",
    hint="Check how the value is measured, and its unit (--map FIELD=KEY:UNIT).",
    sees_every_training=True,
)
def out_of_range(context: Context) -> Iterator[Defect]:
    run, contract = context.run, context.contract
    for name in context.needs(*contract.ranges):
        rows, (low, high) = every_value(run, name), contract.ranges[name]
        values = rows[name]
        if math.isfinite(lowest := values.min()) and lowest >= low and values.max() <= min(high, F32_MAX):
            continue
        valid = np.isfinite(values) & (values >= low) & (values <= high)
        hits = (np.isfinite(values) if name in contract.finite else is_number(values)) & ~valid
        if hits.any():
            episodes = Episodes(run, rows, hits, name, seen=valid)

            def say(index: int, episodes: Episodes = episodes, wanted: str = describe_range(low, high)) -> str:
                value = number(episodes[index].value, 7)
                return f"{episodes.field} is {value} {episodes.when(index)}; it must be {wanted}"

            yield episodes.defect(say)


def placeholder_rows(rows: Rows) -> Array:
    return np.asarray((rows["train_loss"] == 1) & (rows.get("grad_norm") == 1))


@rule(
    "placeholder-loss",
    pretrain="error",
    gate="GATE-TRAIN-EXHAUST",
    finds="Loss and gradient norm that are both exactly 1.0.",
    why="A trainer that has run out of data logs these in place of real steps, and the loss looks excellent.",
    hint="Give the run more data or fewer steps, and do not trust checkpoints from here on.",
    sees_every_training=True,
)
def placeholder_loss(context: Context) -> Iterator[Defect]:
    run, said = context.run, "loss and gradient norm are exactly 1.0"
    if not any("grad_norm_max" in each.values for each in run.log.epochs):
        context.needs("train_loss")
        context.needs("grad_norm")
    epochs = [each for each in run.log.epochs if each.values.get("train_loss") == 1 == each.values.get("grad_norm_max")]
    if "train_loss" in run.rank_steps and (hits := placeholder_rows(run.rank_steps)).any():
        episodes = Episodes(run, run.rank_steps, hits, "train_loss")
        defect = episodes.defect(lambda index: f"{said} {episodes.when(index)}")
        yield replace(defect, bad_from_step=episodes.lasting_from_step())
    elif epochs:
        places = [Place(each.file, value=1.0) for each in epochs]
        yield Defect(places, lambda index: f"{said} in epoch {epochs[index].number}", "train_loss")
