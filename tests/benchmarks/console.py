"""Makes console logs for the benchmark: python -m tests.benchmarks.console KIND PATH LINES"""

import random
import sys
import time

from tests.benchmarks.data import steps
from tests.benchmarks.folder import WORDS

CHUNK_LINES = 100_000
TRAINING_WORDS = "loss step score epoch test accuracy memory error".split()


def _clock(seconds):
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes:02}:{seconds:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def stamped(first, count, total):
    for step, loss, norm, lr, rate, _, wall_ms in steps(first, count).iter_rows():
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(1.7e9 + step // 4))
        yield (
            f"{stamp},{step % 4 * 250:03} - train - INFO - step {step} | loss {loss:.4f} | grad_norm {norm:.3f} "
            f"| lr {lr:.2e} | step_time {wall_ms:.1f}ms | tokens/s {rate:.0f}\n"
        )


def bars(first, count, total):
    """tqdm's, with the loss after it."""
    for step, loss, *_, wall_ms in steps(first + 1, count).iter_rows():
        eighths = 80 * step // total
        filled = "█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()
        times = f"{_clock(step / 4)}<{_clock((total - step) / 4)}, {1000 / wall_ms:5.2f}it/s"
        yield f"\rTraining: {100 * step // total:3}%|{filled:10}| {step}/{total} [{times}, loss={loss:.3g}]"


def chatter(first, count, total):
    """NCCL's, with addresses that never repeat, and then a few steps."""
    for n in range(first, first + count):
        prefix = f"node-{n % 64}:{4000 + n % 977}:{5000 + n % 983} [{n % 8}] NCCL INFO"
        address = f"0x7f{n * 2654435761 % 2**40:010x}"
        yield (
            f"{prefix} Channel {n % 32:02}/0 : {n % 512}[{n % 8}] -> {(n + 1) % 512}[{(n + 1) % 8}] via P2P/CUMEM\n",
            f"{prefix} AllReduce: opCount {n:x} sendbuff {address} recvbuff {address} count {n % 99991} datatype 7\n",
            f"{prefix} comm {address} rank {n % 512} nranks 512 cudaDev {n % 8} busId {n % 241:x}000 - Init COMPLETE\n",
        )[n % 3]
    yield from stamped(0, 100, 100) if first + count == total else ()


def _sentence(rng):
    """Make a sentence with one to three numbers. One in five has a word that training logs use too."""
    words = rng.choices(WORDS, k=rng.randrange(6, 25))
    words += [rng.choice((str(rng.randrange(2000)), f"{rng.uniform(0, 100):.2f}")) for _ in range(rng.randrange(1, 4))]
    if rng.random() < 0.2:
        words.append(rng.choice(TRAINING_WORDS))
    rng.shuffle(words)
    return " ".join(words).capitalize() + "."


def samples(first, count, total):
    """Yield a step in every ten lines, and between them generated text, hashes and paths that never repeat."""
    rng = random.Random(first)
    for step_line in stamped(first // 10, count // 10, total // 10):
        yield step_line
        for opening in ("Prompt: ", "Completion: ", "", "", "user: ", "assistant: ", f"[sample {rng.randrange(64)}] "):
            yield f"{opening}{_sentence(rng)}\n"
        yield f"request {rng.getrandbits(128):032x} returned {rng.randrange(900)} characters\n"
        yield f"reading /data/{rng.choice(WORDS)}/{rng.getrandbits(48):012x}/part-{rng.randrange(999)}.parquet\n"


if __name__ == "__main__":
    lines_of, path, total = globals()[sys.argv[1]], sys.argv[2], int(sys.argv[3])
    with open(path, "w", encoding="utf-8") as file:
        for first in range(0, total, CHUNK_LINES):
            file.writelines(lines_of(first, min(CHUNK_LINES, total - first), total))
