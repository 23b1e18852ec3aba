"""Reads a trace into a `Trace`, and its profiled steps into rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.units import plural
from runlog.readers.streams.content import Content, Head
from runlog.readers.trace.events import Event, Events
from runlog.records.log import Log
from runlog.records.markers import Array
from runlog.records.table import Table
from runlog.records.trace import NO_LINK, SPAN, Trace, ends_us

_KINDS = ("kernels", "copies", "calls", "steps", "loading", "operators")
_GPU_WORK = dict.fromkeys(("gpu_memcpy", "gpu_memset", "memcpy", "memset"), "copies") | {"kernel": "kernels"}
_CALLS = ("runtime", "cuda_driver")
_UNREAD_WORK = ("mtia_ccp_events", "cuda_profiler_range")  # another maker's device, and CUPTI's counters
_OPERATORS = ("cpu_op", "operator")
_BEFORE_KINETO = "CPU functions"  # the process of every operator, which had no category
_USEFUL_CALL = re.compile("Launch|Memcpy|Memset|Synchronize|Malloc|Free|HostAlloc")
_STEP = re.compile(r"ProfilerStep ?#(\d{1,15})")
_SIGNS_OF_PYTORCH = re.compile(
    rb'"(schemaVersion|deviceProperties|cpu_op|cuda_runtime|CPU functions|[kK]ernel)"|aten::'
)
_CLOCK_FROM_US = 1e9  # where times are this large, a time of 0 is one that the profiler failed to record


def is_pytorchs(head: Head) -> bool:
    return _SIGNS_OF_PYTORCH.search(head.data) is not None or ".pt.trace.json" in head.name


def distributed(about: bytes, key: str) -> int | None:
    """Return the `rank` or the `world_size` that a trace states."""
    found = re.search(rb'"distributedInfo"\s*:\s*\{[^{]*?"%b"\s*:\s*(\d{1,9})' % key.encode(), about)
    return int(found[1]) if found else None


def _kind_of(category: str, name: str) -> str | None:
    category = category.lower()
    if category in _GPU_WORK:
        return _GPU_WORK[category]
    if category.endswith(_CALLS):
        return "calls" if _USEFUL_CALL.search(name) else None
    if category not in (*_OPERATORS, "user_annotation"):
        return None
    if _STEP.fullmatch(name):
        return "steps"
    if name.startswith("enumerate(DataLoader)"):
        return "loading"
    return "operators" if category in _OPERATORS else None


class _Spans:
    """Gathers the events that matter, as arrays."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self.devices: set[int | str | None] = set()
        self.timed_count = self.untimed_count = 0
        self.last_operator_us = -np.inf
        self.unread: str | None = None
        self._threads: dict[object, int] = {}
        self._parts: dict[str, list[Array]] = {kind: [np.empty(0, SPAN)] for kind in _KINDS}

    def add(self, events: list[Event]) -> None:
        alike: dict[tuple[str, str], list[Event]] = {}
        for event in events:
            if event.ph == "X" and event.cat != "python_function":
                category = "cpu_op" if event.pid == _BEFORE_KINETO else event.cat
                alike.setdefault((category, event.name), []).append(event)
        for (category, name), group in alike.items():
            self.timed_count += len(group)
            if category in _UNREAD_WORK:
                self.unread = category
            if kind := _kind_of(category, name):
                self._parts[kind].append(self._as_array(kind, name, group))
        if self.devices:  # a GPU's time is told by its kernels, so the operators need not be held
            del self._parts["operators"][1:]

    def _as_array(self, kind: str, name: str, events: list[Event]) -> Array:
        spans = np.empty(len(events), SPAN)
        spans["start_us"], spans["length_us"] = [each.ts for each in events], [each.dur for each in events]
        spans["name"] = self.names.setdefault(name, len(self.names))
        if kind in ("kernels", "copies", "calls"):
            spans["link"] = [each.args.correlation if each.args else NO_LINK for each in events]
        else:
            spans["link"] = [self._threads.setdefault((each.pid, each.tid), len(self._threads)) for each in events]
        if kind in ("kernels", "copies"):
            self.devices |= {each.args.device if each.args else None for each in events}
        elif kind == "operators" or "Launch" in name:
            self.last_operator_us = max(self.last_operator_us, spans["start_us"].max())
        return spans

    def _timed(self, kind: str) -> Array:
        spans = np.concatenate(self._parts.pop(kind))
        starts_us, lengths_us = spans["start_us"], spans["length_us"]
        is_timed = (np.abs(starts_us) < 2**63) & (lengths_us >= 0) & (lengths_us < 2**53)
        if (starts_us > _CLOCK_FROM_US).any():
            is_timed &= starts_us != 0
        self.untimed_count += int(np.count_nonzero(~is_timed))
        spans = spans[is_timed]
        return np.asarray(spans[np.lexsort((-spans["length_us"], spans["start_us"]))])

    def arrays(self) -> dict[str, Array]:
        found = {kind: self._timed(kind) for kind in _KINDS}
        steps, loading = found["steps"], found["loading"]
        if len(steps) > 1 and steps["start_us"][0] <= self.last_operator_us < steps["start_us"][-1]:
            # The profiler opens one more step as it is stopped.
            is_empty = steps["length_us"][-1] < np.median(steps["length_us"][:-1]) / 2
            found["steps"] = steps[:-1] if is_empty else steps
        if len(steps):  # a loader on another thread holds no step up
            found["loading"] = loading[np.isin(loading["link"], steps["link"])]
        first_us = min((spans["start_us"][0] for spans in found.values() if len(spans)), default=0)
        for spans in found.values():  # a float of microseconds since 1970 has no room for a fraction
            spans["start_us"] -= first_us
        return found


