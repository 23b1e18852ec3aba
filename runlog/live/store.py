"""Which of the runs in one tracker's database a watch follows."""

import time
from collections.abc import Sequence

import numpy as np

from runlog.records.log import Log
from runlog.records.series import TIME_KEY

LIVE_S = 300  # a run that was written to this lately may be in an evaluation or a save


def _is_recent(log: Log) -> bool:
    return bool(np.any(log.table.dense(TIME_KEY) > time.time() - LIVE_S))


class Store:
    """`followed` has the id of the run that was the last at the first reading, and then of each that has been live."""

    def __init__(self) -> None:
        self.followed: list[str] = []
        self._sizes: dict[str, int] | None = None

    def note(self, logs: Sequence[Log]) -> None:
        by_id = {log.run_id: log for log in logs if log.run_id and log.table.size}
        sizes = {run_id: log.table.size for run_id, log in by_id.items()}
        before = sizes if self._sizes is None else self._sizes
        live = [run_id for run_id, log in by_id.items() if _is_recent(log) or sizes[run_id] != before.get(run_id)]
        first = self.followed or list(by_id)[-1:]
        self.followed = list(dict.fromkeys([*(each for each in first if each in by_id), *live]))
        self._sizes = sizes
