"""For Hugging Face's Trainer: `Trainer(..., callbacks=[RunlogCallback()])`."""

import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

import torch
from transformers import TrainerCallback

from runlog.callbacks.steps import PathText, StepWriter, harmless, token_count

_FIELD_NAMES = {"loss": "train_loss", "learning_rate": "lr", "eval_loss": "val_loss"}
_RUNNING_TOTALS = ("num_input_tokens_seen", "train_runtime", "train_tokens_per_second")


class SIGTERMException(Exception):
    """Stands for a stop on SIGTERM, under the name that Lightning gives it. It is recorded and never raised."""


class RunlogCallback(TrainerCallback):  # type: ignore[misc]
    """Writes a row for each optimizer step. `path` and `sync` are as in `StepLogger`.

    Trainer gives the loss and the gradient norm only every `logging_steps`, so they are absent between.
    """

    def __init__(self, path: PathText | None = None, *, sync: Callable[[], object] | None = None) -> None:
        self._path, self._sync = path, sync
        self._steps: StepWriter | None = None
        self._held: tuple[int, dict[str, Any]] | None = None  # a step that waits for its loss
        self._lr: Any = None
        self._tokens_seen = self._forward_tokens = 0
        self._had_sigterm = False
        self._undo: list[Callable[[], None]] = []

    @harmless
    def end(self, error: BaseException | None = None) -> None:
        """Record the status. Trainer tells no callback of an exception, so call this if your program catches one."""
        while self._undo:
            self._undo.pop()()
        if steps := self._steps:
            self._write_held()
            self._steps = None
            steps.end(error)

    def _hear_of_exceptions(self) -> None:
        before = sys.excepthook

        def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
            self.end(error)
            before(kind, error, traceback)

        sys.excepthook = hook
        self._undo.append(lambda: setattr(sys, "excepthook", before) if sys.excepthook is hook else None)

    def _hear_of_sigterm(self) -> None:
        """Listen in on a handler, such as `enable_jit_checkpoint`'s, after which training ends as if it were done."""
        self._had_sigterm, before = False, signal.getsignal(signal.SIGTERM)
        if not callable(before) or threading.current_thread() is not threading.main_thread():
            return

        def handler(number: int, frame: FrameType | None) -> None:
            self._had_sigterm = True
            before(number, frame)

        def undo() -> None:
            if signal.getsignal(signal.SIGTERM) is handler:
                signal.signal(signal.SIGTERM, before)

        signal.signal(signal.SIGTERM, handler)
        self._undo.append(undo)

    def _count_tokens(self, model: Any, _: Any, inputs: dict[str, Any]) -> None:
        # Generation and a reference pass, as in GRPO and DPO, run the same model without gradients.
        if model.training and torch.is_grad_enabled():
            self._forward_tokens += token_count(inputs) or 0

    def _write_held(self, logged: dict[str, Any] | None = None) -> None:
        if self._steps and self._held:
            (step, fields), self._held = self._held, None
            self._steps.write(step, (logged or {}) | {key: each for key, each in fields.items() if each is not None})

    def _idle(self) -> None:
        if self._steps:
            self._steps.idle()

    @harmless
    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        while self._undo:  # `train` is called again after an exception
            self._undo.pop()()
        self._write_held()
        self._steps = StepWriter(self._path, args.process_index, args.world_size, self._sync)
        self._hear_of_exceptions()
        self._hear_of_sigterm()
        self._tokens_seen, self._forward_tokens = state.num_input_tokens_seen, 0
        # A hook that counts would be compiled anew at every step.
        is_compiled = args.torch_compile or hasattr(model, "_orig_mod") or getattr(model, "_compiled_call_impl", None)
        if args.include_num_input_tokens_seen in (False, "no") and not is_compiled:
            self._undo.append(model.register_forward_pre_hook(_TokenHook(self._count_tokens), with_kwargs=True).remove)

    @harmless
    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._idle()

    @harmless
    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        """Begin the step's time. Trainer has by now fetched every batch of the step."""
        if self._steps:
            self._write_held()
            self._steps.begin_batch()
            self._lr = next((group.get("lr") for group in getattr(optimizer, "param_groups", ())), None)

    @harmless
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if steps := self._steps:
            steps.end_batch()
            # Some of TRL's trainers keep Trainer's count unasked, so the same tokens may be in both.
            steps.count(self._forward_tokens or (state.num_input_tokens_seen - self._tokens_seen) // args.world_size)
            self._tokens_seen, self._forward_tokens = state.num_input_tokens_seen, 0
            fields = {"lr": self._lr, "epoch": state.epoch, "total_steps": state.max_steps}
            self._held = state.global_step, fields | steps.timing()
            if not control.should_log:
                self._write_held()

    @harmless
    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **_: Any) -> None:
        if not self._steps or not logs or "train_loss" in logs:  # the closing summary has the whole run's mean
            return
        fields = {_FIELD_NAMES.get(key, key): value for key, value in logs.items() if key not in _RUNNING_TOTALS}
        if self._held and "loss" in logs:
            self._write_held(fields)
        else:
            self._write_held()
            fields.pop("lr", None)
            self._steps.write(state.global_step, fields)
        self._idle()

    @harmless
    def on_evaluate(self, *_: Any, **__: Any) -> None:
        self._idle()

    @harmless
    def on_save(self, *_: Any, **__: Any) -> None:
        self._idle()

    @harmless
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_cut_short = self._had_sigterm and state.global_step < state.max_steps
        self.end(SIGTERMException("Trainer stopped on SIGTERM") if is_cut_short else None)


class _TokenHook:
    """Counts a model's tokens. A copy of the model, such as a moving average or a pickle, gets an idle hook."""

    def __init__(self, count: Callable[..., None] | None = None) -> None:
        self._count = count

    def __call__(self, *arguments: Any) -> None:
        if self._count:
            self._count(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _TokenHook, ()
