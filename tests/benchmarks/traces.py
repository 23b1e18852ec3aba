"""Writes a profiler trace whose GPU is idle half the time: python -m tests.benchmarks.traces KIND PATH MEGABYTES"""

import gzip
import json
import sys

ORIGIN_US, PERIOD_US, KERNELS_A_STEP = 4_458_676_416_788, 40, 1000
KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::Op{}Functor<float>, at::detail::Array<char*, 3> >"
)
STACK_FRAMES = 28  # to a kernel, which makes the file four times as large


def events_of(index, with_stacks):
    """Yield what the profiler records around one kernel, in the proportions of a real trace."""
    at_us = ORIGIN_US + index * PERIOD_US + 0.125
    host = {"ph": "X", "cat": "cpu_op", "name": "", "pid": 2910249, "tid": 2910249}
    if index % KERNELS_A_STEP == 0:
        step = {"cat": "user_annotation", "name": f"ProfilerStep#{index // KERNELS_A_STEP}", "ts": at_us}
        yield host | step | {"dur": KERNELS_A_STEP * PERIOD_US, "args": {"External id": index}}
    for depth in range(5):
        about = {"External id": index, "Record function id": 0, "Sequence number": index, "Ev Idx": 5 * index + depth}
        yield host | {
            "name": f"aten::op{index % 40 + depth}",
            "ts": at_us + depth,
            "dur": 30 - 2 * depth,
            "args": about,
        }
    for depth in range(STACK_FRAMES if with_stacks else 0):
        frame = {"cat": "python_function", "name": f"torch/nn/modules/module.py({1500 + depth}): _call_impl"}
        yield host | frame | {"ts": at_us, "dur": 35.5, "args": {"Python parent id": index, "Python id": index + depth}}
    link = {"External id": index, "cbid": 211, "correlation": index + 1}
    yield host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": at_us + 6, "dur": 5.25, "args": link}
    for phase in "sf":
        yield {"ph": phase, "id": index + 1, "pid": 0, "tid": 7, "ts": at_us + 6, "cat": "ac2g", "name": "ac2g"}
    shape = {"device": 0, "stream": 7, "registers per thread": 40, "grid": [512, 1, 1], "block": [128, 1, 1]}
    kernel = {"cat": "kernel", "name": KERNEL.format(index % 200), "pid": 0, "tid": 7}
    yield host | kernel | {"ts": round(at_us + 15), "dur": PERIOD_US / 2, "args": link | shape}


def indented(event):
    """Lay an event out as the profiler does."""
    arguments = event.pop("args", None)
    fields = json.dumps(event)[1:-1].replace(', "ts"', ',\n    "ts"')
    if arguments:
        fields += f',\n    "args": {{\n      {json.dumps(arguments)[1:-1]}\n    }}'
    return f"\n  {{\n    {fields}\n  }}"


def write(kind, path, megabytes):
    text_of = json.dumps if kind == "one_line" else indented
    with gzip.open(path, "wt", compresslevel=1) if path.endswith(".gz") else open(path, "w") as file:
        file.write('{"schemaVersion": 1, "distributedInfo": {"rank": 0, "world_size": 1}, "traceEvents": [')
        index = size = 0
        while size < megabytes * 1e6:
            texts = [text_of(event) for event in events_of(index, kind == "with_stacks")]
            file.write(("," if index else "") + ",".join(texts))
            index, size = index + 1, size + sum(len(text) for text in texts if "python_function" not in text)
        file.write('], "traceName": "trace"}')


if __name__ == "__main__":
    write(sys.argv[1], sys.argv[2], int(sys.argv[3]))
