"""How trainers mark a save as finished or unfinished: by its name, by a file in it or by a file beside it."""

import os
import re
from collections.abc import Iterator

from runlog.model.shards import Checkpoint, ShardFault
from runlog.readers.sidecars.checkpoints import files, naming

# Each is written after a save, and names the last that finished. The pattern is that of the saves' names.
_LATEST = {
    "latest_checkpointed_iteration.txt": r"(?:iter_|global_step_)(\d{1,19})",  # Megatron and verl
    "latest": r"global_step(\d{1,19})",  # DeepSpeed
}
_INCOMPLETE = "checkpoint-is-incomplete.txt"  # while Hugging Face's Trainer saves on SIGTERM
_MODEL_PARALLEL = re.compile(r"mp_rank_\d+|tp_rank_\d+_pp_rank_\d+")


def _nemos_marker(parent: str, name: str) -> str:
    """Return the path of the file that NeMo keeps during a save. All ranks and the moving average share one."""
    if _MODEL_PARALLEL.fullmatch(os.path.basename(parent)):
        parent = os.path.dirname(parent)
    return os.path.join(parent, name.removesuffix(".ckpt").removesuffix("-EMA") + "-unfinished")


def _signs(path: str) -> Iterator[str]:
    """Yield each sign that the save at `path` did not finish."""
    parent, name = os.path.split(os.path.abspath(path))
    if naming.TEMPORARY.search(name):
        yield "it still has its temporary name"
    for marker in (os.path.join(path, _INCOMPLETE), _nemos_marker(parent, name)):
        if os.path.isfile(marker):
            yield f"{os.path.basename(marker)} is still there"
    for marker, pattern in _LATEST.items():
        latest, step = os.path.join(parent, marker), re.fullmatch(pattern, name)
        if step and os.path.isfile(latest):
            finished = re.fullmatch(rb"\s*(?:global_step)?(\d{1,19})\s*", files.read_start(latest, 64))
            if finished and int(finished[1]) < int(step[1]):
                yield f"{marker} still says {int(finished[1])}"


def inspect(checkpoint: Checkpoint) -> None:
    """Add a fault if the save, or the save of which this is a part, did not finish."""
    with files.noting_damage(checkpoint):
        for path in dict.fromkeys((checkpoint.root or checkpoint.path, checkpoint.path)):
            if sign := next(_signs(path), None):
                checkpoint.faults.append(ShardFault("missing", path, f"the save did not finish: {sign}"))
                return
