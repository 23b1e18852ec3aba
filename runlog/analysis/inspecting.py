"""How a log was understood: its lines, its keys, and what was passed over."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from runlog.analysis import loading
from runlog.model.ending import Ending
from runlog.model.errors import RunlogError
from runlog.model.secrets import HIDDEN, hide
from runlog.model.settings import ReadOptions
from runlog.readers.console.dialect_template import dialect_template
from runlog.readers.formats import NoRecords
from runlog.readers.streams import text
from runlog.readers.streams.content import Progress, opened
from runlog.records.keys import IS_STEP_KEY, STARTS_KEY, TRAINING_KEY
from runlog.records.log import FILE_KEY, RANK_KEY, LineKind, Log
from runlog.records.trace import Trace
from runlog.timeline.reasons import Reasons
from runlog.timeline.run import Run


@dataclass
class Inspection:
    source: str
    format: str | None = None
    files: list[str] = field(default_factory=list)
    rows: int = 0
    step_unit: str = "step"
    lines: list[LineKind] = field(default_factory=list)
    fields: dict[str, dict[str, Any]] = field(default_factory=dict)
    weighed: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # field -> each key, and how it fared
    doubts: dict[str, dict[str, Any]] = field(default_factory=dict)  # field -> why, and lines for `[map]`
    scores: list[dict[str, Any]] = field(default_factory=list)  # the held-out results, the chosen one first
    trainings: list[dict[str, Any]] = field(default_factory=list)
    other_keys: list[str] = field(default_factory=list)
    flaws: dict[str, int] = field(default_factory=dict)
    ending: Ending | None = None
    notes: list[str] = field(default_factory=list)
    dialect: str | None = None  # one to start from, for text that gave no step

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "lines": [each._asdict() for each in self.lines],
            "ending": self.ending and self.ending.to_dict(),
        }


def _without_secrets(data: bytes) -> bytes:
    """Cut each line before its first secret's name, since a dialect's pattern would spell the secret out."""
    cut = (line.partition(HIDDEN) for line in hide(text.decode(data)).split("\n"))
    return "\n".join(start.rstrip().rpartition(" ")[0] if secret else start for start, secret, _ in cut).encode()


def _template(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    with opened(path) as content:
        return dialect_template(_without_secrets(next(content.chunks()))) if content.head.text else None


def _weighed(run: Run) -> dict[str, list[dict[str, Any]]]:
    reasons, found = Reasons(run.log.table), {}
    for name, keys in run.choices.candidates.items():
        origin = run.origins.get(name)
        winners = (origin.key, *origin.parts) if origin else ()
        why = reasons.of(name, origin) if origin and len(keys) > 1 else {}
        found[name] = [
            {"key": key, "rows": run.log.table.count(key), "chosen": key in winners, "why": why.get(key, "")}
            for key in keys
        ]
    return found


def _doubts(run: Run) -> dict[str, dict[str, Any]]:
    """List the fields that were left empty, each with the lines of `runlog.toml` of which one would fill it."""
    return {
        name: {
            "why": why,
            "map_lines": [
                f"{name} = {json.dumps(each, ensure_ascii=False)}" for each in run.choices.answers.get(name, ())
            ],
        }
        for name, why in run.choices.doubts.items()
        if name not in run.origins
    }


def _scores(run: Run) -> list[dict[str, Any]]:
    chosen = run.choices.score
    listed = filter(None, (chosen, *run.choices.other_scores))
    return [each.to_dict() | {"chosen": each is chosen, "why": each.why} for each in listed]


def _trainings(run: Run) -> list[dict[str, Any]]:
    return [
        {
            "number": place + 1,
            "label": each.label,
            "line": each.line,
            "rows": each.run.rank_steps.size,
            "why": each.why,
            "chosen": place == run.training_place,
        }
        for place, each in enumerate(run.trainings)
    ]


def _contents(trace: Trace) -> str:
    counts = {"kernel": trace.kernels, "copy or memset": trace.copies, "operator": trace.operators}
    counts |= {"profiled step": trace.steps, "DataLoader batch": trace.loading}
    held = ", ".join(f"{len(spans):,} x {kind}" for kind, spans in counts.items() if len(spans))
    return f"The trace {trace.file}{'' if trace.rank is None else f' of rank {trace.rank}'} gave {held}."


def _of_run(run: Run) -> Inspection:
    used = {each.key for each in run.origins.values()} | {FILE_KEY, RANK_KEY, IS_STEP_KEY, STARTS_KEY, TRAINING_KEY}
    fields = {
        name: {"key": each.key, "unit": each.unit, "derived": each.derived, "why": each.why}
        for name, each in run.origins.items()
    }
    return Inspection(
        source=run.source,
        format=run.format,
        files=run.log.inputs,
        rows=run.rank_steps.size,
        step_unit=run.step_unit,
        lines=run.log.line_kinds,
        fields=fields,
        weighed=_weighed(run),
        doubts=_doubts(run),
        scores=_scores(run),
        trainings=_trainings(run),
        other_keys=[key for key in run.log.table.key_names() if key not in used],
        flaws=dict(Counter(flaw.kind for flaw in run.log.flaws)),
        ending=run.ending,
        notes=[*map(_contents, run.log.traces), *run.notes],
        dialect=_template(run.source) if run.format == "console" and not run.rank_steps.size else None,
    )


def inspections_of(path: str, reading: ReadOptions, progress: Progress | None = None) -> list[Inspection]:
    """Inspect each run at `path`, and also text that holds no run, since that is when it is most wanted."""
    found, others = [], []
    for source in loading.find([path], reading):
        for item in loading.logs_of(source, reading, progress):
            if isinstance(item, Log):
                found.append(_of_run(loading.run_of(item, source, reading)))
            elif isinstance(item, str):
                others.append(item)
            elif isinstance(item, NoRecords) and (dialect := _template(source.path)):
                found.append(Inspection(source.path, notes=["No line was read as a training step."], dialect=dialect))
            elif isinstance(item, RunlogError):
                raise item
    if not found:
        raise loading.nothing_chosen([path], reading, others)
    return found
