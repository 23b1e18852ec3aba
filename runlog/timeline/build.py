"""From a log's records to a run. Every format takes this one path."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.secrets import hide
from runlog.model.settings import WARMUP_STEPS, ReadOptions
from runlog.model.units import plural
from runlog.records import closing_summary
from runlog.records.counting import may_be_a_loss
from runlog.records.keys import MEAN_LOSS_KEY, MEAN_TIME_KEY
from runlog.records.log import Log
from runlog.records.markers import Array, is_number
from runlog.records.table import Column
from runlog.timeline import (
    attempts,
    derive,
    ending,
    evaluations,
    launches,
    notes,
    other_files,
    ranks,
    telemetry,
    trainings,
)
from runlog.timeline.columns import ATTEMPT, HAS_STEP, IS_PLACED, ROW, SPAN, SURVIVES
from runlog.timeline.fields import LOSS_FIELDS
from runlog.timeline.mapping import resolve
from runlog.timeline.origin import KeyChoices, Origin
from runlog.timeline.records import Records, extract
from runlog.timeline.rows import Rows, by_rank, constant, is_constant, starts_of_runs
from runlog.timeline.run import Run, Training


def _record_survival(placed: attempts.Placed) -> Array:
    """A row that is no step is superseded once a later attempt has gone back before it."""
    steps = placed.steps
    if placed.target is None:
        return steps[SURVIVES]
    if is_constant(steps[SURVIVES]):
        return constant(True, len(placed.target))
    firsts = steps["step"][starts_of_runs(steps[ATTEMPT])]
    later_first = np.append(np.minimum.accumulate(firsts[:0:-1])[::-1], np.uint64(2**64 - 1))
    return np.where(placed.target >= 0, steps[SURVIVES][placed.target], placed.step < later_first[placed.attempt - 1])


def _place_all(log: Log, records: Records, reading: ReadOptions) -> tuple[list[Rows], dict[str, Rows], derive.Derived]:
    """Each rank's steps. The records gain their attempt, their step and whether they survive."""
    rows, derived = records.rows, derive.Derived()
    steps_by_rank, unused, facts = [], dict[str, list[Array]](), list[dict[str, Array]]()
    indices = by_rank(rows)
    warmup = 0 if log.is_a_trace and reading.warmup == WARMUP_STEPS else reading.warmup  # a profiler has its own
    for index in indices:
        own = rows.take(index)
        placed = attempts.place(own)
        its_own = derive.derive(placed.steps, records.origins, warmup, records.step_unit, log.is_a_trace)
        derived = derived if derived.origins else its_own
        steps_by_rank.append(placed.steps)
        is_placed = own[HAS_STEP] if placed.target is None else own[HAS_STEP] | (placed.target >= 0)
        facts.append(
            {
                ATTEMPT: placed.attempt,
                "step": placed.step,
                SURVIVES: _record_survival(placed),
                IS_PLACED: is_placed,
            }
        )
        for name, places in placed.unused.items():
            unused.setdefault(name, []).append(np.arange(rows.size)[index][places])
    records.rows = rows = rows.take(slice(None))
    order = np.argsort(np.argsort(rows["rank"], kind="stable")) if len(indices) > 1 else None
    for name in facts[0]:
        rows[name] = facts[0][name] if order is None else np.concatenate([each[name] for each in facts])[order]
    rows.defer(ROW, partial(np.arange, rows.size))
    unused_rows = {name: rows.take(np.sort(np.concatenate(places))) for name, places in unused.items()}
    return steps_by_rank, unused_rows, derived


def _narrowed(rows: Rows, reading: ReadOptions) -> Rows:
    if reading.attempt is not None:
        rows = rows.where(rows[ATTEMPT] == reading.attempt)
        survives = np.ones(rows.size, bool)
        for index in by_rank(rows) if SPAN in rows else ():  # only a repeat is superseded within one attempt
            survives[index] = attempts.survivors(rows["step"][index])
        rows[SURVIVES] = survives
    if reading.steps is not None:
        first, last = reading.steps
        rows = rows.where((rows["step"] >= (first or 0)) & (rows["step"] <= (2**64 if last is None else last)))
    return rows


def _check_selection(log: Log, timeline: Rows, reading: ReadOptions) -> None:
    if not timeline.size:
        return
    count = int(timeline[ATTEMPT].max())
    if reading.attempt is not None and reading.attempt > count:
        raise RunlogError(f"{log.source}: --attempt {reading.attempt}: the log has {plural(count, 'attempt')}.")
    if not _narrowed(timeline, reading).size:
        raise RunlogError(
            f"{log.source}: --steps selects nothing: "
            f"the log has steps {timeline['step'].min()} to {timeline['step'].max()}."
        )


