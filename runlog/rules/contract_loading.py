"""Loading the contract that a command was asked to use."""

import os
from collections.abc import Iterable
from dataclasses import replace

from runlog.model.errors import RunlogError, suggest
from runlog.model.settings import Settings
from runlog.rules.contract import BUILT_IN, Contract
from runlog.rules.registry import built_in, named


def _with_options(contract: Contract, settings: Settings, ignore: Iterable[str]) -> Contract:
    """Apply what the command line says, which overrules a file."""
    severities, budget = dict(contract.severities), contract.budget
    if settings.budget_ms is not None:
        severities["latency-budget"], budget = "error", replace(budget, ms=settings.budget_ms, is_stated=True)
    for name in ignore:
        severities |= {each.name: "off" for each in named(name)}
    target = contract.target_val_loss if settings.target_val_loss is None else settings.target_val_loss
    return replace(contract, severities=severities, budget=budget, target_val_loss=target)


def contract_named(name_or_path: str | os.PathLike[str], settings: Settings, ignore: Iterable[str] = ()) -> Contract:
    name = os.fspath(name_or_path)
    if name in BUILT_IN:
        return _with_options(built_in(name), settings, ignore)
    if not os.path.exists(name):
        raise RunlogError(f"--contract {name}: no such file or built-in contract. {suggest(name, BUILT_IN)}")
    from runlog.rules.contract_file import read  # YAML and pydantic are slow to import

    return _with_options(read(name), settings, ignore)
