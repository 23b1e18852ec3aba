"""Judges whether a candidate is worse than its base. Each side is one run, or several repeats."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Unpack, get_args

import numpy as np

from runlog.analysis import curves, param_differences
from runlog.analysis.arguments import naming_arguments
from runlog.analysis.comparison import faults, kernels, losses, scores, speed
from runlog.analysis.comparison.changes import Change, Judge, Verdict
from runlog.analysis.comparison.kernels import KernelChange
from runlog.analysis.comparison.pairing import Pairing, Points, Sides, in_cells
from runlog.analysis.comparison.sides import Side
from runlog.analysis.loading import PathText, as_runs
from runlog.analysis.reports import SCHEMA, Curve, Summary
from runlog.analysis.summarizing import summary_of
from runlog.analysis.validating import SettingOptions, context_for
from runlog.metrics.figures import FIGURES, Method, compared_by, in_a_sentence
from runlog.model import provenance
from runlog.model.errors import RunlogError
from runlog.model.finding import Finding
from runlog.model.settings import Settings
from runlog.model.units import excerpt
from runlog.rules.checks import reproducibility
from runlog.rules.contract import Contract
from runlog.rules.engine import finding_of
from runlog.timeline.rounding import rounding_of
from runlog.timeline.run import Run

TOLERANCE_PCT = 5.0
_MOST_KERNELS = 20

# One pair of runs shows nothing of what differs from run to run. Real repeats of one job are up to this far apart.
_CHANCE_IN_SPEED_PCT = 1.0


@dataclass(frozen=True)
class Overlay:
    """Holds one figure on both sides, at the same places."""

    unit: str
    base: Curve
    candidate: Curve


@dataclass(kw_only=True, repr=False)
class Comparison:
    """Holds a verdict.

    Public: `verdict`, `ok`, `metrics`, `params`, `tags`, `findings`, `notes`, `base` and `candidate`.
    """

    verdict: Verdict
    metrics: dict[str, Change]
    params: dict[str, tuple[str | None, str | None]]  # those that differ
    findings: list[Finding]  # those that are new or worse in the candidate
    notes: list[str]
    sides: tuple[Side, Side]
    tolerance_pct: float
    reproducible: bool
    strict: bool = False
    has_died: bool = False  # the candidate has, and that decides
    ruins: list[Finding] = field(default_factory=list)  # those of `findings` that last to the end, and so decide
    shortfall: str | None = None  # how the candidate stops far short of its total, or of the base
    loss_of_score: str | None = None  # how the candidate lacks the base's score
    stretch: str | None = None  # over which speed was compared
    is_partial: bool = False  # much of the candidate lies outside that stretch
    overlays: dict[str, Overlay] = field(default_factory=dict)
    kernels: list[KernelChange] = field(default_factory=list)  # of the traces, by how much they changed

    def __repr__(self) -> str:
        return f"<Comparison of {excerpt(self.candidate.name)} with {excerpt(self.base.name)}: {self.verdict}>"

    def _repr_html_(self) -> str:
        from runlog.render.pages import notebook

        return notebook.of_comparison(self)

    @property
    def base(self) -> Summary:
        """Return the summary of the base's first run."""
        return self.sides[0].summaries[0]

    @property
    def candidate(self) -> Summary:
        return self.sides[1].summaries[0]

    @property
    def tags(self) -> dict[str, tuple[str, str]]:
        """Give the commits and versions that differ. One that a side did not record is not known to."""
        return provenance.differing(*([each.tags for each in side.summaries] for side in self.sides))

    @property
    def is_speed_compared(self) -> bool:
        keys = speed.MEAN, *compared_by("rate")
        return any(key in self.metrics and self.metrics[key].change_pct is not None for key in keys)

    @property
    def deciding(self) -> dict[str, Change]:
        return _deciding(self.metrics)

    @property
    def lacks_evidence(self) -> bool:
        if self.reproducible:
            return self.verdict == "inconclusive"
        if self.shortfall or self.loss_of_score:
            return True
        return not self.is_speed_compared or any(each.verdict == "inconclusive" for each in self.deciding.values())

    @property
    def ok(self) -> bool:
        """Tell whether the candidate passes. Under `strict` it fails where a regression could not be ruled out."""
        return self.verdict != "regressed" and not (self.strict and self.lacks_evidence)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "ok": self.ok,
            "speed_compared": self.is_speed_compared,
            "shortfall": self.shortfall,
            "base": self.sides[0].to_dict(),
            "candidate": self.sides[1].to_dict(),
            "tolerance_pct": self.tolerance_pct,
            "metrics": {key: asdict(change) for key, change in self.metrics.items()},
            "kernels": [asdict(each) for each in self.kernels[:_MOST_KERNELS]],
            "params": self.params,
            "tags": self.tags,
            "findings": [each.to_dict() for each in self.findings],
            "notes": self.notes,
        }


