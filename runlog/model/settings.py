"""What the user says about reading a run, and about judging it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from runlog.model.errors import RunlogError

WARMUP_STEPS = 20


@dataclass(frozen=True)
class ProjectChoices:
    """What came from a project file, without what the command line overruled."""

    path: str
    keys: tuple[str, ...]
    mapped_fields: tuple[str, ...]  # a log may lack their keys, since the file serves all of a project's logs

    @property
    def note(self) -> str:
        keys = [*self.keys, *(f"map.{name}" for name in self.mapped_fields)]
        return f"Options from {self.path}: {', '.join(keys) or 'none'}."


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source, and which part of it to keep."""

    format: str | None = None
    map: Mapping[str, str] = field(default_factory=dict)  # field -> "key" or "key:unit"
    run: str | None = None
    training: int | None = None
    attempt: int | None = None
    steps: tuple[int | None, int | None] | None = None
    warmup: int = WARMUP_STEPS
    telemetry: str | None = None
    dialects: tuple[str, ...] = ()  # paths of dialect files
    score: str | None = None  # "key", "key:min" or "key:max"
    declared: Mapping[str, str] = field(default_factory=dict)  # like `map`, from a contract: the key may be absent
    declared_score: str | None = None  # like `score`, from a contract: the key may be absent
    is_score_optional: bool = False  # one run of many may have died before its first evaluation
    is_map_optional: bool = False  # a mapped key may be absent too: the log is still growing, or is one of two
    project: ProjectChoices | None = None
    join: bool = False  # the logs are the attempts of one run

    def __post_init__(self) -> None:
        if self.warmup < 0:
            raise RunlogError(f"--warmup is a number of steps, 0 or more, not {self.warmup}.")
        if self.attempt is not None and self.attempt < 1:
            raise RunlogError(f"--attempt counts from 1, so {self.attempt} is not valid.")
        if self.training is not None and self.training < 1:
            raise RunlogError(f"--training counts from 1, so {self.training} is not valid.")
        first, last = self.steps or (None, None)
        if first is not None and last is not None and first > last:
            raise RunlogError(f"--steps {first}:{last} is empty. Put the lower step first.")


@dataclass(frozen=True)
class Settings:
    """Facts that a log does not hold. Rules and metrics read them."""

    budget_ms: float | None = None
    tokens_per_step: float | None = None
    target_val_loss: float | None = None
    finetune: bool = False
    vocab_size: int | None = None
    model_params: float | None = None
    flops_per_token: float | None = None
    peak_tflops: float | None = None
    num_gpus: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None or name == "finetune":
                continue
            if not math.isfinite(value) or (value <= 0 and name != "target_val_loss"):
                raise RunlogError(f"--{name.replace('_', '-')} must be a finite number above 0, not {value:g}.")
        if self.finetune and self.vocab_size:
            raise RunlogError("--finetune and --vocab-size (training from scratch) exclude each other. Give one.")
        if self.model_params and self.flops_per_token:
            raise RunlogError("--model-params and --flops-per-token say the same thing. Give one.")
