"""The kinds of folder that are read whole, and telling one from the names in it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from runlog.model.settings import ReadOptions
from runlog.records.log import Log


class _FolderReader(Protocol):
    def is_folder(self, folder: str, names: Collection[str], /) -> bool: ...
    def read_folder(self, folder: str, reading: ReadOptions, /) -> list[Log]: ...


@dataclass(frozen=True)
class FolderKind:
    """A kind of folder. Its module is imported on first use."""

    module: str
    mark: str  # the folder holds a name like this
    is_run: bool  # a run of its own, with nothing else inside; or else a side of the run around it

    def _load(self) -> _FolderReader:
        return cast(_FolderReader, import_module(f"runlog.readers.{self.module}"))

    def holds(self, folder: str, names: Collection[str]) -> bool:
        return any(map(re.compile(self.mark).fullmatch, names)) and self._load().is_folder(folder, names)

    def read(self, folder: str, reading: ReadOptions) -> list[Log]:
        return self._load().read_folder(folder, reading)


KINDS = {
    "run": FolderKind("run_folder.folder", r"node-.+-launch-\d+", is_run=True),
    "mlflow": FolderKind("trackers.mlflow", "metrics", is_run=True),
    "dvclive": FolderKind("trackers.dvclive", "plots", is_run=True),
    "checkpoint": FolderKind(
        "sidecars.checkpoints",
        r".*metadata(\.json)?|.*\.(safetensors.*|distcp|pt|pth|bin|ckpt|pth\.tar)|trainer_state\.json",
        is_run=False,
    ),
    "epochs": FolderKind("sidecars.epochs", r"epoch-.*", is_run=False),
}


def kinds_of(folder: str, names: Collection[str]) -> Iterator[str]:
    return (name for name, kind in KINDS.items() if kind.holds(folder, names))