def _is_too_noisy(key: str, metrics: dict[str, Change]) -> bool:
    """Tell whether an unsettled quantile shows no change at all. It rests on a few steps, so a settled mean wins."""
    change = metrics[key]
    if key not in speed.QUANTILES or change.low_pct is None or change.high_pct is None:
        return False
    is_unmoved = change.low_pct <= 0 <= change.high_pct
    return is_unmoved and change.verdict == "inconclusive" and metrics[speed.MEAN].verdict != "inconclusive"


def _deciding(metrics: dict[str, Change]) -> dict[str, Change]:
    declared = compared_by(*get_args(Method))
    return {key: each for key, each in metrics.items() if declared[key].decides and not _is_too_noisy(key, metrics)}


def _readings(side: Side, key: str) -> list[float]:
    """List the measured runs' values of a figure. Only a share can really be 0."""
    summaries = side.summaries[: side.measured]
    values = (each.metrics[key] for each in summaries if not (key == "memory/peak_bytes" and each.is_peak_of_a_dump))
    return [value for value in values if value or (value == 0 and FIGURES[key].unit == "pct")]


@dataclass
class _Changes:
    """Works out the change in each figure that declares how it is compared."""

    runs: Sides[Run]
    pairing: Pairing
    tolerance_pct: float
    metrics: dict[str, Change] = field(default_factory=dict)
    overlays: dict[str, Overlay] = field(default_factory=dict)
    costs: speed.Costs | None = None  # of the first figure of speed that the runs have
    notes: list[str] = field(default_factory=list)
    loss_of_score: str | None = None

    def _judge(self, key: str, chance_in_one_pair_pct: float = _CHANCE_IN_SPEED_PCT) -> Judge:
        is_one_pair = len(self.runs[0]) == len(self.runs[1]) == 1
        chance_pct = min(chance_in_one_pair_pct, self.tolerance_pct) if is_one_pair else 0
        return Judge(self.tolerance_pct, min(map(len, self.runs)), chance_pct, FIGURES[key].better == "higher")

    def _add(self, key: str, change: Change, judge: Judge, name: str, is_mean: bool = False) -> None:
        """Add a change, with no more certainty than the digits of the field `name` allow."""
        shares = (
            max(rounding_of(run, name).share(value, is_mean) for run in side)
            for side, value in zip(self.runs, (change.base, change.candidate))
        )
        self.metrics[key] = judge.as_rounded(change, *shares)

    def _rate_as_rounded(self, change: Change, judge: Judge, name: str) -> Change:
        """A rate that was worked out from step times is as coarse as they are."""

        def share(run: Run, rate: float) -> float:
            if name in run.origins and not run.is_derived(name):
                return rounding_of(run, name).share(rate, is_mean=True)
            times_ms = run.steady.get("wall_ms")
            times_ms = times_ms[np.isfinite(times_ms)]
            return rounding_of(run, "wall_ms").share(float(times_ms.mean()), is_mean=True) if len(times_ms) else 0

        rates = change.base, change.candidate
        return judge.as_rounded(change, *(max(share(run, at) for run in side) for side, at in zip(self.runs, rates)))

    def _draw(self, key: str, unit: str, sides: Sides[Points], is_rate: bool = False) -> None:
        base, candidate = (
            curves.thinned(each.xs, 1000 / each.values if is_rate else each.values) for each in in_cells(sides)
        )
        if base and candidate and len(base.xs) > 2 and base.xs == candidate.xs:
            self.overlays[key] = Overlay(unit, base, candidate)

    def add_speed(self, settings: Settings) -> None:
        if costs := speed.step_costs(self.runs, self.pairing):
            self.costs = costs
            self._draw(speed.MEAN, costs.unit, costs.sides)
            for key, how in compared_by("step_time").items():
                if change := speed.step_time(costs, self.runs, how.quantile, self._judge(key)):
                    self._add(key, change, self._judge(key), "wall_ms", is_mean=how.quantile is None)
        for key, how in compared_by("rate").items():
            given_per_step = settings.tokens_per_step if key == speed.TOKEN_RATE else None
            if costs := speed.rate_costs(self.runs, self.pairing, how, given_per_step):
                self.costs = self.costs or costs
                change = speed.rate(costs, self.runs, how.field, self._judge(key))
                self.metrics[key] = self._rate_as_rounded(change, self._judge(key), how.field)
                if self.metrics[key].change_pct is not None:
                    self._draw(key, costs.unit, costs.sides, is_rate=True)

    def add_whole_runs(self, sides: tuple[Side, Side]) -> None:
        for key, how in compared_by("whole_run").items():
            before, after = (_readings(side, key) for side in sides)
            if before and after and FIGURES[key].group == "trace":
                self.metrics[key] = self._judge(key).in_points(float(np.mean(before)), float(np.mean(after)))
            elif before and after:
                judge = self._judge(key)
                judged = judge.ratio_of_runs if min(before + after) > 0 else judge.difference_of_runs
                name = next((each for each in how.read_from if each in self.runs[0][0].origins), "")
                self._add(key, judged(before, after), judge, name)

    def add_losses(self) -> None:
        """Add the losses. A seed alone moves them, so one pair of runs shows no real change within the tolerance."""
        runs, pairing = self.runs, self.pairing
        for key in compared_by("last_steps"):
            if pairing.unit and (trained := losses.training_curves(runs, pairing)):
                if factor := losses.accumulation_factor(trained, runs):
                    trained = trained[0], [replace(each, values=each.values / factor) for each in trained[1]]
                    self.notes.append(
                        f"The candidate's loss is {factor:.3g} times the base's from the start, which matches the "
                        "change in gradient accumulation. It was divided by that before it was compared."
                    )
                judge = self._judge(key, self.tolerance_pct)
                self._add(key, losses.training(trained, pairing.unit, judge), judge, "train_loss", is_mean=True)
                self._draw(key, pairing.unit, trained)
        for key, how in compared_by("last_evaluation").items():
            if evaluated := losses.validation_curves(runs, pairing, how.field):
                judge = self._judge(key, self.tolerance_pct)
                self._add(key, losses.validation(*evaluated, judge), judge, how.field)
                self._draw(key, evaluated[1], evaluated[0])

    def add_score(self) -> None:
        for key in compared_by("score"):
            outcome = scores.compared(self.runs, self.pairing, self._judge(key, self.tolerance_pct))
            self.notes += outcome.notes
            self.loss_of_score = outcome.loss_of_score
            if outcome.change and outcome.curves:
                self.metrics[key] = outcome.change
                self._draw(key, outcome.curves[1], outcome.curves[0])


