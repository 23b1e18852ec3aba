"""The row with which `StepLogger` and the callbacks record how a run ended."""

from dataclasses import replace

import numpy as np

from runlog.model.ending import EXCEPTION_KEY, MESSAGE_KEY, STATUS_KEY, Ending
from runlog.readers.endings.memory import figures_in
from runlog.readers.endings.quoting import evidence_in
from runlog.readers.endings.signatures import cause_of
from runlog.records.log import Log, status_named


def _ending(log: Log, row: int, status: str) -> Ending:
    exception, message = (
        cell if isinstance(cell := log.table.cell(key, row), str) else "" for key in (EXCEPTION_KEY, MESSAGE_KEY)
    )
    cause, rank = cause_of(exception, message), log.table.cell("rank", row)
    return Ending(
        "cancelled" if status == "killed" and cause == "exception" else cause,
        evidence_in(message or exception, cause) or None,
        exception or None,
        int(rank) if isinstance(rank, float) and np.isfinite(rank) else None,
        log.source,
        int(log.table.lines[row]) or None,
        memory=figures_in(message) if cause == "gpu-oom" else None,
    )


def with_status(log: Log) -> Log:
    """Add the logged status to the log. If later steps of its rank follow a status, it is an earlier attempt's."""
    table = log.table
    if (column := table.texts.get(STATUS_KEY)) is None:
        return log
    ranks = np.nan_to_num(table.dense("rank"))
    step_rows = table.numbers["step"].rows if "step" in table.numbers else np.empty(0, int)
    latest, earlier, statuses = list[Ending](), list[Ending](), []
    for row, text in zip(column.rows.tolist(), column.values):
        status, later = status_named(text), step_rows[step_rows > row]
        is_past = bool((ranks[later] == ranks[row]).any())
        if not is_past:
            statuses.append(status)
        if status in ("failed", "killed"):
            (earlier if is_past else latest).append(_ending(log, row, status))
    if not latest:
        return replace(log, status=log.status or next(iter(statuses), None), restarts=log.restarts + earlier)
    ending = Ending.root_of(latest)
    return replace(log, status=ending.status, ending=ending, restarts=log.restarts + earlier)
