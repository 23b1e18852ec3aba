import math

import pytest

import runlog
from tests.support import GIB, MIB, TRACKERS, finding, has, load, summary

LOGS = {
    "home-made": (
        "step 10 | loss 2.3 | 120ms\nstep 20 | loss 2.1 | 140ms\n",
        {"steps/last": 20, "loss/last": 2.1, "latency/p50_ms": 130},
    ),
    "equals signs": (
        "INFO:train: model=gpt step=1 loss=2.5 lr=3e-4 tokens/s=12,500\nINFO:train: "
        "model=gpt step=2 loss=nan lr=3e-4 tokens/s=12,500\n",
        {"loss/first": 2.5, "loss/last": math.nan, "throughput/tokens_per_sec": 12500},
    ),
    "epochs only": (
        "Epoch 1/2, Train Loss: 0.9, Val Loss: 1.1\nEpoch 2/2, Train Loss: 0.7, Val Loss: 1.0\n",
        {"steps/last": 2, "loss/last": 0.7, "loss/val_last": 1.0},
    ),
    "a step within each epoch": (
        "".join(
            f"Epoch [{epoch}/2], Step [{step}/300], Loss: {3 / epoch}\n" for epoch in (1, 2) for step in (100, 200, 300)
        ),
        {"steps/count": 6, "steps/last": 600, "steps/resumes": 0},
    ),
    "meters": (
        "Epoch: [0]  [ 0/20]  eta: 0:01:00  lr: 0.1  loss: 6.9 (6.9)  time: 0.50  data: 0.10  max mem: 1024\n"
        "Epoch: [0]  [10/20]  eta: 0:00:30  lr: 0.1  loss: 6.1 (6.5)  time: 0.50  data: 0.10  max mem: 2048\n"
        "Test:  [0/5]  loss: 9.9 (9.9)  time: 0.2\n",
        {
            "steps/count": 2,
            "loss/last": 6.1,
            "latency/p50_ms": 500,
            "loss/val_last": None,
            "memory/peak_bytes": 2 * GIB,
        },
    ),
    "a label before the loss": (
        "".join(
            f"Epoch {n}/2\n----\nTrain set: Average loss: {1 / n}\nVal - Loss: {n}.5, time: 9.0s\n" for n in (1, 2)
        ),
        {"steps/count": 2, "loss/last": 0.5, "loss/val_last": 2.5, "loss/val_best": 1.5, "latency/p50_ms": None},
    ),
    "a label after the counter": (
        "test - INFO - Epoch 1 | Train | Loss: 0.9\ntest - INFO - Epoch 1 | Val | Loss: "
        "1.2\ntest - INFO - Epoch 2 | Train | Loss: 0.5\n",
        {"steps/count": 2, "loss/last": 0.5, "loss/val_last": 1.2},
    ),
    "Keras": (
        "".join(
            f"Epoch {n}/2\n 1/50 [>....] - ETA: 9s - loss: 9.0\b\b\r50/50 [=====] - 2s 40ms/step - loss: "
            f"0.{n} - val_loss: 1.{n}\n"
            for n in (1, 2)
        )
        + "9/9 [=====] - 0s 5ms/step - loss: 7.0\n",
        {"steps/last": 100, "steps/superseded": 0, "loss/last": 0.2, "loss/val_last": 1.2, "time/productive_s": 4},
    ),
    "a bare norm, and times in brackets": (
        "step 1: train loss 4.2 | norm: 2.0 (200.5 ms, 1000 tok/s)\nstep 2: train loss 4.1 | norm: "
        "nan (200.5 ms, 1000 tok/s)\n",
        {"grad_norm/non_finite": 1, "latency/p50_ms": 200.5, "throughput/tokens_per_sec": 1000},
    ),
    "step, split and loss": ("0 val 10.9\n0 train 10.5\n1 train 10.1\n", {"steps/count": 2, "loss/val_last": 10.9}),
    "nanoGPT": (
        "step 0: train loss 9.0, val loss 4.4\niter 0: loss 4.5, time 900.00ms, mfu -100.00%\niter 1: loss 4.0, "
        "time 100.00ms, mfu 31.0%\n",
        {"steps/count": 2, "steps/superseded": 0, "loss/first": 4.5, "loss/val_last": 4.4, "latency/min_ms": 100},
    ),
    "modded-nanogpt": (
        'print0(f"step:{step}/{n} train_time:{ms:.0f}ms")\n# step:9/9 train_loss:1.0\n'
        "step:0/3 val_loss:10.8 train_time:0ms step_avg:nanms\nstep:1/3 train_time:900ms step_avg:nanms\n"
        "step:2/3 train_time:50ms step_avg:nanms\nstep:3/3 train_time:80ms step_avg:26.67ms\n"
        "step:4/4 train_time:100ms step_avg:25.00ms\npeak memory "
        "consumption: 2048 MiB\n",
        {
            "steps/count": 4,
            "loss/last": None,
            "loss/val_last": 10.8,
            "latency/max_ms": 30,
            "memory/peak_bytes": 2 * GIB,
        },
    ),
    "llm.c": (
        "step 1/9 | loss 11.0 (+nanz)| norm 15.0 (+nanz)| lr 1e-06 | 400.00 ms | 29.2% bf16 MFU | 1000 "
        "tok/s\nval loss 10.5\n"
        "eval: 1/2\reval: 2/2\rstep 2/9 | loss 10.0 (-1.2z)| norm 9.0 (+0.1z)| lr 2e-06 | 400.00 ms | 29.2% "
        "bf16 MFU | 1000 tok/s\n",
        {"steps/count": 2, "loss/non_finite": 0, "grad_norm/max": 15, "loss/val_last": 10.5, "throughput/tokens": 800},
    ),
    "llm.c main.log": (
        "s:0 tel:11.0\ns:0 trl:10.9 lr:0.000002 norm:15.2\ns:1 trl:10.5 lr:0.000004 norm:9.0\n",
        {"steps/count": 2, "loss/last": 10.5, "loss/val_last": 11, "grad_norm/max": 15.2},
    ),
    "nanochat": (
        "Step 00000 | Validation bpb: 0.69\n"
        "step 00001/00009 (0.4%) | loss: 1.7 | grad norm: 0.4 | lrm: 1.00 | dt: 500.00ms | tok/sec: "
        "737,578 | total time: 0.00m\n",
        {"steps/count": 1, "grad_norm/max": 0.4, "latency/p50_ms": 500, "throughput/tokens_per_sec": 737578},
    ),
    "torchtitan": (
        "".join(
            f"[rank0]:[titan] 2026-06-12 00:39:{second},500 - root - INFO - \x1b[31mstep: {step}  \x1b[32mloss: 5.9  "
            "grad_norm: 0.5  memory: 5.50GiB(17.6%)  tps: 1,198  tflops: 3.5  mfu: N/A\x1b[39m\n"
            for step, second in ((10, 10), (20, 13))
        )
        + "[rank0]:[titan] 2026-06-12 00:39:15,000 - root - INFO - validate step: 20  loss: 6.2  memory: "
        "1.00GiB(3%)  tps: 9,000\n",
        {
            "steps/count": 2,
            "latency/p50_ms": 300,
            "memory/peak_bytes": 5.5 * GIB,
            "throughput/tokens_per_sec": 1198,
            "loss/val_last": 6.2,
        },
    ),
    "Megatron": (
        "node1:   encoder_seq_length ..... 99\nnode1:   seq_length ............ 1000\n"
        + "".join(
            f"node0: steps: {step} loss: 77.0 iter time (s): 9.9\n"
            f"node1:  iteration {step}/ 500 | consumed samples: {8 * step} | elapsed time per iteration (ms): "
            "2000.0 | learning rate: 1.5E-04 "
            "| global batch size: 8 | lm loss: 1.0E+01 | loss scale: 4096.0 | grad norm: "
            "12.4 | number of nan iterations: 0 |\n"
            for step in (1, 2)
        )
        + "node0: [Rank 0] (after 1 iterations) memory (MB) | allocated: 100.0 | max allocated: "
        "300.0 | reserved: 400.0 | max reserved: 500.0\n"
        + "node1:  validation loss at iteration 2 | lm loss value: 9.5E+00 | lm loss PPL: 1.3E+04 |\n"
        + "node1:  validation loss at iteration 2 on test set | lm loss value: 5.5E+00 |\n",
        {
            "steps/count": 2,
            "steps/superseded": 0,
            "loss/last": 10,
            "loss/val_last": 9.5,
            "throughput/tokens_per_sec": 4000,
            "memory/peak_bytes": 300 * MIB,
        },
    ),
    "a dict after a progress bar": (
        " 50%|##   | 5/10 [00:01<00:01, 4.5it/s]\r     \r{'loss': 2.5, 'grad_norm': nan, 'epoch': 0.5}\n"
        "100%|#####| 10/10 [00:02<00:00, 4.5it/s]{'loss': '2.25', 'grad_norm': '0.5', 'epoch': '1'}\n",
        {"steps/count": 2, "loss/last": 2.25, "grad_norm/non_finite": 1},
    ),
    "ranks": (
        "".join(
            f"[rank{rank}]: step {step} loss {2 + rank}.0 step_time {100 + rank}ms\n"
            for step in (1, 2)
            for rank in (0, 1)
        ),
        {"steps/count": 2, "steps/ranks": 2, "loss/last": 2.5, "latency/p50_ms": 101},
    ),
    "after a long preamble": (
        "NCCL INFO ring 00\n" * 20_000 + "iter 5: loss 4.0\niter 6: loss 3.0\n",
        {"steps/count": 2},
    ),
    "with its config as JSON": (
        '{"lr": 0.1, "layers": 4}\n' + "".join(f"step {n} loss 2.{n}\n" for n in range(4)),
        {"steps/count": 4},
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_console_logs(name):
    text, expected = LOGS[name]
    report = summary(text)
    assert report.format == "console"
    has(report, expected)


def test_rows_without_a_step_are_numbered_and_give_no_step_time():
    *unfinished, _closing_summary = (TRACKERS / "hf_trainer/console_stdout.txt").read_text().splitlines(keepends=True)
    report = summary("".join(unfinished))
    has(
        report,
        {
            "steps/count": 12,
            "loss/last": 3.376,
            "latency/p50_ms": None,
            "throughput/tokens_per_sec": 28160 / (7.5 - 0.5949),
        },
    )
    assert "numbered" in report.notes[0]


@pytest.mark.parametrize("tail", ["step 3 | loss 2.1 | time 1", "step 3 | loss 2"])
def test_a_cut_last_line_is_not_read(tail):
    report = summary("step 1 | loss 2.3 | time 120.5ms\nstep 2 | loss 2.2 | time 121.5ms\n" + tail)
    has(report, {"steps/count": 2})
    finding(report, "torn-tail", line=3)


def test_the_last_words_of_a_job_may_be_glued_to_a_record():
    report = summary(
        "step 1 loss 2.0\nstep 2 loss 1.9slurmstepd: error: *** JOB 7 ON n1 CANCELLED DUE TO TIME LIMIT ***\n"
    )
    has(report, {"loss/last": 1.9})
    assert (report.ending.cause, report.ending.line, report.ending.step) == ("time-limit", 2, 2)


def test_prose_is_no_log():
    with pytest.raises(runlog.RunlogError, match="runlog inspect"):
        load("Step 1 is to install it.\nThe loss of 3 days was a pity, said the team in step 2.\nloss = 0.0\n")


def test_an_evaluations_mean_is_preferred_to_its_first_batch():
    text = "".join(
        f"epoch {n} train step 0 loss {4 - n / 2}\nepoch {n} train step 50 loss {3.8 - n / 2:.1f}\n"
        f"epoch {n} val step 0 loss {5 - n / 2}\nend of epoch {n}: val loss_avg {4.25 - n / 2}\n"
        for n in range(1, 5)
    )
    has(summary(text), {"loss/val_last": 2.25})


def test_megatrons_peak_stands_above_the_first_step():
    peaks = "[Rank 0] (after 1 iterations) memory (MB) | allocated: 10.0 | max allocated: 30.5 | reserved: 40.0 "
    steps = "".join(f" iteration {n}/ 100 | lm loss: {9 - n}.5E+00 |\n" for n in range(1, 6))
    has(summary(f"{peaks}| max reserved: 42.0\n{steps}"), {"memory/peak_bytes": 30.5 * 2**20})


def test_a_distillation_term_is_not_the_loss():
    text = "".join(f"iter {n} | task loss: {9 - n}.5 | kd loss: 0.{n}\n" for n in range(1, 6))
    has(summary(text), {"loss/last": 4.5})


def test_a_hint_can_be_pasted_into_a_shell():
    text = "".join(f"iter {n} | image loss: {9 - n}.5 | text loss: 0.{n}\n" for n in range(1, 6))
    (hint,) = (note for note in summary(text).notes if "--map" in note)
    assert hint.endswith("--map 'train_loss=image loss' or --map 'train_loss=text loss'.")


def first_stage():
    return "".join(f"step {n} | loss {9 - n / 100:.2f} | dt 100ms\n" for n in range(200))


@pytest.mark.parametrize(
    ("line", "last_step", "last_loss"),
    [
        ("Step {n} | Training loss: 1.{n:02} | lr: 0.1", 29, 1.29),
        ("it {n} LR=0.1 L=nan", 29, None),
        ("batch {n} loss 1.{n:02} acc 0.5", 199, 7.01),  # a closing test that does not say so
    ],
)
def test_a_later_stage_with_other_lines_is_the_last_run(line, last_step, last_loss):
    text = first_stage() + "".join(f"{line.format(n=n)}\n" for n in range(30))
    has(summary(text), {"steps/last": last_step, "loss/last": last_loss})


def test_a_stage_that_counts_from_one_is_a_run_of_its_own():
    text = first_stage() + "".join(f"step {n} | loss {2 - n / 100:.2f} | dt 100ms\n" for n in range(1, 50))
    assert [each.metrics["steps/last"] for each in summary(text).trainings] == [199, 49]


def test_an_iteration_index_is_a_step():
    has(summary("".join(f"iteration index: {n}00, batch loss: {9 - n}.5\n" for n in range(1, 6))), {"steps/last": 500})


@pytest.mark.parametrize(
    ("evaluation", "severity"), [("Epoch(val) [{n}][7/7] acc/top1: 0.{n} time: 8.5\n", "note"), ("", "warning")]
)
def test_an_evaluation_without_a_loss_explains_a_pause(evaluation, severity):
    text = ""
    for n in range(1, 201):
        clock_s = 10 * n + 60 * ((n - 1) // 20)
        stamp = f"2026-01-02 03:{clock_s // 60:02}:{clock_s % 60:02}"
        text += f"{stamp} step {n} loss {3 - n / 100:.2f}\n" + evaluation.format(n=n) * (n % 20 == 0)
    assert [each.severity for each in summary(text).findings if each.rule == "periodic-stall"] == [severity]


@pytest.mark.parametrize("form", ["01/{}/25", "{}/01/25", "25/01/{}", "{}.01.2025", "2025.01.{}", "{}.01.25"])
def test_days_between_lines_count_in_every_form_of_date(form):
    stamps = [f"{form.format(day)} {hour}:00:00" for day, hour in [(20, 10), (20, 11), (20, 12), (22, 13), (22, 14)]]
    text = "".join(f"{stamp} step {n} loss {3 - n / 100:.3f}\n" for n, stamp in enumerate(stamps, 1))
    has(summary(text), {"latency/max_ms": 49 * 3600e3})


def test_a_loss_with_a_decimal_comma_is_not_cut_to_its_whole_part():
    report = summary("".join(f"step {n} loss 2,{99 - n}00 lr 0.1\n" for n in range(1, 30)))
    assert report.metrics["loss/last"] is None and "dead-loss" not in {each.rule for each in report.findings}
