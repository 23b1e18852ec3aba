"""Formats that are one JSON document: aprender's report, the tracker export, trainer_state.json, arrays of steps."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from runlog.model.errors import RunlogError
from runlog.model.memory import MEMORY_COUNTS
from runlog.model.shards import best_named_in
from runlog.readers.json import histories
from runlog.readers.json.salvage import Document
from runlog.readers.sidecars import checkpoints, epochs, memory
from runlog.readers.streams import text
from runlog.readers.streams.content import Content, Head
from runlog.readers.streams.json_line import raw_decode
from runlog.records import reshape
from runlog.records.cells import flatten, to_cell
from runlog.records.keys import are_of_training, is_loss, says
from runlog.records.log import Epoch, Flaw, Log, as_params, status_named
from runlog.records.markers import UNREADABLE
from runlog.records.series import Series, pivot
from runlog.records.table import Column, Table

# Without commas, a list of lists is an array as NumPy prints it.
_START = re.compile(r'^[ \t]*(\{(?=\s*")|\[(?=\s*[{\]]|\s*\[\s*\d(?![\d.]* +\d)))', re.MULTILINE)
_STEP_LIST = re.compile(r'"(per_step_metrics|log_history)"\s*:\s*\[')
_KNOWN_KEYS = {"per_step_metrics", "log_history", "tensor_specs", "optimizer_state_sha", "val_loss_history"}
_HF_PARAMS = ("max_steps", "num_train_epochs", "train_batch_size", "logging_steps", "eval_steps", "save_steps")


def detect(head: Head) -> bool:
    """Detect a document. It must stand first in its file, unless it has known keys or is a list of steps."""
    start = _START.search(head.text) if "{" in head.text or "[" in head.text else None
    if start is None:
        return False
    is_list_of_steps = start[1] == "[" and head.text.count("\n", 0, start.start()) < 5 and role(head) == "log"
    if _KNOWN_KEYS & head.json_keys or is_list_of_steps:
        return True
    try:  # text after it means that a console log printed its configuration
        following = head.text[raw_decode(head.text, start.start(1))[1] :].lstrip(" \t\r\n\0")[:1]
    except (ValueError, RecursionError):
        following = ""
    return following in "{[," and not head.text[: start.start()].strip()


def read(content: Content) -> Iterator[Log]:
    document = Document(text.decode(content.whole()), content.name)
    steps = _STEP_LIST.search(document.text)
    start = _START.search(document.text)
    if steps:  # a banner may hold JSON of its own: a report begins at the last unindented brace before its steps
        unindented = [match for match in _START.finditer(document.text, 0, steps.end()) if match[0] in "{["]
        start = unindented[-1] if unindented else start
    if start is None:
        raise RunlogError(f"{content.name}: no JSON object or array begins a line here. Leave out --from.")
    log = Log(content.name, "json", flaws=document.flaws)
    if steps:
        rows, end = document.records(steps.end())
        log.table = Table.of(rows)
        about = document.value(start.start(1), without=(steps.end(), end))
        fill = _fill_report if steps[1] == "per_step_metrics" else _fill_trainer_state
        fill(log, about if isinstance(about, dict) else {})
        yield log
    elif start[1] == "[" and not re.match(r"\s*\[", document.text[start.end() : start.end() + 80]):
        rows, end = document.records(start.end())
        if end == len(document.text) and not document.flaws:
            document.flaws.append(Flaw("torn-tail", log.source, "the file ends inside its JSON", document.line_at(end)))
        log.table = Table.of(rows)
        yield from reshape.runs_in(log)
    else:
        yield from _read_by_shape(log, document, start.start(1), content.path)


def _read_by_shape(log: Log, document: Document, start: int, path: str) -> list[Log]:
    value = document.value(start)
    about = value if isinstance(value, dict) else {}
    if "tensor_specs" in about or "num_ranks" in about or "weight_map" in about:
        return [checkpoints.named_file(path, about)]
    if epochs.is_metadata(about):
        return [Log(log.source, "aprender-epoch", is_step_log=False, epochs=[epochs.from_metadata(log.source, about)])]
    if "step" not in about and (breakdown := memory.components(about)):
        return [memory.breakdown_log(log, breakdown)]
    has_series = isinstance(about.get("metrics"), dict) and _all_lists(about["metrics"])
    if "step" not in about and (has_series or {"run_id", "params"} <= about.keys()):  # or cut before its metrics
        return [_read_tracker_export(log, about)]
    return _read_rows(log, document, start, value)


def _read_rows(log: Log, document: Document, start: int, value: Any) -> list[Log]:
    about = value if isinstance(value, dict) else {}
    if isinstance(value, list):  # TensorBoard's JSON download: wall time, step, value
        keys = ("wall_time", "step", "value")
        points = (point for point in value if isinstance(point, list))
        log.table = Table.of((0, {key: to_cell(key, each) for key, each in zip(keys, point)}) for point in points)
    elif about and _all_lists(about) and not any(isinstance(x, dict | list) for xs in about.values() for x in xs):
        histories.fill_from_columns(log, about, max(map(len, about.values())))
    elif listed := _list_of_records(document, start, about):
        log.flaws.clear()
        log.table = Table.of(document.records(listed.end())[0])
    else:  # one indented record after another, or one document
        log.flaws.clear()
        log.table = Table.of(document.records(start)[0])
        if log.table.size <= 1 and histories.fill(log, about):
            return reshape.runs_in(log)
        if log.table.size == 1 and not are_of_training(log.table.key_names()):
            return []
    return reshape.runs_in(log)


def _list_of_records(document: Document, start: int, about: dict[str, Any]) -> re.Match[str] | None:
    """Find where the one list of objects in a wrapper such as `{"history": [...]}` opens."""
    keys = [key for key, value in about.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(keys) != 1 or "step" in about:
        return None
    return re.compile(rf'"{re.escape(keys[0])}"\s*:\s*\[').search(document.text, start)


def _all_lists(mapping: dict[str, Any]) -> bool:
    return all(isinstance(value, list) for value in mapping.values())


def _fill_report(log: Log, about: dict[str, Any]) -> None:
    log.format, log.status = "aprender", status_named(about.get("status"))
    log.status_detail = about["detail"] if isinstance(about.get("detail"), str) else None
    history = about["val_loss_history"] if isinstance(about.get("val_loss_history"), list) else []
    for number, loss in enumerate(history):
        cell = to_cell("val_loss", loss)
        value = cell if isinstance(cell, float) and loss is not None else math.nan  # serde writes NaN as null
        log.epochs.append(Epoch(number, log.source, {"val_loss": value}))


def _fill_trainer_state(log: Log, about: dict[str, Any]) -> None:
    log.format, log.best_checkpoint = "hf-trainer", best_named_in(about)
    log.params = as_params({key: about[key] for key in _HF_PARAMS if key in about})
    if type(total := about.get("max_steps")) is int and total > 0:
        log.total_steps = total
    # The closing summary is written when training returns.
    if "train_steps_per_second" in log.table.numbers or _has_stopped_early(about):
        log.status = "finished"


def _has_stopped_early(state: dict[str, Any]) -> bool:
    """Tell whether early stopping has run out of patience. `should_training_stop` is also set on a preemption."""
    cells = flatten(state)
    patience, waited = (
        cells.get(f"stateful_callbacks/EarlyStoppingCallback/{key}")
        for key in ("args/early_stopping_patience", "attributes/early_stopping_patience_counter")
    )
    return isinstance(patience, int) and isinstance(waited, int) and waited >= patience > 0


def _read_tracker_export(log: Log, about: dict[str, Any]) -> Log:
    log.format, log.status = "tracker", status_named(about.get("status"))
    log.name = log.run_id = about["run_id"] if isinstance(about.get("run_id"), str) else None
    log.params, log.tags = as_params(about.get("params")), as_params(about.get("tags"))
    if isinstance(about.get("artifacts"), list):
        log.artifacts = [each for each in about["artifacts"] if isinstance(each, str)]
    metrics = about["metrics"] if isinstance(about.get("metrics"), dict) else {}
    series = {}
    for key, points in metrics.items():
        pairs = [_pair(key, point) for point in points] if isinstance(points, list) else [None]
        if None in pairs:
            reason = f"{pairs.count(None)} points of {key} are not [step, value] pairs"
            log.flaws.append(Flaw("unreadable-line", log.source, reason))
        steps, values = np.array([pair for pair in pairs if pair], float).reshape(-1, 2).T
        series[key] = Series(steps, values)
    log.table = pivot(series)
    if log.table.size:  # here the step is the trainer's own
        log.table.numbers["step"] = Column(log.table.numbers.pop("_step").values)
    return log


def _pair(key: str, point: Any) -> tuple[float, float] | None:
    if not isinstance(point, list) or len(point) != 2:
        return None
    step, value = to_cell("", point[0]), to_cell(key, point[1])
    if isinstance(step, str) or not math.isfinite(step):
        return None
    return step, UNREADABLE if isinstance(value, str) else value


def role(head: Head) -> str | None:
    """Tell what a document in a folder is to the run there: its log, a side file, or nothing."""
    keys = head.json_keys
    if {"log_history", "per_step_metrics"} & keys or {"run_id", "metrics"} <= keys or {"run_id", "artifacts"} <= keys:
        return "log"
    if "step" not in keys and not keys.isdisjoint(MEMORY_COUNTS):
        return "side"
    figures = Counter(re.findall(r'"([\w/]{1,80})"\s*:\s*[-\dN"]', head.text))
    repeated = sum(count for key, count in figures.items() if is_loss(key) or says(key, "reward")) > 2
    are_rows = re.search(r'[\[}]\s*\{|"[^"]*\d":\s*\{', head.text)  # and not one object for each of several names
    return (
        "log"
        if repeated and are_rows and any(says(key, "counter") or says(key, "counter_stem") for key in keys)
        else None
    )
