"""Adds the figures by which many runs are told apart, and puts runs in order."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from runlog.analysis import curves, param_differences
from runlog.analysis.comparison import score_kinds
from runlog.analysis.comparison.copies import Fingerprint
from runlog.analysis.comparison.score_kinds import ScoreKind
from runlog.analysis.jobs import Job
from runlog.analysis.reports import Curve, Summary
from runlog.analysis.summarizing import summary_of
from runlog.discovery.walking import natural_order
from runlog.metrics.figures import END_LOSS, FIGURES, KEYS, VAL_LOSS, Figures
from runlog.model.errors import RunlogError, suggest
from runlog.model.finding import SEVERITY_RANK
from runlog.model.settings import Settings
from runlog.records.cells import to_number
from runlog.records.markers import is_number
from runlog.rules.contract import Contract
from runlog.timeline.columns import SCORE
from runlog.timeline.mapping import find_key
from runlog.timeline.rounding import rounding_of, rounding_of_key
from runlog.timeline.run import Run

Item = TypeVar("Item")

LOGGED = "last/"  # before a logged key, for its last value
TREND = "trend/"  # before a metric key, for its smooth curve
BEST_SCORE = "score/best"
SCORE_KEYS = (BEST_SCORE, "score/last")
_END_SHARE = 20


@dataclass(kw_only=True)
class Entry(Job):
    """Holds a run's summary, and what is needed to rank it against others."""

    score_kind: ScoreKind | None
    fingerprint: Fingerprint
    rounding_errors: dict[str, float]  # the most that rounding may have moved a figure
    for_ranking: dict[str, float | None] = field(default_factory=dict)  # in place of metrics that would mislead

    @property
    def figures(self) -> Figures:
        """Return the metrics as they are ranked and shown in a table."""
        return self.metrics | self.for_ranking if self.for_ranking else self.metrics


