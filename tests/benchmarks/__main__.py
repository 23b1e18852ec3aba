"""The benchmark: python -m tests.benchmarks [PART...]

It makes its own data, runs runlog and each peer in turn as whole processes, checks that their answers agree,
and prints ratios. It needs the extra `bench`, about 11 GB of disk and 4 GB of memory.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.processes import in_turn, on_a_terminal, run
from tests.standin import gpus

PYTHON = sys.executable
RUNLOG = Path(PYTHON).with_name("runlog")
STEPS, LINES = 2_000_000, 1_000_000


def generated(module, kind, count, suffix):
    if not (path := FOLDER / f"{kind}-{count}{suffix}").exists():
        with tempfile.TemporaryDirectory(dir=FOLDER) as draft:  # half a file must not be kept for the next time
            run([PYTHON, "-m", f"tests.benchmarks.{module}", kind, Path(draft, path.name), count])
            Path(draft, path.name).rename(path)
    return path


def made(kind, steps):
    return generated("data", kind, steps, {"sweep": "", "events": ".tfevents"}.get(kind, ".jsonl"))


def peer(tool, path):
    return [PYTHON, "-m", "tests.benchmarks.peers", tool, path]


def validate(path):
    return [RUNLOG, "validate", path, "--format", "json"]


def findings(measured):
    (only,) = json.loads(measured.output)["runs"]
    return {each["rule"]: each["count"] for each in only["findings"]}


def agree(path, *peers):
    (only,) = json.loads(run([RUNLOG, "summarize", path, "--format", "json"]).output)["runs"]
    keys = ("steps/count", "latency/p50_ms", "latency/p99_ms", "loss/min", "loss/non_finite")
    ours = [only["metrics"][key] for key in keys]
    for theirs in (json.loads(each.output) for each in peers):
        assert all(map(math.isclose, ours, theirs)), f"runlog says {ours}, a peer {theirs}"


def report(work, value, unit, target=None, at_least=False, detail=""):
    verdict = "" if target is None else "ok" if (value >= target if at_least else value <= target) else "MISSED"
    wanted = "" if target is None else f"{'>=' if at_least else '<='} {target:g}{unit}"
    print(
        f"{work:<46}{f'{value:,.{0 if value >= 100 else 2}f}{unit}':>11}  {wanted:<12}{verdict:<7}{detail}", flush=True
    )


def ratio(work, ours, theirs, target=None, at_least=False):
    report(work, ours.wall_s / theirs.wall_s, "x", target, at_least, f"{ours.wall_s:.2f} s / {theirs.wall_s:.2f} s")


def jsonl():
    clean, nan, junk = (made(kind, STEPS) for kind in ("clean", "nan", "junk"))
    commands = [
        peer("polars", clean),
        *map(validate, (clean, nan, junk)),
        [RUNLOG, "summarize", clean],
        peer("duckdb", clean),
    ]
    polars, ours, with_nan, with_junk, summary, duckdb = in_turn(commands, ROUNDS)
    pandas = run(peer("pandas", clean))
    agree(clean, polars, duckdb, pandas)
    assert (findings(ours), findings(with_nan), findings(with_junk)) == (
        {},
        {"non-finite": STEPS // 2},
        {"skipped-line": STEPS // 100},
    )
    assert "┌" in summary.output, "nothing was plotted"
    ratio("validate / Polars, 2M clean steps", ours, polars, 1.6)
    ratio("  half the losses NaN", with_nan, polars, 2)
    ratio("  1% junk lines", with_junk, polars, 2.5)
    ratio("summarize with plots and detectors / Polars", summary, polars, 1.8)
    ratio("DuckDB / Polars", duckdb, polars)
    ratio("pandas / validate", pandas, ours, 5, at_least=True)
    report("validate's peak memory, 2M steps", ours.peak_mib, " MiB", 500, detail=f"Polars {polars.peak_mib:.0f} MiB")
    report("summarize's peak memory, 2M steps", summary.peak_mib, " MiB", 400)


def plot():
    path = made("clean", STEPS // 2)
    checked, drawn = in_turn([validate(path), [RUNLOG, "plot", path, "--smooth", 0.99]], ROUNDS)
    assert "smoothed" in drawn.output
    detail = f"{drawn.cpu_s:.2f} s / {checked.cpu_s:.2f} s"
    report("plot --smooth / validate, CPU, 1M steps", drawn.cpu_s / checked.cpu_s, "x", 2, detail=detail)


def scale():
    large = made("clean", 10 * STEPS)
    at_2m, at_20m = in_turn([validate(made("clean", STEPS)), validate(large)], min(3, ROUNDS))
    assert findings(at_20m) == {}
    ratio("validate, 20M steps / 2M", at_20m, at_2m, 11)
    report("validate's peak memory, 20M steps", at_20m.peak_mib, " MiB", 2560)
    report("summarize's peak memory, 20M steps", run([RUNLOG, "summarize", large]).peak_mib, " MiB", 2560)


def printed(kind, lines):
    return [RUNLOG, "summarize", generated("console", kind, lines, ".log")]


def console():
    commands = [printed(kind, LINES) for kind in ("stamped", "bars", "chatter")]
    script, stamped, bars, chatter = in_turn([peer("regex", commands[0][-1]), *commands], ROUNDS)
    agree(commands[0][-1], script)
    assert "1 to 1,000,000 of 1,000,000" in bars.output and "0 to 99" in chatter.output
    ratio("summarize / a regex script, 1M console lines", stamped, script, 2)
    ratio("  1M redraws of tqdm", bars, script, 2)
    ratio("  1M lines of NCCL's chatter", chatter, script, 1)
    for kind, at_1m in (("stamped", stamped), ("bars", bars)):
        ratio(f"summarize, 10M lines / 1M, {kind}", at_10m := run(printed(kind, 10 * LINES)), at_1m, 11)
        report("  its peak memory", at_10m.peak_mib, " MiB", 1024)
    large = run(command := printed("chatter", 20 * LINES))
    ratio("summarize, 20M lines / 1M, chatter", large, chatter, 22)
    report(f"  its peak memory, for {os.path.getsize(command[-1]) / 1e9:.1f} GB", large.peak_mib, " MiB", 400)


def samples():
    (ours,) = in_turn([printed("samples", LINES)], min(3, ROUNDS))
    assert "0 to 99,999" in ours.output
    detail = f"{ours.cpu_s:.2f} s of CPU, {ours.peak_mib:.0f} MiB"
    report("summarize, 1M lines that never repeat", LINES / ours.wall_s, " lines/s", 100_000, True, detail)


def start():
    ours, polars = in_turn([validate(made("clean", 100)), [PYTHON, "-c", "import polars"]], 4 * ROUNDS)
    ratio("validate on 100 steps / import polars", ours, polars, 2)
    completing = {"_RUNLOG_COMPLETE": "complete_bash", "COMP_WORDS": "runlog su", "COMP_CWORD": "1"}
    traced = f"{PYTHON} -X importtime {RUNLOG}"
    imports = run(["sh", "-c", f"{traced} --help 2>&1"]).output + run(["sh", "-c", f"{traced} 2>&1"], completing).output
    assert "typer" in imports and "summarize" in imports
    report("Polars and plotext loaded by --help and Tab", sum(name in imports for name in ("polars", "plotext")), "", 0)


def events():
    path = made("events", 200_000)
    (ours,), theirs = in_turn([[RUNLOG, "summarize", path, "--format", "json"]], ROUNDS), run(peer("tensorboard", path))
    agree(path, theirs)
    ratio("EventAccumulator / summarize, 1.4M scalars", theirs, ours, 20, at_least=True)


def sweep():
    many, one = in_turn([[RUNLOG, "summarize", made(kind, 1_000_000)] for kind in ("sweep", "clean")], ROUNDS)
    assert "1,000 runs, 0 with errors" in many.output
    ratio("summarize, 1,000 runs of 1,000 steps / 1 of 1M", many, one, 2.7)
    report("  its peak memory", many.peak_mib, " MiB", detail=f"one run {one.peak_mib:.0f} MiB")


def folder():
    command = [RUNLOG, "summarize", generated("folder", "jobs", 700, ""), "--format", "json"]
    ours, polars = in_turn([command, [PYTHON, "-c", "import polars"]], ROUNDS)
    said = json.loads(ours.output)
    assert (len(said["runs"]), len(said["skipped"])) == (10, 700)
    detail = f"{ours.cpu_s:.2f} s / {polars.cpu_s:.2f} s"
    report("CPU, 700 logs without a run / import polars", ours.cpu_s / polars.cpu_s, "x", 60, detail=detail)


def trace():
    for kind, suffix in (("indented", ".json"), ("one_line", ".json"), ("indented", ".json.gz")):
        path = generated("traces", kind, 200, suffix)
        ours, bare = in_turn([[RUNLOG, "summarize", path], peer("json", path)], ROUNDS)
        assert "idle 50.0%" in ours.output
        detail = f"{ours.cpu_s:.2f} s / {bare.cpu_s:.2f} s"
        report(f"CPU, 200 MB {kind}{suffix} / json.load", ours.cpu_s / bare.cpu_s, "x", 0.8, detail=detail)
        report("  its peak memory", ours.peak_mib, " MiB", 400, detail=f"json.load {bare.peak_mib:.0f} MiB")
    with_stacks = run([RUNLOG, "summarize", generated("traces", "with_stacks", 200, ".json")])
    report("  with 600 MB of Python stacks added", with_stacks.peak_mib, " MiB", 400)
    if importlib.util.find_spec("hta"):
        path = generated("traces", "indented", 50, ".json")
        ours, theirs = in_turn([[RUNLOG, "summarize", path], peer("hta", path)], 1)
        assert abs(json.loads(theirs.output.splitlines()[-1])[0] - 50) < 0.5
        detail = f"{theirs.cpu_s:.2f} s / {ours.cpu_s:.2f} s; {theirs.peak_mib:.0f} MiB / {ours.peak_mib:.0f} MiB"
        report("CPU, HolisticTraceAnalysis / summarize, 50 MB", theirs.cpu_s / ours.cpu_s, "x", detail=detail)


@contextlib.contextmanager
def growing(kind, count):
    shutil.rmtree(folder := FOLDER / kind, ignore_errors=True)
    command = [PYTHON, "-m", "tests.benchmarks.data", kind, folder, str(count)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            yield folder
        finally:
            writer.kill()


def screen():
    with growing("jobs", 1) as folder:
        commands = [RUNLOG, "watch", folder], [Path(PYTHON).with_name("nvitop"), "--monitor", "--interval", 1]
        ours, theirs = (on_a_terminal(command, gpus(count=8), seconds=60) for command in commands)
    assert "H100" in ours.output and "of 9,000" in ours.output and "H100" in theirs.output
    shares = [100 * each.cpu_s / each.wall_s for each in (ours, theirs)]
    detail = "{:.1f}% / {:.1f}%".format(*shares)
    report("watch's CPU / nvitop's, a run and 8 GPUs", shares[0] / shares[1], "x", 1, detail=detail)


def board():
    with growing("jobs", 50) as folder:
        ours = on_a_terminal([RUNLOG, "watch", folder], gpus(count=8), seconds=120)
    assert "50 running" in ours.output and re.search(r"1,1\d\d/9,000", ours.output)
    report("watch's CPU, a board of 50 live logs", 100 * ours.cpu_s / ours.wall_s, "%", 15)


def watch():
    costs_ms = json.loads(run([PYTHON, "-m", "tests.benchmarks.inner", "key_ms", made("clean", 1_000_000)]).output)
    first_ms, last_ms = map(max, zip(*costs_ms.values()))
    report("the slowest key's frame, 1M steps", first_ms, " ms", 100, detail=f"every chart by {last_ms:.0f} ms")
    short_ms, long_ms = (
        float(run([PYTHON, "-m", "tests.benchmarks.inner", "refresh_ms", made("clean", steps)]).output)
        for steps in (1000, 1_000_000)
    )
    report(
        "a refresh after 1M steps / after 1,000",
        long_ms / short_ms,
        "x",
        1.5,
        detail=f"{long_ms:.1f} ms / {short_ms:.1f} ms",
    )


def ranks():
    with growing("ranks", 1000) as folder:
        ours = run([RUNLOG, "watch", folder, "--duration", 120, "--format", "json"], gpus("no-driver"))
    events = [json.loads(line) for line in ours.output.splitlines()]
    times_s = [each["time"] for each in events if each["type"] == "steps"]
    assert events[-1]["metrics"]["steps/ranks"] == 512 and events[-1]["metrics"]["steps/count"] > 1090
    refresh = f"a refresh every {(times_s[-1] - times_s[0]) / (len(times_s) - 1):.1f} s"
    report("watch's CPU, 512 rank files for 2 minutes", 100 * ours.cpu_s / ours.wall_s, "%", 15, detail=refresh)
    report("  its peak memory", ours.peak_mib, " MiB", 400)


PACED = """
import time
began_s = time.monotonic()
for step in range(60_000):
    time.sleep(max(0, began_s + step / 1000 - time.monotonic()))
    print(f"step {step} | loss {2 + 6 / (1 + step / 50) ** 0.5 + step % 7 / 100:.4f} | lr 3.0e-04", flush=True)
