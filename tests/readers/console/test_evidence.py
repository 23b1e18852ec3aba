"""Readings that no word settles, and that rest on how the numbers and the lines behave."""

import pytest

import runlog
from tests.printed import lines, loop, loss_at
from tests.support import MIB, alarms, has, notes, summary


def epochs(line, batches, count=6):
    return "".join(f"{line(epoch, batch)}\n" for epoch in range(1, count + 1) for batch in batches)


def keras(line):
    return lines(lambda n: f"Epoch {n}/6\n{line} - loss: {loss_at(n)}")


LOGS = {
    "an epoch's last batch in other words": (
        epochs(
            lambda e, b: f"[Training] {b}/9 {'8.5s/step' if b == 9 else 'ETA: 9s'} loss: {loss_at(9 * e + b)}",
            range(1, 10),
        ),
        {"steps/last": 54, "loss/last": loss_at(63), "latency/p50_ms": 8500},
    ),
    "a printed result, and not the running mean above it": (
        lines(
            lambda n: (
                f"Epoch: [{n}][50/50] Loss {loss_at(n)}\nTest: [0/196] Loss 9.0 (9.0)\n"
                f"Test: [190/196] Loss 7.0 (7.5)\ntest_loss {n}.5"
            )
        ),
        {"loss/val_last": 6.5},
    ),
    "a named error that rises from the start": (
        lines(lambda n: f"Epoch {n}: train_mse={loss_at(9 * n)} val_mse={n}.5"),
        {"loss/val_last": 6.5},
    ),
    "a checkpoint's message names no epoch of Keras": (
        lines(
            lambda n: (
                f"Epoch {n}/6\n50/50 [====] - ETA: 0s - loss: 9.5\nEpoch {n}: val_loss did not improve from 0.5\n"
                f"50/50 [====] - 35s 700ms/step - loss: {loss_at(n)} - val_loss: {n}.5"
            )
        ),
        {"steps/last": 300, "loss/last": loss_at(6), "loss/val_last": 6.5},
    ),
    "a count of NaNs is no loss": (
        loop(1, 6) + "Loss NaN/Inf batches: 0\nloss Inf count: 0\n",
        {"loss/last": loss_at(6)},
    ),
    "a padded epoch is no service's name": (
        lines(lambda n: f"{f'epoch_{n}':9} | loss {loss_at(n)}", 12),
        {"steps/count": 12, "steps/last": 12},
    ),
    "a blow-up early in a pass is no fresh start": (
        "".join(
            lines(lambda n, e=e: f"step {n}/40 loss {loss_at(40 * e + n) if 40 * e + n < 202 else 30.5}", 40)
            for e in range(8)
        ),
        {"steps/last": 320},
    ),
    "a running mean over nearly all of an evaluation": (
        lines(
            lambda n: (
                f"Epoch: [{n}][50/50] Loss {loss_at(n)}\nTest: [0/419] Loss 9.0 (9.0)\nTest: [400/419] Loss 7.0 ({n}.5)"
            )
        ),
        {"loss/val_last": 6.5},
    ),
    "a count in round brackets before the value": (
        lines(lambda n: f"Average loss at step ({n}00/601): {loss_at(n)}"),
        {"steps/last": 600, "loss/last": loss_at(6)},
    ),
    "a bare train beside a metric that falls too": (
        lines(lambda n: f"Epoch {n}: Train={loss_at(9 * n)} MAE={90 / n}"),
        {"loss/last": loss_at(54)},
    ),
    "numbered parts do not outweigh the loss": (
        lines(
            lambda n: f"step {n}\nloss_gen: {loss_at(n)}" + "".join(f"\nloss_real_{k}: 0.2{k}{n}5" for k in range(6))
        ),
        {"steps/last": 6, "steps/count": 6},
    ),
    "a lone loss takes the nearest count": (
        lines(lambda n: f"Grad overflow on iteration {n}", 9)
        + lines(lambda n: f"step={10 * n}, lr=0.1", 8)
        + "Epoch 1/1 with loss 0.5754\n",
        {"steps/last": 80},
    ),
    "a resume that repeats the last logged step": (
        loop(1, 6) + "Resuming from checkpoint out/5.pt\n" + loop(6, 9),
        {"steps/resumes": 1, "steps/last": 9},
    ),
    "an agent that prints only its count": (
        lines(lambda n: f"updates {n}/90 episodes, total num timesteps {3200 * n}/288000, FPS 311."),
        {"steps/last": 19200},
    ),
    "a thread's number is no step": (
        lines(lambda n: f"I0101 12:00:0{n}.000000 14014700000 loop.py:5] Epoch {n} loss {loss_at(n)}"),
        {"steps/last": 6},
    ),
    "a rare loss that says training is no remark": (
        lines(lambda n: f"batch {n}/3000 lr 0.001", 3000)
        + "train loss: 2.5\n"
        + lines(lambda n: f"batch {n}/3000 lr 0.001", 3000)
        + "train loss: 1.5\n",
        {"loss/last": 1.5},
    ),
    "another loss does not fill the gaps": (
        lines(lambda n: f"step {n} loss {loss_at(n)}" if n % 5 else f"step {n} total loss {50 + n}.5", 20),
        {"loss/last": loss_at(19)},
    ),
    "a validation line that ends an epoch of many like it": (
        lines(
            lambda n: (
                lines(lambda b: f"Epoch {n} loss: {loss_at(9 * n + b)}", 4) + f"Validation:\nEpoch {n} loss: 9.{n}"
            )
        ),
        {"loss/last": loss_at(58), "loss/val_last": 9.6},
    ),
    "a rising value beside a falling one is no loss": (
        lines(lambda n: f"Epoch {n}: train: {loss_at(9 * n)} val: 0.{n}5"),
        {"loss/last": loss_at(54), "loss/val_last": None},
    ),
    "Keras' evaluation after an epoch that did not close": (
        lines(lambda n: f"Epoch {n}/6\n50/50 [====] - ETA: 0s - loss: {loss_at(n)}")
        + "50/50 [====] - 5s 99ms/step - loss: 9.9\n",
        {"loss/last": loss_at(6)},
    ),
    "evaluations that count within the epoch, beside a global step": (
        lines(
            lambda n: (
                lines(lambda b: f"global_step={100 * n + 25 * b} loss={loss_at(4 * n + b)}", 4)
                + f"[Step 100] val_loss={n}.5"
            )
        ),
        {"loss/val_last": 6.5, "loss/val_best_step": 200},
    ),
    "a peak of memory in Chinese": (
        loop(1, 6) + "\u663e\u5b58\u5cf0\u503c 2.25 GB\n",
        {"memory/peak_bytes": 2304 * MIB},
    ),
    "a callback's message before Keras' closing line": (
        lines(
            lambda n: (
                f"Epoch {n}/6\n50/50 [====] - ETA: 0s - loss: {loss_at(n)}\nEpoch {n}: saving model\n"
                f"50/50 [====] - 35s 700ms/step - loss: {loss_at(n)}"
            )
        ),
        {"steps/last": 300, "latency/p50_ms": 700},
    ),
    "a fold is no step": (lines(lambda n: f"Fold {n}/6\nEpoch 1/1 - Loss: 0.{n}5"), {"steps/last": 1}),
    "a named loss after a logger's prefix": (
        lines(lambda n: f"step {n} loss {loss_at(n)}\nINFO:2026-03-05 23:34:2{n},174: Validation mel loss: {n}.5"),
        {"loss/val_last": 6.5},
    ),
    "a line below a heading, where every line repeats its epoch": (
        lines(lambda n: lines(lambda b: f"epoch {n} loss {loss_at(9 * n + b)}" + "\n..test.." * (b == 2), 4)),
        {"loss/val_last": None},
    ),
    "a bare loss that is printed twice as often": (
        lines(lambda n: f"Train loss: {loss_at(n)}\nloss: {loss_at(n):.2f}\nloss: 9.{n}"),
        {"loss/last": loss_at(6)},
    ),
    "a closing test under the validation's key": (
        lines(lambda n: f"step {n} loss {loss_at(n)}\n{ {'eval_loss': n + 0.5, 'epoch': n} }")
        + "Test results: {'eval_loss': 9.5}\n",
        {"loss/val_last": 6.5},
    ),
    "a bar that was over before the first loss": (
        "100%|#| 9000/9000 [00:01<00:00, 9000.00it/s]\n" * 3 + lines(lambda n: f"train loss = {loss_at(n)}"),
        {"steps/count": 6, "steps/last": None, "latency/p50_ms": None},
    ),
    "rewards of evaluations under a bare step": (
        lines(lambda n: f"Step: {8192 * n}\nMean test reward: {n}.5"),
        {"steps/last": 6 * 8192},
    ),
    "a counter between a key and its value": (
        lines(lambda n: f"Train Loss EPOCH {n}: {loss_at(n)}\nValid Loss EPOCH {n}: {n}.5"),
        {"steps/last": 6, "loss/last": loss_at(6), "loss/val_last": 6.5},
    ),
    "a validation loss without the word may rise again": (
        lines(lambda n: f"Epoch {n}: Train={loss_at(9 * n)}, Val={4 + (n - 4) ** 2 / 2 + (n == 6) * 4}"),
        {"loss/last": loss_at(54), "loss/val_last": 10},
    ),
    "a fraction under an unknown word": (
        epochs(lambda e, b: f"Epoch {e} dl: {b}/50 Loss: {loss_at(50 * e + b)}", range(10, 51, 10)),
        {"steps/last": 300},
    ),
    "a fraction after a percentage": (
        lines(lambda n: f"Training {10 * n}.0% {100 * n}/1000 | loss={loss_at(n)}"),
        {"steps/last": 600},
    ),
    "a count of right answers is no step": (
        lines(lambda n: f"Loss: {loss_at(n)} | Acc: {n}.5% ({n**3}/1000)"),
        {"steps/last": None},
    ),
    "a nameless count beside the epoch": (
        epochs(lambda e, b: f"[{e}/6] {30 * (e - 1) + b}), Loss: {loss_at(30 * e + b)}", (10, 20, 30)),
        {"steps/last": 180},
    ),
    "an outer count under an unknown word": (
        epochs(lambda e, b: f"cycle={e} step={b} loss={loss_at(4 * e + b)}", range(1, 5)),
        {"steps/last": 24, "steps/resumes": 0},
    ),
    "a count of samples is no step": (
        epochs(lambda e, b: f"Epoch {e} [{640 * b}/2000] loss {loss_at(3 * e + b)}", (1, 2, 3)),
        {"steps/last": 6},
    ),
    "counters joined by hyphens": (lines(lambda n: f"Epoch1-step{n}-loss={loss_at(n)}"), {"steps/last": 6}),
    "ordinals": (
        epochs(lambda e, b: f"{e}th epoch, {b}th mini-batch, loss is {loss_at(4 * e + b)}", range(1, 5)),
        {"steps/last": 24},
    ),
    "a count after a split": (
        lines(lambda n: f"Train {n}, loss: {loss_at(n)}\nTest {n}, loss: {n}.5"),
        {"steps/last": 6, "loss/last": loss_at(6), "loss/val_last": 6.5},
    ),
    "a count after a hash": (lines(lambda n: f"#{n}: reward: {n}.5"), {"steps/last": 6, "score/last": 6.5}),
    "an aside before a value": (
        lines(lambda n: f"step {100 * n} mean return (last 20) {n}.5"),
        {"steps/last": 600, "score/last": 6.5},
    ),
    "rewards without a counter": (lines(lambda n: f"Reward: {n}.5", 60), {"steps/count": 60, "steps/last": None}),
    "an epoch's mean, and not its first batch": (
        lines(lambda n: f"Epoch {n} Batch 0 Loss 9.{n}\nEpoch {n} Loss {loss_at(n)}"),
        {"loss/last": loss_at(6)},
    ),
    "an epoch that each rank prints": (
        epochs(lambda e, rank: f"epoch: {e} step: 250, loss is {loss_at(e) + rank}", range(10), count=3),
        {"steps/last": 3},
    ),
    "a second split on the line": (
        lines(
            lambda n: f"epoch {n} train (5.0 sec): loss={loss_at(n)}, acc=0.9 | valid (1.0 sec): loss={n}.5, acc=0.{n}"
        ),
        {"loss/val_last": 6.5, "score/last": 0.6, "latency/p50_ms": 5000},
    ),
    "blocks below headings": (
        lines(
            lambda n: (
                f"Epoch {n}\nMain loss: {loss_at(n)}\nBox loss: 0.{n}\nValidating\n\nMain loss: {n}.5\nBox loss: 1.{n}"
            )
        ),
        {"loss/last": loss_at(6), "loss/val_last": 6.5},
    ),
    "training after an evaluation's heading": (
        lines(lambda n: f"Iteration {n}, loss {loss_at(n)}" + ("\nTesting" if n % 3 == 0 else ""), 12),
        {"steps/count": 12, "loss/val_last": None},
    ),
    "a setting below a test's path": ('test_net: "lr.txt" 1\naverage_loss: 10\n' + loop(1, 5), {"loss/val_last": None}),
    "a loaded checkpoint's loss": (
        "Checkpoint: epoch=3 val_loss=0.61\n" + loop(1, 5, prefix="epoch 1 "),
        {"loss/val_last": None},
    ),
    "an evaluation's batches by their samples": (
        lines(
            lambda n: (
                f"Epoch {n} loss {loss_at(n)}\n"
                + "".join(f"Test Epoch {n} [{640 * b}/2000] loss 9.{b}\n" for b in (1, 2, 3))
                + f"Test set loss: {n}.5"
            )
        ),
        {"loss/val_last": 6.5},
    ),
    "a table behind a logger's prefix": (
        "2026-03-04 10:00:00 INFO main: Epoch | Train loss | Val loss\n"
        + lines(lambda n: f"2026-03-04 10:0{n}:00 INFO train: {n}  / 9 | {loss_at(n)} | {n}.5"),
        {"steps/last": 6, "loss/last": loss_at(6), "loss/val_last": 6.5, "latency/p50_ms": 60_000},
    ),
    "a remark between a loss and its step": (
        lines(lambda n: f"Training loss (for one batch) at step {200 * n}: {loss_at(n)}"),
        {"steps/last": 1200, "loss/last": loss_at(6)},
    ),
    "a rounded count that seems to stand still": (
        lines(lambda n: f"Epoch {n} Steps {4 + n // 8 * 2.1:.1f}M loss {loss_at(n)}", 80),
        {"steps/last": 25_000_000},
    ),
    "a last attempt that logs more often than its clock ticks": (
        lines(lambda n: f"Elapsed [0:{n // 6:02}:{n % 6}0], Iter [{100 * n}/99000], loss: {loss_at(n)}", 300)
        + lines(lambda n: f"Elapsed [0:00:{n // 10:02}], Iter [{200 + n}/99000], loss: {loss_at(3)}", 25),
        {"steps/last": 225, "latency/p50_ms": 100},
    ),
    "a detector's bar that a narrow terminal cut at first": (
        "Epoch GPU_mem box_loss cls_loss dfl_loss Instances Size\n"
        + lines(lambda n: f"  1/6  2G  {9 - n / 10}  2.5  1.5  35  640: 24", 20)
        + lines(lambda n: f"  {n}/6  2G  {7 - n}.0  0.5  0.25  35  640: 100% ━━━━ 50/50 10.0it/s 5.0s"),
        {"steps/last": 300, "loss/last": 1.75},
    ),
    "tables of changing widths, which open no job": (
        lines(
            lambda n: "\n".join(
                f"| {key:{18 + n % 3 // 2 + n % 7 // 6}} | {value:7} |"
                for key, value in [
                    ("rollout/ stats", ""),
                    ("mean reward", 5),
                    ("time elapsed", 9 * n),
                    ("frames done", 7),
                    ("total_timesteps", 64 * n),
                    ("loss", f"{loss_at(n):.3f}"),
                ]
            ),
            23,
        ),
        {"steps/last": 1472, "steps/resumes": 0},
    ),
    "a column of batches that starts again in each of many epochs": (
        "epoch,batch,loss\n" + epochs(lambda e, b: f"{e},{b},{loss_at(100 * e + b)}", range(20, 101, 20)),
        {"steps/last": 600, "steps/count": 30, "loss/last": loss_at(700)},
    ),
    "a `dt` that is a date": (
        lines(lambda n: f'{{"dt": "2026-03-04T10:0{n}:00", "step": {n}, "loss": {loss_at(n)}}}'),
        {"latency/p50_ms": 60_000},
    ),
    "a share that opens a name is no value": (
        lines(lambda n: f"step {n} loss {loss_at(n)}\nTest loss: 50%-fire-rate = 0.{n}"),
        {"loss/val_last": None},
    ),
    "a cross-entropy cut short": (lines(lambda n: f"epoch: {n}\tcross ent: {loss_at(n)}"), {"loss/last": loss_at(6)}),
    "a value after a dictionary": (
        lines(lambda n: f"Epoch {n} loss={loss_at(n)} by class={{'a': 0.5}} time=12.0s"),
        {"latency/p50_ms": 12_000},
    ),
    "memory on a line of its own": (
        lines(lambda n: f"step {n} loss {loss_at(n)}\nGPU mem | allocated={n}00.0MB reserved=900.0MB"),
        {"memory/peak_bytes": 600 * MIB},
    ),
    "a rate after two counts": (
        lines(lambda n: f"Step {n}; xent: {loss_at(n)}; 3000/3500 tok/s"),
        {"throughput/p50_tokens_per_sec": 3000},
    ),
    "a time of day is no duration": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)} done 10:0{n} PM"),
        {"latency/p50_ms": None},
    ),
    "a time that is as long after one step": (
        epochs(lambda e, b: f"epoch {e} [{b}/100] loss {loss_at(100 * e + b)} (3000.0 ms)", range(0, 100, 25)),
        {"latency/p50_ms": 3000},
    ),
    "Keras too quick for steps": (keras("8000/8000 [====] - 2s 250us/step"), {"steps/last": 6, "latency/p50_ms": 2000}),
    "Keras moving by batches": (
        keras(
            " 32/100 [>...] - ETA: 1s - loss: 9.0\r 64/100 [=>..] - ETA: 1s - loss: 9.0\r100/100 [====] - 3s 30ms/step"
        ),
        {"steps/last": 6, "latency/p50_ms": 3000},
    ),
    "Keras moving by steps": (
        "Using TensorFlow backend.\n" + keras("  1/100 [>...] - ETA: 1s - loss: 9.0\r100/100 [====] - 3s 30ms/step"),
        {"steps/last": 600, "latency/p50_ms": 30},
    ),
    "a resume that the job tells of": (
        loop(1, 20) + "Resuming from checkpoint out/20.pt\n" + loop(21, 30),
        {"steps/resumes": 1, "steps/last": 30},
    ),
    "a resume that is only a setting": (loop(1, 20) + "resume from: None\n" + loop(21, 30), {"steps/resumes": 0}),
    "training that resumes after each evaluation": (
        lines(lambda n: loop(10 * n - 9, 10 * n) + "Resuming training from step 5"),
        {"steps/resumes": 0},
    ),
    "a time that counts down": (
        lines(lambda n: f"step {n} loss {loss_at(n)} done in {130 - 10 * n}s", 12),
        {"latency/p50_ms": None},
    ),
    "a buffer that fills is no step": (lines(lambda n: f"loss {loss_at(n)} buffer {n}0/500"), {"steps/last": None}),
    "steps that are logged 32 apart": (
        epochs(lambda e, b: f"Epoch: [{e}][{b}/100] loss {loss_at(100 * e + b)}", (32, 64, 96)),
        {"steps/last": 596},
    ),
    "a bare split's value before training's loss": (
        lines(lambda n: f"step {n} | val 0.{n} | loss {loss_at(n)}"),
        {"loss/last": loss_at(6), "loss/val_last": None},
    ),
    "a bare split that rises is no loss": (
        lines(lambda n: f"Epoch {n} Train Loss: {loss_at(n)}, Val: 0.{n}"),
        {"loss/val_last": None},
    ),
    "training below an evaluation that opens some epochs": (
        epochs(
            lambda e, b: (
                (f"Epoch {e}\n" + ("Validating\n" if e % 2 == 0 else "") if b == 1 else "")
                + f"[{b}/3] loss {loss_at(3 * e + b)}"
            ),
            (1, 2, 3),
        ),
        {"steps/count": 18, "loss/val_last": None},
    ),
    "a validation loss from each of eight ranks": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)}" + 8 * f"\nVal loss: {n}.5"),
        {"loss/val_last": 6.5},
    ),
    "a key with a word in brackets": (
        lines(lambda n: f"step {n} loss (batch)={loss_at(n)}"),
        {"loss/last": loss_at(6)},
    ),
    "a loss over some steps": (
        lines(lambda n: f"Training loss per 100 training steps: {loss_at(n)}"),
        {"loss/last": loss_at(6)},
    ),
    "an epoch's loss is no epoch": (
        lines(lambda n: f"Epoch {n}\nTraining loss epoch: {loss_at(n)}"),
        {"steps/last": 6, "loss/last": loss_at(6)},
    ),
    "a score that names the split of the loss after it": (
        lines(
            lambda n: (
                f"[Epoch {n}] Training accuracy: 0.{n}. Loss: {loss_at(n)}\n"
                f"[Epoch {n}] Validation accuracy: 0.{n}. Loss: {n}.5"
            )
        ),
        {"loss/last": loss_at(6), "loss/val_last": 6.5},
    ),
    "a bare total that is the sum of its parts": (
        lines(lambda n: f"Epoch {n} | Total: {9 - n}.75 | PDE loss: {8 - n}.5 | Data loss: 1.25"),
        {"loss/last": 3.75},
    ),
    "a bare validation value on another scale": (
        lines(lambda n: f"Epoch {n}, Loss: {loss_at(n)}, Val: {99 - 9 * n}.5"),
        {"loss/val_last": None},
    ),
    "an epoch's length on its summary": (
        lines(
            lambda n: (
                "".join(f"iters: {b}, epoch: {n} | loss: {loss_at(n * b)}\n" for b in (100, 200))
                + f"Epoch: {n}, Steps: 264 | Train Loss: {loss_at(n)}"
            )
        ),
        {"steps/last": 5 * 264 + 200},
    ),
    "arrows before an evaluation": (loop(1, 5) + ">>> val loss 0.4\n", {"loss/val_last": 0.4}),
    "a clock face with a unit": (
        lines(lambda n: f"epoch {n} | loss: {loss_at(n)} | 0:0{n}:00s"),
        {"latency/p50_ms": 60_000},
    ),
    "a download that resumes": (loop(1, 20) + "Resuming from byte 500\n" + loop(21, 30), {"steps/resumes": 0}),
    "a long table with a split": (
        "step,split,metric,value\n" + lines(lambda n: f"{n},train,loss,{loss_at(n)}\n{n},valid,loss,{n}.5"),
        {"loss/last": loss_at(6), "loss/val_last": 6.5},
    ),
    "evaluations far apart, and nothing else": (
        lines(lambda n: f"Eval num_timesteps={5000 * n}, episode_reward={n}.50"),
        {"steps/last": 30_000, "score/last": 6.5},
    ),
    "keys and values between commas": (
        lines(lambda n: f"iteration,{10 * n},loss,{loss_at(n)},test_loss,{n}.5"),
        {"steps/last": 60, "loss/last": loss_at(6), "loss/val_last": 6.5},
    ),
    "a named loss on a line without a counter": (
        lines(lambda n: f"1 {n} / 9 whole_loss = {9 - n}.1234\n1 {n} / 9 SSIM_loss = 0.{n}234"),
        {"loss/last": 3.1234},
    ),
    "a pause among whole seconds": (
        lines(
            lambda n: f"10:{(s := int(5.25 * n) + 9 * (n // 4)) // 60:02}:{s % 60:02} step {n} loss {loss_at(n)}", 99
        ),
        {"latency/p50_ms": pytest.approx(5250, rel=0.05)},
    ),
    "a score that follows each split's loss": (
        lines(lambda n: f"Epoch {n} | train loss={loss_at(n)} acc=0.9{n} | val loss={n}.5 acc=0.{n}"),
        {"score/last": 0.6},
    ),
    "a score of the batches beside a test's": (
        lines(lambda n: f"step {n} loss {loss_at(n)} mAP 0.9{n}" + (f"\nTesting: mAP 0.{n}" if n % 3 == 0 else "")),
        {"score/last": 0.6},
    ),
    "one of several values under a score's name": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)}\nDev acc: 7{n}.5 Dev fscore(p/r/f): (81.5/70.5/75.5)"),
        {"score/last": 76.5},
    ),
    "the first of several scores": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)}\nVal result: mIoU/mAcc/allAcc 0.{n}5/0.7/0.9"),
        {"score/last": 0.65},
    ),
    "a score that was never measured": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)} val mIoU -1.0000"),
        {"score/last": None},
    ),
    "a count and a colon after a loss's name": (
        lines(lambda n: f"Loss {50 * n}: {loss_at(n)}"),
        {"steps/last": 300, "loss/last": loss_at(6)},
    ),
    "a figure of this step": (
        lines(lambda n: f"iter {n} loss {loss_at(n)} tokens this step: {3000 + n % 3}"),
        {"steps/last": 6, "steps/resumes": 0},
    ),
    "step times that fall as a job warms up": (
        lines(lambda n: f"step {n} loss {loss_at(n)} time {64 / n**2:.1f}s", 8),
        {"latency/p50_ms": pytest.approx(3300, rel=0.25)},
    ),
    "an evaluation's result beside its batches": (
        lines(lambda n: f"Epoch {n} loss {loss_at(n)}\n" + 5 * "val batch loss 0.125\n" + f"val loss {n}.5 acc 0.5"),
        {"loss/val_last": 6.5},
    ),
    "the time for an epoch is no epoch": (
        lines(lambda n: f"Epoch {n}\nloss {loss_at(n)}\nElapsed time for epoch: 10{n % 3}.5"),
        {"steps/last": 6},
    ),
    "a held-out score and its loss, between counted steps": (
        lines(lambda n: loop(5 * n - 4, 5 * n) + f"dev acc: 7{n}.5% loss {n}.5"),
        {"loss/last": loss_at(30), "loss/val_last": 6.5},
    ),
    "a short second pass in each epoch": (
        lines(
            lambda n: f"Epoch {n}\n" + "\n".join(f"Step: {b} Loss: {loss_at(9 * n + b)}" for b in (*range(1, 10), 1, 2))
        ),
        {"steps/last": 54, "steps/resumes": 0, "loss/last": loss_at(63)},
    ),
    "a callback's word on the validation loss heads no evaluation": (
        lines(
            lambda n: (
                f"Epoch {n}/6\nEpoch {n - 1:05}: val_loss {'improved to 8.0' if n < 4 else 'did not improve'}\n"
                f"70s - loss: {loss_at(n)} - val_loss: {n}.5"
            )
        ),
        {"loss/last": loss_at(6), "loss/val_last": 6.5, "latency/p50_ms": 70_000},
    ),
    "an epoch that is printed again under an evaluation's heading": (
        lines(
            lambda n: (
                "".join(f"<epoch:{n}, iter:{b}, lr:0.001, loss:{loss_at(40 * n + b)}>\n" for b in range(1, 41))
                + f"<epoch:{n}, lr:0.001, loss:{loss_at(40 * n)}>\nValidation model ......\n"
                + "".join(f"<epoch:{n}, iter:{b}, lr:0.001, loss:9.{b}>\n" for b in range(1, 31))
                + f"<epoch:{n}, lr:0.001, loss:{n}.5>"
            )
        ),
        {"steps/last": 240, "loss/last": loss_at(280), "loss/val_last": 6.5},
    ),
    "every fiftieth step, counted from 0": (
        epochs(lambda e, b: f"Epoch[{e}] Batch [{b}] loss={loss_at(e + b / 200)}", range(49, 200, 50)),
        {"steps/last": 1199},
    ),
    "a NaN validation loss beside a score was measured": (
        lines(lambda n: f"Epoch {n}, Training Loss: {loss_at(n)}\nEpoch {n}, f1: 0.{n}1, Validation Loss: nan"),
        {"loss/val_last": float("nan")},
    ),
    "a count within the name of a reward": (
        lines(lambda n: f"step {n} Average Reward after 4 episodes: {n}.5"),
        {"score/last": 6.5},
    ),
    "a comma between a loss and its value": (
        lines(lambda n: f"epoch {n}, phase train, loss_train, {loss_at(n)}"),
        {"loss/last": loss_at(6)},
    ),
    "a count that is glued to its loss": (
        lines(lambda n: f"Step:{n}Loss:{loss_at(n)}"),
        {"steps/last": 6, "loss/last": loss_at(6)},
    ),
    "an array at the top is no JSON": (
        lines(lambda n: f"[[842.   1.]\n [ 45.   9.]]\nEpoch {n} train_loss= {loss_at(n)}"),
        {"steps/last": 6, "loss/last": loss_at(6)},
    ),
    "a model's layers are no steps": (
        "".join(f"  ({n}): InstanceNorm2d(64, eps=1e-05, momentum=0.1)\n" for n in range(1, 30))
        + lines(lambda n: f"Episode {n} reward: {n}.5"),
        {"steps/last": 6, "score/last": 6.5},
    ),
    "the device's memory, and not the host's": (
        lines(lambda n: f"iter: {n}/9, npu mem: 2400Mb, mem: 8.8Gb, loss: {loss_at(n)}"),
        {"memory/peak_bytes": 2400 * MIB},
    ),
    "a discriminator's score is no reward": (
        lines(lambda n: f"epoch {n} Loss_D: 0.9{n} Loss_G: {loss_at(n)} Score_D: 0.{n}"),
        {"score/last": None},
    ),
    "an edit distance": (
        lines(lambda n: f"Epoch {n} / Val Distance {20 - n}.5 / Train Loss {loss_at(n)}"),
        {"score/best": 14.5},
    ),
    "an epoch's time, where nothing numbers the epochs": (
        epochs(
            lambda e, b: f"Iteration: {10 * e + b}, Loss: {loss_at(e)}" + (b == 9) * "\nTime for This Epoch: 00:00:20",
            range(10),
        ),
        {"latency/p50_ms": 2000},
    ),
    "a bar that shows its time without brackets": (
        "  Epoch  GPU_mem  box_loss  obj_loss\n"
        + lines(lambda n: f"  0/99  2.5G  0.5  0.{n}:  {n}%|#| {n}/100 00:{2 * n:02}"),
        {"steps/last": 6, "loss/last": 1.1, "latency/p50_ms": 2000},
    ),
    "a count that was written over": (loop(1, 40) + loop(4, 4) + loop(42, 50), {"steps/resumes": 0, "steps/last": 50}),
}


