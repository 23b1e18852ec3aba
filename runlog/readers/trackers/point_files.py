"""Files with one point of one metric on each line, as MLflow and DVCLive write them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from runlog.model import limits, units
from runlog.model.errors import RunlogError
from runlog.readers.streams.content import read_text
from runlog.records.log import Flaw
from runlog.records.series import Series
from runlog.records.table import TooManyKeys, check_key_count


def under(root: Path) -> Iterator[tuple[str, str]]:
    """Yield each file's key and path. A slash in a key makes subfolders."""
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names]
    for path in sorted(filter(os.path.isfile, paths), key=lambda path: path.split(os.sep)):
        yield path[len(str(root)) + 1 :].replace(os.sep, "/"), path


def metrics_under(root: Path) -> list[tuple[str, str]]:
    found = list(under(root))
    try:
        check_key_count(len(found))
    except TooManyKeys as error:
        raise RunlogError(f"{root}: {error}") from None
    return found


def read(path: str, flaws: list[Flaw], columns: Sequence[str] | None = None) -> Series:
    """Read one metric. `columns` orders `timestamp` (in ms), `step` and `value`, or else the first line does."""
    *lines, tail = read_text(path).split("\n")
    if max(lengths := [*map(len, lines), len(tail)]) > limits.LINE_BYTES:
        number, limit = lengths.index(max(lengths)) + 1, units.size(limits.LINE_BYTES)
        raise RunlogError(f"{path}:{number}: the line is longer than {limit}. Remove it.")
    first_line = 1
    if columns is None:
        names, first_line = (lines.pop(0) if lines else "").split("\t"), 2
        columns = [*names[:-1], "value"]
    elif all(len(line.split()) < len(columns) for line in lines):  # the oldest MLflow stores have no step
        columns = [name for name in columns if name != "step"]
    points = []
    for number, line in enumerate(lines, first_line):
        cells = dict(zip(columns, line.split()))
        try:
            step = float(cells["step"]) if "step" in columns else 0.0
            points.append((step, float(cells["value"]), float(cells.get("timestamp", 0)) / 1000))
        except (ValueError, KeyError):
            if line.strip():
                flaws.append(Flaw("unreadable-line", path, f"the line is not `{' '.join(columns)}` in numbers", number))
    if tail.strip():
        flaws.append(Flaw("torn-tail", path, "the last line is unfinished", first_line + len(lines)))
    series = Series.of(points)
    return series if "timestamp" in columns else Series(series.steps, series.values)
