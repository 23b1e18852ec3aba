"""Which key fills which field."""

import shlex
from dataclasses import dataclass, field

PER_SECOND = "it/s"  # the unit of a rate of steps, which gives a step time


def map_option(name: str, key: str, unit: str | None = None) -> str:
    """As it must be typed: a console log's keys hold spaces and brackets."""
    return "--map " + shlex.quote(f"{name}={key}:{unit}" if unit else f"{name}={key}")


@dataclass(frozen=True)
class Origin:
    """Where a field's values come from."""

    key: str | None
    unit: str | None = None
    derived: bool = False
    per_gpu: bool = False
    per_row: bool = False  # the time of all the steps since the row before
    is_lower_bound: bool = False  # a count that lacks some steps of each earlier epoch
    is_from_another_file: bool = False
    parts: tuple[str, ...] = ()  # keys whose sum it is
    is_named: bool = field(default=False, compare=False)  # by the user, and not found by runlog
    why: str = field(default="", compare=False)  # for `inspect`

    def to_dict(self) -> dict[str, str | bool | None]:
        marks = {"per_gpu": self.per_gpu, "lower_bound": self.is_lower_bound}
        return {"key": self.key, "derived": self.derived} | {name: True for name, is_set in marks.items() if is_set}


@dataclass(frozen=True)
class Score:
    """A held-out result, or a reward."""

    key: str
    higher_is_better: bool
    is_on_evaluation_rows: bool = False  # training's rows have the same key
    is_named: bool = field(default=False, compare=False)  # by the user, and not found by runlog
    why: str = field(default="", compare=False)  # for `inspect`

    @property
    def option(self) -> str:
        """The value of `--score` that chooses it."""
        return f"{self.key}:{'max' if self.higher_is_better else 'min'}"

    def to_dict(self) -> dict[str, str | bool]:
        return {"key": self.key, "higher_is_better": self.higher_is_better}


@dataclass
class KeyChoices:
    origins: dict[str, Origin] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)  # field -> why it is empty, and the way out
    notes: list[str] = field(default_factory=list)  # what was assumed of the step time
    unmatched: set[str] = field(default_factory=set)  # fields whose optional `--map` key is absent
    other_step_keys: list[str] = field(default_factory=list)
    candidates: dict[str, list[str]] = field(default_factory=dict)  # field -> every key that was weighed for it
    answers: dict[str, list[str]] = field(default_factory=dict)  # field in doubt -> each `KEY[:UNIT]` that settles it

    score: Score | None = None
    score_notes: list[str] = field(default_factory=list)  # of a file's choice whose key the log lacks
    other_scores: list[Score] = field(default_factory=list)

    def contested(self) -> list[str]:
        """List the fields that were filled by a choice between keys, or on an assumption."""
        return [
            name
            for name in self.origins
            if len(self.candidates.get(name, ())) > 1 or (name == "wall_ms" and self.notes)
        ]

    def doubt(self, name: str, why: str, *answers: str) -> None:
        """Record why a field is left empty, and the values of `--map` that would fill it."""
        self.doubts[name], self.answers[name] = why, list(answers)