def _with_mean_loss(log: Log, choices: KeyChoices) -> tuple[Log, KeyChoices]:
    """Take the loss from a closing summary, if the run was too short to log a step's."""
    is_settled = "train_loss" in choices.origins.keys() | choices.doubts.keys()
    if is_settled or (losses := closing_summary.mean_losses(log.table)) is None:
        return log, choices
    table = log.table.tail(0)
    table.numbers[MEAN_LOSS_KEY] = losses
    origin = Origin(MEAN_LOSS_KEY, why="from the closing summary")
    return replace(log, table=table), replace(choices, origins=choices.origins | {"train_loss": origin})


def _with_mean_time(log: Log, choices: KeyChoices) -> tuple[Log, KeyChoices]:
    """Give each step the mean time from a closing summary, if nothing else times it."""
    origins = choices.origins
    if origins.keys() & {"wall_ms", "elapsed_s", "timestamp"} or "step" not in origins:
        return log, choices
    if (mean_ms := closing_summary.mean_step_ms(log.table, origins["step"].key or "")) is None:
        return log, choices
    table, rows = log.table.tail(0), log.table.numbers[closing_summary.LOSS].rows
    table.numbers[MEAN_TIME_KEY] = Column(np.full(len(rows), mean_ms), rows)
    origin = Origin(MEAN_TIME_KEY, "ms", why="from the closing summary")
    return replace(log, table=table), replace(choices, origins=origins | {"wall_ms": origin})


def _build_one(
    log: Log, reading: ReadOptions, name: str, choices: KeyChoices, records: Records, is_growing: bool
) -> Run:
    """Build the run of one training."""
    if log.beside:
        whole = ReadOptions(map=reading.map, declared=reading.declared, is_map_optional=True)
        alone, *others = (build(each, whole) for each in (replace(log, beside=[]), *log.beside))
        choices = other_files.add_fields(records, choices, alone, others)
    steps_by_rank, unused, derived = _place_all(log, records, reading)
    active = [steps for steps in steps_by_rank if steps.size] or steps_by_rank[:1]
    logged, timeline = ranks.interleave(active) if len(active) > 1 else (active[0], active[0])
    rows, has_first_evaluation, is_unbroken = records.rows, True, True
    if reading.attempt is not None or reading.steps is not None:
        if not is_growing:
            _check_selection(log, timeline, reading)
        evaluated = evaluations.among(rows, len(active))
        first_with_a_loss = evaluated.where(is_number(evaluated.get("val_loss"))).take(slice(1))
        has_first_evaluation = _narrowed(first_with_a_loss, reading).size > 0
        timeline[ROW] = np.arange(timeline.size)
        logged, timeline, rows = (_narrowed(each, reading) for each in (logged, timeline, rows))
        is_unbroken = bool((np.diff(timeline[ROW]) == 1).all())
        unused = {name: _narrowed(each, reading) for name, each in unused.items()}
    run = Run(
        name=log.name or hide(name),
        log=log,
        reading=reading,
        choices=choices,
        origins=records.origins | derived.origins,
        derived=derived,
        step_unit=records.step_unit,
        total_steps=records.total_steps,
        total_may_be_an_epoch=records.total_may_be_an_epoch,
        records=rows,
        rank_steps=logged,
        all_steps=timeline,
        unused=unused,
        evaluations=evaluations.among(rows, len(active)),
        ranks=len(active),
        notes=[],
        has_first_evaluation=has_first_evaluation,
        is_unbroken=is_unbroken,
    )
    ending.settle(run)
    run.notes = list(dict.fromkeys(log.notes + records.notes + choices.score_notes + list(notes.of(run))))
    telemetry.join(run)
    return run


def _with_the_same_clock(log: Log, choices: KeyChoices, clock: Origin | None) -> KeyChoices:
    """Keep an earlier training's running clock one, where this training is too short to show that it runs."""
    own = choices.origins.get("wall_ms")
    if not (clock and own and own.key == clock.key) or "elapsed_s" in choices.origins:
        return choices
    values = log.table.dense(own.key or "")
    if not (np.diff(values[np.isfinite(values)]) > 0).all():
        return choices
    others = {name: each for name, each in choices.origins.items() if name != "wall_ms"}
    return replace(choices, origins=others | {"elapsed_s": clock})


def _build_part(log: Log, reading: ReadOptions, name: str, is_growing: bool, earlier: Run | None) -> Run:
    """Build one of several trainings, with keys chosen for it alone. `--map` need not fit each of them.

    A short or flat training may not show which key is a loss. It then has those of the training before it.
    """
    optional = replace(reading, is_map_optional=True)
    choices = resolve(log, optional)
    origins = earlier.choices.origins if earlier else {}
    settled = choices.origins.keys() | choices.doubts.keys()
    lacking = {field: origins[field].key or "" for field in LOSS_FIELDS if field in origins and field not in settled}
    if fitting := {field: key for field, key in lacking.items() if may_be_a_loss(key, log.table.dense(key))}:
        choices = resolve(replace(log, hints=fitting | log.hints), optional)
    choices = _with_the_same_clock(log, choices, origins.get("elapsed_s"))
    log, choices = _with_mean_loss(*_with_mean_time(log, choices))
    return _build_one(log, reading, name, choices, extract(log, choices, may_be_several=False), is_growing)


