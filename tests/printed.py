"""What trainers and launchers print, for tests of console logs."""

import math


def clock(seconds):
    return f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"


def bar(count, total, step_s, label="", after="", first=0):
    """One redraw of tqdm. `first` is the count at which this process began."""
    rate = "?it/s" if count == first else f"{step_s:5.2f}s/it" if step_s > 1 else f"{1 / step_s:5.2f}it/s"
    times = f"{clock((count - first) * step_s)}<{'?' if count == first else clock((total - count) * step_s)}"
    filled = "█" * (10 * count // total)
    return f"\r{label}{100 * count // total:3}%|{filled:10}| {count}/{total} [{times}, {rate}{after}]"


def loss_at(step):
    return round(1 + 4 / math.sqrt(1 + step / 10), 4)


def trainer_record(step, total):
    return str({"loss": loss_at(step), "grad_norm": 0.9, "learning_rate": 1e-05, "epoch": round(step / total, 2)})


def trainer(last, total=100, every=10, step_s=2.5, first=0, with_records=True):
    """Hugging Face's Trainer, with both streams in one file."""
    text = bar(0, total, step_s)
    for step in range(first + 1, last + 1):
        text += bar(step, total, step_s, first=first)
        if with_records and step % every == 0:
            text += f"\r{' ' * 60}\r{trainer_record(step, total)}\n{bar(step, total, step_s, first=first)}"
    return text


def lines(line, count=6):
    return "".join(f"{line(n)}\n" for n in range(1, count + 1))


def loop(first, last, total=1000, prefix=""):
    return "".join(f"{prefix}step {n}/{total} | loss {loss_at(n)} | dt 250.0ms\n" for n in range(first, last + 1))


def traceback(error, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 80, in <module>', "    main()", error]
    return "".join(f"{prefix}{line}\n" for line in lines)


OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***\n"


def torchrun_failure(rank, code):
    failed = (
        f"E0102 03:04:05.000 api.py:869] failed (exitcode: {code}) local_rank: {rank} (pid: 99) of binary: python\n"
    )
    return failed + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
