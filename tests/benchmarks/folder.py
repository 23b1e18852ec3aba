"""Writes a folder of jobs, few of which train: python -m tests.benchmarks.folder jobs FOLDER COUNT"""

import random
import sys
from pathlib import Path

WORDS = (
    "the a of and to in is that it for on with as was by at from this which river market letter window answer "
    "number seven garden travel morning paper table question because between small large first second time"
).split()


def served(rng):
    """Yield about 80 kB of an inference job's output: lines that every job prints, and samples that never repeat."""
    for request in range(250):
        stamp = f"2026-03-04 05:{request // 60:02}:{request % 60:02}"
        yield f"{stamp} INFO request {request} took {rng.uniform(0, 20):.2f} s, {rng.randrange(900)} tokens\n"
        for part in ("Prompt", "Reply"):
            yield f"{part}: {' '.join(rng.choices(WORDS, k=rng.randrange(8, 36)))}\n"


def jobs(folder, count):
    folder.mkdir()
    for job in range(count):
        (folder / f"serve_{job}.log").write_text("".join(served(random.Random(job))))
    for job in range(10):
        lines = (f"step {step} loss {2 + job / 10 + 4 / step:.4f}\n" for step in range(1, 1001))
        (folder / f"train_{job}.log").write_text("".join(lines))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
