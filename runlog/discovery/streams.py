"""A job whose progress bar went to standard error, and whose records went to standard output."""

import itertools
from dataclasses import replace

import numpy as np

from runlog.model.settings import ReadOptions
from runlog.readers.streams.content import opened
from runlog.records.keys import is_loss
from runlog.records.log import FILE_KEY, Log
from runlog.records.markers import Array
from runlog.records.table import Column, Table


def _records_only(table: Table, is_record: Array) -> Table:
    """With the last step of each attempt, which says how far the job came."""
    is_kept, steps = is_record.copy(), table.dense("step")
    on_bar = np.flatnonzero(np.isfinite(steps))
    is_kept[on_bar[np.diff(steps[on_bar], append=-1) <= 0]] = True
    return table.take(np.flatnonzero(is_kept))


def read_together(logs: list[Log], reading: ReadOptions, named: str | None) -> list[Log]:
    """Where only the bar has steps and only the records have a loss, one reader must see both to join them.

    If the records' file was `named` alone, its rows stay the run's, and the bar only gives them steps and a clock.
    """
    bars, records = sorted(logs, key=lambda log: any(map(is_loss, log.table.numbers)))
    has_loss = [any(map(is_loss, log.table.numbers)) for log in (bars, records)]
    if {bars.format, records.format} != {"console"} or has_loss != [False, True] or "step" in records.table.numbers:
        return logs
    from runlog.readers.console.decoder import ConsoleDecoder

    with opened(bars.source, dialects=reading.dialects) as first, opened(records.source) as second:
        decoder = ConsoleDecoder(first.head)
        for chunk in itertools.chain(first.chunks(), [b"\n"]):
            decoder.feed(chunk)
        lines_before = decoder.next_line - 1
        (both,) = decoder.read(second)
    if "step" not in both.table.numbers:
        return logs
    table, is_second = both.table, both.table.lines > lines_before
    table.lines[is_second] -= lines_before
    table.numbers[FILE_KEY] = Column(is_second.astype(np.float64))
    notes = both.notes
    if named == records.source and (own := _records_only(table, is_second)).size < table.size:
        table, notes = own, [*notes, f"The bar in {bars.source} shows more steps. Name both files to count them all."]
    joined = replace(
        records, table=table, files=[bars.source, records.source], notes=notes, total_steps=both.total_steps
    )
    return [replace(joined, total_may_be_an_epoch=both.total_may_be_an_epoch), bars]
