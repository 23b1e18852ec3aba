"""MLflow's two stores: the SQLite database and the `mlruns` folder."""

import itertools
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from runlog.readers import params_file, system_metrics
from runlog.readers.content import read_text
from runlog.readers.log import Flaw, Log, status_named
from runlog.readers.series import Series, pivot

if TYPE_CHECKING:
    import sqlite3

_SYSTEM = "system/"  # these count samples, not training steps
_STATUS_NUMBERS = {"1": "running", "2": "running", "3": "finished", "4": "failed", "5": "killed"}


def _filled(log: Log, series: dict[str, Series]) -> Log:
    log.name = log.name or log.tags.get("mlflow.runName") or log.run_id
    log.table = pivot({key: each for key, each in series.items() if not key.startswith(_SYSTEM)})
    points = (
        (time_s, key.removeprefix(_SYSTEM), value)
        for key, each in series.items()
        if key.startswith(_SYSTEM) and each.times_s is not None
        for time_s, value in zip(each.times_s.tolist(), each.values.tolist())
    )
    return system_metrics.added(log, points)


def read_database(database: "sqlite3.Connection", source: str) -> Iterator[Log]:
    runs = "select run_uuid, name, status from runs where lifecycle_stage is not 'deleted' order by start_time"
    metrics = "select key, step, value, timestamp, is_nan from metrics where run_uuid = ? order by key, timestamp, step"
    for run_id, name, status in database.execute(runs).fetchall():
        log = Log(source, "mlflow", name=name and str(name), run_id=str(run_id), status=status_named(status))
        for table, pairs in (("params", log.params), ("tags", log.tags)):
            rows = database.execute(f"select key, value from {table} where run_uuid = ?", (run_id,))
            pairs |= {str(key): str(value) for key, value in rows}
        series = {}
        for key, points in itertools.groupby(database.execute(metrics, (run_id,)), lambda row: row[0]):
            steps, values, times_ms, is_nan = np.array([point[1:] for point in points], float).T
            # NaN is stored as 0 with a flag, and infinity as the largest double.
            values = np.where(np.abs(values) == sys.float_info.max, np.copysign(np.inf, values), values)
            series[str(key)] = Series(steps, np.where(is_nan == 1, np.nan, values), times_ms / 1000)
        yield _filled(log, series)


def _about(folder: str) -> dict[str, Any]:
    return params_file.read(os.path.join(folder, "meta.yaml"))


def is_run_folder(folder: str, names: Collection[str]) -> bool:
    return "meta.yaml" in names and "metrics" in names and not _about(folder).keys().isdisjoint(("run_id", "run_uuid"))


def _files(folder: str, part: str) -> Iterator[tuple[str, str]]:
    """Key and path of each file. A slash in a key makes subfolders."""
    root = Path(folder, part)
    for parent, _, names in sorted(os.walk(root)):
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file():
                yield path.relative_to(root).as_posix(), str(path)


def _read_points(path: str, flaws: list[Flaw]) -> list[tuple[float, float, float]]:
    *lines, tail = read_text(path).split("\n")
    points = []
    for number, line in enumerate(lines, 1):
        try:
            time_ms, value, step, *_ = *line.split(), "0"  # the oldest stores have no step
            points.append((float(step), float(value), float(time_ms) / 1000))
        except ValueError:
            if line.strip():
                flaws.append(Flaw("unreadable-line", path, "the line is not `time value step`", number))
    if tail.strip():
        flaws.append(Flaw("torn-tail", path, "the last line is unfinished", len(lines) + 1))
    return points


def _are_steps(column: Any) -> bool:
    return bool(np.all(np.isfinite(column) & (column >= 0) & (np.floor(column) == column)))


def read_folder(folder: str) -> list[Log]:
    about = _about(folder)
    if about.get("lifecycle_stage") == "deleted":
        return []
    status = _STATUS_NUMBERS.get(str(about.get("status"))) or status_named(about.get("status"))
    log = Log(folder, "mlflow", name=about.get("run_name"), run_id=about.get("run_id") or about.get("run_uuid"))
    log.status = status
    log.params, log.tags = ({key: read_text(path) for key, path in _files(folder, part)} for part in ("params", "tags"))
    log.artifacts = [key for key, _ in _files(folder, "artifacts")]
    series = {key: Series.of(_read_points(path, log.flaws)) for key, path in _files(folder, "metrics")}
    # trustformers-debug writes the step before the value. One writer made all the files, so they decide together.
    every = series.values()
    if all(_are_steps(each.values) for each in every) and not all(_are_steps(each.steps) for each in every):
        series = {key: Series(each.values, each.steps, each.times_s) for key, each in series.items()}
    return [_filled(log, series)]
