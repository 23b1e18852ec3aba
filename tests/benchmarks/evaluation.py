"""How often the detectors and `compare` are right, on generated runs: python -m tests.benchmarks.evaluation [SEED]"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import runlog

FAULTS = ("loss-spike", "grad-spike", "dead-loss", "slowdown", "periodic-stall", "straggler", "memory-growth")
RUNS_OF_EACH_KIND = 140
PAIRS = 200


def correlated(rng, count, phi):
    """AR(1) noise with a standard deviation of 1."""
    noise, shocks = np.empty(count), rng.normal(0, np.sqrt(1 - phi**2), count).tolist()
    level = rng.normal()
    for index, shock in enumerate(shocks):
        noise[index] = level = phi * level + shock
    return noise


def healthy_run(rng):
    """With what healthy runs have: a steep start, heavy tails, a slow first step, hiccups, an allocator's plateaus."""
    rows, cadence = int(np.exp(rng.uniform(np.log(200), np.log(6000)))), int(rng.choice([1, 1, 1, 5, 10, 50]))
    index = np.arange(rows)
    floor, time_noise = rng.uniform(0.3, 3), rng.uniform(0.005, 0.08)
    loss_noise, grad_noise = np.exp(rng.uniform(np.log(0.003), np.log(0.12))), rng.uniform(0.03, 0.3)
    loss = (floor + rng.uniform(2, 8) / (1 + index / rng.uniform(5, 100)) ** rng.uniform(0.4, 1)) * np.exp(
        loss_noise * correlated(rng, rows, rng.uniform(0, 0.5))
    )
    wall_ms = np.exp(rng.uniform(np.log(20), np.log(5000)) + time_noise * correlated(rng, rows, rng.uniform(0, 0.9)))
    wall_ms[rng.random(rows) < rng.choice([0, 0.002, 0.01])] *= rng.uniform(1.5, 4)
    wall_ms[0] *= rng.uniform(1, 40)
    memory_gib = np.full(rows, rng.uniform(8, 60))
    for start in (rng.random(rng.integers(0, 4)) ** 2 * rows).astype(int):
        memory_gib[start:] += rng.uniform(0.1, 2)
    columns = {
        "step": index * cadence,
        "train_loss": loss.round(int(rng.choice([3, 4, 10]))),
        "grad_norm": (0.5 + 5 / (1 + index / 10)) * np.exp(grad_noise * rng.standard_t(10, rows)),
        "wall_ms": wall_ms,
        "memory(GiB)": memory_gib + rng.choice([0, 0.2]) * rng.normal(size=rows),
    }
    return columns, loss_noise, grad_noise


def generated_run(rng, fault):
    columns, loss_noise, grad_noise = healthy_run(rng)
    rows = len(columns["step"])
    at = int(rng.uniform(0.3, 0.8) * rows)
    if fault == "loss-spike":  # one that a person would see in the plot: half as much again, and well out of the noise
        length = int(rng.integers(1, 8))
        columns["train_loss"][at : at + length] *= np.exp(
            max(0.4, 10 * loss_noise) * rng.uniform(1, 2) * 0.8 ** np.arange(length)
        )
    elif fault == "grad-spike":
        columns["grad_norm"][at] *= np.exp(max(2.3, 16 * grad_noise) * rng.uniform(1, 1.5))
    elif fault == "dead-loss":
        columns["train_loss"][at:] = rng.choice([0, columns["train_loss"][at]])
    elif fault == "slowdown":
        shape = np.linspace(0, 1.3, rows - at) if rng.random() < 0.3 else 1
        columns["wall_ms"][at:] *= 1 + rng.uniform(0.3, 1) * shape
    elif fault == "periodic-stall":
        period = int(rng.integers(10, rows // 6))
        columns["wall_ms"][period::period] *= 1 + max(2, period * rng.uniform(0.03, 0.3))
    elif fault == "memory-growth":
        columns["memory(GiB)"] += np.linspace(0, rng.uniform(0.1, 0.5) * columns["memory(GiB)"][0], rows)
    frame = pl.DataFrame(columns).with_columns(tokens_per_sec=8192e3 / pl.col("wall_ms"))
    if fault != "straggler" and rng.random() > 0.15:
        return frame
    shares = rng.uniform(0.55, 0.6, int(rng.choice([2, 4, 8])))
    shares[rng.integers(len(shares))] *= rng.uniform(1.4, 1.7) if fault == "straggler" else 1
    computing = [share * columns["wall_ms"] * rng.normal(1, 0.03, rows) for share in shares]
    return pl.concat(frame.with_columns(rank=rank, compute_ms=own) for rank, own in enumerate(computing)).sort(
        "step", "rank"
    )


def loaded(frame, folder):
    frame.write_ndjson(path := Path(folder, "run.jsonl"))
    return runlog.load(path)


def detection(folder, seed=0):
    """The planted faults that were missed, and the alarms on each healthy run that had any."""
    missed, false_alarms = [], []
    for index in range(2 * RUNS_OF_EACH_KIND):
        fault = FAULTS[index % len(FAULTS)] if index < RUNS_OF_EACH_KIND else None
        summary = runlog.summarize(loaded(generated_run(np.random.default_rng([seed, index]), fault), folder))
        alarms = {each.rule for each in summary.findings if each.severity != "note"}
        missed += [fault] if fault and fault not in alarms else []
        false_alarms += [alarms] if alarms and not fault else []
    return missed, false_alarms


def calibration(folder, slowdown, seed=0):
    """The verdicts on pairs of 1,000 to 4,000 steps, with 2% to 8% noise in step time and autocorrelation 0.9."""
    verdicts = Counter()
    for index in range(PAIRS):
        rng = np.random.default_rng([seed, index, 1])
        rows, noise, runs = int(rng.integers(1000, 4000)), rng.uniform(0.02, 0.08), []
        for factor in (1, slowdown):
            wall_ms = 250 * factor * np.exp(noise * correlated(rng, rows, 0.9))
            loss = (2.5 + 6 / np.sqrt(1 + np.arange(rows) / 50)) * np.exp(0.02 * correlated(rng, rows, 0.9))
            columns = {
                "step": np.arange(rows),
                "train_loss": loss,
                "wall_ms": wall_ms,
                "tokens_per_sec": 8192e3 / wall_ms,
            }
            runs.append(loaded(pl.DataFrame(columns), folder))
        verdicts[runlog.compare(*runs).verdict] += 1
    return verdicts


if __name__ == "__main__":
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    with tempfile.TemporaryDirectory() as scratch:
        missed, false_alarms = detection(scratch, seed)
        print(
            f"faults found: {RUNS_OF_EACH_KIND - len(missed)} of {RUNS_OF_EACH_KIND}; missed: {dict(Counter(missed))}"
        )
        print(f"healthy runs with an alarm: {len(false_alarms)} of {RUNS_OF_EACH_KIND} {false_alarms}")
        print(f"identical pairs: {dict(calibration(scratch, 1, seed))}")
        print(f"15% slower pairs: {dict(calibration(scratch, 1.15, seed))}")
