"""Output in which several ranks each print blocks of lines. Mixed together, their blocks cannot be told apart."""

from collections.abc import Mapping

import numpy as np

from runlog.readers.console import ranking
from runlog.readers.console.counters import EPOCH, NAMED_COUNTERS, STEP
from runlog.readers.console.line_columns import LineColumns
from runlog.readers.console.line_groups import LineGroup, groups_of
from runlog.readers.console.nested_bars import with_losses_inside
from runlog.readers.console.plans import Kind
from runlog.readers.console.sections import marked_by_heading
from runlog.readers.console.steps import Steps, steps_of

_MOST_RANKS = 64


def _places_itself(group: LineGroup) -> bool:
    """Tell lines that each say which step they are of, and so need no heading and no line before them."""
    lines, dialect = group.lines, group.kind.dialect
    if group.counter not in NAMED_COUNTERS or (dialect and dialect.has_one_line_an_epoch):
        return False
    of_one_rank = lines[STEP][lines["rank"] == lines["rank"][0]]
    return EPOCH in lines or bool((np.diff(of_one_rank) >= 0).all())


def _ranks_to_read_apart(groups: list[LineGroup]) -> list[float]:
    """List the ranks that print the loss, if there are several and its lines depend on those around them."""
    ranked = ranking.with_losses(groups) if any("rank" in each.lines for each in groups) else []
    if not ranked or "rank" not in ranked[0].lines or _places_itself(ranked[0]):
        return []
    ranks = np.unique(ranked[0].lines["rank"])
    return list(ranks) if 1 < len(ranks) <= _MOST_RANKS and np.isfinite(ranks).all() else []


def _groups(parts: Mapping[Kind, LineColumns]) -> list[LineGroup]:
    return with_losses_inside(marked_by_heading(groups_of(parts)))


def _groups_without(parts: Mapping[Kind, LineColumns], others: list[float]) -> list[LineGroup]:
    own = {kind: lines.take(~np.isin(lines.column("rank"), others)) for kind, lines in parts.items()}
    return _groups({kind: lines for kind, lines in own.items() if lines.size})


def groups_by_rank(parts: Mapping[Kind, LineColumns]) -> dict[float | None, list[LineGroup]]:
    """Group the lines, for each rank alone where that is needed. Lines of no such rank go to all of them."""
    groups = _groups(parts)
    ranks = _ranks_to_read_apart(groups)
    apart: dict[float | None, list[LineGroup]] = {
        rank: _groups_without(parts, [each for each in ranks if each != rank]) for rank in ranks
    }
    return apart or {None: groups}


def steps_of_all(by_rank: Mapping[float | None, list[LineGroup]]) -> Steps:
    """Join the rows of the ranks. The total and the notes are the first one's."""
    every = {rank: steps_of(groups) for rank, groups in by_rank.items()}
    first = next(iter(every.values()))
    rows = [
        LineColumns(each.rows | {"rank": np.full(each.rows.size, rank)})
        for rank, each in every.items()
        if each.rows and rank is not None
    ]
    first.rows = LineColumns.stacked(rows) if rows else first.rows
    return first
