"""Whether a log says that its training is over."""

import numpy as np

from runlog.readers.endings.signatures import Scanner
from runlog.records.log import Log
from runlog.records.markers import Indices

NEARLY_ALL = 0.9
_EPILOGUE_LINES = 150  # more output than this after a script's last word is other work


def share_done(log: Log) -> float | None:
    """Return the share of the printed steps that was done, where they state a total."""
    steps, totals = (each[np.isfinite(each)] for each in map(log.table.dense, ("step", "total_steps")))
    total = totals[-1] if len(totals) else log.total_steps
    return float(steps[-1] / total) if len(steps) and total else None


def has_reached_total(log: Log) -> bool:
    return not log.total_may_be_an_epoch and (share_done(log) or 0) >= 1


def says_it_is_over(log: Log, scanner: Scanner, step_lines: Indices) -> bool:
    """Tell whether a script's own words end the training.

    Anyone may print them, so they count only after the last step, near the end, and with no new start after them.
    """
    if not len(step_lines):
        return False
    since_line = max(int(step_lines[-1]), scanner.last_line - _EPILOGUE_LINES)
    said: set[str] = set()
    for event in scanner.events:
        if event.line >= since_line:
            said = set() if event.signature.role == "opening" else said | {event.signature.role}
    if "early-stop" in said:
        return True
    # A job script prints its farewell after a silent death too, which the steps then give away.
    return "farewell" in said and ((share := share_done(log)) is None or share >= NEARLY_ALL)