def _parts(log: Log, reading: ReadOptions, numbers: Array, reasons: list[str]) -> Iterator[trainings.Part]:
    """Cut a log into trainings, and each of those again where its own counter shows more once it stands alone."""
    for part in trainings.cut(log, numbers, reasons):
        found = extract(part.log, resolve(part.log, replace(reading, is_map_optional=True))).trainings
        if found:
            yield from _parts(part.log, reading, found[0], [part.why, *found[1][1:]])
        else:
            yield part


def _chosen(runs: list[Run], reading: ReadOptions, is_growing: bool) -> tuple[int, int | None]:
    """Find the place of the training that `reading` asks for, and the attempt within it.

    Without `--training`, attempts are counted through the whole file.
    """
    if reading.training is not None:
        if reading.training > len(runs) and not is_growing:
            raise RunlogError(
                f"{runs[0].source}: --training {reading.training}: the log has {plural(len(runs), 'training')}."
            )
        return min(reading.training, len(runs)) - 1, reading.attempt
    if reading.attempt is None:
        return len(runs) - 1, None
    counts = [len(each.attempt_starts) for each in runs]
    if reading.attempt > sum(counts) and not is_growing:
        raise RunlogError(
            f"{runs[0].source}: --attempt {reading.attempt}: the log has {plural(sum(counts), 'attempt')}."
        )
    place = min(int(np.searchsorted(np.cumsum(counts), reading.attempt)), len(runs) - 1)
    return place, reading.attempt - sum(counts[:place])


def _set_in_order(runs: list[Run]) -> None:
    """Give each training its place. One that reached its total before another began was no mere epoch."""
    for place, (before, run) in enumerate(itertools.pairwise(runs), 1):
        run.training_place, run.attempts_before = place, before.attempts_before + len(before.attempt_starts)
        if before.status is None and ending.steps_to_go(before) == 0:
            before.status = "finished"


def _build_several(log: Log, parts: list[trainings.Part], reading: ReadOptions, name: str, is_growing: bool) -> Run:
    whole = replace(reading, training=None, attempt=None, steps=None)
    runs: list[Run] = []
    for each in parts:
        runs.append(_build_part(each.log, whole, name, is_growing, runs[-1] if runs else None))
    _set_in_order(runs)
    labels = trainings.labels([each.log.table for each in parts])
    place, attempt = _chosen(runs, reading, is_growing)
    # The chosen run is a copy, so that it can hold the list that its original is in.
    own = replace(parts[place].log, name=parts[-1].log.name, tags=parts[-1].log.tags, inputs=parts[-1].log.inputs)
    run = replace(runs[place], name=runs[-1].name, log=own, reading=reading, notes=list(runs[place].notes))
    if attempt is not None or reading.steps is not None:
        run = _build_part(own, replace(reading, attempt=attempt), name, is_growing, runs[place])
    run.trainings = [Training(label, part.why, each) for label, part, each in zip(labels, parts, runs)]
    run.training_place, run.attempts_before = place, runs[place].attempts_before
    run.reading, run.uncut_log = reading, log
    run.restarts = run.earlier_deaths + run.restarts
    if reading.training is None and reading.attempt is None:
        run.notes.append(
            f"The log holds {len(runs)} trainings. The figures are the last one's; --training N picks another."
        )
    return run


def build(
    log: Log, reading: ReadOptions, name: str = "", choices: KeyChoices | None = None, is_growing: bool = False
) -> Run:
    """Build the run that a log holds. Of several trainings it is the last, unless `reading` names another.

    With `choices`, the log is a stretch of one whose keys are settled. A growing log may not yet have the training,
    the attempt or the steps that `reading` asks for.
    """
    log = log.without_secrets()
    with np.errstate(all="ignore"):  # NaN and infinity are ordinary values here
        may_be_several = choices is None
        if may_be_several:
            log = launches.with_keys_alike(log, reading)
        choices = choices or resolve(log, reading)
        if may_be_several and (told := trainings.as_the_reader_says(log.table)):
            return _build_several(log, list(_parts(log, reading, *told)), reading, name, is_growing)
        log, choices = _with_mean_loss(*_with_mean_time(log, choices))
        records = extract(log, choices, may_be_several)
        if records.trainings:
            return _build_several(log, list(_parts(log, reading, *records.trainings)), reading, name, is_growing)
        run = _build_one(log, reading, name, choices, records, is_growing)
        if reading.training is not None:
            _chosen([run], reading, is_growing)
        return run
