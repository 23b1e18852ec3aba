"""Makes the benchmark's files: python -m tests.benchmarks.data KIND PATH STEPS"""

import struct
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from tests.formats import event, tfrecord

CHUNK_STEPS = 500_000
TAGS = ("train_loss", "grad_norm", "lr", "tokens_per_sec", "gpu_util_pct", "wall_ms", "accuracy")
SWEEP_STEPS = 1000
RANKS = 512


def steps(first, count, seed=0):
    rng, step = np.random.default_rng([seed, first]), np.arange(first, first + count)
    wall_ms = 250 * rng.normal(1, 0.02, count)
    return pl.DataFrame(
        {
            "step": step,
            "train_loss": (2.5 + 6 / np.sqrt(1 + step / 50)) * rng.normal(1, 0.01, count),
            "grad_norm": rng.lognormal(0, 0.1, count),
            "lr": np.full(count, 3e-4),
            "tokens_per_sec": 8192e3 / wall_ms,
            "gpu_util_pct": rng.uniform(90, 99, count),
            "wall_ms": wall_ms,
        }
    )


def as_python_writes(frame):
    """With json.dumps's spaces, and its bare NaN for a null."""
    return frame.write_ndjson().replace('":', '": ').replace(',"', ', "').replace("null", "NaN")


def write_jsonl(path, count, kind):
    with open(path, "w") as file:
        for first in range(0, count, CHUNK_STEPS):
            frame = steps(first, min(CHUNK_STEPS, count - first))
            if kind == "nan":
                frame = frame.with_columns(pl.when(pl.col("step") < count // 2).then(pl.col("train_loss")))
            text = as_python_writes(frame)
            if kind == "junk":
                lines = text.splitlines(keepends=True)
                lines[99::100] = [f"{line}saving a checkpoint\n" for line in lines[99::100]]
                text = "".join(lines)
            file.write(text)


def write_events(path, count):
    frame = steps(0, count).with_columns(accuracy=pl.col("gpu_util_pct") / 100)
    with open(path, "wb") as file:
        file.write(tfrecord(b"\x09" + struct.pack("<d", 1.7e9) + b"\x1a\x0dbrain.Event:2"))
        for row in frame.iter_rows(named=True):
            file.writelines(tfrecord(event(tag, row["step"], row[tag], 1.7e9 + row["step"] / 4)) for tag in TAGS)


def write_sweep(path, count):
    for index in range(count // SWEEP_STEPS):
        (folder := Path(path, f"run{index}")).mkdir(parents=True)
        (folder / "train.jsonl").write_text(as_python_writes(steps(0, SWEEP_STEPS, seed=index)))


def rank_lines(first, count, rank):
    frame = steps(first, count, seed=rank).with_columns(timestamp=1.7e9 + pl.col("step") / 4)
    return as_python_writes(frame).splitlines(keepends=True)


def write_ranks(path, count):
    """Each rank's first steps, and then one more every second, until it is killed."""
    Path(path).mkdir()
    later = {Path(path, f"rank{rank}.jsonl"): rank_lines(count, 600, rank) for rank in range(RANKS)}
    for rank, file in enumerate(later):
        file.write_text("".join(rank_lines(0, count, rank)))
    print("ready", flush=True)
    for index in range(600):
        time.sleep(1)
        for file, lines in later.items():
            with file.open("a") as log:
                log.write(lines[index])


def write_jobs(path, count):
    """The console logs of some jobs, which each print a step every second, until it is killed."""

    def line(job, step):
        loss = 2 + 6 / (1 + step / (40 + job)) ** 0.5 + step * (job + 1) % 7 / 100
        return f"step {step}/9000 | loss {loss:.4f} | lr 3.0e-04 | grad_norm {1 + step % 5 / 10:.2f}\n"

    Path(path).mkdir()
    for job in range(count):
        Path(path, f"job{job}.log").write_text("".join(line(job, step) for step in range(1, 1000)))
    print("ready", flush=True)
    for step in range(1000, 1600):
        time.sleep(1)
        for job in range(count):
            with Path(path, f"job{job}.log").open("a") as log:
                log.write(line(job, step))


if __name__ == "__main__":
    kind, path, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
    if writer := {"events": write_events, "sweep": write_sweep, "ranks": write_ranks, "jobs": write_jobs}.get(kind):
        writer(path, count)
    else:
        write_jsonl(path, count, kind)
