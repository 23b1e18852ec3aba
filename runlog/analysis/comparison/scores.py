"""Judges how the score changed, or says why it cannot be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from runlog.analysis.comparison import changes, losses, score_kinds
from runlog.analysis.comparison.changes import Change, Judge
from runlog.analysis.comparison.pairing import Pairing, Points, Sides, split
from runlog.analysis.comparison.score_kinds import ScoreKind
from runlog.analysis.comparison.sides import last_step
from runlog.model.units import excerpt
from runlog.timeline.columns import SCORE
from runlog.timeline.rounding import rounding_of
from runlog.timeline.run import Run

_FEWEST_FOR_A_MEAN = 40  # of rewards, so that the ten which are averaged lie in the last quarter


@dataclass(frozen=True)
class Outcome:
    change: Change | None = None
    curves: tuple[Sides[Points], str] | None = None  # with the unit of their places
    notes: list[str] = field(default_factory=list)
    loss_of_score: str | None = None  # how the candidate lacks the base's score


def _keys(scores: Sequence[ScoreKind]) -> str:
    return " and ".join(dict.fromkeys(excerpt(each.key) for each in scores))


def _stops_early(run: Run) -> bool:
    steps, _ = run.series[SCORE].by_step()
    return bool(len(steps)) and float(steps[-1]) < last_step(run) / 2


def _reward_curves(runs: Sides[Run], pairing: Pairing) -> tuple[Sides[Points], str] | None:
    """Line up rewards that are many enough to average. Episodes end at other steps in each run."""
    every = [losses.evaluations(run, SCORE, pairing) for run in (*runs[0], *runs[1])]
    unit = every[0][1]
    if unit is None or any(own != unit or not np.isfinite(points.values[-1:]).any() for points, own in every):
        return None
    curves = losses.at_shared_places([points.take(np.isfinite(points.values)) for points, _ in every], runs)
    return (curves, unit) if curves and len(curves[0][0]) >= _FEWEST_FOR_A_MEAN else None


def _judged(runs: Sides[Run], scores: Sequence[ScoreKind], pairing: Pairing, judge: Judge) -> Outcome:
    rewards = _reward_curves(runs, pairing) if scores[0].is_reward else None
    if not (found := rewards or losses.validation_curves(runs, pairing, SCORE)):
        return Outcome(
            notes=["The score was not compared, since the runs have no evaluation in common late in training."]
        )
    (base, candidate), unit = found
    factors = score_kinds.factors(scores)
    curves = split([replace(each, values=each.values * by) for each, by in zip((*base, *candidate), factors)], runs)
    change = losses.training(curves, unit, judge) if rewards else losses.validation(curves, unit, judge)
    is_one_reading = len(scores) == 2 and change.low_pct is not None and change.low_pct == change.high_pct
    if scores[0].is_reward and not rewards and is_one_reading and change.verdict != "same":
        change = changes.unsettled(
            change.base, change.candidate, f"{change.note}; one reward value is too few to compare"
        )
    shares = (
        max(rounding_of(run, SCORE).share(value / by, is_mean=bool(rewards)) for run, by in zip(side, own))
        for side, own, value in zip(runs, split(factors, runs), (change.base, change.candidate))
    )
    notes = [f"The score is {_keys(scores)}."]
    if max(factors) > 1:
        notes.append("Some runs log it as a fraction, which is shown in percent.")
    return Outcome(judge.as_rounded(change, *shares), (curves, unit), notes)


def compared(runs: Sides[Run], pairing: Pairing, judge: Judge) -> Outcome:
    """Compare the runs' score, if all have the same one."""
    base, candidate = ([score for run in side if (score := ScoreKind.of(run))] for side in runs)
    if not base:
        return Outcome(notes=[f"The base has no score to compare {_keys(candidate)} against."] if candidate else [])
    lost = f"the candidate lacks the base's score, {_keys(base)}"
    if len({*base, *candidate}) > 1:
        note = f"The scores differ ({_keys(base + candidate)}), so they were not compared. --score KEY chooses one."
        return Outcome(notes=[note], loss_of_score=lost if set(base) != set(candidate) else None)
    if len(candidate) < len(runs[1]):
        how_many = f"{len(runs[1]) - len(candidate):,} of the candidate's runs" if candidate else "the candidate"
        return Outcome(notes=[f"The score was not compared: {_keys(base)} is not in {how_many}."], loss_of_score=lost)
    if len(base) < len(runs[0]):
        return Outcome(notes=[f"The score was not compared: only some of the base's runs have {_keys(base)}."])
    outcome = _judged(runs, base + candidate, pairing, replace(judge, higher_is_better=base[0].higher_is_better))
    if any(map(_stops_early, runs[1])) and not any(map(_stops_early, runs[0])):
        note = f"The candidate has no {_keys(candidate)} in its second half."
        return replace(outcome, notes=[*outcome.notes, note], loss_of_score=f"{lost}, in its second half")
    return outcome