@pytest.mark.parametrize("name", LOGS)
def test_figures(name):
    text, expected = LOGS[name]
    has(summary(text), expected, rel=0.001)


TRAININGS = {
    "episodes without a loss that count from the start again": (
        3 * lines(lambda n: f"Episode: {n} | Reward: {n}.5", 20),
        [20, 20, 20],
    ),
    "passes without epochs, and then a fresh start": (
        2 * "".join(lines(lambda n, e=e: f"step {n}/40 loss {loss_at(40 * e + n)}", 40) for e in range(5)),
        [200, 200],
    ),
    "a loss that leaps, and soon falls below the last training's": (
        lines(lambda n: f"Epoch {n} loss {0.34 + 0.6 / n**0.5:.4f}", 173)
        + lines(lambda n: f"Epoch {n} loss {0.3 + 0.4 / n:.4f}", 50),
        [173, 50],
    ),
    "a second pass that starts far lower than the first, and far above its end": (
        "".join(lines(lambda n, top=top: f"Iter {n} loss {0.1 + top / n**4:.4f}", 30) for top in (1200, 30)),
        [30, 30],
    ),
    "a later stage under headings": (
        lines(lambda n: f"Epoch {n}/9 | Loss: {loss_at(n)} | LR: 0.1", 9)
        + lines(lambda n: f"Epoch {n}\nTrain Loss: {loss_at(100 * n)}", 4),
        [9, 4],
    ),
    "launches that end at their first epoch": (
        "".join(f"Epoch 1 loss 4.{n}\nloading\nstarting\n" for n in (1, 2))
        + lines(lambda n: f"Epoch {n} loss {loss_at(n)}"),
        [1, 1, 6],
    ),
    "an epoch of another length": (
        epochs(lambda e, b: f"Epoch {e} step {b}/40 loss {loss_at(40 * e + b)}", (20, 40), count=7)
        + epochs(lambda e, b: f"Epoch {e} step {b}/60 loss {loss_at(320)}", (20, 40, 60), count=2),
        [280, 120],
    ),
    "a loss that is several times what it was": (
        lines(lambda n: f"Epoch {n} loss {100 if n == 1 else 1 / n:.4f}", 13)
        + lines(lambda n: f"Epoch {n} loss {1 / n:.4f}", 7),
        [13, 7],
    ),
    "a restart among many trainings": (
        "".join(lines(lambda n: f"Epoch {n} loss {loss_at(30 * n)}", count) for count in (5, 6, 7, 8))
        + lines(lambda n: f"Epoch {n} loss {loss_at(240 + n)}", 3),
        [5, 6, 7, 8, 3],
    ),
    "a tracker's summary above the steps": (
        "wandb:   epoch 6\nwandb:   train_loss 0.25\n" + lines(lambda n: f"Epoch {n}\ntrain_loss: {loss_at(n)}"),
        [],
    ),
}


