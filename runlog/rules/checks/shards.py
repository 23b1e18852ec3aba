"""Rules about checkpoints."""

from collections.abc import Iterator

from runlog.model.finding import Place
from runlog.model.shards import ShardFault
from runlog.rules.defect import Defect
from runlog.rules.definition import Context, Skipped, rule


def _defects(context: Context, kind: str) -> Iterator[Defect]:
    checkpoints = context.measures.saves
    if not checkpoints:
        raise Skipped("no checkpoint")
    if kind != "layout" and all(each.layout_only for each in checkpoints):
        raise Skipped("a metadata file on its own; name its folder to check the shards")
    groups: dict[tuple[int | None, str | None], list[tuple[ShardFault, int | None]]] = {}
    for checkpoint in checkpoints:
        for fault in (each for each in checkpoint.faults if each.kind == kind):
            groups.setdefault((fault.rank, fault.tensor), []).append((fault, checkpoint.step))
    for (rank, tensor), faults in groups.items():
        subject = ", ".join(f"{word} {each}" for word, each in (("rank", rank), ("tensor", tensor)) if each is not None)
        messages = [f"{subject}: {fault.reason}" if subject else fault.reason for fault, _ in faults]
        places = [Place(fault.file, step=step, last_step=step) for fault, step in faults]
        yield Defect(places, messages.__getitem__, rank=rank, tensor=tensor)


@rule(
    "shard-layout",
    pretrain="error",
    health="error",
    finds="Checkpoint metadata that cannot be right, or a shard whose shape or dtype is not its rank's slice.",
    why="Loading would fail, or put weights in the wrong place.",
    hint="The shards and the metadata may come from different saves. Use another checkpoint.",
    live="end",
)
def shard_layout(context: Context) -> Iterator[Defect]:
    return _defects(context, "layout")


@rule(
    "shard-missing",
    pretrain="error",
    health="error",
    finds="A checkpoint's file, or a tensor in it, that is absent or empty.",
    why="The save did not finish on every rank, or the copy did not.",
    hint="`runlog summarize` on the run's folder names the checkpoint to resume from.",
    method="A file is needed if the checkpoint's index or metadata names it, if its trainer cannot resume without it, "
    "or if the earlier checkpoints have it.",
    false_alarms="A save that is under way; the first save after the job went on with fewer ranks or files.",
    live="end",
)
def shard_missing(context: Context) -> Iterator[Defect]:
    return _defects(context, "missing")


@rule(
    "shard-corrupt",
    pretrain="error",
    health="error",
    finds="A checkpoint's file that is cut short, or whose header or zip directory is unreadable.",
    why="The job died, or the disk filled, during the save. Only headers and sizes are read, so damage inside "
    "tensor data goes unseen.",
    hint="`runlog summarize` on the run's folder names the checkpoint to resume from.",
    live="end",
)
def shard_corrupt(context: Context) -> Iterator[Defect]:
    return _defects(context, "corrupt")
