"""For Lightning's Trainer: `Trainer(..., callbacks=[RunlogCallback()])`."""

import importlib
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

from runlog.callbacks.steps import PathText, StepWriter, harmless, token_count
from runlog.records.keys import is_held_out, score_named, split_of

_FETCH = "train_dataloader_next"


def _callback_classes() -> list[type]:
    """Import `Callback` from each of Lightning's two packages that is there, since a Trainer knows only its own."""
    classes, errors = [], []
    for package in ("lightning.pytorch", "pytorch_lightning"):
        try:
            classes.append(importlib.import_module(package).Callback)
        except Exception as error:  # the package that is not in use may be too old for this torch
            errors.append(error)
    if not classes:
        raise errors[0]
    return classes


def _grad_norm(trainer: Any, optimizer: Any) -> Any:
    """Return the norm before clipping, or None if this process holds only a shard of the gradients, or scaled ones."""
    kinds = {kind.__name__ for kind in type(trainer.strategy).__mro__}  # by name, which both packages share
    is_whole = bool(kinds & {"SingleDeviceStrategy", "DDPStrategy"}) and "DeepSpeedStrategy" not in kinds
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    is_scaled = scaler is not None and getattr(optimizer, "_step_supports_amp_scaling", False)
    grads = [each.grad for group in optimizer.param_groups for each in group["params"] if each.grad is not None]
    if not is_whole or is_scaled or not grads or any(each.is_sparse for each in grads):
        return None
    return torch.nn.utils.get_total_norm(grads)


def _is_a_result(key: str) -> bool:
    """Tell an evaluation's metric from training's, by its name or by a kind such as mAP that training does not have."""
    kind = score_named(key)
    return is_held_out(key) or (kind is not None and kind.measured_on == "held-out data" and split_of(key) != "train")


class _Fetches:
    """Times the data loader alone, by listening in on the trainer's profiler.

    The rest of the gap between batches is no wait for data: the progress bar, for one, waits there for the GPU.
    """

    def __init__(self, profiler: Any) -> None:
        self._profiler, self._start, self._stop = profiler, profiler.start, profiler.stop
        self._began_s, self._ms = 0.0, list[float]()
        profiler.start, profiler.stop = self.start, self.stop

    def start(self, action: str) -> None:
        self._start(action)
        if action.endswith(_FETCH):
            self._began_s = time.perf_counter()

    def stop(self, action: str) -> None:
        if action.endswith(_FETCH):
            self._ms.append(1000 * (time.perf_counter() - self._began_s))
        self._stop(action)

    def take_ms(self) -> float | None:
        taken, self._ms = self._ms, []
        return sum(taken) if taken else None

    def close(self) -> None:
        self._profiler.start, self._profiler.stop = self._start, self._stop


class RunlogCallback(*_callback_classes()):  # type: ignore[misc]
    """Writes a row for each optimizer step. `path` and `sync` are as in `StepLogger`.

    `tokens` gives the number of tokens in a batch. By default it is the size of the batch's `input_ids`.
    """

    def __init__(
        self,
        path: PathText | None = None,
        *,
        sync: Callable[[], object] | None = None,
        tokens: Callable[[Any], int | None] = token_count,
    ) -> None:
        self._path, self._sync, self._tokens = path, sync, tokens
        self._steps: StepWriter | None = None  # made in the process that trains, since `ddp_spawn` pickles callbacks
        self._fetches: _Fetches | None = None
        self._losses: list[Any] = []
        self._optimizer_fields: dict[str, Any] = {}
        self._last_step = 0
        self._total: int | None = None

    @harmless
    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._steps = StepWriter(self._path, trainer.global_rank, trainer.world_size, self._sync)
        self._last_step, self._losses = trainer.global_step, []
        self._fetches = _Fetches(trainer.profiler)
        total = trainer.estimated_stepping_batches
        # Under manual optimization, Lightning cannot know how often a batch steps.
        self._total = int(total) if module.automatic_optimization and 0 < total < float("inf") else None

    @harmless
    def on_train_epoch_start(self, *_: Any) -> None:
        if self._steps:
            self._steps.idle()

    @harmless
    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, batch_idx: int) -> None:
        if self._steps:
            self._steps.begin_batch()
            self._steps.count(self._tokens(batch))

    @harmless
    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        if not self._optimizer_fields:  # of several optimizers, the first
            self._optimizer_fields = {"lr": optimizer.param_groups[0].get("lr")}
            self._optimizer_fields["grad_norm"] = _grad_norm(trainer, optimizer)

    @harmless
    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not (steps := self._steps):
            return
        steps.end_batch()
        if (loss := outputs.get("loss") if isinstance(outputs, Mapping) else outputs) is not None:
            self._losses.append(loss.detach().float())
        if trainer.global_step == self._last_step:
            return
        taken = max(1, trainer.global_step - self._last_step)  # it rises once for each optimizer that stepped
        losses, fields = self._losses, self._optimizer_fields
        self._last_step, self._losses, self._optimizer_fields = trainer.global_step, [], {}
        # Lightning has divided each loss by the number of batches that it accumulates.
        loss = sum(losses) * (trainer.accumulate_grad_batches / len(losses)) if losses else None
        place = {"epoch": trainer.current_epoch, "total_steps": self._total}
        timing, data_ms = steps.timing(taken), self._fetches.take_ms() if self._fetches else None
        # After a save the gap is left out of the step's time, and so is the wait in it.
        timing["data_ms"] = data_ms and timing["data_ms"] and min(data_ms / taken, timing["data_ms"])
        steps.write(trainer.global_step, {"train_loss": loss} | fields | place | timing)
        steps.idle()

    @harmless
    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._steps and not trainer.sanity_checking:
            if held_out := {key: each for key, each in trainer.callback_metrics.items() if _is_a_result(key)}:
                self._steps.write(trainer.global_step, held_out)
            self._steps.idle()

    @harmless
    def on_save_checkpoint(self, *_: Any) -> None:
        if self._steps:
            self._steps.busy()

    def _end(self, error: BaseException | None) -> None:
        steps, fetches, self._steps, self._fetches = self._steps, self._fetches, None, None
        if fetches:
            fetches.close()
        if steps:
            steps.end(error)

    @harmless
    def on_train_end(self, *_: Any) -> None:
        self._end(None)

    @harmless
    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if self._steps is None and trainer.state.fn == "fit":  # before the first step
            self._steps = StepWriter(self._path, trainer.global_rank, trainer.world_size, None)
        self._end(exception)