@pytest.mark.parametrize("name", TRAININGS)
def test_trainings(name):
    text, last_steps = TRAININGS[name]
    assert [each.metrics["steps/last"] for each in summary(text).trainings] == last_steps


def test_two_sets_under_one_key_are_left_open():
    text = lines(lambda n: f"Epoch {n} loss {loss_at(n)}\nTest loss: {n}.5\nTest loss: 0.0{n}")
    report = summary(text)
    has(report, {"loss/val_last": None})
    assert "--map 'val_loss=Test loss of line 2' or --map 'val_loss=Test loss of line 3'" in notes(report)
    has(summary(text, {"map": {"val_loss": "Test loss of line 2"}}), {"loss/val_last": 6.5})


@pytest.mark.parametrize("line", ["Average train loss: nan", "NaN loss detected! loss=nan"])
def test_a_nan_in_other_words_counts_unless_steps_follow_it(line):
    assert "non-finite" in alarms(summary(f"{loop(1, 60)}{line}\n"))
    assert not alarms(summary(f"{loop(1, 30)}{line}\n{loop(31, 60)}"))


def test_the_batches_of_a_lone_evaluation_are_no_run():
    with pytest.raises(runlog.RunlogError):
        summary(lines(lambda n: f"Eval iter {100 * n}, loss 2.0{n}"))


