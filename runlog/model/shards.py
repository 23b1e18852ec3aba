"""How a sharded checkpoint is laid out, and what was found in one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Literal

# A checkpoint's folder holds a name like this.
CHECKPOINT_MARK = (
    r".*metadata(\.json)?|.*\.(safetensors.*|distcp|pt|pth|bin|ckpt|pth\.tar)|trainer_state\.json"
    r"|(_CHECKPOINT)?_METADATA"
)


@dataclass(frozen=True)
class TensorShardSpec:
    """One tensor, cut along `shard_dim` into a slice for each rank."""

    full_shape: Sequence[int]
    shard_dim: int
    shard_sizes: Sequence[int]

    def shard_shape(self, rank: int) -> tuple[int, ...]:
        shape = list(self.full_shape)
        shape[self.shard_dim] = self.shard_sizes[rank]
        return tuple(shape)

    def layout_problem(self, num_ranks: int) -> str | None:
        """Say why this cannot describe a tensor over `num_ranks` ranks, or return None if it can."""
        if not 0 <= self.shard_dim < len(self.full_shape):
            return f"shard_dim {self.shard_dim} is outside the shape {list(self.full_shape)}"
        if len(self.shard_sizes) != num_ranks:
            return f"it has {len(self.shard_sizes)} shard sizes for {num_ranks} ranks"
        if min(*self.shard_sizes, *self.full_shape, 0) < 0:
            return "a size is negative"
        if (total := sum(self.shard_sizes)) != (wanted := self.full_shape[self.shard_dim]):
            return f"its shard sizes sum to {total}, but dimension {self.shard_dim} has {wanted}"
        return None


@dataclass(frozen=True)
class ShardMetadata:
    """The `metadata.json` of a folder of `rank_<r>.safetensors` files."""

    num_ranks: int
    tensor_specs: Mapping[str, TensorShardSpec] = field(default_factory=dict)

    def layout_problems(self) -> list[tuple[str | None, str]]:
        """List each impossible part, as the tensor's name (None for the whole) and the reason."""
        if self.num_ranks < 1:
            return [(None, f"num_ranks is {self.num_ranks}, but a checkpoint needs at least one rank")]
        problems = ((name, spec.layout_problem(self.num_ranks)) for name, spec in self.tensor_specs.items())
        return [(name, problem) for name, problem in problems if problem]


FaultKind = Literal["layout", "missing", "corrupt"]


@dataclass(frozen=True)
class ShardFault:
    kind: FaultKind
    file: str
    reason: str
    rank: int | None = None
    tensor: str | None = None


@dataclass(frozen=True)
class Stretch:
    """The steps that one log shows, during which a checkpoint may have been saved."""

    unit: str
    first: int
    last: int
    cadence: int
    last_sound: int | None = None  # set where the weights were spoilt after it; -1 if they never were sound
    ended_s: float | None = None  # the log's file time
    last_sound_epoch: int | None = None  # the last that was over by `last_sound`, where the log counts epochs


def best_named_in(trainer_state: Mapping[str, object]) -> str | None:
    """Give the name of the best save in Hugging Face's state. Its path may be from another machine."""
    path = trainer_state.get("best_model_checkpoint")
    return PureWindowsPath(path).name if isinstance(path, str) else None  # which takes either kind of slash


@dataclass
class Checkpoint:
    """One checkpoint as found on disk."""

    path: str
    name: str = ""
    step: int | None = None
    num_ranks: int | None = None
    tensors: int | None = None
    elements: int | None = None
    shard_bytes: dict[str, int] = field(default_factory=dict)  # tensor data by rank, or by file where there are none
    faults: list[ShardFault] = field(default_factory=list)
    layout_only: bool = False
    root: str | None = None  # the folder of the whole save, of which `path` may be a part
    is_file: bool = False
    epoch: int | None = None
    is_step_guessed: bool = False  # from a bare number in its name
    has_optimizer: bool = False
    series: str | None = None  # its name without its numbers, which its siblings share
    files: list[str] = field(default_factory=list)  # those to compare with its siblings'
    path_in_run: str | None = None  # kept by an export, which no longer lies in the run's folder
    counts: list[int] = field(default_factory=list)  # the numbers in its name that order it among its siblings
    is_step_global: bool = False  # known not to count within the epoch
    written_s: dict[str, float] = field(default_factory=dict)  # file times, under the names of `files`
    saved_s: float | None = None  # the file time of its oldest weights or optimizer state
    log_ended_s: float | None = None  # the file time of the run's log
    other_logs: list[Stretch] = field(default_factory=list)  # of the other submissions that share its folder
    batches: int | None = None  # Lightning's count of them, which its bar shows
    stepped_batches: int | None = None  # those after which an optimizer stepped, which Lightning's loggers count
    best_checkpoint: str | None = None  # the name of the save that its trainer's state calls the best
    why_foreign: str | None = None  # why it is not taken for one of this run's saves
