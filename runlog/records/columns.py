"""Finding a table's columns by name, and its rows by label."""

from collections.abc import Iterator

import numpy as np

from runlog.records.markers import Array
from runlog.records.table import Table
from runlog.records.vocabulary import COLUMNS

RUN_KEYS, STEP_KEYS = COLUMNS["run"], COLUMNS["step"]


def find_key(table: Table, *names: str) -> str | None:
    keys = {key.strip().lower().replace(" ", "_"): key for key in table.key_names()[:200]}
    return next((keys[name] for name in names if name in keys), None)


def rows_by_label(labels: Array) -> Iterator[tuple[str, Array]]:
    """Pair each distinct label with its rows, in order of first appearance."""
    codes: dict[str, int] = {}
    coded = np.array([codes.setdefault(label, len(codes)) for label in labels], int)
    rows = np.split(np.argsort(coded, kind="stable"), np.cumsum(np.bincount(coded))[:-1])
    return zip(codes, rows)
