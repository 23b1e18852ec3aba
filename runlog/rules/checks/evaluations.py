"""Rules about evaluations and epochs."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runlog.model.finding import Place
from runlog.model.settings import Settings
from runlog.model.units import number
from runlog.records.markers import Array
from runlog.rules.defect import Defect, Episodes, place_of, single
from runlog.rules.definition import Context, Skipped, rule
from runlog.timeline.columns import ATTEMPT, IS_PLACED, SURVIVES
from runlog.timeline.evaluations import EvaluationSeries
from runlog.timeline.rows import Rows
from runlog.timeline.run import Run

_FINETUNE_CAP = 10.0
_DIVERGENCE_FACTOR = 2
_UNDONE_SHARE = 0.1
_RECOVERED_HINT = "It has recovered. Do not use a checkpoint from such an evaluation."


def _place_at(run: Run, series: EvaluationSeries, row: int) -> Place:
    return place_of(run, series.standing, row, row, 1, float(series.standing[series.name][row]))


def _previous_losses(rows: Rows, losses: Array) -> Array:
    """Return the loss before each. After a resume, that is the last one from before the step that it went back to."""
    previous = np.concatenate(([np.nan], losses[:-1]))
    standing = np.flatnonzero(rows[SURVIVES])
    resumed = np.flatnonzero(np.diff(rows[ATTEMPT])) + 1
    before = np.searchsorted(standing, resumed) - 1
    previous[resumed] = np.append(losses[standing], np.nan)[before]
    return previous


def _first_loss_cap(settings: Settings) -> float:
    if settings.finetune:
        return _FINETUNE_CAP
    return 2 * math.log(settings.vocab_size) if settings.vocab_size else math.inf


def _has_passed(context: Context, losses: Array, previous: Array, hits: Array) -> bool:
    """Tell whether the doublings were noise: they came back, or undid little, or the last may yet come back."""
    if not np.isfinite(losses[-1]) or (hits[0] and np.isfinite(losses[0])):
        return False
    if not context.is_whole:
        return True
    start = max(losses[np.isfinite(losses)][0], context.loss.start if context.loss.rows.size >= 3 else -math.inf)
    is_up = losses[-1] > np.maximum(_DIVERGENCE_FACTOR * previous, previous + _UNDONE_SHARE * (start - previous))
    standing, is_a_habit = np.flatnonzero(hits & is_up), np.count_nonzero(hits & ~is_up) >= 2
    return not len(standing) or bool(standing[0] == len(losses) - 1 and (context.is_live or is_a_habit))


def _divergence_in(context: Context, series: EvaluationSeries, rows: Rows) -> Defect | None:
    losses, cap = rows[series.name], _first_loss_cap(context.settings)
    previous = _previous_losses(rows, losses)
    hits = ~np.isfinite(losses) | ((previous > 0) & (losses > _DIVERGENCE_FACTOR * previous))
    # `--steps` and `--attempt` can leave out only evaluations that have a step.
    if context.run.has_first_evaluation or not rows[IS_PLACED].any():
        hits[0] |= losses[0] > cap
    if not hits.any():
        return None
    episodes = Episodes(context.run, rows, hits, series.name)

    def say(index: int) -> str:
        row = episodes.first[index]
        message = f"{series.label} is {number(losses[row])} {episodes.when(index)}"
        if not math.isfinite(losses[row]):
            return message
        if math.isnan(previous[row]):
            return f"{message}, over the cap of {number(cap)} for the first"
        return f"{message}, over twice the {number(previous[row])} before it"

    has_recovered = np.isfinite(losses[-1]) and not (losses[-1] > _DIVERGENCE_FACTOR * previous[hits]).any()
    hint = _RECOVERED_HINT if has_recovered and not hits[0] else None
    return replace(episodes.defect(say, hint), is_mild=_has_passed(context, losses, previous, hits))


def _missed_target(run: Run, series: EvaluationSeries, target: float) -> Iterator[Defect]:
    if series.last is None:
        raise Skipped(f"no {series.label} in the log")
    if not math.isfinite(series.last) or series.is_better(target, series.last):
        message = f"the last {series.label} is {number(series.last, 6)}, and the target {number(target, 6)}"
        yield single(_place_at(run, series, series.standing.size - 1), message, series.name)


def _needless_epochs(run: Run, series: EvaluationSeries, patience_epochs: int) -> Iterator[Defect]:
    rows_by_epoch = series.last_of_each_epoch(run.step_unit)
    if not rows_by_epoch:
        raise Skipped(f"no {series.label} by epoch")
    best = -math.inf if series.higher_is_better else math.inf
    best_epoch, stale_epochs, needless = next(iter(rows_by_epoch)), 0, []
    for epoch, row in rows_by_epoch.items():
        if stale_epochs > patience_epochs:
            since = f"since epoch {best_epoch} ({number(best)})"
            needless.append((row, f"training went on to epoch {epoch}, with no new best {series.label} {since}"))
        stale_epochs += 1
        if series.is_better(value := float(series.standing[series.name][row]), best):
            best, best_epoch, stale_epochs = value, epoch, 0
    if needless:
        row, message = needless[0]
        yield single(replace(_place_at(run, series, row), count=len(needless)), message, series.name)


@rule(
    "divergence",
    pretrain="error",
    gate="GATE-TRAIN-005",
    finds="A validation loss that is over twice the one before or is not finite, or a first one over its cap.",
    why="Training is making the model worse. The first loss is capped only if you ask: at 10 with --finetune, and 2 "
    "ln V with --vocab-size V from scratch.",
    hint="Resume from an earlier checkpoint with a lower learning rate, and check the validation data.",
    method="When the rule is a warning, a doubling is only a note if the last loss is back under twice the value "
    "before the doubling, or has lost under a tenth of the improvement since the start. A doubling at the last "
    "evaluation is also a note in watch, or after two earlier ones that recovered.",
    false_alarms="A small validation set; batch norm statistics in the first epochs.",
)
def divergence(context: Context) -> Iterator[Defect]:
    series = context.run.validation_loss
    if not series.sources:
        raise Skipped(f"no {series.label} in the log")
    for rows in series.sources:
        if defect := _divergence_in(context, series, rows):
            yield defect
            return


@rule(
    "target-loss",
    pretrain="error",
    health="error",
    gate="GATE-TRAIN-003",
    finds="A last validation loss over --target-val-loss.",
    why="The run ended without reaching the quality that it was meant to reach.",
    hint="Train for longer, or revisit the target.",
    live="end",
)
def target_loss(context: Context) -> Iterator[Defect]:
    if (target := context.contract.target_val_loss) is None:
        raise Skipped("needs --target-val-loss")
    return _missed_target(context.run, context.run.validation_loss, target)


@rule(
    "no-improvement",
    health="off",
    gate="GATE-TRAIN-004",
    finds="Training that went on after more than `patience_epochs` (2) epochs without a new best validation loss.",
    why="Those epochs cost time and did not improve the validation loss.",
    hint="Stop early, and keep the best epoch's checkpoint.",
    live="once",
)
def no_improvement(context: Context) -> Iterator[Defect]:
    return _needless_epochs(context.run, context.run.validation_loss, context.contract.patience_epochs)


@rule(
    "epoch-artifacts",
    pretrain="error",
    gate="GATE-TRAIN-002",
    finds="An epoch without its checkpoint, or without one of its nine metadata fields.",
    why="The run cannot be resumed from that epoch, or audited at it.",
    hint="Look for a full disk, or a job that was killed while it saved.",
    live="end",
)
def epoch_artifacts(context: Context) -> Iterator[Defect]:
    epochs = [each for each in context.run.log.epochs if each.lacking is not None]
    if not epochs:
        raise Skipped("no epoch metadata")
    problems = [(each, f"epoch {each.number} lacks {', '.join(each.lacking)}") for each in epochs if each.lacking]
    problems += [
        (after, f"epoch {before.number + 1} has neither a checkpoint nor metadata")
        for before, after in itertools.pairwise(epochs)
        if after.number > before.number + 1
    ]
    if problems:
        yield Defect([Place(each.file, value=each.number) for each, _ in problems], lambda index: problems[index][1])