def _what_it_has(run: Run) -> str:
    steps = "no steps"
    if run.surviving.size:
        steps = f"{run.step_unit}s {run.surviving['step'][0]} to {run.surviving['step'][-1]}"
    fields = ", ".join(name for name in run.origins if name != "step")
    return f"{run.source} has {steps} with {fields or 'no known field'}"


def _nothing_in_common(runs: Sides[Run], notes: Sequence[str] = ()) -> RunlogError:
    return RunlogError(
        f"The runs have nothing in common to compare: {_what_it_has(runs[0][0])}; {_what_it_has(runs[1][0])}. "
        + " ".join([*notes, "--map names other keys."])
    )


def _notes(runs: Sequence[Run], sides: tuple[Side, Side], pairing: Pairing, costs: speed.Costs | None) -> Iterator[str]:
    for label, side in zip(("Base", "Candidate"), sides):
        yield from (f"{label}: {note}" for note in side.notes)
        for key in compared_by("whole_run"):
            if 0 < (count := len(_readings(side, key))) < side.measured:
                figure = in_a_sentence(FIGURES[key].label)
                yield f"{label}: {figure} is known for only {count} of {side.measured} runs."
    if pairing.unit == "token":
        yield "The batch sizes differ, so loss is compared by tokens, and tokens/s says more than step time."
    if pairing.unit == "share":
        totals = " and ".join(f"{each:,}" for each in sorted({run.total_steps or 0 for run in runs}))
        yield (
            f"The runs were planned for {totals} {pairing.step_unit}s, so they are compared at the same percentage of "
            "training."
        )
    for label, share in zip(("base", "candidate"), costs.coverage if costs else (1, 1)):
        if share < faults.MOST_OF_A_RUN:
            yield (
                f"Only {share:.0%} of the {label} has matching steps in the other run, and the speed of the rest was "
                "not compared."
            )
    if costs and costs.is_whole:
        yield (
            "The runs share too few steps to be paired, so a batch size or sequence length schedule in either would "
            "look like a change in speed."
        )
    if all("wall_ms" in run.origins for run in runs) and len({run.is_derived("wall_ms") for run in runs}) > 1:
        yield (
            "Only one side's step time comes from a clock (timestamps), so only that one includes the time between "
            "steps."
        )


def _differing_params(base: Side, candidate: Side) -> dict[str, tuple[str | None, str | None]]:
    ours, theirs = ([each.params for each in side.summaries] for side in (base, candidate))
    return {
        key: (base.param(key), candidate.param(key))
        for key in sorted({key for params in ours + theirs for key in params})
        if set(param_differences.values_of(key, ours)) != set(param_differences.values_of(key, theirs))
    }


