"""From a log's records to a run. Every format takes this one path."""

from dataclasses import replace
from functools import partial

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.secrets import hide
from runlog.model.settings import ReadOptions
from runlog.model.units import plural
from runlog.records.log import Log
from runlog.records.markers import Array
from runlog.timeline import attempts, derive, ending, evaluations, notes, other_files, ranks, telemetry
from runlog.timeline.columns import ATTEMPT, HAS_STEP, IS_PLACED, ROW, SPAN, SURVIVES
from runlog.timeline.mapping import resolve
from runlog.timeline.origin import KeyChoices
from runlog.timeline.records import Records, extract
from runlog.timeline.rows import Rows, by_rank, constant, is_constant, starts_of_runs
from runlog.timeline.run import Run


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


def _place_all(records: Records, reading: ReadOptions) -> tuple[list[Rows], dict[str, Rows], derive.Derived]:
    """Each rank's steps. The records gain their attempt, their step and whether they survive."""
    rows, derived = records.rows, derive.Derived()
    steps_by_rank, unused, facts = [], dict[str, list[Array]](), list[dict[str, Array]]()
    indices = by_rank(rows)
    for index in indices:
        own = rows.take(index)
        placed = attempts.place(own)
        its_own = derive.derive(placed.steps, records.origins, reading.warmup, records.step_unit)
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


def build(
    log: Log, reading: ReadOptions, name: str = "", choices: KeyChoices | None = None, is_growing: bool = False
) -> Run:
    """A growing log may not yet have the attempt or the steps that `reading` asks for."""
    log = log.without_secrets()
    with np.errstate(all="ignore"):  # NaN and infinity are ordinary values here
        choices = choices or resolve(log, reading)
        records = extract(log, choices)
        if log.beside:
            whole = ReadOptions(map=reading.map, declared=reading.declared, is_map_optional=True)
            alone, *others = (build(each, whole) for each in (replace(log, beside=[]), *log.beside))
            choices = other_files.add_fields(records, choices, alone, others)
        steps_by_rank, unused, derived = _place_all(records, reading)
        active = [steps for steps in steps_by_rank if steps.size] or steps_by_rank[:1]
        logged, timeline = ranks.interleave(active) if len(active) > 1 else (active[0], active[0])
        rows, has_first_evaluation, is_unbroken = records.rows, True, True
        if reading.attempt is not None or reading.steps is not None:
            if not is_growing:
                _check_selection(log, timeline, reading)
            has_first_evaluation = _narrowed(evaluations.among(rows, len(active)).take(slice(1)), reading).size > 0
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
        run.notes = list(dict.fromkeys(log.notes + records.notes + list(notes.of(run))))
        telemetry.join(run)
    return run
