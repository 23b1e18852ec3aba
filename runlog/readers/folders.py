"""The kinds of folder that are read whole, and telling one from the names in it."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Protocol

from runlog.model.settings import ReadOptions
from runlog.model.shards import CHECKPOINT_MARK
from runlog.records.log import Log


class _FolderReader(Protocol):
    def is_folder(self, folder: str, names: Collection[str], /) -> bool: ...
    def read_folder(self, folder: str, reading: ReadOptions, /) -> list[Log]: ...


@dataclass(frozen=True)
class FolderKind:
    """A kind of folder. Its module is imported on first use."""

    load: Callable[[], _FolderReader]
    mark: str  # the folder holds a name like this
    is_run: bool  # a run of its own, with nothing else inside; or else a side of the run around it

    def holds(self, folder: str, names: Collection[str]) -> bool:
        return any(map(re.compile(self.mark).fullmatch, names)) and self.load().is_folder(folder, names)

    def read(self, folder: str, reading: ReadOptions) -> list[Log]:
        return self.load().read_folder(folder, reading)


def _run() -> _FolderReader:
    from runlog.readers.run_folder import folder

    return folder


def _mlflow() -> _FolderReader:
    from runlog.readers.trackers import mlflow

    return mlflow


def _dvclive() -> _FolderReader:
    from runlog.readers.trackers import dvclive

    return dvclive


def _checkpoint() -> _FolderReader:
    from runlog.readers.sidecars import checkpoints

    return checkpoints


def _epochs() -> _FolderReader:
    from runlog.readers.sidecars import epochs

    return epochs


KINDS = {
    "run": FolderKind(_run, r"node-.+-launch-\d+", is_run=True),
    "mlflow": FolderKind(_mlflow, "metrics", is_run=True),
    "dvclive": FolderKind(_dvclive, "plots", is_run=True),
    "checkpoint": FolderKind(_checkpoint, CHECKPOINT_MARK, is_run=False),
    "epochs": FolderKind(_epochs, r"epoch-.*", is_run=False),
}


def kinds_of(folder: str, names: Collection[str]) -> Iterator[str]:
    return (name for name, kind in KINDS.items() if kind.holds(folder, names))
