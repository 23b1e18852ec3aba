"""JSON Lines: one object a line, among banners, bare NaN and torn lines."""

import os
import re
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from runlog.model.ending import STATUS_KEY
from runlog.readers.endings.between_records import BetweenRecords
from runlog.readers.streams import json_line
from runlog.readers.streams.content import Head
from runlog.readers.streams.decoder import LineDecoder, numbered
from runlog.records import reshape
from runlog.records.keys import is_loss, says
from runlog.records.log import Flaw, Log
from runlog.records.table import Table
from runlog.records.vocabulary import term

_SMALL_BLOCK_BYTES = 32 * 2**10  # below this, Python is done before Polars has started
_LARGE_BLOCK_BYTES = 2**20
_WORKERS = min(8, 2 + (os.cpu_count() or 1))  # more than the cores, since each waits for the GIL at times
_POOL = ThreadPoolExecutor(_WORKERS, "runlog-jsonl")  # starts no thread until it is given work
_DOCUMENT = re.compile(
    r'^\s*\[\s*\{|^\s*\{\s*"[^"]*":\s*\[|":\s*\[\s*[\[{]|_(?:parameter|state|gradient)_bytes"'
    r'|"(?:log_history|per_step_metrics|tensor_specs|num_ranks|weight_map|optimizer_state_sha|artifacts)"'
    r'|"metrics":\s*\{\s*"[^"]*":\s*\['
)
# A loss's list or numbered values, or numbered epochs. A record that has such a list also has a loss of its own.
_HISTORY = re.compile(r'(?i)loss\w*":\s*(?:\[|\{\s*"\w+":\s*\[|\{"0":)|^\s*\{\s*"(?:epoch.?)?\d+":\s*\{')
_OF_ONE_STEP = re.compile(r'(?i)^[^{]*\{[^{]*"(?:loss|train_loss|epoch)":\s*[-\d]')
# These two are slow to compile, and most files are told without them.
_STEP_FIRST = rf'[^{{]*\{{[^{{[]*"(?:{term("step_counter").pattern}|{term("iteration_counter").pattern})":\s*[-\d"]'
_PRINTED_STEP = rf"(?i){term('counter_stem').pattern}\w*\W{{1,3}}\d.{{0,200}}{term('loss').pattern}\w*\W{{1,3}}[-\dn]"


def opens_with_records(head: Head) -> bool:
    """Tell whether the first three lines are records, which settles most files quickly."""
    lines = head.opening[:3]
    return len(lines) == 3 and all(line.startswith('{"') and line.endswith("}") for line in lines)


def _is_a_document(line: str) -> bool:
    """Tell whether a file's only line is a whole document, and not the first of many records."""
    is_a_history = _HISTORY.search(line) and not _OF_ONE_STEP.match(line)
    return bool(is_a_history or _DOCUMENT.search(line)) and not re.match(_STEP_FIRST, line)


def _is_console_output(head: Head, json_lines: list[str], records: int) -> bool:
    """Detect a console log that prints its configuration as JSON, or prefixed JSON steps among other messages."""
    printed_steps = sum('":' not in line and re.search(_PRINTED_STEP, line[:2000]) is not None for line in head.lines)
    bare = sum(line.lstrip(" \t\0").startswith("{") for line in json_lines)
    others = sum(map(bool, head.lines)) - len(json_lines)
    return records <= printed_steps or (2 * bare < len(json_lines) and (others > 2 or ":::MLLOG" in head.text))


def detect(head: Head) -> bool:
    if opens_with_records(head):
        return True
    if "{" not in head.text:
        return False
    json_lines = [line for line in head.lines if '{"' in line or '{ "' in line]
    if len(json_lines) == 1 and _is_a_document(json_lines[0]):
        return False
    # Whole objects on indented lines, or after a lone bracket, are the members of a document.
    if any(line.rstrip() in ("{", "[", "[{") for line in head.lines) or head.text.lstrip().startswith("[{"):
        return sum(line.startswith('{"') and line.rstrip().endswith("}") for line in json_lines) > 1
    records = [record for line in json_lines for record in json_line.parse(line)[0]]
    if not records:  # one record that is still being written
        return head.text.lstrip().startswith('{"') and len(json_lines) == len(head.opening)
    return not _is_console_output(head, json_lines, len(records)) and _are_steps(records, head)


def _are_steps(records: list[dict[str, Any]], head: Head) -> bool:
    if "%|" in head.text or (len(records) <= 2 and "step" not in records[0] and len(head.opening) >= 8):
        return False
    # Among many printed lines, a key such as `epochs` is more likely a setting than a record's.
    is_a_step = any(is_loss(key) or says(key, "step_stem") or says(key, "reward") for key in records[-1])
    return len(head.lines) < 4 * len(records) + 8 or is_a_step


class JsonlDecoder(LineDecoder):
    format = "jsonl"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self._parsing: deque[tuple[bytes, int, Future[tuple[Table, list[Flaw]]]]] = deque()
        self._printed = BetweenRecords()

    def take(self, block: bytes, first_line: int) -> None:
        if len(block) < _SMALL_BLOCK_BYTES:
            self._collect(0)
            self._add_block(block, first_line, *json_line.read_lines(numbered(block, first_line), self.log.source))
            return
        from runlog.readers.json.block import read_block

        lines = range(first_line, self.next_line)
        if len(block) < _LARGE_BLOCK_BYTES:
            self._collect(0)
            self._add_block(block, first_line, *read_block(block, lines, self.log.source))
        else:
            self._parsing.append((block, first_line, _POOL.submit(read_block, block, lines, self.log.source)))
            self._collect(_WORKERS)

    def take_unfinished(self, line: str, number: int) -> None:
        self._collect(0)
        table, flaws = json_line.read_lines([(number, line)], self.log.source)
        torn = Flaw("torn-tail", self.log.source, "the last record is unfinished", number)
        is_torn = line.rstrip("\0 ").endswith("{") or any(flaw.kind == "unreadable-line" for flaw in flaws)
        self._add_block(f"{line}\n".encode(), number, table, [torn] if is_torn else flaws)

    def finish(self) -> None:
        super().finish()
        self._collect(0)
        self._printed.finish()

    def _collect(self, still_parsing: int) -> None:
        while len(self._parsing) > still_parsing:
            block, first_line, parsed = self._parsing.popleft()
            self._add_block(block, first_line, *parsed.result())

    def _add_block(self, block: bytes, first_line: int, table: Table, flaws: list[Flaw]) -> None:
        self._printed.take(block, first_line, flaws)
        self.log.table.append(table)
        self.log.flaws += flaws

    def logs(self) -> list[Log]:
        self._collect(0)
        runs = self._printed.runs_in(self.log)
        if STATUS_KEY in self.log.table.texts:
            from runlog.readers.endings.status_rows import with_status

            runs = [with_status(run) for run in runs]
        return [reshape.tidied(run) for run in runs]