def _why_nothing(events: Events, spans: _Spans, content: Content) -> str:
    if flaws := content.flaws + events.flaws:
        damage = "cut short" if flaws[0].kind == "torn-tail" else "damaged"
        return f"this trace is {damage} before any kernel or operator. Copy it again, or wait until it is written."
    if spans.timed_count > 1 and b"schemaVersion" not in events.about:
        return (
            "this is a Chrome trace, but it has none of torch.profiler's kernels or operators. "
            "runlog reads only PyTorch's traces; Perfetto opens the others."
        )
    return (
        "this trace holds no PyTorch kernel, operator or step. "
        "If torch.profiler wrote it, check that the loop calls step() until the schedule is active."
    )


def _notes(trace: Trace, events: Events, spans: _Spans) -> Iterator[str]:
    if events.mended_count:
        yield f"{trace.file} has {plural(events.mended_count, 'event')} in faulty JSON, read anyway."
    if spans.untimed_count:
        yield f"{trace.file} has {plural(spans.untimed_count, 'event')} without a usable time, which no figure counts."
    if (count := len(spans.devices - {None})) > 1:
        yield f"The trace holds the work of {count} GPUs, counted as one GPU that is idle only while all of them are."
    if spans.unread:
        yield f"The trace has device events of the category {spans.unread}, which runlog does not read."
    elif not trace.has_gpu_work and any("Launch" in name for name in trace.names):
        yield "The trace has launches but no GPU work, so it was cut, or the profiler could not use CUPTI."


def read(content: Content) -> Iterator[Log]:
    events, spans = Events(content), _Spans()
    for piece in events:
        spans.add(piece)
    arrays = spans.arrays()
    if not any(len(arrays[kind]) for kind in ("kernels", "copies", "operators", "steps")):
        raise RunlogError(f"{content.name}: {_why_nothing(events, spans, content)}")
    rank, world_size = (distributed(events.about, key) for key in ("rank", "world_size"))
    trace = Trace(content.name, rank, world_size, list(spans.names), **arrays)
    log = Log(content.name, "trace", flaws=events.flaws, notes=list(_notes(trace, events, spans)))
    yield with_traces(log, [trace])


def _step_numbers(trace: Trace) -> list[int]:
    return [int(trace.names[name].rpartition("#")[2]) for name in trace.steps["name"]]


def _step_table(traces: Sequence[Trace]) -> Table:
    """Make a row of each profiled step. Where a cycle counts its steps afresh, its numbers go on from the last."""
    rows, last = [], dict[int, int]()
    for trace in sorted(traces, key=lambda each: _step_numbers(each)[:1]):
        rank = trace.rank or 0
        for number, step, end_us in zip(_step_numbers(trace), trace.steps, ends_us(trace.steps)):
            last[rank] = max(number, last.get(rank, -1) + 1)
            row = {"step": float(last[rank]), "wall_ms": step["length_us"] / 1000}
            if len(trace.loading):
                first, end = np.searchsorted(trace.loading["start_us"], (step["start_us"], end_us))
                row["data_ms"] = _outermost(trace.loading[first:end])["length_us"].sum() / 1000
            rows.append((0, row | {"rank": float(rank)} if len(traces) > 1 else row))
    return Table.of(rows)


def _outermost(spans: Array) -> Array:
    """Leave out the spans that lie in others, as those of a loader that wraps a loader do."""
    reached_us = np.maximum.accumulate(np.append(-np.inf, ends_us(spans)))[:-1]
    return np.asarray(spans[ends_us(spans) > reached_us])


def with_traces(log: Log, traces: list[Trace]) -> Log:
    """Give a log these traces, and their steps as its rows. They are a sample of the job's, so it is no step log."""
    table = _step_table(traces)
    return replace(log, table=table, traces=traces, is_step_log=False, hints={key: key for key in table.numbers})
