"""One training run, read and put in order."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from runlog.model.ending import Ending
from runlog.model.settings import ReadOptions
from runlog.model.telemetry import GpuSample
from runlog.model.units import excerpt
from runlog.records.keys import MEAN_TIME_KEY, is_a_reward
from runlog.records.log import Log
from runlog.records.markers import Array
from runlog.records.vocabulary import term
from runlog.timeline.columns import ATTEMPT, LINE, SCORE, SURVIVES, WARMUP
from runlog.timeline.derive import Derived
from runlog.timeline.evaluations import VALIDATION_LOSS, EvaluationSeries, series_of
from runlog.timeline.frames import full_frame
from runlog.timeline.gaps import cadence_of
from runlog.timeline.origin import KeyChoices, Origin
from runlog.timeline.rows import Rows, is_constant, starts_of_runs

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Training:
    """One of several trainings in a file. `why` is what told it from the one before."""

    label: str | None
    why: str
    run: "Run"

    @property
    def line(self) -> int | None:
        """The line of its first step."""
        lines = self.run.rank_steps[LINE]
        return int(lines[0]) if len(lines) and lines[0] else None

    def title(self, place: int) -> str:
        """Name it for a message, as in `training 2 (fold 1)`."""
        return f"training {place + 1} ({excerpt(self.label, 40)})" if self.label else f"training {place + 1}"


@dataclass(eq=False, repr=False)
class Run:
    """What `runlog.load` returns.

    Public: `steps`, `name`, `source`, `format`, `status`, `ending`, `restarts`, `params`, `tags`,
    `artifacts`, `fields` and `notes`.
    The other attributes are the timeline that rules and metrics read, and may change.
    """

    name: str
    log: Log
    reading: ReadOptions
    choices: KeyChoices
    origins: dict[str, Origin]
    derived: Derived
    step_unit: str
    total_steps: int | None
    total_may_be_an_epoch: bool
    records: Rows  # every raw row, with `row` as its place in `log.table`
    rank_steps: Rows  # every training step of every rank, superseded ones too
    all_steps: Rows  # the same, combined across ranks
    unused: dict[str, Rows]  # by contract field: records whose value is in no step
    evaluations: Rows  # the records that hold a value of any of `series`
    ranks: int
    notes: list[str]
    status: str | None = None
    ending: Ending | None = None
    restarts: list[Ending] = field(default_factory=list)
    stops_short: bool = False  # of its total, with no word of why
    has_first_evaluation: bool = True  # false where `--steps` or `--attempt` left out the first validation loss
    is_unbroken: bool = True  # false where `--steps` left out rows between the ones that it kept
    samples: list[GpuSample] = field(default_factory=list)
    samples_after: list[GpuSample] = field(default_factory=list)  # just after the last step, where a cause may show
    trainings: list[Training] = field(default_factory=list)  # all of the file's, if it has several
    training_place: int = 0  # this one's among them
    attempts_before: int = 0  # in the file's earlier trainings
    uncut_log: Log | None = None  # of all the trainings, where `log` has only this one's rows

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {self.format}, {self.surviving.size} steps>"

    @property
    def whole_log(self) -> Log:
        return self.uncut_log or self.log

    @property
    def source(self) -> str:
        return self.log.source

    @property
    def format(self) -> str:
        return self.log.format

    @property
    def params(self) -> dict[str, str]:
        return self.log.params

    @property
    def tags(self) -> dict[str, str]:
        return self.log.tags

    @property
    def artifacts(self) -> list[str]:
        return self.log.artifacts

    @property
    def fields(self) -> dict[str, dict[str, str | bool | None]]:
        """For each field, the key that it came from and whether it is derived."""
        return {name: each.to_dict() for name, each in self.origins.items()}

    @cached_property
    def steps(self) -> "pl.DataFrame":
        """The surviving training steps: fields under their contract names, and every other numeric key."""
        return full_frame(self.log, self.records, self.surviving, self.origins, self.attempts_before)

    @cached_property
    def surviving(self) -> Rows:
        survives = self.all_steps[SURVIVES]
        return self.all_steps if is_constant(survives) else self.all_steps.where(survives)

    @cached_property
    def steady(self) -> Rows:
        """The surviving steps after warm-up. If that leaves nothing, nothing is left out."""
        return self.surviving if self.surviving[WARMUP].all() else self.surviving.where(~self.surviving[WARMUP])

    @cached_property
    def counts_episodes(self) -> bool:
        """Whether its rows are an agent's episodes, by the words of its counter and by a reward."""
        key = self.origins["step"].key if "step" in self.origins else None
        words = [key or "", *(each.sample for each in self.log.line_kinds if each.use == "steps")]
        has_a_reward = self.choices.score is not None and is_a_reward(self.choices.score.key)
        return has_a_reward and any(map(term("episode").is_in, words))

    @cached_property
    def series(self) -> dict[str, EvaluationSeries]:
        return series_of(self.evaluations, self.log.epochs, self.choices.score)

    @property
    def validation_loss(self) -> EvaluationSeries:
        return self.series[VALIDATION_LOSS.name]

    @cached_property
    def attempt_starts(self) -> Array:
        """The row of `all_steps` at which each attempt begins."""
        return np.flatnonzero(starts_of_runs(self.all_steps[ATTEMPT]))

    @property
    def other_trainings(self) -> list["Run"]:
        """The earlier trainings of the file, unless the user chose a part of it."""
        reading = self.reading
        is_whole = reading.training is None and reading.attempt is None and reading.steps is None
        return [each.run for each in self.trainings[:-1]] if is_whole else []

    @property
    def earlier_deaths(self) -> list[Ending]:
        """The deaths of `other_trainings`. They are among `restarts`, but cost this training nothing."""
        return [death for each in self.other_trainings for death in (*each.restarts, each.ending) if death]

    @cached_property
    def cadence(self) -> int | None:
        return cadence_of(self.surviving["step"])

    def key_of(self, name: str) -> str:
        """Name a column as users know it: the score by the log's own key, and a field by its name."""
        return self.series[name].label if name == SCORE else name

    def is_derived(self, name: str) -> bool:
        return name in self.origins and self.origins[name].derived

    @property
    def has_only_a_mean_time(self) -> bool:
        """Whether every step has the training's mean time, so that nothing shows how they differed."""
        is_from_a_summary = "wall_ms" in self.origins and self.origins["wall_ms"].key == MEAN_TIME_KEY
        return is_from_a_summary or self.derived.time_is_running_average

    @property
    def rate_is_per_gpu(self) -> bool:
        return "tokens_per_sec" in self.origins and self.origins["tokens_per_sec"].per_gpu

    def file_of(self, index: int) -> str:
        return self.log.files[index] if index < len(self.log.files) else self.source
