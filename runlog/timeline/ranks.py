"""The ranks of one job as one row for each step."""

import numpy as np

from runlog.records.markers import ABSENT, Array, is_number
from runlog.timeline.attempts import order_key, survivors
from runlog.timeline.columns import ATTEMPT, LINE, SCORE, SPAN, SURVIVES, is_line, is_measure
from runlog.timeline.fields import FIELDS
from runlog.timeline.rows import Rows, starts_of_runs


def _reduced(values: Array, starts: Array, how: str) -> Array:
    """A rank without the value is passed over; a NaN on any rank shows."""
    given = is_number(values)
    counts = np.add.reduceat(given, starts, dtype=int)
    if how == "mean":
        combined = np.add.reduceat(np.where(given, values, 0), starts) / np.maximum(counts, 1)
    else:
        operation, neutral = (np.maximum, -np.inf) if how == "max" else (np.minimum, np.inf)
        combined = operation.reduceat(np.where(given, values, neutral), starts)
    return np.where(counts > 0, combined, ABSENT)


def _across_ranks(name: str) -> str:
    if name in FIELDS:
        return FIELDS[name].across_ranks
    return "mean" if name == SCORE else "max"


def combine(rows: Rows, starts: Array) -> Rows:
    """Each group of rows, from one start to the next, as one row."""
    combined = rows.take(starts)
    for name in rows:
        if is_measure(name):
            combined[name] = _reduced(rows[name], starts, _across_ranks(name))
    return combined


def _supersede_if_left_behind(rows: Rows, leader: Rows) -> None:
    """A rank that did not come back after a resume never saw its step go back, but the job's did."""
    its_attempt = leader.where(leader[ATTEMPT] == rows[ATTEMPT][-1])
    later = leader.where(leader[ATTEMPT] > rows[ATTEMPT][-1])
    if np.isfinite(stopped_s := rows.get("timestamp")[-1]) and np.isfinite(resumed_s := later.get("timestamp")[0]):
        is_left_behind = stopped_s < resumed_s
    else:  # it began with that attempt, and got no further than it
        is_left_behind = (
            rows["step"][0] < later["step"][0]
            and rows["step"][-1] <= its_attempt["step"][-1] + 2 * its_attempt[SPAN][-1]
        )
    if is_left_behind:
        rows[SURVIVES] = rows[SURVIVES] & (rows["step"] < later["step"].min())


def _moved(stacked: Rows, ranks: list[Rows], order: Array) -> Rows:
    """Put the rows in order. Each column is dropped from where it came, or it would be held three times."""
    columns = {}
    for name in list(stacked):
        columns[name] = stacked[name][order]
        for rows in (stacked, *ranks):
            rows.drop(name)
    return Rows(stacked.size, columns)


def interleave(ranks: list[Rows]) -> tuple[Rows, Rows]:
    """All ranks' rows in order of attempt and step, and the same combined across ranks. It empties `ranks`."""
    for name in {name for rows in ranks for name in rows if is_line(name)}:
        for rows in (rows for rows in ranks if name not in rows):
            rows[name] = rows[LINE]
    leader = max(ranks, key=lambda rows: int(rows[ATTEMPT][-1]))
    for rows in (rows for rows in ranks if rows[ATTEMPT][-1] < leader[ATTEMPT][-1]):
        _supersede_if_left_behind(rows, leader)
    rows = Rows.stacked(ranks)
    # A rank that logged nothing before a crash counts fewer attempts. Its survivors join the others' at their step.
    attempt, survives = rows[ATTEMPT].copy(), rows[SURVIVES]
    steps, inverse = np.unique(rows["step"][survives], return_inverse=True)
    latest = np.zeros(len(steps), attempt.dtype)
    np.maximum.at(latest, inverse, attempt[survives])
    attempt[survives] = np.maximum.accumulate(latest)[inverse]
    rows[ATTEMPT] = attempt
    rows = _moved(rows, ranks, np.lexsort((survives, order_key(attempt, rows["step"]))))
    combined = combine(rows, np.flatnonzero(starts_of_runs(rows[ATTEMPT], rows["step"], rows[SURVIVES])))
    combined[SURVIVES] = survivors(combined["step"])
    return rows, combined
