"""Checking the files of a checkpoint that no index or metadata describes."""

import os
from collections.abc import Iterable

from runlog.model.shards import Checkpoint
from runlog.readers.sidecars.checkpoints import files, naming, torch_files
from runlog.readers.sidecars.checkpoints.files import Damaged


def _is_weights(name: str) -> bool:
    """Tell whether a file must hold weights. DeepSpeed's stage 3 keeps them with the optimizer instead."""
    return not naming.is_training_state(name) and not name.endswith("_model_states.pt")


def saved_s(paths: Iterable[str]) -> float | None:
    """Return the time of a save's oldest weights or optimizer state, since other files may be added later."""
    names = {path: os.path.basename(path) for path in paths}
    state = [path for path, name in names.items() if naming.STATE_SUFFIX.search(name) or name.endswith(".distcp")]
    weights = [path for path in state if not naming.is_training_state(names[path])]
    return min(map(files.written_s, weights or state), default=None)


def _is_step_unsure(checkpoint: Checkpoint) -> bool:
    may_count_within_epoch = checkpoint.epoch is not None and not checkpoint.is_step_global
    is_vague = checkpoint.is_step_guessed or may_count_within_epoch or naming.is_rounded(checkpoint.name)
    is_lightnings = checkpoint.name.endswith(".ckpt")  # whose log may count batches
    return checkpoint.step is None or is_vague or is_lightnings


def _take_step(checkpoint: Checkpoint, archive: torch_files.TorchFile) -> None:
    step, epoch, is_global = archive.position()
    checkpoint.batches, checkpoint.stepped_batches = archive.batches()
    checkpoint.epoch = epoch if checkpoint.epoch is None else checkpoint.epoch
    if step is not None:
        named = None if checkpoint.is_step_guessed else checkpoint.step
        if named is not None and step < named and not is_global and not naming.is_rounded(checkpoint.name):
            return  # the name has the larger count, so the stored one is within the epoch
        checkpoint.is_step_global |= is_global or (named is not None and step > named + 1)
        checkpoint.step, checkpoint.is_step_guessed = step, False
    elif epoch is not None and checkpoint.is_step_guessed and checkpoint.step in (epoch, epoch + 1):
        checkpoint.step, checkpoint.is_step_guessed = None, False


def inspect(checkpoint: Checkpoint, paths: Iterable[str], may_scan: bool = True) -> int:
    """Check the files, and return the bytes of pickle that were scanned.

    If the checkpoint's name gives no sure step, the first file of weights is scanned for one.
    """
    data_bytes = scanned_bytes = 0
    for path in paths:
        name = os.path.basename(path)
        with files.noting_damage(checkpoint):
            if name.endswith(".json"):
                files.read_json(path)
                continue
            archive = torch_files.read(path)
            data_bytes += sum(archive.storages or ())
            checkpoint.has_optimizer |= archive.has_optimizer or naming.OPTIMIZER.search(name) is not None
            if archive.storages and not any(archive.storages) and _is_weights(name):
                raise Damaged("missing", path, files.NOT_GATHERED)
            if may_scan and _is_step_unsure(checkpoint) and not scanned_bytes and not naming.is_training_state(name):
                _take_step(checkpoint, archive)
                checkpoint.best_checkpoint = checkpoint.best_checkpoint or archive.best_name()
                scanned_bytes = len(archive.pickle)
    if data_bytes and not checkpoint.shard_bytes and checkpoint.num_ranks is None:
        checkpoint.shard_bytes[checkpoint.name] = data_bytes
    return scanned_bytes
