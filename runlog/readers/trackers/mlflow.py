"""MLflow's two stores: the SQLite database and the `mlruns` folder."""

import itertools
import os
import re
import sys
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from runlog.model.settings import ReadOptions
from runlog.model.units import duration
from runlog.readers.streams.content import read_text
from runlog.readers.trackers import params_file, point_files
from runlog.records import system_metrics
from runlog.records.log import Log, status_named
from runlog.records.markers import Floats
from runlog.records.series import Series
from runlog.records.table import check_key_count

if TYPE_CHECKING:
    import sqlite3

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_STATUS_NUMBERS = {"1": "running", "2": "running", "3": "finished", "4": "failed", "5": "killed"}
_MISREAD_TIMES_S = 1e6, 4e6  # the years 2001 to 2096 in seconds, read as milliseconds: early 1970
_SILENT_S, _SILENT_GAPS = 3600, 3  # a live run has logged within an hour, or within a few of its longest pauses


def _silence_s(series: dict[str, Series]) -> float | None:
    """Return the time since the run's last value, if that is too long for a live run."""
    stamps = [each.times_s for each in series.values() if each.times_s is not None]
    times_s = np.sort(np.concatenate([np.empty(0), *stamps]))
    if not len(times_s):
        return None
    silence_s = time.time() - float(times_s[-1])
    return silence_s if silence_s > max(_SILENT_S, _SILENT_GAPS * np.diff(times_s).max(initial=0)) else None


def _with_true_times(series: Series) -> Series:
    """Mend times that the caller gave in seconds, where MLflow expects milliseconds."""
    if series.times_s is None:
        return series
    low_s, high_s = _MISREAD_TIMES_S
    is_misread = (series.times_s > low_s) & (series.times_s < high_s)
    return replace(series, times_s=np.where(is_misread, series.times_s * 1000, series.times_s))


def _filled(log: Log, series: dict[str, Series]) -> Log:
    series = {key: _with_true_times(each) for key, each in series.items()}
    if log.status == "running" and (silence_s := _silence_s(series)):
        log.status = None
        log.notes.append(
            "MLflow marks this run as running, but it marks killed runs that way too. It has logged nothing for "
            f"{duration(1000 * silence_s)}, so its status is unknown."
        )
    log.name = log.name or log.tags.get("mlflow.runName") or log.run_id
    return system_metrics.with_series(log, series)


def read_database(database: "sqlite3.Connection", source: str) -> Iterator[Log]:
    runs = "select run_uuid, name, status from runs where lifecycle_stage is not 'deleted' order by start_time"
    metrics = "select key, step, value, timestamp, is_nan from metrics where run_uuid = ? order by key, timestamp, step"
    keys = "select count(distinct key) from metrics where run_uuid = ?"
    for run_id, name, status in database.execute(runs).fetchall():
        log = Log(source, "mlflow", name=name and str(name), run_id=str(run_id), status=status_named(status))
        for table, pairs in (("params", log.params), ("tags", log.tags)):
            rows = database.execute(f"select key, value from {table} where run_uuid = ?", (run_id,))
            pairs |= {str(key): str(value) for key, value in rows}
        check_key_count(database.execute(keys, (run_id,)).fetchone()[0])
        series = {}
        for key, points in itertools.groupby(database.execute(metrics, (run_id,)), lambda row: row[0]):
            steps, values, times_ms, is_nan = np.array([point[1:] for point in points], float).T
            # NaN is stored as 0 with a flag, and infinity as the largest double.
            values = np.where(np.abs(values) == sys.float_info.max, np.copysign(np.inf, values), values)
            series[str(key)] = Series(steps, np.where(is_nan == 1, np.nan, values), times_ms / 1000)
        yield _filled(log, series)


def _read_meta(folder: str, notes: list[str]) -> dict[str, str]:
    return params_file.read(os.path.join(folder, "meta.yaml"), notes)


def is_folder(folder: str, names: Collection[str]) -> bool:
    """Detect a run's folder. A kill can leave `meta.yaml` empty or missing, so the folder's name counts too."""
    if "metrics" not in names or not os.path.isdir(os.path.join(folder, "metrics")):
        return False
    is_named_by_id = _RUN_ID.fullmatch(os.path.basename(os.path.abspath(folder))) and "params" in names
    return bool(is_named_by_id) or not _read_meta(folder, []).keys().isdisjoint(("run_id", "run_uuid"))


def _are_steps(column: Floats) -> bool:
    return bool(np.all(np.isfinite(column) & (column >= 0) & (np.floor(column) == column)))


def read_folder(folder: str, reading: ReadOptions) -> list[Log]:
    log = Log(folder, "mlflow")
    about = _read_meta(folder, log.notes)
    if about.get("lifecycle_stage") == "deleted":
        return []
    if not about and not log.notes:
        log.notes.append(f"{os.path.join(folder, 'meta.yaml')} is empty or missing, so the run's status is unknown.")
    log.name = about.get("run_name")
    log.run_id = about.get("run_id") or about.get("run_uuid") or os.path.basename(os.path.abspath(folder))
    log.status = _STATUS_NUMBERS.get(str(about.get("status"))) or status_named(about.get("status"))
    params, tags, artifacts = (point_files.under(Path(folder, part)) for part in ("params", "tags", "artifacts"))
    metrics = point_files.metrics_under(Path(folder, "metrics"))
    log.params, log.tags = ({key: read_text(path) for key, path in files} for files in (params, tags))
    log.artifacts = [key for key, _ in artifacts]
    series = {key: point_files.read(path, log.flaws, ("timestamp", "value", "step")) for key, path in metrics}
    # trustformers-debug writes the step before the value. One writer made all the files, so they decide together.
    every = series.values()
    if all(_are_steps(each.values) for each in every) and not all(_are_steps(each.steps) for each in every):
        series = {key: Series(each.values, each.steps, each.times_s) for key, each in series.items()}
    return [_filled(log, series)]
