"""A contract: which fields a log must have, their bounds, and how grave each rule is."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from runlog.model.errors import RunlogError, suggest
from runlog.model.finding import Severity
from runlog.model.settings import Settings
from runlog.model.step import CONTRACT_FIELDS, FINITE_FIELDS, RANGES
from runlog.rules import registry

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
    budget: Budget = field(default_factory=Budget)
    sampling_period_steps: int = 1
    patience_epochs: int = 2
    target_val_loss: float | None = None
    forgives_overflow: bool = False  # a NaN gradient norm that recovered is only a warning

    def adjusted(self, settings: Settings, ignore: Iterable[str] = ()) -> "Contract":
        """With what the command line says, which overrules a file."""
        severities, budget = dict(self.severities), self.budget
        if settings.budget_ms is not None:
            severities["latency-budget"], budget = "error", replace(budget, ms=settings.budget_ms, is_stated=True)
        for name in ignore:
            severities |= {each.name: "off" for each in registry.named(name)}
        target = self.target_val_loss if settings.target_val_loss is None else settings.target_val_loss
        return replace(self, severities=severities, budget=budget, target_val_loss=target)


def built_in(name: str) -> Contract:
    if name not in BUILT_IN:
        raise RunlogError(f"{name} is no built-in contract. {suggest(name, BUILT_IN)}")
    severities = {each.name: getattr(each, name) for each in registry.RULES.values()}
    if name == "health":
        return Contract(name, severities, forgives_overflow=True)
    return Contract(name, severities, required=CONTRACT_FIELDS)


def load(name_or_path: str | os.PathLike[str]) -> Contract:
    name = os.fspath(name_or_path)
    if name in BUILT_IN:
        return built_in(name)
    if not os.path.exists(name):
        raise RunlogError(f"--contract {name}: no such file or built-in contract. {suggest(name, BUILT_IN)}")
    from runlog.rules.contract_file import read

    return read(name)
