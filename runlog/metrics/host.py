"""Works out the `host/` figures and the start-up time from the samples of `runlog run`."""

import numpy as np

from runlog.metrics.figures import Numbers
from runlog.records.host import AVAILABLE_KEY, CPU_KEY, DISK_FREE_KEY, INTERVAL_KEY, STARTUP_KEY
from runlog.records.markers import Array
from runlog.timeline.columns import ROW
from runlog.timeline.run import Run


def readings(run: Run, key: str) -> Array:
    """Return a key's value for each of `run.records`, or nothing if the log lacks the key."""
    return run.log.table.dense(key)[run.records[ROW]] if key in run.log.table.numbers else np.empty(0)


def _least(values: Array) -> int | None:
    return int(known.min()) if len(known := values[np.isfinite(values)]) else None


def figures(run: Run) -> Numbers:
    sampled_s = float(np.nansum(readings(run, INTERVAL_KEY)))
    startups_s = readings(run, STARTUP_KEY)
    return {
        "time/startup_s": next(iter(startups_s[np.isfinite(startups_s)].tolist()), None),
        "host/cpu_mean_pct": 100 * float(np.nansum(readings(run, CPU_KEY))) / sampled_s if sampled_s else None,
        "host/memory_available_min_bytes": _least(readings(run, AVAILABLE_KEY)),
        "host/disk_free_min_bytes": _least(readings(run, DISK_FREE_KEY)),
    }
