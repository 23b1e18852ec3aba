"""Holds the runs on one side of a comparison, and which of them count as repeats."""

import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from runlog.analysis import param_differences
from runlog.analysis.comparison.copies import Fingerprint
from runlog.analysis.comparison.pairing import has_reached_its_total
from runlog.analysis.reports import Summary
from runlog.model.units import excerpt
from runlog.timeline.run import Run

_MOST_NAMES = 3


def has_died(run: Run | Summary) -> bool:
    return run.status in ("failed", "killed")


def cause_of(summary: Summary) -> str | None:
    """Name the cause of a death, unless only the death is known."""
    return summary.ending.cause if summary.ending and not summary.ending.is_echo else None


def last_step(run: Run) -> float:
    return float(run.surviving["step"][-1]) if run.surviving.size else 0


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _repeats(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Choose the runs to measure, and say why others are left out. One short run would cut all down to its length."""
    kept, notes = list(runs), []
    prints = {run: Fingerprint.of(run) for run in runs}
    faults: dict[str, Callable[[Run], bool]] = {
        "without steps": lambda run: not run.surviving.size,
        "as dead": has_died,
        "as under half the usual length": lambda run: 2 * last_step(run) < statistics.median(map(last_step, kept)),
        "as a copy of another run": lambda run: any(prints[run] == prints[other] for other in kept[: kept.index(run)]),
    }
    for reason, is_faulty in faults.items():
        faulty = list(filter(is_faulty, kept))
        if 0 < len(faulty) < len(kept):
            notes.append(f"left out of the figures {reason}: {_listed([run.name for run in faulty])}.")
            kept = [run for run in kept if run not in faulty]
    return kept, notes


@dataclass(frozen=True)
class Side:
    runs: list[Run]  # the measured ones first
    summaries: list[Summary]  # of each of them
    measured: int  # how many of them the figures come from
    notes: list[str]
    chosen_by: str | None  # the name or glob that picked them

    @classmethod
    def of(cls, runs: Sequence[Run], summarize: Callable[[Run], Summary]) -> tuple["Side", list[Run]]:
        kept, notes = _repeats(runs)
        ordered = [*kept, *(run for run in runs if run not in kept)]
        notes += dict.fromkeys(note for run in kept for note in run.notes)
        summaries = list(map(summarize, ordered))
        return cls(ordered, summaries, len(kept), [*notes, *_cautions(kept)], runs[0].reading.run), kept

    @property
    def source(self) -> str:
        """Return the one run's source, or the folder that holds them all."""
        sources = list(dict.fromkeys(each.source for each in self.summaries))
        if len(sources) == 1:
            return sources[0]
        is_mixed = len(set(map(os.path.isabs, sources))) > 1
        return os.path.commonpath(list(map(os.path.abspath, sources)) if is_mixed else sources) or "."

    @property
    def dead(self) -> list[Summary]:
        return list(filter(has_died, self.summaries))

    def param(self, key: str) -> str | None:
        """List the values that a param takes on this side."""
        values = {
            param_differences.canonical(each.params[key]): each.params[key]
            for each in self.summaries
            if key in each.params
        }
        return ", ".join(values[each] for each in sorted(values, key=param_differences.in_order)) if values else None

    def to_dict(self) -> dict[str, Any]:
        first, names = self.summaries[0], [each.name for each in self.summaries]
        return {
            "name": first.name if len(names) == 1 else os.path.basename(os.path.abspath(self.source)),
            "source": self.source,
            "format": first.format,
            "fields": first.fields,
            "runs": len(names),
            "measured": names[: self.measured],
            "died": [each.name for each in self.dead],
        }


def _cautions(runs: Sequence[Run]) -> Iterator[str]:
    if settings := param_differences.settings([run.params for run in runs]):
        yield f"its runs are treated as repeats, though they differ in {excerpt(_listed(settings))}."
    for run in runs:
        if run.total_steps and run.status is None and run.reading.steps is None and not has_reached_its_total(run):
            yield f"{run.name} stops at {run.step_unit} {last_step(run):,.0f} of {run.total_steps:,}."
