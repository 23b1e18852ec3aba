"""One training, printed in many ways. Each must give the figures that it holds, and no others."""

import tomllib
from pathlib import Path

import pytest

from tests.support import has, summary

IDIOMS = tomllib.loads(Path(__file__).with_name("idioms.toml").read_text("utf-8"))
EPOCHS, BATCHES, STEP_S = 6, 100, 0.5


def minutes_and_seconds(seconds):
    return f"{seconds // 60:02}:{seconds % 60:02}"


def figures_at(epoch, batch):
    step = BATCHES * (epoch - 1) + batch
    loss, acc, elapsed_s = round(0.3 + 3 / (1 + step / 150), 4), round(0.9 - 0.5 / (1 + step / 100), 4), step // 2
    return {
        "epoch": epoch,
        "epoch_from_0": epoch - 1,
        "batch": batch,
        "step": step,
        "loss": loss,
        "part": round(0.6 * loss, 4),
        "rest": round(0.4 * loss, 4),
        "val": round(loss + 0.25, 4),
        "acc": acc,
        "pct": round(100 * acc, 2),
        "elapsed_s": elapsed_s,
        "time": f"10:{minutes_and_seconds(elapsed_s)}",
        "stamp": f"2026-03-04 10:{minutes_and_seconds(elapsed_s)},000",
        "elapsed": f"0:{minutes_and_seconds(elapsed_s)}",
        "in_epoch": f"0:{minutes_and_seconds(batch // 2)}",
    }


def printed(idiom):
    events = [("opening", 1, 0)]
    for epoch in range(1, EPOCHS + 1):
        batches = [("batch", epoch, batch) for batch in range(20, BATCHES + 1, 20)]
        events += [("heading", epoch, 0), *batches, ("closing", epoch, BATCHES)]
    return "".join(idiom[part].format(**figures_at(*at)) + "\n" for part, *at in events if part in idiom)


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom(name):
    idiom = IDIOMS[name]
    report = summary(printed(idiom))
    step_ms = 1000 * STEP_S * (1 if idiom["last"] == EPOCHS * BATCHES else BATCHES)
    held = {"loss": ("loss/last", 0.9), "val": ("loss/val_last", 1.15), "time": ("latency/p50_ms", step_ms)}
    has(report, {"steps/last": idiom["last"], "steps/resumes": 0})
    has(report, {key: value if word in idiom["gives"] else None for word, (key, value) in held.items()}, rel=0.001)
    assert not report.trainings


WRAPPINGS = {
    "srun": "0: {}",
    "torchrun": "[default0]:{}",
    "mpirun": "[1,0]<stdout>:{}",
    "Ray": "\x1b[36m(RayTrainWorker pid=4242)\x1b[0m {}",
    "Docker Compose": "trainer-1  | {}",
    "a logger with its name last": "INFO - __main__ -   {}",
    "a colour": "\x1b[32m{}\x1b[0m",
}


@pytest.mark.parametrize("name", IDIOMS)
def test_a_prefix_or_a_colour_changes_no_figure(name):
    text = printed(IDIOMS[name])
    keys = ("steps/last", "loss/last", "loss/val_last", "latency/p50_ms", "score/last")
    wanted = {key: summary(text).metrics[key] for key in keys}
    for wrapping, form in WRAPPINGS.items():
        if "INFO" not in form or "INFO" not in text:
            report = summary("".join(f"{form.format(line)}\n" for line in text.splitlines()))
            assert {key: report.metrics[key] for key in keys} == wanted, wrapping