def test_but_ranks_that_nearly_agree_are_one_set():
    text = lines(lambda n: f"Epoch {n} loss {loss_at(n)}\nTest loss: {n}.5\nTest loss: {n}.52")
    has(summary(text), {"loss/val_last": 6.5}, rel=0.01)


def test_an_epochs_length_is_called_an_estimate_unless_the_log_shows_it():
    def log(total):
        return epochs(lambda e, b: f"Epoch {e} batch {b}{total} loss {loss_at(100 * e + b)}", (50, 100))

    assert "at least 100, so later step numbers may be too low" in notes(summary(log("")))
    assert "at 120 an epoch" in notes(summary(log("/120")))


def test_a_table_of_losses_without_a_total_has_its_rows():
    report = summary("g_loss\td_loss\n" + lines(lambda n: f"{loss_at(n)}\t0.{n}"))
    has(report, {"steps/count": 6, "loss/last": None})
    assert not alarms(report)


@pytest.mark.parametrize("total", ["", "/{}"], ids=["without a total", "with one"])
@pytest.mark.parametrize("last_test_loss", ["0.9", "nan"])
def test_a_short_pass_is_left_out_with_a_note_and_hides_no_closing_nan(total, last_test_loss):
    def epoch(n):
        trained = lines(lambda b: f"Epoch {n} step {b}{total.format(20)} loss {loss_at(20 * n + b)}", 20)
        return trained + lines(
            lambda b: f"Epoch {n} step {b}{total.format(4)} loss {last_test_loss if n == 6 else 1.5}", 4
        )

    report = summary("".join(map(epoch, range(1, 7))))
    has(report, {"steps/last": 120, "steps/resumes": 0})
    assert "not counted as steps: 24 lines, from line 21" in notes(report)
    assert ("divergence" in alarms(report)) == (last_test_loss == "nan")
    has(report, {"loss/last": loss_at(140)})


