"""What a rule reports."""

from dataclasses import dataclass
from typing import Any, Literal

from runlog.model.secrets import hide

Severity = Literal["error", "warning", "note", "off"]
SEVERITY_RANK: dict[str, int] = {"off": 0, "note": 1, "warning": 2, "error": 3}


@dataclass(frozen=True, slots=True)
class Place:
    """One episode: neighbouring rows with the same defect."""

    file: str | None = None
    line: int | None = None
    step: int | None = None
    last_step: int | None = None
    count: int = 1
    value: Any = None
    attempt: int = 1
    offset: int | None = None  # in bytes, where the format has no lines

    def to_dict(self) -> dict[str, Any]:
        place = {"line": self.line, "step": self.step, "last_step": self.last_step, "count": self.count}
        return place if self.offset is None else place | {"offset": self.offset}


@dataclass(frozen=True, slots=True)
class Finding:
    """One defect, however many rows it spans. `line` and `step` are its first place."""

    rule: str
    severity: Severity
    message: str
    hint: str
    gate: str | None = None
    field: str | None = None
    file: str | None = None
    line: int | None = None
    step: int | None = None
    last_step: int | None = None
    count: int = 1
    value: Any = None
    places: tuple[Place, ...] = ()
    gpu: int | None = None
    rank: int | None = None
    tensor: str | None = None
    offset: int | None = None
    headline: str | None = None  # a sentence for the top of a summary
    bad_from_step: int | None = None  # the fault spoils the weights from this step to the end
    training: int | None = None  # counted from 1, where the fault is in an earlier training of the file

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", hide(self.message))
        if isinstance(self.value, str):  # a cell as it was logged
            object.__setattr__(self, "value", hide(self.value))

    def reaches(self, severity: str) -> bool:
        return SEVERITY_RANK[self.severity] >= SEVERITY_RANK[severity]

    def to_dict(self) -> dict[str, Any]:
        always = "rule severity gate field file line step last_step count value message hint"
        where_they_apply = {key: getattr(self, key) for key in ("gpu", "rank", "tensor", "offset", "training")}
        return {
            **{key: getattr(self, key) for key in always.split()},
            **{key: value for key, value in where_they_apply.items() if value is not None},
            "places": [place.to_dict() for place in self.places],
        }


@dataclass(frozen=True, slots=True)
class Check:
    """How one rule fared. A rule that could not run is `skipped`, with the reason."""

    rule: str
    gate: str | None
    result: Literal["pass", "fail", "warn", "skipped"]
    reason: str | None = None
