"""Small profiler traces. Times are given in milliseconds."""

import json

from tests.support import write

NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
_ORIGIN_US = 1_700_000_000_000_000


def span(category, name, start_ms, end_ms, link=None, thread=1):
    times = {"ts": _ORIGIN_US + round(1000 * start_ms), "dur": round(1000 * (end_ms - start_ms))}
    arguments = {} if link is None else {"correlation": link}
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, **times, "args": arguments}


def kernel(start_ms, end_ms, name="sgemm", link=None):
    return span("kernel", name, start_ms, end_ms, link)


def call(at_ms, link, name="cudaLaunchKernel", length_ms=0.01):
    return span("cuda_runtime", name, at_ms, at_ms + length_ms, link)


def step(number, start_ms, end_ms):
    return span("user_annotation", f"ProfilerStep#{number}", start_ms, end_ms)


def loading(start_ms, end_ms, thread=1):
    return span("user_annotation", LOADER, start_ms, end_ms, thread=thread)


def text_of(events, rank=None, indent=None):
    about = {} if rank is None else {"distributedInfo": {"backend": "nccl", "rank": rank, "world_size": 8}}
    return json.dumps({"schemaVersion": 1, **about, "traceEvents": events, "traceName": "trace"}, indent=indent)


def trace(events, name="job.pt.trace.json", **options):
    return write(text_of(events, **options), name)


def idle_for(share, steps=(1,)):
    """Return the events of steps of 100 ms, in each of which the GPU is idle for this share."""
    events = []
    for place, number in enumerate(steps):
        at_ms = 100 * place
        events += [step(number, at_ms, at_ms + 100), kernel(at_ms, at_ms + 10)]
        events.append(kernel(at_ms + 10 + 100 * share, at_ms + 100))
    return events