def end_loss(run: Run) -> float | None:
    """Take the mean over the last twentieth of the rows. One batch is too noisy to rank runs by."""
    losses = run.surviving.get("train_loss")
    losses = losses[is_number(losses)]
    if not len(losses) or not math.isfinite(losses[-1]):
        return float(losses[-1]) if len(losses) else None
    last = losses[-max(1, len(losses) // _END_SHARE) :]
    last = last[np.isfinite(last)]
    return float((last / len(last)).sum())


def _ends_without_a_loss(summary: Summary) -> bool:
    """Tell whether the loss ends as a stand-in. The 0 that a trainer logs for a NaN would otherwise win a sweep."""
    lasting = (each for each in summary.findings if each.bad_from_step is not None and each.reaches("warning"))
    return any(
        each.rule in ("placeholder-loss", "lasting-null") or (each.rule == "dead-loss" and each.value == 0)
        for each in lasting
        if each.field == "train_loss"
    )


def _rounding_errors(run: Run, keys: Sequence[str]) -> dict[str, float]:
    of_loss = rounding_of(run, "train_loss")
    return {
        END_LOSS: 0 if of_loss.averages_out else of_loss.error,
        **dict.fromkeys(("loss/first", "loss/last", "loss/min"), of_loss.error),
        **dict.fromkeys((VAL_LOSS, "loss/val_best"), rounding_of(run, "val_loss").error),
        **dict.fromkeys(SCORE_KEYS, rounding_of(run, SCORE).error),
        **{LOGGED + key: rounding_of_key(run, find_key(run.log.table, key)).error for key in keys},
    }


def column_key(wanted: str) -> str:
    """Return the metric key of what `--metric` names."""
    return wanted if wanted in KEYS or wanted == END_LOSS else LOGGED + wanted


def entry_of(
    run: Run, contract: Contract, settings: Settings, keys: Sequence[str], with_curves: bool, with_trends: bool
) -> Entry:
    """Summarize a run, with what a table of runs needs as well. A run that lacks one of `keys` gets a note."""
    summary = summary_of(run, contract, settings, with_curves=with_curves)
    summary.metrics[END_LOSS] = None if _ends_without_a_loss(summary) else end_loss(run)
    series = {
        END_LOSS: (run.surviving["step"], run.surviving.get("train_loss")),
        VAL_LOSS: run.validation_loss.by_step(),
        BEST_SCORE: run.series[SCORE].by_step(),
    }
    for key in keys:
        if (name := column_key(key)) == key:
            continue
        try:
            series[name] = steps, values = curves.key_series(run, key)
        except RunlogError as error:
            summary.metrics[name], summary.notes = None, [*summary.notes, str(error)]
            continue
        summary.metrics[name] = float(values[-1]) if len(values) else None
        summary.key_curves[key] = curves.thinned(steps, values) or Curve([], [])
        if figures := curves.key_figures(run, key, steps, values):
            summary.key_figures.append(figures)
    if with_trends:
        summary.curves |= {TREND + name: curves.smoothed(*each) for name, each in series.items() if len(each[0])}
    # A null is most likely a NaN, and the number before it is not how the run ended.
    is_lost = any((each.rule, each.field) == ("lasting-null", "val_loss") for each in summary.findings)
    return Entry(
        **vars(Job.beside(run, summary)),
        score_kind=ScoreKind.of(run),
        fingerprint=Fingerprint.of(run),
        rounding_errors=_rounding_errors(run, keys),
        for_ranking={VAL_LOSS: math.nan} if is_lost else {},
    )


def usual_score(runs: Sequence[Entry]) -> ScoreKind | None:
    """Find the score that the most runs have."""
    counts = Counter(run.score_kind for run in runs if run.score_kind)
    return counts.most_common(1)[0][0] if counts else None


def _with_score_times(run: Entry, factor: int | None) -> Entry:
    """Scale a run's score for ranking, or withhold it if there is no factor."""
    scores = {key: run.metrics[key] * factor if factor and run.metrics[key] is not None else None for key in SCORE_KEYS}
    own = dict(run.curves)
    if (trend := own.pop(TREND + BEST_SCORE, None)) and factor:
        own[TREND + BEST_SCORE] = Curve(trend.xs, [y * factor for y in trend.ys])
    errors = run.rounding_errors | {key: run.rounding_errors[key] * (factor or 1) for key in SCORE_KEYS}
    return replace(run, for_ranking=run.for_ranking | scores, curves=own, rounding_errors=errors)


def on_one_score(runs: Sequence[Entry]) -> list[Entry]:
    """Put the usual score on one scale. A run with another score is ranked as if it had none."""
    usual = usual_score(runs)
    alike = {place: run.score_kind for place, run in enumerate(runs) if run.score_kind and run.score_kind == usual}
    factors = dict(zip(alike, score_kinds.factors(list(alike.values()))))
    return [_with_score_times(run, factors.get(place)) if run.score_kind else run for place, run in enumerate(runs)]


def _is_higher_better(runs: Sequence[Entry]) -> bool:
    score = usual_score(runs)
    return score is not None and score.higher_is_better


def unknown_keys(runs: Sequence[Summary], keys: Sequence[str]) -> list[str]:
    """Give an error for each of `keys` that no run logged."""
    lacking = [key for key in keys if column_key(key) != key and not any(key in run.key_curves for run in runs)]
    return [note for key in lacking for run in runs[:1] for note in run.notes if f"--metric {key}: " in note]


def gravity(run: Summary) -> int:
    """Rank the run's worst finding."""
    return SEVERITY_RANK[run.findings[0].severity] if run.findings else 0


def sortable(run: Entry) -> Figures:
    return {**run.params, **run.figures, "name": run.name, "status": run.status, "finding": -gravity(run)}


@dataclass(frozen=True)
class Order:
    key: str  # a metric key, a param, or name, status or finding
    is_reversed: bool = False

    @classmethod
    def named(cls, text: str, runs: Sequence[Entry]) -> "Order":
        name, known = text.removeprefix("-"), dict.fromkeys(key for run in runs for key in sortable(run))
        short_names = {figure.sort_name: key for key, figure in FIGURES.items() if figure.sort_name}
        if LOGGED + "score" in known:  # `--metric score` names the log's own key
            del short_names["score"]
        keys = [each for each in (short_names.get(name), name, LOGGED + name) if each in known][:1]
        keys = keys or param_differences.named(name, dict.fromkeys(key for run in runs for key in run.params))
        if len(keys) != 1:
            offer = suggest(name, keys or [*short_names, *reversed(known)])
            raise RunlogError(
                f"--sort {name}: no such column, metric or param. {offer} For a logged key, add --metric {name}."
            )
        starts_high = keys[0] in SCORE_KEYS and _is_higher_better(runs)
        return cls(keys[0], text.startswith("-") != starts_high)

    @classmethod
    def of_merit(cls, runs: Sequence[Entry], asked: "Order | None") -> "Order | None":
        """Choose the order that puts the best first: by the figure asked for, else by most runs' score or loss."""
        if asked and any(isinstance(run.figures.get(asked.key), int | float) for run in runs):
            if asked.key in SCORE_KEYS:
                return cls(asked.key, _is_higher_better(runs))
            better = FIGURES[asked.key].better if asked.key in FIGURES else None
            return cls(asked.key, better == "higher") if better else asked
        keys = BEST_SCORE, VAL_LOSS, END_LOSS
        counts = {key: sum(run.figures[key] is not None for run in runs) for key in keys}
        if 2 * counts[BEST_SCORE] > sum(any(run.metrics[key] is not None for key in keys) for run in runs):
            return cls(BEST_SCORE, _is_higher_better(runs))
        if not (counts[VAL_LOSS] or counts[END_LOSS]):
            return None
        return cls(VAL_LOSS if 2 * counts[VAL_LOSS] > counts[END_LOSS] else END_LOSS)

    def sorted(self, items: Sequence[Item], values: Sequence[Figures]) -> list[Item]:
        """Sort items by their values. Those without a finite value come last."""
        known: list[tuple[tuple[int, object], Item]] = []
        unknown = []
        for item, value in zip(items, (each.get(self.key) for each in values)):
            numeric = to_number(value) if isinstance(value, str) else value
            if numeric is not None and math.isfinite(numeric):
                known.append(((0, numeric), item))
            elif isinstance(value, str):
                known.append(((1, natural_order(value)), item))
            else:
                unknown.append(item)
        return [item for _, item in sorted(known, key=lambda pair: pair[0], reverse=self.is_reversed)] + unknown