@pytest.mark.parametrize(("epoch_with_nan", "has_diverged"), [(3, False), (6, True)])
def test_a_nan_among_the_last_evaluations_batches_makes_its_loss_nan(epoch_with_nan, has_diverged):
    def epoch(n):
        trained = lines(lambda b: f"Train epoch {n} [{b}/20] loss {loss_at(20 * n + b)}", 20)
        return trained + lines(lambda b: f"Val [{b}/4] loss {'nan' if (n, b) == (epoch_with_nan, 2) else 1.5}", 4)

    report = summary("".join(map(epoch, range(1, 7))))
    has(report, {"loss/last": loss_at(140)})
    assert alarms(report) == ({"divergence"} if has_diverged else set())


def test_an_evaluation_of_several_sets_that_was_cut_short_keeps_its_first():
    def epoch(n):
        return f"Epoch {n} loss {loss_at(n)}\nval loss {n}.5" + ("" if n == 6 else f"\nval loss {n}0.5")

    report = summary(lines(epoch), {"map": {"val_loss": "val loss of line 2"}})
    has(report, {"loss/val_last": 6.5})


def centred(*cells):
    return "|" + "|".join(f"{cell!s:^21}" for cell in cells) + "|"


def test_a_wide_table_gives_the_epochs_that_print_no_line():
    header = centred("Epoch", "training time", "testing time", "Loss", "recall", "ndcg", "precision", "hit ratio")

    def epoch(n):
        if n % 5:
            return f"training loss at epoch {n}: {loss_at(n)}"
        return f"{header}\n{centred(n, 50.5, 8.5, loss_at(n), *['[0.25 0.5]'] * 4)}"

    has(summary(lines(epoch, 20)), {"steps/count": 20, "steps/last": 20, "loss/last": loss_at(20)})


