"""What the library returns: plain data, small enough to send between machines."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from runlog.analysis.diagnosis import death
from runlog.metrics import training_results
from runlog.model.ending import Ending
from runlog.model.finding import Check, Finding
from runlog.model.memory import MemoryStats
from runlog.model.shards import Checkpoint
from runlog.model.units import excerpt, plural
from runlog.records.snapshot import Snapshot
from runlog.rules.checks.no_learning import doubt_of_a_short_log
from runlog.timeline.origin import Score
from runlog.timeline.run import Run, Training

if TYPE_CHECKING:
    from runlog.metrics.trace.profile import Profile

SCHEMA = 1


@dataclass(frozen=True)
class TrainingReport:
    """The result of one of several trainings in a file."""

    label: str | None
    line: int | None
    status: str | None
    metrics: dict[str, float | None]
    score: dict[str, str | bool] | None = None

    @classmethod
    def of(cls, training: Training) -> "TrainingReport":
        run, score = training.run, training.run.choices.score
        return cls(
            training.label, training.line, run.status, training_results.of(run), score.to_dict() if score else None
        )


def _why_not_understood(run: Run) -> str | None:
    if not run.log.is_step_log:
        return None
    if not run.rank_steps.size:
        return None if run.ending else "no training step was read"
    if "train_loss" in run.choices.doubts and "train_loss" not in run.origins:
        return "it is not clear which key is the loss"
    return None


@dataclass(kw_only=True, repr=False)
class Report:
    name: str
    source: str
    format: str
    status: str | None
    ending: Ending | None
    restarts: list[Ending]
    restart_costs_s: list[float | None]
    params: dict[str, str]
    tags: dict[str, str]
    artifacts: list[str]
    fields: dict[str, dict[str, Any]]
    score: Score | None
    notes: list[str]
    findings: list[Finding]
    contract: str
    run_id: str | None
    step_count: int | None
    step_unit: str
    total_steps: int | None
    stops_short: bool
    early_doubt: str | None  # what is amiss in a log that is too short to judge
    trainings: list[TrainingReport]
    contested_fields: list[str]  # for which there was more than one key, or a guess at the unit
    open_fields: list[str]  # which were left empty for such a doubt
    not_understood: str | None = None  # why runlog cannot judge this log
    training_place: int
    repeats: list[int]  # the places of the trainings that have a mean

    @classmethod
    def of(cls, run: Run, **results: Any) -> Self:
        shared = "name source format status params tags artifacts fields notes step_unit total_steps".split()
        shared += ["restarts", "stops_short", "training_place"]
        step_count = run.surviving.size if run.log.is_step_log else None
        return cls(
            **{key: getattr(run, key) for key in shared},
            ending=death.judged(run, results["findings"]),
            score=run.choices.score,
            run_id=run.log.run_id,
            step_count=step_count,
            trainings=[TrainingReport.of(each) for each in run.trainings],
            contested_fields=run.choices.contested(),
            open_fields=list(run.choices.doubts.keys() - run.reading.declared.keys()),
            early_doubt=doubt_of_a_short_log(run),
            not_understood=_why_not_understood(run),
            repeats=training_results.repeats(run),
            **results,
        )

    def _outline(self) -> str:
        counts = Counter(each.severity for each in self.findings)
        steps = None if self.step_count is None else plural(self.step_count, self.step_unit)
        tally = [plural(count, severity) for severity, count in counts.items()] or ["no findings"]
        doubt = "not understood" if self.not_understood else None
        return ", ".join(filter(None, [self.status, doubt, steps, *tally]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {excerpt(self.name)}: {self._outline()}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the run's entry in `--format json`."""
        keys = "name source format status params tags artifacts fields notes contract"
        return {key: getattr(self, key) for key in keys.split()} | {
            "score": self.score and self.score.to_dict(),
            "ending": self.ending and self.ending.to_dict(),
            "restarts": [each.to_dict() | {"cost_s": cost} for each, cost in zip(self.restarts, self.restart_costs_s)],
            "trainings": [asdict(each) for each in self.trainings],
            "findings": [each.to_dict() for each in self.findings],
        }


