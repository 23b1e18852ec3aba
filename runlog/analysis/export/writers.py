"""Writing a run as Parquet, JSONL, CSV or a tracker export."""

import csv
import io
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from runlog.analysis.arguments import naming_arguments
from runlog.analysis.export.table import PER_GPU_RATE, ExportTable, odd_cells, table_of, table_of_one, trainings_of
from runlog.analysis.loading import PathText
from runlog.analysis.outputs import named_in, replacing
from runlog.metrics.checkpoint import path_in_run
from runlog.model import strict_json
from runlog.model.errors import RunlogError
from runlog.model.text import inert_cell, whole_text
from runlog.model.units import number, plural
from runlog.readers.tabular import export_metadata
from runlog.records.keys import RENAMED_GROUP, TRAINING_KEY
from runlog.records.log import FILE_KEY, Log
from runlog.records.markers import Array, is_null, is_number
from runlog.timeline.columns import ATTEMPT, FILE, IS_PLACED, LINE, SURVIVES, TRAINING
from runlog.timeline.frames import check_size, series_of
from runlog.timeline.run import Run

_CHUNK_ROWS = 50_000


def _exported_log(run: Run) -> Log:
    return run.whole_log if run.other_trainings else run.log


def _rows(exported: ExportTable) -> Iterator[dict[str, Any]]:
    table = exported.table
    for start in range(0, table.size, _CHUNK_ROWS):
        part = table.tail(start)
        rows: list[dict[str, Any]] = [{} for _ in range(min(_CHUNK_ROWS, part.size))]
        for key in part.key_names():
            for column in filter(None, (part.numbers.get(key), part.texts.get(key))):
                at = column.rows[: np.searchsorted(column.rows, len(rows))]
                values = column.values[: len(at)]
                cells = values.astype(object)
                if values.dtype == float:
                    at, values = at[kept := is_number(values) | is_null(values)], values[kept]
                    cells, whole = values.astype(object), (np.abs(values) < 2**53) & (values == np.floor(values))
                    cells[whole], cells[is_null(values)] = values[whole].astype(int).astype(object), None
                for row, cell in zip(at.tolist(), cells):
                    rows[row][key] = cell
        for row in np.flatnonzero(exported.has_step[start : start + len(rows)]).tolist():
            rows[row]["step"] = int(exported.steps[start + row])
        yield from filter(None, rows)


def _write_jsonl(run: Run, file: IO[bytes]) -> None:
    file.writelines(f"{strict_json.verbatim(row)}\n".encode() for row in _rows(table_of(run)))


def _write_csv(run: Run, file: IO[bytes]) -> None:
    exported = table_of(run)
    keys = exported.table.key_names()
    check_size(_exported_log(run), exported.table.size, len(keys))

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return inert_cell(value)
        return number(value) if value and not np.isfinite(float(value)) else value

    text = io.TextIOWrapper(file, "utf-8", "replace", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert_cell, keys))
    writer.writerows([cell(row.get(key)) for key in keys] for row in _rows(exported))
    text.detach()


def _series_of_one(run: Run) -> dict[str, list[tuple[int, float]]]:
    """List each key's points. A tracker has no ranks, so they are combined, and no place for rows without a step."""
    exported = table_of_one(run)
    records, metrics = run.records, {}
    for key, column in exported.table.numbers.items():
        field = "tokens_per_sec" if key == PER_GPU_RATE else key
        if run.ranks > 1 and field in run.all_steps:
            steps, values = run.all_steps["step"], run.all_steps[field].astype(float)
        else:
            placed = records[IS_PLACED][column.rows] & (records["rank"][column.rows] == records["rank"].min())
            steps, values = records["step"][column.rows[placed]], column.values[placed]
        if key not in ("step", "rank") and (logged := is_number(values)).any():
            metrics[key] = list(zip(steps[logged].tolist(), values[logged].tolist()))
    return metrics


def _write_tracker(run: Run, file: IO[bytes]) -> None:
    metrics: dict[str, list[tuple[int, float]]] = {}
    for place, each in enumerate(trainings := trainings_of(run)):
        own = _series_of_one(each)
        if len(trainings) > 1:
            own[TRAINING_KEY] = [(step, place + 1) for step in each.all_steps["step"].tolist()]
        for key, points in own.items():
            metrics.setdefault(key, []).extend(points)
    about = {"run_id": run.log.run_id or run.name, "status": run.status, "params": run.params, "tags": run.tags}
    file.write(strict_json.dumps(about | {"artifacts": run.artifacts, "metrics": metrics}).encode() + b"\n")


def _through_the_file(run: Run, column: str) -> Array:
    """Join a column of the trainings' records."""
    parts = [(each.records[column], each.attempts_before) for each in trainings_of(run)]
    return np.concatenate(
        [own.astype(np.uint32) + before if column == ATTEMPT and before else own for own, before in parts]
    )


def _named_score(run: Run, exported: ExportTable) -> str | None:
    """Give the score that the user chose, under its name in the export. One that runlog found is found again."""
    score = run.choices.score
    if score is None or not score.is_named:
        return None
    of_fields = [exported.hints.get(name) for name, each in run.choices.origins.items() if each.key == score.key]
    names = (*of_fields, f"{RENAMED_GROUP}/{score.key}", score.key)
    return next((replace(score, key=name).option for name in names if name and name in exported.table.numbers), None)