def test_a_rare_loss_beside_a_long_loop_without_one_is_a_remark():
    text = lines(lambda n: f"update {n} reward {n}.5" + ("\nvalue_loss 0.00908" if n % 2500 == 0 else ""), 5000)
    has(summary(text), {"steps/last": 5000, "loss/last": None})


def test_a_flat_training_takes_its_loss_from_the_one_before():
    first = lines(lambda n: f"Epoch {n} train {loss_at(20 * n)} test {loss_at(9 * n)}", 12)
    has(summary(first + "Epoch 1 train 7.5 test 8.5\n"), {"steps/last": 1, "loss/last": 7.5, "loss/val_last": 8.5})


def test_a_nan_among_batches_counts_after_earlier_results():
    def epoch(n):
        trained = lines(lambda b: f"Train epoch {n} [{b}/20] loss {loss_at(20 * n + b)}", 20)
        batches = lines(lambda b: f"Val [{b}/4] loss {'nan' if n == 6 else 1.5}", 4)
        return trained + batches + (f"val_loss {2 - n / 10}\n" if n < 6 else "")

    report = summary("".join(map(epoch, range(1, 7))))
    has(report, {"loss/val_best": 1.5})
    assert alarms(report) == {"divergence"}


def test_one_high_batch_after_a_restart_is_no_new_training():
    before = lines(lambda n: f"step {n} loss {loss_at(n)}", 737)
    after = lines(lambda n: f"step {n} loss {3 if n == 1 else loss_at(737 + n)}", 200)
    has(summary(before + after), {"steps/last": 937, "steps/resumes": 1})


@pytest.mark.parametrize(
    ("lines", "key", "last"),
    [
        ("mean IoU: 0.{0}1\n", "val/mean IoU", 0.91),
        ("mean IoU: 0.{0}9\nmean IoU: 0.{0}1\n", "eval accuracy", 0.95),
        ("Unfold the map 12 times\n", "eval accuracy", 0.95),
        ("eval OrderedDict([('box', OrderedDict([('AP', 0.{0}2), ('AP50', 0.{0}8)]))])\n", "val/AP", 0.92),
        ("eval config/policy_map_capacity 100\n", "eval accuracy", 0.95),
    ],
    ids=["held out by its kind", "twice an epoch", "prose", "a list of pairs", "a setting"],
)
def test_which_line_beside_an_accuracy_is_the_score(lines, key, last):
    text = ""
    for epoch in range(1, 10):
        text += "".join(f"step {step} loss {9 / step:.4f}\n" for step in range(10 * epoch - 9, 10 * epoch + 1))
        text += f"eval accuracy: 0.{epoch}5\n" + lines.format(epoch)
    report = summary(text)
    assert (report.score.key, report.metrics["score/last"]) == (key, last)
