"""Memory breakdowns: a JSON file of components, and the table that the Mila library prints."""

import re
from dataclasses import replace
from typing import Any

from runlog.model.memory import MEMORY_COUNTS, MemoryStats
from runlog.model.units import BYTES_PER, excerpt, unit_named
from runlog.records.cells import to_cell
from runlog.records.log import Flaw, Log

WHOLE = "total"  # the component's name where a source gives no parts

_SIZE = r"\s*(\d{1,18}(?:[.,]\d+)?)\s*([KMGT]?i?B)\s*"
_TABLE_ROW = re.compile(rf"[|│]\s*(Parameters|State|Gradients)\s*[|│]{_SIZE}[|│]{_SIZE}[|│]", re.IGNORECASE)


def components(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the entries of a breakdown file, or nothing if this is not one."""
    if not document.keys().isdisjoint(MEMORY_COUNTS):
        return {WHOLE: document}
    entries = {name: entry for name, entry in document.items() if isinstance(entry, dict)}
    return entries if any(not entry.keys().isdisjoint(MEMORY_COUNTS) for entry in entries.values()) else {}


def breakdown_log(log: Log, entries: dict[str, dict[str, Any]]) -> Log:
    log = replace(log, format="memory", is_step_log=False)
    for name, entry in entries.items():
        counts = {}
        for key in MEMORY_COUNTS:
            value = to_cell(key, entry.get(key, 0))
            if isinstance(value, float) and 0 <= value < 2**64 and value.is_integer():
                counts[key] = int(value)
            else:
                reason = f"{key} of {name} is {excerpt(repr(entry[key]))}, not a whole number of bytes"
                log.flaws.append(Flaw("wrong-type", log.source, reason, field=key))
        log.components[name] = MemoryStats(**counts)
    return log


class PrintedTable:
    """Collects the rows under a `Memory Statistics` line. A later table replaces an earlier one."""

    def __init__(self) -> None:
        self._open: dict[str, int] | None = None
        self.counts: dict[str, int] = {}

    def take(self, block: bytes) -> None:
        if self._open is None and b"tatistics" not in block:
            return
        for line in block.decode().split("\n"):
            if "memory statistics" in line.lower():
                self._open = {}
            elif self._open is not None and (row := _TABLE_ROW.search(line)):
                kind = row[1].lower().removesuffix("s")
                for place, amount, unit in (("device", row[2], row[3]), ("host", row[4], row[5])):
                    factor = BYTES_PER.get(unit_named(unit) or "", 1)
                    self._open[f"{place}_{kind}_bytes"] = round(float(amount.replace(",", ".")) * factor)
                if len(self._open) == len(MEMORY_COUNTS):
                    self.counts, self._open = self._open, None