@dataclass(kw_only=True, repr=False)
class Validation(Report):
    """What `validate` returns. `ok` is false for an error finding, and under `strict` for a warning too."""

    checks: list[Check]
    strict: bool = False

    @property
    def ok(self) -> bool:
        return not any(finding.reaches("warning" if self.strict else "error") for finding in self.findings)

    def _outline(self) -> str:
        return f"{'PASS' if self.ok else 'FAIL'}, {super()._outline()}"

    def _repr_html_(self) -> str:
        from runlog.render.pages import notebook

        return notebook.of_validation(self)

    def to_dict(self) -> dict[str, Any]:
        checks = [
            {"rule": each.rule, "gate": each.gate, "result": each.result, "reason": each.reason} for each in self.checks
        ]
        return super().to_dict() | {"ok": self.ok, "checks": checks}


@dataclass(frozen=True)
class Curve:
    """Finite points, few enough to draw. Each bucket keeps its least and greatest value."""

    xs: list[float]
    ys: list[float]
    label: str = ""


@dataclass(frozen=True)
class KeyFigures:
    """What `--metric` shows of a logged key."""

    label: str
    first: float
    last: float
    count: int
    extremes: dict[str, tuple[float, int]]  # "min" and "max", each with its step


@dataclass(frozen=True)
class Histogram:
    edges: list[float]
    counts: list[int]
    beyond: int  # values above the last edge


@dataclass(kw_only=True, repr=False)
class Summary(Report):
    """What `summarize` returns. Of its own fields, `metrics`, `diagnosis` and `kernels` are public."""

    metrics: dict[str, Any]
    diagnosis: list[str]
    curves: dict[str, Curve] = field(default_factory=dict)
    key_curves: dict[str, Curve] = field(default_factory=dict)
    key_figures: list[KeyFigures] = field(default_factory=list)
    other_scores: dict[str, float | None] = field(default_factory=dict)  # the last value of each
    histogram: Histogram | None = None
    budget_ms: float | None = None
    loss_trend: list[float] = field(default_factory=list)
    components: list[tuple[tuple[str, ...], MemoryStats]] = field(default_factory=list)
    resume_path: str | None = None  # `checkpoint/resume_from` as an absolute path
    checkpoints: list[Checkpoint] = field(default_factory=list)
    shard_bytes: dict[str, int] = field(default_factory=dict)
    snapshot: Snapshot | None = None
    profile: "Profile | None" = None

    def _repr_html_(self) -> str:
        from runlog.render.pages import notebook

        return notebook.of_summary(self)

    @property
    def kernels(self) -> list[dict[str, Any]]:
        """List the kernels of the run's traces, largest first."""
        return [each._asdict() for each in self.profile.kernels] if self.profile else []

    @property
    def is_peak_of_a_dump(self) -> bool:
        """Tell whether the peak of memory is only what a snapshot without a history held."""
        snapshot = self.snapshot
        return bool(snapshot and not snapshot.has_history and snapshot.peak_bytes == self.metrics["memory/peak_bytes"])

    @property
    def allocations(self) -> list[dict[str, Any]]:
        """List the user's lines that held memory at the snapshot's peak, largest first."""
        return [each._asdict() for each in self.snapshot.allocations] if self.snapshot else []

    def to_dict(self) -> dict[str, Any]:
        operators = [each._asdict() for each in self.profile.operators] if self.profile else []
        inside: dict[str, Any] = {"kernels": self.kernels, "operators": operators, "allocations": self.allocations}
        inside["peak_by_phase"] = self.snapshot.phase_bytes if self.snapshot else {}
        return super().to_dict() | {"metrics": self.metrics, "diagnosis": self.diagnosis} | inside
