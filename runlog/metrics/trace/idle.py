"""Tells why a GPU was idle, by setting each gap beside the launch of the work that ends it."""

import re

import numpy as np

from runlog.metrics.trace.intervals import Union, holds_any
from runlog.records.markers import Array
from runlog.records.trace import NO_LINK, Trace, ends_us

_LONG_CALL_US = 1000  # a launch takes about 5 to 20 microseconds


def named(trace: Trace, spans: Array, pattern: str) -> Array:
    """Mark the spans whose name has the pattern."""
    return np.isin(spans["name"], [place for place, name in enumerate(trace.names) if re.search(pattern, name)])


def _launches(calls: Array, work: Array) -> Array:
    """Find the call that launched each piece of work. Its times are NaN where none was recorded."""
    linked = calls[calls["link"] != NO_LINK]
    linked = np.append(linked[np.argsort(linked["link"], kind="stable")], np.zeros(1, calls.dtype))
    linked[-1] = np.nan, np.nan, -1, NO_LINK
    places = np.searchsorted(linked["link"][:-1], work["link"])
    return np.asarray(linked[np.where(linked["link"][places] == work["link"], places, -1)])


def causes_us(trace: Trace, busy: Union) -> dict[str, float]:
    """Divide the idle time among its causes. Each microsecond has one."""
    work, calls = np.concatenate((trace.kernels, trace.copies)), trace.calls
    work = work[np.argsort(work["start_us"], kind="stable")]
    starts_us, stops_us = busy.ends_us[:-1], busy.starts_us[1:]
    following = np.searchsorted(work["start_us"], stops_us)
    launch, launch_before = _launches(calls, work[following]), _launches(calls, work[following - 1])

    launched_us = np.fmin(launch["start_us"], stops_us).clip(starts_us)
    loader_us = Union.of(trace.loading).within(starts_us, launched_us)
    rest_us = stops_us - starts_us - loader_us

    graphs = calls[named(trace, calls, "GraphLaunch") & ~np.isin(calls["link"], work["link"])]
    may_be_busy = holds_any(np.fmin(launch_before["start_us"], starts_us), stops_us, graphs["start_us"])
    blocking = calls[named(trace, calls, "Synchronize|Malloc|Free|HostAlloc")]
    is_long = np.minimum(ends_us(launch), stops_us) - launched_us > _LONG_CALL_US
    tests = {
        "unknown": np.isnan(launch["start_us"]) | may_be_busy,
        "queued": ends_us(launch) <= starts_us,
        "first_use": is_long & named(trace, launch, "Launch.*Kernel"),
        "sync": holds_any(starts_us, launched_us, ends_us(blocking)) | (is_long & named(trace, launch, "Memcpy")),
    }
    causes = np.select(list(tests.values()), list(range(len(tests))), len(tests))
    totals_us = np.bincount(causes, rest_us, len(tests) + 1).tolist()
    return {"loader": float(loader_us.sum()), **dict(zip((*tests, "launch"), totals_us))}