"""


def wrapped(*command):
    shutil.rmtree(FOLDER / "job", ignore_errors=True)
    return [RUNLOG, "run", "--out", FOLDER / "job", "--", *command]


def job_metrics():
    return json.loads(run([RUNLOG, "summarize", FOLDER / "job", "--format", "json"]).output)["runs"][0]["metrics"]


def job():
    def start_s(command):
        began_s = time.time()
        return float(run(command).output) - began_s

    now = ["date", "+%s.%N"]
    delays_s = [start_s(wrapped(*now)) - start_s(now) for _ in range(2 * ROUNDS)]
    report("run: the job starts later by", statistics.median(delays_s), " s", 0.3)

    bare, ours = (run(command, gpus(count=8)) for command in ([PYTHON, "-c", PACED], wrapped(PYTHON, "-c", PACED)))
    assert ours.output == bare.output and job_metrics()["steps/count"] == 60_000
    share = (ours.cpu_s - bare.cpu_s) / ours.wall_s
    detail = f"{ours.wall_s:.2f} s / {bare.wall_s:.2f} s; {share:.0%} of a core"
    report("run: added time, 1,000 lines a second", 100 * (ours.wall_s / bare.wall_s - 1), "%", 3, detail=detail)

    flood = "yes 'node-1:4242 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM' | head -c 500000000"
    counted = ["sh", "-c", '"$@" | wc -c', "sh"]
    bare, ours = (run(counted + command) for command in (["sh", "-c", flood], wrapped("sh", "-c", flood)))
    assert int(ours.output) == 500_000_000 == os.path.getsize(next(FOLDER.glob("job/*/output.log")))
    report("run: output passed through", 500 / ours.wall_s, " MB/s", 50, True, f"bare {500 / bare.wall_s:,.0f} MB/s")

    slow = "import time\nfor step in range(120): time.sleep(1); print(f'step {step} loss {4 - step / 50:.3f}')"
    ours = run(wrapped(PYTHON, "-c", slow), gpus(count=8))
    assert (job_metrics()["gpu/count"], job_metrics()["steps/count"]) == (8, 120)
    report("run: its CPU, 8 GPUs for 2 minutes", 100 * ours.cpu_s / ours.wall_s, "%", 3)

    log = FOLDER / "followed.log"
    command = wrapped("sh", "-c", f'"$@" > {log}', "sh", PYTHON, "-uc", slow)
    ours = run([*command[:2], "--follow", log, *command[2:]], gpus(count=8))
    assert job_metrics()["steps/count"] == 120
    report("run: its CPU, the same with --follow", 100 * ours.cpu_s / ours.wall_s, "%", 3)


def logger():
    (path := FOLDER / "logged.jsonl").unlink(missing_ok=True)
    report(
        "StepLogger, a step",
        float(run([PYTHON, "-m", "tests.benchmarks.inner", "logger_us", path], gpus(count=1)).output),
        " us",
        100,
    )


PARTS = {
    part.__name__: part
    for part in (
        jsonl,
        plot,
        scale,
        console,
        samples,
        start,
        events,
        sweep,
        folder,
        trace,
        watch,
        screen,
        board,
        ranks,
        job,
        logger,
    )
}

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
parser.add_argument("--rounds", type=int, default=5, help="how often each command runs; the median counts")
parser.add_argument("--data", type=Path, help="keep the generated files in this folder, for the next time")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
with tempfile.TemporaryDirectory(prefix="runlog-benchmark-") as scratch:
    FOLDER, ROUNDS = arguments.data or Path(scratch), arguments.rounds
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for warming in ([RUNLOG, "summarize", made("clean", 1000)], [RUNLOG, "watch", made("clean", 100), "--count", 1]):
        run(warming)  # so that bytecode is cached
    for name in arguments.parts or PARTS:
        PARTS[name]()
