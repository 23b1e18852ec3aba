"""A contract: which fields a log must have, their bounds, and how grave each rule is."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from runlog.model.finding import Severity
from runlog.model.step import FINITE_FIELDS, RANGES

BUILT_IN = ("pretrain", "health")
FILE_VERSION = 1


@dataclass(frozen=True)
class Budget:
    ms: float = 500
    statistic: str = "p50"
    steps: tuple[int, int] | None = None
    is_stated: bool = False


@dataclass(frozen=True)
class Contract:
    name: str
    severities: Mapping[str, Severity]
    required: tuple[str, ...] = ()
    finite: tuple[str, ...] = FINITE_FIELDS
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=lambda: dict(RANGES))
    declared: Mapping[str, str] = field(default_factory=dict)  # field -> "key" or "key:unit"
    score: str | None = None  # "key", "key:min" or "key:max"
    budget: Budget = field(default_factory=Budget)
    sampling_period_steps: int = 1
    patience_epochs: int = 2
    target_val_loss: float | None = None
    forgives_overflow: bool = False  # a NaN gradient norm that recovered is only a warning
