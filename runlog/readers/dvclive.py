"""DVCLive: `plots/metrics/<name>.tsv`, one file for each metric."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from runlog.readers import delimited, params_file, system_metrics
from runlog.readers.content import opened
from runlog.readers.log import Log
from runlog.readers.markers import UNREADABLE, is_written
from runlog.readers.series import Series, pivot


def is_run_folder(folder: str, names: Collection[str]) -> bool:
    return "plots" in names and any(Path(folder, "plots", "metrics").rglob("*.tsv"))


def read_folder(folder: str) -> list[Log]:
    log = Log(folder, "dvclive", params=params_file.read(os.path.join(folder, "params.yaml")))
    root = Path(folder, "plots", "metrics")
    series, system = {}, []
    for path in sorted(each for each in root.rglob("*.tsv") if each.is_file()):
        with opened(str(path)) as content:
            if not delimited.detect(content.head):  # just created
                continue
            (part,) = delimited.DelimitedDecoder(content.head).read(content)
        table, key = part.table, path.relative_to(root).as_posix().removesuffix(".tsv")
        log.flaws += part.flaws
        column = next((name for name in table.key_names() if name not in ("step", "timestamp")), "")
        steps, values = table.dense("step"), table.dense(column)
        values = np.where(is_written(values), values, UNREADABLE)
        times_s = table.dense("timestamp") / 1000 if "timestamp" in table.numbers else None
        if not key.startswith("system/"):
            kept = np.isfinite(steps)
            series[key] = Series(steps[kept], values[kept], None if times_s is None else times_s[kept])
        elif times_s is not None:
            system += [(time_s, key.removeprefix("system/"), value) for time_s, value in zip(times_s, values)]
    log.table = pivot(series)
    return [system_metrics.added(log, system)]
