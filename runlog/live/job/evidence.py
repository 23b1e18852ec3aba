"""Which of the logs that the rules read are not known to be the job's own, and so may neither stop nor restart it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runlog.model.finding import Finding
from runlog.readers.run_folder.folder import RunFolder
from runlog.readers.run_folder.followed import Candidate
from runlog.readers.run_folder.rows import has_records
from runlog.records.keys import is_held_out, is_loss
from runlog.records.series import TIME_KEY

_COMPARED, _FEWEST_VALUES = 10, 3
_MOST_DECIMALS = 6  # an event file keeps no more


@dataclass(frozen=True)
class Doubt:
    """A followed file of unknown origin. It gives the steps, or else only fills in the fields that they lack."""

    path: str
    gives_steps: bool
    may_give_loss: bool

    def covers(self, fault: Finding) -> bool:
        """Say whether a fault may be this file's."""
        if self.gives_steps:
            return True
        return self.may_give_loss if fault.field == "train_loss" else fault.rule != "stall"

    @property
    def advice(self) -> str:
        return (
            f"{self.path} may be another job's log. It raises alarms, but cannot stop or restart this job until the "
            "job is seen to write it. To settle that, name the file with --follow, or have the job print its loss."
        )


def _is_rounding_of(one: float, other: float) -> bool:
    return any(round(other, decimals) == one for decimals in range(_MOST_DECIMALS))


def _is_same(one: float, other: float) -> bool:
    return _is_rounding_of(one, other) or _is_rounding_of(other, one) or abs(one - other) < 10**-_MOST_DECIMALS


def _repeats(file: Candidate, own: Candidate) -> bool:
    """Say whether a file has the job's latest losses to the last digit, and is not far ahead of it.

    Runs of one sweep have losses that are merely close, and with one seed they even begin with the same.
    """
    (steps, losses), (own_steps, own_losses) = file.losses(), own.losses()
    _, rows, own_rows = np.intersect1d(steps, own_steps, return_indices=True)
    is_finite = np.isfinite(own_losses[own_rows])
    theirs, ours = losses[rows[is_finite]][-_COMPARED:].tolist(), own_losses[own_rows[is_finite]][-_COMPARED:].tolist()
    if len(set(ours)) < _FEWEST_VALUES or not all(map(_is_same, theirs, ours)):
        return False
    return bool(steps[-1] <= own_steps[-1] + 2 * np.nanmedian(np.diff(np.unique(own_steps))))


def is_disowned(folder: RunFolder, copy: str | None) -> bool:
    """Say whether a copy is of a file that has since turned out to be another job's."""
    return any(
        event.get("owner") == "other" and Path(launch.path, name) == Path(copy or "")
        for attempt in folder.attempts()
        for launch in attempt
        for name, event in launch.about.followed.items()
    )


def doubt_about(folder: RunFolder) -> Doubt | None:
    """Return the first file that gives the last attempt figures, unless it is the job's or repeats a log that is."""
    launches = (folder.attempts() or [[]])[-1]
    for launch in launches:
        if all(each.get("owner") in ("job", "other") for each in launch.about.followed.values()):
            continue
        if has_records(launches):  # then no followed file is read
            return None
        logs = launch.step_logs(TIME_KEY)
        own = [each for each in logs if each.owner == "job"]
        for each in logs:
            if each.owner != "job" and each.log.table.size and not any(_repeats(each, known) for known in own):
                has_loss = any(is_loss(key) and not is_held_out(key) for key in logs[0].log.table.numbers)
                return Doubt(str(each.path), gives_steps=each is logs[0], may_give_loss=not has_loss)
    return None
