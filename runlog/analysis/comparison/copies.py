"""Tells a copy of a run from a repeat of it. Copies agree exactly, so they say nothing about chance."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from runlog.records.markers import Array
from runlog.timeline.run import Run
from runlog.timeline.validity import only


def _digest(columns: Iterable[Array]) -> bytes:
    """Hash columns as 32-bit floats, which is all that a tracker's copy of a log may keep."""
    digest = hashlib.sha256()
    for values in columns:
        with np.errstate(all="ignore"):
            digest.update(only(values, np.isfinite(values)).astype(np.float32).data)
        digest.update(b"|")
    return digest.digest()


@dataclass(frozen=True)
class Fingerprint:
    """Stands for a run's values. Two runs of one seed may share what they learned, but never their times as well."""

    learning: bytes
    timing: bytes

    @classmethod
    def of(cls, run: Run) -> "Fingerprint":
        rows = run.surviving
        held_out = (series.standing.get(name) for name, series in run.series.items())
        return cls(_digest([rows.get("train_loss"), *held_out]), _digest(map(rows.get, ("wall_ms", "tokens_per_sec"))))