def _reproduced(result: Comparison, runs: Sides[Run], contract: Contract) -> Comparison:
    if not all(side[0].surviving.size for side in runs):
        raise _nothing_in_common(runs)
    with np.errstate(all="ignore"):
        defects, scope, is_whole = reproducibility.differences(runs[0][0], runs[1][0])
    agreement: Verdict = "same" if is_whole else "inconclusive"
    return replace(
        result,
        verdict="regressed" if defects else agreement,
        findings=[finding_of(reproducibility.not_reproducible, each, contract) for each in defects[:1]]
        + result.findings,
        notes=[*result.notes, scope, *(f"Also: {each.say(0)}." for each in defects[1:])],
    )


def _of_a_ruined_candidate(result: Comparison) -> Comparison:
    """Withdraw every gain, since it may be only work that was never done, or a loss that means nothing."""
    metrics = {
        key: replace(change, verdict="inconclusive", is_real=False) if change.verdict == "improved" else change
        for key, change in result.metrics.items()
    }
    return replace(result, verdict="regressed", metrics=metrics)


def comparison_of(
    base: Sequence[Run],
    candidate: Sequence[Run],
    contract: Contract,
    settings: Settings,
    tolerance_pct: float,
    reproducible: bool,
    strict: bool,
) -> Comparison:
    if not 0 <= tolerance_pct < math.inf:
        raise RunlogError(f"--tolerance-pct must be 0 or more, not {tolerance_pct:g}.")
    if reproducible and (len(base), len(candidate)) != (1, 1):
        raise RunlogError(
            f"--reproducible compares one run with one, not {len(base):,} with {len(candidate):,}. "
            "Pick them with --run, --base-run or --candidate-run."
        )
    summarize = partial(summary_of, contract=contract, settings=settings)
    with np.errstate(all="ignore"):
        (before, ours), (after, theirs) = Side.of(base, summarize), Side.of(candidate, summarize)
        runs, sides, pairing = (ours, theirs), (before, after), Pairing.of(ours + theirs)
        figures = _Changes(runs, pairing, tolerance_pct)
        figures.add_speed(settings)
        figures.add_whole_runs(sides)
        figures.add_losses()
        figures.add_score()
    has_died = bool(after.dead) and contract.severities["run-status"] != "off"
    findings, ruins = faults.worse_findings(*sides)
    changed = kernels.changes_between(sides)
    if not (figures.metrics or changed or reproducible or has_died or ruins):
        raise _nothing_in_common(runs, figures.notes)
    verdicts = {change.verdict for change in _deciding(figures.metrics).values()}
    if any(each.severity == "error" for each in findings):
        verdicts.add("regressed")
    result = Comparison(
        verdict=next((each for each in get_args(Verdict) if each in verdicts), "inconclusive"),
        metrics=figures.metrics,
        params=_differing_params(*sides),
        findings=findings,
        notes=[*_notes(ours + theirs, sides, pairing, figures.costs), *figures.notes],
        sides=sides,
        tolerance_pct=tolerance_pct,
        reproducible=reproducible,
        strict=strict,
        has_died=has_died,
        ruins=ruins,
        shortfall=None if reproducible or has_died else faults.shortfall(after, runs, pairing),
        loss_of_score=None if reproducible or has_died else figures.loss_of_score,
        stretch=figures.costs.stretch if figures.costs and not figures.costs.is_whole else None,
        is_partial=bool(figures.costs and figures.costs.coverage[1] < faults.MOST_OF_A_RUN),
        overlays=figures.overlays,
        kernels=changed,
    )
    if reproducible and (theirs[0].surviving.size or not has_died):
        result = _reproduced(result, runs, contract)
    return _of_a_ruined_candidate(result) if has_died or ruins else result


@naming_arguments
def compare(
    base: Run | PathText | Iterable[Run | PathText],
    candidate: Run | PathText | Iterable[Run | PathText],
    *,
    tolerance_pct: float = TOLERANCE_PCT,
    reproducible: bool = False,
    strict: bool = False,
    contract: PathText = "health",
    ignore: Iterable[str] = (),
    **settings: Unpack[SettingOptions],
) -> Comparison:
    """Judge step time, throughput, peak memory, loss and score. With `reproducible`, GATE-TRAIN-006 decides."""
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    before, after = (
        [context_for(run, contract, ignored, settings) for run in as_runs(side)] for side in (base, candidate)
    )
    if not (before and after):
        raise RunlogError(f"The {'candidate' if before else 'base'} has no runs. Give each side one run or more.")
    runs = [[each.run for each in side] for side in (before, after)]
    return comparison_of(runs[0], runs[1], after[0].contract, after[0].settings, tolerance_pct, reproducible, strict)
