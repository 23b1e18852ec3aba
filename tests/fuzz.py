"""Mutation fuzzing of the readers, outside CI: python -m tests.fuzz SECONDS [KIND...]

Each mutant goes through load, validate, summarize and every renderer. Anything but a `RunlogError`, or more
than five seconds, is a finding, and the input is kept. Checksums are mended half of the time, so that damage
reaches the decoders behind them.
"""

import gzip
import json
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import runlog
from runlog.analysis.summarizing import summary_of
from runlog.render import documents, machine, markdown, summary
from runlog.render.canvas import Canvas
from runlog.rules.registry import built_in
from tests.formats import event, event_file, wandb_file, wandb_history, wandb_stats
from tests.readers.console.test_console import LOGS
from tests.readers.telemetry.test_telemetry import HEADER, TABLE
from tests.support import FIXTURES, TRACKERS, checkpoint, healthy, jsonl

TOKENS = [
    *b'NaN -Infinity null true 1e400 -1 0 1e300 1e-320 0.5 18446744073709551615 [] {} [[ " , : | ms'.split(),
    *(b"\0", b"\r", b"\n", b"\xff\xfe", b"\x1b[31m", b"9" * 400, b"\\ud800", b"\xff" * 9 + b"\x01"),
]
NUMBER = re.compile(rb"-?\d[\d.e-]*")


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        at, other, move = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1), rng.randrange(8)
        if move == 0:
            data[at : at + 1] = bytes([rng.randrange(256)])
        elif move == 1:
            del data[at : at + rng.choice([1, 3, 40])]
        elif move == 2:
            data[at:at] = data[other : other + rng.choice([1, 8, 200])]
        elif move == 3:
            data[at:at] = rng.choice(TOKENS)
        elif move == 4 and rng.random() < 0.3:
            del data[at:]
        elif number := NUMBER.search(bytes(data), at):
            data[number.start() : number.end()] = rng.choice(TOKENS[:11] if move < 7 else TOKENS)
    return bytes(data)


def records(rng, frame, originals):
    if rng.random() < 0.5:
        return mutated(rng, frame(*originals))
    return frame(*(mutated(rng, each) if rng.random() < 0.05 else each for each in originals))


def events(rng):
    style = rng.choice(["simple", "floats", "doubles", "raw"])
    return records(
        rng,
        event_file,
        [event(tag, step, 9 - step / 9, 1.7e9 + step, style) for step in range(60) for tag in ("loss", "val_loss")],
    )


def wandb(rng):
    history = [wandb_history(step, loss=2.5, _timestamp=1.7e9 + step, perf={"dt": 0.5}) for step in range(30)]
    return records(
        rng,
        wandb_file,
        [*history, *(wandb_stats(1_700_000_000 + n, {"gpu.0.gpu": 9, "gpu.0.powerWatts": 5}) for n in range(9))],
    )


def console(rng):
    texts = [text for text, _ in LOGS.values() if len(text) < 5000] + [TABLE.format(second=10, util=5) * 2]
    return mutated(
        rng, rng.choice([*texts, HEADER + "2026/01/02 10:00:00.000, 0, 40 %, 100 MiB, 200.00 W, 0x4\n" * 3]).encode()
    )


def steps(rng):
    more = {"epoch": 1, "val_loss": 3, "memory_gb": 4, "memory": {"device_parameter_bytes": 5}, "data_time": 0.1}
    rows = [
        row | more | {"timestamp": 1.7e9 + row["step"], "tokens_seen": 9 * row["step"], "rank": row["step"] % 2}
        for row in healthy(rng.choice([3, 70]))
    ]
    keys = rng.sample(list(rows[0]), rng.randrange(1, len(rows[0])))
    rows = [{key: row[key] for key in keys} for row in rows + rows[rng.randrange(len(rows) + 1) :]]
    table = "".join(",".join(map(str, line)) + "\n" for line in (keys, *(row.values() for row in rows)))
    data = mutated(
        rng,
        rng.choice(
            [
                jsonl(rows),
                table,
                json.dumps({"status": "OK", "val_loss_history": [3, 2], "per_step_metrics": rows}, indent=1),
            ]
        ).encode(),
    )
    return mutated(rng, gzip.compress(data)) if rng.random() < 0.05 else data


def stored(rng):
    files = [
        FIXTURES / "tracker-export.json",
        TRACKERS / "hf_trainer/trainer_state.json",
        *Path(__file__).with_name("frozen").glob("*.json*"),
    ]
    return mutated(rng, rng.choice(files).read_bytes())


def one_file(make):
    def place(rng, folder):
        (path := folder / "log").write_bytes(make(rng))
        return path

    return place


def in_a_copy(*sources):
    def place(rng, folder):
        source = rng.choice(sources)
        copy = (
            shutil.copytree(TRACKERS / source, folder / "run")
            if source
            else checkpoint(folder / "run", {"w": ([5, 4], 0, [3, 2])})
        )
        path = rng.choice([each for each in sorted(copy.rglob("*")) if each.is_file() and each.suffix != ".distcp"])
        data = path.read_bytes()
        path.write_bytes(
            mutated(rng, data[:1500]) + data[1500:] if path.suffix == ".safetensors" else mutated(rng, data)
        )
        return copy

    return place


KINDS = {each.__name__: one_file(each) for each in (events, wandb, console, steps, stored)}
KINDS |= {
    "checkpoints": in_a_copy("dcp/step-120", "dcp/step-120", "safetensors", None),
    "stores": in_a_copy("mlflow_file", "dvclive", "trackio"),
}


def exercise(path, is_thorough):
    for run in runlog.load_all(path):
        machine.as_junit([runlog.validate(run, tokens_per_step=8192, target_val_loss=2)], [])
        report = summary_of(
            run, built_in("health"), runlog.Settings(model_params=1e9, peak_tflops=100), with_curves=is_thorough
        )
        for text in (
            Canvas().text(summary.lines_of(report, Canvas())),
            markdown.text_of(documents.of_summary(report)),
            machine.as_json([report], []),
        ):
            text.encode()
        if is_thorough:
            assert run.steps.height == run.surviving.size
            for suffix in ("parquet", "json", "jsonl", "csv"):
                runlog.export(run, path.parent / f"out.{suffix}", force=True)
            runlog.compare(run, runlog.load(path.parent / "out.parquet"))


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    findings = set()
    for kind in sys.argv[2:] or KINDS:
        end_s, count = time.monotonic() + float(sys.argv[1]), 0
        while (began_s := time.monotonic()) < end_s:
            folder, count = Path(tempfile.mkdtemp(prefix=f"runlog-fuzz-{kind}-")), count + 1
            try:
                exercise(path := KINDS[kind](random.Random(), folder), is_thorough=count % 8 == 0)
                assert time.monotonic() - began_s < 5, "slow"
            except runlog.RunlogError:
                pass
            except Exception as error:
                place = next(
                    each
                    for each in reversed(traceback.extract_tb(error.__traceback__))
                    if "site-packages" not in each.filename
                )
                if (place.filename, place.lineno) not in findings:
                    findings.add((place.filename, place.lineno))
                    print(f"{path}: {Path(place.filename).name}:{place.lineno}: {error!r}"[:240], flush=True)
                    continue
            shutil.rmtree(folder)
        print(f"{kind}: {count:,} inputs", flush=True)
    sys.exit(bool(findings))
