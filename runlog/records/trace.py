"""What is kept of a PyTorch profiler trace."""

from dataclasses import dataclass

import numpy as np

from runlog.records.markers import Array

# `name` is a place in `Trace.names`. `link` joins GPU work to the call that launched it, and is the thread of the rest.
SPAN = np.dtype([("start_us", "f8"), ("length_us", "f8"), ("name", "i4"), ("link", "i8")])
NO_LINK = -1


def ends_us(spans: Array) -> Array:
    return np.asarray(spans["start_us"] + spans["length_us"])


@dataclass(frozen=True, eq=False)
class Trace:
    """One profiling cycle of one process. Each array holds `SPAN`s in order, with times from the first of them all."""

    file: str
    rank: int | None
    world_size: int | None
    names: list[str]
    kernels: Array
    copies: Array  # and memsets
    calls: Array  # to CUDA or HIP: those that launch work or may block
    steps: Array
    loading: Array  # in a DataLoader
    operators: Array  # only where there is no GPU work

    @property
    def has_gpu_work(self) -> bool:
        return bool(len(self.kernels) or len(self.copies))
