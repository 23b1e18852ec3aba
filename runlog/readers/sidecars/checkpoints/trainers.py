"""What Hugging Face's Trainer, Accelerate, DeepSpeed and Megatron need of a checkpoint, and how they number it."""

import os
import re
from collections.abc import Collection, Iterator

from runlog.model.shards import Checkpoint, ShardFault, best_named_in
from runlog.readers.sidecars.checkpoints import files, naming
from runlog.readers.sidecars.checkpoints.files import Damaged

STATE = "trainer_state.json"
_DEEPSPEED = re.compile(r".*[-_](model|optim)_states\.pt")
_MEGATRON = ("model_optim_rng.pt", "model_rng.pt", "distrib_optim.pt")
_BY_RANK = re.compile(r"(.*zero_pp_rank_|rng_state_|random_states_)(\d{1,6})(\D.*)")
_AUTOMATIC = re.compile(r"checkpoint_(\d{1,19})")
_ACCELERATE = re.compile(r"(optimizer|scheduler)\.bin|random_states_\d+\.pkl")


def detect(names: Collection[str]) -> bool:
    is_trainers = STATE in names and not {"optimizer.pt", "scheduler.pt"}.isdisjoint(names)
    return is_trainers or any(name in _MEGATRON or _DEEPSPEED.fullmatch(name) for name in names)


def _needed_by_trainer(checkpoint: Checkpoint, names: Collection[str]) -> Iterator[str]:
    """Yield the files that Hugging Face's Trainer needs.

    It writes its state last. If it lacks the optimizer or the scheduler, it resumes with neither, in silence.
    """
    if re.search(r"checkpoint-\d+$", os.path.abspath(checkpoint.path)) and "training_args.bin" in names:
        yield STATE
    if STATE not in names and "training_args.bin" not in names:
        return
    has_parts = any(os.path.isdir(os.path.join(checkpoint.path, name)) for name in names)
    if "optimizer.pt" in names:
        yield "scheduler.pt"
    if "scheduler.pt" in names and not has_parts and not any(map(naming.OPTIMIZER.search, names)):
        yield "optimizer.pt"
    weights = (name for name in names if naming.STATE_SUFFIX.search(name) or ".index." in name)
    if not has_parts and all(map(naming.is_training_state, weights)):
        yield "model.safetensors"


def _needed_by_ranks(names: Collection[str]) -> Iterator[str]:
    """Yield the files that the ranks need. A node may hold only its own ranks', so only a gap shows a loss."""
    ranks: dict[tuple[str, str], list[int]] = {}
    for match in filter(None, map(_BY_RANK.fullmatch, names)):
        ranks.setdefault((match[1], match[3]), []).append(int(match[2]))
        if match[3].endswith("_model_states.pt"):  # stage 3 keeps the weights with the optimizer
            needed = match[0].replace("_model_", "_optim_")
            if f"bf16_{needed}" not in names:
                yield needed
    for (before, after), found in ranks.items():
        yield from (f"{before}{rank}{after}" for rank in range(min(found), max(found)))


def counts_saves(folder: str) -> bool:
    """Tell whether the folder's number counts saves, as in Accelerate's automatic `checkpoints/checkpoint_N`.

    A script may put its step in such a name, but then the numbers are not consecutive.
    """
    parent, name = os.path.split(os.path.abspath(folder))
    number = _AUTOMATIC.fullmatch(name)
    if not number or os.path.basename(parent) != "checkpoints" or not os.access(parent, os.R_OK):
        return False
    others = {int(match[1]) for match in map(_AUTOMATIC.fullmatch, os.listdir(parent)) if match} - {int(number[1])}
    is_consecutive = not others or any(abs(other - int(number[1])) == 1 for other in others)
    return is_consecutive and any(map(_ACCELERATE.fullmatch, os.listdir(folder)))


def _read_state(checkpoint: Checkpoint, path: str) -> None:
    state = files.read_json(path)
    step, checkpoint.best_checkpoint = state.get("global_step"), best_named_in(state)
    if type(step) is not int:
        raise Damaged("corrupt", path, "it has no global_step")
    if checkpoint.has_optimizer and (checkpoint.step is None or checkpoint.is_step_guessed):
        checkpoint.step, checkpoint.is_step_guessed, checkpoint.is_step_global = step, False, True


def inspect(checkpoint: Checkpoint, names: Collection[str]) -> None:
    needed = [*_needed_by_trainer(checkpoint, names), *_needed_by_ranks(names)]
    if "common.pt" in names and any(name.endswith(".distcp") for name in names):
        needed.append("metadata.json")  # Megatron's last file
    if any("zero_pp_rank" in name for name in names) and not any(name.endswith("model_states.pt") for name in names):
        needed.append("mp_rank_00_model_states.pt")
    for name in dict.fromkeys(needed):
        if name not in names:
            checkpoint.faults.append(ShardFault("missing", os.path.join(checkpoint.path, name), files.MISSING))
    with files.noting_damage(checkpoint):
        if STATE in names and "training_args.bin" in names:
            _read_state(checkpoint, os.path.join(checkpoint.path, STATE))
        elif STATE in names:
            files.read_json(os.path.join(checkpoint.path, STATE))
