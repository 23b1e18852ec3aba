"""The step record of the contract `training-loop-pretrain-v1`."""

import math
from dataclasses import dataclass

from runlog.model.errors import NumericalInstability, ThroughputOutOfRange

F32_MAX = 3.4028235e38
FINITE_FIELDS = ("train_loss", "grad_norm", "lr")
RANGES = {"tokens_per_sec": (0.0, math.inf), "gpu_util_pct": (0.0, 100.0), "wall_ms": (0.0, math.inf)}
VALUE_FIELDS = (*FINITE_FIELDS, *RANGES)
CONTRACT_FIELDS = ("step", *VALUE_FIELDS)


def describe_range(low: float, high: float) -> str:
    if high == math.inf:
        return f"finite and {low:g} or more"
    return f"finite and at most {high:g}" if low == -math.inf else f"from {low:g} to {high:g}"


def check_value(step: int, field: str, value: float) -> None:
    """Raise if `value` is not valid for this contract field."""
    fits = abs(value) <= F32_MAX  # false for NaN too
    if field in RANGES:
        low, high = RANGES[field]
        if not (fits and low <= value <= high):
            raise ThroughputOutOfRange(step, field, value, describe_range(low, high))
    elif not fits:
        raise NumericalInstability(step, field, value, "a finite 32-bit float")


@dataclass(frozen=True, slots=True)
class StepMetrics:
    """What one optimizer step logs."""

    step: int
    train_loss: float
    grad_norm: float
    lr: float
    tokens_per_sec: float
    gpu_util_pct: float
    wall_ms: float

    def validate_finite(self) -> None:
        """Raise `NumericalInstability` or `ThroughputOutOfRange` for the first invalid field."""
        for field in VALUE_FIELDS:
            check_value(self.step, field, getattr(self, field))
