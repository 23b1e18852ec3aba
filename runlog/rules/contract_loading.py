"""The contract that a command was asked to use."""

import os
from collections.abc import Iterable

from runlog.model.errors import RunlogError, suggest
from runlog.model.settings import Settings
from runlog.rules.contract import BUILT_IN, Contract
from runlog.rules.registry import adjusted, built_in


def contract_named(name_or_path: str | os.PathLike[str], settings: Settings, ignore: Iterable[str] = ()) -> Contract:
    name = os.fspath(name_or_path)
    if name in BUILT_IN:
        return adjusted(built_in(name), settings, ignore)
    if not os.path.exists(name):
        raise RunlogError(f"--contract {name}: no such file or built-in contract. {suggest(name, BUILT_IN)}")
    from runlog.rules.contract_file import read  # YAML and pydantic are slow to import

    return adjusted(read(name), settings, ignore)
