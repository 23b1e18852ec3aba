"""The same questions put to other tools: python -m tests.benchmarks.peers TOOL PATH

Each prints the step count, the median and 99th percentile of step time, the least loss, and how many rows are invalid.
"""

import json
import sys


def with_polars(path):
    import polars as pl

    column = pl.col
    is_valid = pl.all_horizontal(
        *(column(name).is_finite() for name in ("train_loss", "grad_norm", "lr")),
        column("tokens_per_sec") >= 0,
        column("wall_ms") >= 0,
        column("gpu_util_pct").is_between(0, 100),
    )
    answers = pl.scan_ndjson(path).select(
        count=column("step").count(),
        p50=column("wall_ms").quantile(0.5, "linear"),
        p99=column("wall_ms").quantile(0.99, "linear"),
        least=column("train_loss").min(),
        invalid=(~is_valid).sum(),
    )
    return answers.collect().row(0)


def with_duckdb(path):
    import duckdb

    query = """
        select count(step), quantile_cont(wall_ms, 0.5), quantile_cont(wall_ms, 0.99), min(train_loss),
            count(*) filter (not (isfinite(train_loss) and isfinite(grad_norm) and isfinite(lr)
                and tokens_per_sec >= 0 and wall_ms >= 0 and gpu_util_pct between 0 and 100))
        from read_json(?)"""
    duckdb.execute("set enable_progress_bar = false")
    return duckdb.execute(query, [path]).fetchone()


def with_pandas(path):
    import numpy as np
    import pandas as pd

    frame = pd.read_json(path, lines=True)
    is_valid = np.isfinite(frame[["train_loss", "grad_norm", "lr"]]).all(axis=1) & frame.gpu_util_pct.between(0, 100)
    is_valid &= (frame.tokens_per_sec >= 0) & (frame.wall_ms >= 0)
    return len(frame), *frame.wall_ms.quantile([0.5, 0.99]), frame.train_loss.min(), (~is_valid).sum()


def with_tensorboard(path):
    import numpy as np
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(path, size_guidance={"scalars": 0}).Reload()
    wall_ms, losses = (np.array([each.value for each in events.Scalars(tag)]) for tag in ("wall_ms", "train_loss"))
    return len(wall_ms), *np.quantile(wall_ms, [0.5, 0.99]), losses.min(), (~np.isfinite(losses)).sum()


def with_regex(path):
    """The script that one would write for this very format, without any library."""
    import math
    import re

    pattern = re.compile(
        r"(\S+ \S+) - train - INFO - step (\d+) \| loss (\S+) \| grad_norm (\S+) \| lr (\S+) "
        r"\| step_time ([\d.]+)ms \| tokens/s (\d+)"
    )
    losses, times_ms = [], []
    with open(path) as file:
        for line in file:
            if match := pattern.match(line):
                losses.append(float(match[3]))
                times_ms.append(float(match[6]))
    times_ms.sort()

    def quantile(share):
        below, part = divmod(share * (len(times_ms) - 1), 1)
        return times_ms[int(below)] * (1 - part) + times_ms[int(below) + 1] * part

    return len(losses), quantile(0.5), quantile(0.99), min(losses), sum(not math.isfinite(each) for each in losses)


def with_json(path):
    """Only loads a trace, and prints how many events it has."""
    import gzip

    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        return [len(json.load(file)["traceEvents"])]


def with_hta(path):
    """Prints the share of a trace in which the GPU is idle."""
    import os

    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_files={0: os.path.abspath(path)}, trace_dir=os.path.dirname(path))
    return analysis.get_temporal_breakdown(visualize=False)["idle_time_pctg"]


if __name__ == "__main__":
    print(json.dumps([float(each) for each in globals()[f"with_{sys.argv[1]}"](sys.argv[2])]))
