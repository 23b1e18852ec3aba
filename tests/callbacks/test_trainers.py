"""The callbacks in the real trainers, on a CPU: pip install -e '.[test,trainers]' && pytest tests/callbacks"""

import copy
import json
import math
import pickle
import signal
import sys
import time
from pathlib import Path

import lightning
import pytest
import pytorch_lightning
import torch
import transformers

import runlog
from runlog.callbacks import steps
from runlog.callbacks.lightning import RunlogCallback as ForLightning
from runlog.callbacks.transformers import RunlogCallback as ForTransformers
from tests.support import has, load, summary

pytestmark = pytest.mark.usefixtures("no_gpu")

LOG = Path("train.jsonl")
TOKENS = torch.randint(64, (40, 16), generator=torch.Generator().manual_seed(0))


def rows(key="wall_ms"):
    return [row for row in map(json.loads, LOG.read_text().splitlines()) if key in row]


def slowly(collate):
    return lambda items: (time.sleep(0.02), collate(items))[1]


def hugging_face(callback, *others, kind=transformers.Trainer, **arguments):
    config = transformers.GPT2Config(
        vocab_size=64, n_positions=16, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    data = [{"input_ids": row, "labels": row} for row in TOKENS]
    usual = {"max_steps": 8, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "report_to": "none"}
    return kind(
        transformers.GPT2LMHeadModel(config),
        transformers.TrainingArguments("out", use_cpu=True, **usual | arguments),
        slowly(transformers.default_data_collator),
        data,
        data[:8],
        callbacks=[callback, *others],
    )


@pytest.mark.parametrize("counting", ["no", "all"])
def test_hugging_face(counting):
    every_4 = {"logging_steps": 4, "eval_strategy": "steps", "eval_steps": 4}
    trainer = hugging_face(ForTransformers(LOG), include_num_input_tokens_seen=counting, **every_4)
    hook = sys.excepthook
    trainer.train()
    history = trainer.state.log_history
    logged = [(row["step"], row["loss"], row["grad_norm"], row["learning_rate"]) for row in history if "loss" in row]
    assert [(row["step"], row["train_loss"], row["grad_norm"], row["lr"]) for row in rows("train_loss")] == logged
    assert [row["val_loss"] for row in rows("val_loss")] == [row["eval_loss"] for row in history if "eval_loss" in row]
    assert all(40 <= row["data_ms"] < row["wall_ms"] for row in rows()[1:5])
    has(summary(LOG), {"steps/count": 8, "throughput/tokens": 8 * 4 * 16})
    assert load(LOG).status == "finished" and sys.excepthook is hook and not trainer.model._forward_pre_hooks


def test_hugging_face_dies(monkeypatch):
    class Crash(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            assert pickle.loads(pickle.dumps(copy.deepcopy(model)._forward_pre_hooks))
            if state.global_step == 3:
                raise ValueError("bad batch")

    heard = []
    monkeypatch.setattr(sys, "excepthook", lambda *error: heard.append(error[1]))
    with pytest.raises(ValueError) as raised:
        hugging_face(ForTransformers(LOG), Crash(), logging_steps=1).train()
    sys.excepthook(raised.type, raised.value, raised.tb)
    run = load(LOG)
    assert (run.status, run.log.ending.exception, len(rows()), heard) == ("failed", "ValueError", 3, [raised.value])


def test_tokens_count_once_beside_a_reference_pass_and_the_trainers_own_count():
    class Preferring(transformers.Trainer):
        def compute_loss(self, model, inputs, *more, **named):
            self.state.num_input_tokens_seen += inputs["input_ids"].numel()
            with torch.no_grad():
                model(input_ids=inputs["input_ids"])
            return super().compute_loss(model, inputs, *more, **named)

    hugging_face(ForTransformers(LOG), kind=Preferring, max_steps=3).train()
    has(summary(LOG), {"throughput/tokens": 3 * 4 * 16})


@pytest.mark.parametrize(("is_signalled", "status"), [(True, "killed"), (False, "finished")])
def test_an_early_stop_is_finished_unless_sigterm_asked_for_it(is_signalled, status):
    class Stop(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if is_signalled:
                signal.raise_signal(signal.SIGTERM)
            control.should_training_stop = True

    heard = []
    before = signal.signal(signal.SIGTERM, handler := lambda *_: heard.append(True))
    try:
        hugging_face(ForTransformers(LOG), Stop()).train()
    finally:
        left = signal.signal(signal.SIGTERM, before)
    assert (load(LOG).status, bool(heard), left) == (status, is_signalled, handler)


class Model(lightning.LightningModule):
    def __init__(self, dies_at=None):
        super().__init__()
        self.table, self.dies_at, self.losses, self.norms = torch.nn.Embedding(64, 64), dies_at, [], []

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self.table(batch).flatten(0, 1), batch.flatten())

    def training_step(self, batch, index):
        if index == self.dies_at:
            raise ValueError("bad batch")
        self.losses.append((loss := self.loss(batch)).item())
        return loss

    def validation_step(self, batch, _):
        time.sleep(0.5)
        self.log("val_loss", self.loss(batch))

    def on_train_batch_end(self, *_):
        time.sleep(0.05)

    def on_before_optimizer_step(self, _):
        self.norms.append(math.sqrt(sum(each**2 for each in self.table.weight.grad.flatten().tolist())))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


def fit(model, callback, **options):
    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_checkpointing=False, callbacks=[callback], **options
    )
    loader = torch.utils.data.DataLoader
    trainer.fit(model, loader(TOKENS, 4, collate_fn=slowly(torch.stack)), loader(TOKENS[:4], 4))
    return trainer


def test_lightning():
    """Ten batches an epoch make steps of four, four and two."""
    callback = pickle.loads(pickle.dumps(ForLightning(LOG, tokens=len)))
    trainer = fit(model := Model(), callback, max_epochs=2, accumulate_grad_batches=4, gradient_clip_val=1e-3)
    groups = [model.losses[epoch + at : epoch + min(at + 4, 10)] for epoch in (0, 10) for at in (0, 4, 8)]
    assert [row["train_loss"] for row in rows()] == pytest.approx([sum(each) / len(each) for each in groups])
    assert [row["grad_norm"] for row in rows()] == pytest.approx(model.norms, rel=1e-4)
    assert [(row["step"], row["lr"], row["total_steps"]) for row in rows()] == [(step, 0.5, 6) for step in range(1, 7)]
    # Four fetches of 20 ms. The hooks between them are a part of the step, and the validation before it is not.
    assert all(80 <= row["data_ms"] < 200 and 230 < row["wall_ms"] < 700 for row in rows()[3:5])
    has(summary(LOG), {"throughput/tokens": 80, "loss/val_last": trainer.callback_metrics["val_loss"].item()})
    assert load(LOG).status == "finished"


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
def test_two_optimizers_share_a_batchs_time_and_tokens(package):
    class Pair(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weights, self.automatic_optimization = torch.nn.ParameterList([torch.ones(1), torch.ones(1)]), False

        def training_step(self, batch, _):
            time.sleep(0.02)
            for optimizer, weight in zip(self.optimizers(), self.weights):
                optimizer.zero_grad()
                self.manual_backward(3 * weight.sum())
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([weight], 0.1) for weight in self.weights]

    callbacks = [ForLightning(LOG, tokens=len)]
    trainer = package.Trainer(accelerator="cpu", max_epochs=1, logger=False, callbacks=callbacks)
    trainer.fit(Pair(), torch.utils.data.DataLoader(TOKENS, 2, collate_fn=slowly(torch.stack)))
    share = sum(row["data_ms"] for row in rows()[5:]) / sum(row["wall_ms"] for row in rows()[5:])
    has(report := summary(LOG), {"steps/last": 40, "throughput/tokens": 40, "grad_norm/p50": 3})
    assert report.metrics["time/data_loading_pct"] == pytest.approx(100 * share, rel=0.3)


def test_lightning_dies():
    with pytest.raises(ValueError):
        fit(Model(dies_at=3), ForLightning(LOG), max_epochs=1, num_sanity_val_steps=0)
    run = load(LOG)
    assert (run.status, run.log.ending.exception, len(rows())) == ("failed", "ValueError", 3)


def test_a_fault_in_the_callback_costs_no_training():
    with pytest.warns(RuntimeWarning, match="callback failed"):
        trainer = fit(Model(), ForLightning(LOG, tokens=lambda _: 1 / 0), max_steps=2, limit_val_batches=0)
    assert trainer.global_step == len(rows()) == 2


def test_a_gpus_value_is_written_only_once_it_has_arrived(monkeypatch):
    """With stand-ins for a CUDA tensor and its event."""
    arrived = []

    class Event:
        record = synchronize = lambda _: None

        def query(self):
            return bool(arrived)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(steps, "_is_on_gpu", torch.is_tensor)
    writer = steps.StepWriter(LOG, rank=1, world_size=2, sync=None)
    writer.begin_batch(), writer.count(10), writer.end_batch()
    writer.write(1, {"train_loss": torch.tensor(2.0)} | writer.timing())
    writer.write(1, {"val_loss": 3.0})
    assert LOG.read_text() == ""
    arrived.append(True)
    writer.begin_batch()
    assert [row["train_loss"] for row in rows()] == [2] and len(rows("val_loss")) == 1
    assert runlog.load(LOG).fields["tokens_per_sec"]["per_gpu"]


def test_one_unknown_gap_leaves_the_others_in_the_step(monkeypatch):
    timer = steps.StepWriter(LOG, 0, 1, None)
    monkeypatch.setattr(timer, "_now_s", iter([0, 0.01, 0.06, 0.07, 0.12, 0.13]).__next__)
    timer.busy()
    for _ in range(3):
        timer.begin_batch()
        timer.end_batch()
    fields = timer.timing()
    assert (fields["wall_ms"], fields["data_ms"]) == (pytest.approx(130), None)