def _write_parquet(run: Run, file: IO[bytes]) -> None:
    import polars as pl

    exported = table_of(run)
    table, whole = exported.table, _exported_log(run)
    check_size(whole, table.size, len(table.key_names()))
    columns, odd = {}, {}
    for key in table.key_names():
        name = whole_text(key)
        if key not in table.numbers:
            texts = table.texts[key].dense(table.size, None)
            columns[name] = pl.Series(name, [each and whole_text(each) for each in texts], pl.String)
            continue
        columns[name] = series_of(name, table.dense(key))
        odd[name] = odd_cells(table, key)
    if "step" in exported.hints:
        columns["step"] = pl.Series("step", exported.steps).scatter(np.flatnonzero(~exported.has_step), None)
        cells = table.dense("step")
        odd["step"] |= {
            row: float(cells[row]) for row in np.flatnonzero(is_number(cells) & ~exported.has_step).tolist()
        }
    bookkeeping = {
        "_training": TRAINING,
        "_survives": SURVIVES,
        "_attempt": ATTEMPT,
        export_metadata.LINE_COLUMN: LINE,
        FILE_KEY: FILE,
    }
    columns |= {name: series_of(name, _through_the_file(run, source)) for name, source in bookkeeping.items()}
    hints = dict.fromkeys(run.choices.doubts, "") | exported.hints
    if hints.get("step") and hints.get("epoch") and all(each.step_unit == "epoch" for each in trainings_of(run)):
        hints["step"] = hints["epoch"]  # so that they are still called epochs
    computed = [*exported.derived, "_training", "_survives", "_attempt"]
    placed = [replace(each, path_in_run=path_in_run(each, run.log)) for each in run.log.checkpoints]
    log = replace(
        whole, score=_named_score(run, exported), hints=hints, files=run.log.files or [run.source], checkpoints=placed
    )
    metadata = export_metadata.describe(log, computed, {key: cells for key, cells in odd.items() if cells})
    buffer = io.BytesIO()  # so that a full disk is an OSError of ours, not an error inside Polars
    pl.DataFrame(list(columns.values())).write_parquet(buffer, metadata={export_metadata.METADATA_KEY: metadata})
    file.write(buffer.getbuffer())


_WRITERS: dict[str, Callable[[Run, IO[bytes]], None]] = {
    ".parquet": _write_parquet,
    ".jsonl": _write_jsonl,
    ".csv": _write_csv,
    ".json": _write_tracker,
}


def check_suffix(path: str) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _WRITERS:
        raise RunlogError(f"{path}: the name must end in {', '.join(_WRITERS)}, which chooses the format.")
    return suffix


def _left_out(run: Run, suffix: str) -> list[str]:
    log, is_tracker, trainings = _exported_log(run), suffix == ".json", trainings_of(run)
    parts = {
        "params, tags, status and artifacts": not is_tracker
        and (log.params or log.tags or log.status or log.artifacts),
        "why the job died": log.ending or log.restarts,
        "which metric is the score": run.choices.score and run.choices.score.is_named,
        "GPU telemetry": log.samples,
        "checkpoints, epochs and memory components": log.checkpoints or log.epochs or log.components,
        plural(len(log.flaws), "damaged or skipped line"): log.flaws,
        "each rank's own values": is_tracker and run.ranks > 1,
        "text values and rows without a step": is_tracker
        and (log.table.texts or not _through_the_file(run, IS_PLACED).all()),
        "which training a value belongs to, for keys that only some trainings log": is_tracker
        and len({frozenset(each.log.table.numbers) for each in trainings}) > 1,
    }
    lost = [] if suffix == ".parquet" else [what for what, is_there in parts.items() if is_there]
    if log.snapshots:
        lost.append("the figures of a memory snapshot, which `summarize --format json` gives")
    if log.traces:
        lost.append("the kernels and GPU times of a profiler trace, which `summarize --format json` gives")
    if len(trainings) < len(run.trainings) and run.reading.training is None and run.reading.attempt is None:
        lost.append("the earlier trainings, since --steps narrows the last")
    return lost


@naming_arguments
def export(run: Run, path: PathText, *, force: bool = False) -> list[str]:
    """Write `run` in the format that the suffix names, and return what that format cannot hold.

    The file appears whole or not at all. An existing file is replaced only with `force`, and an input never.
    """
    return write(run, os.fspath(path), force)


def write(run: Run, path: str, force: bool) -> list[str]:
    suffix = check_suffix(path)
    if run.format in ("trace", "snapshot") and not run.records.size:
        raise RunlogError(f"{run.source} has no steps to write. `runlog summarize --format json` gives its figures.")
    if suffix != ".parquet" and not run.records.size:
        raise RunlogError(f"{run.source} has no steps to write as {suffix}. Parquet keeps telemetry and the rest.")
    with replacing(path, [*run.log.inputs, *named_in(run.reading)], force) as file, np.errstate(all="ignore"):
        _WRITERS[suffix](run, file)
    return _left_out(run, suffix)
