"""What `nvidia-smi` writes: `--query-gpu` CSV, `dmon`, and its plain tables appended in a loop."""

import itertools
import re
from collections.abc import Iterator

from runlog.model.telemetry import NO_INDEX, THROTTLE_BITS, GpuSample, throttle_names
from runlog.model.units import MIB, excerpt
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import LineDecoder, numbered
from runlog.readers.tabular import layouts
from runlog.records import clocks

_QUERY_HEADER = re.compile(r"\b(utilization\.gpu|memory\.used|power\.draw|temperature\.gpu)\b", re.IGNORECASE)
_DMON_HEADER = re.compile(r"#.*\bgpu\b.*\b(pwr|sm|fb|gtemp|pclk)\b")
_TABLE_BANNER = "| NVIDIA-SMI "
_TABLE_NAME = re.compile(r"\|\s+(\d{1,3})\s+(\S.{0,60}?)\s+(?:On|Off|WDDM|TCC|MCDM|N/A|ERR!)\s+\|\s*([\w:.]*)")
_TABLE_VALUES = re.compile(r"\|\s*\S+\s+(\S+)\s+\S+\s+(\S+)\s*/\s*(\S+)\s*\|([^|]*)\|\s*(\S+)[^|]*\|")
_TABLE_FIELDS = "temperature_c power_w power_limit_w memory_used_bytes memory_total_bytes util_pct".split()
_TABLE_DATE = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d \d{4}")
_NO_HANDLE = re.compile(
    r"Unable to determine the device handle for gpu ?(?:(?P<index>\d{1,3}): )?(?:[0-9a-f]{1,8}:(?P<bus>\w\w:\w\w\.\w))?"
    r"(?!.*(?:permission|blocked))",
    re.IGNORECASE,
)
_IS_LOST = re.compile("GPU (is lost|requires reset)")
_ASKS_FOR_RESET = {
    "gpu_recovery_action": ("Reset", "Reboot", "Drain and Reset"),
    "reset_status.reset_required": ("Yes",),
    "reset_status.drain_and_reset_recommended": ("Yes",),
}
_NUMBER = re.compile(r"\s*(\d{1,15}(?:[.,]\d+)?)\s*(?:%|MiB|W|C|MHz)?\s*")

_COLUMNS = {
    "util_pct": "utilization.gpu sm",
    "memory_used_bytes": "memory.used fb",
    "memory_total_bytes": "memory.total",
    "power_w": "power.draw power.draw.average power.draw.instant pwr",
    "power_limit_w": "power.limit enforced.power.limit",
    "temperature_c": "temperature.gpu gtemp temp",
    "sm_clock_mhz": "clocks.sm clocks.current.sm pclk",
    "memory_clock_mhz": "clocks.mem clocks.current.memory mclk",
    "ecc_corrected": "ecc.errors.corrected.volatile.total sbecc",
    "ecc_uncorrected": "ecc.errors.uncorrected.volatile.total dbecc",
}
_FIELD_OF = {column: field for field, columns in _COLUMNS.items() for column in columns.split()}
_REASONS = {
    "sw_power_cap": "power_cap",
    "sw_thermal_slowdown": "sw_thermal",
    "hw_thermal_slowdown": "hw_thermal",
    "hw_power_brake_slowdown": "power_brake",
    "gpu_idle": "idle",
} | {name: name for name in THROTTLE_BITS.values()}
_SAME_ROUND_S = 0.05  # one query stamps its GPUs a few milliseconds apart


def _output_lines(head: Head) -> Iterator[str]:
    return (line for line in head.lines if line.strip() and not _NO_HANDLE.match(line))


def detect(head: Head) -> bool:
    opening = [line.strip()[:4000] for line in itertools.islice(_output_lines(head), 5)]
    if not opening:
        return bool(head.opening)
    if any(_DMON_HEADER.match(line) or (_QUERY_HEADER.search(line) and "--query" not in line) for line in opening):
        return not opening[0].startswith("{") and not re.search(r"\b(step|loss)\b", opening[0])
    return _TABLE_BANNER in head.text and _are_tables(_output_lines(head), head.text.count(_TABLE_BANNER))


def _are_tables(lines: Iterator[str], count: int) -> bool:
    """Tell whether the file is mostly tables. One table at the start of a training log is not telemetry."""
    others = [line for line in lines if line[0] not in "|+" and not _TABLE_DATE.match(line)]
    return len(others) <= 3 * count - 3 and not any("loss" in line.lower() for line in others)


def _number(cell: str) -> float | None:
    return float(match[1].replace(",", ".")) if (match := _NUMBER.fullmatch(cell)) else None


def _set_once(sample: GpuSample, field: str, cell: str) -> None:
    value = _number(cell)
    if value is not None and field.endswith(("_bytes", "corrected")):
        value = round(value * (MIB if field.endswith("_bytes") else 1))
    if getattr(sample, field) is None:
        setattr(sample, field, value)


def _text(row: dict[str, str], *columns: str) -> str | None:
    """Return the first of these cells that has a value. An error or an N/A stands in brackets."""
    return next((cell for cell in map(row.get, columns) if cell and cell[0] != "["), None)


def _is_lost(row: dict[str, str]) -> bool:
    """Tell whether the row shows a lost GPU. An unknown error is a sensor's, unless most readings have it."""
    if any(row.get(column) in answers for column, answers in _ASKS_FOR_RESET.items()):
        return True
    if _IS_LOST.search(",".join(row.values())):
        return True
    readings = [cell for column, cell in row.items() if column in _FIELD_OF]
    errors = readings.count("[Unknown Error]")
    return errors > 0 and errors > sum(_number(cell) is not None for cell in readings)


