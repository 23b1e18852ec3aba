"""What a rule is: its explanation, and a check that yields defects."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from runlog.metrics.measures import Measures
from runlog.model.finding import Severity
from runlog.model.settings import Settings
from runlog.rules.contract import Contract
from runlog.rules.defect import Defect
from runlog.rules.detectors.gpu_alarms import GpuAlarms
from runlog.rules.detectors.loss_curve import LossCurve
from runlog.timeline.run import Run


class Skipped(Exception):
    """The rule cannot run. The message says what it lacks."""


@dataclass
class Context:
    """What a check may read. `is_whole` is false where a watch has only the latest rows."""

    measures: Measures
    contract: Contract
    is_live: bool = False
    is_whole: bool = True
    before: Run | None = None  # the training before this one in its file

    @property
    def run(self) -> Run:
        return self.measures.run

    @property
    def settings(self) -> Settings:
        return self.measures.settings

    def needs(self, *fields: str) -> list[str]:
        """Return those of `fields` that the run has, or raise `Skipped` if it has none."""
        present = [name for name in fields if name in self.run.rank_steps]
        if not self.run.rank_steps.size:
            raise Skipped("no training steps")
        if not present:
            raise Skipped(f"no {' or '.join(fields)} in the log")
        return present

    def falling_loss(self, fewest_rows: int) -> LossCurve:
        """Return the loss, or raise `Skipped` if it has too few rows or is of a kind that need not fall."""
        self.needs("train_loss")
        if self.loss.rows.size < fewest_rows:
            raise Skipped(f"needs train_loss on {fewest_rows} rows")
        if not self.loss.should_fall:
            raise Skipped(f"the level of a {self.loss.kind} loss says nothing")
        return self.loss

    @cached_property
    def loss(self) -> LossCurve:
        return LossCurve(self.run)

    @cached_property
    def gpu_alarms(self) -> GpuAlarms:
        return GpuAlarms.over(self.run.samples, self.run.samples_after)


CheckFunction = Callable[[Context], Iterable[Defect]]


@dataclass(frozen=True)
class Rule:
    """A check and its explanation. `live` says how `watch` reports it: each episode, once, or only at the end."""

    name: str
    finds: str
    why: str
    hint: str
    pretrain: Severity
    health: Severity
    check: CheckFunction
    gate: str | None = None
    method: str | None = None
    false_alarms: str | None = None
    live: Literal["episodes", "once", "end"] = "episodes"
    sees_every_training: bool = False  # of a file that holds several, and not only the last


def rule(
    name: str,
    *,
    pretrain: Severity = "warning",
    health: Severity = "warning",
    finds: str,
    why: str,
    hint: str,
    gate: str | None = None,
    method: str | None = None,
    false_alarms: str | None = None,
    live: Literal["episodes", "once", "end"] = "episodes",
    sees_every_training: bool = False,
) -> Callable[[CheckFunction], Rule]:
    """Declare a rule, with its severity in each built-in contract.

    A rule that is no part of the `pretrain` contract is at most a warning there.
    """
    return lambda check: Rule(
        name, finds, why, hint, pretrain, health, check, gate, method, false_alarms, live, sees_every_training
    )
