"""Whether a log says that its training is over."""

import numpy as np

from runlog.model.ending import Ending
from runlog.readers.endings.signatures import Scanner
from runlog.records.log import Log
from runlog.records.markers import Array, Indices

NEARLY_ALL = 0.9
_EPILOGUE_LINES = 150  # more output than this after a script's last word is other work


def _logged(log: Log, *keys: str) -> list[Array]:
    return [each[np.isfinite(each)] for each in map(log.table.dense, keys)]


def share_done(log: Log) -> float | None:
    """Return the share of the printed steps that was done, where they state a total."""
    steps, totals = _logged(log, "step", "total_steps")
    total = totals[-1] if len(totals) else log.total_steps
    return float(steps[-1] / total) if len(steps) and total else None


def has_reached_total(log: Log) -> bool:
    return not log.total_may_be_an_epoch and (share_done(log) or 0) >= 1


def has_done_every_epoch(log: Log) -> bool:
    epochs, totals = _logged(log, "epoch", "total_epochs")
    if not (len(epochs) and len(totals)):
        return has_reached_total(log)
    is_whole = (share_done(log) or 0) >= 1 or "step" not in log.table.numbers
    return bool(is_whole and epochs[-1] >= totals[-1])


def is_well_short(log: Log) -> bool:
    """Tell whether the log states a total that its last step or epoch is well short of."""
    epochs, totals = _logged(log, "epoch", "total_epochs")
    if len(epochs) and len(totals):
        return bool(epochs[-1] + 1 < totals[-1])
    return (share_done(log) or 1) < NEARLY_ALL


def _said_since_a_start(scanner: Scanner, first_line: int, end_line: int) -> set[str]:
    """Give the roles of the events in a stretch of lines. A new start takes back those above it."""
    said: set[str] = set()
    for event in scanner.events:
        if first_line <= event.line < end_line:
            said = {"opening"} if event.signature.role == "opening" else said | {event.signature.role}
            if event.signature.role == "going-on":
                said.discard("early-stop")
    return said


def was_over_before(ending: Ending, log: Log, scanner: Scanner, step_lines: Indices) -> bool:
    """Tell whether training had ended above this line. A script may also say so in answer to an interrupt."""
    first, last = step_lines.max(initial=0), ending.line or 0
    said = _said_since_a_start(scanner, first, last)
    if said & {"closing", "farewell"}:
        return True
    # A traceback after those other ends may be the next fold's, or the last save's.
    is_done = "early-stop" in said or ("opening" not in said and has_done_every_epoch(log))
    return ending.cause == "cancelled" and is_done


def says_it_is_over(log: Log, scanner: Scanner, step_lines: Indices) -> bool:
    """Tell whether a script's own words end the training.

    Anyone may print them, so they count only after the last step, near the end, and with no new start after them.
    """
    if not len(step_lines):
        return False
    since_line = max(int(step_lines[-1]), scanner.last_line - _EPILOGUE_LINES)
    said = _said_since_a_start(scanner, since_line, scanner.last_line + 1)
    if "early-stop" in said:
        return True
    # A job script prints its farewell after a silent death too, which the steps then give away.
    return "farewell" in said and ((share := share_done(log)) is None or share >= NEARLY_ALL)
