"""trackio's SQLite database, and the JSONL inbox that it writes on a network file system."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from runlog.readers.streams import nesting
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import EventDecoder
from runlog.records import clocks, system_metrics
from runlog.records.cells import Cell, TooDeep, to_cell, to_cells
from runlog.records.log import Flaw, Log, as_params
from runlog.records.series import STEP_KEY, TIME_KEY
from runlog.records.table import Table

if TYPE_CHECKING:
    import sqlite3


class _Run:
    def __init__(self, source: str, run_id: object, name: object) -> None:
        self._log = Log(source, "trackio", name=str(name or run_id), run_id=str(run_id))
        self._rows: list[tuple[int, dict[str, Cell]]] = []
        self._system: list[tuple[float, str, float]] = []

    def add(self, metrics: Any, stamp: object, step: Any = None, line: int = 0) -> None:
        """Add a row of metrics. Without a step, they are system metrics."""
        try:
            cells = to_cells(metrics if isinstance(metrics, dict) else nesting.loads(metrics))
        except (ValueError, TypeError, AttributeError) as error:
            reason = f"the metrics logged at {stamp} are {error if isinstance(error, TooDeep) else 'not a JSON object'}"
            self._log.flaws.append(Flaw("unreadable-line", self._log.source, reason, line or None))
            return
        time_s = clocks.timestamp_s(str(stamp))
        if step is not None:
            timed = {} if time_s is None else {TIME_KEY: time_s}
            self._rows.append((line, cells | timed | {STEP_KEY: to_cell(STEP_KEY, step)}))
        elif time_s is not None:
            self._system += [(time_s, key, cell) for key, cell in cells.items() if isinstance(cell, float)]

    def configure(self, config: Any) -> None:
        try:
            config = config if isinstance(config, dict) else dict(nesting.loads(config))
        except (ValueError, TypeError) as error:
            self._log.notes.append(f"The config of {self._log.name} cannot be read ({error}), and is left out.")
            return
        self._log.params |= as_params({key: value for key, value in config.items() if not key.startswith("_")})

    def log(self) -> Log:
        self._log.table.append(Table.of(self._rows))
        self._rows = []
        return system_metrics.added(self._log, self._system)


def read_database(database: "sqlite3.Connection", source: str, has_system_metrics: bool) -> Iterator[Log]:
    columns = {row[1] for row in database.execute("pragma table_info(metrics)")}
    key = "run_id" if "run_id" in columns else "run_name"  # older databases have names only
    runs = database.execute(f"select {key}, max(run_name) from metrics group by {key} order by min(id)").fetchall()
    for run_id, name in runs:
        run, its_rows = _Run(source, run_id, name), f"where {key} is ? order by id"
        for row in database.execute(f"select metrics, timestamp, step from metrics {its_rows}", (run_id,)):
            run.add(*row)
        if has_system_metrics:
            for row in database.execute(f"select metrics, timestamp from system_metrics {its_rows}", (run_id,)):
                run.add(*row)
        for (config,) in database.execute(f"select config from configs {its_rows}", (run_id,)):
            run.configure(config)
        yield run.log()


def detect_inbox(head: Head) -> bool:
    first = head.text[: head.text.find("\n")]
    return all(f'"{key}"' in first for key in ("v", "kind", "run_id", "metrics", "log_id"))


class InboxDecoder(EventDecoder):
    """Reads an inbox. All its fragments go to one decoder, since a record may be sent twice."""

    format = "trackio"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self._runs: dict[str, _Run] = {}
        self._seen: set[str] = set()

    def take_event(self, event: dict[str, Any], line: int) -> None:
        log_id, run_id = str(event.get("log_id")), str(event.get("run_id") or event.get("run"))
        if (event.get("log_id") and log_id in self._seen) or "metrics" not in event:
            return
        self._seen.add(log_id)
        if run_id not in self._runs:
            self._runs[run_id] = _Run(self.log.source, run_id, event.get("run"))
        step = event.get("step") if event.get("kind") == "metric" else None
        self._runs[run_id].add(event["metrics"], event.get("timestamp"), step)
        if isinstance(event.get("config"), dict):
            self._runs[run_id].configure(event["config"])

    def logs(self) -> list[Log]:
        return [run.log().with_facts_of(self.log) for run in self._runs.values()]
