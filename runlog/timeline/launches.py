"""One name for each field across the launches of a `runlog run`, whose script may have changed between them."""

from dataclasses import replace

import numpy as np

from runlog.model.settings import ReadOptions
from runlog.records.host import LAUNCH_KEY
from runlog.records.log import Log
from runlog.records.markers import ABSENT, is_written
from runlog.records.table import Column
from runlog.timeline.guessing import Guesser

_FIELDS = ("step", "train_loss", "val_loss", "grad_norm", "lr")  # they have no unit that could differ


def with_keys_alike(log: Log, reading: ReadOptions) -> Log:
    """Move an earlier launch's values to the key that the latest uses for their field, so that its steps count."""
    launches = log.table.numbers.get(LAUNCH_KEY)
    if launches is None or not launches.size or launches.values[0] == launches.values[-1]:
        return log
    numbers, table = log.table.dense(LAUNCH_KEY), log.table.tail(0)
    rows_by_launch = [np.flatnonzero(numbers == each) for each in np.unique(launches.values)]
    parts = [log.table.between(rows[0], rows[-1] + 1) for rows in rows_by_launch if len(rows)]
    if len({frozenset(part.numbers) for part in parts}) == 1:
        return log
    latest_keys: dict[str, str] = {}
    for rows, part in reversed(list(zip(rows_by_launch, parts))):
        for name, origin in Guesser(part).guess().origins.items():
            is_named = name in reading.map or name in reading.declared or name in log.hints
            if name not in _FIELDS or is_named or not origin.key or origin.key not in part.numbers:
                continue
            if (key := latest_keys.setdefault(name, origin.key)) in part.numbers:
                continue
            source, target = table.dense(origin.key).copy(), table.dense(key).copy()
            target[rows], source[rows] = source[rows], ABSENT
            for each, values in ((origin.key, source), (key, target)):
                if len(kept := np.flatnonzero(is_written(values))):
                    table.numbers[each] = Column(values[kept], kept)
                else:
                    table.numbers.pop(each, None)
    return replace(log, table=table)