class NvidiaSmiDecoder(LineDecoder):
    format = "nvidia-smi"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.log.is_step_log = False
        self._columns: list[str] = []
        self._separator = " "
        self._indices: dict[str, int] = {}
        self._table_time_s: float | None = None
        self._table_gpu: GpuSample | None = None
        self._table_bus_id: str | None = None
        self._is_new_file = False
        self._last_cells: list[str] = []
        self._latest: dict[int, GpuSample] = {}  # of each GPU that has answered
        self._index_at_bus: dict[str, int] = {}

    def take(self, block: bytes, first_line: int) -> None:
        for number, line in numbered(block, first_line):
            line = line.rpartition("\0")[2].strip()[:4000]
            if no_handle := _NO_HANDLE.match(line):
                self._take_lost(no_handle["index"], no_handle["bus"])
            elif line == "No devices were found" and self._latest:
                self._take_lost()
            elif line.startswith("#") and not _QUERY_HEADER.search(line):
                if _DMON_HEADER.match(line):
                    self._columns, self._separator = line[1:].lower().split(), " "
            elif _QUERY_HEADER.search(line):
                self._separator = max(",;\t", key=line.count)
                names = layouts.split(line.lstrip("# "), self._separator)
                self._columns, self._is_new_file = [name.split("[")[0].strip().lower() for name in names], True
            elif not self._columns:
                self._take_table_line(line)
            elif line.strip(",; \t"):
                self._take_row(layouts.split(line, self._separator), number)

    def take_unfinished(self, line: str, number: int) -> None:
        cells = layouts.split(line, self._separator)
        shortest = min(map(len, self._last_cells), default=0)
        is_cut = len(cells) < len(self._columns) or len(cells[-1]) < shortest
        if self._columns and is_cut and not _NO_HANDLE.match(line):
            self.flaw("torn-tail", "the last row is unfinished", number)
        else:
            self.take(line.encode() + b"\n", number)

    def _add(self, sample: GpuSample, bus_id: str | None) -> None:
        if sample.lost and (before := self._latest.get(sample.index)):  # it no longer says who it is
            sample.uuid, sample.name = before.uuid, before.name
        if bus_id:
            self._index_at_bus[bus_id.partition(":")[2].upper()] = sample.index
        self._latest[sample.index] = sample
        self.log.add_sample(sample)

    def _take_lost(self, index: str | None = None, bus: str | None = None) -> None:
        """Record a lost GPU. The message has no time, and older drivers give only the GPU's bus address in it."""
        known = int(index) if index else self._index_at_bus.get((bus or "").upper())
        time_s = self.log.samples[-1].time if self.log.samples else None
        if known is not None:
            self._add(GpuSample(known, time_s, lost=True), None)
        else:
            self.log.samples.append(GpuSample(NO_INDEX, time_s, uuid=bus, lost=True))

    def _take_row(self, cells: list[str], number: int) -> None:
        if len(cells) != len(self._columns):
            if any(char.isdigit() for cell in cells for char in cell):
                self.flaw("unreadable-line", f"the row has {len(cells)} cells, the header {len(self._columns)}", number)
            else:
                self.flaw("skipped-line", repr(excerpt(" ".join(cells), 40)), number)
            return
        self._last_cells = [*self._last_cells[-9:], cells[-1]]
        row = dict(zip(self._columns, cells))
        stamp = row.get("timestamp") or (f"{row['date']}T{row['time']}" if "date" in row and "time" in row else "")
        time_s = clocks.timestamp_s(stamp)
        sample = GpuSample(self._index(row, time_s), time_s, _text(row, "uuid"), _text(row, "name"))
        for column, cell in row.items():
            reason = column.partition("reasons.")[2]
            if column in _FIELD_OF:
                _set_once(sample, _FIELD_OF[column], cell)
            elif reason == "active" and re.fullmatch("0x[0-9a-fA-F]{1,16}", cell):
                sample.throttle = throttle_names(int(cell, 16))
            elif reason in _REASONS and cell.lower() == "active":
                sample.throttle = sorted({*(sample.throttle or []), _REASONS[reason]})
            elif reason in _REASONS and "active" in cell.lower():  # "Not Active" shows that the reasons are known
                sample.throttle = sorted(sample.throttle or [])
        sample.lost = _is_lost(row)
        sample.after_gap, self._is_new_file = self._is_new_file, False
        self._add(sample, _text(row, "pci.bus_id"))

    def _index(self, row: dict[str, str], time_s: float | None) -> int:
        """Return the row's GPU index. Without an index or an id, rows that are stamped together are different GPUs."""
        if (index := _number(row.get("index") or row.get("gpu") or "")) is not None:
            return int(index)
        if identity := _text(row, "uuid", "pci.bus_id", "serial"):
            return self._indices.setdefault(identity, len(self._indices))
        last = self.log.samples[-1] if self.log.samples else None
        together = last and last.time is not None and time_s is not None and abs(time_s - last.time) < _SAME_ROUND_S
        return last.index + 1 if last and together else 0

    def _take_table_line(self, line: str) -> None:
        if _TABLE_DATE.match(line):
            self._table_time_s = clocks.timestamp_s(line)
        elif named := _TABLE_NAME.match(line):
            self._table_gpu = GpuSample(int(named[1]), self._table_time_s, name=named[2])
            self._table_bus_id = named[3]
        elif self._table_gpu and (values := _TABLE_VALUES.match(line)):  # its first percentage is the fan
            used, _, total = values[4].partition("/")
            for field, cell in zip(_TABLE_FIELDS, (values[1], values[2], values[3], used, total, values[5])):
                _set_once(self._table_gpu, field, cell)
            self._table_gpu.lost = line.count("ERR!") > 2  # one or two are the fan's and the power meter's
            self._add(self._table_gpu, self._table_bus_id)
            self._table_gpu = None
